"""Save and open session files, and prompt before unsaved changes are discarded."""

from collections.abc import Callable
from pathlib import Path

from napari.utils.notifications import show_warning
from qtpy.QtCore import QEvent, QObject, Signal
from qtpy.QtWidgets import QMessageBox, QWidget

from ...workspace.session_file import SESSION_SUFFIX, Session, load_session, save_session
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..job_queue import describe_error
from ..widgets.factories import prompt_open_path, prompt_save_path
from .navigation import NavigationController
from .source import SourceController

SESSION_FILE_FILTER = f"ClassicSeg work (*{SESSION_SUFFIX})"
StandardButton = QMessageBox.StandardButton


class SessionController(QObject):
    """Implements "Save work" and "Open work" for the Workbench."""

    message_posted = Signal(str, object)  #: Carries a summary and a sequence of notices.
    session_opened = Signal()

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        source_controller: SourceController,
        navigation_controller: NavigationController,
    ) -> None:
        super().__init__()
        self._context = context
        self._workspace = workspace
        self._source_controller = source_controller
        self._navigation_controller = navigation_controller
        self._path = Path(f"work{SESSION_SUFFIX}")  #: The file that was saved or opened last.
        self._window: QWidget | None = None
        self.unsaved_dialog: QMessageBox | None = None

    def watch_window_close(self, window: QWidget) -> None:
        """Prompt to save any unsaved changes before `window` closes."""
        self._window = window
        window.installEventFilter(self)

    def save_session(self, path: Path) -> None:
        """Write the steps, annotations and image references to `path`."""
        with self._context.report_errors():
            _write_session(self._workspace, self._create_session(), path)
            self._path = path
            self.message_posted.emit(f"Saved {path.name}", ())

    def open_session(self, path: Path) -> None:
        """Replace the workspace's state with the session at `path`, and show its first image."""
        with self._context.report_errors():
            stored_session = load_session(path)
            session, notices = self._navigation_controller.reopen_session_image(stored_session)
            self._source_controller.discard_pending_selection()
            self._workspace.replace_state(session.state, session.selected_name)
            self._workspace.saved_state = self._workspace.state
            self._path = path
            self.session_opened.emit()
            self.message_posted.emit(f"Opened {path.name}", notices)
            # These are notifications, because the next preview overwrites the dock's message.
            for notice in stored_session.notices:
                show_warning(notice)

    def prompt_save_session(self) -> None:
        path = prompt_save_path(self._window, "Save work", self._path.name, SESSION_FILE_FILTER)
        if path:
            self.save_session(path)

    def prompt_open_session(self) -> None:
        path = prompt_open_path(self._window, "Open work", SESSION_FILE_FILTER)
        if path:
            self.open_session(path)

    def on_dock_closed(self) -> None:
        """Prompt to save any unsaved changes.

        napari has already removed the dock, so the dialog is non-modal and has no Cancel button.
        """
        if self._window is None:
            return
        self._window.removeEventFilter(self)
        if self._should_prompt_to_save():
            dialog = self._create_unsaved_dialog(StandardButton.Save | StandardButton.Discard)
            self.unsaved_dialog = dialog
            dialog.setModal(False)
            dialog.show()

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        """Block the window's close event unless the user saves or discards the changes."""
        if event.type() != QEvent.Type.Close or not self._should_prompt_to_save():
            return False
        dialog = self._create_unsaved_dialog(
            StandardButton.Save | StandardButton.Discard | StandardButton.Cancel
        )
        self.unsaved_dialog = dialog
        if dialog.exec() != StandardButton.Discard and self._workspace.has_unsaved_changes:
            event.ignore()
            return True
        return False

    def _should_prompt_to_save(self) -> bool:
        # `Viewer.close` removes the layers first, so a script that calls it gets no prompt.
        return self._workspace.has_unsaved_changes and bool(self._context.viewer.layers)

    def _create_unsaved_dialog(self, buttons: QMessageBox.StandardButton) -> QMessageBox:
        text = "The Workbench has steps, marks or edits that are not saved. Save the work?"
        dialog = QMessageBox(QMessageBox.Icon.Question, "Unsaved work", text, buttons, self._window)
        prompt_until_saved = _create_save_prompt(
            self._window, self._workspace, self._create_session(), self._path.name
        )
        dialog.button(StandardButton.Save).clicked.connect(lambda *_: prompt_until_saved())
        return dialog

    def _create_session(self) -> Session:
        """Return the current state with the active image first, and then all annotated images."""
        workspace = self._workspace
        layer_grid = self._source_controller.grid
        if workspace.source and layer_grid:
            self._navigation_controller.record_image(workspace.source, layer_grid)
        state = workspace.get_state_with_fits()
        annotated_keys = [image_key for image_key, _ in state.annotations]
        image_keys = dict.fromkeys([workspace.annotation_key, *annotated_keys])
        visited_images = self._navigation_controller.visited_images
        images = tuple(visited_images[key] for key in image_keys if key in visited_images)
        return Session(state, workspace.selected_name, images)


def _write_session(workspace: Workspace, session: Session, path: Path) -> None:
    """Write `session` to `path`, and mark the state of `workspace` as saved."""
    save_session(session, path)
    workspace.saved_state = workspace.state


def _create_save_prompt(
    window: QWidget | None, workspace: Workspace, session: Session, default_name: str
) -> Callable[[], None]:
    """Return a function that prompts for a path until `session` is saved or the user cancels.

    It holds no reference to the dock, so it can be called after the dock has been destroyed.
    """

    def prompt_until_saved() -> None:
        while workspace.has_unsaved_changes:
            path = prompt_save_path(window, "Save work", default_name, SESSION_FILE_FILTER)
            if not path:
                return
            try:
                _write_session(workspace, session, path)
            except Exception as error:
                QMessageBox.warning(window, "Not saved", describe_error(error))

    return prompt_until_saved
