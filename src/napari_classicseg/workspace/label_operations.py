"""Manual edits, as functions of the labels of one frame, in 2-D or 3-D.

An object is all pixels of one label. No function modifies its `labels`: it returns a
`LabelChange`, or raises an `InputError` that says why the edit has no effect. Points are pixel
coordinates, and may be fractional.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from skimage.draw import line_nd

from ..core.arrays import Window
from ..core.errors import InputError
from ..core.result import get_label_dtype
from ..core.seeds import round_to_pixels
from ..core.tiling import add_halo
from ..numerics.graphs.kruskal import label_deep_basins
from ..numerics.morphology.components import apply_lookup_table, count_label_sizes, label_components
from ..numerics.morphology.distance import compute_distance_transform
from ..numerics.morphology.neighborhoods import find_bounding_box
from ..numerics.morphology.priority_flood import flood_watershed

Point = Sequence[float]
RELIEF_LEVEL_COUNT = 1000  #: An object's distance transform is quantized to this many levels.
#: A neck is narrower than both its sides by this fraction of the distance transform's maximum.
MIN_NECK_DEPTH_FRACTION = 0.08
#: Pixels. A line is extended in the direction of its last part of this length, which averages out
#: the jitter of the last mouse movement.
DIRECTION_BASELINE = 5


class LabelChange(NamedTuple):
    """The pixels that an edit changes, and their new labels."""

    indices: np.ndarray  #: Flat, in C order.
    new_labels: np.ndarray

    def apply(self, labels: np.ndarray) -> np.ndarray:
        """Edit `labels` in place and return them; or a wider copy, if a new label does not fit."""
        max_label = int(self.new_labels.max(initial=0))
        if labels.dtype == bool or max_label > np.iinfo(labels.dtype).max:
            labels = labels.astype(get_label_dtype(max_label))
        labels.flat[self.indices] = self.new_labels
        return labels


def delete_object(labels: np.ndarray, point: Point) -> LabelChange:
    """Set the object at `point` to background."""
    return delete_labels(labels, [_get_label_at(labels, point)])


def delete_labels(labels: np.ndarray, deleted_labels: Sequence[int]) -> LabelChange:
    """Set the objects with `deleted_labels` to background."""
    return _create_change(_find_flat_indices(labels, deleted_labels), 0)


def merge_objects(labels: np.ndarray, path: Sequence[Point]) -> LabelChange:
    """Give all objects along `path` the label of the first one."""
    path_labels = labels[_trace_path(_to_pixel_coordinates(labels, path), labels.shape)]
    crossed_labels = list(dict.fromkeys(path_labels[path_labels > 0].tolist()))
    if len(crossed_labels) < 2:
        raise InputError("The path meets fewer than two objects. Drag across all objects to merge.")
    return _create_change(_find_flat_indices(labels, crossed_labels[1:]), crossed_labels[0])


def add_object(
    labels: np.ndarray, point: Point, region: np.ndarray | Callable[[Point], np.ndarray]
) -> LabelChange:
    """Create an object from the background pixels of `region` that are connected to `point`.

    `region` is a mask in the shape of `labels`, or a function that returns it for the point.
    """
    index = _to_pixel_index(labels, point)
    if labels[index]:
        raise InputError(f"Object {labels[index]} is already at {index}. Click on the background.")
    mask = np.asarray(region(point) if callable(region) else region)
    if mask.shape != labels.shape or not mask[index]:
        raise InputError(f"No object was found at {index}. Click nearer to its center.")
    window = find_bounding_box(mask)
    components = _label_components((mask[window] != 0) & (labels[window] == 0))
    clicked_component = components[tuple(index - _get_window_origin(window))]
    return _create_object(labels, window, components == clicked_component)


def split_by_points(
    labels: np.ndarray,
    first_point: Point,
    second_point: Point,
    spacing: Sequence[float] | None = None,
) -> LabelChange:
    """Split an object at its neck between two points, or halfway if it has none there.

    The part with `first_point` keeps the label.
    """
    points = np.array([_to_pixel_index(labels, first_point), _to_pixel_index(labels, second_point)])
    label = _get_label_at(labels, first_point)
    if label != _get_label_at(labels, second_point) or (points[0] == points[1]).all():
        raise InputError("The points must be two pixels of one object. Click in each of its parts.")
    window, object_mask = _crop_object(labels, label)
    points -= _get_window_origin(window)
    relative_spacing = np.ones(labels.ndim) if spacing is None else np.divide(spacing, min(spacing))
    relief = _compute_relief(object_mask, relative_spacing)
    min_depth = MIN_NECK_DEPTH_FRACTION * RELIEF_LEVEL_COUNT
    basins = label_deep_basins(_as_volume(relief), min_depth, _as_volume(object_mask))
    basins = basins.reshape(object_mask.shape)
    first_basin, second_basin = basins[tuple(points.T)]
    if first_basin == second_basin:
        new_part = _split_at_bisector(object_mask, points, relative_spacing)
    else:
        first_part = basins == first_basin
        new_part = _grow_second_part(first_part, basins == second_basin, object_mask, relief)
    return _create_object(labels, window, new_part)


def _split_at_bisector(
    object_mask: np.ndarray, points: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Cut an object at the plane halfway between two `points`, and return the second one's part."""
    grids: Sequence[np.ndarray] = np.indices(object_mask.shape, sparse=True)
    normal = (points[1] - points[0]) * spacing**2
    midpoint = points.mean(0)
    signed_distance = sum(
        (grid - center) * weight
        for grid, center, weight in zip(grids, midpoint, normal, strict=True)
    )
    sides = np.where(signed_distance > 0, np.uint8(2), np.uint8(1))
    # The plane may also cut a distant branch of a curved object, which stays with its own side.
    components = _label_components(object_mask * sides)
    first_label, second_label = components[tuple(points.T)]
    return _grow_second_part(components == first_label, components == second_label, object_mask)


