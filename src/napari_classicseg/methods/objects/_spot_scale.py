"""Automatic scale selection for spots: the sigma at which their response is highest."""

from dataclasses import dataclass, replace

import numpy as np

from ._multiscale import MIN_SIGMA
from ._preprocessing import NormalizedChannel
from ._spot_detection import SpotPeaks, find_spot_peaks


@dataclass(frozen=True)
class SpotScaleParameters:
    """Tuning constants of the scale selection."""

    #: Pixels. The scales at which peaks are searched, one octave apart.
    search_sigmas: tuple[float, ...] = (1.2, 2.4, 4.8, 9.6)
    #: Fraction of the plane's short side. Larger sigmas are not searched.
    max_relative_sigma: float = 1 / 4
    #: Pixels in the central band that is searched first, and its least height in rows.
    band_pixel_count: int = 1 << 18
    min_band_height: int = 128
    #: Peaks. With fewer in the band, the whole image is searched.
    min_band_peak_count: int = 60
    #: Peaks per octave whose scale is refined.
    max_refined_peak_count: int = 100
    #: Octaves on either side of a search sigma, and the number of scales tried in that range.
    refinement_range: float = 0.75
    refinement_scale_count: int = 19
    #: Multiples of a search sigma. A peak with a scale outside them belongs to another octave.
    min_scale_factor: float = 0.7
    max_scale_factor: float = 1.5
    #: Sigmas. The radius of the filter that refines a scale.
    filter_radius: float = 3.5


PARAMETERS = SpotScaleParameters()


def estimate_spot_sigma(signal: NormalizedChannel) -> float:
    """Return the median scale of the significant peaks, in pixels.

    If there are no such peaks, the result is the smallest search sigma.
    """
    image = signal.image
    height = image.shape_zyx[1]
    band_height = PARAMETERS.band_pixel_count * height // image.size
    band_height = max(band_height, PARAMETERS.min_band_height)
    sigmas = np.empty(0)
    if 2 * band_height < height:  # If spots are abundant, a central band contains enough of them.
        band_rows = slice((height - band_height) // 2, (height + band_height) // 2)
        band = image.crop((slice(None), band_rows))
        if band.valid_count:
            sigmas = _measure_peak_sigmas(replace(signal, image=band))
    if len(sigmas) < PARAMETERS.min_band_peak_count:
        sigmas = _measure_peak_sigmas(signal)
    return float(np.median(sigmas)) if len(sigmas) else PARAMETERS.search_sigmas[0]


def _measure_peak_sigmas(signal: NormalizedChannel) -> np.ndarray:
    """Return the sigma at which each significant peak has its highest response.

    Only every n-th peak is measured, and its sigma is repeated n times.
    """
    image = signal.image
    min_sigma = PARAMETERS.search_sigmas[0]
    short_side = min(np.multiply(image.shape_zyx, image.relative_spacing)[1:])
    max_sigma = max(short_side * PARAMETERS.max_relative_sigma, min_sigma)
    peak_sigmas = []
    for sigma in PARAMETERS.search_sigmas:
        if sigma > max_sigma:
            break
        peaks = find_spot_peaks(signal, sigma, include_clutter=False)
        significant_indices = np.flatnonzero(peaks.values > peaks.thresholds)
        stride = len(significant_indices) // PARAMETERS.max_refined_peak_count + 1
        factors = _find_best_scale_factors(peaks, significant_indices[::stride])
        # Each peak counts in one octave only. The first octave includes all smaller peaks.
        is_in_octave = factors < PARAMETERS.max_scale_factor
        if sigma != min_sigma:
            is_in_octave &= factors > PARAMETERS.min_scale_factor
        peak_sigmas.append(np.repeat(sigma * factors[is_in_octave], stride))
    return np.concatenate(peak_sigmas)


def _find_best_scale_factors(peaks: SpotPeaks, peak_indices: np.ndarray) -> np.ndarray:
    """Return for each peak the multiple of `peaks.sigmas` with the highest in-plane response."""
    octaves = PARAMETERS.refinement_range
    factors = 2 ** np.linspace(-octaves, octaves, PARAMETERS.refinement_scale_count)
    sigmas = np.maximum(peaks.sigmas[1:], MIN_SIGMA)
    radius_y, radius_x = np.ceil(PARAMETERS.filter_radius * factors[-1] * sigmas).astype(int)
    offsets = np.mgrid[:1, -radius_y : radius_y + 1, -radius_x : radius_x + 1].reshape(3, -1).T
    windows = _extract_windows(peaks, peak_indices, offsets)
    # Each column is a scale-normalized Laplacian of Gaussian.
    exponents = ((offsets[:, 1:] / sigmas) ** 2).sum(1)[:, None] / (2 * factors**2)
    filters = (1 - exponents) * np.exp(-exponents) / factors**2
    responses = windows @ (filters - filters.mean(0))
    return factors[responses.argmax(1)]


def _extract_windows(peaks: SpotPeaks, peak_indices: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return one row of values at `offsets` for each peak, with its mean for invalid pixels."""
    image = peaks.image
    coordinates = peaks.coordinates[peak_indices, None] + offsets
    coordinates = coordinates.clip(0, np.subtract(image.shape_zyx, 1))
    windows = image.gray[*coordinates.T].T
    if image.valid is None:
        return windows
    is_valid = image.valid[*coordinates.T].T
    means = (windows * is_valid).sum(1, keepdims=True) / is_valid.sum(1, keepdims=True)
    return np.where(is_valid, windows, means)
