"""The center lines of a mask, and the measurements of their network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from ...core.image import Image
from ...core.result import MethodColumn
from ...numerics.filters.separable_filters import apply_maximum_filter
from ...numerics.morphology.components import find_small_holes, renumber_labels
from ...numerics.morphology.distance import compute_distance_transform
from ...numerics.morphology.thinning import skeletonize_mask
from ._skeleton_paths import trace_skeleton_paths


@dataclass(frozen=True)
class SkeletonParameters:
    """Tuning constants for pruning and measuring a skeleton."""

    #: Steps along a path. This smoothing removes the staircase of the pixel grid from a length.
    smoothing_sigma: float = 2.0
    #: Radii of the trunk. A terminal branch is a spur if it is shorter than this, plus one voxel of
    #: the coarsest axis along which it extends.
    max_spur_length: float = 2.0
    #: Fraction of the depth of its deepest neighbor. A voxel at least this deep is central.
    min_central_depth: float = 0.75
    #: Subdivisions of one step. This bounds the cost of a length at an extreme anisotropy.
    max_substep_count: int = 100
    #: Pixels. A hole up to this size is noise, and would create a loop.
    max_hole_size: int = 6


PARAMETERS = SkeletonParameters()


@dataclass(frozen=True)
class Branch:
    """A center line from one endpoint or junction to the next."""

    coordinates: np.ndarray  #: Rows of (z, y, x).
    end_nodes: tuple[int, int]  #: The indices of its first and last pixel in the skeleton.
    length: float  #: In units of the finest spacing.
    is_short: bool  #: Whether it is short enough to be an artifact of the mask's outline.


def compute_pruned_skeleton(image: Image, mask: np.ndarray) -> np.ndarray:
    """Return a boolean (z, y, x) image of the center lines of `mask`, without spurs."""
    skeleton = np.zeros(image.shape_zyx, bool)
    for branch in _find_branches(image, mask):
        skeleton[*branch.coordinates.T] = True
    return skeleton


def measure_networks(image: Image, labels: np.ndarray) -> list[MethodColumn]:
    """Return table columns with the length, mean width, branches and junctions of each label."""
    consecutive_labels = renumber_labels(np.asarray(labels))
    rows = {}
    for number, box in enumerate(ndimage.find_objects(consecutive_labels), 1):
        # With a margin of background, each side of the box is a boundary unless the image ends.
        window = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        mask = consecutive_labels[window] == number
        label = int(labels[window][mask][0])
        rows[label] = _measure_network(image, mask)
    length_exponents = {"length": 1, "mean width": 1, "branches": 0, "junctions": 0}
    return [
        MethodColumn(name, {label: row[index] for label, row in rows.items()}, exponent)
        for index, (name, exponent) in enumerate(length_exponents.items())
    ]


def _measure_network(image: Image, mask: np.ndarray) -> tuple[float, float, int, int]:
    """Return the length and mean width in the user's unit, and the branch and junction counts."""
    branches = _find_branches(image, mask)
    length = sum(branch.length for branch in branches)
    size = mask.sum() * math.prod(image.relative_spacing[-image.ndim :])
    cross_section = size / (length or math.nan)
    width = cross_section if image.ndim == 2 else math.sqrt(4 * cross_section / math.pi)
    branch_count, junction_count = _count_branches_and_junctions(branches)
    return length * image.min_spacing, width * image.min_spacing, branch_count, junction_count


def _find_branches(image: Image, mask: np.ndarray) -> list[Branch]:
    """Return the branches of the skeleton of `mask`, without its spurs."""
    spacing = image.relative_spacing
    depths = compute_distance_transform(mask, spacing)
    end_depths = _compute_end_depths(depths, spacing)
    filled_mask = mask | find_small_holes(mask, PARAMETERS.max_hole_size)
    skeleton = skeletonize_mask(filled_mask, spacing, end_depths)
    if not skeleton.any():
        return []
    coordinates, paths = trace_skeleton_paths(skeleton)
    branches = [_create_branch(coordinates[path], path, depths, spacing) for path in paths]
    if not branches:
        return []
    degrees = _count_node_degrees(branches)

    def is_spur(branch: Branch) -> bool:
        min_degree, max_degree = sorted(degrees[list(branch.end_nodes)])
        return min_degree == 1 and max_degree > 2 and branch.is_short

    return [branch for branch in branches if not is_spur(branch)]


