"""What NIfTI, NRRD, MetaImage, MGH, MRC and PAR/REC headers state, and what they omit."""

import gzip
import shutil
import struct
from pathlib import Path

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from helpers.file_factories import TZCYX_STACK, write_dicom

import napari_classicseg as cs
from napari_classicseg.io.discovery import find_images, read_all_images

VOLUME = TZCYX_STACK[0, :, 0]
NIBABEL_DATA = Path(nibabel.__file__).parent / "tests" / "data"


def write_metaimage(path, shape, fields="", data_file="LOCAL", pixels=bytes(24)):
    """Write a uint8 MetaImage header with the additional lines `fields`, and return `path`."""
    header = (
        f"ObjectType = Image\nNDims = {len(shape)}\nDimSize = {' '.join(map(str, shape))}\n{fields}"
        f"ElementType = MET_UCHAR\nElementDataFile = {data_file}\n"
    )
    path.write_bytes(header.encode() + (pixels if data_file == "LOCAL" else b""))
    return path


def patch_file(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)


def test_nifti_without_orientation_or_voxel_size_has_notices(tmp_path):
    image = nibabel.Nifti1Image(VOLUME, None)
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / "a.nii")
    scan = cs.read(tmp_path / "a.nii")
    (notice,) = scan.notices
    assert "which side is left" in notice
    assert scan.unit == "mm"
    patch_file(tmp_path / "a.nii", 80, "=3f", 0, 0, 0)
    scan = cs.read(tmp_path / "a.nii")
    assert scan.unit == "px"
    assert "no voxel size" in scan.notices[0]


def test_mgh_and_metaimage_without_geometry_have_no_unit(tmp_path):
    nibabel.save(nibabel.MGHImage(VOLUME.astype(np.int16), np.eye(4)), tmp_path / "a.mgh")
    patch_file(tmp_path / "a.mgh", 28, ">h", 0)
    write_metaimage(tmp_path / "b.mha", (2, 3, 4))
    scans = read_all_images(tmp_path)
    assert [scan.unit for scan in scans] == ["px", "px"]
    assert all("which side is left" in scan.notices[1] for scan in scans)


@pytest.mark.parametrize("data_file", ["LIST\ns1.raw\ns2.raw", "s%d.raw 1 2 1"])
def test_metaimage_with_one_file_per_slice(tmp_path, data_file):
    for number in (1, 2):
        (tmp_path / f"s{number}.raw").write_bytes(bytes([number] * 12))
    write_metaimage(tmp_path / "a.mhd", (4, 3, 2), data_file=data_file)
    discovery = find_images(tmp_path)
    assert discovery.unreadable_paths == []
    assert discovery.images[0].read().data[:, 0, 0].tolist() == [1, 2]


def test_nrrd_without_slice_distance_has_no_physical_volume(tmp_path):
    header = {"spacings": [0.1, 0.1, np.nan], "units": ["um", "um", ""]}
    nrrd.write(str(tmp_path / "a.nrrd"), VOLUME.T, header)
    scan = cs.read(tmp_path / "a.nrrd")
    assert (scan.guessed_stack, scan.unit, scan.plane_unit) == (True, "unit", "µm")


@pytest.mark.parametrize(
    ("kind", "time_step", "notice_count"), [("time", 0.04, 0), ("list", None, 1)]
)
def test_nrrd_converts_axis_units_and_reads_time_only_if_stated(
    tmp_path, kind, time_step, notice_count
):
    header = {
        "kinds": ["domain"] * 3 + [kind],
        "spacings": [100, 100, 0.5, 40],
        "units": ["nm", "nm", "um", "ms"],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), TZCYX_STACK[:, :, 0].T, header)
    scan = cs.read(tmp_path / "a.nrrd")
    assert scan.spacing == pytest.approx((500, 100, 100))
    assert (scan.unit, scan.time_step, len(scan.notices)) == ("nm", time_step, notice_count)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_itk_opens_labels_of_a_tilted_gantry(tmp_path, suffix):
    orientation = (1, 0, 0, 0, np.cos(0.3), -np.sin(0.3))
    for index, plane in enumerate(VOLUME):
        write_dicom(tmp_path / f"ct/{index}.dcm", plane, (7, -8, 5 * index), orientation)
    scan = cs.read(tmp_path / "ct")
    cs.write_labels(tmp_path / f"a{suffix}", VOLUME, scan)
    labels = sitk.ReadImage(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(labels), VOLUME)
    assert labels.GetSpacing() == pytest.approx((0.25, 0.5, 5), rel=1e-5)
    assert labels.GetOrigin() == pytest.approx((7, -8, 0))
    directions = np.reshape(labels.GetDirection(), (3, 3)).T
    np.testing.assert_allclose(directions[:2].ravel(), orientation, atol=1e-5)
    reread = cs.read(tmp_path / f"a{suffix}")
    assert abs(np.linalg.det(reread.world_affine)) == pytest.approx(0.625 * np.cos(0.3), rel=1e-4)


