"""A one-line summary of an image that expands to fields for its axes, spacing and level."""

import math
from collections.abc import Sequence

import numpy as np
from napari.layers import Image as ImageLayer
from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QLineEdit, QSizePolicy

from ...core.errors import InputError
from ...core.scan import SPATIAL_AXIS_CODES, Scan
from ...core.units import LENGTH_UNITS, PIXEL_UNIT
from ..dock_context import DockContext
from ..layers.channel_groups import set_pixel_size
from ..layers.grid import Grid
from ..layers.layer_metadata import (
    METADATA_KEY,
    get_layer_metadata,
    get_layer_shape,
    reinterpret_axes,
)
from .factories import AlignedForm, create_button, create_combo_box, create_row, set_tooltip

#: The default pyramid level is the finest one with at most this many pixels in a frame.
MAX_DEFAULT_LEVEL_PIXELS = 1 << 28
MAX_CHANNEL_COUNT = 8  #: A stack with more planes cannot be reinterpreted with the Channels button.


def parse_spacing(text: str) -> list[float]:
    """Return the numbers in `text`, which are separated by spaces or by ", "."""
    try:
        return [float(number) for number in text.replace(", ", " ").split()]
    except ValueError:
        raise InputError(f'The pixel size is "{text}". Give numbers such as 0.5 0.1 0.1.') from None


