"""Input selection, channel joining, name patterns, units and exports of a batch."""

import json
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    NESTED_RECIPE,
    OBJECTS_RECIPE,
    erase_label,
    list_label_files,
    make_test_image,
    read_image_column,
    read_table,
    run_batch_command,
    run_command,
    write_test_image,
)
from helpers.phantoms import BALL

import napari_classicseg as cs
from napari_classicseg.batch.name_patterns import ChannelTokens, NamePattern
from napari_classicseg.core.errors import InputError
from napari_classicseg.core.scan import Scan

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(("option", "header", "area"), [("", "nm", 3e5), ("--unit um", "µm", 0.3)])
def test_units_are_converted_into_one_column(option, header, area):
    write_test_image("in/a.tif", make_test_image(1), 100, "nm")
    write_test_image("in/b.tif", make_test_image(1), 100, "nm")
    write_test_image("in/c.tif", make_test_image(1), 0.1, "um")
    assert run_batch_command(option) == 0
    assert read_table().filter(like="area").columns.tolist() == [f"area ({header}²)"]
    assert read_table()[f"area ({header}²)"].tolist() == pytest.approx([area] * 3)
    assert read_table("images")[f"total area ({header}²)"].tolist() == pytest.approx([area] * 3)


def test_uncalibrated_image_among_calibrated_ones_gets_a_warning():
    write_test_image("in/a.tif", make_test_image(1), 0.5)
    write_test_image("in/b.tif", make_test_image(1))
    for options in ("", "--unit um --overwrite"):
        assert run_batch_command(options) == 0
        assert read_image_column("check") == {"a.tif": False, "b.tif": True}


def test_unitless_length_setting_gets_a_warning_if_image_units_differ():
    for name, pixel_size, unit in (("a", 0.1, "um"), ("b", 0.1, "um"), ("c", 100, "nm")):
        write_test_image(f"in/{name}.tif", make_test_image(4), pixel_size, unit)
    assert run_command("auto_threshold in -o out --blur 0.05") == 0
    assert "taken in nm here" in read_image_column("notices")["c.tif"]
    assert run_command("auto_threshold in -o out --blur 0.05 --unit um --overwrite") == 0
    assert not read_table("images")["check"].any()


def test_every_input_and_frame_has_a_row(capsys):
    write_test_image("in/blank.tif", make_test_image(0))
    frames = np.array([make_test_image(2), make_test_image(0), make_test_image(3)])
    tifffile.imwrite("in/movie.tif", frames, imagej=True, metadata={"axes": "TYX"})
    Path("in/slide.vsi").write_bytes(b"II*")
    Path("in/cut.tif").write_bytes(b"II*")
    assert run_batch_command() == 1
    assert read_table("images")[["image", "status", "count"]].fillna(-1).values.tolist() == [
        ["blank.tif", "done", 0], ["cut.tif", "failed", -1], ["movie.tif", "done", 2],
        ["movie.tif", "done", 0], ["movie.tif", "done", 3], ["slide.vsi", "skipped", -1],
    ]  # fmt: skip
    assert "2 segmented, 1 failed, 1 skipped" in capsys.readouterr().out


def test_each_named_step_has_its_labels_and_its_table():
    write_test_image("in/a.tif", make_test_image(3))
    write_test_image("in/a_cells.tif", make_test_image(1))
    assert run_batch_command(recipe=NESTED_RECIPE) == 0
    assert len(list_label_files()) == 6
    assert read_table("cells")["dots count"].tolist() == [1] * 4
    assert read_table("dots")["cells"].tolist() == [1, 2, 3, 1]
    assert read_image_column("cells total area (px²)") == {"a.tif": 90, "a_cells.tif": 30}
    assert run_batch_command("--overwrite") == 0
    assert not Path("out/cells.csv").exists()


def test_steps_downstream_of_tracking_are_marked_tracked():
    Path("in").mkdir()
    frames = np.array([make_test_image(2), make_test_image(3)])
    tifffile.imwrite("in/a.tif", frames, imagej=True, metadata={"axes": "TYX"})
    steps = [
        OBJECTS_RECIPE.steps[0],
        {"name": "found", "method": "split_objects", "settings": {"touching": False}},
        {"name": "tracks", "method": "track_objects"},
        {"name": "wide", "method": "grow_labels", "inputs": {"labels": "tracks"}},
    ]
    steps[-1]["settings"] = {"distance": 1}
    assert run_batch_command(recipe=cs.Recipe(steps)) == 0
    tracked = {name: set(read_table(name)["tracked"]) for name in ("found", "tracks", "wide")}
    assert tracked == {"found": {False}, "tracks": {True}, "wide": {True}}
    assert run_command("select_objects in --labels out -o kept --range area=100:") == 0
    assert not tifffile.imread("kept/a_labels.tif").any()


