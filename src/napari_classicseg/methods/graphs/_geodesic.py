"""Geodesic distance by raster sweeps, where changes of value lengthen a path."""

import numpy as np

from ...core.arrays import as_read_only
from ...core.image import Image
from ...core.jit import kernel
from ...numerics.morphology.neighborhoods import get_neighbor_offsets

SWEEP_PAIR_COUNT = 3  # Pairs of a forward and a backward sweep: a path may reverse this often.
UNREACHED_DISTANCE = np.float32(1e6)


def compute_geodesic_distance(
    image: Image, planes: np.ndarray, seed_mask: np.ndarray, length_cost: float
) -> np.ndarray:
    """Return the (z, y, x) cost of the cheapest path through valid pixels from `seed_mask`.

    A step costs the Euclidean change of the (channel, z, y, x) `planes`, plus `length_cost` for
    each unit of its length.
    """
    connectivity = 2 if image.ndim == 2 else 1
    all_offsets = get_neighbor_offsets(connectivity, image.ndim).tolist()
    # A forward sweep reads only the neighbors that precede a pixel in raster order.
    offsets = np.array(sorted(offset for offset in all_offsets if offset < [0, 0, 0]))
    lengths = np.sqrt(((offsets * image.relative_spacing) ** 2).sum(1))
    distances = np.where(seed_mask, np.float32(0), UNREACHED_DISTANCE)
    _sweep_distances(
        as_read_only(planes, np.float32),
        as_read_only(image.get_valid_mask()),
        offsets,
        (lengths * length_cost).astype(np.float32),
        distances,
    )
    return distances


@kernel
def _sweep_distances(
    planes: np.ndarray,
    valid_mask: np.ndarray,
    offsets: np.ndarray,
    offset_costs: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Relax `distances` in place, row by row, in alternating forward and backward sweeps."""
    channel_count, depth, height, width = planes.shape
    row_count = depth * height
    step_costs = np.empty(width, np.float32)
    for sweep in range(2 * SWEEP_PAIR_COUNT):
        sign = 1 - 2 * (sweep % 2)
        for index in range(row_count):
            z, y = divmod(index if sign > 0 else row_count - 1 - index, height)
            for k in range(len(offsets)):
                source_z = z + sign * offsets[k, 0]
                source_y = y + sign * offsets[k, 1]
                if not (0 <= source_z < depth and 0 <= source_y < height):
                    continue
                dx = sign * offsets[k, 2]
                target_start = max(-dx, 0)
                source_start = max(dx, 0)
                count = width - abs(dx)

                step_costs[:] = 0
                for channel in range(channel_count):
                    target_values = planes[channel, z, y, target_start:]
                    source_values = planes[channel, source_z, source_y, source_start:]
                    for x in range(count):
                        step_costs[x] += (target_values[x] - source_values[x]) ** 2
                is_valid = valid_mask[z, y, target_start:]
                for x in range(count):
                    cost = np.sqrt(step_costs[x]) + offset_costs[k]
                    step_costs[x] = cost if is_valid[x] else UNREACHED_DISTANCE

                target = distances[z, y, target_start:]
                source = distances[source_z, source_y, source_start:]
                if (source_z, source_y) == (z, y) and sign < 0:
                    # Within one row, a backward sweep must propagate from right to left.
                    for x in range(count - 1, -1, -1):
                        target[x] = min(target[x], source[x] + step_costs[x])
                else:
                    for x in range(count):
                        target[x] = min(target[x], source[x] + step_costs[x])
