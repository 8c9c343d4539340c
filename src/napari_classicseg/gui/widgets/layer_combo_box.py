"""A combo box of layers that signals any change of the selection or of the selected layer."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import UnionType

import numpy as np
from napari.layers import Labels, Layer
from napari.utils.events import Event
from qtpy.QtCore import QSignalBlocker, Qt, QTimer, Signal
from qtpy.QtGui import QPaintEvent
from qtpy.QtWidgets import QComboBox, QStyle, QStyleOptionComboBox, QStylePainter

from ..dock_context import DockContext
from ..layers.provenance import TRANSIENT_KEY
from .factories import configure_combo_box

ARROW_WIDTH = 36  #: Pixels, including the padding of napari's style sheet.
UNDO_CHECK_DELAY_MILLISECONDS = 60
_LAYER_EVENT_NAMES = ("data", "scale", "translate", "rotate", "shear", "affine", "units")


class LayerComboBox(QComboBox):
    """Lists `fixed_texts`, such as "None", and then the viewer's layers of `layer_types`."""

    changed = Signal()  #: The selection, or the data or transform of `layer`, has changed.

    def __init__(
        self,
        context: DockContext,
        layer_types: type | UnionType | tuple[type, ...],
        tooltip: str,
        fixed_texts: Sequence[str] = (),
    ) -> None:
        super().__init__()
        configure_combo_box(self, tooltip)
        self._viewer = context.viewer
        self._layer_types = layer_types
        self._fixed_texts = list(fixed_texts)
        self.layers: list[Layer] = []  #: The listed layers. Previews are excluded.
        self.layer: Layer | None = None  #: The selected layer; None for a fixed text.
        self._layer_connections = ExitStack()  #: Disconnects the events of `layer`.
        self._checksum: int | None = None
        self._dims_point: tuple[float, ...] | None = None
        self._undo_timer = self._create_timer(UNDO_CHECK_DELAY_MILLISECONDS, self._detect_undo)
        self._checksum_timer = self._create_timer(0, self._update_checksum)
        self._paint_timer = self._create_timer(0, self._emit_changed)
        events = context.viewer.layers.events
        for emitter in (events.inserted, events.removed, events.moved, events.renamed):
            context.connect_event(emitter, self._rebuild_items)
        context.cleanup.callback(self._layer_connections.close)
        self._rebuild_items()
        self.currentIndexChanged.connect(self._on_index_changed)

    def _create_timer(self, delay_milliseconds: int, on_timeout: Callable[[], None]) -> QTimer:
        timer = QTimer(self, singleShot=True, interval=delay_milliseconds)
        timer.timeout.connect(on_timeout)
        return timer

    def paintEvent(self, _event: QPaintEvent) -> None:
        """Elide the current text on the left, since layer names usually differ at their ends."""
        option = QStyleOptionComboBox()
        painter = QStylePainter(self)
        self.initStyleOption(option)
        text_width = self.width() - ARROW_WIDTH
        option.currentText = self.fontMetrics().elidedText(
            option.currentText, Qt.TextElideMode.ElideLeft, text_width
        )
        painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
        painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def select_layer(self, layer: Layer | None) -> None:
        """Select `layer`, or the first entry if it is None."""
        index = 0 if layer is None else len(self._fixed_texts) + self.layers.index(layer)
        self.setCurrentIndex(index)

    def show_entry(
        self, entry: Layer | str | None, fixed_texts: Sequence[str] | None = None
    ) -> None:
        """Select a layer, a fixed text or nothing, without emitting a signal.

        If `fixed_texts` are given, they replace the current ones first.
        """
        with QSignalBlocker(self):
            if fixed_texts is not None and list(fixed_texts) != self._fixed_texts:
                self._fixed_texts = list(fixed_texts)
                self._reset_items()
            if isinstance(entry, Layer):
                self.select_layer(entry)
            elif entry in self._fixed_texts:
                self.setCurrentIndex(self._fixed_texts.index(entry))
            else:
                self.setCurrentIndex(-1)
            if self.layer is not self._get_current_layer():
                self._on_index_changed()

    def select_default_layer(self, predicate: Callable[[Layer], bool] = lambda _: True) -> None:
        """Select the top layer that satisfies `predicate`, preferring napari's selected layers."""
        selection = self._viewer.layers.selection
        candidates = sorted(filter(predicate, self.layers), key=lambda layer: layer in selection)
        if candidates:
            self.select_layer(candidates[-1])

    def _reset_items(self) -> None:
        self.clear()
        self.addItems([*self._fixed_texts, *(layer.name for layer in self.layers)])

    def _is_listed(self, layer: Layer) -> bool:
        return TRANSIENT_KEY not in layer.metadata and isinstance(layer, self._layer_types)

    def _rebuild_items(self, *_: object) -> None:
        """List the viewer's current layers, and keep the selection if it still exists."""
        self.layers = [layer for layer in self._viewer.layers if self._is_listed(layer)]
        fallback_index = self._get_fallback_index()
        with QSignalBlocker(self):
            self._reset_items()
            if self.layer in self.layers:
                self.select_layer(self.layer)
            else:
                self.setCurrentIndex(fallback_index)
        if self.layer is not self._get_current_layer():
            self._on_index_changed()

    def _get_fallback_index(self) -> int:
        """Return the index to select after a rebuild if no listed layer is selected."""
        index = self.currentIndex()
        if index < 0 and self.count():  # A deliberately blank selection stays blank.
            return -1
        return index if 0 <= index < len(self._fixed_texts) else 0

    def _get_current_layer(self) -> Layer | None:
        index = self.currentIndex() - len(self._fixed_texts)
        return self.layers[index] if index >= 0 else None

    def _on_index_changed(self, *_: object) -> None:
        """Update `layer`, and move the event connections to it."""
        self._layer_connections.close()
        self.layer = self._get_current_layer()
        handlers: dict[str, Callable[..., object]] = dict.fromkeys(
            _LAYER_EVENT_NAMES, self._emit_changed
        )
        if isinstance(self.layer, Labels):
            # napari may emit "paint" before it writes the pixels, so the signal is deferred.
            handlers["paint"] = lambda _event: self._paint_timer.start()
            handlers["set_data"] = self._on_layer_redrawn
        layer_events = getattr(self.layer, "events", None)
        for event_name, handler in handlers.items():
            emitter = getattr(layer_events, event_name, None)
            if emitter:
                emitter.connect(handler)
                self._layer_connections.callback(emitter.disconnect, handler)
        self._emit_changed()

    def _emit_changed(self, event: Event | None = None) -> None:
        # A Points layer emits before ("adding") and after ("added") a change. Skip the first.
        if str(getattr(event, "action", "")).endswith("ing"):
            return
        self._dims_point = self._viewer.dims.point
        self._checksum_timer.start()
        self.changed.emit()

    # A Labels layer has no undo event. An undo is a redraw of the same slice with other data.

    def _compute_checksum(self) -> int | None:
        """Return the sum of the selected labels modulo 2**32, or None if they are not in memory."""
        data = self.layer.data if isinstance(self.layer, Labels) else None
        return int(data.sum(dtype=np.uint32)) if isinstance(data, np.ndarray) else None

    def _update_checksum(self) -> None:
        self._checksum = self._compute_checksum()

    def _on_layer_redrawn(self, _event: object) -> None:
        if self._dims_point == self._viewer.dims.point:
            self._undo_timer.start()
        self._dims_point = self._viewer.dims.point

    def _detect_undo(self) -> None:
        if not self._checksum_timer.isActive() and self._compute_checksum() != self._checksum:
            self._emit_changed()
