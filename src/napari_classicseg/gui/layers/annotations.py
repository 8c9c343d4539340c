"""Conversion between annotation values and layers: points, painted scribbles and drawn boxes."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Points, Shapes
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.seeds import round_to_pixels
from ...pipeline.thumbnails import get_label_colors
from .grid import Grid
from .preview import create_labels_layer
from .provenance import ANNOTATION_KEY

#: The longest image axis divided by this gives the default size of points and brushes.
MARKER_SIZE_DIVISOR = 70
MIN_MARKER_SIZE = 2  #: Pixels.

#: One row of pixel coordinates per point.
type PointList = list[list[int]]


class InputSpec(NamedTuple):
    """How the docks present one input of a method."""

    title: str
    layer_types: type | UnionType | tuple[type, ...] = Labels  #: An argument for `isinstance`.
    tool_text: str = ""  #: The text of the button that activates the input's tool, if it has one.
    tool_mode: str = ""  #: The napari layer mode of that tool.
    layer_name: str = ""  #: The name of a new layer, if it differs from `title`.
    help: str = ""  #: Set only for the inputs that all methods have.


INPUT_SPECS = {
    "image": InputSpec("Pixels of", (), help="Work on the image, or on an earlier step's map."),
    "mask": InputSpec("Mask", Labels | Shapes, help="Work only inside these labels or shapes."),
    "labels": InputSpec("Start from"),
    "probabilities": InputSpec("Probabilities", ImageLayer),
    "fit_region": InputSpec("Histogram of", Labels | Shapes),
    "points": InputSpec("Points", Points, "Click", "add", "Seeds"),
    "outside": InputSpec("Outside", Points, "Click", "add", "Outside"),
    "scribbles": InputSpec("Strokes", Labels, "Paint", "paint", "Strokes"),
    "box": InputSpec("Box", Shapes, "Draw", "add_rectangle", "Box"),
    "examples": InputSpec("Examples", Labels | Shapes, "Outline", "add_polygon_lasso", "Examples"),
    "annotated": InputSpec("Complete in", Labels | Shapes, "Draw", "add_rectangle", "Complete"),
}


def get_input_spec(key: str) -> InputSpec:
    """Return the specification of the input `key`. An unknown input takes a Labels layer."""
    return INPUT_SPECS.get(key) or InputSpec(key.replace("_", " ").capitalize())


def create_annotation_layer(key: str, grid: Grid, value: Any = None) -> Layer:
    """Return a layer for the input `key` that shows the stored `value`, or is empty for None."""
    spec = get_input_spec(key)
    name = spec.layer_name or spec.title
    marker_size = max(max(grid.shape) // MARKER_SIZE_DIVISOR, MIN_MARKER_SIZE)
    options = {
        "name": name,
        "ndim": len(grid.shape),
        "metadata": {ANNOTATION_KEY: True},
        **grid.placement,
    }
    if spec.layer_types == Points:
        layer = Points(size=marker_size, border_color="white", border_width=0.15, **options)
        layer.current_symbol = "x" if key == "outside" else "disc"
        if value is not None:
            _set_points(layer, grid, value)
    elif key == "box" or (value is None and spec.tool_mode.startswith("add")):
        color = "cyan" if key == "examples" else "yellow"
        edge_width = marker_size / 6
        layer = Shapes(face_color="transparent", edge_color=color, edge_width=edge_width, **options)
        if value is not None:
            layer.add_lines([grid.to_layer_coordinates(np.reshape(value, (2, -1)))])
    else:
        layer = _create_paint_layer(key, grid, value, name)
        layer.brush_size = marker_size
    return layer


def _create_paint_layer(key: str, grid: Grid, value: ArrayLike | None, name: str) -> Labels:
    """Return a Labels layer with a copy of `value`, which has the scan's `label_shape`."""
    label_shape = grid.scan.label_shape
    if value is None:
        value = np.zeros(label_shape, np.uint8)
    elif np.shape(value) != label_shape:
        raise InputError(
            f"The stored `{key}` is for an image of another shape: {np.shape(value)} instead of "
            f"{label_shape}. Create it again."
        )
    labels = np.array(value, np.uint16 if key == "examples" else None)
    style = {"opacity": 1} if key == "scribbles" else {}
    data = grid.to_layer(labels)
    return create_labels_layer(grid, data, name, metadata={ANNOTATION_KEY: True}, **style)


