"""The Edit dock: the Measure dock with tools that correct the objects of a Labels layer."""

from typing import NamedTuple

import numpy as np
from napari import Viewer
from napari.layers import Labels

from ...core.arrays import Array, is_lazy
from ...core.errors import InputError
from ...core.image import Image
from ...methods.presets import interpolate_between_slices
from ...pipeline.frames import get_frame_image
from ...pipeline.step import ChannelSelection
from ...workspace.edits import Edit, compute_change
from ..layers.grid import Grid
from ..layers.provenance import infer_label_kind
from ..widgets.edit_toolbar import EditToolbar
from ..widgets.factories import create_button
from .measure import MeasureDock


class _CachedImage(NamedTuple):
    """An `Image` with the arguments from which it was created."""

    scan_data: Array | None  #: Compared by identity. None if no image layer is selected.
    frame_index: int
    channel_indices: list[int]
    image: Image


class EditDock(MeasureDock):
    """Writes edits directly into the selected layer, where napari's undo can revert them."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self._image_cache: _CachedImage | None = None
        self.edit_toolbar = EditToolbar(self.context)
        self.fill_button = create_button(
            "Fill between slices",
            "Draw an object on every few slices; this fills in the slices between.",
            self.fill_between_slices,
        )
        self.body_layout.insertWidget(2, self.edit_toolbar)
        self.body_layout.insertWidget(3, self.fill_button)
        self.options_form.set_row_visible(self.reference_combo, False)
        self.edit_toolbar.edit_requested.connect(self.apply_edit)
        self.edit_toolbar.undo_requested.connect(self._undo_edit)
        self.edit_toolbar.tool_toggled.connect(self.measurements_panel.on_edit_tool_toggled)
        self.measurements_panel.delete_requested.connect(self._delete_object)
        self.edit_toolbar.set_active(True)

    def refresh(self) -> None:
        """Measure the selected layer, and make it the target of the edit tools."""
        super().refresh()
        layer = self.labels_combo.layer
        if layer is None:
            self.edit_toolbar.clear_target()
            self.fill_button.setVisible(False)
            return
        layer_grid, _ = self.find_labels_grid(layer)
        self.edit_toolbar.set_target(
            layer_grid,
            self.source_form.image_combo.layer,
            lambda frame_index: _get_frame_labels(layer, layer_grid, frame_index),
        )
        self.fill_button.setVisible(len(layer_grid.scan.shape) == 3)

    def apply_edit(self, edit: Edit) -> None:
        """Compute the pixels that `edit` changes, and write them to the selected layer."""
        with self.report_errors():
            layer = self.labels_combo.layer
            layer_grid, has_image = self.find_labels_grid(layer)
            if edit.kind == "add" and not has_image:
                raise InputError("Adding an object requires an image on the grid of the labels.")
            labels = _get_frame_labels(layer, layer_grid, edit.frame)
            image = self._get_frame_image(layer_grid, edit.frame)
            change = compute_change(edit, labels, image, infer_label_kind(layer, labels))
            _write_label_values(layer, layer_grid, edit.frame, change.indices, change.new_labels)

    def fill_between_slices(self) -> None:
        """Interpolate the labels of the displayed frame between the slices that were drawn."""
        with self.report_errors():
            layer = self.labels_combo.layer
            layer_grid, _ = self.find_labels_grid(layer)
            frame_index, _ = layer_grid.get_displayed_window(self.viewer)
            labels = _get_frame_labels(layer, layer_grid, frame_index)
            filled = interpolate_between_slices(labels, layer_grid.scan.spacing)
            flat_indices = np.flatnonzero(filled != labels)
            new_labels = filled.flat[flat_indices]
            _write_label_values(layer, layer_grid, frame_index, flat_indices, new_labels)

    def _delete_object(self, frame_index: int, pixel: tuple[int, ...]) -> None:
        self.apply_edit(Edit("delete", (pixel,), frame_index))

    def _undo_edit(self) -> None:
        if self.labels_combo.layer is not None:
            self.labels_combo.layer.undo()

    def _get_frame_image(self, layer_grid: Grid, frame_index: int) -> Image:
        """Return the selected channels of a frame. It is cached, because validating it is slow."""
        scan = layer_grid.scan
        image_layers = self.source_form.layers
        scan_data = scan.data if image_layers else None
        channel_indices = self.source_form.selected_channel_indices if len(image_layers) > 1 else []
        cached = self._image_cache
        if (
            cached is not None
            and cached.scan_data is scan_data
            and cached.frame_index == frame_index
            and cached.channel_indices == channel_indices
        ):
            return cached.image
        channel: ChannelSelection = None
        if channel_indices and scan.channel_count > 1:
            channel = list(channel_indices)
        image = get_frame_image(scan, frame_index, channel=channel)
        self._image_cache = _CachedImage(scan_data, frame_index, channel_indices, image)
        return image

    def set_active(self, is_active: bool) -> None:
        super().set_active(is_active)
        self.edit_toolbar.set_active(is_active)


def _get_frame_labels(layer: Labels, layer_grid: Grid, frame_index: int) -> np.ndarray:
    """Return a view of one frame of `layer`, in the axis order of the scan."""
    if layer.multiscale or is_lazy(layer.data):
        raise InputError(f'"{layer.name}" is multiscale or lazy, so it cannot be edited. Crop it.')
    return layer_grid.scan.select_frame(frame_index, layer_grid.from_layer(layer.data))


def _write_label_values(
    layer: Labels,
    layer_grid: Grid,
    frame_index: int,
    flat_indices: np.ndarray,
    new_labels: np.ndarray,
) -> None:
    """Set the pixels at `flat_indices` of one frame, as a single entry of napari's undo history.

    The layer is converted to uint32 if `new_labels` exceed the range of its dtype.
    """
    if new_labels.max(initial=0) > np.iinfo(layer.data.dtype).max:
        layer.data = layer.data.astype(np.uint32)
    scan = layer_grid.scan
    spatial_coordinates = iter(np.unravel_index(flat_indices, scan.shape))
    # The frame's index has an integer on the time axis, and a slice on each spatial axis.
    coordinates_by_axis = [
        np.full(len(flat_indices), index) if isinstance(index, int) else next(spatial_coordinates)
        for index in scan.get_frame_index(frame_index, scan.label_axes)
    ]
    pixels = np.column_stack(coordinates_by_axis)
    layer_coordinates = layer_grid.to_layer_coordinates(pixels).astype(np.intp)
    layer.data_setitem(tuple(layer_coordinates.T), new_labels.astype(layer.data.dtype))
