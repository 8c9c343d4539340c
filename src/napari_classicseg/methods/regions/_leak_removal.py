"""Removal of leaks: parts of a grown region that lie outside the object at its seed."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.image import Image
from ...numerics.morphology.components import find_small_holes
from ...numerics.morphology.distance import compute_distance_transform
from ...numerics.morphology.flood_fill import find_connected_pixels
from ...numerics.morphology.neighborhoods import get_neighbor_offsets
from ...numerics.morphology.priority_flood import flood_watershed, quantize_values
from ._coordinates import GridIndex, select_in_bounds, to_flat_indices

SEED_MARKER = 1
OUTSIDE_MARKER = 2


@dataclass(frozen=True)
class LeakRemovalParameters:
    """Tuning constants of the width measurement."""

    #: Pixels. Holes up to this size are noise, and do not reduce the width of a passage.
    max_noise_hole_size: int = 4


PARAMETERS = LeakRemovalParameters()


def extract_seed_component(mask: np.ndarray, seed: GridIndex, connectivity: int) -> np.ndarray:
    """Return the connected component of `mask` that contains `seed`."""
    return find_connected_pixels(mask, to_flat_indices(seed, mask.shape), connectivity)


def create_distance_mask(image: Image, seed: GridIndex, max_distance: float) -> np.ndarray:
    """Return the mask of the pixels within `max_distance` of `seed`, in units of `min_spacing`."""
    offset_ranges = tuple(
        slice(-index, length - index) for index, length in zip(seed, image.shape_zyx, strict=True)
    )
    squared_distances = sum(
        (offsets * spacing) ** 2
        for offsets, spacing in zip(np.ogrid[offset_ranges], image.relative_spacing, strict=True)
    )
    return np.asarray(squared_distances <= max_distance**2)


def cut_narrow_passages(
    image: Image, mask: np.ndarray, seed: GridIndex, min_width: float, connectivity: int
) -> np.ndarray | None:
    """Return the part of `mask` that a ball of diameter `min_width` can cover from `seed`.

    This is a morphological opening of which only the component at `seed` is retained.
    `min_width` is in units of `min_spacing`. Return None if the ball fits nowhere in `mask`.
    """
    # Distances extend to the center of the first outside pixel, half a pixel beyond the boundary.
    eroded = _compute_distance_map(image, mask) >= (min_width + 1) / 2
    if not eroded.any():
        return None
    start = seed if eroded[seed] else _find_nearest_pixel(image, eroded, seed)
    eroded = extract_seed_component(eroded, start, connectivity)
    dilation_radius = min_width / 2 * math.sqrt(image.ndim) + 0.5
    opened = mask & (compute_distance_transform(~eroded, image.relative_spacing) <= dilation_radius)
    if not opened[seed]:  # The seed lies in a narrow part, so that part is the requested one.
        opened = mask & ~opened
    return extract_seed_component(opened, seed, connectivity)


def separate_from_outside_points(
    image: Image, mask: np.ndarray, seed: GridIndex, outside_points: np.ndarray, connectivity: int
) -> np.ndarray:
    """Cut `mask` at its narrowest passages between `seed` and `outside_points`.

    `outside_points` has the shape (n, 3); those that are not in `mask` are ignored. The cut is
    the watershed of the distance map. Return the component that contains `seed`.
    """
    outside_points = select_in_bounds(outside_points, mask.shape)
    outside_points = outside_points[mask[*outside_points.T]]
    if not len(outside_points):
        return mask
    distance_map = _compute_distance_map(image, mask)
    # Another basin would flood a marker near the boundary before that marker's own level is
    # processed, so each marker is extended to the local maximum of the distance map.
    starts = [seed, *map(tuple, outside_points.tolist())]
    paths = [trace_steepest_ascent(distance_map, mask, start, connectivity) for start in starts]
    markers = _convert_paths_to_markers(paths)
    marker_indices = np.ravel_multi_index(tuple(np.transpose(list(markers))), mask.shape)
    marker_labels = np.array(list(markers.values()), np.uint8)
    relief = ~quantize_values(distance_map, mask)
    basins = flood_watershed(relief, marker_indices, marker_labels, mask, connectivity)
    return extract_seed_component(basins == SEED_MARKER, seed, connectivity)


def trace_steepest_ascent(
    values: np.ndarray, mask: np.ndarray, start: GridIndex, connectivity: int
) -> list[GridIndex]:
    """Return the path from `start` to a local maximum of `values` within `mask`, with both ends."""
    path = [start]
    while True:
        neighbors = select_in_bounds(path[-1] + get_neighbor_offsets(connectivity, 3), mask.shape)
        increases = (values[*neighbors.T] - values[path[-1]]) * mask[*neighbors.T]
        if increases.max(initial=0) <= 0:
            return path
        path.append(tuple(neighbors[increases.argmax()].tolist()))


def _convert_paths_to_markers(paths: list[list[GridIndex]]) -> dict[GridIndex, int]:
    """Map the pixels of the first path to `SEED_MARKER`, and the others to `OUTSIDE_MARKER`.

    All paths advance in lockstep. A path is truncated in place at the first pixel that already
    has the other marker.
    """
    markers: dict[GridIndex, int] = {}
    for step in range(max(map(len, paths))):
        for path_index, path in enumerate(paths):
            if step >= len(path):
                continue
            marker = SEED_MARKER if path_index == 0 else OUTSIDE_MARKER
            existing_marker = markers.setdefault(path[step], marker)
            if existing_marker != marker:
                del path[step:]
    return markers


def _find_nearest_pixel(image: Image, mask: np.ndarray, target: GridIndex) -> GridIndex:
    coordinates = np.argwhere(mask)
    squared_distances = (((coordinates - target) * image.relative_spacing) ** 2).sum(1)
    return tuple(coordinates[np.argmin(squared_distances)])


def _compute_distance_map(image: Image, mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the outside of `mask`, ignoring holes of noise size."""
    noise_holes = find_small_holes(mask, PARAMETERS.max_noise_hole_size)
    return compute_distance_transform(mask | noise_holes, image.relative_spacing)
