"""`Recipe`: a serializable sequence of steps that reproduces a segmentation."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike
from pydantic import ConfigDict, StrictBool, StrictStr

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.method_call import SettingValues
from ...core.progress import ProgressCallback, use_progress_callback
from ...core.result import LazyMapping, Segmentation
from ...core.scan import Scan
from ...core.units import get_unit_symbol
from ..calibration import ScanLoader, estimate_calibration
from ..corrections import LabelReplacement
from ..executor import Executor
from ..frames import Spacing, TimeAxes, as_scan
from ..graph import StepGraph
from ..node_builder import BoundStep, build_nodes
from ..nodes import OTHER_IMAGE
from ..step import ChannelSelection, RecipeStep, check_links, parse_step, validate_model
from . import json_file
from .normalization import normalize_steps
from .units import convert_step_units


@dataclass(frozen=True)
class _RecipeContent:
    """The schema of a recipe file. The field names are its JSON keys."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    steps: list[object]
    unit: StrictStr | None = None
    channel: ChannelSelection = None
    shared_fit: StrictBool = False
    ratios: dict[str, tuple[StrictStr, StrictStr]] = field(default_factory=dict)
    main: StrictStr | None = None
    per_image: StrictBool = False


@dataclass(frozen=True, eq=False)
class Recipe:
    """Steps that run on any image.

    Parameters
    ----------
    steps
        Each is a method's name and its settings, or a mapping as in a recipe's file. A step that
        takes `labels` gets those of the step before, unless its `inputs` say otherwise.
    unit
        The unit of the lengths in the settings. Without it, they are in each image's own.
    channel
        The channel, or a list of them, of the steps that name none. By default they see all.
    shared_fit
        Fit once for all frames of a time series, instead of once for each.
    ratios
        Further columns of a batch's tables: for each name, the two columns to divide.
    main
        The name of the step that gives the recipe's result and a batch's main table. By default,
        that is the last step.
    per_image
        Estimate the study-level settings, such as the channel of the nuclei, for each image and
        frame, instead of once for a batch or a time series.
    notices
        What was changed when the recipe was loaded, such as a renamed step. They are not saved.

    Examples
    --------
    >>> recipe = cs.Recipe([("auto_threshold", {"method": "li"}), ("split_objects", {})])
    >>> recipe.run([[9, 9, 0, 9]]).labels.tolist()
    [[1, 1, 0, 2]]
    """

    steps: Sequence[RecipeStep]
    unit: str | None = None
    channel: ChannelSelection = None
    shared_fit: bool = False
    ratios: Mapping[str, Sequence[str]] = field(default_factory=dict)
    main: str | None = None
    per_image: bool = False
    notices: Sequence[str] = field(default=(), kw_only=True, repr=False)

    if TYPE_CHECKING:  # The argument `steps` has more forms than the attribute.

        def __init__(
            self,
            steps: Sequence[RecipeStep | Mapping[str, object] | Sequence[object]],
            unit: str | None = None,
            channel: ChannelSelection = None,
            shared_fit: bool = False,
            ratios: Mapping[str, Sequence[str]] = ...,
            main: str | None = None,
            per_image: bool = False,
            *,
            notices: Sequence[str] = (),
        ) -> None: ...

    def __post_init__(self) -> None:
        if not isinstance(self.steps, list | tuple) or not self.steps:
            raise InputError(
                "A recipe needs `steps`: a list of at least one method with its settings."
            )
        stored_fields = {key: value for key, value in vars(self).items() if key != "notices"}
        validate_model(_RecipeContent, stored_fields, "recipe")
        object.__setattr__(self, "steps", tuple(map(parse_step, self.steps)))
        object.__setattr__(self, "unit", self.unit and get_unit_symbol(self.unit))
        check_links(self.steps)
        if self.main is not None and self.main not in self.names:
            raise InputError(
                f"The recipe's `main` is {self.main!r}, but no step has that name. Choose from: "
                f"{', '.join(self.names) or 'none'}."
            )

    @classmethod
    def from_dict(cls, data: object) -> Recipe:
        """The inverse of `to_dict`. Settings that are left out take their defaults."""
        content, notices = json_file.rename_colliding_steps(json_file.migrate_content(data))
        return cls(**vars(validate_model(_RecipeContent, content, "recipe")), notices=notices)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recipe:
        """Read a recipe from a JSON file."""
        return cls.from_dict(json_file.read_json(Path(path)))

    def to_dict(self) -> dict[str, Any]:
        """Return the recipe as JSON data, with every setting written out."""
        entries = {
            "format": json_file.FORMAT_VERSION,
            "steps": [json_file.serialize_step(step) for step in self.steps],
            "unit": self.unit,
            "channel": self.channel,
            "shared_fit": self.shared_fit or None,
            "ratios": {name: list(pair) for name, pair in self.ratios.items()} or None,
            "main": self.main,
            "per_image": self.per_image or None,
        }
        return {key: value for key, value in entries.items() if value is not None}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe as JSON. A network's weights go into a file beside it."""
        json_file.write_json(self.to_dict(), Path(path))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.to_dict() == other.to_dict()

    @property
    def digest(self) -> str:
        """The SHA-256 hash of the recipe's content, which is equal for equal recipes."""
        return hashlib.sha256(json.dumps(self.to_dict(), sort_keys=True).encode()).hexdigest()

    @cached_property
    def graph(self) -> StepGraph:
        """The normalized form, in which all names, links and channels are explicit."""
        graph = normalize_steps(self.steps, self.channel)
        ratios = {name: (columns[0], columns[1]) for name, columns in self.ratios.items()}
        return replace(
            graph, unit=self.unit, shared_fit=self.shared_fit, ratios=ratios, main=self.main
        )

    @property
    def names(self) -> list[str]:
        """The names of the steps that have one, in order."""
        return [step.name for step in self.steps if step.name is not None]

    @property
    def main_index(self) -> int:
        """The index in `steps` of the step named `main`, or of the last step if `main` is None."""
        if self.main is None:
            return len(self.steps) - 1
        return [step.name for step in self.steps].index(self.main)

    @property
    def required_inputs(self) -> list[str]:
        """The keywords of `run` that must be given, for arrays that no step produces."""
        keys = {key for step in self.steps for key in step.given}
        return sorted(OTHER_IMAGE if key == "image" else key for key in keys)

    @property
    def bound(self) -> list[str]:
        """The keys that belong to one image: required arrays, and stored seeds and scribbles."""
        annotation_keys = {key for step in self.steps for key in step.annotations}
        return sorted(annotation_keys.union(self.required_inputs))

    def run(
        self,
        image: Scan | ArrayLike,
        *,
        mask: ArrayLike | None = None,
        spacing: Sequence[float] | float | None = None,
        unit: str | None = None,
        channel_axis: int | None = None,
        time_axis: int | Sequence[int] | None = None,
        rgb: bool | None = None,
        progress: ProgressCallback | None = None,
        **settings: object,
    ) -> Segmentation:
        """Run the steps on an array, or on what `cs.read` returns.

        The result is the main step's, and its `steps` has that of each named step. Frames along
        `time_axis` are segmented one by one. A mask or scribbles may cover one frame or all, and
        points may have a time coordinate. Further keywords, such as `points`, replace the
        settings of that name.
        """
        scan = self._to_scan(image, spacing, unit, channel_axis, time_axis, rgb)
        return run_recipe(self, scan, replacements=None, mask=mask, progress=progress, **settings)

    def calibrate(self, scans: Iterable[Scan | ScanLoader]) -> Recipe:
        """Return a copy with the open study-level settings estimated from these images.

        Each kind of acquisition (channels, dimensions and pixel size) gets its own values, and
        keeps those that it has. An item is what `cs.read` returns, or a function that reads it.
        """
        if self.per_image:
            return self
        loaders = [scan if callable(scan) else partial(as_scan, scan) for scan in scans]
        steps = [
            replace(step, calibration=estimate_calibration(normalized_step, loaders))
            for step, normalized_step in zip(self.steps, self.graph.steps, strict=True)
        ]
        return replace(self, steps=steps)

    def freeze(
        self,
        image: Scan | ArrayLike,
        *,
        mask: ArrayLike | None = None,
        spacing: Sequence[float] | float | None = None,
        unit: str | None = None,
        channel_axis: int | None = None,
        time_axis: int | Sequence[int] | None = None,
        rgb: bool | None = None,
        progress: ProgressCallback | None = None,
        only: Collection[str] | None = None,
        **settings: object,
    ) -> Recipe:
        """Fit on this image, and return a recipe that applies the same fit to every image.

        Every step that has a fit freezes, or `only` those of these names: automatic levels,
        Canny, k-means, mixtures, and all trainable methods. The keywords are those of `run`.
        """
        unknown_names = set(only or ()) - set(self.names)
        if unknown_names:
            raise InputError(f"No step is called {min(unknown_names)!r}. Choose from {self.names}.")
        scan = self._to_scan(image, spacing, unit, channel_axis, time_axis, rgb)
        nodes = build_nodes(_bind_steps(self, scan, mask, settings, replacements={}))
        executor = Executor(scan)
        steps = list(_apply_keywords(self, settings).steps)
        with use_progress_callback(progress):
            for index, (step, node) in enumerate(zip(steps, nodes.values(), strict=True)):
                if step.method_spec.freezes and (only is None or step.name in only):
                    step_in_scan_unit = convert_step_units(scan, step, self.unit)
                    frozen_step = step_in_scan_unit.with_fit(executor.get_fit(node))
                    steps[index] = convert_step_units(scan, frozen_step, self.unit, reverse=True)
        return replace(self, steps=steps, shared_fit=self.shared_fit and only is not None)

    def with_settings(self, **settings: object) -> Recipe:
        """Replace settings in the steps that have them, unless they are linked to another step."""
        steps = []
        unused_keys = set(settings)
        for index, step in enumerate(self.steps):
            overrides = {
                key: value for key, value in settings.items() if self._accepts_setting(index, key)
            }
            given = tuple(key for key in step.given if overrides.get(key) is None)
            steps.append(replace(step, settings=step.settings | overrides, given=given))
            unused_keys -= set(overrides)
        if unused_keys:
            raise InputError(f"No step of the recipe takes `{min(unused_keys)}`. Leave it out.")
        return replace(self, steps=steps)

    def _accepts_setting(self, step_index: int, key: str) -> bool:
        """Return whether a keyword of `run` applies to a step.

        A key that is in the `given` of any step applies only to those steps.
        """
        step = self.steps[step_index]
        if any(key in other_step.given for other_step in self.steps):
            return key in step.given
        is_linked = step.inputs.get(key) is not None or (key == "labels" and step_index > 0)
        return (key == "mask" or key in step.method_spec.settings) and not is_linked

    def _to_scan(
        self,
        image: Scan | ArrayLike,
        spacing: Spacing,
        unit: str | None,
        channel_axis: int | None,
        time_axis: TimeAxes,
        rgb: bool | None,
    ) -> Scan:
        """Call `as_scan`. An array's `spacing` is in the recipe's unit, unless `unit` is given."""
        default_unit = None if spacing is None or isinstance(image, Scan) else self.unit
        return as_scan(image, spacing, unit or default_unit, channel_axis, time_axis, rgb)


