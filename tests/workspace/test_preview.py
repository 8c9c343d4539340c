"""The preview controller, driven synchronously and without a window."""

from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers.phantoms import DISC, DISC_MASK

from napari_classicseg.core.errors import InputError
from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.core.progress import emit_preview
from napari_classicseg.core.result import Segmentation
from napari_classicseg.core.scan import Scan
from napari_classicseg.workspace import evaluation, preview_jobs
from napari_classicseg.workspace.active_image import ActiveImage
from napari_classicseg.workspace.preview import NO_IMAGE_HINT, PreviewController, ViewPosition
from napari_classicseg.workspace.preview_events import PreviewEvents
from napari_classicseg.workspace.preview_jobs import DiagnosticsOptions
from napari_classicseg.workspace.preview_state import PreviewState, is_valid_transition
from napari_classicseg.workspace.workspace import Workspace

DIAGNOSTICS_SIGNALS = ["chart_ready", "ranges_ready", "summary_ready", "maps_ready"]
RESULT_SIGNALS = ["labels_ready", "result_ready", *DIAGNOSTICS_SIGNALS]


class ManualRunner:
    """A `JobRunner` that runs each job at once, and delivers its results on request."""

    def __init__(self):
        self.job_count = 0
        self._scheduled_callback = None
        self._deliveries = deque()

    def call_soon(self, callback):
        self._scheduled_callback = callback

    def enqueue(self, job):
        """Run `job`, and queue the calls of its handlers."""
        self.job_count += 1
        try:
            job.run(lambda result: self._deliveries.append(partial(job.on_result, result)))
        except Exception as error:
            self._deliveries.append(partial(job.on_error, error))

    replace = enqueue  # The worst case: a replaced job still delivers everything.

    def cancel(self):
        self._deliveries.clear()

    def start_scheduled(self):
        callback = self._scheduled_callback
        self._scheduled_callback = None
        callback()

    def process_next_result(self):
        self._deliveries.popleft()()

    def run_until_idle(self):
        """Start scheduled jobs and process results until there are none."""
        while self._scheduled_callback or self._deliveries:
            if self._scheduled_callback:
                self.start_scheduled()
            else:
                self.process_next_result()


class FakeView:
    def __init__(self, workspace):
        self.options = DiagnosticsOptions()
        self.read_error = None
        self._workspace = workspace

    def render_labels(self, result, _method, _border_axes):
        return result.labels, 0.5

    def sync_workspace(self):
        if self.read_error:
            raise self.read_error
        return ViewPosition() if self._workspace.source else None

    def get_options(self):
        return self.options


class Harness:
    """A controller with a record of its signals."""

    def __init__(self, method="auto_threshold", data=DISC):
        self.workspace = Workspace()
        self.view = FakeView(self.workspace)
        self.runner = ManualRunner()
        self.export_runner = ManualRunner()
        events = PreviewEvents()
        self.controller = PreviewController(
            self.workspace, self.view, events, self.runner, self.export_runner
        )
        self.states = []
        self.emissions = []
        events.all.connect(self._record_emission)
        self.workspace.set_source(make_source(data))
        self.workspace.add_step(method)

    def _record_emission(self, emission):
        if emission.signal.name == "state_changed":
            self.states.append(emission.args[1])
        else:
            self.emissions.append((emission.signal.name, *emission.args))

    @property
    def signal_names(self):
        return [name for name, *_ in self.emissions]

    def get_payloads(self, signal_name):
        return [emission[1] for emission in self.emissions if emission[0] == signal_name]

    def set_level(self, level):
        self.workspace.change_step(MethodCall("threshold", {"level": level}))

    def finish_and_reset(self):
        self.runner.run_until_idle()
        self.states.clear()
        self.emissions.clear()


def make_source(data, name="a"):
    axes = "cyx" if data.ndim == 3 else "yx"
    return ActiveImage(Scan(data, axes), name, range(len(data) if data.ndim == 3 else 1), name)


def raise_input_error(*_arguments):
    raise InputError("Expected failure.")


