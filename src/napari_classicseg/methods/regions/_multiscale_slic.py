"""Large 2-D superpixels: computed at half resolution, with boundaries refined at full."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_parallel, map_ranges
from ...core.tiling import split_range
from ...numerics.graphs.region_graph import SIZE_COLUMN, VALUE_COLUMNS, compute_region_sums

#: The (y, x) offsets of the 8 neighbors, clockwise. Those at even indices are the 4-neighbors.
NEIGHBOR_OFFSETS = np.array([(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])
ROWS_PER_TASK = 128


def _is_simple_point(pattern: int) -> bool:
    """Return whether a pixel can leave its region without disconnecting its 4-neighbors in it.

    Bit i of `pattern` is set if the neighbor at `NEIGHBOR_OFFSETS[i]` is in the region.
    """
    is_member = [(pattern >> (index % 8)) & 1 for index in range(9)]  # The last repeats the first.
    neighbor_count = sum(is_member[:8:2])
    link_count = sum(all(is_member[index : index + 3]) for index in range(0, 8, 2))
    return neighbor_count - link_count == 1


IS_SIMPLE_POINT = np.array([_is_simple_point(pattern) for pattern in range(256)])


def segment_at_half_resolution(image: Image, segment: Callable[[Image], np.ndarray]) -> np.ndarray:
    """Apply `segment` to the means of 2 x 2 blocks of an unmasked 2-D `image`.

    Return full-resolution labels of shape (1, y, x). Each region remains connected.
    """
    pixels = image.data[0]
    height, width = image.shape_zyx[1:]
    float_dtype = np.result_type(pixels.dtype, np.float32)
    block_means = np.empty(((height + 1) // 2, (width + 1) // 2, image.channel_count), float_dtype)
    map_ranges(partial(_downsample_rows, pixels, block_means), len(block_means), ROWS_PER_TASK)
    coarse_labels = segment(replace(image, data=block_means[None], shape=block_means.shape[:2]))
    colors = _estimate_region_colors(image, block_means, coarse_labels)

    labels = np.empty((height, width), coarse_labels.dtype)
    map_ranges(partial(_upsample_rows, coarse_labels[0], labels), height, 2 * ROWS_PER_TASK)

    def refine_band(band: slice) -> None:
        _refine_boundaries(pixels, colors, labels, band.start, band.stop)

    # Adjacent bands must not be modified concurrently.
    bands = split_range(height, ROWS_PER_TASK)
    map_parallel(refine_band, bands[::2])
    map_parallel(refine_band, bands[1::2])
    return labels[None]


def _estimate_region_colors(
    image: Image, block_means: np.ndarray, coarse_labels: np.ndarray
) -> np.ndarray:
    """Return the mean colors, indexed by (label, channel), from every second row and column."""
    sample_window = (slice(None), slice(None, None, 2), slice(None, None, 2))
    planes = np.moveaxis(block_means[None][sample_window], -1, 0)
    sums = compute_region_sums(
        coarse_labels[sample_window], planes, image.relative_spacing, int(coarse_labels.max())
    )
    # A label that the sample misses gets NaN, so its boundary is not refined.
    with np.errstate(invalid="ignore"):
        return np.insert(sums[:, VALUE_COLUMNS] / sums[:, SIZE_COLUMN, None], 0, 0, axis=0)


@kernel
def _downsample_rows(pixels: np.ndarray, block_means: np.ndarray, start: int, stop: int) -> None:
    """Fill `block_means[start:stop]`. An odd last row or column of `pixels` is repeated."""
    height, width, channel_count = pixels.shape
    column_sums = np.empty((width + 1) * channel_count, block_means.dtype)
    for y in range(start, stop):
        upper_row = pixels[2 * y].reshape(-1)
        lower_row = pixels[min(2 * y + 1, height - 1)].reshape(-1)
        for index in range(len(upper_row)):
            column_sums[index] = 0.25 * upper_row[index] + 0.25 * lower_row[index]
        column_sums[-channel_count:] = column_sums[-2 * channel_count : -channel_count]
        for channel in range(channel_count):
            left_sums = column_sums[channel:]
            right_sums = column_sums[channel_count + channel :]
            target = block_means[y, :, channel]
            for x in range(len(target)):
                offset = np.uint32(2 * channel_count * x)
                target[x] = left_sums[offset] + right_sums[offset]


@kernel
def _upsample_rows(coarse_labels: np.ndarray, labels: np.ndarray, start: int, stop: int) -> None:
    """Fill `labels[start:stop]` by repeating each of `coarse_labels` in a 2 x 2 block."""
    for y in range(start, stop):
        source = coarse_labels[y // 2]
        target = labels[y]
        for x in range(len(target) // 2):
            label = source[x]
            target[2 * x] = label
            target[2 * x + 1] = label
        target[-1] = source[-1]


@kernel
def _refine_boundaries(
    pixels: np.ndarray, colors: np.ndarray, labels: np.ndarray, start: int, stop: int
) -> None:
    """Reassign boundary pixels in `labels[start:stop]` to an adjacent region of closer color.

    A pixel considers only the regions adjacent to its 2 x 2 block, and never disconnects its own.
    """
    height, width, channel_count = pixels.shape
    is_boundary = np.empty(width - 2, np.uint8)
    boundary_columns = np.empty(width, np.uint32)

    def compute_squared_distance(y: int, x: int, label: int) -> float:
        total = 0.0
        for channel in range(channel_count):
            total += (pixels[y, x, channel] - colors[label, channel]) ** 2
        return total

    for y in range(max(start, 1), min(stop, height - 1)):
        row = labels[y]
        adjacent_row = labels[y + 1 if y % 2 else y - 1]  # The one outside the pixel's block.
        for x in range(len(is_boundary)):
            label = row[x + 1]
            is_boundary[x] = (
                (label != row[x]) | (label != row[x + 2]) | (label != adjacent_row[x + 1])
            )
        boundary_count = 0
        for x in range(len(is_boundary)):
            boundary_columns[boundary_count] = x + 1
            boundary_count += is_boundary[x]
        for x in boundary_columns[:boundary_count]:
            label = row[x]
            horizontal_label = row[x + 1 if x % 2 else x - 1]
            other_label = horizontal_label if horizontal_label != label else adjacent_row[x]
            if compute_squared_distance(y, x, other_label) < compute_squared_distance(y, x, label):
                pattern = 0
                for bit in range(8):
                    neighbor = labels[y + NEIGHBOR_OFFSETS[bit, 0], x + NEIGHBOR_OFFSETS[bit, 1]]
                    pattern |= (neighbor == label) << bit
                if IS_SIMPLE_POINT[pattern]:
                    row[x] = other_label
