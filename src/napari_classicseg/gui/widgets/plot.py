"""Draw a `Chart` in the viewer's theme, with threshold levels that can be dragged."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from napari.utils.theme import Theme, get_theme
from numpy.typing import ArrayLike
from qtpy.QtCore import QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtSvg import QSvgGenerator
from qtpy.QtWidgets import QCheckBox, QWidget

# isort: split
import pyqtgraph as pg  # After qtpy, so that both use the same Qt binding.

from ...core.charts import Chart, Curve
from ...io.atomic_write import write_atomically
from ...pipeline.thumbnails import get_label_colors
from ..dock_context import DockContext
from .factories import (
    create_button,
    create_column,
    create_combo_box,
    create_row,
    fill_combo_box,
    prompt_save_path,
    set_tooltip,
)

#: Pairs of a number of decades and some digits. On a log axis that spans more decades than that,
#: only the ticks with one of these leading digits are labeled.
LABELED_LOG_TICKS = ((2.5, "1"), (0.7, "125"), (0.4, "123457"))
MAX_LABELED_LEVELS = 8
#: The y axis defaults to logarithmic if the tallest bar is this many times the upper quartile.
LOG_SCALE_PEAK_RATIO = 12


class _ChartAxis(pg.AxisItem):
    """An axis with compact tick labels."""

    is_integer = False  #: The axis shows counts, so it has no ticks between integers.

    def tickSpacing(self, minimum: float, maximum: float, size: float) -> list[tuple[float, float]]:
        levels = super().tickSpacing(minimum, maximum, size)
        if not self.is_integer:
            return levels
        return [(spacing, offset) for spacing, offset in levels if spacing >= 1] or [(1, 0)]

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        """Use the suffixes k and M, where pyqtgraph would write 2e+06."""
        if self.logMode or spacing < 1e4:
            return list(super().tickStrings(values, scale, spacing))
        divisor, suffix = (1e6, "M") if max(map(abs, values), default=0) >= 1e6 else (1e3, "k")
        return [f"{value / divisor:g}{suffix}" if value else "0" for value in values]

    def logTickStrings(self, exponents: Sequence[float], *_: object) -> list[str]:
        """Use decimal notation, and omit enough labels that the others do not overlap."""
        decade_count = self.range[1] - self.range[0]
        labeled_digits = next(
            (digits for min_decades, digits in LABELED_LOG_TICKS if decade_count > min_decades),
            "123456789",
        )
        texts = []
        for exponent in exponents:
            value = 10**exponent
            leading_digit = f"{value:.0e}"[0]
            is_labeled = leading_digit in labeled_digits and (exponent >= 0 or not self.is_integer)
            rounded_value = float(f"{value:.3g}")
            texts.append(f"{rounded_value:g}" if is_labeled else "")
        return texts


class ChartCanvas(pg.PlotWidget):
    """Draws one `Chart`. Both signals carry the sorted levels, in the chart's unit."""

    levels_dragged = Signal(list)
    levels_committed = Signal(list)  #: The mouse button was released.

    def __init__(self, context: DockContext, min_height: int) -> None:
        super().__init__(
            enableMenu=False, axisItems={side: _ChartAxis(side) for side in ("left", "bottom")}
        )
        self._viewer = context.viewer
        self.chart: Chart | None = None
        self.level_lines: list[pg.InfiniteLine] = []
        self.band: pg.LinearRegionItem | None = None  #: Set if the two levels are a range.
        self.is_logarithmic = False  #: Applies to the y axis of charts that have bars.
        self.is_dragging = False
        self.setMinimumHeight(min_height)
        self.setMouseEnabled(y=False)
        for side in ("left", "bottom"):
            self.getAxis(side).enableAutoSIPrefix(False)
        self.getPlotItem().layout.setContentsMargins(1, 1, 4, 4)
        context.connect_event(context.viewer.events.theme, self.redraw)
        self.redraw()

    def sizeHint(self) -> QSize:
        return self.minimumSize()

    def set_chart(self, chart: Chart | None) -> None:
        """Draw `chart`, except during a drag, when a redraw would delete the dragged line."""
        if not self.is_dragging:
            self.chart = chart
            self.redraw()

    def redraw(self, *_: object) -> None:
        """Recreate all plot items from `chart`, in the colors of the current theme."""
        theme = get_theme(self._viewer.theme)
        self._text_color = QColor(theme.text.as_hex())
        self._is_dark_theme = theme.type == "dark"
        self.setBackground(theme.background.as_hex())
        self.clear()
        self.level_lines = []
        self.band = None
        chart = self.chart
        self._configure_axis("left", chart.y_label if chart else "", theme)
        self._configure_axis("bottom", chart.x_label if chart else "", theme)
        if chart is None:
            return
        self.getAxis("left").setLogMode(self._has_log_y_axis())
        self.getAxis("bottom").setLogMode(chart.log_x)
        if chart.image is not None and chart.extent:
            self._draw_image(chart.image, chart.extent)
        if chart.bars:
            self._draw_bars(*chart.bars, theme)
        for curve in chart.curves:
            self._draw_curve(curve)
        self.getAxis("left").is_integer = chart.bars is not None
        self._draw_reference_lines(chart)
        self._draw_level_lines(chart)
        self.enableAutoRange()

    def _configure_axis(self, side: str, title: str, theme: Theme) -> None:
        axis = self.getAxis(side)
        axis.setPen(theme.secondary.as_hex())
        axis.setTextPen(self._text_color)
        axis.setLabel(title.replace("&", "&amp;").replace("<", "&lt;") or None)
        axis.setStyle(showValues=self.chart is not None)

    def _draw_image(self, image: np.ndarray, extent: tuple[float, float, float, float]) -> None:
        left, right, bottom, top = extent
        item = pg.ImageItem(image * (1 if self._is_dark_theme else -1), axisOrder="row-major")
        item.setRect(QRectF(left, bottom, right - left, top - bottom))
        self.addItem(item)

    def _draw_bars(self, edges: np.ndarray, counts: np.ndarray, theme: Theme) -> None:
        baseline = float(self._to_y_coordinates(np.zeros(1))[0])
        x = self._to_x_coordinates(edges)
        bars = pg.BarGraphItem(x0=x[:-1], x1=x[1:], y0=baseline, y1=self._to_y_coordinates(counts))
        bars.setOpts(pen=pg.mkPen(None), brush=pg.mkBrush(theme.secondary.as_hex()))
        self.addItem(bars)

    def _draw_curve(self, curve: Curve) -> None:
        color = self._get_curve_color(curve.label)
        x = self._to_x_coordinates(curve.x)
        y = self._to_y_coordinates(curve.y)
        if curve.is_scatter:
            marker_size = 10 if len(y) == 1 else 5
            self.addItem(pg.ScatterPlotItem(x, y, brush=color, pen=None, size=marker_size))
        else:
            pen = pg.mkPen(color, width=2 if curve.label else 1)
            self.addItem(pg.PlotCurveItem(x, y, pen=pen, antialias=True))

    def _get_curve_color(self, label: int) -> QColor:
        """Return the color of `label`, darkened in a light theme. Label 0 has the text color."""
        if not label:
            return self._text_color
        rgb = get_label_colors(np.array(label)) * (1 if self._is_dark_theme else 0.75)
        return QColor.fromRgbF(*rgb)

    def _draw_reference_lines(self, chart: Chart) -> None:
        """Draw the fixed lines, with labels at staggered heights so that they do not overlap."""
        pen = pg.mkPen(self._text_color, style=Qt.PenStyle.DotLine)
        lines = sorted(chart.reference_lines.items(), key=lambda line: line[1])
        for rank, (name, value) in enumerate(lines):
            label_options = {"position": 0.05 + rank % 9 * 0.1, "color": self._text_color}
            x = self._to_x_coordinates(value)
            self.addItem(pg.InfiniteLine(x, pen=pen, label=name, labelOpts=label_options))

    def _draw_level_lines(self, chart: Chart) -> None:
        """Draw the levels: solid and colored if they can be dragged, or else dashed."""
        positions = self._to_x_coordinates(chart.levels).tolist()
        is_movable = chart.create_call is not None
        if is_movable:
            color = QColor("#ffd24d" if self._is_dark_theme else "#b35900")
            pen = pg.mkPen(color, width=2, style=Qt.PenStyle.SolidLine)
            cursor = Qt.CursorShape.SizeHorCursor
        else:
            color = self._text_color
            pen = pg.mkPen(color, width=1, style=Qt.PenStyle.DashLine)
            cursor = Qt.CursorShape.ArrowCursor
        if chart.is_range:
            self._add_band(positions, pen, is_movable)
        else:
            self._add_separate_lines(positions, pen, is_movable)
        for index, line in enumerate(self.level_lines[:MAX_LABELED_LEVELS]):
            line.setCursor(cursor)
            label = pg.InfLineLabel(line, position=0.92 - index % 3 * 0.12, color=color)
            line.sigPositionChanged.connect(partial(self._update_level_label, label))
            self._update_level_label(label, line)

    def _add_band(self, positions: list[float], pen: QPen, is_movable: bool) -> None:
        translucent_brush = pg.mkBrush(*pen.color().getRgb()[:3], 45)
        band = pg.LinearRegionItem(positions, brush=translucent_brush, pen=pen, movable=is_movable)
        band.sigRegionChanged.connect(self._on_line_dragged)
        band.sigRegionChangeFinished.connect(self._on_line_released)
        self.addItem(band)
        self.band = band
        self.level_lines = list(band.lines)

    def _add_separate_lines(self, positions: list[float], pen: QPen, is_movable: bool) -> None:
        self.level_lines = [pg.InfiniteLine(x, pen=pen, movable=is_movable) for x in positions]
        for line in self.level_lines:
            line.sigPositionChanged.connect(self._on_line_dragged)
            line.sigPositionChangeFinished.connect(self._on_line_released)
            self.addItem(line)

    def _update_level_label(self, label: pg.InfLineLabel, line: pg.InfiniteLine) -> None:
        value = self._get_line_value(line)
        label.setFormat(f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}")

    def _has_log_x_axis(self) -> bool:
        return self.chart is not None and self.chart.log_x

    def _has_log_y_axis(self) -> bool:
        return self.is_logarithmic and self.chart is not None and self.chart.bars is not None

    def _to_x_coordinates(self, values: ArrayLike) -> np.ndarray:
        """Convert `values` to plot coordinates, which on a log axis are their logarithms."""
        coordinates = np.asarray(values, float)
        if not self._has_log_x_axis():
            return coordinates
        return np.log10(np.maximum(coordinates, np.finfo(np.float32).tiny))

    def _to_y_coordinates(self, counts: np.ndarray) -> np.ndarray:
        """Convert `counts` to plot coordinates. On a log axis, they are clipped at 0.5."""
        return np.log10(np.maximum(counts, 0.5)) if self._has_log_y_axis() else counts

    def _get_line_value(self, line: pg.InfiniteLine) -> float:
        return float(10 ** line.value() if self._has_log_x_axis() else line.value())

    def _get_rounded_levels(self) -> list[float]:
        """Return the sorted values of the level lines, rounded to about one screen pixel."""
        if self._has_log_x_axis():
            return sorted(float(f"{self._get_line_value(line):.4g}") for line in self.level_lines)
        x_min, x_max = self.viewRange()[0]
        decimal_count = 3 - int(np.floor(np.log10(x_max - x_min)))
        return sorted(round(float(line.value()), decimal_count) for line in self.level_lines)

    def _on_line_dragged(self) -> None:
        self.disableAutoRange()
        self.is_dragging = True
        self.levels_dragged.emit(self._get_rounded_levels())

    def _on_line_released(self) -> None:
        self.is_dragging = False
        self.levels_committed.emit(self._get_rounded_levels())

    def save_chart(self, path: Path) -> None:
        """Write the chart as CSV or SVG if `path` has that extension, or else as PNG."""
        with write_atomically(path) as temporary_path:
            if path.suffix.lower() == ".csv" and self.chart:
                from ...measurement.table import tabulate_chart, write_csv

                write_csv(tabulate_chart(self.chart), temporary_path)
            elif path.suffix.lower() == ".svg":
                self._write_svg(temporary_path)
            else:
                self.grab().save(str(temporary_path), "PNG")

    def _write_svg(self, path: Path) -> None:
        generator = QSvgGenerator()
        generator.setFileName(str(path))
        generator.setViewBox(self.rect())
        generator.setSize(self.size())
        generator.setResolution(self.logicalDpiX())
        painter = QPainter(generator)
        self.render(painter)
        painter.end()


