"""The vendor formats CZI, LIF, ND2 and MRC, which need the extra `formats`."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import mrcfile
import nd2
import numpy as np
import pytest
from helpers.file_factories import TZCYX_STACK, write_lif

import napari_classicseg as cs
from napari_classicseg.io.discovery import read_all_images

pytestmark = pytest.mark.usefixtures("in_memory_and_lazy")
CZI_DIRECTORY = Path(__file__).parents[1] / "data" / "czi"
CZI_PIXELS = np.arange(540, dtype=np.uint16).reshape(2, 3, 3, 5, 6) * 7


def test_czi_scenes_are_separate_images_with_named_channels():
    scans = read_all_images(CZI_DIRECTORY / "scenes.czi")
    assert np.array_equal([scan.data for scan in scans], CZI_PIXELS)
    assert (scans[1].axes, scans[1].channel_names) == ("zcyx", ("DAPI", "GFP", "Cy5"))
    assert (scans[1].spacing, scans[1].unit) == (pytest.approx((0.5, 0.1, 0.1)), "µm")


def test_czi_color_image_is_rgb():
    scan = cs.read(CZI_DIRECTORY / "colors.czi")
    assert scan.rgb
    assert np.array_equal(scan.data, np.moveaxis(CZI_PIXELS[0, 0], 0, -1).astype(np.uint8))


def test_czi_is_zero_where_no_tile_was_recorded():
    expected = np.zeros((2, 2, 5, 9006), np.uint16)
    expected[..., :6], expected[..., -6:] = CZI_PIXELS[:, :2, :2]
    expected[1, 1] = 0
    scan = cs.read(CZI_DIRECTORY / "tiles.czi")
    assert scan.axes == "tcyx"
    assert np.array_equal(scan.data, expected)


def test_a_later_czi_tile_covers_an_earlier_one():
    expected = np.zeros((6, 8))
    expected[:4, :5] = 1
    expected[:4, 3:] = 2
    expected[2:, 1:6] = 3
    assert np.array_equal(cs.read(CZI_DIRECTORY / "overlaps.czi").data, expected)


@pytest.mark.parametrize(
    ("marker", "offset", "cause"),
    [(b"DV", 14, "keeps pixels in other files"), (b"T\0\0\0", 8, "line or point scan")],
)
def test_czi_that_would_be_read_in_part_is_refused(tmp_path, marker, offset, cause):
    """A tile's file number or its count of frames is changed."""
    data = bytearray((CZI_DIRECTORY / "tiles.czi").read_bytes())
    data[data.index(marker, data.index(b"ZISRAWDIRECTORY")) + offset] = 2
    (tmp_path / "a.czi").write_bytes(data)
    with pytest.raises(cs.InputError, match=cause):
        cs.read(tmp_path / "a.czi")


def test_lif_images_have_their_names(tmp_path):
    write_lif(
        tmp_path / "a.lif",
        {"wild type": TZCYX_STACK[0, :, 0].copy(), "ko": TZCYX_STACK[1, :, 0].copy()},
    )
    scans = read_all_images(tmp_path / "a.lif")
    assert [scan.name for scan in scans] == ["a_wild_type", "a_ko"]
    assert np.array_equal([scan.data for scan in scans], TZCYX_STACK[:, :, 0])
    assert (scans[0].spacing, scans[0].channel_names) == (pytest.approx((2, 0.5, 0.5)), ("DAPI",))


def test_nd2_position_has_its_own_frames_and_times(tmp_path, monkeypatch):
    """No library writes ND2, so the reading library is replaced."""
    frames = TZCYX_STACK.swapaxes(0, 1).reshape(10, 3, 20, 24)
    volume = SimpleNamespace(
        axesCalibrated=(True, True, False), axesInterpretation=("distance",) * 3
    )
    file = SimpleNamespace(
        sizes={"T": 5, "P": 2, "C": 3, "Y": 20, "X": 24},
        dtype=frames.dtype,
        is_legacy=False,
        metadata=SimpleNamespace(
            channels=[
                SimpleNamespace(channel=SimpleNamespace(name=name), volume=volume) for name in "abc"
            ]
        ),
        voxel_size=lambda: (0.2, 0.3, 1.0),
        read_frame=frames.__getitem__,
        frame_metadata=lambda index: SimpleNamespace(
            channels=[SimpleNamespace(time=SimpleNamespace(relativeTimeMs=500 * index))]
        ),
    )
    monkeypatch.setattr(nd2, "ND2File", lambda path: nullcontext(file))
    (tmp_path / "a.nd2").touch()
    scan = cs.read(tmp_path / "a.nd2", series=1)
    assert np.array_equal(scan.data, TZCYX_STACK[1])
    assert (scan.axes, scan.spacing, scan.channel_names) == ("tcyx", (0.3, 0.2), ("a", "b", "c"))
    assert scan.times == (0.5, 1.5, 2.5, 3.5, 4.5)


def test_mrc_axis_mapping_and_image_stacks_are_read(tmp_path):
    volume = TZCYX_STACK[0, :, 0]
    with mrcfile.new(tmp_path / "a.mrc", volume) as file:
        file.voxel_size = (2, 3, 4)
        file.header.origin = (10, 20, 30)
    scan = cs.read(tmp_path / "a.mrc")
    assert (scan.spacing, scan.unit, scan.world_affine[:3, 3].tolist()) == (
        (4, 3, 2),
        "Å",
        [30, 20, 10],
    )
    with mrcfile.open(tmp_path / "a.mrc", "r+") as file:
        file.header.mapc = 3
        file.header.mapr = 1
        file.header.maps = 2
    assert np.array_equal(cs.read(tmp_path / "a.mrc").data, volume.transpose(2, 0, 1))
    with mrcfile.new(tmp_path / "a.mrcs", volume) as file:
        file.set_image_stack()
        file.voxel_size = 2
    assert cs.read(tmp_path / "a.mrcs").describe() == "2-D, 2 x 2 Å, 5 frames"