def test_bids_tree_gives_one_row_per_subject():
    def write_bids_image(name, array):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(array, np.diag([2, 2, 2, 1])), f"in/{name}.nii.gz")
        Path(f"in/{name}.json").write_text("{}")

    for subject, thickness in (("01", 4), ("02", 6)):
        head = np.zeros((12, 10, 10), np.int16)
        head[:thickness] = 100
        head[8:] = 200 * (subject == "01")
        for name in ("anat/sub-{}_T1w", "anat/sub-{}_T2w"):
            write_bids_image(f"sub-{subject}/{name.format(subject)}", head)
        write_bids_image(
            f"sub-{subject}/func/sub-{subject}_task-rest_bold", np.stack([head] * 3, -1)
        )
        write_bids_image(
            f"derivatives/prep/sub-{subject}/anat/sub-{subject}_desc-preproc_T1w", head
        )
    Path("in/dataset_description.json").write_text("{}")
    Path("in/participants.tsv").write_text("participant_id")
    classes = {"1": "Gray", "2": "White"}
    step = {"method": "threshold", "settings": {"level": [50, 150]}, "classes": classes}
    step["relabel"] = {"1": 0, "2": 1, "3": 2}
    options = "--include '*_T1w.*' --name-pattern 'sub-{subject}_*'"
    assert run_batch_command(options, recipe=cs.Recipe([step])) == 0
    columns = ["subject", "Gray volume (mL)", "White volume (mL)", "total volume (mL)"]
    assert read_table("images", dtype={"subject": str})[columns].values.tolist() == [
        ["01", 3.2, 3.2, 6.4],
        ["02", 4.8, 0, 4.8],
    ]
    assert list_label_files() == [f"sub-0{n}/anat/sub-0{n}_T1w_labels.nii.gz" for n in (1, 2)]


def test_dicom_series_is_named_after_its_directory():
    import SimpleITK as sitk

    for subject, count in (("s1", 1), ("s2", 2)):
        Path(f"in/{subject}/T1").mkdir(parents=True)
        for number in range(3):
            plane = sitk.GetImageFromArray(make_test_image(count))
            writer = sitk.ImageFileWriter()
            plane.SetMetaData("0008|0060", "MR")
            plane.SetMetaData("0020|000e", f"1.2.{count}")
            plane.SetMetaData("0020|0032", f"0\\0\\{2 * number}")
            writer.KeepOriginalImageUIDOn()
            writer.SetFileName(f"in/{subject}/T1/{number}.dcm")
            writer.Execute(plane)
    assert run_batch_command("--name-pattern {subject}/T1") == 0
    assert read_table("images")[["image", "subject", "count", "labels file"]].values.tolist() == [
        ["s1/T1", "s1", 1, "s1/T1_labels.nii.gz"],
        ["s2/T1", "s2", 2, "s2/T1_labels.nii.gz"],
    ]


def test_files_join_as_named_channels(capsys):
    for well, count in (("A01", 1), ("B02", 2)):
        write_test_image(f"in/p_{well}_d0.tif", make_test_image(count))
        write_test_image(f"in/p_{well}_d1.tif", np.full((40, 100), 7 * count, np.uint16))
    write_test_image("in/p_C03_d0.tif", make_test_image(1))
    write_test_image("in/overview.tif", make_test_image(1))
    options = "--channels GFP=d1,DNA=d0 --channel DNA --name-pattern *_{well}"
    assert run_batch_command(f"{options} --dry-run") == 0
    dry_run_output = capsys.readouterr().out
    assert "p_B02.tif: to do; well=B02, p_B02_d1.tif + p_B02_d0.tif" in dry_run_output
    assert not Path("out").exists()
    assert run_batch_command(options) == 1
    assert read_image_column("status") == {
        "overview.tif": "skipped", "p_A01.tif": "done", "p_B02.tif": "done", "p_C03.tif": "failed",
    }  # fmt: skip
    rows = read_table()[["well", "mean intensity (GFP)", "max intensity (DNA)"]].values.tolist()
    assert rows == [["A01", 7, 250], ["B02", 14, 250], ["B02", 14, 250]]


def test_joining_channels_later_does_not_count_a_field_twice():
    for token in ("d0", "d1"):
        write_test_image(f"in/a_{token}.tif", make_test_image(2))
    assert run_batch_command() == 0
    assert run_batch_command("--channels d0,d1") == 2
    assert run_batch_command("--channels d0,d1 --overwrite") == 0
    assert read_image_column("count") == {"a.tif": 2}


@pytest.mark.parametrize(
    ("tokens", "paths", "name"),
    [
        ("d0,d1", ["field01d0", "field01d1"], "field01"),
        ("d0,d1", ["d0_x_d0", "d0_x_d1"], "d0_x"),
        ("DAPI,GFP", ["DAPI/a", "GFP/a"], "a"),
        ("w1,w10", ["a_w1_t0", "a_w10_t0"], "a_t0"),
        ("_w1*,_w2*", ["A01_s1_w1F3-A9", "A01_s1_w27C-01"], "A01_s1"),
    ],
)
def test_channel_tokens_group_paths_into_one_image(tokens, paths, name):
    assert ChannelTokens(tokens.split(",")).group_paths(paths) == [(name, [0, 1])]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*_{well}_s{site}", {"well": "B03", "site": "12"}),
        ("{group}/*", {"group": "wild_type"}),
        ("{plate}_B03_*", {"plate": "my_plate"}),
        (r"_(?P<row>[A-P])\d\d_", {"row": "B"}),
        ("{group}-{number}", {"group": "", "number": ""}),
    ],
)
def test_name_pattern_extracts_columns(pattern, expected):
    assert NamePattern(pattern).extract_columns(["/my-data/wild_type/my_plate_B03_s12"]) == expected