@pytest.fixture
def harness():
    """A controller in the state SCHEDULED."""
    return Harness()


@pytest.fixture
def ready(harness):
    """A controller in the state READY, with an empty record."""
    harness.finish_and_reset()
    return harness


@pytest.fixture
def slow_steps(monkeypatch):
    limits = dict.fromkeys(evaluation.MAX_PREVIEW_PIXELS, 0)
    monkeypatch.setattr(evaluation, "MAX_PREVIEW_PIXELS", limits)


@pytest.fixture
def estimating(monkeypatch):
    """A controller that has started to estimate the channel of its step, which is 1."""
    monkeypatch.setattr(preview_jobs, "estimate_channel", lambda *_: 1)
    monkeypatch.setattr(evaluation.Evaluation, "can_preview", lambda *_: False)
    harness = Harness("nuclei", np.array([DISC, DISC[::-1]]))
    harness.controller.get_sibling_loaders = list
    harness.runner.start_scheduled()
    assert harness.controller.state is PreviewState.ESTIMATING_CHANNEL
    return harness


def test_changes_are_merged_into_one_job_whose_labels_come_first(harness):
    harness.runner.run_until_idle()
    assert harness.runner.job_count == 1
    assert harness.states == [PreviewState.SCHEDULED, PreviewState.COMPUTING, PreviewState.READY]
    assert harness.signal_names == RESULT_SIGNALS
    assert (harness.controller.displayed_result.preview_labels == DISC_MASK).all()


def test_change_discards_the_displayed_result_at_once(ready):
    ready.set_level(100)
    assert ready.controller.state is PreviewState.SCHEDULED
    assert ready.controller.displayed_result is None
    assert ready.signal_names == []


def test_missing_image_step_or_seeds_block_the_preview(ready):
    ready.workspace.change_step(MethodCall("grow_region", {}))
    ready.runner.run_until_idle()
    hint = ready.workspace.step.method_spec.hint
    ready.workspace.remove_step(ready.workspace.selected_name)
    ready.runner.run_until_idle()
    ready.workspace.set_source(None)
    ready.runner.run_until_idle()
    assert ready.get_payloads("input_missing") == [hint, "", NO_IMAGE_HINT]
    assert ready.signal_names == ["input_missing", "cleared"] * 3
    assert ready.states == [PreviewState.SCHEDULED, PreviewState.BLOCKED] * 3


def test_stale_labels_are_drawn_but_nothing_else_is_emitted(ready):
    for level in (90, 110):
        ready.set_level(level)
        ready.runner.start_scheduled()
    ready.runner.run_until_idle()
    assert ready.signal_names == ["labels_ready", *RESULT_SIGNALS]
    assert ready.controller.displayed_result.evaluation.step.settings["level"] == 110


def test_stale_labels_of_another_image_are_not_drawn(harness):
    harness.runner.start_scheduled()
    harness.workspace.set_source(make_source(DISC.T, "b"))
    harness.runner.run_until_idle()
    assert [labels.evaluation.source.name for labels in harness.get_payloads("labels_ready")] == [
        "b"
    ]


def test_reset_discards_stale_labels(harness):
    harness.runner.start_scheduled()
    harness.controller.reset_preview()
    harness.runner.run_until_idle()
    assert harness.signal_names == RESULT_SIGNALS


def test_failure_clears_the_results_until_the_next_change(ready):
    ready.set_level("text")
    ready.runner.run_until_idle()
    assert ready.states[-2:] == [PreviewState.COMPUTING, PreviewState.FAILED]
    assert ready.signal_names == ["cleared", "failed"]
    assert isinstance(ready.get_payloads("failed")[0], InputError)
    ready.set_level(100)
    ready.runner.run_until_idle()
    assert ready.controller.state is PreviewState.READY


def test_stale_failure_is_ignored(ready):
    ready.set_level("text")
    ready.runner.start_scheduled()
    ready.set_level(100)
    ready.runner.run_until_idle()
    assert ready.signal_names == RESULT_SIGNALS


