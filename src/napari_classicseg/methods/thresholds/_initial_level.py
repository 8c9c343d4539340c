"""Initial values of the manual thresholds in a dock, derived from Otsu's threshold."""

from collections.abc import Mapping
from typing import Any

from ...core.image import Image
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.intensity import Gray, compute_intensities
from ...numerics.histograms.otsu import compute_otsu_threshold


def compute_initial_thresholds(image: Image, settings: Mapping[str, Any]) -> dict[str, float]:
    """Return initial values for the settings `level`, `low`, `high` and `fraction`.

    `level` is Otsu's threshold. `low` and `high` are that threshold and the median of the object
    pixels, in ascending order. `fraction` is the fraction of object pixels.
    """
    histogram = _compute_settings_histogram(image, settings)
    threshold = compute_otsu_threshold(histogram)
    is_object_bin = (histogram.lows >= threshold) == (settings["objects"] == "bright")
    object_median = threshold
    if is_object_bin.any():
        object_median = histogram[is_object_bin].compute_quantile(0.5)
    low, high = sorted([threshold, object_median])
    fraction = round(float(histogram.counts[is_object_bin].sum() / histogram.total), 3)
    return {"level": threshold, "low": low, "high": high, "fraction": fraction}


def compute_initial_band(image: Image, settings: Mapping[str, Any]) -> dict[str, float]:
    """Return `low` and `high` for the band from Otsu's threshold to the maximum value."""
    histogram = _compute_settings_histogram(image, settings)
    low, high = sorted([compute_otsu_threshold(histogram), float(histogram.highs[-1])])
    return {"low": low, "high": high}


def _compute_settings_histogram(image: Image, settings: Mapping[str, Any]) -> Histogram:
    """Return the histogram of `image` after the preprocessing that `settings` specify."""
    gray = Gray(settings.get("channel"), settings["blur"], settings["background"])
    return compute_intensities(image, gray, settings.get("objects", "bright")).histogram
