"""The exact minimum cut of a grid graph, after Boykov and Kolmogorov (2004).

Two search trees grow from the terminals. Where they touch, the path is augmented, and the nodes
that lose their parent are adopted by another or freed. Neighbors are implicit, and capacities are
integers. Slabs of the grid are first solved separately, on all cores; their trees and their flow
then initialize the search on the whole grid.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import as_read_only
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_parallel
from ...core.progress import check_cancelled
from ...core.tiling import split_range

# The columns of the node table.
EXCESS = 0  # The residual capacity from the source or, if negative, to the sink.
TIMESTAMP = 1  # The value of the clock when `DEPTH` was last known to be correct.
DEPTH = 2  # The distance to the terminal. For an orphan, the next node in the list of orphans.
ARCS = 3  # The first of the residual arc capacities. The reverse of arc k is arc k ^ 1.

# The tree to which a node belongs.
SOURCE = 1
FREE = 0
SINK = -1

# A node's parent is the index of the arc that leads to it, or one of these.
TERMINAL = 8
ORPHAN = 9

# The entries of a search state.
QUEUE_HEAD = 0
QUEUE_TAIL = 1
CLOCK = 2  # The number of augmentations.
FLOW = 3

ITERATIONS_PER_CALL = 1 << 19  # Growth steps and augmentations between two cancellation checks.
MIN_SLAB_NODE_COUNT = 1 << 19
MIN_SLAB_LAYER_COUNT = 32
MAX_CAPACITY = 1 << 29


class _SearchForest(NamedTuple):
    """The residual graph and its two search trees, in the order in which the kernels take them."""

    nodes: np.ndarray  #: (node, column)
    trees: np.ndarray  #: `SOURCE`, `FREE` or `SINK` for each node.
    parents: np.ndarray
    is_queued: np.ndarray
    offsets: tuple[int, ...]  #: For each arc, the difference in node index to its neighbor.


def compute_minimum_cut(terminals: np.ndarray, capacities: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the mask of the smallest source side of a minimum cut, and the value of the cut.

    `terminals` is each (z, y, x) pixel's capacity from the source or, if negative, to the sink.
    `capacities[axis]` is the capacity, in both directions, between a pixel and the next along that
    axis. No value may exceed `MAX_CAPACITY`.
    """
    shape = terminals.shape
    axes = (2, 1, 0) if shape[0] > 1 else (2, 1)
    offsets = tuple(sign * math.prod(shape[axis + 1 :]) for axis in axes for sign in (1, -1))
    # A layer is a plane in 3-D and a row in 2-D. One layer of nodes without arcs pads each end of
    # the table, so that every pixel has all its neighbors.
    layer_size = offsets[-2]
    slabs = _split_into_slabs(terminals.size, layer_size)
    capacities = as_read_only(capacities, np.int32)
    nodes = _create_node_table(terminals, capacities, slabs, offsets)
    del terminals  # It is often a temporary, and the search needs the memory.

    trees, parents, is_queued = np.zeros((3, len(nodes)), np.int8)
    forest = _SearchForest(nodes, trees, parents, is_queued, offsets)
    queue = np.empty(len(nodes), np.uint32)
    slab_states = _solve_slabs(forest, queue, slabs)

    active_count = _connect_slabs(forest, queue, slabs, capacities[axes[-1]])
    clock = slab_states[:, CLOCK].max() + 1
    state = np.array([0, active_count, clock, slab_states[:, FLOW].sum()])
    while state[QUEUE_HEAD] != state[QUEUE_TAIL]:
        check_cancelled()
        _push_flow(*forest, queue, state)
    return (trees[layer_size:-layer_size] == SOURCE).reshape(shape), int(state[FLOW])


