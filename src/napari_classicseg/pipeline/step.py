"""One step of a recipe, and the validation of steps and of the references between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, cast

from pydantic import ConfigDict, Field, StrictInt, StrictStr, TypeAdapter, ValidationError

from ..core.errors import InputError
from ..core.method import Method
from ..core.method_call import MethodCall, SettingsDict
from ..core.settings import Role
from ..methods.catalog import find_method
from .serialization import from_json_data
from .step_names import check_name

NonNegativeInt = Annotated[StrictInt, Field(ge=0)]
#: A channel's index or name, a list of them, or None for all channels.
ChannelSelection = (
    NonNegativeInt
    | StrictStr
    | Annotated[list[NonNegativeInt | StrictStr], Field(min_length=1)]
    | None
)


def get_step_name(reference: str) -> str:
    """Return the "step" of a reference of the form "step", "step/map" or "step/column"."""
    return reference.partition("/")[0]


def rename_reference(reference: str, renames: Mapping[str, str]) -> str:
    """Return a reference to the same map or column, with its step renamed if it is in `renames`."""
    step_name = get_step_name(reference)
    return renames.get(step_name, step_name) + reference.removeprefix(step_name)


@dataclass(frozen=True, eq=False)
class RecipeStep:
    """A method, its settings and the sources of its inputs. It unpacks as `(method, settings)`.

    The field names are the keys of a step in recipe files and session files.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    method: StrictStr
    settings: SettingsDict = field(default_factory=dict)
    name: StrictStr | None = None
    channel: ChannelSelection = None
    #: For `image`, `mask` or an array setting: an earlier step's "name" or "name/map", or None.
    inputs: dict[str, StrictStr | None] = field(default_factory=dict)
    #: The keys of the arrays that no step produces, which the caller of the recipe must provide.
    given: tuple[StrictStr, ...] = ()
    #: The new label of each merged class, or 0 for a dropped class.
    relabel: dict[int, NonNegativeInt] = field(default_factory=dict)
    classes: dict[int, StrictStr] = field(default_factory=dict)  #: The user's name for each label.
    #: Study-level settings that were left open, as estimated for each kind of acquisition.
    calibration: dict[StrictStr, dict[StrictStr, object]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[object]:
        return iter((self.method, self.settings))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> object:
        return tuple(self)[index]

    @property
    def method_spec(self) -> Method:
        """The `Method` that `method` names."""
        return find_method(self.method)

    @property
    def array_keys(self) -> list[str]:
        """The keys of all inputs that can be linked to another step."""
        return ["image", "mask", *self.get_keys_with_role(Role.ARRAY)]

    def get_keys_with_role(self, *roles: Role) -> list[str]:
        """Return the names of the method's settings that have one of `roles`."""
        return [key for key, setting in self.method_spec.settings.items() if setting.role in roles]

    @property
    def annotations(self) -> SettingsDict:
        """The settings that hold coordinates or arrays, and so belong to one image."""
        keys = self.get_keys_with_role(Role.ARRAY, Role.COORDINATES)
        return {key: self.settings[key] for key in keys if self.settings.get(key) is not None}

    @property
    def source_names(self) -> set[str]:
        """The names of the steps that its `inputs` refer to."""
        return {get_step_name(reference) for reference in self.inputs.values() if reference}

    @property
    def reads_scan(self) -> bool:
        """Whether its image is the scan itself, and not another step's output or a given array."""
        return not self.inputs.get("image") and "image" not in self.given

    @property
    def uses_previous_labels(self) -> bool:
        """Whether its `labels` are unspecified. A recipe then links them to the preceding step."""
        specified_keys = {*self.inputs, *self.given, *self.annotations}
        is_unspecified = specified_keys.isdisjoint({"labels", "probabilities"})
        return "labels" in self.method_spec.settings and is_unspecified

    def with_mapped_inputs(self, map_reference: Callable[[str], str | None]) -> RecipeStep:
        """Return the step with `map_reference` applied to each reference in its `inputs`."""
        inputs = {key: source and map_reference(source) for key, source in self.inputs.items()}
        return replace(self, inputs=inputs)

    def with_call(self, call: MethodCall) -> RecipeStep:
        """Return the step with the settings of `call` merged into its own.

        If `call` has another method, it replaces all settings, and the step retains only the
        inputs that the new method accepts.
        """
        if call.method == self.method:
            return replace(self, settings={**self.settings, **call.settings})
        step = replace(self, method=call.method, settings=dict(call.settings), calibration={})
        inputs = {key: source for key, source in self.inputs.items() if key in step.array_keys}
        given = tuple(key for key in self.given if key in step.array_keys)
        return replace(step, inputs=inputs, given=given)

    def with_fit(self, fit: MethodCall | None) -> RecipeStep:
        """Return the step that applies `fit`, without the inputs that `fit` sets to None."""
        if fit is None:
            return self
        step = self.with_call(fit)
        cleared_keys = {key for key, value in fit.settings.items() if value is None}
        inputs = {key: source for key, source in step.inputs.items() if key not in cleared_keys}
        given = tuple(key for key in step.given if key not in cleared_keys)
        return replace(step, inputs=inputs, given=given)


@cache
def _get_type_adapter(model_type: type) -> TypeAdapter[object]:
    return TypeAdapter(model_type)


def validate_model[T](model_type: type[T], data: object, description: str) -> T:
    """Return JSON `data` as an instance of the dataclass `model_type`.

    The `InputError` for invalid data names the key, and calls the data "the `description`".
    """
    cache_key: type = model_type
    try:
        return cast(T, _get_type_adapter(cache_key).validate_python(data))
    except ValidationError as error:
        raise InputError(_describe_validation_error(error, model_type, description)) from None


def _describe_validation_error(error: ValidationError, model_type: type, description: str) -> str:
    details = error.errors()[0]
    key = details["loc"][0] if details["loc"] else ""
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        unknown_key = details["loc"][-1]
        valid_keys = ", ".join(model_type.__annotations__)
        return f'The {description} has the unknown key "{unknown_key}". It may have {valid_keys}.'
    if details["type"] == "missing":
        return f'The {description} has no "{key}". Add it.'
    return f"The {description}'s `{key}` holds {details['input']!r:.80}. {details['msg']}."


def parse_step(step: object) -> RecipeStep:
    """Validate a `(method, settings)` pair, a mapping or a step, and fill in default settings."""
    if isinstance(step, list | tuple) and len(step) == 2:
        step = {"method": step[0], "settings": step[1]}
    if isinstance(step, Mapping):
        step = validate_model(RecipeStep, dict(step), "step")
    if not isinstance(step, RecipeStep):
        raise InputError(
            f"The recipe has the step {step!r}, but a step is a method's name and its settings."
        )
    method = step.method_spec
    for key in (*step.inputs, *step.given):
        if key not in step.array_keys:
            raise InputError(
                f"{method.name} has no input `{key}`. It has {', '.join(step.array_keys)}."
            )
    values = method.validate_settings(step.settings, require_inputs=False)
    settings = {key: from_json_data(method.settings[key], value) for key, value in values.items()}
    return replace(step, settings=settings)


def check_links(steps: Sequence[RecipeStep]) -> None:
    """Raise an `InputError` unless all names are valid and all inputs name an earlier step."""
    earlier_names: list[str] = []
    for step in steps:
        for key, reference in step.inputs.items():
            if reference is not None and get_step_name(reference) not in earlier_names:
                raise InputError(
                    f'The `{key}` of {step.name or step.method} comes from "{reference}", but no '
                    "earlier step has that name. Choose from: "
                    f"{', '.join(earlier_names) or 'none'}."
                )
        if step.name is not None:
            check_name(step.name, earlier_names)
            earlier_names.append(step.name)
