"""The list of the workspace's steps, each with a summary of its result."""

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from ...workspace.preview_events import PreviewEvents, StepSummaryReady
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from .factories import set_tooltip

MAX_VISIBLE_ROWS = 5
NAME_COLUMN = 0
SUMMARY_COLUMN = 1


class StepList(QTreeWidget):
    """Selects and renames steps directly in the workspace."""

    def __init__(
        self, context: DockContext, workspace: Workspace, preview_events: PreviewEvents
    ) -> None:
        super().__init__(columnCount=2, headerHidden=True, rootIsDecorated=False)
        set_tooltip(
            self, "Select a step to change it; the later ones follow. Double-click to rename it."
        )
        self._context = context
        self._workspace = workspace
        self._step_names: list[str] = []  #: The name of each row before any edit by the user.
        self.setStyleSheet("QTreeView::item {padding: 1px 2px}")
        self.setEditTriggers(QTreeWidget.EditTrigger.NoEditTriggers)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.header().setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.ResizeToContents)
        self.currentItemChanged.connect(self._on_current_item_changed)
        self.itemDoubleClicked.connect(lambda item, _column: self.editItem(item, NAME_COLUMN))
        self.itemChanged.connect(self._on_item_renamed)
        context.connect_event(workspace.events.state_changed, self._on_state_changed)
        context.connect_event(workspace.events.selection_changed, self._show_steps)
        context.connect_event(preview_events.step_summary_ready, self._on_step_summary_ready)

    def _on_state_changed(self) -> None:
        if self._workspace.state.names != self._step_names:
            self._show_steps()

    def _on_step_summary_ready(self, summary: StepSummaryReady) -> None:
        self._set_summary(summary.step_name, summary.text)

    def _show_steps(self) -> None:
        """Update the rows from the workspace. A row whose name is unchanged keeps its summary."""
        step_names = self._workspace.state.names
        with QSignalBlocker(self):
            self._set_row_count(len(step_names))
            for index, name in enumerate(step_names):
                item = self.topLevelItem(index)
                if item.text(NAME_COLUMN) != name:
                    item.setText(NAME_COLUMN, name)
                    item.setText(SUMMARY_COLUMN, "")
                if name == self._workspace.selected_name:
                    self.setCurrentItem(item)
        if len(step_names) != len(self._step_names):
            visible_row_count = min(len(step_names), MAX_VISIBLE_ROWS)
            row_height = max(self.sizeHintForRow(0), 1)
            self.setFixedHeight(visible_row_count * row_height + 2 * self.frameWidth() + 2)
        self._step_names = step_names

    def _set_row_count(self, row_count: int) -> None:
        while self.topLevelItemCount() > row_count:
            self.takeTopLevelItem(row_count)
        while self.topLevelItemCount() < row_count:
            item = QTreeWidgetItem(self)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)

    def _set_summary(self, step_name: str, summary: str) -> None:
        if step_name in self._step_names:
            item = self.topLevelItem(self._step_names.index(step_name))
            with QSignalBlocker(self):
                item.setText(SUMMARY_COLUMN, summary)

    def clear_summaries(self) -> None:
        for step_name in self._step_names:
            self._set_summary(step_name, "")

    def _get_step_name(self, item: QTreeWidgetItem) -> str:
        return self._step_names[self.indexOfTopLevelItem(item)]

    def _on_current_item_changed(self, item: QTreeWidgetItem | None, _previous: object) -> None:
        if item is not None:
            self._workspace.select_step(self._get_step_name(item))

    def _on_item_renamed(self, item: QTreeWidgetItem, _column: int) -> None:
        with self._context.report_errors():
            self._workspace.rename_step(self._get_step_name(item), item.text(NAME_COLUMN).strip())
        self._show_steps()  # This restores the old name if the new one was rejected.
