"""The image list of the Batch dock, which shows first the plan and then the results."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTreeWidget, QTreeWidgetItem

from .factories import set_tooltip

if TYPE_CHECKING:
    from ...batch.plan import BatchPlan
    from ...batch.records import BatchRecord
    from ...batch.summary import BatchSummary

ROW_TINTS = {"failed": QColor(220, 50, 50, 80), "check": QColor(233, 138, 0, 70)}
NAME_COLUMN = 0
DETAILS_COLUMN = 2
MAX_NAME_COLUMN_WIDTH = 160  #: Pixels.


class BatchRow(NamedTuple):
    """The texts that the list shows for one image."""

    output: str  #: The label file, relative to the results directory. It identifies the image.
    name: str
    status: str
    details: str
    style: str = ""  #: A key of `ROW_TINTS`, or "" for no tint.


def create_record_row(record: BatchRecord, status: str, details: str = "") -> BatchRow:
    return BatchRow(record.output, record.name, status, details)


def create_plan_rows(plan: BatchPlan) -> list[BatchRow]:
    """Return a row with the planned action for each image, identified by any existing output."""
    return [
        BatchRow(
            (entry.previous or entry.record).output, entry.record.name, entry.action, entry.details
        )
        for entry in plan.entries
    ]


def create_summary_rows(summary: BatchSummary, output_order: Sequence[str] = ()) -> list[BatchRow]:
    """Return a row for each result, sorted by `output_order`, and else with tinted rows first."""
    rows = []
    for output, report in zip(summary.outputs, summary.image_reports, strict=True):
        details = " ".join([report.error, *report.warnings, report.summary]).strip()
        rows.append(BatchRow(output, report.name, report.short_status, details, report.css_class))
    ranks = {output: rank for rank, output in enumerate(output_order)}
    return sorted(rows, key=lambda row: (ranks.get(row.output, len(ranks)), not row.style))


class BatchImageList(QTreeWidget):
    """A flat list of `BatchRow`s, which are addressed by their `output`."""

    def __init__(self) -> None:
        super().__init__()
        set_tooltip(self, "The images of the study. Double-click one to correct its labels.")
        self.setHeaderLabels(["Image", "Status", "Details"])
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideLeft)  # Names differ at their ends.
        self.setMinimumHeight(130)
        self.rows: list[BatchRow] = []
        self._row_indices: dict[str, int] = {}

    def set_rows(self, rows: Sequence[BatchRow]) -> None:
        """Replace all rows. The selected image stays selected if it is still listed."""
        selected_output = self.selected_output
        self.clear()
        self.rows = list(rows)
        self._row_indices = {row.output: index for index, row in enumerate(rows)}
        items = [QTreeWidgetItem() for _ in rows]
        for item, row in zip(items, rows, strict=True):
            _fill_item(item, row)
        self.addTopLevelItems(items)
        self.select_output(selected_output)
        for column in range(self.columnCount()):
            self.resizeColumnToContents(column)
        self.setColumnWidth(NAME_COLUMN, min(self.columnWidth(NAME_COLUMN), MAX_NAME_COLUMN_WIDTH))

    def update_row(self, row: BatchRow) -> None:
        """Replace the existing row that has the same `output` as `row`."""
        index = self._row_indices[row.output]
        self.rows[index] = row
        _fill_item(self.topLevelItem(index), row)
        self.resizeColumnToContents(DETAILS_COLUMN)

    @property
    def selected_output(self) -> str | None:
        item = self.currentItem()
        return self.rows[self.indexOfTopLevelItem(item)].output if item else None

    def select_output(self, output: str | None) -> None:
        if output in self._row_indices:
            self.setCurrentItem(self.topLevelItem(self._row_indices[output]))


def _fill_item(item: QTreeWidgetItem, row: BatchRow) -> None:
    tooltip = f"<qt>{html.escape(row.name)}: {html.escape(row.details)}</qt>"
    for column, text in enumerate((row.name, row.status, row.details)):
        item.setText(column, text)
        item.setToolTip(column, tooltip)
        item.setData(column, Qt.ItemDataRole.BackgroundRole, ROW_TINTS.get(row.style))
