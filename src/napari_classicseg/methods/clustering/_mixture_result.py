"""Labels, probabilities and charts from a mixture. k-means is a mixture of equal spheres."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array, Window
from ...core.charts import Chart, Curve
from ...core.image import Image
from ...core.parallel import map_tiles
from ...core.result import Segmentation, segmentation
from ...core.tiling import get_compact_tile_shape
from ...core.validation import check_memory
from ...numerics.clustering.mixture import Mixture, apply_softmax
from ...numerics.clustering.potts import (
    ScoreFunction,
    smooth_labeling,
    smooth_probabilities,
)
from ...numerics.graphs.region_graph import compute_mean_image
from ...numerics.histograms.intensity import classify_by_thresholds
from .._diagnostics import create_mixture_chart
from ._weighted_samples import WeightedSamples

#: The first features are plotted in all pairs, and any others only against the first.
MAX_PAIRWISE_FEATURES = 4

#: Maps (feature, pixel) points and their validity mask, if any, to labels from 1.
type PointLabeler = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
type ChartFactories = Mapping[str, Callable[[], Chart]]


def to_unscaled_mixture(samples: WeightedSamples, model: Mixture) -> Mixture:
    """Convert `model` and its history from the normalized scale to the features' own units."""
    units = samples.space.units
    return replace(
        model,
        means=samples.to_feature_units(model.means),
        covariances=model.covariances * units * units[:, None],
        log_likelihood=model.log_likelihood - float(np.log(units).sum()),
        history=tuple(to_unscaled_mixture(samples, earlier) for earlier in model.history),
    )


def create_spherical_mixture(centers: np.ndarray, cost: float) -> Mixture:
    """Return equal Gaussians at the (class, feature) `centers`, with the total variance `cost`."""
    class_count, feature_count = centers.shape
    covariance = np.eye(feature_count) * max(cost / feature_count, 1e-12)
    weights = np.full(class_count, 1 / class_count)
    return Mixture(weights, centers, np.tile(covariance, (class_count, 1, 1)))


def create_class_result(
    samples: WeightedSamples,
    mixture: Mixture,
    smoothness: float,
    label_points: PointLabeler,
    *,
    show_gaussians: bool = True,
    exact_thresholds: Sequence[float] | None = None,
    charts: ChartFactories | None = None,
    notices: Sequence[str] = (),
    **result_fields: Any,
) -> Segmentation:
    """Label the image by `mixture`, which is on the normalized scale.

    Without `smoothness`, several features are labeled by `label_points`. Intensity alone is
    labeled by `exact_thresholds` or, if that is None, by the mixture's decision boundaries.
    `result_fields` are passed on to `Segmentation`.
    """
    thresholds, interval_classes = _find_thresholds(samples, mixture, exact_thresholds)
    labels: Array
    if smoothness:
        image, compute_scores = _load_score_function(samples, mixture)
        labels = smooth_labeling(image, compute_scores, smoothness, np.dtype(np.uint8))
        labels = labels * image.get_valid_mask()
    elif samples.intensities:
        labels = classify_by_thresholds(
            samples.image,
            thresholds,
            (interval_classes + 1).tolist(),
            samples.intensities.unmasked_padding,
        )
        histogram = samples.intensities.histogram
        thresholds = tuple(
            value for value in thresholds if histogram.lows[0] <= value <= histogram.highs[-1]
        )
    else:
        labels = samples.space.map_features(label_points, np.uint8)
    unscaled_mixture = to_unscaled_mixture(samples, mixture)
    feature_charts = _create_feature_charts(samples, unscaled_mixture, thresholds, show_gaussians)
    return segmentation(
        samples.image,
        labels,
        "classes",
        thresholds=thresholds,
        maps={"quantized": lambda: compute_mean_image(samples.image, labels)},
        probabilities=partial(_compute_probabilities, samples, mixture, smoothness),
        charts={**feature_charts, **(charts or {})},
        notices=[*samples.notices, *notices],
        **result_fields,
    )


def _find_thresholds(
    samples: WeightedSamples, mixture: Mixture, exact_thresholds: Sequence[float] | None
) -> tuple[tuple[float, ...], np.ndarray]:
    """Return the thresholds in image units, and the class index of each interval between them.

    Both are empty unless intensity is the only feature.
    """
    if not samples.intensities:
        return (), np.empty(0, int)
    if exact_thresholds is not None:
        return tuple(exact_thresholds), np.arange(len(mixture))
    boundaries, interval_classes = mixture.find_decision_boundaries()
    return tuple(samples.to_feature_units(boundaries).tolist()), interval_classes


