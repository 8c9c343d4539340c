"""Command-line options of a batch. Those of a method are derived from its settings."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .argument_types import (
    FlattenAction,
    create_optional_parser,
    group_points,
    parse_channel,
    parse_named_range,
    parse_numbers,
    parse_point,
    parse_words,
)

if TYPE_CHECKING:
    from ..core.settings import Setting

#: Prefixes of argparse destinations, which keep a method's settings apart from the batch options.
SETTING_PREFIX = "setting "
FILE_PREFIX = "file "
#: The only coordinate setting that holds two corners instead of a list of points.
BOX_SETTING = "box"


def add_batch_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `classicseg METHOD` and `classicseg run` have in common."""
    _add_run_options(parser)
    _add_selection_options(parser.add_argument_group("input selection"))
    _add_read_options(parser.add_argument_group("reading the images"))


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the input and output paths, and the options that control the run."""
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="files, and directories to search"
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="OUT", help="the results directory"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list what would run, and write nothing"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace results instead of resuming"
    )
    parser.add_argument(
        "--export",
        type=parse_words,
        action="extend",
        default=[],
        metavar="KIND,...",
        help="also write outlines (imagej, geojson), surfaces (stl, obj, ply) or maps",
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster"
    )


def _add_selection_options(group: argparse._ArgumentGroup) -> None:
    """Add the options that make up an `InputSelection`."""
    group.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="GLOB",
        help="only files whose name or path matches, such as '*_T1w.nii.gz'",
    )
    group.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="GLOB",
        help="exclude files whose name or path matches",
    )
    group.add_argument(
        "--channels",
        type=parse_words,
        default=[],
        metavar="PART,...",
        help="join files whose names differ only in these parts, such as d0,d1 or DNA=d0,GFP=d1",
    )
    group.add_argument(
        "--name-pattern",
        default="",
        metavar="PATTERN",
        help="extract columns from the file names, such as '*_{well}_s{site}' or '{group}/*'",
    )


def _add_read_options(group: argparse._ArgumentGroup) -> None:
    """Add the options that make up `ReadOverrides`, and those that apply to the whole recipe."""
    group.add_argument(
        "--axes", help="one letter per axis, such as tzcyx, if the metadata is missing or wrong"
    )
    group.add_argument(
        "--spacing",
        type=parse_numbers,
        nargs="+",
        action=FlattenAction,
        metavar="SIZE",
        help="the pixel size along each spatial axis, such as 0.5,0.1,0.1",
    )
    group.add_argument(
        "--unit", help="the unit of the spacing, length settings and tables, such as um or mm"
    )
    group.add_argument(
        "--pyramid-level",
        type=int,
        default=0,
        metavar="N",
        help="the pyramid level to read, where 0 is the finest",
    )
    group.add_argument(
        "--channel",
        type=parse_channel,
        help="use only this channel: an index from 0, a name or a stain",
    )
    group.add_argument(
        "--shared-fit", action="store_true", help="fit once for all frames of a time series"
    )
    group.add_argument(
        "--per-image",
        action="store_true",
        help="estimate the channel of the nuclei for each image, instead of once for the batch",
    )


def add_annotation_group(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add and return the group for masks and seeds, which initially holds only `--mask`."""
    group = parser.add_argument_group(
        "masks and seeds",
        "PATH is one file for all images, or a directory with a file of the same name for each.",
    )
    add_file_option(group, "mask", "Segment only where this is not 0.")
    return group


def add_file_option(
    group: argparse._ArgumentGroup, name: str, help_text: str, required: bool = False
) -> None:
    """Add an option that takes the path of the companion files for the setting `name`."""
    group.add_argument(
        *_create_flags(name),
        dest=FILE_PREFIX + name,
        type=Path,
        metavar="PATH",
        required=required,
        default=argparse.SUPPRESS,
        help=_escape_help(help_text),
    )


def add_setting_option(
    group: argparse._ArgumentGroup, setting: Setting, help_text: str, required: bool
) -> None:
    """Add the option for a method's setting. If it is omitted, the namespace has no entry."""
    from ..core.settings import Role

    if setting.role is Role.ARRAY:
        add_file_option(group, setting.name, help_text, required)
        return
    flags = _create_flags(setting.name)
    parsing_keywords = _get_parsing_keywords(setting)
    if parsing_keywords.get("action") == "append":  # Accept `--point` as well as `--points`.
        flags = _create_flags(setting.name.removesuffix("s"), setting.name)
        help_text += " Repeat the option for more."
    if not setting.required and setting.default is not None:
        help_text += f" Default: {setting.default}."
    group.add_argument(
        *flags,
        dest=SETTING_PREFIX + setting.name,
        required=required,
        default=argparse.SUPPRESS,
        help=_escape_help(help_text),
        **parsing_keywords,
    )


def _get_parsing_keywords(setting: Setting) -> dict[str, Any]:
    """Return the keywords of `add_argument` that depend on the role and type of `setting`."""
    from ..core.settings import Role

    if setting.name == BOX_SETTING:
        return {"type": parse_numbers, "metavar": "Y,X,Y,X"}
    if setting.role is Role.COORDINATES:
        return {"type": parse_point, "action": "append", "metavar": "[LABEL:]Y,X"}
    if setting.role is Role.RANGES:
        return {"type": parse_named_range, "action": "append", "metavar": "COLUMN=LOW:HIGH"}
    if setting.role is Role.CHANNEL:
        return {"type": parse_channel, "metavar": "CHANNEL"}
    if setting.type is bool:
        return {"action": argparse.BooleanOptionalAction}
    if setting.choices:
        return {"choices": setting.choices}
    if setting.allows_sequence:
        return {"type": parse_numbers, "nargs": "+", "action": FlattenAction, "metavar": "NUMBER"}
    if setting.optional:
        return {"type": create_optional_parser(setting.type), "metavar": "NUMBER|auto"}
    return {"type": setting.type, "metavar": "NUMBER"}


def extract_settings(
    options: argparse.Namespace, settings: Mapping[str, Setting]
) -> dict[str, object]:
    """Return the values of the settings that were given, in the form that methods accept."""
    from ..core.settings import Role

    values = {}
    for name, value in extract_prefixed_options(options, SETTING_PREFIX).items():
        setting = settings[name]
        if setting.role is Role.COORDINATES and name != BOX_SETTING:
            value = group_points(value)
        elif setting.role is Role.RANGES:
            value = dict(value)
        elif setting.allows_sequence and len(value) == 1:
            value = value[0]
        values[name] = value
    return values


def extract_prefixed_options(options: argparse.Namespace, prefix: str) -> dict[str, Any]:
    """Return the options whose destination starts with `prefix`, with the prefix removed."""
    return {
        key.removeprefix(prefix): value
        for key, value in vars(options).items()
        if key.startswith(prefix)
    }


def _create_flags(*names: str) -> list[str]:
    """Return the flags for `names` in both spellings, such as --min-size and --min_size."""
    spellings = (spelling for name in names for spelling in (name.replace("_", "-"), name))
    return [f"--{spelling}" for spelling in dict.fromkeys(spellings)]


def _escape_help(text: str) -> str:
    """Escape percent signs, which argparse treats as format specifiers."""
    return text.replace("%", "%%")
