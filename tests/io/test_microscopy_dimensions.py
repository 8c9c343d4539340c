"""Values, axes and sizes of CZI, LIF, ND2, OME-TIFF and OME-Zarr follow their specifications."""

from contextlib import nullcontext
from types import SimpleNamespace

import nd2
import numpy as np
import pytest
import tifffile
import zarr
from helpers.file_factories import TZCYX_STACK, write_lif, write_zarr_image
from helpers.microscopy_files import Subblock, write_czi

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.scan import Scan
from napari_classicseg.io.discovery import read_all_images

pytestmark = pytest.mark.usefixtures("in_memory_and_lazy")
PLANES = TZCYX_STACK.reshape(-1, 20, 24)
RGB = np.moveaxis(TZCYX_STACK[0, 0], 0, -1).astype(np.uint8)
TWO_CHANNELS = (
    '<Dimensions><Channels><Channel Name="A"/><Channel Name="B"/></Channels></Dimensions>'
)


@pytest.mark.parametrize(
    ("timestamps", "image_xml"),
    [
        ((700, 702, 706), ""),
        (
            (700, 702, 706),
            "<Dimensions><T><Positions><Interval><Increment>0</Increment></Interval></Positions>"
            "</T></Dimensions>",
        ),
        (
            tuple(43831.5 + seconds / 86_400 for seconds in (0, 2, 6)),
            "<AcquisitionDateAndTime>2020-01-01T12:00:00</AcquisitionDateAndTime>",
        ),
    ],
    ids=["seconds", "zero_increment", "ole_dates"],
)
def test_czi_times_come_from_the_timestamps_attachment(tmp_path, timestamps, image_xml):
    subblocks = [Subblock(PLANES[t], {"T": t}) for t in range(3)]
    scan = cs.read(write_czi(tmp_path / "a.czi", subblocks, image_xml, timestamps))
    assert scan.times == pytest.approx((0, 2, 6), abs=1e-4)


def test_czi_color_channels_are_named(tmp_path):
    subblocks = [Subblock(RGB + np.uint8(c), {"C": c}) for c in range(2)]
    scan = cs.read(write_czi(tmp_path / "a.czi", subblocks, TWO_CHANNELS))
    assert scan.channel_names == ("A red", "A green", "A blue", "B red", "B green", "B blue")
    np.testing.assert_array_equal(scan.data[5], RGB[..., 2] + np.uint8(1))


def test_czi_phases_are_channels_without_the_absent_combinations(tmp_path):
    stored = [(0, 0), (0, 1), (1, 0), (2, 0)]
    subblocks = [Subblock(PLANES[i], {"H": h, "C": c}) for i, (h, c) in enumerate(stored)]
    scan = cs.read(write_czi(tmp_path / "a.czi", subblocks, TWO_CHANNELS))
    assert scan.axes == "cyx"
    assert scan.channel_names == ("phase 1 A", "phase 1 B", "phase 2 A", "phase 3 A")
    assert scan.acquired is None
    np.testing.assert_array_equal(scan.data, PLANES[:4])


@pytest.mark.parametrize(("key", "term"), [("V", "view"), ("R", "rotation"), ("B", "block")])
def test_czi_views_are_separate_images(tmp_path, key, term):
    subblocks = [Subblock(PLANES[2 * i + t], {key: i, "T": t}) for i, t in np.ndindex(2, 2)]
    scans = read_all_images(write_czi(tmp_path / "a.czi", subblocks))
    assert [(scan.name, scan.axes) for scan in scans] == [(f"a_{term}{i}", "tyx") for i in (1, 2)]
    np.testing.assert_array_equal(scans[1].data, PLANES[2:4])


def test_czi_acquired_mask_follows_tiles_frames_and_subblock_masks(tmp_path):
    valid = PLANES[0] > 1000
    subblocks = [
        Subblock(PLANES[0], {"X": -5, "Y": 7, "T": 0, "M": 0}),
        Subblock(PLANES[1], {"X": 25, "Y": 17, "T": 0, "M": 1}, valid),
        Subblock(PLANES[2], {"X": -5, "Y": 7, "T": 1, "M": 0}),
    ]
    expected = np.zeros((2, 30, 54), bool)
    expected[:, :20, :24] = True
    expected[0, 10:, 30:] = valid
    scan = cs.read(write_czi(tmp_path / "a.czi", subblocks))
    np.testing.assert_array_equal(scan.acquired, expected)