class PlotPanel(QWidget):
    """A `ChartCanvas` below a header with a chart selector, a Log checkbox and a Save button."""

    chart_selected = Signal()

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._context = context
        self._is_log_set_by_user = False
        self.canvas = ChartCanvas(context, min_height=100)
        set_tooltip(self.canvas, "Drag the colored lines. Scroll to zoom.")
        self.chart_combo = create_combo_box("What the plot shows.")
        self.chart_combo.currentIndexChanged.connect(self.chart_selected)
        self.log_checkbox = set_tooltip(QCheckBox("Log"), "Show the counts on a logarithmic scale.")
        self.log_checkbox.clicked.connect(self._on_log_clicked)
        save_button = create_button(
            "Save…", "Save the plot as PNG, SVG or CSV.", self._prompt_save_chart
        )
        self.header = create_row(self.chart_combo, self.log_checkbox, save_button)
        create_column(self.header, self.canvas, stretch=self.canvas, container=self)

    def show_chart(
        self, chart: Chart | None, chart_names: Sequence[str] = (), chart_name: str = ""
    ) -> None:
        """Draw `chart`, and list `chart_names` with `chart_name` selected.

        Until the user clicks Log, it is checked whenever one tall bar would flatten the others.
        """
        if chart is not None:
            fill_combo_box(self.chart_combo, [(name, name) for name in chart_names], chart_name)
        self.log_checkbox.setEnabled(chart is not None and chart.bars is not None)
        if chart and chart.bars and not self._is_log_set_by_user:
            _, counts = chart.bars
            if counts.any():
                upper_quartile = np.quantile(counts[counts > 0], 0.75)
                has_dominant_peak = bool(counts.max() > LOG_SCALE_PEAK_RATIO * upper_quartile)
                self.log_checkbox.setChecked(has_dominant_peak)
        self.canvas.is_logarithmic = self.log_checkbox.isChecked()
        self.canvas.set_chart(chart)

    def _on_log_clicked(self, is_checked: bool) -> None:
        self._is_log_set_by_user = True
        self.canvas.is_logarithmic = is_checked
        self.canvas.redraw()

    def _prompt_save_chart(self) -> None:
        path = prompt_save_path(self, "Save the plot", "plot.png", "Plots (*.png *.svg *.csv)")
        if path:
            with self._context.report_errors():
                self.canvas.save_chart(path)
