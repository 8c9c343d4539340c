"""Writing of ImageJ TIFF and OME-TIFF."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array, is_lazy
from ...core.scan import Scan
from ...core.units import LENGTH_UNITS, PIXEL_UNIT
from ..axis_order import to_tzyx_scan
from ..embedded_metadata import serialize_embedded_metadata

TILE_SIZE = 1024
#: A private tag. Programs that edit the pixels drop it, so it cannot become stale.
EMBEDDED_METADATA_TAG = 65299
_IMAGEJ_DTYPE_CODES = "BHf"  #: uint8, uint16 and float32.
_IMAGEJ_UNIT_NAMES = {"µm": "um", "Å": "angstrom", PIXEL_UNIT: "pixel"}
_PIXELS_PER_BATCH = 1 << 27  #: A lazy array is computed in batches of about this size.


def write_tiff(path: Path, scan: Scan) -> None:
    """Write an ImageJ TIFF, or an OME-TIFF if the suffix, the dtype or lazy data requires one."""
    import tifffile

    embedded_metadata = serialize_embedded_metadata(scan)
    scan = to_tzyx_scan(scan)
    data = scan.data
    spacing = dict(zip(scan.spatial_axis_codes.upper(), scan.spacing, strict=True))
    if scan.plane_unit or scan.guessed_stack:
        spacing.pop("Z", None)
    # ImageJ's format supports neither 32-bit labels nor tiles. Fiji opens those with Bio-Formats.
    is_ome = (
        ".ome.tif" in path.name.lower()
        or data.dtype.char not in _IMAGEJ_DTYPE_CODES
        or is_lazy(data)
    )
    build_options = _build_ome_options if is_ome else _build_imagej_options
    options: dict[str, Any] = build_options(scan, spacing, scan.plane_unit or scan.unit)
    if is_lazy(data):
        options |= {"shape": data.shape, "dtype": data.dtype, "tile": (TILE_SIZE, TILE_SIZE)}
    tifffile.imwrite(
        path,
        _iterate_tiles(data) if is_lazy(data) else data,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        extratags=[(EMBEDDED_METADATA_TAG, "s", 0, embedded_metadata, True)],
        **options,
    )


def _build_ome_options(scan: Scan, spacing: dict[str, float], unit: str) -> dict[str, object]:
    """Return keywords for `tifffile.imwrite`. The keys of `spacing` are uppercase axis codes."""
    metadata: dict[str, object] = {"axes": scan.axes.upper()}
    if unit != PIXEL_UNIT or set(spacing.values()) != {1}:
        for axis_code, step in spacing.items():
            metadata[f"PhysicalSize{axis_code}"] = step
            metadata[f"PhysicalSize{axis_code}Unit"] = unit if unit in LENGTH_UNITS else "pixel"
    if scan.time_step:
        metadata |= {"TimeIncrement": scan.time_step, "TimeIncrementUnit": "s"}
    return {"ome": True, "bigtiff": scan.data.nbytes > 2**31, "metadata": metadata}


def _build_imagej_options(scan: Scan, spacing: dict[str, float], unit: str) -> dict[str, object]:
    """Return keywords for `tifffile.imwrite`. The keys of `spacing` are uppercase axis codes."""
    metadata: dict[str, object] = {
        "axes": scan.axes.upper(),
        "unit": _IMAGEJ_UNIT_NAMES.get(unit, unit),
    }
    if "Z" in spacing:
        metadata["spacing"] = spacing["Z"]
    if scan.time_step:
        metadata["finterval"] = scan.time_step
    origin = scan.world_affine[:-1, -1]
    for axis_code, offset, step in zip(scan.spatial_axis_codes, origin, scan.spacing, strict=True):
        if offset:  # ImageJ stores the pixel coordinate of the world's origin.
            metadata[f"{axis_code}origin"] = -offset / step
    resolution = (1 / spacing["X"], 1 / spacing["Y"])
    return {"imagej": True, "resolution": resolution, "metadata": metadata}


def _iterate_tiles(data: Array) -> Iterator[np.ndarray]:
    """Yield the tiles of a dask array in file order.

    Each batch that is computed is a few planes or, if a plane is too large, a band of tile rows.
    """
    from ...core.chunks import compute_cancellable

    height, width = data.shape[-2:]
    stack = data[None] if data.ndim == 2 else data
    assert is_lazy(stack)
    planes_per_batch = int(np.clip(_PIXELS_PER_BATCH // (height * width), 1, stack.chunksize[-3]))
    if planes_per_batch > 1:
        rows_per_batch = height
    else:
        rows_per_batch = max(_PIXELS_PER_BATCH // width // TILE_SIZE, 1) * TILE_SIZE
    for outer_index, first_plane, first_row in itertools.product(
        np.ndindex(stack.shape[:-3]),
        range(0, stack.shape[-3], planes_per_batch),
        range(0, height, rows_per_batch),
    ):
        planes = slice(first_plane, first_plane + planes_per_batch)
        rows = slice(first_row, first_row + rows_per_batch)
        (batch,) = compute_cancellable(stack[*outer_index, planes, rows])
        for plane, top, left in itertools.product(
            batch, range(0, batch.shape[1], TILE_SIZE), range(0, width, TILE_SIZE)
        ):
            yield plane[top : top + TILE_SIZE, left : left + TILE_SIZE]
