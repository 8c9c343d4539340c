"""The decorators that compile kernels with numba.

Kernels release the GIL, and `parallel.py` runs them on its thread pool. They are never compiled
with `parallel=True`: under numba's workqueue layer, a second parallel kernel, such as one of
napari's, aborts the process.

A kernel calls only kernels of its own file, because numba's cache detects no change in another.

In a hot loop, write `a[i] = max(a[i], b)`. The form `b if ... else a[i]` compiles to a masked
store, which is several times slower on AMD processors.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numba
from numba.core.dispatcher import Dispatcher

#: A compiled function. numba specializes it for each combination of argument types, so the
#: annotations of the Python source do not constrain its callers.
type Kernel = Callable[..., Any]
# The stub of `njit` does not declare the option `no_cfunc_wrapper`.
_njit: Callable[..., Callable[..., Dispatcher]] = numba.njit


def _create_jit_decorator(
    fastmath: set[str], inline: Literal["never", "always"] = "never"
) -> Callable[[Callable[..., object]], Kernel]:
    """Return a decorator that compiles a function at its first call and caches it on disk."""

    def compile_lazily(function: Callable[..., object]) -> Kernel:
        dispatcher = _njit(
            nogil=True,
            error_model="numpy",
            no_cfunc_wrapper=True,  # No C code calls a kernel, so skip compiling the wrapper.
            fastmath=fastmath,
            inline=inline,
        )(function)
        if not vars(numba.config)["DISABLE_JIT"]:  # Debuggers and coverage tools set this.
            # Without a writable cache directory, every process compiles again.
            with suppress(RuntimeError):
                dispatcher.enable_caching()
        return dispatcher

    return compile_lazily


#: The default decorator. It permits fused multiply-adds, but no reordering of operations.
kernel = _create_jit_decorator({"contract"})
#: For helpers in hot loops, where a call would update the reference counts of array arguments.
inline_kernel = _create_jit_decorator({"contract"}, inline="always")
#: Reorders sums so that they vectorize. Not for results that must be equal in any chunking.
summing_kernel = _create_jit_decorator({"contract", "reassoc", "nsz", "nnan"})
