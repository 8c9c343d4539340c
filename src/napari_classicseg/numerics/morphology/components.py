"""Connected components and hysteresis, in memory or joined across chunks.

Labeling is run-based: a *run* is a maximal sequence of equal nonzero labels along x. A row index
is `z * height + y`.
"""

import numpy as np

from ...core.arrays import Array, as_read_only, is_lazy, sum_arrays
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_slices
from .flood_fill import RangeMask, fill_from_seeds
from .neighborhoods import create_border_mask, get_neighbor_row_offsets

# The pixel classes of `apply_hysteresis`. All other pixels are 0.
WEAK = 1
STRONG = 2
# The columns of the table of runs: the range of x, and the parent in a union-find forest.
START = 0
STOP = 1
PARENT = 2


def label_components(
    labels: Array, connectivity: int = 1, use_smallest_dtype: bool = False
) -> Array:
    """Number the connected components of equal nonzero `labels` from 1, in raster order.

    The result is int32, unless `use_smallest_dtype`. A lazy input gives a lazy result, which always
    has the smallest dtype.
    """
    if is_lazy(labels):
        from .chunked_components import label_chunks

        return label_chunks(label_components, labels, connectivity)
    _, height, width = labels.shape
    rows = as_read_only(labels.view(np.uint8) if labels.dtype == bool else labels)
    rows = rows.reshape(-1, width)
    rows_per_task = (1 << 18) // width
    row_starts, runs, run_labels = _encode_runs(rows, rows_per_task)
    count = _join_runs(run_labels, height, get_neighbor_row_offsets(connectivity), row_starts, runs)
    components = np.zeros(rows.shape, np.min_scalar_type(count) if use_smallest_dtype else np.int32)

    def paint_slice(bounds: slice) -> None:
        _paint_runs(runs, row_starts[bounds.start :], components[bounds])

    map_slices(paint_slice, len(rows), rows_per_task)
    return components.reshape(labels.shape)


