"""Creation and stacking of result layers, and the preview layer that a dock updates in place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import napari
import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer
from napari.utils.colormaps import CyclicLabelColormap
from napari.utils.events import Event

from ...core.arrays import Array, Window, is_lazy
from ...pipeline.thumbnails import get_label_colors
from .grid import Grid, copy_array
from .provenance import ANNOTATION_KEY, TRANSIENT_KEY

DEFAULT_LABEL_OPACITY = 0.35  #: Low enough that the image stays visible.
COLORMAP_SIZE = 56


def create_label_colormap(transparent_label: int = 0) -> CyclicLabelColormap:
    """Return the label colors of plots and reports, with 0 and `transparent_label` invisible."""
    labels = np.arange(COLORMAP_SIZE)
    alpha = ~np.isin(labels, [0, transparent_label])
    return CyclicLabelColormap(colors=np.c_[get_label_colors(labels), alpha])


def to_paintable_labels(labels: np.ndarray) -> np.ndarray:
    """Return a copy as uint16 or uint32, whichever leaves many unused values for new labels."""
    return labels.astype(np.uint16 if labels.max() < 1 << 15 else np.uint32)


def create_labels_layer(grid: Grid, data: Array, name: str, **options: Any) -> Labels:
    """Return an editable layer on `grid`. `data` is on the layer's axes.

    `options` override the keywords of `Labels`, except that `metadata` is merged with the grid's.
    """
    options = {
        "opacity": DEFAULT_LABEL_OPACITY,
        "colormap": create_label_colormap(),
        **grid.placement,
        **options,
    }
    options["metadata"] = grid.metadata | options.get("metadata", {})
    return Labels(data, name=name, multiscale=False, **options)


def insert_result_layer(viewer: napari.Viewer, layer: Layer) -> Layer:
    """Insert `layer` below the annotations. The selection, which receives clicks, is preserved."""
    with _restore_selection_on_exit(viewer):
        viewer.layers.insert(_find_insertion_index(viewer), layer)
    return layer


def remove_result_layer(viewer: napari.Viewer, layer: Layer | None) -> None:
    """Remove `layer` if it is in the viewer, preserving the selection."""
    if layer in viewer.layers:
        with _restore_selection_on_exit(viewer):
            viewer.layers.remove(layer)


def set_visible(layer: Layer, visible: bool) -> None:
    """Set the visibility only if it differs. napari would redraw and deactivate the tool."""
    if layer.visible != visible:
        layer.visible = visible


def raise_layer(viewer: napari.Viewer, layer: Layer) -> None:
    """Move a preview above any exported result or image that would hide its updates."""
    target_index = _find_insertion_index(viewer)
    index = viewer.layers.index(layer)
    covering_layers = viewer.layers[index + 1 : target_index]
    if any(TRANSIENT_KEY not in other.metadata for other in covering_layers):
        with _restore_selection_on_exit(viewer):
            viewer.layers.move(index, target_index)


def _find_insertion_index(viewer: napari.Viewer) -> int:
    """Return the index just above the topmost Image or Labels layer that is not an annotation."""
    for index in reversed(range(len(viewer.layers))):
        layer = viewer.layers[index]
        if isinstance(layer, ImageLayer | Labels) and ANNOTATION_KEY not in layer.metadata:
            return index + 1
    return 0


@contextmanager
def _restore_selection_on_exit(viewer: napari.Viewer) -> Iterator[None]:
    """Restore the selected layers that still exist, and their modes, after the block."""
    modes = {layer: layer.mode for layer in viewer.layers.selection}
    yield
    modes = {layer: mode for layer, mode in modes.items() if layer in viewer.layers}
    if modes and set(viewer.layers.selection) != set(modes):
        viewer.layers.selection = set(modes)
    for layer, mode in modes.items():
        layer.mode = mode


class PreviewLayer:
    """Owns one read-only Labels or Image layer, which is created on demand and updated in place."""

    def __init__(
        self, viewer: napari.Viewer, name: str, layer_type: type = Labels, **options: object
    ) -> None:
        self._viewer = viewer
        self._name = name
        self._layer_type = layer_type
        self._options = options  #: Keywords for the layer's constructor.
        self._layer: Layer | None = None
        self._grid: Grid | None = None
        self._is_current = False  #: True from `show` until `hide`.

    @property
    def layer(self) -> Layer | None:
        """The napari layer, or None if it was not created yet or the user has deleted it."""
        return self._layer if self._layer in self._viewer.layers else None

    def show(self, grid: Grid, frame: int | None, array: Array, window: Window = ()) -> None:
        """Display `array`: one `frame` or a `window` of it, or all frames if `frame` is None."""
        layer = self.layer
        if layer is not None and (self._grid is None or not is_same_grid(grid, self._grid)):
            self.remove()
            layer = None
        if frame is None:
            data = grid.to_layer(array)
            translate = grid.placement["translate"]
        else:
            data, translate = grid.to_frame_layer(array, frame, window)
        self._grid = grid
        self._is_current = True
        if layer is None:
            new_layer = self._create_layer(grid, data, translate)
            self._layer = insert_result_layer(self._viewer, new_layer)
            return

        if self._layer_type is not Labels:
            layer.data = data
        elif window and _can_write_window(layer, grid, data):
            grid.from_layer(layer.data).reshape(grid.scan.shape)[window] = array
            translate = layer.translate
        else:
            _replace_labels(layer, data)
        self._refresh_layer(layer, translate)

    def _refresh_layer(self, layer: Layer, translate: np.ndarray) -> None:
        """Position, lock and redraw `layer` after its data has changed."""
        raise_layer(self._viewer, layer)
        if not np.array_equal(layer.translate, translate):
            layer.translate = translate
        if self._layer_type is not Labels:
            layer.reset_contrast_limits_range()
            layer.reset_contrast_limits()
        layer.editable = False
        if layer.visible:
            layer.refresh(thumbnail=False, extent=False)
        else:
            layer.visible = True  # This redraws the layer too.

    def _create_layer(self, grid: Grid, data: Array, translate: np.ndarray) -> Layer:
        options = {"translate": translate, **self._options}
        metadata = {TRANSIENT_KEY: True}
        if self._layer_type is ImageLayer:
            options = {**grid.placement, "metadata": grid.metadata | metadata, **options}
            return ImageLayer(data, name=self._name, multiscale=False, **options)
        options = {"metadata": metadata, **options}
        layer = create_labels_layer(grid, copy_array(data), self._name, **options)
        layer.editable = False
        layer.events.editable.connect(_disable_editing)  # napari unlocks it when the view changes.
        return layer

    def hide(self) -> None:
        self._is_current = False
        if self.layer is not None:
            set_visible(self.layer, False)

    def remove(self) -> None:
        remove_result_layer(self._viewer, self._layer)
        self._layer = None

    def release(self, metadata: Mapping[str, object] | None = None) -> None:
        """Turn the layer into an ordinary one with `metadata` added, or remove it if outdated."""
        if not self._is_current:
            self.remove()
        layer = self.layer
        if layer is not None:
            layer.metadata.pop(TRANSIENT_KEY)
            layer.metadata.update(metadata or {})
            layer.events.editable.disconnect(_disable_editing)
            layer.editable = True
            # Layer selectors refresh on this event, and then list the layer.
            self._viewer.layers.events.renamed(index=self._viewer.layers.index(layer))
        self._layer = None


def _can_write_window(layer: Labels, grid: Grid, data: Array) -> bool:
    """Return whether `layer` holds one full frame in memory, in a dtype that can hold `data`."""
    if is_lazy(data) or is_lazy(layer.data):
        return False
    return layer.data.size == np.prod(grid.scan.shape) and np.can_cast(data.dtype, layer.data.dtype)


def _replace_labels(layer: Labels, data: Array) -> None:
    """Copy `data` into the layer's array if possible, which is faster than assigning a new one."""
    is_in_memory = not is_lazy(data) and not is_lazy(layer.data)
    if (
        is_in_memory
        and layer.data.shape == data.shape
        and np.can_cast(data.dtype, layer.data.dtype)
    ):
        np.copyto(layer.data, data)
    else:
        layer.data = copy_array(data)


def _disable_editing(event: Event) -> None:
    event.source.editable = False


def is_same_grid(first: Grid, second: Grid) -> bool:
    """Return whether results on both grids have the same layer shape, axes and position."""
    return first is second or (
        first.shape == second.shape
        and first.layer_metadata.axes == second.layer_metadata.axes
        and first.placement["units"] == second.placement["units"]
        and np.array_equal(first.matrix, second.matrix)
    )
