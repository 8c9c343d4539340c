"""Resampling of an image or a label file onto the grid of another image."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from ..core.arrays import Array, is_lazy
from ..core.errors import InputError
from ..core.notices import get_warnings
from ..core.scan import Scan, create_downsampling_affine, create_scale_affine
from ..core.units import LENGTH_UNITS, get_unit_ratio
from .axis_order import from_tzyx_order, get_tzyx_order
from .discovery import list_images
from .label_detection import read_single_channel_labels
from .registry import PathLike, detect_format, translate_read_errors

LabelRole = Literal["labels", "mask", "scribbles"]
type _Bounds = Sequence[tuple[int, int]]  #: A (start, stop) pair for each axis.
#: In pixels. Files round their affines to single precision or to a few digits.
GRID_TOLERANCE = 1e-2


def read_onto(path: PathLike, scan: Scan, role: LabelRole = "labels", series: int = 0) -> Scan:
    """Read labels, a mask or scribbles, from an image or from outlines, onto a scan's grid.

    The result's `data` has the scan's `label_shape`, or its `shape` if the file has a single
    frame, which applies to all frames. `series` selects one of several images in the file, and is
    ignored if the file has only one.
    """
    path = Path(path)
    file_format = detect_format(path)
    if file_format is not None and file_format.rasterize:
        with translate_read_errors(path, file_format):
            return file_format.rasterize(path, scan, role == "scribbles")
    images = list_images(path)
    if len(images) > 1 and series >= len(images):
        raise InputError(
            f"{path.name} has {len(images)} images, but image number {series + 1} is needed. Give "
            "a file with one image for each series."
        )
    image_file = images[series if len(images) > 1 else 0]
    return resample_scan(read_single_channel_labels(image_file, role), scan)


def resample_scan(scan: Scan, target: Scan, *, interpolate: bool = False) -> Scan:
    """Resample `scan` onto the grid of `target`, using both affines. Uncovered pixels are 0.

    Sampling is nearest neighbor, or linear if `interpolate`. The channel axis of the result is
    last. Scans without a common world space are aligned by pixel index, and need equal shapes.
    """
    if scan.channel_count > 1:
        return _resample_channels(scan, target, interpolate)
    source = scan.select_channel(0)
    grid = target.with_labels(np.broadcast_to(0, target.label_shape))
    has_same_shape = _get_squeezed_shape(source) == _get_squeezed_shape(grid)
    if has_same_shape and not _should_align_by_affine(source, grid):
        tzyx_data = source.data.transpose(*get_tzyx_order(source.axes))
        data = from_tzyx_order(tzyx_data, grid.axes, grid.label_shape)
    else:
        grid = _match_frame_count(source, grid)
        transform = _compute_pixel_transform(source, grid)
        lazy = is_lazy(target.data)
        frames = [
            _resample_frame(source.get_frame(index), transform, grid.shape, interpolate, lazy)
            for index in range(grid.frame_count)
        ]
        data = grid.stack_frames(frames)
    return replace(
        grid,
        data=data,
        name=scan.name,
        notices=tuple(get_warnings(scan.notices)) if scan.holds_labels else (),
        channel_names=source.channel_names,
        holds_labels=scan.holds_labels,
        names=scan.names,
        recipe=scan.recipe,
    )


def _resample_channels(scan: Scan, target: Scan, interpolate: bool) -> Scan:
    """Resample each channel separately, and stack the results on a new last axis."""
    channels = [
        resample_scan(scan.select_channel(index), target, interpolate=interpolate)
        for index in range(scan.channel_count)
    ]
    return replace(
        channels[0],
        data=np.stack([channel.data for channel in channels], axis=-1),
        axes=channels[0].axes + "c",
        rgb=scan.rgb,
        channel_names=scan.channel_names,
    )


def _match_frame_count(source: Scan, grid: Scan) -> Scan:
    """Return `grid`, without its time axes if `source` has one frame. Other counts must match."""
    if source.frame_count == 1:
        return replace(grid, data=grid.get_frame(0), axes=grid.spatial_axis_codes, times=())
    if source.frame_count != grid.frame_count:
        raise InputError(
            f"{_get_display_name(source)} has {source.frame_count} frames, but the image has "
            f"{grid.frame_count}. Give the same number of frames, or a single frame."
        )
    return grid


def has_common_world_space(first: Scan, second: Scan) -> bool:
    """Return whether the affines are comparable: both anatomical, or both in units of length."""
    if first.anatomical or second.anatomical:
        return first.anatomical and second.anatomical
    return first.unit in LENGTH_UNITS and second.unit in LENGTH_UNITS


def has_same_grid(first: Scan, second: Scan) -> bool:
    """Return whether all pixels of two scans coincide, to within `GRID_TOLERANCE`.

    Both scans must be anatomical, or else have the same axis order.
    """
    if sorted(first.spatial_axis_codes) != sorted(second.spatial_axis_codes):
        return False
    columns = [second.spatial_axis_codes.index(code) for code in first.spatial_axis_codes]
    first_affine = first.world_affine[:-1] * (get_unit_ratio(first.unit, second.unit) or 1)
    second_affine = second.world_affine[:-1, [*columns, -1]]
    max_offsets = np.abs(first_affine - second_affine) @ [*first.shape, 1]
    is_aligned = bool(max_offsets.max() < GRID_TOLERANCE * min(second.spacing))
    return is_aligned and first.shape == tuple(second.shape[column] for column in columns)


def _should_align_by_affine(source: Scan, grid: Scan) -> bool:
    """Return whether `source` is aligned by world coordinates, rather than by pixel index."""
    if not has_common_world_space(source, grid):
        return False
    # Most programs drop a microscope image's origin, so an equal plane shape takes precedence.
    lacks_origin = not source.anatomical and np.allclose(
        source.world_affine, create_scale_affine(source.spacing)
    )
    return not (lacks_origin and _get_squeezed_shape(source)[-2:] == _get_squeezed_shape(grid)[-2:])


def _get_squeezed_shape(scan: Scan) -> list[int]:
    """Return the axis lengths that exceed 1, in t, z, y, x order."""
    tzyx_shape = [scan.data.shape[axis] for axis in get_tzyx_order(scan.axes)]
    return [length for length in tzyx_shape if length > 1]


def _get_display_name(scan: Scan) -> str:
    return scan.name or "The other image"


def _compute_pixel_transform(source: Scan, grid: Scan) -> np.ndarray:
    """Return the homogeneous matrix from the pixel indices of `grid` to those of `source`."""
    if not _should_align_by_affine(source, grid):
        index_transform = _compute_index_transform(source, grid)
        if index_transform is not None:
            return index_transform
        if not has_common_world_space(source, grid):
            raise InputError(
                f"The shape of {_get_display_name(source)} is {source.shape} "
                f"({source.spatial_axis_codes}), but the image's is {grid.shape} "
                f"({grid.spatial_axis_codes}), and the files have no common world coordinates. "
                "Give a file with the image's shape."
            )
    return _compute_world_transform(source, grid)


def _create_axis_permutation(source: Scan, grid: Scan) -> np.ndarray:
    """Return the homogeneous matrix that maps each axis of `grid` to that axis of `source`."""
    grid_codes = grid.spatial_axis_codes + "1"  # "1" stands for the homogeneous coordinate.
    source_codes = source.spatial_axis_codes + "1"
    return np.array([[row == column for column in grid_codes] for row in source_codes], float)


def _compute_index_transform(source: Scan, grid: Scan) -> np.ndarray | None:
    """Align by pixel index if `source` has the shape of `grid`, or of its finest pyramid level.

    A single slice is repeated along z. Returns None if neither shape matches.
    """
    source_lengths = dict(zip(source.spatial_axis_codes, source.shape, strict=True))
    for shape in (grid.shape, grid.full_shape):
        grid_lengths = dict(zip(grid.spatial_axis_codes, shape, strict=True))
        if all(
            grid_lengths.get(axis_code) == length or (axis_code == "z" and length == 1)
            for axis_code, length in source_lengths.items()
        ):
            permutation = _create_axis_permutation(source, grid)
            permutation[:-1] *= np.greater(source.shape, 1)[:, None]
            return permutation @ create_downsampling_affine(np.divide(shape, grid.shape))
    return None


def _compute_world_transform(source: Scan, grid: Scan) -> np.ndarray:
    """Align by world coordinates. Raise `InputError` if the scans do not overlap."""
    grid_to_world = grid.world_affine.copy()
    grid_to_world[:-1] *= get_unit_ratio(grid.unit, source.unit) or 1
    if not grid.anatomical:  # The world axes are then in the order of each scan's own axes.
        grid_to_world = _create_axis_permutation(source, grid) @ grid_to_world
    transform = np.linalg.pinv(source.world_affine) @ grid_to_world
    lower, upper = _compute_mapped_bounds(transform, [(0, length) for length in grid.shape])
    if (upper < -0.5).any() or (lower > np.subtract(source.shape, 0.5)).any():
        raise InputError(
            f"{_get_display_name(source)} lies wholly outside the image. Check that they belong "
            "together, or register them first."
        )
    return transform


def _compute_mapped_bounds(transform: np.ndarray, bounds: _Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum coordinates of the pixels in `bounds` after `transform`."""
    corners = itertools.product(*((start, stop - 1) for start, stop in bounds), [1])
    mapped_corners = (np.array(list(corners)) @ transform.T)[:, :-1]
    return mapped_corners.min(0), mapped_corners.max(0)


