"""The tools for manual correction of objects, which translate mouse gestures into `Edit`s."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from napari import Viewer
from napari.layers import Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QPushButton, QWidget
from vispy.app import MouseEvent

from ...core.arrays import Array
from ...core.seeds import round_to_pixels
from ...workspace.edits import Edit
from ..dock_context import CLICK_TOLERANCE_PIXELS, DockContext
from ..layers.grid import Grid
from ..layers.hit_test import drop_time_coordinates, find_object_pixel, find_projected_pixel
from .factories import create_button, create_column, create_label, create_row

type Pixel = tuple[int, ...]  #: Spatial coordinates within one frame.


class EditTool(NamedTuple):
    shortcut: str  #: In napari's notation.
    hint: str


EDIT_TOOLS = {
    "Delete": EditTool("Shift-D", "Click an object to delete it."),
    "Merge": EditTool("Shift-M", "Drag across objects to merge them."),
    "Split": EditTool(
        "Shift-S", "Draw a line across an object, or click in each of its two parts."
    ),
    "Add": EditTool("Shift-A", "Click a missed object to add it."),
}
UNDO_SHORTCUT = "Shift-Z"


class _EditTarget(NamedTuple):
    """The labels that the tools edit, and the image under them."""

    layer_grid: Grid
    image_layer: Layer | None
    get_frame_labels: Callable[[int], Array]


class EditToolbar(QWidget):
    """At most one tool is active. The dock that owns the toolbar applies the requested edits."""

    edit_requested = Signal(object)  #: Carries an `Edit`.
    undo_requested = Signal()
    tool_toggled = Signal(bool)  #: Carries whether a tool is now active.

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._context = context
        self._viewer = context.viewer
        self.active_tool = ""  #: A key of `EDIT_TOOLS`, or "" for none.
        self._target: _EditTarget | None = None
        self._first_split_point: Pixel | None = None  #: Set between the two clicks of a split.
        self._are_keys_bound = False
        self.tool_buttons = {name: self._create_tool_button(name) for name in EDIT_TOOLS}
        self.undo_button = create_button(
            "Undo", "Take the last edit back. Key: Shift+Z.", self.undo_requested.emit
        )
        self._hint_label = create_label()
        button_row = create_row(*self.tool_buttons.values(), self.undo_button, stretch=None)
        create_column(button_row, self._hint_label, container=self)
        self._hint_label.hide()
        context.add_press_callback(self._on_mouse_drag)
        context.cleanup.callback(self.set_active, False)

    def _create_tool_button(self, tool_name: str) -> QPushButton:
        tool = EDIT_TOOLS[tool_name]
        tooltip = f"{tool.hint} Key: {tool.shortcut.replace('-', '+')}."
        button = create_button(tool_name, tooltip, partial(self.toggle_tool, tool_name))
        button.setCheckable(True)
        return button

    def set_target(
        self, layer_grid: Grid, image_layer: Layer | None, get_frame_labels: Callable[[int], Array]
    ) -> None:
        """Set the labels to edit. `get_frame_labels` takes a frame index."""
        self._target = _EditTarget(layer_grid, image_layer, get_frame_labels)

    def clear_target(self) -> None:
        self._target = None

    def set_active(self, is_active: bool) -> None:
        """Bind the shortcuts if `is_active`. Otherwise unbind them, and deactivate the tool."""
        if is_active != self._are_keys_bound:
            self._are_keys_bound = is_active
            actions: dict[str, Callable[[], object]] = {
                tool.shortcut: partial(self.toggle_tool, name) for name, tool in EDIT_TOOLS.items()
            }
            actions[UNDO_SHORTCUT] = self.undo_requested.emit
            for shortcut, action in actions.items():
                handler = (lambda _viewer, action=action: action()) if is_active else None
                self._viewer.bind_key(shortcut, handler, overwrite=True)
        if self.active_tool and not is_active:
            self.toggle_tool(self.active_tool)

    def toggle_tool(self, tool_name: str) -> None:
        """Activate the tool `tool_name`, or deactivate it if it is already active."""
        self.active_tool = "" if tool_name == self.active_tool else tool_name
        self._first_split_point = None
        for name, button in self.tool_buttons.items():
            button.setChecked(name == self.active_tool)
        self._hint_label.setText(EDIT_TOOLS[tool_name].hint)
        self._hint_label.setVisible(bool(self.active_tool))
        active_layer = self._viewer.layers.selection.active
        if self.active_tool and active_layer is not None:
            active_layer.mode = "pan_zoom"
        self._viewer.scene.camera.mouse_pan = self.active_tool not in ("Merge", "Split")
        self.tool_toggled.emit(bool(self.active_tool))

    def _on_mouse_drag(self, viewer: Viewer, event: MouseEvent) -> Iterator[None]:
        """Collect the pixels of one gesture. napari updates `event` in place after each yield."""
        layer_mode = getattr(viewer.layers.selection.active, "mode", "pan_zoom")
        if not (self.active_tool and self._target) or layer_mode != "pan_zoom":
            return
        press_screen_position = np.array(event.pos)
        path = [self._find_event_pixel(event)]
        is_drag = False
        yield
        while event.type == "mouse_move":
            if np.abs(event.pos - press_screen_position).max() >= CLICK_TOLERANCE_PIXELS:
                is_drag = True
            path.append(self._find_event_pixel(event))
            yield
        unique_pixels = tuple(dict.fromkeys(pixel for pixel in path if pixel is not None))
        if unique_pixels and self._target:
            with self._context.report_errors():
                self._emit_edit(self._target.layer_grid, unique_pixels, is_drag)

    def _find_event_pixel(self, event: MouseEvent) -> Pixel | None:
        """Return the pixel under the cursor. In a 3-D view, it is None if the ray hits nothing."""
        assert self._target is not None
        layer_grid, image_layer, get_frame_labels = self._target
        viewer = self._viewer
        ray = (event.position, event.view_direction)
        pixel: np.ndarray | None
        if viewer.dims.ndisplay == 2:
            # There is no bounds check, because a line may start outside the image.
            pixel = round_to_pixels(layer_grid.from_world_position(viewer, event.position))
        elif self.active_tool == "Add":
            pixel = find_projected_pixel(viewer, layer_grid, image_layer, *ray)
        else:
            frame_index, _ = layer_grid.get_displayed_window(viewer)
            pixel = find_object_pixel(viewer, layer_grid, get_frame_labels(frame_index), *ray)
        return None if pixel is None else tuple(drop_time_coordinates(layer_grid, pixel).tolist())

    def _emit_edit(self, layer_grid: Grid, pixels: tuple[Pixel, ...], is_drag: bool) -> None:
        """Request the edit that the active tool makes of a gesture through `pixels`."""
        frame_index, window = layer_grid.get_displayed_window(self._viewer)
        if self.active_tool == "Merge":
            self.edit_requested.emit(Edit("merge", pixels, frame_index))
        elif self.active_tool == "Split" and is_drag and self._viewer.dims.ndisplay == 2:
            sliced_axes = (axis for axis, extent in enumerate(window) if extent.start is not None)
            self.edit_requested.emit(Edit("cut", pixels, frame_index, next(sliced_axes, 0)))
        elif self.active_tool == "Split":
            self._request_seeded_split(pixels, frame_index, is_drag)
        elif not is_drag:  # With Delete and Add, a drag pans the view.
            is_delete = self.active_tool == "Delete"
            edit = Edit("delete" if is_delete else "add", pixels[:1], frame_index)
            self.edit_requested.emit(edit)

    def _request_seeded_split(
        self, pixels: tuple[Pixel, ...], frame_index: int, is_drag: bool
    ) -> None:
        """Split between the ends of a drag or two clicks. A first click is only recorded."""
        if is_drag:
            seeds = (pixels[0], pixels[-1])
        elif self._first_split_point is not None:
            seeds = (self._first_split_point, pixels[0])
        else:
            self._first_split_point = pixels[0]
            self._hint_label.setText("Now click in its other part.")
            return
        self._first_split_point = None
        self._hint_label.setText(EDIT_TOOLS["Split"].hint)
        self.edit_requested.emit(Edit("split", seeds, frame_index))
