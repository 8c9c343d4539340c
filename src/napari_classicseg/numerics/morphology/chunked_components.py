"""Connected components of a dask array: label each chunk, then join across the chunk faces.

A *fragment* is a connected component within one chunk. Fragments are indexed from 0 over all
chunks. Flat indices refer to the whole array.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import dask
import dask.array as da
import numpy as np

from ...core.arrays import Array
from ...core.chunks import as_dask, compute_cancellable
from ...core.result import get_label_dtype
from .fragment_links import merge_linked_fragments
from .neighborhoods import create_border_mask, get_neighbor_offsets

if TYPE_CHECKING:
    from ...core.arrays import LazyArray

#: Numbers the fragments of one chunk from 1 in raster order, given the connectivity.
ChunkLabeler = Callable[[np.ndarray, int], np.ndarray]
FACE_BATCH_SIZE = 1 << 20  # The face pixels that are matched at a time, which bounds the memory.


class _ChunkSummary(NamedTuple):
    """The fragments of one chunk, and the nonzero pixels on its faces."""

    first_indices: np.ndarray  #: The flat index of each fragment's first pixel.
    is_marked: np.ndarray  #: Whether each fragment contains a marker.
    face_indices: np.ndarray  #: The flat index of each face pixel.
    face_fragments: np.ndarray  #: The fragment of each face pixel, from 0 within the chunk.
    face_labels: np.ndarray  #: The input label of each face pixel.


class _Fragments(NamedTuple):
    """The fragments of all chunks."""

    counts: np.ndarray  #: The number of fragments in each chunk.
    components: np.ndarray  #: The component of each fragment, from 0.
    first_indices: np.ndarray
    is_marked: np.ndarray


def label_chunks(label_chunk: ChunkLabeler, labels: LazyArray, connectivity: int) -> Array:
    """Lazily return the same numbers that `label_chunk` gives for the whole array in memory."""
    fragments = _analyze_chunks(label_chunk, labels, labels, connectivity)
    component_count = fragments.components.max(initial=-1) + 1
    first_indices = np.full(component_count, np.iinfo(np.int64).max)
    np.minimum.at(first_indices, fragments.components, fragments.first_indices)
    ranks = np.argsort(np.argsort(first_indices)) + 1
    table = ranks[fragments.components].astype(get_label_dtype(component_count))
    return _relabel_chunks(label_chunk, labels, connectivity, fragments.counts, table)


def select_marked_components(
    label_chunk: ChunkLabeler, mask: Array, markers: Array, connectivity: int
) -> Array:
    """Lazily return the components of `mask` that contain a nonzero pixel of `markers`.

    Both are dask arrays with the same chunks.
    """
    lazy_mask = as_dask(mask)
    fragments = _analyze_chunks(label_chunk, lazy_mask, as_dask(markers), connectivity)
    table = np.isin(fragments.components, fragments.components[fragments.is_marked])
    return _relabel_chunks(label_chunk, lazy_mask, connectivity, fragments.counts, table)


def _analyze_chunks(
    label_chunk: ChunkLabeler, labels: LazyArray, markers: LazyArray, connectivity: int
) -> _Fragments:
    """Compute the fragments of all chunks, and group those that touch into components."""
    starts_by_axis = [np.cumsum([0, *lengths[:-1]]) for lengths in labels.chunks]
    task_arguments = zip(
        labels.to_delayed(optimize_graph=False).ravel(),
        markers.to_delayed(optimize_graph=False).ravel(),
        itertools.product(*starts_by_axis),
        strict=True,
    )
    create_task = dask.delayed(_summarize_chunk, pure=False)
    tasks = [
        create_task(label_chunk, *arguments, labels.shape, connectivity)
        for arguments in task_arguments
    ]
    summaries: Sequence[_ChunkSummary] = compute_cancellable(*tasks)
    counts = np.array([len(summary.first_indices) for summary in summaries])
    link_batches = _iter_links(summaries, np.cumsum(counts) - counts, labels.shape, connectivity)
    links = np.concatenate([np.empty((2, 0), int), *link_batches], axis=1)
    return _Fragments(
        counts=counts,
        components=merge_linked_fragments(links, int(counts.sum())),
        first_indices=np.concatenate([summary.first_indices for summary in summaries]),
        is_marked=np.concatenate([summary.is_marked for summary in summaries]),
    )


def _summarize_chunk(
    label_chunk: ChunkLabeler,
    labels: np.ndarray,
    markers: np.ndarray,
    origin: tuple[int, ...],
    full_shape: tuple[int, ...],
    connectivity: int,
) -> _ChunkSummary:
    """Label the chunk that starts at `origin` in an array of `full_shape`."""
    fragments = label_chunk(labels, connectivity).reshape(-1)

    def to_global_indices(indices: np.ndarray) -> np.ndarray:
        local = np.unravel_index(indices, labels.shape)
        coordinates = [values + start for values, start in zip(local, origin, strict=True)]
        return np.asarray(np.ravel_multi_index(coordinates, full_shape))

    # Fragments are numbered in raster order, so each starts where the running maximum rises.
    running_max = np.maximum.accumulate(fragments)
    fragment_numbers = np.arange(1, running_max[-1] + 1, dtype=running_max.dtype)
    first_indices = np.searchsorted(running_max, fragment_numbers)
    is_marked = np.zeros(len(first_indices) + 1, bool)
    is_marked[fragments[markers.reshape(-1) != 0]] = True
    is_flat_chunk_of_volume = min(labels.shape) == 1 < min(full_shape)
    is_face = create_border_mask(labels.shape) | is_flat_chunk_of_volume
    face_indices = np.flatnonzero(is_face & (labels != 0))
    return _ChunkSummary(
        first_indices=to_global_indices(first_indices),
        is_marked=is_marked[1:],
        face_indices=to_global_indices(face_indices),
        face_fragments=fragments[face_indices] - 1,
        face_labels=labels.reshape(-1)[face_indices],
    )


def _iter_links(
    summaries: Sequence[_ChunkSummary],
    first_fragments: np.ndarray,
    shape: tuple[int, ...],
    connectivity: int,
) -> Iterator[np.ndarray]:
    """Yield (2, n) arrays of fragments that have the same label and touch across a face.

    `first_fragments` is the global index of each chunk's first fragment.
    """
    indices = np.concatenate([summary.face_indices for summary in summaries])
    labels = np.concatenate([summary.face_labels for summary in summaries])
    fragments = np.concatenate([summary.face_fragments for summary in summaries])
    face_sizes = [len(summary.face_indices) for summary in summaries]
    fragments = fragments + np.repeat(first_fragments, face_sizes)
    order = np.argsort(indices)
    indices = indices[order]
    labels = labels[order]
    fragments = fragments[order]
    forward_offsets = [
        offset for offset in get_neighbor_offsets(connectivity, 3) if tuple(offset) > (0, 0, 0)
    ]
    batch_starts = range(0, len(indices), FACE_BATCH_SIZE)
    for start, offset in itertools.product(batch_starts, forward_offsets):
        sources = np.arange(start, min(start + FACE_BATCH_SIZE, len(indices)))
        neighbors = np.array(np.unravel_index(indices[sources], shape)) + offset[:, None]
        is_in_bounds = ((neighbors >= 0) & (shape > neighbors.T).T).all(0)
        sources = sources[is_in_bounds]
        neighbor_indices = np.ravel_multi_index(tuple(neighbors[:, is_in_bounds]), shape)
        targets = np.searchsorted(indices, neighbor_indices).clip(max=len(indices) - 1)
        is_link = (
            (indices[targets] == neighbor_indices)
            & (labels[targets] == labels[sources])
            & (fragments[targets] != fragments[sources])
        )
        yield np.unique([fragments[sources[is_link]], fragments[targets[is_link]]], axis=1)


def _relabel_chunks(
    label_chunk: ChunkLabeler,
    labels: LazyArray,
    connectivity: int,
    fragment_counts: np.ndarray,
    table: np.ndarray,
) -> Array:
    """Lazily label each chunk again, and replace each fragment by its entry in `table`."""
    chunk_tables = np.empty(len(fragment_counts), object)
    for index, entries in enumerate(np.split(table, np.cumsum(fragment_counts)[:-1])):
        chunk_tables[index] = np.insert(entries, 0, 0)
    lazy_tables = da.from_array(chunk_tables.reshape(labels.numblocks), chunks=1, name=False)

    def relabel_chunk(chunk: np.ndarray, boxed_table: np.ndarray) -> np.ndarray:
        return boxed_table.item()[label_chunk(chunk, connectivity)]

    meta = np.empty((0, 0, 0), table.dtype)
    return da.map_blocks(relabel_chunk, labels, lazy_tables, chunks=labels.chunks, meta=meta)
