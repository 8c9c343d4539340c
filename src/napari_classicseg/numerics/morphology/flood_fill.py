"""Flood fill on bit-packed masks, which processes 64 pixels of a row in one word."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import as_read_only
from ...core.intrinsics import load_bits, store_bits
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_ranges, map_slices
from . import neighborhoods

ONE = np.uint64(1)
LAST_BIT = np.uint64(63)
# The last axis of the fill state. The two words of the same pixels share a cache line.
ALLOWED = 0
FILLED = 1
SLICE_PIXEL_COUNT = 1 << 22  # The pixels that one thread packs at a time.


class RangeMask(NamedTuple):
    """The mask `low <= values <= high` of a (z, y, x) array, without allocating it."""

    values: np.ndarray
    low: float
    high: float

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> RangeMask:
        return cls(mask.astype(bool, copy=False).view(np.uint8), 1, 255)

    def get_typed_bounds(self) -> tuple[np.generic, np.generic]:
        """Return equivalent bounds in the dtype of `values`, so that comparisons vectorize."""
        scalar_type = self.values.dtype.type
        if self.values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return scalar_type(self.low), scalar_type(self.high)
        limits = np.iinfo(scalar_type)
        low = max(float(self.low), limits.min)
        high = min(float(self.high), limits.max)
        if low > high:
            return scalar_type(1), scalar_type(0)  # An empty range.
        return scalar_type(math.ceil(low)), scalar_type(math.floor(high))


def find_connected_pixels(
    allowed: np.ndarray, seeds: np.ndarray, connectivity: int = 1
) -> np.ndarray:
    """Return the components of the mask `allowed` that contain a seed.

    `seeds` is a boolean mask, or an array of flat indices.
    """
    allowed_mask = RangeMask.from_mask(allowed)
    if seeds.dtype == bool:
        return fill_from_seeds(allowed_mask, RangeMask.from_mask(seeds), connectivity)
    return fill_from_seeds(allowed_mask, seeds[allowed.flat[seeds] != 0], connectivity)


def fill_from_seeds(
    allowed: RangeMask, seeds: RangeMask | np.ndarray, connectivity: int
) -> np.ndarray:
    """Return the mask of the `allowed` pixels that are connected to one of the `seeds`.

    Seeds that are given as flat indices are filled even if they are not allowed.
    """
    depth, height, width = allowed.values.shape
    # Zeros around each plane and after each row make bounds checks unnecessary.
    z_margin = 1 if depth > 1 else 0
    padded_height = height + 4
    words_per_row = width // 64 + 1
    state = np.zeros(((depth + 2 * z_margin) * padded_height, words_per_row, 2), np.uint64)
    # The row of `state` for each row of the image.
    state_rows = (np.arange(depth)[:, None] + z_margin) * padded_height + np.arange(height) + 2
    state_rows = state_rows.ravel()
    _pack_mask(allowed, state_rows, state[..., ALLOWED])
    seed_words = _set_seed_bits(seeds, state, state_rows, width)

    row_offsets = neighborhoods.get_neighbor_row_offsets(connectivity)
    if depth == 1:
        row_offsets = row_offsets[row_offsets[:, 0] == 0]
    word_offsets = (row_offsets[:, 0] * padded_height + row_offsets[:, 1]) * words_per_row
    straight_offsets = word_offsets[row_offsets[:, 2] == 0].astype(np.uint64)
    diagonal_offsets = word_offsets[row_offsets[:, 2] == 1].astype(np.uint64)
    queue = np.empty(1 << state[..., ALLOWED].size.bit_length(), np.uint32)
    _fill_words(state.reshape(-1, 2), seed_words, straight_offsets, diagonal_offsets, queue)

    result = np.empty((len(state_rows), width), np.uint8)
    unpack_rows = partial(_unpack_rows, state[..., FILLED], state_rows, result)
    map_ranges(unpack_rows, len(state_rows), SLICE_PIXEL_COUNT // width)
    return result.reshape(depth, height, width).view(bool)


def _set_seed_bits(
    seeds: RangeMask | np.ndarray, state: np.ndarray, state_rows: np.ndarray, width: int
) -> np.ndarray:
    """Set the `FILLED` bits of `seeds` in `state`, and return the flat indices of their words."""
    if isinstance(seeds, RangeMask):
        filled = state[..., FILLED]
        _pack_mask(seeds, state_rows, filled)
        filled &= state[..., ALLOWED]
        return np.flatnonzero(filled != 0)
    rows, columns = np.divmod(seeds, width)
    bits = ONE << (columns % 64).astype(np.uint64)
    seed_words = state_rows[rows] * state.shape[1] + columns // 64
    np.bitwise_or.at(state.reshape(-1, 2), seed_words, bits[:, None])  # Sets `ALLOWED` too.
    return seed_words


def _pack_mask(mask: RangeMask, state_rows: np.ndarray, words: np.ndarray) -> None:
    """Pack row i of `mask` into `words[state_rows[i]]`, with 64 pixels in each word."""
    rows = as_read_only(mask.values).reshape(len(state_rows), -1)
    low, high = mask.get_typed_bounds()

    def pack_slice(bounds: slice) -> None:
        flags = np.zeros(64 * words.shape[1], np.uint8)
        _pack_rows(rows[bounds], low, high, state_rows[bounds], words, flags)

    map_slices(pack_slice, len(rows), SLICE_PIXEL_COUNT // rows.shape[1])


@kernel
def _pack_rows(
    rows: np.ndarray,
    low: float,
    high: float,
    state_rows: np.ndarray,
    words: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Implement `_pack_mask`. `flags` is a zeroed buffer with one byte for each bit of a row."""
    for row in range(len(rows)):
        source = rows[row]
        target = words[state_rows[row]]
        for x in range(len(source)):
            flags[x] = (low <= source[x]) & (source[x] <= high)
        for word in range(len(target)):
            target[word] = load_bits(flags, 64 * word)


