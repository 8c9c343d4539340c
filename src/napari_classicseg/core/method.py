"""`@method`: one declaration for a function, its dock, its command and its recipe entry."""

import difflib
import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .errors import InputError
from .image import Image
from .method_call import SettingsDict, SettingValues
from .progress import ProgressCallback, use_progress_callback
from .result import ResultKind, Segmentation, segmentation
from .scan import Scan
from .settings import Role, Setting
from .validation import (
    as_image,
    as_real_array,
    check_memory,
    check_single_frame,
    create_frame_image,
)

if TYPE_CHECKING:
    from docstring_parser import Docstring

#: How a method handles an image that is larger than memory. It fits a model to a "summary" and
#: applies it chunk by chunk, it processes "overlapping" chunks, or it needs the image in "memory".
ScalingMode = Literal["summary", "overlapping", "memory"]
#: The docks that list methods.
DockName = Literal[
    "Threshold", "Edges", "Region growing", "Superpixels", "Clustering", "Graph cuts",
    "Brain tissues", "Objects", "Learn",
]  # fmt: skip
#: The annotation tool that a dock activates first. A "path" is an ordered sequence of points.
SeedTool = Literal["points", "path", "scribbles", "box", "examples"]

#: The keyword arguments that every method accepts, with their help texts.
SHARED_INPUTS = {
    "mask": "Non-zero is inside. The outside gets label 0 and has no influence.",
    "spacing": "Pixel size along each spatial axis. Lengths are in its unit, or else in pixels.",
    "channel_axis": "The axis that holds the channels, if there is one.",
    "rgb": "Whether the channels are red, green and blue. By default, exactly three are.",
    "progress": "Called as `progress(done, total)`. It cancels the run by raising.",
}


