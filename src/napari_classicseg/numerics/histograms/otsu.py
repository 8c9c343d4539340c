"""The exact least-squares partition of a histogram: Otsu's criterion, and k-means in 1-D."""

import numpy as np

from ...core.jit import kernel
from .histogram import Histogram


def find_optimal_partition(histogram: Histogram, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Split the bins into `class_count` classes, or fewer if there are fewer bins.

    Return the index of the first bin of each class except the lowest, and the fraction of the
    variance that the best partition into 1, 2, ... classes explains.
    """
    class_count = min(class_count, len(histogram))
    if class_count < 2:
        return np.empty(0, np.intp), np.zeros(1)
    weights = histogram.counts.astype(float)
    values = (histogram.values - histogram.lows[0]) / histogram.span
    values -= (values * weights).sum() / weights.sum()
    weight_sums = np.concatenate([[0], np.cumsum(weights)])
    moment_sums = np.concatenate([[0], np.cumsum(weights * values)])
    starts, between_class_squares = _solve_partition(weight_sums, moment_sums, class_count)
    return starts, between_class_squares / (weights * values**2).sum()


def compute_otsu_threshold(histogram: Histogram, class_count: int = 2) -> float:
    """Return the lowest of Otsu's thresholds. If all values are equal, it is above them."""
    starts, _ = find_optimal_partition(histogram, class_count)
    return histogram.get_threshold_before(starts[0] if len(starts) else len(histogram))


@kernel
def _solve_partition(
    weight_sums: np.ndarray, moment_sums: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Maximize the between-class sum of squares by dynamic programming over prefix sums.

    `scores[layer, end]` is the optimum for `layer + 1` classes on the first `end` bins. The best
    start of the last class never decreases with `end`, so divide and conquer solves each layer in
    O(n log n). Return the class starts, and the optimum on all bins for each layer.
    """
    bin_count = len(weight_sums) - 1
    scores = np.empty((class_count, bin_count + 1))
    last_starts = np.empty((class_count, bin_count + 1), np.int32)
    for end in range(1, bin_count + 1):
        scores[0, end] = moment_sums[end] ** 2 / weight_sums[end]
    stack = np.empty((64, 4), np.int64)  # Rows of (min_end, max_end, min_start, max_start).
    for layer in range(1, class_count):
        stack[0, 0] = bin_count if layer == class_count - 1 else layer + 1
        stack[0, 1] = bin_count
        stack[0, 2] = layer
        stack[0, 3] = bin_count - 1
        stack_size = 1
        while stack_size:
            stack_size -= 1
            min_end = stack[stack_size, 0]
            max_end = stack[stack_size, 1]
            min_start = stack[stack_size, 2]
            max_start = stack[stack_size, 3]
            while min_end <= max_end:
                end = (min_end + max_end) // 2
                best_score = -1.0
                best_start = min_start
                for start in range(min_start, min(max_start, end - 1) + 1):
                    moment = moment_sums[end] - moment_sums[start]
                    weight = weight_sums[end] - weight_sums[start]
                    score = scores[layer - 1, start] + moment**2 / weight
                    if score > best_score:
                        best_score = score
                        best_start = start
                scores[layer, end] = best_score
                last_starts[layer, end] = best_start
                # Push the upper half, and continue with the lower half.
                stack[stack_size, 0] = end + 1
                stack[stack_size, 1] = max_end
                stack[stack_size, 2] = best_start
                stack[stack_size, 3] = max_start
                stack_size += 1
                max_end = end - 1
                max_start = best_start
    starts = np.empty(class_count - 1, np.intp)
    optima = np.zeros(class_count)
    end = bin_count
    for layer in range(class_count - 1, 0, -1):
        end = last_starts[layer, end]
        starts[layer - 1] = end
        optima[layer] = scores[layer, bin_count]
    return starts, optima
