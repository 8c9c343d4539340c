"""The report's charts, as coordinates and colors for its templates."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.charts import Chart
from ...pipeline.tables.summaries import format_number
from ...pipeline.thumbnails import get_label_colors

#: The size of a chart's plot area, in SVG units.
WIDTH = 320
HEIGHT = 130
SIZE_BIN_COUNT = 40
#: The row and column counts of plates with 6, 12, 24, 48, 96, 384 and 1536 wells.
PLATE_SHAPES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))
PLATE_ROW_NAMES = [*"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "AA", "AB", "AC", "AD", "AE", "AF"]
#: Matches "A1", "A01" or "A-01". The groups are the row name and the column number.
_WELL_NAME = re.compile(r"([A-Z]+)\W?0*([1-9]\d?)")


@dataclass
class SvgChart:
    """The shapes that the template `chart.svg` draws in an area of `WIDTH` by `HEIGHT`."""

    title: str
    x_labels: Sequence[str] = ()  #: At the left end, the center and the right end of the x axis.
    y_labels: Sequence[str] = ()  #: At the bottom and the top of the y axis.
    bars: str = ""  #: The `points` attribute of a polygon.
    curves: list[tuple[str, str]] = field(default_factory=list)  #: Polyline points and color.
    vertical_lines: Sequence[float] = ()  #: x coordinates.
    dots: str = ""  #: Path data.
    flagged_dots: str = ""  #: Path data of the dots that are highlighted.


def draw_histogram(title: str, chart: Chart) -> SvgChart:
    """Draw the bars, curves and levels of `chart`. A square-root y axis shows small modes."""
    assert chart.bars
    edges, counts = chart.bars

    def to_svg_x(values: Sequence[float] | np.ndarray) -> np.ndarray:
        x = np.asarray(values, float)
        limits = edges[[0, -1]]
        if chart.log_x and limits[0] > 0:
            x = np.log(x.clip(limits[0]))
            limits = np.log(limits)
        return np.interp(x, limits, (0, WIDTH)).round(1)

    def format_points(x_values: np.ndarray, y_values: np.ndarray) -> str:
        svg_y = HEIGHT * (1 - np.sqrt(np.clip(y_values / max(counts.max(), 1), 0, 1)))
        return " ".join(f"{x:g},{y:.0f}" for x, y in zip(to_svg_x(x_values), svg_y, strict=True))

    return SvgChart(
        title,
        x_labels=(format_number(edges[0]), chart.x_label, format_number(edges[-1])),
        y_labels=("0", format_number(counts.max())),
        bars=format_points(edges.repeat(2), np.pad(counts.repeat(2), 1)),
        curves=[
            (format_points(curve.x, curve.y), _get_label_color(curve.label))
            for curve in chart.curves
            if not curve.is_scatter
        ],
        vertical_lines=to_svg_x([*chart.levels, *chart.reference_lines.values()]).tolist(),
    )


def _get_label_color(label: int) -> str:
    """Return the slightly darkened CSS color of `label`, or gray for label 0."""
    if not label:
        return "gray"
    rgb = (get_label_colors(np.array(label)) * 220).astype(np.uint8)
    return f"#{bytes(rgb).hex()}"


def draw_size_histogram(title: str, sizes: np.ndarray) -> SvgChart:
    """Draw a histogram of the positive `sizes` with logarithmic bins."""
    log_limits = np.log([sizes.min() / 1.1, sizes.max() * 1.1])
    counts, log_edges = np.histogram(np.log(sizes), SIZE_BIN_COUNT, tuple(log_limits))
    chart = Chart("logarithmic", bars=(np.exp(log_edges), counts), log_x=True)
    return draw_histogram(title, chart)


def draw_image_scatter(title: str, values: np.ndarray, is_flagged: np.ndarray) -> SvgChart:
    """Draw one dot per image, from left to right. An image whose value is NaN has none."""
    max_value = np.nanmax(values) or 1
    x = (np.arange(len(values)) + 0.5) / len(values) * WIDTH
    y = HEIGHT * (1 - values / max_value)

    def format_dots(is_selected: np.ndarray) -> str:
        indices = np.flatnonzero(is_selected & ~np.isnan(y))
        return "".join(f"M{x[index]:.1f} {y[index]:.0f}h0" for index in indices)

    return SvgChart(
        title,
        x_labels=("", "images, in the order of their names", ""),
        y_labels=("0", format_number(max_value)),
        dots=format_dots(~is_flagged),
        flagged_dots=format_dots(is_flagged),
    )


@dataclass
class PlateWell:
    """One occupied well of a plate map."""

    name: str
    value: float  #: The mean over the well's images, or NaN if none is measured.
    fraction: float  #: `value` divided by the maximum of the plate.
    image_indices: list[int]


#: The wells of each row of a plate by row name, with None for a well without images.
type PlateMap = dict[str, list[PlateWell | None]]


def create_plate_map(well_names: Mapping[int, str], values: np.ndarray) -> PlateMap:
    """Arrange images on the smallest standard plate that contains all their wells.

    `well_names` maps an index into `values` to a name such as "B03". Invalid names are ignored,
    and the map is empty if none is valid.
    """
    indices_by_position = defaultdict(list)
    for index, name in well_names.items():
        if position := _parse_well_name(name):
            indices_by_position[position].append(index)
    if not indices_by_position:
        return {}
    means = {
        position: _compute_mean(values[indices])
        for position, indices in indices_by_position.items()
    }
    max_mean = np.nanmax([*means.values(), 0]) or 1
    wells = {}
    for position, indices in indices_by_position.items():
        fraction = np.nan_to_num(means[position] / max_mean)
        wells[position] = PlateWell(well_names[indices[0]], means[position], fraction, indices)
    row_count, column_count = next(
        shape for shape in PLATE_SHAPES if np.less(list(wells), shape).all()
    )
    return {
        PLATE_ROW_NAMES[row]: [wells.get((row, column)) for column in range(column_count)]
        for row in range(row_count)
    }


def _parse_well_name(name: str) -> tuple[int, int] | None:
    """Return the zero-based row and column of a well, or None if no standard plate has it."""
    match = _WELL_NAME.fullmatch(name.upper())
    if match is None:
        return None
    row_name = match[1]
    column_number = int(match[2])
    _, max_column_count = PLATE_SHAPES[-1]
    if row_name not in PLATE_ROW_NAMES or column_number > max_column_count:
        return None
    return PLATE_ROW_NAMES.index(row_name), column_number - 1


def _compute_mean(values: np.ndarray) -> float:
    """Return the mean without NaN, or NaN without numpy's warning if no value is finite."""
    return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan
