"""A measurement table with a plot. The row selection is linked to the objects on the canvas."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QSizePolicy, QWidget

from ...core.arrays import Array
from ...core.charts import Chart, Curve
from ...core.errors import InputError
from ...measurement.columns import Table
from ..dock_context import DockContext
from ..layers.grid import Grid
from ..layers.hit_test import drop_time_coordinates, find_object_pixel
from ..layers.result_view import CircleOverlay
from .factories import create_button, create_column, create_combo_box, fill_combo_box
from .plot import PlotPanel
from .tables import DataFrameView

if TYPE_CHECKING:
    import pandas as pd

HISTOGRAM_ENTRY = "histogram"
MAX_LINE_COUNT = 300  #: With more tracks than this, a scatter plot is drawn instead of lines.


class MeasurementsPanel(QWidget):
    """Shows a `Table`. A `row` is always an index into it, however the view is sorted."""

    label_selected = Signal(int)
    delete_requested = Signal(int, object)  #: Carries a frame index and a pixel of the object.

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._viewer = context.viewer
        self.table: Table | None = None
        self._grid: Grid | None = None
        self._labels: Array | None = None
        self.selects_on_click = True  #: Whether a click on an object selects its row.
        self.table_view = DataFrameView(
            "Click a row to see it. Click a header to sort.", self._highlight_row
        )
        self.selection_overlay = CircleOverlay(context.viewer, "Selected row")
        self._build_plot(context)
        create_column(self.table_view, self.plot, container=self)
        self.layout().setStretch(0, 3)
        self.layout().setStretch(1, 2)
        self.plot.hide()
        self.table_view.delete_pressed.connect(self.delete_selected)
        context.add_click_callback(self._on_canvas_clicked)
        context.cleanup.callback(self.selection_overlay.remove)

    def _build_plot(self, context: DockContext) -> None:
        self.plot = PlotPanel(context)
        self.x_axis_combo = create_combo_box(
            "Plot the column's histogram, or plot it against another or time."
        )
        self.plot.header.layout().insertWidget(1, self.x_axis_combo, 1)
        # Ignoring their size hints lets both combo boxes fit in one row.
        for combo_box in (self.x_axis_combo, self.plot.chart_combo):
            combo_box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.plot_button = create_button("Plot", "Show or hide the plot.")
        self.plot_button.setCheckable(True)
        self.plot_button.toggled.connect(self.plot.setVisible)
        self.plot.chart_selected.connect(self._update_plot)
        self.x_axis_combo.currentIndexChanged.connect(self._update_plot)

    def show_table(
        self, table: Table | None, layer_grid: Grid | None = None, labels: Array | None = None
    ) -> None:
        """Show `table`, measured from `labels` of all frames on `layer_grid`. None clears it."""
        self.table = table
        self._grid = layer_grid
        self._labels = labels
        data_frame = None if table is None else table.with_sorted_columns().to_pandas()
        self.table_view.set_data_frame(data_frame)
        self.selection_overlay.hide()
        self._update_plot()

    def export_csv(self, path: Path, extra_columns: pd.DataFrame | None = None) -> None:
        """Write the table in its displayed order, outer-joined with any `extra_columns`."""
        from ...io.atomic_write import write_atomically
        from ...measurement.table import write_csv

        data_frame = self.table_view.data_frame
        if data_frame is None:
            raise InputError("There is no table yet. Wait for it, or choose labels.")
        if extra_columns is not None:
            data_frame = data_frame.merge(extra_columns, how="outer")
        with write_atomically(path) as temporary_path:
            write_csv(data_frame, temporary_path)

    def delete_selected(self) -> None:
        """Request the deletion of the selected row's object."""
        if self.table is None:
            return
        row = self.table_view.get_selected_row()
        if row is not None:
            frame_index = _get_row_frame(self.table, row)
            self.delete_requested.emit(frame_index, self._find_object_pixel(self.table, row))

    def on_edit_tool_toggled(self, is_tool_active: bool) -> None:
        """Stop selecting rows on clicks while an edit tool handles the mouse."""
        self.selects_on_click = not is_tool_active

    def _update_plot(self, *_: object) -> None:
        """Plot the selected column as a histogram, or against the column of `x_axis_combo`."""
        table = self.table
        if table is None:
            self.plot.show_chart(None)
            return
        columns = _get_numeric_columns(table)
        header = self.plot.chart_combo.currentText()
        if header not in columns:
            header = table.size_quantity.format_header(table.unit)
        x_header = self.x_axis_combo.currentData()
        if x_header not in columns:
            x_header = None
        entries = [(HISTOGRAM_ENTRY, None), *((f"against {name}", name) for name in columns)]
        fill_combo_box(self.x_axis_combo, entries, x_header)
        if x_header is None:
            chart = _create_histogram(header, columns[header])
        else:
            time_headers = [table.get_header(key) for key in ("frame", "time") if key in table]
            is_time_plot = x_header in time_headers
            curves = _create_curves(table, columns[x_header], columns[header], is_time_plot)
            chart = Chart(x_header, header, curves=curves)
        self.plot.show_chart(chart, list(columns), header)

    def _find_object_pixel(self, table: Table, row: int) -> tuple[int, ...]:
        """Return a pixel of a row's object near its centroid, which may lie outside the object."""
        assert self._grid is not None
        assert self._labels is not None
        scan = self._grid.scan
        position = [table.columns[quantity][row] for quantity in table.find_quantities("position")]
        centroid = np.linalg.lstsq(scan.world_affine, [*position, 1])[0][:-1]
        labels = scan.select_frame(_get_row_frame(table, row), self._labels)
        return _find_nearest_pixel(labels, table["label"][row], centroid, 2 * max(scan.shape))

    def _highlight_row(self, row: int, should_center_view: bool = True) -> None:
        """Draw a circle around a row's object, and optionally move the view to it."""
        table = self.table
        layer_grid = self._grid
        if table is None or layer_grid is None:
            return
        scan = layer_grid.scan
        spatial_coordinates = iter(self._find_object_pixel(table, row))
        # The frame's index has an integer on the time axis, and a slice on each spatial axis.
        pixel = [
            index if isinstance(index, int) else next(spatial_coordinates)
            for index in scan.get_frame_index(_get_row_frame(table, row), scan.label_axes)
        ]
        if should_center_view:
            self._center_view(layer_grid.to_world_position(self._viewer, pixel))
        diameter = 1.4 * table["major axis"][row] + 4 * min(scan.spacing)
        self.selection_overlay.show(layer_grid, [pixel], diameter)
        self.label_selected.emit(int(table["label"][row]))

    def _center_view(self, world_position: np.ndarray) -> None:
        """Move the sliders and the camera to `world_position`, which covers the last axes."""
        dims = self._viewer.dims
        dims.set_point(range(dims.ndim - len(world_position), dims.ndim), world_position)
        self._viewer.scene.camera.center = [dims.point[axis] for axis in dims.displayed]

    def _on_canvas_clicked(self, position: Sequence[float], direction: np.ndarray | None) -> None:
        """Select the row of the clicked object, without moving the view."""
        table = self.table
        layer_grid = self._grid
        if table is None or layer_grid is None or self._labels is None:
            return
        if not (self.isVisible() and self.selects_on_click):
            return
        frame_index, _ = layer_grid.get_displayed_window(self._viewer)
        labels = layer_grid.scan.select_frame(frame_index, self._labels)
        pixel = find_object_pixel(self._viewer, layer_grid, labels, position, direction)
        if pixel is None:
            return
        frame_pixel = drop_time_coordinates(layer_grid, pixel)
        label = int(labels[tuple(frame_pixel)])
        scan_position = (layer_grid.scan.world_affine @ [*frame_pixel, 1])[:-1]
        row = _find_nearest_row(table, label, frame_index, scan_position)
        if row is not None:
            self.table_view.select_row_without_callback(row)
            self._highlight_row(row, should_center_view=False)


