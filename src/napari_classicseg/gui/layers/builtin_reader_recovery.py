"""Recovery of the metadata and pixel values that napari's built-in reader drops or misreads."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.notices import QualityWarning
from ...core.scan import Scan, create_scale_affine
from ...io.axis_order import get_tzyx_order
from ...io.discovery import list_images
from ...io.formats.raster_images import ExifOrientation
from ...io.registry import ImageFile

_REOPEN_HINT = "Open the file with File > IO Utilities > Open with spacing."
_NOT_TIME_MESSAGE = (
    "napari loaded this file's channels or series as extra axes of the layer, and they are "
    "treated as frames."
)
_NOT_UPRIGHT_MESSAGE = (
    "napari shows this image as it is stored, without its EXIF rotation. Labels that are saved "
    "with their spacing are rotated upright."
)


class RecoveredMetadata(NamedTuple):
    """What a file specifies about a layer that napari read from it."""

    image_file: ImageFile
    scan: Scan  #: Provides the metadata. Its pixels may be a placeholder.
    axes: str  #: The axis codes of the layer.
    file_axes: str  #: The same codes in the file's order.
    values: Array | None = None  #: The correct pixels on the layer's axes, if napari's may differ.


def recover_file_metadata(path: Path, layer: Layer) -> RecoveredMetadata | None:
    """Read `path`, the source of `layer`, and relate the file's axes to those of the layer.

    Returns None if the file cannot be read, or if the layer's shape does not match its image.
    """
    try:
        image_file = list_images(path)[0]
        scan = image_file.read(max_in_memory_bytes=0)
    except InputError:
        return None
    data = layer.data[0] if layer.multiscale else layer.data
    layer_shape = tuple(data.shape[: layer.ndim])
    scan = _undo_exif_orientation(scan)
    axes = _infer_layer_axes(scan, layer_shape, is_rgb=data.ndim > layer.ndim)
    if axes is None:
        return _infer_partial_metadata(image_file, scan, layer_shape)
    if scan.anatomical and not _matches_scan_pixels(data, scan):
        return _create_mismatch_metadata(image_file, layer_shape)

    file_axes = scan.axes if "c" in axes else scan.label_axes
    if sorted(file_axes) != sorted(axes):
        file_axes = axes
    # napari may return palette indices, CMYK, alpha, uncalibrated values, fewer bits, or 0 for NaN.
    may_be_misread = scan.anatomical or data.dtype != scan.data.dtype or data.size != scan.data.size
    values = None
    if may_be_misread and _has_unmodified_data(layer, path):
        values = _read_values(image_file, file_axes, axes)
    return RecoveredMetadata(image_file, scan, axes, file_axes, values)


def _read_values(image_file: ImageFile, file_axes: str, layer_axes: str) -> Array:
    """Read the pixels of `image_file` with the package's own reader, in the layer's axis order."""
    values = _undo_exif_orientation(image_file.read()).data
    if file_axes != layer_axes:
        order = [file_axes.index(code) for code in layer_axes]
        values = values.transpose(*order, *range(len(order), values.ndim))
    return values[..., None] if values.ndim < len(layer_axes) else values


def _has_unmodified_data(layer: Layer, path: Path) -> bool:
    """Return whether the user has neither changed the layer's data nor split it into channels."""
    from imageio.v3 import imread

    if not isinstance(layer, ImageLayer) or layer.multiscale or not path.is_file():
        return False
    return np.array_equal(layer.data, imread(path))


def _matches_scan_pixels(data: Array, scan: Scan) -> bool:
    """Compare first channels. napari stacks DICOM files by name, which may not be slice order."""
    expected = scan.select_channel(0).data.transpose(*get_tzyx_order(scan.label_axes))
    actual = np.asarray(data[..., 0] if data.ndim > expected.ndim else data)
    return np.allclose(np.nan_to_num(actual), np.nan_to_num(expected))


