"""Parallel maps on the package's single thread pool.

The mapped functions should release the GIL, as kernels and most numpy operations do.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache

import numba
import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike

from . import tiling
from .progress import check_cancelled, track_progress

#: numba's own thread count ignores the CPU quota of a container or a cluster job.
THREAD_COUNT: int = min(vars(numba.config)["NUMBA_NUM_THREADS"], CPU_COUNT)
#: True while this thread runs an item of `map_parallel`, which already occupies all cores.
_is_in_parallel_map = ContextVar("is_in_parallel_map", default=False)


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREAD_COUNT, "classicseg")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for all `items`, in order, checking for cancellation between items.

    The calling thread processes items too, because a thread that only waits competes for the GIL
    at each result. A nested call runs serially. An exception is raised once all threads stop.
    """
    if len(items) <= 1 or _is_in_parallel_map.get():
        check_cancelled()
        return [function(item) for item in items]
    pending = deque(enumerate(items))
    results: dict[int, R] = {}

    def process_pending(iterations: Iterable[object]) -> None:
        """Process one pending item for each element of `iterations`, until none is left."""
        token = _is_in_parallel_map.set(True)
        try:
            for _ in iterations:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            pending.clear()  # After an exception, this stops the other threads too.
            _is_in_parallel_map.reset(token)

    worker_count = min(THREAD_COUNT, len(items)) - 1
    futures = [_get_thread_pool().submit(process_pending, items) for _ in range(worker_count)]
    try:
        process_pending(track_progress(items, fraction=0.15))
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()  # Raises the worker's exception, if there was one.
    return [results[index] for index in range(len(items))]


def map_slices[R](
    function: Callable[[slice], R], length: int, max_length: int = 1 << 20
) -> list[R]:
    """Apply `function` in parallel to slices of `range(length)` with at most `max_length`."""
    return map_parallel(function, tiling.split_range(length, max_length))


def map_ranges[R](function: Callable[[int, int], R], length: int, max_length: int) -> list[R]:
    """Like `map_slices`, but call `function(start, stop)`, which suits a kernel."""
    return map_slices(lambda bounds: function(bounds.start, bounds.stop), length, max_length)


def map_bands(
    function: Callable[[tuple[slice, ...]], np.ndarray],
    shape_zyx: Sequence[int],
    halo: Sequence[int],
    dtype: DTypeLike,
) -> np.ndarray:
    """Assemble an array of `shape_zyx` from `function(window)` on bands that overlap by `halo`.

    Bands fit in the cache, bound the temporary memory, and let serial code use every core.
    A window can have fewer than three slices, and can extend past the end of the array.
    """
    axis, band_count = tiling.choose_bands(shape_zyx, halo)
    if band_count < 2:
        check_cancelled()
        return function((slice(None),) * 3).astype(dtype, copy=False)
    result = np.empty(shape_zyx, dtype)
    leading_axes = (slice(None),) * axis

    def fill_band(band: slice) -> None:
        start = max(band.start - halo[axis], 0)
        values = function((*leading_axes, slice(start, band.stop + halo[axis])))
        result[*leading_axes, band] = values[*leading_axes, band.start - start : band.stop - start]

    map_slices(fill_band, shape_zyx[axis], -(-shape_zyx[axis] // band_count))
    return result


def map_tiles(
    function: Callable[[tuple[slice, ...]], np.ndarray],
    result: np.ndarray,
    tile_shape: Sequence[int],
    halo: Sequence[int] = (0, 0, 0),
) -> np.ndarray:
    """Fill the last three axes of `result` with `function(window)` for each tile, and return it.

    Each window includes `halo`. Unlike `map_bands`, this splits every axis, so it suits functions
    that need much memory for each pixel.
    """
    shape_zyx = result.shape[-3:]

    def fill_tile(window: tuple[slice, ...]) -> None:
        outer, inner = tiling.add_halo(window, halo, shape_zyx)
        result[tiling.index_last_axes(window)] = function(outer)[tiling.index_last_axes(inner)]

    map_parallel(fill_tile, tiling.split_into_tiles(shape_zyx, tile_shape))
    return result
