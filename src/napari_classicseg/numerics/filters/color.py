"""Normalization of channels, and conversion to the color spaces L*a*b* and L*u*v*."""

from typing import Literal, NamedTuple

import numpy as np

from ...core.image import Image, cache_on_image
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_tiles
from ...core.tiling import get_row_tile_shape
from .normalization import (
    SCALE_SAMPLE_PIXEL_COUNT,
    ValueScale,
    estimate_value_scale,
    normalize_channels,
)
from .separable_filters import apply_gaussian_parallel

ColorSpace = Literal["raw", "lab", "luv"]
#: Channels whose ranges differ by more than this factor are assumed to have different units.
MAX_COMMON_SPAN_RATIO = 8
_RGB_TO_XYZ = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ],
    np.float32,
)
_WHITE_POINT = _RGB_TO_XYZ.sum(1)


def _fit_power_polynomial(exponent: float) -> tuple[np.float32, ...]:
    """Return a quintic that approximates `x ** exponent` on 0.3..1. Unlike `pow`, it vectorizes."""
    x = np.linspace(0.29, 1.02, 64)
    return tuple(np.polyfit(x, x**exponent, 5).astype(np.float32))


_POWER_FOUR_FIFTHS = _fit_power_polynomial(0.8)
_POWER_FOUR_THIRDS = _fit_power_polynomial(4 / 3)


class ColorTransform(NamedTuple):
    """Maps the channels of an image to a space in which the lightness has a range of about 1.

    Each channel becomes `(value - low) / span`, and RGB is then converted to `space`.
    """

    lows: tuple[float, ...]
    spans: tuple[float, ...]
    space: ColorSpace = "raw"

    @classmethod
    def from_stored(cls, stored: list[list[float]], space: ColorSpace = "raw") -> ColorTransform:
        """Restore a transform from the `[lows, spans]` in a stored model."""
        lows, spans = stored
        return cls(tuple(map(float, lows)), tuple(map(float, spans)), space)

    def apply(self, image: Image) -> np.ndarray:
        """Return the transformed pixels as float32, with the axes (channel, z, y, x)."""
        planes = normalize_channels(image, self.lows, self.spans)
        if self.space != "raw":
            _convert_srgb(*planes.reshape(3, -1), self.space == "luv")
        return planes

    def apply_parallel(self, image: Image, sigma: float = 0.0) -> np.ndarray:
        """Run `apply` on all cores, then blur by `sigma`, which is an internal length."""
        planes = np.empty((image.channel_count, *image.shape_zyx), np.float32)
        map_tiles(lambda window: self.apply(image.crop(window)), planes, get_row_tile_shape(image))
        if sigma:
            sigmas = image.to_pixels_per_axis(sigma)
            for plane in planes:
                plane[:] = apply_gaussian_parallel(plane, sigmas, image.valid)
        return planes

    @property
    def unit(self) -> float:
        """The original difference that maps to 1: the span of the widest channel, or 100 in L*."""
        return max(self.spans) if self.space == "raw" else 100.0

    @property
    def has_per_channel_scale(self) -> bool:
        return len(set(self.spans)) > 1


@cache_on_image
def fit_color_transform(image: Image, space: ColorSpace = "raw") -> ColorTransform:
    """Estimate the transform from the values of `image`. `space` is ignored unless it is RGB."""
    scale = estimate_value_scale(image)
    if space == "raw" or not image.rgb:
        return _fit_raw_transform(image, scale)
    # Color conversion needs the true black and white, unless those are extreme outliers.
    black = image.channel_range[0].min()
    white = image.channel_range[1].max()
    if 0 < white - black < 4 * scale.span:
        scale = ValueScale(float(black), float(white - black))
    return ColorTransform((scale.low,) * 3, (scale.span,) * 3, space)


def _fit_raw_transform(image: Image, common_scale: ValueScale) -> ColorTransform:
    """Use `common_scale` for all channels, unless their offsets or spans are very different."""
    channel_count = image.channel_count
    sample = image.sample_pixels(SCALE_SAMPLE_PIXEL_COUNT).astype(float)
    lows, highs = np.quantile(sample, [0.001, 0.999], axis=0, method="nearest")
    spans = highs - lows
    nonzero_spans = spans[spans > 0]
    if len(nonzero_spans) > 1:
        max_common_span = MAX_COMMON_SPAN_RATIO * nonzero_spans.min()
        if common_scale.span > max_common_span:
            if spans.max() > max_common_span:
                spans = np.where(spans > 0, spans, spans.max())
            else:  # Only the offsets differ.
                spans = np.full(channel_count, spans.max())
            return ColorTransform(tuple(lows.tolist()), tuple(spans.tolist()))
    return ColorTransform((common_scale.low,) * channel_count, (common_scale.span,) * channel_count)


@inline_kernel
def _evaluate_polynomial(c: tuple[np.float32, ...], x: np.float32) -> np.float32:
    """Evaluate a quintic whose coefficients `c` start with the highest power."""
    return ((((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]) * x + c[5]


@inline_kernel
def _decode_srgb(value: np.float32) -> np.float32:
    """Convert an sRGB component, clipped to 0..1, to linear light."""
    value = min(max(value, np.float32(0)), np.float32(1))
    base = (value + np.float32(0.055)) * np.float32(1 / 1.055)
    power = base * base * _evaluate_polynomial(_POWER_FOUR_FIFTHS, np.sqrt(base))  # base ** 2.4
    return power if value > np.float32(0.04045) else value * np.float32(1 / 12.92)


@inline_kernel
def _apply_lightness_curve(value: np.float32) -> np.float32:
    """Apply the nonlinearity of CIELAB: a cube root, with a linear segment near 0."""
    cube_root = _evaluate_polynomial(_POWER_FOUR_THIRDS, np.sqrt(np.sqrt(value)))
    return (
        cube_root
        if value > np.float32(0.008856)
        else np.float32(7.787) * value + np.float32(16 / 116)
    )


@kernel
def _convert_srgb(red: np.ndarray, green: np.ndarray, blue: np.ndarray, is_luv: bool) -> None:
    """Convert three flat sRGB planes in place to L*a*b* or L*u*v*, divided by 100."""
    matrix = _RGB_TO_XYZ
    white = _WHITE_POINT
    white_factor = np.float32(1) / (white[0] + np.float32(15) * white[1] + np.float32(3) * white[2])
    for i in range(len(red)):
        r = _decode_srgb(red[i])
        g = _decode_srgb(green[i])
        b = _decode_srgb(blue[i])
        x = matrix[0, 0] * r + matrix[0, 1] * g + matrix[0, 2] * b
        y = matrix[1, 0] * r + matrix[1, 1] * g + matrix[1, 2] * b
        z = matrix[2, 0] * r + matrix[2, 1] * g + matrix[2, 2] * b
        f_y = _apply_lightness_curve(y)
        lightness = np.float32(1.16) * f_y - np.float32(0.16)
        red[i] = lightness
        if is_luv:
            factor = np.float32(1) / (
                x + np.float32(15) * y + np.float32(3) * z + np.float32(1e-12)
            )
            green[i] = np.float32(52) * lightness * (x * factor - white[0] * white_factor)
            blue[i] = np.float32(117) * lightness * (y * factor - white[1] * white_factor)
        else:
            f_x = _apply_lightness_curve(x * (np.float32(1) / white[0]))
            green[i] = np.float32(5) * (f_x - f_y)
            f_z = _apply_lightness_curve(z * (np.float32(1) / white[2]))
            blue[i] = np.float32(2) * (f_y - f_z)
