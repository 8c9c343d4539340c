"""Parsers that convert the text of a command-line argument to its value."""

import argparse
import glob
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError

#: The lower and upper limit of a range, with None for an open end.
type Bounds = list[float | None]
type Coordinates = list[float]


class FlattenAction(argparse.Action):
    """Concatenates the lists parsed from an option's arguments, so `1,2 3` gives [1, 2, 3]."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, [item for items in values or () for item in items])


def expand_wildcards(paths: Sequence[Path]) -> list[Path]:
    """Expand `*` and `?`, which cmd.exe and PowerShell pass on. An existing path is literal."""
    expanded_paths = []
    for path in paths:
        if path.exists() or not {"*", "?"} & set(str(path)):
            expanded_paths.append(path)
            continue
        # Unlike `Path.glob`, it takes absolute patterns and skips hidden files, as a shell does.
        matches = glob.glob(str(path).replace("[", "[[]"), recursive=True)  # noqa: PTH207
        if not matches:
            raise InputError(f"No file matches {path}. Check the pattern, or give a directory.")
        expanded_paths += sorted(map(Path, matches))
    return expanded_paths


def parse_numbers(text: str) -> list[float]:
    """Parse comma-separated numbers, such as "1.5,2"."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of numbers such as 1.5,2"
        ) from None


def parse_words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def create_optional_parser(number_type: type) -> Callable[[str], object]:
    """Return a parser for a `number_type` value that maps "auto" and "none" to None."""

    def parse_optional_number(text: str) -> object:
        return None if text.lower() in ("auto", "none") else number_type(text)

    parse_optional_number.__name__ = "number"  # argparse reports "invalid number value".
    return parse_optional_number


def parse_channel(text: str) -> int | str | list[int | str]:
    """Parse a channel index, channel name or stain, or a comma-separated list of them."""
    channels = [_parse_single_channel(word) for word in parse_words(text)]
    return channels if len(channels) > 1 else channels[0]


def _parse_single_channel(word: str) -> int | str:
    return int(word) if word.isdecimal() else word


def parse_point(text: str) -> tuple[str, Coordinates]:
    """Parse "[LABEL:]Y,X" into the label, which may be empty, and the coordinates."""
    label, _, coordinates = text.rpartition(":")
    return label, parse_numbers(coordinates)


def group_points(
    points: Sequence[tuple[str, Coordinates]],
) -> list[Coordinates] | dict[str, list[Coordinates]]:
    """Return unlabeled points as a list, and labeled points as lists by label."""
    if len({bool(label) for label, _ in points}) > 1:
        raise InputError(
            "Some points have a label and some do not. Give a label to all or to none."
        )
    points_by_label: dict[str, list[Coordinates]] = {}
    for label, coordinates in points:
        points_by_label.setdefault(label, []).append(coordinates)
    return points_by_label.get("", points_by_label)


def parse_named_range(text: str) -> tuple[str, Bounds]:
    """Parse "COLUMN=LOW:HIGH", in which either limit may be omitted."""
    message = f"{text!r} is not a range such as area=20:500 or area=20:"
    name, _, limits = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(message)
    try:
        low, high = (float(limit) if limit.strip() else None for limit in limits.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(message) from None
    return name.strip(), [low, high]
