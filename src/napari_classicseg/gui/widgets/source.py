"""The form at the top of a dock, which selects the image and shows how it is read."""

from napari.layers import Image as ImageLayer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu

from ..dock_context import DockContext
from ..layers.channel_groups import find_channel_layers, show_image_layer
from ..layers.grid import Grid
from ..layers.reader import open_files_with_dialog
from .factories import SHORT_LABEL_WIDTH, AlignedForm, create_button, create_row, set_tooltip
from .layer_combo_box import LayerComboBox
from .read_overrides_form import ReadOverridesForm


class SourceForm(AlignedForm):
    """The image consists of all channels of the selected layer's file, and any `extra_layers`."""

    changed = Signal()  #: The pixels, axes, spacing or pyramid level may have changed.
    channels_selected = Signal()  #: The user has selected other layers, possibly of the same image.

    def __init__(self, context: DockContext, fixed_texts: tuple[str, ...] = ()) -> None:
        super().__init__()
        self._context = context
        self._viewer = context.viewer
        self._grid: Grid | None = None
        self.image_combo = LayerComboBox(context, ImageLayer, "The image to work on.", fixed_texts)
        self.image_combo.select_default_layer()
        self.extra_layers: list[ImageLayer] = []  #: Those that were checked in the "+" menu.
        self._selected_layer = self.image_combo.layer
        self.layers = self._find_channel_layers()  #: All layers of the image, in channel order.
        self._add_image_row()
        self.read_overrides_form = ReadOverridesForm(context)
        self.add_spanning_row(self.read_overrides_form)
        self.image_combo.changed.connect(self._on_image_changed)
        self.image_combo.activated.connect(self.show_selected_layer)
        self.read_overrides_form.changed.connect(self.invalidate_grid)
        events = self._viewer.layers.events
        for emitter in (events.inserted, events.removed):
            context.connect_event(emitter, self._update_channel_layers)

    def _add_image_row(self) -> None:
        self._extra_layers_button = create_button(
            "+", "Use further layers as channels, such as T2 beside T1."
        )
        self._extra_layers_button.setMenu(QMenu(self._extra_layers_button))
        self._extra_layers_button.menu().aboutToShow.connect(self._fill_extra_layers_menu)
        open_button = create_button(
            "Open…", "Open files with their spacing.", self._prompt_open_images
        )
        self.image_row = create_row(self.image_combo, self._extra_layers_button, open_button)
        set_tooltip(self.image_row, "The image to work on.")
        self.add_row("Image", self.image_row).setFixedWidth(SHORT_LABEL_WIDTH)

    @property
    def grid(self) -> Grid | None:
        """The grid of `layers`, cached until `invalidate_grid`; None if there is no image."""
        if self._grid is None:
            self.read_overrides_form.show_layers(self.layers)
            if self.layers:
                self._grid = Grid.of(self.layers, self.read_overrides_form.selected_level)
                self.read_overrides_form.show_grid(self._grid)
        return self._grid

    @property
    def selected_channel_indices(self) -> list[int]:
        """The indices in `layers` of the selected layer and of the extra layers."""
        selected_layers = [self.image_combo.layer, *self.extra_layers]
        return [self.layers.index(layer) for layer in selected_layers if layer in self.layers]

    def invalidate_grid(self, *_: object) -> None:
        self._grid = None
        self.changed.emit()

    def set_extra_layers(self, layers: list[ImageLayer]) -> None:
        self.extra_layers = layers
        self._extra_layers_button.setText(f"+{len(layers)}" if layers else "+")
        self._update_channel_layers()
        self.channels_selected.emit()

    def show_channel(self, channel_index: int) -> None:
        """Make one channel's layer visible and show its name, without emitting a signal."""
        if len(self.layers) > 1 and self.image_combo.layer in self.layers:
            show_image_layer(self._viewer, self.layers[channel_index], self.layers)
            if not self.extra_layers:
                self._selected_layer = self.layers[channel_index]
                self.image_combo.show_entry(self._selected_layer)

    def show_selected_layer(self, *_: object) -> None:
        if self.image_combo.layer is not None:
            show_image_layer(self._viewer, self.image_combo.layer, self.layers)

    def copy_selection(self, other: SourceForm) -> None:
        """Select the same layers and pyramid level as the form of another dock."""
        self.image_combo.select_layer(other.image_combo.layer)
        self.set_extra_layers(list(other.extra_layers))
        self.read_overrides_form.show_layers(self.layers)
        level = other.read_overrides_form.selected_level
        self.read_overrides_form.level_combo.setCurrentIndex(level)

    def _find_channel_layers(self) -> list[ImageLayer]:
        if self.image_combo.layer is None:
            return []
        file_layers = find_channel_layers(self._viewer, self.image_combo.layer)
        return list(dict.fromkeys([*file_layers, *self.extra_layers]))

    def _on_image_changed(self) -> None:
        if self.image_combo.layer is self._selected_layer:  # Its data or transform has changed.
            self.invalidate_grid()
        else:
            self._selected_layer = self.image_combo.layer
            self.set_extra_layers([])

    def _update_channel_layers(self, *_: object) -> None:
        self.extra_layers = [layer for layer in self.extra_layers if layer in self._viewer.layers]
        selected_layer = self.image_combo.layer
        if selected_layer is not None and selected_layer not in self._viewer.layers:
            return  # The combo box has yet to handle the removal, and will then emit `changed`.
        layers = self._find_channel_layers()
        if layers != self.layers:
            self.layers = layers
            self.invalidate_grid()

    def _prompt_open_images(self) -> None:
        with self._context.report_errors():
            if open_files_with_dialog(self._viewer, self):
                self.image_combo.select_default_layer()

    def _fill_extra_layers_menu(self) -> None:
        menu = self._extra_layers_button.menu()
        menu.clear()
        for layer in self.image_combo.layers:
            is_selected = layer is self.image_combo.layer
            action = menu.addAction(layer.name.replace("&", "&&"))  # A single "&" is a mnemonic.
            action.setCheckable(True)
            action.setChecked(is_selected or layer in self.extra_layers)
            action.setEnabled(not is_selected)
            action.toggled.connect(
                lambda is_checked, layer=layer: self._on_extra_layer_toggled(layer, is_checked)
            )

    def _on_extra_layer_toggled(self, toggled_layer: ImageLayer, is_checked: bool) -> None:
        layers = [layer for layer in self.extra_layers if layer is not toggled_layer]
        if is_checked:
            layers.append(toggled_layer)
        self.set_extra_layers(layers)
