"""Local thresholds from the mean and standard deviation in a box, computed with running sums."""

from typing import NamedTuple

import numpy as np

from ...core.jit import kernel

# The rows of each array of sums. The count row is maintained only if there is a mask.
COUNT_ROW = 0
SUM_ROW = 1
SQUARE_ROW = 2
#: Normalized intensity. It keeps rounding errors from turning uniform areas into objects.
ROUNDING_MARGIN = 1e-9


class LocalRule(NamedTuple):
    """The coefficients of a local threshold on the normalized values `(value - zero) * gain`.

    With their mean m and standard deviation s in the box, the threshold is::

        m * (1 + product_weight * s + mean_weight) + std_weight * s + offset
        + exponential_weight * m * exp(-decay * m)
    """

    zero: float
    gain: float
    polarity: float  #: 1 if the normalized values of objects are above the threshold, else -1.
    product_weight: float = 0.0
    mean_weight: float = 0.0
    std_weight: float = 0.0
    offset: float = 0.0
    exponential_weight: float = 0.0
    decay: float = 0.0


@kernel
def apply_local_rule(
    values: np.ndarray,
    valid: np.ndarray | None,
    radii: tuple[int, int, int],
    rule: LocalRule,
    origin: float,
    mask: np.ndarray,
    surface: np.ndarray | None,
) -> None:
    """Fill `mask` and, if it is given, `surface` with each pixel's threshold in intensity units.

    All arrays have the shape (z, y, x). The box extends `radii` pixels to each side, and is clipped
    at the border. `origin` is subtracted before summing, which limits cancellation errors.
    """
    depth, height, width = values.shape
    radius_z, radius_y, radius_x = radii
    sums_y = np.zeros((depth, 3, width))  # Over the box's rows, in each plane.
    sums_zy = np.zeros((3, width))  # Over its rows and planes.
    prefix_sums = np.zeros((3, width + 2 * radius_x + 1))  # Of those, along x.
    thresholds = np.empty(width)
    means = np.empty(width)
    box_widths = np.empty(width)
    for x in range(width):
        box_widths[x] = _count_box_pixels(x, radius_x, width)
    inverse_counts = np.empty(width)
    previous_section_size = 0
    lead_z = min(radius_z, depth - 1)

    for y in range(-radius_y, height):
        _advance_box_along_y(values, valid, origin, y + radius_y, y - radius_y - 1, sums_y)
        if y < 0:
            continue
        if depth > 1:
            sums_zy[:] = 0
        for z in range(-lead_z, depth):
            if depth > 1:
                _advance_box_along_z(sums_y, z + lead_z, z - radius_z - 1, sums_zy)
            if z < 0:
                continue
            _compute_prefix_sums(sums_zy if depth > 1 else sums_y[0], valid, radius_x, prefix_sums)

            # Without a mask, the pixel counts change only near the border.
            box_height = _count_box_pixels(y, radius_y, height)
            section_size = box_height * _count_box_pixels(z, radius_z, depth)
            if valid is None and section_size != previous_section_size:
                previous_section_size = section_size
                for x in range(width):
                    inverse_counts[x] = 1 / (section_size * box_widths[x])
            _compute_row_thresholds(
                prefix_sums, valid, inverse_counts, rule, origin, means, thresholds
            )

            row = values[z, y]
            mask_row = mask[z, y]
            for x in range(width):
                excess = (row[x] - rule.zero) * rule.gain - thresholds[x]
                mask_row[x] = rule.polarity * excess > ROUNDING_MARGIN
            if surface is not None:
                for x in range(width):
                    surface[z, y, x] = thresholds[x] / rule.gain + rule.zero


@kernel
def _count_box_pixels(center: int, radius: int, length: int) -> int:
    """Return the length of the box around `center` along one axis, clipped at the border."""
    return min(center + radius, length - 1) - max(center - radius, 0) + 1


