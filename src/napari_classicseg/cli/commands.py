"""The subcommands that run or update a batch. Each returns the exit status.

Imports inside functions keep `--help` and argument errors from loading heavy libraries.
"""

import argparse
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import InputError
from ..methods.catalog import find_method
from .argument_types import expand_wildcards
from .options import (
    FILE_PREFIX,
    add_annotation_group,
    add_batch_options,
    add_file_option,
    add_setting_option,
    extract_prefixed_options,
    extract_settings,
)

if TYPE_CHECKING:
    from ..core.settings import Setting
    from ..pipeline.recipe.recipe import Recipe


def run_method(name: str, parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Run `classicseg METHOD`, which has an option for each setting of the method `name`."""
    from ..core.settings import Role

    method = find_method(name)
    parser.description = f"{method.summary} {method.description}".replace("%", "%%")
    settings_group = parser.add_argument_group("settings")
    add_batch_options(parser)
    annotation_group = add_annotation_group(parser)
    for key, setting in method.settings.items():
        # `--channel` is a batch option already, and a fitted model can only come from a recipe.
        if key == "channel" or setting.role is Role.MODEL:
            continue
        is_annotation = setting.role in (Role.ARRAY, Role.COORDINATES)
        group = annotation_group if is_annotation else settings_group
        add_setting_option(group, setting, method.get_setting_help(key), setting.required)
    options = parser.parse_intermixed_args(arguments)

    from ..pipeline.recipe.recipe import Recipe

    recipe = Recipe([(name, extract_settings(options, method.settings))], options.unit)
    return _run_batch_command(recipe, options, same_pixels=recipe.bound)


def run_recipe(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Run `classicseg run`. The recipe is loaded first, since its steps add further options."""
    parser.add_argument("recipe", metavar="RECIPE", help="a JSON file, as the docks save it")
    add_batch_options(parser)
    annotation_group = add_annotation_group(parser)
    annotation_group.add_argument(
        "--same-pixels", action="store_true", help="Use the recipe's seeds for every image."
    )
    recipe_path = _find_recipe_argument(arguments)
    if recipe_path is None:
        parser.parse_intermixed_args(arguments)  # It exits on `--help` or a missing argument.
        raise InputError("RECIPE must be the first argument after `run`.")

    from ..pipeline.recipe.recipe import Recipe

    recipe = Recipe.load(recipe_path)
    settings = _add_recipe_options(annotation_group, recipe)
    options = parser.parse_intermixed_args(arguments)
    overrides = extract_settings(options, settings)
    recipe = recipe.with_settings(**overrides)
    same_pixels = recipe.bound if options.same_pixels else overrides
    return _run_batch_command(recipe, options, same_pixels)


def _find_recipe_argument(arguments: Sequence[str]) -> str | None:
    """Return the first argument that ends in .json, or else the first one unless it is a flag."""
    for argument in arguments:
        if argument.lower().endswith(".json"):
            return argument
    if arguments and not arguments[0].startswith("-"):
        return arguments[0]
    return None


def _add_recipe_options(group: argparse._ArgumentGroup, recipe: Recipe) -> dict[str, Setting]:
    """Add options for the arrays, points and ranges of `recipe`, and return those settings."""
    from ..core.settings import Role

    settings = {}
    for step in recipe.steps:
        for key in step.get_keys_with_role(Role.ARRAY, Role.COORDINATES, Role.RANGES):
            if key not in settings:
                settings[key] = step.method_spec.settings[key]
                help_text = step.method_spec.get_setting_help(key)
                add_setting_option(group, settings[key], help_text, required=False)
    for key in set(recipe.required_inputs) - {"mask", *settings}:
        add_file_option(group, key, "An input of the recipe that none of its steps produces.")
    return settings


def run_update(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Run `classicseg update`. The exit status is 1 if any image has an error."""
    parser.description = "Measure the labels that were edited, and rewrite the tables."
    parser.add_argument("output", type=Path, metavar="OUT", help="the results directory of a batch")
    output_directory = parser.parse_args(arguments).output

    from ..batch.runner import update_results
    from .console import show_summary

    summary = update_results(output_directory)
    for notice in summary.notices:
        print(notice, file=sys.stderr)
    return show_summary(summary, output_directory)


def _run_batch_command(
    recipe: Recipe, options: argparse.Namespace, same_pixels: Collection[str]
) -> int:
    """Run `recipe` with the options of `add_batch_options`, or print its plan for a dry run."""
    from dataclasses import replace

    from ..batch.config import BatchConfig
    from ..batch.discovery.selection import InputSelection
    from ..batch.inputs import ReadOverrides
    from .console import run_with_progress, show_plan

    if options.channel is not None:
        recipe = _replace_channel(recipe, options.channel)
    recipe = replace(
        recipe,
        shared_fit=recipe.shared_fit or options.shared_fit,
        per_image=recipe.per_image or options.per_image,
    )
    config = BatchConfig(
        recipe=recipe,
        input_paths=expand_wildcards(options.inputs),
        output_directory=options.output,
        selection=InputSelection(
            include=options.include,
            skip=options.skip,
            channels=options.channels,
            pattern=options.name_pattern,
        ),
        read_overrides=ReadOverrides(
            axes=options.axes,
            spacing=options.spacing,
            unit=options.unit,
            level=options.pyramid_level,
        ),
        companions=extract_prefixed_options(options, FILE_PREFIX),
        same_pixels=same_pixels,
        exports=options.export,
        overwrite=options.overwrite,
    )
    if options.dry_run:
        return show_plan(config)
    return run_with_progress(config, options.scheduler)


def _replace_channel(recipe: Recipe, channel: int | str | list[int | str]) -> Recipe:
    """Return `recipe` with all steps on `channel`. Raises `InputError` if they use several now."""
    from dataclasses import replace

    from ..core.settings import Role

    channels = [recipe.channel if step.channel is None else step.channel for step in recipe.steps]
    distinct_channels = set(map(str, channels)) - {"None"}
    if len(distinct_channels) > 1:
        raise InputError(
            f"The recipe's steps use several channels ({', '.join(sorted(distinct_channels))}), "
            "so --channel cannot replace them. Omit --channel, or change the recipe."
        )
    steps = []
    for step in recipe.steps:
        cleared_settings = dict.fromkeys(step.get_keys_with_role(Role.CHANNEL))
        steps.append(replace(step, channel=None, settings=step.settings | cleared_settings))
    return replace(recipe, steps=steps, channel=channel)
