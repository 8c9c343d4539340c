"""The rules for step names, which become file names and column headers in a batch."""

import itertools
import ntpath
import re
from collections.abc import Collection, Mapping, Sequence

from ..core.errors import InputError
from ..core.units import LENGTH_UNITS, PIXEL_UNIT

MAX_NAME_LENGTH = 60
TABLE_NAMES = ("images", "measurements")
#: The headers that do not depend on the unit or on the channels.
FIXED_COLUMNS = (
    "image", "labels file", "frame", "label", "name", "tracked", "status", "check", "count",
    "chosen", "notices", "pixels", "circularity", "sphericity", "solidity", "eccentricity",
    "on border",
)  # fmt: skip
#: Appended to a step's name in the tables of the other steps.
_DERIVED_COLUMN_SUFFIXES = (" count", " label")
_UNIT_SYMBOLS = "|".join(map(re.escape, (*LENGTH_UNITS, PIXEL_UNIT, "mL", "s", "%")))
_VARIABLE_COLUMN_PATTERN = re.compile(
    rf".* \(({_UNIT_SYMBOLS}|.+[²³])\)"
    r"|(mean|median|sd|min|max|total) (intensity|optical density)( \(.*\))?",
    re.IGNORECASE,
)
_INVALID_FILE_NAME_PATTERN = re.compile(r'[\\/:*?"<>|\x00-\x1f]|^[. ]|[. ]$|^$')


def is_column_header(name: str) -> bool:
    """Return whether a built-in column can have this header, in any unit and for any channel."""
    return name.casefold() in FIXED_COLUMNS or bool(_VARIABLE_COLUMN_PATTERN.fullmatch(name))


def find_collision(name: str, other_names: Collection[str]) -> str | None:
    """Describe what a step's name collides with, apart from a duplicate, or return None."""
    if name.casefold() in TABLE_NAMES:
        return f"a batch writes its own {name.casefold()}.csv"
    if _is_valid_file_name(name) and ntpath.isreserved(f"{name}.csv"):
        return f"Windows reserves {name}.csv for a device"
    if is_column_header(name):
        return "the tables can have a column with that header"
    for other_name, suffix in itertools.product(other_names, _DERIVED_COLUMN_SUFFIXES):
        shorter, longer = sorted((name, other_name), key=len)
        if longer.casefold() == (shorter + suffix).casefold():
            return f"the steps {shorter!r} and {longer!r} would both write the column {longer!r}"
    return None


def check_name(name: str, other_names: Collection[str]) -> None:
    """Raise an `InputError` unless a new step can have this name."""
    if not _is_valid_file_name(name):
        raise InputError(
            f"A step cannot be called {name!r}, because its table gets that file name. Use up to "
            f"{MAX_NAME_LENGTH} letters, digits and spaces."
        )
    collision = find_collision(name, other_names)
    if collision:
        raise InputError(
            f"A step cannot be called {name!r}, because {collision}. Choose another name."
        )
    if _is_duplicate(name, other_names):
        raise InputError(f"Two steps are called {name!r}. Rename one.")


def generate_name(preferred_name: str, other_names: Collection[str]) -> str:
    """Return `preferred_name`, with a number appended if it is a duplicate or collides."""
    # Windows recognizes a device by the text before the first dot.
    stem = preferred_name.replace(".", " ")[: MAX_NAME_LENGTH - len(" 999")]
    numbered_names = (f"{stem} {number}" for number in itertools.count(2))
    return next(
        name
        for name in itertools.chain([preferred_name], numbered_names)
        if not _is_duplicate(name, other_names) and not find_collision(name, other_names)
    )


def plan_renames(stored_names: Sequence[str]) -> dict[str, str]:
    """Map each stored name that collides to its replacement.

    The result depends only on `stored_names`, so a recipe and its results are renamed alike.
    Invalid file names and duplicates were never stored, and are left for `check_name` to refuse.
    """
    renames: dict[str, str] = {}
    accepted_names: list[str] = []
    for name in stored_names:
        if _is_valid_file_name(name) and find_collision(name, accepted_names):
            renames[name] = generate_name(name, [*stored_names, *renames.values()])
        accepted_names.append(renames.get(name, name))
    return renames


def describe_renames(renames: Mapping[str, str]) -> tuple[str, ...]:
    """Return a notice for each renamed step."""
    return tuple(
        f"The step {old_name!r} was renamed to {new_name!r}, because "
        f"{find_collision(old_name, ()) or 'its name collides with a column of another step'}."
        for old_name, new_name in renames.items()
    )


def _is_valid_file_name(name: str) -> bool:
    return len(name) <= MAX_NAME_LENGTH and not _INVALID_FILE_NAME_PATTERN.search(name)


def _is_duplicate(name: str, other_names: Collection[str]) -> bool:
    return name.casefold() in map(str.casefold, other_names)
