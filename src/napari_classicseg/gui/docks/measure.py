"""The Measure dock: a table of any Labels layer, and its comparison with a reference layer."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels

from ...core.arrays import Array
from ...core.result import Segmentation
from ...io.registry import split_format_suffix
from ...measurement.columns import Table
from ...pipeline.tables.scan_table import build_scan_table, compare_scan
from ...pipeline.tables.summaries import format_summary_line
from ..job_queue import GuiCallbacks
from ..layers.grid import Grid
from ..layers.layer_metadata import get_layer_metadata
from ..layers.preview import PreviewLayer
from ..layers.provenance import get_provenance, infer_label_kind
from ..widgets.factories import (
    SHORT_LABEL_WIDTH,
    AlignedForm,
    create_button,
    create_combo_box,
    create_row,
    prompt_save_path,
)
from ..widgets.layer_combo_box import LayerComboBox
from ..widgets.measurements import MeasurementsPanel
from ..widgets.source import SourceForm
from ..widgets.tables import DataFrameView, set_layer_features
from .base import BaseDock

if TYPE_CHECKING:
    import pandas as pd

DISAGREEMENT_LEGEND = "In the layer Disagreement, 1 is missed, 2 is extra and 3 has another label."
ROW_PER_OBJECT_INDEX = 1  #: The entry "Each separate object" of `MeasureDock.row_mode_combo`.


class MeasureDock(BaseDock):
    """Measures the selected layer after every change, and stores the table as its features."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self._job_queue = self.create_job_queue()
        #: The Labels layer for which an image was last selected automatically.
        self._paired_labels_layer: Labels | None = None
        self._build_forms()
        self._build_result_views()
        self._build_buttons()
        self.labels_combo.changed.connect(self._on_labels_changed)
        self.measurements_panel.label_selected.connect(self._select_label)
        self.source_form.changed.connect(self.schedule_refresh)
        self.reference_combo.changed.connect(self.schedule_refresh)
        self.row_mode_combo.currentIndexChanged.connect(self.schedule_refresh)
        self._on_labels_changed()

    def _build_forms(self) -> None:
        self.labels_combo = LayerComboBox(self.context, Labels, "The labels to measure.")
        self.labels_combo.select_default_layer()
        self.source_form = SourceForm(self.context, fixed_texts=("None",))
        self.row_mode_combo = create_combo_box(
            "A row for each label, or for each connected piece of a label."
        )
        self.row_mode_combo.addItems(["Each label or class", "Each separate object"])
        self.reference_combo = LayerComboBox(
            self.context, Labels, "Score the labels against these.", ["None"]
        )
        labels_form = AlignedForm()
        labels_form.add_row("Labels", self.labels_combo).setFixedWidth(SHORT_LABEL_WIDTH)
        self.options_form = AlignedForm()
        self.options_form.add_row("A row for", self.row_mode_combo)
        self.options_form.add_row("Reference", self.reference_combo)
        for form in (labels_form, self.source_form, self.options_form):
            self.body_layout.addWidget(form)

    def _build_result_views(self) -> None:
        self.measurements_panel = MeasurementsPanel(self.context)
        self.table_view = self.measurements_panel.table_view
        self.scores_view = DataFrameView("Agreement with the reference, for each label.")
        self.disagreement_preview = PreviewLayer(self.viewer, "Disagreement", opacity=0.8)
        self.body_layout.addWidget(self.measurements_panel, 1)
        self.body_layout.addWidget(self.scores_view)
        self.scores_view.hide()

    def _build_buttons(self) -> None:
        self.export_button = create_button(
            "Export CSV…", "Save the table.", self._prompt_export_table
        )
        measure_button = create_button(
            "Measure", "Read the layers anew.", self.source_form.invalidate_grid
        )
        buttons = (measure_button, self.measurements_panel.plot_button, self.export_button)
        self.footer_layout.addWidget(create_row(*buttons, stretch=None))

    def _on_labels_changed(self) -> None:
        layer = self.labels_combo.layer
        if layer is not None and layer is not self._paired_labels_layer:
            self._select_matching_image(layer)
        self._paired_labels_layer = layer
        self.schedule_refresh()

    def _select_matching_image(self, labels_layer: Labels) -> None:
        """Select the image and the extra channel layers that belong to `labels_layer`, if any."""
        image_combo = self.source_form.image_combo
        scores = {image: _score_image_match(labels_layer, image) for image in image_combo.layers}
        best_score = max(scores.values(), default=0)
        if not best_score:
            return
        image_combo.select_default_layer(lambda image: scores[image] == best_score)
        provenance = get_provenance(labels_layer)
        extra_layer_ids = provenance.source_layer_ids[1:] if provenance else ()
        extra_layers = [
            image
            for image in scores
            if image.unique_id in extra_layer_ids and image not in self.source_form.layers
        ]
        self.source_form.set_extra_layers(extra_layers)

    def find_labels_grid(self, layer: Labels) -> tuple[Grid, bool]:
        """Return the grid on which to measure `layer`, and whether it has the selected image.

        This is the first pyramid level of the image that matches `layer`, starting with the
        selected level. If none does, it is the grid of `layer` itself.
        """
        image_grid = self.source_form.grid
        if image_grid is not None:
            if image_grid.matches_layer(layer):
                return image_grid, True
            image_layers = self.source_form.layers
            for level in range(len(image_layers[0].level_shapes)):
                level_grid = Grid.of(image_layers, level)
                if level_grid.matches_layer(layer):
                    return level_grid, True
        return Grid.of([layer]), False

    def refresh(self) -> None:
        """Discard the current scores, and start a job that measures the selected layer."""
        self._job_queue.cancel()
        self.export_button.setEnabled(False)
        self.scores_view.hide()
        self.disagreement_preview.remove()
        layer = self.labels_combo.layer
        if layer is None:
            self.measurements_panel.show_table(None)
            self.show_status("Keep a result, or open labels, to measure them.")
        else:
            self._job_queue.replace_jobs(self._create_measurement_job(layer))

    def _create_measurement_job(self, layer: Labels) -> GuiCallbacks:
        """Read the controls on the GUI thread, and return a job that measures and scores."""
        layer_grid, has_image = self.find_labels_grid(layer)
        scan = layer_grid.scan
        notices = []
        if not has_image and self.source_form.image_combo.layer is not None:
            notices.append("The image lies on another grid, so its intensities are left out.")
        reference_layer = self.reference_combo.layer
        reference = None if reference_layer is None else layer_grid.pixels_of(reference_layer)
        labels = layer_grid.pixels_of(layer)
        by_object = self.row_mode_combo.currentIndex() == ROW_PER_OBJECT_INDEX
        result = _create_segmentation(layer, labels)

        def run_job() -> GuiCallbacks:
            table = build_scan_table(
                replace(result, kind=infer_label_kind(layer, labels)),
                scan,
                with_intensities=has_image,
                by_object=by_object,
            )
            yield partial(self._show_table, table, layer_grid, labels)
            summary = format_summary_line(table)
            yield partial(self.show_status, summary, [*scan.notices, *notices])
            yield partial(set_layer_features, layer, table.to_pandas())
            if reference is not None:
                scores, score_summary, disagreement = compare_scan(labels, reference, scan)
                yield partial(self._show_scores, scores, layer_grid, disagreement)
                yield partial(
                    self.show_status, f"{summary}\n{score_summary}", [*notices, DISAGREEMENT_LEGEND]
                )

        return run_job()

    def show_error(self, message: str) -> None:
        super().show_error(message)
        self._clear_stale_table()

    def cancel_jobs(self) -> None:
        super().cancel_jobs()
        self._clear_stale_table()

    def _clear_stale_table(self) -> None:
        # The button is disabled from a change of the inputs until their table is shown.
        if not self.export_button.isEnabled():
            self.measurements_panel.show_table(None)

    def _show_table(self, table: Table, layer_grid: Grid, labels: Array) -> None:
        self.measurements_panel.show_table(table, layer_grid, labels)
        self.export_button.setEnabled(True)

    def _show_scores(self, scores: pd.DataFrame, layer_grid: Grid, disagreement: Array) -> None:
        self.scores_view.set_data_frame(scores)
        self.scores_view.show()
        self.disagreement_preview.show(layer_grid, None, disagreement)

    def _select_label(self, label: int) -> None:
        if self.labels_combo.layer is not None:
            self.labels_combo.layer.selected_label = label

    def export_table(self, path: Path) -> None:
        """Write the table as CSV, with each label's scores if a reference is selected."""
        with self.report_errors():
            scores = None if self.scores_view.isHidden() else self.scores_view.data_frame
            self.measurements_panel.export_csv(path, scores)

    def _prompt_export_table(self) -> None:
        layer = self.labels_combo.layer
        assert layer is not None  # The export button is disabled without a layer.
        path = prompt_save_path(self, "Export the table", f"{layer.name}.csv", "CSV (*.csv)")
        if path:
            self.export_table(path)

    def set_active(self, is_active: bool) -> None:
        """On activation, switch to the Labels layer that is selected in napari's layer list."""
        active_layer = self.viewer.layers.selection.active
        is_measurable = (
            active_layer in self.labels_combo.layers
            and active_layer is not self.reference_combo.layer
        )
        if is_active and not self.is_active and is_measurable:
            self.labels_combo.select_layer(active_layer)
        if not is_active:
            self.measurements_panel.selection_overlay.hide()
        super().set_active(is_active)

    def dispose(self) -> None:
        super().dispose()
        self.disagreement_preview.release()


def _create_segmentation(layer: Labels, labels: Array) -> Segmentation:
    """Return `labels` with the class names of `layer` and the fields of its original result."""
    provenance = get_provenance(layer)
    template = Segmentation(labels)
    if provenance and provenance.result_template:
        template = provenance.result_template
    return replace(template, labels=labels, names=dict(layer.metadata.get("names", {})))


def _score_image_match(labels_layer: Labels, image_layer: ImageLayer) -> float:
    """Return a score that is highest for the image to which `labels_layer` belongs.

    It is infinite if the labels were computed from the image. Otherwise it is the length of the
    image's layer name or file stem if the name of `labels_layer` starts with it, or else 0.
    """
    if labels_layer.metadata.get("source") == image_layer.unique_id:
        return float("inf")
    stems = [image_layer.name]
    path = get_layer_metadata(image_layer).path
    if path:
        stems.append(split_format_suffix(path)[0])
    return max((len(stem) for stem in stems if labels_layer.name.startswith(f"{stem}_")), default=0)
