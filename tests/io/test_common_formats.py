"""TIFF, NIfTI, OME-Zarr and raster images, and behavior common to all formats."""

import gzip
import pickle
import sys
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from helpers.file_factories import TZCYX_STACK, write_zarr_image
from helpers.phantoms import BALL, DISC
from PIL import Image as PillowImage

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.io import registry
from napari_classicseg.io.atomic_write import write_atomically
from napari_classicseg.io.discovery import find_images, read_all_images

NIBABEL_DATA = Path(nibabel.__file__).parent / "tests/data"


def read_summary(path):
    scan = cs.read(path)
    return scan.axes, scan.data.dtype.name, np.round(scan.spacing, 6).tolist(), scan.unit, scan.rgb


@pytest.mark.usefixtures("in_memory_and_lazy")
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_axes_spacing_and_unit_are_read(tmp_path, compression):
    path = tmp_path / "a.tif"
    options = {"compression": compression, "photometric": "minisblack"}
    metadata = {"axes": "TZCYX", "spacing": 0.5, "unit": "micron", "finterval": 2}
    tifffile.imwrite(
        path, TZCYX_STACK, imagej=True, resolution=(10, 5), metadata=metadata, **options
    )
    assert read_summary(path) == ("tzcyx", "uint16", [0.5, 0.2, 0.1], "µm", False)
    assert cs.read(path).time_step == 2
    assert (np.asarray(cs.read(path).data) == TZCYX_STACK).all()
    sizes = {
        "PhysicalSizeX": 0.1,
        "PhysicalSizeY": 0.2,
        "PhysicalSizeZ": 500,
        "PhysicalSizeZUnit": "nm",
    }
    tifffile.imwrite(
        path,
        TZCYX_STACK,
        ome=True,
        resolution=(1, 1),
        metadata={"axes": "TCZYX", **sizes},
        **options,
    )
    assert read_summary(path) == ("tczyx", "uint16", [0.5, 0.2, 0.1], "µm", False)
    tifffile.imwrite(path, DISC, resolution=(300, 300), byteorder=">", **options)
    assert read_summary(path) == ("yx", "uint8", [1, 1], "px", False)


def test_raster_images_keep_bit_depth_and_drop_alpha(tmp_path):
    rgba = np.moveaxis(TZCYX_STACK[0, :4, 0], 0, -1).copy()
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(rgba))
    tifffile.imwrite(tmp_path / "a.tif", rgba, photometric="rgb", extrasamples=["unassalpha"])
    for name in ("a.png", "a.tif"):
        assert read_summary(tmp_path / name) == ("yxc", "uint16", [1, 1], "px", True)
        assert (cs.read(tmp_path / name).data == rgba[..., :3]).all()
    PillowImage.fromarray(DISC).convert("LA").save(tmp_path / "b.png")
    assert (cs.read(tmp_path / "b.png").data == DISC).all()
    PillowImage.fromarray(DISC).save(tmp_path / "c.JPG")
    assert read_summary(tmp_path / "c.JPG")[0] == "yx"


@pytest.mark.usefixtures("in_memory_and_lazy")
@pytest.mark.parametrize(
    "name",
    [
        "anatomical.nii",
        "example4d.nii.gz",
        "example_nifti2.nii.gz",
        "functional.nii",
        "resampled_anat_moved.nii",
    ],
)
def test_nifti_labels_lie_on_the_sources_grid(tmp_path, name):
    source = nibabel.load(NIBABEL_DATA / name)
    scan = cs.read(NIBABEL_DATA / name)
    assert np.allclose(scan.data, source.get_fdata(), equal_nan=True)
    labels = np.arange(np.prod(source.shape)).reshape(source.shape) % 1000
    cs.write_labels(tmp_path / name, labels, scan)
    saved = nibabel.load(tmp_path / name)
    assert (saved.affine == source.affine).all()
    assert saved.get_data_dtype().kind == "u"
    assert (saved.get_fdata() == labels).all()


