"""The actions that a job can take for one image. `decide_action` chooses one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CopyDuplicate:
    """Overwrite one of the two label files of a named main step with the other."""

    source_step: str
    target_step: str


@dataclass(frozen=True)
class CompareDuplicates:
    """Both label files of a named main step were modified, so their pixels must be equal."""


type DuplicateSync = CopyDuplicate | CompareDuplicates


@dataclass(frozen=True)
class KeepOutputs:
    """All outputs are up to date."""


@dataclass(frozen=True)
class Refuse:
    """The input is unusable, or processing it would replace labels that must be kept."""

    reason: str  #: The error message.


@dataclass(frozen=True, kw_only=True)
class UpdateOutputs:
    """Base class of the actions that read the image, and rewrite its tables and exports."""

    duplicate_sync: DuplicateSync | None = None
    edited_steps: frozenset[str] = frozenset()  #: Their files replace the recipe's labels.
    #: The unedited steps that depend on an edited or deleted file. Their files are rewritten.
    stale_steps: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Segment(UpdateOutputs):
    """There is no result yet. Run the recipe, and write the label files that do not exist."""

    #: The steps whose files an interrupted run created from another input. They are backed up.
    leftover_steps: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class VerifyLabels(UpdateOutputs):
    """An earlier release created the labels. Run the recipe, and fail if it gives other labels."""

    compared_steps: frozenset[str]
    notice: str = ""  #: Added to the result.


@dataclass(frozen=True, kw_only=True)
class UpdateDownstreamSteps(UpdateOutputs):
    """Run the recipe with the edited labels, and rewrite the files of `stale_steps`."""


@dataclass(frozen=True, kw_only=True)
class CompleteOutputs(UpdateOutputs):
    """Run the recipe for what the label files lack: deleted files, method columns or maps."""


@dataclass(frozen=True, kw_only=True)
class Remeasure(UpdateOutputs):
    """Derive all outputs from the label files, without running the recipe."""


type Action = KeepOutputs | Refuse | UpdateOutputs
