"""Detection of an automatic threshold that follows uneven illumination instead of objects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ...core.image import Image
from ...core.notices import QualityWarning
from ...numerics.filters.resample import choose_block_shape, downsample_mean, upsample_linear
from ...numerics.histograms.intensity import Intensities
from ...numerics.noise import estimate_detrended_std, estimate_noise_std
from ._noise_check import compute_noise_bound, compute_separability

UNEVEN_ILLUMINATION_WARNING = QualityWarning(
    "The level seems to follow uneven light, not objects. Give a `background` radius above that of "
    "the largest object."
)
THRESHOLD_MOVED_WARNING = QualityWarning(
    "Otsu's level only followed uneven light, so a level beyond the light was used. The image may "
    "be blank. If it has faint objects, give a `background` radius."
)


@dataclass(frozen=True)
class IlluminationCheckParameters:
    """Tuning constants of the check, which fits a polynomial surface to block means."""

    #: Blocks to which the surface is fitted.
    block_count: int = 1024
    #: Pixels that are sampled in each of them.
    pixels_per_block: int = 64
    #: Blocks of a cheaper first test, which rejects most images.
    screening_block_count: int = 256
    #: Pixels that are sampled in each of those.
    screening_pixels_per_block: int = 16
    #: Valid blocks that a fit needs.
    min_block_count: int = 200
    #: Total degree of the polynomial.
    polynomial_degree: int = 6
    #: Fraction of the variance. A threshold that explains more lies in a gap between two classes.
    #: On a linear ramp it explains 0.75.
    max_separability: float = 0.82
    #: Percent of the blocks that enter the residual. The worst may contain a few small objects.
    inlier_percentage: int = 99
    #: RMS residual over the surface's range, by dimension count. Measured: under 0.01 on generated
    #: vignettes, 0.055 on scikit-image's page, and 0.1 on a faint disc. A volume has fewer blocks
    #: along each axis, so the polynomial fits more of it.
    max_residual: Mapping[int, float] = MappingProxyType({2: 0.06, 3: 0.03})
    #: The same ratio, under which the image may be blank. From the same measurements.
    max_blank_residual: float = 0.015
    #: Fraction of the surface's range by which single pixels deviate from it, apart from noise.
    pixel_margin: float = 0.05

    # A synthetic ramp or blob has no noise, unlike an acquired image of an empty field.
    #: Steps between the image's distinct values. The noise of a blank image exceeds this.
    min_blank_noise_steps: float = 0.7
    #: Fraction of the histogram's span. It exceeds this too.
    min_blank_noise_fraction: float = 1e-3
    #: Fraction of a blank image's pixels that lie within the noise around the surface.
    blank_quantile: float = 0.98
    #: Noise standard deviations that count as within the noise.
    blank_noise_factor: int = 4


PARAMETERS = IlluminationCheckParameters()


class IlluminationFit(NamedTuple):
    """A smooth surface that accounts for most of an image's contrast, in intensity units."""

    low: float  #: The minimum of the surface.
    high: float  #: Its maximum.
    noise_std: float  #: Of the pixels around the surface.
    is_blank: bool  #: The image contains almost nothing but the surface and noise.

    def compute_threshold_beyond(self, intensities: Intensities, objects: str) -> float:
        """Return a threshold on the side of the `objects` that neither surface nor noise reach."""
        noise_bound = compute_noise_bound(intensities.histogram, self.noise_std)
        margin = noise_bound + PARAMETERS.pixel_margin * (self.high - self.low)
        threshold = self.high + margin if objects == "bright" else self.low - margin
        return float(math.ceil(threshold)) if intensities.histogram.is_integer else threshold


class _BlockStatistics(NamedTuple):
    """A pixel sample and its block means, as (value - threshold) over the histogram's span."""

    pixels: Image
    block_shape: tuple[int, ...]
    blocks: Image
    noise_std: float  #: Of one pixel. It includes fine texture.

    @classmethod
    def from_intensities(
        cls, intensities: Intensities, threshold: float, block_count: int, pixels_per_block: int
    ) -> _BlockStatistics:
        """Sample the image evenly. Values that the histogram excludes are masked."""
        histogram = intensities.histogram
        sample = intensities.image.subsample(block_count * pixels_per_block)
        is_in_histogram = (sample.gray >= histogram.lows[0]) & (sample.gray <= histogram.highs[-1])
        normalized = (np.subtract(sample.gray, threshold, dtype=float) / histogram.span).clip(-1, 1)
        sample = sample.with_data(np.nan_to_num(normalized.astype(np.float32)))
        sample = sample.with_mask(is_in_histogram)

        block_volume = pixels_per_block * math.prod(sample.relative_spacing[-sample.ndim :])
        block_shape = choose_block_shape(sample, block_count, block_volume ** (1 / sample.ndim))
        blocks = downsample_mean(sample, sample.gray[None], block_shape)[0]
        return cls(sample, block_shape, blocks, estimate_detrended_std(sample))

    def compute_excess_rms(self, mean_square: float) -> float:
        """Return the root of a `mean_square` over blocks, less the part that noise explains."""
        return math.sqrt(max(mean_square - self.noise_std**2 / math.prod(self.block_shape), 0))

    @property
    def is_smooth(self) -> bool:
        """Whether the block means vary more than the noise, and gradually, as illumination does."""
        differences = _compute_second_differences(self.blocks)
        span = float(np.ptp(self.blocks.values()))
        roughness = 0.0
        if len(differences):
            roughness = self.compute_excess_rms(float(np.mean(differences**2)))
        max_roughness = PARAMETERS.max_residual[self.blocks.ndim] * span
        return self.noise_std < span and roughness < max_roughness


