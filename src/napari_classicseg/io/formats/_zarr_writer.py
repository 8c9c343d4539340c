"""Writing of OME-Zarr pyramids."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.arrays import Array, is_lazy
from ...core.scan import Scan, subsample_nearest
from ...core.units import LENGTH_UNITS
from ..axis_order import to_tzyx_scan
from ..embedded_metadata import METADATA_KEY, serialize_embedded_metadata

if TYPE_CHECKING:
    import zarr

#: If the source has no pyramid, levels are added until neither y nor x is longer than this.
MAX_COARSEST_LEVEL_SIZE = 2048
_VOLUME_CHUNK_SHAPE = (32, 256, 256)
_PLANE_CHUNK_SHAPE = (1024, 1024)


class LevelTransform(NamedTuple):
    """The geometry of a pyramid level, in pixels of the finest level and in z, y, x order."""

    scale: np.ndarray  #: The pixel size.
    offset: np.ndarray  #: The center of the first pixel.


@dataclass(frozen=True)
class ZarrSourceHeader:
    """The `Scan.header` of an OME-Zarr image. Its labels get the same version and levels."""

    version: str
    level_transforms: tuple[LevelTransform, ...] = ()


def write_ome_zarr(path: Path, scan: Scan) -> None:
    """Write a pyramid, in the OME-Zarr version of the source or else in version 0.5."""
    import dask.array as da
    import zarr

    embedded_metadata = serialize_embedded_metadata(scan)
    source = scan.header if isinstance(scan.header, ZarrSourceHeader) else None
    version = source.version if source else "0.5"
    scan = to_tzyx_scan(scan)
    group = zarr.open_group(path.resolve(), mode="w", zarr_format=3 if version == "0.5" else 2)
    finest_data = scan.data
    datasets = []
    for level, (shape, transform) in enumerate(_plan_levels(scan, source)):
        array = _store_array(group, str(level), subsample_nearest(finest_data, shape), scan.axes)
        if level == 0 and is_lazy(finest_data):
            finest_data = da.from_zarr(array)  # Avoids recomputing it for each coarser level.
        datasets.append(_build_dataset_metadata(scan, array.basename, transform))
    attributes = _build_group_attributes(scan, datasets, version)
    group.attrs.update(attributes | {METADATA_KEY: embedded_metadata})


def _build_dataset_metadata(scan: Scan, name: str, transform: LevelTransform) -> dict[str, object]:
    """Return the item of `datasets` for the level that is stored as the array `name`."""
    time_axis_count = scan.axes.count("t")
    spacing = (transform.scale * scan.spacing).tolist()
    origin = (scan.world_affine @ [*transform.offset, 1])[:-1].tolist()
    return {
        "path": name,
        "coordinateTransformations": [
            {"type": "scale", "scale": [scan.time_step or 1.0] * time_axis_count + spacing},
            {"type": "translation", "translation": [0.0] * time_axis_count + origin},
        ],
    }


def _build_group_attributes(
    scan: Scan, datasets: list[dict[str, object]], version: str
) -> dict[str, Any]:
    """Return the OME metadata as JSON data, validated against the schema of `version`."""
    from yaozarrs import v04, v05

    multiscale = {
        "name": "labels" if scan.holds_labels else "image",
        "axes": _build_axes_metadata(scan),
        "datasets": datasets,
    }
    metadata: dict[str, object] = {"multiscales": [multiscale]}
    if scan.holds_labels:
        metadata["image-label"] = {}
    schema = v05 if version == "0.5" else v04
    model_class = schema.LabelImage if scan.holds_labels else schema.Image
    model = model_class.model_validate(metadata)
    attributes = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    if scan.names:
        attributes["image-label"]["properties"] = [
            {"label-value": label, "name": name} for label, name in scan.names.items()
        ]
    return {"ome": attributes} if version == "0.5" else attributes


def _build_axes_metadata(scan: Scan) -> list[dict[str, str]]:
    axes = [{"name": code, "type": "time" if code == "t" else "space"} for code in scan.axes]
    for axis in axes:
        if axis["type"] == "space" and scan.unit in LENGTH_UNITS:
            axis["unit"] = LENGTH_UNITS[scan.unit][1]
        elif axis["type"] == "time" and scan.time_step:
            axis["unit"] = "second"
    return axes


def _plan_levels(
    scan: Scan, source: ZarrSourceHeader | None
) -> Iterator[tuple[tuple[int, ...], LevelTransform]]:
    """Yield the spatial shape of each level to write, and its transform relative to `scan`."""
    shapes = _choose_level_shapes(scan, source)
    transforms = source.level_transforms[scan.level :] if source else ()
    for level, shape in enumerate(shapes):
        if len(transforms) == len(shapes) and len(transforms[0].scale) == len(shape):
            finest = transforms[0]
            scale = transforms[level].scale / finest.scale
            offset = (transforms[level].offset - finest.offset) / finest.scale
        else:
            scale = np.divide(scan.shape, shape)
            offset = (scale - 1) / 2
        yield shape, LevelTransform(scale, offset)


def _choose_level_shapes(scan: Scan, source: ZarrSourceHeader | None) -> list[tuple[int, ...]]:
    """Reuse the levels of the source. Without any, halve y and x repeatedly, rounding up."""
    source_shapes = list(scan.pyramid[scan.level :])
    if source_shapes:
        return source_shapes
    shapes = [scan.shape]
    if source and len(source.level_transforms) == 1:
        return shapes
    while max(shapes[-1][-2:]) > MAX_COARSEST_LEVEL_SIZE:
        halved_plane_shape = [(length + 1) // 2 for length in shapes[-1][-2:]]
        shapes.append((*scan.shape[:-2], *halved_plane_shape))
    return shapes


def _store_array(group: zarr.Group, name: str, data: Array, axes: str) -> zarr.Array:
    """Create the array `name` in `group`, and write `data` to it."""
    import dask.array as da

    from ...core.chunks import compute_cancellable

    format_options: dict[str, Any] = {"dimension_names": list(axes)}
    if group.metadata.zarr_format == 2:
        format_options = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    if is_lazy(data):
        # Each stored chunk is then written once, by one task.
        chunk_shape = tuple(map(int, data.chunksize))
    else:
        spatial_chunk_shape = _VOLUME_CHUNK_SHAPE if "z" in axes else _PLANE_CHUNK_SHAPE
        max_chunk_shape = (1,) * axes.count("t") + spatial_chunk_shape
        chunk_shape = tuple(np.minimum(max_chunk_shape, data.shape).tolist())
    array = group.create_array(
        name, shape=data.shape, dtype=data.dtype, chunks=chunk_shape, fill_value=0, **format_options
    )
    if is_lazy(data):
        target: Any = array  # Dask's annotation of `store` omits zarr arrays.
        compute_cancellable(da.store(data.rechunk(chunk_shape), target, lock=False, compute=False))
    else:
        array[...] = data
    return array
