"""Tissue classification with the registered atlas as its prior."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Window
from ...core.image import Image
from ...numerics.clustering.mixture import Mixture, apply_softmax
from ...numerics.filters.resample import choose_block_shape, upsample_linear
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ._atlas import (
    ATLAS_ORIGIN_MM,
    ATLAS_SHAPE,
    ATLAS_VOXEL_SIZE_MM,
    FLUID,
    GRAY,
    WHITE,
    get_full_window,
)
from ._registration import AtlasRegistration
from ._tissue_model import TissueState, compute_log_likelihoods, infer_tissue_state


@dataclass(frozen=True)
class PriorParameters:
    """Tuning constants of the classification with the atlas.

    They were chosen on the three T1 heads and the phantom of docs/figures.md. Log odds are in nats.
    """

    #: Added to each probability of the atlas, so that no tissue is impossible anywhere.
    probability_floor: float = 0.03
    #: The weights of the log priors in EM. A T1 separates the tissues better than other contrasts.
    t1_prior_weight: float = 0.5
    other_prior_weight: float = 1.25
    #: The fractions of those weights for the final labels. No subject has the folds of the atlas.
    t1_labeling_fraction: float = 0.25
    other_labeling_fraction: float = 0.5

    #: The rise of the log odds of fluid outside the brain of the atlas, up to a maximum distance.
    outside_log_odds_per_mm: float = 5.0
    max_outside_distance_mm: float = 4.0
    #: The rise of the log odds of gray matter in the thalamus and the basal ganglia.
    deep_nuclei_log_odds: float = 4.5
    #: An ellipsoid around those nuclei, in atlas coordinates.
    deep_nuclei_center_mm: tuple[float, float, float] = (0, -8, 6)
    deep_nuclei_radii_mm: tuple[float, float, float] = (39, 37, 22)
    #: That rise ramps up between these gray matter probabilities, sparing the internal capsule.
    deep_gray_probability_range: tuple[float, float] = (0.15, 0.42)
    #: The rise of the log odds of gray matter at the surface, falling to 0 at `cortex_depth_mm`.
    cortex_log_odds: float = 12.0
    cortex_depth_mm: float = 7.0

    #: The sigmas that denoise the log-likelihood ratios of fluid and of white matter.
    fluid_sigma_mm: float = 0.65
    white_sigma_mm: float = 1.05
    #: The factor on `smoothness` for the random field, since those blurs already smooth.
    smoothness_factor: float = 0.4
    #: At this sigma a false sheet of gray matter is outweighed by its neighbors, and cortex is not.
    false_gray_sigma_mm: float = 1.5

    #: The size of the regions whose mean intensities shift the gray-white threshold.
    region_sigma_mm: float = 6.0
    #: How far the threshold follows the regional mean of each tissue. The threshold itself cuts
    #: off the brightest gray matter, so the mean of that tissue shows only half of its true change.
    gray_shift_gain: float = 1.0
    white_shift_gain: float = 0.5
    #: A tissue that fills less than about this fraction of a region hardly shifts its threshold.
    min_region_fraction: float = 0.02
    #: How far past halfway the threshold lies, as a fraction of the gray-white difference.
    threshold_offset: float = 0.025
    #: For the blur, distances from the threshold are clipped to this fraction of that difference.
    max_threshold_distance: float = 0.7


PRIOR_PARAMETERS = PriorParameters()


def compute_log_priors(registration: AtlasRegistration, window: Window) -> np.ndarray:
    """Return the weighted (tissue, z, y, x) log odds against gray matter in a scan `window`."""
    parameters = PRIOR_PARAMETERS
    atlas = registration.deformation.atlas
    floor = parameters.probability_floor
    fluid = (1 - atlas.gray - atlas.white).clip(min=0)
    log_odds = np.log((np.array([fluid, atlas.white]) + floor) / (atlas.gray + floor))
    fluid_log_odds, white_log_odds = log_odds  # Views, so that updates apply to `log_odds`.

    outside_distance = (-atlas.depth).clip(0, parameters.max_outside_distance_mm)
    fluid_log_odds += parameters.outside_log_odds_per_mm * outside_distance
    # The atlas was derived from intensities, so it labels much of the deep nuclei as white matter.
    gray_ramp = np.interp(atlas.gray, parameters.deep_gray_probability_range, (0, 1))
    white_log_odds -= parameters.deep_nuclei_log_odds * _create_deep_nuclei_mask() * gray_ramp
    # Cortex covers the brain except at the stem, and is gray matter even where myelin brightens it.
    surface_ramp = (1 - atlas.depth / parameters.cortex_depth_mm).clip(0, 1)
    white_log_odds -= parameters.cortex_log_odds * surface_ramp * (1 - 2 * atlas.white).clip(min=0)
    is_t1 = registration.contrast == "t1"
    log_odds *= parameters.t1_prior_weight if is_t1 else parameters.other_prior_weight

    window_shape = [axis_slice.stop - axis_slice.start for axis_slice in window]
    log_priors = np.zeros((3, *window_shape), np.float32)
    log_priors[FLUID] = registration.resample_to_scan(
        fluid_log_odds, window, fill_value=float(fluid_log_odds.max())
    )
    log_priors[WHITE] = registration.resample_to_scan(white_log_odds, window)
    return log_priors


def _create_deep_nuclei_mask() -> np.ndarray:
    """Return an atlas map that is 1 in the ellipsoid around the deep nuclei, with a soft edge."""
    axes = zip(
        np.ogrid[*map(slice, ATLAS_SHAPE)],
        ATLAS_ORIGIN_MM,
        PRIOR_PARAMETERS.deep_nuclei_center_mm,
        PRIOR_PARAMETERS.deep_nuclei_radii_mm,
        strict=True,
    )
    squared_radii = sum(
        ((indices * ATLAS_VOXEL_SIZE_MM + origin - center) / radius) ** 2
        for indices, origin, center, radius in axes
    )
    return (8 * (1 - np.sqrt(squared_radii))).clip(0, 1).astype(np.float32)


def is_fluid_isointense(registration: AtlasRegistration, model: Mixture) -> bool:
    """Return whether fluid resembles gray matter in a PD, so EM fitted it to dark membranes."""
    return registration.contrast == "pd" and bool(model.means[FLUID, 0] < model.means[GRAY, 0])


def label_by_atlas(
    image: Image,
    planes: np.ndarray,
    model: Mixture,
    smoothness: float,
    registration: AtlasRegistration,
    log_priors: np.ndarray,
) -> TissueState:
    """Compute the posteriors of the bias-corrected (channel, z, y, x) `planes` at full resolution.

    `log_priors` is overwritten, to save memory.
    """
    parameters = PRIOR_PARAMETERS
    is_t1 = registration.contrast == "t1"
    atlas_millimeter = registration.compute_atlas_millimeter(image)
    log_ratios = compute_log_likelihoods(model, planes)
    log_ratios -= log_ratios[GRAY].copy()
    regional_shift = _shift_white_threshold(image, model, log_ratios, log_priors, atlas_millimeter)
    _denoise_log_ratios(image, log_ratios, smoothness, atlas_millimeter)

    log_priors *= parameters.t1_labeling_fraction if is_t1 else parameters.other_labeling_fraction
    if is_fluid_isointense(registration, model):
        # Where the atlas expects fluid, the intensity of gray matter is no evidence against it.
        np.maximum(log_ratios[FLUID], 0, out=log_ratios[FLUID], where=log_priors[FLUID] > 0)
    scores = np.add(log_priors, log_ratios, out=log_priors)
    del log_ratios

    state = infer_tissue_state(image, model, scores, parameters.smoothness_factor * smoothness)
    state.regional_shift = regional_shift
    if is_t1:
        remove_false_gray_matter(image, planes, model, state.posteriors, atlas_millimeter)
    return state


def _shift_white_threshold(
    image: Image,
    model: Mixture,
    log_ratios: np.ndarray,
    log_priors: np.ndarray,
    atlas_millimeter: float,
) -> np.ndarray:
    """Adapt `log_ratios[WHITE]` in place to the regional intensities, and clip it.

    Returns the shift of each voxel's threshold, as a fraction of the gray-white difference.
    """
    mean_difference = model.means[WHITE] - model.means[GRAY]
    # The squared Mahalanobis distance is the change of the log ratio from one mean to the other.
    ratio_span = np.float32(
        mean_difference @ np.linalg.solve(model.covariances[0], mean_difference)
    )
    shift = _estimate_regional_shift(image, log_ratios, log_priors, atlas_millimeter)
    shift = shift / (ratio_span + np.float32(1e-9))
    log_ratios[WHITE] -= (shift + PRIOR_PARAMETERS.threshold_offset) * ratio_span
    max_ratio = PRIOR_PARAMETERS.max_threshold_distance * ratio_span
    log_ratios[WHITE].clip(-max_ratio, max_ratio, out=log_ratios[WHITE])
    return shift


def _estimate_regional_shift(
    image: Image, log_ratios: np.ndarray, log_priors: np.ndarray, atlas_millimeter: float
) -> np.ndarray:
    """Return by how much the white matter log ratio of each region exceeds that of the brain.

    The thalamus, the putamen and the motor cortex hold more myelin than other gray matter.
    """
    parameters = PRIOR_PARAMETERS
    block_shape = choose_block_shape(image, image.size, ATLAS_VOXEL_SIZE_MM * atlas_millimeter)
    block_centers = tuple(slice(size // 2, None, size) for size in block_shape)
    pixel_sigmas = image.to_pixels_per_axis(parameters.region_sigma_mm * atlas_millimeter)
    sigmas = np.divide(pixel_sigmas, block_shape).tolist()
    posteriors, _ = apply_softmax(log_ratios[:, *block_centers] + log_priors[:, *block_centers])
    posteriors = posteriors * image.get_valid_mask()[block_centers]
    white_ratios = log_ratios[WHITE][block_centers]

    shifts = []
    for tissue, gain in ((GRAY, parameters.gray_shift_gain), (WHITE, parameters.white_shift_gain)):
        local_weights = apply_gaussian_parallel(posteriors[tissue], sigmas)
        local_sums = apply_gaussian_parallel(posteriors[tissue] * white_ratios, sigmas)
        overall_mean = local_sums.sum() / (local_weights.sum() + 1e-9)
        excess = local_sums - overall_mean * local_weights
        shifts.append(gain * excess / (local_weights + parameters.min_region_fraction))
    return upsample_linear(np.sum(shifts, axis=0), block_shape, get_full_window(image.shape_zyx))


def _denoise_log_ratios(
    image: Image, log_ratios: np.ndarray, smoothness: float, atlas_millimeter: float
) -> None:
    """Blur the log-likelihood ratios in place. A `smoothness` below 1 narrows the blur."""
    sigmas_mm = {FLUID: PRIOR_PARAMETERS.fluid_sigma_mm, WHITE: PRIOR_PARAMETERS.white_sigma_mm}
    for tissue, sigma_mm in sigmas_mm.items():
        sigmas = image.to_pixels_per_axis(sigma_mm * atlas_millimeter * min(smoothness, 1))
        log_ratios[tissue] = apply_gaussian_parallel(log_ratios[tissue], sigmas, image.valid)


def remove_false_gray_matter(
    image: Image,
    planes: np.ndarray,
    model: Mixture,
    posteriors: np.ndarray,
    atlas_millimeter: float,
) -> None:
    """Reassign thin sheets of gray matter between fluid and white matter, in place in `posteriors`.

    Where those two meet, as at the ventricles, their mix has the intensity of gray matter. Such a
    voxel goes to whichever of the two is more likely by its intensity.
    """
    sigmas = image.to_pixels_per_axis(PRIOR_PARAMETERS.false_gray_sigma_mm * atlas_millimeter)

    def compute_local_fraction(tissue: int) -> np.ndarray:
        return apply_gaussian_parallel(posteriors[tissue] * image.get_valid_mask(), sigmas)

    fluid_times_white = compute_local_fraction(FLUID)
    fluid_times_white *= compute_local_fraction(WHITE)
    indices = np.nonzero(fluid_times_white > compute_local_fraction(GRAY) ** 2)

    values = np.array([plane[indices] for plane in planes])
    log_likelihoods = compute_log_likelihoods(model, values[:, None, None])[:, 0, 0]
    new_tissues = np.where(log_likelihoods[WHITE] > log_likelihoods[FLUID], WHITE, FLUID)
    posteriors[new_tissues, *indices] += posteriors[GRAY][indices]
    posteriors[GRAY][indices] = 0