def test_lif_tiles_are_separate_images(tmp_path):
    images = {"left": PLANES[:2].copy(), "right": PLANES[2:5].copy()}
    write_lif(tmp_path / "a.lif", images, outer_dimension_id=10)
    scans = read_all_images(tmp_path / "a.lif")
    assert [scan.name for scan in scans[1:3]] == ["a_left_tile2", "a_right_tile1"]
    assert scans[4].describe() == "2-D, 0.5 x 0.5 µm"
    assert scans[4].notices == ("The file's 3 tiles were read as separate images.",)
    np.testing.assert_array_equal([np.asarray(scan.data) for scan in scans], PLANES[:5])


@pytest.fixture
def mock_nd2(tmp_path, monkeypatch):
    """No library writes ND2, so the reading library is replaced."""

    def install(frames, sizes, *, y_meaning="distance", **attributes):
        volume = SimpleNamespace(
            axesCalibrated=(True, True, False),
            axesInterpretation=("distance", y_meaning, "distance"),
        )
        channel = SimpleNamespace(channel=SimpleNamespace(name="DAPI"), volume=volume)
        defaults = {
            "sizes": sizes,
            "dtype": frames.dtype,
            "is_legacy": False,
            "metadata": SimpleNamespace(channels=[channel]),
            "voxel_size": lambda: (0.5, 0.5, 1),
            "read_frame": frames.__getitem__,
            "experiment": [],
        }
        file = SimpleNamespace(**defaults | attributes)
        monkeypatch.setattr(nd2, "ND2File", lambda path: nullcontext(file))
        (tmp_path / "a.nd2").touch()
        return tmp_path / "a.nd2"

    return install


@pytest.mark.parametrize("is_legacy", [False, True])
def test_only_modern_color_nd2_is_stored_as_bgr(mock_nd2, is_legacy):
    stored = RGB if is_legacy else RGB[..., ::-1]
    scan = cs.read(mock_nd2(stored[None], {"Y": 20, "X": 24, "S": 3}, is_legacy=is_legacy))
    assert scan.rgb
    np.testing.assert_array_equal(scan.data, RGB)


def test_legacy_nd2_placeholder_is_not_a_pixel_size(mock_nd2):
    sizes = {"Z": 4, "Y": 20, "X": 24}
    scan = cs.read(mock_nd2(PLANES, sizes, is_legacy=True, voxel_size=lambda: (1, 1, 1)))
    assert scan.unit == "px"
    assert scan.guessed_stack


def test_legacy_nd2_keeps_its_stated_metadata(mock_nd2):
    z_loop = SimpleNamespace(type="ZStackLoop", parameters=SimpleNamespace(stepUm=1.0))
    path = mock_nd2(
        PLANES,
        {"T": 2, "Z": 4, "Y": 20, "X": 24},
        is_legacy=True,
        experiment=[z_loop],
        frame_metadata=lambda index: {"TimeMSec": 500 * index},
    )
    scan = cs.read(path)
    assert scan.describe() == "3-D, 1 x 0.5 x 0.5 µm, 2 frames"
    assert scan.times == (0, 2)
    assert scan.channel_names == ("DAPI",)


def test_nd2_custom_loop_gives_separate_images(mock_nd2):
    scans = read_all_images(mock_nd2(PLANES, {"U": 2, "P": 2, "Y": 20, "X": 24}))
    assert [scan.name for scan in scans] == ["a_loop1", "a_loop2", "a_s2_loop1", "a_s2_loop2"]
    np.testing.assert_array_equal([np.asarray(scan.data) for scan in scans], PLANES[[0, 2, 1, 3]])


def test_nd2_line_scan_has_no_pixel_size(mock_nd2):
    scan = cs.read(mock_nd2(PLANES, {"Y": 20, "X": 24}, y_meaning="time"))
    assert scan.unit == "px"
    assert "line scan" in get_warnings(scan.notices)[0]


