"""A new step name cannot collide with a column or a file. A stored one is renamed on load."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    erase_label,
    list_label_files,
    make_test_image,
    read_image_column,
    read_table,
    run_batch_command,
    run_command,
    write_test_image,
)

import napari_classicseg as cs
from napari_classicseg.batch.result_editor import EditableResult
from napari_classicseg.pipeline import step_names
from napari_classicseg.workspace.session_file import Session, load_session, save_session
from napari_classicseg.workspace.state import Annotations, WorkspaceState

pytestmark = pytest.mark.usefixtures("working_directory")
RENAMES = {
    "image": "image 2",
    "Name": "Name 2",
    "frame": "frame 2",
    "labels file": "labels file 2",
    "area (µm²)": "area (µm²) 2",
    "volume (mL)": "volume (mL) 2",
    "mean intensity (DNA)": "mean intensity (DNA) 2",
    "measurements": "measurements 2",
    "aux": "aux 2",
    "COM1.old": "COM1 old 2",
}


def create_recipe_data(name):
    """Return recipe data with objects in a step called `name`, and one dot inside each."""
    split_step = {"method": "split_objects", "settings": {"touching": False}}
    return {
        "steps": [
            {"method": "threshold", "settings": {"level": 100}},
            split_step | {"name": name},
            {"method": "threshold", "settings": {"level": 220}, "inputs": {"mask": name}},
            split_step | {"name": "dots"},
        ],
        "ratios": {"share": ["dots/area", f"{name}/area"]},
    }


def disable_collision_check(patch):
    """Disable the check for colliding names, which earlier releases did not have."""
    patch.setattr(step_names, "find_collision", lambda *_: None)


@pytest.mark.parametrize("name", [*RENAMES, "dots count", "dots label"])
def test_a_new_colliding_name_is_refused(name):
    with pytest.raises(cs.InputError, match="cannot be called"):
        cs.Recipe(**create_recipe_data(name))
    state = WorkspaceState.from_recipe(cs.Recipe(**create_recipe_data("cells")), "")
    with pytest.raises(cs.InputError, match="cannot be called"):
        state.with_renamed_step("cells", name)
    assert state.generate_step_name(name) == RENAMES.get(name, f"{name} 2")


@pytest.mark.parametrize("name", ["area", "time", "nuclei (DAPI)", "control", "cell count"])
def test_a_similar_name_is_accepted_and_overwrites_no_column(name):
    write_test_image("in/a.tif", make_test_image(2))
    assert run_batch_command(recipe=cs.Recipe(**create_recipe_data(name))) == 0
    assert read_table("dots")["area (px²)"].tolist() == [1, 1]
    assert read_table(name)["dots count"].tolist() == [1, 1]


@pytest.mark.parametrize(("axes", "unit"), [("TCYX", "um"), ("TZYX", "mm")])
def test_every_header_of_an_object_table_is_reserved(axes, unit):
    Path("in").mkdir()
    metadata = {"axes": axes, "unit": unit, "spacing": 2, "finterval": 5}
    image = np.broadcast_to(make_test_image(2), (2, 2, 40, 100))
    tifffile.imwrite("in/a.tif", image, imagej=True, resolution=(2, 2), metadata=metadata)
    assert run_batch_command("--channel 0") == 0
    assert len(read_table().columns) > 20
    assert [header for header in read_table() if not step_names.is_column_header(header)] == []


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("old_name", "new_name"), RENAMES.items())
def test_a_stored_recipe_is_renamed_with_its_references(version, old_name, new_name):
    recipe_data = create_recipe_data(old_name) | {"format": version, "main": old_name}
    Path("r.json").write_text(json.dumps(recipe_data))
    recipe = cs.Recipe.load("r.json")
    assert recipe == cs.Recipe(**create_recipe_data(new_name), main=new_name)
    (notice,) = recipe.notices
    assert f"{old_name!r} was renamed to {new_name!r}" in notice
    assert notice in recipe.run(make_test_image(2)).notices


def test_a_replacement_name_collides_with_no_other_step():
    stored_names = ["image", "image 2", "cells count", "cells"]
    assert step_names.plan_renames(stored_names) == {"image": "image 3", "cells": "cells 2"}


def test_saved_session_is_renamed_with_its_annotations_and_selection():
    with pytest.MonkeyPatch.context() as patch:
        disable_collision_check(patch)
        state = WorkspaceState.from_recipe(cs.Recipe(**create_recipe_data("image")), "a")
        state = state.with_annotations("a", "image", Annotations({"mask": make_test_image(1)}))
        save_session(Session(state, "image", ()), Path("work.classicseg"))
    session = load_session(Path("work.classicseg"))
    assert session.selected_name == "image 2"
    assert session.state.steps[2].inputs == {"mask": "image 2"}
    assert session.state.ratios == {"share": ("dots/area", "image 2/area")}
    assert np.array_equal(
        session.state.get_annotations("a", "image 2").values["mask"], make_test_image(1)
    )
    assert "'image' was renamed to 'image 2'" in session.notices[0]


@pytest.fixture
def colliding_results(working_directory):
    write_test_image("in/a.tif", make_test_image(2))
    write_test_image("in/day2/b.tif", make_test_image(3))
    with pytest.MonkeyPatch.context() as patch:
        disable_collision_check(patch)
        assert (
            run_batch_command("--export geojson", recipe=cs.Recipe(**create_recipe_data("image")))
            == 0
        )
    erase_label("out/day2/b_image_labels.tif")


@pytest.mark.parametrize("command_line", ["update out", "run r.json in -o out"])
def test_stored_results_are_renamed_and_keep_their_edits(colliding_results, capsys, command_line):
    capsys.readouterr()
    assert run_command(command_line) == 0
    assert "'image' was renamed to 'image 2'" in capsys.readouterr().err
    assert read_image_column("status") == {"a.tif": "done", "day2/b.tif": "edited"}
    assert read_image_column("image 2 count") == {"a.tif": 2, "day2/b.tif": 2}
    assert read_table("dots")["image"].tolist() == ["a.tif"] * 2 + ["day2/b.tif"] * 2
    assert read_table("dots")["image 2"].tolist() == [1, 2, 2, 3]
    assert read_table("dots")["share"].tolist() == pytest.approx([1 / 30] * 4)
    assert "a_image 2_labels.tif" in list_label_files()
    assert Path("out/a_image 2_outlines.geojson").exists()
    assert [*Path("out").rglob("*_image_*"), *Path("out").glob("image.csv")] == []
    assert run_command(command_line) == 0
    assert read_image_column("notices")["a.tif"].count("was renamed") == 1


def test_stored_results_are_renamed_without_their_inputs(colliding_results):
    Path("in/a.tif").unlink()
    assert run_command("update out") == 0
    rows = read_table("dots").query("image == 'a.tif'")
    assert rows["image 2"].tolist() == [1, 2]
    assert rows["mean intensity"].tolist() == [250, 250]


def test_stored_results_open_for_correction(colliding_results):
    result = EditableResult.load(Path("out"), "a_labels.tif")
    assert result.labels["image 2"].data.max() == 2
