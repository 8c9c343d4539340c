"""Assembly of an array from a file that is read one plane at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ...core.arrays import Array

#: Reads a crop of one plane, given the plane's index along the axes before y, rows and columns.
PlaneReader = Callable[[tuple[int, ...], slice, slice], np.ndarray]
#: Opens the file, and keeps it open for the duration of a `with` block.
PlaneReaderFactory = Callable[[], AbstractContextManager[PlaneReader]]
type _Bounds = Sequence[tuple[int, int]]  #: A (start, stop) pair for each axis.
_TILE_SIZE = 4096  #: The chunk length along y and x.


def assemble_planes(
    open_reader: PlaneReaderFactory,
    axes: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    max_in_memory_bytes: int,
) -> Array:
    """Return a numpy array of all planes, or a dask array if it exceeds `max_in_memory_bytes`.

    `open_reader` must be picklable, so that other processes can read chunks.
    """
    y_axis = axes.index("y")
    dtype = np.dtype(dtype)
    if math.prod(shape) * dtype.itemsize <= max_in_memory_bytes:
        return _read_block(open_reader, y_axis, dtype, [(0, length) for length in shape])
    import dask.array as da

    sample_axis = y_axis + 2  # Any axis after x holds color samples, and is not chunked.
    sample_shape = shape[sample_axis:]
    # A header that overstates the plane size must fail now, and not during a computation.
    first_pixel = [(0, 1)] * sample_axis + [(0, length) for length in sample_shape]
    _read_block(open_reader, y_axis, dtype, first_pixel)
    chunk_lengths = {"y": _TILE_SIZE, "x": _TILE_SIZE, "z": "auto"}
    chunk_shape = [chunk_lengths.get(axis_code, 1) for axis_code in axes[:sample_axis]]
    return da.map_blocks(
        partial(_read_chunk, open_reader, y_axis, dtype),
        chunks=da.core.normalize_chunks((*chunk_shape, *sample_shape), shape, dtype=dtype),
        meta=np.empty((0,) * len(shape), dtype),
    )


def _read_chunk(
    open_reader: PlaneReaderFactory,
    y_axis: int,
    dtype: np.dtype,
    block_info: dict[None, dict[str, _Bounds]] | None = None,
) -> np.ndarray:
    """The task for one chunk. Dask passes the chunk's bounds in `block_info`."""
    assert block_info is not None
    return _read_block(open_reader, y_axis, dtype, block_info[None]["array-location"])


def _read_block(
    open_reader: PlaneReaderFactory, y_axis: int, dtype: np.dtype, bounds: _Bounds
) -> np.ndarray:
    starts, stops = np.transpose(bounds)
    block = np.empty(stops - starts, dtype)
    rows = slice(*bounds[y_axis])
    columns = slice(*bounds[y_axis + 1])
    with open_reader() as read_plane:
        for block_index in np.ndindex(block.shape[:y_axis]):
            file_index = tuple((starts[:y_axis] + block_index).tolist())
            block[block_index] = read_plane(file_index, rows, columns)
    return block
