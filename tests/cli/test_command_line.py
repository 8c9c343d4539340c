"""The `classicseg` command, run on files in a temporary directory."""

import shutil
import subprocess
import sys
from types import SimpleNamespace
from typing import Annotated, Any

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers.phantoms import BALL, DISC, DISC_MASK
from PIL import Image as PillowImage

import napari_classicseg as cs
from napari_classicseg.cli.main import main
from napari_classicseg.core.method import method
from napari_classicseg.core.result import segmentation
from napari_classicseg.core.settings import PixelArray, Role
from napari_classicseg.methods import catalog
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    """Change into a temporary directory, and return its empty subdirectory `in`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def run_cli(*arguments):
    """Run the command with the output directory `out`, and return its exit status."""
    return main([*map(str, arguments), "-o", "out"])


def list_label_outputs(input_directory):
    return sorted(path.name for path in (input_directory.parent / "out").glob("[!.]*_labels*"))


@pytest.mark.parametrize("name", [*FAMILY_BY_METHOD, "run", "update", "gui", "demo"])
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"classicseg {name}" in capsys.readouterr().out


def test_every_image_of_a_directory_gets_its_own_result(input_directory):
    for name in ("SCAN.TIF", "a.tif", "Zoë's <b>day 1.tif", "=cmd.tif", ".hidden.tif"):
        tifffile.imwrite(input_directory / name, DISC)
    PillowImage.fromarray(DISC.T).save(input_directory / "a.png")
    nibabel.save(nibabel.Nifti1Image(BALL, np.diag([-2, 2, 2, 1])), input_directory / "head.nii.gz")
    with tifffile.TiffWriter(input_directory / "two.ome.tif") as file:
        file.write(DISC)
        file.write(BALL, metadata={"axes": "ZYX"})
    (input_directory / "notes.txt").write_text("no image")
    assert run_cli("auto_threshold", input_directory) == 0
    assert list_label_outputs(input_directory) == [
        "=cmd_labels.tif", "SCAN_labels.tif", "Zoë's <b>day 1_labels.tif", "a_labels.tif",
        "a_png_labels.tif", "head_labels.nii.gz", "two_labels.ome.tif", "two_s2_labels.ome.tif",
    ]  # fmt: skip
    assert (tifffile.imread("out/a_labels.tif") == DISC_MASK).all()
    assert (tifffile.imread("out/a_png_labels.tif") == DISC_MASK.T).all()
    table = pd.read_csv("out/measurements.csv").set_index("image")
    assert table["area (px²)"]["'=cmd.tif"] == DISC_MASK.sum()
    assert table["volume (mm³)"]["head.nii.gz"] == 8 * table["pixels"]["head.nii.gz"]
    report = (input_directory.parent / "out/report.html").read_text("utf-8")
    assert "&lt;b&gt;day 1" in report
    assert "<b>day" not in report
    assert "3-D, 2 x 2 x 2 mm" in report


def test_a_damaged_file_is_reported_and_the_others_finish(input_directory, capsys):
    tifffile.imwrite(input_directory / "good.tif", DISC)
    (input_directory / "cut.tif").write_bytes((input_directory / "good.tif").read_bytes()[:900])
    assert run_cli("auto_threshold", input_directory) == 1
    assert list_label_outputs(input_directory) == ["good_labels.tif"]
    assert "cut.tif: FAILED" in capsys.readouterr().err
    assert "cut.tif" in (input_directory.parent / "out/report.html").read_text("utf-8")


def test_options_give_seeds_masks_channels_and_spacing(input_directory):
    tifffile.imwrite(
        input_directory / "a.tif", np.array([DISC * 0, DISC]), photometric="minisblack"
    )
    PillowImage.fromarray(np.tile(np.arange(64) < 40, (48, 1))).save("mask.png")
    options = "--axes cyx --channel 1 --spacing 2,2 --unit um --mask mask.png --max-distance 100"
    assert run_cli("grow_region", input_directory, "--point", "4:24,32", *options.split()) == 0
    scan = cs.read("out/a_labels.tif")
    assert (scan.data == 4 * DISC_MASK * (np.arange(64) < 40)).all()
    assert (scan.spacing, scan.unit) == ((2, 2), "µm")


def test_a_run_resumes_and_overwrites_only_when_asked(input_directory, capsys):
    tifffile.imwrite(input_directory / "a.tif", DISC)
    assert run_cli("auto_threshold", input_directory) == 0
    tifffile.imwrite(input_directory / "b.tif", DISC)
    assert run_cli("run", "out/recipe.json", input_directory) == 0
    assert capsys.readouterr().err.count("done before") == 1
    assert len(pd.read_csv("out/measurements.csv")) == 2
    tifffile.imwrite("out/a_labels.tif", DISC)  # The user has edited it.
    assert run_cli("auto_threshold", input_directory) == 0
    assert run_cli("kmeans", input_directory) == 2
    assert (tifffile.imread("out/a_labels.tif") == DISC).all()
    assert run_cli("kmeans", input_directory, "--overwrite") == 0
    assert tifffile.imread("out/a_labels.tif").max() == 3


def test_a_batch_killed_while_writing_resumes(input_directory):
    for name in "abc":
        tifffile.imwrite(input_directory / f"{name}.tif", DISC)
    code = """
