"""Synchronizes the inputs of the selected step with the layers and the rows that show them.

An input is either a link to an earlier step or an annotation that is read from a layer.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from napari import Viewer
from napari.layers import Labels, Layer, Points
from qtpy.QtCore import QObject, Signal

from ...core.settings import Role
from ...workspace.active_image import ActiveImage
from ...workspace.preview_events import PreviewEvents, StepSummaryReady
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..layers import annotations
from ..layers.annotations import get_input_spec
from ..layers.grid import Grid
from ..layers.preview import set_visible
from ..layers.provenance import get_provenance, get_provenance_if_unedited
from ..widgets.inputs_form import (
    CURRENT_SLICE_ENTRY,
    MAP_INPUT_KEYS,
    NONE_ENTRY,
    STORED_ENTRY,
    InputsForm,
    list_fixed_texts,
)
from ..widgets.source import SourceForm
from .layer_bindings import InputId, LayerBindings
from .layer_watcher import LayerWatcher
from .seed_tools import LABELED_TOOLS, SeedTools


class AnnotationLayerController(QObject):
    """Keeps an `InputsForm`, the annotation layers and the workspace consistent."""

    changed = Signal()  #: The user has changed an input, and the workspace is up to date.

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        preview_events: PreviewEvents,
        form: InputsForm,
        source_form: SourceForm,
        has_undo: bool,
    ) -> None:
        super().__init__()
        self._context = context
        self._viewer = context.viewer
        self._workspace = workspace
        self._form = form
        self._bindings = LayerBindings(context.viewer, has_undo)
        self._seed_tools = SeedTools(context, form, source_form)
        self._layer_watcher = LayerWatcher(context, workspace, self._bindings, lambda: self._grid)
        self._grid: Grid | None = None
        self._input_keys: list[str] = []  #: The inputs of the selected step.
        self._map_names_by_step: dict[str, Sequence[str]] = {}
        #: The image key, step name and method name for which the rows were last filled.
        self._displayed_step: tuple[str, str, str | None] | None = None
        self._displayed_inputs: tuple[object, ...] = ()  #: From `_describe_inputs`.
        self._active_tool = ""  #: An input key.
        self._is_image_current = False
        self._is_updating = False
        self._fits_current_slice = False
        form.input_changed.connect(self._on_input_changed)
        form.tool_requested.connect(self.activate_tool)
        form.clear_requested.connect(self._clear_annotations)
        for signal in (workspace.events.state_changed, workspace.events.selection_changed):
            context.connect_event(signal, self._on_workspace_changed)
        context.connect_event(preview_events.step_summary_ready, self._on_step_summary_ready)

    @property
    def has_active_tool(self) -> bool:
        return self._active_tool in self._input_keys

    def get_input_layer(self, step_name: str, key: str) -> Layer | None:
        """Return the layer that is bound to an input, if it is still in the viewer."""
        input_id = InputId(self._workspace.annotation_key, step_name, key)
        layer = self._bindings.get_binding(input_id).layer
        return layer if layer in self._viewer.layers else None

    def _get_input_id(self, key: str) -> InputId:
        return InputId(self._workspace.annotation_key, self._workspace.selected_name, key)

    @contextmanager
    def _suppress_updates(self) -> Iterator[None]:
        """Prevent reentrant updates between the rows and the workspace."""
        was_updating = self._is_updating
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = was_updating

    # From the workspace to the rows

    def suspend_updates(self) -> None:
        """Leave the rows unchanged until `switch_image` or `reload_image`."""
        self._is_image_current = False

    def switch_image(self, image: ActiveImage | None, layer_grid: Grid | None) -> None:
        """Make another image the workspace's source, and show the inputs that it has."""
        self._grid = layer_grid
        self._workspace.set_source(image)
        self._is_image_current = True
        self._show_step()

    def _describe_inputs(self) -> tuple[object, ...]:
        """Return the values of the workspace on which the rows depend, which omit the settings."""
        workspace = self._workspace
        if not workspace.selected_name:
            return ()
        step = workspace.step
        names = workspace.state.names
        return (names, step.name, step.method, step.inputs, step.given, workspace.annotations)

    def _on_workspace_changed(self) -> None:
        if self._describe_inputs() != self._displayed_inputs:
            self._show_step()

    def _on_step_summary_ready(self, summary: StepSummaryReady) -> None:
        known_names = self._map_names_by_step.get(summary.step_name, [])
        if summary.map_names is not None and summary.map_names != known_names:
            self._map_names_by_step[summary.step_name] = summary.map_names
            if summary.step_name != self._workspace.selected_name:
                self._show_step()

    def _show_step(self) -> None:
        """Show the inputs of the selected step. A newly shown step also gets default inputs."""
        if self._is_updating or not self._is_image_current:
            return
        workspace = self._workspace
        self._displayed_inputs = self._describe_inputs()
        step = workspace.step if workspace.selected_name else None
        self._input_keys = []
        if step:
            method_keys = step.get_keys_with_role(Role.ARRAY, Role.COORDINATES)
            self._input_keys = ["image", *method_keys, "mask"]
        step_id = (workspace.annotation_key, workspace.selected_name, step.method if step else None)
        is_new_step = step_id != self._displayed_step
        self._displayed_step = step_id
        with self._suppress_updates():
            displayed_ids = [self._get_input_id(key) for key in self._input_keys]
            self._bindings.release_others(displayed_ids, workspace.selected_name)
            for key in self._input_keys:
                self._show_input(key)
        self._form.show_rows(self._input_keys)
        self._seed_tools.set_inputs(self._grid, self._input_keys)
        self._form.label_spin_box.setEnabled(bool(step and step.method_spec.tool in LABELED_TOOLS))
        if is_new_step and step and self._grid:
            self._select_default_inputs()

    def _show_input(self, key: str) -> None:
        """Fill the combo box of one input, and select the entry that matches the workspace."""
        step = self._workspace.step
        combo_box = self._form.get_combo_box(key, step.method_spec)
        link = step.inputs.get(key)
        value = self._workspace.annotations.values.get(key)
        fixed_texts = list_fixed_texts(
            key, step, self._workspace.state.names, self._map_names_by_step
        )
        layer, bound_value = self._bindings.get_binding(self._get_input_id(key))
        is_current = bound_value == link if isinstance(bound_value, str) else bound_value is value
        entry: Layer | str | None
        if layer in combo_box.layers and is_current:
            entry = link if link and bound_value is None else layer
        elif key == "fit_region" and self._fits_current_slice and value is not None:
            entry = CURRENT_SLICE_ENTRY
        else:
            self._bindings.release(self._get_input_id(key))
            if link:
                entry = link
            elif value is not None:
                entry = self._restore_layer(key, value) or STORED_ENTRY
                if entry == STORED_ENTRY:
                    fixed_texts.append(STORED_ENTRY)
            else:  # An input that the recipe requires stays blank until the user selects one.
                entry = None if key in step.given else fixed_texts[0]
        if isinstance(entry, Layer) and self._bindings.is_owned(entry):
            set_visible(entry, self._context.is_active)
        combo_box.show_entry(entry, fixed_texts)

    def _restore_layer(self, key: str, value: object) -> Layer | None:
        """Return a new layer that shows the stored `value`, or None if that is not possible."""
        if self._grid is None or key in MAP_INPUT_KEYS:
            return None
        layer = None
        with self._context.report_errors():
            layer = self._bindings.create_layer(self._get_input_id(key), self._grid, value)
        return layer

    def set_active(self, is_active: bool) -> None:
        """Hide the owned layers while inactive, so that they take no input from other docks."""
        for key in self._input_keys:
            layer = self._form.combo_boxes[key].layer
            if self._bindings.is_owned(layer):
                set_visible(layer, is_active)
                if not is_active and annotations.is_empty(layer):
                    self._form.combo_boxes[key].show_entry(NONE_ENTRY)
                    self._bindings.release(self._get_input_id(key))
        if is_active and self.has_active_tool and not self._is_linked(self._active_tool):
            self.activate_tool(self._active_tool)

    def dispose(self) -> None:
        """Stop all updates and remove the empty owned layers. The others stay in the viewer."""
        self._is_updating = True
        self._grid = None
        self._bindings.release_empty_layers()

    # Default inputs and annotation tools

    def _is_linked(self, key: str) -> bool:
        return bool(self._workspace.step.inputs.get(key))

    def _select_default_inputs(self) -> None:
        """Select suitable layers for the step's missing inputs, and activate its tool."""
        step = self._workspace.step
        values = self._workspace.annotations.values
        method = step.method_spec

        def is_missing(key: str) -> bool:
            return key in self._input_keys and key not in values and not step.inputs.get(key)

        def is_mask_for_method(layer: Layer) -> bool:
            provenance = get_provenance(layer)
            if not provenance or provenance.state.steps[-1].method != method.masked_by:
                return False
            return self._is_layer_available(layer)

        if method.masked_by and is_missing("mask"):
            self._form.combo_boxes["mask"].select_default_layer(is_mask_for_method)
        if method.needs_annotations and is_missing("labels") and "probabilities" not in values:
            self._form.combo_boxes["labels"].select_default_layer(self._is_layer_available)
        tool = "points" if method.tool == "path" else method.tool
        if tool not in self._input_keys or step.inputs.get(tool) or step.inputs.get("scribbles"):
            return
        if tool == "points" and is_missing(tool) and self._form.combo_boxes[tool].layer is None:
            self._form.combo_boxes[tool].select_default_layer(self._is_usable_points_layer)
        self.activate_tool(tool)

    def _is_usable_points_layer(self, layer: Layer) -> bool:
        assert self._grid
        return self._is_layer_available(layer) and layer.ndim == len(self._grid.shape)

    def _is_layer_available(self, layer: Layer) -> bool:
        assert self._workspace.source
        return self._bindings.is_available(layer, self._workspace.source)

    def activate_tool(self, key: str) -> Layer | None:
        """Select the layer of input `key` in its drawing mode, creating it if necessary.

        Returns the layer, or None if there is no image or the step has no such input.
        """
        if self._grid is None or key not in self._input_keys:
            return None
        self._active_tool = key
        layer = self._form.combo_boxes[key].layer or self._create_tool_layer(key)
        set_visible(layer, True)
        self._viewer.layers.selection.active = layer
        layer.mode = "paint" if isinstance(layer, Labels) else get_input_spec(key).tool_mode
        self._seed_tools.bind_label_keys()
        return layer

    def _create_tool_layer(self, key: str) -> Layer:
        link = self._workspace.step.inputs.get(key)
        initial_labels = None
        if link and key == "examples":  # The linked step's objects are copied for correction.
            (result,) = self._workspace.create_evaluation().run_all_frames(link)
            initial_labels = result.labels
        assert self._grid
        layer = self._bindings.create_layer(self._get_input_id(key), self._grid, initial_labels)
        self._form.combo_boxes[key].select_layer(layer)
        return layer

    def _clear_annotations(self) -> None:
        """Clear the step's annotations. Their layers are only hidden, so they can be recovered."""
        keys = [key for key in self._input_keys if get_input_spec(key).tool_text]
        for key in keys:
            self._bindings.detach_layer(self._get_input_id(key))
        self._workspace.clear_annotations(keys)
        self._form.label_spin_box.setValue(1)
        self.activate_tool(self._active_tool)

    def _resolve_pending_click(self, seeds_layer: Points) -> None:
        """Correct the newest seed, or move it to the "outside" input after a Shift-click."""
        click = self._seed_tools.pop_pending_click()
        if not click:
            return
        outside_position = click.apply(seeds_layer, "outside" in self._input_keys)
        if outside_position is not None:
            outside_layer = self._form.combo_boxes["outside"].layer or self._create_tool_layer(
                "outside"
            )
            outside_layer.add(outside_layer.world_to_data(outside_position))
            self._sync_layer_to_workspace("outside", outside_layer)

    # From the rows and layers to the workspace

    def reload_image(self, image: ActiveImage, layer_grid: Grid | None) -> None:
        """Make `image` the workspace's source, and reread the annotation layers on `layer_grid`.

        It is the current image with other axes, spacing or pyramid level, so the annotations
        fall on other pixels.
        """
        layers = {
            key: self._form.combo_boxes[key].layer
            for key in self._input_keys
            if not self._is_linked(key)
        }
        for key in layers:
            self._bindings.pop_layer(self._get_input_id(key))
        self._grid = layer_grid
        with self._suppress_updates():
            self._workspace.set_source(image)
        self._is_image_current = True
        layers = {key: layer for key, layer in layers.items() if layer is not None}
        with self._context.report_errors():
            for key, layer in layers.items():
                value = self._workspace.annotations.values.get(key)
                self._bindings.bind(self._get_input_id(key), layer, value)
            for key, layer in layers.items():
                if not self._workspace.annotations.is_learned:
                    self._form.combo_boxes[key].show_entry(layer)
                    self._on_input_changed(key)
        self._show_step()
        self.changed.emit()

    def on_slice_changed(self) -> None:
        if self._fits_current_slice and "fit_region" in self._input_keys:
            self._on_input_changed("fit_region")

    def _on_input_changed(self, key: str) -> None:
        """Update the workspace after the entry of a row, or the content of its layer, changed."""
        if self._is_updating or key not in self._input_keys or self._grid is None:
            return
        if not self._is_link_still_valid(key):
            with self._suppress_updates(), self._context.report_errors():
                self._sync_row_to_workspace(key)
        self._show_step()
        self.changed.emit()

    def _is_link_still_valid(self, key: str) -> bool:
        """Return whether the input is linked through a layer that is now removed or unedited."""
        layer, value = self._bindings.get_binding(self._get_input_id(key))
        if not isinstance(value, str):
            return False
        if layer not in self._viewer.layers:
            return True
        return layer is self._form.combo_boxes[key].layer and bool(
            get_provenance_if_unedited(layer)
        )

    def _sync_row_to_workspace(self, key: str) -> None:
        combo_box = self._form.combo_boxes[key]
        layer = combo_box.layer
        text = combo_box.currentText()
        input_id = self._get_input_id(key)
        assert self._grid
        if key == "fit_region":
            self._fits_current_slice = layer is None and text == CURRENT_SLICE_ENTRY
        if self._bindings.get_binding(input_id).layer is not layer:
            self._bindings.release(input_id)
        if layer is not None:
            self._sync_layer_to_workspace(key, layer)
        elif key == "fit_region" and self._fits_current_slice:
            self._workspace.set_annotation(key, _create_slice_mask(self._viewer, self._grid))
        elif text != STORED_ENTRY:
            self._workspace.connect_input(key, text if combo_box.currentIndex() > 0 else None)

    def _sync_layer_to_workspace(self, key: str, layer: Layer) -> None:
        """Link the input to the steps that produced an unedited `layer`, or else read its data."""
        workspace = self._workspace
        layer_grid = self._grid
        assert layer_grid
        self._layer_watcher.watch_layer(layer)
        if key == "points":
            self._resolve_pending_click(layer)
            annotations.color_points(layer)
        provenance = get_provenance_if_unedited(layer)
        if provenance and workspace.can_link(provenance):
            workspace.set_annotation(key, None, provenance)
            self._bindings.bind(self._get_input_id(key), layer, workspace.step.inputs[key])
            return
        is_ordered = workspace.step.method_spec.tool == "path"
        value = annotations.read_annotation(layer, key, layer_grid, is_ordered)
        self._bindings.bind(self._get_input_id(key), layer, value)
        if value is not None or key in workspace.annotations.values or self._is_linked(key):
            workspace.set_annotation(key, value)
        if key == "labels" and workspace.step.method_spec.keeps_classes:
            workspace.update_step_fields(classes=dict(layer.metadata.get("names", {})))


def _create_slice_mask(viewer: Viewer, layer_grid: Grid) -> np.ndarray:
    """Return a broadcast mask with the shape of a frame that is True in the displayed slice."""
    shape = layer_grid.scan.shape
    _, window = layer_grid.get_displayed_window(viewer)
    compact_shape = [
        1 if axis_slice.start is None else length
        for axis_slice, length in zip(window, shape, strict=True)
    ]
    mask = np.zeros(compact_shape, bool)
    mask[window] = True
    return np.broadcast_to(mask, shape)
