"""Chunk-by-chunk processing of dask arrays with the axes (z, y, x, channel)."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback
from numpy.typing import DTypeLike

from .arrays import Array
from .progress import check_cancelled

if TYPE_CHECKING:
    from .arrays import LazyArray

#: Large enough to amortize dask's overhead, and small enough to process many chunks at once.
CHUNK_PIXEL_COUNT = 1 << 23
MAX_UNMERGED_CHUNK_COUNT = 256


def compute_cancellable(*collections: object) -> tuple[Any, ...]:
    """Call `dask.compute`. With a local scheduler, check for cancellation before each task."""
    hooks = Callback(pretask=lambda *_: check_cancelled())
    return dask.compute(*collections, callbacks=[hooks._callback])


def as_dask(array: object) -> LazyArray:
    """Wrap `array` in a dask array, keeping its chunk shape if it has one."""
    if isinstance(array, da.Array):
        return array  # type: ignore[return-value]
    return da.from_array(array, getattr(array, "chunks", "auto"))


def rechunk_for_processing(data: LazyArray) -> LazyArray:
    """Give each chunk all channels. Resize the chunks if they are too many or too large."""
    if (
        data.npartitions <= MAX_UNMERGED_CHUNK_COUNT
        and np.prod(data.chunksize[:3]) <= 4 * CHUNK_PIXEL_COUNT
    ):
        return data.rechunk({3: -1})
    max_chunk_bytes = CHUNK_PIXEL_COUNT * data.dtype.itemsize * data.shape[3]
    return data.rechunk(("auto", "auto", "auto", -1), block_size_limit=max_chunk_bytes)


def _align_mask_chunks(data: LazyArray, valid: Array | None) -> list[LazyArray]:
    """Return `data` and, if given, `valid` with the same spatial chunks and a channel axis."""
    if valid is None:
        return [data]
    return [data, as_dask(valid).rechunk(data.chunks[:3])[..., None]]


def map_chunks(
    function: Callable[..., np.ndarray],
    data: LazyArray,
    valid: Array | None,
    dtype: DTypeLike,
    halo: Sequence[int],
) -> Array:
    """Lazily apply `function` to chunks that overlap by `halo` pixels along z, y and x.

    `function` receives a chunk of `data` and, if `valid` is given, a chunk of the mask. Both have
    four axes. It returns an array with the chunk's (z, y, x) shape.
    """

    def process_chunk(*chunks: np.ndarray) -> np.ndarray:
        return function(*chunks).astype(dtype, copy=False)[..., None]

    depths = dict.fromkeys(range(4), 0)
    for axis in range(3):
        if data.numblocks[axis] > 1:
            depths[axis] = min(int(halo[axis]), data.shape[axis])
    has_overlap = any(depths.values())

    arrays = _align_mask_chunks(data, valid)
    if has_overlap:
        arrays = [da.overlap.overlap(array, depths, "none") for array in arrays]
    result_chunks = (*arrays[0].chunks[:3], (1,))
    meta = np.empty((0, 0, 0, 0), dtype)
    result = da.map_blocks(process_chunk, *arrays, chunks=result_chunks, meta=meta)
    if has_overlap:
        result = da.overlap.trim_internal(result, depths, "none")
    return result[..., 0]


def summarize_chunks[R](
    summarize: Callable[..., R], data: LazyArray, valid: Array | None
) -> list[R]:
    """Compute `summarize` for each chunk. It receives the same arguments as in `map_chunks`."""
    arrays = _align_mask_chunks(data, valid)
    delayed_chunks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
    create_task = dask.delayed(summarize, pure=False)
    tasks = [create_task(*chunks) for chunks in zip(*delayed_chunks, strict=True)]
    return list(compute_cancellable(*tasks))
