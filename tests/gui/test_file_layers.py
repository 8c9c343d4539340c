"""Reading files as layers, and writing layers as files."""

from fnmatch import fnmatch
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import trimesh
import zarr
from helpers.file_factories import (
    TZCYX_STACK,
    compute_dice,
    make_ball,
    make_grid_affine,
    write_dicom,
    write_zarr_image,
)
from helpers.microscopy_files import Subblock, write_czi
from helpers.phantoms import BALL, BALL_MASK, DISC, DISC_MASK
from napari.layers import Image, Labels
from npe2 import PluginManager
from PIL import Image as PillowImage

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.gui.layers import Grid, reader, surfaces
from napari_classicseg.gui.layers.layer_metadata import METADATA_KEY, reinterpret_axes
from napari_classicseg.io.registry import get_formats_by_suffix

PLUGIN_NAME = "napari-classicseg"
NIBABEL_DATA_DIRECTORY = Path(nibabel.__file__).parent / "tests/data"
SHAPE = (40, 44, 30)
OBLIQUE_AFFINE = make_grid_affine(SHAPE, (-1, 1, 1), (15, 0, 0), (2, 5, -3))


def open_layers(driver, path):
    return reader.add_layers(driver.viewer, reader.read_layers(path))


def add_result_layer(driver, grid, labels, **metadata):
    """Add a result layer on `grid`, as a dock creates it."""
    data = grid.to_layer(np.asarray(labels).astype(np.uint16))
    return driver.viewer.add_labels(data, metadata=grid.metadata | metadata, **grid.placement)


def write_ball_file(path, affine):
    nibabel.save(nibabel.Nifti1Image(make_ball(SHAPE, affine), affine), path)
    return path


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *(("anatomical.nii", suffix) for suffix in (".nii.gz", ".ome.zarr", ".nrrd")),
        ("example4d.nii.gz", ".tif"),
        *(("a.tif", suffix) for suffix in (".nii.gz", ".mha")),
    ],
)
def test_saved_labels_reopen_on_their_image(driver, tmp_path, name, suffix):
    metadata = {"axes": "ZYX", "spacing": 2, "unit": "um", "xorigin": 5}
    tifffile.imwrite(tmp_path / "a.tif", BALL, imagej=True, resolution=(4, 4), metadata=metadata)
    path = tmp_path / name if name == "a.tif" else NIBABEL_DATA_DIRECTORY / name
    grid = Grid.of(open_layers(driver, path))
    assert np.array_equal(grid.scan.data, cs.read(path).data)
    assert np.array_equal(grid.scan.world_affine, cs.read(path).world_affine)
    label_metadata = {"names": {1: "one"}, "recipe": {"format": 2}}
    result_layer = add_result_layer(driver, grid, grid.scan.data % 3, **label_metadata)
    result_layer.save(str(tmp_path / f"b{suffix}"), plugin=PLUGIN_NAME)
    (reopened,) = open_layers(driver, tmp_path / f"b{suffix}")
    assert isinstance(reopened, Labels)
    assert np.array_equal(reopened.data, result_layer.data)
    assert grid.matches_layer(reopened)
    assert reopened.units == result_layer.units
    assert {key: reopened.metadata[key] for key in label_metadata} == label_metadata
    if suffix == ".nii.gz" and name != "a.tif":
        assert (nibabel.load(tmp_path / "b.nii.gz").affine == nibabel.load(path).affine).all()


def test_labels_painted_from_scratch_overlay_a_nifti(driver, tmp_path):
    driver.viewer.open(NIBABEL_DATA_DIRECTORY / "anatomical.nii", plugin=PLUGIN_NAME)
    driver.viewer._new_labels()
    driver.viewer.layers[-1].save(str(tmp_path / "a.nii"), plugin=PLUGIN_NAME)
    assert (
        nibabel.load(tmp_path / "a.nii").affine
        == nibabel.load(NIBABEL_DATA_DIRECTORY / "anatomical.nii").affine
    ).all()


