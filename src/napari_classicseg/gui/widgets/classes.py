"""The class table, in which classes are renamed, merged or assigned to the background."""

from collections.abc import Mapping, Sequence

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from ...measurement.columns import Table
from ...pipeline.tables.summaries import format_number, get_class_names
from ...pipeline.thumbnails import get_label_colors
from .factories import create_button, create_column, create_row, set_tooltip

ROW_HEIGHT = 19  #: Pixels.
MAX_VISIBLE_ROWS = 4
MAX_MEAN_CHANNELS = 3  #: The Mean column shows only this many channels.
NAME_COLUMN = 0


class ClassTable(QWidget):
    """One row for each class of a result. It requests changes and does not apply them itself."""

    relabel_requested = Signal(object)  #: Carries a mapping from fitted labels to new labels.
    rename_requested = Signal(int, str)  #: Carries a label and its new name.

    def __init__(self) -> None:
        super().__init__()
        self._labels: list[int] = []  #: The label of each row.
        self._relabel: Mapping[int, int] = {}
        self.table = _create_table_widget()
        self.table.itemChanged.connect(self._on_item_changed)
        self.table.itemSelectionChanged.connect(self._update_buttons)
        self.merge_button = create_button(
            "Merge", "Merge the selected classes.", lambda: self._relabel_selected(None)
        )
        self.background_button = create_button(
            "To background", "Give them label 0.", lambda: self._relabel_selected(0)
        )
        self.reset_button = create_button(
            "Undo all", "Show the classes as fitted.", lambda: self.relabel_requested.emit({})
        )
        self._button_row = create_row(
            self.merge_button, self.background_button, self.reset_button, stretch=None
        )
        create_column(self.table, self._button_row, container=self)

    def show_classes(self, measurements: Table | None, relabel: Mapping[int, int]) -> None:
        """Show the classes in `measurements`, to which `relabel` was applied. None hides them."""
        self.setVisible(measurements is not None)
        if measurements is None:
            return
        self._labels = measurements["label"].tolist()
        self._relabel = relabel
        with QSignalBlocker(self.table):
            self._fill_table(measurements)
        visible_row_count = min(len(measurements), MAX_VISIBLE_ROWS) + 1  # With the header.
        self.table.setFixedHeight(visible_row_count * ROW_HEIGHT + 8)
        self._update_buttons()

    def _fill_table(self, measurements: Table) -> None:
        sizes, unit = measurements.to_display_unit(measurements.size_quantity)
        mean_columns = [
            measurements.columns[quantity] for quantity in measurements.find_quantities("mean")
        ][:MAX_MEAN_CHANNELS]
        fractions = measurements["pixels"] / max(measurements["pixels"].sum(), 1)
        class_names = get_class_names(measurements)
        assert class_names is not None
        self.table.setRowCount(len(measurements))
        self.table.setHorizontalHeaderLabels(["Class", "Mean", "Share", unit])
        for row, name in enumerate(class_names.tolist()):
            means = " ".join(_format_mean(values[row]) for values in mean_columns)
            self._fill_row(row, (name, means, f"{fractions[row]:.1%}", format_number(sizes[row])))

    def _fill_row(self, row: int, texts: Sequence[str]) -> None:
        """Set the cells of `row`. Only the name is editable, and it shows the label's color."""
        for column, text in enumerate(texts):
            item = QTableWidgetItem(text)
            self.table.setItem(row, column, item)
            if column != NAME_COLUMN:
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
        color = QColor.fromRgbF(*get_label_colors(np.array(self._labels[row])))
        self.table.item(row, NAME_COLUMN).setData(Qt.ItemDataRole.DecorationRole, color)

    def _on_item_changed(self, item: QTableWidgetItem) -> None:
        self.rename_requested.emit(self._labels[item.row()], item.text())

    def _update_buttons(self) -> None:
        self.reset_button.setEnabled(bool(self._relabel))
        self._button_row.setVisible(bool(self._relabel or self.table.selectedIndexes()))

    def _relabel_selected(self, target_label: int | None) -> None:
        """Map the selected classes to `target_label` or, if it is None, to their lowest label."""
        selected_labels = {self._labels[index.row()] for index in self.table.selectedIndexes()}
        if not selected_labels:
            return
        if target_label is None:
            target_label = min(selected_labels)
        current_mapping = {label: label for label in selected_labels} | dict(self._relabel)
        new_mapping = {}
        for fitted_label, current_label in current_mapping.items():
            new_label = target_label if current_label in selected_labels else current_label
            if new_label != fitted_label:
                new_mapping[fitted_label] = new_label
        self.relabel_requested.emit(new_mapping)


def _create_table_widget() -> QTableWidget:
    table = set_tooltip(QTableWidget(0, 4), "Double-click a name to change it.")
    table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
    table.verticalHeader().hide()
    table.verticalHeader().setMinimumSectionSize(ROW_HEIGHT)
    table.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
    header = table.horizontalHeader()
    header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    header.setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
    header.setFixedHeight(ROW_HEIGHT + 2)
    return table


def _format_mean(mean: float) -> str:
    return format_number(round(mean)) if abs(mean) >= 100 else f"{mean:.3g}"
