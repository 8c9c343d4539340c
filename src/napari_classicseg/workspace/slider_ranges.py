"""The values that a setting's slider offers on one image."""

from dataclasses import dataclass

import numpy as np

from ..core.image import Image
from ..core.settings import Role, Setting
from ..numerics.histograms.intensity import Gray, compute_intensities

TICK_COUNT = 256
SAMPLE_PIXEL_COUNT = 1 << 16  #: The intensity range of a lazy image is that of this many pixels.


@dataclass(frozen=True)
class SliderRanges:
    """The properties of an image that determine the ranges of the sliders."""

    min_intensity: float = 0.0
    max_intensity: float = 255.0
    is_integer: bool = True  #: Whether all intensities are integers.
    min_spacing: float = 1.0  #: In `unit`.
    max_axis_length: float = 512.0  #: In pixels.
    ndim: int = 2
    unit: str = "px"

    def compute_ticks(self, setting: Setting) -> np.ndarray:
        """Return the ascending values that the slider of `setting` steps through."""
        intensity_range = self.max_intensity - self.min_intensity
        fractions = np.linspace(0, 1, TICK_COUNT)
        if setting.role is Role.LEVEL:
            values = self.min_intensity + intensity_range * fractions
            return np.unique(values.round() if self.is_integer else values)
        if setting.role is Role.CONTRAST:
            values = intensity_range * fractions**2
        elif setting.role in (Role.LENGTH, Role.SIZE):
            values = self._compute_length_ticks(setting)
        else:
            values = _compute_unitless_ticks(setting)
        rounded = [
            round(value) if setting.type is int else float(f"{value:.3g}") for value in values
        ]
        return np.unique([value for value in rounded if value in setting.range])

    def _compute_length_ticks(self, setting: Setting) -> np.ndarray:
        """Return 0 and a geometric series from half a pixel to half of the image."""
        max_length = max(self.max_axis_length / 2, 2)
        lengths = self.min_spacing * np.geomspace(0.5, max_length, TICK_COUNT)
        exponent = self.ndim if setting.role is Role.SIZE else 1
        values = np.append(0, lengths**exponent)
        if setting.range.low < 0:  # Such as a margin, which can also shrink a region.
            values = np.append(values, -values)
        return values

    def format_unit_suffix(self, setting: Setting) -> str:
        """Return a suffix such as " (µm²)" for a length or a size, or else ""."""
        superscripts = {Role.LENGTH: "", Role.SIZE: "²³"[self.ndim - 2]}
        if setting.role not in superscripts:
            return ""
        return f" ({self.unit}{superscripts[setting.role]})"


def _compute_unitless_ticks(setting: Setting) -> np.ndarray:
    """Return a linear series for a narrow range, or else 0 and a geometric series."""
    bounds = setting.range
    is_integer = setting.type is int
    max_linear_range = 32 if is_integer else 10
    if bounds.high - bounds.low <= max_linear_range:
        return np.linspace(bounds.low, bounds.high, 201)
    min_value = max(bounds.low, 1 if is_integer else 0.01)
    max_value = min(bounds.high, 5000 if is_integer else 20)
    return np.append(0, np.geomspace(min_value, max_value, TICK_COUNT))


def compute_slider_ranges(image: Image, unit: str) -> SliderRanges:
    """Measure `image`, excluding hot pixels, which would compress the useful intensity range."""
    sample = image.subsample(SAMPLE_PIXEL_COUNT) if image.is_lazy else image
    histogram = compute_intensities(sample, Gray()).histogram
    return SliderRanges(
        min_intensity=float(histogram.lows[0]),
        max_intensity=float(histogram.highs[-1]),
        is_integer=histogram.is_integer,
        min_spacing=image.min_spacing,
        max_axis_length=max(image.shape_zyx),
        ndim=image.ndim,
        unit=unit,
    )
