"""Separable filters on float (z, y, x) arrays, with replicated borders.

Sigmas and radii are in pixels, one for each axis. Except for `apply_gaussian_parallel`, the
filters use one core; `map_bands` runs them on several. A filter that has no effect can return its
input instead of a copy.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_bands

TRUNCATION_SIGMAS = 4.0
CACHE_BLOCK_WIDTH = 2048  # An output segment of this length stays in the first-level cache.


def get_gaussian_halo(sigmas: Sequence[float]) -> tuple[int, ...]:
    """Return the radius of the truncated Gaussian along each axis."""
    return tuple(int(TRUNCATION_SIGMAS * sigma + 0.5) for sigma in sigmas)


def apply_gaussian(
    array: np.ndarray, sigmas: Sequence[float], valid: np.ndarray | None = None
) -> np.ndarray:
    """Blur `array`. With a mask, only `valid` pixels contribute (normalized convolution)."""
    if valid is not None:
        weights = apply_gaussian(valid.astype(array.dtype), sigmas)
        return apply_gaussian(np.where(valid, array, 0), sigmas) / np.maximum(weights, 1e-20)
    for axis, (sigma, radius) in enumerate(zip(sigmas, get_gaussian_halo(sigmas), strict=True)):
        if radius and array.shape[axis] > 1:
            offsets = np.arange(min(radius, 4 * array.shape[axis]) + 1)
            taps = np.exp(-0.5 * (offsets / sigma) ** 2)
            array = correlate_axis(array, taps / (2 * taps.sum() - 1), axis)
    return array


def apply_gaussian_parallel(
    array: np.ndarray, sigmas: Sequence[float], valid: np.ndarray | None = None
) -> np.ndarray:
    """Run `apply_gaussian` on all cores."""

    def blur_band(window: Window) -> np.ndarray:
        return apply_gaussian(array[window], sigmas, None if valid is None else valid[window])

    return map_bands(blur_band, array.shape, get_gaussian_halo(sigmas), array.dtype)


def correlate_axis(
    array: np.ndarray, half_taps: Sequence[float] | np.ndarray, axis: int, is_odd: bool = False
) -> np.ndarray:
    """Correlate one `axis` with a symmetric filter, or an antisymmetric one if `is_odd`.

    `half_taps` are the coefficients at the offsets 0, 1, 2, ...
    """
    taps = np.asarray(half_taps, array.dtype)
    lines = _as_lines(array, axis)
    sign = array.dtype.type(-1 if is_odd else 1)
    result = np.empty_like(lines)
    if lines.shape[2] == 1:
        _correlate_contiguous(lines[..., 0], taps, sign, result[..., 0])
    else:
        _correlate_strided(lines, taps, sign, result)
    return result.reshape(array.shape)


def apply_maximum_filter(array: np.ndarray, radii: Sequence[int]) -> np.ndarray:
    """Return the maximum in a box around each pixel. The cost hardly depends on `radii`."""
    for axis, radius in enumerate(radii):
        if radius and array.shape[axis] > 1:
            lines = _as_lines(array, axis)
            result = np.empty_like(lines)
            clipped_radius = min(radius, lines.shape[1])
            if lines.shape[2] == 1:
                _filter_maximum_contiguous(lines[..., 0], clipped_radius, result[..., 0])
            else:
                _filter_maximum_strided(lines, clipped_radius, result)
            array = result.reshape(array.shape)
    return array


def apply_opening(
    array: np.ndarray, radii: Sequence[int], valid: np.ndarray | None = None
) -> np.ndarray:
    """Return the gray-level opening with a box, which removes narrower bright structures.

    Pixels that are not `valid` are ignored, and are 0 in the result.
    """
    if valid is None:
        return apply_maximum_filter(-apply_maximum_filter(-array, radii), radii)
    eroded = -apply_maximum_filter(np.where(valid, -array, -np.inf), radii)
    return np.where(valid, apply_maximum_filter(np.where(valid, eroded, -np.inf), radii), 0)


def _as_lines(array: np.ndarray, axis: int) -> np.ndarray:
    """Return a read-only view with three axes: all before `axis`, `axis`, and all after it."""
    return as_read_only(array).reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)


@inline_kernel
def _get_tap(taps: np.ndarray, offset: int) -> float:
    """Return `taps[offset]`, or a zero of the same dtype beyond the end."""
    return taps[offset] if offset < len(taps) else taps[0] - taps[0]


@kernel
def _correlate_contiguous(rows: np.ndarray, taps: np.ndarray, sign: float, out: np.ndarray) -> None:
    """Filter the last axis of 2-D `rows`. Four taps in each pass reduce the writes to `out`."""
    length = rows.shape[1]
    margin = len(taps) + 2
    padded = np.empty(length + 2 * margin, rows.dtype)
    for i in range(len(rows)):
        row = rows[i]
        target = out[i]
        interior = padded[margin:]
        padded[:margin] = row[0]
        interior[length:] = row[length - 1]
        for x in range(length):
            interior[x] = row[x]
            target[x] = taps[0] * row[x]
        for offset in range(1, len(taps), 4):
            tap_0 = taps[offset]
            tap_1 = _get_tap(taps, offset + 1)
            tap_2 = _get_tap(taps, offset + 2)
            tap_3 = _get_tap(taps, offset + 3)
            right = padded[margin + offset :]
            left = padded[margin - offset - 3 :]
            for x in range(length):
                target[x] += (
                    tap_0 * (right[x] + sign * left[x + 3])
                    + tap_1 * (right[x + 1] + sign * left[x + 2])
                    + tap_2 * (right[x + 2] + sign * left[x + 1])
                    + tap_3 * (right[x + 3] + sign * left[x])
                )


@kernel
def _correlate_strided(lines: np.ndarray, taps: np.ndarray, sign: float, out: np.ndarray) -> None:
    """Filter the middle axis of 3-D `lines`. Two taps in each pass reduce the writes to `out`."""
    count, length, width = lines.shape
    for i in range(count):
        for start in range(0, width, CACHE_BLOCK_WIDTH):
            for j in range(length):
                row = lines[i, j, start:]
                target = out[i, j, start : start + CACHE_BLOCK_WIDTH]
                for x in range(len(target)):
                    target[x] = taps[0] * row[x]
                for offset in range(1, len(taps), 2):
                    near_tap = taps[offset]
                    far_tap = _get_tap(taps, offset + 1)
                    near_after = lines[i, min(j + offset, length - 1), start:]
                    near_before = lines[i, max(j - offset, 0), start:]
                    far_after = lines[i, min(j + offset + 1, length - 1), start:]
                    far_before = lines[i, max(j - offset - 1, 0), start:]
                    for x in range(len(target)):
                        target[x] += near_tap * (
                            near_after[x] + sign * near_before[x]
                        ) + far_tap * (far_after[x] + sign * far_before[x])


@kernel
def _compute_pairwise_maximum(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = second[x] if second[x] > first[x] else first[x]


@kernel
def _filter_maximum_contiguous(rows: np.ndarray, radius: int, out: np.ndarray) -> None:
    """Filter the last axis of 2-D `rows`.

    Each pass doubles the width of the window. Unlike a running maximum, that vectorizes.
    """
    length = rows.shape[1]
    window_size = 2 * radius + 1
    source = np.empty(length + 2 * radius, rows.dtype)
    target = np.empty(length + 2 * radius, rows.dtype)
    for i in range(len(rows)):
        row = rows[i]
        interior = source[radius:]
        source[:radius] = row[0]
        interior[length:] = row[length - 1]
        for x in range(length):
            interior[x] = row[x]
        current_size = 1
        while current_size < window_size:
            shift = min(current_size, window_size - current_size)
            current_size += shift
            destination = out[i] if current_size == window_size else target[:-shift]
            _compute_pairwise_maximum(source, source[shift:], destination)
            source, target = target, source


@kernel
def _filter_maximum_strided(lines: np.ndarray, radius: int, out: np.ndarray) -> None:
    """Filter the middle axis of 3-D `lines` by van Herk's algorithm.

    The axis is divided into blocks of the window's size. Each window is then a suffix of one block
    and a prefix of the next, whose maxima are accumulated in one pass each.
    """
    count, length, width = lines.shape
    window_size = 2 * radius + 1
    running_max = np.empty(width, lines.dtype)
    for i in range(count):
        for first in range(0, length, window_size):
            last = min(first + window_size, length) - 1
            running_max[:] = -np.inf
            for j in range(first + radius, first - radius - 1, -1):  # The suffixes.
                row = lines[i, min(max(j, 0), length - 1)]
                for x in range(width):
                    running_max[x] = max(running_max[x], row[x])
                if j + radius <= last:
                    target = out[i, j + radius]
                    for x in range(width):
                        target[x] = running_max[x]
            running_max[:] = -np.inf
            for j in range(first + 1, last + 1):  # The prefixes.
                row = lines[i, min(j + radius, length - 1)]
                target = out[i, j]
                for x in range(width):
                    running_max[x] = max(running_max[x], row[x])
                    target[x] = max(target[x], running_max[x])
