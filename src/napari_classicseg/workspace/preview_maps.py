"""The probabilities and other maps of a result, described as layers without any GUI toolkit."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.method import Method
from ..core.result import Segmentation
from ..core.scan import Scan
from ..numerics.filters.stains import STAIN_CHANNELS
from ..pipeline.frames import get_frame_image
from ..pipeline.nodes import PROBABILITIES, get_probability_labels
from ..pipeline.thumbnails import get_label_colors
from .evaluation import Evaluation


class MapSpec(NamedTuple):
    """One layer of an entry of the Show menu. An entry can have several."""

    entry_name: str
    title: str
    array: Array
    options: Mapping[str, object]  #: Keyword arguments for the layer.
    map_name: str | None = None  #: The name by which later steps can link to it, if they can.
    is_labels: bool = False


def list_map_names(result: Segmentation) -> list[str]:
    """Return the names of the maps of `result` that a later step can use as an input."""
    if not result.compute_probabilities:
        return list(result.maps)
    labels = result.probability_labels or range(1, int(result.labels.max()) + 1)
    return [PROBABILITIES, *(f"probability {label}" for label in labels), *result.maps]


def list_default_maps(result: Segmentation, method: Method, chart_name: str) -> list[str]:
    """Return the names of the maps that are shown even if the user has not checked them."""
    declared_names = [name for name in method.shows if name in result.maps]
    if not declared_names and chart_name in result.maps:
        return [chart_name]  # This map colors the objects by the plotted column.
    return [name for name in declared_names if name not in result.label_maps]


def iter_map_specs(evaluation: Evaluation, name: str) -> Iterator[MapSpec]:
    """Yield the layers of the menu entry `name`, or nothing if the result lacks that map."""
    result = evaluation.get_result()
    scan = evaluation.source.scan
    title = name[0].upper() + name[1:]
    if name == PROBABILITIES and result.probabilities is not None:
        yield from _iter_probability_specs(result, result.probabilities)
    elif name in result.label_maps:
        yield MapSpec(name, title, result.maps[name], {}, map_name=name, is_labels=True)
    elif name in result.maps and result.maps[name].ndim == len(scan.shape):
        options: dict[str, object] = {"rgb": False}
        if name in result.charts:  # The map colors the objects by a measurement.
            options |= {"colormap": "inferno", "blending": "additive"}
        yield MapSpec(name, title, result.maps[name], options, map_name=name)
    elif name in result.maps:
        yield from _iter_multichannel_specs(name, title, result.maps[name], scan)
    elif name in STAIN_CHANNELS and scan.rgb:
        stain = get_frame_image(scan, evaluation.frame_executor.frame_index, channel=name)
        yield MapSpec(name, title, stain.gray.reshape(stain.shape), {"rgb": False})


def _iter_probability_specs(result: Segmentation, probabilities: Array) -> Iterator[MapSpec]:
    """Yield an additive layer for each class, in the color of its label."""
    for label, probability in zip(get_probability_labels(result), probabilities, strict=True):
        colors = [(0, 0, 0), tuple(get_label_colors(np.array(label)))]
        colormap = {"colors": colors, "name": f"label {label}"}
        options = {"colormap": colormap, "blending": "additive", "rgb": False}
        title = f"Probability {result.names.get(label, label)}"
        yield MapSpec(PROBABILITIES, title, probability, options, map_name=f"probability {label}")


def _iter_multichannel_specs(name: str, title: str, array: Array, scan: Scan) -> Iterator[MapSpec]:
    """Yield one RGB layer if `array` has the format of an RGB `scan`, or else one per channel."""
    channel_axis = -1 if scan.channel_axis is None else scan.channel_axis
    array = np.moveaxis(array, channel_axis, -1)
    if scan.rgb and array.dtype == scan.data.dtype and array.shape[-1] == 3:
        yield MapSpec(name, f"{title} (RGB)", array, {"rgb": True})
        return
    for channel in range(array.shape[-1]):
        yield MapSpec(name, f"{title} {channel}", array[..., channel], {"rgb": False})
