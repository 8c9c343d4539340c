"""Segmentation of stained nuclei in a section, by star-convex contours.

A nucleus that is pale inside, or overlaps another, has no outline at any single threshold. But the
stain still decreases outward along its whole boundary. So around each point of a grid, dynamic
programming over radial rays finds the closed contour with the most outward decrease. The contours
are then labeled in descending order of strength.

A contour is an array with one distance for each ray, in radii of the typical nucleus.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ....core.arrays import Window
from ....core.image import Image
from ....core.jit import kernel
from ....core.parallel import map_slices
from ....numerics.filters.background import compute_local_mean
from ....numerics.filters.separable_filters import apply_gaussian_parallel
from ....numerics.morphology.components import label_components
from .._distance_watershed import split_at_waists
from .size_estimation import ObjectEstimate


@dataclass(frozen=True)
class ContourParameters:
    """Tuning constants of the contour search. A radius is that of the typical nucleus.

    They were chosen on every second image of MoNuSeg, and on the stained images of the Data Science
    Bowl of 2018.
    """

    ray_count: int = 32
    #: Radii. A contour crosses each ray at one of `distance_count` distances in this range.
    min_distance: float = 0.45
    max_distance: float = 3.2
    distance_count: int = 26
    #: The largest change of the distance index from one ray to the next.
    max_jump: int = 2
    #: The cost per square of that change.
    stiffness: float = 0.05
    #: Radii, and its lower bound in pixels. The smoothing before the gradient is computed.
    gradient_sigma: float = 0.1
    min_gradient_sigma: float = 0.7
    #: Radii between the centers that are tried.
    center_spacing: float = 0.4
    #: The weight with which the standard deviation of a contour's gradient reduces its mean.
    gradient_std_penalty: float = 0.5
    #: Fraction of a nucleus that stronger ones may cover.
    max_overlap: float = 0.2
    #: Radii. The sigma of the neighborhood whose mean gradient normalizes a contour's score.
    neighborhood_sigma: float = 2
    #: The lower bound of that mean gradient.
    min_local_gradient: float = 0.25
    #: Contours with a lower strength are not candidates. A nucleus has at least 1.
    min_strength: float = 0.5
    #: Radii. The radius of the disc with the area of a typical nucleus.
    equivalent_radius: float = 1.35
    #: Radii. The side of a square with the area on which the radius is estimated.
    sample_side: float = 80


PARAMETERS = ContourParameters()
# Numba kernels can read only module-level constants.
RAY_COUNT = PARAMETERS.ray_count
MAX_JUMP = PARAMETERS.max_jump
MAX_OVERLAP = PARAMETERS.max_overlap
RAY_ANGLES = np.arange(RAY_COUNT) * 2 * math.pi / RAY_COUNT
RAY_DIRECTIONS = np.array([np.sin(RAY_ANGLES), np.cos(RAY_ANGLES)])  # The y and x components.
RAY_DISTANCES = np.geomspace(
    PARAMETERS.min_distance, PARAMETERS.max_distance, PARAMETERS.distance_count
)
JUMP_COSTS = (PARAMETERS.stiffness * np.arange(-MAX_JUMP, MAX_JUMP + 1) ** 2).astype(np.float32)

#: Fractions of a contour's distance at which samples represent equal areas.
EQUAL_AREA_FRACTIONS = np.sqrt(np.arange(0.5, 4) / 4)
PADDED_DISTANCE_COUNT = 32  # The distances, padded with infeasible ones to whole SIMD vectors.
INFEASIBLE_SCORE = -1e9
BATCH_CONTOUR_COUNT = 1024


def find_contour_candidates(
    image: Image, interior: Window, estimate: ObjectEstimate, waist: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate labels of a tile, and the size and total strength of each label from 0.

    The sums cover only `interior`, which is the tile without its halo.
    """
    contour_labels, strengths = trace_nuclei(image, estimate)
    labels = split_at_waists(image, label_components(contour_labels), estimate.radius, waist)
    interior_labels = labels[interior].ravel()
    pixel_strengths = strengths[contour_labels[interior]].ravel()
    sizes = np.bincount(interior_labels)
    total_strengths = np.bincount(interior_labels, pixel_strengths)
    return labels, np.column_stack([sizes, total_strengths])


