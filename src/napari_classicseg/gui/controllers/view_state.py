"""Reads the state of the viewer and of a dock's widgets on which a preview depends."""

from qtpy.QtCore import QObject, Signal

from ...workspace.preview import ViewPosition
from ...workspace.preview_jobs import DiagnosticsOptions, LabelRenderer
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..layers.grid import Grid
from ..layers.result_view import create_preview_labels
from ..widgets.diagnostics_panel import DiagnosticsPanel
from ..widgets.maps import MapMenu
from ..widgets.result_tools import ResultTools
from .source import SourceController


class ViewState(QObject):
    """The `PreviewView` of a step dock."""

    slice_changed = Signal()
    position_changed = Signal()  #: The `ViewPosition` differs from that of the latest job.

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        source_controller: SourceController,
        result_tools: ResultTools,
        diagnostics_panel: DiagnosticsPanel,
        map_menu: MapMenu,
    ) -> None:
        super().__init__()
        self.render_labels: LabelRenderer = create_preview_labels
        self.lists_single_step = False  #: The dock shows its list even if it has only one step.
        self.has_tables = False
        self._context = context
        self._workspace = workspace
        self._source_controller = source_controller
        self._result_tools = result_tools
        self._diagnostics_panel = diagnostics_panel
        self._map_menu = map_menu
        self._position: ViewPosition | None = None
        dims_events = context.viewer.dims.events
        for emitter in (dims_events.point, dims_events.order, dims_events.ndisplay):
            context.connect_event(emitter, self._on_dims_changed)

    def sync_workspace(self) -> ViewPosition | None:
        layer_grid = self._source_controller.sync_workspace()
        self._position = None if layer_grid is None else self._get_position(layer_grid)
        return self._position

    def get_options(self) -> DiagnosticsOptions:
        """Return a snapshot, since a job must not access the widgets."""
        return DiagnosticsOptions(
            chart_name=self._diagnostics_panel.requested_chart_name,
            map_names=frozenset(self._map_menu.checked_names),
            has_step_summaries=self.lists_single_step or len(self._workspace.state.steps) > 1,
            has_tables=self.has_tables,
        )

    def _get_position(self, layer_grid: Grid) -> ViewPosition:
        frame_index, window = layer_grid.get_displayed_window(self._context.viewer)
        displayed_axes = tuple(axis for axis, extent in enumerate(window) if extent.start is None)
        return ViewPosition(frame_index, displayed_axes if self._result_tools.draws_borders else ())

    def _on_dims_changed(self, *_: object) -> None:
        layer_grid = self._source_controller.grid
        if layer_grid is None or not self._context.is_active:
            return
        if self._context.viewer.dims.ndim < len(layer_grid.shape):  # Its layer is being removed.
            return
        self.slice_changed.emit()
        if self._position not in (None, self._get_position(layer_grid)):
            self.position_changed.emit()
