"""Write docs/reference.md from the declarations. A test checks that it is current."""

import inspect
from pathlib import Path

import napari_classicseg as cs
from napari_classicseg.core.method import SHARED_INPUTS
from napari_classicseg.core.settings import Role
from napari_classicseg.measurement.compare import Comparison
from napari_classicseg.methods.catalog import METHODS_BY_FAMILY, find_method

PAGE = Path(__file__).parents[1] / "docs/reference.md"
SCALING = {
    "summary": "fits on a summary and runs in chunks",
    "overlapping": "runs in chunks",
    "memory": "needs a frame in memory",
}
UNITS = {Role.LENGTH: "; a length", Role.SIZE: "; an area or volume"}
INTRODUCTION = """# Reference

`scripts/reference.py` writes this page. Examples assume `import napari_classicseg as cs` and
`import numpy as np`.

Every method takes a 2-D or 3-D `image` of any real dtype, or what `cs.read` gives, then
keywords, and returns a [`Segmentation`](#segmentation). Bad input raises `cs.InputError`, a
`ValueError`. A default of None is chosen from the data, or is off.
On the command line, `min_size` is `--min-size`.

| All methods take | Meaning |
|---|---|"""


def iter_method_section(method):
    """Yield the Markdown lines of one method's section."""
    yield f"\n### {method.name}\n\n{method.summary}\n\n{method.description}".rstrip()
    kind = "a mask" if method.kind == "mask" else method.kind
    yield f"\nIt gives {kind} and {SCALING[method.scaling]}.\n"
    yield "| Setting | Default | Values | Meaning |\n|---|---|---|---|"
    for name, setting in method.settings.items():
        default = "required" if setting.required else f"`{setting.default!r}`"
        values = setting.rule + UNITS.get(setting.role, "")
        yield f"| `{name}` | {default} | {values} | {method.get_setting_help(name)} |"
    yield from (f"\n> {paper}" for paper in method.references)
    yield f"\n```pycon\n{method.example}\n```"


def iter_page_lines():
    """Yield the Markdown lines of the whole reference."""
    yield INTRODUCTION
    yield from (f"| `{name}` | {text} |" for name, text in SHARED_INPUTS.items())
    for family, names in METHODS_BY_FAMILY.items():
        yield f"\n## {family.capitalize()}"
        for name in names:
            yield from iter_method_section(find_method(name))
    yield "\n## Results, tables, files and recipes"
    recipe = (
        cs.Recipe,
        cs.Recipe.load,
        cs.Recipe.save,
        cs.Recipe.run,
        cs.Recipe.freeze,
        cs.Recipe.calibrate,
    )
    for documented in (
        cs.Segmentation,
        cs.measure,
        cs.compare,
        Comparison,
        cs.read,
        cs.read_onto,
        cs.write_labels,
        cs.write_image,
        *recipe,
    ):
        names = [name for name in inspect.signature(documented).parameters if name != "self"]
        call = (
            ""
            if documented in (cs.Segmentation, Comparison)
            else f"`{documented.__qualname__}({', '.join(names)})`\n\n"
        )
        yield f"\n### {documented.__qualname__}\n\n{call}```text\n{inspect.getdoc(documented)}\n```"


def render_page():
    return "\n".join([*iter_page_lines(), ""])


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
