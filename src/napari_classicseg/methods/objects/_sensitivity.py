"""The `sensitivity` setting and the result helpers that the object detectors share."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from ...core.charts import Chart
from ...core.image import Image, get_nonsingleton_axes
from ...core.method_call import MethodCall
from ...core.settings import Help, Range

MIN_SENSITIVITY = 0.05
MAX_SENSITIVITY = 20.0
STRENGTH_BIN_COUNT = 64
Sensitivity = Annotated[
    float,
    Range(MIN_SENSITIVITY, MAX_SENSITIVITY),
    Help("Higher finds fainter objects: it divides the automatic level."),
]


def create_strength_chart(
    method_name: str, y_label: str, strengths: np.ndarray, sensitivity: float
) -> Chart:
    """Return a histogram of `strengths`, which are multiples of the automatic threshold.

    Its line is at the threshold in use. Dragging the line sets the `sensitivity` of the method.
    """

    def create_call(levels: Sequence[float]) -> MethodCall:
        level = min(max(levels[0], MIN_SENSITIVITY), MAX_SENSITIVITY)
        return MethodCall(method_name, {"sensitivity": 1 / level})

    low = min(0.25, 0.5 / sensitivity)
    high = max(4, 2 / sensitivity, strengths.max(initial=0))
    counts, edges = np.histogram(strengths, np.geomspace(low, high, STRENGTH_BIN_COUNT + 1))
    return Chart(
        "Height over the automatic level",
        y_label,
        bars=(edges, counts),
        levels=[1 / sensitivity],
        create_call=create_call,
        log_x=True,
    )


def to_user_coordinates(image: Image, coordinates: np.ndarray) -> np.ndarray:
    """Convert rows of (z, y, x) `coordinates` to one column for each of the user's axes."""
    axes = get_nonsingleton_axes(image.shape)
    points = np.zeros((len(coordinates), len(image.shape)))
    points[:, axes] = coordinates[:, 3 - len(axes) :]
    return points
