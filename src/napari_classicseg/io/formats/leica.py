"""Leica LIF. One file contains several named images."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ..format_spec import FileFormat, ReadOptions, SeriesInfo, name_series_by_title
from ._declared_size import check_declared_size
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
    from liffile import LifImageABC

_WAVELENGTH_KEYS = "λΛ"  # Emission and excitation.
#: Tiles are not stitched: LAS X uses the same dimension for unrelated stage positions.
_ROLES = dict.fromkeys(_WAVELENGTH_KEYS, DimensionRole("c")) | {
    "M": DimensionRole(SERIES, "tile"),
    "A": DimensionRole(SERIES, "rotation"),
    "L": DimensionRole(SERIES, "loop"),
}


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """List the images by their titles. Each tile, rotation and loop index is a separate image."""
    import liffile

    with liffile.LifFile(path) as file:
        parents = name_series_by_title(stem, (path,), [image.path for image in file.images])
        return split_series(parents, [_get_dimensions(image, path) for image in file.images])


def _get_dimensions(image: LifImageABC, path: Path) -> list[Dimension]:
    """Return no dimensions for a lifetime or line scan, which is listed but cannot be read."""
    keys = [key for key in image.dims if key != "S"]
    if image.is_flim or len(keys) < 2 or not set(keys[-2:]) < set("ZYX"):
        return []
    check_sparse_size(
        path, image.shape, plane_count=math.prod(image.sizes[key] for key in keys[:-2])
    )
    # The two innermost dimensions are the plane, also in an XZ scan.
    roles = _ROLES | {
        "Y": DimensionRole("z"),
        keys[-2]: DimensionRole("y"),
        keys[-1]: DimensionRole("x"),
    }
    return build_dimensions(image.dims, image.shape, roles)


def read_lif(path: Path, options: ReadOptions) -> Scan:
    """Read one image, with its spacing, channel names and frame times."""
    import liffile

    with liffile.LifFile(path) as file:
        layouts = [_get_dimensions(image, path) for image in file.images]
        image_index, selection = locate_series(layouts, options.series_index)
        image = file.images[image_index]
        dimensions = layouts[image_index]
        if not dimensions:
            raise InputError(
                f'"{image.name}" in {path.name} is a lifetime or line scan, which is not '
                "supported. Export it from LAS X as TIFF."
            )
        check_declared_size([path], image.nbytes)  # LIF is not compressed.
        open_reader = partial(_open_planes, path.resolve(), image_index)
        data = assemble_selection(
            open_reader, dimensions, selection, image.dtype, options.max_in_memory_bytes
        )
        coordinates = image.coords
        spacing = {  # The file's lengths are in meters.
            dimension.axis_code: float(np.diff(coordinates[dimension.key][:2]).sum()) * 1e6
            for dimension in dimensions
            if dimension.axis_code in "zyx" and dimension.key in coordinates
        }
        index_names = {
            key: [f"{wavelength * 1e9:.4g} nm" for wavelength in coordinates.get(key, ())]
            for key in _WAVELENGTH_KEYS
        }
        index_names["C"] = _read_channel_names(image)
        return build_scan(data, dimensions, spacing, index_names, list(coordinates.get("T", ())))


def _read_channel_names(image: LifImageABC) -> list[str]:
    """liffile has no name for a single channel, and uses Ch0, Ch1 and so on without a dye."""
    names = [str(name) for name in image.coords.get("C", ())] or _read_dye_names(image.xml_element)
    return ["" if re.fullmatch(r"Ch\d+", name) else name for name in names]


def _read_dye_names(element: ElementTree.Element) -> list[str]:
    """Return the dye of each channel. Only some versions of LAS X store them."""
    properties = element.iterfind(
        "./Data/Image/ImageDescription/Channels//ChannelProperty[Key='DyeName']"
    )
    return [
        dye_property.findtext("Value", "").removeprefix("Leica/") for dye_property in properties
    ]


@contextmanager
def _open_planes(path: Path, image_index: int) -> Iterator[PlaneReader]:
    import liffile

    with liffile.LifFile(path) as file:
        image = file.images[image_index]
        assert isinstance(image, liffile.LifImage)  # `read_lif` has rejected lifetime images.
        read_frame: Callable[..., np.ndarray] = image.frame  # Takes dimension keys as keywords.

        def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
            return read_frame(**dict(zip(image.dims, index, strict=False)))[rows, columns]

        yield read_plane


FORMAT = FileFormat("Leica LIF", (".lif",), read_lif, list_series, extra="formats")
