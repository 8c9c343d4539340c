"""NIfTI and Analyze, as single files or .hdr/.img pairs. Voxel order and affine are preserved."""

import gzip
import math
import shutil
import tempfile
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.arrays import Array, Window
from ...core.errors import InputError
from ...core.scan import Scan
from ...core.units import PIXEL_UNIT, get_unit_ratio, get_unit_symbol, to_seconds
from ..axis_order import compute_xyz_affine, select_affine_columns, to_xyz_array
from ..embedded_metadata import is_embedded_metadata, serialize_embedded_metadata
from ..format_spec import FileFormat, ReadOptions, SeriesInfo
from ._declared_size import MAX_DEFLATE_RATIO, check_declared_size
from ._notices import NO_ORIENTATION, NO_VOXEL_SIZE, describe_non_time_axis

if TYPE_CHECKING:
    from nibabel import AnalyzeImage, Nifti1Header, Nifti1Image
    from nibabel.arrayproxy import ArrayProxy

_UNIT_CODES = {"mm": "mm", "µm": "micron", "m": "meter"}
_SPECTRAL_UNITS = ("hz", "ppm", "rads")
_PAIR_SUFFIXES = (".hdr", ".img")
_MAX_NIFTI1_AXIS_LENGTH = 32767
#: Threads share each decompressed file, and with it the file position.
_DECOMPRESSION_LOCK = threading.Lock()


@dataclass(frozen=True)
class NiftiSourceHeader:
    """The `Scan.header` of a NIfTI image. Labels reuse it while their affine is unchanged."""

    header: Nifti1Header
    affine: np.ndarray


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """Return the single image. For a pair, its files are the header and then the voxel data."""
    import nibabel

    if not path.name.lower().removesuffix(".gz").endswith(_PAIR_SUFFIXES):
        return [SeriesInfo(stem, (path,))]
    file_map = nibabel.AnalyzeImage.filespec_to_file_map(path)
    files = tuple(Path(str(file_map[key].filename)) for key in ("header", "image"))
    return [SeriesInfo(stem, files)]


def read_nifti(path: Path, options: ReadOptions) -> Scan:
    """Read an anatomical scan on the axes x, y, z, t and c, as far as the file has them."""
    import nibabel

    image = nibabel.load(path, mmap=False)
    if not isinstance(image, nibabel.AnalyzeImage) or not 2 <= len(image.shape) <= 5:
        raise InputError(f"{path.name} is not a NIfTI image with 2 to 5 axes. Convert it to one.")
    data = _read_voxels(image, options.max_in_memory_bytes)
    is_rgb = bool(image.get_data_dtype().names)
    axes = "xyztc"[: len(image.shape)] + ("c" if is_rgb else "")
    affine = select_affine_columns(np.array(image.affine), axes)
    header = image.header if isinstance(image.header, nibabel.Nifti1Header) else None
    space_unit, time_unit = ("mm", "unknown") if header is None else header.get_xyzt_units()
    unit, notices = _determine_unit(image, header, space_unit)
    if header is None:
        notices.append("Analyze does not say which side is left. Check that on a known landmark.")
    elif not header["sform_code"] and not header["qform_code"]:
        notices.append(NO_ORIENTATION)
    time_step = None
    if len(image.shape) > 3:
        time_step = to_seconds(image.header.get_zooms()[3], time_unit) or None
        if image.shape[3] > 1 and time_unit in _SPECTRAL_UNITS:
            notices.append(describe_non_time_axis(image.shape[3], f"its unit is {time_unit}"))
    has_label_intent = header is not None and header.get_intent()[0] == "label"
    return Scan(
        data,
        axes,
        affine,
        unit,
        rgb=is_rgb,
        time_step=time_step,
        anatomical=True,
        header=None if header is None else NiftiSourceHeader(header, affine),
        notices=tuple(notices),
        holds_labels=has_label_intent and data.dtype.kind in "iu",
    )


