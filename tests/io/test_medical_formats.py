"""DICOM, NRRD, MHA, MGZ and Analyze, against ITK and nibabel."""

import shutil

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers.file_factories import TZCYX_STACK, make_grid_affine, write_dicom

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.io.discovery import find_images, read_all_images

VOLUME = TZCYX_STACK[0, :, 0]
HOUNSFIELD = VOLUME.astype(int) - 1024
ROTATION = make_grid_affine((1, 1, 1), degrees=(20, -10, 35))[:3, :3]


def assert_matches_itk_image(scan, image):
    """Assert that `scan` and the SimpleITK `image` agree on three voxels and their positions."""
    for x, y, z in ((0, 0, 0), (23, 0, 0), (3, 19, 4)):
        pixel = [{"x": x, "y": y, "z": z}[letter] for letter in scan.spatial_axis_codes]
        left, posterior, superior = image.TransformIndexToPhysicalPoint((x, y, z))
        assert np.allclose(
            scan.world_affine @ [*pixel, 1], [-left, -posterior, superior, 1], atol=1e-3
        )
        assert scan.data[tuple(pixel)] == image[x, y, z]
    assert (scan.anatomical, scan.unit) == (True, "mm")


def write_series(
    directory, heights=(0, 1, 2, 3, 4), step=2 * ROTATION[:, 2], prefix="IM", **fields
):
    """The names and the instance numbers are in another order than the positions."""
    for z, height in enumerate(heights):
        position = np.add((7, -8, 9), height * step)
        number = z * 3 % 5
        name = directory / f"{prefix}{number}"
        write_dicom(
            name, VOLUME[z], position, ROTATION.T[:2].ravel(), InstanceNumber=number, **fields
        )


@pytest.mark.usefixtures("in_memory_and_lazy")
def test_dicom_series_opens_from_its_directory_or_any_file(tmp_path):
    write_series(tmp_path / "ct")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    (tmp_path / "ct/notes.txt").write_text("text")
    shutil.copy(tmp_path / "ct/IM2", tmp_path / "ct/IM2 copy")
    for opened_path in (tmp_path, tmp_path / "ct", tmp_path / "ct/IM3", tmp_path / "ct/IM2 copy"):
        (scan,) = read_all_images(opened_path)
        assert (scan.name, scan.notices) == ("ct", ())
        assert np.array_equal(np.asarray(scan.data), HOUNSFIELD)
        assert_matches_itk_image(scan, image)


def test_several_series_are_several_images(tmp_path):
    write_series(tmp_path / "exam", SeriesNumber=2, SeriesDescription="T1 / post")
    write_series(tmp_path / "exam", (0, 2, 4), prefix="B", SeriesInstanceUID="1.9", SeriesNumber=3)
    sources = {source.name: source for source in find_images(tmp_path).images}
    assert {name: len(source.files) for name, source in sources.items()} == {
        "exam_2_T1_post": 5,
        "exam_3": 3,
    }
    assert sources["exam_3"].read().spacing == pytest.approx((4, 0.5, 0.25), abs=1e-4)


def test_repeated_positions_are_frames_and_each_slice_has_its_own_slope(tmp_path):
    write_series(tmp_path, prefix="B", TemporalPositionIdentifier=1)
    write_series(tmp_path, prefix="A", TemporalPositionIdentifier=2, RescaleSlope=0.5)
    assert cs.read(tmp_path).axes == "tzyx"
    assert np.array_equal(cs.read(tmp_path).data, [HOUNSFIELD, VOLUME / 2 - 1024])
    (tmp_path / "A3").unlink()
    with pytest.raises(cs.InputError, match="missing"):
        cs.read(tmp_path)


def test_a_tilted_gantry_shears_the_grid(tmp_path):
    step = ROTATION @ (0, 0.6, 2)
    write_series(tmp_path, step=step)
    scan = cs.read(tmp_path)
    assert "16.7°" in scan.notices[0]
    assert np.allclose(scan.world_affine[:3, 0], step * (-1, -1, 1), atol=1e-3)
    assert abs(np.linalg.det(scan.world_affine)) == pytest.approx(2 * 0.5 * 0.25, rel=1e-3)


@pytest.mark.parametrize(
    ("defect", "name"),
    [({"heights": (0, 1, 2, 4, 5)}, "gap"), ({"ImageType": ["ORIGINAL", "M", "MOSAIC"]}, "mosaic")],
)
def test_irregular_dicom_grid_is_refused_with_its_cause(tmp_path, defect, name):
    write_series(tmp_path, **defect)
    with pytest.raises(cs.InputError, match=name):
        cs.read(tmp_path)


