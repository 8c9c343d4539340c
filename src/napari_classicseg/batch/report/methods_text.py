"""Text descriptions of a recipe: the settings of each step, and a methods paragraph for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...core.settings import Role, Setting
from ...measurement.columns import Quantity
from ...pipeline.recipe.recipe import Recipe
from ...pipeline.step import RecipeStep
from .thumbnails import format_value


@dataclass(frozen=True)
class RunProvenance:
    """The facts about a run, other than its recipe, that a methods paragraph reports."""

    image_count: int
    releases: Sequence[str]
    ndim: int = 2
    edited_count: int = 0
    companion_keys: Sequence[str] = ()  #: The settings that were supplied as files.
    pyramid_levels: Sequence[int] = ()  #: The levels that were read, except level 0.
    channel_names: Sequence[Sequence[str]] = ()  #: The channel names of each image.


@dataclass(frozen=True)
class StepDescription:
    """One step as phrases. `str()` joins them for the methods paragraph."""

    name: str
    title: str
    sources: list[str]  #: The step's channel and inputs.
    settings: list[str]
    citations: list[int]  #: Reference numbers, from 1.

    def __str__(self) -> str:
        citations = f" [{', '.join(map(str, self.citations))}]" if self.citations else ""
        sources = f" on {join_with_and(self.sources)}" if self.sources else ""
        settings = f" ({'; '.join(self.settings)})" if self.settings else ""
        output = f", giving “{self.name}”" if self.name else ""
        return f"“{self.title}”{citations}{sources}{settings}{output}"


def describe_steps(
    recipe: Recipe, provenance: RunProvenance
) -> tuple[list[StepDescription], list[str]]:
    """Return a description of each step, and the references that their `citations` number."""
    references = list(
        dict.fromkeys(paper for step in recipe.steps for paper in step.method_spec.references)
    )
    descriptions = [
        StepDescription(
            name=step.name or "",
            title=step.method_spec.title,
            sources=_describe_sources(step, recipe, index == 0, provenance.channel_names),
            settings=_describe_settings(step, recipe.unit, provenance.ndim),
            citations=[references.index(paper) + 1 for paper in step.method_spec.references],
        )
        for index, step in enumerate(recipe.steps)
    ]
    return descriptions, references


def format_methods_paragraph(recipe: Recipe, provenance: RunProvenance) -> str:
    """Return a paragraph for a paper. It cites the references of `describe_steps` by number."""
    steps, _ = describe_steps(recipe, provenance)
    image_count = provenance.image_count
    subject = "One image was" if image_count == 1 else f"{image_count:,} images were"
    releases = join_with_and(provenance.releases)
    opening = f"{subject} segmented with napari-classicseg {releases}".rstrip()
    if len(steps) == 1:
        sentences = [f"{opening}, by the method {steps[0]}."]
    else:
        sentences = [f"{opening} in {len(steps)} steps."]
        sentences += [f"Step {number} was {step}." for number, step in enumerate(steps, 1)]
    if provenance.pyramid_levels:
        levels = format_value(list(provenance.pyramid_levels))
        sentences.append(f"Images were read at pyramid level {levels}.")
    if provenance.companion_keys:
        companions = join_with_and([_format_key(key) for key in provenance.companion_keys])
        sentences.append(f"Files supplied the {companions}.")
    if recipe.shared_fit:
        sentences.append("All frames of a series shared one fit.")
    sentences.append("Settings that are not named were off or chosen automatically for each image.")
    if provenance.edited_count:
        sentences.append(
            f"The labels of {provenance.edited_count:,} of the images were corrected by hand."
        )
    return " ".join(sentences)


def join_with_and(items: Sequence[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _format_channel(channel: object, channel_names: Sequence[Sequence[str]]) -> str:
    """Return a channel's number, and its name if all images give it the same one."""
    if isinstance(channel, list):
        return ", ".join(_format_channel(item, channel_names) for item in channel)
    if isinstance(channel, int):
        distinct_names = {names[channel] if channel < len(names) else "" for names in channel_names}
        if len(distinct_names) == 1 and "" not in distinct_names:
            return f"{channel} ({distinct_names.pop()})"
    return str(channel)


