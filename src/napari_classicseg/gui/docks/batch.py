"""The Batch dock: run a recipe on a directory, as the command line does, and correct results."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from napari import Viewer
from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, QTimer, QUrl
from qtpy.QtGui import QDesktopServices

from ...core.errors import InputError
from ...pipeline.recipe.recipe import Recipe
from ..job_queue import GuiCallbacks
from ..layers.batch_result import BatchResultLayers, load_editable_labels
from ..widgets.batch_form import BatchConfigForm, create_path_field, get_field_path
from ..widgets.batch_list import (
    BatchImageList,
    BatchRow,
    create_plan_rows,
    create_record_row,
    create_summary_rows,
)
from ..widgets.factories import AlignedForm, create_button, create_row, set_tooltip
from ..widgets.layer_combo_box import LayerComboBox
from .base import BaseDock

# The batch package is imported where it is used, so that the dock opens without loading it.
if TYPE_CHECKING:
    from ...batch.config import BatchConfig
    from ...batch.plan import BatchPlan
    from ...batch.result_editor import EditableResult
    from ...batch.summary import BatchSummary

# The indices of the fixed entries of `BatchDock.recipe_source_combo`.
RECIPE_FILE_INDEX = 0
WORKBENCH_INDEX = 1
DEBOUNCE_MILLISECONDS = 300  #: This delay prevents searching a partially typed directory.


class BatchDock(BaseDock):
    """Takes its recipe from a file, from the Workbench or from the metadata of a result layer."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self._listing_queue = self.create_job_queue()
        self._batch_queue = self.create_job_queue()
        self._workbench_recipe: Recipe | None = None
        self._workbench_read_options: Mapping[str, object] = {}
        self._results_directory: Path | None = None  #: The directory that `image_list` describes.
        self.result_layers: BatchResultLayers | None = None  #: The result being corrected.
        self._debounce_timer = QTimer(self, singleShot=True, interval=DEBOUNCE_MILLISECONDS)
        self._debounce_timer.timeout.connect(self.schedule_refresh)
        self._build_forms()
        self._build_buttons()
        self.image_list.itemActivated.connect(lambda *_: self.open_selected_result())
        self.recipe_source_combo.changed.connect(self._on_recipe_source_changed)
        self.recipe_path_field.changed.connect(self._reset_debounce_timer)
        self.form.changed.connect(self._reset_debounce_timer)
        self._apply_recipe_source()
        self._update_buttons()

    def _build_forms(self) -> None:
        self.recipe_source_combo = LayerComboBox(
            self.context, Labels, "Whose steps are repeated.", ["A file", "The Workbench"]
        )
        self.recipe_source_combo.select_default_layer(lambda layer: "recipe" in layer.metadata)
        self.recipe_path_field = create_path_field(file_filter="*.json")
        set_tooltip(self.recipe_path_field.native, "One that a dock has saved.")
        self._recipe_form = AlignedForm()
        self._recipe_form.add_row("Recipe of", self.recipe_source_combo)
        self._recipe_form.add_row("Recipe file", self.recipe_path_field.native)
        self.form = BatchConfigForm()
        self.image_list = BatchImageList()
        self.body_layout.addWidget(self._recipe_form)
        self.body_layout.addWidget(self.form)
        self.body_layout.addWidget(self.image_list, 1)

    def _build_buttons(self) -> None:
        self.run_button = create_button(
            "Run", "Segment all images. An interrupted run resumes.", self.run_batch
        )
        self.report_button = create_button("Report", "Show it in your browser.", self._open_report)
        self.correct_button = create_button(
            "Correct",
            "Open the chosen result over its image, to paint on or for the Edit dock.",
            self.open_selected_result,
        )
        self.save_button = create_button(
            "Save, next",
            "Save your edits, update the tables, and open the next.",
            self.save_and_open_next,
        )
        buttons = (self.run_button, self.report_button, self.correct_button, self.save_button)
        self.footer_layout.addWidget(create_row(*buttons, stretch=None))

    def set_recipe(self, recipe: Recipe, read_options: Mapping[str, object] | None = None) -> None:
        """Use a recipe from the Workbench. See `BatchConfigForm.apply_read_options`."""
        self._workbench_recipe = recipe
        self._workbench_read_options = read_options or {}
        self.recipe_source_combo.setCurrentIndex(WORKBENCH_INDEX)
        self._apply_recipe_source()

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self._debounce_timer.isActive()

    def _reset_debounce_timer(self, *_: object) -> None:
        self._debounce_timer.start()

    def _get_recipe_source(self) -> tuple[Labels | None, bool]:
        """Return the selected layer, and whether the Workbench is selected instead."""
        combo = self.recipe_source_combo
        return combo.layer, combo.currentIndex() == WORKBENCH_INDEX

    def _on_recipe_source_changed(self) -> None:
        # The combo box also signals edits of the selected layer, which do not affect its recipe.
        if self._applied_recipe_source != self._get_recipe_source():
            self._apply_recipe_source()

    def _apply_recipe_source(self) -> None:
        """Fill the form with the read options that belong to the selected recipe source."""
        self._applied_recipe_source: tuple[Labels | None, bool] = self._get_recipe_source()
        layer, is_from_workbench = self._applied_recipe_source
        read_options: Mapping[str, object] = {}
        if layer is not None:
            read_options = layer.metadata.get("batch", {})
        elif is_from_workbench:
            read_options = self._workbench_read_options
        self.form.apply_read_options(read_options)
        is_from_file = self.recipe_source_combo.currentIndex() == RECIPE_FILE_INDEX
        self._recipe_form.set_row_visible(self.recipe_path_field.native, is_from_file)
        self.schedule_refresh()

    def _load_recipe(self) -> Recipe | None:
        """Return the recipe of the selected source, or None if there is none yet."""
        layer, is_from_workbench = self._get_recipe_source()
        if layer is not None:
            if "recipe" not in layer.metadata:
                raise InputError(f'"{layer.name}" has no recipe. Choose a layer that was kept.')
            return Recipe.from_dict(layer.metadata["recipe"])
        if is_from_workbench:
            return self._workbench_recipe
        path = get_field_path(self.recipe_path_field)
        return Recipe.load(path) if path else None

    def refresh(self) -> None:
        """List the planned images or, if only an output directory is given, its results."""
        if self._batch_queue.is_busy:
            return
        recipe = self._load_recipe()
        output_directory = get_field_path(self.form.output_directory_field)
        self.form.show_required_fields(recipe)
        self.image_list.set_rows([])
        self._results_directory = None
        self._update_buttons()
        self.show_status("")
        if recipe and self.form.has_directories:
            self._listing_queue.replace_jobs(self._list_plan(self.form.create_config(recipe)))
        elif output_directory:
            self._listing_queue.replace_jobs(self._list_results(output_directory))

    def _list_plan(self, config: BatchConfig) -> GuiCallbacks:
        from ...batch.plan import create_plan

        plan = create_plan(config, config.find_inputs())
        yield partial(self._show_plan, plan, config.output_directory)

    def _list_results(self, output_directory: Path) -> GuiCallbacks:
        from ...batch.results_directory import ResultsDirectory

        records = ResultsDirectory(output_directory).load_records().records
        rows = [create_record_row(record, record.status, record.error) for record in records]
        yield partial(self._show_rows, rows, output_directory)

    def _show_plan(self, plan: BatchPlan, output_directory: Path) -> None:
        self._show_rows(create_plan_rows(plan), output_directory)
        self.show_status(str(plan))

    def _show_rows(self, rows: list[BatchRow], output_directory: Path) -> None:
        self.image_list.set_rows(rows)
        self._results_directory = output_directory
        self._update_buttons()

    def _show_summary(
        self, summary: BatchSummary, notices: Sequence[str], output_order: Sequence[str] = ()
    ) -> None:
        self._show_rows(create_summary_rows(summary, output_order), summary.report_path.parent)
        self.show_status(str(summary), notices)

    def _update_buttons(self) -> None:
        self.report_button.setEnabled(bool(self._results_directory and self._report_path.exists()))
        self.correct_button.setEnabled(self.report_button.isEnabled())
        self.save_button.setEnabled(self.result_layers is not None)

    @property
    def _report_path(self) -> Path:
        from ...batch.results_directory import REPORT_FILE_NAME

        assert self._results_directory
        return self._results_directory.absolute() / REPORT_FILE_NAME

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._report_path)))

    # Running the batch

    def run_batch(self) -> None:
        """Start the batch that the form describes, unless one is already running."""
        if self._batch_queue.is_busy:
            return
        self._debounce_timer.stop()
        self._listing_queue.cancel()
        with self.report_errors():
            recipe = self._load_recipe()
            if recipe is None:
                raise InputError(
                    "Choose a recipe file or a kept layer, or start from the Workbench."
                )
            self.form.show_required_fields(recipe)
            config = self.form.create_config(recipe)
            self._close_result()
            scheduler_address = self.form.scheduler_field.text().strip() or None
            self._batch_queue.replace_jobs(self._execute_batch(config, scheduler_address))
            # Overwriting applies to one run, so that the next run preserves manual corrections.
            with QSignalBlocker(self.form.overwrite_checkbox):
                self.form.overwrite_checkbox.setChecked(False)
            self.show_status("")

    def _execute_batch(self, config: BatchConfig, scheduler_address: str | None) -> GuiCallbacks:
        """Run the batch on the worker thread, and translate its events into list updates."""
        from ...batch.job import JobResult
        from ...batch.plan import BatchPlan
        from ...batch.runner import describe_job_result, run_batch

        notices = []
        with closing(run_batch(config, scheduler_address)) as events:
            for event in events:
                if isinstance(event, BatchPlan):
                    rows = [create_record_row(entry.record, "waiting") for entry in event.entries]
                    yield partial(self._show_rows, rows, config.output_directory)
                elif isinstance(event, JobResult):
                    record = event.record
                    lines = describe_job_result(config.results_directory, event)
                    details = " ".join(lines).removeprefix(f"{record.name}: ")
                    row = create_record_row(record, record.status, details)
                    yield partial(self.image_list.update_row, row)
                elif isinstance(event, str):
                    notices.append(event)
                else:
                    yield partial(self._show_summary, event, notices)

    # Correcting results

    def open_selected_result(self) -> None:
        """Open the selected image with its labels, or else the first image that has labels."""
        if self._batch_queue.is_busy:
            return
        with self.report_errors():
            if self._results_directory is None or not self.image_list.rows:
                raise InputError("There is no result to correct. Run the batch first.")
            self._close_result()
            outputs = self._list_outputs()
            output = (
                self.image_list.selected_output
                or _find_first_existing_output(self._results_directory, outputs)
                or outputs[0]
            )
            self._batch_queue.replace_jobs(self._load_result(self._results_directory, output))

    def _list_outputs(self) -> list[str]:
        return [row.output for row in self.image_list.rows]

    def _close_result(self) -> None:
        """Remove the layers of the open result. Raises `InputError` if they have unsaved edits."""
        if self.result_layers:
            if self.result_layers.get_edited_labels():
                image_name = self.result_layers.result.record.name
                raise InputError(
                    f"The labels of {image_name} have edits that are not saved. "
                    "Save them, or delete their layer."
                )
            self.result_layers.close()
        self.result_layers = None
        self._update_buttons()

    def _load_result(self, results_directory: Path, output: str) -> GuiCallbacks:
        from ...batch.result_editor import EditableResult

        result = EditableResult.load(results_directory, output)
        yield partial(self._show_result, result, load_editable_labels(result))

    def _show_result(self, result: EditableResult, labels_by_step: dict[str, np.ndarray]) -> None:
        self.result_layers = BatchResultLayers(self.viewer, result, labels_by_step)
        self.image_list.select_output(result.record.output)
        self._update_buttons()

    def save_and_open_next(self) -> None:
        """Save the edits of the open result, update the tables, and open the next result."""
        if self.result_layers and not self._batch_queue.is_busy:
            with self.report_errors():
                edited_labels = self.result_layers.get_edited_labels()
                self._batch_queue.replace_jobs(self._save_edits(self.result_layers, edited_labels))

    def _save_edits(
        self, result_layers: BatchResultLayers, edited_labels: dict[str, np.ndarray]
    ) -> GuiCallbacks:
        if edited_labels:
            summary = result_layers.result.save(edited_labels)
            yield partial(self._show_saved, result_layers, edited_labels, summary)
        yield partial(self._open_next_result, result_layers.result)

    def _show_saved(
        self,
        result_layers: BatchResultLayers,
        edited_labels: dict[str, np.ndarray],
        summary: BatchSummary,
    ) -> None:
        """Update the list without reordering it, since the user is going through it in order."""
        result_layers.saved_labels |= edited_labels
        self._show_summary(summary, [], self._list_outputs())

    def _open_next_result(self, result: EditableResult) -> None:
        """Close `result`, and open the next image in the list that has a label file."""
        outputs = self._list_outputs()
        later_outputs = []
        if result.record.output in outputs:
            later_outputs = outputs[outputs.index(result.record.output) + 1 :]
        results_directory = result.directory.path
        next_output = _find_first_existing_output(results_directory, later_outputs)
        with self.report_errors():
            self._close_result()
            if next_output:
                self._batch_queue.enqueue_job(self._load_result(results_directory, next_output))


def _find_first_existing_output(results_directory: Path, outputs: Sequence[str]) -> str | None:
    return next((output for output in outputs if (results_directory / output).exists()), None)
