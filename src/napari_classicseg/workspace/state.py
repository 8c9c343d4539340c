"""The immutable state of a workspace. The undo history is a list of such states."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, override

from ..core.method_call import MethodCall, SettingValues
from ..core.scan import Scan
from ..methods.workflow_templates import WorkflowSteps
from ..pipeline.graph import StepGraph
from ..pipeline.recipe.json_file import serialize_step
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.recipe.units import convert_step_units
from ..pipeline.step import RecipeStep, rename_reference
from .edits import Edit


@dataclass(frozen=True, eq=False)
class Annotations:
    """The user's seeds, masks and manual edits for one step on one image."""

    values: SettingValues = field(default_factory=dict)  #: Coordinates and arrays, by input.
    edits: tuple[Edit, ...] = ()
    is_learned: bool = False  #: The step's model is already trained on these annotations.


#: An image without annotations has no new training data.
NO_ANNOTATIONS = Annotations(is_learned=True)


@dataclass(frozen=True, eq=False)
class WorkspaceState(StepGraph):
    """A graph of steps, with their annotations on each image."""

    #: By the image's annotation key and the step's name.
    annotations: Mapping[tuple[str, str], Annotations] = field(default_factory=dict)
    #: The steps that come from a layer's provenance. They are removed once nothing uses them.
    imported_steps: frozenset[str] = frozenset()

    @classmethod
    def from_recipe(cls, recipe: Recipe, image_key: str) -> WorkspaceState:
        """Convert a recipe. Its stored annotations become those of the image `image_key`."""
        graph = recipe.graph
        annotations = {
            (image_key, str(step.name)): Annotations(step.annotations) for step in graph.steps
        }
        state = cls(**vars(graph), annotations=annotations)
        return replace(state, steps=tuple(map(_to_workspace_step, graph.steps)))

    @classmethod
    def from_workflow(cls, workflow: WorkflowSteps) -> WorkspaceState:
        """Return the initial state for the steps of a workflow template."""
        return cls(
            steps=tuple(RecipeStep(**step_fields) for step_fields in workflow.steps),
            ratios=workflow.ratios,
            unnamed_steps=frozenset(workflow.intermediate_steps),
            main=workflow.main_step,
        )

    def get_annotations(self, image_key: str, step_name: str) -> Annotations:
        return self.annotations.get((image_key, step_name), NO_ANNOTATIONS)

    def with_scan_unit(self, scan: Scan) -> WorkspaceState:
        """Convert all lengths to the unit of `scan`, or raise an `InputError` if that fails."""
        unit = scan.plane_unit or scan.unit
        if self.unit == unit:
            return self
        steps = tuple(convert_step_units(scan, step, self.unit) for step in self.steps)
        return replace(self, steps=steps, unit=unit)

    def with_annotations(
        self, image_key: str, step_name: str, annotations: Annotations
    ) -> WorkspaceState:
        return replace(self, annotations={**self.annotations, (image_key, step_name): annotations})

    def with_image_key(self, old_key: str, new_key: str) -> WorkspaceState:
        """Move the annotations of all steps from the image `old_key` to the image `new_key`."""
        annotations = {
            (new_key if image_key == old_key else image_key, step_name): step_annotations
            for (image_key, step_name), step_annotations in self.annotations.items()
        }
        return replace(self, annotations=annotations)

    def with_learned_fit(
        self, image_key: str, step_name: str, fit: MethodCall | None
    ) -> WorkspaceState:
        """Store a `fit` that was trained on a step's annotations on one image.

        The step retains its linked inputs, which provide the training data on other images.
        """
        annotations = replace(self.get_annotations(image_key, step_name), is_learned=True)
        step = self[step_name]
        trained_step = replace(step.with_fit(fit), inputs=step.inputs)
        return self.with_annotations(image_key, step_name, annotations).with_step(trained_step)

    def without_fit(self, step_name: str) -> WorkspaceState:
        """Remove a step's fit, and flag its annotations on all images as not learned."""
        step = self[step_name]
        settings = {key: value for key, value in step.settings.items() if key != "fit"}
        annotations = dict(self.annotations)
        for (image_key, name), step_annotations in self.annotations.items():
            if name == step_name:
                annotations[image_key, name] = replace(step_annotations, is_learned=False)
        return replace(self.with_step(replace(step, settings=settings)), annotations=annotations)

    @override
    def with_renamed_step(self, old_name: str, new_name: str) -> Self:
        """Also move the step's annotations. It then no longer counts as imported."""
        annotations = {
            (image_key, new_name if step_name == old_name else step_name): step_annotations
            for (image_key, step_name), step_annotations in self.annotations.items()
        }
        return replace(
            super().with_renamed_step(old_name, new_name),
            annotations=annotations,
            imported_steps=self.imported_steps - {old_name},
        )

    @override
    def with_only_steps(self, step_names: Collection[str]) -> Self:
        """Also remove the annotations of the other steps."""
        annotations = {
            (image_key, step_name): step_annotations
            for (image_key, step_name), step_annotations in self.annotations.items()
            if step_name in step_names
        }
        return replace(
            super().with_only_steps(step_names),
            annotations=annotations,
            imported_steps=self.imported_steps.intersection(step_names),
        )

    def import_steps(
        self, other: WorkspaceState, image_key: str, next_name: str
    ) -> tuple[WorkspaceState, str]:
        """Insert the steps of `other`, with their annotations on one image, before `next_name`.

        A step that already has an equivalent there is not added again. Return the new state, and
        the name that the last step of `other` has in it.
        """
        state = self
        new_names: dict[str, str] = {}
        for name in other.names:
            step = other[name].with_mapped_inputs(partial(rename_reference, renames=new_names))
            annotations = other.get_annotations(image_key, name)
            index = state.names.index(next_name)
            new_name = state._find_equivalent_step(step, image_key, annotations, index)
            if not new_name:
                new_name = state.generate_step_name(name)
                is_named = name not in other.unnamed_steps
                state = state.with_inserted_step(replace(step, name=new_name), index, is_named)
                state = state.with_annotations(image_key, new_name, annotations)
                state = replace(state, imported_steps=state.imported_steps | {new_name})
            new_names[name] = new_name
        return state, new_names[other.names[-1]]

    def _find_equivalent_step(
        self, step: RecipeStep, image_key: str, annotations: Annotations, stop_index: int
    ) -> str | None:
        """Return the name of a step before `stop_index` that differs from `step` only by name."""
        for candidate in self.steps[:stop_index]:
            if self.get_annotations(image_key, str(candidate.name)) is not annotations:
                continue
            if serialize_step(replace(candidate, name=step.name)) == serialize_step(step):
                return candidate.name
        return None


def _to_workspace_step(step: RecipeStep) -> RecipeStep:
    """Return a step of a recipe's graph without its annotations."""
    settings = {key: value for key, value in step.settings.items() if key not in step.annotations}
    channel = step.channel
    # Docks have one control for both the step's channel and the method's `channel` setting.
    if not isinstance(channel, int | list):
        channel_setting = settings.pop("channel", None)
        if channel_setting is not None:
            channel = channel_setting
    return replace(step, channel=channel, settings=settings)
