"""Units of length and time, with the names that files and napari use for them."""

import re

PIXEL_UNIT = "px"
UNNAMED_UNIT = "unit"  #: The unit of a pixel size that was given without one.
#: For each symbol: its length in meters, and its name in OME-Zarr and pint.
LENGTH_UNITS = {
    "pm": (1e-12, "picometer"),
    "Å": (1e-10, "angstrom"),
    "nm": (1e-9, "nanometer"),
    "µm": (1e-6, "micrometer"),
    "mm": (1e-3, "millimeter"),
    "cm": (1e-2, "centimeter"),
    "in": (0.0254, "inch"),
    "m": (1.0, "meter"),
}
_SYMBOLS_BY_NAME = {name: symbol for symbol, (_, name) in LENGTH_UNITS.items()} | {
    **dict.fromkeys(("um", "μm", "micron", "micrometre"), "µm"),
    **dict.fromkeys(("å", "ångström"), "Å"),
    **dict.fromkeys(("", "pixel", "unknown", "none", "dimensionless"), PIXEL_UNIT),
}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("ns", "nanosecond"), 1e-9),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("d", "day"), 86400.0),
}


def decode_unicode_escapes(text: str) -> str:
    r"""Decode escapes such as \u00B5, which ImageJ writes for non-ASCII characters."""
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)


def to_seconds(value: float, unit: object) -> float | None:
    """Convert `value` from `unit` to seconds. Return None if `unit` is not a unit of time."""
    name = decode_unicode_escapes(str(unit)).strip().lower()
    factor = _SECONDS_PER_UNIT.get(name, _SECONDS_PER_UNIT.get(name.removesuffix("s")))
    return None if factor is None else float(value) * factor


def get_unit_symbol(name: object) -> str:
    """Return the standard symbol of a length unit, or `name` itself if the unit is unknown."""
    text = decode_unicode_escapes(str(name)).strip()
    key = text.lower()
    return _SYMBOLS_BY_NAME.get(key, _SYMBOLS_BY_NAME.get(key.removesuffix("s"), text))


def get_unit_ratio(unit: str, target_unit: str) -> float | None:
    """Return the factor that converts `unit` to `target_unit`, or None if there is none."""
    if unit == target_unit:
        return 1.0
    if unit in LENGTH_UNITS and target_unit in LENGTH_UNITS:
        return LENGTH_UNITS[unit][0] / LENGTH_UNITS[target_unit][0]
    return None
