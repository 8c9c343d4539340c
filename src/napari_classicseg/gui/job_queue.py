"""Runs the background jobs of a dock, and delivers their results on the GUI thread."""

import gc
import logging
import operator
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from numba.core import event
from psygnal import EmitLoopError
from qtpy.QtCore import QObject, QTimer, Signal

from ..core.errors import InputError
from ..core.progress import check_cancelled, use_progress_callback
from ..workspace.preview_jobs import Job, Publish

#: A job as a generator. It runs on a worker thread, and the GUI thread calls what it yields.
GuiCallbacks = Iterator[Callable[[], object]]
#: A replaced job may run this long to publish its first result, so the preview follows a drag.
FIRST_RESULT_TIMEOUT_SECONDS = 0.12
POLL_INTERVAL_MILLISECONDS = 4


class JobCancelled(BaseException):
    """Unwinds a cancelled job. It is no `Exception`, so that no handler reports it as a failure."""


class _CompilationListener(event.Listener):
    """Disables garbage collection while numba compiles.

    A compilation triggers many collections, each of which would stall the GUI thread.
    """

    active_count = 0  #: The number of compilations in progress. They can be nested.
    _was_gc_enabled = False

    def on_start(self, _event: object) -> None:
        if not self.active_count:
            self._was_gc_enabled = gc.isenabled()
            gc.disable()
        self.active_count += 1

    def on_end(self, _event: object) -> None:
        self.active_count -= 1
        if not self.active_count and self._was_gc_enabled:
            gc.enable()


compilation_listener = _CompilationListener()
event.register("numba:compile", compilation_listener)


def describe_error(error: Exception) -> str:
    """Return a user-facing message for `error`, and log the traceback of an unexpected one."""
    if isinstance(error, EmitLoopError) and isinstance(error.__cause__, Exception):
        return describe_error(error.__cause__)  # psygnal wraps the exception of a slot.
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough free memory. Close other images, or crop this one."
    logging.getLogger(__name__).error("A job failed.", exc_info=error)
    return f"This is a fault of the plugin ({error!r}). Please report it, with napari's log."


@dataclass
class _Task:
    """The state of one job, which the worker thread and the GUI thread both access."""

    callbacks: deque[Callable[[], object]] = field(default_factory=deque)  #: Not yet called.
    future: Future[None] | None = None
    start_time: float | None = None  #: From `time.perf_counter`; None while the job is queued.
    has_published: bool = False
    is_replaced: bool = False
    is_cancelled: bool = False
    progress_fraction: float = 0.0

    def report_progress(self, completed_count: int, total_count: int) -> None:
        """Record the progress, and raise `JobCancelled` if the job must stop."""
        self.progress_fraction = completed_count / total_count
        elapsed_seconds = time.perf_counter() - (self.start_time or 0)
        is_interruptible = self.has_published or elapsed_seconds > FIRST_RESULT_TIMEOUT_SECONDS
        if self.is_cancelled or (self.is_replaced and is_interruptible):
            raise JobCancelled


class JobQueue(QObject):
    """A `JobRunner` with one worker thread.

    The GUI thread polls for the results, so that no other thread accesses a Qt object.
    """

    failed = Signal(str)  #: Carries the error message of a `GuiCallbacks` job.
    progress_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="dock")
        self._tasks: list[_Task] = []
        self._poll_timer = QTimer(self, interval=POLL_INTERVAL_MILLISECONDS)
        self._poll_timer.timeout.connect(self._poll_tasks)
        self._scheduled_callback: Callable[[], object] | None = None
        self._schedule_timer = QTimer(self, singleShot=True, interval=0)
        self._schedule_timer.timeout.connect(self._call_scheduled_callback)

    @property
    def is_busy(self) -> bool:
        return any(not task.is_cancelled for task in self._tasks)

    @property
    def progress_fraction(self) -> float:
        """The progress of the newest job, from 0 to 1."""
        return self._tasks[-1].progress_fraction if self._tasks else 0.0

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Call `callback` from the event loop. It replaces a callback that is still pending."""
        self._scheduled_callback = callback
        self._schedule_timer.start()

    def replace_jobs(self, callbacks: GuiCallbacks) -> None:
        self.replace(self._create_callback_job(callbacks))

    def enqueue_job(self, callbacks: GuiCallbacks) -> None:
        self.enqueue(self._create_callback_job(callbacks))

    def replace[ResultT](self, job: Job[ResultT]) -> None:
        """Run `job` instead of all earlier jobs.

        Queued jobs are cancelled. A running job stops after its first result, or after
        `FIRST_RESULT_TIMEOUT_SECONDS`.
        """
        for task in self._tasks:
            task.is_replaced = True
            if task.start_time is None:
                task.is_cancelled = True
        self.enqueue(job)

    def enqueue[ResultT](self, job: Job[ResultT]) -> None:
        """Run `job` after the earlier jobs, without replacing them."""
        task = _Task()
        task.future = self._executor.submit(self._execute_job, job, task)
        self._tasks.append(task)
        self._poll_timer.start()
        self.progress_changed.emit()

    def cancel(self) -> None:
        """Stop all jobs and discard their pending callbacks."""
        for task in self._tasks:
            task.is_cancelled = True

    def close(self) -> None:
        """Cancel all jobs and shut the worker thread down without waiting for it."""
        self.cancel()
        self._scheduled_callback = None
        self._executor.shutdown(wait=False)

    def _call_scheduled_callback(self) -> None:
        callback = self._scheduled_callback
        self._scheduled_callback = None
        if callback is not None:
            callback()

    def _create_callback_job(self, callbacks: GuiCallbacks) -> Job[Callable[[], object]]:
        def publish_callbacks(publish: Publish[Callable[[], object]]) -> None:
            for callback in callbacks:
                publish(callback)

        return Job(publish_callbacks, operator.call, self._emit_failure)

    def _emit_failure(self, error: Exception) -> None:
        self.failed.emit(describe_error(error))

    def _execute_job[ResultT](self, job: Job[ResultT], task: _Task) -> None:
        """Run `job` on the worker thread, and queue the calls of its handlers in `task`."""

        def publish(result: ResultT) -> None:
            task.callbacks.append(partial(job.on_result, result))
            task.has_published = True
            check_cancelled()

        def report_error(error: Exception) -> None:
            if not task.is_replaced:
                job.on_error(error)

        task.start_time = time.perf_counter()
        try:
            with use_progress_callback(task.report_progress):
                job.run(publish)
        except JobCancelled:
            pass
        except Exception as error:
            task.callbacks.append(partial(report_error, error))

    def _poll_tasks(self) -> None:
        """Drop finished tasks and call at most one callback, so that Qt can repaint in between."""
        while self._tasks:
            task = self._tasks[0]
            # Read before the callbacks, so that one that the job appends last is not lost.
            is_finished = task.future is not None and task.future.done()
            if task.callbacks and not task.is_cancelled:
                callback = task.callbacks.popleft()
                callback()
                break
            if not is_finished:
                break
            self._tasks.pop(0)
        if not self._tasks:
            self._poll_timer.stop()
        self.progress_changed.emit()
