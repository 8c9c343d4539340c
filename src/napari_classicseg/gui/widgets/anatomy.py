"""Anatomical planes with orientation letters for a patient's scan, and contrast windows for CT.

A side is one of the letters R, L, A, P, S and I: right, left, anterior, posterior, superior and
inferior.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from napari import Viewer
from napari.components.overlays import TextOverlay
from napari.layers import Image as ImageLayer
from napari.layers import Layer
from napari.utils.events import EventEmitter
from qtpy.QtWidgets import QWidget

from ...core.errors import InputError
from ...numerics.modality import is_ct_scan
from ..layers.grid import Grid
from .factories import create_button, create_column, create_combo_box, create_row

OPPOSITE_SIDE = dict(zip("RLAPSI", "LRPAIS", strict=True))
#: The sides at the bottom and at the right of each plane, in radiological convention.
PLANE_SIDES = {"Axial": "PL", "Coronal": "IL", "Sagittal": "IP"}
BOTTOM_OR_RIGHT_SIDES = "IPL"  #: The sides that occur in `PLANE_SIDES`.
#: napari's overlay positions for the letters at the bottom, the top, the right and the left.
OVERLAY_POSITIONS = ("bottom_center", "top_center", "middle_right", "middle_left")
#: Contrast limits in Hounsfield units.
CT_WINDOWS = {
    "Brain": (0, 80),
    "Soft tissue": (-160, 240),
    "Liver": (-20, 140),
    "Lung": (-1350, 150),
    "Bone": (-500, 1300),
}


def find_axis_sides(layer_grid: Grid, viewer: Viewer) -> dict[int, str]:
    """Map each spatial axis of `viewer` to the side toward which its coordinate increases."""
    from scipy.optimize import linear_sum_assignment

    scan = layer_grid.scan
    spatial_axes = [axis for axis, axis_code in enumerate(scan.label_axes) if axis_code != "t"]
    pixel_directions = np.array(
        [layer_grid.from_world_direction(viewer, vector) for vector in np.eye(viewer.dims.ndim)]
    )
    ras_directions = pixel_directions[:, spatial_axes] @ scan.world_affine[:3, :-1].T
    # The assignment gives each viewer axis a different RAS axis, even in an oblique scan.
    viewer_axes, ras_axes = linear_sum_assignment(-np.abs(ras_directions))
    sides = {}
    for viewer_axis, ras_axis in zip(viewer_axes, ras_axes, strict=True):
        component = ras_directions[viewer_axis, ras_axis]
        if component:
            sides[int(viewer_axis)] = "RAS"[ras_axis] if component > 0 else "LPI"[ras_axis]
    return sides


class AnatomyToolbar(QWidget):
    """Plane buttons and CT windows. It is hidden unless the image is anatomical or a CT."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self._layer: Layer | None = None
        self._grid: Grid | None = None  #: None unless the layer is an anatomical volume.
        self._displayed_axes: set[int] = set()
        #: Maps the axis order that `dims.roll` gives after a swap to the order to use instead.
        #: Without it, rolling would alternate between two of the three planes.
        self._roll_redirects: dict[tuple[int, ...], tuple[int, ...]] = {}
        #: The camera's orientation before this toolbar changed it.
        self._original_orientation: tuple[str, str] | None = None
        self.plane_buttons = {
            name: create_button(
                name, f"Show the {name.lower()} plane.", partial(self.show_plane, name)
            )
            for name in PLANE_SIDES
        }
        self.plane_row = create_row(*self.plane_buttons.values(), stretch=None)
        self.window_combo = create_combo_box(
            "Set the contrast limits to a standard window, in Hounsfield units."
        )
        self.window_combo.setPlaceholderText("CT window")
        self.window_combo.addItems(list(CT_WINDOWS))
        self.window_combo.textActivated.connect(self._apply_ct_window)
        create_column(create_row(self.plane_row, self.window_combo), container=self)
        self.hide()

    def set_image(self, layer: Layer | None) -> None:
        """Show the controls that apply to `layer`, and orient the view if it is anatomical."""
        if layer is not None and layer == self._layer:
            return
        self._disconnect_layer()
        scan = None
        if isinstance(layer, ImageLayer):
            with suppress(InputError):  # The dock itself reports why the layer is unusable.
                layer_grid = Grid.of([layer])
                self._layer = layer
                scan = layer_grid.scan
        has_planes = scan is not None and scan.anatomical and len(scan.shape) == 3
        has_windows = scan is not None and is_ct_scan(scan)
        self.plane_row.setVisible(has_planes)
        self.window_combo.setVisible(has_windows)
        self.window_combo.setCurrentIndex(-1)
        self.setVisible(has_planes or has_windows)
        if has_planes:
            self._grid = layer_grid
            self._original_orientation = self.viewer.scene.camera.orientation2d
            for emitter, handler in self._list_event_handlers():
                emitter.connect(handler)
            self._orient_view()

    def dispose(self) -> None:
        """Remove the orientation letters, and restore the camera's original orientation."""
        self.set_image(None)

    def show_plane(self, plane_name: str) -> None:
        """Display a plane of `PLANE_SIDES` in 2-D, in radiological convention."""
        if self._grid is None:
            return
        axis_by_side = {}
        for axis, side in find_axis_sides(self._grid, self.viewer).items():
            axis_by_side[side] = axis
            axis_by_side[OPPOSITE_SIDE[side]] = axis
        plane_axes = [axis_by_side[side] for side in PLANE_SIDES[plane_name]]
        dims = self.viewer.dims
        dims.ndisplay = 2
        slider_axes = [axis for axis in range(dims.ndim) if axis not in plane_axes]
        dims.order = (*slider_axes, *plane_axes)
        self._orient_view()
        self.viewer.fit_to_view()

    def _list_event_handlers(self) -> list[tuple[EventEmitter, Callable[[], None]]]:
        assert self._layer is not None
        return [
            (self.viewer.dims.events.order, self._orient_view),
            (self.viewer.dims.events.ndisplay, self._orient_view),
            (self.viewer.scene.camera.events.orientation, self._update_side_letters),
            (self.viewer.layers.events.removed, self._on_layer_changed),
            (self._layer.events.affine, self._on_layer_changed),
            (self._layer.events.scale, self._on_layer_changed),
            (self._layer.events.rotate, self._on_layer_changed),
        ]

    def _disconnect_layer(self) -> None:
        if self._grid is not None:
            for emitter, handler in self._list_event_handlers():
                emitter.disconnect(handler)
            self._set_overlay_letters("")
            self.viewer.scene.camera.orientation2d = self._original_orientation
        self._layer = None
        self._grid = None
        self._displayed_axes = set()
        self._roll_redirects = {}

    def _on_layer_changed(self) -> None:
        """Recompute the sides after the layer was transformed, or clear them if it was removed."""
        layer = self._layer
        self._disconnect_layer()
        self.set_image(layer if layer in self.viewer.layers else None)

    def _get_displayed_sides(self) -> str:
        """Return the sides of the vertical and horizontal axes, or "" if they span no plane."""
        dims = self.viewer.dims
        if self._grid is None or dims.ndisplay != 2 or dims.ndim < len(self._grid.shape):
            return ""
        side_by_axis = find_axis_sides(self._grid, self.viewer)
        sides = "".join(side_by_axis.get(axis, "") for axis in dims.displayed)
        return sides if len(sides) == 2 else ""

    def _orient_view(self) -> None:
        """Apply radiological convention to a newly displayed plane. A user's transpose stays."""
        dims = self.viewer.dims
        if dims.order in self._roll_redirects:
            dims.order = self._roll_redirects.pop(dims.order)
        sides = self._get_displayed_sides()
        is_new_plane = set(dims.displayed) != self._displayed_axes
        self._displayed_axes = set(dims.displayed)
        plane_sides = "".join(
            side if side in BOTTOM_OR_RIGHT_SIDES else OPPOSITE_SIDE[side] for side in sides
        )
        if is_new_plane and plane_sides[::-1] in PLANE_SIDES.values():
            self._swap_displayed_axes()
            sides = sides[::-1]
        if sides:
            self.viewer.scene.camera.orientation2d = (
                "down" if sides[0] in BOTTOM_OR_RIGHT_SIDES else "up",
                "right" if sides[1] in BOTTOM_OR_RIGHT_SIDES else "left",
            )
        self._update_side_letters()

    def _swap_displayed_axes(self) -> None:
        """Transpose the view, and make the next roll behave as if it had not been transposed."""
        *slider_axes, row_axis, column_axis = self.viewer.dims.order
        self.viewer.dims.order = (*slider_axes, column_axis, row_axis)
        rolled_order = (row_axis, *slider_axes, column_axis)
        self._roll_redirects = {rolled_order: (column_axis, *slider_axes, row_axis)}

    def _update_side_letters(self) -> None:
        letters = ""
        orientation = self.viewer.scene.camera.orientation2d
        for side, direction in zip(self._get_displayed_sides(), orientation, strict=False):
            if direction in ("down", "right"):
                letters += side + OPPOSITE_SIDE[side]
            else:
                letters += OPPOSITE_SIDE[side] + side
        self._set_overlay_letters(letters)

    def _set_overlay_letters(self, letters: str) -> None:
        """Show one letter at each of `OVERLAY_POSITIONS`, or remove the overlays for "".

        The toolbars of all docks use the same overlays.
        """
        overlays = self.viewer.canvas.overlays
        for index, position in enumerate(OVERLAY_POSITIONS):
            key = f"classicseg_{position}"
            if letters and key in overlays:
                overlays[key].text = letters[index]
            elif letters:
                overlays[key] = TextOverlay(text=letters[index], position=position, visible=True)
            elif key in overlays:
                del overlays[key]

    def _apply_ct_window(self, window_name: str) -> None:
        if self._layer is not None:
            self._layer.contrast_limits = CT_WINDOWS[window_name]
