"""The state machine that keeps the preview of a workspace's selected step up to date."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from ..core.method_call import MethodCall
from ..pipeline.calibration import ScanLoader
from . import preview_jobs
from .active_image import ActiveImage
from .evaluation import Evaluation
from .preview_events import (
    ChartReady,
    InterimResultReady,
    JobResult,
    LabelsReady,
    MapsReady,
    PreviewEvents,
    RangesReady,
    StepSummaryReady,
    SummaryReady,
    TablesReady,
)
from .preview_jobs import (
    ChannelReady,
    ChannelRequest,
    DiagnosticsOptions,
    Job,
    JobRunner,
    LabelRenderer,
    PreviewRequest,
    Publish,
)
from .preview_state import PreviewState, is_valid_transition
from .workspace import Workspace

NO_IMAGE_HINT = "Open an image to start. File > Open Sample has some."

#: What an export yields. It is called on the controller's thread, for example to add a layer.
type ExportCallback = Callable[[], object]


class ViewPosition(NamedTuple):
    """The part of the viewer's state on which the labels depend."""

    frame_index: int = 0
    border_axes: Sequence[int] = ()  #: The axes across which region borders are drawn, if any.


class PreviewView(Protocol):
    """What the controller reads from a dock when it starts a job."""

    @property
    def render_labels(self) -> LabelRenderer: ...

    def sync_workspace(self) -> ViewPosition | None:
        """Apply pending changes of the image to the workspace. Return None without an image."""

    def get_options(self) -> DiagnosticsOptions: ...


