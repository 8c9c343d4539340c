"""The report's pictures and captions for one image, rendered once while its pixels are loaded."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated

import imagecodecs
import jinja2
from pydantic import BaseModel, Field

from ...core.arrays import Array
from ...core.result import Segmentation
from ...core.scan import Scan
from ...pipeline.tables.summaries import format_number
from ...pipeline.thumbnails import render_thumbnail
from . import charts

REPORT_FILES_DIRECTORY = "report_files"  #: Relative to the results directory.
THUMBNAIL_SIZE_2D = 480  #: Pixels.
THUMBNAIL_SIZE_3D = 240  #: Pixels, for each of the three planes through a volume.
JPEG_QUALITY = 85


class Thumbnails(BaseModel, validate_by_name=True):
    """The pictures and captions of one image. In batch records, the aliases are the JSON keys."""

    scan_description: Annotated[str, Field(alias="reading")] = ""  #: See `describe_scan`.
    #: See `format_fitted_values`.
    fitted_values: Annotated[dict[str, str], Field(alias="fitted")] = {}
    #: The name of a JPEG file in `REPORT_FILES_DIRECTORY`, by step.
    overlay_files: Annotated[dict[str, str], Field(alias="pictures")] = {}
    #: The name of an SVG file in `REPORT_FILES_DIRECTORY`, or "".
    histogram_file: Annotated[str, Field(alias="histogram")] = ""


@cache
def get_template_environment() -> jinja2.Environment:
    """Return the shared Jinja environment. It escapes HTML, and fails on undefined variables."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {"WIDTH": charts.WIDTH, "HEIGHT": charts.HEIGHT}
    environment.filters["format_number"] = format_number
    return environment


def describe_scan(scan: Scan) -> str:
    """Return one line with the axes, shape, dtype and pixel size of `scan`."""
    shape = " x ".join(map(str, scan.data.shape))
    return f"{scan.axes} {shape}, {scan.data.dtype.name}: {scan.describe()}"


def format_fitted_values(results: Mapping[str, Segmentation]) -> dict[str, str]:
    """Return the automatically chosen values and thresholds as text, keyed by "STEP SETTING"."""
    fitted_values = {}
    for step, result in results.items():
        values = dict(result.chosen)
        if result.thresholds:
            values["levels"] = result.thresholds
        for name, value in values.items():
            key = f"{step} {name.replace('_', ' ')}".strip()
            fitted_values[key] = format_value(value)
    return fitted_values


def format_value(value: object) -> str:
    """Format a value for display: sequences with commas, booleans as yes or no, floats rounded."""
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return format_number(value) if isinstance(value, float) else str(value)


def render_jpeg_thumbnail(scan: Scan, labels: Array) -> bytes:
    is_volume = sum(length > 1 for length in scan.shape) >= 3
    pixels = render_thumbnail(scan, labels, THUMBNAIL_SIZE_3D if is_volume else THUMBNAIL_SIZE_2D)
    return bytes(imagecodecs.jpeg8_encode(pixels, level=JPEG_QUALITY, subsampling="444"))


def render_histogram_svg(result: Segmentation) -> bytes | None:
    """Render the first chart of `result` that has bars, or return None if there is none."""
    chart = next((chart for chart in result.charts.values() if chart.bars), None)
    if chart is None:
        return None
    svg_chart = charts.draw_histogram(f"{chart.y_label}, on a square-root scale", chart)
    return get_template_environment().get_template("chart.svg").render(chart=svg_chart).encode()
