"""Factory functions for the basic Qt widgets, layouts and file dialogs of the docks."""

import html
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

# Widths of the label column of an `AlignedForm`, in pixels.
LABEL_WIDTH = 124
SHORT_LABEL_WIDTH = 48


def format_setting_title(setting_name: str) -> str:
    """Return the label of a setting's control, such as "Min size" for "min_size"."""
    return "Rule" if setting_name == "method" else setting_name.replace("_", " ").capitalize()


def set_tooltip[WidgetT: QWidget](widget: WidgetT, text: str) -> WidgetT:
    """Set `text`, without backticks, as the tooltip of `widget`, and return `widget`."""
    escaped_text = html.escape(text.replace("`", ""))
    widget.setToolTip(f"<qt>{escaped_text}</qt>")  # Qt wraps only rich text.
    return widget


def create_button(
    text: str, tooltip: str, on_click: Callable[[], object] | None = None
) -> QPushButton:
    """Return a button that calls `on_click` without Qt's `checked` argument."""
    button = QPushButton(text)
    if on_click:
        button.clicked.connect(lambda *_: on_click())
    return set_tooltip(button, tooltip)


def create_row(*widgets: QWidget, stretch: int | None = 0) -> QWidget:
    """Return a container with `widgets` side by side.

    The widget at index `stretch` takes the extra width. With None, all widgets stretch equally.
    """
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(stretch is None or stretch == index))
    return container


def create_column(
    *widgets: QWidget, stretch: QWidget | None = None, container: QWidget | None = None
) -> QWidget:
    """Stack `widgets` vertically in `container`, or in a new widget, and return the container.

    The widget `stretch` takes the extra height.
    """
    if container is None:
        container = QWidget()
    layout = QVBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget, int(widget is stretch))
    return container


class AlignedForm(QWidget):
    """A form whose labels have a fixed width, so that its rows align with those of other forms."""

    def __init__(self) -> None:
        super().__init__()
        self._layout = QFormLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(4)
        self._layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def add_row(self, label_text: str, widget: QWidget) -> QLabel:
        """Append `widget` with a label that has the same tooltip, and return the label."""
        label = create_label(label_text)
        label.setFixedWidth(LABEL_WIDTH)
        label.setToolTip(widget.toolTip())
        self._layout.addRow(label, widget)
        return label

    def add_spanning_row(self, widget: QWidget) -> None:
        self._layout.addRow(widget)

    def set_row_visible(self, widget: QWidget, is_visible: bool) -> None:
        self._layout.setRowVisible(widget, is_visible)


def create_label(text: str = "") -> QLabel:
    """Return a wrapping, selectable label that never interprets its text as HTML."""
    label = QLabel(text, wordWrap=True)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(1)
    return label


def create_combo_box(tooltip: str) -> QComboBox:
    combo_box = QComboBox()
    configure_combo_box(combo_box, tooltip)
    return combo_box


def configure_combo_box(combo_box: QComboBox, tooltip: str) -> None:
    """Set the tooltip, and make `combo_box` elide long entries instead of widening the dock."""
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.setMinimumContentsLength(6)
    combo_box.setMaxVisibleItems(24)
    combo_box.view().setTextElideMode(Qt.TextElideMode.ElideLeft)  # Names differ at their ends.
    set_tooltip(combo_box, tooltip)


def fill_combo_box(
    combo_box: QComboBox, entries: Sequence[tuple[str, object]], selected_value: object
) -> None:
    """Set the (text, value) `entries` and select `selected_value`, without emitting a signal.

    If no entry has `selected_value`, the selection is empty.
    """
    with QSignalBlocker(combo_box):
        current_entries = [
            (combo_box.itemText(index), combo_box.itemData(index))
            for index in range(combo_box.count())
        ]
        if list(entries) != current_entries:
            combo_box.clear()
            for text, value in entries:
                combo_box.addItem(text, value)
        values = [value for _, value in entries]
        combo_box.setCurrentIndex(values.index(selected_value) if selected_value in values else -1)


def prompt_save_path(
    parent: QWidget | None, caption: str, default_name: str, file_filter: str
) -> Path | None:
    """Return the path that the user chooses in a save dialog, or None if they cancel.

    The dialog appends the extension of `default_name`, and confirms before overwriting a file.
    """
    sanitized_name = re.sub(r'[\\/:*?"<>|]', "_", default_name)
    dialog = QFileDialog(parent, caption, sanitized_name, file_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(default_name).suffix)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def prompt_open_path(parent: QWidget | None, caption: str, file_filter: str) -> Path | None:
    """Return the existing file that the user chooses in a dialog, or None if they cancel."""
    file_name, _ = QFileDialog.getOpenFileName(parent, caption, "", file_filter)
    return Path(file_name) if file_name else None