def _read_voxels(image: AnalyzeImage, max_in_memory_bytes: int) -> Array:
    """Return the scaled values. RGB records are always loaded, and become a last axis."""
    from nibabel.arrayproxy import ArrayProxy

    stored_dtype = image.get_data_dtype()
    byte_count = math.prod(image.shape) * stored_dtype.itemsize
    data_path = Path(str(image.file_map["image"].filename))
    max_ratio = MAX_DEFLATE_RATIO if data_path.suffix.lower() == ".gz" else 1
    check_declared_size([data_path], byte_count, max_ratio)
    if stored_dtype.names:
        records = np.asarray(image.dataobj)
        return np.stack([records[name] for name in stored_dtype.names[:3]], axis=-1)
    if byte_count > max_in_memory_bytes:
        assert isinstance(image.dataobj, ArrayProxy)
        return _open_lazily(image.dataobj)
    return np.asarray(image.dataobj)


def _determine_unit(
    image: AnalyzeImage, header: Nifti1Header | None, space_unit: str
) -> tuple[str, list[str]]:
    """Return the scan's unit, and any notice about it. `header` is None for Analyze."""
    has_sform = header is not None and header["sform_code"]
    if not has_sform and not _has_voxel_size(image):
        return PIXEL_UNIT, [NO_VOXEL_SIZE]
    if space_unit == "unknown":
        return "mm", ["The file names no unit, so millimeters were assumed."]
    return get_unit_symbol(space_unit), []


def _has_voxel_size(image: AnalyzeImage) -> bool:
    """nibabel replaces a `pixdim` of 0 by 1 when it loads a header, so this reads it unchecked."""
    header_file = image.file_map.get("header", image.file_map["image"])
    with header_file.get_prepare_fileobj("rb") as stream:
        header = image.header_class.from_fileobj(stream, check=False)
    spacing = header["pixdim"][1:4]
    return all(step != 0 for step, length in zip(spacing, image.shape, strict=False) if length > 1)


def _open_lazily(proxy: ArrayProxy) -> Array:
    """Return a dask array whose chunks are groups of whole slices of one frame."""
    import dask.array as da

    ndim = len(proxy.shape)
    chunks = [-1, -1, "auto", 1, 1][:ndim]  # The last axis varies slowest on disk.
    meta = np.asarray(proxy[(slice(1),) * ndim])[:0]  # The dtype after scaling.
    proxy_spec = (proxy.shape, proxy.dtype, proxy.offset, proxy.slope, proxy.inter)
    path = Path(proxy.file_like).resolve()
    array = _LazyNiftiArray(path, proxy_spec, proxy.shape, meta.dtype, ndim)
    return da.from_array(array, chunks, name=False, meta=meta)


@dataclass(frozen=True)
class _LazyNiftiArray:
    """The voxels of a file. It keeps no file open, so that it can be pickled."""

    path: Path
    #: For `ArrayProxy`: the shape, the stored dtype, the byte offset, the slope and the intercept.
    proxy_spec: tuple[tuple[int, ...], np.dtype, int, float, float]
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int

    def __getitem__(self, window: Window) -> np.ndarray:
        from nibabel.arrayproxy import ArrayProxy

        if self.path.suffix.lower() != ".gz":
            return ArrayProxy(self.path, self.proxy_spec, mmap=False)[window]
        with _DECOMPRESSION_LOCK:
            decompressed = _decompress_file(self.path, self.path.stat().st_mtime_ns)
            return ArrayProxy(decompressed.file, self.proxy_spec, mmap=False)[window]


class _DecompressedFile:
    """A temporary, uncompressed copy of a gzip file, which allows random access to its frames."""

    def __init__(self, path: Path) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        with gzip.open(path) as compressed_file:
            shutil.copyfileobj(compressed_file, self.file, 1 << 22)

    def __del__(self) -> None:
        self.file.close()


