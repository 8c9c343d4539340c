from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from ...core.arrays import Array
from ...core.image import Image
from ...core.method import method as declare
from ...core.result import Segmentation, segmentation
from ...core.settings import Advanced, Contrast, Exclude, Length, Objects, Range
from ...numerics.filters.separable_filters import apply_maximum_filter
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.intensity import Gray, Intensities, compute_intensities, get_float_dtype
from ...numerics.histograms.otsu import compute_otsu_threshold
from ._global_threshold import create_histogram_chart
from ._local_contrast import estimate_background_radius, threshold_by_contrast
from ._local_statistics import LocalRule, apply_local_rule
from ._tiled_otsu import compute_tiled_thresholds

LocalMethod = Literal["contrast", "grid", "mean", "niblack", "sauvola", "phansalkar", "bernsen"]
#: A mask, and a function that computes each pixel's threshold on demand.
LocalResult = tuple[Array, Callable[[], Array]]


@dataclass(frozen=True)
class LocalRuleParameters:
    """Default coefficients of the published local thresholds."""

    #: Dimensionless. The default `k` of "niblack" and "sauvola".
    default_k: float = 0.2
    #: Dimensionless. The default `k` of "phansalkar", from Phansalkar et al. (2011).
    phansalkar_k: float = 0.25
    #: Dimensionless. The weight p of the exponential term, from the same paper.
    phansalkar_p: float = 2.0
    #: Per normalized intensity. The decay q of that term, from the same paper.
    phansalkar_q: float = 10.0
    #: Ratio. The default `offset` of "bernsen" is the image's range over it.
    bernsen_range_divisor: int = 5


PARAMETERS = LocalRuleParameters()


@declare(
    "Adaptive threshold",
    "mask",
    dock="Threshold",
    aliases=("local threshold", "Sauvola", "Niblack", "uneven light"),
    scaling="overlapping",
    bytes_per_pixel=64,
)
def adaptive_threshold(
    image: Image,
    gray: Gray,
    *,
    method: LocalMethod = "contrast",
    window: Length | None = None,
    objects: Objects = "bright",
    k: Annotated[float | None, Range(-5, 5), Advanced] = None,
    offset: Annotated[Contrast, Advanced] = 0.0,
    exclude: Exclude = "auto",
) -> Segmentation:
    """Threshold under uneven light, with a level for each pixel.

    "contrast" flattens the background, cuts objects at their edges and keeps those with a sharp,
    strong edge. "grid" takes Otsu's level in each tile and interpolates. The others use the mean
    m and deviation s in the window: "mean" m, "niblack" m ± ks, "sauvola" m(1 + k(s/R - 1)) with
    R half the image's range, and "phansalkar", which adapts that to dim images. "bernsen" takes
    the middle of the window's range. Sauvola's rule is made for dark objects, so for bright ones
    it runs on the inverted image. `maps["threshold"]` holds each pixel's level.

    Parameters
    ----------
    method
        The rule that computes each pixel's level.
    window
        The width of the neighborhood or tile. It should exceed the width of the objects.
    k
        The weight of the deviation: 0.2 by default, and 0.25 for "phansalkar".
    offset
        For "mean" and "niblack", how far an object must lie beyond the level. For "bernsen", the
        minimum range of a window that contains an object.

    References
    ----------
    Sauvola and Pietikäinen (2000). Adaptive document image binarization. Pattern Recognition 33,
    225-236.

    Phansalkar, More, Sabale and Joshi (2011). Adaptive local thresholding for detection of nuclei
    in diversity stained cytology images. International Conference on Communications and Signal
    Processing, 218-220.

    Examples
    --------
    >>> light = np.tile(np.linspace(0, 100, 64), (64, 1))
    >>> light[30:34, 10:14] += 40
    >>> int(cs.adaptive_threshold(light).labels.sum())
    16
    """
    intensities = compute_intensities(image, gray, objects, exclude)
    histogram = intensities.histogram
    values = _suppress_artifacts(intensities)
    if window is None:
        width = 2 * estimate_background_radius(values, objects) + 1
    else:
        width = image.to_internal_length(window)
    # The radius is at least 1, except along the z axis of a plane, where the length is 0.
    radii = tuple(max(int(length / 2), length > 0) for length in image.to_pixels_per_axis(width))

    if method == "contrast":
        mask, compute_thresholds = threshold_by_contrast(values, max((width - 1) / 2, 1), objects)
    elif method == "grid":
        mask, compute_thresholds = _threshold_by_tiles(values, histogram, width, objects)
    elif method == "bernsen":
        low, high = _get_value_range(histogram)
        min_range = offset or (high - low) / PARAMETERS.bernsen_range_divisor
        mask, compute_thresholds = _threshold_bernsen(values, radii, min_range, objects)
    else:
        rule = _create_local_rule(method, histogram, objects, k, offset)
        mask, compute_thresholds = _threshold_by_rule(values, radii, rule, float(histogram.lows[0]))
    return segmentation(
        values,
        mask,
        "mask",
        maps={"threshold": compute_thresholds},
        charts={"Histogram": lambda: create_histogram_chart(histogram)},
        notices=intensities.notices,
        chosen={"window": width * image.min_spacing},
    )