def compute_contour_strengths(sums: np.ndarray) -> np.ndarray:
    """Return the mean strength for each row of the sums from `find_contour_candidates`."""
    sizes, total_strengths = sums.T
    return total_strengths / sizes


def estimate_contour_radius(image: Image, estimate: ObjectEstimate) -> float:
    """Return the typical radius, in pixels, of the strongest contours traced with `estimate`."""
    sample_pixel_count = round(PARAMETERS.sample_side * estimate.radius) ** 2
    sizes_by_patch = []
    strengths_by_patch = []
    for patch in _crop_to_valid(image).sample_patches(sample_pixel_count):
        labels, strengths = trace_nuclei(patch, estimate)
        sizes_by_patch.append(np.bincount(labels.ravel(), minlength=len(strengths)))
        strengths_by_patch.append(strengths)
    sizes = np.concatenate(sizes_by_patch)
    weights = sizes * np.concatenate(strengths_by_patch) ** 4
    if not weights.any():
        return estimate.radius
    median_size = np.quantile(sizes, 0.5, weights=weights, method="inverted_cdf")
    median_area = median_size * math.prod(image.relative_spacing[1:])
    return math.sqrt(median_area / math.pi) / PARAMETERS.equivalent_radius


def _crop_to_valid(image: Image) -> Image:
    """Crop an in-memory image to its mask, so that the area outside cannot move the sample."""
    if image.valid is None or image.is_lazy:
        return image
    boxes = ndimage.find_objects(image.valid.view(np.uint8))
    return image.crop(boxes[0]) if boxes else image


def trace_nuclei(image: Image, estimate: ObjectEstimate) -> tuple[np.ndarray, np.ndarray]:
    """Return the (1, y, x) labels of the contours in a plane, and each label's strength from 0.

    A nucleus has a strength of at least 1. The label of a suppressed contour has no pixels.
    """
    _, height, width = image.shape_zyx
    radii = np.array(image.to_pixels_per_axis(estimate.radius)[1:])
    ray_vectors = RAY_DIRECTIONS * radii[:, None]
    spacing_y, spacing_x = np.maximum(PARAMETERS.center_spacing * radii, 1)
    centers = np.mgrid[:height:spacing_y, :width:spacing_x].reshape(2, -1).T.astype(int)
    gradients = _compute_negative_gradients(image, estimate)
    contours = _trace_contours(gradients, centers, ray_vectors)

    def score_batch(batch: slice) -> np.ndarray:
        return _score_contours(gradients, centers[batch], contours[batch], ray_vectors)

    # On a clean background a faint contour is significant, whereas among fibers it may be random.
    magnitudes = np.hypot(gradients[..., 0], gradients[..., 1])
    neighborhood_sigma = PARAMETERS.neighborhood_sigma * estimate.radius
    local_gradients = compute_local_mean(image, magnitudes[None], neighborhood_sigma)[0, *centers.T]
    scores = np.concatenate(map_slices(score_batch, len(contours), BATCH_CONTOUR_COUNT))
    strengths = scores / np.sqrt(local_gradients.clip(min=PARAMETERS.min_local_gradient))

    candidate_count = np.count_nonzero(strengths > PARAMETERS.min_strength)
    order = np.argsort(-strengths, kind="stable")[:candidate_count]
    labels = np.zeros((height, width), np.int32)
    _rasterize_contours(labels, centers[order], contours[order], radii)
    return labels * image.get_valid_mask(), np.insert(strengths[order], 0, 0)