def test_labels_of_scaled_single_frame_nifti_keep_shape_and_values(tmp_path):
    affine = nibabel.affines.from_matvec(
        nibabel.eulerangles.euler2mat(0.3, 0.1) * [-1, 2, 3], [9, 8, 7]
    )
    nibabel.save(
        nibabel.Nifti1Image(BALL[..., None] / 7, affine, dtype=np.uint8), tmp_path / "a.nii"
    )
    scan = cs.read(tmp_path / "a.nii")
    result = cs.Recipe([("superpixels", {"count": 1000})]).run(scan)
    cs.write_labels(tmp_path / "b.nii", result, scan)
    saved = nibabel.load(tmp_path / "b.nii")
    assert scan.spacing == pytest.approx((1, 2, 3))
    assert saved.shape == (*BALL.shape, 1)
    assert np.allclose(saved.affine, affine)
    assert np.unique(saved.get_fdata()).tolist() == list(range(1, 1001))


@pytest.mark.usefixtures("in_memory_and_lazy")
@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr", ".nii.gz"])
@pytest.mark.parametrize("label_limit", [200, 70_000])
def test_labels_round_trip_with_their_geometry(tmp_path, suffix, label_limit):
    labels = TZCYX_STACK[:, :, 0].astype(np.uint32) * 20 % label_limit
    like = Scan(TZCYX_STACK, "tzcyx", create_scale_affine((0.5, 0.2, 0.1)), "µm", time_step=2.0)
    cs.write_labels(tmp_path / f"a{suffix}", labels, like)
    scan = cs.read(tmp_path / f"a{suffix}")
    cs.write_labels(tmp_path / f"b{suffix}", scan.data, scan)
    scan = cs.read(tmp_path / f"b{suffix}")
    assert (
        np.asarray(scan.data).transpose([scan.axes.index(axis_code) for axis_code in "tzyx"])
        == labels
    ).all()
    spacing = dict(zip(scan.axes.replace("t", ""), scan.spacing, strict=True))
    assert spacing == pytest.approx({"z": 0.5, "y": 0.2, "x": 0.1})
    assert (scan.unit, scan.time_step) == ("µm", 2)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_labels_keep_affine_and_version(tmp_path, version):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    group.create_array("0", data=TZCYX_STACK[0, :, 0:2].swapaxes(0, 1))
    axes = [
        {"name": "c", "type": "channel"},
        *({"name": axis_code, "type": "space", "unit": "nanometer"} for axis_code in "zyx"),
    ]
    transforms = [
        {"type": "scale", "scale": [1, 4, 2, 2]},
        {"type": "translation", "translation": [0, 1, 2, 3]},
    ]
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": transforms}]}
    metadata = (
        {"multiscales": [pyramid | {"version": version}]}
        if version == "0.4"
        else {"ome": {"version": version, "multiscales": [pyramid]}}
    )
    group.attrs.update(metadata)
    assert read_summary(tmp_path / "a.zarr") == ("czyx", "uint16", [4, 2, 2], "nm", False)
    scan = cs.read(tmp_path / "a.zarr")
    cs.write_labels(tmp_path / "b.zarr", TZCYX_STACK[0, :, 0], scan)
    assert (
        cs.read(tmp_path / "b.zarr").world_affine == create_scale_affine((4, 2, 2), (1, 2, 3))
    ).all()
    assert zarr.open_group(tmp_path / "b.zarr").metadata.zarr_format == group.metadata.zarr_format


@pytest.mark.parametrize(
    "name", ["a.tif", "a.ome.tif", "a.nii", "a.nii.gz", "a.png", "a.nrrd", "a.mha", "a.mgz"]
)
@pytest.mark.parametrize("fraction", [0, 0.5, 0.9])
def test_a_truncated_file_is_refused(tmp_path, name, fraction):
    path = tmp_path / name
    if name.endswith("png"):
        PillowImage.fromarray(DISC).save(path)
    else:
        cs.write_labels(path, BALL, Scan(BALL, "zyx"))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(cs.InputError, match="truncated"):
        cs.read(path)


