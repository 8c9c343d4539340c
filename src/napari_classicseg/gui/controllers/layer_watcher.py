"""Updates the inputs of unselected steps when the user edits a layer that they read."""

from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from napari.layers import Layer
from napari.utils.events import Event
from qtpy.QtCore import QTimer

from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..layers import annotations
from ..layers.grid import Grid
from .layer_bindings import LayerBindings


class LayerWatcher:
    """Complements the combo boxes, which track only the layers of the selected step."""

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        bindings: LayerBindings,
        get_grid: Callable[[], Grid | None],
    ) -> None:
        self._context = context
        self._workspace = workspace
        self._bindings = bindings
        self._get_grid = get_grid
        self._watched_layers: WeakSet[Layer] = WeakSet()

    def watch_layer(self, layer: Layer) -> None:
        """Track edits of a layer that stays in the viewer when another step is selected."""
        if self._bindings.is_owned(layer) or layer in self._watched_layers:
            return
        self._watched_layers.add(layer)
        for emitter in (layer.events.data, getattr(layer.events, "paint", None)):
            if emitter is not None:
                self._context.connect_event(emitter, self._on_watched_layer_changed)

    def _on_watched_layer_changed(self, event: Event) -> None:
        QTimer.singleShot(0, partial(self._sync_unselected_steps, event.source))

    def _sync_unselected_steps(self, layer: Layer) -> None:
        """Reread `layer` for each step, other than the selected one, that has it as an input."""
        workspace = self._workspace
        layer_grid = self._get_grid()
        for input_id, binding in self._bindings.list_bindings():
            image_key, step_name, key = input_id
            if binding.layer is not layer or image_key != workspace.annotation_key:
                continue
            is_unselected = (
                step_name != workspace.selected_name and step_name in workspace.state.names
            )
            if is_unselected and layer_grid:
                with self._context.report_errors():
                    is_ordered = workspace.state[step_name].method_spec.tool == "path"
                    value = annotations.read_annotation(layer, key, layer_grid, is_ordered)
                    self._bindings.bind(input_id, layer, value)
                    workspace.set_annotation(key, value, name=step_name)