@pytest.mark.parametrize("pattern", ["plain", "{a}{b}", "{a}*", "{a}_{a}", "{a b}", "{}"])
def test_invalid_or_ambiguous_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="name pattern"):
        NamePattern(pattern)


@pytest.mark.parametrize(
    "option",
    [
        "--include *.png",
        "--skip a.*",
        "--channels d0",
        "--name-pattern x{a}",
        "--export pdf",
        "--name-pattern {count}",
    ],
)
def test_invalid_or_unmatched_option_writes_nothing(option):
    write_test_image("in/a.tif", make_test_image(1))
    assert run_batch_command(option) == 2
    assert not Path("out").exists()


def test_image_specific_settings_are_refused_unless_supplied(capsys):
    write_test_image("in/a.tif", make_test_image(2))
    seeded_recipe = cs.Recipe([("grow_region", {"points": [(3, 4)], "tolerance": 120})])
    assert run_batch_command(recipe=seeded_recipe) == 2
    assert "`points`" in capsys.readouterr().err
    assert run_batch_command("--same-pixels", recipe=seeded_recipe) == 0
    assert run_batch_command("--point 3,13 --overwrite", recipe=seeded_recipe) == 0
    assert tifffile.imread("out/a_labels.tif")[3, [4, 13]].tolist() == [0, 1]

    masked_recipe = cs.Recipe(
        [{"method": "threshold", "settings": {"level": 100}, "given": ["mask"]}]
    )
    assert run_batch_command("--same-pixels --overwrite", recipe=masked_recipe) == 2
    assert "`mask`" in capsys.readouterr().err
    write_test_image("in/a_mask.tif", make_test_image(1) > 100)
    assert run_batch_command("--mask in --overwrite", recipe=masked_recipe) == 0
    assert read_table()[["image", "pixels"]].values.tolist() == [["a.tif", 30]]


def test_ambiguous_mask_is_not_used_for_images_with_the_same_name():
    for subject in "12":
        write_test_image(f"in/{subject}/T1.tif", make_test_image(2))
    write_test_image("masks/1/T1.tif", make_test_image(1) > 100)
    write_test_image("masks/T1.tif", make_test_image(1) > 100)
    assert run_batch_command("--mask masks") == 1
    assert read_image_column("status") == {"1/T1.tif": "done", "2/T1.tif": "failed"}


def test_pyramid_level_option_scales_the_spacing():
    image = np.kron(make_test_image(2), np.ones((2, 2), np.uint8))
    Path("in").mkdir()
    with tifffile.TiffWriter("in/a.ome.tif") as file:
        file.write(image, subifds=1)
        file.write(image[::2, ::2], subfiletype=1)
    assert run_batch_command("--pyramid-level 1 --spacing 0.5 --unit um") == 0
    assert read_table()[["pixels", "area (µm²)"]].values.tolist() == [[30, 30]] * 2
    assert run_batch_command("--pyramid-level 2 --overwrite") == 1


def test_exported_outlines_are_updated_after_an_edit():
    write_test_image("in/a.tif", make_test_image(3))
    assert run_batch_command() == run_batch_command("--export imagej,geojson") == 0
    assert len(zipfile.ZipFile("out/a_RoiSet.zip").namelist()) == 3
    erase_label("out/a_labels.tif")
    assert run_command("update out") == 0
    assert len(json.loads(Path("out/a_outlines.geojson").read_bytes())["features"]) == 2
    assert run_batch_command("--export stl") == 0
    assert "stl is missing" in read_image_column("notices")["a.tif"]


def test_surfaces_and_maps_are_exported():
    import trimesh

    Path("in").mkdir()
    scan = Scan(BALL, "xyz", np.diag([2.0, 2, 2, 1]), "mm")
    cs.write_labels("in/a.nii.gz", BALL, scan)
    assert run_command("adaptive_threshold in -o maps --export maps") == 0
    maps = cs.adaptive_threshold(BALL, spacing=scan.spacing).maps
    assert maps
    for title, values in maps.items():
        saved = cs.read(f"maps/a_{title.replace(' ', '_')}_map.nii.gz")
        assert np.allclose(saved.data, values)
    assert run_command("auto_threshold in -o out --export stl") == 0
    volume = read_table()["volume (mm³)"].sum()
    assert trimesh.load("out/a_surface.stl").volume == pytest.approx(volume, rel=0.1)
