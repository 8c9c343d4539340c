"""Neighbor offsets, borders and bounding boxes on a (z, y, x) grid.

`connectivity` is the number of axes along which a neighbor may differ: 1 for faces, 2 for edges
too, and 3 for corners too.
"""

import itertools
from functools import cache

import numpy as np

from ...core.arrays import Window


@cache
def get_neighbor_offsets(connectivity: int, ndim: int) -> np.ndarray:
    """Return the (z, y, x) offsets of the neighbors as rows: nearest first, then in raster order.

    The array is cached, so it must not be modified.
    """
    z_offsets = (-1, 0, 1) if ndim == 3 else (0,)
    offsets = [
        offset
        for offset in itertools.product(z_offsets, (-1, 0, 1), (-1, 0, 1))
        if 0 < np.count_nonzero(offset) <= connectivity
    ]
    return np.array(sorted(offsets, key=np.count_nonzero))


@cache
def get_neighbor_row_offsets(connectivity: int) -> np.ndarray:
    """Return (z offset, y offset, x radius) for each neighboring row of a volume.

    The x radius is 1 if the pixels at x - 1 and x + 1 in that row are neighbors too, and else 0.
    """
    return np.array(
        [
            (z, y, np.count_nonzero((z, y)) < connectivity)
            for z, y, x in get_neighbor_offsets(connectivity, 3)
            if x == 0
        ]
    )


def create_border_mask(shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask of the outermost pixels. An axis of length 1 has no border."""
    is_border = np.zeros(shape, bool)
    for axis in np.flatnonzero(np.array(shape) > 1):
        np.moveaxis(is_border, axis, 0)[[0, -1]] = True
    return is_border


def find_bounding_box(mask: np.ndarray) -> Window:
    """Return the smallest window that contains `mask`, which must not be empty."""
    window: list[slice] = []
    for axis in range(mask.ndim):
        # Each axis is searched only within the bounds of the preceding axes.
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        indices = np.flatnonzero(mask[tuple(window)].any(other_axes))
        window.append(slice(int(indices[0]), int(indices[-1]) + 1))
    return tuple(window)
