"""Thresholds between the modes of a histogram: at its valleys, or from fitted Gaussians."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...core.charts import Chart, Curve
from ...numerics.clustering.mixture import Mixture
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.otsu import find_optimal_partition
from ._global_threshold import CHART_BIN_COUNT


@dataclass(frozen=True)
class ModeFitParameters:
    """Tuning constants of the "valley" and "gaussian_fit" criteria."""

    #: Ratio. The automatic smoothing radius starts at the bin count over it, and then decreases.
    smoothing_radius_divisor: int = 32
    #: Squared bins. The minimum variance with which a Gaussian starts.
    min_initial_variance: float = 0.25
    #: Bins. The minimum standard deviation of a fitted Gaussian.
    min_std: float = 0.3
    #: Fraction of the pixels. The lower bound of a Gaussian's weight.
    min_weight: float = 1e-15
    #: The upper bound, in the same unit.
    max_weight: int = 2
    #: Evaluations of the residual in the least-squares fit.
    max_evaluation_count: int = 200


PARAMETERS = ModeFitParameters()


@dataclass(frozen=True)
class ModeFit:
    """The thresholds of one criterion, with the details that its chart and its result show."""

    thresholds: list[float]
    curves: list[Curve]
    mixture: Mixture | None = None  #: Only from "gaussian_fit".
    smoothing: int | None = None  #: Only from "valley": the smoothing radius, in bins.

    def add_curves(self, chart: Chart) -> Chart:
        """Return a copy of `chart` that shows this fit's curves."""
        return replace(chart, curves=self.curves)