def _get_value_range(histogram: Histogram) -> tuple[float, float]:
    return float(histogram.lows[0]), float(histogram.highs[-1])


def _suppress_artifacts(intensities: Intensities) -> Image:
    """Mask the padding and clip hot pixels, so that neither affects the thresholds nearby.

    A hot pixel is clipped instead of masked, so that it is still labeled.
    """
    image = intensities.image
    if intensities.unmasked_padding is not None:
        image = image.with_mask(image.gray != intensities.unmasked_padding)
    if intensities.has_hot_pixels:
        low, high = np.array(_get_value_range(intensities.histogram), image.data.dtype)
        image = image.with_data(np.clip(image.gray, low, high))
    return image


def _threshold_by_tiles(
    image: Image, histogram: Histogram, tile_width: float, objects: str
) -> LocalResult:
    thresholds = compute_tiled_thresholds(image, tile_width, compute_otsu_threshold(histogram))
    excess = (image.gray - thresholds) * (1 if objects == "bright" else -1)
    low, high = _get_value_range(histogram)
    rounding_margin = 1e-9 * (high - low)
    return excess > rounding_margin, lambda: thresholds


def _create_local_rule(
    method: str, histogram: Histogram, objects: str, k: float | None, offset: float
) -> LocalRule:
    """Express "mean", "niblack", "sauvola" or "phansalkar" on values normalized to a range of 1."""
    low, high = _get_value_range(histogram)
    gain = 1 / (histogram.span or 1)
    polarity = 1.0 if objects == "bright" else -1.0
    if method == "mean":
        k = 0.0
    elif k is None:
        k = PARAMETERS.phansalkar_k if method == "phansalkar" else PARAMETERS.default_k

    # On that scale R is 1/2, so m(1 + k(s/R - 1)) becomes m(1 + 2ks - k).
    if method == "phansalkar":
        return LocalRule(
            low,
            gain,
            polarity,
            product_weight=2 * k,
            mean_weight=-k,
            exponential_weight=PARAMETERS.phansalkar_p,
            decay=PARAMETERS.phansalkar_q,
        )
    if method == "sauvola":
        # The rule is multiplicative, so negative values need another black level. It finds dark
        # objects, so the scale is inverted for bright ones.
        black_level = min(low, 0.0)
        zero = high + low - black_level if objects == "bright" else black_level
        return LocalRule(zero, -polarity * gain, -1.0, product_weight=2 * k, mean_weight=-k)
    return LocalRule(low, gain, polarity, std_weight=polarity * k, offset=polarity * offset * gain)


def _threshold_by_rule(
    image: Image, radii: tuple[int, ...], rule: LocalRule, origin: float
) -> LocalResult:
    """Apply `rule` chunk by chunk. See `apply_local_rule` for `radii` and `origin`."""

    def threshold_chunk(chunk: Image, surface: np.ndarray | None = None) -> np.ndarray:
        mask = np.empty(chunk.shape_zyx, np.uint8)
        chunk_radii = tuple(
            min(radius, length) for radius, length in zip(radii, chunk.shape_zyx, strict=True)
        )
        apply_local_rule(chunk.gray, chunk.valid, chunk_radii, rule, origin, mask, surface)
        return mask

    def compute_chunk_thresholds(chunk: Image) -> np.ndarray:
        surface = np.empty(chunk.shape_zyx)
        threshold_chunk(chunk, surface)
        return surface

    mask = image.map_chunks(threshold_chunk, np.uint8, radii)
    return mask, lambda: image.map_chunks(compute_chunk_thresholds, float, radii)


def _threshold_bernsen(
    image: Image, radii: tuple[int, ...], min_range: float, objects: str
) -> LocalResult:
    """Threshold at each window's midrange, but at least `min_range` from its background extreme."""
    polarity = 1 if objects == "bright" else -1

    def compute_chunk_thresholds(chunk: Image) -> np.ndarray:
        values = polarity * chunk.gray.astype(get_float_dtype(chunk))
        valid = chunk.get_valid_mask()
        maxima = apply_maximum_filter(np.where(valid, values, -np.inf), radii)
        minima = -apply_maximum_filter(np.where(valid, -values, -np.inf), radii)
        maxima = np.where(valid, maxima, 0)
        minima = np.where(valid, minima, 0)
        return polarity * np.maximum((maxima + minima) / 2, minima + min_range)

    def threshold_chunk(chunk: Image) -> np.ndarray:
        values = np.where(chunk.get_valid_mask(), chunk.gray, 0)
        rounding_margin = 1e-6 * min_range
        return polarity * (values - compute_chunk_thresholds(chunk)) > rounding_margin

    mask = image.map_chunks(threshold_chunk, np.uint8, radii)
    return mask, lambda: image.map_chunks(compute_chunk_thresholds, get_float_dtype(image), radii)
