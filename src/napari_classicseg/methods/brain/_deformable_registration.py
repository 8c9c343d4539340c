"""Deformable registration of the atlas to a scan that is already aligned by an affine.

Two steps alternate: the voxels are classified with the atlas as their prior, and the demons
algorithm registers the atlas to the classified tissues. So the result does not depend on the
contrast of the scan, and the skull does not affect it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.progress import track_progress
from ...numerics.filters.resample import upsample_linear
from ...numerics.filters.separable_filters import apply_gaussian, apply_gaussian_parallel
from ._atlas import (
    ATLAS_SHAPE,
    ATLAS_VOXEL_SIZE_MM,
    FLUID,
    GRAY,
    WHITE,
    Atlas,
    get_full_window,
    load_atlas,
)

if TYPE_CHECKING:
    import SimpleITK as sitk


class DeformationRound(NamedTuple):
    """One round of classification and registration."""

    prior_sigma_mm: float  #: The blur of the priors: how far the atlas may still be misaligned.
    field_sigma_mm: float  #: The sigma that smooths the displacement field.


@dataclass(frozen=True)
class DeformationParameters:
    """Tuning constants of the deformable registration.

    The lengths were chosen on the heads of docs/figures.md.
    """

    rounds: tuple[DeformationRound, ...] = (
        DeformationRound(5, 7),
        DeformationRound(4, 6),
        DeformationRound(3, 5),
        DeformationRound(2, 4),
        DeformationRound(2, 3.5),
    )
    #: The demons run on blocks whose side is this many atlas voxels.
    demons_block_size: int = 2
    demons_iteration_count: int = 12
    #: The intensity of gray matter in the synthetic T1 images, where white matter is 1.
    synthetic_gray_intensity: float = 0.65

    bias_sigma_mm: float = 18.0
    bias_iteration_count: int = 3

    #: Fluid may lie this far outside the brain of the atlas.
    fluid_margin_mm: float = 6.0
    #: The prior probability that is added to fluid within that margin.
    margin_fluid_prior: float = 0.4
    #: The prior probabilities that are added to each tissue anywhere inside the brain.
    fluid_prior_floor: float = 0.1
    gray_prior_floor: float = 0.05
    white_prior_floor: float = 0.05
    #: The floor of white matter rises from 0 at the surface to its full value at this depth.
    white_floor_depth_mm: float = 10.0
    #: Fluid below this depth belongs to the ventricles.
    ventricle_depth_mm: float = 20.0
    #: The quantiles of the ventricles that stand for pure dark and pure bright fluid.
    ventricle_quantiles: tuple[float, float] = (0.05, 0.95)

    #: Intensities are rounded to `bin_count` values from 0 to this, where typical tissue is 1.
    max_intensity: float = 3.0
    bin_count: int = 96
    #: EM samples the voxels where the prior of fluid exceeds this, which is in and near the brain.
    min_sampled_fluid_prior: float = 0.1
    em_sample_count: int = 12_000
    em_iteration_count: int = 10
    #: The approximate frequency of each row of `MIX_FRACTIONS` within its tissue, in 2 mm voxels.
    mix_weights: tuple[float, ...] = (0.3, 0.3, 0.4, 0.13, 0.17, 0.4, 0.17, 0.13, 0.15, 0.2, 0.65)


DEFORMATION_PARAMETERS = DeformationParameters()

NON_BRAIN = 3  #: The index of the class that follows the three tissues.
ATLAS_WINDOW = get_full_window(ATLAS_SHAPE)
BIN_CENTERS = np.linspace(0, DEFORMATION_PARAMETERS.max_intensity, DEFORMATION_PARAMETERS.bin_count)
BIN_WIDTH = BIN_CENTERS[1]
#: (mix, tissue): the tissue fractions of 11 partial-volume mixes, from pure fluid through pure
#: gray matter to pure white matter.
MIX_FRACTIONS = np.array([np.interp(np.arange(11), [0, 5, 10], pure) for pure in np.eye(3)]).T
#: (tissue, mix): 1 where the tissue is the majority of the mix.
MIX_MEMBERSHIPS = (MIX_FRACTIONS.T > 0.5).astype(float)


class DeformableFit(NamedTuple):
    """Maps on the atlas grid, onto which the affine has resampled the scan."""

    atlas: Atlas  #: Deformed to match the scan.
    posteriors: np.ndarray  #: (class, z, y, x): fluid, gray matter, white matter and non-brain.
    means: np.ndarray  #: The intensity of each of the three tissues.


def resample_affine(
    values: np.ndarray, affine: np.ndarray, shape: tuple[int, ...], fill_value: float = 0.0
) -> np.ndarray:
    """Interpolate `values` on a grid of `shape`. `affine` maps its indices to those of `values`."""
    import SimpleITK as sitk

    # SimpleITK orders the axes in reverse.
    transform = sitk.AffineTransform(affine[2::-1, 2::-1].ravel(), affine[2::-1, 3])
    resampled = sitk.Resample(
        sitk.GetImageFromArray(values), shape[::-1], transform, defaultPixelValue=fill_value
    )
    return sitk.GetArrayFromImage(resampled)


def fit_deformation(values: np.ndarray) -> DeformableFit:
    """Register the atlas to `values`, a scan on the atlas grid that is NaN where it has no data."""
    has_data = np.isfinite(values)
    values = np.where(has_data, values, 0)
    atlas = load_atlas()
    moving = _render_synthetic_t1(atlas.gray, atlas.white)
    displacement_field = None
    for prior_sigma_mm, field_sigma_mm in track_progress(DEFORMATION_PARAMETERS.rounds):
        priors = _compute_class_priors(atlas, prior_sigma_mm)
        fluid_intensity = _estimate_fluid_intensity(values, has_data, atlas)
        values = _correct_bias(values, has_data, priors, fluid_intensity)
        fluid_intensity = _estimate_fluid_intensity(values, has_data, atlas)
        posteriors, _ = _classify_voxels(values, has_data, priors, fluid_intensity)
        # Where the scan has no data, the target is the current atlas, so that nothing moves.
        fixed = np.where(
            has_data,
            _render_synthetic_t1(posteriors[GRAY], posteriors[WHITE]),
            _render_synthetic_t1(atlas.gray, atlas.white),
        )
        displacement_field = _run_demons(fixed, moving, displacement_field, field_sigma_mm)
        atlas = _deform_atlas(displacement_field)
    priors = _compute_class_priors(atlas, prior_sigma_mm)
    posteriors, means = _classify_voxels(values, has_data, priors, fluid_intensity)
    return DeformableFit(atlas, posteriors, means)


def _render_synthetic_t1(gray: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Render two tissue maps as a T1 image without skull, noise or bias."""
    return DEFORMATION_PARAMETERS.synthetic_gray_intensity * gray + white


