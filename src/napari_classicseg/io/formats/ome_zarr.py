"""OME-Zarr 0.4 and 0.5. yaozarrs validates the metadata, and zarr reads the pixels."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.scan import Scan, create_scale_affine
from ...core.units import LENGTH_UNITS, PIXEL_UNIT, get_unit_ratio, get_unit_symbol, to_seconds
from ..embedded_metadata import METADATA_KEY
from ..format_spec import FileFormat, ReadOptions, SeriesInfo, sanitize_filename
from ._sparse_size import check_sparse_size
from ._zarr_writer import LevelTransform, ZarrSourceHeader, write_ome_zarr

if TYPE_CHECKING:
    import zarr
    from yaozarrs import v04, v05

#: The directory of every Zarr group contains one of these files.
GROUP_METADATA_FILES = ("zarr.json", ".zattrs", ".zgroup")
_MAX_CHUNK_COUNT = 100_000  #: Above this, each dask task reads several stored chunks.
_PLATE_DEPTH = 3  #: The path from a plate to an image is row/column/field.


class _OmeGroup(NamedTuple):
    """An open Zarr group and its OME metadata."""

    group: zarr.Group
    version: str
    metadata: Mapping[str, Any]  #: JSON data that has not been validated.


class _Axis(Protocol):
    """What all of yaozarrs' axis models have in common."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str | None: ...


def is_zarr_group(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in GROUP_METADATA_FILES)


def _open_group(path: Path) -> _OmeGroup:
    """Version 0.5 nests its metadata under the attribute "ome", and version 0.4 does not."""
    import zarr

    group: Any = zarr.open(path.resolve(), mode="r")  # An array is rejected later, by its metadata.
    attributes = dict(group.attrs)
    if "ome" in attributes:
        return _OmeGroup(group, "0.5", attributes["ome"])
    return _OmeGroup(group, "0.4", attributes)


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """List the image of a group or, for a plate, a well or a collection, all images below it."""
    image_paths = list(_find_image_groups(path, _PLATE_DEPTH))
    if not image_paths:
        raise InputError(
            f"{path.name} has no OME-Zarr image metadata. Open the directory whose attributes "
            "contain `multiscales`."
        )
    return [_build_series_info(image_path, path) for image_path in image_paths]


def _find_image_groups(directory: Path, max_depth: int) -> Iterator[Path]:
    """Yield the groups with `multiscales`. Shorter names come first, so that 2 precedes 10."""
    if "multiscales" in _open_group(directory).metadata:
        yield directory
    elif max_depth:
        subgroups = filter(is_zarr_group, directory.iterdir())
        for subgroup in sorted(subgroups, key=lambda path: (len(path.name), path.name)):
            yield from _find_image_groups(subgroup, max_depth - 1)


def _build_series_info(image_path: Path, opened_path: Path) -> SeriesInfo:
    """Name an image after its store and its path in that store, such as "plate_B03_0"."""
    directory = image_path.absolute()
    stores = [path for path in (directory, *directory.parents) if path.suffix.lower() == ".zarr"]
    root = stores[0] if stores else opened_path.absolute()
    stem = root.stem.removesuffix(".ome") if root.suffix.lower() == ".zarr" else root.name
    name_parts = list(directory.relative_to(root).parts)
    well = ""
    if len(name_parts) >= _PLATE_DEPTH and "plate" in _open_group(root).metadata:
        well = name_parts[0] + name_parts[1]
        name_parts[:2] = [well]
    elif len(name_parts) == 1 and name_parts[0].isdigit():  # Converters number a file's series.
        series_index = int(name_parts[0])
        name_parts = [f"s{series_index + 1}"] if series_index else []
    name = "_".join([stem, *map(sanitize_filename, name_parts)])
    return SeriesInfo(name, (image_path,), well)


def read_ome_zarr(path: Path, options: ReadOptions) -> Scan:
    """Open all levels of the first pyramid in the group `options.files[0]` as dask arrays."""
    ome_group = _open_group(options.files[0])
    group, version, metadata = ome_group
    if "multiscales" not in metadata:
        list_series(path, "")  # Raises an error that states the cause.
    multiscale = _parse_multiscale(metadata["multiscales"][0], version)
    arrays: list[Any] = [group[dataset.path] for dataset in multiscale.datasets]
    check_sparse_size(options.files[0], max((array.shape for array in arrays), key=math.prod))
    levels = [_wrap_in_dask(array) for array in arrays]
    axes = _get_axis_codes(multiscale.axes)
    level_geometries = _compose_transforms(multiscale)
    spacing, origin = level_geometries[0]
    spatial_axes = [axis for axis, axis_code in enumerate(axes) if axis_code in "zyx"]
    units = [get_unit_symbol(multiscale.axes[axis].unit) for axis in spatial_axes]
    unit_ratios = np.array([get_unit_ratio(unit, units[-1]) or 1 for unit in units])
    channel_count = levels[0].shape[axes.index("c")] if "c" in axes else 0
    scan = Scan(
        levels[0],
        axes,
        create_scale_affine(
            spacing[spatial_axes] * unit_ratios, origin[spatial_axes] * unit_ratios
        ),
        units[-1],
        time_step=to_seconds(spacing[0], multiscale.axes[0].unit) if axes[0] == "t" else None,
        header=ZarrSourceHeader(version, _compute_level_transforms(level_geometries, axes)),
        levels=levels[1:],
        channel_names=_parse_channel_names(ome_group, channel_count),
        holds_labels="image-label" in metadata,
        names=_parse_label_names(ome_group),
    )
    # Converters write a scale of 1 without a unit if the slice distance is unknown.
    is_stack = "z" in axes and scan.data.shape[axes.index("z")] > 1
    if is_stack and scan.unit in LENGTH_UNITS:
        z_unit = units[scan.spatial_axis_codes.index("z")]
        if z_unit == PIXEL_UNIT:
            return scan.with_guessed_stack()
    return scan