def test_unreadable_image_fails_without_a_job(harness):
    harness.view.read_error = OSError("Expected failure.")
    harness.runner.run_until_idle()
    assert harness.states == [PreviewState.SCHEDULED, PreviewState.FAILED]
    assert harness.get_payloads("failed") == [harness.view.read_error]


def test_failed_diagnostics_leave_the_labels_displayed(harness, monkeypatch):
    monkeypatch.setattr(preview_jobs.diagnostics, "get_chart", raise_input_error)
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.READY
    assert harness.signal_names == ["labels_ready", "result_ready", "failed"]


@pytest.mark.parametrize("has_started", [False, True])
def test_cancel_stops_a_scheduled_or_running_job(harness, has_started):
    if has_started:
        harness.runner.start_scheduled()
    harness.controller.cancel()
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.CANCELLED
    assert harness.signal_names == ["cleared"]


def test_cancel_during_the_diagnostics_keeps_the_labels(harness):
    harness.runner.start_scheduled()
    harness.runner.process_next_result()
    harness.controller.cancel()
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.READY
    assert harness.signal_names == ["labels_ready", "result_ready"]


@pytest.mark.parametrize("is_stale", [False, True])
def test_cancel_stores_the_interim_fit_unless_it_is_stale(harness, monkeypatch, is_stale):
    fit = MethodCall("threshold", {"level": 77})
    interim = Segmentation(DISC_MASK.astype(np.uint8), "mask", frozen=fit)
    monkeypatch.setattr(preview_jobs, "compute_labels", lambda _: emit_preview(lambda: interim))
    harness.runner.start_scheduled()
    harness.runner.process_next_result()
    assert harness.signal_names == ["interim_result_ready"]
    if is_stale:
        harness.controller.invalidate()
    harness.controller.cancel()
    assert (harness.workspace.step.settings.get("level") == 77) is not is_stale


def test_slow_step_waits_for_run_after_each_change(harness, slow_steps):
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.WAITING_FOR_RUN
    assert harness.signal_names == ["run_required", "cleared"]
    assert harness.runner.job_count == 0
    harness.controller.request_run()
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.READY
    harness.workspace.change_step(MethodCall("auto_threshold", {"objects": "dark"}))
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.WAITING_FOR_RUN


def test_drag_discards_the_running_job_and_its_release_starts_another(harness):
    harness.runner.start_scheduled()
    harness.controller.begin_drag()
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.DRAGGING
    assert harness.signal_names == []
    harness.set_level(100)
    harness.runner.run_until_idle()
    assert harness.signal_names == RESULT_SIGNALS


def test_inactive_controller_defers_a_requested_run(harness, slow_steps):
    harness.controller.set_active(False)
    harness.controller.request_run()
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.SUSPENDED
    assert harness.runner.job_count == 0
    harness.controller.set_active(True)
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.READY


def test_running_job_finishes_without_signals_while_inactive(harness):
    harness.runner.start_scheduled()
    harness.controller.set_active(False)
    harness.runner.run_until_idle()
    assert harness.controller.state is PreviewState.READY
    assert harness.signal_names == []


def test_closed_controller_starts_no_job(ready):
    ready.controller.close()
    ready.set_level(100)
    ready.runner.run_until_idle()
    assert ready.states == [PreviewState.SUSPENDED]
    assert ready.signal_names == ["cleared"]


def test_new_options_update_only_the_diagnostics(ready):
    ready.view.options = DiagnosticsOptions(has_step_summaries=True, has_tables=True)
    ready.controller.refresh_diagnostics()
    ready.runner.run_until_idle()
    assert ready.states == []
    assert ready.signal_names == [*DIAGNOSTICS_SIGNALS, "step_summary_ready", "tables_ready"]


def test_options_that_change_during_a_job_are_applied(harness):
    harness.runner.start_scheduled()
    harness.view.options = replace(harness.view.options, has_tables=True)
    harness.controller.refresh_diagnostics()
    harness.runner.run_until_idle()
    assert harness.signal_names == [*RESULT_SIGNALS, "tables_ready"]


