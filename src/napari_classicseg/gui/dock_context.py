"""The services that a dock provides to its widgets: viewer, event cleanup and error reporting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from napari import Viewer
from napari.utils.events import EventEmitter
from psygnal import SignalInstance
from vispy.app import MouseEvent

from .job_queue import describe_error

#: A press and a release within this many screen pixels are a click, not a drag.
CLICK_TOLERANCE_PIXELS = 4

#: Receives the world position of a click and its view direction, which is None in a 2-D view.
type ClickCallback = Callable[[Sequence[float], np.ndarray | None], object]


class DockContext:
    """Gives widgets access to the viewer, and ties their connections to the dock's lifetime."""

    def __init__(self, viewer: Viewer, show_error: Callable[[str], object]) -> None:
        self.viewer = viewer
        self._show_error = show_error
        self.cleanup = ExitStack()  #: Unwound when the dock closes.
        self.is_active = True  #: False while the dock is hidden or behind another dock's tab.

    def connect_event(
        self, emitter: EventEmitter | SignalInstance, callback: Callable[..., object]
    ) -> None:
        """Connect `callback` to a napari event or a psygnal signal until the dock closes."""
        emitter.connect(callback)
        self.cleanup.callback(emitter.disconnect, callback)

    def add_press_callback(self, callback: Callable[[Viewer, MouseEvent], object]) -> None:
        """Register a napari mouse drag callback until the dock closes."""
        self.viewer.mouse_drag_callbacks.append(callback)
        self.cleanup.callback(self.viewer.mouse_drag_callbacks.remove, callback)

    def add_click_callback(self, callback: ClickCallback) -> None:
        """Call `callback` for each click on the canvas while the dock is active."""

        def on_mouse_drag(_viewer: Viewer, event: MouseEvent) -> Iterator[None]:
            # napari updates `event` in place after each yield.
            press_screen_position = np.array(event.pos)
            world_position = event.position
            view_direction = event.view_direction
            yield
            while event.type == "mouse_move":
                yield
            drag_distance = np.abs(event.pos - press_screen_position).max()
            if self.is_active and drag_distance < CLICK_TOLERANCE_PIXELS:
                with self.report_errors():
                    callback(world_position, view_direction)

        self.add_press_callback(on_mouse_drag)

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Catch any exception of the block and show it in the dock instead of as a traceback."""
        try:
            yield
        except Exception as error:
            self._show_error(describe_error(error))
