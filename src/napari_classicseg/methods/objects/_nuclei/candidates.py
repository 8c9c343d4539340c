"""Candidates for nuclei from per-object thresholds, and the strength of each candidate."""

import math
from collections.abc import Sequence

import numpy as np

from ....core.arrays import ROUNDING_OFFSET, Window, as_read_only
from ....core.image import Image
from ....core.jit import kernel
from ....core.parallel import map_parallel
from ....core.tiling import get_row_tile_shape, split_into_tiles
from ....numerics.filters.background import estimate_smooth_background
from ....numerics.filters.gradient import apply_sobel, compute_edge_weighted_mean
from ....numerics.filters.separable_filters import apply_gaussian_parallel, get_gaussian_halo
from ....numerics.morphology.components import find_small_holes
from .._distance_watershed import split_at_waists
from .component_tree import select_component_levels
from .detection_parameters import CANDIDATE_PARAMETERS, DetectionParameters

# The columns of a candidate's sums: two over all of its pixels, and two over its boundary pixels.
SIZE_COLUMN = 0
CONTRAST_COLUMN = 1
BOUNDARY_SIZE_COLUMN = 2
LOG_GRADIENT_COLUMN = 3
COLUMN_COUNT = 4


def smooth_and_subtract_background(
    image: Image, parameters: DetectionParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed image with and without background subtraction, with nuclei bright."""
    radius = parameters.estimate.radius
    values = image.gray if parameters.estimate.polarity > 0 else -image.gray
    smoothed = apply_gaussian_parallel(values, parameters.sigmas, image.valid)
    background_scale = CANDIDATE_PARAMETERS.background_scale * radius
    contrast = smoothed - estimate_smooth_background(image, values, background_scale, radius / 4)
    return contrast, smoothed


def find_candidates(
    image: Image, interior: Window, parameters: DetectionParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate labels of a tile, and a row of sums for each label from 0.

    The sums cover only `interior`, which is the tile without its halo.
    """
    if not image.valid_count:
        return np.zeros(image.shape_zyx, np.uint8), np.zeros((1, COLUMN_COUNT))
    contrast, smoothed = smooth_and_subtract_background(image, parameters)
    mask, seam_relief = _segment_foreground(image, contrast, parameters)
    labels = split_at_waists(image, mask, parameters.estimate.radius, parameters.waist, seam_relief)
    interior_labels = as_read_only(labels[interior], np.int32)
    sums = np.zeros((interior_labels.max() + 1, COLUMN_COUNT))
    _accumulate_sums(
        interior_labels,
        as_read_only(contrast[interior]),
        as_read_only(smoothed[interior]),
        np.array(image.relative_spacing),
        sums,
    )
    return labels, sums


def _segment_foreground(
    image: Image, contrast: np.ndarray, parameters: DetectionParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the objects, and a relief that is low in the dark seams between them."""
    compressed, levels = _compress_contrast(image, contrast, parameters)
    outline_levels = _select_outline_levels(image, contrast, compressed, levels, parameters)
    mask = outline_levels > 0
    seam_relief = _compute_seam_relief(mask, levels, outline_levels, parameters.preset.seam_weight)
    if parameters.preset.max_edge_shift and image.ndim == 2:  # Edges along z are too blurred.
        protected_levels = np.float32(CANDIDATE_PARAMETERS.protected_level_ratio) * outline_levels
        mask = _refine_outlines(image, mask, contrast, levels > protected_levels, parameters)
    max_hole_area = CANDIDATE_PARAMETERS.max_hole_area * parameters.estimate.radius**2
    max_hole_size = max_hole_area / math.prod(image.relative_spacing[1:])
    holes = find_small_holes(mask, max_hole_size, by_plane=True)
    return mask | (holes & image.get_valid_mask()), seam_relief


def _compress_contrast(
    image: Image, contrast: np.ndarray, parameters: DetectionParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logarithmically compressed `contrast`, and its 8-bit levels.

    Invalid pixels are NaN. Their level is 0, as is that of pixels too dim for any outline.
    """
    knee = parameters.preset.compression_knee
    knee_contrast = np.float32(knee * parameters.estimate.contrast)
    level_scale = np.float32(CANDIDATE_PARAMETERS.typical_level * knee**0.5)
    min_contrast = max(
        parameters.preset.min_outline_contrast * parameters.reference_contrast,
        CANDIDATE_PARAMETERS.min_outline_snr * parameters.smoothed_noise_std,
    )
    compressed = np.empty(image.shape_zyx, np.float32)
    levels = np.empty(image.shape_zyx, np.uint8)

    def compress_tile(window: Window) -> None:
        values = np.log(1 + np.maximum(contrast[window], 0) / knee_contrast)
        # The square root gives faint objects enough levels.
        tile_levels = np.minimum(np.sqrt(values) * level_scale + ROUNDING_OFFSET, 255)
        compressed[window] = values
        levels[window] = tile_levels * (contrast[window] > min_contrast)

    map_parallel(compress_tile, split_into_tiles(image.shape_zyx, get_row_tile_shape(image)))
    if image.valid is not None:
        compressed[~image.valid] = np.nan
        levels[~image.valid] = 0
    return compressed, levels


def _select_outline_levels(
    image: Image,
    contrast: np.ndarray,
    compressed: np.ndarray,
    levels: np.ndarray,
    parameters: DetectionParameters,
) -> np.ndarray:
    """Return the level at which each pixel's object is outlined, and 0 for the background.

    A dim nucleus that touches a bright one is a separate component only without the bright one, so
    a second pass runs with the objects of the first set to NaN in `compressed`.
    """
    constants = CANDIDATE_PARAMETERS
    estimate = parameters.estimate
    typical_size = parameters.typical_size
    outline_levels = select_component_levels(
        image, compressed, levels, parameters.min_size, typical_size
    )

    gap_radii = image.to_pixels_per_axis(constants.neighbor_gap * estimate.radius)
    is_assigned = _dilate_in_place(outline_levels > 0, gap_radii)
    compressed[is_assigned] = np.nan
    is_bright_enough = contrast > constants.min_neighbor_contrast * estimate.contrast
    outline_levels |= select_component_levels(
        image,
        compressed,
        levels * (~is_assigned & is_bright_enough),
        max(parameters.min_size, constants.min_neighbor_size * typical_size),
        typical_size,
        constants.min_neighbor_ellipticity,
    )
    return outline_levels


def _compute_seam_relief(
    mask: np.ndarray, levels: np.ndarray, outline_levels: np.ndarray, seam_weight: float
) -> np.ndarray:
    """Return `seam_weight` times each pixel's contrast over that expected inside its nucleus.

    The interior of a nucleus has about twice the contrast of its outline, and the contrast is the
    square of the level. Pixels outside `mask` get the value of an outline.
    """
    relief = np.full(mask.shape, 0.5 * seam_weight, np.float32)
    level_ratios = np.divide(levels[mask], outline_levels[mask], dtype=np.float32)
    interior_ratios = level_ratios * level_ratios / 2
    max_ratio = CANDIDATE_PARAMETERS.max_interior_ratio
    relief[mask] = seam_weight * np.minimum(interior_ratios, max_ratio)
    return relief


def _refine_outlines(
    image: Image,
    mask: np.ndarray,
    contrast: np.ndarray,
    is_protected: np.ndarray,
    parameters: DetectionParameters,
) -> np.ndarray:
    """Move each outline slightly to follow its edge, whose contrast varies around a nucleus.

    The pixels of `mask` where `is_protected` is set are kept, so that no chromatin is removed.
    """
    radius = parameters.estimate.radius
    max_shifts = image.to_pixels_per_axis(parameters.preset.max_edge_shift * radius)
    search_region = _dilate_in_place(mask.copy(), max_shifts)
    sigmas = image.to_pixels_per_axis(max(radius / 4, 1))

    def threshold_at_edges(chunk: Image) -> np.ndarray:
        is_valid = chunk.get_valid_mask()
        gradient = apply_sobel(chunk.gray, chunk.relative_spacing)[0] * is_valid
        edge_contrast = compute_edge_weighted_mean(chunk.gray, gradient, sigmas, None)
        thresholds = np.float32(CANDIDATE_PARAMETERS.edge_fraction) * edge_contrast
        return is_valid & (chunk.gray > thresholds)

    halo = [length + 1 for length in get_gaussian_halo(sigmas)]
    search_image = image.with_data(contrast).with_mask(search_region)
    return (mask & is_protected) | search_image.map_chunks(threshold_at_edges, bool, halo)


def _dilate_in_place(mask: np.ndarray, radii: Sequence[float]) -> np.ndarray:
    """Dilate `mask` by a box, and return it. For small `radii`, shifts are faster than a filter."""
    for axis, radius in enumerate(radii):
        view = np.moveaxis(mask, axis, 0)
        for _ in range(math.ceil(radius)):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return mask


def compute_strengths(sums: np.ndarray, parameters: DetectionParameters) -> np.ndarray:
    """Return for each row of `sums` the minimum of its edge, noise and focus scores.

    Each score is relative to its threshold, so a nucleus has a strength of at least 1.
    """
    constants = CANDIDATE_PARAMETERS
    radius = parameters.estimate.radius
    sizes = np.maximum(sums[:, SIZE_COLUMN], 1)
    boundary_sizes = np.maximum(sums[:, BOUNDARY_SIZE_COLUMN], 1)
    contrasts = np.maximum(sums[:, CONTRAST_COLUMN] / sizes, 1e-9)
    # The geometric mean is low if any long part of the boundary has no edge.
    gradients = np.exp(sums[:, LOG_GRADIENT_COLUMN] / boundary_sizes)
    gradients *= max(radius, constants.min_resolved_radius)

    # A small or thin object needs a steeper edge. The thickness of a typical disc is above 1.
    thicknesses = 3 * sizes / boundary_sizes / radius
    shape_weights = np.minimum(np.sqrt(sizes / parameters.typical_size), thicknesses**2).clip(max=1)
    relative_gradients = gradients / parameters.reference_contrast * shape_weights
    edge_scores = relative_gradients / parameters.preset.min_edge_gradient
    noise_scores = contrasts / max(constants.min_snr * parameters.smoothed_noise_std, 1e-9)
    strengths = np.minimum(edge_scores, noise_scores)

    is_accepted = strengths >= 1
    if not is_accepted.any():
        return strengths
    sharpness = gradients / contrasts
    min_sharpness = constants.min_relative_sharpness * np.median(sharpness[is_accepted])
    # The exponent makes the focus the limiting score only where it is poor.
    focus_scores = (sharpness / min_sharpness) ** 4
    return np.minimum(strengths, focus_scores)


@kernel
def _accumulate_sums(
    labels: np.ndarray,
    contrast: np.ndarray,
    smoothed: np.ndarray,
    spacing: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each labeled pixel to its row of `sums`. The gradient is that of `smoothed`."""
    depth, height, width = labels.shape
    for row in range(depth * height):
        z, y = divmod(row, height)
        back = max(z - 1, 0)
        front = min(z + 1, depth - 1)
        up = max(y - 1, 0)
        down = min(y + 1, height - 1)
        for x in range(width):
            label = labels[z, y, x]
            if label == 0:
                continue
            sums[label, SIZE_COLUMN] += 1
            sums[label, CONTRAST_COLUMN] += contrast[z, y, x]
            left = max(x - 1, 0)
            right = min(x + 1, width - 1)
            # The boundary is taken within planes, because a microscope blurs more along z.
            min_neighbor_label = min(
                labels[z, up, x], labels[z, down, x], labels[z, y, left], labels[z, y, right]
            )
            if min_neighbor_label == 0:
                dz = (smoothed[front, y, x] - smoothed[back, y, x]) / spacing[0]
                dy = (smoothed[z, down, x] - smoothed[z, up, x]) / spacing[1]
                dx = (smoothed[z, y, right] - smoothed[z, y, left]) / spacing[2]
                squared_gradient = (dz**2 + dy**2 + dx**2) / 4
                sums[label, BOUNDARY_SIZE_COLUMN] += 1
                sums[label, LOG_GRADIENT_COLUMN] += math.log(squared_gradient + 1e-20) / 2
