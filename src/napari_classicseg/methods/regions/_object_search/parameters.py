"""The tuning constants of the object search."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType


@dataclass(frozen=True)
class ObjectSearchParameters:
    """The integer keys of a mapping are the dimension count.

    "Median gradients" are multiples of `SeedNeighborhood.median_gradient`, which measures noise
    and texture. Compactness and edge uniformity are ratios; see `NestedRegions`.
    """

    # Neighborhoods.
    #: Block sizes from the seed to each side of an initial neighborhood.
    initial_radius: Mapping[int, int] = MappingProxyType({2: 40, 3: 18})
    #: Blocks in one neighborhood.
    max_block_count: Mapping[int, int] = MappingProxyType({2: 1 << 16, 3: 1 << 20})
    #: Block sizes. The same sigma averages more values in a volume, so it is smaller there.
    blur_sigma: Mapping[int, float] = MappingProxyType({2: 1.0, 3: 0.6})
    #: Slices. The maximum length of an axis along which the image counts as a slab.
    max_slab_thickness: int = 16
    #: Fraction of the longest axis. A slab is also thinner than this.
    max_slab_aspect_ratio: float = 0.25
    #: Block sizes around a region that are needed to evaluate its outline.
    outline_margin: int = 4
    #: Block sizes. Extents are rounded up to a multiple, which avoids many small expansions.
    extent_increment: int = 8

    # Candidate regions and their scores.
    #: Block sizes. The radii of the balls with which each neighborhood is flooded.
    ball_radii: Mapping[int, tuple[float, ...]] = MappingProxyType(
        {2: (0.0, 2.0, 4.0, 7.0), 3: (0.0, 2.0, 4.0)}
    )
    #: Fraction of an outline that may lie on the truncated sides of its neighborhood.
    max_truncated_fraction: float = 0.15
    #: Median gradients. An edge of this strength has a clarity of one half.
    clear_edge_ratio: float = 3.0
    #: Median gradients. A weaker outline is no steeper than noise and texture, and gets a warning.
    faint_edge_ratio: float = 1.2
    #: Score that a region loses if it contains an outside point. If it is still best, it is cut.
    outside_point_penalty: float = 15.0
    #: Score per unit of each feature in `scores`. Fitted to clicks on nuclei (fluorescent and
    #: stained), mitochondria, ventricles, a liver, a lesion and generated shapes.
    feature_weights: Mapping[str, float] = MappingProxyType(
        {
            "edge_clarity": 6,
            "interior_homogeneity": 11,
            "outline_quality": 10,
            "visible_fraction": 58,
            "contrast": 2.2,
            "is_directional": 18,
            "compactness": 25,
            "elongation": 16,
            "roundness": 17,
            "seed_centrality": 5,
            "resolution": 10,
            "radius_in_blocks": 36,
            "radius_in_pixels": 40,
        }
    )

    # Adjustment of the best region. Chosen on the same clicks as `feature_weights`.
    #: Compactness. A less compact region may be part of a branched object.
    min_round_compactness: float = 0.93
    #: Compactness from which a part that is attached by a neck is a separate object.
    min_object_compactness: Mapping[int, float] = MappingProxyType({2: 0.9, 3: 0.94})
    #: Fractions of the width of the object at the seed. The second finds a smaller neighbor.
    neck_width_fractions: tuple[float, ...] = (0.75, 0.5)
    #: Edge uniformity. A less uniform outline has a gap.
    min_closed_uniformity: float = 0.88
    #: Fraction of its edge strength that an outline retains at the base of the edge.
    min_edge_strength_fraction: float = 0.78
    #: Edge uniformity. A clear outline that is less uniform encloses no object.
    min_object_uniformity: float = 0.5
    #: Size ratio of successive levels, above which a round region leaks.
    max_round_growth_ratio: float = 1.2
    #: The same for a region that is not round.
    max_branched_growth_ratio: float = 4.0

    # Nucleus prior. Chosen on every second image of MoNuSeg.
    #: Pixels around the seed: enough tissue to estimate the size of its nuclei.
    nucleus_context_radius: int = 96
    #: Score that a region gains if it equals the nucleus.
    nucleus_overlap_weight: float = 100.0

    # Refinement from blocks to pixels.
    #: Blocks around the selected region that are refined.
    refinement_margin: int = 3
    #: Fraction of the blurred block mask, up to which a pixel is outside whatever its value.
    min_coverage: float = 0.12
    #: Fraction of the pixels. If fewer stay connected to the seed, the full blur is used.
    min_connected_fraction: float = 0.9
    #: Median gradients. At a lower tolerance, pixels get the full blur of the neighborhood.
    full_blur_tolerance: float = 15.0


PARAMETERS = ObjectSearchParameters()
