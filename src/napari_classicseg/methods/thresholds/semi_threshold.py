from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Level, Objects
from ...numerics.histograms.intensity import Gray, prepared, select_channel
from ._global_threshold import (
    apply_thresholds,
    create_manual_chart_factory,
    create_preview_function,
)
from ._initial_level import compute_initial_thresholds


@method(
    "Semi-threshold",
    "mask",
    dock="Threshold",
    aliases=("mask out",),
    scaling="summary",
    bytes_per_pixel=3,
    start=compute_initial_thresholds,
    shows=("image",),
)
def semi_threshold(
    image: Image, gray: Gray, *, level: Level, objects: Objects = "bright"
) -> Segmentation:
    """Threshold, and keep the objects' own intensities.

    `maps["image"]` holds them, with 0 elsewhere.

    Parameters
    ----------
    level
        Bright objects are at or above it.

    References
    ----------
    Sonka, Hlavac and Boyle (2014). Image Processing, Analysis, and Machine Vision, 4th edition,
    chapter 6.

    Examples
    --------
    >>> cs.semi_threshold([[10, 20, 30]], level=20).maps["image"].tolist()
    [[0, 20, 30]]
    """
    values = prepared(image, gray, objects, None)

    def compute_mask(crop: Image, thresholds: Sequence[float]) -> Array:
        return apply_thresholds(crop, thresholds, objects)

    mask = compute_mask(values, [level])

    def compute_masked_image() -> Array:
        is_object = mask != 0
        if values.valid is not None:
            is_object = is_object & values.valid
        return np.where(is_object, select_channel(image, gray.channel).gray, 0)

    preview = create_preview_function(values, compute_mask)
    create_chart = create_manual_chart_factory(
        image, gray, objects, [level], _create_call, compute_preview=preview
    )
    return segmentation(
        values,
        mask,
        "mask",
        thresholds=(level,),
        maps={"image": compute_masked_image},
        charts={"Histogram": create_chart},
    )


def _create_call(thresholds: Sequence[float]) -> MethodCall:
    return MethodCall("semi_threshold", {"level": thresholds[0]})
