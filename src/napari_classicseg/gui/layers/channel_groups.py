"""Grouping of layers into the channels of one image, and operations on such a group."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import napari
import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer

from ...core.scan import SPATIAL_AXIS_CODES
from ...io.registry import split_format_suffix
from ...workspace.active_image import ActiveImage, format_image_name
from .grid import Grid
from .layer_metadata import (
    METADATA_KEY,
    get_layer_metadata,
    get_layer_shape,
    get_napari_unit,
    get_world_matrix,
)
from .preview import set_visible
from .provenance import TRANSIENT_KEY, get_provenance


def get_image_layers(viewer: napari.Viewer) -> list[ImageLayer]:
    """Return the viewer's Image layers, except previews."""
    return [
        layer
        for layer in viewer.layers
        if isinstance(layer, ImageLayer) and TRANSIENT_KEY not in layer.metadata
    ]


def find_channel_layers(viewer: napari.Viewer, layer: ImageLayer) -> list[ImageLayer]:
    """Return the layers that show the channels of the same image as `layer`, in channel order.

    For a map that a step produced, return the layers of its source image if all still exist.
    """
    image_layers = get_image_layers(viewer)
    if provenance := get_provenance(layer):
        layers_by_id = {image.unique_id: image for image in image_layers}
        if layers_by_id.keys() >= set(provenance.source_layer_ids):
            return [layers_by_id[layer_id] for layer_id in provenance.source_layer_ids]
        return [layer]
    group, position = _get_channel_group_key(layer)
    if group is None:
        return [layer]
    layers_by_position = {position: layer}
    for other in image_layers:
        other_group, other_position = _get_channel_group_key(other)
        if other_group == group and not get_provenance(other) and _has_same_grid(other, layer):
            layers_by_position.setdefault(other_position, other)
    return [layers_by_position[position] for position in sorted(layers_by_position)]


def _get_channel_group_key(layer: ImageLayer) -> tuple[Hashable | None, int]:
    """Return a key for the file or array that `layer` is a channel of, and its sort position there.

    The key is None if the layer was not split from a multichannel image.
    """
    metadata = get_layer_metadata(layer)
    if metadata.channel is not None:
        return (metadata.path or id(metadata.affine), metadata.series), metadata.channel
    # napari's `channel_axis` creates views of one array, which their addresses put in order.
    data = layer.data
    base = data.base if isinstance(data, np.ndarray) and not layer.rgb else None
    is_slice_of_array = isinstance(base, np.ndarray) and base.ndim == data.ndim + 1
    if is_slice_of_array and layer.blending != "translucent":
        return id(base), data.ctypes.data
    return None, 0


def _has_same_grid(first: Layer, second: Layer) -> bool:
    if get_layer_shape(first) != get_layer_shape(second):
        return False
    return np.allclose(get_world_matrix(first), get_world_matrix(second))


def get_layer_paths(layers: Sequence[Layer]) -> list[Path]:
    """Return the distinct files that `layers` were read from, in order."""
    paths = (get_layer_metadata(layer).path for layer in layers)
    return list(dict.fromkeys(path for path in paths if path))


def find_channel_tokens(paths: Sequence[Path]) -> list[str]:
    """Return the part of each file name that differs from the others, such as d0, d1 and d2."""
    names = [split_format_suffix(path)[0] for path in paths]
    if len(names) < 2:
        return []
    prefix_length = _get_common_prefix_length(names)
    suffix_length = _get_common_prefix_length([name[prefix_length:][::-1] for name in names])
    # A bare number could match anywhere in a name, so the preceding character is included.
    if all(name[prefix_length : len(name) - suffix_length].isdecimal() for name in names):
        prefix_length = max(prefix_length - 1, 0)
    return [name[prefix_length : len(name) - suffix_length] for name in names]


def _get_common_prefix_length(names: Sequence[str]) -> int:
    length = 0
    for characters in zip(*names, strict=False):
        if len(set(characters)) > 1:
            break
        length += 1
    return length


def _get_channel_names(layers: Sequence[Layer], channel_indices: Sequence[int]) -> tuple[str, ...]:
    """Name the channels as a batch will, so that a recipe's column names are valid there too."""
    paths = get_layer_paths(layers)
    if len(paths) == len(layers):
        return tuple(find_channel_tokens(paths))
    names = []
    for layer, index in zip(layers, channel_indices, strict=True):
        stored_names = get_layer_metadata(layer).channel_names
        names.append(stored_names[0] if stored_names else f"channel {index}")
    return tuple(names)


def _assign_channel_indices(file_indices: Sequence[int | None]) -> list[int]:
    """Make channel indices unique. Layers of other files are numbered after those of the first."""
    indices: list[int] = []
    for index in file_indices:
        if index is None or index in indices:
            index = max(indices, default=-1) + 1
        indices.append(index)
    return indices


