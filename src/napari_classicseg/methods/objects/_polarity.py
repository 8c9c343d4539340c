"""Estimation of whether fine structures are brighter or darker than their surroundings."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ...core.image import Image, cache_on_image
from ...numerics.histograms.intensity import Channel, Gray, compute_intensities, resolve_channel
from ._field_of_view import exclude_black_surround, has_aperture
from ._preprocessing import normalize_channel


@dataclass(frozen=True)
class PolarityParameters:
    """Tuning constants of the polarity estimate."""

    #: Pixels between the points of each 5 x 5 grid on which the surroundings are sampled.
    surround_strides: tuple[int, ...] = (4, 8)
    #: Magnitude of the detail skewness above which it decides. The skewness of 13 fluorescence
    #: images was above 0.22, and that of 8 retinas below 0.06.
    min_decisive_skewness: float = 0.15
    #: Fraction of the intensity range. The median of an illuminated scene is higher.
    min_illuminated_median: float = 0.2


PARAMETERS = PolarityParameters()


class PolarityEstimate(NamedTuple):
    """A value for the setting `objects`, and whether the image clearly supports it."""

    objects: Literal["bright", "dark"]
    is_confident: bool


@cache_on_image
def estimate_polarity(image: Image, channel: Channel) -> PolarityEstimate:
    """Decide by the skewness of the details or, if that is near 0, by the kind of image."""
    is_framed = has_aperture(image, channel)
    # The edge of an aperture would count as a bright detail.
    field = exclude_black_surround(image, channel) if is_framed else image
    skewness = _compute_detail_skewness(field, channel)
    if abs(skewness) > PARAMETERS.min_decisive_skewness:
        return PolarityEstimate("bright" if skewness > 0 else "dark", is_confident=True)
    is_stain = isinstance(resolve_channel(image, channel), str)
    if is_stain:
        return PolarityEstimate("bright", is_confident=False)
    # Reflections can cancel the skewness of dark vessels, but illuminated objects absorb light.
    if is_framed:
        return PolarityEstimate("dark", is_confident=True)
    histogram = compute_intensities(image, Gray(channel)).histogram
    median_contrast = histogram.compute_quantile(0.5) - histogram.lows[0]
    is_illuminated = median_contrast > PARAMETERS.min_illuminated_median * histogram.span
    objects: Literal["bright", "dark"] = "dark" if image.rgb and is_illuminated else "bright"
    return PolarityEstimate(objects, is_confident=False)


def has_dark_details(image: Image, channel: Channel) -> bool:
    return _compute_detail_skewness(image, channel) < -PARAMETERS.min_decisive_skewness


def _compute_detail_skewness(image: Image, channel: Channel) -> float:
    """Return a value from -1, if all details are dark, to 1, if all are bright.

    A detail is the difference from the median of the surroundings, which unlike their mean does not
    respond to an edge.
    """
    signal = normalize_channel(image, channel, "bright")
    centers = signal.sample_coordinates[::2]
    center_values = _compute_local_medians(signal.image, centers, radius=1, stride=1)
    surround_values = [
        _compute_local_medians(signal.image, centers, radius=2, stride=stride)
        for stride in PARAMETERS.surround_strides
    ]
    details = center_values - np.array(surround_values, float)
    return float(details.sum() / (np.abs(details).sum() or 1))


def _compute_local_medians(
    image: Image, centers: np.ndarray, radius: int, stride: int
) -> np.ndarray:
    """Return the median of an in-plane grid around each row of (z, y, x) in `centers`.

    The grid has `2 * radius + 1` points per side, `stride` pixels apart. An invalid pixel is
    replaced by the center's value.
    """
    _, height, width = image.shape_zyx
    z, y, x = centers.T[..., None]
    grid_range = slice(-radius, radius + 1)
    offsets_y, offsets_x = stride * np.mgrid[grid_range, grid_range].reshape(2, -1)
    indices = (z, (y + offsets_y).clip(0, height - 1), (x + offsets_x).clip(0, width - 1))
    values = image.gray[indices]
    if image.valid is not None:
        values = np.where(image.valid[indices], values, image.gray[z, y, x])
    return np.sort(values)[:, len(offsets_y) // 2]
