"""The live display of a result: its preview layer, a diameter circle and its tracks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import napari
import numpy as np
from napari.layers import Points, Tracks
from numpy.typing import ArrayLike

from ...core.arrays import Array, is_lazy
from ...core.method import Method
from ...core.result import Segmentation
from .grid import Grid
from .preview import (
    DEFAULT_LABEL_OPACITY,
    PreviewLayer,
    insert_result_layer,
    is_same_grid,
    raise_layer,
    remove_result_layer,
    set_visible,
)
from .provenance import TRANSIENT_KEY

#: For thin structures and label maps, which are hard to see at the default opacity.
STRONG_LABEL_OPACITY = 0.7
BORDER_LABEL = 2  #: Borders are drawn with this label, whose color contrasts with common stains.


class PreviewLabels(NamedTuple):
    """The array that a preview displays for one frame, and its opacity."""

    labels: Array
    opacity: float = DEFAULT_LABEL_OPACITY


def create_preview_labels(
    result: Segmentation, method: Method, border_axes: Sequence[int]
) -> PreviewLabels:
    """Return what to preview: a label map that `method` shows, label borders, or the labels.

    Borders are drawn if `border_axes` lists the axes along which to compare neighbors. Unlike
    napari's own contours, they can be computed outside the GUI thread.
    """
    labels = result.labels
    displayed_maps = result.label_maps.intersection(method.shows)
    if displayed_maps:
        return PreviewLabels(result.maps[min(displayed_maps)], STRONG_LABEL_OPACITY)
    if border_axes and not is_lazy(labels):
        is_border = _find_borders(labels, border_axes)
        return PreviewLabels(is_border.view(np.uint8) * np.uint8(BORDER_LABEL), 1.0)
    if result.background_label:
        return PreviewLabels(labels * (labels != result.background_label))
    return PreviewLabels(labels, STRONG_LABEL_OPACITY if method.thin else DEFAULT_LABEL_OPACITY)


def _find_borders(labels: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Return a mask of the pixels whose label differs from the previous one along any of `axes`."""
    is_border = np.zeros(labels.shape, bool)
    for axis in axes:
        labels_view = np.moveaxis(labels, axis, 0)
        np.moveaxis(is_border, axis, 0)[1:] |= labels_view[1:] != labels_view[:-1]
    return is_border


def create_tracks_layer(grid: Grid, result: Segmentation, name: str, **options: object) -> Tracks:
    """Return a layer of `result.tracks`, whose rows are (track id, frame, *coordinates)."""
    assert result.tracks is not None
    track_ids = result.tracks[:, 0]
    frames = result.tracks[:, 1]
    pixels = np.insert(result.tracks[:, 2:], grid.scan.label_axes.index("t"), frames, axis=1)
    data = np.c_[track_ids, grid.to_layer_coordinates(pixels)]
    graph = {child: [parent] for child, parent in result.parents.items()}
    return Tracks(data, graph=graph, name=name, **grid.placement, **options)


class CircleOverlay:
    """Owns a Points layer, created on demand, that draws circles on an image."""

    def __init__(self, viewer: napari.Viewer, name: str) -> None:
        self._viewer = viewer
        self._name = name
        self.layer: Points | None = None

    def show(
        self, grid: Grid, centers: np.ndarray | Sequence[ArrayLike], diameters: ArrayLike
    ) -> None:
        """Replace the circles. `centers` are pixel coordinates, `diameters` in the scan's unit."""
        layer = self._ensure_layer(grid)
        layer.data = grid.to_layer_coordinates(centers)
        # napari multiplies a point's size by the scale of the layer's last axis.
        layer.size = np.divide(diameters, np.linalg.norm(grid.matrix[:-1, -2]))
        layer.selected_data = set()
        raise_layer(self._viewer, layer)
        set_visible(layer, True)

    def _ensure_layer(self, grid: Grid) -> Points:
        """Return the layer, after replacing it if it was deleted or lies on another grid."""
        layer = self.layer
        if (
            layer is not None
            and layer in self._viewer.layers
            and is_same_grid(layer.metadata[TRANSIENT_KEY], grid)
        ):
            return layer
        self.remove()
        layer = Points(
            ndim=len(grid.shape),
            name=self._name,
            metadata={TRANSIENT_KEY: grid},
            face_color="transparent",
            border_color="white",
            border_width=0.05,
            **grid.placement,
        )
        self.layer = insert_result_layer(self._viewer, layer)
        return layer

    def hide(self) -> None:
        if self.layer is not None:
            set_visible(self.layer, False)

    def remove(self) -> None:
        remove_result_layer(self._viewer, self.layer)
        self.layer = None


