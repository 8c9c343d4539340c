"""Gaussian mixtures, fitted to weighted points by expectation maximization (EM).

The log density of a Gaussian is linear in the terms (1, x, x xᵀ). Once those are tabulated, the
E step and the M step are one matrix product each. Points have the shape (d, n).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ...core.arrays import as_read_only
from ...core.jit import kernel
from ...core.progress import track_progress

CovarianceType = Literal["full", "tied", "diagonal", "spherical"]
#: As a fraction of the data's variance. It prevents a class from collapsing onto one value.
MIN_RELATIVE_VARIANCE = 1e-6
BATCH_SIZE = 512  # The points that a kernel processes together, within the cache.


@dataclass(frozen=True, eq=False)
class Mixture:
    """A Gaussian mixture with k classes of d features.

    Attributes
    ----------
    weights, means, covariances
        Arrays of the shapes (k,), (k, d) and (k, d, d), for every covariance type.
    log_likelihood
        The mean log density of a pixel, in the features' units.
    history
        The model at each iteration.
    converged
        Whether EM converged before the iteration limit.
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    log_likelihood: float = np.nan
    history: tuple[Mixture, ...] = ()
    converged: bool = False

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _origin(self) -> np.ndarray:
        """The mean of the mixture. Centering the points on it preserves precision."""
        return self.weights @ self.means

    def _compute_coefficients(self, origin: np.ndarray) -> np.ndarray:
        """Return the matrix that maps the quadratic terms of `points - origin` to log joints."""
        feature_count = self.means.shape[1]
        precisions = np.linalg.inv(self.covariances)
        means = self.means - origin
        linear = np.einsum("kij,kj->ki", precisions, means)
        log_normalizers = np.linalg.slogdet(self.covariances)[1] + feature_count * np.log(2 * np.pi)
        constant = np.log(self.weights) - 0.5 * (log_normalizers + (linear * means).sum(1))
        rows, columns = np.triu_indices(feature_count)
        quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)
        return np.column_stack([constant, linear, quadratic])

    @cached_property
    def _centered_coefficients(self) -> np.ndarray:
        return self._compute_coefficients(self._origin)

    def compute_log_joint(self, points: np.ndarray) -> np.ndarray:
        """Return the log of each class's weight times its density at `points`, as (k, n)."""
        terms = _compute_quadratic_terms(points - self._origin[:, None])
        return self._centered_coefficients @ terms

    def compute_max_log_joint(self, points: np.ndarray) -> np.ndarray:
        """Return `compute_log_joint(points).max(0)`, computed faster and in float32."""
        whitening = np.linalg.inv(np.linalg.cholesky(self.covariances)) / np.sqrt(2)
        diagonals = np.diagonal(whitening, axis1=1, axis2=2)
        log_peaks = np.log(self.weights) + np.log(diagonals / np.sqrt(np.pi)).sum(1)
        arrays = (points, self.means, whitening, log_peaks)
        return _compute_max_log_joint(*(as_read_only(array, np.float32) for array in arrays))

    def compute_posteriors(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class probabilities, (k, n), and the mixture's log density, (n,)."""
        return apply_softmax(self.compute_log_joint(points))

    def reorder_classes(self, order: np.ndarray) -> Mixture:
        """Return a copy whose class i is class `order[i]`, throughout the history."""
        return replace(
            self,
            weights=self.weights[order],
            means=self.means[order],
            covariances=self.covariances[order],
            history=tuple(model.reorder_classes(order) for model in self.history),
        )

    def find_decision_boundaries(self) -> tuple[np.ndarray, np.ndarray]:
        """For one feature, return the m values at which the most probable class changes.

        Also return the most probable class in each of the m + 1 intervals around them.
        """
        scale = np.sqrt(self.covariances.mean())
        parabolas = self._centered_coefficients * scale ** np.arange(3)
        roots = _intersect_parabolas(parabolas)
        edges = (
            np.concatenate([roots[:1] - 1, roots, roots[-1:] + 1]) if len(roots) else np.zeros(2)
        )
        midpoints = (edges[None, :-1] + edges[1:]) / 2
        classes = (parabolas @ _compute_quadratic_terms(midpoints)).argmax(0)
        is_boundary = np.diff(classes) != 0
        boundaries = roots[is_boundary] * scale + self._origin[0]
        return boundaries, classes[np.concatenate([[True], is_boundary])]


def _intersect_parabolas(parabolas: np.ndarray) -> np.ndarray:
    """Return the sorted x at which any two parabolas cross. Each row is (c, b, a) of ax²+bx+c."""
    first, second = np.triu_indices(len(parabolas), 1)
    c, b, a = (parabolas[first] - parabolas[second]).T
    with np.errstate(all="ignore"):  # This form also holds for equal variances, where a is 0.
        q = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
        roots = np.concatenate([q / a, c / q])
    return np.unique(roots[np.abs(roots) < 1e9])


def apply_softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert log `scores` in place to probabilities along the first axis.

    Return the probabilities and the log of their normalizer.
    """
    max_scores = scores.max(0)
    scores -= max_scores
    np.exp(np.maximum(scores, -80, out=scores), out=scores)  # Denormal numbers would be slow.
    totals = scores.sum(0)
    scores /= totals
    return scores, np.log(totals) + max_scores


def fit_mixture(
    points: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray | Mixture,
    covariance: CovarianceType = "full",
    *,
    iterations: int = 100,
    tolerance: float = 1e-4,
    min_variance: float = 0.0,
) -> Mixture:
    """Run EM until the mean log likelihood improves by less than `tolerance`.

    `start` is the initial model, or the initial class of each point. A `min_variance` of 0 selects
    `MIN_RELATIVE_VARIANCE`. The M step applies that bound, so the likelihood never decreases.
    """
    weights = weights / weights.sum()
    origin = points @ weights
    terms = _compute_quadratic_terms(points - origin[:, None])
    if not min_variance:
        data_variance = (terms[1 : len(points) + 1] ** 2 @ weights).mean()
        min_variance = MIN_RELATIVE_VARIANCE * data_variance or 1e-12
    weighted_terms = np.ascontiguousarray((terms * weights).T)
    if isinstance(start, Mixture):
        model = start
    else:
        memberships = start == np.unique(start)[:, None]
        model = _run_m_step(memberships @ weighted_terms, origin, covariance, min_variance)
    history: list[Mixture] = []
    for _ in track_progress(range(iterations + 1)):
        responsibilities, log_density = apply_softmax(model._compute_coefficients(origin) @ terms)
        log_likelihood = float((log_density * weights).sum())
        improvement = log_likelihood - history[-1].log_likelihood if history else np.inf
        history.append(Mixture(model.weights, model.means, model.covariances, log_likelihood))
        if improvement < tolerance:
            break
        model = _run_m_step(responsibilities @ weighted_terms, origin, covariance, min_variance)
    return replace(history[-1], history=tuple(history), converged=improvement < tolerance)


def _compute_quadratic_terms(points: np.ndarray) -> np.ndarray:
    """Return (term, point): 1, then x, then the upper triangle of x xᵀ in row order."""
    feature_count = len(points)
    terms = np.empty((1 + feature_count * (feature_count + 3) // 2, points.shape[1]))
    terms[0] = 1
    linear_terms = terms[1 : feature_count + 1]
    linear_terms[:] = points
    start = feature_count + 1
    for feature in range(feature_count):
        stop = start + feature_count - feature
        np.multiply(linear_terms[feature], linear_terms[feature:], out=terms[start:stop])
        start = stop
    return terms


def _run_m_step(
    moments: np.ndarray, origin: np.ndarray, covariance: CovarianceType, min_variance: float
) -> Mixture:
    """Return the most likely mixture for `moments`: each class's weighted sums of the terms."""
    feature_count = len(origin)
    weights = np.maximum(moments[:, 0], 1e-300)
    moments = moments / weights[:, None]
    means = moments[:, 1 : feature_count + 1]
    second_moments = moments[:, feature_count + 1 :]
    rows, columns = np.triu_indices(feature_count)
    covariances = np.empty((len(weights), feature_count, feature_count))
    covariances[:, rows, columns] = second_moments
    covariances[:, columns, rows] = second_moments
    covariances -= means[:, :, None] * means[:, None, :]
    if covariance == "tied":
        covariances[:] = np.tensordot(weights, covariances, 1)
    elif covariance == "diagonal":
        covariances *= np.eye(feature_count)
    elif covariance == "spherical":
        traces = np.trace(covariances, axis1=1, axis2=2)
        covariances = traces[:, None, None] / feature_count * np.eye(feature_count)
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    eigenvalues = np.maximum(eigenvalues, min_variance)
    covariances = (eigenvectors * eigenvalues[:, None, :]) @ eigenvectors.swapaxes(1, 2)
    return Mixture(weights, means + origin, covariances)


@kernel
def _compute_max_log_joint(
    points: np.ndarray, means: np.ndarray, whitening: np.ndarray, log_peaks: np.ndarray
) -> np.ndarray:
    """Return the maximum over k of `log_peaks[k] - |whitening[k] @ (point - means[k])|²`.

    Each `whitening` matrix is lower triangular.
    """
    result = np.full(points.shape[1], -np.inf, np.float32)
    log_joint = np.empty(BATCH_SIZE, np.float32)
    whitened = np.empty(BATCH_SIZE, np.float32)
    for start in range(0, len(result), BATCH_SIZE):
        best = result[start : start + BATCH_SIZE]
        for k in range(len(means)):
            log_joint[:] = log_peaks[k]
            for row in range(len(points)):
                whitened[:] = 0
                for column in range(row + 1):
                    values = points[column, start:]
                    mean = means[k, column]
                    coefficient = whitening[k, row, column]
                    for i in range(len(best)):
                        whitened[i] += coefficient * (values[i] - mean)
                for i in range(len(best)):
                    log_joint[i] -= whitened[i] * whitened[i]
            for i in range(len(best)):
                best[i] = max(best[i], log_joint[i])
    return result
