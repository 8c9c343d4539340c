"""Notices and charts that methods of several families share."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from ..core.charts import Chart, Curve
from ..core.image import Image
from ..numerics.clustering.mixture import Mixture
from ..numerics.histograms.histogram import Histogram
from ..numerics.histograms.intensity import Gray, compute_intensities

CLASS_CHART_BIN_COUNT = 128
CLASS_CHART_SAMPLE_COUNT = 1 << 17
MAX_CLASS_CURVE_COUNT = 16
MIXTURE_CHART_BIN_COUNT = 256
CURVE_POINT_COUNT = 400


def describe_unreached_pixels(image: Image, labels: np.ndarray) -> list[str]:
    """Return one notice if the mask disconnects valid pixels from every seed, and else none."""
    if image.valid is None:
        return []
    unreached_count = image.valid_count - np.count_nonzero(labels)
    if not unreached_count:
        return []
    return [f"{unreached_count:,} pixels are cut off from every seed by the mask and got label 0."]


def create_class_chart(image: Image, labels: np.ndarray) -> Chart:
    """Return the intensity histogram, overlaid with the histograms of the lowest labels.

    The curves are computed from a sample of the pixels, and scaled to the counts of the image.
    """
    intensities = compute_intensities(image, Gray())
    edges, counts = intensities.histogram.rebin_uniform(CLASS_CHART_BIN_COUNT)
    label_image = intensities.image.with_data(labels)
    sampled_values = intensities.image.sample_pixels(CLASS_CHART_SAMPLE_COUNT)[:, 0]
    sampled_labels = label_image.sample_pixels(CLASS_CHART_SAMPLE_COUNT)[:, 0]
    bin_centers = (edges[:-1] + edges[1:]) / 2
    pixels_per_sample = image.valid_count / len(sampled_values)
    curves = []
    for label in np.unique(sampled_labels[sampled_labels > 0])[:MAX_CLASS_CURVE_COUNT].tolist():
        label_counts, _ = np.histogram(sampled_values[sampled_labels == label], edges)
        curves.append(Curve(bin_centers, label_counts * pixels_per_sample, f"Label {label}", label))
    return Chart("Intensity", bars=(edges, counts), curves=curves)


def create_mixture_chart(
    histogram: Histogram, model: Mixture, thresholds: Sequence[float], show_curves: bool = True
) -> Chart:
    """Return the histogram with the class boundaries at `thresholds`.

    Each class of the one-dimensional `model` is drawn as its Gaussian if `show_curves` is set, and
    else as a marker at its mean.
    """
    edges, counts = histogram.rebin_uniform(MIXTURE_CHART_BIN_COUNT)
    create_curves = _create_gaussian_curves if show_curves else _create_mean_markers
    curves = create_curves(model, edges, counts)
    return Chart("Intensity", bars=(edges, counts), curves=curves, levels=thresholds)


def _create_mean_markers(model: Mixture, edges: np.ndarray, counts: np.ndarray) -> list[Curve]:
    """Return a marker for each class, on top of the histogram at the mean of the class."""
    bin_centers = (edges[:-1] + edges[1:]) / 2
    counts_at_means = np.interp(model.means, bin_centers, counts)
    return [
        Curve(mean, count, f"Class {label}", label, is_scatter=True)
        for label, (mean, count) in enumerate(zip(model.means, counts_at_means, strict=True), 1)
    ]


def _create_gaussian_curves(model: Mixture, edges: np.ndarray, counts: np.ndarray) -> list[Curve]:
    """Return the expected pixel count per bin of each class, followed by their sum.

    Each Gaussian is integrated over the width of a bin, so a narrow one is no taller than its bar.
    """
    stds = np.sqrt(model.covariances[:, 0])
    x = np.linspace(edges[0], edges[-1], CURVE_POINT_COUNT)
    half_bin_width = (edges[1] - edges[0]) / 2
    upper_cdf = ndtr((x + half_bin_width - model.means) / stds)
    lower_cdf = ndtr((x - half_bin_width - model.means) / stds)
    expected_counts = (upper_cdf - lower_cdf) * model.weights[:, None] * counts.sum()
    gaussians = [Curve(x, y, f"Class {label}", label) for label, y in enumerate(expected_counts, 1)]
    return [*gaussians, Curve(x, expected_counts.sum(0), "Sum")]
