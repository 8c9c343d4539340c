"""Conversion of a Labels layer to a Surface layer."""

from dataclasses import replace

import napari
import numpy as np
from napari.layers import Labels, Surface

from ...core.errors import InputError
from ...io.surfaces import extract_surfaces
from .reader import notify_input_errors
from .writer import SURFACE_LABELS_KEY, find_image_grid


def create_surface_layer(layer: Labels) -> Surface:
    """Return one mesh of all labels in all frames, with the colors and position of `layer`."""
    grid = find_image_grid(layer)
    label_scan = grid.scan.with_labels(grid.pixels_of(layer))
    vertex_arrays = []
    face_arrays = []
    label_arrays = []
    vertex_count = 0
    for frame in range(label_scan.frame_count):
        frame_index = label_scan.get_frame_index(frame)
        frame_origin = [0 if isinstance(index, slice) else index for index in frame_index]
        for surface in extract_surfaces(label_scan.get_frame(frame)):
            pixels = np.tile(np.array(frame_origin, float), (len(surface.vertices), 1))
            pixels[:, label_scan.spatial_axes] = surface.vertices
            vertex_arrays.append(grid.to_layer_coordinates(pixels))
            face_arrays.append(surface.faces + vertex_count)
            label_arrays.append(np.full(len(pixels), surface.label, layer.dtype))
            vertex_count += len(pixels)
    if not vertex_count:
        raise InputError(f'"{layer.name}" has no label, so it has no surface. Segment first.')

    vertex_labels = np.concatenate(label_arrays)
    # napari lights a surface incorrectly under a negative or anisotropic scale, so the transform
    # is applied to the vertices instead of the layer.
    vertices = np.concatenate(vertex_arrays) @ grid.matrix[:-1, :-1].T + grid.matrix[:-1, -1]
    return Surface(
        (vertices, np.concatenate(face_arrays), vertex_labels.astype(np.float32)),
        name=f"{layer.name} surface",
        vertex_colors=layer.colormap.map(vertex_labels),
        shading="smooth",
        metadata={SURFACE_LABELS_KEY: replace(label_scan, names=layer.metadata.get("names") or {})},
        units=grid.placement["units"],
        axis_labels=grid.placement["axis_labels"],
    )


def add_surfaces() -> None:
    """Run the menu command that shows the selected Labels layers as surfaces in a 3-D view."""
    viewer = napari.current_viewer()
    assert viewer is not None
    with notify_input_errors():
        label_layers = [layer for layer in viewer.layers.selection if isinstance(layer, Labels)]
        if not label_layers:
            raise InputError("No Labels layer is selected. Select one in the layer list.")
        for layer in label_layers:
            viewer.add_layer(create_surface_layer(layer))
            layer.visible = False
        viewer.dims.ndisplay = 3
