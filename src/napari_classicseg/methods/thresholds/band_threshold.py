from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Level
from ...numerics.histograms.intensity import Gray, is_in_range, prepared
from ._global_threshold import (
    check_threshold_order,
    create_manual_chart_factory,
    create_preview_function,
)
from ._initial_level import compute_initial_band


@method(
    "Band",
    "mask",
    dock="Threshold",
    aliases=("range", "window", "density slice"),
    scaling="summary",
    bytes_per_pixel=3,
    start=compute_initial_band,
)
def band_threshold(image: Image, gray: Gray, *, low: Level, high: Level) -> Segmentation:
    """Label the pixels from one level to another, both included.

    Parameters
    ----------
    low
        The lowest value in the band.
    high
        The highest value in the band.

    References
    ----------
    Sonka, Hlavac and Boyle (2014). Image Processing, Analysis, and Machine Vision, 4th edition,
    chapter 6.

    Examples
    --------
    >>> cs.band_threshold([[10, 20, 30]], low=15, high=20).labels.tolist()
    [[0, 1, 0]]
    """
    check_threshold_order(low, high)
    values = prepared(image, gray, "bright", None)
    create_chart = create_manual_chart_factory(
        image,
        gray,
        "bright",
        (low, high),
        _create_call,
        is_range=True,
        compute_preview=create_preview_function(values, _compute_band_mask),
    )
    return segmentation(
        values,
        _compute_band_mask(values, (low, high)),
        "mask",
        thresholds=(low, high),
        charts={"Histogram": create_chart},
    )


def _compute_band_mask(image: Image, bounds: Sequence[float]) -> Array:
    return image.map_chunks(lambda chunk: is_in_range(chunk.gray, *bounds).view(np.uint8), np.uint8)


def _create_call(bounds: Sequence[float]) -> MethodCall:
    return MethodCall("band_threshold", {"low": bounds[0], "high": bounds[1]})
