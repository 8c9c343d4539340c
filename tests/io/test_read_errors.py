"""A file that cannot be read is refused when it is opened, with its true cause."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
import zarr
from helpers.file_factories import TZCYX_STACK, write_lif, write_zarr_image
from helpers.microscopy_files import Subblock, write_czi
from PIL import Image

import napari_classicseg as cs

PLANE = TZCYX_STACK[0, 0, 0]


@pytest.mark.parametrize("compression", [None, "zlib", "zstd", "lzw", "png"])
@pytest.mark.parametrize("side_length", [5_000, 60_000, 1_000_000])
@pytest.mark.parametrize("is_single_strip", [False, True])
def test_oversized_tiff_header_is_refused(tmp_path, compression, side_length, is_single_strip):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANE, compression=compression, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name in ["ImageWidth", "ImageLength"] + ["RowsPerStrip"] * is_single_strip:
            file.pages.first.tags[name].overwrite(side_length, dtype="I")
    with pytest.raises(cs.InputError, match=f"declares {side_length:,} x {side_length:,} pixels"):
        cs.read(path)


def test_oversized_png_header_is_refused(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(PLANE).save(path)
    content = bytearray(path.read_bytes())
    struct.pack_into(">2I", content, 16, 10**6, 10**6)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(cs.InputError, match="pixels"):
        cs.read(path)


def write_sparse_zarr(path, side_length):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    write_zarr_image(group, [PLANE])
    group["0"].resize((side_length, side_length))
    return path


def test_oversized_zarr_header_is_refused(tmp_path):
    with pytest.raises(cs.InputError, match="declares 1,000,000 x 1,000,000 pixels"):
        cs.read(write_sparse_zarr(tmp_path / "a.zarr", 10**6))


@pytest.mark.parametrize(
    "subblocks",
    [
        [Subblock(PLANE, declared_shape=(10**6, 10**6))],
        [Subblock(PLANE, declared_shape=(60_000, 60_000))],
        [Subblock(PLANE, {"T": 0}), Subblock(PLANE, {"T": 10**8})],
    ],
)
def test_oversized_czi_header_is_refused(tmp_path, subblocks):
    with pytest.raises(cs.InputError, match=r"a\.czi"):
        cs.read(write_czi(tmp_path / "a.czi", subblocks))


def test_oversized_lif_header_is_refused(tmp_path):
    path = tmp_path / "a.lif"
    write_lif(path, {"a": np.zeros((1000, 2, 100), np.uint16)})
    stated, overstated = (f'Elements="{n}"'.encode("utf-16-le") for n in (1000, 9999))
    path.write_bytes(path.read_bytes().replace(stated, overstated))
    with pytest.raises(cs.InputError, match="declares 3,999,600 bytes"):
        cs.read(path)


def test_large_sparse_zarr_opens(tmp_path):
    scan = cs.read(write_sparse_zarr(tmp_path / "a.zarr", 100_000))
    assert scan.shape == (100_000, 100_000)
    np.testing.assert_array_equal(scan.data[:20, :24], PLANE)


def test_large_sparse_tiff_opens(tmp_path):
    tile = np.ones((1024, 1024), np.uint8)
    tiles = (tile if index == 0 else None for index in range(100 * 100))
    options = {"dtype": np.uint8, "tile": tile.shape, "compression": "zstd"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(102_400, 102_400), **options)
    scan = cs.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(scan.data[0, 1023:1025], [1, 0])


@pytest.mark.parametrize("compression", ["zlib", "zstd", "lzw", "lzma", "png", "jpeg"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 2000}, {"tile": (512, 512)}])
def test_well_compressed_tiff_opens(tmp_path, compression, layout):
    pixels = np.full((2000, 2000), 128, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression=compression, **layout)
    np.testing.assert_array_equal(cs.read(tmp_path / "a.tif").data, pixels)


def test_overstated_strip_byte_count_is_not_truncation(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANE, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["StripByteCounts"].overwrite(PLANE.nbytes + 100)
    np.testing.assert_array_equal(cs.read(path).data, PLANE)


def test_unsupported_compression_is_not_called_truncated(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANE, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(32895)
    with pytest.raises(cs.InputError, match="IT8CTPAD") as error:
        cs.read(path)
    assert "truncated" not in str(error.value)


def test_directory_of_separate_images_needs_series(tmp_path):
    for index in range(3):
        tifffile.imwrite(tmp_path / f"t{index}.tif", TZCYX_STACK[0, index, 0])
    with pytest.raises(cs.InputError, match="3 separate images"):
        cs.read(tmp_path)
    np.testing.assert_array_equal(cs.read(tmp_path, series=2).data, TZCYX_STACK[0, 2, 0])
