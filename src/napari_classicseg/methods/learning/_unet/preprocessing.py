"""The network's input: an image resampled to a grid of blocks, with normalized intensities.

The size of a block is chosen so that a typical object has the same radius in blocks in every
image. `block_size` is in units of the image's finest spacing, and need not be an integer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....core.arrays import Window
from ....core.image import Image
from ....numerics.filters.normalization import ValueScale
from ....numerics.noise import estimate_noise_std
from .network import FLIP_AXES, resize_planes

#: By the number of dimensions. Smaller blocks would make the prediction too slow.
MIN_BLOCK_SIZE = {2: 2 / 3, 3: 1.0}
#: By the number of dimensions. Two cores predict about this many million blocks in a second, so
#: this is the budget of blocks for each pixel, over all flips.
MAX_BLOCKS_PER_PIXEL = {2: 2.5, 3: 1.5}
INPUT_RANGE = 4  # The width of the normalized intensity range, without the tails.
TAIL_FRACTION = 0.005  # The fraction of pixels at each end of the histogram that sets no scale.
#: Training adds noise up to this standard deviation, so every network tolerates it.
AUGMENTATION_NOISE_STD = 0.15
#: A network tolerates this many times the noise of its training images.
NOISE_TOLERANCE_FACTOR = 1.5


class NetworkInput(NamedTuple):
    """An image with the resampling and the normalization that turn it into the network's input."""

    image: Image
    block_size: float
    scale: ValueScale
    noise_stds: np.ndarray  #: Of each channel, after normalization.

    @property
    def full_window(self) -> Window:
        return tuple(slice(0, length) for length in self.image.shape_zyx)

    @property
    def block_shape(self) -> np.ndarray:
        """The (z, y, x) sides of a block in pixels. Thick slices are never upsampled."""
        min_block_size = MIN_BLOCK_SIZE[self.image.ndim]
        spacing = np.array(self.image.relative_spacing)
        is_thick = spacing > 1 / min_block_size
        return np.maximum(self.block_size / spacing, np.where(is_thick, 1, min_block_size))

    @property
    def relative_spacing(self) -> tuple[float, float, float]:
        """The (z, y, x) sides of a block in units of `block_size`."""
        z, y, x = (self.block_shape * self.image.relative_spacing / self.block_size).tolist()
        return z, y, x

    @property
    def pixels_per_block(self) -> float:
        return float(self.block_shape[-self.image.ndim :].prod())

    @property
    def flip_count(self) -> int:
        """The number of mirror images that can be predicted within `MAX_BLOCKS_PER_PIXEL`."""
        affordable_count = int(MAX_BLOCKS_PER_PIXEL[self.image.ndim] * self.pixels_per_block)
        return min(max(affordable_count, 1), len(FLIP_AXES))

    def get_block_counts(self, window: Window) -> list[int]:
        """Return the (z, y, x) shape of a `window` of pixels after resampling."""
        return [
            max(round((axis_slice.stop - axis_slice.start) / size), 1)
            for axis_slice, size in zip(window, self.block_shape, strict=True)
        ]

    def extract_planes(self, window: Window) -> np.ndarray:
        """Return the normalized and resampled (channel, z, y, x) input for a `window` of pixels."""
        planes = self.scale.apply(self.image.crop(window))
        planes.clip(-2 * INPUT_RANGE, 2 * INPUT_RANGE, out=planes)
        return resize_planes(planes, self.get_block_counts(window))


def create_network_input(
    image: Image, block_size: float, trained_noise_stds: Sequence[float] | None
) -> NetworkInput:
    """Normalize each channel separately, so that exposure and bit depth do not matter.

    The gain is limited so that the noise stays near `trained_noise_stds`. Otherwise the noise of a
    blank field would be amplified until it resembles objects.
    """
    sample = image.sample_pixels(1 << 16).astype(float)
    quantiles = [TAIL_FRACTION, 0.5, 1 - TAIL_FRACTION]
    lows, medians, highs = np.quantile(sample, quantiles, axis=0, method="nearest")
    minima, maxima = image.channel_range
    spans = np.where(highs > lows, highs - lows, maxima.astype(float) - minima) / INPUT_RANGE
    channels = (image.with_data(image.data[..., index]) for index in range(image.channel_count))
    noise_stds = np.array([estimate_noise_std(channel) for channel in channels])
    if trained_noise_stds is not None:
        tolerated_stds = np.multiply(trained_noise_stds, NOISE_TOLERANCE_FACTOR)
        spans = np.maximum(spans, noise_stds / np.maximum(tolerated_stds, AUGMENTATION_NOISE_STD))
    spans[spans == 0] = 1
    return NetworkInput(
        image=image,
        block_size=max(block_size, MIN_BLOCK_SIZE[image.ndim]),
        scale=ValueScale(medians, spans),
        noise_stds=noise_stds / spans,
    )
