"""The arguments of a batch run, and their validation."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import InputError
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.step_names import FIXED_COLUMNS
from .discovery.companions import attach_companions
from .discovery.selection import InputSelection, to_absolute_path
from .exports import validate_export_kinds
from .inputs import BatchInput, ReadOverrides
from .results_directory import ResultsDirectory


@dataclass(frozen=True)
class BatchConfig:
    """All arguments of a batch run."""

    recipe: Recipe
    input_paths: Sequence[Path]
    output_directory: Path
    selection: InputSelection = field(default_factory=InputSelection)
    read_overrides: ReadOverrides = field(default_factory=ReadOverrides)
    #: For `mask` or an array setting: one file for all images, or a directory with one per image.
    companions: Mapping[str, Path] = field(default_factory=dict)
    #: The settings whose annotations in the recipe, such as seeds, apply to every image.
    same_pixels: Collection[str] = ()
    exports: Sequence[str] = ()
    overwrite: bool = False

    @property
    def results_directory(self) -> ResultsDirectory:
        return ResultsDirectory(self.output_directory.resolve())

    def find_inputs(self) -> list[BatchInput]:
        """Validate the configuration, and return the selected inputs with their companions."""
        validate_export_kinds(self.exports)
        self._check_step_names_are_encodable()
        self._check_image_specific_settings()
        companion_paths = {key: to_absolute_path(path) for key, path in self.companions.items()}
        excluded_paths = {self.results_directory.path, *companion_paths.values()}
        inputs = self.selection.find_inputs(self.input_paths, excluded_paths)
        self._check_column_names(inputs)
        return attach_companions(inputs, companion_paths)

    def _check_step_names_are_encodable(self) -> None:
        try:
            os.fsencode(" ".join(self.recipe.names))
        except UnicodeEncodeError as error:
            raise InputError(
                f"A step name has characters that the file system encoding {error.encoding} does "
                "not support. Rename the step, or set PYTHONUTF8=1."
            ) from None

    def _check_image_specific_settings(self) -> None:
        """Raise `InputError` if the recipe depends on data that is valid for only one image."""
        for key in self.recipe.bound:
            if key in self.recipe.required_inputs and key not in self.companions:
                raise InputError(
                    f"The recipe needs a `{key}` input that none of its steps produces. Provide a "
                    "directory with one file per image, or one file for all images."
                )
            if key not in {*self.companions, *self.same_pixels}:
                raise InputError(
                    f"The recipe contains `{key}` that were placed on one image. Provide them for "
                    "each image, or enable the option to use the same pixels in all images."
                )

    def _check_column_names(self, inputs: Iterable[BatchInput]) -> None:
        reserved_names = {*FIXED_COLUMNS, *self.recipe.names, *self.recipe.ratios}
        collisions = reserved_names.intersection(name for item in inputs for name in item.columns)
        if collisions:
            raise InputError(
                f"The tables already have a column named {min(collisions)}. Choose another name."
            )
