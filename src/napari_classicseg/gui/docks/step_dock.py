"""The dock that shows a workspace and the preview of its selected step."""

from collections.abc import Callable
from typing import ClassVar

from napari import Viewer

from ...core.method import Method
from ...core.method_call import MethodCall
from ...workspace.evaluation import Evaluation
from ...workspace.preview import PreviewController
from ...workspace.preview_events import LabelsReady, PreviewEvents, SummaryReady
from ...workspace.preview_state import PreviewState
from ...workspace.workspace import Workspace
from ..controllers.annotation_layers import AnnotationLayerController
from ..controllers.export import ExportController
from ..controllers.plot import PlotController
from ..controllers.result_layers import ResultLayerController
from ..controllers.source import SourceController
from ..controllers.view_state import ViewState
from ..job_queue import GuiCallbacks, describe_error
from ..layers.grid import Grid
from ..layers.result_view import ResultView
from ..widgets.anatomy import AnatomyToolbar
from ..widgets.diagnostics_panel import DiagnosticsPanel
from ..widgets.factories import create_button
from ..widgets.maps import MapMenu
from ..widgets.result_tools import ResultTools
from ..widgets.source import SourceForm
from ..widgets.step_editor import StepEditor
from ..widgets.steps import StepList
from .base import BaseDock


