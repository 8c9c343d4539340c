"""A manual edit as data, so that it can be stored and replayed on a new result."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.image import Image
from ..core.result import ResultKind, Segmentation
from ..methods.presets import segment_object_at
from ..numerics.morphology.components import label_components
from . import label_operations
from .label_operations import LabelChange

EditKind = Literal["delete", "merge", "split", "cut", "add"]


class Edit(NamedTuple):
    """One manual edit. A "split" divides an object between two points, and a "cut" along a line.

    Session files store it as a list, so the order of the fields is part of their format.
    """

    kind: EditKind
    points: tuple[tuple[int, ...], ...]  #: Pixel coordinates in the frame.
    frame: int = 0
    axis: int = 0  #: In a volume, the axis normal to the slice on which a line was drawn.

    def apply(self, result: Segmentation, image: Image, frame_index: int) -> Segmentation:
        """Return `result` after the edit, or unchanged if the edit belongs to another frame.

        An edit that no longer applies, because an earlier step has changed, is ignored.
        """
        if frame_index != self.frame:
            return result
        try:
            labels = np.array(result.labels)
            labels = compute_change(self, labels, image, result.kind).apply(labels)
        except InputError:
            return result
        return replace(result, labels=labels, summary="", points=None)


def compute_change(edit: Edit, labels: np.ndarray, image: Image, kind: ResultKind) -> LabelChange:
    """Return the change that `edit` makes to a frame's labels, whose result has the given `kind`.

    If the edit has no effect, an `InputError` gives the reason.
    """
    if kind != "regions":
        return _compute_component_change(edit, labels, image, kind)
    if edit.kind == "delete":
        return label_operations.delete_object(labels, edit.points[0])
    if edit.kind == "merge":
        return label_operations.merge_objects(labels, edit.points)
    if edit.kind == "cut":
        return label_operations.split_by_line(labels, edit.points, edit.axis)
    if edit.kind == "split":
        spacing = image.relative_spacing[-labels.ndim :] if labels.ndim == image.ndim else None
        return label_operations.split_by_points(labels, edit.points[0], edit.points[1], spacing)
    return label_operations.add_object(
        labels, edit.points[0], lambda point: segment_object_at(image, point)
    )


def _compute_component_change(
    edit: Edit, labels: np.ndarray, image: Image, kind: ResultKind
) -> LabelChange:
    """Edit a mask or classes, in which each connected component of a label is one object."""
    if edit.kind == "delete":
        components = label_components(labels.reshape(image.shape_zyx)).reshape(labels.shape)
        return label_operations.delete_object(components, edit.points[0])
    if edit.kind == "add" and kind == "mask":
        change = compute_change(edit, labels, image, "regions")
        return change._replace(new_labels=np.ones_like(change.new_labels))
    raise InputError(
        "These labels are a mask or classes, not numbered objects. Use Split objects on them first."
    )