def test_a_tiff_keeps_its_spacing_through_either_reader(driver, tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 2, "unit": "um"}
    stack = np.stack([BALL, BALL // 2], 1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    images = [*driver.viewer.open(tmp_path / "a.tif"), open_layers(driver, tmp_path / "a.tif")[1]]
    for grid in (Grid.of([image]) for image in images):
        assert (grid.layer_metadata.path, grid.layer_metadata.series) == (tmp_path / "a.tif", 0)
        add_result_layer(driver, grid, BALL_MASK).save(str(tmp_path / "b.tif"), plugin=PLUGIN_NAME)
        saved = cs.read(tmp_path / "b.tif")
        assert (saved.spacing, saved.unit) == ((2, 0.25, 0.25), "µm")
        assert (saved.data == BALL_MASK).all()
        assert (grid.pixels_of(open_layers(driver, tmp_path / "b.tif")[0]) == BALL_MASK).all()


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a", "a.png"])
@pytest.mark.parametrize("plugin", [None, "napari"])
def test_plugin_does_not_change_the_output_of_builtin_writers(qapp, tmp_path, name, plugin):
    labels = TZCYX_STACK.astype(np.int32) - 1
    layers = [Labels(labels, scale=(1, 1, 2, 3, 4)), Image(DISC, scale=(2, 2))]

    def save_layers(directory):
        contents = []
        for number, layer in enumerate(layers[1:] if name == "a.png" else layers):
            (directory / str(number)).mkdir(parents=True)
            (path,) = map(Path, layer.save(str(directory / str(number) / name), plugin=plugin))
            # An OME-TIFF's description ends in a random identifier.
            contents.append((path.name, path.read_bytes().partition(b"urn:uuid")[0]))
        return contents

    manager = PluginManager.instance()
    manager.discover()
    contents_with_plugin = save_layers(tmp_path / "with")
    manager.disable(PLUGIN_NAME)
    try:
        assert contents_with_plugin == save_layers(tmp_path / "without")
    finally:
        manager.enable(PLUGIN_NAME)


def test_manifest_matches_the_formats_and_does_not_shadow_builtins(qapp):
    manager = PluginManager.instance()
    manager.discover()
    contributions = manager.get_manifest(PLUGIN_NAME).contributions
    for layer_type in ("image", "labels"):
        assert next(manager.iter_compatible_writers([layer_type])).plugin_name == "napari"
    declared_suffixes = {
        suffix for writer in contributions.writers for suffix in writer.filename_extensions
    }
    writable_suffixes = {
        suffix
        for file_format in get_formats_by_suffix().values()
        for suffix in file_format.writable_suffixes
    }
    assert declared_suffixes == writable_suffixes - {".ome.tif", ".ome.tiff"}
    for pattern in contributions.readers[0].filename_patterns:
        assert reader.get_reader(pattern.replace("*", "a"))
        assert not any(fnmatch(name, pattern) for name in ("a.tif", "a.png", "a.zarr"))


def write_misread_files(directory):
    """Write files whose pixels or axes napari's built-in reader returns differently."""
    rgb = np.dstack([DISC, DISC[::-1], DISC[:, ::-1]])
    composite = "ImageJ=1.54\nchannels=3\nunit=um\n"
    tifffile.imwrite(directory / "composite.tif", rgb, description=composite, metadata=None)
    curve = {"cf": 0, "c0": -32768, "c1": 1}
    tifffile.imwrite(directory / "ct.tif", DISC + np.uint16(32700), imagej=True, metadata=curve)
    tifffile.imwrite(directory / "movie.tif", TZCYX_STACK, imagej=True, metadata={"axes": "TZCYX"})
    (directory / "deep.png").write_bytes(imagecodecs.png_encode(rgb * np.uint16(9)))
    for name in ("palette.tif", "palette.png"):
        PillowImage.fromarray(rgb).quantize(30).save(directory / name)
    for name, mode in (
        ("ink.tif", "CMYK"),
        ("ink.jpg", "CMYK"),
        ("la.png", "LA"),
        ("la.tif", "LA"),
    ):
        PillowImage.fromarray(rgb).convert(mode).save(directory / name)
    PillowImage.fromarray(rgb).convert("RGBA").save(directory / "alpha.png")
    PillowImage.fromarray(rgb[:, 20:40]).convert("RGBA").save(directory / "narrow.png")
    image_with_nan = np.where(BALL_MASK, np.nan, BALL).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(image_with_nan, OBLIQUE_AFFINE), directory / "a.nii")
    group = zarr.open_group(directory / "a.zarr", mode="w", zarr_format=2)
    write_zarr_image(group, [TZCYX_STACK[0], TZCYX_STACK[0, ..., ::2, ::2]], "tcyx")
    image = sitk.GetImageFromArray(BALL)
    image.SetSpacing((0.5, 1, 2))
    for name in ("a.mha", "a.nrrd"):
        sitk.WriteImage(image, directory / name)
    write_dicom(directory / "a.dcm", TZCYX_STACK[0, 0, 0], (1, 2, 3), InstanceNumber=1)
    return sorted(directory.iterdir())


def test_layer_from_the_builtin_reader_gives_the_same_scan_as_cs_read(driver, tmp_path):
    for path in write_misread_files(tmp_path):
        scan = cs.read(path)
        (layer,) = driver.viewer.open(path, plugin="napari")
        grid = Grid.of([layer])
        assert (grid.scan.describe(), grid.scan.rgb) == (scan.describe(), scan.rgb), path.name
        np.testing.assert_array_equal(np.squeeze(grid.scan.data), np.squeeze(scan.data), path.name)
        assert grid.matches_layer(add_result_layer(driver, grid, np.zeros(grid.scan.label_shape)))
        driver.viewer.layers.clear()


def test_labels_of_an_exif_rotated_photograph_are_saved_upright(driver, tmp_path):
    exif = PillowImage.Exif()
    exif[0x0112] = 6
    PillowImage.fromarray(DISC).save(tmp_path / "a.png", exif=exif)
    (layer,) = driver.viewer.open(tmp_path / "a.png")
    grid = Grid.of([layer])
    result_layer = add_result_layer(driver, grid, grid.scan.data > 110)
    assert np.array_equal(result_layer.data, layer.data > 110)
    result_layer.save(str(tmp_path / "b.tif"), plugin=PLUGIN_NAME)
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), np.rot90(DISC_MASK, -1))


