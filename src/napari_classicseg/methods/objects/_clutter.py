"""Clutter: the deviation that background texture, such as autofluorescence, adds to a response.

It is estimated from the curvature of the morphological opening, which contains no spots. The spread
of the response itself would be inflated by crowded spots.
"""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ...core.arrays import Window
from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_bands, map_ranges
from ...numerics.filters.resample import downsample_mean
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ._preprocessing import NOISE_FLOOR


@dataclass(frozen=True)
class ClutterParameters:
    """Tuning constants of the clutter estimate."""

    #: Sigmas. An opening with a box of this width removes a spot.
    opening_width: float = 5.0
    #: The standard deviation of a texture's response over the `curvature_quantile` of its opening.
    #: Higher values reject more texture, and lose dim spots in a crowd of bright ones.
    opening_gain: float = 3.0
    #: Quantile of the curvatures of the opening within a window.
    curvature_quantile: float = 0.75
    #: Pixels along z, y and x. The opening is computed on binned pixels, which are less noisy.
    bin_shape: tuple[int, int, int] = (1, 2, 2)
    #: Bins between samples.
    bin_stride: int = 2
    #: Samples. The smallest window that contains `min_sample_count` measured samples is used.
    window_radii: tuple[int, ...] = (5, 10, 20)
    min_sample_count: int = 60


PARAMETERS = ClutterParameters()
# Numba kernels can read only module-level constants.
BIN_STRIDE = PARAMETERS.bin_stride
WINDOW_RADII = PARAMETERS.window_radii
MIN_SAMPLE_COUNT = PARAMETERS.min_sample_count


def estimate_clutter(
    image: Image, sigmas: np.ndarray, peaks: np.ndarray, lower_bounds: np.ndarray
) -> np.ndarray:
    """Return the standard deviation of the background's response in the plane around each peak.

    The response is the Laplacian of Gaussian of `image` at `sigmas`, and `peaks` has rows of
    (z, y, x). An estimate that does not exceed its entry in `lower_bounds` is returned as 0, which
    saves computing it.
    """
    if not len(peaks):
        return np.zeros(0)
    pixel_stride = BIN_STRIDE * PARAMETERS.bin_shape[2]
    centers = peaks // (1, pixel_stride, pixel_stride)
    binned_sigmas = sigmas / PARAMETERS.bin_shape
    binned, _ = downsample_mean(image, image.gray[None], PARAMETERS.bin_shape)
    background = _open_planes(binned, PARAMETERS.opening_width * binned_sigmas)
    is_measured = _find_unclipped_samples(binned, background)

    smoothed = apply_gaussian_parallel(background, binned_sigmas.tolist(), binned.valid)
    curvature_samples = PARAMETERS.opening_gain * _sample_curvatures(smoothed, binned_sigmas)
    return _compute_local_quantiles(
        curvature_samples, is_measured, centers, PARAMETERS.curvature_quantile, lower_bounds
    )


def _find_unclipped_samples(binned: Image, background: np.ndarray) -> np.ndarray:
    """Return a mask of the valid samples at which `background` is above its minimum.

    A clipped background has no texture, and would dilute the estimate of the rest.
    """
    levels = background[:, ::BIN_STRIDE, ::BIN_STRIDE]
    is_valid = binned.get_valid_mask()[:, ::BIN_STRIDE, ::BIN_STRIDE]
    return is_valid & (levels > levels.min(initial=np.inf, where=is_valid) + NOISE_FLOOR)


