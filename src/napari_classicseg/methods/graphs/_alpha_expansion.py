"""Minimization of a Potts energy: exact for two labels, and by alpha expansion for more."""

from functools import partial

import numpy as np

from ...core.jit import kernel
from ...core.parallel import map_ranges
from ...core.progress import track_progress
from ...numerics.clustering.potts import find_argmax
from ._max_flow import compute_minimum_cut

MAX_CYCLE_COUNT = 3  # Each cycle expands every label once.


def minimize_potts_energy(costs: np.ndarray, pairwise_weights: np.ndarray) -> np.ndarray:
    """Return the (z, y, x) label indices with the lowest sum of unary and pairwise costs.

    `costs` is (label, z, y, x). `pairwise_weights[axis]` is paid where a pixel and the next along
    that axis have different labels. Both are int32.
    """
    label_count = len(costs)
    if label_count == 2:
        # Popping from a list leaves no reference to either array here, so the cut can free them.
        terminal_stack = [costs[1] - costs[0]]
        del costs
        is_first_label, _ = compute_minimum_cut(terminal_stack.pop(), pairwise_weights)
        return (~is_first_label).view(np.uint8)

    labels = find_argmax(-costs)
    terminals = np.empty(labels.shape, np.int32)
    capacities = np.empty_like(pairwise_weights)
    row_count = labels.shape[0] * labels.shape[1]
    converged_label_count = 0  # The labels whose expansion cannot improve the current labeling.
    for move_index in track_progress(range(MAX_CYCLE_COUNT * label_count), fraction=0.7):
        alpha = move_index % label_count
        build_rows = partial(
            _build_expansion_graph, costs, pairwise_weights, labels, alpha, terminals, capacities
        )
        map_ranges(build_rows, row_count, 512)
        is_switched, _ = compute_minimum_cut(terminals, capacities)
        labels[is_switched] = alpha
        converged_label_count = 1 if is_switched.any() else converged_label_count + 1
        if converged_label_count == label_count:
            break
    return labels


@kernel
def _build_expansion_graph(
    costs: np.ndarray,
    pairwise_weights: np.ndarray,
    labels: np.ndarray,
    alpha: int,
    terminals: np.ndarray,
    capacities: np.ndarray,
    start_row: int,
    stop_row: int,
) -> None:
    """Fill some rows of `terminals` and `capacities`, so that the source side switches to `alpha`.

    Between two different labels other than `alpha`, the weight is paid unless both pixels switch.
    That equals half the weight for separating them, plus half for each pixel that stays. All
    values are doubled, so that these halves are integers.
    """
    depth, height, width = labels.shape
    for row in range(start_row, stop_row):
        z, y = divmod(row, height)
        for x in range(width):
            label = labels[z, y, x]
            switch_gain = 2 * (costs[label, z, y, x] - costs[alpha, z, y, x])
            for direction in range(6):
                axis = direction // 2
                step = 1 - 2 * (direction % 2)
                next_z = z + step * (axis == 0)
                next_y = y + step * (axis == 1)
                next_x = x + step * (axis == 2)
                capacity = 0
                if (
                    label != alpha
                    and 0 <= next_z < depth
                    and 0 <= next_y < height
                    and 0 <= next_x < width
                ):
                    neighbor_label = labels[next_z, next_y, next_x]
                    weight = pairwise_weights[axis, min(z, next_z), min(y, next_y), min(x, next_x)]
                    if neighbor_label == label:
                        capacity = 2 * weight
                    elif neighbor_label != alpha:
                        capacity = weight
                    switch_gain += 2 * weight - capacity
                if step > 0:
                    capacities[axis, z, y, x] = capacity
            terminals[z, y, x] = switch_gain