@pytest.mark.parametrize("is_reordered", [False, True])
def test_masks_and_channels_are_aligned_through_the_file_affines(driver, tmp_path, is_reordered):
    upright = make_grid_affine(SHAPE, (-1, 1, 1), center=(2, 5, -3))
    image = write_ball_file(tmp_path / "a.nii", upright)
    mask = write_ball_file(tmp_path / "mask.nii", OBLIQUE_AFFINE)
    if is_reordered:
        reoriented = nibabel.load(mask).as_reoriented([[2, -1], [0, 1], [1, -1]])
        mask = tmp_path / "other mask.nii"
        nibabel.save(reoriented, mask)
    layers = open_layers(driver, [image, mask])
    assert [type(layer) for layer in layers] == [Image, Labels]
    for first, second in (layers, layers[::-1]):
        grid = Grid.of([first])
        assert compute_dice(grid.pixels_of(second), grid.scan.data) > 0.93
        result = add_result_layer(driver, Grid.of([second]), Grid.of([second]).scan.data)
        assert compute_dice(grid.pixels_of(result), grid.scan.data) > 0.93
    joined_scan = Grid.of(
        [layers[0], *open_layers(driver, write_ball_file(tmp_path / "T2.nii", OBLIQUE_AFFINE))]
    ).scan
    assert (joined_scan.channel_names, joined_scan.anatomical) == (("a", "T2"), True)
    assert compute_dice(joined_scan.data[..., 0], joined_scan.data[..., 1] > 0.5) > 0.93