def _resample_frame(
    data: Array, transform: np.ndarray, shape: tuple[int, ...], interpolate: bool, lazy: bool
) -> Array:
    """Sample `data` at `transform` of each pixel index in `shape`; as a dask array if `lazy`."""
    rounded_transform = np.rint(transform)
    if (np.abs(transform - rounded_transform) @ [*shape, 1]).max() < GRID_TOLERANCE:
        # The pixel centers coincide, so the values are copied exactly.
        transform = rounded_transform
        interpolate = False
        if data.shape == shape and np.array_equal(transform, np.eye(len(shape) + 1)):
            return data
    dtype = np.result_type(data.dtype, np.float32) if interpolate else data.dtype

    def resample_block(bounds: _Bounds) -> np.ndarray:
        return _resample_block(data, transform, bounds, interpolate).astype(dtype, copy=False)

    if not lazy:
        return resample_block([(0, length) for length in shape])
    import dask.array as da

    return da.map_blocks(
        lambda block_info: resample_block(block_info[None]["array-location"]),
        chunks=da.core.normalize_chunks("auto", shape, dtype=np.float64),
        meta=np.empty((0,) * len(shape), dtype),
    )


def _resample_block(
    data: Array, transform: np.ndarray, bounds: _Bounds, interpolate: bool
) -> np.ndarray:
    """Compute the output pixels within `bounds`, loading only the crop of `data` they map to."""
    lower, upper = _compute_mapped_bounds(transform, bounds)
    max_index = np.subtract(data.shape, 1)
    first_index = np.clip(np.floor(lower), 0, max_index).astype(int)
    last_index = np.clip(np.ceil(upper), first_index, max_index).astype(int)
    crop = data[tuple(map(slice, first_index, last_index + 1, strict=True))]
    if is_lazy(crop):
        crop = crop.compute(scheduler="synchronous")
    starts, stops = np.transpose(bounds)
    block_to_output = create_scale_affine([1] * len(bounds), starts)
    source_to_crop = create_scale_affine([1] * data.ndim, -first_index)
    block_to_crop = source_to_crop @ transform @ block_to_output
    return apply_affine_transform(crop, block_to_crop, tuple(stops - starts), interpolate)


