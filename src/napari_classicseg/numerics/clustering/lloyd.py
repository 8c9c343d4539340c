"""k-means on weighted points.

Points are float32 with the axes (feature, point). Centers have the axes (cluster, feature).
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import as_read_only
from ...core.jit import kernel
from ...core.parallel import map_parallel
from ...core.progress import track_progress

BATCH_SIZE = 1024  # The points whose distances are computed together, within the cache.
TRIAL_POINT_COUNT = 3072  # Restarts run on a coreset of this size. Only the best sees all points.


class KMeansFit(NamedTuple):
    """The result of k-means, or its state at one iteration."""

    centers: np.ndarray
    cost: float  #: The mean squared distance to the nearest center.
    history: tuple[KMeansFit, ...] = ()  #: The state at each iteration.


def sample_coreset(
    points: np.ndarray, size: int, rng: np.random.Generator, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `size` points, with weights that make them represent all `points`.

    Points far from the mean are drawn more often, so that rare classes are preserved.
    """
    if weights is None:
        weights = np.ones(points.shape[1])
    if points.shape[1] <= size:
        return points, weights
    _, squared_distances = find_nearest_centers(points, points.mean(1)[None])
    costs = weights * squared_distances
    importances = weights / weights.sum() + costs / (costs.sum() or 1)
    cumulative = np.cumsum(importances)
    # Stratified sampling: one draw from each of `size` equal intervals.
    draws = (np.arange(size) + rng.random(size)) * (cumulative[-1] / size)
    indices = np.searchsorted(cumulative, draws).clip(max=len(cumulative) - 1)
    return points.take(indices, 1), weights[indices] / importances[indices]


def find_nearest_centers(points: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's nearest center, and the squared distance to it."""
    assignments = np.empty(points.shape[1], np.int32)
    distances = np.empty(points.shape[1], np.float32)
    _find_nearest_centers(
        as_read_only(points, np.float32), as_read_only(centers, np.float32), assignments, distances
    )
    return assignments, distances


def fit_kmeans_restarts(
    points: np.ndarray,
    weights: np.ndarray,
    cluster_count: int,
    rng: np.random.Generator,
    restarts: int,
) -> list[KMeansFit]:
    """Return approximate fits from `restarts` k-means++ initializations, best first.

    No two centers are equal, so a fit can have fewer than `cluster_count`.
    """
    coreset_size = max(TRIAL_POINT_COUNT, 64 * cluster_count)
    coreset, coreset_weights = sample_coreset(points, coreset_size, rng, weights)
    initial_centers = [
        _initialize_centers(coreset, coreset_weights, cluster_count, child_rng)
        for child_rng in rng.spawn(restarts)
    ]

    def fit_coreset(centers: np.ndarray) -> KMeansFit:
        return run_lloyd(coreset, coreset_weights, centers, iterations=30, tolerance=1e-3)

    def compute_full_cost(fit: KMeansFit) -> float:
        _, squared_distances = find_nearest_centers(points, fit.centers)
        return float(np.float32((weights * squared_distances).sum()))

    return sorted(map_parallel(fit_coreset, initial_centers), key=compute_full_cost)


def fit_kmeans(
    points: np.ndarray,
    weights: np.ndarray,
    cluster_count: int,
    rng: np.random.Generator,
    restarts: int = 6,
    iterations: int = 100,
) -> KMeansFit:
    """Refine the best of `fit_kmeans_restarts` on all points. The history covers both stages."""
    trial = fit_kmeans_restarts(points, weights, cluster_count, rng, restarts)[0]
    fit = run_lloyd(points, weights, trial.history[-1].centers, iterations, tolerance=1e-4)
    return fit._replace(history=trial.history[:-1] + fit.history)


def run_lloyd(
    points: np.ndarray, weights: np.ndarray, centers: np.ndarray, iterations: int, tolerance: float
) -> KMeansFit:
    """Run Lloyd's algorithm from `centers` until the cost falls by at most `tolerance` of it."""
    points = as_read_only(points, np.float32)
    weights = as_read_only(weights / weights.sum())
    history: list[KMeansFit] = []
    for _ in track_progress(range(iterations + 1)):
        new_centers = np.empty(centers.shape)
        cost = _update_centers(points, weights, as_read_only(centers, np.float32), new_centers)
        history.append(KMeansFit(centers, cost))
        if len(history) > 1 and history[-2].cost - cost <= tolerance * cost:
            break
        centers = new_centers
    return history[-1]._replace(history=tuple(history))


def _initialize_centers(
    points: np.ndarray, weights: np.ndarray, cluster_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Run greedy k-means++: of three sampled candidates, add the one with the lowest cost."""
    center_indices: list[int] = []
    distances = np.full(len(weights), np.float32(1e12))
    while len(center_indices) < cluster_count and distances.max() > 1e-12:
        cumulative_costs = np.cumsum(weights * distances)
        draws = rng.random(3 if center_indices else 1) * cumulative_costs[-1]
        candidates = cumulative_costs.searchsorted(draws).tolist()
        candidate_distances = [
            np.minimum(distances, find_nearest_centers(points, points[:, index][None])[1])
            for index in candidates
        ]
        best = int(np.argmin([(weights * updated).sum() for updated in candidate_distances]))
        center_indices.append(candidates[best])
        distances = candidate_distances[best]
    return points[:, center_indices].T.astype(float)


@kernel
def _find_nearest_centers(
    points: np.ndarray, centers: np.ndarray, assignments: np.ndarray, distances: np.ndarray
) -> None:
    """Write the index of the nearest center to `assignments`, and the squared `distances`."""
    squared = np.empty(BATCH_SIZE, np.float32)
    for start in range(0, len(assignments), BATCH_SIZE):
        nearest = assignments[start : start + BATCH_SIZE]
        best = distances[start : start + BATCH_SIZE]
        nearest[:] = 0
        best[:] = np.inf
        for k in range(len(centers)):
            squared[:] = 0
            for feature in range(len(points)):
                values = points[feature, start:]
                center = centers[k, feature]
                for i in range(len(best)):
                    squared[i] += (values[i] - center) * (values[i] - center)
            for i in range(len(best)):
                # k only increases, so `max` selects it without a masked store.
                nearest[i] = max(nearest[i], np.int32(k) if squared[i] < best[i] else np.int32(0))
                best[i] = min(best[i], squared[i])


@kernel
def _update_centers(
    points: np.ndarray, weights: np.ndarray, centers: np.ndarray, new_centers: np.ndarray
) -> float:
    """Write each cluster's mean to `new_centers`, and return the cost of the old `centers`."""
    assignments = np.empty(len(weights), np.int32)
    distances = np.empty(len(weights), np.float32)
    _find_nearest_centers(points, centers, assignments, distances)
    cluster_weights = np.zeros(len(centers))
    cost = 0.0
    new_centers[:] = 0
    for i in range(len(weights)):
        k = np.uint32(assignments[i])
        cluster_weights[k] += weights[i]
        cost += weights[i] * distances[i]
        for feature in range(len(points)):
            new_centers[k, feature] += weights[i] * points[feature, i]
    for cluster in range(len(centers)):
        for feature in range(len(points)):
            if cluster_weights[cluster]:
                new_centers[cluster, feature] /= cluster_weights[cluster]
            else:
                new_centers[cluster, feature] = centers[cluster, feature]
    return cost