def _set_points(layer: Points, grid: Grid, points: Mapping[int, PointList] | PointList) -> None:
    """Replace the points of `layer`. Unlabeled points get the labels 1, 2, 3 and so on."""
    if isinstance(points, Mapping):
        labeled_points = [(label, point) for label, group in points.items() for point in group]
    else:
        labeled_points = list(enumerate(points, 1))
    layer.data = grid.to_layer_coordinates([point for _, point in labeled_points])
    layer.features = {"label": [int(label) for label, _ in labeled_points]}
    color_points(layer)


def is_empty(layer: Layer) -> bool:
    if isinstance(layer, Labels):
        return not np.any(layer.data)
    return len(layer.data) == 0


def read_annotation(
    layer: Layer, key: str, grid: Grid, in_order: bool
) -> Array | PointList | dict[int, PointList] | None:
    """Return a copy of the content of `layer` as a value for the input `key`, on `grid`.

    Points are grouped by label, unless `in_order` requests one list in the order of the clicks.
    The result is None for the empty layer of an input that has a tool.
    """
    if get_input_spec(key).tool_text and is_empty(layer):
        return None
    if isinstance(layer, Points):
        pixels = round_to_pixels(grid.to_pixel_coordinates(layer, layer.data))
        if in_order or key == "outside":
            return pixels.tolist()
        return _group_points_by_label(pixels, get_point_labels(layer))
    if key == "box":
        return _read_box(layer, grid)
    if key == "probabilities":
        return grid.probabilities_of(layer)
    return grid.pixels_of(layer)


def _group_points_by_label(pixels: np.ndarray, labels: np.ndarray) -> dict[int, PointList]:
    groups = {int(label): pixels[labels == label].tolist() for label in dict.fromkeys(labels)}
    # Methods plot the last seed, so the group of the newest point is moved to the end.
    newest_label = int(labels[-1])
    groups[newest_label] = groups.pop(newest_label)
    return groups


def _read_box(layer: Shapes, grid: Grid) -> PointList:
    """Return the minimum and maximum corner of the newest shape in `layer`."""
    vertices = grid.to_pixel_coordinates(layer, layer.data[-1])
    corners = np.array([vertices.min(0), vertices.max(0)])
    # A rectangle lies in one slice, so in a volume it is extended through all slices.
    is_spatial = [code != "t" for code in grid.scan.label_axes]
    is_flat = (np.ptp(vertices, axis=0) < 1e-6) & is_spatial
    corners[:, is_flat] = np.outer([0, 1], np.subtract(grid.scan.label_shape, 1)[is_flat])
    return round_to_pixels(corners).tolist()


def get_point_labels(points: Points) -> np.ndarray:
    """Return the integer feature "label" of each point, or 1, 2, 3 and so on without it."""
    if "label" not in points.features:
        return np.arange(len(points.data)) + 1
    labels = np.asarray(points.features["label"])
    if labels.dtype.kind not in "iuf" or not (labels % 1 == 0).all():
        raise InputError(
            f'The feature "label" of "{points.name}" must hold whole numbers. Choose another layer.'
        )
    return labels.astype(int)


def set_next_label(layer: Layer, label: int) -> None:
    """Set the label that the next stroke or point in `layer` gets."""
    if isinstance(layer, Labels):
        layer.selected_label = label
    elif isinstance(layer, Points):
        if "label" not in layer.features:
            layer.features = layer.features.assign(label=np.arange(len(layer.data)) + 1)
        layer.feature_defaults = layer.feature_defaults.assign(label=label)


def color_points(layer: Points) -> None:
    """Color the points by label, but only in a layer that a dock created."""
    if ANNOTATION_KEY in layer.metadata and len(layer.data):
        layer.face_color = get_label_colors(get_point_labels(layer))
