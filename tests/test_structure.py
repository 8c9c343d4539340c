"""The rules of the design that a linter cannot check."""

import ast
import re
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import numpy as np

import napari_classicseg as cs
from napari_classicseg.core.method import method
from napari_classicseg.core.result import segmentation
from napari_classicseg.methods import catalog

PACKAGE = Path(cs.__file__).parent
#: Samples are made for particular methods, and are named after what they show.
MAY_NAME_METHODS = ("methods", "samples")


def iter_method_references(path):
    """Yield a file's string constants, and the names of the method modules that it imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.ImportFrom) and re.search(r"methods\.\w+\.", node.module or ""):
            yield node.module.rpartition(".")[2]


def test_nothing_outside_methods_knows_one_by_name():
    references = {
        (path.relative_to(PACKAGE).as_posix(), name)
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in MAY_NAME_METHODS
        for name in iter_method_references(path)
        if name in catalog.FAMILY_BY_METHOD
    }
    assert not references


def test_another_package_adds_a_method(monkeypatch):
    @method("Above the mean", "mask", dock="Threshold")
    def above_mean(image):
        return segmentation(image, image.gray > image.gray.mean(), "mask")

    point = EntryPoint("above_mean", "numpy:above_mean", catalog.ENTRY_POINT_GROUP)
    monkeypatch.setattr(np, "above_mean", above_mean, raising=False)
    monkeypatch.setattr(catalog, "_get_plugin_entry_points", lambda: EntryPoints([point]))
    assert catalog.load_all_methods()[-1] is above_mean
    assert cs.Recipe([("above_mean", {})]).run([[1, 2, 9]]).labels.tolist() == [[0, 0, 1]]
