"""Converts between the steps of a recipe and a `StepGraph`.

A recipe may omit a step's name, its channel and its link to the labels of the preceding step.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..graph import StepGraph
from ..step import ChannelSelection, RecipeStep, get_step_name


def normalize_steps(steps: Sequence[RecipeStep], default_channel: ChannelSelection) -> StepGraph:
    """Return the graph of a recipe's `steps`, with all names, links and channels filled in.

    `default_channel` applies to the steps that read the scan and name no channel.
    """
    reserved_names = [step.name for step in steps if step.name is not None]
    graph = StepGraph()
    for index, step in enumerate(steps):
        name = step.name or graph.generate_step_name(step.method, reserved_names)
        inputs = step.inputs
        if index > 0 and step.uses_previous_labels:
            inputs = inputs | {"labels": graph.steps[-1].name}
        channel = default_channel if step.reads_scan and step.channel is None else step.channel
        normalized_step = replace(step, name=name, inputs=inputs, channel=channel)
        graph = graph.with_inserted_step(normalized_step, index, is_named=step.name is not None)
    return graph


def build_recipe_steps(graph: StepGraph) -> list[RecipeStep]:
    """Return the steps of a recipe that is equivalent to `graph`.

    A generated name is retained only if an explicit input, a ratio or `main` refers to it.
    """
    steps = list(graph.steps[:1])
    for previous_name, step in zip(graph.names, graph.steps[1:], strict=False):
        steps.append(_convert_labels_input(step, previous_name, graph.unnamed_steps))
    referenced_names = {name for step in steps for name in step.source_names}
    referenced_names |= {
        get_step_name(reference) for references in graph.ratios.values() for reference in references
    }
    dropped_names = graph.unnamed_steps - referenced_names - {graph.main}
    return [replace(step, name=None) if step.name in dropped_names else step for step in steps]


def _convert_labels_input(
    step: RecipeStep, previous_name: str, unnamed_steps: frozenset[str]
) -> RecipeStep:
    """Make a missing `labels` link explicit, and one to an unnamed preceding step implicit."""
    if step.uses_previous_labels:
        return replace(step, inputs=step.inputs | {"labels": None})
    if previous_name in unnamed_steps and step.inputs.get("labels") == previous_name:
        other_inputs = {key: reference for key, reference in step.inputs.items() if key != "labels"}
        implicit_step = replace(step, inputs=other_inputs)
        if implicit_step.uses_previous_labels:
            return implicit_step
    return step
