"""The intensity range of an image. Defaults are relative to it, never to the dtype."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.image import Image, cache_on_image
from ...core.jit import kernel

SCALE_SAMPLE_PIXEL_COUNT = 1 << 14


class ValueScale(NamedTuple):
    """The map `(value - low) / span`, which takes most of an image's values to 0..1."""

    low: Any  #: A float, or an array with one value for each channel. The same holds for `span`.
    span: Any

    def apply(self, image: Image) -> np.ndarray:
        """Apply `normalize_channels` with this scale."""
        return normalize_channels(image, self.low, self.span)


def normalize_channels(image: Image, low: ArrayLike, span: ArrayLike) -> np.ndarray:
    """Return `(value - low) / span` as float32 (channel, z, y, x), with 0 at invalid pixels.

    `low` and `span` are scalars, or have one value for each channel.
    """
    planes = np.empty((image.channel_count, image.size), np.float32)
    lows = np.full(image.channel_count, low, float)
    spans = np.full(image.channel_count, span, float)
    _rescale_channels(image.data.reshape(-1), lows, 1 / spans, planes)
    if image.valid is not None:
        np.copyto(planes, 0, where=~image.valid.reshape(-1))
    return planes.reshape(-1, *image.shape_zyx)


@cache_on_image
def estimate_value_scale(image: Image) -> ValueScale:
    """Return the range between the 0.1% and 99.9% quantiles of all channels together.

    If those are equal, return the full range. The span of a constant image is 1.
    """
    # Sorting first makes the quantiles faster.
    sample = np.sort(image.sample_pixels(SCALE_SAMPLE_PIXEL_COUNT).astype(float), axis=None)
    low, high = np.quantile(sample, [0.001, 0.999], method="nearest")
    if low == high:
        low = image.channel_range[0].min()
        high = image.channel_range[1].max()
    return ValueScale(float(low), float(high - low) or 1.0)


@kernel
def _rescale_channels(
    values: np.ndarray, lows: np.ndarray, factors: np.ndarray, planes: np.ndarray
) -> None:
    """Write `(value - low) * factor` of the interleaved `values` to (channel, pixel) `planes`."""
    channel_count = len(planes)
    for channel in range(channel_count):
        plane = planes[channel]
        source = values[channel:]
        low = lows[channel]
        factor = factors[channel]
        if channel_count == 1:  # A loop with a constant stride vectorizes.
            for i in range(len(plane)):
                plane[i] = (source[i] - low) * factor
        elif channel_count == 3:
            for i in range(len(plane)):
                plane[i] = (source[3 * i] - low) * factor
        else:
            for i in range(len(plane)):
                plane[i] = (source[channel_count * i] - low) * factor
