"""MRC: the density maps, tomograms and image stacks of electron microscopy."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan, create_scale_affine
from ..format_spec import FileFormat, ReadOptions, SeriesInfo
from . import parrec
from ._plane_reader import PlaneReader, assemble_planes

_IMOD_STAMP = 1146047817
_IMOD_FIELDS_OFFSET = 152  #: The byte offset of imodStamp, which is followed by imodFlags.
_IMOD_SIGNED_BYTES = 1  #: A bit of imodFlags.
_UNSUPPORTED_MODES = {3: "complex integer", 16: "RGB", 101: "4-bit"}
_DEFAULT_VOXEL_SIZE_NOTICE = (
    "The voxel size is exactly 1 Å, which many programs write when it is unknown. Give the "
    "spacing if it is not the true size."
)


class _MrcInfo(NamedTuple):
    """The header of a file, and the properties that mrcfile derives from it."""

    header: np.recarray
    shape: tuple[int, ...]
    dtype: np.dtype
    voxel_size: tuple[float, ...]  #: Along x, y and z, in Å.
    is_image_stack: bool


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """Return the single image. A .rec file with a Philips header is delegated to `parrec`."""
    parrec_header_path = parrec.find_header(path)
    if parrec_header_path:
        return parrec.list_series(parrec_header_path, stem)
    return [SeriesInfo(stem, (path,))]


def read_mrc(path: Path, options: ReadOptions) -> Scan:
    """Read an image on the axes (t,) (z,) y, x. The images in an .mrcs stack are frames."""
    parrec_header_path = parrec.find_header(path)
    if parrec_header_path:
        return parrec.read_parrec(parrec_header_path, options)
    info = _read_info(path)
    ndim = len(info.shape)
    axes = "tzyx"[-ndim:]
    open_reader = partial(_open_planes, path.resolve(), info.dtype)
    data = assemble_planes(open_reader, axes, info.shape, info.dtype, options.max_in_memory_bytes)
    axis_mapping = _get_axis_mapping(info)
    stored_spatial_axes = "".join("xyz"[axis] for axis in reversed(axis_mapping))
    stored_axes = stored_spatial_axes.rjust(ndim, "t")[-ndim:]
    scan = Scan(data.transpose([stored_axes.index(axis_code) for axis_code in axes]), axes)
    x_size, _, z_size = info.voxel_size
    if 0 < x_size < np.inf:
        scan = replace(scan, affine=_compute_affine(info, len(scan.shape)), unit="Å")
    if info.voxel_size == (1, 1, 1):
        scan = replace(scan, notices=(_DEFAULT_VOXEL_SIZE_NOTICE,))
    if info.is_image_stack and path.suffix.lower() == ".mrcs":
        return scan.corrected("tyx")
    # Other stacks are only guessed to be volumes: some programs mark tomograms as stacks.
    lacks_slice_distance = "z" in axes and x_size > 0 and not 0 < z_size < np.inf
    return scan.with_guessed_stack() if info.is_image_stack or lacks_slice_distance else scan


def _read_info(path: Path) -> _MrcInfo:
    """Read the header. Raise `InputError` if it is invalid, or if its layout is unsupported."""
    import mrcfile

    # A permissive reader warns about an invalid header, and sets `data` to None.
    with warnings.catch_warnings(action="ignore"), mrcfile.mmap(path, permissive=True) as file:
        header = file.header.copy()
        if int(header.mode) in _UNSUPPORTED_MODES:
            raise InputError(
                f"{path.name} holds {_UNSUPPORTED_MODES[int(header.mode)]} pixels (MRC mode "
                f"{header.mode}), which are not supported. Convert it to another mode, for "
                "example with IMOD."
            )
        if file.data is None:
            raise _build_unreadable_error(path, header)
        dtype = file.data.dtype.newbyteorder("=")
        if _has_unsigned_bytes(header):
            dtype = np.dtype(np.uint8)
        info = _MrcInfo(
            header, file.data.shape, dtype, file.voxel_size.item(), file.is_image_stack()
        )
    if not np.allclose([angle or 90 for angle in header.cellb.item()], 90):
        raise InputError(
            f"{path.name} is a crystallographic map on a skewed grid, which is not supported. "
            "Resample it onto an orthogonal grid."
        )
    return info


def _has_unsigned_bytes(header: np.recarray) -> bool:
    """Mode 0 is signed in MRC2014, but unsigned in older files and by default in IMOD's."""
    if header.mode != 0:
        return False
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["mode"], 2, _IMOD_FIELDS_OFFSET)
    if stamp == _IMOD_STAMP:
        return not flags & _IMOD_SIGNED_BYTES
    return bool(header.dmin >= 0 and header.dmax > 127)


def _build_unreadable_error(path: Path, header: np.recarray) -> InputError:
    if path.suffix.lower() == ".rec" and not bytes(header.map).startswith(b"MAP"):
        return InputError(
            f"{path.name} has no valid MRC header. If it is a Philips REC file, put its .PAR file "
            "in the same directory."
        )
    return InputError(
        f"{path.name} is truncated, or not an MRC file: it does not hold the {header.nx} x "
        f"{header.ny} x {header.nz} pixels that its header declares. Copy it again."
    )


def _get_axis_mapping(info: _MrcInfo) -> list[int]:
    """Return the world axis (0 is x, 1 is y, 2 is z) of the stored columns, rows and sections."""
    identity = [0, 1, 2]
    axis_mapping = [int(info.header[key]) - 1 for key in ("mapc", "mapr", "maps")]
    return axis_mapping if sorted(axis_mapping) == identity and len(info.shape) > 2 else identity


def _compute_affine(info: _MrcInfo, spatial_ndim: int) -> np.ndarray:
    """Return the affine in Å for the axes (z,) y, x. An invalid voxel size defaults to x's."""
    header = info.header
    is_valid = np.isfinite(info.voxel_size) & np.greater(info.voxel_size, 0)
    xyz_spacing = np.where(is_valid, info.voxel_size, info.voxel_size[0])
    if any(header.origin.item()):
        xyz_origin = np.array(header.origin.item())
    else:
        start_indices = np.array([header.nxstart, header.nystart, header.nzstart])
        xyz_origin = start_indices[np.argsort(_get_axis_mapping(info))] * xyz_spacing
    return create_scale_affine(xyz_spacing[:spatial_ndim][::-1], xyz_origin[:spatial_ndim][::-1])


@contextmanager
def _open_planes(path: Path, dtype: np.dtype) -> Iterator[PlaneReader]:
    import mrcfile

    with mrcfile.mmap(path, permissive=True) as file:
        yield lambda index, rows, columns: np.array(file.data[*index, rows, columns], dtype)


FORMAT = FileFormat(
    "MRC",
    (".mrc", ".mrcs", ".map", ".rec"),
    read=read_mrc,
    list_series=list_series,
    extra="formats",
)