def _parse_multiscale(content: object, version: str) -> v04.Multiscale | v05.Multiscale:
    from yaozarrs import v04, v05

    schema = v05 if version == "0.5" else v04
    # yaozarrs warns about what the specification only recommends.
    with warnings.catch_warnings(action="ignore"):
        return schema.Multiscale.model_validate(content)


def _parse_channel_names(ome_group: _OmeGroup, channel_count: int) -> tuple[str, ...]:
    """Return the `omero` channel labels, or no names unless every channel has one."""
    channels = ome_group.metadata.get("omero", {}).get("channels", ())
    names = tuple(channel.get("label") or "" for channel in channels)
    return names if len(names) == channel_count and all(names) else ()


def _parse_label_names(ome_group: _OmeGroup) -> dict[int, str]:
    properties = ome_group.metadata.get("image-label", {}).get("properties") or ()
    return {item["label-value"]: str(item["name"]) for item in properties if "name" in item}


def _wrap_in_dask(array: zarr.Array) -> Array:
    import dask.array as da

    return da.from_zarr(array, chunks="auto" if array.nchunks > _MAX_CHUNK_COUNT else None)


def _compose_transforms(
    multiscale: v04.Multiscale | v05.Multiscale,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the spacing and the origin of each level, along all axes and in the file's units."""
    common_transforms = multiscale.coordinateTransformations or ()
    geometries = []
    for dataset in multiscale.datasets:
        spacing = np.ones(len(multiscale.axes))
        origin = np.zeros(len(multiscale.axes))
        for transform in (*dataset.coordinateTransformations, *common_transforms):
            scale = np.array(getattr(transform, "scale", 1.0))
            spacing = spacing * scale
            origin = origin * scale + getattr(transform, "translation", 0.0)
        geometries.append((spacing, origin))
    return geometries


def _compute_level_transforms(
    level_geometries: Sequence[tuple[np.ndarray, np.ndarray]], axes: str
) -> tuple[LevelTransform, ...]:
    """Express the result of `_compose_transforms` in pixels of the finest level."""
    zyx_axes = [axes.index(axis_code) for axis_code in "zyx" if axis_code in axes]
    finest_spacing, finest_origin = level_geometries[0]
    return tuple(
        LevelTransform(
            scale=(spacing / finest_spacing)[zyx_axes],
            offset=((origin - finest_origin) / finest_spacing)[zyx_axes],
        )
        for spacing, origin in level_geometries
    )


def _get_axis_codes(axes: Sequence[_Axis]) -> str:
    """Spatial axes keep their names if those are z, y and x, and are otherwise named in order."""
    spatial_axes = [axis for axis in axes if axis.type == "space"]
    spatial_names = "".join(axis.name.lower() for axis in spatial_axes)
    default_codes = "zyx"[-len(spatial_axes) :]
    has_standard_names = sorted(spatial_names) == sorted(default_codes)
    spatial_codes = iter(spatial_names if has_standard_names else default_codes)
    axis_codes = ""
    for axis in axes:
        if axis.type == "space":
            axis_codes += next(spatial_codes)
        else:
            axis_codes += "t" if _is_time_axis(axis) else "c"
    return axis_codes


def _is_time_axis(axis: _Axis) -> bool:
    """The specification allows one axis of a custom type, or of none, instead of the channels."""
    return axis.type == "time" or (axis.type is None and axis.name.lower() in ("t", "time"))


def read_embedded_metadata(path: Path) -> str | None:
    text = _open_group(path).group.attrs.get(METADATA_KEY)
    return str(text) if text else None


FORMAT = FileFormat(
    "OME-Zarr",
    (".ome.zarr", ".zarr"),
    read=read_ome_zarr,
    list_series=list_series,
    matches_content=is_zarr_group,
    write=write_ome_zarr,
    read_embedded_metadata=read_embedded_metadata,
    writable_suffixes=(".ome.zarr", ".zarr"),
    label_suffix=".ome.zarr",
)
