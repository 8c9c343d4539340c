"""Priority flooding on a bucket queue: the watershed, and seeded region growing.

Each pixel is a *node*: a row of its state and its 16-bit values, so that one cache line holds
both. The nodes are surrounded by walls, so that neighbors need no bounds check.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.intrinsics import count_trailing_zeros, prefetch_row
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_ranges, map_slices
from ...core.progress import track_progress
from ...core.value_range import compute_channel_range
from .neighborhoods import get_neighbor_offsets

QUANTIZATION_LEVEL_COUNT = 1 << 16
GROWTH_BUCKET_COUNT = 1 << 12  # Growing returns to lower buckets, so it must find them quickly.
BLOCK_LENGTH = 64  # A bucket is a linked list of blocks. The last slot of each is the link.
PREFETCH_DISTANCE = 10  # In queue entries.
BATCH_PIXEL_COUNT = 1 << 21  # The pixels between two checks for cancellation.

# The states of a node.
FREE = 0
WALL = 1
QUEUED = 2  # Plus the index of the neighbor offset by which the node was reached.
FIRST_LABEL = 28  # Plus the index of the node's region.

# The entries of `_BucketQueue.cursors`.
NEXT_FREE_BLOCK = 0
CURRENT_LEVEL = 1


class _BucketQueue(NamedTuple):
    """The arrays of a priority queue with one FIFO bucket for each priority."""

    pool: np.ndarray  #: The storage of all blocks.
    heads: np.ndarray  #: For each bucket, the index in `pool` of its first entry.
    tails: np.ndarray  #: For each bucket, the index in `pool` at which to append.
    cursors: np.ndarray  #: The scalars that persist between batches.


def quantize_values(
    values: np.ndarray, valid: np.ndarray | None, level_count: int = QUANTIZATION_LEVEL_COUNT
) -> np.ndarray:
    """Map the range of the valid `values` to `level_count` levels, as uint16.

    `values` is (z, y, x) or (z, y, x, channel). Each channel starts at 0, and all share one scale.
    """
    minima, maxima = compute_channel_range(values.reshape(*values.shape[:3], -1), valid)
    scale = (level_count - 1) / ((maxima - minima).max() or 1)
    pixels = values.reshape(-1, len(minima))
    codes = np.empty(pixels.shape, np.uint16)
    map_slices(
        lambda bounds: _quantize_pixels(pixels[bounds], minima, scale, codes[bounds]), len(pixels)
    )
    return codes.reshape(values.shape)


def flood_watershed(
    relief: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    valid: np.ndarray | None,
    connectivity: int = 1,
) -> np.ndarray:
    """Return the watershed of a (z, y, x) `relief` from `quantize_values`.

    `seeds` are flat indices, each with its entry in `labels`. Unreachable pixels get 0.
    """
    return _run_priority_flood(
        relief[..., None], seeds, labels, valid, connectivity, is_growing=False
    )


def grow_seeded_regions(
    values: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    valid: np.ndarray | None,
    connectivity: int = 1,
) -> np.ndarray:
    """Run Adams and Bischof's seeded region growing on (z, y, x, channel) quantized `values`.

    The other arguments are those of `flood_watershed`.
    """
    return _run_priority_flood(values, seeds, labels, valid, connectivity, is_growing=True)


def _run_priority_flood(
    values: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    valid: np.ndarray | None,
    connectivity: int,
    is_growing: bool,
) -> np.ndarray:
    """Build the nodes, flood them from `seeds`, and return the labels without the walls."""
    depth, height, width, channel_count = values.shape
    shape_zyx = (depth, height, width)
    label_values, seed_regions = np.unique(labels, return_inverse=True)
    margins = np.array([depth > 1, 1, 1], int)
    node_dtype = np.uint16 if len(label_values) < 60_000 else np.uint32
    nodes = np.empty((*(shape_zyx + 2 * margins), 1 + channel_count), node_dtype)
    rows_per_task = (1 << 20) // width
    initialize_rows = partial(_initialize_nodes, values, valid, nodes)
    map_ranges(initialize_rows, math.prod(nodes.shape[:2]), rows_per_task)

    strides = np.array([nodes.shape[1] * nodes.shape[2], nodes.shape[2], 1])
    neighbor_offsets = get_neighbor_offsets(connectivity, 3 if depth > 1 else 2)
    offsets = tuple((neighbor_offsets @ strides).tolist())  # numba unrolls loops over a tuple.
    seed_nodes = (np.column_stack(np.unravel_index(seeds, shape_zyx)) + margins) @ strides
    flat_nodes = nodes.reshape(-1, 1 + channel_count)
    flat_nodes[seed_nodes, 0] = seed_regions + FIRST_LABEL
    _flood_nodes(flat_nodes, offsets, seed_nodes, len(label_values), is_growing)

    labels_by_state = np.concatenate([np.zeros(FIRST_LABEL, label_values.dtype), label_values])
    result = np.empty(shape_zyx, label_values.dtype)
    extract_rows = partial(_extract_labels, nodes, labels_by_state, result)
    map_ranges(extract_rows, depth * height, rows_per_task)
    return result


def _flood_nodes(
    nodes: np.ndarray,
    offsets: tuple[int, ...],
    seed_nodes: np.ndarray,
    region_count: int,
    is_growing: bool,
) -> None:
    """Assign all reachable flat `nodes` to regions, in batches that can be cancelled."""
    bucket_count = GROWTH_BUCKET_COUNT if is_growing else QUANTIZATION_LEVEL_COUNT
    queue = _create_queue(len(nodes), bucket_count)
    statistics = np.zeros((region_count + FIRST_LABEL, nodes.shape[1]))
    occupancy = np.zeros(GROWTH_BUCKET_COUNT // 64, np.uint64)
    for batch in track_progress(range(len(nodes) // BATCH_PIXEL_COUNT + 1), fraction=0.8):
        new_seeds = seed_nodes if batch == 0 else seed_nodes[:0]
        if is_growing:
            _run_growth_batch(nodes, offsets, new_seeds, *queue, statistics, occupancy)
        else:
            _run_watershed_batch(nodes, offsets, new_seeds, *queue)


def _create_queue(node_count: int, bucket_count: int) -> _BucketQueue:
    """Return an empty queue into which each node can be pushed once."""
    block_count = node_count // (BLOCK_LENGTH - 1) + bucket_count + 2
    heads = np.arange(bucket_count, dtype=np.int32) * BLOCK_LENGTH
    return _BucketQueue(
        pool=np.empty(block_count * BLOCK_LENGTH, np.int32),
        heads=heads,
        tails=heads.copy(),
        cursors=np.array([bucket_count * BLOCK_LENGTH, 0]),
    )


@kernel
def _quantize_pixels(
    pixels: np.ndarray, minima: np.ndarray, scale: float, codes: np.ndarray
) -> None:
    for channel in range(len(minima)):
        for i in range(len(pixels)):
            # Simple ratios fall halfway between levels, where an offset of 0.5 would let rounding
            # errors decide.
            code = (pixels[i, channel] - minima[channel]) * scale + 0.4817
            codes[i, channel] = min(code, QUANTIZATION_LEVEL_COUNT - 1.0) if code > 0 else 0.0


@kernel
def _initialize_nodes(
    values: np.ndarray, valid: np.ndarray | None, nodes: np.ndarray, start_row: int, stop_row: int
) -> None:
    """Copy `values` into the rows of the padded `nodes`. Padding and invalid pixels are walls."""
    depth, height, width, channel_count = values.shape
    for row in range(start_row, stop_row):
        padded_z = row // (height + 2)
        padded_y = row % (height + 2)
        row_nodes = nodes[padded_z, padded_y]
        z = padded_z - (depth > 1)
        y = padded_y - 1
        if not (0 <= z < depth and 0 <= y < height):
            row_nodes[:, 0] = WALL
            continue
        row_nodes[0, 0] = WALL
        row_nodes[width + 1, 0] = WALL
        interior = row_nodes[1:]
        source = values[z, y]
        for x in range(width):
            interior[x, 0] = FREE if valid is None or valid[z, y, x] else WALL
        for channel in range(channel_count):
            for x in range(width):
                interior[x, channel + 1] = source[x, channel]


@kernel
def _extract_labels(
    nodes: np.ndarray,
    labels_by_state: np.ndarray,
    result: np.ndarray,
    start_row: int,
    stop_row: int,
) -> None:
    depth, height, width = result.shape
    for row in range(start_row, stop_row):
        z = row // height
        y = row % height
        row_nodes = nodes[z + (depth > 1), y + 1, 1:]
        target = result[z, y]
        for x in range(width):
            target[x] = labels_by_state[row_nodes[x, 0]]


@inline_kernel
def _push_node(
    pool: np.ndarray, tails: np.ndarray, cursors: np.ndarray, bucket: int, node: int
) -> None:
    """Append `node` to `bucket`, without a branch."""
    tail = np.uint32(tails[np.uint32(bucket)])
    pool[tail] = node
    next_slot = np.uint32(tail + 1)
    is_block_full = next_slot % BLOCK_LENGTH == BLOCK_LENGTH - 1
    pool[next_slot] = cursors[NEXT_FREE_BLOCK]  # The link, unless the next push overwrites it.
    tails[np.uint32(bucket)] = cursors[NEXT_FREE_BLOCK] if is_block_full else next_slot
    cursors[NEXT_FREE_BLOCK] += BLOCK_LENGTH * is_block_full


@inline_kernel
def _pop_node(pool: np.ndarray, heads: np.ndarray, bucket: int) -> tuple[int, int]:
    """Remove and return the first node of `bucket`, with a later one to prefetch."""
    head = np.uint32(heads[np.uint32(bucket)])
    link = pool[np.uint32(head | BLOCK_LENGTH - 1)]
    heads[np.uint32(bucket)] = link if head % BLOCK_LENGTH == BLOCK_LENGTH - 2 else head + 1
    prefetch_row(pool, np.int64(link) + head % BLOCK_LENGTH)
    overflow = np.int64(head % BLOCK_LENGTH) + PREFETCH_DISTANCE - (BLOCK_LENGTH - 1)
    later_slot = np.uint32(head + PREFETCH_DISTANCE if overflow < 0 else link + overflow)
    # The last block of a bucket has no link yet, so `later_slot` can be arbitrary.
    return pool[head], pool[min(later_slot, np.uint32(len(pool) - 1))]


@kernel
def _run_watershed_batch(
    nodes: np.ndarray,
    offsets: tuple[int, ...],
    seeds: np.ndarray,
    pool: np.ndarray,
    heads: np.ndarray,
    tails: np.ndarray,
    cursors: np.ndarray,
) -> None:
    """Queue the new `seeds`, then pop a batch of nodes, each labeling its free neighbors."""
    for seed in seeds:
        _push_node(pool, tails, cursors, nodes[seed, 1], seed)
    level = cursors[CURRENT_LEVEL]
    for _ in range(BATCH_PIXEL_COUNT):
        while level < QUANTIZATION_LEVEL_COUNT and heads[level] == tails[level]:
            level += 1
        if level == QUANTIZATION_LEVEL_COUNT:
            break
        node, later_node = _pop_node(pool, heads, level)
        label = nodes[np.uint32(node), 0]
        for k in range(len(offsets)):
            prefetch_row(nodes, later_node + offsets[k])
            neighbor = np.uint32(node + offsets[k])
            if nodes[neighbor, 0] == FREE:
                nodes[neighbor, 0] = label
                _push_node(pool, tails, cursors, max(np.int64(nodes[neighbor, 1]), level), neighbor)
    cursors[CURRENT_LEVEL] = level


@inline_kernel
def _compute_region_distance(
    nodes: np.ndarray, node: int, statistics: np.ndarray, region: int
) -> float:
    """Return the root mean square difference between the values of `node` and the region's mean."""
    if nodes.shape[1] == 2:
        return abs(nodes[node, 1] - statistics[region, 1])
    total = 0.0
    for column in range(1, nodes.shape[1]):
        total += (nodes[node, column] - statistics[region, column]) ** 2
    return np.sqrt(total / (nodes.shape[1] - 1))


