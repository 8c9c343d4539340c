"""Shared parts of the global threshold methods: labeling, histogram charts and results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Annotated

import numpy as np

from ...core.arrays import Array, Window
from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Advanced, Help, Level, PixelArray
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.intensity import (
    Gray,
    Intensities,
    classify_by_thresholds,
    compute_intensities,
)

CHART_BIN_COUNT = 256

Padding = Annotated[
    Level | None,
    Advanced,
    Help("Pixels of exactly this value get label 0 and do not enter a blur."),
]
FitRegion = Annotated[
    PixelArray,
    Advanced,
    Help("Choose the level from the non-zero pixels of this array; label all pixels."),
]
#: Converts the thresholds that the user dragged in a chart to the call that applies them.
CallFactory = Callable[[Sequence[float]], MethodCall]
#: Returns the labels that the dragged thresholds give in a window on the user's axes.
PreviewFunction = Callable[[Sequence[float], Window], np.ndarray]


def apply_thresholds(
    image: Image, thresholds: Sequence[float], objects: str | None, padding: float | None = None
) -> Array:
    """Return the mask of the "bright" or "dark" `objects` at one threshold.

    If `objects` is None, return the classes 1, 2, ... between the ascending `thresholds`. Pixels
    that equal `padding` get label 0.
    """
    class_labels: Sequence[int]
    if objects is None:
        class_labels = range(1, len(thresholds) + 2)
    elif objects == "bright":
        class_labels = (0, 1)
    else:
        class_labels = (1, 0)
    return classify_by_thresholds(image, thresholds, class_labels, padding)


def create_histogram_chart(
    histogram: Histogram,
    thresholds: Sequence[float] = (),
    create_call: CallFactory | None = None,
    *,
    is_range: bool = False,
    compute_preview: PreviewFunction | None = None,
) -> Chart:
    """Plot `histogram` with a line at each threshold. With `create_call`, they are draggable."""
    return Chart(
        "Intensity",
        bars=histogram.rebin_uniform(CHART_BIN_COUNT),
        levels=thresholds,
        create_call=create_call,
        is_range=is_range,
        compute_preview=compute_preview,
    )


def create_manual_chart_factory(
    image: Image,
    gray: Gray,
    objects: str,
    thresholds: Sequence[float],
    create_call: CallFactory,
    *,
    is_range: bool = False,
    compute_preview: PreviewFunction | None = None,
) -> Callable[[], Chart]:
    """Return a function that computes the histogram chart for thresholds that the user set.

    The histogram excludes padding and hot pixels, which would compress its axes.
    """

    def create_chart() -> Chart:
        histogram = compute_intensities(image, gray, objects).histogram
        return create_histogram_chart(
            histogram, thresholds, create_call, is_range=is_range, compute_preview=compute_preview
        )

    return create_chart


def create_preview_function(
    image: Image, compute_labels: Callable[[Image, Sequence[float]], Array]
) -> PreviewFunction:
    """Return a `Chart.compute_preview` that applies `compute_labels` to a window of `image`."""

    def compute_preview(thresholds: Sequence[float], window: Window) -> np.ndarray:
        crop = image.crop(image.to_zyx(window, slice(None))).load()
        labels = compute_labels(crop, sorted(thresholds))
        return labels if crop.valid is None else labels * crop.valid

    return compute_preview


def check_threshold_order(low: float, high: float) -> None:
    """Raise `InputError` if `low` exceeds `high`."""
    if low > high:
        raise InputError(
            f"`low` is {low:g} and `high` is {high:g}, but `low` must not be higher. Swap them."
        )


def create_fitted_result(
    intensities: Intensities,
    thresholds: Sequence[float],
    gray: Gray,
    objects: str,
    exclude: str,
    *,
    as_mask: bool = True,
    notices: Sequence[str] = (),
    annotate_chart: Callable[[Chart], Chart] = lambda chart: chart,
    compute_alternatives: Callable[[], dict[str, float]] | None = None,
    model: object = None,
) -> Segmentation:
    """Apply automatically chosen `thresholds`. Dragging or freezing gives a `threshold` call.

    `annotate_chart` adds details of the fit to the histogram chart. `compute_alternatives` returns
    the thresholds of other criteria by name, for a second chart.
    """
    histogram = intensities.histogram

    def compute_labels(image: Image, levels: Sequence[float]) -> Array:
        mask_objects = objects if as_mask else None
        return apply_thresholds(image, levels, mask_objects, intensities.unmasked_padding)

    def create_manual_call(levels: Sequence[float]) -> MethodCall:
        # `threshold` gives classes only for two or more levels, so they are padded with levels
        # above all values.
        filler_levels = [histogram.get_threshold_before(len(histogram))] * (2 - len(levels))
        settings = {
            "level": levels[0] if as_mask else [*levels, *filler_levels],
            "objects": objects,
            "padding": intensities.padding,
            "exclude": exclude,
            **asdict(gray),
        }
        return MethodCall("threshold", settings)

    def create_chart() -> Chart:
        preview = create_preview_function(intensities.image, compute_labels)
        return create_histogram_chart(
            histogram, thresholds, create_manual_call, compute_preview=preview
        )

    charts = {"Histogram": lambda: annotate_chart(create_chart())}
    if compute_alternatives:
        charts["All criteria"] = lambda: replace(
            create_chart(), reference_lines=compute_alternatives()
        )
    return segmentation(
        intensities.image,
        compute_labels(intensities.image, thresholds),
        "mask" if as_mask else "classes",
        thresholds=tuple(thresholds),
        model=model,
        maps={"intensity": lambda: intensities.image.gray},
        charts=charts,
        notices=[*intensities.notices, *notices],
        frozen=create_manual_call(thresholds),
    )
