"""The Workbench's workflow template buttons, and its search field for adding a step."""

from functools import partial

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QComboBox, QCompleter, QGridLayout, QPushButton, QWidget

from ...methods.catalog import load_all_methods
from ...methods.workflow_templates import WORKFLOW_TEMPLATES
from .factories import configure_combo_box, create_button, create_label

COLUMN_COUNT = 2


class WorkflowChooser(QWidget):
    """A grid with one button for each of `WORKFLOW_TEMPLATES`."""

    workflow_selected = Signal(str)  #: Carries the title of the template.

    def __init__(self) -> None:
        super().__init__()
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 8, 0, 0)
        heading = create_label("What do you want to find?")
        heading.setStyleSheet("font-weight: bold")
        layout.addWidget(heading, 0, 0, 1, COLUMN_COUNT)
        self.buttons: dict[str, QPushButton] = {}
        for index, (title, template) in enumerate(WORKFLOW_TEMPLATES.items()):
            on_click = partial(self.workflow_selected.emit, title)
            button = create_button(title, template.description, on_click)
            button.setMinimumHeight(34)
            row, column = divmod(index, COLUMN_COUNT)
            layout.addWidget(button, 1 + row, column)
            self.buttons[title] = button
        self._suggestion_label = create_label()
        layout.addWidget(self._suggestion_label, layout.rowCount(), 0, 1, COLUMN_COUNT)
        layout.setRowStretch(layout.rowCount(), 1)

    def show_suggestion(self, suggested_title: str) -> None:
        """Mark the button of `suggested_title` with a star. An empty title marks none."""
        for title, button in self.buttons.items():
            is_suggested = title == suggested_title
            button.setText(f"★ {title}" if is_suggested else title)
            button.setStyleSheet("font-weight: bold" if is_suggested else "")
        text = ""
        if suggested_title:
            text = f"★ suits this image. {WORKFLOW_TEMPLATES[suggested_title].description}"
        self._suggestion_label.setText(text)


class StepSearch(QComboBox):
    """An editable list of all methods, searchable by title and by their names in other software."""

    method_selected = Signal(str)  #: Carries the name of the method.

    def __init__(self) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        configure_combo_box(
            self, "Add a step after the selected one. Type any name that you know it by."
        )
        for method in sorted(load_all_methods(), key=lambda method: method.title.casefold()):
            aliases = f" ({', '.join(method.aliases)})" if method.aliases else ""
            self.addItem(method.title + aliases, method.name)
            self.setItemData(self.count() - 1, method.summary, Qt.ItemDataRole.ToolTipRole)
        self.completer().setFilterMode(Qt.MatchFlag.MatchContains)
        self.completer().setCompletionMode(QCompleter.CompletionMode.PopupCompletion)
        for view in (self.view(), self.completer().popup()):
            view.setMinimumWidth(340)
            view.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.lineEdit().setPlaceholderText("Add step…")
        self.setCurrentIndex(-1)
        self.activated.connect(self._select_method)
        self.lineEdit().returnPressed.connect(self._on_return_pressed)

    def _on_return_pressed(self) -> None:
        """Select the first entry that starts with the typed text, or else that contains it."""
        text = self.currentText().strip()
        if not text:
            return
        index = self.findText(text, Qt.MatchFlag.MatchStartsWith)
        if index < 0:
            index = self.findText(text, Qt.MatchFlag.MatchContains)
        self._select_method(index)

    def _select_method(self, index: int) -> None:
        if index >= 0:
            self.completer().popup().hide()
            self.setCurrentIndex(-1)
            self.clearEditText()
            self.method_selected.emit(self.itemData(index))
