"""Show a pandas data frame in a dock, and store one as the features of a Labels layer."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QTableView

from ..layers.provenance import MEASURED_COLUMNS_KEY
from .factories import set_tooltip

if TYPE_CHECKING:
    import pandas as pd


class _DataFrameModel(QAbstractTableModel):
    """A read-only model that formats a cell only when the view displays it."""

    data_frame: pd.DataFrame | None = None

    def rowCount(self, _parent: QModelIndex | None = None) -> int:
        return 0 if self.data_frame is None else len(self.data_frame)

    def columnCount(self, _parent: QModelIndex | None = None) -> int:
        return 0 if self.data_frame is None else self.data_frame.shape[1]

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole or self.data_frame is None:
            return None
        return _format_cell(self.data_frame.iat[index.row(), index.column()])

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole or orientation != Qt.Orientation.Horizontal:
            return None
        if self.data_frame is None or section >= self.columnCount():
            return None
        # With the unit on a second line, the columns are narrower.
        return self.data_frame.columns[section].replace(" (", "\n(", 1)

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if self.data_frame is not None and 0 <= column < self.columnCount():
            header = self.data_frame.columns[column]
            is_ascending = order == Qt.SortOrder.AscendingOrder
            self.set_data_frame(self.data_frame.sort_values(header, ascending=is_ascending))

    def set_data_frame(self, data_frame: pd.DataFrame | None) -> None:
        self.beginResetModel()
        self.data_frame = data_frame
        self.endResetModel()


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{value:.0f}" if 1e4 < abs(value) < 1e9 else f"{value:.5g}"


class DataFrameView(QTableView):
    """A sortable table. A `row` is a value of the data frame's index, so sorting preserves it."""

    delete_pressed = Signal()

    def __init__(
        self, tooltip: str, on_row_selected: Callable[[int], object] | None = None
    ) -> None:
        super().__init__()
        set_tooltip(self, tooltip)
        self._model = _DataFrameModel(self)
        self.setModel(self._model)
        self.setSortingEnabled(True)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setMinimumHeight(110)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(20)
        self.horizontalHeader().setResizeContentsPrecision(8)
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self._on_row_selected = on_row_selected
        self.selectionModel().currentRowChanged.connect(self._on_current_row_changed)

    @property
    def data_frame(self) -> pd.DataFrame | None:
        """The displayed data, in the displayed order."""
        return self._model.data_frame

    def set_data_frame(self, data_frame: pd.DataFrame | None) -> None:
        self.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self._model.set_data_frame(data_frame)
        self.resizeColumnsToContents()

    def get_selected_row(self) -> int | None:
        model_indices = self.selectionModel().selectedRows()
        return self._get_row(model_indices[0]) if model_indices else None

    def select_row_without_callback(self, row: int) -> None:
        """Select `row` without calling `on_row_selected`. Qt's own signals are still emitted."""
        assert self.data_frame is not None
        callback = self._on_row_selected
        self._on_row_selected = None
        self.selectRow(self.data_frame.index.get_loc(row))
        self._on_row_selected = callback

    def _get_row(self, model_index: QModelIndex) -> int:
        assert self.data_frame is not None
        return int(self.data_frame.index[model_index.row()])

    def _on_current_row_changed(self, model_index: QModelIndex, _previous: object) -> None:
        if self._on_row_selected and model_index.isValid():
            self._on_row_selected(self._get_row(model_index))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        # These keys must not reach napari, which would delete the selected layer.
        if event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.delete_pressed.emit()
        else:
            super().keyPressEvent(event)

    def sizeHint(self) -> QSize:
        return self.minimumSize()


def set_layer_features(layer: Labels, table: pd.DataFrame) -> None:
    """Replace the measured columns of `layer.features` with `table`, and keep the user's columns.

    On hover, napari shows the row whose "index" equals the label. A label that has several rows
    gets negative indices, because any single one of them would be misleading.
    """
    old_features = layer.features
    if "index" not in old_features:  # napari then takes the row number as the label.
        old_features = old_features.assign(index=np.arange(len(old_features)))
    measured_columns = [
        name for name in layer.metadata.get(MEASURED_COLUMNS_KEY, []) if name in old_features
    ]
    user_columns = [name for name in old_features if name not in (*measured_columns, "index")]
    has_unique_label = ~table["label"].duplicated(keep=False)
    negative_indices = -1 - np.arange(len(table))
    features = table.assign(index=np.where(has_unique_label, table["label"], negative_indices))
    if user_columns:
        row_keys = [
            key for key in ("frame", "object", "label") if key in table and key in measured_columns
        ]
        features = _merge_user_columns(features, old_features, user_columns, row_keys)
    layer.metadata[MEASURED_COLUMNS_KEY] = [
        name for name in features if name not in (*user_columns, "index")
    ]
    layer.features = features


def _merge_user_columns(
    features: pd.DataFrame, old_features: pd.DataFrame, user_columns: list[str], row_keys: list[str]
) -> pd.DataFrame:
    """Return the outer join of `features` with the `user_columns` of `old_features`.

    Rows are matched by `row_keys` if there are several, or else by "index". A row without an
    index gets an unused negative one.
    """
    if len(row_keys) > 1:
        join_keys = row_keys
        user_rows = old_features
    else:
        join_keys = ["index"]
        user_rows = old_features[old_features["index"] >= 0]
    user_rows = user_rows[[*join_keys, *user_columns]].drop_duplicates(join_keys)
    merged = user_rows.merge(features, how="outer", on=join_keys, suffixes=("", " (measured)"))
    unused_indices = -1 - len(features) - np.arange(len(merged))
    merged["index"] = np.where(merged["index"].isna(), unused_indices, merged["index"]).astype(int)
    return merged