def detect_uneven_illumination(
    intensities: Intensities, threshold: float
) -> IlluminationFit | None:
    """Return the illumination if `threshold` intersects a smooth surface without edges, or None."""
    statistics = _sample_if_smooth(intensities, threshold)
    if statistics is None:
        return None
    blocks = statistics.blocks
    surface = _fit_polynomial_surface(blocks)
    valid = blocks.get_valid_mask()
    low = float(surface[valid].min())
    high = float(surface[valid].max())
    surface_range = high - low

    inlier_count = blocks.valid_count * PARAMETERS.inlier_percentage // 100
    squared_residuals = np.sort((blocks.gray - surface)[valid] ** 2)[:inlier_count]
    residual = statistics.compute_excess_rms(squared_residuals.mean()) / max(surface_range, 1e-12)
    is_illumination = (
        low < 0 < high  # The threshold is at 0.
        and statistics.noise_std < surface_range
        and residual < PARAMETERS.max_residual[blocks.ndim]
    )
    if not is_illumination:
        return None
    is_blank = residual < PARAMETERS.max_blank_residual and _is_residual_only_noise(
        intensities, statistics, surface, surface_range
    )
    span = intensities.histogram.span
    return IlluminationFit(
        threshold + low * span, threshold + high * span, statistics.noise_std * span, is_blank
    )


def _sample_if_smooth(intensities: Intensities, threshold: float) -> _BlockStatistics | None:
    """Return the block statistics, or None if a cheap test rules out uneven illumination."""
    histogram = intensities.histogram
    if histogram.total < PARAMETERS.min_block_count * PARAMETERS.pixels_per_block:
        return None
    if compute_separability(histogram, threshold) > PARAMETERS.max_separability:
        return None
    if not intensities.image.is_lazy:  # Screening would read a lazy image a second time.
        screening = _BlockStatistics.from_intensities(
            intensities,
            threshold,
            PARAMETERS.screening_block_count,
            PARAMETERS.screening_pixels_per_block,
        )
        if not screening.is_smooth:
            return None
    statistics = _BlockStatistics.from_intensities(
        intensities, threshold, PARAMETERS.block_count, PARAMETERS.pixels_per_block
    )
    if statistics.blocks.valid_count < PARAMETERS.min_block_count or not statistics.is_smooth:
        return None
    return statistics


def _is_residual_only_noise(
    intensities: Intensities,
    statistics: _BlockStatistics,
    surface: np.ndarray,
    surface_range: float,
) -> bool:
    """Return whether the pixels have noise, and nearly all lie within it around `surface`."""
    histogram = intensities.histogram
    min_noise_std = max(
        PARAMETERS.min_blank_noise_steps * histogram.lattice_step / histogram.span,
        PARAMETERS.min_blank_noise_fraction,
    )
    if statistics.noise_std <= min_noise_std:
        return False
    pixels = statistics.pixels
    full_window = tuple(slice(0, length) for length in pixels.shape_zyx)
    pixel_surface = upsample_linear(surface, statistics.block_shape, full_window)
    residuals = np.abs(pixels.gray - pixel_surface)[pixels.get_valid_mask()]
    noise_bound = PARAMETERS.blank_noise_factor * estimate_noise_std(intensities.image)
    max_residual = noise_bound / histogram.span + PARAMETERS.pixel_margin * surface_range
    return bool(np.quantile(residuals, PARAMETERS.blank_quantile) < max_residual)


def _compute_second_differences(image: Image) -> np.ndarray:
    """Return the valid second differences along x, scaled to preserve the std of white noise."""
    valid = image.get_valid_mask()
    has_valid_triple = valid[..., :-2] & valid[..., 1:-1] & valid[..., 2:]
    return np.diff(image.gray, 2)[has_valid_triple] / 6**0.5


def _fit_polynomial_surface(blocks: Image) -> np.ndarray:
    """Return the least-squares polynomial, evaluated at every block.

    It solves the normal equations, because `lstsq` would leave BLAS threads busy-waiting.
    """
    monomials = _compute_monomials(blocks.shape_zyx)
    design = monomials[blocks.get_valid_mask()]
    normal_matrix = np.einsum("ci,cj->ij", design, design) + 1e-9 * np.eye(design.shape[1])
    right_hand_side = np.einsum("ci,c->i", design, blocks.values()[:, 0])
    coefficients = np.linalg.solve(normal_matrix, right_hand_side)
    return np.einsum("...i,i->...", monomials, coefficients)


def _compute_monomials(shape_zyx: tuple[int, ...]) -> np.ndarray:
    """Return the polynomial's terms on coordinates from -1 to 1, of shape (z, y, x, term)."""
    degree = PARAMETERS.polynomial_degree
    axis_powers = [
        np.vander(np.linspace(-1, 1, length), min(degree + 1, length), increasing=True)
        for length in shape_zyx
    ]
    products = np.einsum("za,yb,xc->zyxabc", *axis_powers)
    total_degrees = np.indices(products.shape[3:]).sum(0)
    return products[..., total_degrees <= degree]
