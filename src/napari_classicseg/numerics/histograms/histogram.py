"""A sparse histogram that is additive over chunks, and exact for 16 bits or for few values."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import sum_arrays
from ...core.image import Image, cache_on_image
from ...core.jit import kernel
from ...core.parallel import map_slices

BIN_COUNT = 1 << 16


@dataclass(frozen=True, eq=False)
class Histogram:
    """The occupied bins in ascending order. Indexing selects a subset of the bins."""

    lows: np.ndarray  #: The minimum of the pixel values in each bin.
    highs: np.ndarray  #: The maximum of the pixel values in each bin.
    counts: np.ndarray
    dtype: np.dtype  #: The dtype of the pixels.

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, bins: slice | np.ndarray) -> Histogram:
        return replace(self, lows=self.lows[bins], highs=self.highs[bins], counts=self.counts[bins])

    @cached_property
    def values(self) -> np.ndarray:
        """The center of each bin."""
        return self.lows / 2 + self.highs / 2

    @cached_property
    def total(self) -> int:
        """The number of pixels."""
        return int(self.counts.sum())

    @property
    def span(self) -> float:
        """The difference between the maximum and the minimum value."""
        return float(self.highs[-1] - self.lows[0])

    @cached_property
    def is_integer(self) -> bool:
        """Whether all values are integers, even if the dtype is a float."""
        return self.dtype.kind != "f" or bool(
            (np.rint(self.lows) == self.highs).all() & (self.lows == self.highs).all()
        )

    @cached_property
    def lattice_step(self) -> float:
        """The step of the regular lattice on which all values lie, or 0 if there is none."""
        if len(self) < 2 or (self.lows != self.highs).any():
            return 1.0 if self.is_integer else 0.0
        gaps = np.diff(self.lows)
        if self.is_integer and self.span < 2**62:
            return 1.0 if gaps.min() == 1 else float(np.gcd.reduce(gaps.astype(np.int64)))
        lattice_indices = np.cumsum(np.rint(gaps / gaps.min()))
        step = self.span / lattice_indices[-1]
        max_error = np.abs((self.lows[1:] - self.lows[0]) / step - lattice_indices).max()
        return float(step) if max_error < 0.05 else 0.0

    def compute_quantile(self, fraction: float) -> float:
        """Return the center of the bin in which the cumulative count reaches `fraction`."""
        index = int(np.searchsorted(np.cumsum(self.counts), fraction * self.total))
        return float(self.values[min(index, len(self) - 1)])

    def get_threshold_before(self, index: int) -> float:
        """Return a threshold that exactly the bins from `index` on reach.

        It is in the middle of the gap below that bin. `index` may be `len(self)`.
        """
        if index == 0:
            return float(self.lows[0])
        below = float(self.highs[index - 1])
        if index == len(self):
            return below + max(float(self.is_integer), abs(below) * 1e-6, 1e-30)
        above = float(self.lows[index])
        if self.is_integer:
            step = self.lattice_step if len(self) > 16 else 1.0  # Few values prove no lattice.
            return below + step * math.ceil((above - below) / step / 2)
        midpoint = float(self.dtype.type(below / 2 + above / 2))
        return midpoint if midpoint > below else above

    def rebin_uniform(self, max_bin_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges and the counts of at most `max_bin_count` bins of equal width.

        Each bin contains the same number of lattice points, which avoids comb artifacts.
        """
        offsets = self.values - self.lows[0]
        if self.lattice_step:
            lattice_indices = np.rint(offsets / self.lattice_step)
            points_per_bin = lattice_indices[-1] // max_bin_count + 1
            bin_indices = lattice_indices // points_per_bin
            width = points_per_bin * self.lattice_step
        else:
            width = self.span / (max_bin_count - 0.5) or 1.0
            bin_indices = offsets // width
        counts = np.bincount(bin_indices.astype(np.intp), self.counts)
        return self.lows[0] - self.lattice_step / 2 + width * np.arange(len(counts) + 1), counts

    def rebin_adaptive(self, max_bin_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the counts of at most `max_bin_count` groups of bins.

        Each group covers a small fraction both of the value range and of the pixels.
        """
        if len(self) <= max_bin_count:
            return self.values, self.counts
        positions = (self.values - self.lows[0]) / self.span + np.cumsum(self.counts) / self.total
        groups = (positions * (max_bin_count / 2 - 1)).astype(int)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        counts = np.add.reduceat(self.counts, starts)
        return np.add.reduceat(self.values * self.counts, starts) / counts, counts


@cache_on_image
def compute_histogram(image: Image) -> Histogram:
    """Return the histogram of the valid pixels of a one-channel image."""
    dtype = image.data.dtype
    if dtype.kind == "f" or dtype.itemsize > 2:
        minima, maxima = image.channel_range
        return compute_histogram_in_range(image, float(minima[0]), float(maxima[0]))
    counts = sum_arrays(image.summarize_chunks(_count_codes))
    codes = np.arange(len(counts), dtype=f"u{dtype.itemsize}").view(dtype)
    if dtype.kind == "i":  # The bit patterns of negative values are in the upper half.
        counts = np.roll(counts, len(counts) // 2)
        codes = np.roll(codes, len(codes) // 2)
    is_occupied = counts > 0
    values = codes[is_occupied].astype(float)
    return Histogram(values, values, counts[is_occupied], dtype)


def compute_array_histogram(values: np.ndarray) -> Histogram:
    """Return the histogram of all elements of an array of any shape."""
    return compute_histogram(Image(values.reshape(1, 1, -1, 1), None, (values.size,)))


def compute_histogram_in_range(image: Image, low: float, high: float) -> Histogram:
    """Return the histogram of the valid pixels from `low` to `high`, in `BIN_COUNT` bins."""
    scale = (BIN_COUNT - 1) / (high - low) if high > low else 0.0

    def tabulate_chunk(chunk: Image) -> np.ndarray:
        values, valid = _flatten_image(chunk)

        def tabulate_slice(bounds: slice) -> np.ndarray:
            slice_valid = None if valid is None else valid[bounds]
            return _tabulate_bins(values[bounds], slice_valid, low, high, scale)

        slice_length = _choose_slice_length(len(values))
        return _merge_bin_tables(map_slices(tabulate_slice, len(values), slice_length))

    table = _merge_bin_tables(image.summarize_chunks(tabulate_chunk))
    table = table[table[:, 2] > 0]
    lows, highs, counts = (np.ascontiguousarray(column) for column in table.T)
    return Histogram(lows, highs, counts.astype(np.int64), image.data.dtype)


def _choose_slice_length(pixel_count: int) -> int:
    """Aim at a small, even number of slices, because each fills a separate table."""
    slice_count = 2 + pixel_count // (1 << 24) * 2
    return max(-(-pixel_count // slice_count), 1 << 18)


def _flatten_image(image: Image) -> tuple[np.ndarray, np.ndarray | None]:
    return image.data.reshape(-1), None if image.valid is None else image.valid.reshape(-1)


def _count_codes(image: Image) -> np.ndarray:
    """Return how many valid pixels have each bit pattern, for an 8-bit or 16-bit image."""
    values, valid = _flatten_image(image)
    codes = values.view(f"u{values.itemsize}")

    def count_slice(bounds: slice) -> np.ndarray:
        even_counts, odd_counts = np.zeros((2, 1 << 8 * values.itemsize), np.uint32)
        slice_valid = None if valid is None else valid[bounds]
        _count_interleaved(codes[bounds], slice_valid, even_counts, odd_counts)
        return (even_counts + odd_counts).astype(np.int64)

    return sum_arrays(map_slices(count_slice, len(codes), _choose_slice_length(len(codes))))


def _merge_bin_tables(tables: list[np.ndarray]) -> np.ndarray:
    """Combine results of `_tabulate_bins` that have the same bins."""
    merged = tables[0] if len(tables) == 1 else tables[0].copy()
    for table in tables[1:]:
        for column, combine in enumerate((np.minimum, np.maximum, np.add)):
            combine(merged[:, column], table[:, column], out=merged[:, column])
    return merged


@kernel
def _count_interleaved(
    codes: np.ndarray, valid: np.ndarray | None, even_counts: np.ndarray, odd_counts: np.ndarray
) -> None:
    """Count alternate pixels in two tables, so that equal neighbors do not stall each other."""
    for group in range(len(codes) // 4):
        for offset in range(0, 4, 2):
            i = np.uint64(4 * group + offset)
            j = i + np.uint64(1)
            even_counts[codes[i]] += 1 if valid is None else valid[i]
            odd_counts[codes[j]] += 1 if valid is None else valid[j]
    for index in range(len(codes) // 4 * 4, len(codes)):
        even_counts[codes[index]] += 1 if valid is None else valid[index]


@kernel
def _tabulate_bins(
    values: np.ndarray, valid: np.ndarray | None, low: float, high: float, scale: float
) -> np.ndarray:
    """Return a row of minimum, maximum and count for each bin. `scale` is bins per unit."""
    table = np.empty((BIN_COUNT, 3))
    for row in range(BIN_COUNT):
        table[row, 0] = np.inf
        table[row, 1] = -np.inf
        table[row, 2] = 0
    for i in range(len(values)):
        value = np.float64(values[i])
        if low <= value <= high and (valid is None or valid[i]):
            index = np.uint32((value - low) * scale + 0.5)
            table[index, 0] = value if value < table[index, 0] else table[index, 0]
            table[index, 1] = value if value > table[index, 1] else table[index, 1]
            table[index, 2] += 1
    return table
