"""Estimators of the standard deviation of an image's noise.

`estimate_noise_std` is the default. The docstring of each other estimator states the case that the
default does not cover.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from ..core.image import Image, cache_on_image
from ..core.jit import kernel
from ..core.parallel import map_ranges

#: The standard deviation of a normal distribution over its median absolute deviation.
MAD_TO_STD = 1.4826
#: The standard deviation of a normal distribution over its interquartile range.
IQR_TO_STD = 1 / 1.349
#: The mean of the lowest 80% of a half-normal distribution, in standard deviations.
TRIMMED_HALF_NORMAL_MEAN = 0.559
STD_PER_PEAK_RMS = 2.5  # The approximate ratio for the isolated peaks of normal noise.
#: A mixed difference of four pixels has twice their standard deviation, and its mean magnitude is
#: 0.8 times its own standard deviation.
MIXED_DIFFERENCE_PER_STD = 1.6


@dataclass(frozen=True)
class NoiseEstimationParameters:
    """Tuning constants of the noise estimators."""

    #: Pixels in the patches that `estimate_noise_std` samples.
    patch_pixel_count: int = 1 << 16
    #: Pixels that are tested for isolated peaks.
    peak_sample_count: int = 1 << 14
    #: Quantile at which isolated peaks are clipped, so that rare hot pixels do not count as noise.
    peak_clip_quantile: float = 0.998
    #: Fraction of the fullest block. A block with fewer valid pixels copies the nearest other one.
    min_block_coverage: float = 1 / 8


PARAMETERS = NoiseEstimationParameters()


@cache_on_image
def estimate_noise_std(image: Image) -> float:
    """Estimate the noise of all channels together from the differences of neighbors along x."""
    right, left = _sample_neighbor_pairs(image)
    if len(np.unique(right[:: len(right) // 1024 * 2 + 1])) <= 4:
        return 0.0  # An image with so few values is a drawing, however many edges it has.
    is_clipped = (right == left) & ((right == right.min()) | (right == right.max()))
    differences = np.sort(np.abs(right - left)[~is_clipped])
    trimmed = differences[: len(differences) * 4 // 5 + 1]  # The largest fifth contains the edges.
    return float(trimmed.mean() / TRIMMED_HALF_NORMAL_MEAN / np.sqrt(2))


def _sample_neighbor_pairs(image: Image) -> np.ndarray:
    """Return the values of valid pixels and of their left neighbors, with the shape (2, n)."""
    samples = []
    for patch in image.sample_patches(PARAMETERS.patch_pixel_count):
        pairs = np.array([patch.data[:, :, 1:], patch.data[:, :, :-1]], float)
        if patch.valid is not None:
            pairs = pairs[:, patch.valid[..., 1:] & patch.valid[..., :-1]]
        samples.append(pairs.reshape(2, -1))
    return np.concatenate(samples, axis=1)


def estimate_noise_std_from_peaks(neighbor_differences: np.ndarray) -> float:
    """Estimate the noise from the peaks in the result of `sample_neighbor_differences`.

    A peak exceeds all four neighbors, which no pixel of an edge or a gradient does. So this stays
    valid where edges are in more than the fifth of the differences that `estimate_noise_std` trims,
    as in a downsampled, crowded field.
    """
    peak_heights = np.maximum(neighbor_differences.min(0), 0)
    max_height = np.quantile(peak_heights, PARAMETERS.peak_clip_quantile)
    squared_heights = np.minimum(peak_heights, max_height) ** 2
    return STD_PER_PEAK_RMS * math.sqrt(squared_heights.mean())


def sample_neighbor_differences(image: Image) -> np.ndarray:
    """Return a (4, n) array of evenly sampled pixels minus each of their in-plane neighbors."""
    width = image.shape_zyx[2]
    values = image.gray.reshape(-1)
    odd_stride = image.valid_count // PARAMETERS.peak_sample_count | 1
    centers = np.arange(width, image.size - width, odd_stride)
    indices = centers + np.array([[0], [-1], [1], [-width], [width]])
    if image.valid is not None:
        indices = indices[:, image.valid.reshape(-1)[indices].all(0)]
    if not indices.size:
        return np.zeros((4, 1))
    return values[indices[0]] - values[indices[1:]]


def estimate_detrended_std(image: Image) -> float:
    """Estimate the noise and fine texture of a float channel in memory from second differences.

    A linear trend cancels in them. In a subsampled image with uneven illumination, it would
    dominate the first differences of `estimate_noise_std`.
    """
    valid = image.get_valid_mask()
    has_valid_triple = valid[..., :-2] & valid[..., 1:-1] & valid[..., 2:]
    magnitudes = np.sort(np.abs(np.diff(image.gray, 2)[has_valid_triple]))
    if not len(magnitudes):
        return 0.0
    # A second difference of white noise has six times its variance.
    return MAD_TO_STD * float(magnitudes[len(magnitudes) // 2]) / math.sqrt(6)


def estimate_local_noise_stds(image: Image, block_shape: tuple[int, int, int]) -> np.ndarray:
    """Estimate the noise of a float32 channel in memory for each block of `block_shape` pixels.

    Shot noise increases with the intensity, so a detector that tests each pixel for significance
    cannot use the single value of `estimate_noise_std`.
    """
    block_counts = -(-np.array(image.shape_zyx) // block_shape)
    sums, counts = np.zeros((2, *block_counts))
    accumulate = partial(
        _accumulate_mixed_differences, image.gray, image.valid, *block_shape, sums, counts
    )
    map_ranges(accumulate, sums.shape[1], 8)
    is_measured = counts > counts.max() * PARAMETERS.min_block_coverage
    if not is_measured.any():
        return np.zeros(sums.shape)
    stds = sums / np.maximum(counts, 1) / MIXED_DIFFERENCE_PER_STD
    nearest_measured = ndimage.distance_transform_edt(
        ~is_measured, return_distances=False, return_indices=True
    )
    # The median removes sharp objects. The maximum then covers the boundary of a noisier area.
    median_stds = ndimage.median_filter(stds[*nearest_measured], (1, 3, 3), mode="mirror")
    return ndimage.maximum_filter(median_stds, (1, 3, 3))


def compute_blur_noise_gain(image: Image, sigmas: Sequence[float]) -> float:
    """Return the factor by which a Gaussian of `sigmas` pixels scales the std of white noise."""
    effective_widths = np.multiply(sigmas, 2 * math.sqrt(math.pi))
    return float(effective_widths.clip(1, image.shape_zyx).prod() ** -0.5)


@kernel
def _accumulate_mixed_differences(
    values: np.ndarray,
    valid: np.ndarray | None,
    block_depth: int,
    block_height: int,
    block_width: int,
    sums: np.ndarray,
    counts: np.ndarray,
    start_block_row: int,
    stop_block_row: int,
) -> None:
    """Add the absolute mixed differences of all valid 2 x 2 windows to `sums`, block by block.

    Gradients and smooth objects hardly affect these differences. `counts` receives their number.
    """
    depth, height, width = values.shape
    column_sums = np.zeros(width, np.float32)
    column_counts = np.zeros(width, np.float32)
    for z in range(depth):
        block_plane = z // block_depth
        for block_row in range(start_block_row, stop_block_row):
            column_sums[:] = 0
            column_counts[:] = 0
            start_y = block_row * block_height
            for y in range(start_y, min(start_y + block_height, height - 1)):
                upper = values[z, y]
                lower = values[z, y + 1]
                for x in range(width - 1):
                    weight = np.float32(1)
                    if valid is not None:
                        upper_valid = valid[z, y]
                        lower_valid = valid[z, y + 1]
                        is_upper_valid = upper_valid[x] & upper_valid[x + 1]
                        weight = np.float32(is_upper_valid & lower_valid[x] & lower_valid[x + 1])
                    difference = upper[x] - upper[x + 1] - lower[x] + lower[x + 1]
                    column_sums[x] += abs(difference) * weight
                    column_counts[x] += weight
            for block_column in range(sums.shape[2]):
                start_x = block_column * block_width
                stop_x = start_x + block_width
                sums[block_plane, block_row, block_column] += column_sums[start_x:stop_x].sum()
                counts[block_plane, block_row, block_column] += column_counts[start_x:stop_x].sum()
