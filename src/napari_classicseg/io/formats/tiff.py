"""TIFF and its dialects: ImageJ, OME, whole-slide scanners and electron microscopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.arrays import Array, Window
from ...core.errors import InputError
from ...core.notices import QualityWarning
from ...core.scan import Scan, create_scale_affine
from ..embedded_metadata import is_embedded_metadata
from ..format_spec import FileFormat, ReadOptions, SeriesInfo, name_series_by_index
from ._dimensions import (
    SERIES,
    Dimension,
    DimensionRole,
    build_dimensions,
    describe_dimensions,
    drop_series_dimensions,
    locate_series,
    split_series,
)
from ._microscope import are_frame_times
from ._tiff_colors import decode_channels
from ._tiff_metadata import TiffMetadata, read_tiff_metadata
from ._tiff_sets import COMPANION_SUFFIX, is_companion_file, list_set_files, open_tiff_set
from ._tiff_validation import check_complete, check_header, check_page_size
from ._tiff_vendors import list_image_indices
from ._tiff_writer import EMBEDDED_METADATA_TAG, write_tiff

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

_WRITABLE_SUFFIXES = (".tif", ".tiff", ".ome.tif", ".ome.tiff")
_BIGTIFF_SUFFIXES = (".btf", ".tf8", ".tf2", ".ome.btf", ".ome.tf8", ".ome.tf2")
_VENDOR_SUFFIXES = (".svs", ".ndpi", ".qptiff", ".scn", ".lsm", ".stk")
#: By tifffile's axis codes. Q and I are dimensions that the file does not name.
_ROLES = {
    "H": DimensionRole("c", "lifetime bin"),
    "E": DimensionRole("c", "wavelength"),
    "P": DimensionRole("c", "phase"),
    "L": DimensionRole("c", "exposure"),
    "A": DimensionRole(SERIES, "angle"),
    "R": DimensionRole(SERIES, "tile"),
    "M": DimensionRole(SERIES, "tile"),
    "Q": DimensionRole("t"),
    "I": DimensionRole("t"),
}
#: Overrides of `_ROLES`, by `TiffPageSeries.kind`.
_ROLES_BY_KIND = {
    "lsm": {"P": DimensionRole(SERIES, "position")},
    "ome": {"Q": DimensionRole(SERIES, "subimage")},
}


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """List the images in a TIFF. Those of a multi-file set are named after its first file."""
    files = list_set_files(path)
    if files[0] != path:
        name = files[0].name
        suffixes = [suffix for suffix in FORMAT.suffixes if name.lower().endswith(suffix)]
        stem = name[: -max(map(len, suffixes))]
    with open_tiff_set(files) as file:
        check_header(file, files)
        layouts = [_get_dimensions(file.series[index]) for index in list_image_indices(file)]
    return split_series(name_series_by_index(stem, files, len(layouts)), layouts)


def _get_dimensions(series: TiffPageSeries) -> list[Dimension]:
    """Unnamed dimensions are time, except that the last one is z if the series has no z."""
    roles = _ROLES | _ROLES_BY_KIND.get(series.kind, {})
    dimensions = build_dimensions(series.axes, series.shape, roles)
    unnamed_axes = _list_unnamed_axes(dimensions)
    if unnamed_axes and "Z" not in series.axes:
        dimensions[unnamed_axes[-1]] = dimensions[unnamed_axes[-1]]._replace(axis_code="z")
    return dimensions


def _list_unnamed_axes(dimensions: Sequence[Dimension]) -> list[int]:
    return [
        axis
        for axis, dimension in enumerate(dimensions)
        if dimension.key in "QI" and dimension.axis_code != SERIES
    ]


def read_tiff(path: Path, options: ReadOptions) -> Scan:
    """Read one image with all of its pyramid levels. The coarser levels are always lazy."""
    with open_tiff_set(options.files) as file:
        check_header(file, options.files)
        image_indices = list_image_indices(file)
        layouts = [_get_dimensions(file.series[index]) for index in image_indices]
        layout_index, selection = locate_series(layouts, options.series_index)
        series_index = image_indices[layout_index]
        series = file.series[series_index]
        if not set(series.axes) & set("ZY"):
            raise InputError(f"{path.name} is a line or point scan, which is not supported.")
        check_page_size(series.keyframe, path)
        check_complete(file, series, options.files)
        metadata = read_tiff_metadata(file, series_index)
        level_scans = []
        for level_index, level in enumerate(series.levels):
            if level_index == 0 and level.nbytes <= options.max_in_memory_bytes:
                data = level.asarray()
            else:
                data = _open_lazily(options, series_index, level_index, level)
            if any(isinstance(index, int) for index in selection):
                data = data[selection].copy()  # A view would keep the other images in memory.
            level_scan = decode_channels(
                file,
                level.keyframe,
                data,
                drop_series_dimensions(_get_dimensions(level)),
                options.decode_colors,
                metadata.channel_names,
            )
            level_scans.append(level_scan)
        scan = replace(level_scans[0], levels=[coarser.data for coarser in level_scans[1:]])
        scan = replace(scan, notices=(*scan.notices, *_build_layout_notices(scan, file, series)))
        return _apply_metadata(scan, series, metadata)


def _open_lazily(
    options: ReadOptions, series_index: int, level_index: int, level: TiffPageSeries
) -> Array:
    """Return a dask array. Tiled or large pages are split, and small ones are grouped along z."""
    import dask.array as da

    page = level.keyframe
    chunk_lengths: dict[str, int | str]
    if page.is_tiled or page.nbytes > options.max_in_memory_bytes // 4:
        chunk_lengths = {"Y": 4096, "X": 4096, "S": -1}
    else:
        chunk_lengths = {"Y": -1, "X": -1, "S": -1, "Z": "auto", "Q": "auto", "I": "auto"}
    files = tuple(file.resolve() for file in options.files)
    array = _LazyTiffArray(files, series_index, level_index, level.shape, level.dtype, level.ndim)
    chunks = tuple(chunk_lengths.get(key, 1) for key in level.axes)
    return da.from_array(array, chunks, name=False, meta=np.empty(0, level.dtype))


@dataclass(frozen=True)
class _LazyTiffArray:
    """One pyramid level. It reopens its file for each read, so that it can be pickled."""

    files: tuple[Path, ...]
    series_index: int
    level_index: int
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int

    def __getitem__(self, window: Window) -> np.ndarray:
        with open_tiff_set(self.files) as file:
            series = file.series[self.series_index]
            offset = series.levels[self.level_index].dataoffset
            if offset is not None and len(self.files) == 1:  # Contiguous and uncompressed.
                stored_dtype = file.byteorder + self.dtype.char
                stored = np.memmap(self.files[0], stored_dtype, "r", offset, self.shape)
                return stored[window].astype(self.dtype)
            import zarr

            with series.aszarr(level=self.level_index) as store:
                return np.asarray(zarr.open_array(store, mode="r")[window])


def _build_layout_notices(scan: Scan, file: TiffFile, series: TiffPageSeries) -> list[str]:
    """Return notices about nonstandard dimensions, guessed axes and missing OME metadata."""
    dimensions = _get_dimensions(series)
    notices = list(describe_dimensions(dimensions))
    unnamed_dimensions = [dimensions[axis] for axis in _list_unnamed_axes(dimensions)]
    has_guessed_time_axis = any(
        dimension.axis_code == "t" and dimension.size > 1 for dimension in unnamed_dimensions
    )
    if len(unnamed_dimensions) > 1 or has_guessed_time_axis:
        notices.append(
            QualityWarning(
                f"The file does not name its axes, so {scan.data.shape} was read as {scan.axes}. "
                "Give the axes if that is wrong."
            )
        )
    if "<BinaryOnly" in (file.ome_metadata or ""):
        notices.append(
            QualityWarning("This file is one of a set whose metadata is missing. Copy all of it.")
        )
    return notices


def _apply_metadata(scan: Scan, series: TiffPageSeries, metadata: TiffMetadata) -> Scan:
    """Set the affine, unit and timing. A stack without a slice distance is marked as guessed."""
    # ImageJ displays a stack without a slice distance with a distance of 1.
    default_slice_distance = 1.0 if series.kind == "imagej" else metadata.spacing.get("x", 1.0)
    spacing = {"z": default_slice_distance, "y": 1.0, "x": 1.0} | metadata.spacing
    scan = replace(
        scan,
        affine=create_scale_affine(
            [spacing[axis_code] for axis_code in scan.spatial_axis_codes],
            [metadata.origin.get(axis_code, 0.0) for axis_code in scan.spatial_axis_codes],
        ),
        unit=metadata.unit,
        time_step=metadata.time_step,
        times=metadata.times if are_frame_times(metadata.times, scan.frame_count) else (),
    )
    is_stack = "z" in scan.axes and scan.data.shape[scan.axes.index("z")] > 1
    return scan.with_guessed_stack() if is_stack and "z" not in metadata.spacing else scan


def read_embedded_metadata(path: Path) -> str | None:
    """Return the JSON in the private tag of the first page, if there is any."""
    import tifffile

    if is_companion_file(path):
        return None
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        text = file.pages.first.tags.valueof(EMBEDDED_METADATA_TAG)
    return text if isinstance(text, str) and is_embedded_metadata(text.encode()) else None


FORMAT = FileFormat(
    "TIFF",
    (*_WRITABLE_SUFFIXES, *_BIGTIFF_SUFFIXES, *_VENDOR_SUFFIXES, COMPANION_SUFFIX),
    read=read_tiff,
    list_series=list_series,
    write=write_tiff,
    read_embedded_metadata=read_embedded_metadata,
    writable_suffixes=_WRITABLE_SUFFIXES,
)
