"""The controls that apply only to certain methods or results."""

from collections.abc import Sequence

from napari.layers import Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox

from ...core.result import Segmentation
from ...workspace.evaluation import Evaluation
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..layers.grid import Grid
from ..layers.hit_test import drop_time_coordinates, find_pixel_at
from ..layers.preview import create_labels_layer, insert_result_layer
from .factories import AlignedForm, create_button, create_row, set_tooltip
from .inputs_form import InputsForm
from .maps import MapMenu
from .region_painter import RegionPainter


class ResultTools(AlignedForm):
    """Superpixel outlines and painting, mask correction, model reset and the affinity probe."""

    changed = Signal()  #: The preview must be redrawn.

    def __init__(
        self, context: DockContext, workspace: Workspace, inputs_form: InputsForm, map_menu: MapMenu
    ) -> None:
        super().__init__()
        self._viewer = context.viewer
        self._workspace = workspace
        self._inputs_form = inputs_form
        self._map_menu = map_menu
        self._displayed: tuple[Evaluation, Grid, Segmentation] | None = None
        self._displayed_method: tuple[str, bool] | None = None  #: And whether it has a model.
        self.outlines_checkbox = QCheckBox("Outlines")
        set_tooltip(self.outlines_checkbox, "Show only the borders. Show has the mean colors.")
        self.outlines_checkbox.setChecked(True)
        self.outlines_checkbox.toggled.connect(self.changed)
        self.region_painter = RegionPainter(context)
        self._superpixel_row = create_row(self.outlines_checkbox, self.region_painter)
        self.correct_mask_button = create_button(
            "Correct the mask",
            "Make the mask that the method found a layer. Painting on it changes the result.",
            self._create_editable_mask,
        )
        self.reset_model_button = create_button(
            "Forget what was learned",
            "Drop what it has learned from other images and from earlier marks.",
            workspace.reset_model,
        )
        for widget in (self._superpixel_row, self.correct_mask_button, self.reset_model_button):
            self.add_spanning_row(widget)
            self.set_row_visible(widget, False)
        context.add_click_callback(self._on_canvas_clicked)
        for signal in (workspace.events.state_changed, workspace.events.selection_changed):
            context.connect_event(signal, self._show_step)

    @property
    def draws_borders(self) -> bool:
        """Whether the preview shows region borders instead of filled labels."""
        return (
            bool(self._workspace.selected_name)
            and self._workspace.step.method_spec.outlined
            and self.outlines_checkbox.isChecked()
        )

    def _show_step(self) -> None:
        """Show the controls that apply to the selected step's method."""
        if not self._workspace.selected_name:
            return
        step = self._workspace.step
        has_model = step.method_spec.learns and step.settings.get("fit") is not None
        if (step.method, has_model) != self._displayed_method:
            self._displayed_method = (step.method, has_model)
            self.set_row_visible(self._superpixel_row, step.method_spec.outlined)
            self.set_row_visible(self.reset_model_button, has_model)

    def show_result(
        self,
        evaluation: Evaluation,
        layer_grid: Grid,
        result: Segmentation,
        image_layer: Layer | None,
    ) -> None:
        """Make `result` the target of the tools, and offer to correct its mask if it has one."""
        self._displayed = (evaluation, layer_grid, result)
        self.region_painter.set_regions(layer_grid, image_layer, result.labels)
        has_editable_mask = bool(result.mask_map_name) and layer_grid.scan.frame_count == 1
        self.set_row_visible(self.correct_mask_button, has_editable_mask)

    def clear_result(self) -> None:
        self._displayed = None
        self.region_painter.set_regions(None, None, None)
        self.set_row_visible(self.correct_mask_button, False)

    def _create_editable_mask(self) -> None:
        """Copy the mask that the method computed into a layer, and make that the step's mask."""
        assert self._displayed is not None
        _, layer_grid, result = self._displayed
        assert result.mask_map_name
        frame_mask = result.maps[result.mask_map_name].copy()
        mask = layer_grid.to_layer(layer_grid.scan.stack_frames([frame_mask]))
        layer = create_labels_layer(layer_grid, mask, "Corrected mask", opacity=0.2)
        layer = insert_result_layer(self._viewer, layer)
        layer.colormap = {0: "transparent", 1: "white", None: "white"}  # No class is white.
        layer.n_edit_dimensions = min(layer.ndim, 3)
        self._inputs_form.combo_boxes["mask"].select_layer(layer)
        self._viewer.layers.selection.active = layer
        layer.mode = "paint"

    def _on_canvas_clicked(self, position: Sequence[float], _direction: object) -> None:
        """Show the clicked pixel's affinity map, if the result can compute one."""
        if self._displayed is None:
            return
        evaluation, layer_grid, result = self._displayed
        if not result.compute_pixel_map:
            return
        pixel = find_pixel_at(self._viewer, layer_grid, position)
        if pixel is not None:
            frame_pixel = drop_time_coordinates(layer_grid, pixel).tolist()
            affinities = result.compute_pixel_map(frame_pixel)
            self._map_menu.show_probe(layer_grid, evaluation.frame_executor.frame_index, affinities)
