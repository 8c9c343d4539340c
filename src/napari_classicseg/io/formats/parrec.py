"""Philips PAR/REC: a text header (.PAR) and a separate pixel file (.REC)."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ..format_spec import FileFormat, ReadOptions, SeriesInfo, name_series_by_title
from ._declared_size import check_declared_size
from ._plane_reader import PlaneReader, assemble_planes

if TYPE_CHECKING:
    from nibabel.parrec import PARRECHeader

_SIGNATURE = b"DATA DESCRIPTION FILE"
#: Volumes that differ in one of these are separate images. Dynamics and cardiac phases are time.
_IMAGE_FIELDS = {
    "echo number": "echo",
    "image_type_mr": "type",
    "scanning sequence": "sequence",
    "label type": "label",
    "diffusion b value number": "b",
    "gradient orientation number": "gradient",
}


def _find_sibling(path: Path, suffix: str) -> Path | None:
    """Find the file with the same stem and `suffix`, preferring the letter case of `path`."""
    spellings = [suffix.upper(), suffix] if path.suffix.isupper() else [suffix, suffix.upper()]
    return next(
        (candidate for candidate in map(path.with_suffix, spellings) if candidate.is_file()), None
    )


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)


def find_header(pixel_path: Path) -> Path | None:
    """Return the Philips .par file that describes `pixel_path`, if there is one."""
    path = _find_sibling(pixel_path, ".par")
    return path if pixel_path.suffix.lower() == ".rec" and path and _has_signature(path) else None


def _get_pixel_path(header_path: Path) -> Path:
    path = _find_sibling(header_path, ".rec")
    if path is None:
        raise FileNotFoundError(header_path.with_suffix(".REC").name)
    return path


def _read_header(path: Path) -> PARRECHeader:
    from nibabel.parrec import PARRECError, PARRECHeader

    if not _has_signature(path):
        raise InputError(f"{path.name} is not a Philips PAR/REC header. Give an image file.")
    try:
        with path.open(encoding="latin-1") as file, warnings.catch_warnings(action="ignore"):
            return PARRECHeader.from_fileobj(file, strict_sort=True)
    except (PARRECError, KeyError, ValueError, IndexError) as error:
        raise InputError(
            f"{path.name} is a Philips PAR/REC header that nibabel cannot parse ({error}). Export "
            "the scan as DICOM or NIfTI."
        ) from error


def _group_volumes(header: PARRECHeader) -> dict[str, np.ndarray]:
    """Return the `image_defs` row indices of each image by title, in shape (frames, slices)."""
    rows = np.reshape(header.get_sorted_slice_indices(), (-1, header.get_data_shape()[2]))
    labels = header.get_volume_labels()
    images: dict[str, list[np.ndarray]] = {}
    for index, volume in enumerate(rows):
        title = " ".join(
            f"{name} {labels[field][index]}"
            for field, name in _IMAGE_FIELDS.items()
            if field in labels
        )
        images.setdefault(title, []).append(volume)
    return {title: np.array(volumes) for title, volumes in images.items()}


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    titles = list(_group_volumes(_read_header(path)))
    return name_series_by_title(stem, (path, _get_pixel_path(path)), titles)


def read_parrec(path: Path, options: ReadOptions) -> Scan:
    """Read one image as float32, on the axes x, y, z and, for several volumes, t."""
    header = _read_header(path)
    pixel_path = _get_pixel_path(path)
    width, height, plane_count = map(int, header.get_rec_shape())
    byte_count = math.prod((width, height, plane_count, header.get_data_dtype().itemsize))
    check_declared_size([pixel_path], byte_count)
    rows = list(_group_volumes(header).values())[options.series_index]
    definitions = header.image_defs[rows]
    open_reader = partial(
        _open_planes, pixel_path.resolve(), header.get_data_dtype(), (height, width), definitions
    )
    data = assemble_planes(
        open_reader, "tzyx", (*rows.shape, height, width), np.float32, options.max_in_memory_bytes
    )
    if len(rows) == 1:
        return Scan(data[0].T, "xyz", header.get_affine(), "mm", anatomical=True)
    scan = Scan(data.T, "xyzt", header.get_affine(), "mm", anatomical=True)
    first_slices = definitions[:, 0]
    for seconds in (first_slices["dyn_scan_begin_time"], first_slices["trigger_time"] / 1000):
        if (np.diff(seconds) > 0).all():
            times = tuple((seconds - seconds[0]).tolist())
            return replace(scan, times=times, time_step=float(np.median(np.diff(seconds))))
    return scan


@contextmanager
def _open_planes(
    path: Path, dtype: np.dtype, shape: tuple[int, int], definitions: np.ndarray
) -> Iterator[PlaneReader]:
    """Yield a reader of the console's display values, which equal DICOM's rescaled values."""
    pixel_count = math.prod(shape)
    with path.open("rb") as file:

        def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
            definition = definitions[index]
            file.seek(int(definition["index in REC file"]) * pixel_count * dtype.itemsize)
            stored = np.fromfile(file, dtype, pixel_count).reshape(shape)[rows, columns]
            return stored * definition["rescale slope"] + definition["rescale intercept"]

        yield read_plane


FORMAT = FileFormat("Philips PAR/REC", (".par",), read_parrec, list_series, label_suffix=".nii.gz")
