from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np

from ...core.arrays import Array
from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Contrast, Length, Range
from ...numerics.filters.gradient import (
    compute_gradient,
    compute_gradient_magnitude,
    get_gradient_halo,
)
from ...numerics.filters.normalization import ValueScale, estimate_value_scale
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.otsu import compute_otsu_threshold
from ...numerics.morphology.components import apply_hysteresis
from ...numerics.noise import estimate_noise_std
from ._nonmaximum_suppression import classify_edges, classify_gray_plane_edges

#: The standard Sobel kernel is not normalized, and the thresholds of other tools include its gain.
SOBEL_GAIN = 8
DEFAULT_SIGMA = 1.5  #: In units of `min_spacing`.
#: Normalized gradient. It keeps rounding errors in uniform areas from becoming edges.
MIN_GRADIENT = 1e-6
SAMPLE_PIXEL_COUNT = 1 << 18
#: Normalized values are clipped to this range before gradients are sampled.
SAMPLE_CLIP_RANGE = (-0.25, 1.25)
QUANTIZATION_STEPS = 4096  #: Histogram bins per unit of normalized gradient.
#: The lower quartile of a Rayleigh distribution over the std of the underlying components.
RAYLEIGH_LOWER_QUARTILE = 0.76
NOISE_FACTOR = 6  #: The default `high` is at least this many noise standard deviations.
MAX_IMPULSE_LENGTH = 65  #: In pixels.
CHART_BIN_COUNT = 256


@method(
    "Canny",
    "mask",
    dock="Edges",
    thin=True,
    aliases=("find edges",),
    scaling="overlapping",
    bytes_per_pixel=8,
    freezes=True,
)
def canny(
    image: Image,
    *,
    sigma: Annotated[Length, Range(0)] | None = None,
    low: Contrast | None = None,
    high: Contrast | None = None,
) -> Segmentation:
    """Find thin edges: the ridges of the gradient that connect to a strong one.

    Edge strength is the Sobel gradient, as in scikit-image and OpenCV: 8 times the change of
    intensity over the finest pixel spacing. In a color image the channel that changes most counts.
    `maps` holds the stages "gradient", "thinned" and "linked".

    Parameters
    ----------
    sigma
        The blur before the gradient; 1.5 pixels by default.
    low
        An edge ends below this strength. By default, half of `high`.
    high
        Each edge reaches this strength somewhere. By default, Otsu's level of the strengths, but
        above the noise.

    References
    ----------
    Canny (1986). A computational approach to edge detection. IEEE Transactions on Pattern Analysis
    and Machine Intelligence 8, 679-698.

    Examples
    --------
    >>> cs.canny(np.tile([0, 0, 0, 5, 10, 10, 10], (3, 1)), sigma=1).labels[1].tolist()
    [0, 0, 0, 1, 0, 0, 0]
    """
    blur_sigma = DEFAULT_SIGMA if sigma is None else image.to_internal_length(sigma)
    scale = estimate_value_scale(image)
    strength_unit = SOBEL_GAIN * scale.span  # The edge strength of a normalized gradient of 1.
    if high is None:
        high = max(_estimate_high_threshold(image, blur_sigma) * strength_unit, low or 0)
    if low is None:
        low = high / 2
    if low > high:
        raise InputError(
            f"`low` is {low:g} and `high` is {high:g}, but `low` must not be higher. Swap them."
        )
    normalized_low = max(low / strength_unit, MIN_GRADIENT)
    normalized_high = high / strength_unit
    halo = [radius + 1 for radius in get_gradient_halo(image, blur_sigma)]
    is_gray_plane = image.ndim == 2 and image.channel_count == 1 and image.valid is None

    def classify_chunk(chunk: Image) -> np.ndarray:
        if is_gray_plane:
            return classify_gray_plane_edges(
                chunk, scale, blur_sigma, normalized_low, normalized_high
            )
        field = compute_gradient(chunk, scale, blur_sigma)
        return classify_edges(field, chunk.relative_spacing, normalized_low, normalized_high)

    def compute_thinned_strength(chunk: Image) -> np.ndarray:
        field = compute_gradient(chunk, scale, blur_sigma)
        classes = classify_edges(field, chunk.relative_spacing, MIN_GRADIENT, normalized_high)
        return field[0] * (classes > 0) * strength_unit

    if is_gray_plane and not image.is_lazy:
        edge_classes = classify_chunk(image)  # This pass splits the rows among threads itself.
    else:
        edge_classes = image.map_chunks(classify_chunk, np.uint8, halo)
    edges: Array = apply_hysteresis(edge_classes, image.ndim)
    create_chart = partial(_create_strength_chart, image, blur_sigma, strength_unit, (low, high))
    return segmentation(
        image,
        edges,
        "mask",
        thresholds=(low, high),
        maps={
            "gradient": lambda: compute_gradient_magnitude(image, blur_sigma) * strength_unit,
            "thinned": lambda: image.map_chunks(compute_thinned_strength, np.float32, halo),
        },
        label_maps={"linked": lambda: edges.astype(np.uint8)},
        charts={"Edge strength": create_chart},
        chosen={"sigma": blur_sigma * image.min_spacing, "low": low, "high": high},
        frozen=MethodCall("canny", {"low": low, "high": high}),
    )


