"""The array types of the package, and helpers that need no `Image`."""

from collections.abc import Iterable
from functools import reduce
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

#: A numpy array, or a dask array that is used through the numpy interface.
#: Narrow it with `is_lazy` before using an attribute that only dask has.
Array = np.ndarray
#: One slice for each axis.
Window = tuple[slice, ...]
#: Added to values before they are truncated to integer levels. Integer images often fall exactly
#: on a level or halfway between two, where a rounding error would decide the result. They almost
#: never fall on this fraction.
ROUNDING_OFFSET = 0.37

if TYPE_CHECKING:
    import dask.array as da

    class LazyArray(np.ndarray, da.Array):  # type: ignore[misc]
        """For the type checker only: a dask array that is accepted wherever an `Array` is."""


def is_lazy(array: object) -> TypeGuard[LazyArray]:
    """Return whether `array` is read chunk by chunk, like a dask or zarr array.

    Input validation wraps every such array in dask, which is why the type narrows to dask's.
    """
    return hasattr(array, "chunks")


def as_read_only(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a read-only, C-contiguous view of `array`, copying only if necessary.

    With one memory layout, numba compiles only one signature of a kernel for each dtype.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def sum_arrays(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return the elementwise sum of `arrays`, added in order so that rounding is reproducible."""
    return reduce(np.add, arrays)
