"""Detection of an automatic threshold that lies within the background noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.image import Image
from ...core.notices import QualityWarning
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.intensity import Gray, select_channel
from ...numerics.histograms.padding import MIN_ARTIFACT_PIXEL_COUNT, MIN_EXPLAINED_VARIANCE
from ...numerics.noise import IQR_TO_STD, compute_blur_noise_gain, estimate_noise_std


@dataclass(frozen=True)
class NoiseCheckParameters:
    """Tuning constants of the check. The "bulk" is the interquartile range of the values."""

    #: Bulk standard deviations from the median, up to which a threshold is inside the noise.
    max_threshold_distance: int = 3
    #: Bulk standard deviations from the median, up to which it only bisects the noise.
    max_bisecting_distance: float = 0.5
    #: Ratio of the bulk's standard deviation to the pixel noise, up to which the bulk is noise.
    max_noise_ratio: float = 1.5
    #: The same ratio, up to which the bulk contains no objects that a threshold in it could find.
    max_pure_noise_ratio: float = 1.1
    #: Noise standard deviations added to the expected maximum: photon counts have a longer tail.
    tail_margin: float = 1.5
    #: Noise standard deviations. If objects exceed the noise bound by less, it cuts through them.
    min_object_margin: int = 2


PARAMETERS = NoiseCheckParameters()


class NoiseFit(NamedTuple):
    """The noise that makes up most of an image's values, and a threshold that lies within it."""

    threshold: float
    median: float
    std: float
    is_bisected: bool  #: The threshold selects nothing but one half of the noise.

    def create_warning(self) -> QualityWarning:
        """Return the warning for a result that retains this threshold."""
        return QualityWarning(
            f"The level {self.threshold:.4g} lies inside the noise, so the image may be blank or "
            "its objects rare or faint. For rare objects, drag the level beyond the histogram's "
            "peak; for faint ones, raise `blur`."
        )


def detect_threshold_in_noise(
    image: Image, gray: Gray, histogram: Histogram, thresholds: Sequence[float]
) -> NoiseFit | None:
    """Return the noise if it makes up most of `histogram` and contains a threshold, or None.

    `image` is the original, and `histogram` describes it after the preprocessing in `gray`.
    """
    if histogram.total < MIN_ARTIFACT_PIXEL_COUNT or not thresholds:
        return None
    lower_quartile, median, upper_quartile = map(histogram.compute_quantile, (0.25, 0.5, 0.75))
    threshold = min(thresholds, key=lambda candidate: abs(candidate - median))
    distance = abs(threshold - median)
    lattice_step = histogram.lattice_step
    bulk_std = max((upper_quartile - lower_quartile) * IQR_TO_STD, lattice_step / 2)
    # These two tests reject most images without reading their pixels.
    if distance > PARAMETERS.max_threshold_distance * bulk_std:
        return None
    if compute_separability(histogram, threshold) > MIN_EXPLAINED_VARIANCE:
        return None

    blur_sigmas = image.to_pixels_per_axis(image.to_internal_length(gray.blur))
    raw_noise_std = estimate_noise_std(select_channel(image, gray.channel))
    noise_std = raw_noise_std * compute_blur_noise_gain(image, blur_sigmas)
    if bulk_std > PARAMETERS.max_noise_ratio * noise_std:
        return None
    # The quartiles of integers are rounded, which adds up to one step to their distance.
    min_bulk_std = bulk_std - lattice_step * IQR_TO_STD
    is_pure_noise = min_bulk_std <= PARAMETERS.max_pure_noise_ratio * noise_std
    is_central = distance <= PARAMETERS.max_bisecting_distance * bulk_std + lattice_step
    return NoiseFit(threshold, median, max(bulk_std, noise_std), is_pure_noise and is_central)


def compute_noise_bound(histogram: Histogram, noise_std: float) -> float:
    """Return a distance from the mean that noise is not expected to reach in any pixel."""
    # The maximum of n standard normal values is near sqrt(2 ln n).
    return (math.sqrt(2 * math.log(histogram.total)) + PARAMETERS.tail_margin) * noise_std


def compute_threshold_beyond_noise(
    noise: NoiseFit, histogram: Histogram, objects: str
) -> tuple[float, str]:
    """Return a threshold that noise alone does not reach, and the notice that reports it.

    The threshold lies at half the contrast of any objects, if that is beyond the noise.
    """
    polarity = 1 if objects == "bright" else -1
    noise_bound = compute_noise_bound(histogram, noise.std)
    outliers = histogram[polarity * (histogram.values - noise.median) > noise_bound]
    object_contrast = abs(outliers.compute_quantile(0.5) - noise.median) if len(outliers) else 0.0
    notice = "Otsu's level lay inside the noise, so a level beyond the noise was used."
    if object_contrast < noise_bound + PARAMETERS.min_object_margin * noise.std:
        notice = QualityWarning(
            f"{notice} The image may be blank. If its objects are faint, raise `blur`."
        )
    threshold = noise.median + polarity * max(noise_bound, object_contrast / 2)
    if histogram.is_integer:
        threshold = float(math.ceil(threshold))
    return threshold, notice


def compute_separability(histogram: Histogram, threshold: float) -> float:
    """Return the between-class variance over the total variance; 1 if a class is empty."""
    probabilities = histogram.counts / histogram.total
    values = (histogram.values - histogram.lows[0]) / (histogram.span or 1)
    values -= np.sum(probabilities * values)
    is_above = histogram.values >= threshold
    variance = np.sum(probabilities * values**2)
    denominator = probabilities[is_above].sum() * probabilities[~is_above].sum() * variance
    if not denominator:
        return 1.0
    return float(np.sum(probabilities[is_above] * values[is_above]) ** 2 / denominator)
