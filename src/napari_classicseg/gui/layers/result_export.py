"""Export of a step's result: as permanent layers that carry their recipe, or as Python code."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels, Layer, Points

from ...core.arrays import Array, is_lazy
from ...core.errors import InputError
from ...core.result import Segmentation
from ...io.registry import split_format_suffix
from ...pipeline.nodes import OTHER_IMAGE
from ...pipeline.recipe.python_export import generate_python_code
from ...workspace.evaluation import Evaluation, LayerProvenance, compute_checksum
from .grid import Grid
from .preview import create_label_colormap, create_labels_layer, to_paintable_labels
from .provenance import PROVENANCE_KEY
from .result_view import create_tracks_layer

#: Lazy labels with more pixels than this stay lazy, and therefore cannot be painted on.
MAX_EDITABLE_PIXELS = 1 << 30

#: Given a step name and an input key, returns the layer that supplies that input, if any.
type InputLayerLookup = Callable[[str, str], Layer | None]


def prepare_result_layers(
    evaluation: Evaluation, grid: Grid, level: int
) -> Callable[[], list[Layer]]:
    """Run the selected step on all frames, which may happen on a worker thread.

    Returns a function that creates the layers. It must be called on the GUI thread.
    """
    (result,) = evaluation.run_all_frames(evaluation.selected_name)
    source = evaluation.source
    data = grid.to_layer(_load_paintable_labels(result.labels))
    no_labels = np.empty(0, np.uint8)  # The layer holds the labels, which the user may edit.
    template = Segmentation(no_labels, result.kind, columns=result.columns, tracks=result.tracks)
    metadata = {
        "recipe": evaluation.to_recipe(evaluation.selected_name).to_dict(),
        "names": dict(result.names),
        "source": source.layer_ids[0],
        "batch": get_batch_read_options(grid, level),
        PROVENANCE_KEY: replace(
            evaluation.get_provenance(), result_template=template, checksum=compute_checksum(data)
        ),
    }
    # The step's name distinguishes the layers, so it goes first, where napari does not elide it.
    image_name = split_format_suffix(source.path)[0] if source.path else grid.scan.name
    name = f"{_get_step_display_name(evaluation)} of {image_name}"
    return partial(_create_result_layers, grid, result, data, name, metadata)


def _load_paintable_labels(labels: Array) -> Array:
    """Return `labels` in memory with spare label values, or still lazy if they are too large."""
    if is_lazy(labels) and labels.size <= MAX_EDITABLE_PIXELS:
        from ...core.chunks import compute_cancellable

        (labels,) = compute_cancellable(labels)
    return labels if is_lazy(labels) else to_paintable_labels(labels)


def _create_result_layers(
    grid: Grid, result: Segmentation, data: Array, name: str, metadata: dict[str, object]
) -> list[Layer]:
    """Return a Labels layer of `data`, and layers for the tracks and points of `result`."""
    labels_layer = create_labels_layer(grid, data, name, metadata=metadata)
    if result.background_label:
        labels_layer.colormap = create_label_colormap(transparent_label=result.background_label)
    layers = [labels_layer]
    if result.tracks is not None and len(result.tracks):
        layers.append(create_tracks_layer(grid, result, f"Tracks of {name}"))
    if result.points is not None and len(result.points):
        layers.append(_create_centers_layer(grid, result.points, f"Centers of {name}"))
    return layers


def _create_centers_layer(grid: Grid, points: np.ndarray, name: str) -> Points:
    """Return a layer of `points`, which have only spatial coordinates, in the first frame."""
    label_axes = grid.scan.label_axes
    pixels = np.zeros((len(points), len(label_axes)))
    pixels[:, [code != "t" for code in label_axes]] = points
    coordinates = grid.to_layer_coordinates(pixels)
    return Points(coordinates, name=name, symbol="cross", size=2, border_width=0, **grid.placement)


def create_map_provenance(
    step_provenance: LayerProvenance, map_name: str, layer: Layer
) -> LayerProvenance:
    """Return the provenance of `layer`, which shows the map `map_name` of a step."""
    checksum = compute_checksum(layer.data) if isinstance(layer, Labels) else None
    return replace(step_provenance, output_name=map_name, checksum=checksum)


def _get_step_display_name(evaluation: Evaluation) -> str:
    """Return the selected step's name, or else its `method` setting, or else its method's name."""
    if evaluation.selected_name not in evaluation.state.unnamed_steps:
        return evaluation.selected_name
    step = evaluation.step
    method_setting = step.method_spec.settings.get("method")
    name = step.settings.get("method", method_setting.default) if method_setting else step.method
    return str(name).replace("_", " ")


def get_batch_read_options(grid: Grid, level: int) -> dict[str, Any]:
    """Return the overrides with which a batch reads files in the way that this image was read.

    The possible keys are "level", "axes", "spacing" (as text) and "unit".
    """
    scan = grid.scan
    overridden = grid.layer_metadata.overridden
    options: dict[str, object] = {}
    if level:
        options["level"] = level
    if "axes" in overridden:
        options["axes"] = scan.axes
    if "spacing" in overridden and not level:
        options["spacing"] = " ".join(f"{size:.9g}" for size in scan.spacing)
        options["unit"] = scan.unit
    return options


def generate_console_code(
    evaluation: Evaluation,
    image_layers: Sequence[Layer],
    level: int,
    find_input_layer: InputLayerLookup,
) -> str:
    """Return code for napari's console that reproduces the labels of the selected step."""
    recipe = evaluation.to_recipe(evaluation.selected_name)
    source = evaluation.source
    if _is_same_array_view(image_layers[0].data, source.scan.data) and not recipe.required_inputs:
        setup_line = f"image = {_format_layer_expression(image_layers[0])}.data"
        return generate_python_code(recipe, source.scan, (), [setup_line])

    setup_lines = [
        "from napari_classicseg.gui.layers import Grid",
        f"grid = Grid.of([{', '.join(map(_format_layer_expression, image_layers))}], {level})",
        "image = grid.scan.data",
    ]
    for key in recipe.required_inputs:
        setup_lines.append(f"{key} = {_format_input_expression(evaluation, key, find_input_layer)}")
    if not source.has_all_channels:
        steps = [
            replace(step, channel=source.to_scan_channel(step.channel)) for step in recipe.steps
        ]
        recipe = replace(recipe, steps=steps)
    return generate_python_code(recipe, source.scan, recipe.required_inputs, setup_lines)


def _format_input_expression(
    evaluation: Evaluation, key: str, find_input_layer: InputLayerLookup
) -> str:
    """Return the code that reads the input `key`, for which all steps must use the same layer."""
    if key == OTHER_IMAGE:
        return "image"
    step_names = evaluation.state.list_ancestors(evaluation.selected_name)
    layers = {find_input_layer(name, key) for name in step_names} - {None}
    if len(layers) != 1:
        raise InputError(f"No single layer holds the `{key}`. Select its step, and copy again.")
    method_name = "probabilities_of" if key == "probabilities" else "pixels_of"
    return f"grid.{method_name}({_format_layer_expression(layers.pop())})"


def _format_layer_expression(layer: Layer) -> str:
    return f"viewer.layers[{layer.name!r}]"


def _is_same_array_view(first: object, second: object) -> bool:
    """Return whether two numpy arrays have the same buffer, shape, strides and dtype."""
    interface = getattr(first, "__array_interface__", None)
    return bool(interface) and interface == getattr(second, "__array_interface__", None)