def _describe_calibrated_channels(step: RecipeStep) -> list[str]:
    """Return the estimated channel, or that of each kind of acquisition if they differ."""
    if step.settings.get("channel") is not None:
        return []
    channels = {
        acquisition: settings["channel"]
        for acquisition, settings in step.calibration.items()
        if "channel" in settings
    }
    if len(set(channels.values())) > 1:
        return [f"channel {channel} in [{key}] images" for key, channel in channels.items()]
    return [f"channel {channel}" for channel in set(channels.values())]


def _describe_sources(
    step: RecipeStep, recipe: Recipe, is_first: bool, channel_names: Sequence[Sequence[str]]
) -> list[str]:
    """Return a phrase for each channel, earlier step and supplied array that `step` reads."""
    channel = recipe.channel if step.channel is None else step.channel
    sources = []
    if channel is not None and not step.inputs.get("image"):
        noun = "channels" if isinstance(channel, list) else "channel"
        sources.append(f"{noun} {_format_channel(channel, channel_names)}")
    if not isinstance(channel, int | str):
        sources += _describe_calibrated_channels(step)
    if step.uses_previous_labels and not is_first:
        sources.append("the labels of the step before")
    for key, source in step.inputs.items():
        if source:
            sources.append(f"“{source}”" if key == source else f"“{source}” as {_format_key(key)}")
    return sources + [f"a supplied {_format_key(key)}" for key in step.given]


def _describe_settings(step: RecipeStep, unit: str | None, ndim: int) -> list[str]:
    """Return a phrase for each explicit setting and each merged or dropped class of `step`."""
    phrases = [
        _describe_setting(step.method_spec.settings[key], value, unit, ndim)
        for key, value in step.settings.items()
        if value is not None
    ]
    phrases += [
        f"class {old} merged into {new}" if new else f"class {old} dropped"
        for old, new in step.relabel.items()
    ]
    return [phrase for phrase in phrases if phrase]


def _describe_setting(setting: Setting, value: object, unit: str | None, ndim: int) -> str:
    """Return a phrase such as "blur: 2 µm", or "" for a length or size at its default of 0."""
    title = _format_key(setting.name)
    if setting.role is Role.MODEL:
        return "one stored fit for all images"
    if setting.role in (Role.ARRAY, Role.COORDINATES):
        return f"{title}: the same pixels in every image"
    if setting.role is Role.RANGES:
        assert isinstance(value, Mapping)
        return _describe_ranges(value, unit)
    if setting.role in (Role.LENGTH, Role.SIZE):
        if value == 0 and setting.default == 0:
            return ""
        quantity = Quantity(title, ndim if setting.role is Role.SIZE else 1)
        symbol = quantity.format_unit(unit) if unit else "in each image's own unit"
        return f"{title}: {_format_exact_value(value)} {symbol}"
    return f"{title}: {_format_exact_value(value)}"


def _describe_ranges(ranges: Mapping[str, Sequence[float | None]], unit: str | None) -> str:
    """Return a phrase such as "area from 20 up to 500, with lengths in µm"."""
    phrases = []
    for name, (low, high) in ranges.items():
        phrase = name
        if low is not None:
            phrase += f" from {_format_exact_value(low)}"
        if high is not None:
            phrase += f" up to {_format_exact_value(high)}"
        phrases.append(phrase)
    if unit and phrases:
        phrases.append(f"with lengths in {unit}")
    return ", ".join(phrases)


def _format_exact_value(value: object) -> str:
    """Format a setting's value with enough digits to reproduce the run."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_exact_value, value))
    return f"{value:.10g}" if isinstance(value, float) else format_value(value)


def _format_key(key: str) -> str:
    return key.replace("_", " ")
