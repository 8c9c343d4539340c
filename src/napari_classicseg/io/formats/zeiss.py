"""Zeiss CZI. Each scene is a separate image, whose tiles are stitched."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from ...core.arrays import is_lazy
from ...core.errors import InputError
from ...core.scan import Scan
from ..format_spec import FileFormat, ReadOptions, SeriesInfo, name_series_by_index
from ._dimensions import (
    SERIES,
    Dimension,
    DimensionRole,
    Selection,
    build_dimensions,
    locate_series,
    split_series,
)
from ._microscope import are_frame_times, assemble_selection, build_scan
from ._plane_reader import PlaneReader
from ._sparse_size import check_sparse_size

if TYPE_CHECKING:
    from czifile import CziDirectoryEntryDV, CziFile, CziImage

_ROLES = {
    "B": DimensionRole(SERIES, "block"),
    "V": DimensionRole(SERIES, "view"),
    "R": DimensionRole(SERIES, "rotation"),
    "H": DimensionRole("c", "phase"),
    "I": DimensionRole("c", "illumination"),
}
_OUTER_KEYS = "BVRTZHIC"  #: The dimensions before y, in the order in which they are read.
_CHANNEL_KEYS = "HIC"
_DIMENSIONS_PATH = "./Metadata/Information/Image/Dimensions"
_OLE_EPOCH = np.datetime64("1899-12-30")
_SECONDS_PER_DAY = 86_400


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """List one image for each scene, block, view and rotation."""
    import czifile

    with czifile.CziFile(path) as file:
        layouts = _list_layouts(file, path)
    return split_series(name_series_by_index(stem, (path,), len(layouts)), layouts)


def _get_scene(file: CziFile, scene_index: int) -> CziImage:
    return file.scenes[list(file.scenes)[scene_index]]


def _get_ranges(scene: CziImage) -> dict[str, range]:
    """Return the scene's index range along each dimension before y."""
    ranges = {
        key: range(start, start + length)
        for key, start, length in zip(scene.dims, scene.start, scene.shape, strict=True)
    }
    return {key: ranges[key] for key in _OUTER_KEYS if key in ranges}


def _list_layouts(file: CziFile, path: Path) -> list[list[Dimension]]:
    """Return the dimensions of each scene."""
    layouts = []
    for scene in file.scenes.values():
        sizes = {key: len(indices) for key, indices in _get_ranges(scene).items()}
        plane_count = math.prod(sizes.values())
        *_, width, height = scene.bbox
        sizes |= {"Y": height, "X": width} | ({"S": 3} if "S" in scene.dims else {})
        check_sparse_size(path, tuple(sizes.values()), plane_count=plane_count)
        layouts.append(build_dimensions(sizes, sizes.values(), _ROLES))
    return layouts


def _check_tiles(file: CziFile, file_name: str) -> None:
    """Raise `InputError` if czifile would not find some tiles, and would return zeros for them."""
    import czifile

    remedy = "which is not supported. Export it from ZEN as OME-TIFF."
    tiles = file.subblock_directory
    directory = czifile.CziSegment(file, file.header.directory_position).data()
    assert isinstance(directory, czifile.CziSubBlockDirectorySegmentData)
    if len(directory.entries) > len(tiles):
        raise InputError(f"{file_name} keeps pixels in other files, {remedy}")
    extents = (pair for tile in tiles for pair in zip(tile.dims, tile.shape, strict=True))
    if any(length > 1 and key in _OUTER_KEYS for key, length in extents):
        raise InputError(f"{file_name} is a line or point scan, {remedy}")


