"""Merging in the order of edge weights: deep watershed basins, and Felzenszwalb's method."""

import numpy as np

from ...core.arrays import ROUNDING_OFFSET, Window
from ...core.jit import inline_kernel, kernel
from ..morphology.components import apply_lookup_table, label_components
from ..morphology.priority_flood import flood_watershed
from .region_graph import find_saddles

EDGE_WEIGHT_SCALE = 1 << 15  # Edge weights are stored as uint16, in which this stands for 1.
NO_EDGE = 65535  # The weight of an edge that leaves the image or the mask.


def label_deep_basins(
    relief: np.ndarray,
    min_depth: float,
    valid: np.ndarray | None,
    connectivity: int = 1,
) -> np.ndarray:
    """Label the watershed basins of a `relief` from `quantize_values`, in raster order.

    A basin is merged into the neighbor across its lowest saddle, unless its minimum lies at least
    `min_depth` below that saddle.
    """
    is_seed = _find_minimum_candidates(relief, valid)
    markers = label_components(is_seed).reshape(-1)
    seeds = np.flatnonzero(is_seed)
    basins = flood_watershed(relief, seeds, markers[seeds], valid, connectivity)
    minima = np.zeros(markers.max() + 1)
    minima[markers[seeds]] = relief.reshape(-1)[seeds]

    pairs, saddle_heights = find_saddles(basins, relief)
    order = np.argsort(saddle_heights, kind="stable")
    roots = np.arange(len(minima), dtype=np.int32)
    _merge_shallow_basins(pairs, saddle_heights, order, minima, max(min_depth, 0.5), roots)
    return apply_lookup_table(_rank_in_raster_order(roots, basins), basins)


def _find_minimum_candidates(relief: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the mask of valid pixels without a lower valid face neighbor.

    It includes every minimum. Its other pixels are on plateaus, whose basins have a depth of 0.
    """
    is_candidate = np.ones(relief.shape, bool) if valid is None else valid.copy()
    for before, after in map(_get_neighbor_slices, range(3)):
        for pixels, neighbors in ((before, after), (after, before)):
            is_not_higher = relief[pixels] <= relief[neighbors]
            if valid is not None:
                is_not_higher |= ~valid[neighbors]
            is_candidate[pixels] &= is_not_higher
    return is_candidate


def _rank_in_raster_order(roots: np.ndarray, basins: np.ndarray) -> np.ndarray:
    """Return a table from each basin to the rank of its root's first pixel, counted from 1."""
    flat_basins = basins.reshape(-1)
    run_starts = np.append(0, np.flatnonzero(flat_basins[1:] != flat_basins[:-1]) + 1)
    first_indices = np.full(len(roots), flat_basins.size)
    np.minimum.at(first_indices, roots[flat_basins[run_starts]], run_starts)
    first_indices[0] = -1  # The background keeps the label 0.
    return np.argsort(np.argsort(first_indices)).astype(np.int32)[roots]


def segment_felzenszwalb(planes: np.ndarray, valid: np.ndarray | None, scale: float) -> np.ndarray:
    """Label (channel, z, y, x) `planes` by Felzenszwalb and Huttenlocher (2004), in 2-D or 3-D.

    Edges connect face neighbors. `scale` is the paper's k, in the unit of `planes`.
    """
    shape_zyx = planes.shape[1:]
    weights = np.full((*shape_zyx, 3), NO_EDGE, np.uint16)
    for axis in range(3):
        before, after = _get_neighbor_slices(axis)
        distances = np.sqrt((np.diff(planes, axis=axis + 1) ** 2).sum(0))
        distances = distances.clip(max=1.9) * EDGE_WEIGHT_SCALE + ROUNDING_OFFSET
        has_edge = True if valid is None else valid[before] & valid[after]
        np.copyto(weights[..., axis][before], distances, casting="unsafe", where=has_edge)
    strides = np.array([shape_zyx[1] * shape_zyx[2], shape_zyx[2], 1])
    roots = _join_pixels(
        weights.reshape(-1),
        np.argsort(weights, axis=None, kind="stable"),
        strides,
        scale * EDGE_WEIGHT_SCALE,
    )
    return label_components((roots.reshape(shape_zyx) + 1) * (1 if valid is None else valid))


def _get_neighbor_slices(axis: int) -> tuple[Window, Window]:
    """Return the indices of the first and of the second pixel of all pairs along `axis`."""
    leading_axes = (slice(None),) * axis
    return (*leading_axes, slice(None, -1)), (*leading_axes, slice(1, None))


@inline_kernel
def _find_root(parents: np.ndarray, node: int) -> int:
    """Return the root of `node` in a union-find forest, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _merge_shallow_basins(
    pairs: np.ndarray,
    saddle_heights: np.ndarray,
    order: np.ndarray,
    minima: np.ndarray,
    min_depth: float,
    parents: np.ndarray,
) -> None:
    """Visit the saddles in ascending `order`, and set `parents` to each basin's deep basin."""
    for i in order:
        first = _find_root(parents, pairs[i, 0])
        second = _find_root(parents, pairs[i, 1])
        deeper, shallower = (first, second) if minima[first] <= minima[second] else (second, first)
        if saddle_heights[i] - minima[shallower] < min_depth:
            parents[shallower] = deeper
    for basin in range(len(parents)):
        parents[basin] = _find_root(parents, basin)


@kernel
def _join_pixels(
    weights: np.ndarray, order: np.ndarray, strides: np.ndarray, scale: float
) -> np.ndarray:
    """Return each pixel's root after merging across the edges in ascending `order`.

    Edge `3 * pixel + axis` leads from `pixel` to its successor along `axis`.
    """
    pixel_count = len(weights) // 3
    parents = np.arange(pixel_count, dtype=np.int32)
    sizes = np.ones(pixel_count, np.int32)
    thresholds = np.full(pixel_count, scale, np.float32)
    for edge in order:
        if weights[edge] == NO_EDGE:
            break
        first = _find_root(parents, edge // 3)
        second = _find_root(parents, edge // 3 + strides[edge % 3])
        if first != second and weights[edge] <= min(thresholds[first], thresholds[second]):
            larger, smaller = (first, second) if sizes[first] >= sizes[second] else (second, first)
            parents[smaller] = larger
            sizes[larger] += sizes[smaller]
            thresholds[larger] = weights[edge] + scale / sizes[larger]
    for pixel in range(pixel_count):
        parents[pixel] = _find_root(parents, pixel)
    return parents
