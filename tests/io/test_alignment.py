"""Labels keep their world coordinates in every format, and masks are aligned to the image."""

import itertools
from dataclasses import replace
from pathlib import Path

import dask.array as da
import nibabel
import numpy as np
import pytest
import tifffile
from helpers.file_factories import (
    TZCYX_STACK,
    compute_dice,
    make_anatomical_scan,
    make_ball,
    make_grid_affine,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image as PillowImage
from PIL import ImageDraw

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.io.alignment import resample_scan

SUFFIXES = [".tif", ".ome.tif", ".ome.zarr", ".nii.gz", ".nrrd", ".seg.nrrd", ".mha", ".mgz"]
LABELS = np.arange(4 * 5 * 6, dtype=np.uint16).reshape(4, 5, 6) * 3
OBLIQUE = make_grid_affine(LABELS.shape, (-1, 2, 3), (15, 100, -30), (9, -8, 7))
FLIPPED = create_scale_affine((2, -0.5, 0.25), (3, 4, 5))
GRIDS = {
    "oblique": make_anatomical_scan(LABELS, OBLIQUE),
    "slices first": Scan(LABELS, "zyx", OBLIQUE, "mm", anatomical=True),
    "one oblique plane": Scan(LABELS[0], "xy", OBLIQUE[:, [0, 1, 3]], "mm", anatomical=True),
    "flipped": Scan(LABELS, "zyx", FLIPPED, "nm"),
    "movie": Scan(LABELS, "tyx", FLIPPED[1:, 1:], "µm", time_step=2, times=(0, 2, 4, 30)),
    "two kinds of frame": Scan(LABELS.reshape(2, 2, 1, 5, 6), "tztyx"),
    "one slice": Scan(LABELS[:1], "zyx", FLIPPED, "µm"),
    "plain": Scan(LABELS[0], "yx"),
}
SHAPE = (40, 44, 30)


def compute_world_coordinates(scan):
    """Return the world coordinates of all pixels, sorted by pixel value."""
    order = np.argsort(np.asarray(scan.data), axis=None)
    pixels = np.array(np.unravel_index(order, scan.data.shape))[scan.spatial_axes]
    return scan.world_affine @ [*pixels, np.ones(len(order))]


def assert_same_values_and_geometry(scan, original):
    """Assert that each value has the same world position in both scans, in any axis order."""
    assert np.array_equal(np.sort(scan.data, axis=None), np.sort(original.data, axis=None))
    assert (scan.anatomical, scan.unit) == (original.anatomical, original.unit)
    assert np.allclose(
        compute_world_coordinates(scan), compute_world_coordinates(original), atol=1e-4
    )
    assert (scan.times, scan.time_step) == (original.times, original.time_step)


@pytest.mark.parametrize("name", GRIDS)
def test_labels_keep_world_coordinates_across_all_format_conversions(tmp_path, name):
    original = GRIDS[name]
    suffixes = [suffix for suffix in SUFFIXES if original.frame_count == 1 or suffix != ".seg.nrrd"]
    for suffix in suffixes:
        cs.write_labels(tmp_path / f"a{suffix}", original.data, original)
        assert np.array_equal(cs.read_onto(tmp_path / f"a{suffix}", original).data, original.data)
    pairs = itertools.product(suffixes, repeat=2)
    if name not in ("oblique", "flipped"):
        pairs = zip(suffixes, suffixes[3:] + suffixes[:3], strict=True)
    for first, second in pairs:
        scan = cs.read(tmp_path / f"a{first}")
        cs.write_labels(tmp_path / f"b{second}", scan.data, scan, overwrite=True)
        assert_same_values_and_geometry(cs.read(tmp_path / f"b{second}"), original)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_recipes_negative_labels_and_maps_round_trip(tmp_path, suffix):
    like = GRIDS["oblique"]
    path = tmp_path / f"é a{suffix.upper()}"
    names = {3: '=<b>"ä" \\n:= x'}
    recipe = {"format": 2, "steps": [{"weights": [0.5] * 3000}]}
    cs.write_labels(path, LABELS.astype(int) - 3, like, names=names, recipe=recipe)
    scan = cs.read_onto(path, like)
    assert (scan.holds_labels, scan.names, scan.recipe) == (True, names, recipe)
    assert np.array_equal(scan.data, LABELS.astype(int) - 3)
    cs.write_image(path, LABELS / 4, like, overwrite=True)
    assert not cs.read(path).holds_labels
    assert_same_values_and_geometry(cs.read(path), replace(like, data=LABELS / 4))
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_embedded_metadata_of_version_1_is_read():
    scan = cs.read(Path(__file__).parents[1] / "data/labels_note_1.tif")
    assert_same_values_and_geometry(scan, GRIDS["oblique"])
    assert (scan.names, scan.recipe) == ({3: "three"}, {"format": 2, "steps": []})


def test_externally_changed_affine_overrides_embedded_metadata(tmp_path):
    cs.write_labels(tmp_path / "a.nii", LABELS, GRIDS["flipped"])
    file = nibabel.load(tmp_path / "a.nii")
    nibabel.save(nibabel.Nifti1Image(file.get_fdata(), OBLIQUE, file.header), tmp_path / "b.nii")
    assert np.allclose(cs.read(tmp_path / "b.nii").world_affine, OBLIQUE, atol=1e-5)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.tuples(*[st.floats(-180, 180)] * 3),
    st.tuples(*[st.sampled_from([-1, 0.8, 1.2])] * 3),
    st.booleans(),
)
def test_resampled_ball_keeps_its_world_position(degrees, spacing, lazy):
    upright = make_grid_affine(SHAPE, center=(2, 5, -3))
    tilted = make_grid_affine((50, 52, 54), spacing, degrees, (3, 7, -1))
    ball = make_ball(SHAPE, upright)
    image = make_anatomical_scan(da.from_array(ball, 16) if lazy else ball, upright)
    other = make_anatomical_scan(make_ball((50, 52, 54), tilted), tilted)
    assert compute_dice(resample_scan(other, image).data, ball) > 0.9
    # Linear interpolation gives a linear function back.
    height = make_anatomical_scan(
        np.tensordot(tilted[2, :3], np.indices(other.shape), 1) + tilted[2, 3], tilted
    )
    heights = np.indices(SHAPE)[2] + upright[2, 3]
    assert np.allclose(
        np.asarray(resample_scan(height, image, interpolate=True).data)[ball > 0], heights[ball > 0]
    )


