"""Checks that a TIFF holds the pixels that it declares. tifffile would fill the rest with zeros."""

import math
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from ...core.errors import InputError
from ._sparse_size import build_size_error

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

#: A page that is compressed by more than this factor is verified by decoding a strip or tile.
_MAX_UNVERIFIED_RATIO = 100
#: None, LZW, Deflate (two codes), PackBits, LZMA and Zstandard.
_BYTE_STREAM_COMPRESSIONS = (1, 5, 8, 32946, 32773, 34925, 50000)


def check_header(file: TiffFile, files: tuple[Path, ...]) -> None:
    """Run this before `file.series`, which allocates a list item for each declared OME plane."""
    if not file.pages:
        raise _build_truncation_error(files[0])
    stored_bytes = sum(path.stat().st_size for path in files if path.exists())
    root = ElementTree.fromstring(file.ome_metadata or "<OME/>")
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if pixels.find("{*}TiffData") is None:
            continue
        shape = [int(pixels.get(f"Size{key}", 1)) for key in "TZCYX"]
        # Each page takes more than a byte, whatever its compression.
        if not any(page.size * stored_bytes >= math.prod(shape) for page in file.pages):
            raise build_size_error(files[0], shape, f"it stores only {stored_bytes:,} bytes")


def check_complete(file: TiffFile, series: TiffPageSeries, files: tuple[Path, ...]) -> None:
    """Raise `InputError` with the cause if any page of `series` is absent or cut off."""
    if _is_truncated(file, series):
        raise _build_truncation_error(files[0])
    page_count = series.size // series.keyframe.size
    if series.dataoffset is not None:
        return
    stored_count = sum(page is not None for page in series) if series.kind == "ome" else len(series)
    if stored_count >= page_count:
        return
    missing_names = [path.name for path in files if not path.exists()]
    if missing_names:
        raise InputError(
            f"{files[0].name} is one of a set whose file {missing_names[0]} is missing. "
            "Copy all of it."
        )
    raise InputError(
        f"{files[0].name} declares {page_count:,} planes but stores {stored_count:,}, as after an "
        "acquisition that was stopped. Export the acquired planes as a new file."
    )


def _is_truncated(file: TiffFile, series: TiffPageSeries) -> bool:
    """Return whether the page chain, the pixel data or an ImageJ stack exceeds the file size."""
    handle = file.filehandle
    last_page = file.pages[-1]
    handle.seek(file.pages.next_page_offset or 0)
    if handle.read(file.tiff.offsetsize).strip(b"\0") and not file.is_scanimage:
        return True  # The chain of pages leads beyond the end of the file.
    keyframe = last_page.keyframe
    if keyframe is not None and keyframe.is_final:  # Some writers overstate the last byte count.
        data_end = last_page.dataoffsets[0] + keyframe.nbytes
    else:
        data_end = max(np.add(last_page.dataoffsets, last_page.databytecounts), default=0)
    if series.dataoffset is not None and series.keyframe.parent is file:
        data_end = max(data_end, series.dataoffset + series.nbytes)
    if data_end > handle.size:
        return True
    if not file.is_imagej or file.is_ome:
        return False
    plane_count = (file.imagej_metadata or {}).get("images", 1)
    return bool(file.series[0].size < plane_count * math.prod(file.pages.first.shaped[2:4]))


def _build_truncation_error(path: Path) -> InputError:
    return InputError(
        f"{path.name} is truncated: it ends before the data that its header declares. Copy it "
        "again."
    )


def check_page_size(page: TiffPage, path: Path) -> None:
    """Raise `InputError` if a page declares more pixels than its strips or tiles hold."""
    handle = page.parent.filehandle
    if page.nbytes <= handle.size or handle.closed:  # Closed: another file of an OME set.
        return
    segment_count = math.prod(page.chunked)
    if len(page.dataoffsets) < segment_count:
        evidence = f"it lists {len(page.dataoffsets):,} of their {segment_count:,} strips or tiles"
        raise build_size_error(path, page.shape, evidence)
    if page.nbytes <= handle.size * _MAX_UNVERIFIED_RATIO or not page.databytecounts[0]:
        return
    handle.seek(page.dataoffsets[0])
    segment = handle.read(min(page.databytecounts[0], handle.size))
    if not _can_decode_declared_size(page, segment):
        evidence = f"a strip or tile of {len(segment):,} bytes does not decode to its size"
        raise build_size_error(path, page.shape, evidence)


def _can_decode_declared_size(page: TiffPage, first_segment: bytes) -> bool:
    import tifffile

    if page.compression in _BYTE_STREAM_COMPRESSIONS and page.fillorder == 1:
        # `page.decode` would allocate the declared size and pad a short strip with zeros.
        bit_count = 8 * len(tifffile.TIFF.DECOMPRESSORS[page.compression](first_segment))
        return bit_count >= min(math.prod(page.chunks), page.size)
    try:
        page.decode(first_segment, 0, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    except tifffile.TiffFileError:
        return False
    return True
