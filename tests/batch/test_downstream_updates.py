"""In a batch, manual edits of a label file propagate to the downstream steps."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    erase_label,
    make_test_image,
    read_image_column,
    read_table,
    run_batch_command,
    run_command,
    write_test_image,
)

import napari_classicseg as cs
from napari_classicseg.batch import executor, label_files

pytestmark = pytest.mark.usefixtures("working_directory")
CHAINED_RECIPE = cs.Recipe(
    [
        {"method": "threshold", "settings": {"level": 220}},
        {"name": "dots", "method": "split_objects", "settings": {"touching": False}},
        {"method": "grow_labels", "settings": {"distance": 1}},
        {"name": "halos", "method": "grow_labels", "settings": {"distance": 1}},
        {"name": "all", "method": "threshold", "settings": {"level": 100}},
        {"name": "cores", "method": "clean_labels", "inputs": {"labels": "halos", "mask": "all"}},
    ]
)


def read_label_values(step):
    """Return the nonzero values in the label file of `step`."""
    return np.unique(tifffile.imread(f"out/a_{step}_labels.tif"))[1:].tolist()


@pytest.fixture
def completed_batch():
    write_test_image("in/a.tif", make_test_image(4))
    assert run_batch_command("--export geojson", recipe=CHAINED_RECIPE) == 0


def test_downstream_steps_update_after_each_edit_and_after_its_deletion(completed_batch):
    unrelated_mtime = Path("out/a_all_labels.tif").stat().st_mtime_ns
    for label, expected_labels in ((1, [2, 3, 4]), (3, [2, 4])):
        erase_label("out/a_dots_labels.tif", label)
        assert run_command("update out") == 0
        assert (
            read_label_values("halos") == read_table("halos")["label"].tolist() == expected_labels
        )
        assert len(read_label_values("cores")) == len(read_table()) == len(expected_labels)
        assert Path("out/a_halos_outlines.geojson").read_text().count("Polygon") == len(
            expected_labels
        )
    assert Path("out/a_all_labels.tif").stat().st_mtime_ns == unrelated_mtime
    Path("out/a_dots_labels.tif").unlink()
    assert run_batch_command(recipe=CHAINED_RECIPE) == 0
    assert read_label_values("halos") == [1, 2, 3, 4]
    assert read_image_column("status") == {"a.tif": "done"}


def test_edited_downstream_step_is_not_recomputed(completed_batch):
    erase_label("out/a_halos_labels.tif", 4)
    assert run_command("update out") == 0
    erase_label("out/a_dots_labels.tif", 1)
    assert run_command("update out") == 0
    assert (read_label_values("dots"), read_label_values("halos"), len(read_table())) == (
        [2, 3, 4],
        [1, 2, 3],
        3,
    )


def run_until_labels_are_written():
    """Run the batch, and abort it between writing the label files and saving the record."""

    def raise_system_exit(*_):
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "write_exports", raise_system_exit)
        with pytest.raises(SystemExit):
            run_batch_command(recipe=CHAINED_RECIPE)


@pytest.mark.parametrize("is_record_damaged", [False, True])
def test_labels_recomputed_before_a_kill_are_not_treated_as_edited(
    completed_batch, is_record_damaged
):
    erase_label("out/a_dots_labels.tif", 1)
    if is_record_damaged:
        Path("out/.classicseg/records/a_labels.tif.json").write_text("{")
    run_until_labels_are_written()
    assert run_command("update out") == 0
    assert read_table("halos")["label"].tolist() == [2, 3, 4]
    erase_label("out/a_dots_labels.tif", 2)
    assert run_command("update out") == 0
    assert read_label_values("halos") == [3, 4]


def test_deleted_edit_that_is_rewritten_before_a_kill_is_not_treated_as_edited(completed_batch):
    erase_label("out/a_dots_labels.tif", 1)
    assert run_command("update out") == 0
    Path("out/a_dots_labels.tif").unlink()
    run_until_labels_are_written()
    assert run_command("update out") == 0
    assert read_image_column("status") == {"a.tif": "done"}
    assert read_table("halos")["label"].tolist() == [1, 2, 3, 4]


def test_stale_file_that_is_edited_while_the_recipe_runs_is_kept(completed_batch, monkeypatch):
    run_recipe = label_files.run_recipe

    def edit_and_run_recipe(*arguments, **keywords):
        monkeypatch.setattr(label_files, "run_recipe", run_recipe)
        erase_label("out/a_halos_labels.tif", 4)
        return run_recipe(*arguments, **keywords)

    erase_label("out/a_dots_labels.tif", 1)
    monkeypatch.setattr(label_files, "run_recipe", edit_and_run_recipe)
    assert run_command("update out") == 0
    assert read_label_values("halos") == read_table("halos")["label"].tolist() == [1, 2, 3]
    assert len(read_table()) == 3


def test_edit_propagates_once_the_missing_image_is_restored(completed_batch):
    Path("in").rename("away")
    erase_label("out/a_dots_labels.tif", 1)
    run_command("update out")
    assert read_label_values("halos") == [1, 2, 3, 4]
    assert read_image_column("check") == {"a.tif": True}
    Path("away").rename("in")
    assert run_command("update out") == 0
    assert read_label_values("halos") == [2, 3, 4]


def test_edit_propagates_when_the_record_is_damaged(completed_batch):
    erase_label("out/a_dots_labels.tif", 1)
    Path("out/.classicseg/records/a_labels.tif.json").write_text("{")
    assert run_batch_command(recipe=CHAINED_RECIPE) == 0
    assert read_label_values("halos") == [2, 3, 4]


def test_edit_propagates_only_to_the_edited_frame():
    Path("in").mkdir()
    tifffile.imwrite(
        "in/a.tif", np.array([make_test_image(3)] * 2), imagej=True, metadata={"axes": "TYX"}
    )
    assert run_batch_command(recipe=CHAINED_RECIPE) == 0
    dots = tifffile.imread("out/a_dots_labels.tif")
    dots[1][dots[1] == 2] = 0
    cs.write_labels("out/a_dots_labels.tif", dots, cs.read("in/a.tif"), overwrite=True)
    assert run_command("update out") == 0
    assert read_table("halos").groupby("frame")["label"].agg(list).tolist() == [[1, 2, 3], [1, 3]]