def _split_into_slabs(pixel_count: int, layer_size: int) -> list[slice]:
    """Return ranges of node indices that consist of whole layers and skip the padding."""
    layers_per_slab = max(MIN_SLAB_NODE_COUNT // layer_size, MIN_SLAB_LAYER_COUNT)
    return [
        slice(layer_size * (layers.start + 1), layer_size * (layers.stop + 1))
        for layers in split_range(pixel_count // layer_size, layers_per_slab)
    ]


def _create_node_table(
    terminals: np.ndarray, capacities: np.ndarray, slabs: list[slice], offsets: tuple[int, ...]
) -> np.ndarray:
    """Return the padded (node, column) table, without the arcs between slabs."""
    layer_size = offsets[-2]
    nodes = np.zeros((terminals.size + 2 * layer_size, ARCS + len(offsets)), np.int32)
    terminals = as_read_only(terminals, np.int32)

    def initialize_slab(slab: slice) -> None:
        _initialize_nodes(terminals, capacities, nodes[slab], slab.start - layer_size)

    map_parallel(initialize_slab, slabs)
    return nodes


def _solve_slabs(forest: _SearchForest, queue: np.ndarray, slabs: list[slice]) -> np.ndarray:
    """Find the maximum flow within each slab in parallel, and return each final search state."""
    states = np.zeros((len(slabs), 4), np.int64)

    def start_search(index: int) -> None:
        slab = slabs[index]
        _initialize_trees(*forest, queue[slab], states[index], slab.start, slab.stop)

    def advance_search(index: int) -> None:
        _push_flow(*forest, queue[slabs[index]], states[index])

    map_parallel(start_search, range(len(slabs)))
    while True:
        unfinished = np.flatnonzero(states[:, QUEUE_HEAD] != states[:, QUEUE_TAIL])
        if not len(unfinished):
            return states
        map_parallel(advance_search, unfinished.tolist())


def _connect_slabs(
    forest: _SearchForest, queue: np.ndarray, slabs: list[slice], layer_capacities: np.ndarray
) -> int:
    """Add the arcs between the slabs, queue the nodes at their ends, and return how many."""
    layer_size = forest.offsets[-2]
    slab_starts = np.array([slab.start for slab in slabs[1:]], int)
    nodes_after = slab_starts[:, None] + np.arange(layer_size)
    nodes_before = nodes_after - layer_size
    seam_capacities = layer_capacities.reshape(-1)[nodes_before - layer_size]  # Without padding.
    forest.nodes[nodes_before, -2] = seam_capacities
    forest.nodes[nodes_after, -1] = seam_capacities

    active_nodes = np.union1d(nodes_after, nodes_before)
    queue[: len(active_nodes)] = active_nodes
    forest.is_queued[active_nodes] = 1
    return len(active_nodes)


@kernel
def _initialize_nodes(
    terminals: np.ndarray, capacities: np.ndarray, nodes: np.ndarray, first_pixel: int
) -> None:
    """Fill the `nodes` of the slab at flat index `first_pixel`, except the arcs that leave it."""
    depth, height, width = terminals.shape
    row_count = len(nodes) // width
    for row in range(row_count):
        z, y = divmod(first_pixel // width + row, height)
        row_nodes = nodes[row * width :]
        for x in range(width):
            row_nodes[x, EXCESS] = terminals[z, y, x]
            row_nodes[x, DEPTH] = 1
        for x in range(width - 1):
            capacity = capacities[2, z, y, x]
            row_nodes[x, ARCS] = capacity
            row_nodes[x + 1, ARCS + 1] = capacity
        if y < height - 1 and row < row_count - 1:
            for x in range(width):
                capacity = capacities[1, z, y, x]
                row_nodes[x, ARCS + 2] = capacity
                row_nodes[x + width, ARCS + 3] = capacity
        if depth > 1 and row < row_count - height:
            for x in range(width):
                capacity = capacities[0, z, y, x]
                row_nodes[x, ARCS + 4] = capacity
                row_nodes[x + width * height, ARCS + 5] = capacity


@kernel
def _initialize_trees(
    nodes: np.ndarray,
    trees: np.ndarray,
    parents: np.ndarray,
    is_queued: np.ndarray,
    offsets: tuple[int, ...],
    queue: np.ndarray,
    state: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Augment all paths of one arc in a slab, then root the trees and queue their boundaries."""
    flow = 0
    for node in range(np.uint32(start), np.uint32(stop)):
        if nodes[node, EXCESS] <= 0:
            continue
        for arc in range(len(offsets)):
            neighbor = np.uint32(node + offsets[arc])
            amount = min(nodes[node, EXCESS], nodes[node, ARCS + arc], -nodes[neighbor, EXCESS])
            if amount > 0:
                nodes[node, EXCESS] -= amount
                nodes[neighbor, EXCESS] += amount
                nodes[node, ARCS + arc] -= amount
                nodes[neighbor, ARCS + (arc ^ 1)] += amount
                flow += amount

    for node in range(np.uint32(start), np.uint32(stop)):
        trees[node] = np.sign(nodes[node, EXCESS])
        parents[node] = TERMINAL

    tail = 0
    for node in range(np.uint32(start), np.uint32(stop)):
        is_boundary = False
        for arc in range(len(offsets)):
            neighbor = np.uint32(node + offsets[arc])
            is_in_slab = (start <= neighbor) & (neighbor < stop)
            is_boundary |= (trees[neighbor] != trees[node]) & is_in_slab
        if is_boundary and trees[node] != FREE:
            queue[tail] = node
            is_queued[node] = 1
            tail += 1
    state[QUEUE_TAIL] = tail
    state[FLOW] = flow


@inline_kernel
def _get_residual_capacity(nodes: np.ndarray, tree: int, parent: int, arc: int, child: int) -> int:
    """Return the capacity toward the sink between `parent` and `child`, at the end of its `arc`."""
    return nodes[parent, ARCS + arc] if tree == SOURCE else nodes[child, ARCS + (arc ^ 1)]


@kernel
def _push_flow(
    nodes: np.ndarray,
    trees: np.ndarray,
    parents: np.ndarray,
    is_queued: np.ndarray,
    offsets: tuple[int, ...],
    queue: np.ndarray,
    state: np.ndarray,
) -> None:
    """Repeat growth, augmentation and adoption until `queue` is empty, or the call's limit.

    `queue` is a ring buffer of the active nodes. `state` is updated, so that the next call
    continues the search.
    """
    head = state[QUEUE_HEAD]
    tail = state[QUEUE_TAIL]
    clock = state[CLOCK]
    flow = state[FLOW]
    queue_length = np.uint32(len(queue))
    for _ in range(ITERATIONS_PER_CALL):
        if head == tail:
            break

        # Growth: extend the tree of the first active node until it meets the other tree.
        node = np.uint32(queue[head % queue_length])
        tree = trees[node]
        meeting_arc = -1
        neighbor = node
        arc_count = len(offsets) if tree != FREE else 0
        for arc in range(arc_count):
            neighbor = np.uint32(node + offsets[arc])
            if not _get_residual_capacity(nodes, tree, node, arc, neighbor):
                continue
            if trees[neighbor] == -tree:
                meeting_arc = arc
                break
            # Take a free neighbor, or one of the same tree whose path this shortens.
            if trees[neighbor] == FREE or (
                nodes[neighbor, TIMESTAMP] <= nodes[node, TIMESTAMP]
                and nodes[neighbor, DEPTH] > nodes[node, DEPTH]
            ):
                if trees[neighbor] == FREE and not is_queued[neighbor]:
                    queue[tail % queue_length] = neighbor
                    is_queued[neighbor] = 1
                    tail += 1
                trees[neighbor] = tree
                parents[neighbor] = arc ^ 1
                nodes[neighbor, TIMESTAMP] = nodes[node, TIMESTAMP]
                nodes[neighbor, DEPTH] = nodes[node, DEPTH] + 1
        if meeting_arc < 0:
            is_queued[node] = 0
            head += 1
            continue

        # Augmentation, first pass: find the bottleneck of the path from the source to the sink.
        clock += 1
        if tree == SOURCE:
            source_end = node
            sink_end = neighbor
            bridge_arc = meeting_arc
        else:
            source_end = neighbor
            sink_end = node
            bridge_arc = meeting_arc ^ 1
        bottleneck = nodes[source_end, ARCS + bridge_arc]
        for side in (SOURCE, SINK):
            child = source_end if side == SOURCE else sink_end
            while parents[child] != TERMINAL:
                parent_arc = parents[child]
                parent = np.uint32(child + offsets[parent_arc])
                residual = _get_residual_capacity(nodes, side, parent, parent_arc ^ 1, child)
                bottleneck = min(bottleneck, residual)
                child = parent
            bottleneck = min(bottleneck, np.int32(side * nodes[child, EXCESS]))

        # Augmentation, second pass: push that flow. A node whose parent arc saturates is orphaned.
        nodes[source_end, ARCS + bridge_arc] -= bottleneck
        nodes[sink_end, ARCS + (bridge_arc ^ 1)] += bottleneck
        flow += bottleneck
        first_orphan = np.uint32(0)  # The head of a linked list. Node 0 is padding and ends it.
        for side in (SOURCE, SINK):
            child = source_end if side == SOURCE else sink_end
            while parents[child] != TERMINAL:
                parent_arc = parents[child]
                parent = np.uint32(child + offsets[parent_arc])
                nodes[parent, ARCS + (parent_arc ^ 1)] -= side * bottleneck
                nodes[child, ARCS + parent_arc] += side * bottleneck
                if not _get_residual_capacity(nodes, side, parent, parent_arc ^ 1, child):
                    parents[child] = ORPHAN
                    nodes[child, DEPTH] = first_orphan
                    first_orphan = child
                child = parent
            nodes[child, EXCESS] -= side * bottleneck
            if not nodes[child, EXCESS]:
                parents[child] = ORPHAN
                nodes[child, DEPTH] = first_orphan
                first_orphan = child

        # Adoption: each orphan takes the neighbor that is nearest to the terminal as its parent.
        while first_orphan:
            orphan = np.uint32(first_orphan)
            first_orphan = np.uint32(nodes[orphan, DEPTH])
            side = trees[orphan]
            best_arc = -1
            min_depth = 1 << 30
            for arc in range(len(offsets)):
                neighbor = np.uint32(orphan + offsets[arc])
                residual = _get_residual_capacity(nodes, side, neighbor, arc ^ 1, orphan)
                if not residual or trees[neighbor] != side:
                    continue
                # Walk up to a terminal, an orphan or a node whose depth is current.
                depth = 0
                ancestor = neighbor
                while nodes[ancestor, TIMESTAMP] != clock and parents[ancestor] < TERMINAL:
                    ancestor = np.uint32(ancestor + offsets[parents[ancestor]])
                    depth += 1
                if parents[ancestor] == ORPHAN:
                    continue
                if nodes[ancestor, TIMESTAMP] != clock:
                    nodes[ancestor, TIMESTAMP] = clock
                    nodes[ancestor, DEPTH] = 1
                depth += nodes[ancestor, DEPTH]
                if depth < min_depth:
                    best_arc = arc
                    min_depth = depth
                # Store the depths along that path, so that later walks end early.
                while nodes[neighbor, TIMESTAMP] != clock:
                    nodes[neighbor, TIMESTAMP] = clock
                    nodes[neighbor, DEPTH] = depth
                    neighbor = np.uint32(neighbor + offsets[parents[neighbor]])
                    depth -= 1
            if best_arc >= 0:
                parents[orphan] = best_arc
                nodes[orphan, TIMESTAMP] = clock
                nodes[orphan, DEPTH] = min_depth + 1
                continue

            # Without a parent the orphan is freed. Its neighbors become active, and its children
            # become orphans.
            trees[orphan] = FREE
            for arc in range(len(offsets)):
                neighbor = np.uint32(orphan + offsets[arc])
                if trees[neighbor] != side:
                    continue
                residual = _get_residual_capacity(nodes, side, neighbor, arc ^ 1, orphan)
                if residual and not is_queued[neighbor]:
                    queue[tail % queue_length] = neighbor
                    is_queued[neighbor] = 1
                    tail += 1
                if parents[neighbor] == arc ^ 1:
                    parents[neighbor] = ORPHAN
                    nodes[neighbor, DEPTH] = first_orphan
                    first_orphan = neighbor
    state[QUEUE_HEAD] = head
    state[QUEUE_TAIL] = tail
    state[CLOCK] = clock
    state[FLOW] = flow