def _compute_negative_gradients(image: Image, estimate: ObjectEstimate) -> np.ndarray:
    """Return the negative gradient in typical contrasts per radius, with the shape (y, x, 2).

    Its magnitude is replaced by the square root, so that dense nuclei do not hide pale ones.
    """
    values = image.gray * np.float32(estimate.polarity / estimate.contrast)
    sigma = max(PARAMETERS.gradient_sigma * estimate.radius, PARAMETERS.min_gradient_sigma)
    smoothed = apply_gaussian_parallel(values, image.to_pixels_per_axis(sigma), image.valid)[0]
    derivatives = [
        ndimage.correlate1d(smoothed, [radius / 2, 0, -radius / 2], axis)
        for axis, radius in enumerate(image.to_pixels_per_axis(estimate.radius)[1:])
    ]
    gradients = np.dstack(derivatives)
    magnitudes = np.hypot(gradients[..., 0], gradients[..., 1])
    factors = image.get_valid_mask()[0] / np.sqrt(magnitudes + np.float32(1e-9))
    return gradients * factors[..., None]


def _trace_contours(
    gradients: np.ndarray, centers: np.ndarray, ray_vectors: np.ndarray
) -> np.ndarray:
    """Return the best contour around each (y, x) center, with the shape (center, ray)."""
    offsets_y, offsets_x = (ray_vectors[..., None] * RAY_DISTANCES).round().astype(int)
    # A margin of zeros makes bounds checks unnecessary.
    margins = np.array([offsets_y.max(), offsets_x.max()]) + 1
    padded = np.pad(gradients, [*((margin, margin) for margin in margins), (0, 0)])
    padded_width = padded.shape[1]
    flat_gradients = padded.reshape(-1, 2)
    flat_offsets = offsets_y * padded_width + offsets_x
    flat_centers = (centers + margins) @ (padded_width, 1)
    distance_indices = np.empty((len(centers), RAY_COUNT), np.int64)

    def trace_batch(batch: slice) -> None:
        _find_best_paths(flat_gradients, flat_centers[batch], flat_offsets, distance_indices[batch])

    map_slices(trace_batch, len(centers), BATCH_CONTOUR_COUNT)
    return ndimage.gaussian_filter1d(RAY_DISTANCES[distance_indices], 1, mode="wrap")


def _score_contours(
    gradients: np.ndarray, centers: np.ndarray, contours: np.ndarray, ray_vectors: np.ndarray
) -> np.ndarray:
    """Return a score for each contour, which is high if the stain decreases steeply and evenly."""
    height, width, _ = gradients.shape
    y, x = (centers.T[..., None] + contours * ray_vectors[:, None]).round().astype(int)
    is_in_image = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    vertex_gradients = gradients.reshape(-1, 2).take((y * width + x) * is_in_image, 0)
    gradient_y, gradient_x = np.moveaxis(vertex_gradients, -1, 0)

    vertices = contours * RAY_DIRECTIONS[:, None]
    tangent_y, tangent_x = np.roll(vertices, -1, -1) - np.roll(vertices, 1, -1)
    tangent_lengths = np.sqrt(tangent_y**2 + tangent_x**2)
    normal_gradients = (gradient_x * tangent_y - gradient_y * tangent_x) / tangent_lengths
    weights = tangent_lengths * is_in_image + 1e-9
    mean = np.average(normal_gradients, 1, weights)
    std = np.sqrt(np.average((normal_gradients - mean[:, None]) ** 2, 1, weights))
    # A small contour scores less, so that a nucleus wins over its nucleolus.
    rms_distances = np.sqrt(np.mean(contours**2 * is_in_image, axis=1))
    size_weights = np.sqrt(rms_distances.clip(max=PARAMETERS.equivalent_radius))
    return (mean - PARAMETERS.gradient_std_penalty * std) * size_weights