def _compute_end_depths(depths: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the depth up to which thinning may remove each voxel although it is an endpoint.

    An endpoint on a bump of the surface would leave a spur, so it is removed unless it is central.
    The depth is limited, or a center line adjacent to the deepest voxels would erode from its ends.
    """
    end_depths = apply_maximum_filter(depths, (1, 1, 1))
    end_depths *= depths < PARAMETERS.min_central_depth * end_depths
    end_depths *= (PARAMETERS.max_spur_length + 1) * max(spacing)
    return end_depths


def _create_branch(
    coordinates: np.ndarray, path: list[int], depths: np.ndarray, spacing: Sequence[float]
) -> Branch:
    length = _measure_path_length(coordinates, spacing)
    trunk_radius = float(depths[*coordinates[[0, -1]].T].max())
    voxel_side = np.max(spacing, where=np.ptp(coordinates, 0) > 0, initial=1)
    is_short = bool(length < PARAMETERS.max_spur_length * trunk_radius + voxel_side)
    return Branch(coordinates, (path[0], path[-1]), length, is_short)


def _measure_path_length(coordinates: np.ndarray, spacing: Sequence[float]) -> float:
    """Return the length of the smoothed path. A coarse axis has larger steps and a larger sigma."""
    max_substep_count = PARAMETERS.max_substep_count
    steps = np.diff(coordinates, axis=0) * np.array(spacing, float)
    # Steps along a coarse axis are subdivided, so that each sigma is a physical length.
    substep_counts = np.rint(np.abs(steps).max(1)).astype(int).clip(1, max_substep_count)
    substeps = np.repeat(steps / substep_counts[:, None], substep_counts, axis=0)
    smoothed_substeps = []
    for axis_substeps, axis_spacing in zip(substeps.T, spacing, strict=True):
        sigma = PARAMETERS.smoothing_sigma + min(axis_spacing, max_substep_count) - 1
        smoothed_substeps.append(ndimage.gaussian_filter1d(axis_substeps, sigma))
    return float(np.linalg.norm(smoothed_substeps, axis=0).sum())


def _count_node_degrees(branches: list[Branch]) -> np.ndarray:
    return np.bincount([node for branch in branches for node in branch.end_nodes])


def _count_branches_and_junctions(branches: list[Branch]) -> tuple[int, int]:
    """Return the numbers of edges and of junctions after simplifying the graph of `branches`.

    Thinning turns a crossing into two junctions, which count as one. Where a spur was removed, the
    two branches that remain count as one. A ring without a junction is one branch.
    """
    if not branches:
        return 0, 0
    edges = np.array([branch.end_nodes for branch in branches])
    degrees = _count_node_degrees(branches)
    is_short = np.array([branch.is_short for branch in branches])
    is_within_crossing = is_short & (degrees[edges] > 2).all(1)
    clusters = _label_graph_components(edges[is_within_crossing], len(degrees))
    networks = _label_graph_components(edges, len(degrees))

    # Each node gets the degree of its cluster, and the first node represents the cluster.
    outer_ends = clusters[edges[~is_within_crossing]].reshape(-1)
    cluster_degrees = np.bincount(outer_ends, minlength=len(degrees))[clusters]
    _, nodes = np.unique(clusters, return_index=True)
    branch_ends = nodes[(cluster_degrees[nodes] != 2) & (cluster_degrees[nodes] > 0)]
    rings = np.setdiff1d(networks[cluster_degrees == 2], networks[branch_ends])
    branch_count = int(cluster_degrees[branch_ends].sum()) // 2 + len(rings)
    junction_count = int((cluster_degrees[nodes] > 2).sum())
    return branch_count, junction_count


def _label_graph_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the component of each node in the undirected graph with rows of node pairs."""
    adjacency = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (node_count, node_count))
    return sparse.csgraph.connected_components(adjacency, directed=False)[1]
