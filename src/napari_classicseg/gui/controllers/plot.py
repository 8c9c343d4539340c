"""Apply changes in the plot, the iteration slider and the class table to the selected step."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ...core.method_call import MethodCall
from ...core.result import Segmentation
from ...pipeline.step import RecipeStep
from ...workspace.preview import PreviewController
from ...workspace.preview_events import ChartReady
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..job_queue import GuiCallbacks, JobQueue
from ..layers.grid import Grid
from ..layers.preview import PreviewLayer
from ..widgets.diagnostics_panel import DiagnosticsPanel
from .source import SourceController

#: While a level is dragged, a view of up to this many pixels is relabeled on the GUI thread.
MAX_SYNCHRONOUS_PIXELS = 1 << 25


class PlotController:
    """Connects a `DiagnosticsPanel` to the workspace and to the preview layer."""

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        preview_controller: PreviewController,
        source_controller: SourceController,
        panel: DiagnosticsPanel,
        preview: PreviewLayer,
        job_queue: JobQueue,
    ) -> None:
        self._context = context
        self._workspace = workspace
        self._preview_controller = preview_controller
        self._source_controller = source_controller
        self._panel = panel
        self._preview = preview
        self._job_queue = job_queue
        self._grid_and_frame: tuple[Grid, int] | None = None  #: Of the displayed result.
        #: The lazy result of each iteration, from the last fit that the slider did not cause.
        self._stages: Sequence[Callable[[], Segmentation]] = ()
        self._fitted_settings: Mapping[str, object] = {}  #: The settings of that fit.
        self._stage_settings: Mapping[str, object] | None = None  #: Those that the slider set.
        panel.plot.canvas.levels_dragged.connect(self._on_levels_dragged)
        panel.plot.canvas.levels_committed.connect(self._on_levels_committed)
        panel.plot.chart_selected.connect(preview_controller.refresh_diagnostics)
        panel.stage_selected.connect(self._on_stage_selected)
        panel.class_table.relabel_requested.connect(self._on_relabel_requested)
        panel.class_table.rename_requested.connect(self._on_rename_requested)
        context.connect_event(preview_controller.events.chart_ready, self._on_chart_ready)
        context.connect_event(preview_controller.events.cleared, self._on_cleared)

    def _on_chart_ready(self, chart_result: ChartReady) -> None:
        """Reset the iteration slider, unless the slider caused this result."""
        evaluation = chart_result.evaluation
        result = chart_result.result
        layer_grid = self._source_controller.get_grid()
        self._grid_and_frame = (layer_grid, evaluation.frame_executor.frame_index)
        if evaluation.step.settings is not self._stage_settings:
            self._stages = result.stages
            self._fitted_settings = evaluation.step.settings
            convergence_chart = result.charts.get(result.convergence_chart or "")
            self._panel.show_stages(len(self._stages), convergence_chart)

    def _on_cleared(self) -> None:
        self._job_queue.cancel()
        self._grid_and_frame = None
        self._stages = ()
        self._stage_settings = None

    def _on_relabel_requested(self, relabel: dict[int, int]) -> None:
        self._workspace.update_step_fields(relabel=relabel)

    def _on_rename_requested(self, label: int, name: str) -> None:
        self._workspace.update_step_fields(classes=self._workspace.step.classes | {label: name})

    def _on_levels_dragged(self, levels: list[float]) -> None:
        """Relabel only the displayed window if that is fast enough, or else update the step."""
        chart = self._panel.plot.canvas.chart
        if not (chart and chart.create_call and self._grid_and_frame):
            return
        layer_grid, frame_index = self._grid_and_frame
        _, window = layer_grid.get_displayed_window(self._context.viewer)
        window_shape = [
            len(range(*axis_slice.indices(length)))
            for axis_slice, length in zip(window, layer_grid.scan.shape, strict=True)
        ]
        if chart.compute_preview and np.prod(window_shape) <= MAX_SYNCHRONOUS_PIXELS:
            self._preview_controller.begin_drag()
            with self._context.report_errors():
                labels = chart.compute_preview(levels, window).reshape(window_shape)
                self._preview.show(layer_grid, frame_index, labels, window)
        else:
            self._on_levels_committed(levels)

    def _on_levels_committed(self, levels: list[float]) -> None:
        chart = self._panel.plot.canvas.chart
        if chart and chart.create_call:
            with self._context.report_errors():
                self._workspace.change_step(chart.create_call(levels))

    def _on_stage_selected(self, stage_index: int) -> None:
        """Change the step's settings so that it reproduces one iteration of the last fit."""
        stages = self._stages
        fitted_settings = self._fitted_settings
        step = self._workspace.step

        def run_job() -> GuiCallbacks:
            frozen_call = stages[stage_index]().frozen
            overrides = frozen_call.settings if frozen_call else {"iterations": stage_index}
            yield partial(self._apply_stage_settings, step, {**fitted_settings, **overrides})

        if stage_index == len(stages) - 1:
            self._job_queue.cancel()
            self._apply_stage_settings(step, fitted_settings)
        else:
            self._job_queue.replace_jobs(run_job())

    def _apply_stage_settings(self, step: RecipeStep, settings: Mapping[str, object]) -> None:
        """Apply `settings`, unless something other than the slider has changed `step` since."""
        if step.name != self._workspace.selected_name:
            return
        current_settings = self._workspace.step.settings
        if current_settings is step.settings or current_settings is self._stage_settings:
            method_call = MethodCall(self._workspace.step.method, settings)
            self._workspace.change_step(method_call, reset_settings=True)
            self._stage_settings = self._workspace.step.settings
