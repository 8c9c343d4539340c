"""EM for three tissues, with a Markov random field and a smooth bias field."""

import itertools
from dataclasses import dataclass

import numpy as np

from ...core.image import Image, cache_on_image
from ...core.progress import track_progress
from ...numerics.clustering.mixture import Mixture, apply_softmax
from ...numerics.clustering.potts import compute_uniform_weights, run_mean_field
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.otsu import find_optimal_partition
from ._atlas import FLUID, GRAY, WHITE

#: For each contrast, the intensity rank of fluid, gray and white matter, where 0 is the darkest.
INTENSITY_RANKS = {"t1": [0, 1, 2], "t2": [2, 1, 0], "pd": [2, 1, 0], "flair": [0, 2, 1]}


@dataclass(frozen=True)
class TissueEmParameters:
    """Tuning constants of the tissue EM. Intensities are relative to the mean of the brain."""

    #: Intensities are clipped to this range.
    intensity_range: tuple[float, float] = (-1, 5)
    #: The fraction of the voxels at each end of the histogram that counts as outliers.
    outlier_fraction: float = 0.001
    #: The Potts weight between neighbors at a `smoothness` of 1, in nats.
    pairwise_weight: float = 0.5
    #: The penalty in nats on fluid beside white matter. They seldom touch, because gray matter or
    #: a partial volume lies between them.
    fluid_white_penalty: float = 5.0
    #: The sigma in pixels within which neighbors count for that penalty and for purity.
    neighborhood_sigma: float = 0.9
    #: The number of mean-field sweeps in each E step.
    sweep_count: int = 2
    #: The approximate number of voxels in each M step.
    sample_count: int = 50_000
    #: The approximate number of brain voxels on the coarse grid of the fit.
    coarse_voxel_count: int = 400_000
    #: The factor that sharpens the log priors into the initial memberships.
    initial_prior_gain: float = 8.0
    max_iteration_count: int = 24
    #: The number of iterations at full resolution, if there is no atlas.
    final_iteration_count: int = 3
    #: EM has converged once the mean change of the log bias and the largest change of a tissue
    #: mean are below these.
    bias_tolerance: float = 5e-4
    mean_tolerance: float = 1e-3
    #: The exponent of the purity weights with which the bias field is fitted.
    bias_purity_exponent: int = 3
    #: The relative deviation of a voxel from its tissue mean is clipped to this in the bias fit.
    max_bias_residual: float = 0.3
    #: The over-relaxation of each bias update, because the steps of plain EM are too small.
    bias_step_factor: float = 1.5
    #: The natural logarithm of the bias field is clipped to this magnitude.
    max_log_bias: float = 3.0


EM_PARAMETERS = TissueEmParameters()


@dataclass(frozen=True)
class BiasField:
    """For each channel, the exponential of a polynomial in the grid coordinates."""

    exponents: np.ndarray  #: (term, 3): the exponents of z, y and x.
    coefficients: np.ndarray  #: (channel, term)
    shape_zyx: tuple[int, ...]  #: The grid whose extent is mapped to the range from -1 to 1.

    @classmethod
    def create_uniform(
        cls, degree: int, channel_count: int, shape_zyx: tuple[int, ...]
    ) -> BiasField:
        """Return a field of 1 with all terms up to `degree` that the grid can resolve."""
        exponents = [
            term
            for term in itertools.product(range(degree + 1), repeat=3)
            if sum(term) <= degree and all(np.less(term, shape_zyx))
        ]
        return cls(np.array(exponents), np.zeros((channel_count, len(exponents))), shape_zyx)

    def compute_monomials(self, coordinates: list[np.ndarray]) -> list[np.ndarray]:
        """Return each axis's (term, position) factors at its pixel indices in `coordinates`."""
        return [
            (2 * (indices + 0.5) / length - 1) ** self.exponents[:, [axis]]
            for axis, (indices, length) in enumerate(zip(coordinates, self.shape_zyx, strict=True))
        ]

    def evaluate(self, coordinates: list[np.ndarray]) -> np.ndarray:
        """Return the (channel, z, y, x) field on the outer product of the axes' `coordinates`."""
        z, y, x = (factors.astype(np.float32) for factors in self.compute_monomials(coordinates))
        row_terms = np.einsum("ct,tz,ty->czyt", self.coefficients.astype(np.float32), z, y)
        max_log_bias = EM_PARAMETERS.max_log_bias
        return np.exp((row_terms @ x).clip(-max_log_bias, max_log_bias))


@dataclass
class TissueState:
    """The estimate of fluid, gray and white matter after at least one E step."""

    model: Mixture
    posteriors: np.ndarray  #: (tissue, z, y, x)
    local_posteriors: np.ndarray  #: The Gaussian mean of `posteriors` around each voxel.
    #: How far gray and white matter exceed their means around each voxel, as a fraction of the
    #: difference between those means. It is estimated only with the atlas.
    regional_shift: np.ndarray | None = None

    def compute_purity(self, image: Image, exponent: int) -> np.ndarray:
        """Return (tissue, sample) weights that favor the voxels deep inside each tissue."""
        posteriors = sample_voxels(image, self.posteriors)
        local_posteriors = sample_voxels(image, self.local_posteriors)
        return (posteriors * local_posteriors**exponent).astype(float)


