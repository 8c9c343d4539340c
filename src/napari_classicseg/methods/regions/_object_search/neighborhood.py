"""The downsampled surroundings of a seed, at a cost that is proportional to the block count."""

import math
from dataclasses import dataclass

import numpy as np

from ....core.arrays import Window
from ....core.image import Image
from ....numerics.filters.normalization import ValueScale
from ....numerics.filters.resample import downsample_mean
from ....numerics.filters.separable_filters import apply_gaussian
from .._coordinates import GridIndex, select_in_bounds, to_window_coordinates
from .parameters import PARAMETERS


@dataclass(frozen=True)
class SeedNeighborhood:
    """A window around a seed, downsampled to approximately isotropic blocks and blurred."""

    block_size: int  #: The nominal side of a block, in units of `min_spacing`.
    extents: np.ndarray  #: The argument of `extract_neighborhood`.
    window: Window  #: In pixels.
    block_shape: tuple[int, ...]  #: The actual sides of a block, in pixels.
    block_spacing: np.ndarray  #: The same in units of `block_size`.
    seed_value: np.ndarray  #: The blurred value at the seed, by channel.
    differences: np.ndarray  #: Block values minus `seed_value`, of shape (channel, z, y, x).
    valid: np.ndarray | None  #: The mask of valid blocks, or None if all are valid.
    seed_block: GridIndex
    #: Of shape (3, 2): whether the image continues before and after the window on each axis.
    is_truncated: np.ndarray
    #: Of shape (3,): whether the image is so thin along each axis that objects extend beyond it.
    is_slab_axis: np.ndarray
    #: The unit vector in channel space from `seed_value` toward the mean of the surroundings.
    direction: np.ndarray
    #: The median difference between adjacent blocks, which measures noise and texture.
    median_gradient: float

    def to_pixel_window(self, block_window: Window) -> Window:
        """Convert a window of blocks to image pixels. The last block includes any remainder."""
        pixel_window = []
        for axis, block_slice in enumerate(block_window):
            origin = self.window[axis].start
            side = self.block_shape[axis]
            includes_last_block = block_slice.stop == self.differences.shape[1 + axis]
            stop = (
                self.window[axis].stop if includes_last_block else origin + block_slice.stop * side
            )
            pixel_window.append(slice(origin + block_slice.start * side, stop))
        return tuple(pixel_window)

    def to_block_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert pixel `coordinates` of shape (n, 3), omitting those outside the neighborhood."""
        blocks = to_window_coordinates(self.window, coordinates) // self.block_shape
        return select_in_bounds(blocks, self.differences.shape[1:])


def extract_neighborhood(
    image: Image, seed: GridIndex, block_size: int, extents: np.ndarray
) -> SeedNeighborhood:
    """Crop, downsample and blur `image` around `seed`.

    `block_size` is in units of `min_spacing`. `extents` has the shape (3, 2): the lengths before
    and after the seed on each axis, in units of `block_size`.
    """
    strides, samples_per_block = _choose_sampling(image, block_size)
    is_nonsingleton = np.array(image.shape_zyx) > 1
    block_shape = np.where(is_nonsingleton, np.multiply(strides, samples_per_block), 1)
    block_spacing = np.where(is_nonsingleton, block_shape * image.relative_spacing / block_size, 1)
    block_counts = np.maximum(np.ceil(extents / block_spacing[:, None]), 2).astype(int)
    seed_block_start = seed - block_shape // 2
    starts = np.maximum(seed_block_start - block_counts[:, 0] * block_shape, 0)
    stops = np.minimum(seed_block_start + (block_counts[:, 1] + 1) * block_shape, image.shape_zyx)

    # The sampling grid includes the seed, so at least one sample is valid.
    sample_starts = starts + (seed - starts) % strides
    sample = image.crop(tuple(map(slice, sample_starts, stops, strides, strict=True)))
    planes = subtract_reference(sample, image.data[seed].astype(float))
    if math.prod(samples_per_block) > 1:
        sample, planes = downsample_mean(sample, planes, samples_per_block)
    sigmas = (PARAMETERS.blur_sigma[image.ndim] / block_spacing).tolist()
    planes = np.array([apply_gaussian(plane, sigmas, sample.valid) for plane in planes])

    seed_block = tuple(((seed - starts) // block_shape).tolist())
    seed_offset = planes[:, *seed_block]
    differences = planes - seed_offset[:, None, None, None]
    direction, median_gradient = _estimate_direction_and_gradient(
        differences, sample.get_valid_mask(), seed_block, PARAMETERS.initial_radius[image.ndim]
    )
    return SeedNeighborhood(
        block_size=block_size,
        extents=extents,
        window=tuple(map(slice, starts.tolist(), stops.tolist(), strict=True)),
        block_shape=tuple(block_shape.tolist()),
        block_spacing=block_spacing,
        seed_value=image.data[seed] + seed_offset.astype(float),
        differences=differences,
        valid=sample.valid,
        seed_block=seed_block,
        is_truncated=np.column_stack([starts > 0, stops < image.shape_zyx]),
        is_slab_axis=_find_slab_axes(image.shape_zyx),
        direction=direction,
        median_gradient=median_gradient,
    )


def subtract_reference(image: Image, reference_value: np.ndarray) -> np.ndarray:
    """Return the differences as float32 of shape (channel, z, y, x), with 0 at invalid pixels."""
    return ValueScale(reference_value, 1.0).apply(image)


def compute_dissimilarity(differences: np.ndarray, direction: np.ndarray | None) -> np.ndarray:
    """Reduce `differences` of shape (channel, z, y, x) to one value a pixel.

    The result is the signed projection onto `direction` or, without one, the Euclidean norm.
    """
    if direction is not None:
        return np.einsum("c,czyx->zyx", direction.astype(np.float32), differences)
    if len(differences) == 1:
        return np.abs(differences[0])
    return np.sqrt((differences**2).sum(0))


def _choose_sampling(image: Image, block_size: int) -> tuple[list[int], list[int]]:
    """Return the pixel stride and the number of samples per block, for each axis.

    Two samples along each side of a block are sufficient, and avoid reading a large window fully.
    """
    strides = [max(int(block_size / spacing / 2), 1) for spacing in image.relative_spacing]
    samples_per_block = [
        max(round(block_size / spacing / stride), 1)
        for spacing, stride in zip(image.relative_spacing, strides, strict=True)
    ]
    return strides, samples_per_block


def _find_slab_axes(shape_zyx: tuple[int, ...]) -> np.ndarray:
    is_short = np.less_equal(shape_zyx, PARAMETERS.max_slab_thickness)
    return is_short & np.less(shape_zyx, max(shape_zyx) * PARAMETERS.max_slab_aspect_ratio)


def _estimate_direction_and_gradient(
    differences: np.ndarray, valid: np.ndarray, seed_block: GridIndex, radius: int
) -> tuple[np.ndarray, float]:
    """Return the `direction` and the `median_gradient` of a neighborhood.

    Only blocks within `radius` of `seed_block` count, as in a neighborhood of the initial size.
    """
    window = tuple(slice(max(index - radius, 0), index + radius + 1) for index in seed_block)
    differences = differences[:, *window]
    valid = valid[window]
    mean_difference = differences.mean((1, 2, 3), float, where=valid)
    direction = mean_difference / (np.linalg.norm(mean_difference) or 1)
    gradients = compute_dissimilarity(np.diff(differences), None)[valid[..., 1:] & valid[..., :-1]]
    median_gradient = float(np.median(gradients)) if len(gradients) else 0.0
    return direction, median_gradient
