from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.image import Image
from ...core.method import method
from ...core.progress import track_progress
from ...core.result import Segmentation
from ...core.settings import Blur, Contrast
from ...numerics.filters.color import ColorTransform
from ...numerics.filters.normalization import estimate_value_scale
from ...numerics.graphs.region_graph import RegionGraph, build_merge_hierarchy, build_region_graph
from ...numerics.histograms.intensity import blur_image
from ...numerics.morphology.components import label_components
from .._partition import (
    MinSize,
    create_partition_result,
    estimate_default_tolerance,
    merge_small_regions,
)


@dataclass(frozen=True)
class SplitMergeParameters:
    """Tuning constants of `split_merge`."""

    #: Fraction of the candidate merges that is carried out in each round.
    merge_fraction: float = 0.7
    #: Fraction that is added to the squared tolerance to absorb rounding errors.
    relative_margin: float = 1e-4
    #: Squared normalized intensity that is added for the same reason.
    absolute_margin: float = 1e-14


PARAMETERS = SplitMergeParameters()


@method(
    "Split and merge", "regions", dock="Region growing", aliases=("quadtree",), bytes_per_pixel=160
)
def split_merge(
    image: Image, *, tolerance: Contrast | None = None, min_size: MinSize = 0.0, blur: Blur = 0.0
) -> Segmentation:
    """Split into a quadtree or octree of homogeneous blocks, then merge similar neighbors.

    A block is homogeneous if its values lie within the tolerance of their midrange. Neighbors
    merge while their means differ by no more than the tolerance. `maps["blocks"]` labels the
    blocks before the merge.

    Parameters
    ----------
    tolerance
        The maximum difference, Euclidean over channels. By default it is above the noise and at
        least an eighth of the image's range.

    References
    ----------
    Horowitz and Pavlidis (1976). Picture segmentation by a tree traversal algorithm. Journal of
    the ACM 23(2).

    Examples
    --------
    >>> cs.split_merge([[1, 2, 2, 9], [1, 1, 9, 9]], tolerance=2).labels.tolist()
    [[1, 1, 1, 2], [1, 1, 2, 2]]
    """
    blurred = blur_image(image, blur)
    if tolerance is None:
        tolerance = estimate_default_tolerance(blurred)
    scale = estimate_value_scale(blurred)
    channel_count = image.channel_count
    transform = ColorTransform((scale.low,) * channel_count, (scale.span,) * channel_count)
    planes = transform.apply_parallel(blurred)
    squared_tolerance = (tolerance / scale.span) ** 2 * (1 + PARAMETERS.relative_margin)
    squared_tolerance += PARAMETERS.absolute_margin

    blocks = _label_homogeneous_blocks(planes, image.valid, squared_tolerance)
    graph = build_region_graph(blocks, planes, image.relative_spacing)
    hierarchy = build_merge_hierarchy(
        graph,
        partial(_compute_merge_costs, squared_tolerance),
        merge_fraction=PARAMETERS.merge_fraction,
    )
    labels = hierarchy.relabel(blocks)
    if min_size:
        merged_graph = graph.contract(hierarchy.compute_groups())
        labels = merge_small_regions(merged_graph, labels, min_size / image.pixel_volume)
    return create_partition_result(
        image, labels, label_maps={"blocks": lambda: blocks}, chosen={"tolerance": tolerance}
    )


def _compute_merge_costs(squared_tolerance: float, graph: RegionGraph) -> np.ndarray:
    """Return Ward's cost for each pair of neighbors, or inf if it exceeds the tolerance.

    Ward's cost merges small blocks first, so noise is absorbed before large regions are compared.
    """
    squared_distances = graph.compute_squared_distances()
    costs = squared_distances * graph.compute_ward_weights()
    return np.where(squared_distances <= squared_tolerance, costs, np.inf)


def _label_homogeneous_blocks(
    planes: np.ndarray, valid: np.ndarray | None, squared_tolerance: float
) -> np.ndarray:
    """Label the largest homogeneous blocks of `planes`, whose shape is (channel, z, y, x).

    A block that `valid` disconnects gets one label for each of its components.
    """
    pyramid = _build_homogeneity_pyramid(planes, valid, squared_tolerance)
    # Adjacent blocks differ in their pyramid level or in the parity of their index at that level,
    # so a code of both distinguishes them. Code 0 is a pixel that has no block yet.
    codes = np.zeros((1, 1, 1), np.uint16)
    for level, is_homogeneous in reversed(list(enumerate(pyramid))):
        for axis, length in enumerate(is_homogeneous.shape):
            codes = codes.take(np.arange(length) // 2, axis)
        parity_z, parity_y, parity_x = (
            np.asarray(indices % 2, np.uint16)
            for indices in np.ogrid[tuple(map(slice, is_homogeneous.shape))]
        )
        np.copyto(
            codes,
            8 * level + 1 + 4 * parity_z + 2 * parity_y + parity_x,
            where=is_homogeneous & (codes == 0),
        )
    return label_components(codes if valid is None else codes * valid)


def _build_homogeneity_pyramid(
    planes: np.ndarray, valid: np.ndarray | None, squared_tolerance: float
) -> list[np.ndarray]:
    """Return boolean arrays, where array n marks the homogeneous blocks of side 2**n."""
    minima = planes if valid is None else np.where(valid, planes, np.inf)
    maxima = planes if valid is None else np.where(valid, planes, -np.inf)
    pyramid: list[np.ndarray] = [np.ones(planes.shape[1:], bool)]
    halving_count = (max(planes.shape[1:]) - 1).bit_length()
    for _ in track_progress(range(halving_count)):
        minima = _reduce_pairs(minima, np.minimum)
        maxima = _reduce_pairs(maxima, np.maximum)
        squared_ranges = (np.maximum(maxima - minima, 0) ** 2).sum(0)
        pyramid.append(squared_ranges <= 4 * squared_tolerance)  # The range is twice the tolerance.
    return pyramid


def _reduce_pairs(planes: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """Halve each spatial axis by applying `combine` to pairs. An unpaired last element is kept."""
    for axis in (1, 2, 3):
        source = np.moveaxis(planes, axis, 0)
        pair_count = len(source) // 2
        if pair_count:
            reduced = source[::2].copy(order="K")
            combine(reduced[:pair_count], source[1::2], out=reduced[:pair_count])
            planes = np.moveaxis(reduced, 0, axis)
    return planes
