"""A ridge filter from the eigenvalues of the Hessian (Sato et al. 1998).

In the kernels, `zz`, `yx` and the like are the entries of the negated, scale-normalized Hessian, so
they are positive on a bright ridge.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.jit import kernel
from ...core.parallel import map_ranges
from ._multiscale import ScaleLevel, smooth_at_scale
from ._preprocessing import NormalizedChannel

BATCH_PIXEL_COUNT = 1 << 18


@dataclass(frozen=True)
class RidgeParameters:
    """Tuning constants of the ridge filter and of the width estimate."""

    #: Fraction of the gradient magnitude that is subtracted, so that a step edge is no ridge.
    gradient_penalty: float = 0.25
    #: Pixels. The scales at which the width is searched, one octave apart.
    search_sigmas: tuple[float, ...] = (1.2, 2.4, 4.8, 9.6, 19.2)
    #: Fraction of the plane's short side. Larger sigmas are not searched.
    max_relative_sigma: float = 1 / 8
    #: Exponent of the sigma that divides the energy, so that a bar peaks at half its width.
    energy_exponent: float = 1.0
    #: Standard deviations of the noise. Only the response above them adds to the energy.
    min_snr: float = 3


PARAMETERS = RidgeParameters()
GRADIENT_PENALTY = PARAMETERS.gradient_penalty  # Numba can read only module-level constants.


class RidgeResponse(NamedTuple):
    """The ridge filter at one scale."""

    values: np.ndarray  #: One for each block.
    block_shape: tuple[int, ...]
    noise_gain: float  #: The standard deviation of a second derivative over that of a pixel.
    white_noise_gain: float  #: The same if the noise of all pixels were independent.


def compute_ridge_response(signal: NormalizedChannel, sigma: float) -> RidgeResponse:
    """Filter for lines in a plane, or for tubes in a volume, at `sigma` pixels."""
    level = smooth_at_scale(signal.image, sigma)
    depth, height, width = level.image.shape_zyx
    margin_z = int(depth > 1)
    padded = np.pad(level.smoothed, [(margin_z, margin_z), (1, 1), (1, 1)], "edge")
    values = np.empty_like(level.smoothed)
    filter_kernel = _filter_tubes if depth > 1 else _filter_lines
    filter_rows = partial(filter_kernel, padded, level.sigmas.astype(np.float32), values)
    map_ranges(filter_rows, depth * height, BATCH_PIXEL_COUNT // width)
    if level.image.valid is not None:
        values *= level.image.valid

    effective_widths = 2 * math.sqrt(math.pi) * level.sigmas[level.sigmas > 0]
    white_noise_gain = math.sqrt(0.75 / effective_widths.prod() / math.prod(level.block_shape))
    second_differences = _sample_second_differences(level, signal.noisy_coordinates)
    noise_gain = signal.estimate_noise_gain(second_differences, white_noise_gain)
    return RidgeResponse(values, level.block_shape, noise_gain, white_noise_gain)


def _sample_second_differences(level: ScaleLevel, coordinates: np.ndarray) -> np.ndarray:
    """Return the Hessian entry `xx` at rows of (z, y, x) pixel `coordinates`."""
    smoothed = level.smoothed
    z, y, x = (coordinates // level.block_shape).T
    left = np.maximum(x - 1, 0)
    right = np.minimum(x + 1, smoothed.shape[2] - 1)
    differences = 2 * smoothed[z, y, x] - smoothed[z, y, left] - smoothed[z, y, right]
    return differences * level.sigmas[2] ** 2


def estimate_ridge_width(signal: NormalizedChannel) -> float:
    """Return twice the sigma, in pixels, at which ridges above the noise have the most energy."""
    image = signal.image
    short_side = min(np.multiply(image.shape_zyx, image.relative_spacing)[1:])
    max_sigma = max(short_side * PARAMETERS.max_relative_sigma, PARAMETERS.search_sigmas[0])
    sigmas = [sigma for sigma in PARAMETERS.search_sigmas if sigma <= max_sigma]
    energies = [_compute_ridge_energy(signal, sigma) for sigma in sigmas]
    best_index = int(np.argmax(energies))
    octave_offset = _interpolate_peak_offset(energies, best_index)
    return round(float(2 * sigmas[best_index] * 2**octave_offset), 1)


def _compute_ridge_energy(signal: NormalizedChannel, sigma: float) -> float:
    """Return the scale-normalized sum of the squared responses above the noise."""
    response = compute_ridge_response(signal, sigma)
    threshold = np.float32(PARAMETERS.min_snr * response.noise_gain * np.median(signal.noise_stds))
    excess = response.values[response.values > threshold] - threshold
    normalization = sigma ** (PARAMETERS.energy_exponent + signal.image.ndim - 2)
    return np.square(excess).sum(dtype=float) * math.prod(response.block_shape) / normalization


def _interpolate_peak_offset(energies: list[float], peak_index: int) -> float:
    """Return the fractional offset of the maximum of `energies` from `peak_index`."""
    if peak_index == 0 and len(energies) > 1 and energies[0] > 0:
        return energies[1] / energies[0] / 2
    if 0 < peak_index < len(energies) - 1:
        before, peak, after = np.sqrt(energies[peak_index - 1 : peak_index + 2])
        return (after - before) / (2 * (2 * peak - before - after))
    return 0.0


@kernel
def _filter_lines(
    padded: np.ndarray, sigmas: np.ndarray, response: np.ndarray, start_row: int, stop_row: int
) -> None:
    """Write the largest eigenvalue of the negated Hessian of a plane, less the gradient penalty."""
    sigma_y = sigmas[1]
    sigma_x = sigmas[2]
    half = np.float32(0.5)
    for y in range(start_row, stop_row):
        above = padded[0, y]
        row = padded[0, y + 1]
        below = padded[0, y + 2]
        output_row = response[0, y]
        for x in range(len(output_row)):
            twice_center = row[x + 1] + row[x + 1]
            yy = (twice_center - above[x + 1] - below[x + 1]) * sigma_y * sigma_y
            xx = (twice_center - row[x] - row[x + 2]) * sigma_x * sigma_x
            mixed_difference = above[x] - above[x + 2] - below[x] + below[x + 2]
            twice_yx = mixed_difference * sigma_y * sigma_x * half
            dy = (below[x + 1] - above[x + 1]) * sigma_y
            dx = (row[x + 2] - row[x]) * sigma_x
            twice_eigenvalue = yy + xx + np.sqrt((yy - xx) * (yy - xx) + twice_yx * twice_yx)
            twice_gradient = np.sqrt(dy * dy + dx * dx)
            penalized = half * (twice_eigenvalue - np.float32(GRADIENT_PENALTY) * twice_gradient)
            output_row[x] = max(penalized, np.float32(0))


@kernel
def _filter_tubes(
    padded: np.ndarray, sigmas: np.ndarray, response: np.ndarray, start_row: int, stop_row: int
) -> None:
    """Write the tubeness of a volume, less the gradient penalty. Rows are numbered over z and y."""
    sigma_z, sigma_y, sigma_x = sigmas
    for row in range(start_row, stop_row):
        z, y = divmod(row, response.shape[1])
        window = padded[z : z + 3, y : y + 3]
        output_row = response[z, y]
        for left in range(len(output_row)):
            x = left + 1
            right = left + 2
            twice_center = 2 * window[1, 1, x]
            zz = (twice_center - window[0, 1, x] - window[2, 1, x]) * sigma_z * sigma_z
            yy = (twice_center - window[1, 0, x] - window[1, 2, x]) * sigma_y * sigma_y
            xx = (twice_center - window[1, 1, left] - window[1, 1, right]) * sigma_x * sigma_x
            mixed_zy = window[0, 2, x] + window[2, 0, x] - window[0, 0, x] - window[2, 2, x]
            zy = mixed_zy * sigma_z * sigma_y / 4
            mixed_zx = (
                window[0, 1, right] + window[2, 1, left] - window[0, 1, left] - window[2, 1, right]
            )
            zx = mixed_zx * sigma_z * sigma_x / 4
            mixed_yx = (
                window[1, 0, right] + window[1, 2, left] - window[1, 0, left] - window[1, 2, right]
            )
            yx = mixed_yx * sigma_y * sigma_x / 4
            dz = (window[2, 1, x] - window[0, 1, x]) * sigma_z
            dy = (window[1, 2, x] - window[1, 0, x]) * sigma_y
            dx = (window[1, 1, right] - window[1, 1, left]) * sigma_x
            gradient = math.sqrt(dz * dz + dy * dy + dx * dx) / 2
            tubeness = _compute_tubeness(zz, yy, xx, zy, zx, yx)
            output_row[left] = max(tubeness - GRADIENT_PENALTY * gradient, 0)


@kernel
def _compute_tubeness(zz: float, yy: float, xx: float, zy: float, zx: float, yx: float) -> float:
    """Return the geometric mean of the two largest eigenvalues of a symmetric 3 x 3 matrix.

    The result is 0 unless both of them and the trace are positive. The eigenvalues are the
    trigonometric solution of the characteristic polynomial.
    """
    mean = (zz + yy + xx) / 3
    if mean <= 0:
        return 0.0
    # From here on, the diagonal is that of the traceless part.
    zz = zz - mean
    yy = yy - mean
    xx = xx - mean
    scale = math.sqrt((zz * zz + yy * yy + xx * xx + 2 * (zy * zy + zx * zx + yx * yx)) / 6)
    if scale < 1e-12:
        return mean
    determinant = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
    cosine = math.cos(math.acos(min(max(determinant / (2 * scale**3), -1), 1)) / 3)
    largest = mean + 2 * scale * cosine
    second_largest = mean + scale * (math.sqrt(3 * max(1 - cosine * cosine, 0)) - cosine)
    return math.sqrt(largest * max(second_largest, 0))
