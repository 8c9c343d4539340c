"""Decomposition of a skeleton into paths, as in skan (Nunez-Iglesias et al. 2018).

skan itself is not used, because it recompiles in every process, which takes longer than a job.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from ...numerics.morphology.neighborhoods import get_neighbor_offsets


def trace_skeleton_paths(skeleton: np.ndarray) -> tuple[np.ndarray, list[list[int]]]:
    """Return the skeleton's pixels as rows of (z, y, x), and the row indices along each path.

    A path runs from one endpoint or junction to the next. A ring without a junction starts and ends
    on its first pixel.
    """
    coordinates = np.argwhere(skeleton)
    adjacency = _build_adjacency(coordinates, skeleton.shape)
    unvisited = [row.tolist() for row in np.split(adjacency.indices, adjacency.indptr[1:-1])]
    has_two_neighbors = np.diff(adjacency.indptr) == 2
    is_path_interior = has_two_neighbors.tolist()  # A list is faster to index in the loop.
    paths = []
    # Endpoints and junctions are traced first, so that only rings start on an interior pixel.
    for start in np.argsort(has_two_neighbors, kind="stable").tolist():
        while unvisited[start]:
            paths.append(_trace_path(start, unvisited, is_path_interior))
    return coordinates, paths


def _trace_path(start: int, unvisited: list[list[int]], is_path_interior: list[bool]) -> list[int]:
    """Follow one path from `start`, and remove its edges from the adjacency lists `unvisited`."""
    path = [start]
    current = start
    while unvisited[current]:
        neighbor = unvisited[current].pop(0)
        unvisited[neighbor].remove(current)
        path.append(neighbor)
        if not is_path_interior[neighbor]:
            break
        current = neighbor
    return path


def _build_adjacency(coordinates: np.ndarray, shape_zyx: tuple[int, ...]) -> sparse.csr_array:
    """Return the 26-connected graph of the pixels at `coordinates`, which are in raster order.

    Edges between junction pixels are reduced to a minimum spanning tree, so that a junction
    contains no cycle.
    """
    pixel_count = len(coordinates)
    _, padded_height, padded_width = np.add(shape_zyx, 2)
    strides = np.array([padded_height * padded_width, padded_width, 1])
    flat_indices = coordinates @ strides
    offsets = get_neighbor_offsets(3, 3)
    neighbor_indices = flat_indices[:, None] + offsets @ strides
    neighbor_rows = np.searchsorted(flat_indices, neighbor_indices).clip(max=pixel_count - 1)
    sources, directions = np.nonzero(flat_indices[neighbor_rows] == neighbor_indices)
    targets = neighbor_rows[sources, directions]
    lengths = np.linalg.norm(offsets, axis=1)[directions]
    is_junction = np.bincount(sources, minlength=pixel_count) > 2
    is_within_junction = is_junction[sources] & is_junction[targets]

    def build_graph(is_selected: np.ndarray) -> sparse.csr_array:
        edges = (sources[is_selected].astype(np.int32), targets[is_selected].astype(np.int32))
        return sparse.csr_array((lengths[is_selected], edges), (pixel_count, pixel_count))

    tree = minimum_spanning_tree(build_graph(is_within_junction))
    return (build_graph(~is_within_junction) + tree + tree.T).sorted_indices()
