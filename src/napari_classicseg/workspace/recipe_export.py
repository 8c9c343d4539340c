"""Converts the state of a workspace to a recipe that runs on the active image's file."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core.errors import InputError
from ..pipeline.recipe.normalization import build_recipe_steps
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.step import RecipeStep
from .active_image import ActiveImage
from .bound_steps import get_usable_annotations, get_usable_inputs
from .state import WorkspaceState

#: The arrays that a recipe stores, since they are small. Its caller must provide the others.
STORED_ARRAY_KEYS = ("scribbles", "fit_region")


def build_recipe(
    state: WorkspaceState, source: ActiveImage, main_name: str | None, shared_fit: bool
) -> Recipe:
    """Return all steps of `state` as a recipe, with their annotations on `source`."""
    annotated_steps = tuple(_to_recipe_step(state, source, step) for step in state.steps)
    steps = build_recipe_steps(replace(state, steps=annotated_steps))
    return Recipe(steps, state.unit, shared_fit=shared_fit, ratios=state.ratios, main=main_name)


def declare_given_arrays(state: WorkspaceState, source: ActiveImage) -> WorkspaceState:
    """Add to each step's `given` the arrays that it has on any image, since all images need them.

    A recipe takes one array for each key, so two steps must not have different ones on `source`.
    """
    source_arrays: dict[str, np.ndarray] = {}
    for (image_key, step_name), annotations in state.annotations.items():
        step = state[step_name]
        values = get_usable_annotations(step, replace(annotations, is_learned=True))
        keys = _list_external_keys(step, values)
        state = state.with_step(replace(step, given=tuple(dict.fromkeys([*step.given, *keys]))))
        if image_key != source.annotation_key:
            continue
        for key in keys:
            first_array = source_arrays.setdefault(key, values[key])
            if not np.array_equal(first_array, values[key]):
                raise InputError(
                    f"Two steps have different layers as their `{key}`, but a recipe takes "
                    "one. Make one of them with a step."
                )
    return state


def _list_external_keys(step: RecipeStep, values: Mapping[str, object]) -> list[str]:
    """Return the keys of the arrays in `values` that a recipe does not store."""
    return [key for key in values if key in step.array_keys and key not in STORED_ARRAY_KEYS]


def _to_recipe_step(state: WorkspaceState, source: ActiveImage, step: RecipeStep) -> RecipeStep:
    """Return `step` with its annotations on `source` either in `settings` or listed in `given`."""
    annotations = state.get_annotations(source.annotation_key, str(step.name))
    values = get_usable_annotations(step, annotations)
    inputs = get_usable_inputs(step, annotations)
    external_keys = _list_external_keys(step, values)
    channel = step.channel
    if "image" not in inputs:
        if source.is_derived:
            external_keys.append("image")
        elif channel is None and not source.has_all_channels:
            channel = list(source.channels)
    stored_values = {key: value for key, value in values.items() if key not in external_keys}
    unlinked_given_keys = [key for key in step.given if key not in inputs]
    return replace(
        step,
        settings=step.settings | stored_values,
        channel=channel,
        inputs=inputs,
        given=tuple(dict.fromkeys([*unlinked_given_keys, *external_keys])),
    )
