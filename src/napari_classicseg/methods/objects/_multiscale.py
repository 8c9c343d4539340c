"""Gaussian smoothing at any scale. Wide Gaussians run on block means, which keeps them fast."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.image import Image
from ...core.parallel import map_tiles
from ...core.tiling import get_row_tile_shape
from ...numerics.filters.filter_bank import apply_gaussian_extended, get_filter_bank_halo
from ...numerics.filters.resample import downsample_mean, upsample_linear
from ...numerics.filters.separable_filters import apply_gaussian_parallel

#: Blocks. An image is downsampled only so far that the sigma stays at least this large.
MIN_DOWNSAMPLED_SIGMA = 1.2
#: Blocks. Objects are longer along a coarse axis, so a Gaussian spans most of a slice at least.
MIN_SIGMA = 0.8


class ScaleLevel(NamedTuple):
    """An image that is downsampled to blocks and then smoothed with a Gaussian."""

    image: Image  #: The block means before smoothing.
    block_shape: tuple[int, ...]  #: Pixels along z, y and x.
    sigmas: np.ndarray  #: Blocks along z, y and x; 0 for an axis of length 1.
    smoothed: np.ndarray  #: One value for each block.


def smooth_at_scale(image: Image, sigma: float) -> ScaleLevel:
    """Smooth `image` at the coarsest resolution that resolves `sigma`, which is in pixels."""
    block_shape = tuple(
        min(max(int(axis_sigma / MIN_DOWNSAMPLED_SIGMA + 1e-6), 1), length)
        for axis_sigma, length in zip(image.to_pixels_per_axis(sigma), image.shape_zyx, strict=True)
    )
    if max(block_shape) > 1:
        image, _ = downsample_mean(image, image.gray[None], block_shape)
    is_filtered_axis = np.array(image.shape_zyx) > 1
    sigmas = np.maximum(image.to_pixels_per_axis(sigma), MIN_SIGMA) * is_filtered_axis
    smoothed = apply_gaussian_parallel(image.gray, sigmas.tolist(), image.valid)
    return ScaleLevel(image, block_shape, sigmas, smoothed)


def upsample_to_image(
    image: Image, block_values: np.ndarray, block_shape: tuple[int, ...]
) -> np.ndarray:
    """Interpolate `block_values` linearly at each pixel of `image`."""
    if max(block_shape) == 1:
        return block_values
    upsample_tile = partial(upsample_linear, block_values, block_shape)
    output = np.empty(image.shape_zyx, np.float32)
    return map_tiles(upsample_tile, output, get_row_tile_shape(image))


def get_block_values(
    block_values: np.ndarray, coordinates: np.ndarray, block_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the value of the block that contains each row of (z, y, x) pixel `coordinates`."""
    indices = (column // side for column, side in zip(coordinates.T, block_shape, strict=True))
    return block_values[*indices]


def smooth_valid_pixels(image: Image, sigma: float) -> np.ndarray:
    """Return a full-resolution Gaussian of the valid pixels, extended just beyond the mask."""
    return image.map_chunks(
        lambda chunk: apply_gaussian_extended(chunk.gray, chunk, sigma),
        np.float32,
        get_filter_bank_halo(image, [sigma]),
    )