def read_czi(path: Path, options: ReadOptions) -> Scan:
    """Read one image. `Scan.acquired` is set if its tiles do not cover every pixel."""
    import czifile

    with czifile.CziFile(path) as file:
        _check_tiles(file, path.name)
        layouts = _list_layouts(file, path)
        scene_index, selection = locate_series(layouts, options.series_index)
        dimensions = layouts[scene_index]
        scene = _get_scene(file, scene_index)
        ranges = _get_ranges(scene)
        open_reader = partial(_open_planes, path.resolve(), scene_index)
        data = assemble_selection(
            open_reader, dimensions, selection, scene.dtype, options.max_in_memory_bytes
        )
        root = ElementTree.fromstring(file.metadata() or "<ImageDocument/>")
        times = _read_times(file, scene, root)
        stored_channels = _list_stored_channels(scene)
        is_complete = _is_fully_acquired(scene)
    channel_names = _read_channel_names(root, ranges.get("C"))
    scan = build_scan(data, dimensions, _read_spacing(root), {"C": channel_names}, times)
    if ranges.keys() & set("HI") and len(stored_channels) < scan.channel_count:
        # The sum channels of an Airyscan have only one phase.
        scan = scan.select_channel(stored_channels)
    if is_complete:
        return scan
    return _add_acquired_mask(scan, path, scene_index, dimensions, selection)


def _read_spacing(root: ElementTree.Element) -> dict[str, float]:
    """Return the spacing in micrometers, by axis code. The file stores meters."""
    return {
        distance.get("Id", "").lower(): float(distance.findtext("Value", 0)) * 1e6
        for distance in root.iterfind("./Metadata/Scaling/Items/Distance")
    }


def _read_channel_names(root: ElementTree.Element, channel_range: range | None) -> list[str]:
    """Return the names of the channels in `channel_range`, or of all channels for None."""
    channels = root.iterfind(f"{_DIMENSIONS_PATH}/Channels/Channel")
    names = [channel.get("Name", "") for channel in channels]
    return names if channel_range is None else names[channel_range.start : channel_range.stop]


def _read_times(file: CziFile, scene: CziImage, root: ElementTree.Element) -> Sequence[float]:
    """Return frame times in seconds, from the XML or else from the TimeStamps attachment."""
    frames = _get_ranges(scene).get("T", range(0))
    positions = f"{_DIMENSIONS_PATH}/T/Positions"
    increment = float(root.findtext(f"{positions}/Interval/Increment") or 0)
    offsets = [float(text) for text in root.findtext(f"{positions}/List/Offsets", "").split()]
    for times in ([frame * increment for frame in frames], offsets[frames.start : frames.stop]):
        if are_frame_times(times, len(frames)):
            return times
    timestamps = file.timestamps
    if timestamps is None or not frames or len(timestamps) != frames.stop:
        return ()
    elapsed = timestamps[frames.start :] - timestamps[0]
    # Some programs store days since the OLE epoch. Such a value equals the acquisition date.
    if scene.datetime is not None:
        acquisition_day = (scene.datetime.astype("datetime64[D]") - _OLE_EPOCH).astype(int)
        if abs(timestamps[0] - acquisition_day) < 2:  # The time zones may differ.
            elapsed *= _SECONDS_PER_DAY
    return elapsed.tolist()


def _group_tiles(scene: CziImage, keys: str) -> dict[tuple[int, ...], list[CziDirectoryEntryDV]]:
    """Group the tiles of `scene` by their zero-based indices along the dimensions `keys`."""
    starts = {key: indices.start for key, indices in _get_ranges(scene).items() if key in keys}
    groups = defaultdict(list)
    for tile in scene.directory_entries:
        position = dict(zip(tile.dims, tile.start, strict=True))
        groups[tuple(position.get(key, 0) - start for key, start in starts.items())].append(tile)
    return dict(groups)


def _list_stored_channels(scene: CziImage) -> list[int]:
    """Return the indices of the merged channels that have at least one tile."""
    sizes = [len(indices) for key, indices in _get_ranges(scene).items() if key in _CHANNEL_KEYS]
    groups = _group_tiles(scene, _CHANNEL_KEYS)
    channels = itertools.product(np.ndindex(*sizes), range(3 if "S" in scene.dims else 1))
    return [number for number, (index, _) in enumerate(channels) if index in groups]