@kernel
def _find_best_paths(
    gradients: np.ndarray, centers: np.ndarray, offsets: np.ndarray, distance_indices: np.ndarray
) -> None:
    """Write the index in `RAY_DISTANCES` at which each center's best contour crosses each ray.

    `centers` and `offsets` are flat indices into `gradients`. Dynamic programming runs over one and
    a half revolutions, of which the middle revolution is a nearly closed path.
    """
    distance_count = len(RAY_DISTANCES)
    overhang = RAY_COUNT // 4
    gains = np.full((RAY_COUNT, PADDED_DISTANCE_COUNT), INFEASIBLE_SCORE, np.float32)
    table_shape = (RAY_COUNT + 2 * overhang + 1, PADDED_DISTANCE_COUNT + 2 * MAX_JUMP)
    scores = np.full(table_shape, INFEASIBLE_SCORE, np.float32)
    scores[0, MAX_JUMP : MAX_JUMP + distance_count] = 0
    for center in range(len(centers)):
        # The gain of a position is the negative gradient along its ray.
        for ray in range(RAY_COUNT):
            sine = RAY_DIRECTIONS[0, ray]
            cosine = RAY_DIRECTIONS[1, ray]
            for index in range(distance_count):
                pixel = np.uint64(centers[center] + offsets[ray, index])
                gains[ray, index] = gradients[pixel, 0] * sine + gradients[pixel, 1] * cosine

        # Forward pass.
        for step in range(len(scores) - 1):
            previous_scores = scores[step]
            next_scores = scores[step + 1, MAX_JUMP:]
            ray_gains = gains[step % RAY_COUNT]
            for index in range(len(ray_gains)):
                best_score = previous_scores[index] - JUMP_COSTS[0]
                for jump in range(1, 2 * MAX_JUMP + 1):
                    best_score = max(best_score, previous_scores[index + jump] - JUMP_COSTS[jump])
                next_scores[index] = best_score + ray_gains[index]

        # Backtracking.
        index = int(scores[-1].argmax()) - MAX_JUMP
        for step in range(len(scores) - 2, overhang - 1, -1):
            distance_indices[center, step % RAY_COUNT] = index
            best_jump = 0
            best_score = np.float32(INFEASIBLE_SCORE)
            for jump in range(2 * MAX_JUMP + 1):
                score = scores[step, index + jump] - JUMP_COSTS[jump]
                if score > best_score:
                    best_jump = jump
                    best_score = score
            index += best_jump - MAX_JUMP


@kernel
def _rasterize_contours(
    labels: np.ndarray, centers: np.ndarray, contours: np.ndarray, radii: np.ndarray
) -> None:
    """Label the unlabeled pixels inside each contour in order, unless too many are labeled.

    `radii` is the typical radius in pixels along y and x.
    """
    height, width = labels.shape
    for index in range(len(centers)):
        center_y, center_x = centers[index]
        contour = contours[index]
        if labels[center_y, center_x]:
            continue
        if _estimate_overlap(labels, centers[index], contour, radii) > MAX_OVERLAP:
            continue
        extent_y = int(contour.max() * radii[0])
        extent_x = int(contour.max() * radii[1])
        for y in range(max(center_y - extent_y, 0), min(center_y + extent_y + 1, height)):
            for x in range(max(center_x - extent_x, 0), min(center_x + extent_x + 1, width)):
                dy = (y - center_y) / radii[0]
                dx = (x - center_x) / radii[1]
                ray, fraction = divmod((math.atan2(dy, dx) / (2 * math.pi) + 1) * RAY_COUNT, 1)
                distance_before = contour[int(ray) % RAY_COUNT]
                distance_after = contour[int(ray + 1) % RAY_COUNT]
                max_distance = (1 - fraction) * distance_before + fraction * distance_after
                if labels[y, x] == 0 and math.hypot(dy, dx) <= max_distance:
                    labels[y, x] = index + 1


@kernel
def _estimate_overlap(
    labels: np.ndarray, center: np.ndarray, contour: np.ndarray, radii: np.ndarray
) -> float:
    """Return the labeled fraction of the area inside `contour`, from a few samples on each ray."""
    labeled_area = 0.0
    total_area = 1e-9
    for ray in range(RAY_COUNT):
        for fraction in EQUAL_AREA_FRACTIONS:
            y = round(center[0] + fraction * contour[ray] * RAY_DIRECTIONS[0, ray] * radii[0])
            x = round(center[1] + fraction * contour[ray] * RAY_DIRECTIONS[1, ray] * radii[1])
            if 0 <= y < labels.shape[0] and 0 <= x < labels.shape[1]:
                total_area += contour[ray] ** 2
                if labels[y, x]:
                    labeled_area += contour[ray] ** 2
    return labeled_area / total_area
