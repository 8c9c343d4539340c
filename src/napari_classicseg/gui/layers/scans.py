"""Conversion of layers to a `Scan` that has the metadata of their files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.scan import SPATIAL_AXIS_CODES, Scan, create_downsampling_affine
from ...core.units import PIXEL_UNIT, get_unit_symbol
from ...core.validation import as_real_array
from ...io.alignment import has_common_world_space, has_same_grid, resample_scan
from .layer_metadata import LayerMetadata, get_layer_metadata, get_layer_shape, get_world_matrix


def has_file_geometry(layer: Layer) -> bool:
    """Return whether `layer` has an affine from a file, and the user has not moved it since."""
    if not isinstance(layer, ImageLayer | Labels):
        return False
    metadata = get_layer_metadata(layer)
    return metadata.has_file_affine and metadata.matches_transform(layer)


def broadcast_to_frames(scan: Scan, reference: Scan) -> Array:
    """Return the first channel of `scan` on the label axes of `reference`, repeating one frame."""
    data = scan.select_channel(0).data
    if data.shape == reference.label_shape:
        return data
    return reference.stack_frames([data] * reference.frame_count)


def create_scan_from_layers(layers: Sequence[Layer], level: int = 0) -> Scan:
    """Return a pyramid `level` of `layers[0]`, with the other layers as further channels."""
    first_layer, *other_layers = layers
    scan = _create_layer_scan(first_layer, level)
    if not other_layers:
        return scan
    arrays = [_align_channel(layer, first_layer, scan, level) for layer in other_layers]
    names = [_get_channel_name(layer) for layer in layers]
    if len(set(names)) < len(names):
        names = [layer.name for layer in layers]
    data = np.stack([scan.data, *arrays], axis=-1)
    return replace(scan, data=data, axes=scan.axes + "c", channel_names=tuple(names))


def _get_channel_name(layer: Layer) -> str:
    channel_names = get_layer_metadata(layer).channel_names
    return channel_names[0] if channel_names else layer.name


def _align_channel(layer: Layer, reference_layer: Layer, reference: Scan, level: int) -> Array:
    """Return the pixels of `layer` on the grid of `reference`, the scan of `reference_layer`.

    Raises `InputError` unless both are single-channel, and either their files have a common world
    space or the layers have the same grid in the viewer.
    """
    scan = _create_layer_scan(layer, min(level, len(layer.level_shapes) - 1))
    if "c" not in reference.axes + scan.axes:
        are_from_files = has_file_geometry(reference_layer) and has_file_geometry(layer)
        if are_from_files and has_common_world_space(reference, scan):
            if scan.axes != reference.axes or not has_same_grid(scan, reference):
                scan = resample_scan(scan, reference, interpolate=True)
            return broadcast_to_frames(scan, reference)
        if _has_same_viewer_grid(layer, reference_layer):
            layer_data = scan.data.transpose(*np.argsort(get_layer_metadata(layer).scan_axis_order))
            return layer_data.transpose(*get_layer_metadata(reference_layer).scan_axis_order)
    raise InputError(
        f'"{layer.name}" cannot be a channel of "{reference_layer.name}": both must have a single '
        "channel, and have the same grid or come from files with a common world space. Resample "
        "it, or leave it out."
    )


def _has_same_viewer_grid(layer: Layer, reference_layer: Layer) -> bool:
    if not np.array_equal(layer.level_shapes, reference_layer.level_shapes):
        return False
    matrix = get_world_matrix(layer, reference_layer.units)
    return np.allclose(matrix, get_world_matrix(reference_layer), rtol=1e-4, atol=0)


def _create_layer_scan(layer: Layer, level: int) -> Scan:
    """Return a pyramid `level` of one layer in the file's axis order, without an alpha channel."""
    metadata = get_layer_metadata(layer)
    data = layer.data[level] if layer.multiscale else layer.data
    if metadata.data_override is not None:
        misread_data, correct_data = metadata.data_override
        if data is misread_data:
            data = correct_data
    data = as_real_array(data)
    is_rgb_layer = isinstance(layer, ImageLayer) and layer.rgb
    if is_rgb_layer:
        data = data[..., :3]
    order = metadata.scan_axis_order
    data = data.transpose(*order, *range(len(order), data.ndim))
    axes = "".join(metadata.axes[axis] for axis in order).ljust(data.ndim, "c")
    has_color_channels = is_rgb_layer if metadata.rgb is None else metadata.rgb

    scan = metadata.create_scan(data, axes, rgb="c" in axes and has_color_channels, name=layer.name)
    scan = _apply_layer_geometry(scan, layer, metadata)
    if len(scan.channel_names) != scan.channel_count:
        scan = replace(scan, channel_names=())
    return _apply_pyramid_level(scan, layer, metadata, level) if layer.multiscale else scan


def _get_spatial_axes(metadata: LayerMetadata) -> list[int]:
    """Return the indices of the layer's spatial axes, in the scan's order."""
    return [axis for axis in metadata.scan_axis_order if metadata.axes[axis] in SPATIAL_AXIS_CODES]


def _apply_pyramid_level(scan: Scan, layer: Layer, metadata: LayerMetadata, level: int) -> Scan:
    """Scale the full-resolution affine of `scan` to `level`, and record all level shapes."""
    spatial_axes = _get_spatial_axes(metadata)
    shapes = [get_layer_shape(layer, index) for index in range(len(layer.level_shapes))]
    pyramid = tuple(tuple(shape[axis] for axis in spatial_axes) for shape in shapes)
    affine = scan.world_affine @ create_downsampling_affine(np.divide(pyramid[0], pyramid[level]))
    return replace(scan, affine=affine, pyramid=pyramid, level=level)


def _apply_layer_geometry(scan: Scan, layer: Layer, metadata: LayerMetadata) -> Scan:
    """Return `scan` with the file's geometry, or with the layer's if the user has changed that."""
    spatial_axes = _get_spatial_axes(metadata)
    layer_unit = layer.units[max(spatial_axes, default=0)]
    unit = get_unit_symbol(layer_unit)
    matrix = get_world_matrix(layer, (layer_unit,) * layer.ndim)
    affine = matrix[np.ix_([*spatial_axes, -1], [*spatial_axes, -1])]
    displayed = replace(scan, affine=affine, unit=unit)
    if metadata.matches_transform(layer):
        has_explicit_unit = unit not in (PIXEL_UNIT, metadata.plane_unit)
        return replace(scan, unit=displayed.unit) if has_explicit_unit else scan

    if "spacing" in metadata.overridden or not np.allclose(displayed.spacing, scan.spacing, atol=0):
        # The user's spacing supersedes the file's guesses and the notices about them.
        displayed = replace(displayed, guessed_stack=False, plane_unit="", notices=())
    elif scan.plane_unit:
        displayed = replace(displayed, unit=scan.unit)
    if metadata.file_axes:  # The file's world is not the viewer's, so only the spacing is taken.
        scale_factors = np.append(np.divide(displayed.spacing, scan.spacing), 1)
        return replace(displayed, affine=scan.world_affine * scale_factors)
    return displayed
