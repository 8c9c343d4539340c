"""A separate threshold for each object, selected from a component tree.

As the threshold decreases, the connected components above it grow and merge, which defines the tree
(Najman and Couprie 2006). A component is scored by the decrease in value across its boundary, and
by its ellipticity. It is selected if its score exceeds the sum of those selected inside it.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....core.image import Image
from ....core.intrinsics import prefetch_row
from ....core.jit import inline_kernel, kernel
from ....numerics.morphology.components import apply_lookup_table

# The columns of `sums`, which has a row for each component.
SIZE = 0  # The pixel count.
VALUE_SUM = 1
BOUNDARY_FLUX = 2  # The sum of the decreases in value across the boundary.
BOUNDARY_FACE_COUNT = 3
BEST_SCORE = 4  # The total score of the components that are selected within it.
Z, Y, X, ZZ, YY, XX, ZY, ZX, YX = range(5, 14)  # The raw moments of the pixel coordinates.
SUM_COLUMN_COUNT = 14

# The columns of `nodes`, which has a row for each component.
ROOT = 0  # The union-find link, which is subject to path compression.
PARENT = 1  # The component into which it was merged.
MERGE_LEVEL = 2
SELECTED_LEVEL = 3
LAST_GROWTH_LEVEL = 4
NODE_COLUMN_COUNT = 5

LEVEL_COUNT = 256
NO_LEVEL = LEVEL_COUNT  # It becomes 0 when it is cast to uint8.
PREFETCH_DISTANCE = 6  # Pixels. Those of one level lie far apart in memory.


@dataclass(frozen=True)
class ComponentScoreParameters:
    """Tuning constants of the score of a component."""

    #: Fraction of a component's mean value that lies above its threshold. With less, its score is
    #: reduced in proportion.
    full_prominence: float = 0.35
    #: The lower bound of that fraction.
    min_prominence: float = 0.01


PARAMETERS = ComponentScoreParameters()
# Numba kernels can read only module-level constants.
FULL_PROMINENCE = PARAMETERS.full_prominence
MIN_PROMINENCE = PARAMETERS.min_prominence


def select_component_levels(
    image: Image,
    values: np.ndarray,
    levels: np.ndarray,
    min_size: float,
    typical_size: float,
    min_ellipticity: float = 0.0,
) -> np.ndarray:
    """Return the uint8 level of the selected component that contains each pixel, or else 0.

    `levels` are the (z, y, x) `values` in 8 bits, with 0 where there can be no object. Components
    under `min_size` pixels are never selected. Those under `typical_size` score less, so that a
    nucleus wins over its bright spots. Where `values` is NaN, a boundary neither gains nor loses.
    """
    is_volume = image.shape_zyx[0] > 1
    margins = [(1, 1) if is_volume else (0, 0), (1, 1), (1, 1)]
    interior = tuple(
        slice(margin, margin + length)
        for (margin, _), length in zip(margins, image.shape_zyx, strict=True)
    )
    padded_levels = np.pad(levels, margins)
    flat_levels = padded_levels.reshape(-1)
    flat_values = np.pad(values, margins, "edge").reshape(-1)
    axes = (0, 1, 2) if is_volume else (1, 2)
    strides = np.array([padded_levels.strides[axis] for axis in axes], np.int64)
    axis_weights = np.array([image.relative_spacing[axis] ** -2 for axis in axes], np.float32)

    sorted_pixels, level_starts = _sort_pixels_by_level(flat_levels)
    max_component_count = _count_peak_candidates(flat_levels, strides)
    components = np.zeros(flat_levels.size, np.int32)
    sums = np.zeros((max_component_count + 1, SUM_COLUMN_COUNT))
    nodes = np.full((max_component_count + 1, NODE_COLUMN_COUNT), NO_LEVEL, np.int32)
    grown_components = np.empty(max_component_count, np.int32)
    _build_tree(
        flat_values,
        padded_levels.shape,
        strides,
        axis_weights,
        sorted_pixels,
        level_starts,
        components,
        sums,
        nodes,
        grown_components,
        min_size,
        typical_size,
        min_ellipticity,
    )
    selected_levels = apply_lookup_table(nodes[:, SELECTED_LEVEL].astype(np.uint8), components)
    selected_levels = selected_levels.reshape(padded_levels.shape)[interior]
    return selected_levels * (levels >= selected_levels)


def _sort_pixels_by_level(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the nonzero `levels` in ascending order, and each level's start.

    The starts have a final entry for the end of the last level.
    """
    pixels = np.flatnonzero(levels > 0)
    pixel_levels = levels[pixels]
    order = np.argsort(pixel_levels, kind="stable")
    starts = np.searchsorted(pixel_levels, np.arange(LEVEL_COUNT, dtype=np.uint8), sorter=order)
    return pixels[order], np.append(starts, len(pixels))


