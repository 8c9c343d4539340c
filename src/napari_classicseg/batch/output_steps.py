"""The steps of a recipe that have label files, keyed as in batch records.

The key of a named step is its name. The main step also has the key `MAIN_OUTPUT`.
"""

from collections.abc import Collection

from ..core.result import Segmentation
from ..pipeline.recipe.recipe import Recipe
from .records import MAIN_OUTPUT


def list_output_steps(recipe: Recipe) -> list[str]:
    """Return the key of each label file of an image."""
    return [*recipe.names, MAIN_OUTPUT]


def get_main_step_name(recipe: Recipe) -> str:
    """Return the name of the step that gives the recipe's result, or `MAIN_OUTPUT` if unnamed."""
    return recipe.steps[recipe.main_index].name or MAIN_OUTPUT


def get_results_by_step(recipe: Recipe, recipe_result: Segmentation) -> dict[str, Segmentation]:
    """Return the result of each named step and of the main step, which is listed only once."""
    results = dict(recipe_result.steps)
    results.setdefault(get_main_step_name(recipe), recipe_result)
    return results


def get_step_result(recipe: Recipe, recipe_result: Segmentation, step: str) -> Segmentation:
    """Return the result that belongs in the label file of `step`."""
    return get_results_by_step(recipe, recipe_result)[step or get_main_step_name(recipe)]


def find_downstream_steps(recipe: Recipe, step_names: Collection[str]) -> frozenset[str]:
    """Return the keys of the steps in `step_names` and of all steps that depend on them."""
    graph = recipe.graph
    descendants = frozenset(graph.list_descendants(step_names))
    main_keys = {MAIN_OUTPUT} if graph.main_name in descendants else set()
    return (descendants - graph.unnamed_steps) | main_keys


def find_tracked_steps(recipe: Recipe) -> frozenset[str]:
    """Return the keys of the steps whose labels identify the same object in all frames."""
    graph = recipe.graph
    tracking_steps = [name for name in graph.names if graph[name].method_spec.over_frames]
    return find_downstream_steps(recipe, tracking_steps)
