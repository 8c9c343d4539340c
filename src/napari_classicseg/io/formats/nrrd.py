"""NRRD, including the segmentations of 3D Slicer.

A header lists its axes from the fastest to the slowest, which is the reverse of the array's order.
"""

import io
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ...core.units import LENGTH_UNITS, PIXEL_UNIT, get_unit_ratio, get_unit_symbol, to_seconds
from ..axis_order import RAS_LPS_FLIP, compute_xyz_affine, select_affine_columns, to_xyz_array
from ..embedded_metadata import METADATA_KEY, serialize_embedded_metadata
from ..format_spec import FileFormat, ReadOptions, SeriesInfo
from ._declared_size import MAX_DEFLATE_RATIO, check_declared_size
from ._notices import NO_ORIENTATION, NO_VOXEL_SIZE, describe_non_time_axis
from ._slicer_segments import apply_segments, build_segment_fields

#: The fields as pynrrd parses them: strings, numbers, lists or arrays, depending on the field.
type NrrdHeader = Mapping[str, Any]

_SEGMENTATION_SUFFIX = ".seg.nrrd"
_SPACE_KINDS = ("domain", "space", "???", "none")
#: A nonspatial axis of one of these kinds is read as frames, and any other as channels.
_FRAME_KINDS = (*_SPACE_KINDS, "time", "list")
_MAX_BZIP2_RATIO = 46_000_000
_ASCII_UNIT_NAMES = {"µm": "um", "Å": "angstrom"}


def _read_header(file: IO[bytes]) -> NrrdHeader:
    """Parse the header, and leave `file` at the start of the pixel data."""
    import nrrd

    path = Path(file.name)
    # Given bytes, pynrrd would drop every non-ASCII character.
    lines = (line.decode("utf-8", "replace") for line in iter(file.readline, b""))
    header = nrrd.read_header(lines) if path.stat().st_size else {}
    if not header.keys() >= {"sizes", "encoding"}:
        raise InputError(
            f"The header of {path.name} is truncated: it lacks `sizes` or `encoding`. "
            "Copy the file again."
        )
    return header


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """Return the single image, including the data file of a detached header."""
    with path.open("rb") as file:
        header = _read_header(file)
    data_files = [path.parent / header[key] for key in ("data file", "datafile") if key in header]
    return [SeriesInfo(stem, (path, *data_files))]


def read_nrrd(path: Path, options: ReadOptions) -> Scan:
    """Read the whole file into memory. A 3D Slicer segmentation is read as labels."""
    header, data = _read_header_and_data(path, options.files)
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * data.ndim)]
    spatial_axes = _find_spatial_axes(header, kinds)
    spatial_codes = dict(zip(spatial_axes, "xyz", strict=False))
    header_axes = "".join(
        spatial_codes.get(axis, "t" if kind in _FRAME_KINDS else "c")
        for axis, kind in enumerate(kinds)
    )
    axes = header_axes[::-1]
    is_rgb = any(kind in ("rgb-color", "rgba-color") for kind in kinds)
    if is_rgb:
        data = data.take(range(3), axes.index("c"))
    scan = _apply_geometry(Scan(data, axes, rgb=is_rgb), header, spatial_axes)
    if "Segment0_ID" in header:
        return apply_segments(scan, header)
    return _apply_frame_axes(scan, header, kinds)


def _read_header_and_data(path: Path, files: tuple[Path, ...]) -> tuple[NrrdHeader, np.ndarray]:
    """The data has C order and native byte order. Raises `EOFError` if it is truncated."""
    import nrrd

    with path.open("rb") as file:
        header = _read_header(file)
        # A lower bound of one byte per pixel. pynrrd checks the exact size after decoding.
        max_ratio = _MAX_BZIP2_RATIO if header["encoding"].startswith("bz") else MAX_DEFLATE_RATIO
        check_declared_size(files, math.prod(header["sizes"].tolist()), max_ratio)
        try:
            data = nrrd.read_data(dict(header), file, str(path), index_order="C")
        except nrrd.NRRDError as error:
            if str(error).startswith(("Data ended before", "Size of the data")):
                raise EOFError from error  # pynrrd has a single error type.
            raise
    return header, data.astype(data.dtype.newbyteorder("="), copy=False)