def apply_affine_transform(
    data: np.ndarray, matrix: np.ndarray, shape: tuple[int, ...], interpolate: bool = False
) -> np.ndarray:
    """Return an array of `shape` with the values of `data` at `matrix` times each pixel index.

    `matrix` is homogeneous, of shape (data.ndim + 1, len(shape) + 1). Sampling is nearest
    neighbor, or linear if `interpolate`. Pixels that map outside `data` are 0.
    """
    from scipy.ndimage import affine_transform

    # SciPy needs equal input and output ranks, so the lower one gets leading axes of length 1.
    ndim = max(data.ndim, len(shape))
    square_matrix = np.zeros((ndim + 1, ndim + 1))
    square_matrix[-len(matrix) :, -matrix.shape[1] :] = matrix
    square_matrix[-1] = np.eye(ndim + 1)[-1]
    expanded_data = data[(None,) * (ndim - data.ndim)]
    expanded_shape = (1,) * (ndim - len(shape)) + shape
    if not interpolate:
        values = affine_transform(
            expanded_data, square_matrix, 0, expanded_shape, order=0, mode="grid-constant"
        )
        return values.reshape(shape)
    dtype = np.result_type(data.dtype, np.float32)
    values = affine_transform(
        expanded_data, square_matrix, 0, expanded_shape, dtype, order=1, mode="nearest"
    )
    is_inside = apply_affine_transform(np.ones(data.shape, bool), matrix, shape)
    return np.where(is_inside, values.reshape(shape), 0)
