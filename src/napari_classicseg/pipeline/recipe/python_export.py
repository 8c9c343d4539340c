"""Generates the Python code that runs a recipe."""

import pprint
from collections.abc import Iterable, Mapping, Sequence

from ...core.scan import Scan
from ...core.settings import Role
from ..step import RecipeStep
from .recipe import Recipe


def generate_python_code(
    recipe: Recipe, scan: Scan, array_names: Sequence[str] = (), setup_lines: Sequence[str] = ()
) -> str:
    """Return code that computes `labels` from the variables `image` and `array_names`.

    `setup_lines` define those variables. A simple recipe becomes one `cs.*` call for each step,
    and any other recipe a call of `Recipe.run`.
    """
    time_axes = [axis for axis, code in enumerate(scan.axes) if code == "t"]
    image_keywords = _get_image_keywords(scan)
    lines = ["import napari_classicseg as cs", *setup_lines]
    needs_no_conversion = recipe.unit in (None, scan.unit) and recipe.channel is None
    has_only_direct_calls = not array_names and all(map(_is_direct_call, recipe.steps))
    if needs_no_conversion and not time_axes and has_only_direct_calls:
        lines += _format_direct_calls(recipe, image_keywords)
    else:
        image_keywords["unit"] = scan.unit
        if time_axes:
            image_keywords["time_axis"] = time_axes
        recipe_literal = pprint.pformat(recipe.to_dict(), compact=True, sort_dicts=False)
        lines.append(f"recipe = cs.Recipe.from_dict({recipe_literal})")
        lines.append(_format_call("recipe.run", image_keywords, array_names))
    return "\n".join([*lines, ""])


def _get_image_keywords(scan: Scan) -> dict[str, object]:
    """Return the keywords that describe the scan's spacing and channels, omitting defaults."""
    keywords: dict[str, object] = {}
    if set(scan.spacing) != {1}:
        keywords["spacing"] = scan.spacing
    if "c" in scan.axes:
        keywords["channel_axis"] = scan.axes.index("c")
        keywords["rgb"] = scan.rgb
    return keywords


def _is_direct_call(step: RecipeStep) -> bool:
    """Return whether a call of the step's method, with short literals, is equivalent to it."""
    large_keys = step.get_keys_with_role(Role.ARRAY, Role.MODEL)
    has_large_values = any(step.settings.get(key) is not None for key in large_keys)
    needs_recipe = step.inputs or step.relabel or step.calibration or step.channel is not None
    return not (has_large_values or needs_recipe)


def _format_direct_calls(recipe: Recipe, image_keywords: dict[str, object]) -> list[str]:
    """Return one line for each step, with only the settings that differ from their defaults."""
    lines = []
    serialized_steps = recipe.to_dict()["steps"]
    for index, (step, serialized) in enumerate(zip(recipe.steps, serialized_steps, strict=True)):
        setting_specs = step.method_spec.settings
        changed_settings = {
            key: value
            for key, value in serialized["settings"].items()
            if value != setting_specs[key].default
        }
        variable_names = ["labels"] if index > 0 and step.uses_previous_labels else []
        keywords = changed_settings | image_keywords
        lines.append(_format_call(f"cs.{step.method}", keywords, variable_names))
    return lines


def _format_call(
    function_name: str, keywords: Mapping[str, object], variable_names: Iterable[str]
) -> str:
    """Return the source line `labels = function_name(image, ...).labels`.

    `variable_names` are passed as `name=name`, and `keywords` as literals.
    """
    arguments = [
        "image",
        *(f"{name}={name}" for name in variable_names),
        *(f"{key}={value!r}" for key, value in keywords.items()),
    ]
    return f"labels = {function_name}({', '.join(arguments)}).labels"