def _apply_frame_axes(scan: Scan, header: NrrdHeader, kinds: list[str]) -> Scan:
    """Set the time step of an axis of kind "time", and add a notice for any other frame axis."""
    for axis, axis_code in enumerate(scan.axes[::-1]):
        length = int(header["sizes"][axis])
        if axis_code != "t" or length == 1:
            continue
        if kinds[axis] != "time":
            notice = describe_non_time_axis(length, f'its kind is "{kinds[axis]}"')
            scan = replace(scan, notices=(*scan.notices, notice))
        elif "spacings" in header and "units" in header and header["spacings"][axis] > 0:
            time_step = to_seconds(header["spacings"][axis], header["units"][axis])
            scan = replace(scan, time_step=time_step)
    return scan


def _find_spatial_axes(header: NrrdHeader, kinds: list[str]) -> list[int]:
    """Return the header's indices of the axes x, y and, if there is one, z."""
    if "space directions" in header:
        has_direction = ~np.isnan(header["space directions"]).any(axis=1)
        return np.flatnonzero(has_direction).tolist()[:3]
    return [axis for axis, kind in enumerate(kinds) if kind in _SPACE_KINDS][:3]


def _apply_geometry(scan: Scan, header: NrrdHeader, spatial_axes: list[int]) -> Scan:
    """Set the affine and unit of `scan`, and add notices for what the header does not state."""
    xyz_affine, unit, has_spacing = _parse_affine(header, spatial_axes, scan.data.ndim)
    to_ras = _parse_anatomical_space(header)
    if to_ras is not None:
        affine = select_affine_columns(to_ras @ xyz_affine, scan.axes)
        notices = () if "space directions" in header else (NO_ORIENTATION,)
        scan = replace(scan, affine=affine, anatomical=True, notices=notices)
        unit = unit or "mm"
    else:
        rows = [*reversed(range(len(spatial_axes))), 3]  # The world axes follow the array's axes.
        scan = replace(scan, affine=select_affine_columns(xyz_affine, scan.axes)[rows])
    if not has_spacing[:2].all():
        return replace(scan, notices=(*scan.notices, NO_VOXEL_SIZE) if unit else scan.notices)
    scan = replace(scan, unit=get_unit_symbol(unit) if unit else PIXEL_UNIT)
    return scan if has_spacing.all() or scan.shape[0] == 1 else scan.with_guessed_stack()


def _parse_affine(
    header: NrrdHeader, spatial_axes: list[int], ndim: int
) -> tuple[np.ndarray, str, np.ndarray]:
    """Return the 4 x 4 xyz affine, its unit or "", and whether each axis has a stated spacing."""
    xyz_affine = np.eye(4)
    spatial_count = len(spatial_axes)
    if "space directions" in header:
        directions = header["space directions"][spatial_axes, :3].T
        world_ndim = len(directions)
        xyz_affine[:world_ndim, :spatial_count] = directions
        xyz_affine[:world_ndim, 3] = header.get("space origin", np.zeros(3))[:world_ndim]
        has_spacing = np.ones(spatial_count, bool)
        units = header.get("space units", [""])[:3]
    else:
        spacing = np.asarray(header.get("spacings", np.full(ndim, np.nan)))[spatial_axes]
        has_spacing = np.nan_to_num(spacing) != 0
        xyz_affine[range(spatial_count), range(spatial_count)] = np.where(has_spacing, spacing, 1)
        units = [header.get("units", [""] * ndim)[axis] for axis in spatial_axes]
    x_unit = units[0]
    for row, row_unit in enumerate(units):
        xyz_affine[row] *= get_unit_ratio(get_unit_symbol(row_unit), get_unit_symbol(x_unit)) or 1
    return xyz_affine, x_unit, has_spacing


