"""The tables match the label files, whatever changes between two runs."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    NESTED_RECIPE,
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
from napari_classicseg.batch.results_directory import ResultsDirectory

pytestmark = pytest.mark.usefixtures("working_directory")
DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture
def initial_csv(working_directory):
    """Run a batch of three images, and return the content of its measurements.csv."""
    for name, count in (("a", 2), ("b", 3), ("sub/c", 4)):
        write_test_image(f"in/{name}.tif", make_test_image(count))
    assert run_batch_command() == 0
    return Path("out/measurements.csv").read_bytes()


def list_backup_names():
    return sorted(path.name for path in Path("out/.classicseg/replaced").rglob("*.*f"))


@pytest.mark.parametrize("original", ["kept", "deleted"])
def test_copied_and_touched_inputs_are_not_recomputed(initial_csv, original, capsys):
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    if original == "deleted":
        shutil.rmtree("in")
    os.utime("copy/a.tif", (0, 0))
    capsys.readouterr()
    assert run_batch_command(inputs="copy") == 0
    assert capsys.readouterr().err.count("done before") == 3
    assert Path("out/measurements.csv").read_bytes() == initial_csv


def test_refused_rerun_leaves_the_measurements_unchanged(initial_csv):
    assert run_command("kmeans in -o out") == 2
    write_test_image("in/a.tif", make_test_image(9))
    assert run_batch_command() == 1
    assert read_image_column("status") == {
        "a.tif": "outdated",
        "b.tif": "done",
        "sub/c.tif": "done",
    }
    assert run_batch_command("--spacing 2") == 1
    assert Path("out/measurements.csv").read_bytes() == initial_csv
    Path("out/a_labels.tif").unlink()
    assert run_batch_command() == 0
    assert read_image_column("count") == {"a.tif": 9, "b.tif": 3, "sub/c.tif": 4}


@pytest.mark.parametrize("rerun", [run_batch_command, lambda: run_command("update out")])
def test_corrected_labels_are_measured_again(initial_csv, rerun):
    erase_label("out/b_labels.tif")
    for _ in range(2):
        assert rerun() == 0
        assert read_image_column("status")["b.tif"] == "edited"
        assert read_table().query("image == 'b.tif'")["label"].tolist() == [2, 3]


def test_corrected_labels_are_measured_without_their_image(initial_csv):
    Path("in/b.tif").rename("away.tif")
    erase_label("out/b_labels.tif")
    assert run_batch_command() == 0
    assert read_image_column("status")["b.tif"] == "input missing"
    assert read_image_column("count")["b.tif"] == 2
    Path("away.tif").rename("in/b.tif")
    assert run_batch_command() == 0
    assert read_table().query("image == 'b.tif'")["max intensity"].tolist() == [250, 250]


def test_overwrite_backs_up_only_edited_labels(initial_csv):
    erase_label("out/b_labels.tif")
    assert run_batch_command("--overwrite") == 0
    assert read_image_column("count")["b.tif"] == 3
    assert list_backup_names() == ["b_labels.tif"]


def test_edit_of_one_step_updates_the_related_tables():
    write_test_image("in/a.tif", make_test_image(3))
    assert run_batch_command(recipe=NESTED_RECIPE) == 0
    erase_label("out/a_labels.tif", 2)
    erase_label("out/a_cells_labels.tif", 3)
    assert run_command("update out") == 0
    assert read_table("cells")["dots count"].tolist() == [1, 0]
    assert read_table("dots")["cells"].tolist() == read_table()["cells"].tolist() == [1, 0]
    assert (tifffile.imread("out/a_dots_labels.tif") == tifffile.imread("out/a_labels.tif")).all()


def test_method_specific_columns_are_updated_after_an_edit():
    image = np.random.default_rng(0).normal(20, 1, (60, 120)).astype(np.float32)
    image[29:32, 10:110] += 100
    write_test_image("in/a.tif", image)
    assert run_command("filaments in -o out") == 0
    assert read_table()["length (px)"][0] == pytest.approx(100, abs=6)
    labels = tifffile.imread("out/a_labels.tif")
    labels[:, 60:] = 0
    tifffile.imwrite("out/a_labels.tif", labels)
    assert run_command("update out") == 0
    assert read_table()["length (px)"][0] == pytest.approx(50, abs=6)


def test_an_edited_table_is_not_lost(initial_csv, capsys):
    edited_csv = initial_csv + b"my note\n"
    Path("out/measurements.csv").write_bytes(edited_csv)
    assert run_batch_command() == run_command("update out") == 2
    assert "measurements.csv was edited" in capsys.readouterr().err
    assert Path("out/measurements.csv").read_bytes() == edited_csv
    assert run_batch_command("--overwrite") == 0
    assert Path("out/measurements.csv").read_bytes() == initial_csv


@pytest.mark.parametrize("name", ["images.csv", "report.html", "a_labels.tif"])
def test_foreign_file_is_not_replaced(name):
    write_test_image("in/a.tif", make_test_image(1))
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert run_batch_command() == run_batch_command() != 0
    assert Path("out", name).read_text() == "mine"


def test_renamed_input_keeps_its_corrections(initial_csv):
    erase_label("out/a_labels.tif")
    Path("in/a.tif").rename("in/sub/z.tif")
    assert run_batch_command() == 0
    assert read_image_column("count") == {"b.tif": 3, "sub/c.tif": 4, "sub/z.tif": 1}
    assert list_label_files() == ["b_labels.tif", "sub/c_labels.tif", "sub/z_labels.tif"]


def test_overwriting_leaves_no_stale_rows(initial_csv):
    Path("in/a.tif").rename("in/z.tif")
    Path("in/b.tif").unlink()
    assert run_batch_command("--overwrite") == 0
    assert set(read_table()["image"]) == set(read_image_column("count")) == {"sub/c.tif", "z.tif"}
    assert list_label_files() == ["sub/c_labels.tif", "z_labels.tif"]


def test_overwriting_one_file_keeps_the_others(initial_csv):
    assert run_batch_command("--overwrite", "in/a.tif") == 0
    assert Path("out/measurements.csv").read_bytes() == initial_csv
    assert run_batch_command("--overwrite", "in/sub/c.tif") == 0
    assert Path("out/measurements.csv").read_bytes() == initial_csv


def test_removed_series_is_marked_outdated(initial_csv):
    for counts in ((1, 2), (1,)):
        with tifffile.TiffWriter("in/two.ome.tif") as file:
            for count in counts:
                file.write(make_test_image(count))
        assert run_batch_command() == (len(counts) == 1)
    assert read_image_column("status")["two.ome.tif, series 2"] == "outdated"


def test_subjects_can_be_run_one_by_one():
    for count in (1, 2):
        write_test_image(f"in/sub-0{count}/T1.tif", make_test_image(count))
        assert run_batch_command(inputs=f"in/sub-0{count}/T1.tif") == 0
    assert read_image_column("count") == {"T1.tif": 1, "sub-02/T1.tif": 2}
    assert run_batch_command() == 0
    assert read_image_column("count") == {"sub-01/T1.tif": 1, "sub-02/T1.tif": 2}
    assert list_label_files() == ["sub-01/T1_labels.tif", "sub-02/T1_labels.tif"]


def test_one_identical_file_does_not_make_a_directory_a_copy():
    for day in (1, 2):
        for name, image in (
            ("blank", make_test_image(0)),
            ("a", make_test_image(day)),
            ("b", make_test_image(5 + day)),
        ):
            write_test_image(f"day{day}/{name}.tif", image)
        assert run_batch_command(inputs=f"day{day}") == 0
    assert sorted(read_image_column("count").values()) == [0, 0, 1, 2, 6, 7]


@pytest.mark.parametrize(
    "corrupt_content", [b"", b'{"format": 2, "inp', b"[]", b'{"format": 2}', b"\xff"]
)
def test_an_image_with_a_damaged_record_is_redone(initial_csv, corrupt_content):
    erase_label("out/b_labels.tif")
    for name in "ab":
        Path(f"out/.classicseg/records/{name}_labels.tif.json").write_bytes(corrupt_content)
    for path in Path("out/.classicseg/tables").iterdir():
        path.write_bytes(corrupt_content)
    assert run_batch_command() == 0
    assert read_image_column("status") == {"a.tif": "done", "b.tif": "edited", "sub/c.tif": "done"}
    assert read_image_column("count") == {"a.tif": 2, "b.tif": 2, "sub/c.tif": 4}


def test_records_of_a_later_format_are_refused(initial_csv, capsys):
    Path("out/.classicseg/records/a_labels.tif.json").write_text('{"format": 4}')
    assert run_batch_command("--overwrite") == 2
    assert "format 4" in capsys.readouterr().err


def test_concurrent_run_in_the_same_directory_is_refused(initial_csv, capsys):
    with ResultsDirectory(Path("out")).lock():
        assert run_batch_command() == 2
    assert "Another run" in capsys.readouterr().err
    assert run_batch_command() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow only Unicode names.")
def test_latin_1_file_name_is_escaped_and_resumed(capsys):
    write_test_image(os.fsdecode(b"in/caf\xe9.tif"), make_test_image(2))
    assert run_batch_command("--name-pattern {word}") == run_batch_command() == 0
    assert "done before" in capsys.readouterr().err
    assert read_table()[["image", "word"]].values.tolist() == [[r"caf\xe9.tif", r"caf\xe9"]] * 2


def test_a_new_ratio_keeps_the_corrections():
    write_test_image("in/a.tif", make_test_image(2))
    assert run_batch_command(recipe=NESTED_RECIPE) == 0
    erase_label("out/a_cells_labels.tif")
    recipe_with_ratio = cs.Recipe(
        NESTED_RECIPE.steps, ratios={"share": ("dots/area", "cells/area")}
    )
    assert run_batch_command(recipe=recipe_with_ratio) == 0
    assert read_table("cells")["share"].tolist() == pytest.approx([1 / 30])


def test_batch_outputs_in_the_input_directory_are_ignored():
    write_test_image("in/a.tif", make_test_image(2))
    for output in ("in", "in", "in/first", "in/second"):
        assert run_command(f"auto_threshold in -o {output} --export maps") == 0
    assert list_label_files("in/second") == ["a_labels.tif"]


def test_a_run_cannot_overwrite_its_own_masks(initial_csv):
    assert run_batch_command("--mask out --overwrite") == 2
    assert len(list_label_files()) == 3


def test_format_2_results_are_resumed(capsys):
    shutil.copytree(DATA_DIRECTORY / "results_format_2/images", "in")
    shutil.copytree(DATA_DIRECTORY / "results_format_2/results", "out")
    for path in Path("out/.classicseg/records").rglob("*.json"):
        path.write_text(path.read_text().replace("/tmp/study", Path("gone").resolve().as_posix()))
    initial_table = read_table("cells")
    assert run_command("run out/recipe.json in -o out") == 0
    assert read_image_column("status") == {"day1/a.tif": "done", "day2/a.tif": "edited"}
    assert read_table("cells")[initial_table.columns].equals(initial_table)
    assert run_command("run out/recipe.json in -o out") == 0
    assert capsys.readouterr().err.count("done before") == 2


def copy_format_1_results():
    """Copy images and results of release 0.1 from another path, and return their table."""
    shutil.copytree(DATA_DIRECTORY / "results_format_1/images", "in")
    shutil.copytree(DATA_DIRECTORY / "results_format_1/results", "out")
    for path in Path("out/.classicseg").iterdir():
        record = json.loads(path.read_bytes())
        record["source"] = record["source"].replace("/tmp/study", str(Path("gone").resolve()))
        path.write_text(json.dumps(record))
    return read_table()


def test_format_1_results_are_resumed():
    initial_table = copy_format_1_results()
    erase_label("out/day2_a_labels.tif")
    files = {name: Path("out", name).read_bytes() for name in list_label_files()}
    write_test_image("in/day3/a.tif", make_test_image(1), 0.5)
    assert run_command("run out/recipe.json in -o out --dry-run") == 0
    assert read_table().equals(initial_table)
    assert run_command("run out/recipe.json in -o out") == 0
    assert all(Path("out", name).read_bytes() == files[name] for name in files)
    assert read_image_column("status") == {
        "day1/a.tif": "done", "day2/a.tif": "edited", "day3/a.tif": "done",
        "two.ome.tif, series 1": "done", "two.ome.tif, series 2": "done",
    }  # fmt: skip
    expected = initial_table.query("image != 'day2/a.tif' or label != 1").reset_index(drop=True)
    final_table = read_table().query("image != 'day3/a.tif'").reset_index(drop=True)
    for column in ("image", "labels file", "label", "area (µm²)", "area (px²)", "mean intensity"):
        assert final_table[column].equals(expected[column]), column
    assert next(Path("out/.classicseg/replaced").rglob("measurements.csv")).is_file()


def test_format_1_results_keep_their_rows_without_their_images():
    initial_table = copy_format_1_results()
    assert run_command("update out") == 0
    assert read_table()[initial_table.columns].equals(initial_table)
    assert list(read_image_column("count").values()) == [2, 3, 1, 4]
    assert len(list(Path("out/report_files").glob("*.jpg"))) == 4


def test_format_1_records_are_read_without_writing_and_migrated_on_locking():
    copy_format_1_results()
    directory = ResultsDirectory(Path("out").resolve())
    initial_paths = set(directory.path.rglob("*"))
    expected = {record.output: record for record in directory.load_records().records}
    assert len(expected) == 4
    assert set(directory.path.rglob("*")) == initial_paths
    with directory.lock():
        assert {output: directory.load_record(output) for output in expected} == expected
    assert not list(directory.state_directory.glob("*_labels.*"))
