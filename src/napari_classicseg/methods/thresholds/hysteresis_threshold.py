from collections.abc import Sequence

from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Connectivity, Level, Objects
from ...numerics.histograms.intensity import Gray, classify_by_thresholds, prepared
from ...numerics.morphology.components import STRONG, WEAK, apply_hysteresis
from ._global_threshold import check_threshold_order, create_manual_chart_factory
from ._initial_level import compute_initial_thresholds


@method(
    "Hysteresis",
    "mask",
    dock="Threshold",
    aliases=("double threshold",),
    scaling="overlapping",
    bytes_per_pixel=4,
    start=compute_initial_thresholds,
)
def hysteresis_threshold(
    image: Image,
    gray: Gray,
    *,
    low: Level,
    high: Level,
    objects: Objects = "bright",
    connectivity: Connectivity = 1,
) -> Segmentation:
    """Label the pixels that reach a low level and connect to one that reaches a high level.

    Dark objects are the pixels below `high` that connect to one below `low`.

    Parameters
    ----------
    low
        Bright objects end below this level.
    high
        Each bright object reaches this level somewhere.

    References
    ----------
    Canny (1986). A computational approach to edge detection. IEEE Transactions on Pattern Analysis
    and Machine Intelligence 8, 679-698.

    Examples
    --------
    >>> cs.hysteresis_threshold([[5, 9, 0, 5]], low=4, high=8).labels.tolist()
    [[1, 1, 0, 0]]
    """
    check_threshold_order(low, high)
    values = prepared(image, gray, objects, None)
    class_codes = (0, WEAK, STRONG) if objects == "bright" else (STRONG, WEAK, 0)
    pixel_classes = classify_by_thresholds(values, (low, high), class_codes)
    if values.valid is not None:
        pixel_classes = pixel_classes * values.valid
    create_chart = create_manual_chart_factory(
        image, gray, objects, (low, high), _create_call, is_range=True
    )
    return segmentation(
        values,
        apply_hysteresis(pixel_classes, connectivity),
        "mask",
        thresholds=(low, high),
        charts={"Histogram": create_chart},
    )


def _create_call(thresholds: Sequence[float]) -> MethodCall:
    return MethodCall("hysteresis_threshold", {"low": thresholds[0], "high": thresholds[1]})
