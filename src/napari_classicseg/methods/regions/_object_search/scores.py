"""The candidate regions of a seed in one neighborhood, and their scores as objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ....core.arrays import ROUNDING_OFFSET
from .._coordinates import select_in_bounds, to_flat_indices
from .level_maps import (
    UNREACHED_LEVEL,
    dilate_level_map,
    erode_level_map,
    fill_level_map_holes,
    flood_level_map,
)
from .level_statistics import LEVEL_COUNT, LevelStatistics, compute_level_statistics
from .neighborhood import SeedNeighborhood, compute_dissimilarity
from .parameters import PARAMETERS

#: Squared block sizes. A smaller area counts as none, and denominators are clipped to it.
MIN_AREA = 0.5


@dataclass(frozen=True)
class NestedRegions:
    """The result of one flood: a region for each tolerance. Array properties are indexed by level.

    Lengths are in block sizes.
    """

    neighborhood: SeedNeighborhood
    direction: np.ndarray | None  #: The argument of `compute_dissimilarity`.
    ball_radius: float  #: The regions extend through no passage that is narrower than this ball.
    level_map: np.ndarray
    dissimilarity: np.ndarray  #: Of each block from the seed.
    tolerances: np.ndarray  #: The maximum dissimilarity at each level.
    outside_points: np.ndarray  #: The (z, y, x) rows of the pixels that the user excluded.

    @property
    def ndim(self) -> int:
        return 2 if len(self.level_map) == 1 else 3

    @property
    def ball_diameter(self) -> float:
        """In units of `min_spacing`."""
        return 2 * self.ball_radius * self.neighborhood.block_size

    @property
    def seed_level(self) -> int:
        """The lowest level whose region contains the seed."""
        return int(self.level_map[self.neighborhood.seed_block])

    @cached_property
    def statistics(self) -> LevelStatistics:
        return compute_level_statistics(self.neighborhood, self.level_map, self.dissimilarity)

    @cached_property
    def equivalent_radii(self) -> np.ndarray:
        """The radius of the disc or ball that has the size of each region."""
        sizes = self.statistics.block_count.clip(min=1) * self.neighborhood.block_spacing.prod()
        if self.ndim == 2:
            return np.sqrt(sizes / math.pi)
        return np.cbrt(sizes * 0.75 / math.pi)

    @cached_property
    def surface_areas(self) -> np.ndarray:
        """The area of all faces of each region, including those on the neighborhood's sides."""
        sums = self.statistics
        areas = sums.outline_area + sums.border_area + sums.truncated_area + sums.slab_area
        return areas.clip(min=MIN_AREA)

    @cached_property
    def visible_fractions(self) -> np.ndarray:
        """The fraction of each surface that lies inside the neighborhood, ignoring slab sides."""
        areas = self.surface_areas - self.statistics.slab_area
        return self.statistics.outline_area / areas.clip(min=MIN_AREA)

    @cached_property
    def compactness(self) -> np.ndarray:
        """1 for a disc or a ball, whose surface in block faces is 8 r or 6 π r²; else lower."""
        if self.ndim == 2:
            return 8 * self.equivalent_radii / self.surface_areas
        return self.equivalent_radii * np.sqrt(6 * math.pi / self.surface_areas)

    @cached_property
    def edge_strengths(self) -> np.ndarray:
        """The power mean (exponent 1/4) of the gradient across each outline. Always positive."""
        sums = self.statistics
        mean_roots = sums.root_gradient_sum / sums.outline_area.clip(min=MIN_AREA)
        return mean_roots**4 + self.tolerances[0]

    @cached_property
    def edge_uniformity(self) -> np.ndarray:
        """1 if the gradient is constant along the outline, and lower if the outline has a gap."""
        sums = self.statistics
        mean_gradients = sums.gradient_sum.clip(min=0) / sums.outline_area.clip(min=MIN_AREA)
        return self.edge_strengths / (mean_gradients + self.tolerances[0])

    @cached_property
    def scores(self) -> np.ndarray:
        """The weighted sum of each region's features, or -inf if it cannot be the object.

        The search adjusts this cached array in place.
        """
        weighted_features = [
            PARAMETERS.feature_weights[name] * values
            for name, values in _compute_features(self).items()
        ]
        scores = np.sum(weighted_features, axis=0)
        if len(self.outside_points):
            outside_blocks = self.neighborhood.to_block_coordinates(self.outside_points)
            first_level = self.level_map[*outside_blocks.T].min(initial=UNREACHED_LEVEL)
            scores[first_level:] -= PARAMETERS.outside_point_penalty
        return np.where(_find_eligible_levels(self), scores, -np.inf)


def compute_nested_regions(
    neighborhood: SeedNeighborhood,
    direction: np.ndarray | None,
    ball_radii: Sequence[float],
    outside_points: np.ndarray,
) -> list[NestedRegions]:
    """Flood `neighborhood` from its seed once for each of `ball_radii`.

    Return an empty list if no block has a positive dissimilarity along `direction`.
    """
    dissimilarity = compute_dissimilarity(neighborhood.differences, direction)
    valid = True if neighborhood.valid is None else neighborhood.valid
    max_dissimilarity = float(dissimilarity.max(where=valid, initial=0))
    if max_dissimilarity == 0:
        return []
    block_levels, tolerances = _quantize_dissimilarity(dissimilarity, max_dissimilarity)
    floods = []
    for radius in ball_radii:
        level_map = _flood_with_ball(neighborhood, block_levels, radius)
        if direction is not None and len(level_map) == 1:
            level_map = fill_level_map_holes(level_map)
        regions = NestedRegions(
            neighborhood, direction, radius, level_map, dissimilarity, tolerances, outside_points
        )
        floods.append(regions)
    return floods


