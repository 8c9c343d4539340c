"""Non-maximum suppression: retains the pixels that exceed both neighbors along the gradient.

The results are edge classes for hysteresis: 0 is no edge, 1 a local maximum that reaches the
threshold `low`, and 2 one that reaches `high`. A gradient field has the shape (4, z, y, x): the
magnitude, followed by the z, y and x components.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...core.image import Image
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_ranges
from ...numerics.filters.normalization import ValueScale
from ...numerics.filters.separable_filters import get_gaussian_halo

# A magnitude is multiplied by these factors before the comparison with its neighbor on each side.
# Of two pixels of equal magnitude on a step, the brighter one thus becomes the edge.
BRIGHTER_SIDE_FACTOR = np.float32(1 - 1e-5)
DARKER_SIDE_FACTOR = np.float32(1 + 1e-5)
PIXELS_PER_TASK = 1 << 20
MIN_ROWS_PER_TASK = 128
#: Elements added to each row of a ring buffer. Rows of length 2**n would map to the same cache set.
ROW_PADDING = 16


def classify_edges(
    field: np.ndarray, spacing: Sequence[float], low: float, high: float
) -> np.ndarray:
    """Return the uint8 edge classes, of shape (z, y, x), of a gradient `field`."""
    edge_classes = np.empty(field.shape[1:], np.uint8)
    suppress = _suppress_in_plane if len(edge_classes) == 1 else _suppress_in_volume
    inverse_spacing = 1 / np.array(spacing, np.float32)
    suppress(field, inverse_spacing, np.float32(low), np.float32(high), edge_classes)
    return edge_classes


def classify_gray_plane_edges(
    image: Image, scale: ValueScale, sigma: float, low: float, high: float
) -> np.ndarray:
    """Return the edge classes of an unmasked 2-D image with one channel.

    This fuses normalization, blur, gradient and `classify_edges` into one pass whose buffers fit
    in the CPU cache. `sigma` is in units of `min_spacing`.
    """
    edge_classes = np.empty(image.shape_zyx, np.uint8)
    height, width = image.shape_zyx[1:]
    sigma_y, sigma_x = image.to_pixels_per_axis(sigma)[1:]
    float_type = np.result_type(image.data.dtype, np.float32).type
    classify_rows = partial(
        _classify_rows_streaming,
        image.data.reshape(height, width),
        float_type(scale.low),
        float_type(1 / scale.span),
        _compute_gaussian_taps(sigma_y, height),
        _compute_gaussian_taps(sigma_x, width),
        1 / np.array(image.relative_spacing, np.float32),
        np.float32(low),
        np.float32(high),
        edge_classes[0],
    )
    map_ranges(classify_rows, height, max(PIXELS_PER_TASK // width, MIN_ROWS_PER_TASK))
    return edge_classes


def _compute_gaussian_taps(sigma: float, axis_length: int) -> np.ndarray:
    """Return the center tap and one side of a Gaussian, zero-padded to a multiple of 4 taps."""
    radius = min(get_gaussian_halo([sigma])[0], 4 * axis_length)
    taps = np.exp(-0.5 * (np.arange(radius + 1) / (sigma or 1)) ** 2)
    padding = -radius % 4 if radius else 4
    return np.pad(taps / (2 * taps.sum() - 1), (0, padding)).astype(np.float32)


@kernel
def _suppress_in_plane(
    field: np.ndarray,
    inverse_spacing: np.ndarray,
    low: float,
    high: float,
    edge_classes: np.ndarray,
) -> None:
    """Fill `edge_classes`, of shape (1, y, x), from a 2-D gradient `field`."""
    height, width = edge_classes.shape[1:]
    magnitudes = np.empty((3, width + 2), np.float32)  # A ring buffer of edge-padded rows.
    for y in range(-2, height):
        source = field[0, 0, min(max(y + 1, 0), height - 1)]
        next_row = magnitudes[(y + 1) % 3]
        next_row[0] = source[0]
        next_row[width + 1] = source[width - 1]
        for x in range(width):
            next_row[x + 1] = source[x]
        if y < 0:
            continue
        _classify_row(
            magnitudes[(y - 1) % 3],
            magnitudes[y % 3],
            next_row,
            field[2, 0, y],
            field[3, 0, y],
            inverse_spacing,
            low,
            high,
            edge_classes[0, y],
        )


@kernel
def _classify_row(
    previous_row: np.ndarray,
    row: np.ndarray,
    next_row: np.ndarray,
    gradient_y: np.ndarray,
    gradient_x: np.ndarray,
    inverse_spacing: np.ndarray,
    low: float,
    high: float,
    edge_classes: np.ndarray,
) -> None:
    """Fill one row of `edge_classes` from three rows of magnitudes, each padded by one element.

    All eight neighbors are loaded unconditionally, because that form of the loop vectorizes.
    """
    inverse_spacing_y = inverse_spacing[1]
    inverse_spacing_x = inverse_spacing[2]
    for x in range(len(edge_classes)):
        dy = gradient_y[x] * inverse_spacing_y
        dx = gradient_x[x] * inverse_spacing_x
        northwest = previous_row[x]
        north = previous_row[x + 1]
        northeast = previous_row[x + 2]
        west = row[x]
        magnitude = row[x + 1]
        east = row[x + 2]
        southwest = next_row[x]
        south = next_row[x + 1]
        southeast = next_row[x + 2]

        # On each side, interpolate between the neighbor on the dominant axis and a diagonal one.
        is_vertical = abs(dy) > abs(dx)
        is_main_diagonal = (dy > 0) == (dx > 0)
        weight = (abs(dx) if is_vertical else abs(dy)) / (abs(dy) if is_vertical else abs(dx))
        after = south if is_vertical else east
        before = north if is_vertical else west
        diagonal_after = southeast if is_main_diagonal else southwest if is_vertical else northeast
        after += weight * (diagonal_after - after)
        diagonal_before = northwest if is_main_diagonal else northeast if is_vertical else southwest
        before += weight * (diagonal_before - before)

        is_increasing = (dy if is_vertical else dx) > 0
        brighter_side = after if is_increasing else before
        darker_side = before if is_increasing else after
        is_maximum = (
            (magnitude >= low)
            & (magnitude * BRIGHTER_SIDE_FACTOR > brighter_side)
            & (magnitude * DARKER_SIDE_FACTOR > darker_side)
        )
        edge_classes[x] = np.uint8(is_maximum) + np.uint8(is_maximum & (magnitude >= high))


@kernel
def _classify_rows_streaming(
    plane: np.ndarray,
    offset: float,
    gain: float,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    inverse_spacing: np.ndarray,
    low: float,
    high: float,
    edge_classes: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill `edge_classes[start:stop]` from `plane`, which is normalized by `offset` and `gain`.

    The four stages (normalize, blur, differentiate, classify) form a pipeline. Each lags behind
    the previous one by the rows that it needs, and stores its last rows in a ring buffer.
    """
    height, width = plane.shape
    radius_y = len(taps_y) - 1
    radius_x = len(taps_x) - 1
    normalized = np.empty((2 * radius_y + 1, width + ROW_PADDING), np.float32)
    padded_row = np.empty(width + 2 * radius_x, np.float32)
    blurred = np.empty((3, width + 2), np.float32)
    magnitudes = np.empty((3, width + 2), np.float32)
    gradients = np.empty((3, 2, width), np.float32)
    for input_y in range(start - radius_y - 2, stop + radius_y + 2):
        source = plane[min(max(input_y, 0), height - 1)]
        target = normalized[input_y % len(normalized)]
        for x in range(width):
            target[x] = (source[x] - offset) * gain

        blur_y = input_y - radius_y
        if max(start - 2, 0) <= blur_y < height:
            _blur_vertically(normalized, blur_y, taps_y, padded_row[radius_x : radius_x + width])
            _pad_row_ends(padded_row, radius_x)
            _blur_horizontally(padded_row, taps_x, blurred[blur_y % 3, 1:-1])
            _pad_row_ends(blurred[blur_y % 3], 1)

        gradient_y = blur_y - 1
        if max(start - 1, 0) <= gradient_y < height:
            _compute_sobel_row(
                blurred[max(gradient_y - 1, 0) % 3],
                blurred[gradient_y % 3],
                blurred[min(gradient_y + 1, height - 1) % 3],
                inverse_spacing,
                gradients[gradient_y % 3],
                magnitudes[gradient_y % 3],
            )

        output_y = gradient_y - 1
        if start <= output_y:
            _classify_row(
                magnitudes[max(output_y - 1, 0) % 3],
                magnitudes[output_y % 3],
                magnitudes[min(output_y + 1, height - 1) % 3],
                gradients[output_y % 3, 0],
                gradients[output_y % 3, 1],
                inverse_spacing,
                low,
                high,
                edge_classes[output_y],
            )


