"""A score bonus for the nucleus at a seed in a stained section.

A flood alone does not distinguish such a nucleus from the cluster that contains it.
"""

import numpy as np

from ....core.image import Image
from ....numerics.filters.stains import is_stained
from ...objects._nuclei.normalization import estimate_typical_nucleus, normalize_nuclear_channel
from ...objects._nuclei.radial_contours import trace_nuclei
from .._coordinates import GridIndex, to_window_index
from .level_maps import UNREACHED_LEVEL
from .level_statistics import LEVEL_COUNT
from .parameters import PARAMETERS
from .scores import NestedRegions


def find_stained_nucleus(image: Image, seed: GridIndex) -> np.ndarray:
    """Return the (z, y, x) rows of the pixels of the stained nucleus at `seed`, or no rows."""
    no_pixels = np.empty((0, 3), int)
    if not image.rgb or image.ndim != 2:
        return no_pixels
    radius = PARAMETERS.nucleus_context_radius
    window = tuple(slice(max(index - radius, 0), index + radius + 1) for index in seed)
    crop = image.crop(window).load()
    if not is_stained(crop):
        return no_pixels
    hematoxylin = normalize_nuclear_channel(crop, "hematoxylin")[0]
    estimate = estimate_typical_nucleus(hematoxylin, "bright", None, True)
    if estimate is None:
        return no_pixels
    labels = trace_nuclei(hematoxylin, estimate)[0]
    seed_label = labels[to_window_index(window, seed)]
    if seed_label == 0:
        return no_pixels
    return np.argwhere(labels == seed_label) + [axis_slice.start for axis_slice in window]


def compute_overlap_bonus(regions: NestedRegions, nucleus_pixels: np.ndarray) -> np.ndarray:
    """Return each level's score bonus: the weighted intersection over union with the nucleus."""
    neighborhood = regions.neighborhood
    pixel_levels = regions.level_map[*neighborhood.to_block_coordinates(nucleus_pixels).T]
    intersections = np.bincount(pixel_levels, minlength=UNREACHED_LEVEL + 1)[:LEVEL_COUNT].cumsum()
    region_sizes = regions.statistics.block_count * np.prod(neighborhood.block_shape)
    unions = region_sizes + len(nucleus_pixels) - intersections
    return PARAMETERS.nucleus_overlap_weight * intersections / unions.clip(min=1)