def _quantize_dissimilarity(
    dissimilarity: np.ndarray, maximum: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 level of each block, and the tolerance at which each level ends.

    Levels follow the square root, so that small tolerances get the fine steps that faint objects
    need.
    """
    max_level = LEVEL_COUNT - 1
    levels = np.sqrt(dissimilarity.clip(0, maximum) * np.float32(max_level**2 / maximum))
    levels = (levels + np.float32(ROUNDING_OFFSET)).astype(np.uint8)
    tolerances = maximum * ((np.arange(LEVEL_COUNT) + 1 - ROUNDING_OFFSET) / max_level) ** 2
    return levels, tolerances


def _flood_with_ball(
    neighborhood: SeedNeighborhood, block_levels: np.ndarray, radius: float
) -> np.ndarray:
    """Return the level at which a ball that moves from the seed first covers each block.

    The ball's center floods the eroded map, and the result is dilated again.
    """
    spacing = neighborhood.block_spacing
    eroded = erode_level_map(block_levels, radius, spacing)
    if neighborhood.valid is not None:
        eroded = np.where(neighborhood.valid, eroded, np.uint8(UNREACHED_LEVEL))
    # The ball starts at the center of lowest level from which it covers the seed.
    offsets = _get_ball_offsets(radius, tuple(spacing.tolist()), len(eroded) == 1)
    centers = select_in_bounds(offsets + neighborhood.seed_block, eroded.shape)
    start = centers[eroded[*centers.T].argmin()]
    flooded = flood_level_map(eroded, to_flat_indices(start, eroded.shape))
    return dilate_level_map(flooded, radius, spacing)


@lru_cache(64)
def _get_ball_offsets(radius: float, spacing: tuple[float, ...], is_planar: bool) -> np.ndarray:
    """Return the (z, y, x) offsets of the blocks in a ball, or in a disc if `is_planar`."""
    max_offset = int(radius / min(spacing))
    offsets = np.indices([2 * max_offset + 1] * 3).reshape(3, -1).T - max_offset
    if is_planar:
        offsets = offsets[offsets[:, 0] == 0]
    return offsets[((offsets * spacing) ** 2).sum(1) <= radius**2]


def _find_eligible_levels(regions: NestedRegions) -> np.ndarray:
    """Return whether each region contains the seed and has a visible outline."""
    sums = regions.statistics
    interior_area = sums.truncated_area + sums.outline_area
    return (
        (np.arange(LEVEL_COUNT) >= regions.seed_level)
        & (sums.outline_area > MIN_AREA)
        & (sums.truncated_area < PARAMETERS.max_truncated_fraction * interior_area)
    )


def _compute_features(regions: NestedRegions) -> dict[str, np.ndarray]:
    """Return the features of each level's region. Higher values are more typical of an object.

    Intensities and the pixel size affect the ranking of the regions only through ratios.
    """
    sums = regions.statistics
    edge_strengths = regions.edge_strengths
    radii = regions.equivalent_radii
    block_size = regions.neighborhood.block_size
    counts = sums.block_count.clip(min=1)

    variance = sums.squared_dissimilarity_sum / counts - (sums.dissimilarity_sum / counts) ** 2
    interior_std = np.sqrt(variance.clip(min=0))
    squared_centroid_offset = (
        sums.offset_sum_z**2 + sums.offset_sum_y**2 + sums.offset_sum_x**2
    ) / counts**2
    spatial_variance = sums.squared_offset_sum / counts - squared_centroid_offset
    gyration_radii = np.sqrt(spatial_variance.clip(min=0) + 0.1)
    clear_edge_strength = PARAMETERS.clear_edge_ratio * regions.neighborhood.median_gradient
    clarity = edge_strengths / (edge_strengths + clear_edge_strength)
    homogeneity = edge_strengths / (edge_strengths + interior_std)
    return {
        # The whole outline is strong relative to the surrounding texture and to the interior.
        "edge_clarity": np.log(clarity),
        "interior_homogeneity": np.log(homogeneity),
        "outline_quality": (clarity * homogeneity * regions.edge_uniformity.clip(max=1) ** 3) ** 2,
        "visible_fraction": regions.visible_fractions,
        "contrast": np.log(regions.tolerances),
        "is_directional": np.full(LEVEL_COUNT, float(regions.direction is not None)),
        # The outline is short, unless it is clear. "elongation" offsets that penalty for a long
        # object, but not for an irregular one.
        "compactness": np.log(regions.compactness) * (1 - clarity**2),
        "elongation": np.log(gyration_radii / radii),
        "roundness": regions.compactness.clip(max=1) ** 4,
        "seed_centrality": -np.sqrt(squared_centroid_offset) / gyration_radii,
        # Of nested objects, the inner one is preferred, unless it is very small.
        "resolution": np.full(LEVEL_COUNT, -math.log(block_size)),
        "radius_in_blocks": -1 / radii,
        "radius_in_pixels": -1 / (radii * block_size),
    }