def _count_peak_candidates(levels: np.ndarray, strides: np.ndarray) -> int:
    """Return an upper bound on the number of components, each of which starts at a peak."""
    is_peak = levels > 0
    for stride in strides:
        is_peak[stride:] &= levels[:-stride] < levels[stride:]
        is_peak[:-stride] &= levels[stride:] <= levels[:-stride]
    return int(np.count_nonzero(is_peak))


@inline_kernel
def _find_root(nodes: np.ndarray, component: int) -> int:
    while nodes[component, ROOT] != component:
        nodes[component, ROOT] = nodes[nodes[component, ROOT], ROOT]
        component = nodes[component, ROOT]
    return component


@kernel
def _build_tree(
    values: np.ndarray,
    shape: tuple[int, int, int],
    strides: np.ndarray,
    axis_weights: np.ndarray,
    sorted_pixels: np.ndarray,
    level_starts: np.ndarray,
    components: np.ndarray,
    sums: np.ndarray,
    nodes: np.ndarray,
    grown_components: np.ndarray,
    min_size: float,
    typical_size: float,
    min_ellipticity: float,
) -> None:
    """Add the pixels in descending order of level, and score the components after each level.

    `components` receives the component to which each pixel first belongs, and `nodes` the level at
    which each component is selected. `grown_components` is a scratch buffer.
    """
    component_count = 0
    for level in range(LEVEL_COUNT - 1, 0, -1):
        grown_count = 0
        for rank in range(level_starts[level], level_starts[level + 1]):
            pixel = np.uint32(sorted_pixels[rank])
            upcoming_pixel = sorted_pixels[min(rank + PREFETCH_DISTANCE, len(sorted_pixels) - 1)]
            for stride in strides:
                for upcoming_neighbor in (upcoming_pixel - stride, upcoming_pixel + stride):
                    prefetch_row(values, upcoming_neighbor)
                    prefetch_row(components, upcoming_neighbor)

            # Merge the components of all neighbors, and sum the changes to their boundary.
            component = np.uint32(0)
            flux = np.float32(0)
            face_count = 0
            for axis in range(len(strides)):
                before = np.uint32(pixel - strides[axis])
                after = np.uint32(pixel + strides[axis])
                for neighbor in (before, after):
                    # Differences within a component cancel, which leaves those on its boundary.
                    difference = values[pixel] - values[neighbor]
                    weight = axis_weights[axis]
                    flux += np.float32(0) if np.isnan(difference) else weight * difference
                    adjacent = np.uint32(components[neighbor])
                    face_count += -1 if adjacent else 1
                    if adjacent == 0 or adjacent == component:
                        continue
                    adjacent = np.uint32(_find_root(nodes, adjacent))
                    if component and adjacent != component:
                        parent = min(component, adjacent)
                        child = max(component, adjacent)
                        nodes[child, ROOT] = parent
                        nodes[child, PARENT] = parent
                        nodes[child, MERGE_LEVEL] = level
                        for column in range(SUM_COLUMN_COUNT):
                            sums[parent, column] += sums[child, column]
                        adjacent = parent
                    component = adjacent

            # Add the pixel to that component, or to a new one if it is a peak.
            if component == 0:
                component_count += 1
                component = np.uint32(component_count)
                nodes[component, ROOT] = component
            components[pixel] = component
            sums[component, BOUNDARY_FLUX] += flux
            sums[component, VALUE_SUM] += values[pixel]
            sums[component, BOUNDARY_FACE_COUNT] += face_count
            _add_pixel_moments(sums, component, pixel, shape)
            if nodes[component, LAST_GROWTH_LEVEL] != level:
                nodes[component, LAST_GROWTH_LEVEL] = level
                grown_components[grown_count] = component
                grown_count += 1

        if grown_count:
            threshold = values[sorted_pixels[level_starts[level]]]
            _update_selection(
                sums,
                nodes,
                grown_components[:grown_count],
                level,
                threshold,
                len(strides),
                min_size,
                typical_size,
                min_ellipticity,
            )
    _propagate_selected_levels(nodes, component_count)


