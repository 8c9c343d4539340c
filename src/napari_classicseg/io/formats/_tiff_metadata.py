"""The calibration and channel names that OME, ImageJ and microscope vendors store in a TIFF."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from ...core.arrays import Array
from ...core.units import (
    PIXEL_UNIT,
    decode_unicode_escapes,
    get_unit_ratio,
    get_unit_symbol,
    to_seconds,
)
from ._microscope import are_frame_times
from ._tiff_vendors import read_vendor_channel_names, read_vendor_spacing, read_vendor_times

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

#: ImageJ's calibration functions 0 to 3 are polynomials of degree 1 to 4.
_MAX_POLYNOMIAL_CODE = 3
_RESOLUTION_UNIT_CENTIMETER = 3


@dataclass(frozen=True)
class TiffMetadata:
    """The metadata of one series. A field keeps its default if the file does not state it."""

    spacing: dict[str, float] = field(default_factory=dict)  #: In `unit`, by lowercase axis code.
    unit: str = PIXEL_UNIT
    origin: dict[str, float] = field(default_factory=dict)  #: In `unit`, by lowercase axis code.
    time_step: float | None = None  #: In seconds.
    times: tuple[float, ...] = ()  #: The time of each frame, in seconds.
    channel_names: tuple[str, ...] = ()


def read_tiff_metadata(file: TiffFile, series_index: int) -> TiffMetadata:
    """Merge all metadata of a series. OME takes precedence over ImageJ, and that over a vendor.

    A spacing with a unit takes precedence over one without.
    """
    ome = _read_ome_metadata(file, series_index)
    imagej = _read_imagej_metadata(file, series_index)
    vendor = _read_vendor_metadata(file, series_index)
    with_spacing = [metadata for metadata in (ome, imagej, vendor) if metadata.spacing]
    with_unit = [metadata for metadata in with_spacing if metadata.unit != PIXEL_UNIT]
    geometry = (with_unit or with_spacing or [TiffMetadata()])[0]
    return replace(
        geometry,
        time_step=ome.time_step or imagej.time_step or vendor.time_step,
        times=ome.times or vendor.times,
        channel_names=ome.channel_names or imagej.channel_names or vendor.channel_names,
    )


def _list_stored_pixels(file: TiffFile) -> list[ElementTree.Element]:
    """Return the OME `Pixels` elements with planes on disk. tifffile has no series for others."""
    root = ElementTree.fromstring(file.ome_metadata or "<OME/>")
    directory = Path(file.filehandle.dirname)

    def is_stored(tiff_data: ElementTree.Element) -> bool:
        uuid = tiff_data.find("{*}UUID")
        if uuid is None or uuid.text == root.get("UUID"):
            return True
        return (directory / uuid.get("FileName", "")).is_file()

    return [
        pixels
        for pixels in root.iterfind("{*}Image/{*}Pixels")
        if any(map(is_stored, pixels.iterfind("{*}TiffData")))
    ]


def _read_ome_metadata(file: TiffFile, series_index: int) -> TiffMetadata:
    """Read the OME `Pixels` element of a series. The result is empty if it cannot be matched."""
    pixels_elements = _list_stored_pixels(file)
    if len(pixels_elements) != len(file.series):
        return TiffMetadata()
    pixels = pixels_elements[series_index]
    series = file.series[series_index]
    series_sizes = dict(zip(series.axes, series.shape, strict=True))
    channel_names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    # A Modulo annotation packs a further dimension into T or C, as the faster index.
    channel_stride = max(len(channel_names) // series_sizes.get("C", 1), 1)
    time_stride = max(int(pixels.get("SizeT", 1)) // series_sizes.get("T", 1), 1)
    spacing, unit = _parse_ome_spacing(pixels)
    time_increment = float(pixels.get("TimeIncrement", 0)) * time_stride
    return TiffMetadata(
        spacing,
        unit,
        time_step=to_seconds(time_increment, pixels.get("TimeIncrementUnit", "s")) or None,
        times=_parse_ome_frame_times(pixels)[::time_stride],
        channel_names=_complete_channel_names(channel_names[::channel_stride]),
    )


def _parse_ome_spacing(pixels: ElementTree.Element) -> tuple[dict[str, float], str]:
    """Return the spacing by axis code, and its unit, which is that of x. y defaults to x."""
    x_unit = get_unit_symbol(pixels.get("PhysicalSizeXUnit", "µm"))
    spacing = {}
    for axis_code in "xyz":
        attribute = f"PhysicalSize{axis_code.upper()}"
        size = abs(float(pixels.get(attribute, 0)))
        if size:
            unit = get_unit_symbol(pixels.get(f"{attribute}Unit", "µm"))
            spacing[axis_code] = size * (get_unit_ratio(unit, x_unit) or 1)
    if "x" not in spacing:
        return {}, PIXEL_UNIT
    return {"y": spacing["x"]} | spacing, x_unit


def _parse_ome_frame_times(pixels: ElementTree.Element) -> tuple[float, ...]:
    """Return the time of the earliest plane of each frame, in seconds."""
    plane_times_by_frame = defaultdict[int, list[float]](list)
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        seconds = to_seconds(float(plane.attrib["DeltaT"]), plane.get("DeltaTUnit", "s"))
        if seconds is not None:
            plane_times_by_frame[int(plane.get("TheT", 0))].append(seconds)
    return tuple(min(plane_times_by_frame[frame]) for frame in sorted(plane_times_by_frame))


def _read_imagej_metadata(file: TiffFile, series_index: int) -> TiffMetadata:
    fields = file.imagej_metadata or {}
    unit = get_unit_symbol(fields.get("unit", ""))
    spacing = _read_imagej_spacing(file, file.series[series_index].keyframe, unit)
    origin = {
        axis_code: -float(fields.get(f"{axis_code}origin", 0)) * step
        for axis_code, step in spacing.items()
    }
    frame_interval = float(fields.get("finterval", 0))
    return TiffMetadata(
        spacing,
        unit if "x" in spacing else PIXEL_UNIT,
        origin,
        time_step=to_seconds(frame_interval, fields.get("tunit", "s")) or None,
        channel_names=_parse_imagej_channel_names(
            fields.get("Labels"), int(fields.get("channels", 1))
        ),
    )


def _read_imagej_spacing(file: TiffFile, page: TiffPage, unit: str) -> dict[str, float]:
    """Return the spacing by axis code, in `unit`.

    The resolution tags count only if ImageJ names a unit. Otherwise they usually describe a
    printer, and not the specimen.
    """
    fields = file.imagej_metadata or {}
    spacing = {}
    if "unit" in fields:
        # Some programs store pixels per centimeter, and use `unit` only for display.
        is_per_centimeter = page.resolutionunit == _RESOLUTION_UNIT_CENTIMETER
        reference_length = (get_unit_ratio("cm", unit) or 1) if is_per_centimeter else 1
        for axis_code, resolution in zip("xy", page.resolution, strict=True):
            if resolution:
                spacing[axis_code] = reference_length / resolution
    if fields.get("spacing"):
        spacing["z"] = abs(float(fields["spacing"]))
    elif "spacing" not in fields and "slices" in fields and spacing and unit != PIXEL_UNIT:
        spacing["z"] = 1.0  # ImageJ omits `spacing` from a calibrated stack exactly when it is 1.
    for axis_code in spacing:
        axis_unit = get_unit_symbol(fields.get(f"{axis_code}unit", unit))
        spacing[axis_code] *= get_unit_ratio(axis_unit, unit) or 1
    return spacing


def _parse_imagej_channel_names(plane_labels: object, channel_count: int) -> tuple[str, ...]:
    """Use the plane labels as names if they differ between channels and repeat across slices."""
    if channel_count < 2 or not isinstance(plane_labels, list) or len(plane_labels) < channel_count:
        return ()
    names = [decode_unicode_escapes(label).partition("\n")[0].strip() for label in plane_labels]
    channel_names = names[:channel_count]
    is_periodic = all(
        name in ("", channel_names[index % channel_count]) for index, name in enumerate(names)
    )
    are_distinct = len(set(channel_names)) == channel_count
    is_plane_index = re.match(r"c:\d+/\d+", names[0])  # Bio-Formats labels planes like this.
    if is_periodic and are_distinct and not is_plane_index:
        return _complete_channel_names(channel_names)
    return ()


def _complete_channel_names(names: list[str]) -> tuple[str, ...]:
    """Replace each empty name by "channel INDEX". Returns no names if all are empty."""
    if not any(names):
        return ()
    return tuple(name or f"channel {index}" for index, name in enumerate(names))


def _read_vendor_metadata(file: TiffFile, series_index: int) -> TiffMetadata:
    spacing, unit = read_vendor_spacing(file, series_index)
    is_calibrated = spacing.get("x", 0) > 0
    times = read_vendor_times(file.series[series_index])
    return TiffMetadata(
        spacing if is_calibrated else {},
        unit if is_calibrated else PIXEL_UNIT,
        time_step=float(np.median(np.diff(times))) if are_frame_times(times, len(times)) else None,
        times=times,
        channel_names=_complete_channel_names(read_vendor_channel_names(file, series_index)),
    )


def apply_imagej_calibration(data: Array, fields: Mapping[str, float]) -> tuple[Array, list[str]]:
    """Convert stored values to those that ImageJ displays, such as Hounsfield units.

    In the ImageJ metadata `fields`, "cf" is the function code and "c0", "c1" and so on are the
    coefficients. Returns the values, and a notice if the function is not a polynomial.
    """
    if "cf" not in fields or data.dtype.kind != "u":
        return data, []
    if fields["cf"] > _MAX_POLYNOMIAL_CODE:
        notice = "ImageJ's curve for the values is not applied. Levels refer to stored values."
        return data, [notice]
    degree = int(fields["cf"]) + 1
    coefficients = [float(fields.get(f"c{power}", 0)) for power in range(degree + 1)]
    if coefficients == [-32768, 1] and data.dtype.itemsize == 2:  # ImageJ's encoding of int16.
        return (data ^ np.uint16(0x8000)).astype(np.int16), []
    # Horner's method.
    values = np.float32(coefficients[-1]) * data.astype(np.float32) + np.float32(coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        values = values * data.astype(np.float32) + np.float32(coefficient)
    return values, []