def find_valley_thresholds(
    histogram: Histogram, class_count: int, smoothing: int | None
) -> ModeFit:
    """Threshold at the minima between the most prominent modes of the smoothed histogram.

    `smoothing` is the radius of a box filter, in bins. None selects the largest that leaves
    `class_count` modes. With fewer modes, there are fewer thresholds.
    """
    from scipy.signal import find_peaks

    edges, counts = histogram.rebin_uniform(CHART_BIN_COUNT)
    max_radius = len(counts) // PARAMETERS.smoothing_radius_divisor
    radii = range(max_radius, -1, -1) if smoothing is None else [smoothing]
    for radius in radii:
        smoothed = _smooth_counts(counts, radius)
        # The square root equalizes the noise of counts, so that a small mode is more prominent
        # than a fluctuation on a large one. The padding allows a mode in the first or last bin.
        peaks, properties = find_peaks(np.pad(np.sqrt(smoothed), 1), prominence=0)
        if len(peaks) >= class_count:
            break
    by_prominence = np.argsort(-properties["prominences"], kind="stable")
    modes = np.sort(peaks[by_prominence[:class_count]]) - 1

    thresholds = []
    for left, right in pairwise(modes):
        valley = smoothed[left:right]
        minima = left + np.flatnonzero(valley == valley.min())
        central_minimum = minima[len(minima) // 2]
        thresholds.append(_snap_threshold(histogram, edges[central_minimum + 1]))
    centers = (edges[:-1] + edges[1:]) / 2
    curves = [
        Curve(centers, smoothed, "Smoothed"),
        Curve(centers[modes], smoothed[modes], "Modes", is_scatter=True),
    ]
    return ModeFit(thresholds, curves, smoothing=radius)


def fit_gaussian_thresholds(histogram: Histogram, class_count: int) -> ModeFit:
    """Fit Gaussians to the histogram by least squares, and threshold where adjacent ones cross."""
    edges, counts = histogram.rebin_uniform(CHART_BIN_COUNT)
    bin_width = edges[1] - edges[0]
    bin_centers = np.arange(len(counts)) + 0.5
    initial = _estimate_initial_gaussians(histogram, class_count, edges[0], bin_width)
    fitted = _fit_gaussians(bin_centers, counts / counts.sum(), initial)
    weights, means, stds = fitted
    mixture = Mixture(
        weights / weights.sum(),
        edges[0] + bin_width * means[:, None],
        (bin_width * stds[:, None, None]) ** 2,
    )
    thresholds = [
        _snap_threshold(histogram, _find_crossing(mixture, index))
        for index in range(len(mixture) - 1)
    ]

    intensities = edges[0] + bin_width * bin_centers
    fitted_counts = _evaluate_gaussians(bin_centers, fitted) * counts.sum()
    first_label = 1 if class_count > 2 else 0  # A mask has the labels 0 and 1.
    curves = [
        Curve(intensities, component_counts, f"Gaussian {index + 1}", index + first_label)
        for index, component_counts in enumerate(fitted_counts)
    ]
    curves.append(Curve(intensities, fitted_counts.sum(0), "Sum"))
    return ModeFit(sorted(thresholds), curves, mixture)


def _smooth_counts(counts: np.ndarray, radius: int) -> np.ndarray:
    width = 2 * radius + 1
    return np.convolve(counts, np.ones(width))[radius : radius + len(counts)] / width


def _estimate_initial_gaussians(
    histogram: Histogram, class_count: int, first_edge: float, bin_width: float
) -> np.ndarray:
    """Return the weights, means and stds of Otsu's classes, in bins, concatenated in that order."""
    class_starts = np.append(0, find_optimal_partition(histogram, class_count)[0])
    positions = (histogram.values - first_edge) / bin_width
    counts, sums, squares = (
        np.add.reduceat(histogram.counts * positions**power, class_starts) for power in range(3)
    )
    means = sums / counts
    stds = np.sqrt(np.maximum(squares / counts - means**2, PARAMETERS.min_initial_variance))
    return np.concatenate([counts / counts.sum(), means, stds])


def _fit_gaussians(
    bin_centers: np.ndarray, frequencies: np.ndarray, initial: np.ndarray
) -> np.ndarray:
    """Return the rows weight, mean and std, with one column a Gaussian, sorted by mean."""
    from scipy.optimize import least_squares

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        predicted = _evaluate_gaussians(bin_centers, parameters).sum(0)
        return (predicted - frequencies) / frequencies.max()

    bin_count = len(bin_centers)
    lower_bounds = [PARAMETERS.min_weight, 0, PARAMETERS.min_std]
    upper_bounds = [PARAMETERS.max_weight, bin_count, bin_count + 1]
    solution = least_squares(
        compute_residuals,
        initial,
        bounds=np.repeat([lower_bounds, upper_bounds], len(initial) // 3, axis=1),
        x_scale="jac",
        max_nfev=PARAMETERS.max_evaluation_count,
    )
    fitted = solution.x.reshape(3, -1)
    return fitted[:, np.argsort(fitted[1])]


def _evaluate_gaussians(positions: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the weighted densities, of shape (Gaussian, position), for weights, means and stds."""
    weights, means, stds = parameters.reshape(3, -1, 1)
    return weights * np.exp(-0.5 * ((positions - means) / stds) ** 2) / (stds * np.sqrt(2 * np.pi))


def _find_crossing(mixture: Mixture, index: int) -> float:
    """Return the intensity at which component `index + 1` becomes more probable than `index`."""
    pair = mixture.reorder_classes(np.array([index, index + 1]))
    pair = replace(pair, weights=pair.weights / pair.weights.sum())
    boundaries, dominant_classes = pair.find_decision_boundaries()
    upward_crossings = boundaries[dominant_classes[1:] == 1]
    if len(upward_crossings):
        return upward_crossings[0]
    return pair.means.mean()  # One component dominates everywhere.


def _snap_threshold(histogram: Histogram, threshold: float) -> float:
    """Return a nearby threshold that the image's dtype represents, with pixels on both sides."""
    lowest = histogram.get_threshold_before(1)
    highest = histogram.get_threshold_before(len(histogram) - 1)
    threshold = float(np.clip(threshold, lowest, highest))
    return float(np.ceil(threshold) if histogram.is_integer else histogram.dtype.type(threshold))
