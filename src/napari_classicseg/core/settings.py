"""Settings: the annotations that describe them in a signature, and their validation."""

import inspect
import math
import numbers
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from .errors import InputError


@dataclass(frozen=True)
class Range:
    """The bounds of a numeric setting. Both are allowed values, unless `exclusive`."""

    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low < value < self.high if self.exclusive else self.low <= value <= self.high

    def __str__(self) -> str:
        """Return a phrase with a leading space to follow "a number", or "" if unbounded."""
        if not math.isinf(self.high):
            relation = "strictly between" if self.exclusive else "between"
            return f" {relation} {self.low:g} and {self.high:g}"
        if not math.isinf(self.low):
            relation = "above" if self.exclusive else "of at least"
            return f" {relation} {self.low:g}"
        return ""


@dataclass(frozen=True)
class Help:
    """The help text of a setting that several methods share. Others are in the docstrings."""

    text: str


class Role(Enum):
    """The meaning of a setting's value, which determines its unit and its widget."""

    LENGTH = "length"  #: A length in the unit of `spacing`.
    SIZE = "size"  #: An area or a volume in the unit of `spacing`.
    LEVEL = "level"  #: An intensity.
    CONTRAST = "contrast"  #: A difference of intensities.
    ARRAY = "array"  #: One value for each pixel.
    COORDINATES = "coordinates"  #: Pixel coordinates.
    MODEL = "model"  #: A stored model.
    CHANNEL = "channel"  #: The index or the name of a channel, or a stain.
    RANGES = "ranges"  #: Bounds on measurements, by their names and in the unit of `spacing`.


Advanced = "advanced"  #: Marks a setting that docks show in a collapsed section.
ShowsCircle = "shows_circle"  #: Marks a diameter that docks draw on the image as a circle.
Positive = Range(0, exclusive=True)
Length = Annotated[float, Role.LENGTH, Positive]
Size = Annotated[float, Role.SIZE, Range(0)]
Level = Annotated[float, Role.LEVEL]
Contrast = Annotated[float, Role.CONTRAST, Range(0)]
Weight = Annotated[float, Range(0, 100)]
PixelArray = Annotated[Any, Role.ARRAY]
StoredModel = Annotated[
    Any, Role.MODEL, Help("A stored fit to apply instead of fitting again; frozen recipes set it.")
]
Objects = Annotated[
    Literal["bright", "dark"],
    Help("Whether the objects are brighter or darker than their background."),
]
Exclude = Annotated[
    Literal["auto", "nothing"],
    Advanced,
    Help(
        '"auto" excludes padding and hot pixels from the fit; "nothing" gives the textbook result.'
    ),
]
Connectivity = Annotated[
    int,
    Range(1, 3),
    Advanced,
    Help("Pixels are neighbors if they share 1: a face; 2: also an edge; 3: also a corner."),
]
Smoothness = Annotated[Weight, Help("How strongly neighbors prefer the same label; 0 is off.")]
RandomState = Annotated[
    int, Range(0, 2**31 - 1), Advanced, Help("The seed of the random number generator.")
]
Blur = Annotated[
    float, Role.LENGTH, Range(0), Help("Sigma of a Gaussian blur applied first; 0 is off.")
]


@dataclass(frozen=True)
class Setting:
    """One keyword argument of a method, as described by its annotation."""

    name: str
    type: type  #: `str`, `bool`, `int` or `float`; or `object` if the method validates the value.
    default: Any  #: `inspect.Parameter.empty` if the setting is required.
    choices: tuple[str, ...] = ()
    range: Range = Range()
    role: Role | None = None
    optional: bool = False  #: None is allowed, and means automatic or off.
    allows_sequence: bool = False  #: A sequence of numbers is allowed too.
    is_advanced: bool = False
    shows_circle: bool = False
    help: str = ""

    @classmethod
    def from_parameter(cls, parameter: inspect.Parameter) -> Setting:
        """Read the annotation of `parameter`. An outer marker overrides an inner one."""
        markers = list(_flatten_annotation(parameter.annotation))
        choices = next((get_args(item) for item in markers if get_origin(item) is Literal), ())
        scalar_type = next((option for option in (bool, int, float) if option in markers), object)
        return cls(
            name=parameter.name,
            type=str if choices else scalar_type,
            default=parameter.default,
            choices=choices,
            range=_find_last_marker(markers, Range) or Range(),
            role=_find_last_marker(markers, Role),
            optional=types.NoneType in markers,
            allows_sequence=any(get_origin(item) is Sequence for item in markers),
            is_advanced=Advanced in markers,
            shows_circle=ShowsCircle in markers,
            help=(_find_last_marker(markers, Help) or Help("")).text,
        )

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def rule(self) -> str:
        """A description of the allowed values, for error messages and documentation."""
        if self.choices:
            return "one of " + ", ".join(f'"{choice}"' for choice in self.choices)
        if self.type is bool:
            return "True or False"
        if self.type is object:
            if self.role is Role.CHANNEL:
                return "a number from 0, a name or a stain"
            if self.role in (Role.MODEL, Role.RANGES):
                return "JSON-like data"
            return "an array" if self.role is Role.ARRAY else "pixel coordinates"
        number = "an integer" if self.type is int else "a finite number"
        return f"{number}{self.range}{', or several' if self.allows_sequence else ''}"

    def validate(self, value: object) -> object:
        """Return `value` converted to the setting's built-in type, or raise `InputError`."""
        if value is None and (self.optional or self.default is None):
            return None
        if self.type is object and value is not None:
            return value
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if self.allows_sequence and isinstance(value, list | tuple) and value:
            if all(map(self._is_allowed, value)):
                return [self.type(item) for item in value]
        elif self._is_allowed(value):
            return self.type(value)
        raise InputError(f"`{self.name}` is {value!r}, but it must be {self.rule}.")

    def _is_allowed(self, value: object) -> bool:
        if self.choices:
            return isinstance(value, str) and value in self.choices
        if self.type is bool or isinstance(value, bool):
            return self.type is bool and isinstance(value, bool)
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            return False
        return float(value) in self.range and (self.type is float or value % 1 == 0)


def _find_last_marker[T](markers: Sequence[object], marker_type: type[T]) -> T | None:
    return next((marker for marker in reversed(markers) if isinstance(marker, marker_type)), None)


def _flatten_annotation(annotation: object) -> Iterator[object]:
    """Yield the types and the markers inside nested `Annotated` types and unions."""
    if get_origin(annotation) in (Annotated, Union, types.UnionType):
        for argument in get_args(annotation):
            yield from _flatten_annotation(argument)
    else:
        yield annotation
