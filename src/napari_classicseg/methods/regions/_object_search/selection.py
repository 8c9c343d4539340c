"""Selection of one region among scored candidates, and its adjustment to the object's outline.

In this module, `competitors` are all floods of the neighborhood that contains the best region.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....numerics.morphology.components import label_components
from ....numerics.morphology.distance import compute_distance_transform
from ....numerics.morphology.priority_flood import flood_watershed, quantize_values
from .._coordinates import compute_bounding_box, to_flat_indices, to_window_index
from .._leak_removal import trace_steepest_ascent
from .level_maps import UNREACHED_LEVEL, flood_level_map
from .parameters import PARAMETERS
from .scores import NestedRegions

FULL_CONNECTIVITY = 3


class SelectedRegion(NamedTuple):
    """The region of `regions` at one `level`."""

    regions: NestedRegions
    level: int

    @property
    def score(self) -> float:
        return float(self.regions.scores[self.level])

    @property
    def tolerance(self) -> float:
        return float(self.regions.tolerances[self.level])

    @property
    def mask(self) -> np.ndarray:
        """The region on the block grid of its neighborhood."""
        return self.regions.level_map <= self.level

    @property
    def is_truncated(self) -> bool:
        """Whether the region touches a side of its neighborhood beyond which it could continue."""
        return bool(self.regions.statistics.truncated_area[self.level] > 0)

    @property
    def is_round(self) -> bool:
        return bool(self.regions.compactness[self.level] >= PARAMETERS.min_round_compactness)

    @property
    def has_clear_edges(self) -> bool:
        """Whether the outline is much steeper than noise and texture."""
        min_strength = PARAMETERS.clear_edge_ratio * self.regions.neighborhood.median_gradient
        return bool(self.regions.edge_strengths[self.level] > min_strength)

    @property
    def has_faint_edges(self) -> bool:
        """Whether the outline is no steeper than noise and texture."""
        min_strength = PARAMETERS.faint_edge_ratio * self.regions.neighborhood.median_gradient
        return bool(self.regions.edge_strengths[self.level] < min_strength)

    @property
    def is_background(self) -> bool:
        """Whether the region lies between objects, so that its edges do not enclose it."""
        has_gaps = self.regions.edge_uniformity[self.level] < PARAMETERS.min_object_uniformity
        return bool(self.has_clear_edges and has_gaps)


def select_best_region(floods: list[NestedRegions]) -> SelectedRegion | None:
    """Return the region of highest score in `floods`, or None if none is eligible."""
    selections = [SelectedRegion(regions, int(regions.scores.argmax())) for regions in floods]
    best = max(selections, key=lambda selection: selection.score, default=None)
    return best if best is not None and best.score > -np.inf else None


def extend_region(best: SelectedRegion, competitors: list[NestedRegions]) -> SelectedRegion:
    """Raise the level of `best` for as long as its outline stays closed and sharp.

    The outline of highest score lies halfway up the edge, and may omit thin parts of the object.
    A region that is not round continues in the flood without a ball, if possible.
    """
    floods = [best.regions]
    if not best.is_round:
        floods.insert(0, _find_unconstrained_flood(best.regions, competitors))
    for regions in floods:
        level_count = _count_acceptable_levels(best, regions)
        if level_count:
            return SelectedRegion(regions, best.level + level_count - 1)
    return best


def split_touching_objects(
    best: SelectedRegion, competitors: list[NestedRegions]
) -> SelectedRegion:
    """Return the object at the seed if `best` consists of touching round objects, else `best`."""
    regions = best.regions
    neighborhood = regions.neighborhood
    box = compute_bounding_box(best.mask, math.ceil(regions.equivalent_radii[best.level]))
    # A ball stops before a neck or protrudes through it, so necks are located without a ball.
    mask = _find_unconstrained_flood(regions, competitors).level_map[box] <= best.level
    seed = to_window_index(box, neighborhood.seed_block)
    distance_map = compute_distance_transform(mask, neighborhood.block_spacing.tolist())
    object_center = trace_steepest_ascent(distance_map, mask, seed, FULL_CONNECTIVITY)[-1]
    separation = _label_object_cores(distance_map, float(distance_map[object_center]))
    if separation is None:
        return best
    cores, neck_radius = separation

    core_indices = np.flatnonzero(cores)
    relief = ~quantize_values(distance_map, None)
    basins = flood_watershed(relief, core_indices, cores.flat[core_indices], None)
    level_map = regions.level_map.copy()
    level_map[box][basins != basins[seed]] = UNREACHED_LEVEL
    seed_indices = to_flat_indices(neighborhood.seed_block, level_map.shape)
    separated = replace(
        regions,
        level_map=flood_level_map(level_map, seed_indices),
        ball_radius=regions.ball_radius or neck_radius,
    )
    if separated.compactness[best.level] >= PARAMETERS.min_object_compactness[separated.ndim]:
        return extend_region(SelectedRegion(separated, best.level), [])
    return best


def _count_acceptable_levels(best: SelectedRegion, regions: NestedRegions) -> int:
    """Count the consecutive levels of `regions`, from `best.level`, that are closed and sharp."""
    level = best.level
    min_uniformity = PARAMETERS.min_closed_uniformity
    if best.is_round and best.has_clear_edges:
        # The face at which a round object was separated from its neighbor does not count as a gap.
        min_uniformity *= best.regions.edge_uniformity[level]
    min_strength = PARAMETERS.min_edge_strength_fraction * best.regions.edge_strengths[level]
    max_growth_ratio = (
        PARAMETERS.max_round_growth_ratio if best.is_round else PARAMETERS.max_branched_growth_ratio
    )
    sizes = regions.statistics.block_count[level:]
    previous_sizes = np.append(best.regions.statistics.block_count[level], sizes[:-1])
    is_acceptable = (
        np.isfinite(regions.scores[level:])
        & (regions.edge_uniformity[level:] >= min_uniformity)
        & (regions.edge_strengths[level:] >= min_strength)
        & (sizes <= previous_sizes * max_growth_ratio)
    )
    return int(np.logical_and.accumulate(is_acceptable).sum())


def _label_object_cores(
    distance_map: np.ndarray, object_radius: float
) -> tuple[np.ndarray, float] | None:
    """Return the labels and the radius of the first erosion that leaves several components."""
    for fraction in PARAMETERS.neck_width_fractions:
        neck_radius = fraction * object_radius
        cores = label_components((distance_map > neck_radius).view(np.uint8), FULL_CONNECTIVITY)
        if cores.max() > 1:
            return cores, neck_radius
    return None


def _find_unconstrained_flood(
    regions: NestedRegions, competitors: list[NestedRegions]
) -> NestedRegions:
    """Return the competitor with the same direction and no ball, or else `regions` itself."""
    for competitor in competitors:
        if competitor.ball_radius == 0 and competitor.direction is regions.direction:
            return competitor
    return regions
