"""Exclusion of pixels that are not measurements: hot pixels, and the result of `find_padding`.

The tests are conservative: in an ambiguous case, nothing is excluded.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...core.image import Image, cache_on_image
from .histogram import Histogram, compute_histogram, compute_histogram_in_range
from .padding import (
    MIN_ARTIFACT_PIXEL_COUNT,
    MIN_PADDING_FRACTION,
    find_padding,
)

MAX_HOT_PIXEL_FRACTION = 0.005
MIN_HOT_PIXEL_GAP = 3.0  # The gap to the other values, as a multiple of their range.
SAMPLE_PIXEL_COUNT = 1 << 14
_CLUSTERED_OUTLIER = 2  # An isolated outlier is 1, and any other pixel is 0.


@dataclass(frozen=True)
class ArtifactExclusion:
    """The artifacts that a fit excludes, and the histogram of the remaining pixels."""

    histogram: Histogram
    padding: float | None = None  #: The value of the padding, if there is any.
    hot_pixel_count: int = 0  #: The number of isolated pixels beyond the histogram's range.

    @property
    def notices(self) -> list[str]:
        """One message for each kind of artifact that was found."""
        notices = []
        if self.padding is not None:
            notices.append(
                f"Pixels of value {self.padding:g} look like padding: they were left out and got "
                "label 0."
            )
        if self.hot_pixel_count:
            subject = "pixel was" if self.hot_pixel_count == 1 else "pixels were"
            notices.append(f"{self.hot_pixel_count} hot {subject} left out of the fit.")
        return notices


@cache_on_image
def find_artifacts(image: Image, classes: int = 2) -> ArtifactExclusion:
    """Detect hot pixels and padding in a one-channel image that will be split into `classes`."""
    full_histogram = compute_histogram(image)
    histogram = _remove_hot_pixels(image, full_histogram)
    hot_pixel_count = full_histogram.total - histogram.total
    if image.stain:  # Zero density is bare glass, and an unscanned area is already masked.
        return ArtifactExclusion(histogram, None, hot_pixel_count)
    padding, histogram = find_padding(image, histogram, classes)
    return ArtifactExclusion(histogram, padding, hot_pixel_count)


def exclude_artifacts(image: Image, classes: int) -> tuple[Image, list[str]]:
    """Clip hot pixels and mask the padding common to all channels. Return notices as well."""
    image, notices = clip_hot_pixels(image)
    planes = image.sample_pixels(SAMPLE_PIXEL_COUNT).T.copy()
    is_extreme = (planes == planes.min(1)[:, None]) | (planes == planes.max(1)[:, None])
    candidate_fraction = (is_extreme | (planes == 0)).all(0).mean()
    if candidate_fraction > 0.8 * MIN_PADDING_FRACTION:
        exclusions = _find_artifacts_by_channel(image, classes)
        if all(exclusion.padding is not None for exclusion in exclusions):
            padding = np.array([exclusion.padding for exclusion in exclusions], image.data.dtype)
            return image.with_mask((image.data != padding).any(-1)), notices + exclusions[0].notices
    return image, notices


def clip_hot_pixels(image: Image) -> tuple[Image, list[str]]:
    """Clip the hot pixels of each channel to the range of its other pixels. Return notices too."""
    sample = image.sample_pixels(SAMPLE_PIXEL_COUNT).astype(float)
    lower, upper = np.quantile(sample, [MAX_HOT_PIXEL_FRACTION, 1 - MAX_HOT_PIXEL_FRACTION], axis=0)
    minima, maxima = image.channel_range
    if (maxima - minima < MIN_HOT_PIXEL_GAP * (upper - lower)).all():
        return image, []  # This rules out most images without a histogram of each channel.
    exclusions = _find_artifacts_by_channel(image, 2)
    count = max(exclusion.hot_pixel_count for exclusion in exclusions)
    if count == 0:
        return image, []
    bounds = []
    for exclusion, minimum, maximum in zip(exclusions, minima, maxima, strict=True):
        if exclusion.hot_pixel_count:
            bounds.append((exclusion.histogram.lows[0], exclusion.histogram.highs[-1]))
        else:
            bounds.append((minimum, maximum))
    lows, highs = np.array(bounds, image.data.dtype).T
    notices = replace(exclusions[0], padding=None, hot_pixel_count=count).notices
    return image.with_data(np.clip(image.data, lows, highs)), notices


def _find_artifacts_by_channel(image: Image, classes: int) -> list[ArtifactExclusion]:
    return [
        find_artifacts(image.with_data(image.data[..., channel]), classes)
        for channel in range(image.channel_count)
    ]


def _remove_hot_pixels(image: Image, histogram: Histogram) -> Histogram:
    """Return the `histogram` of `image` without rare, isolated values beyond a large gap."""
    if histogram.total < MIN_ARTIFACT_PIXEL_COUNT or len(histogram) < 2:
        return histogram
    lows = histogram.lows
    highs = histogram.highs
    lower_limits, upper_limits = _list_hot_pixel_limits(histogram)
    high = _select_isolating_limit(image, upper_limits, np.greater, default=highs[-1])
    low = _select_isolating_limit(image, lower_limits, np.less, default=lows[0])
    if (low, high) == (lows[0], highs[-1]):
        return histogram
    remainder = histogram[(lows >= low) & (highs <= high)]
    is_exact = (remainder.lows == remainder.highs).all()
    return remainder if is_exact else compute_histogram_in_range(image, low, high)


def _list_hot_pixel_limits(histogram: Histogram) -> tuple[np.ndarray, np.ndarray]:
    """Return the values next to a large gap in the lower and in the upper tail, innermost first."""
    tail_count = max(MAX_HOT_PIXEL_FRACTION * histogram.total, 1)
    first, last = np.searchsorted(
        np.cumsum(histogram.counts), [tail_count + 0.5, histogram.total - tail_count - 0.5]
    )
    gaps = histogram.lows[1:] - histogram.highs[:-1]

    upper_limits = histogram.highs[last:-1]
    spans_below = upper_limits - histogram.lows[first]
    is_upper_gap = (gaps[last:] > MIN_HOT_PIXEL_GAP * spans_below) & (spans_below > 0)

    lower_limits = histogram.lows[1 : first + 1]
    spans_above = histogram.highs[last] - lower_limits
    is_lower_gap = (gaps[:first] > MIN_HOT_PIXEL_GAP * spans_above) & (spans_above > 0)
    return lower_limits[is_lower_gap][::-1], upper_limits[is_upper_gap]


def _select_isolating_limit(
    image: Image, limits: np.ndarray, is_beyond: np.ufunc, default: float
) -> float:
    """Return the first of at most four `limits` whose outliers are isolated, or else `default`."""
    for limit in limits[:4]:
        if _are_outliers_isolated(image, limit, is_beyond):
            return limit
    return default


def _are_outliers_isolated(image: Image, limit: float, is_beyond: np.ufunc) -> bool:
    """Return whether at least 90% of the pixels beyond `limit` have no face neighbor beyond it."""

    def classify_outliers(chunk: Image) -> np.ndarray:
        is_outlier = is_beyond(chunk.gray, chunk.data.dtype.type(limit))
        if chunk.valid is not None:
            is_outlier &= chunk.valid
        classes = is_outlier.astype(np.uint8)
        coordinates = np.array(np.unravel_index(np.flatnonzero(is_outlier), chunk.shape_zyx))
        for axis in range(3):
            pixels = coordinates[:, coordinates[axis] > 0]
            predecessors = pixels - np.eye(3, dtype=int)[:, [axis]]
            is_pair = is_outlier[*predecessors]
            classes[*pixels[:, is_pair]] = _CLUSTERED_OUTLIER
            classes[*predecessors[:, is_pair]] = _CLUSTERED_OUTLIER
        return classes

    class_image = image.with_data(image.map_chunks(classify_outliers, np.uint8, (1, 1, 1)))
    histogram = compute_histogram(class_image)
    clustered_count = histogram.counts[histogram.lows == _CLUSTERED_OUTLIER].sum()
    return clustered_count <= 0.1 * histogram.counts[histogram.lows > 0].sum()