def _get_row_frame(table: Table, row: int) -> int:
    return int(table["frame"][row]) if "frame" in table else 0


def _find_nearest_pixel(
    labels: Array, label: int, center: np.ndarray, max_radius: int
) -> tuple[int, ...]:
    """Return the pixel of `label` nearest to `center` in the smallest window that has one.

    The window grows from a single pixel, so that little of a lazy array is read. If the label
    is not found within `max_radius` pixels, the result is the rounded `center`.
    """
    radius = 0.5
    while radius < max_radius:
        origin = np.maximum(np.floor(center - radius + 0.5), 0).astype(int)
        window = tuple(
            slice(start, int(coordinate + radius + 1))
            for start, coordinate in zip(origin, center, strict=True)
        )
        pixels = np.argwhere(np.asarray(labels[window]) == label) + origin
        if len(pixels):
            squared_distances = ((pixels - center) ** 2).sum(axis=1)
            return tuple(pixels[squared_distances.argmin()].tolist())
        radius *= 4
    return tuple(np.round(center).astype(int).tolist())


def _find_nearest_row(
    table: Table, label: int, frame_index: int, position: np.ndarray
) -> int | None:
    """Return the row of `label` in a frame. Of several objects, it is the nearest to `position`."""
    is_match = table["label"] == label
    if "frame" in table:
        is_match &= table["frame"] == frame_index
    rows = np.flatnonzero(is_match)
    if not len(rows):
        return None
    position_quantities = table.find_quantities("position")
    centroids = np.array([table.columns[quantity][rows] for quantity in position_quantities]).T
    squared_distances = ((centroids - position) ** 2).sum(axis=1)
    return int(rows[squared_distances.argmin()])


def _get_numeric_columns(table: Table) -> dict[str, np.ndarray]:
    """Return the columns that can be plotted, by header. Identifier columns are excluded."""
    return {
        quantity.format_header(table.unit): values
        for quantity, values in table.with_sorted_columns().columns.items()
        if values.dtype.kind in "iuf" and quantity.key not in ("label", "object")
    }


def _create_histogram(header: str, values: np.ndarray) -> Chart:
    finite_values = values[np.isfinite(values)].astype(float)
    bin_count = int(np.clip(2 * np.sqrt(len(finite_values)), 10, 64))
    counts, edges = np.histogram(finite_values, bin_count)
    return Chart(header, "Rows", bars=(edges, counts))


def _create_curves(table: Table, x: np.ndarray, y: np.ndarray, is_time_plot: bool) -> list[Curve]:
    """Return a line for each label if tracked labels are plotted over time, or else a scatter."""
    is_finite = np.isfinite(x) & np.isfinite(y)
    labels = np.unique(table["label"])
    is_tracked = "tracked" not in table or table["tracked"].all()
    if not (is_time_plot and is_tracked and len(labels) <= MAX_LINE_COUNT):
        return [Curve(x[is_finite], y[is_finite], is_scatter=True)]
    curves = []
    for label in labels.tolist():
        row_mask = is_finite & (table["label"] == label)
        curves.append(Curve(x[row_mask], y[row_mask], f"Label {label}", label))
    return curves
