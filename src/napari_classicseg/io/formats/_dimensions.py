"""The mapping from a microscopy file's dimensions to the axes of a `Scan`.

A dimension is time only if the file says so. One that measures the same field again, such as a
lifetime bin or a detector phase, becomes channels. One that shows another field or another view,
such as a tile or an angle, splits the file into separate images.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..format_spec import SeriesInfo

SERIES = "s"  #: The axis code of a dimension whose indices are separate images.
COLOR_NAMES = ("red", "green", "blue")
#: One image of a file: an index for each `SERIES` dimension, and a full slice for every other.
Selection = tuple[int | slice, ...]


class DimensionRole(NamedTuple):
    """How a dimension of a file is mapped to a `Scan`."""

    axis_code: str  #: An axis code of `Scan`, or `SERIES`.
    term: str = ""  #: For names and notices, such as "tile". Empty for the standard dimensions.


class Dimension(NamedTuple):
    """One dimension of a file, with the fields of its `DimensionRole`."""

    key: str  #: The reading library's code, such as "T".
    size: int
    axis_code: str
    term: str


_STANDARD_ROLES = {key: DimensionRole(key.lower()) for key in "TZCYX"} | {"S": DimensionRole("c")}


def build_dimensions(
    keys: Iterable[str], shape: Iterable[int], roles: Mapping[str, DimensionRole]
) -> list[Dimension]:
    """`roles` adds to or overrides T, Z, C, Y, X and S (color samples). Other keys are `SERIES`."""
    known_roles = _STANDARD_ROLES | dict(roles)
    return [
        Dimension(key, size, *known_roles.get(key, DimensionRole(SERIES, "subimage")))
        for key, size in zip(keys, shape, strict=True)
    ]


def list_selections(dimensions: Sequence[Dimension]) -> list[Selection]:
    """Return one selection for each separate image, in the file's order."""
    choices: list[Sequence[int | slice]] = [
        range(dimension.size) if dimension.axis_code == SERIES else [slice(None)]
        for dimension in dimensions
    ]
    return list(itertools.product(*choices))


def drop_series_dimensions(dimensions: Sequence[Dimension]) -> list[Dimension]:
    return [dimension for dimension in dimensions if dimension.axis_code != SERIES]


def split_series(
    parents: Sequence[SeriesInfo], layouts: Sequence[Sequence[Dimension]]
) -> list[SeriesInfo]:
    """Return one series for each selection of each parent, with a name such as "scan_tile2".

    `layouts` has the dimensions of each of `parents`.
    """
    all_series = []
    for parent, dimensions in zip(parents, layouts, strict=True):
        for selection in list_selections(dimensions):
            suffixes = [
                f"{dimension.term}{index + 1}"
                for dimension, index in zip(dimensions, selection, strict=True)
                if isinstance(index, int)
            ]
            all_series.append(parent._replace(name="_".join([parent.name, *suffixes])))
    return all_series


def locate_series(layouts: Sequence[Sequence[Dimension]], series: int) -> tuple[int, Selection]:
    """Return the index in `layouts`, and the selection, of item `series` of `split_series`."""
    locations = [
        (index, selection)
        for index, dimensions in enumerate(layouts)
        for selection in list_selections(dimensions)
    ]
    return locations[series]


def describe_dimensions(dimensions: Sequence[Dimension]) -> tuple[str, ...]:
    """Return a notice for each nonstandard dimension, which states how it was read."""
    return tuple(
        f"The file's {dimension.size} {dimension.term}s were read as "
        f"{'separate images' if dimension.axis_code == SERIES else 'channels'}."
        for dimension in dimensions
        if dimension.term and dimension.size > 1
    )


def merge_channel_axes(data: Array, dimensions: Sequence[Dimension]) -> tuple[Array, str]:
    """Join all channel dimensions, in C order, at the first one. Returns the data and its axes."""
    axes = "".join(dimension.axis_code for dimension in dimensions)
    channel_axes = [axis for axis, axis_code in enumerate(axes) if axis_code == "c"]
    if len(channel_axes) < 2:
        return data, axes
    start = channel_axes[0]
    stop = start + len(channel_axes)
    data = np.moveaxis(data, channel_axes, list(range(start, stop)))
    data = data.reshape(*data.shape[:start], -1, *data.shape[stop:])
    return data, axes[: start + 1] + axes[start + 1 :].replace("c", "")


def build_channel_names(
    dimensions: Sequence[Dimension], index_names: Mapping[str, Sequence[str]]
) -> tuple[str, ...]:
    """Return names in the order of `merge_channel_axes`, or none if all would be defaults.

    `index_names` has the file's name for each index of a dimension, by the dimension's key. A list
    of the wrong length is ignored.
    """
    channels = [dimension for dimension in dimensions if dimension.axis_code == "c"]
    if not channels:
        channels = [Dimension("C", 1, "c", "")]
    is_informative = False
    names_by_dimension = []
    for dimension in channels:
        stated_names = index_names.get(dimension.key, ())
        if len(stated_names) != dimension.size:
            stated_names = [""] * dimension.size
        is_informative |= any(stated_names) or bool(dimension.term)
        names_by_dimension.append(
            [
                name or _get_default_label(dimension, index)
                for index, name in enumerate(stated_names)
            ]
        )
    return tuple(map(" ".join, itertools.product(*names_by_dimension))) if is_informative else ()


def _get_default_label(dimension: Dimension, index: int) -> str:
    if dimension.key == "S" and dimension.size == len(COLOR_NAMES):
        return COLOR_NAMES[index]
    return f"{dimension.term} {index + 1}" if dimension.term else f"channel {index}"