def run_recipe(
    recipe: Recipe,
    scan: Scan,
    *,
    replacements: Mapping[str, Array] | None = None,
    mask: ArrayLike | None = None,
    progress: ProgressCallback | None = None,
    **settings: object,
) -> Segmentation:
    """Run `recipe` on all frames of `scan`, as `Recipe.run` does.

    `replacements` maps step names to labels of the shape `scan.label_shape`. They replace those
    steps' own labels, both in the result and as the input of later steps.
    """
    if scan.frame_count > 1 and settings.get("channel") is None:
        recipe = recipe.calibrate([scan])
    nodes = build_nodes(_bind_steps(recipe, scan, mask, settings, replacements or {}))
    with use_progress_callback(progress):
        results = Executor(scan).run_all_frames(list(nodes.values()))
    results_by_name = {
        step.name: result for step, result in zip(recipe.steps, results, strict=True) if step.name
    }
    result = _combine_results(results, results_by_name, results[recipe.main_index])
    if recipe.shared_fit and not any(step.method_spec.freezes for step in recipe.steps):
        result.notices.append("No step has a fit to share, so each frame stands alone.")
    result.notices.extend(recipe.notices)
    return result


def _bind_steps(
    recipe: Recipe,
    scan: Scan,
    mask: ArrayLike | None,
    settings: SettingValues,
    replacements: Mapping[str, Array],
) -> Iterator[BoundStep]:
    """Yield the recipe's steps for one scan, with the extra keywords of `run` as `settings`."""
    required_inputs = recipe.required_inputs
    for key in required_inputs:
        if (mask if key == "mask" else settings.get(key)) is None:
            raise InputError(
                f"The recipe was made with a `{key}` that none of its steps makes. Give one "
                "for this image."
            )
    graph = _apply_keywords(recipe, settings).graph
    for name, step in zip(graph.names, graph.steps, strict=True):
        uses_mask = "mask" in step.given or "mask" not in required_inputs
        is_replaced = name in replacements
        yield BoundStep(
            convert_step_units(scan, step, graph.unit),
            mask=mask if uses_mask else None,
            image=settings[OTHER_IMAGE] if "image" in step.given else None,
            shared_fit=graph.shared_fit,
            corrections=[LabelReplacement(replacements[name], scan)] if is_replaced else [],
        )


def _apply_keywords(recipe: Recipe, keywords: Mapping[str, object]) -> Recipe:
    """Return `recipe` with the settings among the extra keywords of `run`."""
    settings = {key: value for key, value in keywords.items() if key != OTHER_IMAGE}
    return recipe.with_settings(**settings) if settings else recipe


def _combine_results(
    results: Sequence[Segmentation],
    results_by_name: dict[str, Segmentation],
    main_result: Segmentation,
) -> Segmentation:
    """Return `main_result` with the notices, charts and chosen values of all `results`."""
    chart_factories = {
        name: (lambda result=result, name=name: result.charts[name])
        for result in results
        for name in result.charts
    }
    return replace(
        main_result,
        notices=list(dict.fromkeys(notice for result in results for notice in result.notices)),
        charts=LazyMapping(chart_factories),
        thresholds=main_result.thresholds or results[0].thresholds,
        chosen={key: value for result in results for key, value in result.chosen.items()},
        steps=results_by_name,
    )
