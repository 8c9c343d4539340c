"""Conversion of the user's examples to training labels, and measurements of their objects."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from ....core.arrays import Window
from ....core.errors import InputError
from ....core.image import Image
from ....core.settings import PixelArray
from ....core.tiling import add_halo
from ....core.validation import as_labels
from ....numerics.morphology.components import label_components, renumber_labels
from ....numerics.morphology.distance import compute_distance_transform
from ....numerics.morphology.neighborhoods import find_bounding_box

TaskKind = Literal["objects", "classes"]

# Examples have labels from 1, and the background has 0. The loss ignores these negative labels.
UNKNOWN = -1  # The pixel may be anything, including more of an adjacent example.
NOT_EXAMPLE = -2  # The pixel is not part of an example, but it may belong to another object.

EXAMPLE_MARGIN = 2  # Pixels. The box around the examples is widened by this to hold their outlines.
MAX_MEASURED_OBJECTS = 200  # Enough to estimate a typical radius.


class TrainingLabels(NamedTuple):
    """The examples, cropped to the smallest window that holds all pixels with a known label."""

    window: Window
    labels: np.ndarray  #: With the values that the user drew.
    annotated_mask: np.ndarray  #: Where unlabeled pixels are background.
    #: A number for each connected component of a label that overlaps `annotated_mask`, and
    #: elsewhere 0, `UNKNOWN` or `NOT_EXAMPLE`.
    objects: np.ndarray

    def infer_task_kind(self) -> TaskKind:
        """Return "classes" if a slice has several labels, with 2 or more components on average."""
        if len(np.unique(self.labels[self.labels > 0])) < 2:
            return "objects"
        densest_slices = (_find_densest_slice(self.labels, axis) for axis in range(3))
        densest_slice = max(densest_slices, key=np.count_nonzero)
        label_count = len(np.unique(densest_slice[densest_slice > 0]))
        component_count = label_components(densest_slice[None], 2).max()
        return "classes" if label_count > 1 and component_count >= 2 * label_count else "objects"

    def to_class_indices(self, class_labels: Sequence[int]) -> np.ndarray:
        """Replace each label by 1 plus its index in `class_labels`; `UNKNOWN` if not annotated."""
        class_indices = np.where(self.annotated_mask, np.int32(0), UNKNOWN)
        for class_index, label in enumerate(class_labels, 1):
            class_indices[(self.labels == label) & self.annotated_mask] = class_index
        return class_indices


def read_training_labels(
    image: Image, examples: PixelArray, annotated: PixelArray
) -> TrainingLabels | None:
    """Validate the user's arrays, and determine where unlabeled pixels are background.

    Returns None if both are None or all zero.
    """
    labels = _validate_label_image(image, examples, "examples")
    annotated_mask = _validate_label_image(image, annotated, "annotated") > 0
    if not (labels.any() or annotated_mask.any()):
        return None
    window = _find_box_with_margin((labels > 0) | annotated_mask)
    labels = labels[window]
    annotated_mask = annotated_mask[window]
    valid_mask = image.crop(window).get_valid_mask()

    components = label_components(labels, image.ndim)
    slice_axis = find_slice_axis(components) if image.ndim == 3 else None
    if not annotated_mask.any():
        annotated_mask = _create_default_annotated_mask(components > 0, slice_axis)
    annotated_mask = annotated_mask & valid_mask
    if not annotated_mask.any() or (labels.any() and not labels[valid_mask].any()):
        raise InputError(
            "The examples lie outside the mask or on NaN. Outline them on the pixels to segment."
        )

    objects = _label_objects(components, annotated_mask, valid_mask, slice_axis)
    known_box = find_bounding_box(objects >= 0)
    return TrainingLabels(
        window=translate_window(known_box, window),
        labels=(labels * (objects > 0))[known_box],
        annotated_mask=annotated_mask[known_box],
        objects=objects[known_box],
    )


def _label_objects(
    components: np.ndarray,
    annotated_mask: np.ndarray,
    valid_mask: np.ndarray,
    slice_axis: int | None,
) -> np.ndarray:
    """Return the `objects` of `TrainingLabels`, from the connected `components` of the examples."""
    # Components elsewhere may be the unchecked result of another method, so they are dropped.
    is_annotated = np.bincount(components[annotated_mask], minlength=components.max() + 1) > 0
    components = renumber_labels(components, is_annotated) * valid_mask
    objects = np.where(annotated_mask | (components > 0), components, UNKNOWN)
    if components[~annotated_mask].any():
        # Some outlines extend beyond the annotated area, so the user drew complete objects.
        is_outside = (objects == UNKNOWN) & valid_mask
        if slice_axis is not None:
            in_plane_axes = tuple(axis for axis in range(3) if axis != slice_axis)
            is_outside &= components.any(in_plane_axes, keepdims=True)
        objects[is_outside] = NOT_EXAMPLE
    return objects


def translate_window(window: Window, reference: Window, sign: int = 1) -> Window:
    """Add the start of `reference` to `window`, or subtract it if `sign` is -1, and clip at 0."""
    offsets = (sign * axis_slice.start for axis_slice in reference)
    return tuple(
        slice(max(axis_slice.start + offset, 0), max(axis_slice.stop + offset, 0))
        for axis_slice, offset in zip(window, offsets, strict=True)
    )


def iter_object_depths(
    labels: np.ndarray, spacing: Sequence[float], max_count: int | None = None
) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
    """Yield each object's box, its mask in that box, and its pixels' distances to its outline.

    A border with `UNKNOWN` pixels is not an outline. With `max_count`, only up to that many evenly
    spaced objects are yielded.
    """
    boxes = [(label, box) for label, box in enumerate(ndimage.find_objects(labels), 1) if box]
    stride = len(boxes) // max_count + 1 if max_count else 1
    for label, tight_box in boxes[::stride]:
        box, _ = add_halo(tight_box, (1, 1, 1), labels.shape)
        object_mask = labels[box] == label
        distances = compute_distance_transform(object_mask | (labels[box] == UNKNOWN), spacing)
        max_distance = np.multiply(object_mask.shape, spacing).max()  # If it has no outline.
        yield box, object_mask, np.minimum(distances[object_mask], max_distance)


def measure_radii(labels: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the inscribed radius of a sample of the objects. That of a rod is half its width."""
    objects = iter_object_depths(labels, spacing, MAX_MEASURED_OBJECTS)
    return np.array([depths.max() for _, _, depths in objects])


