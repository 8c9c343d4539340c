from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np

from ...core.charts import Chart, Curve
from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.result import Segmentation
from ...core.seeds import to_flat_indices
from ...core.settings import Advanced, Range
from ...numerics.graphs.appearance import (
    build_appearance_graph,
    compute_appearance_planes,
    compute_appearance_vectors,
    compute_merge_cost,
    compute_superpixels,
)
from ...numerics.graphs.region_graph import RegionGraph, build_merge_hierarchy
from ...numerics.morphology.components import apply_lookup_table
from .._orientation import compute_canonical_orientation
from .._partition import create_partition_result
from ._spectral_partition import (
    compute_eigenvectors,
    compute_ncut,
    estimate_group_count,
    partition_k_way,
    partition_recursively,
)

#: The affinity across even the strongest edge, so that cutting off a tiny region has a cost.
MIN_BORDER_AFFINITY = 0.01
LONG_RANGE_WEIGHT = 0.02  # The weight of the affinity of similar regions that need not touch.
POSITION_SIGMA_FRACTION = 0.22  # Of the image's width.
MIN_SIGMA = 0.5  # Where most neighbors differ only by noise, that must not set the scale.
MIN_SUPERPIXEL_COUNT = 800
MAX_NODE_COUNT = 4000
MAX_AUTOMATIC_SEGMENT_COUNT = 32
EIGENVECTOR_MAP_COUNT = 4


@dataclass(frozen=True)
class GraphPartition:
    """A partition of a graph whose nodes are small regions.

    Attributes
    ----------
    ncut
        The sum over the segments A of cut(A, V - A) / assoc(A, V).
    affinity
        The matrix W. Its diagonal is the affinity within each node.
    segments
        Each node's label.
    eigenvalues, eigenvectors
        The lowest solutions of (D - W) y = λ D y after the constant one, with y in rows.
    nodes
        For each pixel, 1 plus its node's index.
    """

    ncut: float
    affinity: np.ndarray
    segments: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    nodes: np.ndarray
    _image: Image

    def affinity_to(self, point: Sequence[float]) -> np.ndarray:
        """Return an image of each pixel's affinity to the pixel at `point`, from 0 to 1."""
        flat_index = to_flat_indices(self._image, [point])[0]
        node = int(self.nodes.reshape(-1)[flat_index]) - 1
        degrees = self.affinity.sum(1)
        affinities = self.affinity[node] / np.sqrt(degrees * degrees[node])
        return _map_nodes_to_pixels(affinities / affinities.max(), self.nodes)


@method("Normalized cut", "regions", dock="Graph cuts", aliases=("spectral clustering",))
def normalized_cut(
    image: Image,
    *,
    count: Annotated[int, Range(1, 256)] | None = None,
    sigma: Annotated[float, Range(0, exclusive=True)] | None = None,
    strategy: Literal["recursive", "k-way"] = "recursive",
    max_ncut: Annotated[float, Range(0, 2), Advanced] = 0.005,
    nodes: Annotated[int, Range(2, 2000), Advanced] = 96,
) -> Segmentation:
    """Partition so that little affinity is cut, relative to all that each segment has.

    This is the method of Shi and Malik (2000), on small regions that follow the image's edges.
    The affinity of two is exp(-d² / 2 sigma²), where d is the distance of their color and texture
    histograms. It is weighted by their shared border, where a strong edge adds to d, and by their
    closeness. `model` is the graph with its Ncut value, and `maps` holds the first eigenvectors.

    Parameters
    ----------
    count
        The number of segments. By default a wide gap in the eigenvalues determines it; without
        such a gap, cutting stops at `max_ncut`.
    sigma
        The distance at which affinity fades. By default half the median between neighbors.
    strategy
        "recursive" cuts one segment in two at a time. "k-way" clusters the eigenvectors.
    max_ncut
        Without `count`: the highest Ncut value of a cut that is made.
    nodes
        The number of graph nodes. In an image with no more pixels than this, each pixel is a node.

    References
    ----------
    Shi and Malik (2000). Normalized cuts and image segmentation. IEEE Transactions on Pattern
    Analysis and Machine Intelligence 22(8).

    Examples
    --------
    >>> cs.normalized_cut([[1, 2, 1, 8, 9, 8]], count=2).labels.tolist()
    [[1, 1, 1, 2, 2, 2]]
    """
    node_labels, graph = _build_node_graph(image, max(nodes, 2 * (count or 0)))
    affinity, sigma = _compute_affinity(graph, image, sigma)
    segments = _partition_nodes(affinity, count, strategy, max_ncut)
    segment_count = int(segments.max())
    eigenvalues, eigenvectors = compute_eigenvectors(
        affinity, max(EIGENVECTOR_MAP_COUNT, segment_count)
    )
    model = GraphPartition(
        ncut=compute_ncut(affinity, segments),
        affinity=affinity,
        segments=segments,
        eigenvalues=eigenvalues,
        eigenvectors=eigenvectors,
        nodes=image.to_user_shape(node_labels),
        _image=image,
    )
    noun = "segment" if segment_count == 1 else "segments"
    return create_partition_result(
        image,
        apply_lookup_table(np.insert(segments, 0, 0).astype(np.uint16), node_labels),
        model=model,
        compute_pixel_map=model.affinity_to,
        summary=f"{segment_count} {noun}, Ncut {model.ncut:.3g}",
        maps={
            f"eigenvector {number}": partial(_map_nodes_to_pixels, eigenvector, node_labels)
            for number, eigenvector in enumerate(eigenvectors[:EIGENVECTOR_MAP_COUNT], 1)
        },
        charts={
            "Affinity": partial(_create_affinity_chart, affinity, segments),
            "Eigenvalues": partial(_create_eigenvalue_chart, eigenvalues),
        },
        chosen={"count": segment_count, "sigma": sigma},
        notices=_check_segment_count(segment_count, count),
    )