class PreviewController:
    """Starts a job after any number of changes, and emits its results through `events`.

    A change replaces the job of `preview_runner`. The jobs of `export_runner` run to completion.
    A result is stale unless it belongs to the current request.
    """

    def __init__(
        self,
        workspace: Workspace,
        view: PreviewView,
        events: PreviewEvents,
        preview_runner: JobRunner,
        export_runner: JobRunner,
    ) -> None:
        self.events = events
        self.state = PreviewState.BLOCKED
        self.displayed_result: LabelsReady | None = None  #: Set only in the state READY.
        #: Returns the study's other images. Channels are estimated only if it is set.
        self.get_sibling_loaders: Callable[[], Iterable[ScanLoader]] | None = None
        self._workspace = workspace
        self._view = view
        self._preview_runner = preview_runner
        self._export_runner = export_runner
        self._request: PreviewRequest | ChannelRequest | None = None
        self._interim_fit: MethodCall | None = None  #: The latest of the current request.
        self._is_active = True
        self._is_run_requested = False  #: The next preview job computes even a slow step.
        self._image_with_identical_channels: ActiveImage | None = None
        for signal in workspace.events.signals.values():
            signal.connect(self.invalidate, priority=1)  # Before any widget reads the result.

    # Commands

    def invalidate(self) -> None:
        """Mark all results as stale, and schedule a job. A running job is not interrupted yet."""
        if self._is_active:
            self._preview_runner.call_soon(self._start_scheduled_job)
        self._set_state(PreviewState.SCHEDULED if self._is_active else PreviewState.SUSPENDED)

    def reset_preview(self) -> None:
        """Like `invalidate`, but also discard the labels of a running job."""
        self._preview_runner.cancel()
        self.invalidate()

    def request_run(self) -> None:
        """Schedule a job that computes the steps even if they are too slow for a preview."""
        self._is_run_requested = True
        self.invalidate()

    def refresh_diagnostics(self) -> None:
        """Update the chart, maps and tables of the displayed result for the view's options."""
        if self.state is PreviewState.READY:
            assert isinstance(self._request, PreviewRequest)
            self._request = replace(
                self._request, options=self._view.get_options(), is_forced=False
            )
            self._submit_preview_job(preview_jobs.run_diagnostics, self._request)

    def begin_drag(self) -> None:
        """Leave the preview layer to the plot, until the release changes the workspace."""
        self._preview_runner.cancel()
        self._set_state(PreviewState.DRAGGING)

    def cancel(self) -> None:
        """Stop all jobs. An interrupted training keeps its latest interim fit."""
        self._preview_runner.cancel()
        self._export_runner.cancel()
        self._is_run_requested = False
        fit = self._interim_fit
        if is_valid_transition(self.state, PreviewState.CANCELLED):
            self._set_state(PreviewState.CANCELLED)
        if fit is None:
            self.clear_stale_results()
        else:
            self._workspace.store_learned_fit(self._workspace.selected_name, fit)

    def clear_stale_results(self) -> None:
        if self.state is not PreviewState.READY:
            self.events.cleared.emit()

    def set_active(self, is_active: bool) -> None:
        """While inactive, no preview starts and no result is emitted. A running job finishes."""
        if is_active != self._is_active:
            self._is_active = is_active
            if is_active or self.state is PreviewState.SCHEDULED:
                self.invalidate()

    def close(self) -> None:
        """Stop all jobs, and make all subscribers release their results."""
        self._is_active = False
        self._export_runner.cancel()
        self.reset_preview()
        self.events.cleared.emit()

    def is_displayed(self, evaluation: Evaluation | None) -> bool:
        return self.displayed_result is not None and self.displayed_result.evaluation is evaluation

    def enqueue_export(self, create_job: Callable[[Evaluation], Iterable[ExportCallback]]) -> None:
        """Iterate over a job on a snapshot of the workspace. Later changes do not cancel it.

        If the result is not displayed yet, it is computed and emitted before the job starts.
        """
        request = None
        if self.displayed_result is not None:
            evaluation = self.displayed_result.evaluation
        else:
            self.reset_preview()
            try:
                request = self._create_request(self._view.sync_workspace(), is_forced=False)
            except Exception as error:
                self._fail(error)
            if request is None:
                return
            evaluation = request.evaluation
            self._set_state(PreviewState.COMPUTING, request)
        callbacks = create_job(evaluation)

        def run_export(publish: Publish[JobResult | ExportCallback]) -> None:
            if request is not None:
                publish(preview_jobs.compute_labels(request))
                preview_jobs.run_diagnostics(request, publish)
            for callback in callbacks:
                publish(callback)

        on_result = partial(self._on_export_result, request)
        on_error = partial(self._on_export_error, request)
        self._export_runner.enqueue(Job(run_export, on_result, on_error))

    # Transitions

    def _set_state(
        self,
        state: PreviewState,
        request: PreviewRequest | ChannelRequest | None = None,
        displayed_result: LabelsReady | None = None,
    ) -> None:
        """Enter `state`. The results of all requests other than `request` become stale."""
        previous_state = self.state
        assert is_valid_transition(previous_state, state), f"{previous_state} -> {state}"
        self.state = state
        self.displayed_result = displayed_result
        self._request = request
        self._interim_fit = None
        if state is not previous_state:
            self.events.state_changed.emit(previous_state, state)

    def _start_scheduled_job(self) -> None:
        if self.state is not PreviewState.SCHEDULED:
            return
        try:
            position = self._view.sync_workspace()
            channel_request = self._create_channel_request() if position else None
            if channel_request is None:
                self._start_preview(position)
            else:
                self._start_channel_estimation(channel_request)
        except Exception as error:
            self._is_run_requested = False
            self._fail(error)

    def _start_preview(self, position: ViewPosition | None) -> None:
        is_forced = self._is_run_requested
        self._is_run_requested = False
        request = self._create_request(position, is_forced)
        if request is None:
            return
        if is_forced or request.evaluation.can_preview():
            self._set_state(PreviewState.COMPUTING, request)
            self._submit_preview_job(preview_jobs.run_preview, request)
            return
        self._preview_runner.cancel()
        self._set_state(PreviewState.WAITING_FOR_RUN)
        self.events.run_required.emit()
        # The last result of a trainable method stays, to show where annotations are needed.
        if not request.evaluation.step.method_spec.learns:
            self.events.cleared.emit()

    def _create_request(
        self, position: ViewPosition | None, is_forced: bool
    ) -> PreviewRequest | None:
        """Return a snapshot of the inputs. If one is missing, enter BLOCKED and return None."""
        hint = NO_IMAGE_HINT if position is None else ""
        if position is not None and self._workspace.selected_name:
            evaluation = self._workspace.create_evaluation(position.frame_index)
            hint = evaluation.get_hint()
            if not hint:
                options = self._view.get_options()
                return PreviewRequest(
                    evaluation, self._view.render_labels, position.border_axes, options, is_forced
                )
        self._preview_runner.cancel()
        self._set_state(PreviewState.BLOCKED)
        self.events.input_missing.emit(hint)
        self.events.cleared.emit()
        return None

    def _fail(self, error: Exception) -> None:
        """Report `error`. If only the diagnostics have failed, the labels stay displayed."""
        if is_valid_transition(self.state, PreviewState.FAILED):
            self._preview_runner.cancel()
            self._set_state(PreviewState.FAILED)
            self.events.cleared.emit()
        self.events.failed.emit(error)

    # Channel estimation

    def _create_channel_request(self) -> ChannelRequest | None:
        """Return a request for the first step whose channel can be estimated, if there is one."""
        state = self._workspace.state
        image = self._workspace.source
        if self.get_sibling_loaders is None or image is None:
            return None
        if image.scan.channel_count == 1 or image is self._image_with_identical_channels:
            return None
        step = next(filter(preview_jobs.needs_channel_estimate, state.steps), None)
        if step is None:
            return None
        return ChannelRequest(step, state, image, self.get_sibling_loaders())

    def _start_channel_estimation(self, request: ChannelRequest) -> None:
        self._set_state(PreviewState.ESTIMATING_CHANNEL, request)
        run = partial(preview_jobs.run_channel_estimation, request)
        on_result = partial(self._on_channel_ready, request)
        self._preview_runner.replace(Job(run, on_result, partial(self._on_error, request)))

    def _on_channel_ready(self, request: ChannelRequest, result: ChannelReady) -> None:
        """Store the estimate unless the image or the steps have changed since the request."""
        workspace = self._workspace
        if workspace.source is not request.image or workspace.state is not request.state:
            return
        if result.channel is None:
            self._image_with_identical_channels = request.image
            self.invalidate()
        else:
            workspace.set_estimated_channel(str(request.step.name), result.channel)

    # Job results

    def _submit_preview_job(
        self, run: Callable[[PreviewRequest, Publish[JobResult]], None], request: PreviewRequest
    ) -> None:
        on_result = partial(self._on_result, request)
        on_error = partial(self._on_error, request)
        self._preview_runner.replace(Job(partial(run, request), on_result, on_error))

    def _on_result(self, request: PreviewRequest, result: JobResult) -> None:
        # Stale labels are drawn too, if they are of this image and newer ones are on their way.
        is_pending = self.state in (PreviewState.SCHEDULED, PreviewState.COMPUTING)
        should_draw = self._is_active and is_pending
        if should_draw and result.evaluation.source is self._workspace.source:
            if isinstance(result, LabelsReady):
                self.events.labels_ready.emit(result)
            elif isinstance(result, InterimResultReady):
                self.events.interim_result_ready.emit(result)
        if request is not self._request:
            return
        if isinstance(result, LabelsReady):
            self._accept_labels(request, result)
        elif isinstance(result, InterimResultReady):
            self._interim_fit = result.result.frozen
        elif self._is_active:
            self._emit_diagnostics(result)
        if _should_store_fits(result):
            self._workspace.store_slow_fits()

    def _accept_labels(self, request: PreviewRequest, labels: LabelsReady) -> None:
        self._set_state(PreviewState.READY, request, labels)
        if self._is_active:
            self.events.result_ready.emit(labels)
            if self._view.get_options() != request.options:
                self.refresh_diagnostics()

    def _emit_diagnostics(self, result: JobResult) -> None:
        signals = {
            ChartReady: self.events.chart_ready,
            RangesReady: self.events.ranges_ready,
            SummaryReady: self.events.summary_ready,
            MapsReady: self.events.maps_ready,
            StepSummaryReady: self.events.step_summary_ready,
            TablesReady: self.events.tables_ready,
        }
        signals[type(result)].emit(result)

    def _on_error(self, request: PreviewRequest | ChannelRequest, error: Exception) -> None:
        if request is self._request:
            self._fail(error)

    def _on_export_result(
        self, request: PreviewRequest | None, result: JobResult | ExportCallback
    ) -> None:
        if not isinstance(result, JobResult):
            result()
        elif request is not None and request is self._request:
            self._on_result(request, result)

    def _on_export_error(self, request: PreviewRequest | None, error: Exception) -> None:
        """Report `error` even if the request is stale, because nothing repeats an export."""
        if request is not None and request is self._request:
            self._fail(error)
        else:
            self.events.failed.emit(error)


def _should_store_fits(result: JobResult) -> bool:
    """Return whether `result` is the labels or the last step's summary.

    Storing a fit invalidates the job, so it must wait until the summaries have run all steps.
    """
    if isinstance(result, StepSummaryReady):
        return result.step_name == result.evaluation.state.names[-1]
    return isinstance(result, LabelsReady)
