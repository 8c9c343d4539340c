"""Writing of labels and images, in the format that the file suffix selects."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, is_lazy
from ..core.errors import InputError
from ..core.result import Segmentation, get_label_dtype
from ..core.scan import Scan
from ..core.validation import as_labels, as_real_array
from .atomic_write import write_atomically
from .registry import PathLike, get_formats_by_suffix, split_format_suffix


def write_labels(
    path: PathLike,
    labels: ArrayLike | Segmentation,
    like: Scan,
    *,
    names: Mapping[int, str] | None = None,
    recipe: Mapping[str, object] | None = None,
    overwrite: bool = False,
    before_rename: Callable[[Path], None] | None = None,
) -> None:
    """Write labels on the grid of the scan `like`, in the format that the file extension selects.

    That can be an image (.tif, .ome.tif, .ome.zarr, .nii.gz, .nrrd, .seg.nrrd, .mha, .mgz),
    outlines (.zip for ImageJ, .geojson for QuPath) or surfaces (.stl, .obj, .ply). The label
    `names` and the `recipe`, a JSON-serializable dict, are stored if the format supports them.
    `before_rename` is called with the complete temporary file, before that replaces `path`.
    """
    if isinstance(labels, Segmentation):
        if names is None:
            names = labels.names
        labels = labels.labels
    label_array = _to_smallest_dtype(_validate_array(labels, like, "labels"))
    names = {int(label): str(name) for label, name in (names or {}).items()}
    scan = replace(like.with_labels(label_array), holds_labels=True, names=names, recipe=recipe)
    _write_scan(Path(path), scan, overwrite, before_rename)


def write_image(path: PathLike, array: ArrayLike, like: Scan, *, overwrite: bool = False) -> None:
    """Write one value for each pixel of the scan `like`, such as a bias field, on its grid."""
    values = _validate_array(array, like, "array")
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    elif values.dtype.kind != "f" and values.itemsize > 4:  # Few programs read 64-bit integers.
        values = values.astype(float)
    _write_scan(Path(path), like.with_labels(values), overwrite)


def _validate_array(array: ArrayLike, like: Scan, parameter_name: str) -> Array:
    """Return `array` with a real dtype. Raise `InputError` unless it has `like.label_shape`."""
    if np.shape(array) != like.label_shape:
        raise InputError(
            f"The shape of `{parameter_name}` is {np.shape(array)}, but the image's is "
            f"{like.label_shape}. Give one value for each pixel of that image."
        )
    return as_real_array(array)


def _to_smallest_dtype(labels: Array) -> Array:
    """Cast `labels` to the smallest dtype. Negative ones, which mark ignored pixels, are kept."""
    if is_lazy(labels) and labels.dtype.kind in "iu" and labels.itemsize <= 4:
        return labels  # Finding the range would compute the dask graph a second time.
    if labels.dtype.kind == "i":
        min_label = int(labels.min())
        if min_label < 0:
            max_magnitude = max(-min_label, int(labels.max()) + 1)
            return labels.astype(np.promote_types(np.min_scalar_type(-max_magnitude), np.int16))
    if is_lazy(labels) and labels.dtype.kind != "f":
        return labels.astype(get_label_dtype(labels.max()))
    labels = as_labels(labels, "labels")
    return labels.astype(get_label_dtype(labels.max()), copy=False)


def _list_writable_suffixes(holds_labels: bool) -> list[str]:
    """Outline and surface formats, which have no pixel reader, can store only labels."""
    return [
        suffix
        for suffix, file_format in get_formats_by_suffix().items()
        if suffix in file_format.writable_suffixes and (holds_labels or file_format.read)
    ]


def _write_scan(
    path: Path, scan: Scan, overwrite: bool, before_rename: Callable[[Path], None] | None = None
) -> None:
    """Validate the suffix and the directory of `path`, then write `scan` atomically."""
    writable_suffixes = _list_writable_suffixes(scan.holds_labels)
    _, suffix = split_format_suffix(path)
    if suffix not in writable_suffixes:
        raise InputError(
            f"{path.name} cannot hold {'labels' if scan.holds_labels else 'an image'} with the "
            f"spacing. Use one of the file extensions {', '.join(sorted(writable_suffixes))}."
        )
    if not path.parent.is_dir():
        raise InputError(f"The directory {path.parent} does not exist. Create it first.")
    write_file = get_formats_by_suffix()[suffix].write
    assert write_file
    with write_atomically(path, overwrite) as temporary_path:
        write_file(temporary_path, scan)
        if before_rename:
            before_rename(temporary_path)
