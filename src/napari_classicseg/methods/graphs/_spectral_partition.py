"""Normalized cuts of a small dense graph (Shi and Malik 2000).

`affinity` is always the symmetric (node, node) matrix W, and D is the diagonal of its row sums.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ...core.progress import check_cancelled
from ...numerics.clustering.lloyd import find_nearest_centers, fit_kmeans

#: In a graph without groups, the second eigenvalue is up to 4 times the first.
MIN_EIGENGAP_RATIO = 4.1
#: Where eigenvalues are close, the first eigenvector need not give the best cut.
SWEPT_EIGENVECTOR_COUNT = 3
#: Above the Ncut of any real split, which is at most 2, so only an indivisible group exceeds it.
MAX_SPLIT_NCUT = 2.5
MIN_DEGREE = 1e-300  # Prevents a division by zero for an isolated node.


class _Split(NamedTuple):
    """A division of one group in two."""

    ncut: float  #: Infinite if the group cannot be divided.
    side_nodes: np.ndarray  #: The indices of the nodes on one side.


def compute_ncut(affinity: np.ndarray, groups: np.ndarray) -> float:
    """Return the sum over the groups A of cut(A, V - A) / assoc(A, V)."""
    outgoing_affinities = (affinity * (groups[:, None] != groups)).sum(1)
    cuts = np.bincount(groups, outgoing_affinities)
    associations = np.bincount(groups, affinity.sum(1))
    return float((cuts / np.maximum(associations, MIN_DEGREE)).sum())


def compute_eigenvectors(affinity: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` lowest solutions of (D - W) y = λ D y, without the constant one.

    The eigenvalues rise, and the eigenvectors are rows whose largest entry is positive.
    """
    sqrt_degrees = np.sqrt(np.maximum(affinity.sum(1), MIN_DEGREE))
    # Shifting the constant solution's eigenvalue separates it from those of a disconnected graph.
    constant = sqrt_degrees / np.linalg.norm(sqrt_degrees)
    normalized = affinity / sqrt_degrees / sqrt_degrees[:, None] - 3 * np.outer(constant, constant)
    eigenvalues, eigenvectors = eigh(normalized, driver="evd")
    count = min(count, len(affinity) - 1)
    largest_first = slice(-1, -count - 1, -1)
    eigenvectors = eigenvectors.T[largest_first] / sqrt_degrees
    peak_indices = np.abs(eigenvectors).argmax(1)[:, None]
    signs = np.sign(np.take_along_axis(eigenvectors, peak_indices, 1))
    return 1 - eigenvalues[largest_first], eigenvectors * signs


def estimate_group_count(affinity: np.ndarray, max_count: int) -> int | None:
    """Return the group count that the largest eigengap indicates, or None if it is too small."""
    eigenvalues = compute_eigenvectors(affinity, max_count)[0].clip(min=1e-9)
    ratios = np.append(MIN_EIGENGAP_RATIO, eigenvalues[1:] / eigenvalues[:-1])
    gap_index = int(ratios.argmax())
    return gap_index + 1 if gap_index > 0 else None


def partition_recursively(
    affinity: np.ndarray, group_count: int, max_ncut: float = np.inf
) -> np.ndarray:
    """Return each node's group index, after repeatedly making the split with the lowest Ncut.

    Splitting stops at `group_count` groups, or when the best split exceeds `max_ncut`.
    """
    groups = np.zeros(len(affinity), np.intp)
    splits = [_find_best_split(affinity, np.arange(len(affinity)))]  # One for each group.
    while len(splits) < group_count:
        check_cancelled()
        split_group = int(np.argmin([split.ncut for split in splits]))
        if splits[split_group].ncut > min(max_ncut, MAX_SPLIT_NCUT):
            break
        new_group = len(splits)
        groups[splits[split_group].side_nodes] = new_group
        splits.append(_find_best_split(affinity, np.flatnonzero(groups == new_group)))
        splits[split_group] = _find_best_split(affinity, np.flatnonzero(groups == split_group))
    return groups


def partition_k_way(affinity: np.ndarray, group_count: int) -> np.ndarray:
    """Return each node's group index, by degree-weighted k-means on the first eigenvectors."""
    if min(group_count, len(affinity)) < 2:
        return np.zeros(len(affinity), np.intp)
    _, points = compute_eigenvectors(affinity, group_count - 1)
    points /= np.abs(points).max()
    degrees = affinity.sum(1) + MIN_DEGREE
    centers = fit_kmeans(points, degrees, group_count, np.random.default_rng(0), 10).centers
    return find_nearest_centers(points, centers)[0]


def _find_best_split(affinity: np.ndarray, nodes: np.ndarray) -> _Split:
    """Try all thresholds of the first eigenvectors of the subgraph of `nodes`."""
    best_split = _Split(np.inf, nodes)
    if len(nodes) < 2:
        return best_split
    subgraph = affinity[np.ix_(nodes, nodes)]
    degrees = subgraph.sum(1) + MIN_DEGREE
    _, eigenvectors = compute_eigenvectors(subgraph, SWEPT_EIGENVECTOR_COUNT)
    for eigenvector in eigenvectors:
        # Entry i of the arrays below is for the threshold after the first i + 1 nodes in `order`.
        order = np.argsort(eigenvector, kind="stable")
        forward_edges = np.triu(subgraph[np.ix_(order, order)], 1)
        cuts = np.cumsum(forward_edges.sum(1) - forward_edges.sum(0))[:-1].clip(min=0)
        lower_associations = np.cumsum(degrees[order])[:-1]
        upper_associations = np.cumsum(degrees[order][::-1])[-2::-1]
        ncuts = cuts / lower_associations + cuts / upper_associations
        if ncuts.min() < best_split.ncut:
            best_split = _Split(float(ncuts.min()), nodes[order[: ncuts.argmin() + 1]])
    return best_split
