"""A snapshot of a workspace on one frame, whose results are computed on first use."""

import math
import zlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array, is_lazy
from ..core.image import Image
from ..core.method_call import MethodCall, SettingsDict
from ..core.result import Segmentation
from ..pipeline.executor import FrameExecutor
from ..pipeline.nodes import StepNode
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.step import RecipeStep
from .active_image import ActiveImage
from .bound_steps import get_usable_annotations, has_training_data
from .recipe_export import build_recipe, declare_given_arrays
from .state import WorkspaceState

#: By scaling mode, or "slow": beyond this many pixels, a method runs only when Run is clicked.
MAX_PREVIEW_PIXELS = {
    "summary": 1 << 28,
    "overlapping": 1 << 26,
    "memory": 1 << 25,
    "slow": 1 << 19,
}
#: Inputs that restrict where a method works, but give it no seeds or labels to start from.
_NON_SEED_KEYS = ("image", "mask", "outside", "annotated")


def compute_checksum(array: Array) -> int | None:
    """Return the CRC-32 of the pixels, or None for a lazy array."""
    return None if is_lazy(array) else zlib.crc32(np.ascontiguousarray(array).data)


@dataclass(frozen=True, eq=False)
class LayerProvenance:
    """Provenance of a result layer: the steps and the source image that produced it."""

    state: WorkspaceState  #: Its last step produced the layer.
    output_name: str  #: The name of that step's map, or "" for its labels.
    source_identity: Hashable
    source_layer_ids: Sequence[Hashable] = ()
    result_template: Segmentation | None = None  #: The kind, columns and tracks, for tables.
    checksum: int | None = None  #: Of the original pixels, if the user can paint on them.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An immutable state with its nodes for one image and one frame.

    A method whose `step_name` is None applies to the selected step.
    """

    state: WorkspaceState
    source: ActiveImage
    nodes: Mapping[str, StepNode]  #: By step name.
    selected_name: str
    frame_executor: FrameExecutor

    @property
    def step(self) -> RecipeStep:
        """The step of `state` whose name is `selected_name`."""
        return self.state[self.selected_name]

    def get_result(self, step_name: str | None = None) -> Segmentation:
        """Return a step's result on this frame, computing it if it is not cached."""
        return self.frame_executor.get_result(self.nodes[step_name or self.selected_name])

    def get_image(self) -> Image | None:
        """Return the input image of the selected step, or None if its linked mask is empty."""
        return self.frame_executor.get_image(self.nodes[self.selected_name])

    def run_all_frames(self, *step_names: str) -> list[Segmentation]:
        """Return the result over all frames of each of the steps."""
        return self.source.executor.run_all_frames([self.nodes[name] for name in step_names])

    def list_pending_steps(self, step_name: str | None = None) -> list[str]:
        """Return the names of the steps that must still run to produce a step's result."""
        cached_results = self.frame_executor.results
        names = self.state.list_ancestors(step_name or self.selected_name)
        return [name for name in names if self.nodes[name].uncorrected not in cached_results]

    def get_hint(self, step_name: str | None = None) -> str:
        """Return what the user must do before a step and its ancestors can run, or ""."""
        step_name = step_name or self.selected_name
        for name in self.state.list_ancestors(step_name):
            hint = self._get_step_hint(name)
            if hint:
                return hint if name == step_name else f"First, in the step “{name}”: {hint}"
        return ""

    def _get_step_hint(self, step_name: str) -> str:
        step = self.state[step_name]
        provided_keys = set(self.get_annotation_values(step_name))
        provided_keys.update(key for key, reference in step.inputs.items() if reference)
        for key in step.given:
            if key not in provided_keys:
                return f"The recipe was made with its image's own `{key}`. Choose it here."
        has_seeds = bool(provided_keys.difference(_NON_SEED_KEYS))
        if has_seeds or step.settings.get("fit") is not None:
            return ""
        return step.method_spec.hint

    def get_annotation_values(self, step_name: str) -> SettingsDict:
        """Return the coordinates and arrays that a step uses on this image, by input key."""
        annotations = self.state.get_annotations(self.source.annotation_key, step_name)
        return get_usable_annotations(self.state[step_name], annotations)

    def get_fit(self, step_name: str) -> MethodCall | None:
        """Return the call that applies a step's fit on this scan to any frame."""
        return self.source.executor.get_fit(self.nodes[step_name])

    def resolve_settings(self, step_names: Collection[str], frozen: bool = False) -> WorkspaceState:
        """Return a state of only these steps, with their initial values and trained models.

        If `frozen`, the steps that can be frozen also get their fit. This may run the steps.
        """
        state = self.state.with_only_steps(step_names)
        for name in state.names:
            step = state[name]
            method = step.method_spec
            if method.start:
                step = step.with_call(MethodCall(step.method, self._get_initial_values(name)))
            state = state.with_step(step)
            if method.learns and not self.get_hint(name):
                state = state.with_learned_fit(self.source.annotation_key, name, self.get_fit(name))
            elif frozen and method.freezes:
                state = state.with_step(step.with_fit(self.get_fit(name)))
        return state

    def _get_initial_values(self, step_name: str) -> dict[str, object]:
        """Return the values that the step's result chose for its required settings."""
        chosen = self.get_result(step_name).chosen
        setting_specs = self.state[step_name].method_spec.settings
        return {
            key: chosen[key]
            for key, spec in setting_specs.items()
            if spec.required and key in chosen
        }

    def get_provenance(self, output_name: str = "") -> LayerProvenance:
        """Return the provenance of a map of the selected step or, by default, of its labels."""
        state = self.resolve_settings(self.state.list_ancestors(self.selected_name))
        return LayerProvenance(state, output_name, self.source.identity, self.source.layer_ids)

    def can_preview(self, step_name: str | None = None) -> bool:
        """Return whether a result is cheap enough to compute without a click on Run."""
        pixel_count = math.prod(self.source.scan.shape)
        for name in self.list_pending_steps(step_name):
            method = self.state[name].method_spec
            if method.slow and has_training_data(self.state, self.source.annotation_key, name):
                return False
            cost_class = "slow" if method.slow and not method.learns else method.scaling
            if not method.local and pixel_count > MAX_PREVIEW_PIXELS[cost_class]:
                return False
        return True

    def to_recipe(self, last_name: str | None = None, frozen: bool = False) -> Recipe:
        """Return all steps, or `last_name` and its ancestors, as a recipe for the source's file.

        If `frozen`, the recipe applies the fits of this image to every image.
        """
        if last_name:
            state = self.resolve_settings(self.state.list_ancestors(last_name), frozen)
            main_name = None
        else:
            state = self.resolve_settings(self.state.names, frozen)
            state = declare_given_arrays(state, self.source)
            main_name = state.main
        return build_recipe(state, self.source, main_name, state.shared_fit and not frozen)

    def describe_omissions(self, recipe: Recipe) -> list[str]:
        """Return notices about the arrays and the manual edits that `recipe` does not store."""
        notices = []
        if recipe.required_inputs:
            input_list = ", ".join(recipe.required_inputs)
            notices.append(f"It does not hold this image's {input_list}: give a batch its own.")
        if any(annotations.edits for annotations in self.state.annotations.values()):
            notices.append("Hand edits belong to their image, so it does not hold them.")
        return notices
