"""The size, moments and outline of a level map's region, for all levels at once."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import as_read_only
from ....core.jit import kernel
from .level_maps import UNREACHED_LEVEL
from .neighborhood import SeedNeighborhood

#: The number of tolerances at which a neighborhood is flooded.
LEVEL_COUNT = 128


class LevelStatistics(NamedTuple):
    """Sums over the region at each level, each of shape (`LEVEL_COUNT`,).

    Lengths are in block sizes. Sums over block faces are weighted by the face area.
    """

    block_count: np.ndarray
    dissimilarity_sum: np.ndarray
    squared_dissimilarity_sum: np.ndarray
    offset_sum_z: np.ndarray  #: Offsets are measured from the seed block.
    offset_sum_y: np.ndarray
    offset_sum_x: np.ndarray
    squared_offset_sum: np.ndarray
    border_area: np.ndarray  #: The faces on the image border.
    truncated_area: np.ndarray  #: The faces on sides of the neighborhood inside the image.
    slab_area: np.ndarray  #: The faces on the flat sides of a slab, which do not count as border.
    outline_area: np.ndarray  #: All other faces of the region.
    gradient_sum: np.ndarray  #: The outward increase of the dissimilarity across the outline.
    root_gradient_sum: np.ndarray  #: Its fourth root, whose mean drops if the outline has a gap.


# The kernels write to a table that has one column for each field.
_get_column = LevelStatistics._fields.index
BLOCK_COUNT_COLUMN = _get_column("block_count")
DISSIMILARITY_COLUMN = _get_column("dissimilarity_sum")
SQUARED_DISSIMILARITY_COLUMN = _get_column("squared_dissimilarity_sum")
OFFSET_Z_COLUMN = _get_column("offset_sum_z")
OFFSET_Y_COLUMN = _get_column("offset_sum_y")
OFFSET_X_COLUMN = _get_column("offset_sum_x")
SQUARED_OFFSET_COLUMN = _get_column("squared_offset_sum")
BORDER_COLUMN = _get_column("border_area")
TRUNCATED_COLUMN = _get_column("truncated_area")
SLAB_COLUMN = _get_column("slab_area")
OUTLINE_COLUMN = _get_column("outline_area")
GRADIENT_COLUMN = _get_column("gradient_sum")
ROOT_GRADIENT_COLUMN = _get_column("root_gradient_sum")


def compute_level_statistics(
    neighborhood: SeedNeighborhood, level_map: np.ndarray, dissimilarity: np.ndarray
) -> LevelStatistics:
    """Accumulate each level's change in one pass over the blocks, and sum the changes up."""
    increments = np.zeros((UNREACHED_LEVEL + 1, len(LevelStatistics._fields)))
    level_map = as_read_only(level_map)
    dissimilarity = as_read_only(dissimilarity)
    spacing = neighborhood.block_spacing
    face_areas = spacing.prod() / spacing
    seed_block = np.array(neighborhood.seed_block)
    index_buffer = np.empty(level_map.shape[2] + 1, np.uint32)
    _accumulate_blocks(level_map, dissimilarity, spacing, seed_block, increments)
    _accumulate_faces(level_map, dissimilarity, spacing, face_areas, index_buffer, increments)
    _accumulate_window_sides(neighborhood, level_map, face_areas, increments)
    return LevelStatistics(*increments[:LEVEL_COUNT].cumsum(0).T)


def _accumulate_window_sides(
    neighborhood: SeedNeighborhood,
    level_map: np.ndarray,
    face_areas: np.ndarray,
    increments: np.ndarray,
) -> None:
    """Add the faces on each side of the neighborhood to the border, truncated or slab area."""
    image_side_columns = np.where(neighborhood.is_slab_axis[:, None], SLAB_COLUMN, BORDER_COLUMN)
    side_columns = np.where(neighborhood.is_truncated, TRUNCATED_COLUMN, image_side_columns)
    first_axis = 1 if len(level_map) == 1 else 0
    for axis in range(first_axis, 3):
        for side in (0, -1):
            counts = np.bincount(level_map.take(side, axis).ravel(), minlength=UNREACHED_LEVEL + 1)
            increments[:, side_columns[axis, side]] += face_areas[axis] * counts


@kernel
def _accumulate_blocks(
    level_map: np.ndarray,
    dissimilarity: np.ndarray,
    spacing: np.ndarray,
    seed_block: np.ndarray,
    increments: np.ndarray,
) -> None:
    """Add each block's count, dissimilarity and offset to the row of the level where it joins."""
    depth, height, width = level_map.shape
    for z in range(depth):
        for y in range(height):
            dz = (z - seed_block[0]) * spacing[0]
            dy = (y - seed_block[1]) * spacing[1]
            for x in range(width):
                level = level_map[z, y, x]
                value = dissimilarity[z, y, x]
                dx = (x - seed_block[2]) * spacing[2]
                increments[level, BLOCK_COUNT_COLUMN] += 1
                increments[level, DISSIMILARITY_COLUMN] += value
                increments[level, SQUARED_DISSIMILARITY_COLUMN] += float(value) ** 2
                increments[level, OFFSET_Z_COLUMN] += dz
                increments[level, OFFSET_Y_COLUMN] += dy
                increments[level, OFFSET_X_COLUMN] += dx
                increments[level, SQUARED_OFFSET_COLUMN] += dz * dz + dy * dy + dx * dx


@kernel
def _accumulate_faces(
    level_map: np.ndarray,
    dissimilarity: np.ndarray,
    spacing: np.ndarray,
    face_areas: np.ndarray,
    index_buffer: np.ndarray,
    increments: np.ndarray,
) -> None:
    """Add each face between two blocks at the lower of their levels, and remove it at the higher.

    Between those two levels, the face is part of the outline.
    """
    depth, height, width = level_map.shape
    for axis in range(3):
        dz = int(axis == 0)
        dy = int(axis == 1)
        dx = int(axis == 2)
        area = face_areas[axis]
        inverse_spacing = np.float32(1 / spacing[axis])
        for z in range(depth - dz):
            for y in range(height - dy):
                levels = level_map[z, y]
                next_levels = level_map[z + dz, y + dy, dx:]
                values = dissimilarity[z, y]
                next_values = dissimilarity[z + dz, y + dy, dx:]
                # Listing the faces between different levels first avoids a branch.
                face_count = np.uint32(0)
                for column in range(width - dx):
                    index_buffer[face_count] = column
                    face_count += np.uint32(levels[column] != next_levels[column])
                for face in range(face_count):
                    x = index_buffer[face]
                    inner_level = min(levels[x], next_levels[x])
                    outer_level = max(levels[x], next_levels[x])
                    outward = np.float32(2 * (levels[x] < next_levels[x]) - 1) * inverse_spacing
                    gradient = max((next_values[x] - values[x]) * outward, np.float32(0))
                    root_gradient = np.sqrt(np.sqrt(gradient))
                    increments[inner_level, OUTLINE_COLUMN] += area
                    increments[outer_level, OUTLINE_COLUMN] -= area
                    increments[inner_level, GRADIENT_COLUMN] += area * gradient
                    increments[outer_level, GRADIENT_COLUMN] -= area * gradient
                    increments[inner_level, ROOT_GRADIENT_COLUMN] += area * root_gradient
                    increments[outer_level, ROOT_GRADIENT_COLUMN] -= area * root_gradient