def test_grid_has_the_channel_names_and_times_of_the_file(driver, tmp_path):
    planes = {"DeltaT": [0, 0, 2, 2, 30, 30]}
    metadata = {"axes": "TCYX", "Channel": {"Name": ["DAPI", "GFP"]}, "Plane": planes}
    tifffile.imwrite(tmp_path / "a.ome.tif", TZCYX_STACK[0, :3, :2], metadata=metadata)
    layers = open_layers(driver, tmp_path / "a.ome.tif")
    assert [layer.name for layer in layers] == ["DAPI · a", "GFP · a"]
    assert Grid.of(layers[::-1]).scan.channel_names == ("GFP", "DAPI")
    for channel_layers in (layers, driver.viewer.open(tmp_path / "a.ome.tif")):
        scan = Grid.of(channel_layers).scan
        assert (scan.channel_names, scan.times) == (("DAPI", "GFP"), (0, 2, 30))


@pytest.mark.parametrize("use_plugin_reader", [True, False])
def test_ambiguous_stack_can_be_reinterpreted_as_slices_or_frames(
    driver, tmp_path, use_plugin_reader
):
    path = tmp_path / "a.tif"
    description = f"ImageJ=1.54\nimages={len(BALL)}\nunit=um\n"  # It has no `slices` entry.
    tifffile.imwrite(path, BALL, description=description, resolution=(2, 2), metadata=None)
    (layer,) = open_layers(driver, path) if use_plugin_reader else driver.viewer.open(path)

    def describe_layer():
        scan = Grid.of([layer]).scan
        return scan.guessed_stack, scan.describe(), len(scan.notices)

    assert describe_layer() == (True, "3-D, 1 x 0.5 x 0.5 unit", 1)
    layer.metadata[METADATA_KEY] = reinterpret_axes(layer, "tyx")
    assert describe_layer() == (False, f"2-D, 0.5 x 0.5 µm, {len(BALL)} frames", 0)
    layer.metadata[METADATA_KEY] = reinterpret_axes(layer, "zyx")
    assert describe_layer() == (False, "3-D, 1 x 0.5 x 0.5 unit", 1)
    layer.scale = (3, 0.5, 0.5)
    layer.units = ("um",) * 3
    assert describe_layer() == (False, "3-D, 3 x 0.5 x 0.5 µm", 0)


def test_a_dicom_series_opens_once_and_a_map_is_saved_on_it(driver, tmp_path):
    for z, plane in enumerate(TZCYX_STACK[0, :, 0]):
        write_dicom(tmp_path / f"ct/{z}.dcm", plane, (0, 0, 2 * z))
    (layer,) = open_layers(driver, sorted((tmp_path / "ct").iterdir()))
    grid = Grid.of([layer])
    map_layer = Image(grid.to_layer(grid.scan.data / 2), metadata=grid.metadata, **grid.placement)
    map_layer.save(str(tmp_path / "field.nii.gz"), plugin=PLUGIN_NAME)
    saved = nibabel.load(tmp_path / "field.nii.gz")
    assert np.array_equal(saved.get_fdata().T, TZCYX_STACK[0, :, 0] / 2 - 512)
    assert np.allclose(saved.affine, np.diag([-0.25, -0.5, 2, 1]))
    Image(np.array([map_layer.data] * 3), metadata=grid.metadata).save(str(tmp_path / "maps.nii"))
    assert np.array_equal(nibabel.load(tmp_path / "maps.nii").dataobj[..., 2], saved.dataobj)
    assert np.allclose(nibabel.load(tmp_path / "maps.nii").affine, saved.affine)


