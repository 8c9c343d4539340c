"""Downsampling by block means, and linear interpolation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_ranges
from ...core.tiling import index_last_axes


def choose_block_shape(image: Image, max_count: int, min_side: float = 1.0) -> tuple[int, ...]:
    """Return the (z, y, x) shape of nearly cubic blocks, of which `max_count` cover `image`.

    The side of the cube is at least `min_side`, which is an internal length.
    """
    side = min_side
    while True:
        block_shape = tuple(
            min(max(round(pixel_count), 1), length)
            for pixel_count, length in zip(
                image.to_pixels_per_axis(side), image.shape_zyx, strict=True
            )
        )
        if math.prod(get_downsampled_shape(image.shape_zyx, block_shape)) <= max_count:
            return block_shape
        side *= 1.1


def get_downsampled_shape(shape: Sequence[int], block_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the number of blocks along each axis, including a partial block at the end."""
    return tuple(-(-length // side) for length, side in zip(shape, block_shape, strict=True))


def downsample_mean(
    image: Image, planes: np.ndarray, block_shape: Sequence[int]
) -> tuple[Image, np.ndarray]:
    """Average the valid pixels of `planes`, which is (channel, z, y, x), in each block.

    Return the float32 means twice: as an `Image` with the coarser spacing and mask, and as planes.
    """
    coarse_shape = get_downsampled_shape(image.shape_zyx, block_shape)
    counts = _count_valid_pixels(image, block_shape)
    means = np.zeros((len(planes), *coarse_shape), np.float32)
    _sum_blocks([as_read_only(plane) for plane in planes], image.valid, block_shape, means)
    valid = None if image.valid is None else counts > 0
    means /= np.maximum(counts, 1, out=counts)
    coarse_image = replace(
        image,
        data=np.moveaxis(means, 0, -1),
        valid=valid,
        relative_spacing=tuple(np.multiply(image.relative_spacing, block_shape).tolist()),
    )
    return coarse_image, means


def _count_valid_pixels(image: Image, block_shape: Sequence[int]) -> np.ndarray:
    """Return the number of valid pixels in each block, as float32."""
    if image.valid is not None:
        counts = np.zeros((1, *get_downsampled_shape(image.shape_zyx, block_shape)), np.float32)
        _sum_blocks([image.valid], None, block_shape, counts)
        return counts[0]
    block_lengths = [
        np.arange(length, 0, -side, dtype=np.float32).clip(max=side)
        for length, side in zip(image.shape_zyx, block_shape, strict=True)
    ]
    lengths_z, lengths_y, lengths_x = np.ix_(*block_lengths)
    return lengths_z * lengths_y * lengths_x


def _sum_blocks(
    planes: Sequence[np.ndarray],
    valid: np.ndarray | None,
    block_shape: Sequence[int],
    sums: np.ndarray,
) -> None:
    """Add the valid pixels in each block of `planes` to `sums`, which is (channel, z, y, x)."""
    _, _, block_row_count, block_column_count = sums.shape

    def sum_rows(start_row: int, stop_row: int) -> None:
        row_buffer = np.zeros(block_column_count * block_shape[2], np.float32)
        for plane, plane_sums in zip(planes, sums, strict=True):
            _accumulate_blocks(
                plane, valid, *block_shape, plane_sums, row_buffer, start_row, stop_row
            )

    map_ranges(sum_rows, block_row_count, block_row_count * (1 << 19) // planes[0].size)


def upsample_linear(blocks: np.ndarray, block_shape: Sequence[int], window: Window) -> np.ndarray:
    """Interpolate `blocks`, whose last axes are (z, y, x), at the full-resolution `window`.

    The slices of `window` must have an explicit start and stop.
    """
    # The position of each pixel center, in block coordinates.
    positions = [
        ((np.arange(axis_slice.start, axis_slice.stop) + 0.5) / side - 0.5).clip(0, count - 1)
        for axis_slice, side, count in zip(window, block_shape, blocks.shape[-3:], strict=True)
    ]
    block_window = (slice(int(row[0]), int(np.ceil(row[-1])) + 1) for row in positions)
    values = blocks[index_last_axes(block_window)]
    for axis in (-1, -2, -3):  # The slow gather along x comes first, while there are few rows.
        if block_shape[axis] > 1:
            coordinates = positions[axis] - int(positions[axis][0])
            lower_values = values.take(coordinates.astype(int), axis)
            values = values.take(np.ceil(coordinates).astype(int), axis)
            values -= lower_values
            values *= (coordinates % 1).astype(values.dtype).reshape(-1, *[1] * (-axis - 1))
            values += lower_values
    return values


@kernel
def interpolate_trilinear(volume: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Interpolate `volume` at (3, n) `coordinates`. It is NaN beyond the outer voxel centers."""
    depth, height, width = volume.shape
    values = np.empty(coordinates.shape[1])
    for i in range(len(values)):
        z = coordinates[0, i]
        y = coordinates[1, i]
        x = coordinates[2, i]
        if not (0 <= z <= depth - 1 and 0 <= y <= height - 1 and 0 <= x <= width - 1):
            values[i] = np.nan
            continue
        left = int(x)
        right = min(left + 1, width - 1)
        total = 0.0
        for dz in range(2):
            for dy in range(2):
                plane = min(int(z) + dz, depth - 1)
                row = min(int(y) + dy, height - 1)
                weight = abs(1 - dz - (z - int(z))) * abs(1 - dy - (y - int(y)))
                left_value = volume[plane, row, left]
                right_value = volume[plane, row, right]
                total += weight * (left_value + (x - left) * (np.float64(right_value) - left_value))
        values[i] = total
    return values


@kernel
def _accumulate_blocks(
    plane: np.ndarray,
    valid: np.ndarray | None,
    block_depth: int,
    block_height: int,
    block_width: int,
    sums: np.ndarray,
    row_buffer: np.ndarray,
    start_row: int,
    stop_row: int,
) -> None:
    """Add the valid pixels of `plane` to the block rows of `sums` from `start_row` to `stop_row`.

    `row_buffer` holds one row of pixels, padded with zeros to a multiple of `block_width`.
    """
    depth, height, width = plane.shape
    for z in range(depth):
        for block_row in range(start_row, stop_row):
            for x in range(width):
                row_buffer[x] = 0
            start_y = block_row * block_height
            for y in range(start_y, min(start_y + block_height, height)):
                for x in range(width):
                    row_buffer[x] += (
                        plane[z, y, x] if valid is None or valid[z, y, x] else np.float32(0)
                    )
            target = sums[z // block_depth, block_row]
            for offset in range(block_width):
                for x in range(len(target)):
                    target[x] += row_buffer[np.uint32(x * block_width + offset)]