def _open_planes(image: Image, widths: np.ndarray) -> np.ndarray:
    """Open each plane with a box of at least `widths` pixels. Invalid pixels become 0.

    Unlike the box of `apply_opening`, this one may have even sides, and stays inside the image.
    """
    box_shape = np.ceil(widths).astype(int).clip(1, image.shape_zyx)
    margins = [(0, 0), *((side - 1, side - 1) for side in box_shape[1:])]

    def reduce_boxes(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        for axis in (1, 2):
            windows = np.lib.stride_tricks.sliding_window_view(values, box_shape[axis], axis)
            values = reduce(operation, np.moveaxis(windows, -1, 0))
        return values

    def open_band(window: Window) -> np.ndarray:
        values = image.gray[window]
        if image.valid is not None:
            values = np.where(image.valid[window], values, np.inf)
        eroded = np.pad(reduce_boxes(np.minimum, values), margins, constant_values=-np.inf)
        return reduce_boxes(np.maximum, eroded)

    opened = map_bands(open_band, image.shape_zyx, (0, box_shape[1], box_shape[2]), np.float32)
    return opened if image.valid is None else np.where(image.valid, opened, 0)


@kernel
def _sample_curvatures(smoothed: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Return twice the smaller principal curvature in the plane, at every `BIN_STRIDE`-th pixel.

    It equals the magnitude of the response on a round blob, and is 0 on the edge of a cell.
    """
    depth, height, width = smoothed.shape
    rows = range(0, height, BIN_STRIDE)
    columns = range(0, width, BIN_STRIDE)
    curvatures = np.empty((depth, len(rows), len(columns)), np.float32)
    for z in range(depth):
        for row, y in enumerate(rows):
            above = smoothed[z, max(y - 1, 0)]
            line = smoothed[z, y]
            below = smoothed[z, min(y + 1, height - 1)]
            for column, x in enumerate(columns):
                left = max(x - 1, 0)
                right = min(x + 1, width - 1)
                yy = (above[x] + below[x] - 2 * line[x]) * sigmas[1] ** 2
                xx = (line[left] + line[right] - 2 * line[x]) * sigmas[2] ** 2
                yx = above[left] - above[right] - below[left] + below[right]
                yx *= sigmas[1] * sigmas[2] / 4
                curvatures[z, row, column] = abs(abs(yy + xx) - np.sqrt((yy - xx) ** 2 + 4 * yx**2))
    return curvatures


def _compute_local_quantiles(
    samples: np.ndarray,
    is_measured: np.ndarray,
    centers: np.ndarray,
    quantile: float,
    lower_bounds: np.ndarray,
) -> np.ndarray:
    """Return a quantile of the measured samples around each center; 0 if not above its bound."""
    quantiles = np.zeros(len(centers))
    samples = np.where(is_measured, samples, np.float32(-1))
    fill = partial(_fill_quantiles, samples, centers, quantile, np.float32(lower_bounds), quantiles)
    map_ranges(fill, len(centers), 2048)
    return quantiles


@kernel
def _fill_quantiles(
    samples: np.ndarray,
    centers: np.ndarray,
    quantile: float,
    lower_bounds: np.ndarray,
    quantiles: np.ndarray,
    start_index: int,
    stop_index: int,
) -> None:
    """Write the local quantile of each center in the index range, if it is above its bound.

    Negative samples are skipped. Only the samples above the bound are collected and ranked.
    """
    above_bound = np.empty((2 * WINDOW_RADII[-1] + 1) ** 2, np.float32)
    for index in range(start_index, stop_index):
        z, y, x = centers[index]
        bound = lower_bounds[index]
        for radius in WINDOW_RADII:
            window = samples[z, max(y - radius, 0) : y + radius + 1]
            start_column = np.uint64(max(x - radius, 0))
            stop_column = np.uint64(min(x + radius + 1, samples.shape[2]))
            sample_count = 0
            above_count = 0
            for row in range(len(window)):
                for column in range(start_column, stop_column):
                    value = window[row, column]
                    above_bound[np.uint64(above_count)] = value
                    above_count += value > bound
                    sample_count += value >= 0
            if sample_count >= MIN_SAMPLE_COUNT:
                rank = int(quantile * sample_count) - (sample_count - above_count)
                if rank >= 0:
                    quantiles[index] = _select_rank(above_bound[:above_count], rank)
                break


@kernel
def _select_rank(values: np.ndarray, rank: int) -> float:
    """Return the value with `rank` smaller ones. For so few, counting beats `np.partition`."""
    lower = -np.inf
    upper = np.inf
    for candidate in values:
        if lower < candidate < upper:
            smaller_count = 0
            for index in range(len(values)):
                smaller_count += values[index] < candidate
            if smaller_count <= rank:
                lower = candidate
            else:
                upper = candidate
    return lower
