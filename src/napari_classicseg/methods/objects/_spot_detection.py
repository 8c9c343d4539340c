"""Detection of the round maxima of the Laplacian of Gaussian (LoG), and of the noise at each."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_ranges
from ._clutter import estimate_clutter
from ._multiscale import ScaleLevel, get_block_values, smooth_at_scale
from ._preprocessing import (
    NOISE_FLOOR,
    NOISE_PARAMETERS,
    NormalizedChannel,
    compute_significance_threshold,
)

BATCH_PIXEL_COUNT = 1 << 19
WORD_SIZE = 8  # Boolean flags that one uint64 comparison tests at once.


@dataclass(frozen=True)
class PeakParameters:
    """Tuning constants of the peak detection."""

    #: The weaker curvature of a peak over its mean curvature. A ridge has 0.
    min_curvature_ratio: float = 1 / 3
    #: The gradient at a peak over its response. The peak adjacent to a step edge has 1.
    max_gradient_ratio: float = 0.7
    #: Multiple of the noise. That of a small cell is averaged with that of a darker background.
    shot_noise_margin: float = 1.1
    #: Standard deviations of the noise. Weaker peaks are not listed.
    min_snr: float = 2.5
    #: Quantile of the local noise estimates to which `min_snr` refers.
    noise_quantile: float = 0.1


PARAMETERS = PeakParameters()
# Numba kernels can read only module-level constants.
MIN_CURVATURE_RATIO = PARAMETERS.min_curvature_ratio
MAX_GRADIENT_RATIO = PARAMETERS.max_gradient_ratio


@dataclass(frozen=True)
class SpotPeaks:
    """The round maxima of the LoG at one scale, which is computed on blocks of pixels."""

    image: Image  #: The block means of the normalized channel.
    block_shape: tuple[int, ...]  #: Pixels along z, y and x.
    sigmas: np.ndarray  #: Blocks along z, y and x.
    response: np.ndarray  #: The negated LoG of each block.
    coordinates: np.ndarray  #: The (z, y, x) block of each peak, in raster order.
    values: np.ndarray  #: The response at each peak.
    #: The response that noise or background texture could produce at each peak.
    thresholds: np.ndarray

    def compute_centers(self, peak_indices: np.ndarray) -> np.ndarray:
        """Return the (z, y, x) pixel position of each peak, from a parabola along each axis."""
        coordinates = self.coordinates[peak_indices]
        max_coordinates = np.subtract(self.response.shape, 1)
        centers = coordinates.astype(float)
        for axis, offset in enumerate(np.eye(3, dtype=int)):
            before = self.response[*(coordinates - offset).clip(0, max_coordinates).T]
            after = self.response[*(coordinates + offset).clip(0, max_coordinates).T]
            curvature = np.maximum(2 * self.values[peak_indices] - before - after, 1e-12)
            centers[:, axis] += ((after - before) / (2 * curvature)).clip(-0.5, 0.5)
        return (centers + 0.5) * self.block_shape - 0.5


def find_spot_peaks(signal: NormalizedChannel, sigma: float, *, include_clutter: bool) -> SpotPeaks:
    """Return the peaks at `sigma`. With `include_clutter`, background texture counts as noise."""
    level = smooth_at_scale(signal.image, sigma)
    image, block_shape, sigmas, smoothed = level
    response = _compute_response(level)

    filter_volume = math.prod(block_shape) * np.prod(sigmas[sigmas > 0])
    white_noise_gain = _compute_white_noise_gain(sigmas, filter_volume)
    sampled_response = get_block_values(response, signal.noisy_coordinates, block_shape)
    gain = signal.estimate_noise_gain(sampled_response, white_noise_gain)

    if image.valid is not None:
        response *= image.valid
    low_noise_std = np.quantile(signal.noise_stds, PARAMETERS.noise_quantile)
    min_response = np.float32(max(PARAMETERS.min_snr * gain * low_noise_std, NOISE_FLOOR))
    coordinates = _find_peak_coordinates(level, response, min_response)

    clipped_noise = NOISE_PARAMETERS.clipped_tail_gain * white_noise_gain * signal.clipped_noise
    noise = np.maximum(gain * signal.get_noise_stds_at(coordinates * block_shape), clipped_noise)
    noise /= _compute_valid_fractions(image, coordinates, sigmas)
    if include_clutter:
        # The gain of a crowded image is already an upper bound, and needs no margin.
        max_margin = NOISE_PARAMETERS.max_crowded_gain * white_noise_gain / gain
        noise *= np.clip(max_margin, 1, PARAMETERS.shot_noise_margin)
        # Texture peaks are elongated, so a peak is compared along its flattest direction.
        weights = _compute_curvature_ratios(smoothed, sigmas, coordinates) / signal.tail_gain
        clutter = estimate_clutter(image, sigmas, coordinates, noise * weights)
        noise = np.maximum(noise, clutter / weights)

    min_z_score = compute_significance_threshold(signal.image.valid_count / filter_volume)
    thresholds = min_z_score * np.maximum(noise, NOISE_FLOOR)
    thresholds = np.maximum(thresholds, signal.min_contrast / filter_volume)
    values = response[*coordinates.T]
    return SpotPeaks(image, block_shape, sigmas, response, coordinates, values, thresholds)


def _compute_response(level: ScaleLevel) -> np.ndarray:
    """Return the negated, scale-normalized Laplacian of `level.smoothed`."""
    depth, height, width = level.smoothed.shape
    response = np.empty_like(level.smoothed)
    filter_rows = partial(_apply_laplacian, level.smoothed, np.float32(level.sigmas**2), response)
    map_ranges(filter_rows, depth * height, BATCH_PIXEL_COUNT // width)
    return response


def _compute_white_noise_gain(sigmas: np.ndarray, filter_volume: float) -> float:
    """Return the standard deviation of the LoG of unit white noise.

    `filter_volume` is the product of the nonzero `sigmas`, in pixels.
    """
    axis_count = np.count_nonzero(sigmas)
    unit_variance = axis_count * (axis_count + 2) / 4 / (2 * math.sqrt(math.pi)) ** axis_count
    return math.sqrt(unit_variance / filter_volume)


def _find_peak_coordinates(
    level: ScaleLevel, response: np.ndarray, min_response: np.float32
) -> np.ndarray:
    """Return rows of (z, y, x) for the round maxima of `response` above `min_response`."""
    depth, height, width = response.shape
    search_rows = partial(_find_round_maxima, response, level.smoothed, level.sigmas, min_response)
    flat_indices = map_ranges(search_rows, depth * height, BATCH_PIXEL_COUNT // width)
    return np.column_stack(np.unravel_index(np.concatenate(flat_indices), response.shape))


def _compute_valid_fractions(
    image: Image, coordinates: np.ndarray, sigmas: np.ndarray
) -> np.ndarray:
    """Return the fraction of each peak's neighborhood that is valid and inside the image.

    The response is noisier where this fraction is lower.
    """
    radii = np.ceil(sigmas).astype(int)
    is_near_border = ((coordinates < radii) | (coordinates >= image.shape_zyx - radii)).any(1)
    needs_check = is_near_border | (image.valid is not None)
    offsets = np.array(list(itertools.product(*({-radius, 0, radius} for radius in radii))))
    neighbors = coordinates[needs_check, None] + offsets
    clipped_neighbors = neighbors.clip(0, np.subtract(image.shape_zyx, 1))
    is_valid = (clipped_neighbors == neighbors).all(2)
    if image.valid is not None:
        is_valid &= image.valid[*clipped_neighbors.T].T
    fractions = np.ones(len(coordinates))
    fractions[needs_check] = is_valid.mean(1)
    return fractions


@kernel
def _apply_laplacian(
    smoothed: np.ndarray, weights: np.ndarray, response: np.ndarray, start_row: int, stop_row: int
) -> None:
    """Write the negated, weighted sum of the second differences, with the border repeated."""
    depth, height, width = smoothed.shape
    weight_z, weight_y, weight_x = weights
    for row_index in range(start_row, stop_row):
        z, y = divmod(row_index, height)
        row = smoothed[z, y]
        above = smoothed[z, max(y - 1, 0)]
        below = smoothed[z, min(y + 1, height - 1)]
        front = smoothed[max(z - 1, 0), y]
        back = smoothed[min(z + 1, depth - 1), y]
        output_row = response[z, y]
        for x in range(width):
            twice_center = row[x] + row[x]
            difference_y = twice_center - above[x] - below[x]
            difference_z = twice_center - front[x] - back[x]
            output_row[x] = weight_y * difference_y + weight_z * difference_z
        shifted_row = row[1:]
        shifted_output = output_row[1:]
        for x in range(width - 1):
            output_row[x] += weight_x * (row[x] - shifted_row[x])
        for x in range(width - 1):
            shifted_output[x] += weight_x * (shifted_row[x] - row[x])


@kernel
def _is_local_maximum(response: np.ndarray, z: int, y: int, x: int) -> bool:
    """Return whether no neighbor is higher. Among equal values, the first in raster order wins."""
    depth, height, width = response.shape
    value = response[z, y, x]
    for neighbor_z in range(max(z - 1, 0), min(z + 2, depth)):
        for neighbor_y in range(max(y - 1, 0), min(y + 2, height)):
            for neighbor_x in range(max(x - 1, 0), min(x + 2, width)):
                neighbor_value = response[neighbor_z, neighbor_y, neighbor_x]
                if neighbor_value > value:
                    return False
                if neighbor_value == value and (neighbor_z, neighbor_y, neighbor_x) < (z, y, x):
                    return False
    return True


@kernel
def _compute_curvature_ratio(
    plane: np.ndarray, y: int, x: int, sigma_y: float, sigma_x: float
) -> float:
    """Return the weaker curvature over the mean curvature: 1 on a spot, 0 on a ridge or an edge."""
    up = max(y - 1, 0)
    down = min(y + 1, plane.shape[0] - 1)
    left = max(x - 1, 0)
    right = min(x + 1, plane.shape[1] - 1)
    yy = (2 * plane[y, x] - plane[up, x] - plane[down, x]) * sigma_y**2
    xx = (2 * plane[y, x] - plane[y, left] - plane[y, right]) * sigma_x**2
    mixed_difference = plane[up, left] - plane[up, right] - plane[down, left] + plane[down, right]
    mean_curvature = (yy + xx) / 2
    anisotropy = math.hypot((yy - xx) / 2, mixed_difference * sigma_y * sigma_x / 4)
    dy = (plane[down, x] - plane[up, x]) * sigma_y / 2
    dx = (plane[y, right] - plane[y, left]) * sigma_x / 2
    if math.hypot(dy, dx) < MAX_GRADIENT_RATIO * 2 * mean_curvature:
        return 1 - anisotropy / mean_curvature
    return 0.0


@kernel
def _compute_curvature_ratios(
    smoothed: np.ndarray, sigmas: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    ratios = np.empty(len(coordinates))
    for index in range(len(coordinates)):
        z, y, x = coordinates[index]
        ratios[index] = _compute_curvature_ratio(smoothed[z], y, x, sigmas[1], sigmas[2])
    return ratios


@kernel
def _find_round_maxima(
    response: np.ndarray,
    smoothed: np.ndarray,
    sigmas: np.ndarray,
    min_response: float,
    start_row: int,
    stop_row: int,
) -> np.ndarray:
    """Return the flat indices of the round maxima above `min_response` in a range of rows."""
    height, width = response.shape[1:]
    flat_indices = np.empty((stop_row - start_row) * (width // 2 + 1), np.int64)
    peak_count = 0
    is_candidate = np.zeros(width // WORD_SIZE * WORD_SIZE + WORD_SIZE, np.bool_)
    candidate_words = is_candidate.view(np.uint64)
    for row_index in range(start_row, stop_row):
        z, y = divmod(row_index, height)
        row = response[z, y]
        above = response[z, max(y - 1, 0)]
        below = response[z, min(y + 1, height - 1)]
        # These loops vectorize, and leave few pixels for the full test.
        for x in range(width):
            is_candidate[x] = (row[x] > min_response) & (row[x] >= above[x]) & (row[x] >= below[x])
        for x in range(width - 1):
            is_candidate[x] &= row[x] >= row[x + 1]
        for x in range(width - 1):
            is_candidate[x + 1] &= row[x + 1] > row[x]
        for word_index in range(len(candidate_words)):
            if not candidate_words[word_index]:
                continue
            for x in range(WORD_SIZE * word_index, WORD_SIZE * word_index + WORD_SIZE):
                if is_candidate[x] and _is_local_maximum(response, z, y, x):
                    # The entry is overwritten by the next one unless the peak is round.
                    flat_indices[peak_count] = row_index * width + x
                    ratio = _compute_curvature_ratio(smoothed[z], y, x, sigmas[1], sigmas[2])
                    peak_count += ratio > MIN_CURVATURE_RATIO
    return flat_indices[:peak_count].copy()
