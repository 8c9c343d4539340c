import math
from dataclasses import replace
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
from ...numerics.clustering.lloyd import find_nearest_centers, fit_kmeans_restarts, sample_coreset
from ...numerics.clustering.mixture import CovarianceType, Mixture, apply_softmax, fit_mixture
from ...numerics.clustering.potts import find_argmax
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.otsu import find_optimal_partition
from ._mixture_result import (
    check_class_count,
    create_class_result,
    create_convergence_chart,
    to_unscaled_mixture,
)
from ._stored_fit import translate_fit_errors
from ._weighted_samples import WeightedSamples, serialize_scale, summarize_pixels

MAX_AUTOMATIC_CLASS_COUNT = 8
#: BIC counts no more pixels than this. Neighbors are not independent and no class is exactly
#: Gaussian, so with millions of pixels every further class would lower the BIC.
MAX_BIC_SAMPLE_COUNT = 600
RESTART_COUNT = 4
#: An image with at most this many distinct values holds classes, not quantized intensities.
MAX_DISCRETE_VALUE_COUNT = 16
CONVERGENCE_CHART = "Log-likelihood"


@method(
    "Gaussian mixture (EM)",
    "classes",
    dock="Clustering",
    aliases=("GMM", "expectation maximization"),
    scaling="summary",
    bytes_per_pixel=3,
    freezes=True,
)
def gaussian_mixture(
    image: Image,
    features: Features,
    *,
    classes: Annotated[int, Range(1, 32)] | None = 3,
    covariance: CovarianceType = "full",
    smoothness: Smoothness = 0.0,
    iterations: Annotated[int, Range(0, 10_000), Advanced] = 100,
    exclude: Exclude = "auto",
    random_state: RandomState = 0,
    fit: StoredModel = None,
) -> Segmentation:
    """Fit Gaussians by expectation maximization, and give each pixel its most probable class.

    EM starts from k-means. It runs on the histogram of one feature, or on a weighted sample of
    several. No variance falls below that of rounding to the image's own steps, so no class
    collapses. `model` has `weights`, `means`, `covariances`, `log_likelihood` (the mean for each
    pixel, in the image's units), `history` and `converged`.

    Parameters
    ----------
    classes
        The number of classes. None chooses up to 8 by the Bayesian information criterion.
    covariance
        Each class has its own "full" covariance, all share one ("tied"), or features are
        independent ("diagonal") and also equally wide ("spherical").
    iterations
        The maximum number of EM iterations.

    References
    ----------
    Dempster, Laird and Rubin (1977). Maximum likelihood from incomplete data via the EM algorithm.
    Journal of the Royal Statistical Society B 39, 1-38.

    Examples
    --------
    >>> cs.gaussian_mixture([[1, 2, 3, 11, 12, 13]], classes=2).labels.tolist()
    [[1, 1, 1, 2, 2, 2]]
    """
    samples = summarize_pixels(image, features, exclude, classes or 2, random_state, fit)
    charts = {}
    chosen = {}
    if fit is not None:
        final_model = _deserialize_mixture(fit, feature_count=len(samples.points))
    elif classes is None:
        final_model, bic_scores = _select_by_bic(
            samples, covariance, iterations, random_state, image.valid_count
        )
        chosen["classes"] = len(final_model)
        charts["Choice of classes"] = partial(_create_bic_chart, bic_scores, len(final_model))
    else:
        final_model = _fit_samples(
            samples, classes, covariance, iterations, random_state, RESTART_COUNT
        )
    final_model = final_model.reorder_classes(samples.order_by_brightness(final_model.means))
    history = final_model.history
    log_likelihoods = [
        model.log_likelihood for model in to_unscaled_mixture(samples, final_model).history
    ]

    def create_result(model: Mixture, iteration: int) -> Segmentation:
        """Label the image by `model`, the state of EM after `iteration`."""
        convergence_charts = {}
        if history:  # A stored fit has none.
            convergence_charts[CONVERGENCE_CHART] = partial(
                create_convergence_chart, CONVERGENCE_CHART, log_likelihoods, iteration
            )
        notices = []
        if not fit:
            notices += check_class_count(len(model), classes or 0)
            notices += _check_unused_classes(samples, model)
        tile_log_likelihoods: list[float] = []
        result = create_class_result(
            samples,
            model,
            smoothness,
            partial(_label_points, model, tile_log_likelihoods),
            charts=convergence_charts | charts,
            notices=notices,
            chosen=chosen,
            stages=[partial(create_result, state, index) for index, state in enumerate(history)],
            convergence_chart=CONVERGENCE_CHART if history else None,
            frozen=MethodCall("gaussian_mixture", {"fit": _serialize_mixture(samples, model)}),
        )
        # A lazy image has not been labeled yet, so its tile sums are incomplete.
        complete_sums = [] if image.is_lazy else tile_log_likelihoods
        log_likelihood = _compute_mean_log_likelihood(samples, model, complete_sums)
        result.model = to_unscaled_mixture(samples, replace(model, log_likelihood=log_likelihood))
        return result

    return create_result(final_model, len(history) - 1)