import os, sys, tifffile
from napari_classicseg.cli.main import main

def write_truncated_and_exit(path, *arguments, write=tifffile.imwrite, **options):
    write(path, *arguments, **options)
    if "b_labels" in path.name:
        os.truncate(path, 100)
        os._exit(9 + ("qtpy" in sys.modules))

tifffile.imwrite = write_truncated_and_exit
main(["auto_threshold", "in", "-o", "out"])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 9
    assert list_label_outputs(input_directory) == ["a_labels.tif"]
    assert run_cli("auto_threshold", input_directory) == 0
    assert all((tifffile.imread(f"out/{name}_labels.tif") == DISC_MASK).all() for name in "abc")
    assert len(pd.read_csv("out/measurements.csv")) == 3
    assert not list((input_directory.parent / "out").glob(".partial*"))


def test_demo_runs_without_a_display(input_directory):
    assert run_cli("demo") == 0
    assert {"CSF", "Gray matter", "White matter"} <= set(pd.read_csv("out/volumes.csv")["name"])
    assert np.asarray(PillowImage.open("out/brain.png")).any()


def test_equal_file_names_and_series_get_distinct_outputs_and_companions(input_directory):
    for day, image in (("day1", DISC), ("day2", DISC[:, ::-1][:, 9:])):
        (input_directory / day).mkdir()
        tifffile.imwrite(input_directory / day / "a.tif", image)
    with tifffile.TiffWriter(input_directory / "two.ome.tif") as file:
        file.write(DISC)
        file.write(np.roll(DISC, 9, 0))
    assert run_cli("auto_threshold", input_directory) == 0
    (input_directory / "day0").mkdir()
    tifffile.imwrite(input_directory / "day0/a.tif", DISC.T)
    assert run_cli("auto_threshold", input_directory) == 0
    table = pd.read_csv("out/measurements.csv").set_index("image")["labels file"]
    assert len(table) == 5
    assert (table["day1/a.tif"], table["day0/a.tif"]) == ("day1/a_labels.tif", "day0/a_labels.tif")
    assert main(["clean_labels", "in", "--labels", "out", "-o", "clean"]) == 0
    cleaned_files = pd.read_csv("clean/measurements.csv").set_index("image")["labels file"]
    for image, name in cleaned_files.items():
        assert (tifffile.imread(f"clean/{name}") == tifffile.imread(f"out/{table[image]}")).all()