@inline_kernel
def _update_selection(
    sums: np.ndarray,
    nodes: np.ndarray,
    grown_components: np.ndarray,
    level: int,
    threshold: float,
    ndim: int,
    min_size: float,
    typical_size: float,
    min_ellipticity: float,
) -> None:
    """Select at `level` each grown component that outscores the selections inside it."""
    for index in range(len(grown_components)):
        component = np.uint32(grown_components[index])
        if nodes[component, ROOT] == component and sums[component, SIZE] >= min_size:
            score = _score_component(
                sums[component], threshold, ndim, typical_size, min_ellipticity
            )
            if score > sums[component, BEST_SCORE]:
                sums[component, BEST_SCORE] = score
                nodes[component, SELECTED_LEVEL] = level


@inline_kernel
def _propagate_selected_levels(nodes: np.ndarray, component_count: int) -> None:
    """Give each component its parent's selected level, if it had merged by that level."""
    for component in range(1, component_count + 1):
        if nodes[component, ROOT] != component:
            parent_level = nodes[nodes[component, PARENT], SELECTED_LEVEL]
            if parent_level <= nodes[component, MERGE_LEVEL]:
                nodes[component, SELECTED_LEVEL] = parent_level


@inline_kernel
def _add_pixel_moments(
    sums: np.ndarray, component: int, pixel: int, shape: tuple[int, int, int]
) -> None:
    flat_row, column = divmod(np.uint32(pixel), np.uint32(shape[2]))
    plane, row = divmod(np.uint32(flat_row), np.uint32(shape[1]))
    z = float(plane)
    y = float(row)
    x = float(column)
    sums[component, SIZE] += 1
    for offset, moment in enumerate((z, y, x, z * z, y * y, x * x, z * y, z * x, y * x)):
        sums[component, Z + offset] += moment


@kernel
def _score_component(
    sums: np.ndarray, threshold: float, ndim: int, typical_size: float, min_ellipticity: float
) -> float:
    """Return the boundary flux of one row of `sums`, weighted by shape, prominence and size."""
    size = sums[SIZE]
    ellipticity = _compute_ellipticity(sums, ndim)
    if ellipticity < min_ellipticity:
        return 0.0
    # The mean flux times the size of a smooth boundary, so that a ragged one gains nothing.
    flux = sums[BOUNDARY_FLUX] / sums[BOUNDARY_FACE_COUNT] * size ** (1 - 1 / ndim)
    # Chromatin barely exceeds its own threshold, whereas a nucleus is twice as bright.
    prominence = max(1 - threshold * size / sums[VALUE_SUM], MIN_PROMINENCE)
    prominence_weight = min(prominence / FULL_PROMINENCE, 1)
    return flux * ellipticity * prominence_weight * math.sqrt(min(size / typical_size, 1))


@kernel
def _compute_ellipticity(sums: np.ndarray, ndim: int) -> float:
    """Return a component's size over that of the ellipse with its moments, which is at most 1."""
    size = sums[SIZE]
    z = sums[Z] / size
    y = sums[Y] / size
    x = sums[X] / size
    # The covariance matrix. Each pixel adds the variance of a unit square, which is 1/12.
    zz = sums[ZZ] / size - z * z + 1 / 12
    yy = sums[YY] / size - y * y + 1 / 12
    xx = sums[XX] / size - x * x + 1 / 12
    yx = sums[YX] / size - y * x
    if ndim < 3:
        return size / (4 * math.pi * math.sqrt(yy * xx - yx * yx))
    zy = sums[ZY] / size - z * y
    zx = sums[ZX] / size - z * x
    determinant = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
    return size / (4 / 3 * math.pi * math.sqrt(125 * determinant))
