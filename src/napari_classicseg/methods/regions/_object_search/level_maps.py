"""Level maps: uint8 arrays of shape (z, y, x) with the level at which each pixel joins a region.

The region at a level is `level_map <= level`. One pass over a map therefore floods, erodes or
dilates the regions of all levels at once.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ....core.jit import kernel
from ....numerics.morphology.neighborhoods import create_border_mask

#: The level of a pixel that belongs to no region.
UNREACHED_LEVEL = 255


def flood_level_map(level_map: np.ndarray, seed_indices: np.ndarray) -> np.ndarray:
    """Restrict each level's region to what is face-connected to the flat `seed_indices`."""
    # Padding with unreached pixels makes bounds checks unnecessary. A plane has none along z.
    padding = (int(len(level_map) > 1), 1, 1)
    interior = tuple(
        slice(width, width + length) for width, length in zip(padding, level_map.shape, strict=True)
    )
    padded_shape = np.add(level_map.shape, np.multiply(padding, 2))
    unvisited, flooded = np.full((2, *padded_shape), UNREACHED_LEVEL, np.uint8)
    unvisited[interior] = level_map
    strides = np.multiply(unvisited.strides, padding)
    padded_indices = strides @ np.unravel_index(seed_indices, level_map.shape) + strides.sum()
    plane_stride, row_stride = strides[:2].tolist()
    _flood_padded_map(
        unvisited.reshape(-1),
        padded_indices,
        plane_stride,
        row_stride,
        np.zeros(UNREACHED_LEVEL, np.uint32),
        np.empty(unvisited.size, np.uint32),
        flooded.reshape(-1),
    )
    return flooded[interior].copy()


def fill_level_map_holes(level_map: np.ndarray) -> np.ndarray:
    """Fill the holes of each level's region, by flooding the complement from the border."""
    return ~flood_level_map(~level_map, _get_border_indices(level_map.shape))


def erode_level_map(level_map: np.ndarray, radius: float, spacing: Iterable[float]) -> np.ndarray:
    """Erode each level's region by `radius`, which is in the unit of `spacing`.

    The structuring element is an octagon: every third step applies a box, and the others a cross.
    """
    axis_radii = [int(radius / axis_spacing + 0.5) for axis_spacing in spacing]
    step_count = max(axis_radii)
    eroded = level_map.copy()
    for step in range(1, step_count + 1):
        is_box_step = step % 3 == 2
        source = eroded.copy()
        for axis, axis_radius in enumerate(axis_radii):
            # An axis with a smaller radius takes part in evenly distributed steps.
            is_active = step * axis_radius // step_count > (step - 1) * axis_radius // step_count
            if is_active and eroded.shape[axis] > 1:
                _apply_neighbor_maximum(source, axis, eroded)
                if is_box_step:
                    source = eroded.copy()
    return eroded


def dilate_level_map(level_map: np.ndarray, radius: float, spacing: Iterable[float]) -> np.ndarray:
    """Dilate each level's region with the structuring element of `erode_level_map`."""
    return ~erode_level_map(~level_map, radius, spacing)


@lru_cache(16)
def _get_border_indices(shape_zyx: tuple[int, ...]) -> np.ndarray:
    return np.flatnonzero(create_border_mask(shape_zyx))


@kernel
def _apply_neighbor_maximum(source: np.ndarray, axis: int, target: np.ndarray) -> None:
    """Raise each element of `target` to the maximum of its two `source` neighbors along `axis`."""
    depth, height, width = target.shape
    dz = int(axis == 0)
    dy = int(axis == 1)
    dx = int(axis == 2)
    for z in range(depth - dz):
        for y in range(height - dy):
            target_row = target[z, y]
            next_target_row = target[z + dz, y + dy, dx:]
            source_row = source[z, y]
            next_source_row = source[z + dz, y + dy, dx:]
            for x in range(width - dx):
                target_row[x] = max(target_row[x], next_source_row[x])
            for x in range(width - dx):
                next_target_row[x] = max(next_target_row[x], source_row[x])


@kernel
def _flood_padded_map(
    unvisited: np.ndarray,
    seed_indices: np.ndarray,
    plane_stride: int,
    row_stride: int,
    stack_heads: np.ndarray,
    stack_links: np.ndarray,
    flooded: np.ndarray,
) -> None:
    """Run a priority flood on the flat, padded level map `unvisited`, writing to `flooded`.

    The queue is one linked stack a level: `stack_heads[level]` is its top pixel, or 0 if it is
    empty, and `stack_links[pixel]` is the next one. A queued pixel is erased from `unvisited`.
    """
    for seed in seed_indices:
        seed_level = unvisited[seed]
        if seed_level != UNREACHED_LEVEL:
            stack_links[seed] = stack_heads[seed_level]
            stack_heads[seed_level] = seed
            unvisited[seed] = UNREACHED_LEVEL
    for level in range(UNREACHED_LEVEL):
        while stack_heads[level]:
            current = stack_heads[level]
            stack_heads[level] = stack_links[current]
            flooded[current] = level
            for offset in (plane_stride, -plane_stride, row_stride, -row_stride, 1, -1):
                neighbor = np.uint32(current + offset)
                if unvisited[neighbor] != UNREACHED_LEVEL:
                    neighbor_level = np.uint8(max(unvisited[neighbor], level))
                    stack_links[neighbor] = stack_heads[neighbor_level]
                    stack_heads[neighbor_level] = neighbor
                    unvisited[neighbor] = UNREACHED_LEVEL
