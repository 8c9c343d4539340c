"""Every method at its defaults over sizes, dtypes and channels: time, growth and memory.

Arguments choose methods by name. Memory is the peak of numpy's and numba's arrays, a pixel; what
PyTorch and SimpleITK hold is not seen.
"""

import sys
import tracemalloc
from functools import partial
from typing import NamedTuple

import numpy as np
from inputs import make_cell_mask, make_cells, make_relief, measure_seconds
from scipy import ndimage

from napari_classicseg.methods.catalog import FAMILY_BY_METHOD, find_method

MEGAPIXEL = (1000, 1000)
#: The shape, the dtype and the number of channels.
INPUTS = {
    "256²": ((256, 256), np.uint8, 1),
    "1 Mpx": (MEGAPIXEL, np.uint16, 1),
    "10 Mpx": ((3162, 3162), np.uint16, 1),
    "1 Mpx float": (MEGAPIXEL, np.float32, 1),
    "1 Mpx x 3": (MEGAPIXEL, np.uint16, 3),
    "160³": ((160, 160, 160), np.uint8, 1),
}
TRACED = ("10 Mpx", "160³")
CORE_LEVEL = 1.6  # Above this height of the relief, blobs lie apart also in 3-D.


class Example(NamedTuple):
    image: np.ndarray
    mask: np.ndarray
    cores: np.ndarray  #: One label a blob.


def make_example(shape, dtype, channels):
    planes = [make_cells(shape, dtype, seed=seed) for seed in range(channels)]
    image = np.stack(planes, -1) if channels > 1 else planes[0]
    return Example(image, make_cell_mask(shape), ndimage.label(make_relief(shape) > CORE_LEVEL)[0])


def get_required_settings(method, image, mask, cores):
    """Return what a user would give: levels between the two classes, seeds in each, or labels."""
    gray = image if image.ndim == mask.ndim else image[..., 0]
    low, high = np.quantile(gray[..., ::7], [0.3, 0.95]).tolist()
    corner = tuple(slice(128) for _ in mask.shape)
    inside, outside = np.argwhere(cores[corner]), np.argwhere(~mask[corner])[-1]
    seed = inside[len(inside) // 2]
    middle = (low + high) / 2
    inputs = {"level": middle, "low": middle, "high": high, "fraction": 0.2}
    inputs |= {"labels": mask, "other": cores}
    settings = {name: inputs[name] for name, setting in method.settings.items() if setting.required}
    if method.needs_annotations and "points" in method.settings:
        settings["points"] = [seed, outside]
    match method.name:
        case "grow_region":
            settings["points"] = [seed]
        case "smooth_labels":
            settings["labels"] = gray > middle
        case "brain_tissues":
            settings["mask"] = np.ones(mask.shape, bool)
        case "cells":
            settings["nuclei"] = cores
        case "match_template":
            settings["box"] = [np.maximum(seed - 12, 0), seed + 12]
        case "select_objects":
            settings |= {"labels": cores, "ranges": {"pixels": (50, None)}}
        case "grow_labels" | "track_objects":
            settings["labels"] = cores
        case "fill_between":
            settings["labels"] = np.zeros_like(cores)
            settings["labels"][::4] = cores[::4]
        case "learn_objects":  # Its training is a row of speed.py.
            settings |= {"examples": np.zeros_like(cores), "iterations": 4, "diameter": 28}
            settings["examples"][corner] = cores[corner]
    return settings | ({} if gray is image else {"channel_axis": -1})


def is_applicable(method, inputs):
    """Return whether the method takes this input. A volume serves as a time series of planes."""
    return not (method.planar if inputs.mask.ndim == 3 else method.over_frames)


def bind_method(method, inputs):
    return partial(method, inputs.image, **get_required_settings(method, *inputs))


def measure_peak_bytes(function):
    """Return the peak of the memory that `function` allocates through Python."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_method(method, examples):
    """Return the cells of the table row of one method: times, growth and bytes a pixel."""
    times, peaks = {}, []
    for title, inputs in examples.items():
        if is_applicable(method, inputs):
            function = bind_method(method, inputs)
            if title in TRACED:
                corner = (slice(64 if inputs.mask.ndim == 3 else 256),) * inputs.mask.ndim
                bind_method(
                    method, Example(*(part[corner] for part in inputs))
                )()  # Loads the kernels.
                peaks.append(measure_peak_bytes(function) / inputs.mask.size)
            times[title] = measure_seconds(function, 0.1, warm_up=title not in TRACED)[0]
    shown = [f"{1000 * times[title]:,.0f}" if title in times else "" for title in examples]
    growth = f"{times['10 Mpx'] / times['1 Mpx']:.1f}" if "10 Mpx" in times else ""
    return method.name, *shown, growth, f"{max(peaks):.1f}"


def main(names):
    examples = {title: make_example(*kind) for title, kind in INPUTS.items()}
    titles = ["Method (ms)", *examples, "Growth at 10x", "Bytes a pixel"]
    print(f"| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|")
    for name in names or FAMILY_BY_METHOD:
        print(f"| {' | '.join(measure_method(find_method(name), examples))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
