"""Builds the measurement table of one label image, and exports charts and tables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.arrays import Array
from ..core.charts import Chart
from ..core.errors import InputError
from ..core.image import Image
from ..core.result import MethodColumn
from ..core.scan import Scan
from ..core.validation import as_image
from .columns import Purpose, Quantity, Table, create_identity_quantity
from .measurements import get_column_factories
from .objects import LabeledObjects

#: A spreadsheet evaluates a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def get_world_axis_names(scan: Scan) -> list[str]:
    """Name the rows of `scan.world_affine`. An anatomical world is RAS for any array axis order."""
    is_embedded = len(scan.world_affine) - 1 > len(scan.shape)  # A plane in a 3-D world.
    return list("xyz" if scan.anatomical or is_embedded else scan.spatial_axis_codes)


def as_intensity_image(
    pixels: ArrayLike,
    channel_axis: int | None,
    channel_names: Sequence[str] | None,
    rgb: bool | None,
) -> Image:
    """Validate an image whose intensities are to be measured. Its NaN pixels are not replaced."""
    if channel_names and rgb is None:
        rgb = False
    image = as_image(pixels, channel_axis=channel_axis, rgb=rgb, exclude_nonfinite=False)
    if channel_names and len(channel_names) != image.channel_count:
        raise InputError(
            f"`channel_names` is {list(channel_names)}, but the image has {image.channel_count} "
            "channels. Give one name for each, and name the `channel_axis`."
        )
    return replace(image, channel_names=tuple(channel_names or ()))


def create_objects(
    labels: Array, image: Image | None, affine: np.ndarray, axis_names: Sequence[str] | None
) -> LabeledObjects:
    """Return the objects of `labels`, in the world coordinates of the homogeneous `affine`."""
    label_image = as_image(labels, spacing=np.linalg.norm(affine[:-1, :-1], axis=0))
    shape = label_image.shape
    if image and image.shape != shape:
        raise InputError(
            f"The image's spatial shape is {image.shape}, but the labels' is {shape}. Name "
            "any `channel_axis`, or give the image that was segmented."
        )
    # A single slice of a volume has an area, in the plane of its two non-singleton axes.
    singleton_axes_first = sorted(range(len(shape)), key=lambda axis: shape[axis] > 1)
    measured_axes = singleton_axes_first[-label_image.ndim :]
    world_ndim = len(affine) - 1
    index_to_world = np.zeros((world_ndim, 3))
    index_to_world[:, -len(measured_axes) :] = affine[:-1, measured_axes]
    world_axis_names = tuple(axis_names or "ctzyx"[-world_ndim:])
    return LabeledObjects(label_image, image, index_to_world, affine[:-1, -1], world_axis_names)


def build_object_table(
    objects: LabeledObjects,
    unit: str,
    label_names: Mapping[int, str] | None = None,
    purposes: Collection[Purpose] | None = None,
) -> Table:
    """Return one row for each label. With `purposes`, only those columns are computed."""
    columns = {create_identity_quantity("label"): objects.labels}
    if label_names:
        columns[create_identity_quantity("name")] = get_label_names(objects.labels, label_names)
    for quantity, compute_column in get_column_factories(objects).items():
        if purposes is None or quantity.purpose in purposes:
            columns[quantity] = compute_column()
    return Table(columns, unit, searched_pixel_counts=[objects.label_image.size])


def get_label_names(labels: np.ndarray, names: Mapping[int, object]) -> np.ndarray:
    """Return the name of each of `labels` as an array of strings, with "" for a missing name."""
    return np.array([names.get(label, "") for label in labels.tolist()], str)


def add_method_columns(
    table: Table, method_columns: Iterable[MethodColumn], frame_seconds: float | None = None
) -> Table:
    """Add a method's own columns. Rates are per second if `frame_seconds` is known.

    A column of strings names the objects of this frame, where names differ from frame to frame.
    """
    labels = table["label"]
    new_columns = {}
    for column in method_columns:
        if any(isinstance(value, str) for value in column.values.values()):
            quantity = create_identity_quantity(column.name)
            new_columns[quantity] = get_label_names(labels, column.values)
            continue
        values = np.array([column.values.get(label, np.nan) for label in labels.tolist()])
        time_unit = ""
        if column.is_rate and frame_seconds:
            values = values / frame_seconds
            time_unit = "s"
        elif column.is_rate:
            time_unit = "frame"
        quantity = Quantity(column.name, column.length_exponent, purpose="own", per=time_unit)
        new_columns[quantity] = values
    return table.with_columns(new_columns)


def tabulate_chart(chart: Chart) -> pd.DataFrame:
    """Return a chart's data with one row for each point. A vertical line has a y of NaN."""
    series = [(curve.name or chart.y_label, curve.x, curve.y) for curve in chart.curves]
    if chart.bars:
        edges, heights = chart.bars
        series.insert(0, (chart.y_label, (edges[:-1] + edges[1:]) / 2, heights))
    lines = [*(("Level", level) for level in chart.levels), *chart.reference_lines.items()]
    series += [(name, np.array([position]), np.array([np.nan])) for name, position in lines]
    tables = [pd.DataFrame({"series": name, "x": x, "y": y}) for name, x, y in series]
    if chart.image is not None and chart.extent:
        tables.append(_tabulate_image(chart.image, chart.extent))
    return pd.concat(tables).rename(columns={"x": chart.x_label, "y": chart.y_label})


def _tabulate_image(image: np.ndarray, extent: Sequence[float]) -> pd.DataFrame:
    """Return the center and the value of each pixel. `extent` is (x0, x1, y0, y1)."""
    fractions = (np.indices(image.shape).reshape(2, -1).T + 0.5) / image.shape
    y = np.interp(fractions[:, 0], (0, 1), extent[2:4])
    x = np.interp(fractions[:, 1], (0, 1), extent[0:2])
    return pd.DataFrame({"series": "Picture", "x": x, "y": y, "shade": image.ravel()})


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write UTF-8 with a byte order mark, which spreadsheets need, and with formulas escaped."""
    escaped_columns = {
        name: table[name].map(_escape_formula)
        for name in table
        if not pd.api.types.is_numeric_dtype(table[name])
    }
    escaped_table = table.assign(**escaped_columns).rename(columns=_escape_formula)
    escaped_table.to_csv(path, index=False, encoding="utf-8-sig", float_format="%.10g")


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value