@inline_kernel
def _add_to_region(nodes: np.ndarray, node: int, statistics: np.ndarray, region: int) -> None:
    """Label `node`, and update the region's row of `statistics`: its size, then its means."""
    nodes[node, 0] = region
    statistics[region, 0] += 1
    weight = 1 / statistics[region, 0]
    for column in range(1, nodes.shape[1]):
        statistics[region, column] += (nodes[node, column] - statistics[region, column]) * weight


@kernel
def _run_growth_batch(
    nodes: np.ndarray,
    offsets: tuple[int, ...],
    seeds: np.ndarray,
    pool: np.ndarray,
    heads: np.ndarray,
    tails: np.ndarray,
    cursors: np.ndarray,
    statistics: np.ndarray,
    occupancy: np.ndarray,
) -> None:
    """Process the new `seeds` and then a batch of queued nodes, closest to their region first.

    Each node joins an adjacent region and queues its free neighbors. `occupancy` has one bit for
    each bucket, which is set while the bucket is not empty.
    """
    for seed in seeds:
        _add_to_region(nodes, seed, statistics, nodes[seed, 0])
    word = 0  # All words of `occupancy` before this one are 0.
    offset_array = np.array(offsets)  # Indexing a tuple with a variable would branch.
    for iteration in range(len(seeds) + BATCH_PIXEL_COUNT):
        if iteration < len(seeds):
            node = np.uint32(seeds[iteration])
            region = nodes[node, 0]
        else:
            while word < len(occupancy) and not occupancy[word]:
                word += 1
            if word == len(occupancy):
                break
            bucket = word * 64 + count_trailing_zeros(occupancy[word])
            popped_node, later_node = _pop_node(pool, heads, bucket)
            node = np.uint32(popped_node)
            occupancy[word] ^= np.uint64(heads[bucket] == tails[bucket]) << np.uint64(bucket % 64)
            # Find the highest and the lowest adjacent region. Node 0 is a wall, below all regions.
            region = nodes[0, 0]
            min_region = np.int64(1 << 40)
            for k in range(len(offsets)):
                prefetch_row(nodes, later_node + offsets[k])
                state = nodes[np.uint32(node + offsets[k]), 0]
                region = max(region, state)
                min_region = min(
                    min_region, np.int64(state) if state >= FIRST_LABEL else min_region
                )
            if min_region != region:
                # Several regions meet. The closest mean wins; a tie goes to the one that queued it.
                region = nodes[np.uint32(node - offset_array[nodes[node, 0] - QUEUED]), 0]
                min_distance = _compute_region_distance(nodes, node, statistics, region)
                for k in range(len(offsets)):
                    state = nodes[np.uint32(node + offsets[k]), 0]
                    if state >= FIRST_LABEL:
                        distance = _compute_region_distance(nodes, node, statistics, state)
                        if distance < min_distance:
                            region = state
                            min_distance = distance
            _add_to_region(nodes, node, statistics, region)
        free_bits = np.uint64(0)  # A bit mask avoids one branch for each neighbor.
        for k in range(len(offsets)):
            free_bits |= np.uint64(nodes[np.uint32(node + offsets[k]), 0] == FREE) << np.uint64(k)
        while free_bits:
            k = count_trailing_zeros(free_bits)
            free_bits &= free_bits - np.uint64(1)
            neighbor = np.uint32(node + offset_array[np.uint32(k)])
            nodes[neighbor, 0] = QUEUED + k
            priority = _compute_region_distance(nodes, neighbor, statistics, region)
            bucket = np.int64(priority * (GROWTH_BUCKET_COUNT / QUANTIZATION_LEVEL_COUNT))
            _push_node(pool, tails, cursors, bucket, neighbor)
            occupancy[bucket >> 6] |= np.uint64(1) << np.uint64(bucket & 63)
            word = min(word, int(bucket >> 6))
            for i in range(len(offsets)):  # This neighbor may be popped next.
                prefetch_row(nodes, neighbor + offsets[i])
