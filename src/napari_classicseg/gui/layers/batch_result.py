"""The layers that show one result of a batch for manual correction."""

from dataclasses import replace
from typing import TYPE_CHECKING

import napari
import numpy as np
from napari.layers import Labels

from ...core.arrays import is_lazy
from ...core.validation import check_memory
from .grid import Grid
from .preview import DEFAULT_LABEL_OPACITY, to_paintable_labels
from .reader import add_layers, create_layer_data

if TYPE_CHECKING:
    from ...batch.result_editor import EditableResult


def load_editable_labels(result: EditableResult) -> dict[str, np.ndarray]:
    """Load the labels of each step into memory, in a dtype that leaves values for new labels."""
    labels_by_step = {}
    for step, scan in result.labels.items():
        if is_lazy(scan.data):
            check_memory(scan.data.size, 8)
        labels_by_step[step] = to_paintable_labels(np.asarray(scan.data))
    return labels_by_step


class BatchResultLayers:
    """Adds the image and the labels of a batch result to the viewer, and tracks their edits."""

    def __init__(
        self, viewer: napari.Viewer, result: EditableResult, saved_labels: dict[str, np.ndarray]
    ) -> None:
        self._viewer = viewer
        self.result = result
        self.saved_labels = saved_labels  #: The content of the label files, by step.
        self._image_layers = add_layers(viewer, create_layer_data(result.scan))
        self.layers: dict[str, Labels] = {}  #: By step.
        for step, labels in saved_labels.items():
            name = f"{step or 'labels'} · {result.scan.name}"
            scan = replace(result.scan.with_labels(labels.copy()), name=name)
            (layer,) = add_layers(viewer, create_layer_data(scan, "labels"))
            layer.opacity = DEFAULT_LABEL_OPACITY
            self.layers[step] = layer
        viewer.reset_view()

    def get_edited_labels(self) -> dict[str, np.ndarray]:
        """Return copies of the labels that differ from `saved_labels`, except deleted layers."""
        edited_labels = {}
        for step, layer in self.layers.items():
            if layer in self._viewer.layers:
                labels = Grid.of([layer]).pixels_of(layer)
                if not np.array_equal(labels, self.saved_labels[step]):
                    edited_labels[step] = labels
        return edited_labels

    def close(self) -> None:
        for layer in (*self.layers.values(), *self._image_layers):
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