class ReadOverridesForm(AlignedForm):
    """Writes corrected axes and spacing to the image's layers, so that all docks use them."""

    changed = Signal()

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._context = context
        self._layers: Sequence[ImageLayer] = ()
        self._grid: Grid | None = None
        self.summary_button = create_button("", "How the image is read. Click to correct it.")
        self.summary_button.setCheckable(True)
        self.summary_button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.summary_button.setStyleSheet("text-align: left")
        self._build_stack_axis_row()
        self._build_details_form()
        self.add_spanning_row(self.summary_button)
        self.add_row("Its planes are", self._stack_axis_row)
        self.add_spanning_row(self._details_form)
        self.set_row_visible(self._stack_axis_row, False)
        self.set_row_visible(self._details_form, False)
        self.summary_button.toggled.connect(
            lambda is_expanded: self.set_row_visible(self._details_form, is_expanded)
        )
        self.axes_field.editingFinished.connect(self._on_axes_edited)
        self.spacing_field.editingFinished.connect(self._on_spacing_edited)
        self.unit_combo.activated.connect(self._on_spacing_edited)
        self.level_combo.currentIndexChanged.connect(self.changed)

    def _build_stack_axis_row(self) -> None:
        """Create the buttons for a stack whose file does not specify what its planes are."""
        self.slices_button = create_button(
            "Slices", "They are one volume.", lambda: self._set_stack_axis("z")
        )
        self.frames_button = create_button(
            "Frames", "They are separate images in time.", lambda: self._set_stack_axis("t")
        )
        self.channels_button = create_button(
            "Channels", "They are one image.", lambda: self._set_stack_axis("c")
        )
        self._stack_axis_row = create_row(
            self.slices_button, self.frames_button, self.channels_button, stretch=None
        )
        set_tooltip(self._stack_axis_row, "The file does not say.")

    def _build_details_form(self) -> None:
        self.axes_field = set_tooltip(
            QLineEdit(), "One letter an axis: z, y, x for space, c channels, t time."
        )
        self.spacing_field = set_tooltip(
            QLineEdit(), "The pixel size along each spatial axis, with spaces."
        )
        self.unit_combo = create_combo_box("The unit of the pixel size.")
        self.unit_combo.addItems([PIXEL_UNIT, *LENGTH_UNITS])
        self.level_combo = create_combo_box("The pyramid level to segment.")
        spacing_row = create_row(self.spacing_field, self.unit_combo)
        set_tooltip(spacing_row, "The pixel size.")
        self._details_form = AlignedForm()
        self._details_form.add_row("Axes", self.axes_field)
        self._spacing_label = self._details_form.add_row("", spacing_row)
        self._details_form.add_row("Level", self.level_combo)

    @property
    def selected_level(self) -> int:
        return max(self.level_combo.currentIndex(), 0)

    def show_layers(self, layers: Sequence[ImageLayer]) -> None:
        """Show the axes and levels. This needs no grid, so that invalid axes can be corrected."""
        is_new_image = layers[:1] != self._layers[:1]
        self._layers = layers
        self._grid = None
        self.setVisible(bool(layers))
        if layers:
            self.axes_field.setText(get_layer_metadata(layers[0]).axes)
            if is_new_image:
                self._fill_level_combo(layers[0])

    def show_grid(self, layer_grid: Grid) -> None:
        """Show the summary, spacing and unit, once the layers of `show_layers` have been read."""
        self._grid = layer_grid
        scan = layer_grid.scan
        # The form uses the layer's axis order, which may differ from that of the file.
        layer_axes = layer_grid.layer_metadata.axes
        summary = f"✎ {scan.describe(layer_axes)}"
        level_count = self.level_combo.count()
        if level_count > 1:
            summary += f", level {self.selected_level} of 0 to {level_count - 1}"
        self.summary_button.setText(summary)
        layer_codes = [code for code in layer_axes if code in SPATIAL_AXIS_CODES]
        scan_codes = [scan.axes[axis] for axis in scan.spatial_axes]
        layer_spacing = [scan.spacing[scan_codes.index(code)] for code in layer_codes]
        self._spacing_label.setText(f"Size in {', '.join(layer_codes)}")
        self.spacing_field.setText(" ".join(f"{spacing:.6g}" for spacing in layer_spacing))
        self.unit_combo.setCurrentText(_get_listed_unit(scan))
        self.channels_button.setVisible("c" not in scan.axes and scan.shape[0] <= MAX_CHANNEL_COUNT)
        is_stack_axis_guessed = get_layer_metadata(self._layers[0]).guessed_stack
        self.set_row_visible(self._stack_axis_row, is_stack_axis_guessed)

    def set_axes(self, axes: str) -> None:
        """Reinterpret all layers with `axes`, which has one code for each axis of a layer."""
        with self._context.report_errors():
            for layer in self._layers:
                layer.metadata = {**layer.metadata, METADATA_KEY: reinterpret_axes(layer, axes)}
            self.changed.emit()

    def _fill_level_combo(self, layer: ImageLayer) -> None:
        """List the pyramid levels, and select the default one without emitting a signal."""
        is_spatial = [code in SPATIAL_AXIS_CODES for code in get_layer_metadata(layer).axes]
        shapes = [get_layer_shape(layer, level) for level in range(len(layer.level_shapes))]
        small_levels = [
            level
            for level, shape in enumerate(shapes)
            if math.prod(np.compress(is_spatial, shape).tolist()) <= MAX_DEFAULT_LEVEL_PIXELS
        ]
        texts = [f"{level}: {' x '.join(map(str, shape))}" for level, shape in enumerate(shapes)]
        with QSignalBlocker(self.level_combo):
            self.level_combo.clear()
            self.level_combo.addItems(texts)
            self.level_combo.setCurrentIndex(small_levels[0] if small_levels else len(shapes) - 1)
        self._details_form.set_row_visible(self.level_combo, len(shapes) > 1)

    def _set_stack_axis(self, axis_code: str) -> None:
        self.set_axes(get_layer_metadata(self._layers[0]).axes.replace("z", axis_code))
        if axis_code == "z" and self._grid is not None and self._grid.scan.plane_unit:
            # Only the in-plane spacing is known, so the user must enter the slice spacing.
            self.summary_button.setChecked(True)
            self.spacing_field.setFocus()

    def _on_axes_edited(self) -> None:
        axes = self.axes_field.text().strip().lower()
        if self._layers and axes != get_layer_metadata(self._layers[0]).axes:
            self.set_axes(axes)

    def _on_spacing_edited(self, *_: object) -> None:
        layer_grid = self._grid
        if layer_grid is None:
            return
        unit = self.unit_combo.currentText()
        if self.spacing_field.isModified() or unit != _get_listed_unit(layer_grid.scan):
            self.spacing_field.setModified(False)
            with self._context.report_errors():
                spacing = parse_spacing(self.spacing_field.text())
                set_pixel_size(self._context.viewer, self._layers[0], layer_grid, spacing, unit)
                self.changed.emit()


def _get_listed_unit(scan: Scan) -> str:
    """Return the entry of the unit combo box that corresponds to the unit of `scan`."""
    unit = scan.plane_unit or scan.unit
    return unit if unit in LENGTH_UNITS else PIXEL_UNIT
