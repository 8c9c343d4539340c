"""The Try all dock: a gallery of many methods, or of a parameter sweep, on the current slice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from napari import Viewer
from napari.layers import Labels, Layer, Shapes
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from ...core.arrays import Array, Window
from ...core.errors import InputError
from ...core.image import Image, get_nonsingleton_axes
from ...core.method_call import MethodCall
from ...core.progress import track_progress
from ...core.scan import Scan
from ...methods.catalog import find_method, load_all_methods
from ...methods.presets import GALLERY_CALLS
from ...pipeline.executor import compute_initial_values
from ...pipeline.frames import get_frame_image
from ...pipeline.step import ChannelSelection
from ...pipeline.thumbnails import render_overlay
from ...workspace.slider_ranges import compute_slider_ranges
from ..job_queue import GuiCallbacks
from ..launch import open_dock
from ..layers.channel_groups import create_active_image
from ..layers.grid import Grid
from ..widgets.factories import (
    AlignedForm,
    create_button,
    create_combo_box,
    create_row,
    fill_combo_box,
    format_setting_title,
    set_tooltip,
)
from ..widgets.layer_combo_box import LayerComboBox
from ..widgets.settings_form import format_setting_value
from ..widgets.source import SourceForm
from ..widgets.step_editor import list_channel_entries
from .base import BaseDock
from .step_dock import StepDock

TILE_SIZE_PIXELS = 76  #: Four tiles fit in one row of the dock.
#: Pixels. A larger slice is cropped and not downsampled, so that settings keep their meaning.
MAX_CROP_SIZE = 1024
SWEEP_VALUE_COUNT = 10
#: A setting with at most this many slider ticks is swept over consecutive ticks.
MAX_CONSECUTIVE_TICK_COUNT = 32


@dataclass(frozen=True)
class GalleryTile:
    """The result of one method call, as the gallery shows it."""

    method_call: MethodCall
    title: str  #: The method and its settings, for the tooltip.
    caption: str  #: The text under the thumbnail, which distinguishes it from the other tiles.
    thumbnail: np.ndarray  #: RGB, uint8, with shape (height, width, 3).
    score: float | None  #: The adjusted Rand index with the reference, if one is selected.


class TryAllDock(BaseDock):
    """Recomputes the gallery whenever an input or the displayed slice changes."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self._job_queue = self.create_job_queue()
        #: The grid of the tiles, and the frame index and window that were displayed for them.
        self._displayed_view: tuple[Grid, tuple[int, Window]] | None = None
        self.tiles: list[GalleryTile] = []  #: In the order of the gallery's items.
        self.source_form = SourceForm(self.context)
        self._build_form()
        self.gallery = _create_gallery()
        self.body_layout.addWidget(self.source_form)
        self.body_layout.addWidget(self._form)
        self.body_layout.addWidget(self.gallery, 1)
        run_button = create_button("Run", "Read the image anew.", self.source_form.invalidate_grid)
        self.footer_layout.addWidget(create_row(run_button))
        self._connect_signals()
        self._on_method_changed()

    def _build_form(self) -> None:
        """Create the controls that select what is tried and how it is scored."""
        self.channel_combo = create_combo_box("Use all channels of the chosen layers, or only one.")
        self.mask_combo = LayerComboBox(
            self.context, Labels | Shapes, "Work only inside these.", ["None"]
        )
        self.method_combo = create_combo_box("Try many methods, or one over a range of a setting.")
        self.method_combo.addItem("Many methods", None)
        for method in load_all_methods():
            if not method.needs_annotations and method.dock != "Brain tissues":
                self.method_combo.addItem(method.title, method.name)
        self.setting_combo = create_combo_box("The setting to vary.")
        reference_tooltip = "Rank by the adjusted Rand index with these: 1 is equal."
        self.reference_combo = LayerComboBox(self.context, Labels, reference_tooltip, ["None"])
        self._form = AlignedForm()
        self._form.add_row("Channel", self.channel_combo)
        self._form.add_row("Mask", self.mask_combo)
        self._form.add_row("Try", self.method_combo)
        self._form.add_row("Vary", self.setting_combo)
        self._form.add_row("Reference", self.reference_combo)

    def _connect_signals(self) -> None:
        self.gallery.itemClicked.connect(lambda item: self.open_tile(self.gallery.row(item)))
        self.method_combo.currentIndexChanged.connect(self._on_method_changed)
        for signal in (
            self.source_form.changed,
            self.source_form.channels_selected,
            self.channel_combo.activated,
            self.mask_combo.changed,
            self.reference_combo.changed,
            self.setting_combo.currentIndexChanged,
        ):
            signal.connect(self.schedule_refresh)
        for emitter in (self.viewer.dims.events.point, self.viewer.dims.events.order):
            self.connect_event(emitter, self._on_dims_changed)

    def _on_method_changed(self, *_: object) -> None:
        """List the settings of the selected method that can be swept."""
        method_name = self.method_combo.currentData()
        self.setting_combo.clear()
        if method_name:
            for setting in find_method(method_name).settings.values():
                if setting.type is not object:
                    self.setting_combo.addItem(format_setting_title(setting.name), setting.name)
        self._form.set_row_visible(self.setting_combo, bool(method_name))
        self.schedule_refresh()

    def _on_dims_changed(self, *_: object) -> None:
        if self._displayed_view:
            layer_grid, frame_and_window = self._displayed_view
            if frame_and_window != layer_grid.get_displayed_window(self.viewer):
                self.schedule_refresh()

    def refresh(self) -> None:
        """Clear the gallery, and start a job that fills it for the displayed slice."""
        self._job_queue.cancel()
        self.gallery.clear()
        self.tiles = []
        self._displayed_view = None
        layer_grid = self.source_form.grid
        if layer_grid is None:
            self.show_status("Open an image to start. File > Open Sample has some.")
            return
        frame_index, window = layer_grid.get_displayed_window(self.viewer)
        self._displayed_view = (layer_grid, (frame_index, window))
        self._job_queue.replace_jobs(self._create_gallery_job(layer_grid, frame_index, window))

    def _create_gallery_job(
        self, layer_grid: Grid, frame_index: int, window: Window
    ) -> GuiCallbacks:
        """Read the controls on the GUI thread, and return a job that adds the tiles one by one."""
        crop = _get_central_crop(window, layer_grid.scan.shape)
        mask = _crop_layer(self.mask_combo.layer, layer_grid, frame_index, crop)
        reference = _crop_layer(self.reference_combo.layer, layer_grid, frame_index, crop)
        cropped_scan = _crop_scan(layer_grid.scan, frame_index, crop)
        channel = self._update_channel_combo(layer_grid)
        is_transposed = layer_grid.is_transposed_in(self.viewer)
        notices = []
        if _is_larger_than_crop(window, layer_grid.scan.shape):
            notices.append(f"Only the middle {MAX_CROP_SIZE} pixels are tried.")
        method_name = self.method_combo.currentData()
        setting_name = self.setting_combo.currentData()
        is_sweep = bool(method_name)

        def run_job() -> GuiCallbacks:
            image = get_frame_image(cropped_scan, 0, mask, channel, load=True)
            calls: Sequence[MethodCall] = GALLERY_CALLS
            if is_sweep:
                calls = _create_sweep_calls(image, method_name, setting_name)
            for tried_count, method_call in enumerate(track_progress(calls, fraction=1), 1):
                tile = _create_tile(image, method_call, reference, is_transposed, is_sweep)
                if tile:
                    yield partial(self._insert_tile, tile)
                summary = f"Tried {tried_count} of {len(calls)} on this slice."
                yield partial(self.show_status, summary, notices)

        return run_job()

    def _update_channel_combo(self, layer_grid: Grid) -> ChannelSelection:
        """List the channels of a single-layer image, and return the selected scan channels."""
        layers = self.source_form.layers
        channel = self.channel_combo.currentData()
        active_image = None
        if len(layers) == 1:
            active_image = create_active_image(self.viewer, layers, layer_grid, 0)
        entries = list_channel_entries(active_image)
        if channel not in [value for _, value in entries]:
            channel = None
        fill_combo_box(self.channel_combo, entries, channel)
        self._form.set_row_visible(self.channel_combo, len(entries) > 1)
        if len(layers) > 1:
            channel_indices: list[int | str] = list(self.source_form.selected_channel_indices)
            return channel_indices or None
        return channel

    def _insert_tile(self, tile: GalleryTile) -> None:
        """Insert `tile` in order of descending score, or append it if it has no score."""
        if tile.score is None:
            index = len(self.tiles)
        else:
            index = sum((other.score or 0) >= tile.score for other in self.tiles)
        item = _create_gallery_item(tile)
        self.tiles.insert(index, tile)
        self.gallery.insertItem(index, item)

    def open_tile(self, index: int) -> StepDock:
        """Open and return the dock of a tile's method, with its settings, image and mask."""
        method_call = self.tiles[index].method_call
        dock: StepDock = open_dock(self.viewer, find_method(method_call.method).dock)
        dock.source_form.copy_selection(self.source_form)
        dock.source_controller.sync_workspace()
        dock.apply_method_call(method_call, reset_settings=True)
        if len(self.source_form.layers) == 1:
            dock.workspace.update_step_fields(channel=self.channel_combo.currentData())
        dock.inputs_form.combo_boxes["mask"].select_layer(self.mask_combo.layer)
        dock.schedule_forced_run()
        return dock