def _compute_class_priors(atlas: Atlas, sigma_mm: float) -> np.ndarray:
    """Return the unnormalized (class, z, y, x) priors from the atlas, blurred by `sigma_mm`.

    Every tissue is possible anywhere in the brain, except white matter at its surface.
    """
    parameters = DEFORMATION_PARAMETERS
    sigmas = [sigma_mm / ATLAS_VOXEL_SIZE_MM] * 3
    fluid, gray, white = (apply_gaussian_parallel(tissue, sigmas) for tissue in atlas[:NON_BRAIN])
    brain = (fluid + gray + white).clip(max=1)
    outer_depth = atlas.depth.clip(-5 * parameters.fluid_margin_mm, 0)
    margin = np.exp(-np.square(outer_depth / parameters.fluid_margin_mm)) * (1 - brain)
    depth_ramp = (atlas.depth / parameters.white_floor_depth_mm).clip(0, 1)

    fluid = fluid + parameters.fluid_prior_floor * brain + parameters.margin_fluid_prior * margin
    gray = gray + parameters.gray_prior_floor * brain
    white = white + parameters.white_prior_floor * depth_ramp
    return np.array([fluid, gray, white, 1.001 - brain])


def _estimate_fluid_intensity(values: np.ndarray, has_data: np.ndarray, atlas: Atlas) -> float:
    """Return the extreme of the ventricles' intensities that differs most from deep tissue.

    Pure fluid is rare, so EM would pull its mean toward the cortex.
    """
    is_deep = has_data & (atlas.depth > DEFORMATION_PARAMETERS.ventricle_depth_mm)
    ventricle_values = values[is_deep & (atlas.fluid > 0.5)]
    if not len(ventricle_values):
        return 0.0
    dark, bright = np.quantile(ventricle_values, DEFORMATION_PARAMETERS.ventricle_quantiles)
    is_fluid_dark = dark * bright < np.median(values[is_deep]) ** 2
    return float(dark if is_fluid_dark else bright)


