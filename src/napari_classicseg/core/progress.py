"""Progress reporting and cancellation, without a callback parameter in every signature.

The callback of a run is stored in a context variable. Loops iterate through `track_progress`,
which calls it. The callback cancels the run by raising an exception.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

#: Called as `callback(done, total)`.
ProgressCallback = Callable[[int, int], object]
PROGRESS_TOTAL = 1000


@dataclass
class _ProgressState:
    callback: ProgressCallback
    completed_fraction: float = 0.0
    is_in_loop: bool = False  #: A `track_progress` loop is advancing `completed_fraction`.

    def report(self) -> None:
        self.callback(int(self.completed_fraction * PROGRESS_TOTAL), PROGRESS_TOTAL)


_progress_state: ContextVar[_ProgressState | None] = ContextVar("progress_state", default=None)
_preview_callback: ContextVar[Callable[..., object] | None] = ContextVar(
    "preview_callback", default=None
)


@contextmanager
def use_preview_callback(callback: Callable[..., object] | None) -> Iterator[None]:
    """Call `callback` with each `Segmentation` that the enclosed code gives to `emit_preview`."""
    token = _preview_callback.set(callback)
    try:
        yield
    finally:
        _preview_callback.reset(token)


def emit_preview(create_preview: Callable[[], object]) -> None:
    """Publish a partial `Segmentation`. Without a preview callback, it is not created."""
    callback = _preview_callback.get()
    if callback is not None:
        callback(create_preview())


@contextmanager
def use_progress_callback(callback: ProgressCallback | None) -> Iterator[None]:
    """Report the progress of the enclosed code to `callback`. None keeps the enclosing callback."""
    if callback is None:
        yield
        return
    token = _progress_state.set(_ProgressState(callback))
    try:
        check_cancelled()
        yield
        callback(PROGRESS_TOTAL, PROGRESS_TOTAL)
    finally:
        _progress_state.reset(token)


def check_cancelled() -> None:
    """Call the progress callback, which raises an exception if the run is cancelled."""
    state = _progress_state.get()
    if state is not None:
        state.report()


def track_progress[T](items: Collection[T], fraction: float = 0.25) -> Iterator[T]:
    """Yield `items` while the progress advances by `fraction` of what remains.

    A run does not know how many stages it has. Taking a fraction of the remainder keeps the
    progress from decreasing or from ending early. A nested loop only checks for cancellation.
    """
    state = _progress_state.get()
    if state is None or state.is_in_loop:
        for item in items:
            check_cancelled()
            yield item
        return
    increment = (1 - state.completed_fraction) * fraction / max(len(items), 1)
    state.is_in_loop = True
    try:
        for item in items:
            state.report()
            yield item
            state.completed_fraction += increment
    finally:
        state.is_in_loop = False
