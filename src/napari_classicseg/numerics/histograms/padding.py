"""Detectors of padding: areas of a one-channel image that contain no measurement.

`find_padding` serves every method, so it is conservative. The others accept more cases, because
their callers know what the image shows. Their docstrings state those cases.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...core.image import Image, get_nonsingleton_axes
from ..filters.separable_filters import apply_gaussian_parallel
from ..morphology.components import count_label_sizes, label_components
from ..morphology.flood_fill import find_connected_pixels
from ..morphology.neighborhoods import create_border_mask
from ..noise import estimate_noise_std
from .histogram import Histogram
from .otsu import find_optimal_partition

MIN_ARTIFACT_PIXEL_COUNT = 64  # Fewer pixels show no pattern.
MIN_PADDING_FRACTION = 0.05
#: The fraction of the variance that Otsu's threshold explains in uniform noise. In Gaussian noise,
#: it is 0.64. An image with more has structure.
MIN_EXPLAINED_VARIANCE = 0.75


@dataclass(frozen=True)
class PaddingParameters:
    """Tuning constants of the padding detectors."""

    #: The fraction that counts as "all" in the geometric tests.
    min_coverage_fraction: float = 0.95
    #: Standard deviations of the noise between a fill and the lowest value of the data.
    min_fill_gap: float = 3.0
    #: Quantile of the data that is taken for its lowest value.
    low_quantile: float = 0.01
    #: Multiple of a fill's pixel count. No more pixels lie in the gap, as on its blurred edge.
    max_outlier_ratio: float = 0.25
    #: Pixels that a black fill covers at least.
    min_fill_pixel_count: int = 256
    #: Fraction of the image. A larger area is a fill only if it frames a rectangular field.
    max_patch_fraction: float = 0.1
    #: Fraction of its bounding box that a rectangular field exceeds.
    min_rectangularity: float = 0.9
    #: Fraction of the image that a dominant fill exceeds.
    min_dominant_fraction: float = 0.2
    #: Fraction of the range from the black level to the median of the field. Lower is surround.
    surround_threshold: float = 0.12
    #: Fraction of the image's area that a surround covers at least.
    min_surround_fraction: float = 0.05
    #: Fraction of the image's border that a surround covers at least.
    min_border_fraction: float = 0.5
    #: Pixels from which the levels of a surround and its field are estimated.
    sample_pixel_count: int = 1 << 14


PARAMETERS = PaddingParameters()


def find_padding(
    image: Image, histogram: Histogram, classes: int
) -> tuple[float | None, Histogram]:
    """Return the value that frames one field of view, or None, and `histogram` without it.

    The field of view must still be divisible into `classes`.
    """
    min_count = max(MIN_PADDING_FRACTION * histogram.total, MIN_ARTIFACT_PIXEL_COUNT)
    for index, value in _list_padding_candidates(histogram).items():
        if histogram.counts[index] >= min_count:
            remainder = histogram[np.arange(len(histogram)) != index]
            if _is_padding(image, value, remainder, classes):
                return value, remainder
    return None, histogram


def find_black_fill(image: Image, histogram: Histogram) -> float | None:
    """Return a value far below all others that fills a small patch or frames a rectangular field.

    `find_padding` rejects the box of a scale bar, and a frame around mostly empty background. But
    both would lower a background estimate, so that their surroundings resemble objects.
    """
    fill_count = histogram.counts[0]
    if fill_count < PARAMETERS.min_fill_pixel_count:
        return None
    min_value = _find_separated_minimum(image, histogram)
    if min_value is None:
        return None
    is_small_patch = fill_count < PARAMETERS.max_patch_fraction * histogram.total
    if is_small_patch or _is_rectangular(image.subsample(1 << 18).gray != min_value):
        return min_value
    return None


def find_masked_background(image: Image, histogram: Histogram, min_area: float) -> float | None:
    """Return a value far below all others that surrounds regions of at least `min_area` pixels.

    For `find_padding`, separate regions on a constant are objects on their background. For a
    detector of smaller objects, they are the cells in which it searches.
    """
    if histogram.counts[0] < MIN_PADDING_FRACTION * histogram.total:
        return None
    min_value = _find_separated_minimum(image, histogram)
    if min_value is None:
        return None
    image = image.load()
    foreground = (image.gray > min_value) & image.get_valid_mask()
    return min_value if _compute_typical_area(image, foreground) >= min_area else None


def find_dominant_fill(image: Image) -> float | None:
    """Return a value that fills much of `image`, and is its minimum or covers a whole face.

    Unlike for `find_padding`, the value may occur within the data too, as in a skull-stripped scan.
    It need not be the minimum, because interpolation or standardization leaves values below it.
    """
    gray = image.gray
    faces = (
        gray.take(index, axis)
        for axis in get_nonsingleton_axes(image.shape_zyx)
        for index in (0, -1)
    )
    face_values = {face.flat[0] for face in faces if (face == face.flat[0]).all()}
    for value in [image.channel_range[0][0], *face_values]:
        if np.count_nonzero(gray == value) / image.size > PARAMETERS.min_dominant_fraction:
            return float(value)
    return None


def find_black_surround(gray: Image) -> np.ndarray | None:
    """Return a mask of the black area along the border of a 2-D image, if there is one.

    The surround of a photographed aperture contains noise, so it has no single padding value.
    """
    border = create_border_mask(gray.shape_zyx)
    black_level, min_contrast = _estimate_black_level(gray)
    if np.mean(gray.gray[border] < black_level + min_contrast) < PARAMETERS.min_border_fraction:
        return None
    contrast = (gray.gray - black_level).astype(np.float32)
    smoothed_contrast = apply_gaussian_parallel(contrast, (0, 1, 1), gray.valid)
    surround = find_connected_pixels(smoothed_contrast < min_contrast, border)
    if surround.mean() < PARAMETERS.min_surround_fraction:
        return None
    return surround


def _list_padding_candidates(histogram: Histogram) -> dict[int, float]:
    """Return the values that could be padding, by bin index: the minimum, the maximum and 0."""
    last_index = len(histogram) - 1
    candidates = {0: float(histogram.lows[0]), last_index: float(histogram.lows[-1])}
    # After interpolation or standardization, there are values on both sides of zero padding.
    zero_index = min(int(np.searchsorted(histogram.highs, 0)), last_index)
    if histogram.lows[zero_index] <= 0 <= histogram.highs[zero_index]:
        candidates[zero_index] = 0.0
    return candidates


def _is_padding(image: Image, value: float, remainder: Histogram, classes: int) -> bool:
    """Return whether the pixels of `value` surround one connected field of view.

    `remainder` is the histogram of the other pixels, which must still be divisible into `classes`.
    """
    if len(remainder) < max(classes, 2):
        return False
    if classes < 3:
        _, explained_variances = find_optimal_partition(remainder, 2)
        if explained_variances[-1] <= MIN_EXPLAINED_VARIANCE:
            return False
    subsample = image.subsample(1 << 19)
    valid = subsample.get_valid_mask()
    padding = (subsample.gray == subsample.data.dtype.type(value)) & valid
    field_of_view = ~padding & valid
    outside = ~field_of_view
    padding_count = np.count_nonzero(padding)
    # Noise that was clipped at zero is as frequent as padding, but speckled.
    transition_count = sum(np.count_nonzero(np.diff(outside, axis=axis)) for axis in range(3))
    if not field_of_view.any() or transition_count > 0.5 * padding_count:
        return False
    if not _covers_border(outside):
        return False
    touches_border = find_connected_pixels(outside, create_border_mask(subsample.shape_zyx))
    if (
        np.count_nonzero(touches_border & padding)
        < PARAMETERS.min_coverage_fraction * padding_count
    ):
        return False
    return _is_single_component(field_of_view)


def _is_single_component(mask: np.ndarray) -> bool:
    """Return whether the component at one of two sample pixels contains nearly all of `mask`."""
    indices = np.flatnonzero(mask)
    for third in (1, 2):
        component = find_connected_pixels(mask, indices[[len(indices) * third // 3]])
        if np.count_nonzero(component) >= PARAMETERS.min_coverage_fraction * len(indices):
            return True
    return False


def _covers_border(mask: np.ndarray) -> bool:
    """Return whether `mask` covers one whole side or 40% of the border, unlike a saturated cell."""
    fractions = [
        mask.take(index, axis).mean()
        for axis in get_nonsingleton_axes(mask.shape)
        for index in (0, -1)
    ]
    return bool(max(fractions) >= PARAMETERS.min_coverage_fraction or np.mean(fractions) >= 0.4)


def _find_separated_minimum(image: Image, histogram: Histogram) -> float | None:
    """Return the lowest value if a gap far above the noise separates it from all others.

    Clipped data has no such gap: it continues down to the lowest value.
    """
    min_value = float(histogram.lows[0])
    if len(histogram) < 3 or min_value != histogram.highs[0]:
        return None
    data_histogram = histogram[1:]
    max_outlier_count = PARAMETERS.max_outlier_ratio * histogram.counts[0]
    low_quantile = min(PARAMETERS.low_quantile, max_outlier_count / data_histogram.total)
    gap = data_histogram.compute_quantile(low_quantile) - min_value
    if gap <= histogram.lattice_step:
        return None
    noise_std = estimate_noise_std(image.with_mask(image.gray > min_value))
    return min_value if gap > PARAMETERS.min_fill_gap * noise_std > 0 else None


def _is_rectangular(mask: np.ndarray) -> bool:
    if not mask.any():
        return False
    box_size = math.prod(np.ptp(coordinates) + 1 for coordinates in np.nonzero(mask))
    return bool(np.count_nonzero(mask) > PARAMETERS.min_rectangularity * box_size)


def _compute_typical_area(image: Image, foreground: np.ndarray) -> float:
    """Return the area-weighted mean area of the components in the fullest plane of `foreground`."""
    plane = foreground[[foreground.sum((1, 2)).argmax()]]
    areas = count_label_sizes(label_components(plane))[1:] * math.prod(image.relative_spacing[1:])
    return np.average(areas, weights=areas)


def _estimate_black_level(gray: Image) -> tuple[float, float]:
    """Return the intensity of a surround, and the contrast above it at which the field begins."""
    sample = gray.sample_pixels(PARAMETERS.sample_pixel_count).astype(float)
    black_level = np.quantile(sample, PARAMETERS.min_surround_fraction / 2)
    illuminated = sample[sample > (black_level + sample.mean()) / 2]
    if not len(illuminated):
        return black_level, 0.0
    return black_level, PARAMETERS.surround_threshold * (np.median(illuminated) - black_level)