def _create_strength_chart(
    image: Image, sigma: float, strength_unit: float, thresholds: tuple[float, float]
) -> Chart:
    histogram = compute_array_histogram(_sample_gradients(image, sigma) * strength_unit)
    return Chart(
        "Edge strength",
        bars=histogram.rebin_uniform(CHART_BIN_COUNT),
        levels=thresholds,
        is_range=True,
        create_call=_create_call,
    )


def _create_call(thresholds: Sequence[float]) -> MethodCall:
    return MethodCall("canny", {"low": max(thresholds[0], 0), "high": max(thresholds[1], 0)})


@cache_on_image
def _sample_gradients(image: Image, sigma: float) -> np.ndarray:
    """Return normalized gradient magnitudes from patches of `image`, with outliers clipped."""
    scale = estimate_value_scale(image)
    magnitudes = []
    for patch in image.sample_patches(SAMPLE_PIXEL_COUNT):
        clipped = patch.with_data(np.moveaxis(scale.apply(patch).clip(*SAMPLE_CLIP_RANGE), 0, -1))
        field = compute_gradient(clipped, ValueScale(0, 1), sigma)
        magnitudes.append(field[0][patch.get_valid_mask()])
    return np.concatenate(magnitudes)


def _estimate_high_threshold(image: Image, sigma: float) -> float:
    """Return Otsu's threshold of the normalized gradients, or a bound on their noise if higher."""
    quantized = (_sample_gradients(image, sigma) * QUANTIZATION_STEPS).astype(np.uint16)
    histogram = compute_array_histogram(quantized)
    pixel_noise_std = estimate_noise_std(image) / estimate_value_scale(image).span
    white_noise_std = pixel_noise_std * _compute_gradient_noise_gain(image, sigma)
    # The lower quartile also measures correlated noise, but mistakes dense texture for noise.
    lower_quartile = histogram.compute_quantile(0.25) / QUANTIZATION_STEPS
    noise_std = min(lower_quartile / RAYLEIGH_LOWER_QUARTILE, 2 * white_noise_std)
    return max(compute_otsu_threshold(histogram) / QUANTIZATION_STEPS, NOISE_FACTOR * noise_std)


def _compute_gradient_noise_gain(image: Image, sigma: float) -> float:
    """Return the std of the x gradient of unit white noise: the norm of the impulse response."""
    shape = [
        min(2 * radius + 3, MAX_IMPULSE_LENGTH) if length > 1 else 1
        for radius, length in zip(get_gradient_halo(image, sigma), image.shape_zyx, strict=True)
    ]
    impulse = np.zeros(shape)
    impulse[tuple(length // 2 for length in shape)] = 1
    impulse_image = Image(impulse[..., None], None, image.shape, image.relative_spacing)
    response_x = compute_gradient(impulse_image, ValueScale(0, 1), sigma)[3]
    return float(np.sqrt((response_x**2).sum()))