def _load_score_function(samples: WeightedSamples, mixture: Mixture) -> tuple[Image, ScoreFunction]:
    """Load the image into memory, and return it with a function for its class log scores."""
    class_count = len(mixture)
    check_memory(samples.image.size, 16 + 4 * class_count)
    image = samples.image.load()
    if samples.intensities and samples.intensities.unmasked_padding is not None:
        image = image.with_mask(image.gray != samples.intensities.unmasked_padding)
    space = replace(samples.space, image=image)

    def compute_scores(window: Window) -> tuple[np.ndarray, np.ndarray]:
        features = space.compute_features(window)
        log_joint = mixture.compute_log_joint(features.reshape(len(features), -1))
        scores = (log_joint - log_joint.max(0)).astype(np.float32)
        return np.arange(1, class_count + 1), scores.reshape(class_count, *features.shape[1:])

    return image, compute_scores


def _compute_probabilities(
    samples: WeightedSamples, mixture: Mixture, smoothness: float
) -> np.ndarray:
    """Return the (class, z, y, x) probabilities, which are 0 at excluded pixels."""
    image, compute_scores = _load_score_function(samples, mixture)
    if smoothness:
        probabilities = smooth_probabilities(image, compute_scores, smoothness, len(mixture))
        return probabilities * image.get_valid_mask()

    def compute_tile(window: Window) -> np.ndarray:
        _, scores = compute_scores(window)
        return apply_softmax(scores)[0] * image.crop(window).get_valid_mask()

    output = np.empty((len(mixture), *image.shape_zyx), np.float32)
    return map_tiles(compute_tile, output, get_compact_tile_shape(image))


def _create_feature_charts(
    samples: WeightedSamples, model: Mixture, thresholds: tuple[float, ...], show_gaussians: bool
) -> ChartFactories:
    """Return the histogram of a single feature, or density plots of pairs of several features."""
    if samples.intensities:
        histogram = samples.intensities.histogram
        return {
            "Histogram": partial(create_mixture_chart, histogram, model, thresholds, show_gaussians)
        }
    names = samples.space.names
    pairs = [
        *itertools.combinations(range(min(len(names), MAX_PAIRWISE_FEATURES)), 2),
        *((0, feature) for feature in range(MAX_PAIRWISE_FEATURES, len(names))),
    ]
    return {
        f"{names[x]} and {names[y]}": partial(
            _create_density_chart, samples, model, [x, y], show_gaussians
        )
        for x, y in pairs
    }


def _create_density_chart(
    samples: WeightedSamples, model: Mixture, feature_pair: list[int], show_ellipses: bool
) -> Chart:
    """Plot the 2-D log histogram of two features, with the mean of each class."""
    x, y = samples.to_feature_units(samples.points.T)[:, feature_pair].T
    counts, y_edges, x_edges = np.histogram2d(y, x, 64, weights=samples.weights)
    curves = []
    classes = zip(model.means[:, feature_pair], model.covariances, strict=True)
    for label, (mean, covariance) in enumerate(classes, 1):
        curves.append(Curve(mean[:1], mean[1:], f"Class {label}", label, is_scatter=True))
        if show_ellipses:
            ellipse = _compute_ellipse(mean, covariance[np.ix_(feature_pair, feature_pair)])
            curves.append(Curve(ellipse[0], ellipse[1], f"Spread {label}", label))
    x_name, y_name = (samples.space.names[feature] for feature in feature_pair)
    return Chart(
        x_name,
        y_name,
        image=np.log1p(counts / samples.weights.mean()),
        extent=(x_edges[0], x_edges[-1], y_edges[0], y_edges[-1]),
        curves=curves,
    )


def _compute_ellipse(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return (2, point) coordinates of a 2-D Gaussian's contour at two standard deviations."""
    variances, principal_axes = np.linalg.eigh(covariance)
    semi_axes = 2 * principal_axes * np.sqrt(variances.clip(min=0))
    angles = np.linspace(0, 2 * np.pi, 49)
    return mean[:, None] + semi_axes @ [np.cos(angles), np.sin(angles)]


def check_class_count(actual_count: int, requested_count: int) -> list[str]:
    """Return a notice if fewer classes were found than requested."""
    if actual_count >= requested_count:
        return []
    return [f"The pixels support only {actual_count} of {requested_count} classes."]


def create_convergence_chart(name: str, values: list[float], iteration: int) -> Chart:
    """Plot `values` over the iterations, with a marker at the displayed `iteration`."""
    curve = Curve(np.arange(len(values)), np.array(values), name)
    marker = Curve(np.array([iteration]), np.array([values[iteration]]), "Shown", is_scatter=True)
    return Chart("Iteration", name, curves=[curve, marker])