def test_compressed_radiograph_and_enhanced_volume_are_read(tmp_path):
    write_dicom(tmp_path / "hand.dcm", VOLUME[0])
    file = pydicom.dcmread(tmp_path / "hand.dcm")
    file.compress(pydicom.uid.RLELossless)
    file.save_as(tmp_path / "hand.dcm")
    scan = cs.read(tmp_path / "hand.dcm")
    assert (scan.name, scan.axes, scan.spacing) == ("hand", "yx", (0.5, 0.25))
    assert np.array_equal(scan.data, HOUNSFIELD[0])

    def make_group(**sequences):
        outer = pydicom.Dataset()
        for sequence, fields in sequences.items():
            setattr(outer, sequence, [pydicom.Dataset()])
            outer[sequence][0].update(fields)
        return outer

    shared = make_group(
        PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        PixelMeasuresSequence={"PixelSpacing": [0.7, 0.6]},
        PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": -1024},
    )
    per_frame_groups = [
        make_group(PlanePositionSequence={"ImagePositionPatient": [0, 0, -3 * z]}) for z in range(5)
    ]
    write_dicom(
        tmp_path / "head.dcm",
        VOLUME,
        SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=per_frame_groups,
    )
    scan = cs.read(tmp_path / "head.dcm")
    assert (scan.axes, scan.spacing) == ("zyx", (3, 0.7, 0.6))
    assert np.array_equal(scan.data, HOUNSFIELD[::-1])


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".hdr", ".nii.gz"])
def test_itk_agrees_on_what_is_read_and_written(tmp_path, suffix):
    image = sitk.GetImageFromArray(VOLUME)
    image.SetSpacing((0.25, 0.5, 2))
    image.SetOrigin((7, -8, 9))
    image.SetDirection((ROTATION * (1, -1, 1)).ravel().tolist())
    sitk.WriteImage(image, tmp_path / f"a{suffix}")
    (source,) = find_images(tmp_path).images
    assert sorted(source.files) == sorted(tmp_path.iterdir())
    scan = source.read()
    assert_matches_itk_image(scan, image)
    for output_suffix in (".nrrd", ".seg.nrrd", ".mha", ".nii.gz"):
        cs.write_labels(tmp_path / f"b{output_suffix}", scan.data, scan)
        assert_matches_itk_image(scan, sitk.ReadImage(tmp_path / f"b{output_suffix}"))


@pytest.mark.parametrize("name", ["a.mgz", "a.mgh", "a.img"])
def test_nibabel_agrees_on_mgz_and_analyze(tmp_path, name):
    image_class = nibabel.AnalyzeImage if name == "a.img" else nibabel.MGHImage
    affine = make_grid_affine(VOLUME.shape, (1, -2, 3), (90, 0, 10))
    nibabel.save(image_class(VOLUME.astype(np.int16), affine), tmp_path / name)
    scan = cs.read(tmp_path / name)
    cs.write_labels(tmp_path / "b.mgz", scan.data, scan)
    for file in map(nibabel.load, (tmp_path / name, tmp_path / "b.mgz")):
        assert np.allclose(scan.world_affine, file.affine, atol=1e-4)
        assert np.array_equal(scan.data, file.get_fdata())


def test_slicers_segments_keep_their_names_and_layers_are_merged(tmp_path):
    layers = np.zeros((2, 6, 7, 8), np.uint8)
    layers[0, :3] = 1
    layers[0, 4] = 2
    layers[1, 2:4] = 1
    header = {
        "space": "RAS",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": [[np.nan] * 3, *np.eye(3)],
    }
    for index, (name, layer, value) in enumerate(
        (("liver", 0, 1), ("vein", 0, 2), ("tumor", 1, 1))
    ):
        fields = {"ID": name, "Name": name, "Layer": layer, "LabelValue": value}
        header |= {f"Segment{index}_{key}": str(text) for key, text in fields.items()}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), layers, header)
    scan = cs.read(tmp_path / "a.seg.nrrd")
    assert scan.data[0, 0].tolist() == [1, 1, 3, 3, 2, 0]
    assert (scan.holds_labels, scan.names) == (True, {1: "liver", 2: "vein", 3: "tumor"})
    assert "56 voxels" in get_warnings(scan.notices)[0]
    cs.write_labels(tmp_path / "b.seg.nrrd", scan.data, scan, names={1: "Gefäß"})
    assert "Segment0_Name:=Gefäß\n".encode() in (tmp_path / "b.seg.nrrd").read_bytes()
    assert cs.read(tmp_path / "b.seg.nrrd").names == {1: "Gefäß"}


def test_nrrd_without_patient_space_is_not_anatomical(tmp_path):
    header = {
        "kinds": ["domain", "domain", "domain", "vector"],
        "spacings": [0.1, 0.2, 0.5, np.nan],
        "units": ["microns"] * 3 + [""],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), TZCYX_STACK[:, :, 0].T, header)
    scan = cs.read(tmp_path / "a.nrrd")
    assert (scan.axes, scan.spacing, scan.unit) == ("czyx", (0.5, 0.2, 0.1), "µm")
    assert not scan.anatomical