def _parse_anatomical_space(header: NrrdHeader) -> np.ndarray | None:
    """Return the 4 x 4 flip from the header's space to RAS, or None if it is not anatomical.

    The space is either abbreviated, as in "LPS", or spelled out, as in "left-posterior-superior".
    """
    words = header.get("space", "").upper().removesuffix("-TIME").split("-")
    abbreviation = "".join(word[:1] for word in words) if len(words) == 3 else words[0][:3]
    if abbreviation not in ("RAS", "LAS", "LPS"):
        return None
    signs = [1 if direction in "RAS" else -1 for direction in abbreviation]
    return np.diag([*signs, 1])


def read_embedded_metadata(path: Path) -> str | None:
    with path.open("rb") as file:
        return _read_header(file).get(METADATA_KEY)


def write_nrrd(path: Path, scan: Scan) -> None:
    """Write a compressed NRRD. Labels in a .seg.nrrd file get 3D Slicer's segment fields."""
    import nrrd

    is_segmentation = path.name.lower().endswith(_SEGMENTATION_SUFFIX) and scan.holds_labels
    if is_segmentation and scan.frame_count > 1:
        raise InputError(
            f"The labels have {scan.frame_count} frames, but a 3D Slicer segmentation holds one. "
            "Use the file extension .nrrd instead of .seg.nrrd."
        )
    data = to_xyz_array(scan)
    spatial_count = 3
    if is_segmentation:
        data = data.reshape(data.shape[:3])
    elif len(scan.shape) == 2 and not scan.anatomical:
        data = data[:, :, 0]
        spatial_count = 2
    buffer = io.BytesIO()
    header = _build_geometry_fields(scan, spatial_count, data.ndim - spatial_count)
    nrrd.write(buffer, data, header, compression_level=1)
    # pynrrd writes only ASCII, so the fields that contain user text are inserted afterwards.
    text_fields = {METADATA_KEY: serialize_embedded_metadata(scan)}
    if is_segmentation:
        text_fields |= build_segment_fields(data, scan.names)
    text_lines = "".join(f"\n{key}:={value}" for key, value in text_fields.items())
    header_bytes, _, pixel_bytes = buffer.getvalue().partition(b"\n\n")
    path.write_bytes(header_bytes + text_lines.encode() + b"\n\n" + pixel_bytes)


def _build_geometry_fields(
    scan: Scan, spatial_count: int, frame_axis_count: int
) -> dict[str, object]:
    """Return the header for data with `spatial_count` spatial axes, followed by the frame axes."""
    xyz_affine = compute_xyz_affine(scan)
    header: dict[str, object] = {}
    if scan.anatomical:
        header["space"] = "left-posterior-superior"
        xyz_affine = RAS_LPS_FLIP @ xyz_affine
    else:
        header["space dimension"] = spatial_count
    spatial_directions = xyz_affine[:spatial_count, :spatial_count].T
    frame_directions = np.full((frame_axis_count, spatial_count), np.nan)
    header["kinds"] = ["domain"] * spatial_count + ["list"] * frame_axis_count
    header["space directions"] = np.vstack([spatial_directions, frame_directions])
    header["space origin"] = xyz_affine[:spatial_count, 3]
    if scan.unit in LENGTH_UNITS:
        header["space units"] = [_ASCII_UNIT_NAMES.get(scan.unit, scan.unit)] * spatial_count
    return header


FORMAT = FileFormat(
    "NRRD",
    (_SEGMENTATION_SUFFIX, ".nrrd", ".nhdr"),
    read=read_nrrd,
    list_series=list_series,
    write=write_nrrd,
    read_embedded_metadata=read_embedded_metadata,
    writable_suffixes=(_SEGMENTATION_SUFFIX, ".nrrd"),
    label_suffix=".nrrd",
)