def compute_log_likelihoods(model: Mixture, planes: np.ndarray) -> np.ndarray:
    """Return the (tissue, z, y, x) log-likelihoods, up to a term that is common to all tissues."""
    slopes = (model.means @ np.linalg.inv(model.covariances[0])).astype(np.float32)
    intercepts = (0.5 * (slopes * model.means).sum(1)).astype(np.float32)
    log_likelihoods = np.einsum("kc,c...->k...", slopes, planes)
    log_likelihoods -= intercepts[:, None, None, None]
    return log_likelihoods


def infer_tissue_state(
    image: Image,
    model: Mixture,
    scores: np.ndarray,
    smoothness: float,
    initial_posteriors: np.ndarray | None = None,
) -> TissueState:
    """Run mean-field inference on the (tissue, z, y, x) log `scores`.

    `scores` and `initial_posteriors` are overwritten, to save memory.
    """
    parameters = EM_PARAMETERS
    min_spacing = min(image.relative_spacing[-image.ndim :])
    posteriors = run_mean_field(
        scores,
        compute_uniform_weights(image, parameters.pairwise_weight * smoothness * min_spacing),
        parameters.sweep_count,
        initial_posteriors,
    )
    local_posteriors = scores
    sigmas = image.to_pixels_per_axis(parameters.neighborhood_sigma * min_spacing)
    for local_posterior, posterior in zip(local_posteriors, posteriors, strict=True):
        local_posterior[:] = apply_gaussian_parallel(posterior * image.get_valid_mask(), sigmas)
    return TissueState(model, posteriors, local_posteriors)


def _run_em_step(
    image: Image,
    planes: np.ndarray,
    model: Mixture,
    previous: TissueState | None,
    smoothness: float,
    log_priors: np.ndarray | None = None,
) -> TissueState:
    """Run one E step under the random field, and one M step of the means and the covariance.

    `previous` is the result of the last step, if any. It is invalid afterwards.
    """
    scores = compute_log_likelihoods(model, planes)
    if log_priors is not None:
        scores += log_priors
    initial_posteriors = None
    if previous is not None:
        initial_posteriors = previous.posteriors
        if len(model) == 3:
            _apply_contact_penalty(scores, previous.local_posteriors, smoothness)
        del previous.local_posteriors  # Frees an array of the image's size for the inference.
    state = infer_tissue_state(image, model, scores, smoothness, initial_posteriors)
    state.model = estimate_tied_mixture(
        sample_voxels(image, planes), sample_voxels(image, state.posteriors)
    )
    return state


def _apply_contact_penalty(
    scores: np.ndarray, local_posteriors: np.ndarray, smoothness: float
) -> None:
    """Lower the `scores` of fluid near white matter and vice versa. Both arrays are modified."""
    local_posteriors *= np.float32(EM_PARAMETERS.fluid_white_penalty * min(smoothness, 1))
    scores[FLUID] -= local_posteriors[WHITE]
    scores[WHITE] -= local_posteriors[FLUID]


@cache_on_image
def _get_sample_indices(image: Image) -> np.ndarray:
    """Return the flat indices of about `sample_count` evenly spaced valid voxels."""
    indices = np.flatnonzero(image.get_valid_mask())
    odd_stride = len(indices) // EM_PARAMETERS.sample_count | 1
    return indices[::odd_stride].copy()


def sample_voxels(image: Image, planes: np.ndarray) -> np.ndarray:
    """Return the (k, z, y, x) `planes` at evenly spaced valid voxels, as (k, sample)."""
    return planes.reshape(len(planes), -1)[:, _get_sample_indices(image)]


def estimate_tied_mixture(points: np.ndarray, memberships: np.ndarray) -> Mixture:
    """Fit Gaussians with one covariance to (channel, n) `points` with (class, n) `memberships`."""
    points = points.astype(float)
    memberships = memberships + np.float64(1e-12)
    class_sizes = memberships.sum(1)
    means = memberships @ points.T / class_sizes[:, None]
    covariance = (points @ points.T - (means.T * class_sizes) @ means) / class_sizes.sum()
    covariance += np.eye(len(points)) * (1e-5 * points.var(1).mean() + 1e-9)
    covariances = np.tile(covariance, (len(class_sizes), 1, 1))
    return Mixture(class_sizes / class_sizes.sum(), means, covariances)


