"""`StepGraph`: the normalized form of a recipe, and all operations on its structure."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from .step import RecipeStep, get_step_name, rename_reference
from .step_names import check_name, generate_name


@dataclass(frozen=True, eq=False)
class StepGraph:
    """An immutable directed acyclic graph of steps.

    Every step has a name, its own channel, and an entry in `inputs` for each of its links.
    """

    steps: tuple[RecipeStep, ...] = ()  #: Each step comes after those that it depends on.
    unit: str | None = None  #: Of the lengths in the steps' settings.
    shared_fit: bool = False
    #: The "step/column" references of each ratio's numerator and denominator.
    ratios: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    main: str | None = None  #: The step that gives the result, if that is not the last one.
    #: The steps that have a generated name. A batch writes no separate files for them.
    unnamed_steps: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        """The names of all steps, in order."""
        return [str(step.name) for step in self.steps]

    @property
    def main_name(self) -> str:
        """The name of the step that gives the result. The graph must not be empty."""
        return self.main or self.names[-1]

    def __getitem__(self, step_name: str) -> RecipeStep:
        return self.steps[self.names.index(step_name)]

    def list_ancestors(self, step_name: str) -> list[str]:
        """Return the names of all steps that a step depends on, in order, and its own name last."""
        required_names = {step_name}
        for step in reversed(self.steps):
            if step.name in required_names:
                required_names |= step.source_names
        return [name for name in self.names if name in required_names]

    def list_descendants(self, step_names: Collection[str]) -> list[str]:
        """Return the names of these steps and of all steps that depend on them, in order."""
        descendant_names: list[str] = []
        for step in self.steps:
            if step.name in step_names or not step.source_names.isdisjoint(descendant_names):
                descendant_names.append(str(step.name))
        return descendant_names

    def generate_step_name(self, preferred_name: str, reserved_names: Collection[str] = ()) -> str:
        """Return an unused name like `preferred_name`, with spaces instead of underscores."""
        return generate_name(preferred_name.replace("_", " "), [*self.names, *reserved_names])

    def with_step(self, new_step: RecipeStep) -> Self:
        """Replace the step that has the name of `new_step`."""
        steps = tuple(new_step if step.name == new_step.name else step for step in self.steps)
        return replace(self, steps=steps)

    def with_inserted_step(self, step: RecipeStep, index: int, is_named: bool) -> Self:
        """Insert `step` at `index`. Unless `is_named`, it is added to `unnamed_steps`."""
        steps = (*self.steps[:index], step, *self.steps[index:])
        unnamed_steps = self.unnamed_steps if is_named else self.unnamed_steps | {str(step.name)}
        return replace(self, steps=steps, unnamed_steps=unnamed_steps)

    def with_renamed_step(self, old_name: str, new_name: str) -> Self:
        """Rename a step and all references to it, or raise an `InputError` for an invalid name.

        The step then counts as named.
        """
        check_name(new_name, [name for name in self.names if name != old_name])

        def rename(reference: str) -> str:
            return rename_reference(reference, {old_name: new_name})

        graph = self._with_mapped_references(rename)
        ratios = {
            name: (rename(numerator), rename(denominator))
            for name, (numerator, denominator) in self.ratios.items()
        }
        return replace(
            graph,
            steps=tuple(replace(step, name=rename(str(step.name))) for step in graph.steps),
            ratios=ratios,
            unnamed_steps=self.unnamed_steps - {old_name},
        )

    def with_redirected_labels(self, old_name: str, new_name: str) -> Self:
        """Make the steps after `new_name`, and `main`, use its labels instead of `old_name`'s."""
        graph = self._with_mapped_references(
            lambda reference: new_name if reference == old_name else reference
        )
        stop_index = self.names.index(new_name) + 1
        return replace(graph, steps=self.steps[:stop_index] + graph.steps[stop_index:])

    def without_step(self, step_name: str) -> Self:
        """Remove a step. Links to its labels move to its `labels` input; those to its maps end."""
        upstream_labels = self[step_name].inputs.get("labels")

        def relink_reference(reference: str) -> str | None:
            if reference == step_name:
                return upstream_labels
            return None if get_step_name(reference) == step_name else reference

        remaining_names = [name for name in self.names if name != step_name]
        return self._with_mapped_references(relink_reference).with_only_steps(remaining_names)

    def with_only_steps(self, step_names: Collection[str]) -> Self:
        """Remove all other steps, and the ratios that refer to them. Inputs are not relinked."""
        ratios = {
            name: references
            for name, references in self.ratios.items()
            if all(get_step_name(reference) in step_names for reference in references)
        }
        return replace(
            self,
            steps=tuple(step for step in self.steps if step.name in step_names),
            ratios=ratios,
            main=self.main if self.main in step_names else None,
            unnamed_steps=self.unnamed_steps.intersection(step_names),
        )

    def _with_mapped_references(self, map_reference: Callable[[str], str | None]) -> Self:
        """Apply `map_reference` to `main` and to the inputs of all steps."""
        steps = tuple(step.with_mapped_inputs(map_reference) for step in self.steps)
        return replace(self, steps=steps, main=self.main and map_reference(self.main))