def _get_tile_box(tile: CziDirectoryEntryDV) -> tuple[int, int, int, int]:
    """Left, top, width and height, as in `CziImage.bbox`."""
    x_axis = tile.dims.index("X")
    y_axis = tile.dims.index("Y")
    return tile.start[x_axis], tile.start[y_axis], tile.shape[x_axis], tile.shape[y_axis]


def _get_plane_keys(scene: CziImage) -> str:
    return "".join(key for key in _get_ranges(scene) if key not in _CHANNEL_KEYS)


def _is_fully_acquired(scene: CziImage) -> bool:
    """Return whether each plane is stored as one tile. A mosaic needs a per-pixel test."""
    keys = _get_plane_keys(scene)
    ranges = _get_ranges(scene)
    bbox = scene.bbox
    has_all_planes = len(_group_tiles(scene, keys)) == math.prod(len(ranges[key]) for key in keys)
    return has_all_planes and all(_get_tile_box(tile) == bbox for tile in scene.directory_entries)


def _add_acquired_mask(
    scan: Scan, path: Path, scene_index: int, dimensions: list[Dimension], selection: Selection
) -> Scan:
    """Set `scan.acquired` from the tile coverage. The mask is lazy if the data is."""
    axes = [axis for axis, dimension in enumerate(dimensions) if dimension.axis_code != "c"]
    acquired = assemble_selection(
        partial(_open_coverage, path.resolve(), scene_index),
        [dimensions[axis] for axis in axes],
        tuple(selection[axis] for axis in axes),
        bool,
        0 if is_lazy(scan.data) else scan.data.nbytes,
    )
    return replace(scan, acquired=acquired) if is_lazy(acquired) or not acquired.all() else scan


@contextmanager
def _open_coverage(path: Path, scene_index: int) -> Iterator[PlaneReader]:
    """Yield a reader of masks that are true where a tile of any channel has valid pixels."""
    import czifile

    with czifile.CziFile(path) as file:
        scene = _get_scene(file, scene_index)
        scene_left, scene_top, *_ = scene.bbox
        groups = _group_tiles(scene, _get_plane_keys(scene))

        def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
            covered = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
            for tile in groups.get(index, ()):
                left, top, width, height = _get_tile_box(tile)
                top -= scene_top + rows.start
                left -= scene_left + columns.start
                target = covered[
                    max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)
                ]
                if not target.size:
                    continue
                subblock = tile.read_segment_data(file)
                assert isinstance(subblock, czifile.CziSubBlockSegmentData)
                valid = subblock.mask()
                if valid is None or tile.stored_shape != tile.shape:
                    target[...] = True
                else:
                    valid = valid[max(-top, 0) :, max(-left, 0) :]
                    target |= valid[: target.shape[0], : target.shape[1]]
            return covered

        yield read_plane


@contextmanager
def _open_planes(path: Path, scene_index: int) -> Iterator[PlaneReader]:
    """Yield a reader of stitched planes, which are 0 where no tile was recorded."""
    import czifile

    with czifile.CziFile(path) as file:
        scene = _get_scene(file, scene_index)
        ranges = _get_ranges(scene)
        left, top, *_ = scene.bbox

        def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
            indices: dict[str, Any] = {
                key: ranges[key][offset] for key, offset in zip(ranges, index, strict=True)
            }
            height = rows.stop - rows.start
            width = columns.stop - columns.start
            window = (left + columns.start, top + rows.start, width, height)
            try:
                tiles = scene(roi=window, **indices).directory_entries
            except ValueError:  # No tile was recorded here.
                return np.zeros((), scene.dtype)
            # Later tiles cover earlier ones, but czifile's search returns them from left to right.
            sorted_tiles = tuple(sorted(tiles, key=lambda tile: tile.mosaic_index))
            pixels = czifile.CziImage(file, sorted_tiles, roi=window).asarray(fillvalue=0)
            pixels = pixels.reshape(height, width, -1)
            return pixels[..., :3] if "S" in scene.dims else pixels[..., 0]

        yield read_plane


FORMAT = FileFormat("Zeiss CZI", (".czi",), read_czi, list_series, extra="formats")