class _DiameterCircle(NamedTuple):
    grid: Grid
    diameter: float  #: In the scan's unit.


class ResultView:
    """Owns all transient layers that show the current result of one dock."""

    def __init__(self, viewer: napari.Viewer, name: str) -> None:
        self._viewer = viewer
        self.preview = PreviewLayer(viewer, f"{name} preview")
        self.diameter_overlay = CircleOverlay(viewer, "Diameter")
        self._opacity = DEFAULT_LABEL_OPACITY  #: The last opacity that this class applied.
        self._circle: _DiameterCircle | None = None
        self._displayed_tracks: np.ndarray | None = None
        self._tracks_layer: Tracks | None = None

    def show(self, grid: Grid, frame: int, preview_labels: PreviewLabels) -> None:
        """Display one frame. An opacity set by the user stays until the suggested one changes."""
        should_set_opacity = self.preview.layer is None or preview_labels.opacity != self._opacity
        self.preview.show(grid, frame, preview_labels.labels)
        layer = self.preview.layer
        if should_set_opacity and layer is not None:
            layer.opacity = preview_labels.opacity
            self._opacity = preview_labels.opacity

    def show_overlays(
        self, grid: Grid, result: Segmentation, method: Method, settings: Mapping[str, Any]
    ) -> None:
        """Show a circle with the object diameter that `method` used, and the result's tracks."""
        values = {**settings, **result.chosen}
        keys = [key for key, setting in method.settings.items() if setting.shows_circle]
        diameter = values.get(keys[0]) if keys else None
        self._circle = _DiameterCircle(grid, diameter) if diameter else None
        self.update_diameter_overlay()
        if result.tracks is not self._displayed_tracks:
            self._replace_tracks(grid, result)

    def update_diameter_overlay(self) -> None:
        """Move the diameter circle into the displayed slice, near the pixel (0, 0)."""
        if self._circle is None:
            self.diameter_overlay.hide()
            return
        grid, diameter = self._circle
        scan = grid.scan
        frame, window = grid.get_displayed_window(self._viewer)
        spatial_coordinates = iter(
            min(diameter / spacing, length / 2) if axis_slice.start is None else axis_slice.start
            for axis_slice, spacing, length in zip(window, scan.spacing, scan.shape, strict=True)
        )
        center = [
            index if isinstance(index, int) else next(spatial_coordinates)
            for index in scan.get_frame_index(frame, scan.label_axes)
        ]
        self.diameter_overlay.show(grid, [center], diameter)

    def hide(self) -> None:
        self.preview.hide()
        self._circle = None
        self.diameter_overlay.hide()
        self._remove_tracks()

    def remove(self) -> None:
        self.preview.remove()
        self.diameter_overlay.remove()
        self._circle = None
        self._remove_tracks()

    def _replace_tracks(self, grid: Grid, result: Segmentation) -> None:
        self._remove_tracks()
        if result.tracks is not None and len(result.tracks):
            metadata = {TRANSIENT_KEY: True}
            layer = create_tracks_layer(grid, result, "Tracks preview", metadata=metadata)
            self._tracks_layer = insert_result_layer(self._viewer, layer)
            self._displayed_tracks = result.tracks

    def _remove_tracks(self) -> None:
        remove_result_layer(self._viewer, self._tracks_layer)
        self._tracks_layer = None
        self._displayed_tracks = None
