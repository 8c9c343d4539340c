"""Counts the pixels that the objects of two label images have in common."""

import numpy as np

from ..core.arrays import Array
from ..core.validation import as_image
from ._runs import find_runs, iter_blocks, read_labels


def count_overlaps(
    first_labels: Array, second_labels: Array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first label, the second label and the common pixel count of each overlap.

    The pairs of non-zero labels are in ascending order. Lazy arrays are read in blocks.
    """
    images = [as_image(labels, exclude_nonfinite=False) for labels in (first_labels, second_labels)]
    block_overlaps = []
    for window in iter_blocks(*images):
        blocks = [read_labels(image, window) for image in images]
        starts, lengths = find_runs(*blocks)
        first_values, second_values = (
            block.reshape(-1)[starts].astype(np.int64) for block in blocks
        )
        is_overlap = (first_values > 0) & (second_values > 0)
        block_overlaps.append(
            _sum_by_pair(first_values[is_overlap], second_values[is_overlap], lengths[is_overlap])
        )
    return _sum_by_pair(*map(np.concatenate, zip(*block_overlaps, strict=True)))


def get_component_labels(components: np.ndarray, labels: Array) -> np.ndarray:
    """Return a lookup table from each value in `components`, from 0 up, to that in `labels`."""
    lookup_table = np.zeros(int(components.max()) + 1, np.int64)
    lookup_table[components] = labels
    return lookup_table


def _sum_by_pair(
    first_values: np.ndarray, second_values: np.ndarray, pixel_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct pairs of positive values, sorted, and their summed `pixel_counts`."""
    order = np.lexsort((second_values, first_values))
    first_values = first_values[order]
    second_values = second_values[order]
    starts = np.flatnonzero(np.diff(first_values, prepend=0) | np.diff(second_values, prepend=0))
    return first_values[starts], second_values[starts], np.add.reduceat(pixel_counts[order], starts)