def _classify_voxels(
    values: np.ndarray, has_data: np.ndarray, priors: np.ndarray, fluid_intensity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (class, z, y, x) posteriors and the three tissue means.

    Voxels without data keep their priors.
    """
    parameters = DEFORMATION_PARAMETERS
    bins = (values / np.float32(BIN_WIDTH) + 0.5).clip(0, len(BIN_CENTERS) - 1).astype(np.uint8)
    indices = np.flatnonzero(has_data & (priors[FLUID] > parameters.min_sampled_fluid_prior))
    odd_stride = len(indices) // parameters.em_sample_count | 1
    indices = indices[::odd_stride]
    densities, means = _fit_densities(
        bins.ravel()[indices], priors.reshape(4, -1)[:, indices], fluid_intensity
    )
    posteriors = priors * densities.astype(np.float32).take(bins, axis=1)
    np.copyto(posteriors, priors, where=~has_data)
    return posteriors / posteriors.sum(0), means


def _fit_densities(
    bins: np.ndarray, priors: np.ndarray, fluid_intensity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the (class, bin) intensity densities and the three tissue means by EM.

    `bins` holds the bin of each sampled voxel, and `priors` is (class, voxel). A tissue is a sum
    of partial-volume mixes with Gaussian noise, and the non-brain class is a free histogram. The
    mean of fluid stays at `fluid_intensity`.
    """

    def count_by_bin(memberships: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(bins, row, len(BIN_CENTERS)) for row in memberships]) + 1e-6

    # The power favors the voxels whose class is nearly certain from the atlas alone.
    counts = count_by_bin((priors / priors.sum(0)) ** 4)
    means = counts[:NON_BRAIN] @ BIN_CENTERS / counts[:NON_BRAIN].sum(1)
    variance = np.average(np.square(BIN_CENTERS - means[WHITE]), weights=counts[WHITE])
    means[FLUID] = fluid_intensity
    for _ in range(DEFORMATION_PARAMETERS.em_iteration_count):
        variance = max(variance, BIN_WIDTH**2 / 2)
        squared_errors = np.square(BIN_CENTERS - (MIX_FRACTIONS @ means)[:, None])
        mix_densities = _compute_mix_densities(squared_errors, variance)
        non_brain_density = counts[NON_BRAIN] / counts[NON_BRAIN].sum()
        densities = np.vstack([MIX_MEMBERSHIPS @ mix_densities, non_brain_density]) + 1e-4

        joint = priors * densities[:, bins]
        counts = count_by_bin(joint / joint.sum(0))
        mix_counts = mix_densities * (MIX_MEMBERSHIPS.T @ (counts / densities)[:NON_BRAIN]) + 1e-12

        means[GRAY:] = _solve_gray_and_white_means(mix_counts, means[FLUID])
        variance = np.average(squared_errors, weights=mix_counts)
    return densities, means


def _compute_mix_densities(squared_errors: np.ndarray, variance: float) -> np.ndarray:
    """Return the weighted Gaussian probability mass of each (mix, bin)."""
    gaussians = np.exp(-squared_errors / (2 * variance)) * BIN_WIDTH / np.sqrt(2 * np.pi * variance)
    return gaussians * np.array(DEFORMATION_PARAMETERS.mix_weights)[:, None]


