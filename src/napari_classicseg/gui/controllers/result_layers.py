"""Draws the results of a preview in the viewer's layers, on the grid of the active image."""

from ...workspace.preview_events import InterimResultReady, LabelsReady, MapsReady, PreviewEvents
from ..dock_context import DockContext
from ..layers.result_view import PreviewLabels, ResultView
from ..widgets.maps import MapMenu
from ..widgets.result_tools import ResultTools
from .source import SourceController


class ResultLayerController:
    """Passes each result, with the grid that it lacks, to the components that need both."""

    def __init__(
        self,
        context: DockContext,
        preview_events: PreviewEvents,
        source_controller: SourceController,
        result_view: ResultView,
        map_menu: MapMenu,
        result_tools: ResultTools,
    ) -> None:
        self._source_controller = source_controller
        self._result_view = result_view
        self._map_menu = map_menu
        self._result_tools = result_tools
        context.connect_event(preview_events.labels_ready, self._on_labels_ready)
        context.connect_event(preview_events.interim_result_ready, self._on_interim_result_ready)
        context.connect_event(preview_events.result_ready, self._on_result_ready)
        context.connect_event(preview_events.maps_ready, self._on_maps_ready)
        context.connect_event(preview_events.cleared, self._on_cleared)

    def _on_labels_ready(self, labels: LabelsReady) -> None:
        self._result_view.show(
            self._source_controller.get_grid(),
            labels.evaluation.frame_executor.frame_index,
            PreviewLabels(labels.preview_labels, labels.opacity),
        )

    def _on_interim_result_ready(self, interim: InterimResultReady) -> None:
        self._result_view.show(
            self._source_controller.get_grid(),
            interim.evaluation.frame_executor.frame_index,
            PreviewLabels(interim.result.labels),
        )

    def _on_result_ready(self, labels: LabelsReady) -> None:
        layer_grid = self._source_controller.get_grid()
        image_layer = self._source_controller.form.image_combo.layer
        self._map_menu.show_available_maps(labels.result, layer_grid.scan.rgb)
        self._result_tools.show_result(labels.evaluation, layer_grid, labels.result, image_layer)

    def _on_maps_ready(self, maps: MapsReady) -> None:
        layer_grid = self._source_controller.get_grid()
        step = maps.evaluation.step
        self._result_view.show_overlays(layer_grid, maps.result, step.method_spec, step.settings)
        self._map_menu.show_maps(layer_grid, maps.evaluation.frame_executor.frame_index, maps.maps)

    def _on_cleared(self) -> None:
        self._result_view.hide()
        self._map_menu.hide_layers()
        self._result_tools.clear_result()
