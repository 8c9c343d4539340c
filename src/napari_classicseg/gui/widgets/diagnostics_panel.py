"""The lower half of a step dock: the plot, the iteration slider and the class table."""

from dataclasses import replace

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QSlider, QWidget

from ...core.charts import Chart
from ...workspace.preview_events import ChartReady, InterimResultReady, PreviewEvents, SummaryReady
from ..dock_context import DockContext
from .classes import ClassTable
from .factories import create_column, create_label, create_row, set_tooltip
from .plot import ChartCanvas, PlotPanel


class DiagnosticsPanel(QWidget):
    """Displays the diagnostics of a result. `PlotController` handles its signals."""

    stage_selected = Signal(int)  #: Carries the index of an iteration.

    def __init__(self, context: DockContext, preview_events: PreviewEvents) -> None:
        super().__init__()
        self.plot = PlotPanel(context)
        self.requested_chart_name = ""  #: The chart that the user selected last.
        self.class_table = ClassTable()
        self.stage_slider = QSlider(Qt.Orientation.Horizontal)
        set_tooltip(
            self.stage_slider, "Step through the iterations. Keep takes the one that is shown."
        )
        self.stage_slider.valueChanged.connect(self._on_stage_changed)
        self._stage_label = create_label()
        self._convergence_canvas = ChartCanvas(context, min_height=36)
        self._convergence_canvas.setFixedSize(110, 36)
        for side in ("left", "bottom"):
            self._convergence_canvas.hideAxis(side)
        slider_column = create_column(self._stage_label, self.stage_slider)
        self._stage_row = create_row(slider_column, self._convergence_canvas)
        create_column(
            self.plot, self._stage_row, self.class_table, stretch=self.plot, container=self
        )
        self._clear()
        self.plot.chart_selected.connect(self._on_chart_selected)
        context.connect_event(preview_events.interim_result_ready, self._on_interim_result_ready)
        context.connect_event(preview_events.chart_ready, self._on_chart_ready)
        context.connect_event(preview_events.summary_ready, self._on_summary_ready)
        context.connect_event(preview_events.cleared, self._clear)

    def _clear(self) -> None:
        self.plot.show_chart(None)
        self._stage_row.hide()
        self.class_table.hide()

    def _on_chart_selected(self) -> None:
        self.requested_chart_name = self.plot.chart_combo.currentText()

    def _on_interim_result_ready(self, interim: InterimResultReady) -> None:
        if interim.result.charts:
            name, chart = next(iter(interim.result.charts.items()))
            self.plot.show_chart(chart, [name], name)

    def _on_chart_ready(self, result: ChartReady) -> None:
        self.plot.show_chart(result.chart, result.chart_names, result.chart_name)

    def _on_summary_ready(self, summary: SummaryReady) -> None:
        self.class_table.show_classes(summary.class_table, summary.evaluation.step.relabel)

    def show_stages(self, stage_count: int, convergence_chart: Chart | None) -> None:
        """Reset the slider to the last iteration of a new fit, without emitting a signal."""
        self._stage_row.setVisible(stage_count > 1)
        with QSignalBlocker(self.stage_slider):
            self.stage_slider.setMaximum(max(stage_count - 1, 0))
            self.stage_slider.setValue(stage_count - 1)
        self._update_stage_label()
        if convergence_chart:
            self._convergence_canvas.set_chart(replace(convergence_chart, x_label="", y_label=""))
            set_tooltip(self._convergence_canvas, f"{convergence_chart.y_label} by iteration")

    def _update_stage_label(self) -> None:
        slider = self.stage_slider
        self._stage_label.setText(f"Iteration {slider.value()} of {slider.maximum()}")

    def _on_stage_changed(self, stage_index: int) -> None:
        self._update_stage_label()
        self.stage_selected.emit(stage_index)