@lru_cache(maxsize=4)  # Enough for an image, its mask and their labels.
def _decompress_file(path: Path, modification_time: int) -> _DecompressedFile:
    """`modification_time` is only a cache key, so that a changed file is decompressed again."""
    return _DecompressedFile(path)


def read_embedded_metadata(path: Path) -> str | None:
    """Return the JSON in a header extension, if there is any."""
    import nibabel

    for extension in getattr(nibabel.load(path).header, "extensions", ()):
        if is_embedded_metadata(extension.content):
            return extension.content.decode()
    return None


def write_nifti(path: Path, scan: Scan) -> None:
    """Write NIfTI-1, or NIfTI-2 if the source was NIfTI-2 or an axis is too long."""
    import nibabel

    unit = scan.unit
    if unit not in _UNIT_CODES and get_unit_ratio(unit, "µm"):
        unit = "µm"  # NIfTI has no code for other units of length.
    image = _create_nifti_image(scan, unit)
    if unit != PIXEL_UNIT:
        _, time_unit = image.header.get_xyzt_units()
        image.header.set_xyzt_units(_UNIT_CODES.get(unit, "unknown"), time_unit)
    image.header.set_intent("label" if scan.holds_labels else "none")
    embedded_metadata = serialize_embedded_metadata(scan).encode()
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", embedded_metadata))
    nibabel.save(image, path)


def _create_nifti_image(scan: Scan, unit: str) -> Nifti1Image:
    """Return an image with its geometry in `unit`. The source's header is reused if possible."""
    import nibabel

    source = scan.header if isinstance(scan.header, NiftiSourceHeader) else None
    data = to_xyz_array(scan)
    if data.ndim == 3 and len(scan.shape) == 2:
        data = data[..., 0]
    is_source_nifti2 = source is not None and isinstance(source.header, nibabel.Nifti2Header)
    needs_nifti2 = is_source_nifti2 or max(data.shape) > _MAX_NIFTI1_AXIS_LENGTH
    image_class = nibabel.Nifti2Image if needs_nifti2 else nibabel.Nifti1Image
    if source is not None and unit == scan.unit and _has_source_affine(scan, source):
        # This keeps the qform, the sform and their codes.
        image = image_class(data, None, source.header, dtype=data.dtype)
        image.header.extensions.clear()
        image.header["cal_min"] = 0
        image.header["cal_max"] = 0
        return image
    affine = compute_xyz_affine(scan, unit)
    image = image_class(data, affine, dtype=data.dtype)
    # ITK refuses a sheared sform unless there is a qform, which cannot hold a shear.
    image.header.set_qform(_remove_shear(affine), "aligned")
    if scan.time_step and data.ndim > 3:
        image.header["pixdim"][4] = scan.time_step
    image.header.set_xyzt_units(t="sec" if scan.time_step else "unknown")
    return image


def _has_source_affine(scan: Scan, source: NiftiSourceHeader) -> bool:
    has_same_shape = source.affine.shape == scan.world_affine.shape
    return has_same_shape and np.allclose(source.affine, scan.world_affine, atol=1e-6)


def _remove_shear(affine: np.ndarray) -> np.ndarray:
    """Return an orthogonal affine with the same first slice and the same voxel sizes.

    ITK reads the DICOM series of a tilted gantry in this way.
    """
    directions, triangular = np.linalg.qr(affine[:3, :3])
    signed_spacing = np.copysign(np.linalg.norm(affine[:3, :3], axis=0), np.diag(triangular))
    orthogonal_affine = affine.copy()
    orthogonal_affine[:3, :3] = directions * signed_spacing
    return orthogonal_affine


FORMAT = FileFormat(
    "NIfTI or Analyze",
    (".nii.gz", ".nii", *_PAIR_SUFFIXES, ".hdr.gz", ".img.gz"),
    read=read_nifti,
    list_series=list_series,
    write=write_nifti,
    read_embedded_metadata=read_embedded_metadata,
    writable_suffixes=(".nii.gz", ".nii"),
    label_suffix=".nii.gz",
)
