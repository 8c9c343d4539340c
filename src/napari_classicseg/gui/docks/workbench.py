"""The Workbench: a multi-step workflow, from an image to its tables and a batch."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from napari import Viewer
from qtpy.QtWidgets import QMenu, QTabWidget, QWidget

from ...core.errors import InputError
from ...core.image import Image
from ...io.writers import write_labels
from ...methods.catalog import find_method
from ...methods.workflow_templates import WORKFLOW_TEMPLATES, suggest_workflow
from ...pipeline.calibration import ScanLoader
from ...pipeline.frames import get_frame_image
from ...pipeline.recipe.recipe import Recipe
from ...pipeline.step import ChannelSelection
from ...workspace.active_image import ActiveImage
from ...workspace.edits import Edit, compute_change
from ...workspace.evaluation import Evaluation
from ...workspace.preview_events import LabelsReady, TablesReady
from ...workspace.preview_jobs import measure_all_frames
from ...workspace.session_file import StoredImage
from ...workspace.state import WorkspaceState
from ...workspace.study_sample import iter_study_images
from ..controllers.navigation import NavigationController, create_sibling_loaders
from ..controllers.session import SessionController
from ..job_queue import GuiCallbacks
from ..launch import open_dock
from ..layers.channel_groups import find_channel_tokens
from ..layers.grid import Grid
from ..layers.result_export import get_batch_read_options
from ..widgets.edit_toolbar import EditToolbar
from ..widgets.factories import (
    create_button,
    create_column,
    create_row,
    prompt_save_path,
    set_tooltip,
)
from ..widgets.measurements import MeasurementsPanel
from ..widgets.ratios import RatioForm
from ..widgets.workflow_chooser import StepSearch, WorkflowChooser
from .step_dock import StepDock

#: The default file name and the file dialog's filter for each entry of the Export menu.
EXPORT_FORMATS = {
    "Table as CSV…": ("table.csv", "CSV (*.csv)"),
    "Labels…": ("labels.tif", "Labels (*.tif *.nii.gz *.nrrd *.zarr)"),
    "Outlines for ImageJ…": ("RoiSet.zip", "ImageJ's ROIs (*.zip)"),
    "Outlines for QuPath…": ("outlines.geojson", "GeoJSON (*.geojson)"),
    "Surfaces…": ("surfaces.stl", "Surfaces (*.stl *.obj *.ply)"),
}


def _iter_sibling_loaders(stored_image: StoredImage) -> Iterator[ScanLoader]:
    """As a generator, this lists the directory only once a job iterates over it."""
    yield from create_sibling_loaders(stored_image)


class WorkbenchDock(StepDock):
    """Adds workflow templates, undo, tables, manual edits and session files to `StepDock`."""

    title = "Workbench"
    _table_evaluation: Evaluation | None = None  #: The evaluation whose rows the table shows.

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.navigation_controller = NavigationController(self.viewer, self.source_controller)
        self.session_controller = SessionController(
            self.context, self.workspace, self.source_controller, self.navigation_controller
        )
        self.workflow_chooser = WorkflowChooser()
        self.step_search = StepSearch()
        self.measurements_panel = MeasurementsPanel(self.context)
        self.edit_toolbar = EditToolbar(self.context)
        self.ratio_form = RatioForm(self.context, self.workspace, self.preview_events)
        self.preview_controller.get_sibling_loaders = self._get_sibling_loaders
        self._create_buttons()
        self._build_tabs()
        self._build_layout()
        self._build_menus()
        self._connect_signals()
        self._update_step_controls()
        self._update_history_buttons()
        self.schedule_refresh()

    def _create_buttons(self) -> None:
        """Create the buttons that `StepDock` does not provide."""
        workspace = self.workspace
        self.previous_button = create_button(
            "◀",
            "Try the steps on the folder's previous image.",
            partial(self.show_adjacent_image, -1),
        )
        self.next_button = create_button(
            "▶", "Try the steps on the folder's next image.", partial(self.show_adjacent_image, 1)
        )
        self.remove_button = create_button(
            "Remove",
            "Remove the selected step.",
            lambda: workspace.remove_step(workspace.selected_name),
        )
        self.undo_button = create_button("Undo", "Take the last change back.", workspace.undo)
        self.redo_button = create_button("Redo", "Make it again.", workspace.redo)
        self.batch_button = create_button(
            "Batch…", "Run these steps on a folder.", self.open_batch_dock
        )
        self.export_button = create_button(
            "Export", "Save the selected step's table, labels or outlines."
        )

    def _build_tabs(self) -> None:
        self.table_page = self._create_table_page()
        self.tabs = QTabWidget(documentMode=True)
        set_tooltip(self.tabs, "The selected step, and what it has found.")
        settings_page = create_column(
            self.step_editor,
            self.result_tools,
            self.diagnostics_panel,
            stretch=self.diagnostics_panel,
        )
        self.tabs.addTab(settings_page, "Settings")
        self.tabs.tabBar().setDrawBase(False)
        self.tabs.addTab(self.table_page, "Table and edits")

    def _create_table_page(self) -> QWidget:
        ratio_button = create_button("Ratio", "Add a column that is one column over another.")
        ratio_button.setCheckable(True)
        ratio_button.toggled.connect(self.ratio_form.setVisible)
        button_row = create_row(
            self.measurements_panel.plot_button, ratio_button, self.export_button, stretch=None
        )
        page = create_column(
            self.edit_toolbar,
            self.measurements_panel,
            self.ratio_form,
            button_row,
            stretch=self.measurements_panel,
        )
        self.ratio_form.hide()
        return page

    def _build_layout(self) -> None:
        """Add the widgets to the body and the footer of the dock."""
        for button in (self.previous_button, self.next_button):
            self.source_form.image_row.layout().addWidget(button)
        step_actions_row = create_row(
            self.step_search, self.remove_button, self.undo_button, self.redo_button
        )
        for widget in (self.source_form, self.anatomy_toolbar, self.step_list, step_actions_row):
            self.body_layout.addWidget(widget)
        self.body_layout.addWidget(self.workflow_chooser, 1)
        self.body_layout.addWidget(self.tabs, 1)
        keep_button = self.export_controller.keep_button
        #: These are disabled while there is no step.
        self._step_buttons = (self.run_button, keep_button, self.batch_button, self.remove_button)
        footer_buttons = (
            self.run_button,
            keep_button,
            self.map_menu,
            self.export_controller.recipe_button,
            self.batch_button,
        )
        self.footer_layout.addWidget(create_row(*footer_buttons, stretch=None))

    def _build_menus(self) -> None:
        """Fill the Export menu, and turn the Recipe button into a Work button with a submenu."""
        export_menu = QMenu(self.export_button)
        self.export_button.setMenu(export_menu)
        for text, (file_name, file_filter) in EXPORT_FORMATS.items():
            export_menu.addAction(text, partial(self._prompt_export_result, file_name, file_filter))
        session_button = self.export_controller.recipe_button
        set_tooltip(session_button, "Save or open the work, or its recipe alone.")
        session_button.setText("Work")
        session_menu = QMenu(self)
        session_menu.addAction("Save work…", self.session_controller.prompt_save_session)
        session_menu.addAction("Open work…", self.session_controller.prompt_open_session)
        session_menu.addAction("Start anew", lambda: self.workspace.replace_state(WorkspaceState()))
        session_menu.addMenu(self.export_controller.recipe_menu).setText("Recipe")
        session_button.setMenu(session_menu)

    def _connect_signals(self) -> None:
        self.workflow_chooser.workflow_selected.connect(self.start_workflow)
        self.step_search.method_selected.connect(self.add_step)
        self.tabs.currentChanged.connect(self._on_tab_changed)
        self.edit_toolbar.edit_requested.connect(self.apply_edit)
        self.edit_toolbar.undo_requested.connect(self.workspace.undo)
        self.edit_toolbar.tool_toggled.connect(self.measurements_panel.on_edit_tool_toggled)
        self.measurements_panel.delete_requested.connect(self._delete_object)
        self.session_controller.message_posted.connect(self.show_status)
        self.session_controller.session_opened.connect(self.schedule_forced_run)
        workspace_events = self.workspace.events
        self.connect_event(workspace_events.image_changed, self._record_image)
        self.connect_event(workspace_events.state_changed, self._update_history_buttons)
        self.connect_event(workspace_events.selection_changed, self._update_step_controls)
        self.connect_event(self.preview_events.input_missing, self._suggest_workflow)
        self.connect_event(self.preview_events.result_ready, self._on_result_ready)
        self.connect_event(self.preview_events.tables_ready, self._on_tables_ready)
        self.connect_event(self.preview_events.cleared, self._on_cleared)

    def _update_step_controls(self) -> None:
        """Show the workflow chooser if there is no step, or else the step list and the tabs."""
        has_steps = bool(self.workspace.selected_name)
        self.workflow_chooser.setVisible(not has_steps)
        self.step_list.setVisible(has_steps)
        self.tabs.setVisible(has_steps)
        for button in self._step_buttons:
            button.setEnabled(has_steps)

    def _update_history_buttons(self) -> None:
        self.undo_button.setEnabled(bool(self.workspace.undo_stack))
        self.redo_button.setEnabled(bool(self.workspace.redo_stack))

    def _record_image(self, image: ActiveImage | None) -> None:
        if image is not None:
            self.navigation_controller.record_image(image, self.source_controller.get_grid())

    def _get_sibling_loaders(self) -> Iterator[ScanLoader]:
        image = self.workspace.source
        assert image is not None
        layer_grid = self.source_controller.get_grid()
        stored_image = self.navigation_controller.record_image(image, layer_grid)
        return _iter_sibling_loaders(stored_image)

    def _suggest_workflow(self) -> None:
        image = self.workspace.source
        if not self.workspace.selected_name:
            self.workflow_chooser.show_suggestion(suggest_workflow(image.scan) if image else "")

    def start_workflow(self, title: str) -> None:
        """Replace the steps with those of `WORKFLOW_TEMPLATES[title]`, adapted to the image."""
        with self.report_errors():
            layer_grid = self.source_controller.sync_workspace()
            image = self.workspace.source
            if layer_grid is None or image is None:
                raise InputError("Open an image first. File > Open Sample has some.")
            frame_index, _ = layer_grid.get_displayed_window(self.viewer)
            selected_channels = self.source_controller.selected_channels
            stored_image = self.navigation_controller.record_image(image, layer_grid)
            job = self._plan_steps(title, image, stored_image, frame_index, selected_channels)
            self._export_queue.enqueue_job(job)

    def _plan_steps(
        self,
        title: str,
        image: ActiveImage,
        stored_image: StoredImage,
        frame_index: int,
        selected_channels: ChannelSelection,
    ) -> GuiCallbacks:
        """Create a workflow's steps. This is a job, since it may read the directory's images."""

        def iter_sample_images() -> Iterator[Image]:
            # As a generator, this lists the directory only if the template iterates over it.
            yield from iter_study_images(image.scan, create_sibling_loaders(stored_image))

        frame_image = get_frame_image(image.scan, frame_index)
        workflow = WORKFLOW_TEMPLATES[title].create_steps(
            frame_image, image.channels, selected_channels, iter_sample_images()
        )
        state = WorkspaceState.from_workflow(workflow).with_scan_unit(image.scan)
        yield partial(self._load_planned_steps, state, workflow.selected_step)

    def _load_planned_steps(self, state: WorkspaceState, selected_name: str) -> None:
        self.source_controller.discard_pending_selection()
        self.workspace.replace_state(state, selected_name)
        self.source_form.show_selected_layer()
        self.schedule_forced_run()

    def add_step(self, method_name: str) -> None:
        """Insert a step after the selected one, by default on the same channel."""
        self.source_controller.sync_workspace()
        self.source_controller.discard_pending_selection()
        workspace = self.workspace
        if not workspace.selected_name:
            channel = self.source_controller.selected_channels
        elif find_method(method_name).picks_channel:
            channel = None  # The method needs all channels, to choose one or to measure each.
        else:
            channel = workspace.step.channel
        workspace.add_step(method_name, channel)
        self.tabs.setCurrentIndex(0)

    def show_adjacent_image(self, offset: int) -> None:
        """Run the steps on the next (`offset` 1) or previous (-1) image of the directory."""
        with self.report_errors():
            layer_grid = self.source_controller.sync_workspace()
            image = self.workspace.source
            if layer_grid is None or image is None:
                raise InputError("Open an image of the directory first.")
            stored_image = self.navigation_controller.record_image(image, layer_grid)
            self.navigation_controller.show_adjacent_image(offset, stored_image)
            self.schedule_forced_run()

    def apply_edit(self, edit: Edit) -> None:
        """Validate `edit` against the selected step's result, and then store it in the step."""

        def run_job(evaluation: Evaluation, _layer_grid: Grid) -> GuiCallbacks:
            frame_executor = evaluation.source.executor.get_frame(edit.frame)
            node = evaluation.nodes[evaluation.selected_name]
            image = frame_executor.get_image(node)
            if image is not None:
                result = frame_executor.get_result(node)
                # This raises an `InputError` with the reason if the edit would change nothing.
                compute_change(edit, np.asarray(result.labels), image, result.kind)
            yield partial(self.workspace.add_edit, edit, evaluation.selected_name)

        self.enqueue_evaluation_job(run_job)

    def _delete_object(self, frame_index: int, pixel: tuple[int, ...]) -> None:
        self.apply_edit(Edit("delete", (pixel,), frame_index))

    def open_batch_dock(self) -> None:
        """Convert the steps to a recipe in a job, and then pass it to the Batch dock."""

        def run_job(evaluation: Evaluation, layer_grid: Grid) -> GuiCallbacks:
            recipe = evaluation.to_recipe()
            notices = evaluation.describe_omissions(recipe)
            yield partial(self._send_recipe_to_batch_dock, recipe, layer_grid, notices)

        self.enqueue_evaluation_job(run_job)

    def _send_recipe_to_batch_dock(
        self, recipe: Recipe, layer_grid: Grid, notices: list[str]
    ) -> None:
        read_options = get_batch_read_options(layer_grid, self.source_controller.pyramid_level)
        paths = self.navigation_controller.current_paths
        if paths:
            read_options |= {"folder": paths[0].parent, "channels": find_channel_tokens(paths)}
        batch_dock = open_dock(self.viewer, "Batch")
        batch_dock.set_recipe(recipe, read_options)
        self.show_status("The steps are in the Batch dock.", notices)

    def export_result(self, path: Path) -> None:
        """Write the selected step's table, labels, outlines or surfaces, by the file extension."""

        def run_job(evaluation: Evaluation, layer_grid: Grid) -> GuiCallbacks:
            if path.suffix.lower() == ".csv":
                yield partial(self._show_table, measure_all_frames(evaluation), layer_grid)
                yield partial(self._write_table, path)
                return
            (result,) = evaluation.run_all_frames(evaluation.selected_name)
            recipe = evaluation.to_recipe(evaluation.selected_name)
            write_labels(
                path,
                result.labels,
                layer_grid.scan,
                names=result.names,
                recipe=recipe.to_dict(),
                overwrite=True,
            )
            yield partial(self.show_status, f"Saved {path.name}")

        self.enqueue_evaluation_job(run_job)

    def _write_table(self, path: Path) -> None:
        with self.report_errors():
            self.measurements_panel.export_csv(path)
            self.show_status(f"Saved {path.name}")

    def _prompt_export_result(self, file_name: str, file_filter: str) -> None:
        default_name = f"{self.workspace.selected_name} {file_name}"
        path = prompt_save_path(self, "Export", default_name, file_filter)
        if path:
            self.export_result(path)

    @property
    def is_table_visible(self) -> bool:
        return self.tabs.currentWidget() is self.table_page

    def _on_tab_changed(self, _index: int) -> None:
        """Activate the edit tools on the table tab, and the annotation tool on the other."""
        self.view_state.has_tables = self.is_table_visible
        self.edit_toolbar.set_active(self.is_table_visible and self.is_active)
        self.measurements_panel.selection_overlay.hide()
        if self.is_table_visible:
            self.preview_controller.refresh_diagnostics()
        else:
            self.annotation_controller.set_active(self.is_active)

    def _on_result_ready(self, labels: LabelsReady) -> None:
        self.edit_toolbar.set_target(
            self.source_controller.get_grid(),
            self.source_form.image_combo.layer,
            lambda _frame_index: labels.result.labels,
        )

    def _on_tables_ready(self, measurements: TablesReady) -> None:
        self._show_table(measurements, self.source_controller.get_grid())

    def _show_table(self, measurements: TablesReady, layer_grid: Grid) -> None:
        self._table_evaluation = measurements.evaluation
        table = measurements.tables[measurements.evaluation.selected_name]
        self.measurements_panel.show_table(table, layer_grid, measurements.labels)

    def show_error(self, message: str) -> None:
        super().show_error(message)
        self._clear_stale_table()

    def cancel_jobs(self) -> None:
        super().cancel_jobs()
        self._clear_stale_table()

    def _clear_stale_table(self) -> None:
        """Remove rows that were measured on another image, or with other settings."""
        if not self.preview_controller.is_displayed(self._table_evaluation):
            self.measurements_panel.show_table(None)

    def _on_cleared(self) -> None:
        self.measurements_panel.show_table(None)
        self.edit_toolbar.clear_target()

    def set_active(self, is_active: bool) -> None:
        """Also start watching the main window, which is unknown until the dock is shown."""
        super().set_active(is_active)
        self.edit_toolbar.set_active(is_active and self.is_table_visible)
        dock_widget = self.parent()
        if dock_widget and dock_widget.parent():
            self.session_controller.watch_window_close(dock_widget.parent())

    def dispose(self) -> None:
        super().dispose()
        self.session_controller.on_dock_closed()
