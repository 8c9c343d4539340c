"""Conversion between label images and polygons.

As in ImageJ and QuPath, integer coordinates are pixel corners, so pixel centers lie at +0.5.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.arrays import Array, Window
from ..core.errors import InputError
from ..core.result import get_label_dtype
from ..core.scan import Scan
from ..core.validation import check_memory
from .axis_order import from_tzyx_order, to_tzyx_scan

if TYPE_CHECKING:
    from shapely import Geometry


class Outline(NamedTuple):
    """A 2-D shape, with its label and its plane."""

    geometry: Geometry  #: In (x, y) pixel coordinates of the image's finest pyramid level.
    name: str = ""
    label: int | None = None  #: None if the file assigns no label.
    z: int | None = None  #: None for every slice.
    frame: int | None = None  #: None for every frame.
    #: Outlines without a `label` get one common label if their `object_id` is equal and not None.
    object_id: int | None = None


def _get_tzyx_planes(scan: Scan) -> tuple[Array, np.ndarray]:
    """Return the data on the axes t, z, y, x, and its (x, y) pixel size in finest-level pixels."""
    tzyx_scan = to_tzyx_scan(scan)
    planes = tzyx_scan.data.reshape(scan.frame_count, -1, *tzyx_scan.shape[-2:])
    downsampling_factors = np.divide(tzyx_scan.full_shape, tzyx_scan.shape)
    return planes, downsampling_factors[::-1][:2]


def extract_outlines(scan: Scan) -> Iterator[Outline]:
    """Yield one outline for each label in each plane, including its holes and all components."""
    import shapely

    planes, pixel_size = _get_tzyx_planes(scan)
    frame_count, slice_count = planes.shape[:2]
    for frame, z in np.ndindex(frame_count, slice_count):
        run_labels, run_boxes = _find_runs(np.asarray(planes[frame, z]))
        labels, first_run_indices = np.unique(run_labels, return_index=True)
        boxes_by_label = np.split(run_boxes, first_run_indices)[1:]
        for label, boxes in zip(labels.tolist(), boxes_by_label, strict=True):
            geometry = shapely.union_all(shapely.box(*boxes.T)).simplify(0)
            yield Outline(
                geometry=shapely.transform(geometry, lambda points: points * pixel_size),
                name=scan.names.get(label, ""),
                label=label,
                z=z if slice_count > 1 else None,
                frame=frame if frame_count > 1 else None,
            )


def _find_runs(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run-length encode the rows of a label image, omitting the background.

    Returns the label and the box (left, top, right, bottom) of each run, sorted by label.
    """
    is_boundary = np.ones((plane.shape[0], plane.shape[1] + 1), bool)
    is_boundary[:, 1:-1] = plane[:, 1:] != plane[:, :-1]
    rows, starts = np.nonzero(is_boundary[:, :-1])
    stops = np.nonzero(is_boundary[:, 1:])[1] + 1
    run_labels = plane[rows, starts]
    foreground_runs = np.flatnonzero(run_labels > 0)
    sorted_runs = foreground_runs[np.argsort(run_labels[foreground_runs], kind="stable")]
    return run_labels[sorted_runs], np.c_[starts, rows, stops, rows + 1][sorted_runs]


def rasterize_outlines(
    outlines: Sequence[Outline], like: Scan, group_by_name: bool, file_name: str
) -> Scan:
    """Return `outlines` as labels on the grid of `like`. Smaller outlines overwrite larger ones.

    With `group_by_name`, unlabeled outlines with the same name get the same label. `file_name`
    is used in error messages.
    """
    labels = _assign_labels(outlines, group_by_name)
    dtype = get_label_dtype(max(labels, default=0))
    grid = like.with_labels(np.broadcast_to(dtype.type(0), like.label_shape))
    placeholder_planes, pixel_size = _get_tzyx_planes(grid)
    check_memory(placeholder_planes.size, dtype.itemsize)
    planes = np.zeros(placeholder_planes.shape, dtype)
    labeled_outlines = list(zip(outlines, labels, strict=True))
    for outline, label in sorted(labeled_outlines, key=lambda pair: -pair[0].geometry.area):
        _check_plane_exists(outline, planes.shape, file_name)
        _draw_outline(planes, outline, label, pixel_size)
    if outlines and not planes.any():
        raise InputError(
            f"{file_name} lies wholly outside the image. Give the outlines of this image."
        )
    names = {label: outline.name for outline, label in labeled_outlines if outline.name}
    data = from_tzyx_order(planes, grid.axes, grid.label_shape)
    return replace(grid, data=data, holds_labels=True, names=names)