def find_slice_axis(labels: np.ndarray) -> int | None:
    """Return the axis along which more than half of the objects are one pixel thick, if any."""
    boxes = filter(None, ndimage.find_objects(labels))
    is_flat = [[axis_slice.stop - axis_slice.start == 1 for axis_slice in box] for box in boxes]
    flat_counts = np.sum(is_flat, axis=0)
    return int(flat_counts.argmax()) if flat_counts.max() > len(is_flat) / 2 else None


def _validate_label_image(image: Image, array: PixelArray, setting_name: str) -> np.ndarray:
    """Return `array` as (z, y, x) labels, or zeros if it is None."""
    if array is None:
        return np.zeros(image.shape_zyx, np.uint8)
    return as_labels(image.to_internal_shape(array, setting_name), setting_name)


def _find_densest_slice(labels: np.ndarray, axis: int) -> np.ndarray:
    """Return the 2-D slice along `axis` with the largest number of labeled pixels."""
    slices = np.moveaxis(labels, axis, 0)
    return slices[np.count_nonzero(slices, (1, 2)).argmax()]


def _find_box_with_margin(mask: np.ndarray) -> Window:
    """Return the bounding box of `mask`, widened by `EXAMPLE_MARGIN` within the array."""
    return add_halo(find_bounding_box(mask), [EXAMPLE_MARGIN] * mask.ndim, mask.shape)[0]


def _create_default_annotated_mask(example_mask: np.ndarray, slice_axis: int | None) -> np.ndarray:
    """Return the box around the examples or, with `slice_axis`, one such box on each slice."""
    annotated_mask = np.zeros(example_mask.shape, bool)
    if slice_axis is None:
        annotated_mask[_find_box_with_margin(example_mask)] = True
        return annotated_mask
    example_slices = np.moveaxis(example_mask, slice_axis, 0)
    annotated_slices = np.moveaxis(annotated_mask, slice_axis, 0)
    for example_slice, annotated_slice in zip(example_slices, annotated_slices, strict=True):
        if example_slice.any():
            annotated_slice[_find_box_with_margin(example_slice)] = True
    return annotated_mask