class StepDock(BaseDock):
    """Creates and connects the widgets and controllers. A subclass lays the widgets out.

    Each of them subscribes to the `workspace.events` and `preview_events` that concern it.
    """

    title: ClassVar[str]
    family: ClassVar[str | None] = None  #: The family of methods that the dock lists; None for all.

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.workspace = Workspace()
        self.preview_events = PreviewEvents()
        self._preview_queue = self.create_job_queue()
        self._export_queue = self.create_job_queue()
        self._create_widgets()
        self._create_controllers()
        self._connect_components()

    def _create_widgets(self) -> None:
        context = self.context
        workspace = self.workspace
        self.result_view = ResultView(self.viewer, self.title)
        self.preview = self.result_view.preview
        self.step_list = StepList(context, workspace, self.preview_events)
        self.step_editor = StepEditor(context, workspace, self.preview_events, self.family)
        self.inputs_form = self.step_editor.inputs_form
        self.source_form = SourceForm(context)
        self.anatomy_toolbar = AnatomyToolbar(self.viewer)
        self.cleanup.callback(self.anatomy_toolbar.dispose)
        self.diagnostics_panel = DiagnosticsPanel(context, self.preview_events)
        self.map_menu = MapMenu(self.viewer)
        self.result_tools = ResultTools(context, workspace, self.inputs_form, self.map_menu)
        self.run_button = create_button("Run", "Read the image anew and segment it.", self.run_step)

    def _create_controllers(self) -> None:
        """Create each controller after those that it depends on."""
        context = self.context
        workspace = self.workspace
        events = self.preview_events
        self.annotation_controller = AnnotationLayerController(
            context, workspace, events, self.inputs_form, self.source_form, has_undo=not self.family
        )
        source = SourceController(
            context, workspace, events, self.source_form, self.annotation_controller
        )
        self.source_controller = source
        self.view_state = ViewState(
            context, workspace, source, self.result_tools, self.diagnostics_panel, self.map_menu
        )
        self.view_state.lists_single_step = not self.family
        self.preview_controller = PreviewController(
            workspace, self.view_state, events, self._preview_queue, self._export_queue
        )
        self.result_layer_controller = ResultLayerController(
            context, events, source, self.result_view, self.map_menu, self.result_tools
        )
        self.plot_controller = PlotController(
            context,
            workspace,
            self.preview_controller,
            source,
            self.diagnostics_panel,
            self.preview,
            self.create_job_queue(),
        )
        self.export_controller = ExportController(
            context, workspace, source, self.annotation_controller, self.map_menu
        )

    def _connect_components(self) -> None:
        controller = self.preview_controller
        self.annotation_controller.changed.connect(controller.invalidate)
        self.result_tools.changed.connect(controller.invalidate)
        self.view_state.position_changed.connect(controller.invalidate)
        self.view_state.slice_changed.connect(self.annotation_controller.on_slice_changed)
        self.view_state.slice_changed.connect(self.result_view.update_diameter_overlay)
        self.map_menu.changed.connect(controller.refresh_diagnostics)
        self.source_controller.source_invalidated.connect(self._on_source_invalidated)
        self.source_controller.image_read.connect(self.anatomy_toolbar.set_image)
        self.export_controller.job_requested.connect(self.enqueue_evaluation_job)
        self.export_controller.result_exported.connect(self._on_result_exported)
        self.export_controller.message_posted.connect(self.show_status)
        self.step_editor.method_shown.connect(self._update_run_button)
        self.connect_event(self.preview_events.input_missing, self._on_input_missing)
        self.connect_event(self.preview_events.run_required, self._on_run_required)
        self.connect_event(self.preview_events.summary_ready, self._on_summary_ready)
        self.connect_event(self.preview_events.failed, self._on_failed)

    @property
    def displayed_result(self) -> LabelsReady | None:
        """None while no computed result matches the controls."""
        return self.preview_controller.displayed_result

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self.preview_controller.state is PreviewState.SCHEDULED

    def apply_method_call(self, method_call: MethodCall, reset_settings: bool = False) -> None:
        """Change the method and settings of the selected step. See `Workspace.change_step`."""
        self.workspace.change_step(method_call, reset_settings)

    def run_step(self) -> None:
        """Handle the Run button: train further, compute a skipped step, or reread the image."""
        if _needs_training(self.workspace.step.method_spec):
            self.workspace.resume_training()
        elif self.preview_controller.state is not PreviewState.WAITING_FOR_RUN:
            self.source_form.invalidate_grid()
        self.preview_controller.request_run()

    def schedule_refresh(self, *_: object) -> None:
        self.preview_controller.invalidate()

    def schedule_forced_run(self) -> None:
        """Schedule a refresh that computes the steps even if they are too slow for a preview."""
        self.preview_controller.request_run()

    def enqueue_evaluation_job(
        self, create_job: Callable[[Evaluation, Grid], GuiCallbacks]
    ) -> None:
        """Run a job on a snapshot of the controls. See `PreviewController.enqueue_export`."""
        self.preview_controller.enqueue_export(
            lambda evaluation: create_job(evaluation, self.source_controller.get_grid())
        )

    def _update_run_button(self, method: Method) -> None:
        self.run_button.setText("Train" if _needs_training(method) else "Run")

    def _on_source_invalidated(self) -> None:
        self.step_list.clear_summaries()
        self.result_view.hide()
        self.preview_controller.reset_preview()

    def _on_input_missing(self, hint: str) -> None:
        self.show_status(hint)

    def _on_run_required(self) -> None:
        self.show_status(f"Press {self.run_button.text()}.")

    def _on_summary_ready(self, summary: SummaryReady) -> None:
        self.show_status(summary.text, summary.notices)

    def _on_failed(self, error: Exception) -> None:
        self.show_error(describe_error(error))

    def _on_result_exported(self, evaluation: Evaluation) -> None:
        if self.preview_controller.is_displayed(evaluation):
            self.result_view.hide()

    def cancel_jobs(self) -> None:
        super().cancel_jobs()
        self.preview_controller.cancel()

    def show_error(self, message: str) -> None:
        super().show_error(message)
        self.preview_controller.clear_stale_results()

    def set_active(self, is_active: bool) -> None:
        """Remove the preview layers while inactive. The results stay cached for reactivation."""
        if is_active != self.is_active:
            self.annotation_controller.set_active(is_active)
            if is_active:
                self.anatomy_toolbar.set_image(self.source_form.image_combo.layer)
            else:
                self.anatomy_toolbar.set_image(None)
                self.result_view.remove()
                self.map_menu.remove_layers()
        super().set_active(is_active)
        self.preview_controller.set_active(is_active)

    def dispose(self) -> None:
        """Remove the preview. Map layers and non-empty annotation layers stay in the viewer."""
        self.result_view.remove()
        self.map_menu.release_layers()
        self.preview_controller.close()
        super().dispose()
        self.annotation_controller.dispose()


def _needs_training(method: Method) -> bool:
    """Return whether `method` learns too slowly for a live preview, and so has a Train button."""
    return method.learns and method.slow
