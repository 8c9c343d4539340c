"""One Otsu threshold for each tile, interpolated linearly between the tile centers."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.image import Image
from ...core.progress import track_progress
from ...core.tiling import split_range
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.otsu import find_optimal_partition
from ...numerics.histograms.padding import MIN_EXPLAINED_VARIANCE


@dataclass(frozen=True)
class TiledOtsuParameters:
    """Tuning constants of the "grid" threshold."""

    #: Tiles. They are enlarged until there are about this many at most.
    max_tile_count: int = 1 << 14
    #: Pixels along z, y and x.
    min_tile_shape: tuple[int, int, int] = (1, 4, 4)
    #: Fraction of the variance. A tile is bimodal if its threshold explains more.
    min_explained_variance: float = MIN_EXPLAINED_VARIANCE + 0.02
    #: Ratio. A tile whose contrast is lower than the maximum by more than this counts as unimodal:
    #: an illumination gradient can also split well, but with little contrast.
    max_contrast_ratio: int = 5


PARAMETERS = TiledOtsuParameters()


class _TileStatistics(NamedTuple):
    """The intensities of one tile. All but `median` are NaN if it is unimodal."""

    threshold: float
    dark_median: float
    bright_median: float
    median: float


def compute_tiled_thresholds(image: Image, tile_width: float, fallback: float) -> Array:
    """Return each pixel's threshold. `tile_width` is in units of `min_spacing`.

    A bimodal tile is thresholded midway between the medians of its Otsu classes. If no tile is
    bimodal, `fallback` is used everywhere.
    """
    axis_slices = _split_axes(image, tile_width)
    statistics = _tabulate_tiles(image, axis_slices)
    tile_thresholds = _fill_unimodal_tiles(statistics, fallback)
    tile_centers = [[(tile.start + tile.stop - 1) / 2 for tile in tiles] for tiles in axis_slices]
    return _interpolate_thresholds(image, tile_thresholds, tile_centers)


def _split_axes(image: Image, tile_width: float) -> list[list[slice]]:
    """Return the slices of the tiles along z, y and x."""
    shape = np.maximum(np.round(image.to_pixels_per_axis(tile_width)), PARAMETERS.min_tile_shape)
    tile_count = np.prod(np.ceil(image.shape_zyx / shape))
    shape *= max((tile_count / PARAMETERS.max_tile_count) ** (1 / image.ndim), 1)
    return [
        split_range(length, int(side)) for length, side in zip(image.shape_zyx, shape, strict=True)
    ]


def _tabulate_tiles(image: Image, axis_slices: list[list[slice]]) -> np.ndarray:
    """Return `_TileStatistics` as an array of shape (z, y, x, field); NaN for masked tiles."""
    slices_z, slices_y, slices_x = axis_slices
    statistics = np.full((*map(len, axis_slices), len(_TileStatistics._fields)), np.nan)
    strip_indices = list(itertools.product(range(len(slices_z)), range(len(slices_y))))
    for z, y in track_progress(strip_indices):
        strip = image.crop((slices_z[z], slices_y[y], slice(None))).load()
        for x, slice_x in enumerate(slices_x):
            tile = strip.crop((slice(None), slice(None), slice_x))
            if tile.valid_count:
                statistics[z, y, x] = _compute_tile_statistics(tile.values())
    return statistics


def _compute_tile_statistics(values: np.ndarray) -> _TileStatistics:
    distinct_values, counts = np.unique(values.astype(float), return_counts=True)
    histogram = Histogram(distinct_values, distinct_values, counts, np.dtype(float))
    median = histogram.compute_quantile(0.5)
    class_starts, explained_fractions = find_optimal_partition(histogram, 2)
    if explained_fractions[-1] <= PARAMETERS.min_explained_variance:
        return _TileStatistics(np.nan, np.nan, np.nan, median)
    dark_median = histogram[: class_starts[0]].compute_quantile(0.5)
    bright_median = histogram[class_starts[0] :].compute_quantile(0.5)
    return _TileStatistics((dark_median + bright_median) / 2, dark_median, bright_median, median)


def _fill_unimodal_tiles(statistics: np.ndarray, fallback: float) -> np.ndarray:
    """Return a threshold for every tile, of shape (z, y, x).

    A unimodal tile takes that of the nearest bimodal one, shifted by the difference between its
    own median and the closer class median of that tile. It thus follows the illumination.
    """
    from scipy.ndimage import distance_transform_edt

    thresholds, dark_medians, bright_medians, medians = np.moveaxis(statistics, -1, 0)
    contrast = bright_medians - dark_medians
    if np.isnan(contrast).all():
        return np.full(thresholds.shape, fallback)
    is_unimodal = ~(contrast >= np.nanmax(contrast) / PARAMETERS.max_contrast_ratio)
    nearest = tuple(
        distance_transform_edt(is_unimodal, return_distances=False, return_indices=True)
    )
    nearest_dark = dark_medians[nearest]
    nearest_bright = bright_medians[nearest]
    is_bright = np.abs(medians - nearest_bright) < np.abs(medians - nearest_dark)
    shifts = medians - np.where(is_bright, nearest_bright, nearest_dark)
    return thresholds[nearest] + np.nan_to_num(np.where(is_unimodal, shifts, 0))


def _interpolate_thresholds(
    image: Image, tile_thresholds: np.ndarray, tile_centers: list[list[float]]
) -> Array:
    """Interpolate to the shape of `image`, one axis at a time. A lazy image gives a lazy array."""
    surface: Array = tile_thresholds
    for axis, centers in enumerate(tile_centers):
        positions = np.interp(np.arange(image.shape_zyx[axis]), centers, np.arange(len(centers)))
        lower_indices = positions.astype(int)
        upper_indices = np.minimum(lower_indices + 1, len(centers) - 1)
        broadcast_shape = [-1 if other_axis == axis else 1 for other_axis in range(3)]
        weights = (positions - lower_indices).reshape(broadcast_shape)
        if image.is_lazy and axis == 2:  # Only the last axis expands the array to the full size.
            surface = _to_lazy_rows(image, surface)
        lower_values = np.take(surface, lower_indices, axis)
        surface = lower_values + weights * (np.take(surface, upper_indices, axis) - lower_values)
    if image.is_lazy:
        from ...core.chunks import as_dask

        return as_dask(surface).rechunk(as_dask(image.data).chunks[:3])
    return surface


def _to_lazy_rows(image: Image, surface: np.ndarray) -> Array:
    """Wrap `surface` in a dask array with the z and y chunks of `image`, and whole rows."""
    import dask.array as da

    from ...core.chunks import as_dask

    return da.from_array(surface, (*as_dask(image.data).chunks[:2], -1), name=False)