def split_by_line(labels: np.ndarray, line: Sequence[Point], axis: int = 0) -> LabelChange:
    """Split the object that has the most pixels on `line`. The larger part keeps the label.

    In a volume, the line is drawn on a slice normal to `axis`, and cuts through all slices. A line
    that ends inside the object is extended in a straight line.
    """
    vertices = _to_pixel_coordinates(labels, line)
    path_labels = labels[_trace_path(vertices, labels.shape)]
    crossed_labels, pixel_counts = np.unique(path_labels[path_labels > 0], return_counts=True)
    if not len(crossed_labels):
        raise InputError("The line meets no object. Draw it across the object to split.")
    window, object_mask = _crop_object(labels, crossed_labels[pixel_counts.argmax()])
    vertices -= _get_window_origin(window)
    if labels.ndim == 2:
        cut = _rasterize_cut(vertices, object_mask)
    else:
        projected_cut = _rasterize_cut(np.delete(vertices, axis, 1), object_mask.max(axis))
        cut = np.expand_dims(projected_cut, axis)
    components = _label_components(object_mask & ~cut)
    adjacent_labels = np.setdiff1d(components[_dilate_mask(cut) & object_mask], 0)
    if len(adjacent_labels) < 2:
        raise InputError("The line does not cut the object in two. Draw it from edge to edge.")
    size_order = np.argsort(count_label_sizes(components)[adjacent_labels], kind="stable")
    second_largest, largest = adjacent_labels[size_order[-2:]]
    new_part = _grow_second_part(components == largest, components == second_largest, object_mask)
    return _create_object(labels, window, new_part)


def _to_pixel_coordinates(labels: np.ndarray, points: Sequence[Point]) -> np.ndarray:
    """Validate and round `points` to an integer array of the shape (point, `labels.ndim`)."""
    coordinates = np.asarray(points, float)
    has_valid_shape = coordinates.ndim == 2 and coordinates.shape[1] == labels.ndim
    if not (has_valid_shape and np.isfinite(coordinates).all()):
        raise InputError(
            f"The points {points!r} are invalid. Give {labels.ndim} numbers for each point."
        )
    return round_to_pixels(coordinates)


def _to_pixel_index(labels: np.ndarray, point: Point) -> tuple[int, ...]:
    """Return the index of the pixel at `point`, which must lie within `labels`."""
    coordinates = _to_pixel_coordinates(labels, [point])[0]
    index = tuple(coordinates.tolist())
    if ((coordinates < 0) | (coordinates >= labels.shape)).any():
        raise InputError(f"The point {index} is outside the image. Click inside.")
    return index


def _get_label_at(labels: np.ndarray, point: Point) -> int:
    index = _to_pixel_index(labels, point)
    if not labels[index]:
        raise InputError(f"There is no object at {index}. Click on one.")
    return int(labels[index])


