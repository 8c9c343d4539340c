"""The registry of methods: those that this package exports, and those of plugin packages."""

import ast
import difflib
import importlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

    from ..core.method import Method

ENTRY_POINT_GROUP = "napari_classicseg.methods"


def _iter_public_methods() -> Iterator[tuple[str, str]]:
    """Yield the name and family of each method in the package's stub file, without importing it."""
    stub_path = Path(__file__).parents[1] / "__init__.pyi"
    for statement in ast.parse(stub_path.read_bytes()).body:
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("methods."):
            _, family, name = str(statement.module).split(".")
            yield name, family


FAMILY_BY_METHOD = dict(_iter_public_methods())
METHODS_BY_FAMILY = {
    family: tuple(name for name in FAMILY_BY_METHOD if FAMILY_BY_METHOD[name] == family)
    for family in FAMILY_BY_METHOD.values()
}


@cache
def _get_plugin_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def list_method_names() -> list[str]:
    """Return the names of the built-in methods, followed by those of plugins."""
    plugin_names = _get_plugin_entry_points().names - FAMILY_BY_METHOD.keys()
    return [*FAMILY_BY_METHOD, *sorted(plugin_names)]


def find_method(name: str) -> Method:
    """Import and return a method. An unknown `name` raises an `InputError` with suggestions."""
    if isinstance(name, str) and name in FAMILY_BY_METHOD:
        module = importlib.import_module(f"{__package__}.{FAMILY_BY_METHOD[name]}.{name}")
        return getattr(module, name)
    method_names = list_method_names()
    if name in method_names:
        return _get_plugin_entry_points()[name].load()
    suggestions = difflib.get_close_matches(str(name), method_names, n=1) or method_names
    raise InputError(f"There is no method {name!r}. Choose from: {', '.join(suggestions)}.")


def load_all_methods() -> list[Method]:
    return [find_method(name) for name in list_method_names()]
