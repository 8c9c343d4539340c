"""Calibration of a batch's recipe on its inputs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ..core.scan import Scan
from ..pipeline.calibration import ScanLoader
from ..pipeline.recipe.recipe import Recipe
from .inputs import BatchInput, ReadOverrides


def create_loader(batch_input: BatchInput, read_overrides: ReadOverrides) -> ScanLoader:
    """Return a function that reads an input without its companions, or returns None on failure."""
    return partial(_read_or_skip, batch_input.without_companions(), read_overrides)


def _read_or_skip(batch_input: BatchInput, read_overrides: ReadOverrides) -> Scan | None:
    if batch_input.problem:
        return None
    try:
        scan, _ = read_overrides.read(batch_input)
    except Exception:  # The input's own job fails in the same way, and reports the cause.
        return None
    return scan


def strip_calibration(recipe: Recipe) -> Recipe:
    return replace(recipe, steps=[replace(step, calibration={}) for step in recipe.steps])


def merge_calibration(recipe: Recipe, stored: Recipe) -> Recipe:
    """Return `recipe` with the estimates of `stored` added. Both must have the same steps."""
    steps = [
        replace(step, calibration=stored_step.calibration | step.calibration)
        for step, stored_step in zip(recipe.steps, stored.steps, strict=True)
    ]
    return replace(recipe, steps=steps)


def has_conflicting_calibration(first: Recipe, second: Recipe) -> bool:
    """Return whether two recipes with the same steps disagree on one kind of acquisition."""
    return merge_calibration(first, second) != merge_calibration(second, first)


def describe_calibration(recipe: Recipe) -> Iterable[str]:
    """Yield a console line for each estimate in `recipe`."""
    for step in recipe.steps:
        for acquisition, settings in step.calibration.items():
            values = ", ".join(f"{key} {value}" for key, value in settings.items())
            yield f"{step.name or step.method} uses {values} for all images of [{acquisition}]."
