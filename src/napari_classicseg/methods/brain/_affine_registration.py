"""Affine registration of the atlas to a scan of any contrast, position and axis order.

The scan is sampled at points of the atlas, and modeled as a linear combination of the atlas maps
with free coefficients. A Gauss-Newton step on that model takes a fraction of a millisecond, so
every orientation can be tried within a second.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.image import Image
from ...core.progress import track_progress
from ...numerics.filters.resample import (
    choose_block_shape,
    downsample_mean,
    interpolate_trilinear,
    upsample_linear,
)
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.morphology.distance import compute_distance_transform
from ._atlas import ATLAS_ORIGIN_MM, ATLAS_VOXEL_SIZE_MM, get_full_window, load_atlas
from ._head import compute_head_mask


class SearchStage(NamedTuple):
    """One level of the coarse-to-fine search."""

    blur_sigma_mm: float
    sample_count: int  #: The number of atlas points at which the scan is sampled.
    iteration_count: int  #: The number of Gauss-Newton steps for each candidate.
    is_fully_affine: bool  #: If False, only translation, rotation and uniform scaling are fitted.
    retained_count: int  #: The number of best candidates that go on to the next stage.


@dataclass(frozen=True)
class AffineParameters:
    """Tuning constants of the affine registration."""

    #: The center of the brain in atlas coordinates, about which the atlas rotates and scales.
    brain_center_mm: tuple[float, float, float] = (0.0, -20.0, 8.0)
    #: The radius of the largest ball inside the skin.
    head_radius_mm: float = 84.0
    #: The radius of the largest ball inside a skull-stripped brain.
    stripped_radius_mm: float = 62.0
    #: Initial guesses of how far the center of the brain lies above the center of that ball.
    center_heights_mm: tuple[float, ...] = (-8.0, 18.0)
    #: Initial guesses of the rotation about the left-right axis.
    pitch_angles_degrees: tuple[float, ...] = (-15.0, 15.0)
    #: The atlas is sampled up to this distance outside the brain, so it includes some skull.
    skull_margin_mm: float = 8.0
    #: The width of the Gaussian profile that models the shell just outside the brain.
    shell_width_mm: float = 4.0
    #: The correlation is measured below this depth, where the outline cannot inflate it.
    interior_depth_mm: float = 5.0
    #: A unit rotation or scaling moves a point at this distance from the center by 1 mm.
    generator_radius_mm: float = 50.0
    #: The fraction of the atlas points that must lie within the scan.
    min_covered_fraction: float = 0.5
    #: The correlation of a good fit. The heads of docs/figures.md have 0.35 to 0.54.
    good_correlation: float = 0.3
    #: The approximate number of blocks on which the head is located.
    localization_block_count: int = 200_000
    #: The center of the head is the centroid of the blocks beyond this fraction of its depth.
    center_depth_fraction: float = 0.85
    #: Relative to typical tissue: darker blocks do not count toward the initial bias field.
    min_tissue_intensity: float = 0.3
    #: Relative to typical tissue: the lower limit of the initial bias field.
    min_bias: float = 0.2
    #: Relative to typical tissue: the upper limit of the corrected intensities.
    max_corrected_intensity: float = 2.0
    stages: tuple[SearchStage, ...] = (
        SearchStage(5, 1500, iteration_count=8, is_fully_affine=False, retained_count=10),
        SearchStage(3.5, 4000, iteration_count=12, is_fully_affine=True, retained_count=3),
        SearchStage(2, 12000, iteration_count=15, is_fully_affine=True, retained_count=1),
    )


AFFINE_PARAMETERS = AffineParameters()


class AffineFit(NamedTuple):
    """An affine placement of the atlas in a scan, and its quality."""

    affine: np.ndarray  #: (4, 4), from atlas millimeters to block indices.
    correlation: float  #: From 0 to 1: how well the atlas tissues explain the scan's interior.


class _HeadLocation(NamedTuple):
    """The largest ball inside the head, and the scan after a rough bias correction."""

    center: np.ndarray  #: In block indices.
    radius: float  #: In units of the finest pixel spacing.
    corrected: np.ndarray


class _BlurLevel(NamedTuple):
    """A scan at the blur of one search stage."""

    smoothed: np.ndarray
    bandpass: np.ndarray  #: `smoothed` minus a copy of it that is blurred at twice the sigma.

    @classmethod
    def from_scan(cls, values: np.ndarray, blocks: Image, sigma: float) -> _BlurLevel:
        smoothed = apply_gaussian_parallel(values, blocks.to_pixels_per_axis(sigma))
        lowpass = apply_gaussian_parallel(smoothed, blocks.to_pixels_per_axis(2 * sigma))
        return cls(smoothed, smoothed - lowpass)


@dataclass(frozen=True)
class _AtlasSamples:
    """The atlas at the blur of one search stage, at random points."""

    coordinates: np.ndarray  #: (4, point), homogeneous, in atlas millimeters.
    maps: np.ndarray  #: (map, point): fluid, gray matter, white matter, the shell and a constant.
    derivatives: np.ndarray  #: (map, generator, point): of each map along each generator.
    generators: np.ndarray  #: (generator, 4, 4)
    bandpass: np.ndarray  #: (4, point): the band-pass filtered tissues and shell.
    is_interior: np.ndarray  #: (point,)


def fit_affine(blocks: Image) -> AffineFit:
    """Return the best affine placement of the atlas in a downsampled head.

    The orientation in the file header is tried first. If there is none or it fits poorly, all
    axis orders and directions are tried.
    """
    head = _locate_head(blocks)
    head_scale = head.radius / AFFINE_PARAMETERS.head_radius_mm
    levels = [
        _BlurLevel.from_scan(head.corrected, blocks, stage.blur_sigma_mm * head_scale)
        for stage in AFFINE_PARAMETERS.stages
    ]

    fits = []
    if blocks.orientation:
        header_rotation = np.linalg.pinv(blocks.orientation)
        fits.append(_search_affine([header_rotation], head, levels, blocks.relative_spacing))
    if not fits or fits[0].correlation < AFFINE_PARAMETERS.good_correlation:
        # The atlas is symmetric, so the 24 rotations of a cube cover mirrored axes too.
        cube_rotations = list(Rotation.create_group("O").as_matrix())
        fits.append(_search_affine(cube_rotations, head, levels, blocks.relative_spacing))
    return max(fits, key=lambda fit: fit.correlation)


def _locate_head(blocks: Image) -> _HeadLocation:
    """Find the largest ball inside the head, and divide the scan by its smooth brightness."""
    parameters = AFFINE_PARAMETERS
    coarse_shape = choose_block_shape(blocks, parameters.localization_block_count)
    coarse, (values,) = downsample_mean(blocks, blocks.gray[None], coarse_shape)
    head_mask = compute_head_mask(coarse)

    # The head continues beyond the border of the scan. That extra depth is limited, so that
    # shoulders at the border are not taken for the deepest part.
    padded_grid = np.pad(np.ones_like(head_mask), 1)
    border_distances = compute_distance_transform(padded_grid, coarse.relative_spacing)
    border_distances = border_distances[1:-1, 1:-1, 1:-1]
    depths = compute_distance_transform(head_mask, coarse.relative_spacing)
    extra_depth = np.minimum(depths, border_distances).max() / 3
    depths = np.minimum(depths, border_distances + extra_depth)
    radius = float(depths.max())
    coarse_center = np.argwhere(depths > parameters.center_depth_fraction * radius).mean(0)

    is_tissue = head_mask & (values > parameters.min_tissue_intensity)
    bias = apply_gaussian_parallel(values, coarse.to_pixels_per_axis(radius / 3), is_tissue)
    bias = upsample_linear(
        bias.clip(min=parameters.min_bias), coarse_shape, get_full_window(blocks.shape_zyx)
    )
    return _HeadLocation(
        center=(coarse_center + 0.5) * coarse_shape - 0.5,
        radius=radius,
        corrected=(blocks.gray / bias).clip(max=parameters.max_corrected_intensity),
    )


def _search_affine(
    rotations: Sequence[np.ndarray],
    head: _HeadLocation,
    levels: Sequence[_BlurLevel],
    spacing: tuple[float, ...],
) -> AffineFit:
    """Refine the initial guesses for `rotations`, and keep fewer of them after each stage."""
    fits = [AffineFit(affine, 0) for affine in _iter_initial_affines(rotations, head, spacing)]
    for stage, level in zip(AFFINE_PARAMETERS.stages, levels, strict=True):
        fits = [
            _refine_affine(fit.affine, level, stage) for fit in track_progress(fits, fraction=0.05)
        ]
        fits = sorted(fits, key=lambda fit: -fit.correlation)[: stage.retained_count]
    return fits[0]


def _iter_initial_affines(
    rotations: Sequence[np.ndarray], head: _HeadLocation, spacing: tuple[float, ...]
) -> Iterator[np.ndarray]:
    """Yield an affine for each combination of rotation, pitch, ball radius and center height."""
    parameters = AFFINE_PARAMETERS
    pitch_angles = np.array(parameters.pitch_angles_degrees)[:, None]
    pitches = Rotation.from_euler("x", pitch_angles, degrees=True).as_matrix()
    atlas_radii = (parameters.head_radius_mm, parameters.stripped_radius_mm)
    combinations = itertools.product(rotations, pitches, atlas_radii, parameters.center_heights_mm)
    for rotation, pitch, atlas_radius, height in combinations:
        ball_center = np.subtract(parameters.brain_center_mm, (0, 0, height))
        scale = head.radius / atlas_radius
        affine = np.eye(4)
        affine[:3, :3] = (rotation @ pitch) * scale / np.array(spacing)[:, None]
        affine[:3, 3] = head.center - affine[:3, :3] @ ball_center
        yield affine


@cache
def _sample_atlas(stage: SearchStage) -> _AtlasSamples:
    """Blur the atlas for `stage`, and sample it at fixed random points in and around the brain."""
    parameters = AFFINE_PARAMETERS
    *tissues, depth = load_atlas()
    shell = np.exp(-np.square(depth / parameters.shell_width_mm)) * (depth < 0)
    sigma = stage.blur_sigma_mm / ATLAS_VOXEL_SIZE_MM
    sharp_maps = (*tissues, shell, np.ones_like(shell))
    maps = np.array([apply_gaussian_parallel(volume, [sigma] * 3) for volume in sharp_maps])

    candidates = np.argwhere(depth > -parameters.skull_margin_mm)
    selected = np.random.default_rng(0).choice(candidates, stage.sample_count, replace=False)
    indices = tuple(selected[np.lexsort(selected.T[::-1])].T)  # In memory order.
    positions_mm = np.array(indices) * ATLAS_VOXEL_SIZE_MM + np.array(ATLAS_ORIGIN_MM)[:, None]
    coordinates = np.vstack([positions_mm, np.ones(stage.sample_count)])

    central_differences = [
        maps[:, *(indices + offset[:, None])] - maps[:, *(indices - offset[:, None])]
        for offset in np.eye(3, dtype=int)
    ]
    generators = _create_generators(stage.is_fully_affine)
    displacements = generators[:, :3] @ coordinates
    derivatives = np.einsum("akn,man->kmn", central_differences, displacements)
    bandpass = [
        (volume - apply_gaussian_parallel(volume, [2 * sigma] * 3))[indices] for volume in maps[:4]
    ]
    return _AtlasSamples(
        coordinates=coordinates,
        maps=maps[:, *indices],
        derivatives=derivatives / (2 * ATLAS_VOXEL_SIZE_MM),
        generators=generators,
        bandpass=np.array(bandpass),
        is_interior=depth[indices] > parameters.interior_depth_mm,
    )


def _create_generators(is_fully_affine: bool) -> np.ndarray:
    """Return the (generator, 4, 4) infinitesimal motions about the center of the brain.

    There are 3 translations, followed by either all 9 linear maps or 3 rotations and a uniform
    scaling. Each moves a typical point by about 1 mm.
    """
    unit_matrices = np.eye(12).reshape(12, 3, 4)
    translations = unit_matrices[3::4]
    linear_units = unit_matrices.reshape(3, 4, 3, 4)[:, :3]
    if is_fully_affine:
        linear_maps = list(linear_units.reshape(9, 3, 4))
    else:
        linear_maps = [linear_units[i, j] - linear_units[j, i] for i, j in ((0, 1), (0, 2), (1, 2))]
        linear_maps.append(np.eye(3, 4))
    scaled_maps = np.divide(linear_maps, AFFINE_PARAMETERS.generator_radius_mm)
    generators = np.zeros((3 + len(linear_maps), 4, 4))
    generators[:, :3] = [*translations, *scaled_maps]
    generators[:, :3, 3] -= generators[:, :3, :3] @ np.array(AFFINE_PARAMETERS.brain_center_mm)
    return generators


def _refine_affine(affine: np.ndarray, level: _BlurLevel, stage: SearchStage) -> AffineFit:
    """Run the Gauss-Newton steps of `stage`. The correlation is 0 if the atlas leaves the scan."""
    samples = _sample_atlas(stage)
    zone_weights = np.ones(stage.sample_count)
    for _ in range(stage.iteration_count):
        values = _sample_scan(level.smoothed, affine, samples)
        is_covered = np.isfinite(values)
        if is_covered.mean() < AFFINE_PARAMETERS.min_covered_fraction:
            return AffineFit(affine, 0.0)
        values = np.where(is_covered, values, 0)
        weights = zone_weights * is_covered
        weighted_values = values * weights
        weighted_maps = samples.maps * weights

        coefficients = _solve_least_squares(weighted_maps, weighted_values)
        residuals = values - coefficients @ samples.maps
        zone_weights = _compute_zone_weights(residuals, is_covered, samples.is_interior)

        # The motion is solved jointly with the coefficients, and limited to the blur's sigma.
        jacobian = np.tensordot(coefficients, samples.derivatives, 1) * weights
        solution = _solve_least_squares(np.vstack([jacobian, weighted_maps]), weighted_values)
        step = solution[: len(jacobian)]
        step *= min(1, stage.blur_sigma_mm / (np.abs(step).max() + 1e-9))
        affine = affine @ _compute_matrix_exponential(-np.tensordot(step, samples.generators, 1))
    bandpass = _sample_scan(level.bandpass, affine, samples)
    return AffineFit(affine, _compute_correlation(bandpass, samples))


def _compute_matrix_exponential(motion: np.ndarray) -> np.ndarray:
    """Approximate the exponential of a small (4, 4) matrix by repeated squaring.

    `scipy.linalg.expm` would start a second BLAS, whose threads compete with those of NumPy.
    """
    return np.linalg.matrix_power(np.eye(4) + motion / 1024, 1024)


def _compute_zone_weights(
    residuals: np.ndarray, is_covered: np.ndarray, is_interior: np.ndarray
) -> np.ndarray:
    """Weight the interior points by the ratio of the exterior to the interior mean residual.

    Otherwise the high contrast of the outline would dominate an interior of low contrast.
    """

    def compute_mean_residual(zone: np.ndarray) -> float:
        return np.abs(residuals) @ zone / (zone.sum() + 1)

    interior_residual = compute_mean_residual(is_covered & is_interior)
    exterior_residual = compute_mean_residual(is_covered & ~is_interior)
    return np.where(is_interior, (exterior_residual + 1e-3) / (interior_residual + 1e-3), 1)


def _sample_scan(volume: np.ndarray, affine: np.ndarray, samples: _AtlasSamples) -> np.ndarray:
    """Interpolate `volume` at the transformed atlas points. Points outside it are NaN."""
    return interpolate_trilinear(volume, affine[:3] @ samples.coordinates)


def _compute_correlation(scan_bandpass: np.ndarray, samples: _AtlasSamples) -> float:
    """Return the partial multiple correlation of the scan with gray and white matter.

    Both are band-pass filtered, and what the outline of the brain explains is discounted.
    """
    is_used = np.isfinite(scan_bandpass) & samples.is_interior
    if is_used.sum() < AFFINE_PARAMETERS.min_covered_fraction * samples.is_interior.sum():
        return 0.0
    values = scan_bandpass[is_used]

    def compute_squared_error(regressors: list[np.ndarray]) -> float:
        design = np.array(regressors, float)
        return np.square(values - _solve_least_squares(design, values) @ design).sum()

    fluid, gray, white, shell = samples.bandpass[:, is_used]
    outline_maps = [fluid + gray + white, shell, np.ones_like(shell)]
    outline_error = compute_squared_error(outline_maps)
    tissue_error = compute_squared_error([*outline_maps, gray, white])
    return float(np.sqrt(max(outline_error - tissue_error, 0) / (outline_error + 1e-9)))


def _solve_least_squares(regressors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the coefficients of the (regressor, point) rows that best reproduce `values`."""
    normal_matrix = regressors @ regressors.T + 1e-9 * np.eye(len(regressors))
    return np.linalg.solve(normal_matrix, regressors @ values)
