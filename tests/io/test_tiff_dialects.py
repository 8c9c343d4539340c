"""Calibration, channel names and series in the TIFF dialects of ImageJ, OME and vendors."""

import numpy as np
import pytest
import tifffile
from helpers.file_factories import TZCYX_STACK
from helpers.microscopy_files import write_lsm, write_ndpi, write_stk

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.io.discovery import read_all_images

pytestmark = pytest.mark.usefixtures("in_memory_and_lazy")
PLANES = TZCYX_STACK.reshape(-1, 20, 24)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("slices=5\nunit=um", "3-D, 1 x 0.5 x 0.5 µm"),
        ("slices=5\nunit=um\nzunit=mm", "3-D, 1000 x 0.5 x 0.5 µm"),
        ("unit=um", "3-D, 1 x 0.5 x 0.5 unit"),
        ("slices=5", "3-D, no pixel size"),
    ],
)
def test_imagej_spacing_defaults_to_one_only_for_calibrated_slices(tmp_path, fields, expected):
    description = f"ImageJ=1.54\nimages=5\n{fields}\n"
    options = {"resolution": (2, 2), "resolutionunit": "none", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", PLANES[:5], description=description, **options)
    scan = cs.read(tmp_path / "a.tif")
    assert scan.describe() == expected
    assert scan.guessed_stack == ("µm" not in expected)


def test_unnamed_axis_read_as_time_is_flagged(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", TZCYX_STACK[:, :, 0], metadata={"axes": "QZYX"})
    assert "does not name its axes" in get_warnings(cs.read(tmp_path / "a.tif").notices)[0]


def write_ome_images(path, images):
    """One stored plane. `images` has each image's pixel size, frame count and data element."""
    elements = "".join(
        f'<Image ID="Image:{index}"><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="24" '
        f'SizeY="20" SizeZ="1" SizeC="1" SizeT="{frame_count}" PhysicalSizeX="{pixel_size}">'
        f"{data}</Pixels></Image>"
        for index, (pixel_size, frame_count, data) in enumerate(images)
    )
    xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{elements}</OME>'
    tifffile.imwrite(path, PLANES[0], description=xml, metadata=None)
    return path


def test_ome_image_without_pixels_does_not_shift_the_metadata(tmp_path):
    images = [(7, 1, "<MetadataOnly/>"), (0.25, 1, "<TiffData/>")]
    assert cs.read(write_ome_images(tmp_path / "a.ome.tif", images)).spacing == (0.25, 0.25)


@pytest.mark.parametrize(
    ("frame_count", "cause"), [(3, "declares 3 planes but stores 1"), (10**9, "stores only")]
)
def test_ome_planes_that_are_not_stored_are_refused(tmp_path, frame_count, cause):
    path = write_ome_images(tmp_path / "a.ome.tif", [(1, frame_count, "<TiffData/>")])
    with pytest.raises(cs.InputError, match=cause):
        cs.read(path)


def test_lsm_positions_sizes_names_and_times_are_read(tmp_path):
    data = PLANES[:24].reshape(2, 2, 2, 3, 20, 24)
    scans = read_all_images(write_lsm(tmp_path / "a.lsm", data, ["Ch1", "Ch2", "ChD"], [100, 104]))
    assert [scan.name for scan in scans] == ["a_position1", "a_position2"]
    assert scans[1].describe() == "3-D, 2 x 0.5 x 0.25 µm, 3 channels, 2 frames"
    assert scans[1].channel_names == ("Ch1", "Ch2", "ChD")
    assert scans[1].times == (0, 4)
    np.testing.assert_array_equal(scans[1].data, data[1])


@pytest.mark.parametrize(
    ("z_step", "description", "time_step"),
    [(2, "3-D, 2 x 0.65 x 0.65 µm", None), (0, "2-D, 0.65 x 0.65 µm, 5 frames", 3)],
)
def test_stk_is_a_volume_or_a_movie(tmp_path, z_step, description, time_step):
    scan = cs.read(write_stk(tmp_path / "a.stk", PLANES[:5], z_step))
    assert (scan.describe(), scan.time_step) == (description, time_step)
    np.testing.assert_array_equal(scan.data, PLANES[:5])


def test_ndpi_is_one_pyramid_without_its_macro_image(tmp_path):
    pixels = np.tile(PLANES[0], (4, 4))
    (scan,) = read_all_images(write_ndpi(tmp_path / "a.ndpi", pixels))
    assert scan.describe() == "2-D, 0.25 x 0.25 µm"
    np.testing.assert_array_equal(scan.data, pixels)
    np.testing.assert_array_equal(scan.levels[0], pixels[::2, ::2])


def test_qptiff_has_channel_names_and_no_thumbnail(tmp_path):
    pages = {"DAPI": PLANES[0], "Opal 570": PLANES[1], "Thumbnail": PLANES[0, :5, :6]}
    options = {"resolution": (40_000, 40_000), "resolutionunit": "centimeter", "metadata": None}
    root = "PerkinElmer-QPI-ImageDescription"
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as writer:
        for name, pixels in pages.items():
            description = (
                f'<?xml version="1.0" encoding="utf-16"?><{root}><Name>{name}</Name></{root}>'
            )
            writer.write(pixels, software="PerkinElmer-QPI", description=description, **options)
    (scan,) = read_all_images(tmp_path / "a.qptiff")
    assert scan.describe() == "2-D, 0.25 x 0.25 µm, 2 channels"
    assert scan.channel_names == ("DAPI", "Opal 570")


def test_scn_regions_have_a_pixel_size_and_no_overview(tmp_path):
    images = "".join(
        f'<image><pixels><dimension r="0" ifd="{index}"/></pixels>'
        f'<view sizeX="{24 * nanometers}" sizeY="{20 * nanometers}"/></image>'
        for index, nanometers in enumerate([10_000, 500])
    )
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="240000" sizeY="200000">{images}</collection></scn>'
    )
    with tifffile.TiffWriter(tmp_path / "a.scn", bigtiff=True) as writer:
        for plane in PLANES[:2]:
            writer.write(plane, description=xml, tile=(16, 16), metadata=None)
    (scan,) = read_all_images(tmp_path / "a.scn")
    assert scan.describe() == "2-D, 0.5 x 0.5 µm"
    np.testing.assert_array_equal(scan.data, PLANES[1])


@pytest.mark.parametrize(("state", "expected"), [("on", "1.5 x 1.25 µm"), ("off", "no pixel size")])
def test_metaseries_calibration_applies_only_when_on(tmp_path, state, expected):
    xml = (
        f'<MetaData><PlaneInfo><prop id="spatial-calibration-state" type="bool" value="{state}"/>'
        '<prop id="spatial-calibration-x" type="float" value="1.25"/>'
        '<prop id="spatial-calibration-y" type="float" value="1.5"/>'
        '<prop id="spatial-calibration-units" type="string" value="um"/></PlaneInfo></MetaData>'
    )
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANES[0], software="MetaSeries", description=xml, metadata=None)
    assert cs.read(path).describe() == f"2-D, {expected}"