@kernel
def _advance_box_along_y(
    values: np.ndarray,
    valid: np.ndarray | None,
    origin: float,
    entering_y: int,
    leaving_y: int,
    sums_y: np.ndarray,
) -> None:
    """Add one row of each plane to `sums_y` and subtract another, if they are in the image."""
    depth, height, width = values.shape
    for z in range(depth):
        counts = sums_y[z, COUNT_ROW]
        sums = sums_y[z, SUM_ROW]
        squares = sums_y[z, SQUARE_ROW]
        for y, sign in ((entering_y, 1.0), (leaving_y, -1.0)):
            if 0 <= y < height:
                row = values[z, y]
                for x in range(width):
                    value = row[x] - origin if valid is None or valid[z, y, x] else 0.0
                    sums[x] += sign * value
                    squares[x] += sign * value * value
                    if valid is not None:
                        counts[x] += sign * valid[z, y, x]


@kernel
def _advance_box_along_z(
    sums_y: np.ndarray, entering_z: int, leaving_z: int, sums_zy: np.ndarray
) -> None:
    """Add one plane of `sums_y` to `sums_zy` and subtract another, if they are in the image."""
    depth, row_count, width = sums_y.shape
    for z, sign in ((entering_z, 1.0), (leaving_z, -1.0)):
        if 0 <= z < depth:
            for row in range(row_count):
                target = sums_zy[row]
                source = sums_y[z, row]
                for x in range(width):
                    target[x] += sign * source[x]


@kernel
def _compute_prefix_sums(
    column_sums: np.ndarray, valid: np.ndarray | None, radius_x: int, prefix_sums: np.ndarray
) -> None:
    """Accumulate `column_sums` along x, padded on both sides.

    The sum over the box at x is then `prefix_sums[:, x + 2 * radius_x + 1] - prefix_sums[:, x]`.
    """
    width = column_sums.shape[1]
    counts = column_sums[COUNT_ROW]
    sums = column_sums[SUM_ROW]
    squares = column_sums[SQUARE_ROW]
    prefix_counts = prefix_sums[COUNT_ROW, radius_x + 1 :]
    prefix_values = prefix_sums[SUM_ROW, radius_x + 1 :]
    prefix_squares = prefix_sums[SQUARE_ROW, radius_x + 1 :]
    running_count = 0.0
    running_sum = 0.0
    running_squares = 0.0
    for x in range(width):
        running_sum += sums[x]
        running_squares += squares[x]
        prefix_values[x] = running_sum
        prefix_squares[x] = running_squares
        if valid is not None:
            running_count += counts[x]
            prefix_counts[x] = running_count
    prefix_counts[width:] = running_count
    prefix_values[width:] = running_sum
    prefix_squares[width:] = running_squares


@kernel
def _compute_row_thresholds(
    prefix_sums: np.ndarray,
    valid: np.ndarray | None,
    inverse_counts: np.ndarray,
    rule: LocalRule,
    origin: float,
    means: np.ndarray,
    thresholds: np.ndarray,
) -> None:
    """Fill one row's normalized `means` and `thresholds`. With `valid`, counts come from sums."""
    width = len(thresholds)
    box_width = prefix_sums.shape[1] - width
    counts_before = prefix_sums[COUNT_ROW]
    sums_before = prefix_sums[SUM_ROW]
    squares_before = prefix_sums[SQUARE_ROW]
    counts_after = counts_before[box_width:]
    sums_after = sums_before[box_width:]
    squares_after = squares_before[box_width:]
    normalized_origin = (origin - rule.zero) * rule.gain
    for x in range(width):
        if valid is None:
            inverse_count = inverse_counts[x]
        else:
            inverse_count = 1 / max(counts_after[x] - counts_before[x], 1.0)
        raw_mean = (sums_after[x] - sums_before[x]) * inverse_count
        raw_variance = (squares_after[x] - squares_before[x]) * inverse_count - raw_mean * raw_mean
        variance = np.float32(raw_variance * rule.gain**2)
        std = np.sqrt(variance if variance > 0 else np.float32(0))
        mean = raw_mean * rule.gain + normalized_origin
        means[x] = mean
        mean_factor = 1 + rule.product_weight * std + rule.mean_weight
        thresholds[x] = mean * mean_factor + rule.std_weight * std + rule.offset
    if rule.exponential_weight:
        for x in range(width):
            thresholds[x] += rule.exponential_weight * means[x] * np.exp(-rule.decay * means[x])