@pytest.mark.parametrize("name", ["RoiSet.zip", "a.geojson"])
def test_outlines_are_saved_and_dropped_on_their_image(driver, tmp_path, name):
    grid = Grid.of([driver.viewer.add_image(DISC, scale=(2, 2))])
    add_result_layer(driver, grid, DISC_MASK * 4, names={4: "disc"}).save(str(tmp_path / name))
    (reopened,) = driver.viewer.open(tmp_path / name, plugin=None)
    assert grid.matches_layer(reopened)
    assert np.array_equal(reopened.data, DISC_MASK * 4)
    assert reopened.metadata["names"] == {4: "disc"}


def test_surface_overlays_its_labels_and_is_saved_in_file_coordinates(driver, tmp_path):
    (labels,) = open_layers(driver, write_ball_file(tmp_path / "a_labels.nii", OBLIQUE_AFFINE))
    surfaces.add_surfaces()
    surface = driver.viewer.layers[-1]
    centroid = np.argwhere(labels.data).mean(0)
    assert surface.data_to_world(surface.vertices.mean(0)) == pytest.approx(
        labels.data_to_world(centroid), abs=0.2
    )
    assert np.allclose(surface.vertex_colors, labels.get_color(1))
    surface.save(str(tmp_path / "a.stl"))
    assert trimesh.load_mesh(tmp_path / "a.stl").center_mass == pytest.approx((9, 14, -6), abs=0.1)
    driver.viewer.dims.ndisplay = 2


def test_split_modified_and_stacked_layers_keep_their_own_data(driver, tmp_path):
    rgb = np.dstack([DISC, DISC[::-1], DISC[:, ::-1]])
    for name in ("a1.png", "a2.png"):
        PillowImage.fromarray(rgb).save(tmp_path / name)
    green = driver.viewer.open(tmp_path / "a1.png", channel_axis=-1)[1]
    assert np.array_equal(Grid.of([green]).scan.data, rgb[..., 1])
    (filtered,) = driver.viewer.open(tmp_path / "a1.png")
    filtered.data = rgb / 512
    assert np.array_equal(Grid.of([filtered]).scan.data, rgb / 512)
    (stack,) = driver.viewer.open(tmp_path)
    scan = Grid.of([stack]).scan
    assert (scan.axes, scan.rgb, scan.guessed_stack) == ("zyxc", True, True)
    for z, plane in enumerate(TZCYX_STACK[0, :, 0]):
        write_dicom(tmp_path / f"ct/{z}.dcm", plane, (0, 0, -2 * z), InstanceNumber=z)
    for path, expected_warning in (("ct", "differ"), ("ct/1.dcm", "one of 5")):
        scan = Grid.of(driver.viewer.open(tmp_path / path)).scan
        assert not scan.anatomical
        assert expected_warning in scan.notices[0]


def test_layers_of_a_mosaic_keep_the_acquired_mask(driver, tmp_path):
    tiles = [
        Subblock(TZCYX_STACK[0, m, c], {"X": 30 * m, "M": m, "C": c}) for m, c in np.ndindex(2, 2)
    ]
    layers = open_layers(driver, write_czi(tmp_path / "a.czi", tiles))
    expected = np.ones((20, 54), bool)
    expected[:, 24:30] = False
    np.testing.assert_array_equal(Grid.of(layers).scan.acquired, expected)
    np.testing.assert_array_equal(Grid.of(layers[1:]).scan.acquired, expected)


@pytest.mark.parametrize("axes", ["CHYX", "TRYX"])
def test_modulo_axes_from_naparis_reader_are_flagged(driver, tmp_path, axes):
    tifffile.imwrite(tmp_path / "a.ome.tif", TZCYX_STACK[:, :, 0], metadata={"axes": axes})
    scan = Grid.of(driver.viewer.open(tmp_path / "a.ome.tif", plugin="napari")).scan
    assert "Open with spacing" in get_warnings(scan.notices)[0]
