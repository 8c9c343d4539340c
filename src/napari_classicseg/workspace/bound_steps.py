"""Combines the steps of a workspace with their annotations on one image."""

from dataclasses import replace

from ..core.method_call import SettingsDict
from ..pipeline.node_builder import BoundStep
from ..pipeline.step import RecipeStep
from .active_image import ActiveImage
from .state import Annotations, WorkspaceState

#: The inputs that define a method's input image. They are not training data.
IMAGE_INPUT_KEYS = ("image", "mask")


def bind_steps(state: WorkspaceState, source: ActiveImage) -> list[BoundStep]:
    """Return the steps of `state`, which must be in the unit of `source`, for `build_nodes`."""
    return [_bind_step(step, state, source) for step in state.steps]


def _bind_step(step: RecipeStep, state: WorkspaceState, source: ActiveImage) -> BoundStep:
    annotations = state.get_annotations(source.annotation_key, str(step.name))
    values = get_usable_annotations(step, annotations)
    mask = values.pop("mask", None)
    image = values.pop("image", None)
    channel = step.channel if step.inputs.get("image") else source.to_scan_channel(step.channel)
    inputs = get_usable_inputs(step, annotations)
    return BoundStep(
        replace(step, settings=step.settings | values, channel=channel, inputs=inputs),
        mask=mask,
        image=image,
        # The annotations in one frame train the model for all frames.
        shared_fit=state.shared_fit or step.method_spec.learns,
        corrections=annotations.edits,
    )


def get_usable_annotations(step: RecipeStep, annotations: Annotations) -> SettingsDict:
    """Return the annotation values that the step's method accepts and that no link overrides.

    Annotations persist when the method is changed, so they may have keys that it does not accept.
    """
    accepted_keys = set(IMAGE_INPUT_KEYS)
    if not _is_inference_only(step, annotations):
        accepted_keys.update(step.method_spec.settings)
    return {
        key: value
        for key, value in annotations.values.items()
        if key in accepted_keys and not step.inputs.get(key)
    }


def get_usable_inputs(step: RecipeStep, annotations: Annotations) -> dict[str, str | None]:
    """Return the step's linked inputs, without training data that its model already includes."""
    is_inference_only = _is_inference_only(step, annotations)
    return {
        key: reference
        for key, reference in step.inputs.items()
        if reference and (key in IMAGE_INPUT_KEYS or not is_inference_only)
    }


def has_training_data(state: WorkspaceState, image_key: str, step_name: str) -> bool:
    """Return whether a trainable step has annotations or linked labels to train on in an image."""
    step = state[step_name]
    annotations = state.get_annotations(image_key, step_name)
    keys = {*get_usable_annotations(step, annotations), *get_usable_inputs(step, annotations)}
    return step.method_spec.learns and bool(keys.difference(IMAGE_INPUT_KEYS))


def _is_inference_only(step: RecipeStep, annotations: Annotations) -> bool:
    """Return whether the step has a model that is already trained on this image's annotations."""
    has_model = step.method_spec.learns and step.settings.get("fit") is not None
    return annotations.is_learned and has_model