def create_active_image(
    viewer: napari.Viewer, layers: Sequence[Layer], grid: Grid, level: int
) -> ActiveImage:
    """Return the workspace's view of the channel `layers`. `grid` is `Grid.of(layers, level)`."""
    first_layer = layers[0]
    metadata = get_layer_metadata(first_layer)
    layer_ids = tuple(layer.unique_id for layer in layers)
    channel_indices = _assign_channel_indices(grid.channels)
    scan = grid.scan
    if len(layers) > 1:
        scan = replace(scan, channel_names=_get_channel_names(layers, channel_indices))

    is_map = get_provenance(first_layer) is not None
    if metadata.path and not is_map:
        name = format_image_name(metadata.path, metadata.series)
    else:
        name = str(layer_ids[0])
    overlays_file_layer = any(
        get_layer_metadata(other).path and _has_same_grid(other, first_layer)
        for other in get_image_layers(viewer)
    )
    is_gray_image = isinstance(first_layer, ImageLayer) and scan.channel_count == 1
    is_computed = is_map or (overlays_file_layer and not metadata.path)
    return ActiveImage(
        scan,
        name=name,
        channels=channel_indices,
        identity=(layer_ids, level, scan.axes, scan.spacing, scan.unit),
        layer_ids=layer_ids,
        path=metadata.path,
        is_derived=is_gray_image and is_computed,
    )


def show_image_layer(
    viewer: napari.Viewer, layer: ImageLayer, channel_layers: Sequence[ImageLayer]
) -> None:
    """Show `layer`, and hide the images above it except its additive channels and previews."""
    set_visible(layer, True)
    for other in viewer.layers[viewer.layers.index(layer) + 1 :]:
        if not isinstance(other, ImageLayer) or TRANSIENT_KEY in other.metadata:
            continue
        is_additive_channel = other in channel_layers and other.blending == "additive"
        if not is_additive_channel:
            set_visible(other, False)


def set_pixel_size(
    viewer: napari.Viewer, layer: ImageLayer, grid: Grid, spacing: Sequence[float], unit: str
) -> None:
    """Rescale `layer` and all layers aligned with it, so that other tools see the size too.

    `spacing` has one value in `unit` per spatial axis of the layer, at the level of `grid`.
    """
    grid.scan.corrected(spacing=spacing)  # Raises `InputError` if `spacing` is invalid.
    axes = get_layer_metadata(layer).axes
    current_step = viewer.dims.current_step
    # The indices are negative because napari aligns layers by their last axes.
    spatial_axes = [
        axis - len(axes) for axis, code in enumerate(axes) if code in SPATIAL_AXIS_CODES
    ]
    scale_factors = spacing / np.linalg.norm(grid.matrix[:-1, :-1], axis=0)[spatial_axes]
    aligned_layers = [
        other for other in viewer.layers if _is_aligned_with(other, layer, spatial_axes)
    ]
    for aligned_layer in aligned_layers:
        _rescale_layer(aligned_layer, spatial_axes, scale_factors, unit)
    viewer.dims.current_step = current_step
    viewer.reset_view()


def _rescale_layer(
    layer: Layer, spatial_axes: list[int], scale_factors: np.ndarray, unit: str
) -> None:
    """Multiply the scale of `spatial_axes`, set their unit, and mark the spacing as overridden."""
    scale = layer.scale.copy()
    scale[spatial_axes] *= scale_factors
    units = list(layer.units)
    for axis in spatial_axes:
        units[axis] = get_napari_unit(unit)
    if isinstance(layer, ImageLayer | Labels):
        metadata = get_layer_metadata(layer)
        metadata = replace(metadata, matrix=None, overridden=metadata.overridden | {"spacing"})
        layer.metadata = {**layer.metadata, METADATA_KEY: metadata}
    layer.scale = scale
    layer.units = units


def _is_aligned_with(layer: Layer, image: ImageLayer, spatial_axes: list[int]) -> bool:
    """Return whether `layer` has the pixel grid of `image`, or holds points or shapes on it.

    `spatial_axes` are negative indices of the image's spatial axes.
    """
    if layer.ndim < -min(spatial_axes):
        return False
    trailing = slice(min(spatial_axes) - 1, None)  # Includes the homogeneous coordinate.
    layer_matrix = get_world_matrix(layer)[trailing, trailing]
    image_matrix = get_world_matrix(image)[trailing, trailing]
    if not np.allclose(layer_matrix, image_matrix):
        return False
    if not isinstance(layer, ImageLayer | Labels):
        return True
    image_scan = Grid.of([image]).scan
    layer_scan = Grid.of([layer]).scan
    has_same_size = all(
        get_layer_shape(image)[axis] == get_layer_shape(layer)[axis] for axis in spatial_axes
    )
    has_other_spacing = METADATA_KEY in layer.metadata and image_scan.spacing != layer_scan.spacing
    return has_same_size and not has_other_spacing
