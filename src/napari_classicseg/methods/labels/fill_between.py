import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from scipy import ndimage

from ...core.arrays import Window
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.progress import track_progress
from ...core.result import Segmentation, segmentation
from ...core.settings import PixelArray, Range
from ...numerics.morphology.components import renumber_labels
from .._partition import create_size_chart, infer_result_kind, prepare_input_labels

#: Added to interpolated distances. It preserves a line of single pixels that passes exactly
#: between two pixel centers.
DISTANCE_OFFSET = 1e-6


@method(
    "Fill between slices",
    "regions",
    aliases=("interpolate labels", "interpolate ROIs", "contour interpolation"),
    keeps_classes=True,
    shapes_only=True,
    hint="Draw an object on every few slices, and choose those labels.",
)
def fill_between(
    image: Image, *, labels: PixelArray, axis: Annotated[int, Range(0)] | None = None
) -> Segmentation:
    """Interpolate each label's shape between the slices on which it is drawn.

    A shape moves and changes evenly from one drawn slice to the next. A component that has no
    counterpart there tapers off. Drawn pixels are preserved. Intensities are not used, so `image`
    may be None.

    Parameters
    ----------
    labels
        Filled shapes on some slices.
    axis
        The spatial axis that indexes the slices. By default it is detected.

    References
    ----------
    Raya, S. P. and Udupa, J. K. (1990). Shape-based interpolation of multidimensional objects.
    IEEE Transactions on Medical Imaging 9, 32-42.

    Examples
    --------
    >>> drawn = [[5, 5, 0, 0], [0, 0, 0, 0], [0, 0, 5, 5]]
    >>> cs.fill_between(None, labels=drawn).labels.tolist()
    [[5, 5, 0, 0], [0, 5, 5, 0], [0, 0, 5, 5]]
    """
    input_labels = prepare_input_labels(image, labels)
    object_ids = renumber_labels(input_labels)
    boxes = ndimage.find_objects(object_ids)
    user_axes = image.to_zyx(range(len(image.shape)), None)
    if axis is not None and axis not in user_axes:
        raise InputError(
            f"`axis` is {axis}, but the labels' shape is {image.shape}. Give an axis that has "
            "several slices, counted from 0."
        )
    slice_axis = _detect_slice_axis(object_ids, boxes) if axis is None else user_axes.index(axis)
    chosen = {}
    if slice_axis is None:
        filled = input_labels.copy()
    else:
        filled = _interpolate_labels(image, input_labels, object_ids, boxes, slice_axis)
        if axis is None:
            chosen["axis"] = user_axes[slice_axis]
    notices = []
    if np.array_equal(filled, input_labels):
        notices.append("No label has an empty slice between two drawn ones.")
    return segmentation(
        image,
        filled,
        infer_result_kind(input_labels),
        charts={"Object sizes": lambda: create_size_chart(image, renumber_labels(filled))},
        chosen=chosen,
        notices=notices,
    )


def _find_drawn_slices(mask: np.ndarray, axis: int) -> np.ndarray:
    """Return the indices of the non-empty slices of a 3-D `mask` along `axis`."""
    other_axes = tuple(other_axis for other_axis in range(3) if other_axis != axis)
    return np.flatnonzero(mask.any(other_axes))


def _detect_slice_axis(object_ids: np.ndarray, boxes: Sequence[Window]) -> int | None:
    """Return the axis with gaps whose runs of drawn slices are shortest, or None without gaps."""
    slice_counts = np.zeros(3)
    gap_counts = np.zeros(3)
    for object_id, box in enumerate(boxes, 1):
        mask = object_ids[box] == object_id
        for axis in range(3):
            drawn_slices = _find_drawn_slices(mask, axis)
            slice_counts[axis] += len(drawn_slices)
            gap_counts[axis] += np.count_nonzero(np.diff(drawn_slices) > 1)
    if not gap_counts.any():
        return None
    mean_run_lengths = slice_counts / (gap_counts + len(boxes))
    return int(np.argmin(np.where(gap_counts > 0, mean_run_lengths, np.inf)))