def _trace_path(vertices: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """Return the index of the pixels along a polyline, in order, that lie within `shape`."""
    segments = [line_nd(start, end, endpoint=True) for start, end in itertools.pairwise(vertices)]
    coordinates = np.concatenate([vertices[:1], *map(np.column_stack, segments)])
    is_in_bounds = ((coordinates >= 0) & (coordinates < shape)).all(1)
    return tuple(coordinates[is_in_bounds].T)


def _rasterize_cut(vertices: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """Return a polyline as a 2-D mask, with each end extended until it leaves `footprint`."""
    cut = np.zeros(footprint.shape, bool)
    cut[_trace_path(vertices, footprint.shape)] = True
    for path in (vertices, vertices[::-1]):
        end = path[-1]
        distances = np.linalg.norm(path - end, axis=1)
        start_index = np.flatnonzero(distances >= min(distances.max(), DIRECTION_BASELINE))[-1]
        is_end_in_bounds = ((end >= 0) & (end < footprint.shape)).all()
        if distances[start_index] and is_end_in_bounds:
            direction = (end - path[start_index]) / distances[start_index]
            ray_end = round_to_pixels(end + direction * sum(footprint.shape))
            ray = _trace_path(np.array([end, ray_end]), footprint.shape)
            cut[ray] |= np.logical_and.accumulate(footprint[ray])
    return cut


def _find_flat_indices(labels: np.ndarray, selected_labels: Sequence[int]) -> np.ndarray:
    if len(selected_labels) == 1:
        return np.flatnonzero(labels == selected_labels[0])
    # All higher labels are clipped to the last entry, which is false.
    lookup_table = np.zeros(max(selected_labels, default=0) + 2, bool)
    lookup_table[list(selected_labels)] = True
    return np.flatnonzero(apply_lookup_table(lookup_table, labels))


def _crop_object(labels: np.ndarray, label: int) -> tuple[Window, np.ndarray]:
    """Return an object's bounding box with a margin of one pixel, and its mask in that box."""
    mask = labels == label
    window, _ = add_halo(find_bounding_box(mask), [1] * mask.ndim, mask.shape)
    return window, np.ascontiguousarray(mask[window])


def _get_window_origin(window: Window) -> np.ndarray:
    return np.array([axis_slice.start for axis_slice in window])


def _as_volume(array: np.ndarray) -> np.ndarray:
    return array if array.ndim == 3 else array[None]


def _label_components(mask: np.ndarray) -> np.ndarray:
    return label_components(_as_volume(mask)).reshape(mask.shape)


def _compute_relief(object_mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the inverted distance transform, from 0 innermost to `RELIEF_LEVEL_COUNT` outside."""
    spacing_zyx = [1.0, *spacing.tolist()][-3:]
    distances = compute_distance_transform(_as_volume(object_mask), spacing_zyx)
    distances = distances.reshape(object_mask.shape)
    return ((1 - distances / distances.max()) * RELIEF_LEVEL_COUNT).astype(np.uint16)


def _grow_second_part(
    first_part: np.ndarray,
    second_part: np.ndarray,
    object_mask: np.ndarray,
    relief: np.ndarray | None = None,
) -> np.ndarray:
    """Divide the rest of an object between two parts by watershed, and return the second part.

    All masks have one shape. By default, `relief` is flat.
    """
    unassigned = object_mask & ~(first_part | second_part)
    if not unassigned.any():
        return second_part
    flood_mask = _dilate_mask(unassigned) & object_mask
    seed_indices = np.flatnonzero(flood_mask & ~unassigned)
    if not len(seed_indices):
        return second_part
    if relief is None:
        relief = np.zeros(object_mask.shape, np.uint16)
    seed_labels = second_part.flat[seed_indices] + 1
    flooded = flood_watershed(_as_volume(relief), seed_indices, seed_labels, _as_volume(flood_mask))
    return second_part | (flooded.reshape(object_mask.shape) == 2)


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Return `mask` with its face neighbors added. SciPy's dilation is ten times slower."""
    dilated = mask.copy()
    for axis in range(mask.ndim):
        source = np.moveaxis(mask, axis, 0)
        target = np.moveaxis(dilated, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return dilated


def _create_object(labels: np.ndarray, window: Window, mask: np.ndarray) -> LabelChange:
    """Give the pixels of `mask`, which covers `window`, the next unused label."""
    coordinates = [
        indices + axis_slice.start
        for indices, axis_slice in zip(np.nonzero(mask), window, strict=True)
    ]
    flat_indices = np.asarray(np.ravel_multi_index(coordinates, labels.shape))
    return _create_change(flat_indices, int(labels.max()) + 1)


def _create_change(flat_indices: np.ndarray, label: int) -> LabelChange:
    return LabelChange(flat_indices, np.full(len(flat_indices), label, get_label_dtype(label)))