def fit_tissue_model(
    image: Image,
    planes: np.ndarray,
    bias_degree: int,
    smoothness: float,
    contrast: str,
    log_priors: np.ndarray | None,
) -> tuple[Mixture, BiasField]:
    """Fit the tissue mixture and the bias field to (channel, z, y, x) `planes` on a coarse grid.

    EM starts from `log_priors` or, if that is None, from the intensity order of `contrast`.
    """
    parameters = EM_PARAMETERS
    coarse = image.with_data(np.moveaxis(planes, 0, -1))
    coarse = coarse.subsample(parameters.coarse_voxel_count * image.size // image.valid_count)
    strides = np.round(np.divide(coarse.relative_spacing, image.relative_spacing)).astype(int)
    coarse_coordinates = [
        np.arange(0, length, stride)
        for length, stride in zip(image.shape_zyx, strides, strict=True)
    ]
    raw = np.ascontiguousarray(np.moveaxis(coarse.data, -1, 0))
    if log_priors is not None:
        coarse_window = tuple(slice(None, None, stride) for stride in strides)
        log_priors = np.ascontiguousarray(log_priors[:, *coarse_window])

    bias_field = BiasField.create_uniform(bias_degree, len(planes), image.shape_zyx)
    sample_indices = np.unravel_index(_get_sample_indices(coarse), coarse.shape_zyx)
    sample_coordinates = np.array(sample_indices) * strides[:, None]
    basis = np.prod(bias_field.compute_monomials(list(sample_coordinates)), axis=0)

    model = _initialize_model(coarse, raw, contrast, log_priors)
    state = None
    corrected = raw
    for _ in track_progress(range(parameters.max_iteration_count), fraction=0.6):
        state = _run_em_step(coarse, corrected, model, state, smoothness, log_priors)
        mean_change = np.abs(state.model.means - model.means).max()
        model = state.model

        purity = state.compute_purity(coarse, parameters.bias_purity_exponent)
        bias_update = _compute_bias_update(purity, sample_voxels(coarse, corrected), basis)
        bias_field.coefficients[:] += bias_update
        corrected = raw / bias_field.evaluate(coarse_coordinates)
        bias_change = np.abs(bias_update @ basis).mean()
        if bias_change < parameters.bias_tolerance and mean_change < parameters.mean_tolerance:
            break
    return model, bias_field


def label_by_intensity(
    image: Image, planes: np.ndarray, model: Mixture, smoothness: float
) -> TissueState:
    """Continue EM on the bias-corrected `planes` at full resolution, without an atlas."""
    state = None
    for _ in track_progress(range(EM_PARAMETERS.final_iteration_count), fraction=0.8):
        state = _run_em_step(image, planes, model, state, smoothness)
        model = state.model
    assert state is not None
    return state


def _initialize_model(
    image: Image, planes: np.ndarray, contrast: str, log_priors: np.ndarray | None
) -> Mixture:
    """Return the mixture from which EM starts."""
    points = sample_voxels(image, planes)
    if log_priors is None:
        memberships = _initialize_by_intensity(points[0], INTENSITY_RANKS[contrast])
    else:
        sharpened_priors = EM_PARAMETERS.initial_prior_gain * sample_voxels(image, log_priors)
        memberships, _ = apply_softmax(sharpened_priors)
    return estimate_tied_mixture(points, memberships)


def _initialize_by_intensity(values: np.ndarray, ranks: list[int]) -> np.ndarray:
    """Return boolean (tissue, sample) memberships from a three-class Otsu partition of `values`.

    There are fewer than three rows if there are fewer distinct values.
    """
    outlier_quantiles = [EM_PARAMETERS.outlier_fraction, 1 - EM_PARAMETERS.outlier_fraction]
    values = values.clip(*np.quantile(values, outlier_quantiles, method="nearest"))
    is_fluid_bright = ranks[FLUID] > 0
    if is_fluid_bright:
        # Bias spreads bright fluid over two classes, unless the reciprocal compresses it.
        min_value = np.quantile(values, 0.02, method="nearest").clip(min=0.1)
        values = -1 / np.maximum(values, min_value)
    histogram = compute_array_histogram(values)
    thresholds = histogram.lows[find_optimal_partition(histogram, 3)[0]]
    classes = np.searchsorted(thresholds, values, "right")
    present_classes = np.unique(classes)
    present_ranks = [rank for rank in ranks if rank < len(present_classes)]
    return classes == present_classes[present_ranks, None]


def _compute_bias_update(purity: np.ndarray, points: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return a (channel, term) Gauss-Newton step of the bias field that keeps its mean level.

    `purity` is (tissue, sample), `points` is (channel, sample) and `basis` is (term, sample).
    Only voxels of pure gray or white matter count.
    """
    purity = purity[GRAY:]
    max_residual = EM_PARAMETERS.max_bias_residual
    channel_updates = []
    for values in points:
        means = purity @ values / (purity.sum(1) + 1e-12)
        weights = means**2 @ purity
        ridge = np.eye(len(basis)) * (1e-6 * weights.sum() + 1e-12)
        normal_matrix = (basis * weights) @ basis.T + ridge
        residuals = means @ purity * values - weights
        residuals = residuals.clip(-max_residual * weights, max_residual * weights)
        solution = np.linalg.solve(normal_matrix, basis @ residuals)
        channel_updates.append(EM_PARAMETERS.bias_step_factor * solution)
    update = np.array(channel_updates)
    update[:, 0] -= (update @ basis).mean(1)  # Term 0 is the constant.
    return update