def test_estimated_channel_is_stored_before_the_preview(estimating):
    estimating.runner.run_until_idle()
    assert estimating.workspace.step.channel == 1
    assert estimating.states[-2:] == [PreviewState.SCHEDULED, PreviewState.WAITING_FOR_RUN]


def test_requested_run_outlasts_the_channel_estimation(estimating, monkeypatch):
    monkeypatch.setattr(preview_jobs, "run_preview", lambda *_: None)
    estimating.controller.request_run()
    estimating.runner.run_until_idle()
    assert estimating.controller.state is PreviewState.COMPUTING


def test_stale_estimate_does_not_replace_the_selected_channel(estimating):
    estimating.workspace.update_step_fields(channel=0)
    estimating.runner.run_until_idle()
    assert estimating.workspace.step.channel == 0


def test_identical_channels_are_estimated_only_once(estimating, monkeypatch):
    estimating.controller.cancel()
    assert estimating.controller.state is PreviewState.CANCELLED
    monkeypatch.setattr(preview_jobs, "estimate_channel", lambda *_: None)
    for _ in range(2):
        estimating.controller.invalidate()
        estimating.runner.run_until_idle()
    assert estimating.runner.job_count == 2  # Including the cancelled one.
    assert estimating.workspace.step.channel is None


def test_failed_channel_estimation_is_reported(estimating, monkeypatch):
    monkeypatch.setattr(preview_jobs, "estimate_channel", raise_input_error)
    estimating.controller.reset_preview()
    estimating.runner.run_until_idle()
    assert estimating.states[-2:] == [PreviewState.ESTIMATING_CHANNEL, PreviewState.FAILED]


def enqueue_recorded_export(harness):
    """Return the list to which the export appends its evaluation."""
    exported = []
    harness.controller.enqueue_export(lambda snapshot: [partial(exported.append, snapshot)])
    return exported


def test_export_reuses_the_displayed_result(ready):
    exported = enqueue_recorded_export(ready)
    ready.export_runner.run_until_idle()
    assert exported == [ready.controller.displayed_result.evaluation]
    assert ready.signal_names == []


@pytest.mark.parametrize("is_active", [True, False])
def test_export_computes_even_a_slow_step_first(harness, slow_steps, is_active):
    harness.controller.set_active(is_active)
    harness.finish_and_reset()
    exported = enqueue_recorded_export(harness)
    harness.runner.run_until_idle()
    harness.export_runner.run_until_idle()
    assert harness.controller.is_displayed(exported[0])
    assert harness.signal_names == (RESULT_SIGNALS if is_active else [])


def test_change_does_not_cancel_an_export(harness):
    exported = enqueue_recorded_export(harness)
    harness.set_level(100)
    harness.export_runner.run_until_idle()
    assert exported[0].step.method == "auto_threshold"
    assert harness.signal_names == []


@pytest.mark.parametrize("is_stale", [False, True])
def test_failed_export_is_always_reported(harness, is_stale):
    harness.set_level("text")
    exported = enqueue_recorded_export(harness)
    if is_stale:
        harness.set_level(100)
    harness.export_runner.run_until_idle()
    assert not exported
    assert "failed" in harness.signal_names
    assert harness.controller.state is (PreviewState.SCHEDULED if is_stale else PreviewState.FAILED)


@pytest.mark.parametrize("expected", [PreviewState.BLOCKED, PreviewState.FAILED])
def test_inactive_export_without_an_image_starts_no_job(harness, expected):
    harness.controller.set_active(False)
    harness.workspace.set_source(None)
    if expected is PreviewState.FAILED:
        harness.view.read_error = OSError("Expected failure.")
    enqueue_recorded_export(harness)
    assert harness.controller.state is expected
    assert harness.export_runner.job_count == 0


def test_only_a_job_leads_to_ready():
    sources = [state for state in PreviewState if is_valid_transition(state, PreviewState.READY)]
    assert sources == [PreviewState.COMPUTING]
