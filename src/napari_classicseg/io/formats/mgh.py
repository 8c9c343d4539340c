"""FreeSurfer's MGH format, and its gzip-compressed variant MGZ."""

import math
import struct
from pathlib import Path

import numpy as np

from ...core.scan import Scan
from ...core.units import PIXEL_UNIT
from ..axis_order import compute_xyz_affine, to_xyz_array
from ..embedded_metadata import is_embedded_metadata, serialize_embedded_metadata
from ..format_spec import FileFormat, ReadOptions
from ._declared_size import MAX_DEFLATE_RATIO, check_declared_size
from ._notices import NO_ORIENTATION, NO_VOXEL_SIZE

_SUFFIXES = (".mgz", ".mgh")
_TAG_HEADER = struct.Struct(">iq")  #: The type and the byte length of a tag after the footer.
_COMMAND_LINE_TAG = 3  #: The tag type that holds free text.


def read_mgh(path: Path, options: ReadOptions) -> Scan:
    """Read the whole file into memory, as an anatomical scan on the axes x, y, z and maybe t."""
    import nibabel

    image = nibabel.load(path, mmap=False)
    assert isinstance(image, nibabel.MGHImage)
    byte_count = math.prod(map(int, image.shape)) * image.get_data_dtype().itemsize
    max_ratio = MAX_DEFLATE_RATIO if path.suffix.lower() == ".mgz" else 1
    check_declared_size([path], byte_count, max_ratio)
    data = np.asarray(image.dataobj)
    has_geometry = _has_geometry(path)
    repetition_seconds = float(image.header["tr"]) / 1000
    return Scan(
        data.astype(data.dtype.newbyteorder("="), copy=False),
        "xyzt"[: data.ndim],
        np.array(image.affine, float),
        "mm" if has_geometry else PIXEL_UNIT,
        time_step=repetition_seconds if repetition_seconds and data.ndim > 3 else None,
        anatomical=True,
        notices=() if has_geometry else (NO_VOXEL_SIZE, NO_ORIENTATION),
    )


def _has_geometry(path: Path) -> bool:
    """Read the raw `goodRASFlag`. nibabel sets it, with a default geometry, when loading."""
    import nibabel
    from nibabel.freesurfer.mghformat import header_dtype

    with nibabel.openers.ImageOpener(str(path)) as file:
        header = np.frombuffer(file.read(header_dtype.itemsize), header_dtype)
    return bool(header["goodRASFlag"][0])


def read_embedded_metadata(path: Path) -> str | None:
    """Return the JSON in the first tag after the footer, if there is any."""
    import nibabel
    from nibabel.freesurfer.mghformat import MGHHeader, header_dtype, hf_dtype

    footer_size = hf_dtype.itemsize - header_dtype.itemsize
    with nibabel.openers.ImageOpener(str(path)) as file:
        footer_offset = MGHHeader.from_fileobj(file).get_footer_offset()
        file.seek(footer_offset + footer_size + _TAG_HEADER.size)
        content = file.read().partition(b"\0")[0]
    return content.decode() if is_embedded_metadata(content) else None


def write_mgh(path: Path, scan: Scan) -> None:
    """Write `scan` in millimeters, as one of the dtypes uint8, int16, int32 and float32."""
    import nibabel

    data = to_xyz_array(scan)
    if data.dtype not in (np.uint8, np.int16):
        data = data.astype(np.float32 if data.dtype.kind == "f" else np.int32)
    if data.shape[3:] == (1,):
        data = data[..., 0]
    image = nibabel.MGHImage(data, compute_xyz_affine(scan, "mm"))
    image.header["tr"] = (scan.time_step or 0) * 1000
    tag_content = serialize_embedded_metadata(scan).encode() + b"\0"
    tag = _TAG_HEADER.pack(_COMMAND_LINE_TAG, len(tag_content)) + tag_content
    with nibabel.openers.ImageOpener(str(path), "wb") as stream:
        stream.write(image.to_bytes() + tag)


FORMAT = FileFormat(
    "MGZ",
    _SUFFIXES,
    read=read_mgh,
    write=write_mgh,
    read_embedded_metadata=read_embedded_metadata,
    writable_suffixes=_SUFFIXES,
)