def _interpolate_labels(
    image: Image, labels: np.ndarray, object_ids: np.ndarray, boxes: Sequence[Window], axis: int
) -> np.ndarray:
    """Fill the gaps of all `labels` along `axis`.

    `object_ids` are the labels renumbered from 1, and `boxes` their bounding boxes. A pixel that
    two labels cover goes to the one with the larger distance to its outline.
    """
    filled = labels.copy()
    max_distances = np.where(labels > 0, np.float32(np.inf), np.float32(0))
    # In 2-D the slices are lines. A large spacing along z keeps their sides there from counting
    # as outline.
    spacing = np.where(np.equal(image.shape_zyx, 1), image.size, image.relative_spacing)
    slice_spacing = np.delete(spacing, axis)
    for object_id, box in enumerate(track_progress(boxes, fraction=0.9), 1):
        mask = np.moveaxis(object_ids[box] == object_id, axis, 0)
        box_labels = np.moveaxis(filled[box], axis, 0)
        box_distances = np.moveaxis(max_distances[box], axis, 0)
        label = box_labels[mask][0]
        for index, distances in _iterate_gap_slices(mask, slice_spacing):
            is_larger = distances > box_distances[index]
            box_labels[index][is_larger] = label
            box_distances[index][is_larger] = distances[is_larger]
    return filled


def _iterate_gap_slices(mask: np.ndarray, spacing: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each empty slice of `mask` with a signed distance map, per component."""
    for start, stop in itertools.pairwise(_find_drawn_slices(mask, 0)):
        if stop - start == 1:
            continue
        for first, last in _pair_components(mask[start], mask[stop]):
            distance_maps = _interpolate_distance_maps(first, last, stop - start, spacing)
            yield from enumerate(distance_maps, start + 1)


def _pair_components(
    first: np.ndarray, last: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the masks of each group of overlapping components in two slices, then of the rest."""
    groups, _ = ndimage.label(first | last, np.ones((3, 3)))
    overlapping_groups = np.unique(groups[first & last])
    for group in overlapping_groups:
        is_in_group = groups == group
        yield first & is_in_group, last & is_in_group
    is_unpaired = (groups > 0) & ~np.isin(groups, overlapping_groups)
    if is_unpaired.any():
        yield first & is_unpaired, last & is_unpaired


def _interpolate_distance_maps(
    first: np.ndarray, last: np.ndarray, slice_distance: int, spacing: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield a signed distance map for each slice between two masks `slice_distance` apart.

    The masks are aligned by their centroids. If one is empty, the other is eroded to nothing.
    """
    fractions = np.arange(1, slice_distance) / slice_distance
    if not (first.any() and last.any()):
        distances = _compute_signed_distance(first | last, spacing)
        erosion_fractions = fractions if first.any() else 1 - fractions
        for fraction in erosion_fractions:
            yield (distances - fraction * distances.max())[1:-1, 1:-1]
        return
    first_distances = _compute_signed_distance(first, spacing)
    last_distances = _compute_signed_distance(last, spacing)
    shift = np.subtract(ndimage.center_of_mass(last), ndimage.center_of_mass(first))
    for fraction in fractions:
        from_first = ndimage.shift(first_distances, fraction * shift, order=1, mode="nearest")
        from_last = ndimage.shift(last_distances, (fraction - 1) * shift, order=1, mode="nearest")
        yield ((1 - fraction) * from_first + fraction * from_last + DISTANCE_OFFSET)[1:-1, 1:-1]


def _compute_signed_distance(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the distance to the outline of `mask`, negative outside, padded by one pixel."""
    padded = np.pad(mask, 1)
    inside = ndimage.distance_transform_edt(padded, spacing)
    outside = ndimage.distance_transform_edt(~padded, spacing)
    # The outline lies half a pixel before the nearest pixel center on the other side.
    return np.where(padded, inside, -outside) - np.where(padded, 0.5, -0.5) * spacing.min()
