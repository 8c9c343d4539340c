"""Converts a step's lengths and sizes between units. No other module does so."""

from dataclasses import replace

from ...core.errors import InputError
from ...core.image import get_nonsingleton_axes
from ...core.scan import Scan
from ...core.settings import Role
from ...core.units import PIXEL_UNIT, get_unit_ratio
from ..step import RecipeStep


def convert_step_units(
    scan: Scan, step: RecipeStep, unit: str | None, reverse: bool = False
) -> RecipeStep:
    """Convert the step's settings from `unit` to the scan's unit, or back if `reverse`.

    If no value changes, the result is `step` itself.
    """
    if unit is None or unit in (scan.unit, scan.plane_unit):
        return step
    factor = _get_length_factor(scan, unit)
    ndim = max(len(get_nonsingleton_axes(scan.shape)), 2)

    def convert_value(name: str, value: object, length_exponent: int) -> object:
        if not value or not length_exponent or not isinstance(value, int | float):
            return value
        if factor is None:
            raise InputError(
                f"The recipe's `{name}` is in {unit}, but the image's unit is {scan.unit}. Give "
                "its spacing and unit."
            )
        converted = value * factor ** (-length_exponent if reverse else length_exponent)
        return float(f"{converted:.12g}")  # Removes the rounding error in the factor's last bit.

    def convert_range(column_key: str, limits: object) -> object:
        from ...measurement.measurements import get_length_power

        if not isinstance(limits, list | tuple):
            return limits
        return [convert_value(column_key, limit, get_length_power(column_key)) for limit in limits]

    converted_settings = {}
    for key, value in step.settings.items():
        role = step.method_spec.settings[key].role
        if role in (Role.LENGTH, Role.SIZE):
            converted_settings[key] = convert_value(key, value, ndim if role is Role.SIZE else 1)
        elif role is Role.RANGES and value:
            converted_settings[key] = {
                column_key: convert_range(column_key, limits)
                for column_key, limits in value.items()
            }
    if any(value != step.settings[key] for key, value in converted_settings.items()):
        return replace(step, settings=step.settings | converted_settings)
    return step


def _get_length_factor(scan: Scan, unit: str) -> float | None:
    """Return the length of one `unit` in the scan's unit, or None if they are not convertible.

    One pixel is the scan's finest spacing.
    """
    if unit == PIXEL_UNIT:
        return min((scan.spacing[axis] for axis in get_nonsingleton_axes(scan.shape)), default=1.0)
    return get_unit_ratio(unit, scan.plane_unit or scan.unit)
