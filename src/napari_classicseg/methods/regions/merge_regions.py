import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import numpy as np

from ...core.charts import Chart, Curve
from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation
from ...core.settings import Advanced, PixelArray, Range
from ...numerics.graphs.appearance import (
    build_appearance_graph,
    compute_appearance_planes,
    compute_merge_cost,
    compute_superpixels,
)
from ...numerics.graphs.region_graph import MergeHierarchy, build_merge_hierarchy
from ...numerics.morphology.components import label_components
from .._partition import create_partition_result, prepare_input_labels


@dataclass(frozen=True)
class RegionMergeParameters:
    """Tuning constants of `merge_regions`."""

    #: Merge cost over the square root of the pixel count. Without `count`, merging stops at it.
    max_merge_cost: float = 0.5
    #: Fraction of the candidate merges that is carried out in each round.
    merge_fraction: float = 0.15
    #: Merges. The chart shows the last ones: this many, or twice the region count if that is more.
    min_chart_merge_count: int = 64


PARAMETERS = RegionMergeParameters()


@dataclass(frozen=True)
class MergeModel:
    """A hierarchy of regions, which gives the labels for any region count without a new run."""

    image: Image
    initial_labels: np.ndarray
    hierarchy: MergeHierarchy

    def labels(self, count: int) -> np.ndarray:
        """Return the labels, on the user's axes, at the stage with `count` regions."""
        return self.image.to_user_shape(self.hierarchy.relabel(self.initial_labels, count))


@dataclass(frozen=True)
class _InitialLabels:
    """A cache key that compares labels by content, because a user may paint on them in place."""

    checksum: int
    labels: np.ndarray = field(compare=False)


@method(
    "Merge regions",
    "regions",
    dock="Superpixels",
    aliases=("region adjacency graph",),
    outlined=True,
)
def merge_regions(
    image: Image,
    *,
    count: Annotated[int, Range(1)] | None = None,
    labels: PixelArray = None,
    superpixels: Annotated[int, Range(1, 100_000), Advanced] = 800,
) -> Segmentation:
    """Merge superpixels, or any labels, by their colors, texture and the edges between them.

    `model.labels(count)` gives another level of the same hierarchy without a new run.

    Parameters
    ----------
    count
        The final number of regions. By default merging stops when all neighbors are distinct.
    labels
        The regions to start from. Each connected component is one region, and 0 stays 0.
    superpixels
        Without `labels`: how many superpixels to start from.

    References
    ----------
    Haris, Efstratiadis, Maglaveras and Katsaggelos (1998). Hybrid image segmentation using
    watersheds and fast region merging. IEEE Transactions on Image Processing 7(12).

    Examples
    --------
    >>> cs.merge_regions([[1, 1, 2, 9, 9]], labels=[[1, 2, 3, 4, 5]], count=2).labels.tolist()
    [[1, 1, 1, 2, 2]]
    """
    input_labels = None if labels is None else _prepare_initial_labels(image, labels)
    initial_labels, hierarchy = _build_hierarchy(image, input_labels, max(superpixels, count or 0))
    costs = hierarchy.costs / np.sqrt(image.valid_count)
    automatic_count = hierarchy.count - int(np.count_nonzero(costs < PARAMETERS.max_merge_cost))
    requested_count = count or automatic_count
    min_count = hierarchy.count - len(costs)
    region_count = min(max(requested_count, min_count), hierarchy.count)
    notices = []
    if region_count != requested_count:
        notices.append(
            "Only regions that touch merge, and none is split: "
            f"there are {region_count:,}, not {requested_count:,}."
        )
    return create_partition_result(
        image,
        hierarchy.relabel(initial_labels, region_count),
        model=MergeModel(image, initial_labels, hierarchy),
        label_maps={"start": lambda: initial_labels},
        charts={"Merges": partial(_create_cost_chart, costs, hierarchy.count, region_count)},
        chosen={"count": region_count},
        notices=notices,
    )


def _prepare_initial_labels(image: Image, labels: PixelArray) -> _InitialLabels:
    input_labels = np.ascontiguousarray(prepare_input_labels(image, labels))
    if not input_labels.any():
        raise InputError(
            "`labels` is 0 everywhere, so there is nothing to merge. Omit it to start from "
            "superpixels."
        )
    return _InitialLabels(zlib.crc32(input_labels.data), input_labels)


@cache_on_image
def _build_hierarchy(
    image: Image, input_labels: _InitialLabels | None, superpixel_count: int
) -> tuple[np.ndarray, MergeHierarchy]:
    """Return the initial regions, from `input_labels` or else superpixels, and all their merges."""
    planes = compute_appearance_planes(image)
    if input_labels is None:
        initial_labels = compute_superpixels(image, planes, superpixel_count)
    else:
        initial_labels = label_components(input_labels.labels)
    hierarchy = build_merge_hierarchy(
        build_appearance_graph(image, planes, initial_labels),
        partial(compute_merge_cost, image.relative_spacing),
        merge_fraction=PARAMETERS.merge_fraction,
    )
    return initial_labels, hierarchy


def _create_cost_chart(costs: np.ndarray, initial_count: int, region_count: int) -> Chart:
    """Plot the cost of each of the last merges against the region count after it."""
    remaining_counts = initial_count - 1 - np.arange(len(costs))
    displayed_count = max(PARAMETERS.min_chart_merge_count, 2 * region_count)
    curve = Curve(remaining_counts[-displayed_count:], costs[-displayed_count:], is_scatter=True)
    return Chart(
        "Regions",
        "Cost of the last merge",
        curves=[curve],
        levels=[region_count],
        create_call=_create_count_call,
    )


def _create_count_call(levels: Sequence[float]) -> MethodCall:
    return MethodCall("merge_regions", {"count": max(round(levels[0]), 1)})
