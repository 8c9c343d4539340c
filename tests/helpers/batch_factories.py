"""Helpers that write small batch inputs, run the command line on them and read its outputs.

Paths are relative to the working directory: inputs are in `in`, and results in `out`.
"""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

import napari_classicseg as cs
from napari_classicseg.cli.main import main

OBJECTS_RECIPE = cs.Recipe([("threshold", {"level": 100}), ("split_objects", {"touching": False})])
NESTED_RECIPE = cs.Recipe(
    [
        {"method": "threshold", "settings": {"level": 100}},
        {"name": "cells", "method": "split_objects", "settings": {"touching": False}},
        {"method": "threshold", "settings": {"level": 220}},
        {"name": "dots", "method": "split_objects", "settings": {"touching": False}},
    ]
)


def make_test_image(object_count, intensity_offset=0):
    """Return an image with up to 40 objects of 30 pixels, each with one pixel of the value 250.

    The background is 10 and the objects are 150, both plus `intensity_offset`.
    """
    image = np.full((40, 100), 10 + intensity_offset, np.uint8)
    for index in range(object_count):
        y = 2 + 9 * (index // 10)
        x = 3 + 9 * (index % 10)
        image[y : y + 6, x : x + 5] = 150 + intensity_offset
        image[y + 2, x + 2] = 250
    return image


def write_test_image(path, image, pixel_size=None, unit="um"):
    """Write a TIFF file, creating its directory. It is calibrated only if `pixel_size` is given."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if pixel_size:
        resolution = (1 / pixel_size,) * 2
        tifffile.imwrite(path, image, imagej=True, resolution=resolution, metadata={"unit": unit})
    else:
        tifffile.imwrite(path, image)


def run_command(command_line):
    """Run `classicseg` in this process, and return its exit status."""
    return main(shlex.split(command_line))


def run_batch_command(options="", inputs="in", recipe=OBJECTS_RECIPE):
    recipe.save("r.json")
    return run_command(f"run r.json {inputs} -o out {options}")


def read_table(name="measurements", **options):
    return pd.read_csv(f"out/{name}.csv", **options)


def read_image_column(column):
    """Return one column of images.csv as a dictionary by image name."""
    return read_table("images").set_index("image")[column].to_dict()


def list_label_files(directory="out"):
    """Return the sorted relative paths of the label files, except hidden ones and backups."""
    paths = (path.relative_to(directory).as_posix() for path in Path(directory).rglob("*_labels.*"))
    return sorted(path for path in paths if not path.startswith(".") and "/." not in path)


def erase_label(path, label=1):
    """Edit a label file as an external program would, which drops its metadata."""
    labels = tifffile.imread(path)
    tifffile.imwrite(path, labels * (labels != label))


def read_report():
    return Path("out/report.html").read_text("utf-8")
