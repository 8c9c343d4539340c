"""A canonical orientation that is common to all flips and transposes of an image.

A method that places a grid or sweeps in raster order runs in this orientation, so that its result
does not depend on how the image was stored.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.image import Image

MOMENT_TOLERANCE = 1e-9  # A smaller normalized moment is a rounding error of a symmetric image.


class Orientation(NamedTuple):
    """A flip of some of the axes (z, y, x), followed by a permutation of all three."""

    flipped_axes: tuple[int, ...]
    axis_order: tuple[int, ...]

    def apply(self, image: Image) -> Image:
        """Return `image` with its data, mask and spacing in this orientation."""
        valid = None if image.valid is None else self._flip_and_transpose(image.valid)
        spacing = tuple(image.relative_spacing[axis] for axis in self.axis_order)
        data = self._flip_and_transpose(image.data)
        return replace(image, data=data, valid=valid, relative_spacing=spacing)

    def undo(self, array: np.ndarray) -> np.ndarray:
        """Return a (z, y, x) `array` in this orientation on the axes of the original image."""
        transposed = array.transpose(np.argsort(self.axis_order))
        return np.ascontiguousarray(np.flip(transposed, self.flipped_axes))

    def _flip_and_transpose(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, self.flipped_axes).transpose(*self.axis_order, *range(3, array.ndim))


def compute_canonical_orientation(image: Image) -> Orientation:
    """Return the orientation that sorts the axes by length and points each to its brighter end.

    Axes of equal length are sorted by their spacing, and then by their intensity moment.
    """
    moments = _compute_first_moments(image)
    rounded_magnitudes = np.round(np.abs(moments) / MOMENT_TOLERANCE)
    # The last key is the primary one.
    sort_keys = np.array((rounded_magnitudes, image.relative_spacing, image.shape_zyx))
    flipped_axes = np.flatnonzero(np.less(moments, -MOMENT_TOLERANCE))
    return Orientation(tuple(flipped_axes.tolist()), tuple(np.lexsort(sort_keys).tolist()))


def _compute_first_moments(image: Image) -> list[float]:
    """Return the normalized intensity moment about the center of each of the axes (z, y, x)."""
    values = np.subtract(image.gray, image.values()[0, 0], dtype=float)
    if image.valid is not None:
        values[~image.valid] = 0
    mean = values.sum() / image.valid_count
    value_span = np.ptp(image.channel_range) or 1
    moments = []
    for length, other_axes in zip(image.shape_zyx, ((1, 2), (0, 2), (0, 1)), strict=True):
        valid_counts = np.count_nonzero(image.get_valid_mask(), other_axes)
        profile = values.sum(other_axes) - mean * valid_counts
        moment = profile @ (np.arange(length) - (length - 1) / 2)
        moments.append(moment / (length * image.valid_count * value_span))
    return moments
