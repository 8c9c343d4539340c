"""Synchronize the layers that are selected in a dock with the workspace's active image."""

from napari.layers import Labels, Layer
from napari.utils.events import Event
from qtpy.QtCore import QObject, Signal

from ...pipeline.step import ChannelSelection
from ...workspace.active_image import ActiveImage
from ...workspace.preview_events import LabelsReady, PreviewEvents
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..layers.channel_groups import create_active_image
from ..layers.grid import Grid
from ..layers.provenance import ANNOTATION_KEY, TRANSIENT_KEY, get_provenance
from ..widgets.source import SourceForm
from .annotation_layers import AnnotationLayerController


class SourceController(QObject):
    """Applies the changes of a `SourceForm` lazily, in `sync_workspace`."""

    source_invalidated = Signal()
    image_read = Signal(object)  #: Carries the selected image layer, or None.

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        preview_events: PreviewEvents,
        form: SourceForm,
        annotation_controller: AnnotationLayerController,
    ) -> None:
        super().__init__()
        self._viewer = context.viewer
        self._workspace = workspace
        self._annotation_controller = annotation_controller
        self.form = form
        self.grid: Grid | None = None  #: None until the image has been read.
        self.layers: list[Layer] = []  #: The layers from which the active image was read.
        self._is_image_current = False
        self._has_pending_selection = True  #: The step does not have the selected channels yet.
        self._is_new_image = True
        self._has_linked_map = False  #: The selected layer is a map that an earlier step computes.
        self._displayed_channel: tuple[Grid | None, int] | None = None
        self.form.changed.connect(self._invalidate_image)
        self.form.channels_selected.connect(self._on_channels_selected)
        events = self._viewer.layers.events
        for emitter in (events.inserted, events.removed):
            context.connect_event(emitter, self._on_layer_list_changed)
        for signal in workspace.events.signals.values():
            context.connect_event(signal, self._show_step_channel)
        context.connect_event(preview_events.result_ready, self._on_result_ready)

    @property
    def pyramid_level(self) -> int:
        return self.form.read_overrides_form.selected_level if self.form.layers else 0

    @property
    def active_image(self) -> ActiveImage | None:
        return self._workspace.source

    @property
    def selected_channels(self) -> ChannelSelection:
        """The channel numbers of the selected layers, or None if the image is a single layer."""
        active_image = self._workspace.source
        channel_indices = self.form.selected_channel_indices
        if active_image is None or len(self.form.layers) < 2 or not channel_indices:
            return None
        channels: list[int | str] = [active_image.channels[index] for index in channel_indices]
        return channels if len(channels) > 1 else channels[0]

    def get_grid(self) -> Grid:
        """Return the grid of the active image, to which all results that are emitted belong."""
        assert self.grid is not None
        return self.grid

    def sync_workspace(self) -> Grid | None:
        """Apply pending changes of the image and channels, and return the image's grid, if any."""
        if not self._is_image_current:
            self._read_image()
        if self._has_pending_selection and self._workspace.selected_name and self.grid is not None:
            self._apply_channel_selection()
        return self.grid

    def _read_image(self) -> None:
        """Create the active image from the selected layers, and pass it to the workspace."""
        previous_image = self._workspace.source
        self.grid = None  # It stays None if reading raises.
        self.layers = self.form.layers or self._find_standalone_labels()
        self.grid = self.form.grid
        if self.grid is None and self.layers:
            self.grid = Grid.of(self.layers)
        image = None
        if self.grid:
            image = create_active_image(self._viewer, self.layers, self.grid, self.pyramid_level)
        self._is_image_current = True
        if previous_image and image and previous_image.name == image.name:
            self._annotation_controller.reload_image(image, self.grid)
        else:
            self._is_new_image = True
            self._annotation_controller.switch_image(image, self.grid)
        self.image_read.emit(self.form.image_combo.layer)

    def discard_pending_selection(self) -> None:
        """Prevent the selected layer from overriding channels that were just assigned to steps."""
        self._has_pending_selection = False
        self._is_new_image = False

    def _show_step_channel(self) -> None:
        """Show the layer of the channel that the selected step uses."""
        if not self._is_image_current:
            return
        workspace = self._workspace
        channel = workspace.step.channel if workspace.selected_name else None
        image = workspace.source
        if not self._has_pending_selection and image and channel in image.channels:
            channel_index = image.to_scan_channel(channel)
            assert isinstance(channel_index, int)
            self._show_channel(channel_index)

    def _on_result_ready(self, labels: LabelsReady) -> None:
        """Show the layer of the channel that the method chose, if the step specifies none."""
        channel_index = labels.result.chosen.get("channel")
        if labels.evaluation.step.channel is None and isinstance(channel_index, int):
            self._show_channel(channel_index)

    def _show_channel(self, channel_index: int) -> None:
        """Show a channel only when it changes, so that the user can still toggle the layers."""
        requested_channel = (self.grid, channel_index)
        if self._displayed_channel != requested_channel:
            self._displayed_channel = requested_channel
            self.form.show_channel(channel_index)

    def _invalidate_image(self) -> None:
        self._is_image_current = False
        self._annotation_controller.suspend_updates()
        self.source_invalidated.emit()

    def _on_channels_selected(self) -> None:
        self._has_pending_selection = True
        self.source_invalidated.emit()

    def _apply_channel_selection(self) -> None:
        """Make the selected step use the selected layers, as channels or as a linked map."""
        workspace = self._workspace
        is_new_image = self._is_new_image
        self.discard_pending_selection()
        if self._link_selected_map():
            return
        # A workflow keeps its channels from image to image. A single unnamed step does not.
        is_workflow = (
            workspace.selected_name not in workspace.state.unnamed_steps
            or len(workspace.state.steps) > 1
        )
        if is_new_image and is_workflow:
            return
        is_automatic = (
            is_new_image and workspace.step.method_spec.picks_channel and not self.form.extra_layers
        )
        workspace.update_step_fields(channel=None if is_automatic else self.selected_channels)

    def _link_selected_map(self) -> bool:
        """Connect the step's "image" input to the steps that produced the selected layer.

        Returns False, and removes any earlier link, if the layer has no usable provenance.
        """
        workspace = self._workspace
        layer = self.form.image_combo.layer
        provenance = None if layer is None else get_provenance(layer)
        if provenance and workspace.can_link(provenance):
            workspace.set_annotation("image", None, provenance)
            workspace.update_step_fields(channel=None)
            self._has_linked_map = True
            return True
        if self._has_linked_map:
            self._has_linked_map = False
            workspace.connect_input("image", None)
        return False

    def _find_standalone_labels(self) -> list[Labels]:
        """Return at most one Labels layer to act as the source when no image is open."""
        candidates = [layer for layer in self._viewer.layers if _is_user_labels_layer(layer)]
        if self.layers and self.layers[0] in candidates:
            return self.layers
        return candidates[-1:]

    def _on_layer_list_changed(self, event: Event) -> None:
        if not self.form.layers and _is_user_labels_layer(event.value):
            self._invalidate_image()


def _is_user_labels_layer(layer: Layer) -> bool:
    """Return whether `layer` holds labels that are neither a preview nor a dock's annotations."""
    return isinstance(layer, Labels) and not layer.metadata.keys() & {ANNOTATION_KEY, TRANSIENT_KEY}