def test_nothing_is_overwritten_or_half_written(tmp_path):
    path = tmp_path / "a.tif"
    like = Scan(DISC, "yx")
    path.write_bytes(b"mine")
    with pytest.raises(cs.InputError, match="exists"):
        cs.write_labels(path, DISC, like)
    with pytest.raises(ZeroDivisionError):
        cs.write_labels(path, DISC, like, overwrite=True, before_rename=lambda _: 1 / 0)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"mine"]


def test_files_with_common_name_suffix_can_be_written_concurrently(tmp_path):
    with write_atomically(tmp_path / "ctrl-1.tif") as first:
        first.write_text("first")
        with write_atomically(tmp_path / "1.tif") as second:
            second.write_text("second")
    assert [file.read_text() for file in sorted(tmp_path.iterdir())] == ["second", "first"]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.webp"])
def test_raster_images_match_pillow(tmp_path, name):
    PillowImage.fromarray(np.dstack([DISC, DISC // 2, DISC[::-1]])).save(tmp_path / name)
    assert (cs.read(tmp_path / name).data == np.asarray(PillowImage.open(tmp_path / name))).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation):
    from PIL.ImageOps import exif_transpose

    exif = PillowImage.Exif()
    exif[0x0112] = orientation
    PillowImage.fromarray(DISC).save(tmp_path / "a.jpg", exif=exif)
    expected = np.asarray(exif_transpose(PillowImage.open(tmp_path / "a.jpg")))
    assert np.array_equal(cs.read(tmp_path / "a.jpg").data, expected)


def test_gzipped_nifti_series_is_decompressed_once(tmp_path, monkeypatch):
    nibabel.save(nibabel.Nifti1Image(TZCYX_STACK[0].T, np.eye(4)), tmp_path / "a.nii.gz")
    monkeypatch.setattr(registry, "MAX_IN_MEMORY_BYTES", 0)
    scan = pickle.loads(pickle.dumps(cs.read(tmp_path / "a.nii.gz")))
    opened_paths = []
    original_gzip_open = gzip.open
    monkeypatch.setattr(
        gzip, "open", lambda path: opened_paths.append(path) or original_gzip_open(path)
    )
    monkeypatch.delattr(nibabel.openers.Opener, "_get_opener_argnames")  # nibabel may not open it.
    for frame in (4, 0, 2):
        assert (np.asarray(scan.get_frame(frame)) == TZCYX_STACK[0, frame].T).all()
    assert len(opened_paths) == 1


def test_a_plate_is_read_field_by_field_and_named_by_well(tmp_path, monkeypatch):
    plate = zarr.open_group(tmp_path / "p.ome.zarr", mode="w", zarr_format=2)
    plate.attrs["plate"] = {}
    for number, field in enumerate(("A/2/0", "A/10/0", "B/2/0", "B/2/1")):
        write_zarr_image(plate.require_group(field), [DISC + number])
    labels = plate["B/2/1"].require_group("labels/nuclei")
    label_metadata = {"properties": [{"label-value": 1, "name": "nucleus"}]}
    write_zarr_image(labels, [DISC // 128], **{"image-label": label_metadata})
    monkeypatch.setattr(registry, "MAX_IN_MEMORY_BYTES", DISC.nbytes)

    fields = find_images(tmp_path).images
    assert [field.name for field in fields] == ["p_A2_0", "p_A10_0", "p_B2_0", "p_B2_1"]
    assert [field.well for field in fields] == ["A2", "A10", "B2", "B2"]
    assert isinstance(fields[2].read().data, np.ndarray)
    assert (fields[2].read().data == DISC + 2).all()
    assert not any(
        isinstance(scan.data, np.ndarray) for scan in read_all_images(tmp_path / "p.ome.zarr")
    )
    assert [scan.name for scan in read_all_images(tmp_path / "p.ome.zarr/B/2")] == [
        "p_B2_0",
        "p_B2_1",
    ]
    nuclei = cs.read(tmp_path / "p.ome.zarr/B/2/1/labels")
    assert (nuclei.holds_labels, nuclei.names) == (True, {1: "nucleus"})


@pytest.mark.usefixtures("in_memory_and_lazy")
def test_ome_zarr_labels_have_their_images_levels(tmp_path):
    import yaozarrs

    image = TZCYX_STACK[0, :, :, :19, :23].swapaxes(0, 1)
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    names = {"channels": [{"label": name} for name in ("DAPI", "GFP", "actin")]}
    write_zarr_image(group, [image[..., ::step, ::step] for step in (1, 2, 4)], "czyx", omero=names)
    scan = cs.read(tmp_path / "a.zarr")
    assert scan.channel_names == ("DAPI", "GFP", "actin")
    cs.write_labels(tmp_path / "b.zarr", scan.data[0] % 7, scan, names={1: "one"})
    saved = zarr.open_group(tmp_path / "b.zarr")
    yaozarrs.v04.LabelImage.model_validate(dict(saved.attrs))
    for level, dataset in enumerate(saved.attrs["multiscales"][0]["datasets"]):
        assert saved[dataset["path"]].shape == group[str(level)].shape[1:]
        assert dataset["coordinateTransformations"][0]["scale"] == [1, *[0.5 * 2**level] * 2]
    assert level == 2


def test_discovery_separates_images_from_other_files(tmp_path):
    for name in ("a.TIF", ".hidden.tif", "sub/a.tif", "out/a.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / name, DISC)
    for name in ("notes.txt", "README", "b.ims", "RoiSet.zip", "broken.tif"):
        (tmp_path / name).write_text("text")
    (tmp_path / "sub/circle").symlink_to(tmp_path)
    discovery = find_images(tmp_path, excluded_paths={tmp_path.resolve() / "out"})
    names = [image.path.relative_to(tmp_path).as_posix() for image in discovery.images]
    assert (names, discovery.unreadable_paths) == (
        ["a.TIF", "broken.tif", "sub/a.tif"],
        [tmp_path / "b.ims"],
    )
    with pytest.raises(cs.InputError, match="not a TIFF"):
        discovery.images[1].read()


@pytest.mark.parametrize(
    ("source", "suffix"),
    {
        "a.TIF": ".tif", "a.ome.tiff": ".ome.tiff", "a.png": ".tif", "a.nii": ".nii",
        "a.hdr": ".nii.gz", "a.dcm": ".nii.gz", "a.nhdr": ".nrrd", "a.mhd": ".mha", "a.mgz": ".mgz",
        "a.czi": ".ome.tif", "a.svs": ".ome.tif", "a.zarr": ".zarr",
    }.items(),
)  # fmt: skip
def test_label_suffix_depends_on_image_format(source, suffix):
    assert registry.get_label_suffix(Path(source)) == suffix


def test_read_error_of_valid_file_states_the_cause(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", DISC)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(32809)
    PillowImage.fromarray(DISC).save(tmp_path / "a.png")
    monkeypatch.setattr(PillowImage, "MAX_IMAGE_PIXELS", 100)
    (tmp_path / "a.nd2").touch()
    monkeypatch.setitem(sys.modules, "nd2", None)
    nibabel.save(nibabel.AnalyzeImage(BALL, np.eye(4)), tmp_path / "a.hdr")
    (tmp_path / "a.img").unlink()
    for name, cause in {
        "a.tif": "THUNDERSCAN",
        "a.png": "over 200 pixels",
        "a.nd2": r'pip install "napari-classicseg\[formats\]"',
        "a.hdr": "missing.*a.img",
    }.items():
        with pytest.raises(cs.InputError, match=cause) as raised:
            cs.read(tmp_path / name)
        assert "damaged" not in str(raised.value)