@dataclass(eq=False, repr=False)
class Method:
    # A callable segmentation method with its metadata; see `method` below. The class has no
    # docstring, because `__doc__` is a property that documents the wrapped function.
    function: Callable[..., Segmentation]
    title: str
    kind: ResultKind
    _: KW_ONLY
    dock: DockName = "Objects"
    aliases: Sequence[str] = ()  #: Other names of the method, including those in other programs.
    scaling: ScalingMode = "memory"
    bytes_per_pixel: int = 64  #: Peak memory use. An image that would not fit is rejected.
    planar: bool = False  #: The method accepts only 2-D images.
    slow: bool = False  #: A dock runs it only when Run is clicked, unless the image is small.
    #: The cost depends on the size of the detected region, not of the image, so a dock always
    #: runs it immediately.
    local: bool = False
    hint: str = ""  #: If the method requires seeds or labels: the instruction for the user.
    tool: SeedTool = "points"
    #: Computes initial values for the required settings that the user has not set in a dock.
    start: Callable[[Image, SettingValues], SettingValues] | None = None
    #: Estimates the study-level settings that are still unset, from a sample of a study's images
    #: and the step's settings. A batch calls it once for each kind of acquisition.
    calibrate: Callable[[Iterable[Image], SettingValues], SettingsDict] | None = None
    freezes: bool = False  #: The result's `frozen` call applies the same fit to other images.
    #: The method trains on annotations of one image, so only its `fit` transfers to other images.
    #: Given both a `fit` and annotations, it continues training.
    learns: bool = False
    keeps_classes: bool = False  #: It edits its input labels, so their names remain valid.
    over_frames: bool = False  #: It takes the labels of a whole time series, with time first.
    shows: Sequence[str] = ()  #: The names of the maps that a dock displays initially.
    picks_channel: bool = False  #: Given all channels, it selects the one that it needs.
    #: Imports slow dependencies. A dock calls it in the background when the method is selected.
    preload: Callable[[], object] | None = None
    shapes_only: bool = False  #: It reads no pixel values, so docks offer no channel selection.
    masked_by: str = ""  #: The name of a method whose kept result a dock offers as the mask.
    caveat: str = ""  #: A text that a dock displays next to each result.
    thin: bool = False  #: The labels are lines or dots, which a translucent fill would not show.
    outlined: bool = False  #: The regions tile the image, so a dock draws only their borders.

    def __post_init__(self) -> None:
        self.name = self.function.__name__
        self.__name__ = self.name
        self.__qualname__ = self.name
        self.__module__ = self.function.__module__
        _, *parameters = inspect.signature(self.function).parameters.values()
        #: The dataclass of each parameter that is a group of settings.
        self._setting_groups = {
            parameter.name: parameter.annotation
            for parameter in parameters
            if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
        }
        self.settings = self._create_settings(parameters)
        self.__signature__ = self._create_public_signature()

    def _create_settings(self, parameters: Sequence[inspect.Parameter]) -> dict[str, Setting]:
        """Return the settings of the ungrouped `parameters`, followed by those of the groups."""
        expanded = [
            parameter for parameter in parameters if parameter.name not in self._setting_groups
        ]
        for group in self._setting_groups.values():
            expanded.extend(inspect.signature(group).parameters.values())
        return {parameter.name: Setting.from_parameter(parameter) for parameter in expanded}

    def _create_public_signature(self) -> inspect.Signature:
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter("image", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        for name, setting in self.settings.items():
            parameters.append(inspect.Parameter(name, keyword_only, default=setting.default))
        for name in SHARED_INPUTS:
            parameters.append(inspect.Parameter(name, keyword_only, default=None))
        return inspect.Signature(parameters, return_annotation=Segmentation)

    @property
    def finds_objects(self) -> bool:
        """Whether the result has a background. Other methods label every pixel."""
        return self.kind == "mask" or self.dock in ("Objects", "Learn")

    @property
    def needs_annotations(self) -> bool:
        """Whether the method cannot run without seeds or labels from the user."""
        return bool(self.hint)

    def __call__(
        self,
        image: object = None,
        *,
        mask: object = None,
        spacing: object = None,
        channel_axis: int | None = None,
        rgb: bool | None = None,
        progress: ProgressCallback | None = None,
        **settings: object,
    ) -> Segmentation:
        values = self.validate_settings(settings)
        with use_progress_callback(progress):
            if image is None:  # A method that edits labels can run without an image.
                image = as_real_array(values.get("labels"))
            return self._run(self._prepare_image(image, mask, spacing, channel_axis, rgb), values)

    def _prepare_image(
        self,
        image: object,
        mask: object,
        spacing: object,
        channel_axis: int | None,
        rgb: bool | None,
    ) -> Image:
        """Convert an array, `Scan` or `Image` to an `Image`, loaded if the method requires it."""
        keep_lazy = self.scaling != "memory"
        if isinstance(image, Scan):
            check_single_frame(image, spacing, channel_axis, rgb)
            return create_frame_image(
                image, 0, mask, bytes_per_pixel=self.bytes_per_pixel, keep_lazy=keep_lazy
            )
        if not isinstance(image, Image):
            return as_image(
                image,
                mask,
                spacing,
                channel_axis,
                rgb,
                bytes_per_pixel=self.bytes_per_pixel,
                keep_lazy=keep_lazy,
            )
        if keep_lazy and image.is_lazy:
            return image
        check_memory(image.size, self.bytes_per_pixel)
        return image.load()

    def validate_settings(
        self, settings: SettingValues, require_inputs: bool = True
    ) -> SettingsDict:
        """Return the validated value or the default of every setting, or raise `InputError`.

        If `require_inputs` is False, required arrays and seeds may be missing. They are then
        missing from the result too.
        """
        for name in settings.keys() - self.settings.keys():
            raise InputError(f"{self.name} has no setting `{name}`. {self._suggest_setting(name)}")
        values = {}
        for name, setting in self.settings.items():
            if setting.required and settings.get(name) is None:
                if require_inputs or setting.type is not object:
                    raise InputError(f"{self.name} needs `{name}`. Give {setting.rule}.")
            elif name in settings:
                values[name] = setting.validate(settings[name])
            else:
                values[name] = setting.default
        return values

    def _suggest_setting(self, unknown_name: str) -> str:
        matches = difflib.get_close_matches(str(unknown_name), self.settings, n=1)
        if matches:
            return f"Did you mean `{matches[0]}`?"
        return f"Its settings are {', '.join(self.settings)}."

    def _run(self, image: Image, values: SettingsDict) -> Segmentation:
        """Call `function`, or return a uniform result if a constant image is its only input."""
        if self.planar and image.ndim == 3:
            raise InputError(
                f"The image has the shape {image.shape}, but {self.name} works in 2-D. "
                "Give it one slice, or read the first axis as time."
            )
        if image.is_constant and self.scaling != "summary" and not self._has_other_inputs(values):
            create_labels = np.zeros_like if self.finds_objects else np.ones_like
            result = segmentation(image, create_labels(image.gray, np.uint8), self.kind)
        else:
            result = self.function(image, **self._group_settings(values))
        if image.is_constant:
            result.notices.append("The image is constant, so its intensities separate nothing.")
        return result

    def _has_other_inputs(self, values: SettingValues) -> bool:
        """Return whether annotations, arrays, a model or a required setting affect the result."""
        input_roles = (Role.ARRAY, Role.COORDINATES, Role.MODEL)
        return self.needs_annotations or any(
            setting.required or (setting.role in input_roles and values[name] is not None)
            for name, setting in self.settings.items()
        )

    def _group_settings(self, values: SettingValues) -> SettingsDict:
        """Return the arguments of `function`, with each group's values packed in its dataclass."""
        arguments = dict(values)
        for name, group in self._setting_groups.items():
            arguments[name] = group(
                **{field: arguments.pop(field) for field in group.__dataclass_fields__}
            )
        return arguments

    # The docstring is parsed on demand and may be missing, because `python -OO` strips it.

    @cached_property
    def _docstring(self) -> Docstring:
        from docstring_parser import DocstringStyle, parse

        return parse(self.function.__doc__ or "", DocstringStyle.NUMPYDOC)

    @property
    def summary(self) -> str:
        """The first line of the docstring."""
        return self._docstring.short_description or self.title

    @property
    def description(self) -> str:
        """The text of the docstring between the first line and the first section."""
        return self._docstring.long_description or ""

    @property
    def example(self) -> str:
        """The text of the docstring's Examples section."""
        return (inspect.getdoc(self.function) or "").partition("Examples\n--------\n")[2]

    @property
    def references(self) -> list[str]:
        """The citations in the docstring's References section, which has one a paragraph."""
        text = (inspect.getdoc(self.function) or "").partition("References\n----------\n")[2]
        paragraphs = text.partition("Examples\n--------")[0].strip().split("\n\n")
        return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph]

    def get_setting_help(self, name: str) -> str:
        """Return a setting's description from the docstring, or else from its `Help` annotation."""
        for parameter in self._docstring.params:
            if name in parameter.arg_name.split(", "):
                return " ".join((parameter.description or "").split())
        return self.settings[name].help

    def _format_parameters(self) -> str:
        """Return the body of the numpydoc Parameters section for the public signature."""
        entries = {"image": "A 2-D or 3-D array of any real dtype, or what `cs.read` gives."}
        for name, setting in self.settings.items():
            entries[f"{name} : {setting.rule}"] = self.get_setting_help(name)
        entries |= SHARED_INPUTS
        return "\n".join(
            f"{heading}\n{textwrap.indent(textwrap.fill(text, 84), '    ')}"
            for heading, text in entries.items()
        )

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        sections = (
            self.summary,
            self.description,
            f"Parameters\n----------\n{self._format_parameters()}",
            "References\n----------\n" + "\n\n".join(self.references) if self.references else "",
            f"Examples\n--------\n{self.example}",
        )
        return "\n\n".join(filter(None, sections))

    def __repr__(self) -> str:
        return f"<method {self.name}{self.__signature__}>"

    def __reduce__(self) -> str:
        """Pickle by name, like a module-level function."""
        return self.name


def method(
    title: str, kind: ResultKind, **metadata: Any
) -> Callable[[Callable[..., Segmentation]], Method]:
    """Declare a segmentation method.

    The decorated function takes a validated `Image` and keyword settings. A parameter that is
    annotated with a dataclass is a group of shared settings, whose fields are added to the public
    signature. Callers pass an array and the `SHARED_INPUTS`.

    `title` is the method's name in docks, and `kind` is the kind of its result at the default
    settings. `metadata` sets the keyword-only fields of `Method`.
    """
    return lambda function: Method(function, title, kind, **metadata)
