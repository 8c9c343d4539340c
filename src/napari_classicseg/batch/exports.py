"""Optional exports next to an image's label files: outlines, surfaces and maps."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.result import Segmentation
from ..core.scan import Scan
from ..io.atomic_write import remove_path
from ..io.writers import write_image, write_labels
from .fingerprint import compute_fingerprint, is_unchanged
from .records import BatchRecord
from .results_directory import ResultsDirectory

MAPS_EXPORT = "maps"
#: The file name suffix of each export kind that is derived from labels.
LABEL_EXPORT_SUFFIXES = {
    "imagej": "_RoiSet.zip",
    "geojson": "_outlines.geojson",
    "stl": "_surface.stl",
    "obj": "_surface.obj",
    "ply": "_surface.ply",
}
EXPORT_KINDS = (*LABEL_EXPORT_SUFFIXES, MAPS_EXPORT)

type _FileWriter = Callable[[Path], None]


def validate_export_kinds(kinds: Iterable[str]) -> None:
    if unknown := set(kinds) - set(EXPORT_KINDS):
        raise InputError(
            f"Unknown export kind {min(unknown)!r}. Choose from: {', '.join(EXPORT_KINDS)}."
        )


def write_exports(
    directory: ResultsDirectory,
    record: BatchRecord,
    results: Mapping[str, Segmentation],
    scan: Scan,
) -> None:
    """Rewrite every export kind that `record.result` lists, for each step in `results`.

    Updates `export_errors` and `exported_files` of `record.result` in place. A file that the user
    has modified or created is moved to the backup directory instead of being overwritten.
    """
    stored = record.result
    assert stored
    for suffix, fingerprint in stored.exported_files.items():
        name = record.stem + suffix
        if is_unchanged(directory.path / name, fingerprint):
            remove_path(directory.path / name)
        else:
            directory.move_to_backup(name)
    stored.export_errors = dict.fromkeys(stored.export_errors, "")
    stored.exported_files = {}

    for kind, step in itertools.product(stored.export_errors, results):
        try:
            for kind_suffix, write in _iter_export_writers(
                kind, results[step], scan, record.suffix
            ):
                suffix = f"_{step}{kind_suffix}" if step else kind_suffix
                name = record.stem + suffix
                directory.move_to_backup(name)
                write(directory.path / name)
                stored.exported_files[suffix] = compute_fingerprint([directory.path / name])
        except InputError as error:
            stored.export_errors[kind] = f"The export {kind} is missing. {error}"


def _iter_export_writers(
    kind: str, result: Segmentation, scan: Scan, format_suffix: str
) -> Iterator[tuple[str, _FileWriter]]:
    """Yield the name suffix and the writer of each file of one export kind."""
    if kind == MAPS_EXPORT:
        yield from _iter_map_writers(result, scan, format_suffix)
    elif result.labels.any():
        yield LABEL_EXPORT_SUFFIXES[kind], partial(write_labels, labels=result, like=scan)


def _iter_map_writers(
    result: Segmentation, scan: Scan, format_suffix: str
) -> Iterator[tuple[str, _FileWriter]]:
    """Yield the name suffix and the writer of each map, or of each channel of a map."""
    if scan.frame_count > 1:
        raise InputError("Maps cannot be exported for a time series. Run single frames instead.")
    for title, values in result.maps.items():
        write = write_labels if title in result.label_maps else write_image
        arrays_by_title = {title: values}
        if values.ndim > len(scan.shape):
            channel_axis = -1 if scan.channel_axis is None else scan.channel_axis
            channels = np.moveaxis(values, channel_axis, 0)
            arrays_by_title = {f"{title} {index}": array for index, array in enumerate(channels)}
        for array_title, array in arrays_by_title.items():
            name = re.sub(r"\W+", "_", array_title)
            writer = partial(_write_map, write, scan.stack_frames([array]), scan)
            yield f"_{name}_map{format_suffix}", writer


def _write_map(write: Callable[..., None], values: Array, scan: Scan, path: Path) -> None:
    write(path, values, scan)
