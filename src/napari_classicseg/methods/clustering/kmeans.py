from functools import partial
from typing import Annotated

import numpy as np

from ...core.charts import Chart, Curve
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation
from ...core.settings import Advanced, Exclude, RandomState, Range, Smoothness, StoredModel
from ...numerics.clustering.features import Features
from ...numerics.clustering.lloyd import KMeansFit, find_nearest_centers, fit_kmeans, run_lloyd
from ...numerics.histograms.otsu import find_optimal_partition
from ._mixture_result import (
    check_class_count,
    create_class_result,
    create_convergence_chart,
    create_spherical_mixture,
)
from ._stored_fit import translate_fit_errors
from ._weighted_samples import WeightedSamples, serialize_scale, summarize_pixels

CONVERGENCE_CHART = "Cost by iteration"


@method(
    "k-means",
    "classes",
    dock="Clustering",
    aliases=("quantize colors",),
    scaling="summary",
    bytes_per_pixel=3,
    freezes=True,
)
def kmeans(
    image: Image,
    features: Features,
    *,
    classes: Annotated[int, Range(1, 254)] = 3,
    smoothness: Smoothness = 0.0,
    restarts: Annotated[int, Range(1, 100), Advanced] = 6,
    exclude: Exclude = "auto",
    random_state: RandomState = 0,
    fit: StoredModel = None,
) -> Segmentation:
    """Split the pixels into classes of least squared distance to their centers.

    On intensity alone the result is the exact optimum. Otherwise Lloyd's algorithm runs from
    k-means++ starts on a weighted sample. `model.centers` is in the features' units.

    Parameters
    ----------
    classes
        The number of classes.
    restarts
        The number of k-means++ initializations. The one with the lowest cost is kept.

    References
    ----------
    Lloyd (1982). Least squares quantization in PCM. IEEE Transactions on Information Theory 28,
    129-137.

    Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding. ACM-SIAM
    Symposium on Discrete Algorithms, 1027-1035.

    Examples
    --------
    >>> cs.kmeans([[1, 3, 10, 12]], classes=2).model.centers.round(6).tolist()
    [[2.0], [11.0]]
    """
    samples = summarize_pixels(image, features, exclude, classes, random_state, fit)
    exact_thresholds = None
    if fit is not None:
        final_fit = _deserialize_fit(fit, feature_count=len(samples.points))
    elif samples.intensities:
        final_fit, exact_thresholds = _cluster_histogram(samples, classes)
    else:
        rng = np.random.default_rng(random_state)
        final_fit = fit_kmeans(samples.points, samples.weights, classes, rng, restarts)
    history = _build_history(samples, final_fit, is_exact=exact_thresholds is not None)
    last_iteration = len(history) - 1

    def create_result(iteration: int) -> Segmentation:
        """Label the image by the centers after `iteration`."""
        state = history[iteration]
        stored_fit = serialize_scale(samples) | {
            "centers": state.centers.tolist(),
            "cost": state.cost,
        }
        return create_class_result(
            samples,
            create_spherical_mixture(state.centers, state.cost),
            smoothness,
            lambda points, _: find_nearest_centers(points, state.centers)[0] + 1,
            show_gaussians=False,
            exact_thresholds=exact_thresholds if iteration == last_iteration else None,
            model=_to_unscaled_fit(samples, state),
            charts={
                CONVERGENCE_CHART: partial(_create_cost_chart, samples, history, iteration),
                "Cost by classes": partial(_create_elbow_chart, samples, classes, random_state),
            },
            notices=check_class_count(len(final_fit.centers), classes),
            stages=[partial(create_result, index) for index in range(len(history))],
            convergence_chart=CONVERGENCE_CHART,
            frozen=MethodCall("kmeans", {"fit": stored_fit}),
        )

    return create_result(last_iteration)


def _deserialize_fit(fit: StoredModel, feature_count: int) -> KMeansFit:
    with translate_fit_errors():
        centers = np.array(fit["centers"], float).reshape(-1, feature_count)
        return KMeansFit(centers, float(fit["cost"]))


def _to_unscaled_fit(samples: WeightedSamples, fit: KMeansFit) -> KMeansFit:
    """Convert the centers and the cost from the normalized scale to the features' own units."""
    return KMeansFit(samples.to_feature_units(fit.centers), fit.cost * samples.space.colors.unit**2)


def _cluster_histogram(samples: WeightedSamples, class_count: int) -> tuple[KMeansFit, list[float]]:
    """Return the exact k-means optimum of intensity alone, and its thresholds in image units."""
    assert samples.intensities
    histogram = samples.intensities.histogram
    cut_bins = find_optimal_partition(histogram, class_count)[0]
    first_bins = np.append(0, cut_bins)
    values = samples.normalize(histogram.values)
    class_sums = np.add.reduceat(values * histogram.counts, first_bins)
    centers = class_sums / np.add.reduceat(histogram.counts, first_bins)
    bins_per_class = np.diff(first_bins, append=len(values))
    cost = np.average((values - centers.repeat(bins_per_class)) ** 2, weights=histogram.counts)
    thresholds = [histogram.get_threshold_before(index) for index in cut_bins]
    return KMeansFit(centers[:, None], float(cost)), thresholds


def _build_history(
    samples: WeightedSamples, final_fit: KMeansFit, is_exact: bool
) -> list[KMeansFit]:
    """Return the state after each iteration, with the final classes ordered from dark to bright."""
    order = samples.order_by_brightness(final_fit.centers)
    states = final_fit.history or [final_fit]
    history = [state._replace(centers=state.centers[order]) for state in states]
    if not is_exact:
        return history
    # The exact optimum takes no iterations, so those of Lloyd's algorithm are shown before it.
    uniform_centers = np.linspace(0, 1, 2 * len(order) + 1)[1::2, None]
    lloyd_fit = run_lloyd(samples.points, samples.weights, uniform_centers, 30, 1e-4)
    return [*lloyd_fit.history, *history]


def _create_cost_chart(samples: WeightedSamples, history: list[KMeansFit], iteration: int) -> Chart:
    costs = [_to_unscaled_fit(samples, state).cost for state in history]
    return create_convergence_chart("Cost", costs, iteration)


def _create_elbow_chart(samples: WeightedSamples, class_count: int, seed: int) -> Chart:
    """Plot the cost for 1 to 10 classes. Dragging the line at `class_count` sets `classes`."""

    def compute_cost(count: int) -> float:
        if samples.intensities:
            return _cluster_histogram(samples, count)[0].cost
        rng = np.random.default_rng(seed)
        return fit_kmeans(samples.points, samples.weights, count, rng, 2).cost

    counts = np.unique([*range(1, 11), class_count])
    costs = np.array([compute_cost(count) for count in counts]) * samples.space.colors.unit**2
    return Chart(
        "Classes",
        "Cost",
        curves=[Curve(counts, costs, "Cost")],
        levels=[class_count],
        create_call=lambda levels: MethodCall("kmeans", {"classes": max(round(levels[0]), 1)}),
    )
