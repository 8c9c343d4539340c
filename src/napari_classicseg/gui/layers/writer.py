"""The napari writer behind File > Save: layers as files with the geometry of their image's file."""

from dataclasses import replace

import napari
import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer
from napari.types import FullLayerData

from ...core.errors import InputError
from ...core.scan import Scan
from ...core.validation import as_real_array
from ...io.formats.raster_images import ExifOrientation
from ...io.writers import write_image, write_labels
from .grid import Grid
from .layer_metadata import METADATA_KEY, LayerMetadata, get_layer_metadata, get_layer_shape

#: The key in a Surface layer's metadata that holds the `Scan` of the labels it was created from.
SURFACE_LABELS_KEY = "classicseg labels"


def write_layers(path: str, layers: list[FullLayerData]) -> list[str]:
    """Implement napari's writer hook. It overwrites `path`, which napari's dialog has confirmed."""
    if len(layers) > 1:
        raise InputError(
            f"{len(layers)} layers are selected, but a file holds only one. Select one layer."
        )
    data, attributes, layer_type = layers[0]
    if layer_type != "surface":
        save_layer(path, Layer.create(data, attributes, layer_type))
        return [path]
    label_scan = attributes["metadata"].get(SURFACE_LABELS_KEY)
    if not label_scan:
        raise InputError(
            "This surface was not created from labels. Save a Labels layer as surfaces instead."
        )
    write_labels(path, label_scan.data, label_scan, names=label_scan.names, overwrite=True)
    return [path]


def save_layer(path: str, layer: Layer) -> None:
    """Write a Labels or Image layer in the format of the file extension, overwriting `path`."""
    if isinstance(layer, ImageLayer):
        scan = _apply_exif_orientation(_create_image_scan(layer))
        write_image(path, scan.data, scan, overwrite=True)
        return
    grid = find_image_grid(layer)
    scan = _apply_exif_orientation(grid.scan.with_labels(grid.pixels_of(layer)))
    names = layer.metadata.get("names")
    recipe = layer.metadata.get("recipe")
    write_labels(
        path,
        scan.data,
        scan,
        names=names if isinstance(names, dict) else None,
        recipe=recipe if isinstance(recipe, dict) else None,
        overwrite=True,
    )


def _create_image_scan(layer: ImageLayer) -> Scan:
    """Return the only channel of `layer`. A stack of maps, such as one per class, gives frames."""
    metadata = layer.metadata.get(METADATA_KEY)
    if isinstance(metadata, LayerMetadata) and metadata.shape == get_layer_shape(layer)[1:]:
        order = metadata.scan_axis_order
        data = as_real_array(layer.data).transpose(0, *np.add(order, 1))
        axes = "t" + "".join(metadata.axes[axis] for axis in order)
        scan = replace(metadata, times=(), time_step=None).create_scan(data, axes)
    else:
        scan = Grid.of([layer]).scan
    if scan.channel_count > 1:
        raise InputError(
            f'"{layer.name}" has {scan.channel_count} channels, but only a single channel can be '
            "saved with its spacing. Split the layer, or choose one of napari's own file types."
        )
    return scan.select_channel(0)


def _apply_exif_orientation(scan: Scan) -> Scan:
    """Rotate a photograph upright if napari's built-in reader has ignored its EXIF orientation."""
    if not isinstance(scan.header, ExifOrientation) or scan.header.is_applied or scan.axes != "yx":
        return scan
    return replace(scan, data=scan.header.to_upright(scan.data), header=None)


def find_image_grid(layer: Layer) -> Grid:
    """Return the grid of `layer`, or for a layer without metadata that of a matching image.

    Labels that were painted from scratch thereby get the geometry of the topmost such image.
    """
    layer_grid = Grid.of([layer])
    viewer = napari.current_viewer()
    if viewer is None or METADATA_KEY in layer.metadata:
        return layer_grid
    image_layers = [other for other in viewer.layers if isinstance(other, ImageLayer)]
    for image_layer in reversed(image_layers):
        if get_layer_metadata(image_layer).affine is not None:
            image_grid = Grid.of([image_layer])
            if image_grid.matches_layer(layer):
                return image_grid
    return layer_grid