@kernel
def _pad_row_ends(row: np.ndarray, padding: int) -> None:
    """Fill `padding` elements at each end of `row` with the nearest interior value."""
    for x in range(padding):
        row[x] = row[padding]
        row[-1 - x] = row[-1 - padding]


@kernel
def _blur_vertically(rows: np.ndarray, y: int, taps: np.ndarray, target: np.ndarray) -> None:
    """Convolve the ring buffer `rows` along y at row `y`, with four pairs of taps per pass."""
    row_count = len(rows)
    center = rows[y % row_count]
    center_tap = taps[0]
    for distance in range(1, len(taps), 4):
        tap_0 = taps[distance]
        tap_1 = taps[distance + 1]
        tap_2 = taps[distance + 2]
        tap_3 = taps[distance + 3]
        below_0 = rows[(y + distance) % row_count]
        above_0 = rows[(y - distance) % row_count]
        below_1 = rows[(y + distance + 1) % row_count]
        above_1 = rows[(y - distance - 1) % row_count]
        below_2 = rows[(y + distance + 2) % row_count]
        above_2 = rows[(y - distance - 2) % row_count]
        below_3 = rows[(y + distance + 3) % row_count]
        above_3 = rows[(y - distance - 3) % row_count]
        for x in range(len(target)):
            total = center_tap * center[x] if distance == 1 else target[x]
            total += tap_0 * (below_0[x] + above_0[x]) + tap_1 * (below_1[x] + above_1[x])
            total += tap_2 * (below_2[x] + above_2[x])
            target[x] = total + tap_3 * (below_3[x] + above_3[x])


