"""Breadth-first growth, for the criteria that depend on the order in which pixels join."""

import numpy as np

from ...core.intrinsics import prefetch_row
from ...core.jit import kernel

SEED_CRITERION = 0
MEAN_CRITERION = 1
NEIGHBOR_CRITERION = 2
CRITERION_CODES = {"seed": SEED_CRITERION, "mean": MEAN_CRITERION, "neighbor": NEIGHBOR_CRITERION}
#: Queue entries. The front of a large region exceeds the CPU cache, so its pixels are prefetched.
PREFETCH_DISTANCE = 12


@kernel
def grow_breadth_first(
    data: np.ndarray,
    unassigned: np.ndarray,
    seed_indices: np.ndarray,
    offsets: np.ndarray,
    criterion: int,
    tolerance: float,
    max_size: int,
    labels: np.ndarray,
    last_label: int,
) -> int:
    """Grow one region from each unassigned seed, and return the last label that was used.

    Parameters
    ----------
    data
        Pixel values of shape (z, y, x, channel).
    unassigned
        Boolean, of shape (z, y, x): the pixels that may join. Cleared in place as they join.
    seed_indices
        Flat pixel indices, in the order in which their regions grow.
    offsets
        The (z, y, x) offsets of a pixel's neighbors, one a row.
    criterion
        One of `CRITERION_CODES`. It selects the reference value: that of the seed, the region's
        running mean, or that of the adjacent region pixel.
    tolerance
        The maximum Euclidean distance between a joining pixel and the reference value.
    max_size
        The maximum pixel count of one region.
    labels
        The output, of shape (z, y, x). The regions are numbered from `last_label + 1`.
    """
    depth, height, width, channel_count = data.shape
    pixels = data.reshape(-1, channel_count)
    is_unassigned = unassigned.reshape(-1)
    flat_labels = labels.reshape(-1)
    flat_offsets = (offsets[:, 0] * height + offsets[:, 1]) * width + offsets[:, 2]
    # The operating system maps only the pages of the queue that are written.
    queue = np.empty(min(len(flat_labels), max_size) + 1, np.uint32)
    reference = np.empty(channel_count)
    value_sums = np.empty(channel_count)
    max_squared_distance = (tolerance * (1 + 1e-9)) ** 2
    label = last_label
    for seed in seed_indices:
        if not is_unassigned[seed]:
            continue

        # Start a region that contains only the seed.
        label += 1
        is_unassigned[seed] = False
        flat_labels[seed] = label
        queue[0] = seed
        for channel in range(channel_count):
            reference[channel] = pixels[seed, channel]
            value_sums[channel] = pixels[seed, channel]
        head = 0
        size = 1

        while head < size < max_size:
            current = queue[head]
            head += 1
            upcoming = np.int64(queue[min(head + PREFETCH_DISTANCE, size - 1)])
            for prefetch_index in (upcoming - width, upcoming + width):
                prefetch_row(pixels, prefetch_index)
                prefetch_row(is_unassigned, prefetch_index)
                prefetch_row(flat_labels, prefetch_index)

            row = current // np.uint32(width)
            z = np.int64(row // np.uint32(height))
            y = np.int64(row % np.uint32(height))
            x = np.int64(current - row * width)
            if criterion != SEED_CRITERION:
                for channel in range(channel_count):
                    if criterion == MEAN_CRITERION:
                        reference[channel] = value_sums[channel] / size
                    else:
                        reference[channel] = pixels[current, channel]
            is_interior = (
                0 < x < width - 1 and 0 < y < height - 1 and (0 < z < depth - 1 or depth == 1)
            )

            # Enqueue each unassigned neighbor that lies within the tolerance.
            for direction in range(len(offsets)):
                if offsets[direction, 0] and depth == 1:
                    continue
                if not is_interior and not (
                    0 <= z + offsets[direction, 0] < depth
                    and 0 <= y + offsets[direction, 1] < height
                    and 0 <= x + offsets[direction, 2] < width
                ):
                    continue
                neighbor = np.uint32(current + flat_offsets[direction])
                if not is_unassigned[neighbor] or size == max_size:
                    continue
                squared_distance = 0.0
                for channel in range(channel_count):
                    squared_distance += (pixels[neighbor, channel] - reference[channel]) ** 2
                if squared_distance <= max_squared_distance:
                    is_unassigned[neighbor] = False
                    flat_labels[neighbor] = label
                    queue[size] = neighbor
                    size += 1
                    for channel in range(channel_count):
                        value_sums[channel] += pixels[neighbor, channel]
    return label