@pytest.mark.usefixtures("in_memory_and_lazy")
@pytest.mark.parametrize(
    ("stamp", "flags", "header_maximum", "expected"),
    [
        (1146047817, 0, 0, [10, 130, 250]),
        (1146047817, 1, 250, [10, -126, -6]),
        (0, 0, 250, [10, 130, 250]),
        (0, 0, 10, [10, -126, -6]),
    ],
)
def test_mrc_byte_signedness_follows_the_header(tmp_path, stamp, flags, header_maximum, expected):
    stored = np.tile(np.uint8([10, 130, 250]), (2, 2, 1)).view(np.int8)
    with mrcfile.new(tmp_path / "a.rec", stored) as file:
        file.header.dmin = 0
        file.header.dmax = header_maximum
    patch_file(tmp_path / "a.rec", 152, "=2i", stamp, flags)
    assert np.asarray(cs.read(tmp_path / "a.rec").data)[0, 0].tolist() == expected


def test_mrc_without_slice_distance_has_no_physical_volume(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", VOLUME) as file:
        file.voxel_size = (4, 4, 0)
    scan = cs.read(tmp_path / "a.mrc")
    assert (scan.guessed_stack, scan.plane_unit) == (True, "Å")


@pytest.mark.usefixtures("in_memory_and_lazy")
def test_parrec_agrees_with_nibabel(tmp_path):
    for suffix in (".PAR", ".REC"):
        shutil.copy(NIBABEL_DATA / f"phantom_varscale{suffix}", tmp_path / f"a{suffix}")
    expected = nibabel.load(tmp_path / "a.PAR")
    for path in (tmp_path, tmp_path / "a.PAR", tmp_path / "a.REC"):
        (scan,) = read_all_images(path)
        assert (scan.axes, scan.times, scan.anatomical) == ("xyzt", (0, 2, 4), True)
        np.testing.assert_allclose(scan.data, expected.get_fdata(), rtol=1e-6)
        np.testing.assert_allclose(scan.world_affine, expected.affine)


def test_parrec_echoes_are_separate_images(tmp_path):
    path = Path(shutil.copy(NIBABEL_DATA / "T1_dual_echo.PAR", tmp_path / "a.PAR"))
    with path.open() as file:
        header = nibabel.parrec.PARRECHeader.from_fileobj(file)
    echoes = header.image_defs["echo number"].astype(header.get_data_dtype())
    echoes.repeat(np.prod(header.get_rec_shape()[:2])).tofile(tmp_path / "a.REC")
    expected = nibabel.load(path, strict_sort=True).get_fdata()
    first, second = read_all_images(tmp_path)
    assert (first.name, second.name, first.axes) == ("a_echo_1", "a_echo_2", "xyz")
    np.testing.assert_allclose(np.stack([first.data, second.data], -1), expected, rtol=1e-6)


def test_unreadable_rec_file_reports_its_header(tmp_path):
    np.arange(4096, dtype="<u2").tofile(tmp_path / "a.REC")
    with pytest.raises(cs.InputError, match=r"put its \.PAR file"):
        cs.read(tmp_path / "a.REC")
    (tmp_path / "a.PAR").write_text("# === DATA DESCRIPTION FILE ===\n")
    with pytest.raises(cs.InputError, match="Philips PAR/REC header"):
        find_images(tmp_path / "a.REC").images[0].read()


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.mgh", "a.mgz", "a.nrrd", "a.mha", "a.mrc"]
)
def test_oversized_header_is_refused(tmp_path, name):
    shape = (10_000,) * 3
    path = tmp_path / name
    if "nii" in name:
        nibabel.Nifti1Image(VOLUME, np.eye(4)).to_filename(tmp_path / "b.nii")
        patch_file((tmp_path / "b.nii").replace(path), 42, "=3h", *shape)
    elif "mg" in name:
        nibabel.MGHImage(VOLUME.astype(np.int16), np.eye(4)).to_filename(tmp_path / "b.mgh")
        patch_file((tmp_path / "b.mgh").replace(path), 4, ">3i", *shape)
    elif "nrrd" in name:
        nrrd.write(str(path), VOLUME)
        path.write_bytes(path.read_bytes().replace(b"5 20 24", b"10000 10000 10000"))
    elif "mha" in name:
        write_metaimage(path, shape)
    else:
        mrcfile.write(path, VOLUME)
        patch_file(path, 0, "=3i", *shape)
    if name.endswith("z"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(cs.InputError, match=r"[12](,000){4} bytes|10000 x 10000 x 10000 pixels"):
        cs.read(path)
