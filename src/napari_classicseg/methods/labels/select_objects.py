from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, TypedDict

import numpy as np

from ...core.arrays import Array, Window
from ...core.charts import Chart
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import MethodColumn, Segmentation, segmentation
from ...core.settings import Connectivity, PixelArray, Role
from .._partition import compute_histogram_bars, prepare_input_labels
from ._selection import Bounds, MeasuredObjects

#: The name of the label map in which positive objects are 1 and negative ones 2.
GROUP_MAP_NAME = "positive and negative"
UNBOUNDED: Bounds = (None, None)


class _GroupOutputs(TypedDict, total=False):
    """The additional arguments of `segmentation` for `keep="both"`."""

    names: dict[int, str]
    columns: Callable[[Array], Sequence[MethodColumn]]
    label_maps: dict[str, Callable[[], Array]]


@method(
    "Select objects",
    "regions",
    aliases=("filter by size", "circularity", "Analyze Particles", "percent positive", "gate"),
    keeps_classes=True,
    picks_channel=True,
    shows=(GROUP_MAP_NAME,),
    hint="Choose the labels to start from.",
)
def select_objects(
    image: Image,
    *,
    labels: PixelArray,
    ranges: Annotated[object, Role.RANGES] = None,
    keep: Literal["selected", "both"] = "selected",
    connectivity: Connectivity = 1,
) -> Segmentation:
    """Keep the objects whose measurements lie in some ranges. Each keeps its label.

    Every column of `measure` has a chart with a band to drag, and a map that colors the objects by
    it. For shape measurements alone, `image` may be None.

    Parameters
    ----------
    labels
        One label for each object. The connected components of a mask are numbered first.
    ranges
        For each column's name without its unit, the lowest and the highest accepted value. None
        is an open end: `{"circularity": (0.8, None), "on border": False}`.
    keep
        With "both", all objects stay and are named "positive" if they lie in the ranges, or else
        "negative". Tables count each group.

    References
    ----------
    Breen and Jones (1996). Attribute openings, thinnings, and granulometries. Computer Vision and
    Image Understanding 64, 377-389.

    Examples
    --------
    >>> result = cs.select_objects(None, labels=[[4, 4, 0, 7]], ranges={"area": (2, None)})
    >>> result.labels.tolist(), result.summary
    ([[4, 4, 0, 0]], '1 of 2 (50%)')
    """
    objects = MeasuredObjects.from_labels(image, prepare_input_labels(image, labels), connectivity)
    parsed_ranges = objects.parse_ranges({} if ranges is None else ranges)
    is_selected = objects.match_ranges(parsed_ranges)
    summary = f"{is_selected.sum():,} of {len(is_selected):,}"
    if len(is_selected):
        summary += f" ({100 * is_selected.mean():.3g}%)"
    is_retained = is_selected
    group_outputs: _GroupOutputs = {}
    if keep == "both":
        summary += " positive"
        is_retained = np.ones_like(is_selected)
        group_outputs = _create_group_outputs(objects, is_selected)
    notices = ["Each connected component of the mask is an object."] if objects.is_from_mask else []
    keys = dict.fromkeys([*parsed_ranges, *objects.listed_keys])  # Columns with a range come first.
    return segmentation(
        image,
        objects.paint_selected_labels(is_retained),
        "regions",
        summary=summary,
        maps={key: partial(_paint_column, objects, key) for key in keys},
        charts={
            key: partial(_create_column_chart, image, objects, parsed_ranges, key, keep)
            for key in keys
        },
        notices=notices,
        **group_outputs,
    )


def _create_group_outputs(objects: MeasuredObjects, is_selected: np.ndarray) -> _GroupOutputs:
    """Express the two groups as names instead of labels, so that touching objects stay separate."""
    group_names = np.where(is_selected, "positive", "negative").tolist()
    names = dict(zip(objects.labels.tolist(), group_names, strict=True))
    group_labels = np.where(is_selected, 1, 2).astype(np.uint8)
    return {
        "names": names,
        # A column is needed too, because in a series a label may change its group between frames.
        "columns": lambda _: [MethodColumn("name", names)],
        "label_maps": {GROUP_MAP_NAME: lambda: objects.paint_values(group_labels)},
    }


def _paint_column(objects: MeasuredObjects, key: str) -> np.ndarray:
    return objects.paint_values(np.nan_to_num(objects.columns[key].astype(np.float32)))


def _create_column_chart(
    image: Image, objects: MeasuredObjects, ranges: Mapping[str, Bounds], key: str, keep: str
) -> Chart:
    """Plot the histogram of column `key`, with its range as a draggable band."""
    values = objects.columns[key].astype(float)
    values = values[np.isfinite(values)]
    is_logarithmic = objects.quantities[key].purpose == "size" or key == "pixels"
    edges, counts = compute_histogram_bars(values, is_logarithmic)
    bounds = ranges.get(key, UNBOUNDED)
    displayed_band = _compute_displayed_band(bounds, edges, is_logarithmic)

    def update_ranges(levels: Sequence[float]) -> dict[str, Bounds]:
        updated = {**ranges, key: _convert_band_to_bounds(levels, displayed_band, bounds, values)}
        return {name: pair for name, pair in updated.items() if pair != UNBOUNDED}

    def create_call(levels: Sequence[float]) -> MethodCall:
        json_ranges = {name: list(pair) for name, pair in update_ranges(levels).items()}
        return MethodCall("select_objects", {"ranges": json_ranges})

    def compute_preview(levels: Sequence[float], window: Window) -> np.ndarray:
        is_selected = objects.match_ranges(update_ranges(levels))
        return objects.paint_selected_labels(is_selected, image.to_zyx(window, slice(None)))

    return Chart(
        key[0].upper() + key[1:],
        "Objects",
        bars=(edges, counts),
        levels=displayed_band,
        is_range=True,
        create_call=create_call,
        log_x=is_logarithmic,
        compute_preview=compute_preview if keep == "selected" else None,
    )


def _compute_displayed_band(bounds: Bounds, edges: np.ndarray, is_logarithmic: bool) -> list[float]:
    """Return the positions of the band's two ends on a histogram with the bin `edges`.

    An open end is drawn beyond all values, and so is a bound that a logarithmic axis cannot show.
    """
    low, high = (
        None if is_logarithmic and bound is not None and bound <= 0 else bound for bound in bounds
    )
    if low is None:
        low = edges[0] if high is None else min(edges[0], high)
    if high is None:
        high = max(edges[-1], low)
    return [float(low), float(high)]


def _convert_band_to_bounds(
    dragged_band: Sequence[float],
    displayed_band: Sequence[float],
    bounds: Bounds,
    values: np.ndarray,
) -> Bounds:
    """Return the new bounds: an unmoved end retains its own, and one beyond `values` is open."""
    start, stop = sorted(map(float, dragged_band))
    is_unmoved = np.isclose([start, stop], displayed_band, rtol=1e-9, atol=0)
    low, high = bounds
    if not is_unmoved[0]:
        low = start if start > values.min(initial=np.inf) else None
    if not is_unmoved[1]:
        high = stop if stop < values.max(initial=-np.inf) else None
    return low, high
