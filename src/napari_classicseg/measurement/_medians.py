"""Computes each label's median intensity in bounded memory."""

from functools import partial

import numpy as np

from ..core.arrays import as_read_only
from ..core.image import Image
from ..core.jit import kernel
from ..core.parallel import map_ranges
from ._runs import LabelRuns, iter_blocks, read_labels

#: The limit on the distinct values that are stored for an object that spans blocks. It is exact
#: for 16-bit images. Beyond it, neighboring values are merged.
MAX_DISTINCT_VALUES = 1 << 16
ValueCounts = tuple[np.ndarray, np.ndarray]  #: Ascending values, and how often each occurs.


def compute_medians(
    label_image: Image, image: Image, label_values: np.ndarray, pixel_counts: np.ndarray
) -> np.ndarray:
    """Return the medians of the finite values by label and channel, or NaN where there are none.

    `label_values` are the ascending labels, and `pixel_counts` their sizes.
    """
    medians = np.full((len(label_values), image.channel_count), np.nan)
    unread_counts = pixel_counts.copy()
    histograms: dict[tuple[int, int], ValueCounts] = {}  # By row and channel.
    for window in iter_blocks(label_image, image):
        runs = LabelRuns.from_block(read_labels(label_image, window), label_values)
        if not len(runs.rows):
            continue
        pixels = as_read_only(image.crop(window).load().data).reshape(-1, image.channel_count)
        unread_counts[runs.rows] -= runs.pixel_counts
        spanning_objects = np.flatnonzero(runs.pixel_counts < pixel_counts[runs.rows])
        for channel in range(image.channel_count):
            values, offsets = _gather_finite_values(
                pixels, channel, runs.run_offsets, runs.starts, runs.lengths
            )
            block_medians = np.full(len(runs.rows), np.nan)
            compute_range = partial(_compute_segment_medians, values, offsets, block_medians)
            map_ranges(compute_range, len(block_medians), 1024)
            medians[runs.rows, channel] = block_medians
            for index in spanning_objects:
                row = runs.rows[index]
                object_values = values[offsets[index] : offsets[index + 1]]
                histogram = _accumulate_values(histograms.pop((row, channel), None), object_values)
                if unread_counts[row]:
                    histograms[row, channel] = histogram
                else:
                    medians[row, channel] = _compute_weighted_median(histogram)
    return medians


def _accumulate_values(histogram: ValueCounts | None, new_values: np.ndarray) -> ValueCounts:
    """Add `new_values` to `histogram`, and reduce it to at most `MAX_DISTINCT_VALUES` entries."""
    counts: np.ndarray
    values, counts = np.unique(new_values, return_counts=True)
    if histogram:
        old_values, old_counts = histogram
        values, indices = np.unique(np.append(old_values, values), return_inverse=True)
        counts = np.bincount(indices, np.append(old_counts, counts))
    if len(values) <= MAX_DISTINCT_VALUES:
        return values, counts
    # The quantiles of the values in one bin differ by at most 1 / MAX_DISTINCT_VALUES.
    bin_indices = (counts.cumsum() - counts / 2) * MAX_DISTINCT_VALUES // counts.sum()
    bin_starts = np.flatnonzero(np.diff(bin_indices, prepend=-1))
    bin_counts = np.add.reduceat(counts, bin_starts)
    return np.add.reduceat(values * counts, bin_starts) / bin_counts, bin_counts


def _compute_weighted_median(histogram: ValueCounts) -> float:
    values, counts = histogram
    if not len(values):
        return np.nan
    median_ranks = [(counts.sum() - 1) // 2, counts.sum() // 2]
    return values[np.searchsorted(counts.cumsum(), median_ranks, "right")].mean()


@kernel
def _gather_finite_values(
    pixels: np.ndarray,
    channel: int,
    run_offsets: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return one channel's finite values, grouped by object, and the offsets of the groups.

    `pixels` has the axes (flat index, channel). The other arrays are those of `LabelRuns`.
    """
    values = np.empty(lengths.sum())
    offsets = np.zeros(len(run_offsets), np.int64)
    value_count = 0
    for index in range(len(run_offsets) - 1):
        for run in range(run_offsets[index], run_offsets[index + 1]):
            for flat_index in range(starts[run], starts[run] + lengths[run]):
                values[value_count] = pixels[flat_index, channel]
                value_count += np.isfinite(values[value_count])  # Otherwise it is overwritten.
        offsets[index + 1] = value_count
    return values, offsets


@kernel
def _compute_segment_medians(
    values: np.ndarray, offsets: np.ndarray, medians: np.ndarray, start: int, stop: int
) -> None:
    """Write to `medians` those of the non-empty groups of `values` from `start` to `stop`."""
    for index in range(start, stop):
        if offsets[index] < offsets[index + 1]:
            medians[index] = np.median(values[offsets[index] : offsets[index + 1]])
