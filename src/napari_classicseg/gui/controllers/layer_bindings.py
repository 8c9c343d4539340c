"""Records which layer shows which input, and manages the layers that a dock creates for them."""

from typing import NamedTuple

from napari import Viewer
from napari.layers import Layer

from ...workspace.active_image import ActiveImage
from ..layers import annotations
from ..layers.grid import Grid
from ..layers.preview import insert_result_layer, remove_result_layer, set_visible
from ..layers.provenance import ANNOTATION_KEY


class InputId(NamedTuple):
    """Identifies one input of one step on one image."""

    image_key: str
    step_name: str
    key: str


class Binding(NamedTuple):
    """The layer of an input, and what the workspace last received from it."""

    layer: Layer | None
    value: object  #: An annotation, a link (`str`), or None if the layer is empty.


class LayerBindings:
    """The binding of each input. A layer from `create_layer` is "owned"; others are the user's."""

    def __init__(self, viewer: Viewer, has_undo: bool) -> None:
        """Without `has_undo`, an unbound layer that has annotations is hidden and not removed."""
        self._viewer = viewer
        self._has_undo = has_undo
        self._bindings: dict[InputId, Binding] = {}
        self._owned_layers: set[Layer] = set()

    def get_binding(self, input_id: InputId) -> Binding:
        return self._bindings.get(input_id, Binding(None, None))

    def list_bindings(self) -> list[tuple[InputId, Binding]]:
        return list(self._bindings.items())

    def is_owned(self, layer: Layer | None) -> bool:
        return layer in self._owned_layers

    def is_available(self, layer: Layer, image: ActiveImage) -> bool:
        """Return False if `layer` holds a dock's annotations or belongs to another image."""
        other_image_layers = [
            binding.layer
            for input_id, binding in self._bindings.items()
            if input_id.image_key != image.annotation_key
        ]
        source_id = layer.metadata.get("source", image.layer_ids[0])
        belongs_to_image = source_id in image.layer_ids or layer.unique_id in image.layer_ids
        is_annotation = ANNOTATION_KEY in layer.metadata
        return belongs_to_image and not is_annotation and layer not in other_image_layers

    def bind(self, input_id: InputId, layer: Layer, value: object) -> None:
        self._bindings[input_id] = Binding(layer, value)

    def create_layer(self, input_id: InputId, layer_grid: Grid, value: object) -> Layer:
        """Add an owned layer that shows `value`, or is empty if that is None, and bind it."""
        layer = annotations.create_annotation_layer(input_id.key, layer_grid, value)
        insert_result_layer(self._viewer, layer)
        self._owned_layers.add(layer)
        self.bind(input_id, layer, value)
        return layer

    def pop_layer(self, input_id: InputId) -> Layer | None:
        """Drop the binding of an input, and return its layer, which is left unchanged."""
        return self._bindings.pop(input_id, Binding(None, None)).layer

    def release(self, input_id: InputId) -> None:
        """Drop the binding of an input, and remove or hide its layer if that is owned."""
        layer = self.pop_layer(input_id)
        if layer in self._owned_layers:
            self._owned_layers.remove(layer)
            if self._has_undo or annotations.is_empty(layer):
                remove_result_layer(self._viewer, layer)
            else:  # The layer may be the only copy of its annotations.
                set_visible(layer, False)

    def release_others(self, displayed_ids: list[InputId], selected_name: str) -> None:
        """Release or hide the owned layers of other inputs. The workspace keeps their values."""
        for input_id, (layer, value) in self.list_bindings():
            if layer not in self._owned_layers or input_id in displayed_ids:
                continue
            if value is None or input_id.step_name != selected_name:
                self.release(input_id)
            else:
                set_visible(layer, False)

    def release_empty_layers(self) -> None:
        for input_id, binding in self.list_bindings():
            if binding.value is None:
                self.release(input_id)

    def detach_layer(self, input_id: InputId) -> None:
        """Unbind and hide an input's layer if it has annotations, so that they can be recovered."""
        layer, value = self.get_binding(input_id)
        if layer is not None and value is not None:
            self.pop_layer(input_id)
            self._owned_layers.discard(layer)
            set_visible(layer, False)
