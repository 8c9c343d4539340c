"""The region adjacency graph of a label image, and agglomerative merging on it.

`spacing` is always an image's `relative_spacing`, so coordinates and areas are internal lengths.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ...core.arrays import as_read_only, sum_arrays
from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_ranges
from ...core.progress import check_cancelled
from ..morphology.components import apply_lookup_table

BORDER_CACHE_SIZE = 1 << 15
# The columns of `RegionGraph.sums`.
SIZE_COLUMN = 0
COORDINATE_COLUMNS = slice(1, 4)
VALUE_COLUMNS = slice(4, None)


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """The regions 0..n-1, which have the labels 1..n, and the borders between them."""

    #: For each region: its pixel count, and the sums of its coordinates and of its values.
    sums: np.ndarray
    pairs: np.ndarray  #: The two regions at each border, with the shape (2, border).
    borders: np.ndarray  #: For each border: its area, and the integral of edge strength over it.

    def __len__(self) -> int:
        return len(self.sums)

    @property
    def sizes(self) -> np.ndarray:
        """The pixel count of each region."""
        return self.sums[:, SIZE_COLUMN]

    @property
    def centroids(self) -> np.ndarray:
        return self.sums[:, COORDINATE_COLUMNS] / self.sizes[:, None]

    @property
    def values(self) -> np.ndarray:
        """The mean values, with the shape (region, channel)."""
        return self.sums[:, VALUE_COLUMNS] / self.sizes[:, None]

    @property
    def border_strengths(self) -> np.ndarray:
        """The mean edge strength on each border."""
        return self.borders[:, 1] / self.borders[:, 0]

    def compute_squared_distances(self, vectors: np.ndarray | None = None) -> np.ndarray:
        """Return the squared distance across each border between the regions' `vectors`.

        `vectors` has one row for each region, and defaults to `values`.
        """
        if vectors is None:
            vectors = self.values
        return _compute_squared_distances(as_read_only(vectors), self.pairs)

    def compute_ward_weights(self) -> np.ndarray:
        """Return the factors from squared distances to the squared error that each merge adds."""
        first_sizes, second_sizes = self.sizes[self.pairs]
        return first_sizes * second_sizes / (first_sizes + second_sizes)

    def contract(self, groups: np.ndarray) -> RegionGraph:
        """Return the graph in which each region i is merged into the new region `groups[i]`."""
        group_count = int(groups.max()) + 1
        membership = csr_array(
            (np.ones(len(groups)), (groups, np.arange(len(groups)))), (group_count, len(groups))
        )
        pairs, borders = _merge_duplicate_borders(groups[self.pairs], self.borders, group_count)
        return RegionGraph(membership @ self.sums, pairs, borders)


def compute_region_sums(
    labels: np.ndarray, planes: np.ndarray, spacing: tuple[float, ...], region_count: int
) -> np.ndarray:
    """Return `RegionGraph.sums` for the labels 1..`region_count` and (channel, z, y, x) planes."""
    labels = as_read_only(labels, np.int32)
    planes = as_read_only(planes)
    depth, height, width = labels.shape
    row_count = depth * height
    rows_per_task = max(-(-row_count // 2), (1 << 18) // width)

    def sum_rows(start_row: int, stop_row: int) -> np.ndarray:
        partial_sums = np.zeros((region_count + 1, 4 + len(planes)))
        _accumulate_region_sums(labels, planes, partial_sums, start_row, stop_row)
        return partial_sums

    sums = sum_arrays(map_ranges(sum_rows, row_count, rows_per_task))[1:]
    sums[:, COORDINATE_COLUMNS] *= spacing
    return sums


def build_region_graph(
    labels: np.ndarray,
    planes: np.ndarray,
    spacing: tuple[float, ...],
    edge_strength: np.ndarray | None = None,
) -> RegionGraph:
    """Return the graph of the labels 1..n. Regions are adjacent if they share a pixel face.

    `planes` holds the values, as (channel, z, y, x). Without `edge_strength`, all strengths are 0.
    """
    region_count = int(labels.max())
    labels = as_read_only(labels, np.int32)
    face_areas = np.prod(spacing) / np.array(spacing)
    if edge_strength is None:
        edge_strength = np.empty((0, 0, 0))
    border_lists = _list_borders(
        labels, as_read_only(edge_strength, np.float32), face_areas, use_minimum=False
    )
    label_pairs, label_borders = zip(*border_lists, strict=True)
    pairs, borders = _merge_duplicate_borders(
        np.concatenate(label_pairs).T - 1, np.concatenate(label_borders), region_count
    )
    return RegionGraph(compute_region_sums(labels, planes, spacing, region_count), pairs, borders)


def find_saddles(labels: np.ndarray, relief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 2) pairs of adjacent labels, and a height of `relief` on the border of each.

    A pair can occur more than once. One of its entries has the height of its lowest saddle.
    """
    border_lists = _list_borders(
        as_read_only(labels, np.int32),
        as_read_only(relief, np.float32),
        np.ones(3),
        use_minimum=True,
    )
    heights = [borders[:, 1].astype(relief.dtype) for _, borders in border_lists]
    return np.concatenate([pairs for pairs, _ in border_lists]), np.concatenate(heights)


