"""ITK's MetaImage: a single .mha file, or an .mhd header with separate data files."""

import glob
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ...core.units import PIXEL_UNIT
from ..axis_order import RAS_LPS_FLIP, compute_xyz_affine, select_affine_columns, to_xyz_array
from ..embedded_metadata import METADATA_KEY, serialize_embedded_metadata
from ..format_spec import FileFormat, ReadOptions, SeriesInfo
from ._declared_size import MAX_DEFLATE_RATIO, check_declared_size
from ._notices import NO_ORIENTATION, NO_VOXEL_SIZE, describe_non_time_axis

if TYPE_CHECKING:
    import SimpleITK as sitk

_MAX_FIELD_LENGTH = 30_000  #: ITK's buffer for a header line is slightly larger.


def _read_fields(path: Path) -> dict[str, str]:
    """Return the raw header fields. ITK does not report which ones it replaced by defaults."""
    fields = {}
    with path.open("rb") as file:
        for line in file:
            key, _, value = line.decode("utf-8", "replace").partition("=")
            fields[key.strip()] = value.strip()
            if key.strip() == "ElementDataFile":  # Always the last field.
                break
    return fields


def _find_data_files(path: Path) -> list[Path]:
    """Return the existing files of ElementDataFile: a name, a LIST, or a printf pattern."""
    field = _read_fields(path).get("ElementDataFile", "")
    printf_match = re.match(r"(.*)%\d*d(\S*)", field)
    if field.startswith("LIST"):
        lines = path.read_text("utf-8", "replace").partition("ElementDataFile")[2].splitlines()
        names = [line.strip() for line in lines[1:]]
    elif printf_match:
        pattern = f"{glob.escape(printf_match[1])}[0-9]*{glob.escape(printf_match[2])}"
        return sorted(path.parent.glob(pattern))
    else:
        names = [field]
    # ITK also accepts a compressed file with the same name.
    candidates = [path.parent / (name + suffix) for name in names for suffix in ("", ".gz", ".Z")]
    return [file for file in candidates if file.is_file()]


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    return [SeriesInfo(stem, (path, *_find_data_files(path)))]


def read_metaimage(path: Path, options: ReadOptions) -> Scan:
    """Read the whole file into memory, as an anatomical scan. Axes beyond the third are frames."""
    import SimpleITK as sitk

    fields = _read_fields(path)
    _check_data_files(path, fields, options.files)
    image = sitk.ReadImage(path, imageIO="MetaImageIO")
    data = sitk.GetArrayFromImage(image)
    ndim = image.GetDimension()  # Without the channel axis.
    axes = "zyx"[-ndim:].rjust(ndim, "t").ljust(data.ndim, "c")
    has_spacing = bool(fields.keys() & {"ElementSpacing", "ElementSize"})
    notices = [] if has_spacing else [NO_VOXEL_SIZE]
    if not fields.keys() & {"TransformMatrix", "Orientation", "Rotation"}:
        notices.append(NO_ORIENTATION)
    if ndim > 3 and len(data) > 1:
        notices.append(describe_non_time_axis(len(data), "MetaImage does not name its axes"))
    return Scan(
        data,
        axes,
        affine=select_affine_columns(RAS_LPS_FLIP @ _get_lps_affine(image), axes),
        unit="mm" if has_spacing else PIXEL_UNIT,
        rgb=axes.endswith("c") and data.shape[-1] == 3 and data.dtype == np.uint8,
        anatomical=True,
        notices=tuple(notices),
    )


def _check_data_files(path: Path, fields: Mapping[str, str], files: tuple[Path, ...]) -> None:
    """Raise an error if the pixel data is missing, or too small for the declared shape."""
    if "ElementDataFile" not in fields:
        raise InputError(
            f"{path.name} is truncated, or is not a MetaImage: its header has no ElementDataFile. "
            "Copy it again."
        )
    data_file = fields["ElementDataFile"]
    if data_file.upper() != "LOCAL" and len(files) == 1:
        raise FileNotFoundError(data_file)
    # A lower bound of one byte per pixel. ITK itself checks the exact size, after allocating it.
    shape = [int(length) for length in fields.get("DimSize", "").split()]
    sample_count = math.prod(shape) * int(fields.get("ElementNumberOfChannels", 1))
    check_declared_size(files, sample_count, MAX_DEFLATE_RATIO)


def _get_lps_affine(image: sitk.Image) -> np.ndarray:
    """Return the 4 x 4 affine from pixel indices (x, y, z) to ITK's LPS coordinates."""
    ndim = image.GetDimension()
    spatial_ndim = min(ndim, 3)
    linear_part = np.reshape(image.GetDirection(), (ndim, ndim)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:spatial_ndim, :spatial_ndim] = linear_part[:spatial_ndim, :spatial_ndim]
    affine[:spatial_ndim, 3] = image.GetOrigin()[:spatial_ndim]
    return affine


def _set_lps_affine(image: sitk.Image, affine: np.ndarray) -> None:
    """Set the spacing, direction and origin of `image`. This is the inverse of the getter."""
    ndim = image.GetDimension()
    spatial_ndim = min(ndim, 3)
    linear_part = np.eye(ndim)
    linear_part[:spatial_ndim, :spatial_ndim] = affine[:spatial_ndim, :spatial_ndim]
    origin = np.zeros(ndim)
    origin[:spatial_ndim] = affine[:spatial_ndim, 3]
    spacing = np.linalg.norm(linear_part, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((linear_part / spacing).ravel().tolist())
    image.SetOrigin(origin.tolist())


def read_embedded_metadata(path: Path) -> str | None:
    """Return the JSON in a custom header field, if there is any. No pixels are read."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader.GetMetaData(METADATA_KEY) if reader.HasMetaDataKey(METADATA_KEY) else None


def write_metaimage(path: Path, scan: Scan) -> None:
    """Write a compressed .mha file, in millimeters."""
    import SimpleITK as sitk

    data = to_xyz_array(scan)
    affine = compute_xyz_affine(scan, "mm")
    if scan.anatomical:  # Other images are stored along ITK's axes, without a flip.
        affine = RAS_LPS_FLIP @ affine
    is_in_xy_plane = not affine[2, [0, 1, 3]].any()
    if data.ndim == 3 and len(scan.shape) == 2 and is_in_xy_plane:
        data = data[..., 0]
    image = sitk.GetImageFromArray(data.T, isVector=False)
    _set_lps_affine(image, affine)
    image.SetMetaData(METADATA_KEY, serialize_embedded_metadata(scan, _MAX_FIELD_LENGTH))
    # With an uppercase suffix, ITK would write the pixels to a second file.
    lowercase_path = path.with_suffix(".mha")
    sitk.WriteImage(image, lowercase_path, useCompression=True, compressionLevel=1)
    lowercase_path.replace(path)


FORMAT = FileFormat(
    "MetaImage",
    (".mha", ".mhd"),
    read=read_metaimage,
    list_series=list_series,
    write=write_metaimage,
    read_embedded_metadata=read_embedded_metadata,
    writable_suffixes=(".mha",),
    label_suffix=".mha",
)