def _create_gallery() -> QListWidget:
    gallery = set_tooltip(QListWidget(), "Click a tile to open its method with these settings.")
    gallery.setViewMode(QListWidget.ViewMode.IconMode)
    gallery.setResizeMode(QListWidget.ResizeMode.Adjust)
    gallery.setMovement(QListWidget.Movement.Static)
    gallery.setIconSize(QSize(TILE_SIZE_PIXELS, TILE_SIZE_PIXELS))
    gallery.setWordWrap(False)
    gallery.setStyleSheet("QListWidget {background: transparent; font-size: 8pt}")
    return gallery


def _create_gallery_item(tile: GalleryTile) -> QListWidgetItem:
    height, width = tile.thumbnail.shape[:2]
    qt_image = QImage(
        tile.thumbnail.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888
    )
    text = tile.caption if tile.score is None else f"{tile.caption}\n{tile.score:.3f}"
    text_height = 20 if tile.score is None else 34
    item = QListWidgetItem(QIcon(QPixmap.fromImage(qt_image.copy())), text)
    item.setTextAlignment(Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignTop)
    item.setSizeHint(QSize(TILE_SIZE_PIXELS + 4, height + text_height))
    item.setToolTip(tile.title)
    return item


def _get_central_crop(window: Window, shape: Sequence[int]) -> Window:
    """Return the central `MAX_CROP_SIZE` pixels of `window`; in a 3-D view, of its middle slice."""
    is_volume_view = (
        all(axis_slice.start is None for axis_slice in window)
        and len(get_nonsingleton_axes(shape)) == 3
    )
    crop = []
    for axis, (axis_slice, length) in enumerate(zip(window, shape, strict=True)):
        if axis_slice.start is not None:  # The viewer already slices this axis.
            crop.append(axis_slice)
        else:
            size = 1 if is_volume_view and axis == 0 else MAX_CROP_SIZE
            crop.append(slice(max(length - size, 0) // 2, (length + size) // 2))
    return tuple(crop)


def _is_larger_than_crop(window: Window, shape: Sequence[int]) -> bool:
    return any(
        length > MAX_CROP_SIZE
        for axis_slice, length in zip(window, shape, strict=True)
        if axis_slice.start is None
    )


def _crop_layer(
    layer: Layer | None, layer_grid: Grid, frame_index: int, crop: Window
) -> Array | None:
    if layer is None:
        return None
    return layer_grid.scan.select_frame(frame_index, layer_grid.pixels_of(layer))[crop]


def _crop_scan(scan: Scan, frame_index: int, crop: Window) -> Scan:
    """Return `crop` of one frame as a scan that has a channel axis last and no time axis."""
    data = scan.get_frame(frame_index)
    if scan.channel_axis is None:
        data = data[..., None]
    else:
        data = np.moveaxis(data, scan.channel_axis, -1)
    acquired = None
    if scan.acquired is not None:
        acquired = scan.select_frame(frame_index, scan.acquired)[crop]
    axes = scan.spatial_axis_codes + "c"
    return replace(scan, data=data[crop], axes=axes, levels=(), acquired=acquired)


def _create_sweep_calls(image: Image, method_name: str, setting_name: str) -> list[MethodCall]:
    """Return one call for each choice of a setting, or for values across its slider range."""
    setting = find_method(method_name).settings[setting_name]
    values: Sequence[object] = setting.choices or (False, True)
    if setting.type in (int, float):
        ticks = compute_slider_ranges(image, "").compute_ticks(setting)
        values = _select_sweep_ticks(ticks).astype(setting.type).tolist()
    return [MethodCall(method_name, {setting_name: value}) for value in values]


def _select_sweep_ticks(ticks: np.ndarray) -> np.ndarray:
    """Return up to `SWEEP_VALUE_COUNT` of the ascending `ticks`, without a leading zero."""
    if ticks[0] == 0:
        ticks = ticks[ticks > 0]
    if len(ticks) <= MAX_CONSECUTIVE_TICK_COUNT:
        return ticks[:SWEEP_VALUE_COUNT]
    indices = np.unique(np.linspace(0, len(ticks) - 1, SWEEP_VALUE_COUNT + 2).astype(int))
    return ticks[indices][1:-1]  # Both ends of the range are excluded.


def _create_tile(
    image: Image,
    method_call: MethodCall,
    reference: Array | None,
    is_transposed: bool,
    is_sweep: bool,
) -> GalleryTile | None:
    """Run `method_call` on the 2-D `image`. Returns None if the method rejects the image."""
    from ...measurement.compare import compare

    method = find_method(method_call.method)
    settings_text = _format_settings(method_call.settings)
    defaults = {
        name: setting.default for name, setting in method.settings.items() if not setting.required
    }
    try:
        initial_values = compute_initial_values(
            method, image, defaults | dict(method_call.settings)
        )
        method_call = MethodCall(method_call.method, {**method_call.settings, **initial_values})
        labels = method(image, **method_call.settings).labels
    except InputError:
        return None
    thumbnail = _render_thumbnail(image, labels)
    if is_transposed:
        thumbnail = thumbnail.swapaxes(0, 1)
    score = None
    if reference is not None:
        score = compare(labels, np.asarray(reference)).adjusted_rand_index
    title = f"{method.title}: {settings_text}" if settings_text else method.title
    # In a sweep, and among threshold rules, the settings alone identify a tile.
    omits_method_title = is_sweep or "method" in method_call.settings
    caption = settings_text.replace("_", " ") if omits_method_title else title
    return GalleryTile(method_call, title, caption, thumbnail, score)


def _format_settings(settings: Mapping[str, object]) -> str:
    """Return a text such as "otsu, blur 2". A string value appears without its name."""
    return ", ".join(
        value if isinstance(value, str) else f"{name} {format_setting_value(value)}"
        for name, value in settings.items()
    )


def _render_thumbnail(image: Image, labels: np.ndarray) -> np.ndarray:
    """Return `labels` over the 2-D `image` as an RGB array with its physical aspect ratio."""
    plane_labels = labels.reshape(image.shape_zyx[1:])
    height = plane_labels.shape[0] * image.relative_spacing[1]
    width = plane_labels.shape[1] * image.relative_spacing[2]
    return render_overlay(image.data[0], plane_labels, height / width, TILE_SIZE_PIXELS)