@cache_on_image
def _build_node_graph(image: Image, node_count: int) -> tuple[np.ndarray, RegionGraph]:
    """Merge superpixels into `node_count` regions, and return their label image and their graph.

    This runs in a canonical orientation, so that flipping or rotating `image` changes nothing else.
    """
    orientation = compute_canonical_orientation(image)
    image = orientation.apply(image)
    planes = compute_appearance_planes(image)
    superpixels = compute_superpixels(image, planes, max(MIN_SUPERPIXEL_COUNT, node_count))
    graph = build_appearance_graph(image, planes, superpixels)
    hierarchy = build_merge_hierarchy(
        graph,
        partial(compute_merge_cost, image.relative_spacing),
        target_count=node_count,
        merge_fraction=0.2,
    )
    if hierarchy.count - len(hierarchy.costs) > MAX_NODE_COUNT:
        raise InputError(
            f"The mask has over {MAX_NODE_COUNT} separate parts, which is too many for this graph. "
            "Clean it first."
        )
    node_labels = orientation.undo(hierarchy.relabel(superpixels))
    return node_labels, graph.contract(hierarchy.compute_groups())


def _compute_affinity(
    graph: RegionGraph, image: Image, sigma: float | None
) -> tuple[np.ndarray, float]:
    """Return the (node, node) affinity matrix, and `sigma` or its estimate if it is None."""
    from scipy.spatial.distance import cdist

    appearances = compute_appearance_vectors(graph)
    edge_factors = np.sqrt(graph.border_strengths + 0.01)
    border_distances = graph.compute_squared_distances(appearances) * edge_factors
    if sigma is None:
        sigma = _estimate_sigma(border_distances)

    width = (image.valid_count * np.prod(image.relative_spacing)) ** (1 / image.ndim)
    centroids = graph.centroids
    squared_distances = (
        cdist(appearances, appearances, "sqeuclidean") / sigma**2
        + cdist(centroids, centroids, "sqeuclidean") / (POSITION_SIGMA_FRACTION * width) ** 2
    )
    similarities = LONG_RANGE_WEIGHT * np.exp(-squared_distances / 2)
    affinity = similarities * np.outer(graph.sizes, graph.sizes) / image.valid_count

    border_similarities = np.exp(-border_distances / (2 * sigma**2)) + MIN_BORDER_AFFINITY
    border_affinities = graph.borders[:, 0] * border_similarities
    affinity[*graph.pairs] += border_affinities
    affinity[*graph.pairs[::-1]] += border_affinities
    np.fill_diagonal(affinity, 2 * graph.sizes - 1)
    return affinity, sigma


def _estimate_sigma(squared_distances: np.ndarray) -> float:
    """Return half the median distance between adjacent nodes."""
    if not len(squared_distances):
        return 1.0
    return max(float(np.sqrt(np.median(squared_distances))) / 2, MIN_SIGMA)


def _partition_nodes(
    affinity: np.ndarray, count: int | None, strategy: str, max_ncut: float
) -> np.ndarray:
    """Return each node's segment label, numbered from 1 in the order of first occurrence."""
    if strategy == "k-way":
        count = count or _partition_automatically(affinity, max_ncut).max() + 1
        groups = partition_k_way(affinity, count)
    elif count:
        groups = partition_recursively(affinity, count)
    else:
        groups = _partition_automatically(affinity, max_ncut)
    _, first_nodes, groups = np.unique(groups, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(first_nodes))
    return ranks[groups] + 1


def _partition_automatically(affinity: np.ndarray, max_ncut: float) -> np.ndarray:
    """Split into as many groups as the eigengap indicates or, without one, up to `max_ncut`."""
    group_count = estimate_group_count(affinity, MAX_AUTOMATIC_SEGMENT_COUNT)
    if group_count:
        return partition_recursively(affinity, group_count)
    return partition_recursively(affinity, MAX_AUTOMATIC_SEGMENT_COUNT, max_ncut)


def _check_segment_count(actual_count: int, requested_count: int | None) -> list[str]:
    if requested_count and actual_count < requested_count:
        return [f"The graph allows only {actual_count} of {requested_count} segments."]
    if not requested_count and actual_count == 1:
        return ["No cut is cheaper than `max_ncut`. Raise that, or give a `count`."]
    return []


def _create_affinity_chart(affinity: np.ndarray, segments: np.ndarray) -> Chart:
    """Show the normalized affinity matrix sorted by segment, with a gamma of 0.25."""
    order = np.argsort(segments, kind="stable")
    sqrt_degrees = np.sqrt(affinity.sum(1))
    normalized = affinity / sqrt_degrees / sqrt_degrees[:, None]
    return Chart(
        "Node, by segment",
        "Node",
        image=normalized[np.ix_(order, order)] ** 0.25,
        extent=(0, len(order), 0, len(order)),
    )


def _create_eigenvalue_chart(eigenvalues: np.ndarray) -> Chart:
    curve = Curve(np.arange(len(eigenvalues)) + 1, eigenvalues, is_scatter=True)
    return Chart("Eigenvector", "Eigenvalue", curves=[curve])


def _map_nodes_to_pixels(node_values: np.ndarray, node_labels: np.ndarray) -> np.ndarray:
    """Return a float32 image of each pixel's node value, which is 0 at masked pixels."""
    return apply_lookup_table(np.insert(node_values, 0, 0).astype(np.float32), node_labels)
