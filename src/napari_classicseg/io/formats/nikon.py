"""Nikon ND2. Each stage position is a separate image."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.notices import QualityWarning
from ...core.scan import Scan
from ..format_spec import FileFormat, ReadOptions, SeriesInfo, name_series_by_index
from ._dimensions import (
    SERIES,
    Dimension,
    DimensionRole,
    build_dimensions,
    locate_series,
    split_series,
)
from ._microscope import assemble_selection, build_scan
from ._plane_reader import PlaneReader
from ._sparse_size import check_sparse_size

if TYPE_CHECKING:
    from nd2 import ND2File
    from nd2.structures import Channel

_ROLES = {"U": DimensionRole(SERIES, "loop")}
_FRAME_KEYS = "CYXS"  #: The axes within a stored frame. All other axes are acquisition loops.
_LEGACY_PLACEHOLDER = 1  # The pixel size that nd2 returns for an uncalibrated legacy file.


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """List one image for each stage position and each index of a custom loop."""
    import nd2

    with nd2.ND2File(path) as file:
        layouts = _list_layouts(file, path)
    return split_series(name_series_by_index(stem, (path,), len(layouts)), layouts)


def _list_layouts(file: ND2File, path: Path) -> list[list[Dimension]]:
    """Return the dimensions of each stage position."""
    frame_count = math.prod(size for key, size in file.sizes.items() if key not in _FRAME_KEYS)
    check_sparse_size(path, tuple(file.sizes.values()), plane_count=frame_count)
    sizes = {key: size for key, size in file.sizes.items() if key != "P"}
    return [build_dimensions(sizes, sizes.values(), _ROLES)] * file.sizes.get("P", 1)


def read_nd2(path: Path, options: ReadOptions) -> Scan:
    """Read one image, with its spacing, channel names and frame times."""
    import nd2

    with nd2.ND2File(path) as file:
        layouts = _list_layouts(file, path)
        position, selection = locate_series(layouts, options.series_index)
        dimensions = layouts[position]
        open_reader = partial(_open_planes, path.resolve(), position)
        data = assemble_selection(
            open_reader, dimensions, selection, file.dtype, options.max_in_memory_bytes
        )
        channels = file.metadata.channels or []
        is_line_scan = bool(channels) and "time" in channels[0].volume.axesInterpretation[:2]
        spacing = _read_spacing(file, channels[0]) if channels and not is_line_scan else {}
        indices = {"P": position} | {
            dimension.key: index
            for dimension, index in zip(dimensions, selection, strict=True)
            if isinstance(index, int)
        }
        times = _read_times(file, indices) if channels else []
    scan = build_scan(
        data, dimensions, spacing, {"C": [channel.channel.name for channel in channels]}, times
    )
    if not is_line_scan:
        return scan
    warning = QualityWarning(
        "The file is a line scan: one axis of each plane is time. Sizes are in pixels."
    )
    return replace(scan, notices=(*scan.notices, warning))


def _read_spacing(file: ND2File, channel: Channel) -> dict[str, float]:
    """Return the spacing that the file states, in micrometers, by axis code."""
    sizes = zip("xyz", file.voxel_size(), channel.volume.axesCalibrated, strict=True)
    spacing = {axis_code: size for axis_code, size, is_calibrated in sizes if is_calibrated}
    if not file.is_legacy:
        return spacing
    if spacing.get("x", _LEGACY_PLACEHOLDER) == _LEGACY_PLACEHOLDER:
        return {}
    # nd2 never marks z as calibrated in a legacy file, although its z loop has the step.
    loops = [loop for loop in file.experiment if loop.type == "ZStackLoop"]
    return spacing | ({"z": loops[0].parameters.stepUm} if loops else {})


def _read_times(file: ND2File, indices: Mapping[str, int]) -> list[float]:
    """Return the time of each frame at the loop `indices`, in seconds."""
    milliseconds = []
    for time_index in range(file.sizes.get("T", 0)):
        record = file.frame_metadata(_get_frame_index(file, {**indices, "T": time_index}))
        if isinstance(record, dict):  # A legacy file.
            milliseconds.append(record.get("TimeMSec", 0))
        else:
            milliseconds.append(record.channels[0].time.relativeTimeMs)
    return [value / 1000 for value in milliseconds]


def _get_frame_index(file: ND2File, indices: Mapping[str, int]) -> int:
    """Convert loop `indices` to the index of a stored frame. An omitted loop has index 0."""
    loops = {key: length for key, length in file.sizes.items() if key not in _FRAME_KEYS}
    index = [indices.get(key, 0) for key in loops]
    return int(np.ravel_multi_index(index, list(loops.values()))) if loops else 0


@contextmanager
def _open_planes(path: Path, position: int) -> Iterator[PlaneReader]:
    import nd2

    with nd2.ND2File(path) as file:
        outer_keys = [key for key in file.sizes if key not in "PYXS"]
        # Legacy files hold JPEG 2000, which decodes to RGB.
        is_bgr = "S" in file.sizes and not file.is_legacy

        def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
            indices = dict(zip(outer_keys, index, strict=True)) | {"P": position}
            frame = file.read_frame(_get_frame_index(file, indices))
            pixels = (frame[indices["C"]] if "C" in indices else frame)[rows, columns]
            return np.array(pixels[..., ::-1] if is_bgr else pixels)

        yield read_plane


FORMAT = FileFormat("Nikon ND2", (".nd2",), read_nd2, list_series, extra="formats")