@pytest.mark.parametrize(
    ("key", "term"), [("H", "lifetime bin"), ("P", "phase"), ("E", "wavelength")]
)
def test_ome_modulo_measurements_are_channels(tmp_path, key, term):
    data = PLANES[:6].reshape(2, 3, 20, 24)
    tifffile.imwrite(
        tmp_path / "a.ome.tif", data, photometric="minisblack", metadata={"axes": f"T{key}YX"}
    )
    scan = cs.read(tmp_path / "a.ome.tif")
    assert scan.axes == "tcyx"
    assert scan.channel_names == tuple(f"{term} {number}" for number in (1, 2, 3))
    np.testing.assert_array_equal(scan.data, data)


def test_ome_modulo_along_time_keeps_the_frame_times(tmp_path):
    data = PLANES[:4].reshape(2, 2, 20, 24)
    metadata = {"axes": "THYX", "Plane": {"DeltaT": [0, 1, 60, 61]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", data, metadata=metadata)
    assert cs.read(tmp_path / "a.ome.tif").times == (0, 60)


@pytest.mark.parametrize(("key", "term"), [("A", "angle"), ("R", "tile"), ("Q", "subimage")])
def test_ome_modulo_views_are_separate_images(tmp_path, key, term):
    data = PLANES[:10].reshape(5, 2, 20, 24)
    tifffile.imwrite(tmp_path / "a.ome.tif", data, metadata={"axes": f"Z{key}YX"})
    scans = read_all_images(tmp_path / "a.ome.tif")
    assert [(scan.name, scan.axes) for scan in scans] == [(f"a_{term}{i}", "zyx") for i in (1, 2)]
    np.testing.assert_array_equal(scans[1].data, data[:, 1])


def test_channels_named_red_green_blue_are_rgb(tmp_path):
    path = tmp_path / "a.ome.tif"
    for names, expected in ((["Red", "Green", "Blue"], True), (["Red", "Green", "DAPI"], False)):
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        tifffile.imwrite(path, PLANES[:3], photometric="minisblack", metadata=metadata)
        assert cs.read(path).rgb is expected


def write_zarr_with_first_axis(path, axis):
    """Write a three-axis OME-Zarr whose first axis has the metadata `axis`."""
    group = zarr.open_group(path, mode="w", zarr_format=2)
    write_zarr_image(group, [PLANES[:5]], "zyx")
    multiscales = group.attrs["multiscales"]
    multiscales[0]["axes"][0] = axis
    group.attrs["multiscales"] = multiscales
    return path


def test_zarr_z_without_unit_is_not_a_distance(tmp_path):
    scan = cs.read(write_zarr_with_first_axis(tmp_path / "a.zarr", {"name": "z", "type": "space"}))
    assert (scan.unit, scan.plane_unit, scan.guessed_stack) == ("unit", "µm", True)


def test_zarr_custom_axis_is_not_time(tmp_path):
    axis = {"name": "tau", "type": "lifetime", "unit": "nanosecond"}
    scan = cs.read(write_zarr_with_first_axis(tmp_path / "a.zarr", axis))
    assert (scan.axes, scan.time_step) == ("cyx", None)


@pytest.mark.parametrize(
    ("axis", "time_step", "spacing"), [(0, 3, (1, 0.2, 0.2)), (1, 10, (3, 0.2, 0.2))]
)
def test_edited_zarr_scale_overrides_embedded_metadata(tmp_path, axis, time_step, spacing):
    labels = np.ones((2, 4, 8, 8), np.uint8)
    like = Scan(labels, "tzyx", time_step=10).corrected(spacing=(1, 0.2, 0.2), unit="µm")
    cs.write_labels(tmp_path / "a.zarr", labels, like)
    group = zarr.open_group(tmp_path / "a.zarr", mode="r+")
    metadata = group.attrs["ome"]
    metadata["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"][axis] = 3
    group.attrs["ome"] = metadata
    scan = cs.read(tmp_path / "a.zarr")
    assert scan.time_step == time_step
    assert scan.spacing == pytest.approx(spacing)