def _list_borders(
    labels: np.ndarray, strength: np.ndarray, face_areas: np.ndarray, use_minimum: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Run `_find_borders` in parallel, and return the `pairs` and `borders` of each task."""
    depth, height, width = labels.shape

    def search_rows(start_row: int, stop_row: int) -> tuple[np.ndarray, np.ndarray]:
        # This is the worst case, but only the pages that are written are allocated.
        capacity = 3 * (stop_row - start_row) * width + 1
        pairs = np.empty((capacity, 2), np.int32)
        borders = np.empty((capacity, 2))
        cache = np.zeros(BORDER_CACHE_SIZE, np.uint32)
        columns = np.empty(width + 1, np.uint32)
        stop = _find_borders(
            labels, strength, face_areas, use_minimum, start_row, stop_row, pairs, borders, cache,
            columns,
        )  # fmt: skip
        return pairs[1:stop].copy(), borders[1:stop].copy()

    return map_ranges(search_rows, depth * height, (1 << 19) // width)


def compute_mean_image(image: Image, labels: np.ndarray) -> np.ndarray:
    """Return `image.data` with each pixel replaced by the mean of its label; 0 for label 0."""
    image = image.load()
    labels = np.asarray(labels)
    planes = np.moveaxis(image.data, -1, 0)
    sums = compute_region_sums(labels, planes, image.relative_spacing, int(labels.max()))
    means = np.insert(sums[:, VALUE_COLUMNS] / np.maximum(sums[:, :1], 1), 0, 0, axis=0)
    if image.data.dtype.kind != "f":
        means = means.round()
    return apply_lookup_table(means.astype(image.data.dtype), labels)


def _merge_duplicate_borders(
    pairs: np.ndarray, borders: np.ndarray, region_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the `borders` between the same two regions, and drop those within one region."""
    indices = np.flatnonzero(pairs[0] != pairs[1])
    sorted_pairs = (np.minimum(*pairs)[indices], np.maximum(*pairs)[indices])
    # Viewed as one complex number, both columns are summed in one pass.
    entries = borders.view(complex)[indices, 0]
    matrix = csr_array((entries, sorted_pairs), (region_count, region_count)).tocoo()
    return np.array(matrix.coords, np.int32), matrix.data.view(float).reshape(-1, 2)


@dataclass(frozen=True)
class MergeHierarchy:
    """A sequence of merges, each of which reduces the number of regions by one."""

    count: int  #: The number of regions before the first merge.
    pairs: np.ndarray  #: One original region from each side of a merge, with the shape (2, merge).
    costs: np.ndarray  #: The cost of each merge.

    def compute_groups(self, target_count: int = 0) -> np.ndarray:
        """Return each region's group once `target_count` remain, or after the last merge."""
        merge_count = max(self.count - target_count, 0)
        return _group_linked_regions(self.pairs[:, :merge_count], self.count)

    def relabel(self, labels: np.ndarray, target_count: int = 0) -> np.ndarray:
        """Replace the original `labels` 1..n by their groups, numbered from 1."""
        table = np.insert(self.compute_groups(target_count) + 1, 0, 0)
        return apply_lookup_table(table.astype(np.min_scalar_type(table.max())), labels)


def build_merge_hierarchy(
    graph: RegionGraph,
    compute_costs: Callable[[RegionGraph], np.ndarray],
    *,
    max_cost: float = np.inf,
    target_count: int = 1,
    merge_fraction: float = 0.1,
) -> MergeHierarchy:
    """Merge until `target_count` regions remain, or until all borders cost at least `max_cost`.

    In each round, each region selects its cheapest border, and the cheapest `merge_fraction` of
    those are merged. Then `compute_costs` is called again, and returns a cost for each border.
    """
    initial_count = len(graph)
    representatives = np.arange(initial_count)  # An original region within each current region.
    merged_pairs = [np.empty((2, 0), int)]
    merge_costs: list[np.ndarray] = [np.empty(0)]
    while len(graph) > target_count and graph.pairs.size:
        check_cancelled()
        costs = compute_costs(graph).astype(np.float32)  # Rounding errors must not break ties.
        is_cheapest = _select_cheapest_borders(graph.pairs, costs, as_read_only(graph.sizes))
        candidates = np.flatnonzero(is_cheapest & (costs < max_cost))
        if not len(candidates):
            break
        merge_count = _choose_merge_count(
            len(candidates) * merge_fraction, len(graph), target_count
        )
        selected = candidates[np.argsort(costs[candidates], kind="stable")[:merge_count]]
        merged_pairs.append(representatives[graph.pairs[:, selected]])
        merge_costs.append(costs[selected])
        groups = _group_linked_regions(graph.pairs[:, selected], len(graph))
        graph = graph.contract(groups)
        group_representatives = np.empty(len(graph), int)
        group_representatives[groups] = representatives
        representatives = group_representatives
    return MergeHierarchy(
        initial_count, np.concatenate(merged_pairs, axis=1), np.concatenate(merge_costs)
    )


def _choose_merge_count(requested_count: float, region_count: int, target_count: int) -> int:
    """Limit the merges of one round, so that the rounds get smaller near `target_count`."""
    max_count = max(region_count - 1.2 * target_count, target_count / 4) / 2
    return min(int(np.ceil(min(requested_count, max_count))), region_count - target_count)


def _group_linked_regions(pairs: np.ndarray, region_count: int) -> np.ndarray:
    """Return the connected component of each region in the graph whose edges are `pairs`."""
    adjacency = csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (region_count, region_count))
    return connected_components(adjacency, directed=False)[1]


