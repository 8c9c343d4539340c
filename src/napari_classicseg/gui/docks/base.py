"""The base class of all docks: scrolling layout, status messages, progress bar and cleanup."""

import re
import time
from collections.abc import Sequence

from napari import Viewer
from napari.utils.theme import get_theme
from qtpy.QtCore import QEvent, QSize, Qt, QTimer
from qtpy.QtWidgets import (
    QApplication,
    QDockWidget,
    QFrame,
    QProgressBar,
    QScrollArea,
    QSizePolicy,
    QTabBar,
    QVBoxLayout,
    QWidget,
)
from vispy.gloo import get_current_canvas

from ...core.notices import get_warnings
from ..dock_context import DockContext
from ..job_queue import JobQueue, compilation_listener
from ..launch import MENU_SUFFIX
from ..widgets.factories import (
    create_button,
    create_label,
    create_row,
    format_setting_title,
    set_tooltip,
)

PROGRESS_BAR_DELAY_SECONDS = 0.25
#: A message of this many characters or more is truncated. Its tooltip has the full text.
MESSAGE_LENGTH_LIMIT = 300
TRUNCATED_MESSAGE_LENGTH = 280


def _activate_canvas_gl_context(_event: object) -> None:
    """Make the canvas's OpenGL context current before napari removes a layer.

    napari frees the layer's textures in whichever context is current. If that is Qt's own
    context and the layer was hidden, as previews often are, Mesa crashes.
    """
    canvas = get_current_canvas()
    if canvas:
        canvas.set_current()


def _disable_tab_elision(dock_widget: QDockWidget) -> None:
    """Drop the plugin's name from the title, and make the tab bars scroll.

    With many docks open, Qt would otherwise elide each tab to a single letter.
    """
    dock_widget.setWindowTitle(dock_widget.windowTitle().removesuffix(MENU_SUFFIX))
    main_window = dock_widget.parent()
    if not main_window:
        return
    for child in main_window.children():
        if isinstance(child, QTabBar):
            child.setElideMode(Qt.TextElideMode.ElideNone)
            child.setUsesScrollButtons(True)


