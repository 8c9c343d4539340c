"""Estimation of uneven illumination, by morphological opening or by a wide local mean."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import sum_arrays
from ...core.image import Image
from ...core.parallel import map_tiles
from ...core.tiling import get_row_tile_shape
from .resample import choose_block_shape, downsample_mean, upsample_linear
from .separable_filters import apply_gaussian, apply_gaussian_parallel, apply_opening


def estimate_background(
    values: np.ndarray, radii: Sequence[int], valid: np.ndarray | None, dark: bool
) -> np.ndarray:
    """Return `values` without the objects that are smaller than `radii`, in pixels per axis.

    The objects are bright, or `dark`. The result depends on pixels within `get_background_halo`.
    """
    noise_sigmas = [min(radius / 4, 1) for radius in radii]
    output_sigmas = [min(radius / 4, 2) for radius in radii]
    smoothed = apply_gaussian(-values if dark else values, noise_sigmas, valid)
    background = apply_gaussian(apply_opening(smoothed, radii, valid), output_sigmas, valid)
    return -background if dark else background


def get_background_halo(radii: Sequence[int]) -> tuple[int, ...]:
    """Return the halo of `estimate_background`: two radii, and 12 pixels for its two Gaussians."""
    return tuple(2 * radius + 12 if radius > 0 else 0 for radius in radii)


def estimate_smooth_background(
    image: Image, values: np.ndarray, radius: float, sigma: float
) -> np.ndarray:
    """Return the background of bright objects in `values`, a (z, y, x) array in memory.

    `radius` exceeds that of the objects, and `sigma` sets the noise filter. Both are internal
    lengths. The opening runs on a downsampled image, so that a large radius is cheap.
    """
    block_shape = choose_block_shape(image, image.size, min(radius / 8, max(sigma, 2)))
    coarse, means = downsample_mean(image, values[None], block_shape)
    radii = [math.ceil(length - 1e-6) for length in coarse.to_pixels_per_axis(radius)]
    sigmas = coarse.to_pixels_per_axis(sigma * 0.7)
    smoothed = apply_gaussian_parallel(means[0], sigmas, coarse.valid)
    # An opening cuts off the bright end of a linear trend, so the trend is subtracted first.
    initial_background = estimate_background(smoothed, radii, coarse.valid, dark=False)
    trend = _fit_linear_trend(coarse, initial_background)
    background = estimate_background(smoothed - trend, radii, coarse.valid, dark=False) + trend
    return _upsample_into(np.empty_like(values), image, background, block_shape)


def _fit_linear_trend(image: Image, values: np.ndarray) -> np.ndarray:
    """Return the least-squares linear function of the valid `values`, without its intercept."""
    indices = np.flatnonzero(image.get_valid_mask())
    odd_stride = len(indices) // 4096 | 1
    indices = indices[::odd_stride]
    coordinates = np.column_stack(np.unravel_index(indices, image.shape_zyx))
    gradient = np.linalg.lstsq(coordinates - coordinates.mean(0), values.reshape(-1)[indices])[0]
    axes = np.ogrid[tuple(map(slice, image.shape_zyx))]
    return sum_arrays(
        (axis * slope).astype(np.float32) for axis, slope in zip(axes, gradient, strict=True)
    )


def compute_local_mean(image: Image, values: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian-weighted mean of the valid `values` around each pixel.

    `sigma` is an internal length. The filter runs on a downsampled image, so it may be large.
    """
    block_shape = choose_block_shape(image, image.size, sigma / 2)
    valid = image.get_valid_mask()
    planes = np.array([values * valid, valid], np.float32)
    coarse, coarse_planes = downsample_mean(replace(image, valid=None), planes, block_shape)
    sigmas = coarse.to_pixels_per_axis(sigma)
    sums, weights = (apply_gaussian_parallel(plane, sigmas) for plane in coarse_planes)
    means = sums / np.maximum(weights, np.float32(1e-9))
    return _upsample_into(np.empty_like(values), image, means, block_shape)


def _upsample_into(
    result: np.ndarray, image: Image, blocks: np.ndarray, block_shape: Sequence[int]
) -> np.ndarray:
    return map_tiles(
        lambda window: upsample_linear(blocks, block_shape, window),
        result,
        get_row_tile_shape(image),
    )
