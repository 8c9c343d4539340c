"""The rules by which a change to one step affects its inputs, its fit and the other steps."""

from dataclasses import replace

from ..core.method_call import MethodCall
from ..core.settings import Role
from ..pipeline.step import RecipeStep
from .bound_steps import IMAGE_INPUT_KEYS
from .recipe_export import STORED_ARRAY_KEYS
from .state import Annotations, WorkspaceState


def insert_step_after(
    state: WorkspaceState, step: RecipeStep, previous_name: str, is_named: bool
) -> WorkspaceState:
    """Insert `step` after the step `previous_name`, or first if that is "".

    A step that refines labels is spliced in: the later steps then take its labels instead.
    """
    index = state.names.index(previous_name) + 1 if previous_name else 0
    state = state.with_inserted_step(_connect_default_input(step, previous_name), index, is_named)
    if not (step.method_spec.hint and "labels" in step.method_spec.settings):
        return state
    return state.with_redirected_labels(previous_name, str(step.name))


def apply_method_call(
    state: WorkspaceState, step_name: str, call: MethodCall, reset_settings: bool
) -> WorkspaceState:
    """Give a step the method and settings of `call`. `reset_settings` removes its other ones."""
    is_new_method = call.method != state[step_name].method
    if is_new_method:
        state = state.without_fit(step_name)
    old_step = state[step_name]
    step = replace(old_step, settings={}) if reset_settings else old_step
    step = step.with_call(call)
    if is_new_method:
        shared_settings = {} if reset_settings else _get_shared_settings(old_step, step)
        step = replace(step, settings=shared_settings | step.settings, relabel={}, classes={})
        index = state.names.index(step_name)
        step = _connect_default_input(step, state.names[index - 1] if index else "")
    elif not step.method_spec.learns:  # A fit and merged classes belong to the old settings.
        settings = dict(step.settings)
        if "fit" in settings and "fit" not in call.settings:
            settings["fit"] = None
        class_names = {} if reset_settings or "classes" in call.settings else step.classes
        step = replace(step, settings=settings, relabel={}, classes=class_names)
    return state.with_step(step)


def replace_input(
    state: WorkspaceState,
    image_key: str,
    step_name: str,
    key: str,
    *,
    reference: str | None = None,
    value: object = None,
) -> WorkspaceState:
    """Set a step's input `key` to a `reference` to another step, to a `value`, or to nothing.

    `value` is an annotation on the image `image_key`. Unused imported steps are then removed.
    """
    if key == "image":
        state = invalidate_fit(state, step_name)
    step = state[step_name]
    annotations = state.get_annotations(image_key, step_name)
    inputs = dict(step.inputs)
    inputs.pop(key, None)
    if reference is not None:
        inputs[key] = reference
    values = dict(annotations.values)
    values.pop(key, None)
    if value is not None:
        values[key] = value
    given = tuple(given_key for given_key in step.given if given_key != key)
    state = state.with_step(replace(step, inputs=inputs, given=given))
    if value is not None or key in annotations.values or step.method_spec.learns:
        is_learned = annotations.is_learned and key in IMAGE_INPUT_KEYS
        new_annotations = Annotations(values, annotations.edits, is_learned)
        state = state.with_annotations(image_key, step_name, new_annotations)
    return _remove_unused_imports(state, step_name)


def invalidate_fit(state: WorkspaceState, step_name: str) -> WorkspaceState:
    """Remove a model trained on annotations, which is invalid for another channel or map."""
    has_annotations = any(
        annotations.values
        for (_, name), annotations in state.annotations.items()
        if name == step_name
    )
    if state[step_name].method_spec.learns and has_annotations:
        return state.without_fit(step_name)
    return state


def reset_lengths(state: WorkspaceState, unit: str) -> WorkspaceState:
    """Return the state in `unit`, with all settings that depend on the unit at their defaults."""
    state = replace(state, unit=unit)
    for step in state.steps:
        length_keys = step.get_keys_with_role(Role.LENGTH, Role.SIZE, Role.RANGES)
        settings = {key: value for key, value in step.settings.items() if key not in length_keys}
        state = state.with_step(replace(step, settings=settings))
    return state


def _remove_unused_imports(state: WorkspaceState, retained_name: str) -> WorkspaceState:
    """Remove the imported steps, except `retained_name`, that no remaining step depends on."""
    required_names = set()
    for name in state.names:
        if name not in state.imported_steps or name == retained_name:
            required_names.update(state.list_ancestors(name))
    return state.with_only_steps(required_names)


def _connect_default_input(step: RecipeStep, previous_name: str) -> RecipeStep:
    """Link the first array input of a method that refines labels to the step `previous_name`."""
    array_keys = step.get_keys_with_role(Role.ARRAY)
    if not previous_name or not array_keys or step.method_spec.learns:
        return step
    key = array_keys[0]
    if key in STORED_ARRAY_KEYS or key in step.inputs:
        return step
    return replace(step, inputs=step.inputs | {key: previous_name})


def _get_shared_settings(old_step: RecipeStep, new_step: RecipeStep) -> dict[str, object]:
    """Return the settings of `old_step` that both methods declare identically, except a model."""
    old_specs = old_step.method_spec.settings
    new_specs = new_step.method_spec.settings
    return {
        key: value
        for key, value in old_step.settings.items()
        if old_specs[key] == new_specs.get(key)
        and new_specs[key].help
        and new_specs[key].role is not Role.MODEL
    }