def _create_mismatch_metadata(
    image_file: ImageFile, layer_shape: tuple[int, ...]
) -> RecoveredMetadata:
    """Return default axes without a geometry, and a warning that the layer and file differ."""
    ndim = len(layer_shape)
    axes = "zyx"[-ndim:].rjust(ndim, "t")
    warning = QualityWarning(f"This layer's pixels differ from those of its file. {_REOPEN_HINT}")
    scan = Scan(np.broadcast_to(0, layer_shape), axes, notices=(warning,))
    return RecoveredMetadata(image_file, scan, axes, axes)


def _undo_exif_orientation(scan: Scan) -> Scan:
    """Return `scan` with its pixels as they are stored, which is how napari shows them."""
    if not isinstance(scan.header, ExifOrientation):
        return scan
    header = replace(scan.header, is_applied=False)
    data = header.to_stored(scan.data)
    return replace(scan, data=data, header=header, notices=(_NOT_UPRIGHT_MESSAGE,))


def _infer_layer_axes(scan: Scan, layer_shape: tuple[int, ...], is_rgb: bool) -> str | None:
    """Return the axis codes of a layer that shows all of `scan`, or None if no layout matches."""
    order = get_tzyx_order(scan.label_axes)
    if scan.anatomical and layer_shape == tuple(scan.label_shape[axis] for axis in order):
        return "".join(scan.label_axes[axis] for axis in order)  # ITK puts the z axis first.
    if layer_shape == scan.data.shape and not is_rgb:
        return scan.axes
    if "c" in scan.axes[:-1]:
        return None
    if layer_shape == scan.label_shape:
        return scan.label_axes
    shape_with_alpha = (*scan.label_shape, scan.channel_count + 1)
    return scan.label_axes + "c" if layer_shape == shape_with_alpha else None


def _infer_partial_metadata(
    image_file: ImageFile, scan: Scan, layer_shape: tuple[int, ...]
) -> RecoveredMetadata | None:
    """Handle a layer in which napari stacked several files or series, or read only one slice."""
    lengths = dict(zip(scan.spatial_axis_codes, scan.shape, strict=True))
    spacings = dict(zip(scan.spatial_axis_codes, scan.spacing, strict=True))
    if layer_shape[-2:] != (lengths.get("y"), lengths.get("x")):
        return None
    ndim = len(layer_shape)
    plane_spacing = [spacings["y"], spacings["x"]]
    unit = scan.plane_unit or scan.unit
    placeholder = np.broadcast_to(0, layer_shape)

    has_one_file_per_slice = ndim == 3 and scan.label_axes == "yx" and image_file.series_count == 1
    if has_one_file_per_slice:
        affine = create_scale_affine([spacings["x"], *plane_spacing])
        stack = Scan(placeholder, "zyx", affine, unit).with_guessed_stack()
        return RecoveredMetadata(image_file, stack, stack.axes, stack.axes)

    has_extra_leading_axes = layer_shape[-len(scan.shape) :] == scan.shape and not scan.anatomical
    if has_extra_leading_axes:
        axes = scan.spatial_axis_codes.rjust(ndim, "t")
        notices = scan.notices
        if image_file.series_count > 1 or (scan.channel_count > 1 and not scan.rgb):
            notices = (QualityWarning(f"{_NOT_TIME_MESSAGE} {_REOPEN_HINT}"),)
        first_channel = scan.with_labels(scan.select_channel(0).data)
        first_channel = replace(first_channel, times=(), notices=notices)
        return RecoveredMetadata(image_file, first_channel, axes, axes)

    is_one_slice_of_volume = np.prod(layer_shape[:-2]) == 1 and "z" in lengths
    if is_one_slice_of_volume:
        warning = QualityWarning(f"napari has read one of {lengths['z']} slices. {_REOPEN_HINT}")
        notices = (warning,) if lengths["z"] > 1 else ()
        affine = create_scale_affine(plane_spacing)
        plane = Scan(placeholder, "yx".rjust(ndim, "t"), affine, unit, notices=notices)
        return RecoveredMetadata(image_file, plane, plane.axes, plane.axes)

    return _create_mismatch_metadata(image_file, layer_shape) if scan.anatomical else None