def _encode_runs(rows: np.ndarray, rows_per_task: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the index of each row's first run, the table of runs, and the label of each run."""
    row_count, width = rows.shape
    counts = np.zeros(row_count + 1, np.int64)
    map_slices(
        lambda bounds: _count_runs(rows[bounds], counts[1:][bounds]), row_count, rows_per_task
    )
    row_starts = counts.cumsum()
    runs = np.empty((row_starts[-1] + 1, 3), np.int32)
    run_labels = np.empty(len(runs), np.int64)

    def encode_slice(bounds: slice) -> None:
        boundaries = np.zeros(width + 2, np.int32)
        change_words = np.zeros(width // 8 + 1, np.uint64)
        is_change = change_words.view(np.uint8)
        _find_runs(
            rows[bounds], row_starts[bounds], runs, run_labels, boundaries, is_change, change_words
        )

    map_slices(encode_slice, row_count, rows_per_task)
    return row_starts, runs, run_labels


def apply_hysteresis(classes: Array, connectivity: int) -> Array:
    """Return the mask of the `WEAK` and `STRONG` pixels that are connected to a `STRONG` one."""
    if is_lazy(classes):
        from .chunked_components import select_marked_components

        return select_marked_components(
            label_components, classes > 0, classes == STRONG, connectivity
        )
    return fill_from_seeds(
        RangeMask(classes, WEAK, STRONG), RangeMask(classes, STRONG, STRONG), connectivity
    )


def renumber_labels(labels: np.ndarray, is_retained: np.ndarray | None = None) -> np.ndarray:
    """Return int32 labels 1..n in the same order, without gaps.

    `is_retained` is indexed by label, and the other labels become 0. By default, all labels that
    occur are retained.
    """
    if is_retained is not None:
        is_retained = is_retained.copy()
    elif labels.max() > max(labels.size, 1 << 16):  # The labels are too sparse for a lookup table.
        return np.searchsorted(np.union1d(labels, labels.dtype.type(0)), labels).astype(np.int32)
    else:
        is_retained = count_label_sizes(labels) > 0
    is_retained[0] = False
    return apply_lookup_table(np.cumsum(is_retained, dtype=np.int32) * is_retained, labels)


def count_label_sizes(labels: np.ndarray) -> np.ndarray:
    """Return the pixel count of each label from 0 to `labels.max()`."""
    flat_labels = as_read_only(labels).reshape(-1)
    label_count = int(labels.max()) + 1
    partial_sizes = map_slices(
        lambda bounds: _count_labels(flat_labels[bounds], label_count),
        flat_labels.size,
        max(8 * label_count, 1 << 21),
    )
    return sum_arrays(partial_sizes)


def apply_lookup_table(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `table[labels]`, on all cores and without a 64-bit copy of all `labels`.

    A label beyond the end of `table` gets its last entry.
    """
    flat_labels = labels.reshape(-1)
    result = np.empty((flat_labels.size, *table.shape[1:]), table.dtype)

    def fill_slice(bounds: slice) -> None:
        table.take(flat_labels[bounds].astype(np.intp), axis=0, out=result[bounds], mode="clip")

    map_slices(fill_slice, flat_labels.size, 1 << 17)
    return result.reshape(*labels.shape, *table.shape[1:])


def find_small_holes(
    mask: np.ndarray, max_size: float = np.inf, by_plane: bool = False
) -> np.ndarray:
    """Return the background components of at most `max_size` pixels that do not touch the border.

    If `by_plane`, each z plane is treated as a separate 2-D image.
    """
    if by_plane:
        is_border = np.broadcast_to(create_border_mask((1, *mask.shape[1:])), mask.shape)
        # Concatenated along y, the planes touch only on their borders, which are no holes.
        background = (~mask).reshape(1, -1, mask.shape[2])
    else:
        is_border = create_border_mask(mask.shape)
        background = ~mask
    components = label_components(background).reshape(mask.shape)
    if np.isinf(max_size):
        is_hole = np.ones(components.max() + 1, bool)
    else:
        is_hole = count_label_sizes(components) <= max_size
    is_hole[components[is_border]] = False
    is_hole[0] = False
    return apply_lookup_table(is_hole, components) if is_hole.any() else np.zeros(mask.shape, bool)


def select_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest face-connected component of `mask`. An empty mask is returned as it is."""
    components = label_components(mask)
    if not components.any():
        return mask
    return components == 1 + np.argmax(count_label_sizes(components)[1:])


@kernel
def _count_labels(labels: np.ndarray, label_count: int) -> np.ndarray:
    """Compute `np.bincount` run by run. Incrementing one counter repeatedly stalls on its store."""
    sizes = np.zeros(label_count, np.int64)
    start = 0
    for stop in range(1, len(labels)):
        if labels[stop] != labels[stop - 1]:
            sizes[labels[start]] += stop - start
            start = stop
    sizes[labels[start]] += len(labels) - start
    return sizes


@kernel
def _count_runs(rows: np.ndarray, counts: np.ndarray) -> None:
    """Write the number of runs in each row to `counts`."""
    for i in range(len(rows)):
        row = rows[i]
        successors = rows[i, 1:]
        count = np.int32(row[0] != 0)
        for x in range(len(successors)):
            count += np.int32((successors[x] != row[x]) & (successors[x] != 0))
        counts[i] = count


@kernel
def _find_runs(
    rows: np.ndarray,
    row_starts: np.ndarray,
    runs: np.ndarray,
    run_labels: np.ndarray,
    boundaries: np.ndarray,
    is_change: np.ndarray,
    change_words: np.ndarray,
) -> None:
    """Write the runs of `rows` to `runs` and `run_labels`, each as its own parent.

    The last three arguments are zeroed buffers. `change_words` is `is_change` viewed as uint64.
    """
    for i in range(len(rows)):
        row = rows[i]
        successors = rows[i, 1:]
        count = np.uint32(1)
        for x in range(len(successors)):
            is_change[x] = successors[x] != row[x]
        for word in range(len(change_words)):
            if change_words[word]:  # Most pixels are inside long runs, and are skipped 8 at a time.
                for x in range(8 * word, 8 * word + 8):
                    boundaries[count] = x + 1
                    count += np.uint32(is_change[np.uint32(x)])
        boundaries[count] = len(row)
        run = row_starts[i]
        for k in range(count):
            if row[boundaries[k]]:
                runs[run, START] = boundaries[k]
                runs[run, STOP] = boundaries[k + 1]
                runs[run, PARENT] = run
                run_labels[run] = row[boundaries[k]]
                run += 1


@inline_kernel
def _find_root(runs: np.ndarray, run: int) -> int:
    """Return the root of `run` in the union-find forest, with path halving."""
    while runs[run, PARENT] != run:
        runs[run, PARENT] = runs[runs[run, PARENT], PARENT]
        run = runs[run, PARENT]
    return run


@kernel
def _join_runs(
    run_labels: np.ndarray,
    height: int,
    row_offsets: np.ndarray,
    row_starts: np.ndarray,
    runs: np.ndarray,
) -> int:
    """Unite adjacent runs of equal label, and replace each `PARENT` by the component's number.

    `row_offsets` comes from `get_neighbor_row_offsets`. Return the number of components.
    """
    for row in range(len(row_starts) - 1):
        for k in range(len(row_offsets)):
            other_row = row + row_offsets[k, 0] * height + row_offsets[k, 1]
            x_radius = row_offsets[k, 2]
            if not (0 <= other_row < row and 0 <= row % height + row_offsets[k, 1] < height):
                continue
            first_candidate = row_starts[other_row]
            for run in range(row_starts[row], row_starts[row + 1]):
                while (
                    first_candidate < row_starts[other_row + 1]
                    and runs[first_candidate, STOP] + x_radius <= runs[run, START]
                ):
                    first_candidate += 1
                for other_run in range(first_candidate, row_starts[other_row + 1]):
                    if runs[other_run, START] - x_radius >= runs[run, STOP]:
                        break
                    if run_labels[run] == run_labels[other_run]:
                        root = _find_root(runs, run)
                        other_root = _find_root(runs, other_run)
                        runs[max(root, other_root), PARENT] = min(root, other_root)
    count = 0
    for run in range(row_starts[-1]):  # A parent precedes its children, so it is numbered first.
        count += runs[run, PARENT] == run
        runs[run, PARENT] = count if runs[run, PARENT] == run else runs[runs[run, PARENT], PARENT]
    return count


@kernel
def _paint_runs(runs: np.ndarray, row_starts: np.ndarray, components: np.ndarray) -> None:
    """Write the component number of each run, left by `_join_runs`, to its pixels."""
    for i in range(len(components)):
        for run in range(row_starts[i], row_starts[i + 1]):
            for x in range(np.uint32(runs[run, START]), np.uint32(runs[run, STOP])):
                components[i, x] = runs[run, PARENT]