def test_a_copy_of_the_results_resumes(input_directory):
    tifffile.imwrite(input_directory / "a.tif", DISC)
    assert main(["auto_threshold", "in", "-o", "first", "--channel", "3"]) == 1
    assert main(["auto_threshold", "in", "-o", "first"]) == 0
    shutil.copytree("first", "out", copy_function=shutil.copyfile)
    assert run_cli("auto_threshold", input_directory) == 0
    assert len(pd.read_csv("out/measurements.csv")) == 1


def test_lengths_keep_their_unit_in_the_saved_recipe(input_directory):
    tifffile.imwrite(input_directory / "a.tif", DISC)
    assert (
        run_cli(
            "auto_threshold", input_directory, "--spacing", "0.1", "--unit", "um", "--blur", "0.5"
        )
        == 0
    )
    assert main(["run", "out/recipe.json", "in", "-o", "uncalibrated"]) == 1
    assert main(["auto_threshold", "in", "-o", "unnamed", "--spacing", "0.1"]) == 0
    assert "area (unit²)" in pd.read_csv("unnamed/measurements.csv")


def test_help_imports_no_heavy_library():
    code = "import sys; from napari_classicseg.cli.main import main; main([]); "
    code += "sys.exit(len({'numpy', 'numba', 'pandas', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_plugin_method_gets_options_from_the_roles_of_its_settings(
    input_directory, monkeypatch, capsys
):
    received_settings = {}

    @method("Foreign", "mask")
    def foreign(
        image,
        *,
        prior: PixelArray,
        anchors: Annotated[Any, Role.COORDINATES] = None,
        limits: Annotated[Any, Role.RANGES] = None,
        guide: Annotated[Any, Role.CHANNEL] = None,
    ):
        received_settings.update(anchors=anchors, limits=limits, guide=guide)
        return segmentation(image, image.to_internal_shape(prior, "prior") > 0, "mask")

    entry_point = SimpleNamespace(load=lambda: foreign)
    entry_points = type("Installed", (dict,), {"names": {"foreign"}})(foreign=entry_point)
    monkeypatch.setattr(catalog, "_get_plugin_entry_points", lambda: entry_points)
    main([])
    assert "of other packages: foreign" in capsys.readouterr().out
    tifffile.imwrite(input_directory / "a.tif", DISC)
    tifffile.imwrite("prior.tif", DISC_MASK.astype(np.uint8))
    options = "--prior prior.tif --anchor 2:1,2 --anchor 2:3,4 --limit area=:9 --guide dab"
    assert run_cli("foreign", input_directory, *options.split()) == 0
    assert received_settings == {
        "anchors": {"2": [[1, 2], [3, 4]]},
        "limits": {"area": [None, 9]},
        "guide": "dab",
    }
    assert (tifffile.imread("out/a_labels.tif") == DISC_MASK).all()


def test_a_box_is_given_as_its_corners(input_directory):
    tifffile.imwrite(input_directory / "a.tif", DISC)
    assert run_cli("graph_cut", input_directory, "--box", "8,16,40,48") == 0
    expected = cs.graph_cut(DISC, box=[(8, 16), (40, 48)]).labels
    assert (tifffile.imread("out/a_labels.tif") == expected).all()


def test_a_channel_is_chosen_by_its_name(input_directory):
    metadata = {"axes": "CYX", "Channel": {"Name": ["GFP", "DAPI"]}}
    tifffile.imwrite(input_directory / "a.ome.tif", np.array([DISC * 0, DISC]), metadata=metadata)
    assert run_cli("auto_threshold", input_directory, "--channel", "DAPI") == 0
    assert (tifffile.imread("out/a_labels.ome.tif") == DISC_MASK).all()
    steps = [{"method": "auto_threshold", "channel": channel} for channel in (0, 1)]
    cs.Recipe(steps).save("r.json")
    assert run_cli("run", "r.json", input_directory, "--channel", "1", "--overwrite") == 2
