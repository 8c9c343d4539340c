"""A paint tool that assigns the selected label to each whole superpixel under the cursor."""

from collections.abc import Iterator

import numpy as np
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QPushButton
from vispy.app import MouseEvent

from ...core.seeds import round_to_pixels
from ..dock_context import DockContext
from ..layers.grid import Grid
from ..layers.hit_test import drop_time_coordinates, find_projected_pixel
from ..layers.preview import create_labels_layer
from .factories import set_tooltip


class RegionPainter(QPushButton):
    """A toggle button. While it is checked, a drag paints regions into the Labels `layer`."""

    def __init__(self, context: DockContext) -> None:
        super().__init__("Assign to labels")
        set_tooltip(
            self, "Click or drag over regions to label them. N is the next label; Alt erases."
        )
        self.setCheckable(True)
        self.toggled.connect(self._on_toggled)
        self._viewer = context.viewer
        self.layer: Labels | None = None
        self._grid: Grid | None = None
        self._image_layer: Layer | None = None
        self._regions: np.ndarray | None = None
        #: The box of region `n` is at index `n - 1`. They are computed on first use.
        self._bounding_boxes: list[tuple[slice, ...]] | None = None
        context.cleanup.callback(self._deactivate_tool)

    def set_regions(
        self, layer_grid: Grid | None, image_layer: Layer | None, regions: np.ndarray | None
    ) -> None:
        """Set the superpixel labels of the displayed frame. With None, a drag paints nothing."""
        self._grid = layer_grid
        self._image_layer = image_layer
        self._regions = regions
        self._bounding_boxes = None

    def _on_toggled(self, is_checked: bool) -> None:
        """Attach the tool to the annotation layer, which is created if no usable one exists."""
        self._deactivate_tool()
        layer_grid = self._grid
        if not is_checked or layer_grid is None:
            return
        layer = self.layer
        if layer is None or layer not in self._viewer.layers or not layer_grid.matches_layer(layer):
            empty_labels = np.zeros(layer_grid.shape, np.uint16)
            layer = create_labels_layer(layer_grid, empty_labels, "Annotation")
            self.layer = self._viewer.add_layer(layer)
            layer.bind_key("N", _select_next_label)
        self._viewer.layers.selection.active = layer
        layer.mode = "pan_zoom"
        layer.mouse_pan = False
        layer.mouse_drag_callbacks.append(self._on_mouse_drag)

    def _deactivate_tool(self) -> None:
        if self.layer is not None and self._on_mouse_drag in self.layer.mouse_drag_callbacks:
            self.layer.mouse_drag_callbacks.remove(self._on_mouse_drag)
            self.layer.mouse_pan = True

    def _on_mouse_drag(self, layer: Labels, event: MouseEvent) -> Iterator[None]:
        """Paint along one drag. napari updates `event` in place after each yield."""
        if self._regions is None or self._grid is None:
            return
        if layer.mode != "pan_zoom" or not self._grid.matches_layer(layer):
            return
        label = 0 if "Alt" in event.modifiers else layer.selected_label
        painted_regions = {0}  # Region 0 is outside the mask, and is never painted.
        with layer.block_history():  # The whole drag is one entry in the undo history.
            pixel = self._find_event_pixel(event)
            self._paint_regions(pixel, pixel, label, painted_regions)
            yield
            while event.type == "mouse_move":
                previous_pixel = pixel
                pixel = self._find_event_pixel(event)
                self._paint_regions(previous_pixel, pixel, label, painted_regions)
                yield

    def _find_event_pixel(self, event: MouseEvent) -> np.ndarray | None:
        assert self._grid is not None
        if self._viewer.dims.ndisplay == 3:
            return find_projected_pixel(
                self._viewer, self._grid, self._image_layer, event.position, event.view_direction
            )
        return self._grid.from_world_position(self._viewer, event.position)

    def _paint_regions(
        self,
        start: np.ndarray | None,
        end: np.ndarray | None,
        label: int,
        painted_regions: set[int],
    ) -> None:
        """Paint the regions that the line from `start` to `end` crosses with `label`.

        Those in `painted_regions` are skipped, and the others are added to it.
        """
        from scipy.ndimage import find_objects

        layer_grid = self._grid
        regions = self._regions
        if start is None or end is None or regions is None:
            return
        assert layer_grid is not None
        assert self.layer is not None
        self._bounding_boxes = self._bounding_boxes or find_objects(regions)
        is_spatial = np.array([axis_code != "t" for axis_code in layer_grid.scan.label_axes])
        line_pixels = _rasterize_line(start, end, layer_grid.scan.label_shape)
        crossed_regions = set(regions[*drop_time_coordinates(layer_grid, line_pixels).T].tolist())
        for region in crossed_regions - painted_regions:
            painted_regions.add(region)
            box = self._bounding_boxes[region - 1]
            box_origin = [axis_slice.start for axis_slice in box]
            region_pixels = np.argwhere(regions[box] == region) + box_origin
            pixels = np.tile(line_pixels[0], (len(region_pixels), 1))  # For the time coordinate.
            pixels[:, is_spatial] = region_pixels
            layer_coordinates = layer_grid.to_layer_coordinates(pixels).astype(int)
            self.layer.data_setitem(tuple(layer_coordinates.T), label)


def _rasterize_line(start: np.ndarray, end: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the pixels from `start` to `end` that are inside `shape`, one in each row."""
    sample_count = int(np.abs(end - start).max()) + 2
    pixels = round_to_pixels(np.linspace(start, end, sample_count))
    return pixels[((pixels >= 0) & (pixels < shape)).all(axis=1)]


def _select_next_label(layer: Labels) -> None:
    layer.selected_label += 1
