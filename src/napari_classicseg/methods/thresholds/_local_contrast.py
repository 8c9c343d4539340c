"""The default local threshold, `method="contrast"`.

It subtracts the background, divides by the expected object contrast, and thresholds each pixel at
a fraction of the value at nearby edges. Hysteresis then retains the objects that have a strong,
sharp edge. "Relative contrast" is the value after that division, where a typical object has 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.arrays import ROUNDING_OFFSET, Array
from ...core.image import Image, cache_on_image
from ...core.parallel import map_parallel
from ...numerics.filters.background import estimate_background, get_background_halo
from ...numerics.filters.gradient import apply_sobel, compute_edge_weighted_mean
from ...numerics.filters.normalization import estimate_value_scale
from ...numerics.filters.separable_filters import apply_gaussian, get_gaussian_halo
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.otsu import compute_otsu_threshold, find_optimal_partition
from ...numerics.morphology.components import apply_hysteresis
from ...numerics.noise import estimate_noise_std

#: Pixels on which a result of `_compute_relative_contrast` depends, along each axis.
GRADIENT_HALO = 5
# The channels of the image that `_stack_with_background` returns.
VALUE_CHANNEL = 0
BACKGROUND_CHANNEL = 1


@dataclass(frozen=True)
class LocalContrastParameters:
    """Tuning constants of the "contrast" threshold."""

    #: Pixels that are sampled for global statistics. The radius search uses twice as many.
    sample_size: int = 1 << 19
    #: Units of `min_spacing`. The background radii that are compared.
    candidate_radii: tuple[int, ...] = (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
    #: Fraction of explained variance, within which two radii count as equally good.
    radius_score_tolerance: float = 0.01

    #: Iterations of the fit of the object contrast to the background.
    fit_iteration_count: int = 3
    #: Ratio by which the expected contrast may differ from its mean, in either direction.
    max_contrast_ratio: int = 3
    #: Ratio. The ridge term of the fit is the square of the mean contrast over it.
    ridge_divisor: int = 20

    #: Units of `min_spacing`. Sigma of the neighborhood whose edges set a pixel's threshold.
    edge_sigma: float = 4.0
    #: Fraction of the relative contrast at those edges, at which the threshold lies.
    edge_fraction: float = 0.75
    #: Relative contrast. The bounds of that threshold.
    threshold_range: tuple[float, float] = (0.25, 0.8)
    #: Noise standard deviations. The minimum threshold, which overrides those bounds.
    weak_noise_factor: float = 1.5

    # Each object needs one pixel that exceeds both minima.
    #: Noise standard deviations.
    strong_noise_factor: float = 6.0
    #: Fraction of the mean gradient of the image's edges.
    min_gradient_fraction: float = 0.99
    #: Ratio by which the blurred contrast is amplified for the noise test. A blur of sigma 1 leaves
    #: less than a third of the noise, so wide objects may be fainter.
    blurred_contrast_gain: float = 2.4


PARAMETERS = LocalContrastParameters()


@dataclass(frozen=True)
class _ContrastModel:
    """The contrast of objects as a linear function of the background, in normalized units."""

    background_bias: np.float32  #: How far the true background lies above its estimate.
    mean_contrast: np.float32
    slope: np.float32
    mean_background: np.float32  #: The background at which the contrast is `mean_contrast`.

    def predict_contrast(self, background: np.ndarray) -> np.ndarray:
        """Return the expected object contrast at each value of `background`."""
        contrast = self.mean_contrast + self.slope * (background - self.mean_background)
        ratio = PARAMETERS.max_contrast_ratio
        return np.clip(contrast, self.mean_contrast / ratio, self.mean_contrast * ratio)


@dataclass(frozen=True)
class _ContrastThresholder:
    """The fitted rule. Its methods take a chunk of the result of `_stack_with_background`."""

    model: _ContrastModel
    noise_std: np.float32  #: In normalized units.
    edge_sigmas: tuple[float, ...]  #: In pixels, for each axis.
    mean_edge_gradient: float  #: Of the relative contrast.

    def classify_pixels(self, chunk: Image) -> np.ndarray:
        """Return the input of the hysteresis: 0 for background, 1 for weak and 2 for strong."""
        contrast, gradient = _compute_relative_contrast(self.model, chunk)
        is_weak = contrast > self._compute_relative_thresholds(chunk, contrast, gradient)
        is_weak &= chunk.get_valid_mask()
        peak_contrast = np.maximum(
            contrast,
            PARAMETERS.blurred_contrast_gain
            * apply_gaussian(contrast, chunk.to_pixels_per_axis(1), chunk.valid),
        )
        is_strong = (
            is_weak
            & (peak_contrast > PARAMETERS.strong_noise_factor * self._compute_relative_noise(chunk))
            & (gradient >= PARAMETERS.min_gradient_fraction * self.mean_edge_gradient)
        )
        return is_weak.view(np.uint8) + is_strong

    def compute_thresholds(self, chunk: Image) -> np.ndarray:
        """Return each pixel's threshold in the normalized units of the value channel."""
        background = chunk.data[..., BACKGROUND_CHANNEL]
        contrast, gradient = _compute_relative_contrast(self.model, chunk)
        relative_thresholds = self._compute_relative_thresholds(chunk, contrast, gradient)
        expected_contrast = self.model.predict_contrast(background)
        return relative_thresholds * expected_contrast + background + self.model.background_bias

    def _compute_relative_thresholds(
        self, chunk: Image, contrast: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        thresholds = PARAMETERS.edge_fraction * compute_edge_weighted_mean(
            contrast, gradient, self.edge_sigmas, chunk.valid
        )
        noise_floor = PARAMETERS.weak_noise_factor * self._compute_relative_noise(chunk)
        return np.maximum(thresholds.clip(*PARAMETERS.threshold_range), noise_floor)

    def _compute_relative_noise(self, chunk: Image) -> np.ndarray:
        return self.noise_std / self.model.predict_contrast(chunk.data[..., BACKGROUND_CHANNEL])


@cache_on_image
def estimate_background_radius(image: Image, objects: str) -> float:
    """Return the background radius that separates the objects best, in units of `min_spacing`.

    Too small a radius erases objects, so the largest of the equally good radii is chosen.
    """
    sample = image.subsample(2 * PARAMETERS.sample_size)
    values = estimate_value_scale(image).apply(sample)[0]
    if objects != "bright":
        values = -values
    min_radius = 2 * min(sample.relative_spacing[-2:])
    max_radius = max(np.multiply(sample.shape_zyx, sample.relative_spacing)) / 2
    radii = np.array(PARAMETERS.candidate_radii)
    radii = np.unique(radii.clip(min(min_radius, radii[-1]), max(max_radius, min_radius)))
    scores = np.array(map_parallel(partial(_score_radius, sample, values), radii.tolist()))
    best_radii = radii[scores >= scores.max() - PARAMETERS.radius_score_tolerance]
    return float(best_radii[-1])


def threshold_by_contrast(
    image: Image, background_radius: float, objects: str
) -> tuple[Array, Callable[[], Array]]:
    """Return the mask, and a function that computes each pixel's threshold in intensity units.

    `background_radius` is in units of `min_spacing`.
    """
    scale = estimate_value_scale(image)
    polarity = np.float32(1 if objects == "bright" else -1)
    stacked = _stack_with_background(image, polarity, _compute_box_radii(image, background_radius))
    model = _fit_contrast_model(*stacked.subsample(PARAMETERS.sample_size).values().T)
    thresholder = _ContrastThresholder(
        model,
        noise_std=np.float32(estimate_noise_std(image) / scale.span),
        edge_sigmas=image.to_pixels_per_axis(PARAMETERS.edge_sigma),
        mean_edge_gradient=_estimate_mean_edge_gradient(stacked, model),
    )
    halo = [radius + GRADIENT_HALO for radius in get_gaussian_halo(thresholder.edge_sigmas)]

    def compute_chunk_thresholds(chunk: Image) -> np.ndarray:
        normalized = thresholder.compute_thresholds(chunk)
        return polarity * normalized.astype(float) * scale.span + scale.low

    pixel_classes = stacked.map_chunks(thresholder.classify_pixels, np.uint8, halo)
    mask = apply_hysteresis(pixel_classes, image.ndim)
    return mask, lambda: stacked.map_chunks(compute_chunk_thresholds, float, halo)


def _score_radius(sample: Image, values: np.ndarray, radius: float) -> float:
    """Return the variance fraction that Otsu's threshold explains after background subtraction."""
    if not sample.valid_count:
        return 0
    box_radii = _compute_box_radii(sample, radius)
    contrast = values - estimate_background(values, box_radii, sample.valid, dark=False)
    # Contrasts from -1 to 3 are quantized in steps of 0.001.
    quantized = contrast[sample.get_valid_mask()].clip(-1, 3) * 1000 + (1000 + ROUNDING_OFFSET)
    histogram = compute_array_histogram(quantized.astype(np.uint16))
    explained_fractions = find_optimal_partition(histogram, 2)[1]
    return explained_fractions[-1]


def _stack_with_background(image: Image, polarity: np.float32, box_radii: list[int]) -> Image:
    """Return two channels: the normalized values, with objects bright, and their background."""
    scale = estimate_value_scale(image)
    values = image.map_chunks(lambda chunk: polarity * scale.apply(chunk)[0], np.float32)
    background = image.with_data(values).map_chunks(
        lambda chunk: estimate_background(chunk.gray, box_radii, chunk.valid, dark=False),
        np.float32,
        get_background_halo(box_radii),
    )
    stacked: Array = np.stack([values, background], axis=-1)
    if image.is_lazy:
        from ...core.chunks import as_dask

        stacked = as_dask(stacked).rechunk({3: -1})  # Each chunk needs both channels.
    return image.with_data(stacked)


def _fit_contrast_model(values: np.ndarray, background: np.ndarray) -> _ContrastModel:
    """Alternately select the object pixels and regress their contrast on the background.

    Where illumination multiplies the image, contrast is proportional to the background.
    """
    differences = values - background
    zero = np.float32(0)
    model = _ContrastModel(zero, mean_contrast=np.float32(1), slope=zero, mean_background=zero)
    for _ in range(PARAMETERS.fit_iteration_count):
        relative = (differences - model.background_bias) / model.predict_contrast(background)
        is_object = relative >= compute_otsu_threshold(compute_array_histogram(relative))
        if not is_object.any():
            break
        background_bias = np.median(differences[~is_object])
        illumination = background[is_object]
        contrast = differences[is_object] - background_bias
        mean_background = illumination.mean()
        mean_contrast = max(contrast.mean(), np.float32(1e-6))
        covariance = ((illumination - mean_background) * contrast).mean()
        # The ridge term keeps the slope near 0 if the illumination varies only by noise.
        ridge = (mean_contrast / PARAMETERS.ridge_divisor) ** 2
        slope = covariance / (illumination.var() + ridge)
        model = _ContrastModel(background_bias, mean_contrast, slope, mean_background)
    return model


def _compute_relative_contrast(
    model: _ContrastModel, chunk: Image
) -> tuple[np.ndarray, np.ndarray]:
    """Return the relative contrast of a stacked `chunk`, and its gradient magnitude."""
    values = chunk.data[..., VALUE_CHANNEL]
    background = chunk.data[..., BACKGROUND_CHANNEL]
    contrast = (values - background - model.background_bias) / model.predict_contrast(background)
    if chunk.valid is not None:  # Invalid pixels are filled in, so that the mask creates no edges.
        contrast = np.where(chunk.valid, contrast, apply_gaussian(contrast, (1, 1, 1), chunk.valid))
    # The copy releases the array that also holds the gradient's components.
    return contrast, apply_sobel(contrast, chunk.relative_spacing)[0].copy()


def _estimate_mean_edge_gradient(stacked: Image, model: _ContrastModel) -> float:
    """Return the mean of the relative contrast's gradients above their Otsu threshold."""
    gradient = stacked.map_chunks(
        lambda chunk: _compute_relative_contrast(model, chunk)[1], np.float32, (GRADIENT_HALO,) * 3
    )
    sample = stacked.with_data(gradient).subsample(PARAMETERS.sample_size).values()
    edge_gradients = sample[sample >= compute_otsu_threshold(compute_array_histogram(sample))]
    return float(edge_gradients.mean()) if len(edge_gradients) else 0.0


def _compute_box_radii(image: Image, radius: float) -> list[int]:
    """Convert `radius`, in units of `min_spacing`, to whole pixels on each axis, rounding up."""
    return [math.ceil(length - 1e-6) for length in image.to_pixels_per_axis(radius)]