def _check_plane_exists(outline: Outline, tzyx_shape: tuple[int, ...], file_name: str) -> None:
    frame_count, slice_count = tzyx_shape[:2]
    frame = outline.frame or 0
    z = outline.z or 0
    if frame >= frame_count or z >= slice_count:
        raise InputError(
            f"{file_name} has an outline on slice {z} of frame {frame}, but the image has "
            f"{slice_count} slices and {frame_count} frames. Give the outlines of this image."
        )


def _draw_outline(planes: np.ndarray, outline: Outline, label: int, pixel_size: np.ndarray) -> None:
    """Set the pixels of `outline` to `label` in `planes`, which has the axes t, z, y, x."""
    import shapely

    geometry = shapely.transform(outline.geometry, lambda points: points / pixel_size)
    plane_index = [slice(None) if index is None else index for index in (outline.frame, outline.z)]
    if geometry.area:
        window, is_inside = _rasterize_polygon(geometry, planes.shape[2:])
        np.copyto(planes[*plane_index, *window], label, where=is_inside)
    else:
        rows, columns = _rasterize_lines(geometry, planes.shape[2:])
        planes[*plane_index, rows, columns] = label


def _assign_labels(outlines: Sequence[Outline], group_by_name: bool) -> list[int]:
    """Return a label for each outline: its stored one, or a new one above all stored labels."""
    first_new_label = max((outline.label or 0 for outline in outlines), default=0) + 1
    unlabeled = {index: outline for index, outline in enumerate(outlines) if outline.label is None}
    if group_by_name:
        # Sorting gives a class the same label in all files that have the same classes.
        class_names = sorted({outline.name for outline in unlabeled.values()})
        new_labels = {
            index: first_new_label + class_names.index(outline.name)
            for index, outline in unlabeled.items()
        }
    else:
        keys = {index: _get_object_key(outline, index) for index, outline in unlabeled.items()}
        unique_keys = dict.fromkeys(keys.values())
        labels_by_key = {key: label for label, key in enumerate(unique_keys, first_new_label)}
        new_labels = {index: labels_by_key[key] for index, key in keys.items()}
    return [outline.label or new_labels.get(index, 0) for index, outline in enumerate(outlines)]


def _get_object_key(outline: Outline, index: int) -> tuple[str, int]:
    """Return a key that is equal for the outlines of one object, and unique otherwise."""
    return ("index", index) if outline.object_id is None else ("object", outline.object_id)


def _rasterize_lines(
    geometry: Geometry, plane_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the pixels that the lines or points of `geometry` touch."""
    import shapely

    height, width = plane_shape
    points = shapely.get_coordinates(shapely.segmentize(geometry, 0.5))
    columns, rows = np.floor(points).astype(int).T
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return rows[is_inside], columns[is_inside]


def _rasterize_polygon(
    geometry: Geometry, plane_shape: tuple[int, ...]
) -> tuple[Window, np.ndarray]:
    """Return a bounding window, and the mask of its pixels whose centers lie in `geometry`.

    This is an even-odd scanline fill. A point-in-polygon test for each pixel is far slower.
    """
    height, width = plane_shape
    rows, columns = _find_scanline_crossings(geometry, height, width)
    top = rows.min(initial=height)
    bottom = rows.max(initial=top - 1) + 1
    left = columns.min(initial=width)
    right = columns.max(initial=left)
    has_odd_crossings = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(has_odd_crossings, (rows - top, columns - left), True)
    is_inside = np.logical_xor.accumulate(has_odd_crossings, 1)[:, :-1]
    return (slice(top, bottom), slice(left, right)), is_inside


def _find_scanline_crossings(
    geometry: Geometry, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find where the polygon edges cross the center line of each pixel row.

    Returns the row of each crossing, and the first column whose center lies to the right of it.
    """
    import shapely

    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    is_edge = ring_indices[1:] == ring_indices[:-1]
    start_x, start_y = points[:-1][is_edge].T
    end_x, end_y = points[1:][is_edge].T
    start_rows, stop_rows = np.sort(
        [_get_next_pixel_index(start_y, height), _get_next_pixel_index(end_y, height)], axis=0
    )
    edges = np.repeat(np.arange(len(start_rows)), stop_rows - start_rows)  # One per crossing.
    row_offsets = np.arange(len(edges)) - np.searchsorted(edges, edges)
    rows = row_offsets + start_rows[edges]
    edge_fractions = (rows + 0.5 - start_y[edges]) / (end_y - start_y)[edges]
    crossing_x = start_x[edges] + edge_fractions * (end_x - start_x)[edges]
    return rows, _get_next_pixel_index(crossing_x, width)


def _get_next_pixel_index(coordinates: np.ndarray, length: int) -> np.ndarray:
    """Return the first pixel whose center exceeds each coordinate, clipped to 0 to `length`."""
    return np.floor(coordinates + 0.5).clip(0, length).astype(int)