@kernel
def _unpack_rows(
    words: np.ndarray, state_rows: np.ndarray, rows: np.ndarray, start_row: int, stop_row: int
) -> None:
    """Write the bits of `words[state_rows[i]]` to the bytes of `rows[i]`."""
    full_word_count, remaining_bit_count = divmod(rows.shape[1], 64)
    for row in range(start_row, stop_row):
        source = words[state_rows[row]]
        target = rows[row]
        for word in range(full_word_count):
            store_bits(target, 64 * word, source[word])
        for bit in range(remaining_bit_count):
            target[64 * full_word_count + bit] = source[full_word_count] >> np.uint64(bit) & ONE


@inline_kernel
def _expand_to_runs(allowed: np.uint64, bits: np.uint64) -> np.uint64:
    """Return the runs of consecutive set bits in `allowed` that contain one of `bits`."""
    bits |= ((allowed + bits) ^ allowed) & allowed  # The carry propagates to the top of each run.
    if bits >> ONE & allowed & ~bits:
        for step in range(6):  # Propagate downward by 1, 2, 4, ... 32 bits.
            bits |= allowed & (bits >> (ONE << np.uint64(step)))
            allowed &= allowed >> (ONE << np.uint64(step))
    return bits


@kernel
def _fill_words(
    state: np.ndarray,
    seed_words: np.ndarray,
    straight_offsets: np.ndarray,
    diagonal_offsets: np.ndarray,
    queue: np.ndarray,
) -> None:
    """Move the `ALLOWED` bits that connect to a `FILLED` bit in `seed_words` over to `FILLED`.

    A word is pending while it has a bit in both sets. The offsets lead to the neighboring rows; in
    those of `diagonal_offsets`, the bits to the left and right are neighbors too.

    `queue` is a ring buffer whose length is a power of two. Unlike on a stack, a word does not
    depend on its predecessor, so the processor can overlap their processing.
    """
    index_mask = np.uint64(len(queue) - 1)

    def visit_word(word: np.uint64, bits: np.uint64, tail: np.uint64) -> np.uint64:
        # The word is always written to the queue, but `tail` advances only if it becomes pending.
        allowed = state[word, ALLOWED]
        filled = state[word, FILLED]
        state[word, FILLED] = filled | bits & allowed
        queue[tail & index_mask] = word
        return tail + np.uint64((bits & allowed != 0) & (filled & allowed == 0))

    for seed_word in seed_words:
        queue[0] = seed_word
        head = np.uint64(0)
        tail = np.uint64(state[seed_word, FILLED] & state[seed_word, ALLOWED] != 0)
        while head < tail:
            word = np.uint64(queue[head & index_mask])
            head += ONE
            bits = _expand_to_runs(state[word, ALLOWED], state[word, FILLED] & state[word, ALLOWED])
            state[word, ALLOWED] ^= bits
            state[word, FILLED] |= bits
            for k in range(len(straight_offsets)):
                tail = visit_word(word + straight_offsets[k], bits, tail)
            for k in range(len(diagonal_offsets)):
                tail = visit_word(
                    word + diagonal_offsets[k], bits | bits << ONE | bits >> ONE, tail
                )
            if bits << LAST_BIT | bits >> LAST_BIT:  # The fill continues in an adjacent word.
                for k in range(len(diagonal_offsets) + 1):
                    center = word + diagonal_offsets[k] if k < len(diagonal_offsets) else word
                    tail = visit_word(center - ONE, bits << LAST_BIT, tail)
                    tail = visit_word(center + ONE, bits >> LAST_BIT, tail)