def _label_points(
    model: Mixture,
    tile_log_likelihoods: list[float],
    points: np.ndarray,
    valid_mask: np.ndarray | None,
) -> np.ndarray:
    """Return the labels of one tile, and append its log-likelihood to `tile_log_likelihoods`."""
    log_joint = model.compute_log_joint(points)
    class_indices = find_argmax(log_joint)
    _, log_likelihoods = apply_softmax(log_joint.astype(np.float32))
    total = log_likelihoods.sum(where=True if valid_mask is None else valid_mask, dtype=float)
    tile_log_likelihoods.append(float(total))
    return class_indices + 1


def _compute_mean_log_likelihood(
    samples: WeightedSamples, model: Mixture, tile_log_likelihoods: list[float]
) -> float:
    """Average over the full histogram or all tiles if possible, and otherwise over the coreset."""
    if samples.intensities:
        histogram = samples.intensities.histogram
        _, log_likelihoods = model.compute_posteriors(samples.normalize(histogram.values)[None])
        return float(np.average(log_likelihoods, weights=histogram.counts))
    if tile_log_likelihoods:
        return math.fsum(tile_log_likelihoods) / samples.image.valid_count
    return _score_on_samples(samples, model)


def _score_on_samples(samples: WeightedSamples, model: Mixture) -> float:
    """Return the weighted mean log-likelihood of the sample points."""
    _, log_likelihoods = model.compute_posteriors(samples.points)
    return float(np.average(log_likelihoods, weights=samples.weights))


def _select_by_bic(
    samples: WeightedSamples,
    covariance: CovarianceType,
    iterations: int,
    seed: int,
    pixel_count: int,
) -> tuple[Mixture, np.ndarray]:
    """Return the model with the lowest BIC, and the BIC of each class count from 1."""
    models = [
        _fit_samples(samples, class_count, covariance, iterations, seed, restart_count=1)
        for class_count in range(1, MAX_AUTOMATIC_CLASS_COUNT + 1)
    ]
    sample_count = min(pixel_count, MAX_BIC_SAMPLE_COUNT)
    scores = np.array([_compute_bic(model, covariance, sample_count) for model in models])
    return models[scores.argmin()], scores


def _compute_bic(model: Mixture, covariance: CovarianceType, sample_count: int) -> float:
    class_count, feature_count = model.means.shape
    covariance_parameter_count = {
        "full": class_count * feature_count * (feature_count + 1) / 2,
        "tied": feature_count * (feature_count + 1) / 2,
        "diagonal": class_count * feature_count,
        "spherical": class_count,
    }[covariance]
    parameter_count = class_count - 1 + class_count * feature_count + covariance_parameter_count
    penalty = parameter_count * math.log(max(sample_count, 2))
    return penalty - 2 * sample_count * model.log_likelihood


