"""Coordinates and windows on the internal (z, y, x) grid."""

import math
from collections.abc import Sequence

import numpy as np

from ...core.arrays import Window

#: The (z, y, x) index of one pixel or block.
GridIndex = tuple[int, ...]


def to_window_coordinates(window: Window, coordinates: np.ndarray | GridIndex) -> np.ndarray:
    """Return `coordinates`, of shape (3,) or (n, 3), relative to the origin of `window`."""
    return np.subtract(coordinates, [axis_slice.start for axis_slice in window])


def to_window_index(window: Window, index: GridIndex) -> GridIndex:
    """Return `index` relative to the origin of `window`, as a tuple that indexes one element."""
    return tuple(to_window_coordinates(window, index).tolist())


def to_flat_indices(index: GridIndex, shape: Sequence[int]) -> np.ndarray:
    """Return the flat index of `index` as an array of shape (1,), the form that floods accept."""
    return np.array([np.ravel_multi_index(index, tuple(shape))])


def select_in_bounds(coordinates: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the rows of `coordinates`, of shape (n, 3), that index an array of `shape`."""
    return coordinates[((coordinates >= 0) & (coordinates < shape)).all(1)]


def create_window(center: GridIndex, radii: Sequence[float], shape: Sequence[int]) -> Window:
    """Return the box within `radii` pixels of `center`, clipped to `shape`. A radius may be inf."""
    return tuple(
        slice(math.ceil(max(index - radius, 0)), int(min(index + radius + 1, length)))
        for index, radius, length in zip(center, radii, shape, strict=True)
    )


def intersect_windows(first: Window, second: Window) -> Window:
    """Return the overlap of two windows whose slices have explicit, non-negative bounds."""
    return tuple(
        slice(max(first_slice.start, second_slice.start), min(first_slice.stop, second_slice.stop))
        for first_slice, second_slice in zip(first, second, strict=True)
    )


def compute_bounding_box(mask: np.ndarray, margin: int = 0) -> Window:
    """Return the box around a non-empty 3-D `mask`, enlarged by `margin` within the array."""
    occupied_indices = [
        np.flatnonzero(mask.any(other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))
    ]
    return tuple(
        slice(max(int(indices[0]) - margin, 0), min(int(indices[-1]) + 1 + margin, length))
        for indices, length in zip(occupied_indices, mask.shape, strict=True)
    )
