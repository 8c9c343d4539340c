"""Drive napari and the docks as a user does, with mouse and key events on the real widgets."""

import time

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_classicseg.gui.launch import open_dock

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_BUTTON = Qt.MouseButton.NoButton


def process_events(seconds=0.02):
    """Run Qt's event loop for `seconds`, and then delete the objects that are scheduled for it."""
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        QApplication.processEvents()
        time.sleep(0.001)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def send_mouse_event(widget, event_name, position, modifiers=Qt.KeyboardModifier.NoModifier):
    """Send a left-button "ButtonPress", "Move" or "ButtonRelease" at the (x, y) `position`."""
    changed_button = NO_BUTTON if event_name == "Move" else LEFT_BUTTON
    pressed_buttons = NO_BUTTON if event_name == "ButtonRelease" else LEFT_BUTTON
    local_point = QPointF(*position)
    event = QMouseEvent(
        getattr(QEvent.Type, f"Mouse{event_name}"),
        local_point,
        widget.mapToGlobal(local_point),
        changed_button,
        pressed_buttons,
        modifiers,
    )
    QApplication.sendEvent(widget, event)


class GuiDriver:
    """User actions on one viewer. Those that take a `dock` wait until it is idle again."""

    def __init__(self, viewer):
        self.viewer = viewer
        self._canvas = viewer.window._qt_viewer.canvas

    def open_dock(self, title):
        """Open or raise a dock, wait for its first result, and return it."""
        dock = open_dock(self.viewer, title)
        self.wait_until_idle(dock)
        self.viewer.reset_view()
        return dock

    def wait_until_idle(self, dock, after=0.02, timeout=120):
        """Process events for `after` seconds, and then until `dock` has no pending jobs."""
        deadline = time.perf_counter() + timeout
        process_events(after)
        while dock.is_busy:
            assert time.perf_counter() < deadline, f"The dock is still busy after {timeout} s."
            process_events(0.005)

    def reset_viewer(self):
        """Close all docks without a prompt to save, remove all layers, and restore the view."""
        for dock in self.viewer.window.dock_widgets.values():
            workspace = getattr(dock, "workspace", None)
            if workspace:
                workspace.saved_state = workspace.state
        self.viewer.window.remove_dock_widget("all")
        self.viewer.layers.clear()
        self.viewer.dims.ndisplay = 2
        self.viewer.theme = "dark"
        process_events()

    def to_canvas_position(self, layer, pixel):
        """Return the (x, y) position on the canvas at which `pixel` of `layer` is drawn."""
        world_position = np.array(layer.data_to_world(pixel))[list(self.viewer.dims.displayed)]
        process_events()
        homogeneous = self._canvas.view.scene.transform.map([*world_position[::-1], 0][:3])
        return homogeneous[:2] / homogeneous[3]

    def drag_through_pixels(self, layer, *pixels):
        """Press the mouse on the first of `pixels`, move through the others, and release it."""
        positions = [self.to_canvas_position(layer, pixel) for pixel in pixels]
        send_mouse_event(self._canvas.native, "ButtonPress", positions[0])
        for position in positions[1:]:
            process_events()
            send_mouse_event(self._canvas.native, "Move", position)
        process_events()
        send_mouse_event(self._canvas.native, "ButtonRelease", positions[-1])
        process_events()

    def click_pixel(self, layer, pixel):
        self.drag_through_pixels(layer, pixel)

    def shift_click_pixel(self, layer, pixel):
        """Click `pixel` of `layer` with the Shift key pressed."""
        for event_name in ("ButtonPress", "ButtonRelease"):
            position = self.to_canvas_position(layer, pixel)
            send_mouse_event(
                self._canvas.native, event_name, position, Qt.KeyboardModifier.ShiftModifier
            )

    def press_key(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        QTest.keyClick(self._canvas.native, key, modifier)

    def type_text(self, field, text):
        """Replace the content of a `QLineEdit` with `text`, and press Return."""
        field.selectAll()
        QTest.keyClick(field, Qt.Key.Key_Delete)
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)

    def set_settings(self, dock, **values):
        """Enter `values` in the selected step's form. Numeric settings are typed as text."""
        for name, value in values.items():
            control = dock.step_editor.settings_form.controls[name]
            if hasattr(control, "field"):
                self.type_text(control.field.native, str(value))
            else:
                control.value = value
        self.wait_until_idle(dock)

    def select_method(self, dock, method_name):
        method_combo = dock.step_editor.method_combo
        method_combo.setCurrentIndex(method_combo.findData(method_name))
        self.wait_until_idle(dock)

    def select_entry(self, dock, combo_box, prefix):
        """Select the first entry of `combo_box` that starts with `prefix`."""
        index = combo_box.findText(prefix, Qt.MatchFlag.MatchStartsWith)
        assert index >= 0, f"No entry starts with {prefix!r}."
        combo_box.setCurrentIndex(index)
        self.wait_until_idle(dock)

    def add_step(self, dock, search_text):
        self.type_text(dock.step_search.lineEdit(), search_text)
        self.wait_until_idle(dock)

    def select_step(self, dock, step_name):
        index = dock.workspace.state.names.index(step_name)
        dock.step_list.setCurrentItem(dock.step_list.topLevelItem(index))
        self.wait_until_idle(dock)

    def export_result_layer(self, dock):
        """Click Keep, and return the one new layer that has a recipe."""
        previous_layers = list(self.viewer.layers)
        dock.export_controller.keep_button.click()
        self.wait_until_idle(dock)
        assert not dock.error_message
        (result_layer,) = (
            layer
            for layer in self.viewer.layers
            if layer not in previous_layers and "recipe" in layer.metadata
        )
        return result_layer

    def drag_plot_level(self, canvas, start_level, *levels):
        """Press on a chart at `start_level`, yield after moving to each of `levels`, and release.

        This is a generator, so nothing happens until it is iterated.
        """

        def to_viewport_position(level):
            y_center = np.mean(canvas.viewRange()[1])
            point = canvas.getViewBox().mapViewToScene(QPointF(level, y_center))
            return point.x(), point.y()

        process_events()
        QTest.mouseMove(canvas.viewport(), QPointF(*to_viewport_position(start_level)).toPoint())
        process_events()
        send_mouse_event(canvas.viewport(), "ButtonPress", to_viewport_position(start_level))
        for level in levels:
            process_events()
            send_mouse_event(canvas.viewport(), "Move", to_viewport_position(level))
            yield level
        send_mouse_event(canvas.viewport(), "ButtonRelease", to_viewport_position(levels[-1]))
