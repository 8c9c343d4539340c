"""Partitions of arrays into slices, bands and tiles.

No partition depends on the number of threads, so neither do the results that are computed on it.
The rule for a tile's shape depends on what limits the computation:

- `get_row_tile_shape`: the cache, for pointwise operations.
- `get_compact_tile_shape`: the memory for many features of each pixel, with a halo.
- `choose_bands` and `choose_row_band_shape`: the number of cores, for filters and labelers.
- `choose_tile_shape`: the total memory, for an image that is never loaded whole.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Protocol

import numpy as np

from .arrays import Window

BAND_PIXEL_COUNT = 1 << 19  # A band of this size fits in the processor's cache.
MAX_TILE_PIXEL_COUNT = 12_000_000  # Including the halo.


class PixelGrid(Protocol):
    """The geometry of an `Image`, whose module depends on this one."""

    @property
    def shape_zyx(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int: ...


def split_range(length: int, max_length: int) -> list[slice]:
    """Split `range(length)` into nearly equal slices of at most `max_length` elements."""
    count = -(-length // max(max_length, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def split_into_tiles(shape: Sequence[int], tile_shape: Sequence[int]) -> list[Window]:
    """Return windows of at most `tile_shape` that cover `shape`, in raster order."""
    return list(itertools.product(*map(split_range, shape, tile_shape, strict=True)))


def get_row_tile_shape(image: PixelGrid, pixel_count: int = 1 << 17) -> tuple[int, int, int]:
    """Return the shape of tiles of about `pixel_count` pixels that are contiguous in memory."""
    _, height, width = image.shape_zyx
    return max(pixel_count // (height * width), 1), max(pixel_count // width, 1), pixel_count


def get_compact_tile_shape(image: PixelGrid, tile_size: int = 384) -> tuple[int, int, int]:
    """Return a tile shape with a small surface, for computations that need a halo.

    `tile_size` is the height of a 2-D tile. The sides of a 3-D tile are fractions of it.
    """
    if image.ndim == 2:
        return 1, tile_size, min(2 * tile_size, 512)
    return min(tile_size // 6, 48), tile_size // 4, min(tile_size // 2, 128)


def choose_bands(shape_zyx: Sequence[int], halo: Sequence[int]) -> tuple[int, int]:
    """Return the axis (z or y) along which to split an array for a filter, and the band count.

    The count is 0 if the array is too small to split.
    """
    counts = []
    for axis in (0, 1):
        # Halos are computed twice. They add at most a third to the cost, and at most an eighth
        # if that still leaves 8 bands.
        min_thickness = max(6 * halo[axis], min(16 * halo[axis], shape_zyx[axis] // 8))
        counts.append(_compute_max_band_count(shape_zyx, axis, min_thickness))
    count_z, count_y = counts
    axis = 1 if count_z < 4 and count_y > count_z else 0
    return axis, _round_down_to_even(counts[axis])


def choose_row_band_shape(shape_zyx: Sequence[int], halo: Sequence[int]) -> list[int]:
    """Return the shape of bands for a labeler. They span z, and are at least 8 halos high."""
    depth, height, width = shape_zyx
    band_count = _round_down_to_even(_compute_max_band_count(shape_zyx, 1, 8 * halo[1]))
    return [depth, -(-height // max(band_count, 1)), width]


def _compute_max_band_count(shape_zyx: Sequence[int], axis: int, min_thickness: int) -> float:
    """Return how many bands of `BAND_PIXEL_COUNT` pixels and `min_thickness` fit along `axis`."""
    cross_section = math.prod(shape_zyx) // shape_zyx[axis]
    return shape_zyx[axis] / max(BAND_PIXEL_COUNT // cross_section, min_thickness, 1)


def _round_down_to_even(band_count: float) -> int:
    """An even number of bands keeps two cores busy."""
    return int(band_count) // 2 * 2


def choose_tile_shape(shape_zyx: Sequence[int], halo: Sequence[int] = (0, 0, 0)) -> list[int]:
    """Return the largest tile shape that stays within `MAX_TILE_PIXEL_COUNT` once `halo` is added.

    Tiles that are at most two halos thick are not split further, even if they exceed the limit.
    """
    tile_counts = np.ones(3, int)
    while True:
        tile_shape = -(-np.array(shape_zyx) // tile_counts)
        outer_shape = np.minimum(tile_shape + np.multiply(halo, 2), shape_zyx)
        halo_ratios = tile_shape / np.maximum(halo, 1)
        if math.prod(outer_shape.tolist()) <= MAX_TILE_PIXEL_COUNT or halo_ratios.max() <= 2:
            return list(tile_shape.tolist())
        tile_counts[halo_ratios.argmax()] += 1


def add_halo(
    window: Sequence[slice], halo: Sequence[int], shape: Sequence[int]
) -> tuple[Window, Window]:
    """Return `window` extended by `halo` within `shape`, and its position inside the extension."""
    outer = []
    inner = []
    for axis_slice, radius, length in zip(window, halo, shape, strict=True):
        start, stop, _ = axis_slice.indices(length)
        outer_start = max(start - radius, 0)
        outer.append(slice(outer_start, min(stop + radius, length)))
        inner.append(slice(start - outer_start, stop - outer_start))
    return tuple(outer), tuple(inner)


def index_last_axes(window: Iterable[slice]) -> tuple[EllipsisType | slice, ...]:
    """Return the index that applies `window` to the last axes of an array."""
    return (..., *window)
