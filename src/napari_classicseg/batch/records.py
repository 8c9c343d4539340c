"""The per-image records of a results directory, from which its tables and report are generated.

The models are a stored format. A field's JSON key is its alias if it has one, and else its name.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ..core.result import ResultKind
from .fingerprint import Fingerprint
from .inputs import BatchInput, ReadOverrides
from .name_patterns import escape_surrogates
from .report.thumbnails import Thumbnails

RECORD_FORMAT = 3
#: Increment when a release corrects labels or measurements, so that older results are verified.
RESULT_REVISION = 1
#: The step key of the recipe's main result, whether or not its step has a name.
MAIN_OUTPUT = ""
#: The exceptions that reading a missing, truncated or malformed state file can raise.
CORRUPTION_ERRORS = (OSError, ValueError, KeyError, TypeError, AttributeError)

RecordStatus = Literal[
    "done", "edited", "input missing", "outdated", "failed", "skipped", "waiting"
]


class LabelFileInfo(BaseModel, validate_by_name=True):
    """The state of one label file, and what is needed to measure it without running the recipe."""

    fingerprint: Annotated[Fingerprint, Field(alias="file")]  #: At the last measurement.
    edited: bool = False
    kind: ResultKind = "regions"
    names: dict[int, str] = {}  #: Class names by label.
    #: The step's method adds table columns, so it must run again after an edit.
    has_method_columns: Annotated[bool, Field(alias="own_columns")] = False

    def is_edit(self, current: Fingerprint) -> bool:
        """Return whether the file with the `current` fingerprint is not what the batch wrote."""
        return self.edited or current.digest != self.fingerprint.digest


class InputSignature(BaseModel, validate_by_name=True):
    """Everything except the recipe that an image's labels depend on."""

    read_overrides: Annotated[ReadOverrides, Field(alias="reading")]
    content: Fingerprint
    companions: dict[str, Fingerprint] = {}  #: By setting name.

    def describe_change(self, previous: InputSignature) -> str:
        """Return a clause that names the first difference from `previous`, or "" if none."""
        if self.content.digest != previous.content.digest:
            return "the image content has changed"
        if self.read_overrides != previous.read_overrides:
            return "the image is read with different axes, spacing, unit or pyramid level"
        differences = self._get_companion_digests() ^ previous._get_companion_digests()
        changed_keys = sorted(key for key, _ in differences)
        return f"the `{changed_keys[0]}` file has changed" if changed_keys else ""

    def _get_companion_digests(self) -> set[tuple[str, str]]:
        return {(key, fingerprint.digest) for key, fingerprint in self.companions.items()}


class StoredResult(BaseModel, validate_by_name=True):
    """The outputs of one image."""

    labels: dict[str, LabelFileInfo] = {}  #: By step.
    #: The name that `ResultsDirectory.store_tables` returned for the image's tables.
    tables_hash: Annotated[str, Field(alias="tables")] = ""
    thumbnails: Annotated[Thumbnails, Field(alias="look")] = Thumbnails()
    release: str  #: The package version that created the labels.
    revision: int = 0  #: `RESULT_REVISION` of the release that last created or verified them.
    channel_names: list[str] = []  #: The image's channel names, for the report.
    warnings: Annotated[list[str], Field(alias="doubts")] = []
    notices: list[str] = []
    ratios: dict[str, list[str]] = {}  #: The recipe's ratios at the last measurement.
    #: The image was unavailable at the last measurement, so only the labels were measured.
    lacks_intensities: Annotated[bool, Field(alias="without_image")] = False
    #: An entry for every export kind ever requested: its error message, or "" on success.
    export_errors: Annotated[dict[str, str], Field(alias="exports")] = {}
    #: By the part of each file name that follows `BatchRecord.stem`.
    exported_files: Annotated[dict[str, Fingerprint], Field(alias="exported")] = {}

    def has_complete_tables(self, ratios: Mapping[str, Sequence[str]]) -> bool:
        """Return whether the tables have the current revision, intensities and these `ratios`."""
        expected_ratios = {name: list(pair) for name, pair in ratios.items()}
        return self.is_current and not self.lacks_intensities and self.ratios == expected_ratios

    @property
    def is_current(self) -> bool:
        return self.revision >= RESULT_REVISION

    @property
    def is_edited(self) -> bool:
        return any(info.edited for info in self.labels.values())


class BatchRecord(BaseModel, validate_by_name=True):
    """The persistent state of one input in a results directory."""

    format: int = RECORD_FORMAT
    input: BatchInput
    #: The main label file, relative to the results directory. It is also the record's key.
    output: str
    steps: list[str] = []  #: The steps whose label files the batch has started to write.
    signature: Annotated[InputSignature | None, Field(alias="origin")] = None
    result: StoredResult | None = None
    error: str = ""  #: Why the last run could not update the result.
    #: Set if the batch moved to a copy of the input directory that lacks this input: the path that
    #: the input would have in the copy.
    expected_path: Annotated[Path | None, Field(alias="left_behind")] = None
    #: Set if a migrated result has no `signature` yet. Only `migration` interprets the value.
    legacy_stamp: Annotated[str, Field(alias="stamp")] = ""

    @property
    def name(self) -> str:
        """The input's name, safe to write as UTF-8."""
        return escape_surrogates(self.input.name)

    @property
    def input_path(self) -> Path:
        """The path at which the input is expected. It may not exist."""
        return self.expected_path or self.input.paths[0]

    @property
    def read_overrides(self) -> ReadOverrides:
        """The overrides with which the input was last read, or the defaults if unknown."""
        return self.signature.read_overrides if self.signature else ReadOverrides()

    @property
    def stem(self) -> str:
        """The common prefix of the relative paths of all output files."""
        return self.output.rpartition("_labels")[0]

    @property
    def suffix(self) -> str:
        """The extension of the label files, such as ".nii.gz"."""
        return self.output.rpartition("_labels")[2]

    @property
    def status(self) -> RecordStatus:
        """The value of the `status` column. An error with earlier labels gives "outdated"."""
        if self.result is None:
            if self.input.skipped:
                return "skipped"
            return "failed" if self.error else "waiting"
        if not self.input.exists:
            return "input missing"
        if self.error:
            return "outdated"
        return "edited" if self.result.is_edited else "done"

    @property
    def predates_signatures(self) -> bool:
        """Whether the input was processed, but its content was never fingerprinted."""
        return bool(self.legacy_stamp)

    def set_signature(self, signature: InputSignature) -> None:
        self.signature = signature
        self.legacy_stamp = ""

    def get_label_file_name(self, step: str) -> str:
        return format_label_file_name(self.stem, step, self.suffix)

    def get_output_files(self) -> dict[str, Fingerprint | None]:
        """Map the relative path of each label and export file to the content that the batch wrote.

        The value is None if that content is unknown, or if the file was edited.
        """
        files: dict[str, Fingerprint | None] = {
            self.get_label_file_name(step): None for step in self.steps
        }
        if self.result:
            for step, info in self.result.labels.items():
                files[self.get_label_file_name(step)] = None if info.edited else info.fingerprint
            for suffix, fingerprint in self.result.exported_files.items():
                files[self.stem + suffix] = fingerprint
        return files


def format_label_file_name(stem: str, step: str, suffix: str) -> str:
    return f"{stem}_labels{suffix}" if step == MAIN_OUTPUT else f"{stem}_{step}_labels{suffix}"
