"""The `classicseg` command. Heavy libraries are imported only when a subcommand needs them."""

import argparse
import atexit
import gc
import io
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError
from ..methods.catalog import FAMILY_BY_METHOD, METHODS_BY_FAMILY, list_method_names
from .argument_types import expand_wildcards
from .commands import run_method, run_recipe, run_update

EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130
COMMANDS_HELP = """\
commands:
  METHOD INPUT... -o OUT      segment files and directories with one method
  run RECIPE INPUT... -o OUT  run a saved recipe on them
  update OUT                  measure labels that were edited there, and rewrite the tables
  gui [FILE...]               open napari with the files
  demo [-o OUT]               segment the sample brain, in napari or into a directory

methods (see `classicseg METHOD --help`):
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status.

    It is 0 on success, 1 if some files failed, 2 if the run could not start, and 130 on Ctrl-C.
    """
    _escape_unencodable_output()
    parser = _create_parser()
    options = parser.parse_args(arguments)
    if options.version:
        from importlib.metadata import version

        print(version("napari-classicseg"))
        return 0
    if not options.command:
        parser.print_help()
        return EXIT_USAGE_ERROR
    atexit.register(gc.freeze)  # The garbage collection at exit would add a sixth to a short run.
    try:
        return _run_subcommand(options.command.replace("-", "_"), options.subcommand_arguments)
    except (InputError, OSError) as error:
        print(f"classicseg: {error}", file=sys.stderr)
        return EXIT_USAGE_ERROR
    except KeyboardInterrupt:
        print("Interrupted. To resume, run it again without --overwrite.", file=sys.stderr)
        return EXIT_INTERRUPTED


def _create_parser() -> argparse.ArgumentParser:
    """Return the top-level parser, which leaves the arguments of the subcommand unparsed."""
    parser = argparse.ArgumentParser(
        "classicseg",
        description="Classical image segmentation.",
        epilog=COMMANDS_HELP + _format_method_list(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    parser.add_argument("command", nargs="?", metavar="COMMAND", help="one of those below")
    parser.add_argument("subcommand_arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _run_subcommand(name: str, arguments: Sequence[str]) -> int:
    """Run the built-in subcommand `name`, or else the segmentation method of that name."""
    parser = argparse.ArgumentParser(f"classicseg {name}", allow_abbrev=False)
    subcommands = {"run": run_recipe, "update": run_update, "gui": _run_gui, "demo": _run_demo}
    if name in subcommands:
        return subcommands[name](parser, arguments)
    return run_method(name, parser, arguments)


def _escape_unencodable_output() -> None:
    """Redirected output on Windows uses the ANSI code page, which lacks most of Unicode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _format_method_list() -> str:
    """Return the method names for `--help`, wrapped and grouped by family."""
    plugin_methods = tuple(name for name in list_method_names() if name not in FAMILY_BY_METHOD)
    methods_by_family = METHODS_BY_FAMILY | {"of other packages": plugin_methods}
    wrapper = textwrap.TextWrapper(width=78, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(
        wrapper.fill(f"{family}: {', '.join(names)}")
        for family, names in methods_by_family.items()
        if names
    )


def _run_gui(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="images to open with their spacing"
    )
    files = expand_wildcards(parser.parse_args(arguments).files)
    from ..gui.launch import launch_viewer

    launch_viewer(files)
    return 0


def _run_demo(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help="write a picture and the volumes to this directory, without opening a window",
    )
    output_directory = parser.parse_args(arguments).output
    if output_directory is None:
        from ..gui.launch import launch_viewer

        launch_viewer([], demo=True)
        return 0
    from ..samples.demo import write_demo

    print(write_demo(output_directory))
    return 0