def test_reoriented_mask_applies_to_every_frame(tmp_path):
    affine = make_grid_affine(SHAPE, degrees=(15, 0, 0))
    ball = make_ball(SHAPE, affine)
    reoriented = nibabel.Nifti1Image(ball, affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nibabel.save(reoriented, tmp_path / "a.nii")
    movie = replace(make_anatomical_scan(ball, affine), data=np.stack([ball] * 2, -1), axes="xyzt")
    assert np.array_equal(cs.read_onto(tmp_path / "a.nii", movie, "mask").data, ball)
    with pytest.raises(cs.InputError, match="wholly outside"):
        cs.read_onto(
            tmp_path / "a.nii",
            make_anatomical_scan(ball, make_grid_affine(SHAPE, center=(500, 0, 0))),
        )


def test_microscopy_labels_are_aligned_by_pixel_index_or_physical_units(tmp_path):
    plane = TZCYX_STACK[0, 0, 0]
    path = tmp_path / "a.tif"
    image = Scan(TZCYX_STACK[0], "zcyx", create_scale_affine((2, 0.5, 0.5), (0, 100, 100)), "µm")
    tifffile.imwrite(path, plane)
    assert (cs.read_onto(path, image).data == plane).all()
    tifffile.imwrite(path, plane[::2, ::2])
    with pytest.raises(cs.InputError, match="shape"):
        cs.read_onto(path, image)
    coarse = Scan(plane[::2, ::2], "yx", create_scale_affine((1e3, 1e3), (100_250, 100_250)), "nm")
    cs.write_labels(path, coarse.data, coarse, overwrite=True)
    assert (cs.read_onto(path, image).data == coarse.data.repeat(2, 0).repeat(2, 1)).all()


@pytest.mark.parametrize("background", ["black", "white", "gray", (0, 0, 0, 0), (255, 255, 255, 0)])
@pytest.mark.parametrize("pen", ["hard", "soft", "palette"])
def test_colored_strokes_are_three_labels(tmp_path, background, pen):
    pillow_image = PillowImage.new("RGBA", (120, 120), background)
    for row, color in ((20, "blue"), (60, "red"), (100, (0, 200, 0))):
        ImageDraw.Draw(pillow_image).line((10, row - 5, 110, row + 5), color, 12)
    pillow_image = pillow_image.resize(
        (60, 60), PillowImage.BILINEAR if pen == "soft" else PillowImage.NEAREST
    )
    (pillow_image.quantize(8) if pen == "palette" else pillow_image).save(tmp_path / "a.png")
    labels = cs.read_onto(tmp_path / "a.png", Scan(np.zeros((60, 60)), "yx"), "scribbles").data
    assert np.unique(labels).tolist() == [0, 1, 2, 3]
    assert labels[0, 0] == 0
    if pen != "palette":  # Its indices may be the labels.
        assert labels[[30, 50, 10], 30].tolist() == [1, 2, 3]


def test_alpha_channel_is_read_as_mask_and_colors_as_labels(tmp_path):
    expected_mask = TZCYX_STACK[0, 0, 0] > 2000
    like = Scan(TZCYX_STACK[0, 0, 0], "yx")
    for color in (0, 255):
        rgba = np.dstack([np.full((20, 24, 3), color), expected_mask * 255]).astype(np.uint8)
        for name, mode in (("a.png", "RGBA"), ("b.png", "LA"), ("a.tif", "RGBA")):
            PillowImage.fromarray(rgba).convert(mode).save(tmp_path / name)
            assert np.array_equal(cs.read_onto(tmp_path / name, like, "mask").data, expected_mask)
    colors = np.array([[0, 0, 0], [255, 0, 0], [255, 90, 0], [0, 0, 255]], np.uint8)
    PillowImage.fromarray(colors[like.data % 4]).save(tmp_path / "a.png")
    for role in ("labels", "scribbles"):
        assert np.array_equal(cs.read_onto(tmp_path / "a.png", like, role).data, like.data % 4)
