"""The label of the next seed or stroke, its shortcuts, and the click that adds a seed."""

from napari import Viewer
from napari.layers import Layer, Points
from vispy.app import MouseEvent

from ..dock_context import DockContext
from ..layers import annotations
from ..layers.grid import Grid
from ..layers.hit_test import PointClick
from ..widgets.inputs_form import InputsForm
from ..widgets.source import SourceForm

LABELED_TOOLS = ("points", "scribbles")  #: Their annotations get the label of `label_spin_box`.


class SeedTools:
    """Acts on the layers that an `InputsForm` shows for the `LABELED_TOOLS`."""

    def __init__(self, context: DockContext, form: InputsForm, source_form: SourceForm) -> None:
        self._context = context
        self._viewer = context.viewer
        self._form = form
        self._source_form = source_form
        self._grid: Grid | None = None
        self._keys: list[str] = []
        self._pending_click: PointClick | None = None
        form.label_spin_box.valueChanged.connect(self._set_next_label)
        context.connect_event(self._viewer.layers.selection.events.active, self.bind_label_keys)
        context.add_press_callback(self._on_mouse_press)

    def set_inputs(self, layer_grid: Grid | None, input_keys: list[str]) -> None:
        self._grid = layer_grid
        self._keys = [key for key in LABELED_TOOLS if key in input_keys]

    def pop_pending_click(self) -> PointClick | None:
        """Return the click from which napari has just added a seed, if any."""
        click = self._pending_click
        self._pending_click = None
        return click

    def bind_label_keys(self, *_: object) -> None:
        """Bind N and Shift+N on the active layer if it belongs to a labeled tool."""
        layer = self._viewer.layers.selection.active
        if layer is not None and layer in self._get_tool_layers():
            layer.bind_key("N", lambda _layer: self._increment_label(1), overwrite=True)
            layer.bind_key("Shift-N", lambda _layer: self._increment_label(-1), overwrite=True)
            self._set_next_label(self._form.label_spin_box.value())

    def _get_tool_layers(self) -> list[Layer]:
        layers = (self._form.combo_boxes[key].layer for key in self._keys)
        return [layer for layer in layers if layer is not None]

    def _increment_label(self, increment: int) -> None:
        if self._context.is_active:
            self._form.label_spin_box.stepBy(increment)

    def _set_next_label(self, label: int) -> None:
        for layer in self._get_tool_layers():
            annotations.set_next_label(layer, label)

    def _on_mouse_press(self, _viewer: Viewer, event: MouseEvent) -> None:
        """Record a click on the seeds layer, to be resolved after napari has added the point."""
        layer = self._viewer.layers.selection.active
        if self._grid and isinstance(layer, Points) and layer in self._get_tool_layers():
            self._pending_click = PointClick.from_event(
                self._viewer, self._grid, self._source_form.image_combo.layer, layer, event
            )