def _solve_gray_and_white_means(mix_counts: np.ndarray, fluid_mean: float) -> np.ndarray:
    """Return the two least-squares means, given the expected voxel count of each (mix, bin)."""
    fractions = MIX_FRACTIONS[:, GRAY:].T
    intensities_without_fluid = BIN_CENTERS - MIX_FRACTIONS[:, [FLUID]] * fluid_mean
    normal_matrix = (fractions * mix_counts.sum(1)) @ fractions.T
    right_side = fractions @ (mix_counts * intensities_without_fluid).sum(1)
    return np.linalg.solve(normal_matrix, right_side)


def _correct_bias(
    values: np.ndarray, has_data: np.ndarray, priors: np.ndarray, fluid_intensity: float
) -> np.ndarray:
    """Divide `values` by the smooth factor by which gray and white matter exceed their means."""
    stride = 3
    block_centers = (slice(stride // 2, None, stride),) * 3
    coarse_values = values[block_centers]
    has_data = has_data[block_centers]
    priors = priors[:, *block_centers]
    sigmas = [DEFORMATION_PARAMETERS.bias_sigma_mm / ATLAS_VOXEL_SIZE_MM / stride] * 3
    bias = np.ones_like(coarse_values)
    for _ in range(DEFORMATION_PARAMETERS.bias_iteration_count):
        corrected = coarse_values / bias
        posteriors, _ = _classify_voxels(corrected, has_data, priors, fluid_intensity)
        tissues = posteriors[GRAY:NON_BRAIN] * has_data
        means = (tissues * corrected).sum((1, 2, 3)) / tissues.sum((1, 2, 3))
        observed = apply_gaussian(tissues.sum(0) * corrected, sigmas)
        expected = apply_gaussian(np.tensordot(means, tissues, 1), sigmas)
        bias *= (observed + 1e-4) / (expected + 1e-4)
    return values / upsample_linear(bias, (stride,) * 3, ATLAS_WINDOW)


def _run_demons(
    fixed: np.ndarray, moving: np.ndarray, initial_field: sitk.Image | None, sigma_mm: float
) -> sitk.Image:
    """Return the displacement field that registers `moving` to `fixed`, on the demons' blocks."""
    import SimpleITK as sitk

    block_size = DEFORMATION_PARAMETERS.demons_block_size
    fixed_image = sitk.BinShrink(sitk.GetImageFromArray(fixed), [block_size] * 3)
    moving_image = sitk.BinShrink(sitk.GetImageFromArray(moving), [block_size] * 3)
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(DEFORMATION_PARAMETERS.demons_iteration_count)
    # Threads sum the error in any order, so stopping by it would not be reproducible.
    demons.SetMaximumRMSError(0)
    demons.SetStandardDeviations(sigma_mm / ATLAS_VOXEL_SIZE_MM / block_size)
    if initial_field is None:
        return demons.Execute(fixed_image, moving_image)
    return demons.Execute(fixed_image, moving_image, initial_field)


def _deform_atlas(displacement_field: sitk.Image) -> Atlas:
    """Warp the original atlas on the blocks of the field, and upsample it to `ATLAS_SHAPE`."""
    import SimpleITK as sitk

    maps = sitk.GetImageFromArray(np.stack(load_atlas(), axis=-1), isVector=True)
    transform = sitk.DisplacementFieldTransform(sitk.Image(displacement_field))
    deformed = sitk.Resample(
        maps, displacement_field, transform, useNearestNeighborExtrapolator=True
    )
    block_maps = np.moveaxis(sitk.GetArrayViewFromImage(deformed), -1, 0)
    block_shape = (DEFORMATION_PARAMETERS.demons_block_size,) * 3
    return Atlas(*upsample_linear(block_maps, block_shape, ATLAS_WINDOW))