@kernel
def _select_cheapest_borders(pairs: np.ndarray, costs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return a mask of each region's cheapest border, if it leads to a region that is no smaller.

    The size condition keeps a tiny region from bridging two large ones. Ties go to the first
    border, so the selected borders form no cycle.
    """
    cheapest_borders = np.full(len(sizes), -1)
    is_selected = np.zeros(len(costs), np.bool_)
    for i in range(len(costs)):
        for region in (pairs[0, i], pairs[1, i]):
            if cheapest_borders[region] < 0 or costs[i] < costs[cheapest_borders[region]]:
                cheapest_borders[region] = i
    for region in range(len(sizes)):
        border = cheapest_borders[region]
        if border >= 0 and sizes[region] <= min(sizes[pairs[0, border]], sizes[pairs[1, border]]):
            is_selected[border] = True
    return is_selected


@kernel
def _compute_squared_distances(vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    distances = np.zeros(pairs.shape[1])
    for i in range(len(distances)):
        for column in range(vectors.shape[1]):
            distances[i] += (vectors[pairs[0, i], column] - vectors[pairs[1, i], column]) ** 2
    return distances


@kernel
def _accumulate_region_sums(
    labels: np.ndarray, planes: np.ndarray, sums: np.ndarray, start_row: int, stop_row: int
) -> None:
    """Add each run of equal labels in the rows to `sums`. A row index is `z * height + y`."""
    height, width = labels.shape[1:]
    for row_index in range(start_row, stop_row):
        z, y = divmod(row_index, height)
        row = labels[z, y]
        start = 0
        for stop in range(1, width + 1):
            if stop < width and row[stop] == row[start]:
                continue
            label = row[start]
            length = stop - start
            sums[label, 0] += length
            sums[label, 1] += length * z
            sums[label, 2] += length * y
            sums[label, 3] += length * (start + stop - 1) / 2
            for channel in range(len(planes)):
                total = 0.0
                for x in range(np.uint32(start), np.uint32(stop)):
                    total += planes[channel, z, y, x]
                sums[label, 4 + channel] += total
            start = stop


@kernel
def _find_borders(
    labels: np.ndarray,
    strength: np.ndarray,
    face_areas: np.ndarray,
    use_minimum: bool,
    start_row: int,
    stop_row: int,
    pairs: np.ndarray,
    borders: np.ndarray,
    cache: np.ndarray,
    columns: np.ndarray,
) -> int:
    """List the borders between nonzero labels in `pairs` and `borders`, and return the list's end.

    A row of `borders` has the area, and the integral of `strength` or, if `use_minimum`, its
    minimum. The list starts at index 1. `cache` is a hash table of recent entries, which prevents
    most duplicates. `columns` is a buffer for the x of each label change in a row.
    """
    depth, height, _ = labels.shape
    pairs[0, 0] = 0  # Empty cache slots point to entry 0, which matches no border.
    pairs[0, 1] = 0
    entry_count = 1
    for row_index in range(start_row, stop_row):
        z, y = divmod(row_index, height)
        for axis in range(3):
            next_z = z + (axis == 0)
            next_y = y + (axis == 1)
            dx = np.uint32(axis == 2)
            if next_z == depth or next_y == height:
                continue
            row = labels[z, y]
            neighbors = labels[next_z, next_y, dx:]
            change_count = np.uint32(0)
            for x in range(len(neighbors)):
                columns[change_count] = x
                change_count += np.uint32(
                    (row[x] != neighbors[x]) & (min(row[x], neighbors[x]) != 0)
                )
            for x in columns[:change_count]:
                low_label = min(row[x], neighbors[x])
                high_label = max(row[x], neighbors[x])
                value = (
                    max(strength[z, y, x], strength[next_z, next_y, x + dx]) if strength.size else 0
                )
                slot = np.uint32((low_label * 40503 + high_label * 9973) % BORDER_CACHE_SIZE)
                entry = cache[slot]
                if pairs[entry, 0] != low_label or pairs[entry, 1] != high_label:
                    entry = np.uint32(entry_count)
                    cache[slot] = entry
                    pairs[entry, 0] = low_label
                    pairs[entry, 1] = high_label
                    borders[entry, 0] = 0
                    borders[entry, 1] = value * use_minimum
                    entry_count += 1
                borders[entry, 0] += face_areas[axis]
                previous = borders[entry, 1]
                borders[entry, 1] = (
                    min(previous, value) if use_minimum else previous + face_areas[axis] * value
                )
    return entry_count
