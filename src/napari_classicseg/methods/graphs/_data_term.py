"""The unary costs of a graph cut, from each label's colors and the distance to its seeds."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Window
from ...core.image import Image
from ...core.parallel import map_parallel
from ...numerics.clustering.lloyd import find_nearest_centers, fit_kmeans_restarts
from ...numerics.clustering.mixture import Mixture, fit_mixture
from ...numerics.filters.resample import upsample_linear
from ...numerics.filters.separable_filters import apply_gaussian
from ...numerics.morphology.neighborhoods import create_border_mask
from ._geodesic import compute_geodesic_distance

MAX_COMPONENT_COUNT = 5  # The Gaussians in the color model of one label.
PIXELS_PER_COMPONENT = 16
COLOR_SAMPLE_COUNT = 1500
#: The fraction of each color sample that comes from the seeds, so that a refit cannot drift away
#: after an early mistake.
SEED_SAMPLE_FRACTION = 0.3
MIN_COLOR_STD = 0.01  # On the normalized color scale.
MAX_COLOR_COST = np.float32(8)  # Nats. A color that no example has is only weak evidence.
MAX_DISTANCE_COST = np.float32(6)  # Nats.
#: The background counts as seeded at this geodesic distance outside the border of the image.
BORDER_DISTANCE = 1.0
#: The geodesic length of a path across a uniform image, where a full change of color is 1.
IMAGE_CROSSING_DISTANCE = 2.0
# In a volume, the background begins at this fraction of the distance from the objects to its
# strokes, and its distance rises inward with this slope. Both were chosen on a lesion and a liver.
SHELL_DISTANCE_FRACTION = 0.95
SHELL_SLOPE = 4.0


@dataclass(frozen=True)
class DataTerm:
    """Unary costs in nats, fitted on a downsampled copy of the image."""

    color_models: list[Mixture]  #: One for each label.
    distance_costs: np.ndarray  #: (label, z, y, x), on the blocks of the downsampled copy.

    def compute_costs(
        self, planes: np.ndarray, window: Window, block_shape: tuple[int, ...]
    ) -> np.ndarray:
        """Return the (label, z, y, x) costs in `window` of the (channel, z, y, x) `planes`.

        A cost is the color cost of `planes` plus `distance_costs`, which are upsampled by
        `block_shape`.
        """
        color_costs = _compute_color_costs(self.color_models, planes[:, *window])
        return color_costs + upsample_linear(self.distance_costs, block_shape, window)


def fit_data_term(
    image: Image,
    planes: np.ndarray,
    example_masks: np.ndarray,
    seed_masks: np.ndarray,
    noise_std: float,
    background_index: int | None,
) -> DataTerm:
    """Fit each label's colors in `example_masks`, and measure distances from `seed_masks`.

    Both masks are (label, z, y, x). The label at `background_index` also counts as seeded
    outside the image.
    """
    points = planes.reshape(len(planes), -1)
    color_models = [
        _fit_color_model(points, example_mask, seed_mask, noise_std)
        for example_mask, seed_mask in zip(example_masks, seed_masks, strict=True)
    ]
    if not seed_masks.any((1, 2, 3)).all():  # A box does not say where in it the object lies.
        return DataTerm(color_models, np.zeros(seed_masks.shape, np.float32))
    path_features = _compute_path_features(image, planes, color_models)
    distances = _compute_seed_distances(image, path_features, seed_masks, background_index)
    nearest = distances.min(0)
    costs = MAX_DISTANCE_COST * (distances - nearest) / (distances + nearest + np.float32(1e-6))
    return DataTerm(color_models, costs)


def _compute_path_features(
    image: Image, planes: np.ndarray, color_models: list[Mixture]
) -> np.ndarray:
    """Return the planes whose changes lengthen a path: the colors and their label probabilities."""
    likelihoods = np.exp(-_compute_color_costs(color_models, planes))
    probabilities = likelihoods / likelihoods.sum(0)
    sigmas = (1 if image.ndim == 3 else 0, 1, 1)
    smoothed = [apply_gaussian(plane, sigmas, image.valid) for plane in probabilities[1:]]
    return np.concatenate([planes, smoothed])


def _compute_seed_distances(
    image: Image, path_features: np.ndarray, seed_masks: np.ndarray, background_index: int | None
) -> np.ndarray:
    """Return the (label, z, y, x) geodesic distances to the seeds of each label."""
    image_length = max(np.multiply(image.shape_zyx, image.relative_spacing))
    length_cost = IMAGE_CROSSING_DISTANCE / image_length

    def measure_from(mask: np.ndarray) -> np.ndarray:
        return compute_geodesic_distance(image, path_features, mask, length_cost)

    distances = np.array(map_parallel(measure_from, list(seed_masks)))
    if background_index is not None:
        border_mask = create_border_mask(image.shape_zyx) & image.get_valid_mask()
        outside_distances = measure_from(border_mask) + np.float32(BORDER_DISTANCE)
        np.minimum(distances[background_index], outside_distances, out=distances[background_index])
        if image.ndim == 3:
            _extend_background_shell(distances, seed_masks, background_index)
    return distances


def _extend_background_shell(
    distances: np.ndarray, seed_masks: np.ndarray, background_index: int
) -> None:
    """Lower `distances` in place, as if the background's seeds surrounded the objects in 3-D.

    All strokes on one slice are equally far from a distant slice, so there the colors alone would
    decide the labels.
    """
    object_distances = np.delete(distances, background_index, 0).min(0)
    stroke_distance = np.median(object_distances[seed_masks[background_index]])
    shell_radius = SHELL_DISTANCE_FRACTION * stroke_distance
    shell_distances = (shell_radius + SHELL_SLOPE * (shell_radius - object_distances)).clip(min=0)
    np.minimum(distances[background_index], shell_distances, out=distances[background_index])


def _fit_color_model(
    points: np.ndarray, example_mask: np.ndarray, seed_mask: np.ndarray, noise_std: float
) -> Mixture:
    """Fit a Gaussian mixture to a sample of the (channel, pixel) `points` in the two masks."""
    example_indices = _sample_mask(example_mask, 1 - SEED_SAMPLE_FRACTION)
    seed_indices = _sample_mask(seed_mask, SEED_SAMPLE_FRACTION)
    sample = points[:, np.concatenate([example_indices, seed_indices])]
    weights = np.ones(sample.shape[1])
    supported_count = math.ceil(int(example_mask.sum()) / PIXELS_PER_COMPONENT)
    component_count = min(MAX_COMPONENT_COUNT, supported_count)
    rng = np.random.default_rng(0)
    centers = fit_kmeans_restarts(sample, weights, component_count, rng, 1)[0].centers
    initial_classes, _ = find_nearest_centers(sample, centers)
    min_variance = max(noise_std, MIN_COLOR_STD) ** 2
    return fit_mixture(sample, weights, initial_classes, iterations=5, min_variance=min_variance)


def _sample_mask(mask: np.ndarray, fraction: float) -> np.ndarray:
    """Return `fraction` of `COLOR_SAMPLE_COUNT` evenly spaced flat indices, which may repeat."""
    indices = np.flatnonzero(mask)
    if not len(indices):
        return indices
    return indices[np.linspace(0, len(indices) - 1, int(COLOR_SAMPLE_COUNT * fraction)).astype(int)]


def _compute_color_costs(color_models: list[Mixture], planes: np.ndarray) -> np.ndarray:
    """Return by how many nats each label is less likely than the best, as (label, z, y, x)."""
    log_likelihoods = np.array(
        [model.compute_max_log_joint(planes.reshape(len(planes), -1)) for model in color_models]
    )
    costs = np.minimum(log_likelihoods.max(0) - log_likelihoods, MAX_COLOR_COST)
    return costs.reshape(-1, *planes.shape[1:])
