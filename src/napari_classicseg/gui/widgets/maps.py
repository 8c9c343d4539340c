"""The Show menu, which displays a result's probabilities and other maps as preview layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu, QPushButton

from ...core.arrays import Array
from ...core.result import Segmentation
from ...numerics.filters.stains import STAIN_CHANNELS
from ...pipeline.nodes import PROBABILITIES
from ...workspace.evaluation import LayerProvenance
from ...workspace.preview_maps import MapSpec
from ..layers.grid import Grid
from ..layers.preview import PreviewLayer
from ..layers.provenance import PROVENANCE_KEY
from .factories import set_tooltip

PROBE_LAYER_TITLE = "Affinity"


class _PreviewKey(NamedTuple):
    entry_name: str
    layer_title: str


class _MapPreview(NamedTuple):
    preview: PreviewLayer
    map_name: str | None  #: See `MapSpec`.


class MapMenu(QPushButton):
    """A checkable entry for each map. The layers of checked entries update with the result."""

    changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__("Show")
        set_tooltip(self, "Show further images of this result as layers. Keep leaves them to you.")
        self.setMenu(QMenu(self))
        self._viewer = viewer
        self.checked_names: set[str] = set()
        self._previews: dict[_PreviewKey, _MapPreview] = {}

    def show_available_maps(self, result: Segmentation, is_rgb: bool) -> None:
        """List the maps of `result` and, for an RGB image, the stain channels."""
        names = [PROBABILITIES] if result.compute_probabilities else []
        names += result.maps
        if is_rgb:
            names += STAIN_CHANNELS
        menu = self.menu()
        if names != [action.text() for action in menu.actions()]:
            menu.clear()
            for name in names:
                action = menu.addAction(name)
                action.setCheckable(True)
                action.triggered.connect(
                    lambda is_checked, name=name: self.set_map_checked(name, is_checked)
                )
        for action in menu.actions():
            action.setChecked(action.text() in self.checked_names)
        self.setEnabled(bool(names))

    def set_map_checked(self, name: str, is_checked: bool = True) -> None:
        """Check or uncheck the entry `name`, and emit `changed`."""
        if is_checked:
            self.checked_names.add(name)
        else:
            self.checked_names.discard(name)
        self.changed.emit()

    def show_maps(self, layer_grid: Grid, frame_index: int, specs: Sequence[MapSpec]) -> None:
        """Show a layer for each of `specs`, and hide all others."""
        for spec in specs:
            self._show_map(layer_grid, frame_index, spec)
        self.hide_layers([_PreviewKey(spec.entry_name, spec.title) for spec in specs])

    def show_probe(self, layer_grid: Grid, frame_index: int, affinities: Array) -> None:
        """Show the map that a result has computed for a clicked pixel."""
        options = {"rgb": False, "colormap": "inferno", "opacity": 0.8}
        spec = MapSpec(PROBE_LAYER_TITLE, PROBE_LAYER_TITLE, affinities, options)
        self._show_map(layer_grid, frame_index, spec)

    def _show_map(self, layer_grid: Grid, frame_index: int, spec: MapSpec) -> None:
        key = _PreviewKey(spec.entry_name, spec.title)
        if key not in self._previews:
            layer_type = Labels if spec.is_labels else ImageLayer
            preview = PreviewLayer(self._viewer, spec.title, layer_type, **spec.options)
            self._previews[key] = _MapPreview(preview, spec.map_name)
        self._previews[key].preview.show(layer_grid, frame_index, spec.array)

    def hide_layers(self, excluded_keys: Sequence[_PreviewKey] = ()) -> None:
        """Hide the layers of checked entries, and remove the others. Removal is slow in napari."""
        for key in self._previews.keys() - excluded_keys:
            if key.entry_name in self.checked_names:
                self._previews[key].preview.hide()
            else:
                self._previews.pop(key).preview.remove()

    def remove_layers(self) -> None:
        while self._previews:
            _, map_preview = self._previews.popitem()
            map_preview.preview.remove()

    def release_layers(
        self, create_provenance: Callable[[str, Layer], LayerProvenance] | None = None
    ) -> None:
        """Turn the previews into ordinary layers, and uncheck all entries.

        `create_provenance` takes a map's name and layer. Its result is stored in the layer.
        """
        for preview, map_name in self._previews.values():
            if create_provenance and map_name and preview.layer is not None:
                preview.release({PROVENANCE_KEY: create_provenance(map_name, preview.layer)})
            else:
                preview.release(None)
        self._previews = {}
        self.checked_names = set()
        for action in self.menu().actions():
            action.setChecked(False)
