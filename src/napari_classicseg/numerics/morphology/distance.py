"""The exact Euclidean distance transform (Felzenszwalb and Huttenlocher 2012).

Masks are boolean (z, y, x) arrays. Distances and radii are in the unit of `spacing`.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...core.arrays import as_read_only
from ...core.jit import kernel
from ...core.parallel import map_ranges

MAX_SQUARED_DISTANCE = np.float32(1e30)  # A finite stand-in for infinity.


def compute_distance_transform(mask: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return each pixel's float32 distance to the nearest pixel outside `mask`.

    If `mask` covers the whole array, all distances are 1e15.
    """
    squares = np.empty(mask.shape, np.float32)
    first_axis = 1 if len(mask) == 1 else 0
    columns = squares.reshape(mask.shape[first_axis], -1)
    is_inside = as_read_only(mask, bool).reshape(columns.shape)
    counters = np.full(columns.shape[1], MAX_SQUARED_DISTANCE)
    step = np.float32(spacing[first_axis])
    transform_columns = partial(_transform_first_axis, is_inside, step, columns, counters)
    map_ranges(transform_columns, columns.shape[1], 2048)
    for axis in range(first_axis + 1, 3):
        lines = squares.reshape(int(np.prod(mask.shape[:axis])), mask.shape[axis], -1)
        _transform_axis(lines, spacing[axis])
    return np.sqrt(squares, out=squares)


def dilate_mask(mask: np.ndarray, radius: float, spacing: Sequence[float]) -> np.ndarray:
    """Return the dilation of `mask` with a ball of `radius`."""
    return compute_distance_transform(~mask, spacing) <= radius


def close_mask(mask: np.ndarray, radius: float, spacing: Sequence[float]) -> np.ndarray:
    """Return the closing of `mask` with a ball of `radius`. Beyond the array is background."""
    margins = [
        int(radius / step) + 1 if length > 1 else 0
        for step, length in zip(spacing, mask.shape, strict=True)
    ]
    dilated = dilate_mask(np.pad(mask, [(margin, margin) for margin in margins]), radius, spacing)
    inner = tuple(
        slice(margin, margin + length) for margin, length in zip(margins, mask.shape, strict=True)
    )
    return compute_distance_transform(dilated, spacing)[inner] > radius


def _transform_axis(lines: np.ndarray, step: float) -> None:
    """Extend the squared distances in 3-D `lines`, in place, along their middle axis."""
    count, length, width = lines.shape
    transform_lines = partial(_compute_lower_envelopes, lines, step * step)
    map_ranges(transform_lines, count * width, (1 << 18) // length)


@kernel
def _transform_first_axis(
    is_inside: np.ndarray,
    step: float,
    squares: np.ndarray,
    counters: np.ndarray,
    start_column: int,
    stop_column: int,
) -> None:
    """Write the squared distances along the first axis of 2-D `is_inside` to `squares`.

    A forward and a backward pass count the pixels since the last background pixel, for many columns
    at once. `counters` must start at `MAX_SQUARED_DISTANCE`.
    """
    counts = counters[start_column:stop_column]
    for row in range(len(is_inside)):
        source = is_inside[row, start_column:stop_column]
        target = squares[row, start_column:stop_column]
        for x in range(len(counts)):
            forward_count = (counts[x] + np.float32(1)) * np.float32(source[x])
            target[x] = forward_count
            counts[x] = forward_count
    for row in range(len(is_inside) - 1, -1, -1):
        target = squares[row, start_column:stop_column]
        for x in range(len(counts)):
            count = min(counts[x] + np.float32(1), target[x])
            counts[x] = count
            target[x] = min((count * step) * (count * step), MAX_SQUARED_DISTANCE)


@kernel
def _compute_lower_envelopes(
    lines: np.ndarray, squared_step: float, start_line: int, stop_line: int
) -> None:
    """Replace each line f by the lower envelope of the parabolas `f[p] + squared_step * (x - p)²`.

    The lines run along the middle axis of `lines`, and are indexed over the other two axes.
    """
    length, width = lines.shape[1:]
    # The envelope is a stack of parabolas: the position of each vertex, the value at x = 0, and
    # the x from which that parabola is the lowest.
    vertices = np.empty(length)
    intercepts = np.empty(length)
    boundaries = np.empty(length + 1)
    for index in range(start_line, stop_line):
        line = lines[index // width, :, index % width]
        run_start = 0
        while run_start < length:
            if line[run_start] == 0:
                run_start += 1
                continue
            # Nothing beyond a zero can be nearer than it, so each nonzero run is independent.
            run_stop = run_start
            while run_stop < length and line[run_stop] != 0:
                run_stop += 1
            top = -1
            for x in range(max(run_start - 1, 0), min(run_stop + 1, length)):
                if line[x] < MAX_SQUARED_DISTANCE:
                    intercept = line[x] + squared_step * x * x
                    crossing = -np.inf
                    while top >= 0:
                        crossing = (intercept - intercepts[top]) / (
                            2 * squared_step * (x - vertices[top])
                        )
                        if crossing > boundaries[top]:
                            break
                        top -= 1
                    top += 1
                    vertices[top] = x
                    intercepts[top] = intercept
                    boundaries[top] = crossing if top else -np.inf
            boundaries[top + 1] = np.inf
            parabola = 0
            for x in range(run_start, run_stop if top >= 0 else run_start):
                while boundaries[parabola + 1] < x:
                    parabola += 1
                line[x] = intercepts[parabola] + squared_step * x * (x - 2 * vertices[parabola])
            run_start = run_stop
