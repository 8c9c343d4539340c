"""DICOM values, axes and sizes, as PS3.3 defines them."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import pack_bits

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.io.discovery import find_images, read_all_images

AXIAL = [1, 0, 0, 0, 1, 0]
RAMP = np.arange(48, dtype=np.uint16).reshape(6, 8) * 80
FRAMES = np.stack([RAMP + index for index in range(4)])


def make_dataset(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def make_group(**sequences):
    return make_dataset(**{name: [make_dataset(**item)] for name, item in sequences.items()})


def write_file(path, pixels, photometric="MONOCHROME2", syntax=None, bits=None, **attributes):
    """Write an MR image with the given DICOM `attributes`, and return `path`."""
    dataset = make_dataset(SOPClassUID=uid.MRImageStorage, SeriesInstanceUID="1.2.3")
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(attributes)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_enhanced_file(path, pixels, heights, groups, **attributes):
    """Write a multi-frame file, given the z position and the functional groups of each frame."""
    shared = make_group(
        PlaneOrientationSequence={"ImageOrientationPatient": AXIAL},
        PixelMeasuresSequence={"PixelSpacing": [1, 1], "SpacingBetweenSlices": 2},
    )
    per_frame = [
        make_group(PlanePositionSequence={"ImagePositionPatient": [0, 0, height]}, **group)
        for height, group in zip(heights, groups, strict=True)
    ]
    return write_file(
        path,
        pixels,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=per_frame,
        **attributes,
    )


def write_slices(directory, prefix, pixels, **attributes):
    """Write one axial file for each plane of `pixels`, 2 mm apart."""
    for index, plane in enumerate(pixels):
        write_file(
            directory / f"{prefix}{index}.dcm",
            plane,
            ImagePositionPatient=[0, 0, 2 * index],
            ImageOrientationPatient=AXIAL,
            PixelSpacing=[1, 1],
            **attributes,
        )


def test_monochrome1_is_not_inverted(tmp_path):
    path = write_file(
        tmp_path / "a.dcm", RAMP, "MONOCHROME1", bits=12, RescaleSlope=1, RescaleIntercept=-1024
    )
    scan = cs.read(path)
    np.testing.assert_array_equal(scan.data, RAMP.astype(int) - 1024)
    assert scan.data.dtype == np.int16
    assert "MONOCHROME1" in scan.notices[0]


def test_modality_lut_maps_and_clips_signed_values(tmp_path):
    table = make_dataset()
    table.add_new("LUTDescriptor", "SS", [3, -2, 16])
    table.add_new("LUTData", "OW", np.array([100, 60000, 7], "<u2").tobytes())
    stored = np.array([[-9, -2, -1], [0, 1, 32767]], np.int16)
    scan = cs.read(write_file(tmp_path / "a.dcm", stored, ModalityLUTSequence=[table]))
    assert scan.data.tolist() == [[100, 100, 60000], [7, 7, 7]]


def test_dose_grid_is_scaled_to_gray(tmp_path):
    path = write_file(
        tmp_path / "dose.dcm",
        FRAMES,
        DoseGridScaling=0.001,
        GridFrameOffsetVector=[0, -3, -6, -9],
        ImagePositionPatient=[0, 0, 0],
        ImageOrientationPatient=AXIAL,
        PixelSpacing=[2, 2],
    )
    scan = cs.read(path)
    np.testing.assert_allclose(scan.data, FRAMES[::-1] / 1000, rtol=1e-6)
    assert scan.spacing == (3, 2, 2)


@pytest.mark.usefixtures("in_memory_and_lazy")
def test_each_enhanced_frame_has_its_own_rescale(tmp_path):
    groups = [
        {"PixelValueTransformationSequence": {"RescaleSlope": slope, "RescaleIntercept": -50}}
        for slope in (1, 2, 0.5, 40)
    ]
    scan = cs.read(write_enhanced_file(tmp_path / "a.dcm", FRAMES, (0, 2, 4, 6), groups))
    np.testing.assert_array_equal(scan.data, FRAMES * np.reshape((1, 2, 0.5, 40), (4, 1, 1)) - 50)


def test_parametric_map_has_real_world_float_values(tmp_path):
    stored = (RAMP / 7).astype("<f4")
    mapping = {"RealWorldValueSlope": 2.0, "RealWorldValueIntercept": 0.0}
    path = write_enhanced_file(
        tmp_path / "a.dcm",
        RAMP,
        [0],
        [{"RealWorldValueMappingSequence": mapping}],
        SOPClassUID=uid.ParametricMapStorage,
    )
    dataset = pydicom.dcmread(path)
    for keyword in ("PixelData", "BitsStored", "HighBit", "PixelRepresentation"):
        del dataset[keyword]
    dataset.update({"BitsAllocated": 32, "FloatPixelData": stored.tobytes()})
    dataset.save_as(path)
    np.testing.assert_array_equal(cs.read(path).data[0], 2 * stored)


def test_16_bit_color_rle_keeps_its_byte_order(tmp_path):
    rgb = np.moveaxis(FRAMES[:3] * 17, 0, -1).copy()
    scan = cs.read(write_file(tmp_path / "a.dcm", rgb, "RGB", uid.RLELossless))
    np.testing.assert_array_equal(scan.data, rgb)
    assert scan.rgb


@pytest.mark.parametrize("offset", [0, -2000])
@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_lossless_jpeg_decodes_exactly(tmp_path, syntax, offset):
    pixels = RAMP.astype(np.int16) + offset if offset else RAMP
    if syntax == uid.JPEGLosslessSV1:
        encoded = imagecodecs.jpeg8_encode(pixels.view(np.uint16), lossless=True, bitspersample=16)
    elif syntax == uid.JPEGLSLossless:
        encoded = imagecodecs.jpegls_encode(pixels.view(np.uint16))
    else:
        encoded = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")
    path = write_file(tmp_path / "a.dcm", pixels, syntax=syntax, PixelData=encapsulate([encoded]))
    np.testing.assert_array_equal(cs.read(path).data, pixels)


def test_spect_frames_are_slices_along_the_signed_normal(tmp_path):
    detector = make_dataset(ImagePositionPatient=[0, 0, 30], ImageOrientationPatient=AXIAL)
    path = write_file(
        tmp_path / "a.dcm",
        FRAMES,
        SliceVector=[1, 2, 3, 4],
        SpacingBetweenSlices=-4,
        PixelSpacing=[3, 3],
        DetectorInformationSequence=[detector],
    )
    scan = cs.read(path)
    assert (scan.axes, scan.spacing, scan.world_affine[2, 3]) == ("zyx", (4, 3, 3), 18)
    np.testing.assert_array_equal(scan.data, FRAMES[::-1])


@pytest.mark.parametrize(
    ("attributes", "axes", "unit", "is_guess"),
    [
        ({"SpacingBetweenSlices": 1.2, "PixelSpacing": [1, 1]}, "zyx", "mm", False),
        ({"SpacingBetweenSlices": 1.2}, "zyx", "px", False),
        ({"PixelSpacing": [0.5, 0.5]}, "zyx", "unit", True),
        ({}, "zyx", "px", True),
        ({"FrameTime": 40, "SliceThickness": 5, "PixelSpacing": [1, 1]}, "tyx", "mm", False),
    ],
)
def test_frames_without_positions_are_time_only_if_stated(
    tmp_path, attributes, axes, unit, is_guess
):
    scan = cs.read(write_file(tmp_path / "a.dcm", FRAMES, **attributes))
    assert (scan.axes, scan.unit, scan.guessed_stack) == (axes, unit, is_guess)
    np.testing.assert_array_equal(scan.data, FRAMES)


def test_frame_time_vector_gives_the_times(tmp_path):
    scan = cs.read(write_file(tmp_path / "a.dcm", FRAMES, FrameTimeVector=[0, 100, 100, 500]))
    assert scan.times == (0, 0.1, 0.2, 0.7)


@pytest.mark.parametrize(
    ("keyword", "suffix"),
    [("EchoTime", "TE"), ("InversionTime", "TI"), ("InstanceNumber", "image")],
)
def test_repeated_positions_without_timing_are_separate_images(tmp_path, keyword, suffix):
    write_slices(tmp_path / "mr", "a", FRAMES, **{keyword: 1})
    write_slices(tmp_path / "mr", "b", FRAMES + 9, **{keyword: 2})
    first, second = read_all_images(tmp_path / "mr")
    assert first.name.startswith(f"mr_{suffix}_1")
    assert (first.axes, second.axes) == ("zyx", "zyx")
    np.testing.assert_array_equal([first.data, second.data], [FRAMES, FRAMES + 9])


def test_acquisition_times_order_the_frames(tmp_path):
    write_slices(tmp_path, "a", FRAMES + 9, AcquisitionTime="120102.5")
    write_slices(tmp_path, "b", FRAMES, AcquisitionTime="120059")
    scan = cs.read(tmp_path)
    assert (scan.axes, scan.times) == ("tzyx", (0, 3.5))
    np.testing.assert_array_equal(scan.data, [FRAMES, FRAMES + 9])


def test_parameter_that_varies_by_slice_does_not_split_a_volume(tmp_path):
    groups = [{"MREchoSequence": {"EffectiveEchoTime": time}} for time in (10, 11, 12, 13)]
    (scan,) = read_all_images(write_enhanced_file(tmp_path / "a.dcm", FRAMES, (0, 2, 4, 6), groups))
    assert scan.shape == FRAMES.shape


def test_echoes_of_an_enhanced_file_are_separate_images(tmp_path):
    groups = [{"MREchoSequence": {"EffectiveEchoTime": time}} for time in (10, 80, 10, 80)]
    first, second = read_all_images(
        write_enhanced_file(tmp_path / "a.dcm", FRAMES, (0, 0, 2, 2), groups)
    )
    np.testing.assert_array_equal([first.data, second.data], [FRAMES[::2], FRAMES[1::2]])
    assert second.name.startswith("a_TE_80")


def make_ultrasound_regions(*centimeters):
    """Return the attribute for one region per pixel width. Pixels are twice as high as wide."""
    regions = [
        make_dataset(
            RegionSpatialFormat=1,
            PhysicalUnitsXDirection=3,
            PhysicalUnitsYDirection=3,
            PhysicalDeltaX=step,
            PhysicalDeltaY=2 * step,
        )
        for step in centimeters
    ]
    return {"SequenceOfUltrasoundRegions": regions}


DETECTOR = {"ImagerPixelSpacing": [0.09, 0.09]}


@pytest.mark.parametrize(
    ("attributes", "spacing", "unit", "notice_count"),
    [
        ({"PixelSpacing": [0, 0]}, (1, 1), "px", 0),
        (DETECTOR, (1, 1), "px", 1),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1.8}, (0.05, 0.05), "mm", 1),
        (DETECTOR | {"PixelSpacing": [0.09, 0.09]}, (0.09, 0.09), "mm", 1),
        (DETECTOR | {"PixelSpacing": [0.08, 0.08]}, (0.08, 0.08), "mm", 0),
        (make_ultrasound_regions(0.02, 0.02), (0.4, 0.2), "mm", 0),
        (make_ultrasound_regions(0.02, 0.01), (1, 1), "px", 1),
    ],
)
def test_pixel_size_is_that_in_the_patient(tmp_path, attributes, spacing, unit, notice_count):
    scan = cs.read(write_file(tmp_path / "a.dcm", RAMP, **attributes))
    assert scan.spacing == pytest.approx(spacing)
    assert (scan.unit, len(scan.notices)) == (unit, notice_count)


def write_segmentation(path, masks, segmentation_type="BINARY"):
    """`masks` maps a segment number to its volume. Empty slices are omitted from the file."""
    keys = [(number, z) for number, mask in masks.items() for z in np.flatnonzero(mask.any((1, 2)))]
    pixels = np.array([masks[number][z] for number, z in keys], np.uint8)
    attributes = {"MaximumFractionalValue": 200}
    if segmentation_type == "BINARY":
        attributes = {"BitsAllocated": 1, "BitsStored": 1, "PixelData": pack_bits(pixels)}
    return write_enhanced_file(
        path,
        pixels,
        [2 * z for _, z in keys],
        [
            {"SegmentIdentificationSequence": {"ReferencedSegmentNumber": number}}
            for number, _ in keys
        ],
        SOPClassUID=uid.SegmentationStorage,
        SegmentationType=segmentation_type,
        SegmentSequence=[
            make_dataset(SegmentNumber=number, SegmentLabel=f"organ {number}") for number in masks
        ],
        **attributes,
    )


def test_segments_keep_numbers_and_names_across_omitted_slices(tmp_path):
    expected = np.zeros((9, 5, 7), np.uint8)  # A frame does not end on a byte boundary.
    expected[1, 1:3, 2:6] = 1
    expected[[1, 7], 3:, :3] = 2
    write_slices(tmp_path / "ct", "", np.zeros(expected.shape, np.uint16))
    path = write_segmentation(tmp_path / "seg.dcm", {1: expected == 1, 2: expected == 2})
    (scan,) = read_all_images(path)
    assert (scan.holds_labels, scan.spacing, scan.notices) == (True, (2, 1, 1), ())
    labels = cs.read_onto(path, cs.read(tmp_path / "ct"))
    np.testing.assert_array_equal(labels.data, expected)
    assert labels.names == {1: "organ 1", 2: "organ 2"}


def test_overlapping_segments_are_merged_with_a_warning_and_available_whole(tmp_path):
    tumor, liver, rib = np.zeros((3, 4, 6, 8), bool)
    tumor[1, 2:4, 2:4] = True
    liver[:3, 1:5, 1:6] = True
    rib[3, 0] = True
    path = write_segmentation(tmp_path / "seg.dcm", {1: tumor, 2: liver, 3: rib})
    merged, whole_tumor, whole_liver = read_all_images(path)
    np.testing.assert_array_equal(merged.data, np.select([tumor, liver, rib], [1, 2, 3]))
    np.testing.assert_array_equal([whole_tumor.data, whole_liver.data], [tumor, 2 * liver])
    assert (whole_liver.name, whole_liver.names) == ("seg_2_organ_2", {2: "organ 2"})
    (warning,) = get_warnings(cs.read_onto(path, merged).notices)
    assert "1 (organ 1), 2 (organ 2) overlap" in warning


def test_fractional_segments_are_thresholded_at_half(tmp_path):
    fractions = np.tile([0, 99, 100, 200], (2, 2, 1))
    scan = cs.read(write_segmentation(tmp_path / "seg.dcm", {3: fractions}, "FRACTIONAL"))
    assert scan.data[0, 0].tolist() == [0, 0, 3, 3]


@pytest.mark.parametrize(
    ("sop_class", "modality", "cause"),
    [(uid.RTStructureSetStorage, "RTSTRUCT", "contours"), (uid.RTPlanStorage, "RTPLAN", "RT Plan")],
)
def test_objects_without_pixels_are_refused_by_name(tmp_path, sop_class, modality, cause):
    dataset = make_dataset(SOPClassUID=sop_class, SOPInstanceUID="1.2", Modality=modality)
    dataset.save_as(tmp_path / "a.dcm", implicit_vr=True, enforce_file_format=True)
    with pytest.raises(cs.InputError, match=cause) as error:
        cs.read(tmp_path / "a.dcm")
    assert "truncated" not in str(error.value)


def test_truncated_last_slice_is_reported_and_not_omitted(tmp_path):
    write_slices(tmp_path, "", np.ones((3, 64, 64), np.uint16))
    (tmp_path / "2.dcm").write_bytes((tmp_path / "2.dcm").read_bytes()[:2000])
    (source,) = find_images(tmp_path).images
    with pytest.raises(cs.InputError, match=r"2\.dcm.*truncated"):
        source.read()


@pytest.mark.parametrize("frame_count", [300, 10**9])
@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_oversized_header_is_refused(tmp_path, syntax, frame_count):
    path = write_file(tmp_path / "a.dcm", RAMP, syntax=syntax)
    dataset = pydicom.dcmread(path)
    dataset.update({"Rows": 60000, "Columns": 60000, "NumberOfFrames": frame_count})
    dataset.save_as(path)
    with pytest.raises(cs.InputError, match=r"declares \d[\d,]{16,} bytes"):
        cs.read(path)
