"""The manual's examples run, and its generated parts are current."""

import json
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import pytest

import napari_classicseg as cs
from napari_classicseg.cli.main import main
from napari_classicseg.core.scan import Scan
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD
from napari_classicseg.samples import images

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```(python|sh|json)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    stack, brain = images.generate_touching_nuclei()[0], images.load_brain()
    for name in ("stack.tif", "images/a.tif"):
        cs.write_labels(name, stack.data, stack)
    small = Scan(brain.data[::3, ::3, ::3], "xyz", brain.affine * [3, 3, 3, 1], "mm")
    cs.write_labels("t1.nii.gz", small.data, small)
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(textwrap.dedent(code), {"__name__": "example"})
        elif language == "json":
            assert cs.Recipe.from_dict(json.loads(code)).run(stack).labels.any()
        for line in re.findall(r"^classicseg (.*)", code, re.MULTILINE):
            assert main(shlex.split(line)) == 0


def test_the_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/reference.py")
    assert script["PAGE"].read_text("utf-8") == script["render_page"](), "Run scripts/reference.py."


def test_every_method_has_a_picture_and_advice():
    advice = (ROOT / "docs/methods.md").read_text("utf-8")
    assert sorted(re.findall(r"images/(\w+)\.jpg", advice)) == sorted(FAMILY_BY_METHOD)
