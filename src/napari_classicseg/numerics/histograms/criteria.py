"""Criteria for a threshold between two classes, with ImageJ's conventions where it has its own.

Each takes the counts of uniform bins and returns a *cut*: the index of the last bin of the dark
class. It returns None if the histogram defines no cut. Sezgin and Sankur (2004) review most of
them.
"""

from collections.abc import Callable

import numpy as np

from .histogram import Histogram

MAX_ITERATIONS = 10_000


def _sum_below(terms: np.ndarray) -> np.ndarray:
    """Return for each cut the sum of `terms` over the dark class."""
    return np.cumsum(terms)


def _sum_above(terms: np.ndarray) -> np.ndarray:
    """Return for each cut the sum of `terms` over the bright class."""
    return np.append(np.cumsum(terms[::-1])[-2::-1], 0)


def _compute_mean_bin(counts: np.ndarray) -> float:
    return (counts * np.arange(len(counts))).sum() / counts.sum()


def _compute_class_means(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each cut the mean bin index of the dark class and of the bright class."""
    moments = counts * np.arange(len(counts))
    return _sum_below(moments) / _sum_below(counts), _sum_above(moments) / _sum_above(counts)


def _find_best_cut(counts: np.ndarray, scores: np.ndarray) -> int:
    """Return the first cut with the highest score, among those that leave two classes."""
    has_two_classes = (_sum_below(counts) > 0) & (_sum_above(counts) > 0)
    return int(np.argmax(np.where(has_two_classes, scores, -np.inf)))


def _find_first_true(condition: np.ndarray) -> int | None:
    return int(np.argmax(condition)) if condition.any() else None


def _find_fixed_point(cut: int, next_cuts: np.ndarray) -> int:
    """Iterate `cut = next_cuts[cut]` until it is stable, or would leave the histogram."""
    for _ in range(len(next_cuts)):
        if not 0 <= next_cuts[cut] < len(next_cuts) or next_cuts[cut] == cut:
            break
        cut = int(next_cuts[cut])
    return cut


def find_mean_cut(counts: np.ndarray) -> int:
    return int(_compute_mean_bin(counts))


def find_percentile_cut(counts: np.ndarray) -> int:
    """Put half of the pixels in each class (Doyle 1962)."""
    return _find_best_cut(counts, -np.abs(_sum_below(counts) / counts.sum() - 0.5))


def find_isodata_cut(counts: np.ndarray) -> int | None:
    """Take the first cut midway between its truncated class means (Ridler and Calvard 1978)."""
    dark_means, bright_means = _compute_class_means(counts)
    cuts = np.arange(len(counts))
    midpoints = np.floor((np.floor(np.roll(dark_means, 1)) + np.floor(bright_means)) / 2 + 0.5)
    first_occupied = np.argmax(counts[1:] > 0) + 1
    return _find_first_true((midpoints == cuts) & (cuts > first_occupied))


def find_ij_isodata_cut(counts: np.ndarray) -> int | None:
    """Apply ImageJ's older variant of IsoData, which ignores the first and the last bin."""
    counts = np.pad(counts[1:-1], 1)
    midpoints = np.add(*_compute_class_means(counts)) / 2
    is_defined = np.isfinite(midpoints)
    is_past_midpoint = np.arange(len(counts)) + 2 > midpoints
    cut = _find_first_true(is_defined & (is_past_midpoint | ~np.roll(is_defined, -2)))
    return None if cut is None else int(midpoints[cut] + 0.5)


def find_default_cut(counts: np.ndarray) -> int | None:
    """Apply ImageJ's default: `find_ij_isodata_cut` after clipping a dominant bin."""
    second_largest, largest = np.sort(counts)[-2:]
    if largest > 2 * second_largest:
        counts = np.minimum(counts, int(1.5 * second_largest))
    return find_ij_isodata_cut(counts)


def find_li_cut(counts: np.ndarray) -> int:
    """Minimize the cross entropy by iteration (Li and Tam 1998)."""
    dark_means, bright_means = _compute_class_means(counts)
    logarithmic_means = (dark_means - bright_means) / (np.log(dark_means) - np.log(bright_means))
    initial_cut = int(_compute_mean_bin(counts) + 0.5)
    return _find_fixed_point(initial_cut, np.floor(logarithmic_means + 0.5))


def find_min_error_cut(counts: np.ndarray) -> int:
    """Iterate to where the Gaussians of the two classes cross (Kittler and Illingworth 1986)."""
    dark_means, bright_means = _compute_class_means(counts)
    squares = counts * np.arange(len(counts)) ** 2.0
    dark_counts = _sum_below(counts)
    bright_counts = _sum_above(counts)
    dark_variances = _sum_below(squares) / dark_counts - dark_means**2
    bright_variances = _sum_above(squares) / bright_counts - bright_means**2
    # The Gaussians cross where a x² - 2 b x + c = 0. ImageJ uses the decadic logarithm in c.
    a = 1 / dark_variances - 1 / bright_variances
    b = dark_means / dark_variances - bright_means / bright_variances
    log_ratios = np.log10(dark_variances * bright_counts**2 / (bright_variances * dark_counts**2))
    c = dark_means**2 / dark_variances - bright_means**2 / bright_variances + log_ratios
    return _find_fixed_point(find_mean_cut(counts), np.floor((b + np.sqrt(b * b - a * c)) / a))


def find_moments_cut(counts: np.ndarray) -> int | None:
    """Preserve the first three moments in the two-level image (Tsai 1985)."""
    fractions = counts / counts.sum()
    offsets = np.arange(len(counts)) - (fractions * np.arange(len(counts))).sum()
    skewness = (fractions * offsets**3).sum() / (fractions * offsets**2).sum() ** 1.5
    dark_fraction = (1 + skewness / np.hypot(skewness, 2)) / 2
    return _find_first_true(_sum_below(fractions) > dark_fraction - 1e-12)


def _find_renyi_cut(counts: np.ndarray, order: float) -> int:
    """Maximize the sum of the two classes' Rényi entropies of `order`. Order 1 is Shannon's."""

    def compute_entropies(sum_class: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        totals = sum_class(counts)
        if order == 1:
            return np.log(totals) - sum_class(counts * np.log(np.maximum(counts, 1))) / totals
        return np.log(sum_class(counts**order) / totals**order) / (1 - order)

    return _find_best_cut(counts, compute_entropies(_sum_below) + compute_entropies(_sum_above))


def find_max_entropy_cut(counts: np.ndarray) -> int:
    """Maximize the sum of the classes' Shannon entropies (Kapur, Sahoo and Wong 1985)."""
    return _find_renyi_cut(counts, 1)


def find_yen_cut(counts: np.ndarray) -> int:
    """Maximize the correlation (Yen, Chang and Chang 1995): Rényi's entropy of order 2."""
    return _find_renyi_cut(counts, 2)


def find_renyi_entropy_cut(counts: np.ndarray) -> int:
    """Take a weighted mean of the cuts of three orders (Sahoo, Wilkins and Yeager 1997)."""
    cuts = np.sort([_find_renyi_cut(counts, order) for order in (0.5, 1, 2)])
    lower_two_agree, upper_two_agree = np.diff(cuts) <= 5
    if lower_two_agree == upper_two_agree:
        betas = np.array([1, 2, 1])
    elif lower_two_agree:
        betas = np.array([0, 1, 3])
    else:
        betas = np.array([3, 1, 0])
    min_fraction, _, max_fraction = _sum_below(counts)[cuts] / counts.sum()
    base_weights = np.array([min_fraction, 0, 1 - max_fraction])
    return int(cuts @ (base_weights + betas * (max_fraction - min_fraction) / 4) + 1e-9)


def find_huang_cut(counts: np.ndarray) -> int:
    """Minimize the fuzziness of each pixel's membership in its class (Huang and Wang 1995)."""
    bins = np.arange(len(counts))
    dark_means, bright_means = _compute_class_means(counts)
    class_means = np.where(bins <= bins[:, None], dark_means[:, None], bright_means[:, None])
    membership = 1 / (1 + np.abs(bins - class_means) / np.ptp(np.flatnonzero(counts)))
    entropy = -membership * np.log(membership) - (1 - membership) * np.log(1 - membership)
    return _find_best_cut(counts, -(np.nan_to_num(entropy) * counts).sum(1))


def find_shanbhag_cut(counts: np.ndarray) -> int:
    """Balance the fuzzy information of the two classes (Shanbhag 1994)."""
    bins = np.arange(len(counts))
    is_dark = bins <= bins[:, None]  # The axes are (cut, bin).
    class_sizes = np.where(is_dark, _sum_below(counts)[:, None], _sum_above(counts)[:, None])
    farther_counts = np.where(is_dark, _sum_below(counts) - counts, _sum_above(counts))
    information = counts * np.log(1 - farther_counts / (2 * class_sizes)) / class_sizes
    return _find_best_cut(counts, -np.abs(np.where(is_dark, information, -information).sum(1)))


def find_triangle_cut(counts: np.ndarray) -> int | None:
    """Take the bin farthest below the line from the peak to the far end (Zack et al. 1977)."""
    occupied = np.flatnonzero(counts)
    peak = int(np.argmax(counts))
    max_index = len(counts) - 1
    if (counts[occupied] == counts[peak]).all():
        return None
    first = max(occupied[0] - 1, 0)
    last = min(occupied[-1] + 1, max_index)
    is_mirrored = peak - first < last - peak
    if is_mirrored:  # Make the longer tail the left one.
        counts = counts[::-1]
        first = max_index - last
        peak = max_index - peak
    bins = np.arange(first, peak + 1)
    distances = counts[peak] * (bins - first) - (peak - first) * (counts[bins] - counts[first])
    cut = first + int(np.argmax(distances)) - 1
    return max_index - cut if is_mirrored else cut


def _smooth_until_bimodal(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the smoothed counts and the indices of their two modes, or None if never bimodal."""
    for _ in range(MAX_ITERATIONS):
        modes = np.flatnonzero((counts[1:-1] > counts[:-2]) & (counts[1:-1] > counts[2:])) + 1
        if len(modes) == 2:
            return counts, modes
        counts = np.convolve(counts, np.ones(3))[1:-1] / 3
    return None


def find_intermodes_cut(counts: np.ndarray) -> int | None:
    """Cut midway between the two modes that smoothing leaves (Prewitt and Mendelsohn 1966)."""
    first, last = np.flatnonzero(counts)[[0, -1]]
    bimodal = _smooth_until_bimodal(counts[first : last + 1])
    if bimodal is None:
        return None
    _, modes = bimodal
    return int(first + modes.sum() // 2)


def find_minimum_cut(counts: np.ndarray) -> int | None:
    """Cut at the first minimum once smoothing leaves two modes (Prewitt and Mendelsohn 1966)."""
    bimodal = _smooth_until_bimodal(counts)
    if bimodal is None:
        return None
    smoothed_counts, _ = bimodal
    differences = np.diff(smoothed_counts)
    return _find_first_true(np.append(False, (differences[:-1] < 0) & (differences[1:] >= 0)))


#: The function and the maximum bin count for each released value of the setting `method`.
#: Criteria that depend on the histogram's shape get fewer bins, so that those are well filled.
CRITERIA: dict[str, tuple[Callable[[np.ndarray], int | None], int]] = {
    "ij_isodata": (find_ij_isodata_cut, 4096),
    "isodata": (find_isodata_cut, 4096),
    "li": (find_li_cut, 4096),
    "mean": (find_mean_cut, 4096),
    "min_error": (find_min_error_cut, 4096),
    "moments": (find_moments_cut, 4096),
    "percentile": (find_percentile_cut, 4096),
    "default": (find_default_cut, 256),
    "huang": (find_huang_cut, 256),
    "intermodes": (find_intermodes_cut, 256),
    "max_entropy": (find_max_entropy_cut, 256),
    "minimum": (find_minimum_cut, 256),
    "renyi_entropy": (find_renyi_entropy_cut, 256),
    "shanbhag": (find_shanbhag_cut, 256),
    "triangle": (find_triangle_cut, 256),
    "yen": (find_yen_cut, 256),
}


def compute_criterion_threshold(histogram: Histogram, name: str) -> float | None:
    """Return the threshold of the criterion `name`, or None if it is undefined.

    A threshold always leaves pixels in both classes.
    """
    find_cut, max_bin_count = CRITERIA[name]
    counts, edges = _to_uniform_bins(histogram, max_bin_count)
    with np.errstate(all="ignore"):  # A cut with an empty class scores NaN and is never chosen.
        cut = find_cut(counts)
    if cut is None:
        return None
    first, last = np.flatnonzero(counts)[[0, -1]]
    threshold = float(edges[np.clip(cut, first, last - 1) + 1])
    return float(np.ceil(threshold) if histogram.is_integer else histogram.dtype.type(threshold))


def _to_uniform_bins(histogram: Histogram, max_bin_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return counts and edges. Values that are 8-bit data at any scale get its 256 bins."""
    if histogram.lattice_step:
        is_8_bit = histogram.is_integer and histogram.lows[0] >= 0 and histogram.highs[-1] < 256
        step = 1.0 if is_8_bit else histogram.lattice_step
        codes = np.rint(histogram.values / step)
        if codes[0] >= 0 and codes[-1] < 256 and abs(histogram.lows[0] / step - codes[0]) < 0.05:
            counts = np.bincount(codes.astype(int), histogram.counts, minlength=256)
            return counts, (np.arange(257) - 0.5) * step
    edges, counts = histogram.rebin_uniform(max_bin_count)
    margin = 1  # Some criteria ignore the first and the last bin.
    width = edges[1] - edges[0]
    return np.pad(counts, margin), edges[0] + width * np.arange(-margin, len(edges) + margin)
