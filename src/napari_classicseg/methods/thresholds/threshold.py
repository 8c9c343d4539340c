from collections.abc import Sequence
from typing import Annotated

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Exclude, Objects, Role
from ...numerics.histograms.intensity import Gray, compute_intensities, prepared
from ._global_threshold import (
    Padding,
    apply_thresholds,
    create_manual_chart_factory,
    create_preview_function,
)
from ._initial_level import compute_initial_thresholds

#: The class labels, which start at 1, must fit in uint8.
MAX_THRESHOLD_COUNT = 254


@method(
    "Manual threshold",
    "mask",
    dock="Threshold",
    aliases=("level", "binarize"),
    scaling="summary",
    bytes_per_pixel=3,
    start=compute_initial_thresholds,
)
def threshold(
    image: Image,
    gray: Gray,
    *,
    level: Annotated[float | Sequence[float], Role.LEVEL],
    objects: Objects = "bright",
    padding: Padding = None,
    exclude: Exclude = "nothing",
) -> Segmentation:
    """Label the pixels at or above a level, or split them into classes at several.

    Parameters
    ----------
    level
        One level gives a mask. Several give the classes 1, 2, ... from dark to bright.
    exclude
        "auto" looks for padding where `padding` is not given, as frozen recipes do.

    References
    ----------
    Sahoo, Soltani and Wong (1988). A survey of thresholding techniques. Computer Vision, Graphics,
    and Image Processing 41, 233-260.

    Examples
    --------
    >>> cs.threshold([[10, 20, 30]], level=20).labels.tolist()
    [[0, 1, 1]]
    """
    thresholds = sorted(level) if isinstance(level, Sequence) else [level]
    if len(thresholds) > MAX_THRESHOLD_COUNT:
        raise InputError(
            f"`level` has {len(thresholds)} values, but the limit is {MAX_THRESHOLD_COUNT}. "
            "Give fewer."
        )
    if padding is None and exclude == "auto":
        class_count = len(thresholds) + 1
        padding = compute_intensities(image, Gray(gray.channel), classes=class_count).padding
    values = prepared(image, gray, objects, padding)

    def compute_labels(crop: Image, levels: Sequence[float]) -> Array:
        return apply_thresholds(crop, levels, objects if len(levels) == 1 else None)

    preview = create_preview_function(values, compute_labels)
    create_chart = create_manual_chart_factory(
        image, gray, objects, thresholds, _create_call, compute_preview=preview
    )
    return segmentation(
        values,
        compute_labels(values, thresholds),
        "mask" if len(thresholds) == 1 else "classes",
        thresholds=tuple(thresholds),
        maps={"intensity": lambda: values.gray},
        charts={"Histogram": create_chart},
    )


def _create_call(thresholds: Sequence[float]) -> MethodCall:
    level = thresholds[0] if len(thresholds) == 1 else list(thresholds)
    return MethodCall("threshold", {"level": level})
