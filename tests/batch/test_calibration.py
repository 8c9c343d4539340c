"""One nuclear channel for a whole batch, and results of earlier releases."""

import json
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    erase_label,
    make_test_image,
    read_image_column,
    read_report,
    read_table,
    run_batch_command,
    run_command,
    write_test_image,
)
from helpers.plates import NUCLEUS_COUNT, make_well, write_plate

import napari_classicseg as cs
from napari_classicseg.pipeline.calibration import select_sample_indices
from napari_classicseg.pipeline.frames import as_scan

pytestmark = pytest.mark.usefixtures("working_directory")
DATA_DIRECTORY = Path(__file__).parents[1] / "data"
PLATE_COMMAND = "nuclei in -o out --channels w1,w2"
NUCLEI_RECIPE = cs.Recipe([("nuclei", {})])


def make_scan(positive_count, seed=0):
    return as_scan(make_well(positive_count, seed), channel_axis=0)


def get_chosen_channels():
    return [text.split(";")[0] for text in read_image_column("chosen").values()]


def mark_as_earlier_release():
    for path in Path("out/.classicseg/records").rglob("*.json"):
        record = json.loads(path.read_bytes())
        del record["result"]["revision"]
        path.write_text(json.dumps(record | {"format": 2}))


def test_batch_uses_the_channel_that_shows_nuclei_in_every_well():
    write_plate(Path("in"), [22, 22, 22, 0, 22])
    assert run_command(PLATE_COMMAND) == 0
    assert set(read_image_column("count").values()) == {NUCLEUS_COUNT}
    assert "on channel w2" in read_report()


def test_per_image_option_estimates_the_channel_for_each_well():
    write_plate(Path("in"), [22, 0])
    assert run_command(f"{PLATE_COMMAND} --per-image") == 0
    assert get_chosen_channels() == ["channel: 0", "channel: 1"]
    assert run_command(PLATE_COMMAND) == 2


def test_later_images_and_the_saved_recipe_use_the_stored_channel():
    write_plate(Path("in"), [0])
    assert run_command(PLATE_COMMAND) == 0
    write_plate(Path("in"), [22, 22], first_well=2)
    assert run_command(PLATE_COMMAND) == 0
    assert get_chosen_channels() == ["channel: 1"] * 3
    shutil.move("out/recipe.json", "saved.json")
    shutil.rmtree("out")
    assert run_command("run saved.json in/A02_w1.tif in/A02_w2.tif -o out --channels w1,w2") == 0
    assert get_chosen_channels() == ["channel: 1"]


def test_each_kind_of_acquisition_gets_its_own_channel():
    three_channels = make_well(0)[[0, 0, 1]]
    scans = [
        make_scan(0),
        as_scan(three_channels, channel_axis=0, rgb=False),
        as_scan(make_test_image(3)),
    ]
    recipe = NUCLEI_RECIPE.calibrate(scans)
    assert [recipe.run(scan).chosen.get("channel") for scan in scans] == [1, 2, None]
    assert recipe.run(make_scan(22)).chosen["channel"] == 1
    assert recipe.run(make_scan(22), channel=0).chosen["channel"] == 0


def test_empty_well_with_debris_does_not_reject_the_nuclear_channel():
    empty_well = make_well(1)
    empty_well[1] = make_well(0, seed=1)[0]
    scans = [make_scan(22), make_scan(4), as_scan(empty_well, channel_axis=0), make_scan(22, 1)]
    assert NUCLEI_RECIPE.calibrate(scans).run(scans[0]).chosen["channel"] == 1


def test_all_frames_of_a_movie_use_one_channel():
    movie = np.array([make_well(count, seed) for seed, count in enumerate([22, 22, 0])])
    labels = NUCLEI_RECIPE.run(movie, time_axis=0, channel_axis=1).labels
    assert labels.max((1, 2)).tolist() == [NUCLEUS_COUNT] * 3


def test_sample_includes_both_ends_and_several_plate_columns():
    indices = select_sample_indices(144, 12)
    assert (indices[0], indices[-1], len(set(indices))) == (0, 143, 12)
    assert len({index % 12 for index in indices}) > 4


@pytest.mark.parametrize("second_command", [PLATE_COMMAND, "update out"])
def test_labels_that_an_earlier_release_got_wrong_are_marked_outdated(second_command):
    write_plate(Path("in"), [0, 22])
    assert run_command(f"{PLATE_COMMAND} --per-image") == 0
    for directory in ("out", "out/.classicseg"):
        NUCLEI_RECIPE.save(f"{directory}/recipe.json")
    mark_as_earlier_release()
    earlier_labels = tifffile.imread("out/A02_labels.tif")
    assert run_command(second_command) == 1
    assert read_image_column("status") == {"A01.tif": "done", "A02.tif": "outdated"}
    assert read_table().groupby("image")["status"].first().tolist() == ["done", "outdated"]
    assert np.array_equal(tifffile.imread("out/A02_labels.tif"), earlier_labels)
    Path("out/A02_labels.tif").unlink()
    assert run_command(PLATE_COMMAND) == 0
    assert read_image_column("count") == {"A01.tif": NUCLEUS_COUNT, "A02.tif": NUCLEUS_COUNT}
    assert "status" not in read_table()


def test_earlier_results_keep_their_edits_and_are_outdated_without_their_image():
    write_test_image("in/a.tif", make_test_image(3))
    write_test_image("in/b.tif", make_test_image(4))
    assert run_batch_command() == 0
    erase_label("out/a_labels.tif")
    assert run_command("update out") == 0
    mark_as_earlier_release()
    Path("in/b.tif").unlink()
    assert run_command("update out") == 0
    assert read_image_column("status") == {"a.tif": "edited", "b.tif": "outdated"}
    assert read_image_column("count") == {"a.tif": 2, "b.tif": 4}


def test_format_3_recipe_loads_with_its_calibration_and_main_step():
    path = DATA_DIRECTORY / "recipe_format_3.json"
    recipe = cs.Recipe.load(path)
    assert recipe.to_dict()["steps"][0]["calibration"] == {
        "2-D, channel 0 | channel 1": {"channel": 1}
    }
    assert recipe.main == "nuclei"
    assert recipe.run(make_scan(22)).labels.max() == NUCLEUS_COUNT


def test_results_of_format_3_are_resumed(capsys):
    shutil.copytree(DATA_DIRECTORY / "results_format_3/images", "in")
    shutil.copytree(DATA_DIRECTORY / "results_format_3/results", "out")
    for path in Path("out/.classicseg/records").rglob("*.json"):
        path.write_text(path.read_text().replace("/tmp/study", Path("gone").resolve().as_posix()))
    expected = read_table()
    assert run_command(PLATE_COMMAND) == 0
    assert capsys.readouterr().err.count("done before") == 1
    assert read_table()[expected.columns].equals(expected)


def test_scan_with_a_corrupt_chunk_does_not_stop_the_calibration():
    def fail_to_decode(block):
        raise RuntimeError("corrupt chunk")

    chunks = da.from_array(make_well(3)).map_blocks(fail_to_decode, meta=np.empty((0, 0, 0), "u2"))
    recipe = NUCLEI_RECIPE.calibrate([as_scan(chunks, channel_axis=0), make_scan(0)])
    assert recipe.run(make_scan(22)).chosen["channel"] == 1
