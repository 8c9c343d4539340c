"""Assembly of the regions of several seeds into one label image.

An assignment map holds, for each pixel, the number of its seed (the seed's index plus 1) or 0.
"""

import numpy as np

from ...core.arrays import Window
from ...core.image import Image
from ...core.parallel import map_parallel
from ...core.tiling import get_row_tile_shape, split_into_tiles
from ...numerics.morphology.components import apply_lookup_table
from ._seeded_flood import GrownRegion, compute_color_distances

TILE_PIXEL_COUNT = 1 << 19


def assign_region(
    image: Image, assignments: np.ndarray, region: GrownRegion, seeds: np.ndarray, seed_index: int
) -> None:
    """Write `region`, grown from `seeds[seed_index]`, into the assignment map.

    Seeds must be assigned in the order of their indices. A pixel that an earlier seed already has
    goes to the seed with the closer value, then to the nearer seed, then to the earlier one.
    """
    window_assignments = assignments[region.window]

    def overwrite_tile(tile: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the window coordinates and the previous numbers of the overwritten pixels."""
        numbers = window_assignments[tile]
        mask = region.mask[tile]
        overlap = np.unravel_index(np.flatnonzero(np.logical_and(mask, numbers)), numbers.shape)
        previous_numbers = numbers[overlap]
        np.maximum(numbers, mask * numbers.dtype.type(seed_index + 1), out=numbers)
        tile_origin = [axis_slice.start for axis_slice in tile]
        return np.column_stack(overlap) + tile_origin, previous_numbers

    tiles = split_into_tiles(region.mask.shape, get_row_tile_shape(image, TILE_PIXEL_COUNT))
    overlaps = map_parallel(overwrite_tile, tiles)
    coordinates = np.concatenate([tile_coordinates for tile_coordinates, _ in overlaps])
    competitors = np.concatenate([tile_numbers for _, tile_numbers in overlaps])
    if len(competitors):
        is_restored = _is_earlier_seed_preferred(
            image, region.window, coordinates, seeds[competitors - 1], seeds[seed_index]
        )
        window_assignments[*coordinates[is_restored].T] = competitors[is_restored]


def apply_seed_labels(
    assignments: np.ndarray, seed_labels: np.ndarray, windows: list[Window]
) -> np.ndarray:
    """Replace seed numbers by `seed_labels`. All assigned pixels must lie within `windows`."""
    lookup_table = np.insert(seed_labels, 0, 0)
    if (lookup_table == np.arange(len(lookup_table))).all():
        return assignments
    labels = np.zeros(assignments.shape, lookup_table.dtype)
    for window in windows:
        labels[window] = apply_lookup_table(lookup_table, assignments[window])
    return labels


def _is_earlier_seed_preferred(
    image: Image,
    window: Window,
    coordinates: np.ndarray,
    earlier_seeds: np.ndarray,
    new_seed: np.ndarray,
) -> np.ndarray:
    """Return whether each pixel matches its row of `earlier_seeds` at least as well as `new_seed`.

    `coordinates` has the shape (n, 3) and is relative to `window`.
    """
    values = image.data[window][*coordinates.T].astype(float)
    positions = coordinates + [axis_slice.start for axis_slice in window]

    def compute_value_distances(seeds: np.ndarray) -> np.ndarray:
        return compute_color_distances(values - image.data[*seeds.T], np.zeros(image.channel_count))

    def compute_squared_offsets(seeds: np.ndarray) -> np.ndarray:
        return (((positions - seeds) * image.relative_spacing) ** 2).sum(1)

    earlier_distances = compute_value_distances(earlier_seeds)
    new_distances = compute_value_distances(new_seed)
    is_tie = np.isclose(earlier_distances, new_distances, rtol=1e-6, atol=0)
    is_nearer = compute_squared_offsets(earlier_seeds) <= compute_squared_offsets(new_seed)
    return np.where(is_tie, is_nearer, earlier_distances < new_distances)
