"""Label propagation along the cheapest paths (Jones, Carpenter and Golland 2005).

The priority queue is a circular array of buckets, one for each integer cost. Each bucket is a
circular doubly linked list in the array `links`, which has a row for each pixel followed by a
sentinel row for each bucket.
"""

import numpy as np

from ...core.image import Image
from ...core.jit import kernel
from ...core.progress import track_progress
from ...numerics.morphology.neighborhoods import get_neighbor_offsets

UNIT_STEP_COST = 5  # The cost of a flat step of one pixel. A diagonal one then costs 7.
BUCKET_COUNT = 1 << 12  # The buckets are reused cyclically, so each step must cost less.
BATCH_PIXEL_COUNT = 1 << 21  # Pixels between two cancellation checks.
UNREACHED_COST = np.iinfo(np.int32).max
# The columns of `links`.
PREVIOUS = 0
NEXT = 1


def propagate_labels(
    image: Image,
    seeds: np.ndarray,
    relief: np.ndarray,
    allowed: np.ndarray,
    flat_distance: float = 0.0,
) -> np.ndarray:
    """Give each `allowed` pixel the label in `seeds` with the cheapest path to it, or else 0.

    All arrays are (z, y, x). The cost of a path is its length over the surface `relief`, which is
    treated as flat for the first `flat_distance`. Both are in units of the finest spacing.
    """
    margins = [(1, 1) if image.ndim == 3 else (0, 0), (1, 1), (1, 1)]
    interior = tuple(
        slice(margin, margin + length)
        for (margin, _), length in zip(margins, image.shape_zyx, strict=True)
    )
    labels = np.pad(seeds.astype(np.int64 if seeds.itemsize > 4 else np.uint32), margins)
    heights = np.pad(relief * np.float32(UNIT_STEP_COST), margins).reshape(-1)
    # Seeds and forbidden pixels have the cost 0, so no path enters them.
    costs = np.pad((allowed & (seeds == 0)) * np.int32(UNREACHED_COST), margins).reshape(-1)
    directions = get_neighbor_offsets(2, image.ndim)
    offsets = tuple((directions @ np.array(labels.strides) // labels.itemsize).tolist())
    squared_lengths = ((directions * image.relative_spacing) ** 2).sum(1)
    squared_step_costs = (squared_lengths * UNIT_STEP_COST**2).astype(np.float32)
    max_flat_cost = round(UNIT_STEP_COST * flat_distance)

    flat_labels = labels.reshape(-1)
    links = np.empty((labels.size + BUCKET_COUNT, 2), np.int32)
    _enqueue_seed_boundaries(flat_labels, costs, offsets, links)
    cost = 0
    for _ in track_progress(range(labels.size // BATCH_PIXEL_COUNT + 1), fraction=0.6):
        cost = _propagate_batch(
            flat_labels, heights, costs, offsets, squared_step_costs, links, cost, max_flat_cost
        )
    return labels[interior]


@kernel
def _enqueue_seed_boundaries(
    labels: np.ndarray, costs: np.ndarray, offsets: tuple[int, ...], links: np.ndarray
) -> None:
    """Empty all buckets, then append each seed pixel with an unreached neighbor to the first."""
    first_sentinel = len(labels)
    for sentinel in range(first_sentinel, len(links)):
        links[sentinel, PREVIOUS] = sentinel
        links[sentinel, NEXT] = sentinel
    for pixel in range(len(labels)):
        if labels[pixel]:
            neighbor_cost_bits = 0
            for offset in offsets:
                neighbor_cost_bits |= costs[np.uint32(pixel + offset)]
            if neighbor_cost_bits:
                tail = links[first_sentinel, PREVIOUS]
                links[pixel, PREVIOUS] = tail
                links[pixel, NEXT] = first_sentinel
                links[tail, NEXT] = pixel
                links[first_sentinel, PREVIOUS] = pixel


@kernel
def _propagate_batch(
    labels: np.ndarray,
    heights: np.ndarray,
    costs: np.ndarray,
    offsets: tuple[int, ...],
    squared_step_costs: np.ndarray,
    links: np.ndarray,
    cost: int,
    max_flat_cost: int,
) -> int:
    """Run Dial's variant of Dijkstra's algorithm on one batch of pixels, starting at `cost`.

    Return the cost at which the next batch resumes.
    """
    for _ in range(BATCH_PIXEL_COUNT):
        # Advance to the first bucket that is not empty.
        sentinel = np.uint32(len(labels) + cost % BUCKET_COUNT)
        empty_count = 0
        while links[sentinel, NEXT] == sentinel:
            cost += 1
            empty_count += 1
            sentinel = np.uint32(len(labels) + cost % BUCKET_COUNT)
            if empty_count == BUCKET_COUNT:
                return cost

        # Dequeue its first pixel.
        pixel = np.uint32(links[sentinel, NEXT])
        new_head = np.uint32(links[pixel, NEXT])
        links[sentinel, NEXT] = new_head
        links[new_head, PREVIOUS] = sentinel
        label = labels[pixel]
        height = heights[pixel]

        for direction in range(len(offsets)):
            neighbor = np.uint32(pixel + offsets[direction])
            old_cost = costs[neighbor]
            if old_cost <= cost + UNIT_STEP_COST:
                continue
            rise = heights[neighbor] - height if cost >= max_flat_cost else np.float32(0)
            step_cost = np.sqrt(squared_step_costs[direction] + rise * rise)
            new_cost = cost + int(min(step_cost + 0.5, BUCKET_COUNT - 1))
            if new_cost >= old_cost:
                continue

            # Move the neighbor from its old bucket, if any, to the end of its new one.
            if old_cost != UNREACHED_COST:
                predecessor = np.uint32(links[neighbor, PREVIOUS])
                successor = np.uint32(links[neighbor, NEXT])
                links[predecessor, NEXT] = successor
                links[successor, PREVIOUS] = predecessor
            costs[neighbor] = new_cost
            labels[neighbor] = label
            new_sentinel = np.uint32(len(labels) + new_cost % BUCKET_COUNT)
            tail = np.uint32(links[new_sentinel, PREVIOUS])
            links[neighbor, PREVIOUS] = tail
            links[neighbor, NEXT] = new_sentinel
            links[tail, NEXT] = neighbor
            links[new_sentinel, PREVIOUS] = neighbor
    return cost