class BaseDock(QWidget):
    """A dock that calls `refresh` once after any number of calls to `schedule_refresh`.

    While the dock is inactive, the refresh is deferred. A subclass adds its widgets to
    `body_layout`, which scrolls, and to `footer_layout`, which does not.
    """

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # The proxy that napari passes to plugins is slow, and breaks the identity of layers.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.error_message = ""  #: The displayed error, or "" if there is none.
        self._needs_refresh = False
        self._busy_since = 0.0  #: From `time.perf_counter`; 0 while no job runs.
        self.context = DockContext(self.viewer, self.show_error)
        self.cleanup = self.context.cleanup
        self.connect_event = self.context.connect_event
        self.report_errors = self.context.report_errors
        self.viewer.layers.events.removing.connect(_activate_canvas_gl_context)
        self._job_queues: list[JobQueue] = []
        self._refresh_timer = QTimer(self, singleShot=True, interval=0)
        self._refresh_timer.timeout.connect(self._on_refresh_timeout)
        self.destroyed.connect(lambda *_, cleanup=self.cleanup: cleanup.close())
        QApplication.instance().aboutToQuit.connect(self.cancel_jobs)
        self._build_scroll_area()
        self._build_footer()
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setMinimumWidth(340)

    def _build_scroll_area(self) -> None:
        content = QWidget()
        self.body_layout = QVBoxLayout(content)
        self.body_layout.setContentsMargins(0, 0, 2, 0)
        self.body_layout.setSpacing(4)
        self.scroll_area = QScrollArea(widgetResizable=True)
        self.scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.scroll_area.setWidget(content)

    def _build_footer(self) -> None:
        """Stack the scroll area and the initially hidden status labels and progress bar."""
        self.summary_label = create_label()
        self.message_label = create_label()
        self._progress_bar = set_tooltip(QProgressBar(), "How far the work is.")
        self._progress_bar.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.cancel_button = create_button("Cancel", "Stop the work.", self.cancel_jobs)
        self._progress_row = create_row(self._progress_bar, self.cancel_button)
        self.footer_layout = QVBoxLayout(self)
        self.footer_layout.setContentsMargins(6, 2, 4, 4)
        self.footer_layout.setSpacing(4)
        self.footer_layout.addWidget(self.scroll_area, 1)
        self.scroll_area.setVisible(True)
        for widget in (self.summary_label, self.message_label, self._progress_row):
            self.footer_layout.addWidget(widget, 0)
            widget.setVisible(False)

    def sizeHint(self) -> QSize:
        return QSize(360, 640)

    @property
    def is_active(self) -> bool:
        return self.context.is_active

    def create_job_queue(self) -> JobQueue:
        """Return a new queue that reports its progress and errors in this dock."""
        job_queue = JobQueue(self)
        job_queue.failed.connect(self.show_error)
        job_queue.progress_changed.connect(self._update_progress_bar)
        self._job_queues.append(job_queue)
        self.cleanup.callback(job_queue.close)
        return job_queue

    @property
    def is_busy(self) -> bool:
        """Whether a refresh is scheduled or a job has not finished."""
        return self._refresh_timer.isActive() or any(queue.is_busy for queue in self._job_queues)

    def schedule_refresh(self, *_: object) -> None:
        """Call `refresh` from the event loop, as soon as the dock is active."""
        self._needs_refresh = True
        if self.is_active:
            self._refresh_timer.start()

    def refresh(self) -> None:
        """Recompute what the dock shows from its inputs. Subclasses override this."""

    def cancel_jobs(self) -> None:
        """Cancel the scheduled refresh and the jobs of all queues."""
        if self.is_busy:
            self.show_status("Canceled.")
        self._refresh_timer.stop()
        for job_queue in self._job_queues:
            job_queue.cancel()
        self._progress_row.hide()

    def show_status(self, summary: str, notices: Sequence[str] = ()) -> None:
        """Clear any error, and show `summary` above `notices`, with quality warnings first."""
        self.error_message = ""
        self.summary_label.setText(summary)
        self.summary_label.setVisible(bool(summary))
        warnings = get_warnings(notices)
        text = " ".join(dict.fromkeys([*warnings, *notices]))
        if warnings:
            color = self._get_theme_color(dark_color="#ffd24d", light_color="#8a4b00")
            self._show_message(f"⚠ {text}", f"font-style: normal; color: {color}")
        else:
            self._show_message(text, "font-style: italic")

    def show_error(self, message: str) -> None:
        """Replace the summary and the notices with `message`, in red."""
        self.show_status("")
        self.error_message = message
        color = self._get_theme_color(dark_color="#ff8585", light_color="#b00020")
        self._show_message(message, f"font-style: normal; color: {color}")

    def _get_theme_color(self, dark_color: str, light_color: str) -> str:
        return dark_color if get_theme(self.viewer.theme).type == "dark" else light_color

    def _show_message(self, text: str, style_sheet: str) -> None:
        """Show `text`, with each `setting_name` in it replaced by the title of its control."""
        text = re.sub(r"`(\w+)`", lambda match: f"“{format_setting_title(match[1])}”", text)
        if len(text) < MESSAGE_LENGTH_LIMIT:
            self.message_label.setText(text)
        else:
            self.message_label.setText(text[:TRUNCATED_MESSAGE_LENGTH] + "…")
        self.message_label.setStyleSheet(style_sheet)
        set_tooltip(self.message_label, text)
        self.message_label.setVisible(bool(text))

    def _on_visibility_changed(self, is_visible: bool) -> None:
        dock_widget = self.parent()
        if dock_widget:
            # Qt reports a dock that was dragged out of a tab group as invisible.
            self.set_active(is_visible or (dock_widget.isFloating() and dock_widget.isVisible()))
            _disable_tab_elision(dock_widget)

    def set_active(self, is_active: bool) -> None:
        """Resume or suspend refreshes. A dock is inactive while hidden or behind another tab."""
        self.context.is_active = is_active
        if is_active and self._needs_refresh:
            self._refresh_timer.start()

    def dispose(self) -> None:
        """Stop all jobs and disconnect from the viewer. Called when the dock is closed."""
        self.context.is_active = False
        self._refresh_timer.stop()
        self.cleanup.close()

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ParentChange:
            if isinstance(self.parent(), QDockWidget):
                self.parent().visibilityChanged.connect(self._on_visibility_changed)
            elif self.parent() is None:  # napari closes a dock by unsetting its parent.
                self.dispose()
        return super().event(event)

    def _on_refresh_timeout(self) -> None:
        self._needs_refresh = False
        with self.report_errors():
            self.refresh()

    def _update_progress_bar(self) -> None:
        """Show the progress bar once jobs have run for `PROGRESS_BAR_DELAY_SECONDS`."""
        busy_queues = [queue for queue in self._job_queues if queue.is_busy]
        now = time.perf_counter()
        if not busy_queues:
            self._busy_since = 0.0
        elif not self._busy_since:
            self._busy_since = now
        is_visible = bool(busy_queues) and now - self._busy_since > PROGRESS_BAR_DELAY_SECONDS
        self._progress_row.setVisible(is_visible)
        if is_visible:
            is_compiling = compilation_listener.active_count > 0
            self._progress_bar.setFormat("Compiling, only this once…" if is_compiling else "%p%")
            self._progress_bar.setValue(round(100 * busy_queues[-1].progress_fraction))