def _create_bic_chart(scores: np.ndarray, chosen_count: int) -> Chart:
    curve = Curve(np.arange(len(scores)) + 1, scores, "BIC")
    return Chart("Classes", "BIC", curves=[curve], reference_lines={"chosen": chosen_count})


def _fit_samples(
    samples: WeightedSamples,
    class_count: int,
    covariance: CovarianceType,
    iterations: int,
    seed: int,
    restart_count: int,
) -> Mixture:
    """Run EM from the Otsu partition of intensity alone, or else from the best k-means restart."""
    points = samples.points
    weights = samples.weights
    min_variance = _compute_min_variance(samples)
    run_em = partial(fit_mixture, covariance=covariance, min_variance=min_variance)
    if samples.intensities:
        histogram = samples.intensities.histogram
        first_bins = find_optimal_partition(histogram, class_count)[0]
        thresholds = samples.normalize(histogram.lows[first_bins])
        initial_classes = np.searchsorted(thresholds, points[0], "right")
        return run_em(points, weights, initial_classes, iterations=iterations, tolerance=1e-6)

    rng = np.random.default_rng(seed)
    trial_points, trial_weights = sample_coreset(points, 4096, rng, weights)
    trials = [
        run_em(
            trial_points,
            trial_weights,
            find_nearest_centers(trial_points, kmeans_fit.centers)[0],
            iterations=min(iterations, 40),
            tolerance=5e-4,
        )
        for kmeans_fit in fit_kmeans_restarts(points, weights, class_count, rng, restart_count)
    ]
    # The trials only select the start. EM is repeated from it on all points, so that the
    # likelihoods in its history are comparable.
    best_trial = max(trials, key=lambda trial: round(_score_on_samples(samples, trial), 4))
    return run_em(points, weights, best_trial.history[0], iterations=iterations, tolerance=2e-4)


def _compute_min_variance(samples: WeightedSamples) -> float:
    """Return the variance of the first channel's quantization error, on the normalized scale."""
    if samples.intensities:
        histogram = samples.intensities.histogram
        unit = samples.space.units[0]
    else:
        histogram = compute_array_histogram(samples.image.sample_pixels(4096)[:, 0])
        unit = samples.space.colors.spans[0]
    is_discrete = len(histogram) <= MAX_DISCRETE_VALUE_COUNT
    if samples.intensities and is_discrete and len(histogram) > 1:
        return float(np.diff(histogram.values).min() / unit / 20) ** 2
    quantization_variance = 0.0 if is_discrete else (histogram.lattice_step / unit) ** 2 / 12
    squared_deviations = (samples.points - samples.points.mean(1, keepdims=True)) ** 2
    mean_variance = np.average(squared_deviations, axis=1, weights=samples.weights).mean()
    return max(quantization_variance, 1e-6 * mean_variance)


def _check_unused_classes(samples: WeightedSamples, model: Mixture) -> list[str]:
    """Return a notice for each class that is the most probable at none of the sample points."""
    assigned_classes = find_argmax(model.compute_log_joint(samples.points))
    return [
        f"Class {index + 1} is almost never the most probable class. Try fewer `classes`."
        for index in np.setdiff1d(np.arange(len(model)), assigned_classes)
    ]


def _serialize_mixture(samples: WeightedSamples, model: Mixture) -> dict[str, object]:
    return serialize_scale(samples) | {
        "weights": model.weights.tolist(),
        "means": model.means.tolist(),
        "covariances": model.covariances.tolist(),
    }


def _deserialize_mixture(fit: StoredModel, feature_count: int) -> Mixture:
    with translate_fit_errors():
        weights = np.array(fit["weights"], float)
        means_shape = (len(weights), feature_count)
        covariances = np.array(fit["covariances"], float).reshape(*means_shape, feature_count)
        np.linalg.cholesky(covariances)  # Raises unless they are positive definite.
        return Mixture(weights, np.array(fit["means"], float).reshape(means_shape), covariances)
