"""The multiscale search for the object at a seed.

Neighborhoods of every block size provide candidate regions. A neighborhood is enlarged only while
the best candidate requires it, so the cost depends on the size of the object, not of the image.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.image import Image
from ....core.parallel import map_parallel
from .._coordinates import GridIndex, compute_bounding_box
from .neighborhood import SeedNeighborhood, extract_neighborhood
from .nucleus_prior import compute_overlap_bonus, find_stained_nucleus
from .parameters import PARAMETERS
from .scores import NestedRegions, compute_nested_regions
from .selection import SelectedRegion, extend_region, select_best_region, split_touching_objects


class _ExpansionRequest(NamedTuple):
    """The `extents` to which the neighborhood of one `block_size` should be enlarged."""

    block_size: int
    extents: np.ndarray


class _CandidatePool:
    """The scored floods of one seed by block size, with the extents of their neighborhoods."""

    def __init__(
        self, image: Image, seed: GridIndex, outside_points: np.ndarray, min_width: float | None
    ) -> None:
        self._image = image
        self._seed = seed
        self._outside_points = outside_points
        self._min_width = min_width
        self._nucleus_pixels = find_stained_nucleus(image, seed)
        block_sizes = _list_block_sizes(image, seed)
        initial_extents = np.full((3, 2), PARAMETERS.initial_radius[image.ndim])
        self._extents = dict.fromkeys(block_sizes, initial_extents)
        floods = self._map(self._compute_floods, block_sizes)
        self.floods_by_block_size = dict(zip(block_sizes, floods, strict=True))

    def select_best(self) -> SelectedRegion | None:
        """Return the eligible region of highest score over all block sizes, if there is one."""
        return select_best_region(
            [regions for floods in self.floods_by_block_size.values() for regions in floods]
        )

    def try_expand(self, request: _ExpansionRequest) -> bool:
        """Enlarge a neighborhood and flood it again. Return False if that is moot or too large."""
        block_size = request.block_size
        extents = np.maximum(self._extents[block_size], request.extents)
        if (extents == self._extents[block_size]).all():
            return False
        if not _is_within_block_limit(self._image, self._seed, block_size, extents):
            return False
        self._extents[block_size] = extents
        self.floods_by_block_size[block_size] = self._compute_floods(block_size)
        return True

    def _compute_floods(self, block_size: int) -> list[NestedRegions]:
        """Flood the neighborhood of `block_size` with and without a direction, for each radius."""
        image = self._image
        if self._min_width is None:
            ball_radii = PARAMETERS.ball_radii[image.ndim]
        else:
            ball_radii = (self._min_width / 2 / block_size,)
        if min(ball_radii) > PARAMETERS.initial_radius[image.ndim] / 2:
            return []
        extents = self._extents[block_size]
        neighborhood = extract_neighborhood(image, self._seed, block_size, extents)
        directions = [neighborhood.direction, None]
        flood_direction = partial(self._compute_eligible_floods, neighborhood, ball_radii)
        return [regions for floods in self._map(flood_direction, directions) for regions in floods]

    def _compute_eligible_floods(
        self,
        neighborhood: SeedNeighborhood,
        ball_radii: Sequence[float],
        direction: np.ndarray | None,
    ) -> list[NestedRegions]:
        """Return the floods that have an eligible region, with the nucleus bonus applied."""
        floods = compute_nested_regions(neighborhood, direction, ball_radii, self._outside_points)
        if len(self._nucleus_pixels):
            for regions in floods:
                regions.scores[:] += compute_overlap_bonus(regions, self._nucleus_pixels)
        return [regions for regions in floods if np.isfinite(regions.scores).any()]

    def _map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        # 2-D neighborhoods are so small that threads would only contend for the GIL.
        if self._image.ndim == 3:
            return map_parallel(function, items)
        return [function(item) for item in items]


def find_object(
    image: Image, seed: GridIndex, outside_points: np.ndarray, min_width: float | None
) -> SelectedRegion | None:
    """Return the best region at `seed`, or None if there is none or it is background.

    `outside_points` are (z, y, x) rows. `min_width`, in units of `min_spacing`, fixes the ball's
    diameter and disables the splitting of touching objects.
    """
    pool = _CandidatePool(image, seed, outside_points, min_width)
    while True:
        best = pool.select_best()
        if best is None:
            return None
        competitors = pool.floods_by_block_size[best.regions.neighborhood.block_size]
        best = extend_region(best, competitors)
        if any(pool.try_expand(request) for request in _list_expansion_requests(best, competitors)):
            continue
        if not best.is_truncated:
            break
        # The neighborhood cannot be enlarged, so its truncated regions are left to larger blocks.
        for regions in competitors:
            regions.scores[regions.statistics.truncated_area > 0] = -np.inf
    if best.is_background:
        return None
    return split_touching_objects(best, competitors) if min_width is None else best


def select_at_tolerance(
    image: Image, seed: GridIndex, selection: SelectedRegion, tolerance: float
) -> SelectedRegion:
    """Return the region of the same flood at `tolerance`, enlarging the neighborhood as needed.

    The result is truncated if it would need more than `max_block_count` blocks.
    """
    regions = selection.regions
    block_size = regions.neighborhood.block_size
    while True:
        level = int(np.searchsorted(regions.tolerances, tolerance, "right")) - 1
        selection = SelectedRegion(regions, max(level, regions.seed_level))
        if not selection.is_truncated:
            return selection
        extents = np.maximum(_compute_required_extents(selection), regions.neighborhood.extents)
        if not _is_within_block_limit(image, seed, block_size, extents):
            return selection
        neighborhood = extract_neighborhood(image, seed, block_size, extents)
        (regions,) = compute_nested_regions(
            neighborhood, regions.direction, [regions.ball_radius], regions.outside_points
        )


def _list_block_sizes(image: Image, seed: GridIndex) -> list[int]:
    """Return the powers of 2 up to the first whose initial neighborhood covers the image."""
    max_distance = _compute_border_distances(image, seed).max()
    max_exponent = math.ceil(math.log2(max_distance / PARAMETERS.initial_radius[image.ndim]))
    return [2**exponent for exponent in range(max(max_exponent, 0) + 1)]


def _list_expansion_requests(
    best: SelectedRegion, competitors: list[NestedRegions]
) -> list[_ExpansionRequest]:
    """Return the expansions that could give a better region than `best`, in order of priority."""
    block_size = best.regions.neighborhood.block_size
    requests = []
    if best.is_truncated:
        requests.append(_ExpansionRequest(block_size, _compute_required_extents(best)))
    # A region that is not round may be part of a branched object, which only the flood without a
    # ball follows.
    unconstrained = select_best_region([flood for flood in competitors if flood.ball_radius == 0])
    if not best.is_round and unconstrained is not None and unconstrained.is_truncated:
        requests.append(_ExpansionRequest(block_size, _compute_required_extents(unconstrained)))
    # A complete region is evaluated again at twice the resolution.
    if block_size > 1 and not best.is_truncated:
        requests.append(_ExpansionRequest(block_size // 2, 2 * _compute_required_extents(best)))
    return requests


def _compute_required_extents(selection: SelectedRegion) -> np.ndarray:
    """Return extents that contain `selection` with a margin, doubled on its truncated sides."""
    neighborhood = selection.regions.neighborhood
    box = compute_bounding_box(selection.mask)
    end_blocks = np.array([(axis_slice.start, axis_slice.stop - 1) for axis_slice in box])
    outermost_blocks = [(0, length - 1) for length in selection.regions.level_map.shape]
    is_truncated = neighborhood.is_truncated & (end_blocks == outermost_blocks)
    block_offsets = np.abs(end_blocks - np.array(neighborhood.seed_block)[:, None])
    extents = block_offsets * neighborhood.block_spacing[:, None] + PARAMETERS.outline_margin
    extents = np.where(is_truncated, 2 * extents, extents)
    return np.ceil(extents / PARAMETERS.extent_increment) * PARAMETERS.extent_increment


def _compute_border_distances(image: Image, seed: GridIndex) -> np.ndarray:
    """Return the distances from `seed` to both borders on each axis, in units of `min_spacing`."""
    pixel_counts = np.column_stack([seed, np.subtract(image.shape_zyx, seed)])
    return pixel_counts * np.array(image.relative_spacing)[:, None]


def _is_within_block_limit(
    image: Image, seed: GridIndex, block_size: int, extents: np.ndarray
) -> bool:
    """Return whether the neighborhood with `extents` has at most `max_block_count` blocks."""
    lengths = np.minimum(_compute_border_distances(image, seed), extents * block_size).sum(1)
    block_count = np.prod((lengths / np.maximum(image.relative_spacing, block_size)).clip(min=1))
    return bool(block_count <= PARAMETERS.max_block_count[image.ndim])