@kernel
def _blur_horizontally(padded_row: np.ndarray, taps: np.ndarray, target: np.ndarray) -> None:
    """Convolve a row that is padded by the filter's radius, with four pairs of taps per pass."""
    radius = len(taps) - 1
    center_tap = taps[0]
    center = padded_row[radius:]
    for distance in range(1, len(taps), 4):
        tap_0 = taps[distance]
        tap_1 = taps[distance + 1]
        tap_2 = taps[distance + 2]
        tap_3 = taps[distance + 3]
        right = padded_row[radius + distance :]
        left = padded_row[radius - distance - 3 :]
        for x in range(len(target)):
            total = center_tap * center[x] if distance == 1 else target[x]
            total += tap_0 * (right[x] + left[x + 3]) + tap_1 * (right[x + 1] + left[x + 2])
            total += tap_2 * (right[x + 2] + left[x + 1])
            target[x] = total + tap_3 * (right[x + 3] + left[x])


@kernel
def _compute_sobel_row(
    previous_row: np.ndarray,
    row: np.ndarray,
    next_row: np.ndarray,
    inverse_spacing: np.ndarray,
    gradients: np.ndarray,
    magnitudes: np.ndarray,
) -> None:
    """Fill one row's y and x `gradients` and its `magnitudes`, which are padded like the inputs."""
    scale_y = inverse_spacing[1] / np.float32(8)
    scale_x = inverse_spacing[2] / np.float32(8)
    center_weight = np.float32(2)
    gradient_y = gradients[0]
    gradient_x = gradients[1]
    for x in range(len(gradient_y)):
        diagonal = next_row[x + 2] - previous_row[x]
        antidiagonal = previous_row[x + 2] - next_row[x]
        vertical = next_row[x + 1] - previous_row[x + 1]
        dy = (diagonal - antidiagonal + center_weight * vertical) * scale_y
        gradient_y[x] = dy
        horizontal = row[x + 2] - row[x]
        dx = (diagonal + antidiagonal + center_weight * horizontal) * scale_x
        gradient_x[x] = dx
        magnitudes[x + 1] = np.sqrt(dy * dy + dx * dx)
    _pad_row_ends(magnitudes, 1)


@inline_kernel
def _interpolate_bilinear(
    plane: np.ndarray, y0: int, y1: int, x0: int, x1: int, weight_y: float, weight_x: float
) -> float:
    """Interpolate from `plane[y0, x0]` at weights 0 to `plane[y1, x1]` at weights 1."""
    first_row = plane[y0, x0] + weight_x * (plane[y0, x1] - plane[y0, x0])
    second_row = plane[y1, x0] + weight_x * (plane[y1, x1] - plane[y1, x0])
    return first_row + weight_y * (second_row - first_row)


@kernel
def _suppress_in_volume(
    field: np.ndarray,
    inverse_spacing: np.ndarray,
    low: float,
    high: float,
    edge_classes: np.ndarray,
) -> None:
    """Fill `edge_classes` from a 3-D gradient `field`, interpolating neighbors trilinearly."""
    depth, height, width = edge_classes.shape
    candidates = np.empty(width + 1, np.uint32)
    for z in range(depth):
        for y in range(height):
            magnitudes = field[0, z, y]
            class_row = edge_classes[z, y]
            class_row[:] = 0
            candidate_count = 0
            for x in range(width):
                candidates[candidate_count] = x
                candidate_count += magnitudes[x] >= low
            for x in candidates[:candidate_count]:
                dz = field[1, z, y, x] * inverse_spacing[0]
                dy = field[2, z, y, x] * inverse_spacing[1]
                dx = field[3, z, y, x] * inverse_spacing[2]
                # Scale the direction so that it ends on the surface of the 3 x 3 x 3 neighborhood.
                normalization = np.float32(1) / max(abs(dz), abs(dy), abs(dx))
                weight_z = abs(dz) * normalization
                weight_y = abs(dy) * normalization
                weight_x = abs(dx) * normalization
                is_maximum = True
                for side in (1, -1):
                    z1 = np.uint32(min(max(z + (side if dz > 0 else -side), 0), depth - 1))
                    y1 = np.uint32(min(max(y + (side if dy > 0 else -side), 0), height - 1))
                    x1 = np.uint32(min(max(x + (side if dx > 0 else -side), 0), width - 1))
                    near = _interpolate_bilinear(field[0, z], y, y1, x, x1, weight_y, weight_x)
                    far = _interpolate_bilinear(field[0, z1], y, y1, x, x1, weight_y, weight_x)
                    neighbor = near + weight_z * (far - near)
                    factor = BRIGHTER_SIDE_FACTOR if side > 0 else DARKER_SIDE_FACTOR
                    is_maximum &= magnitudes[x] * factor > neighbor
                class_row[x] = is_maximum * (1 + (magnitudes[x] >= high))
