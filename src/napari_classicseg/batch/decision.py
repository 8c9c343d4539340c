"""The rules that choose the action for one image. No function here accesses a file."""

from collections.abc import Collection, Iterable, Mapping

from ..pipeline.recipe.recipe import Recipe
from .actions import (
    Action,
    CompareDuplicates,
    CompleteOutputs,
    CopyDuplicate,
    DuplicateSync,
    KeepOutputs,
    Refuse,
    Remeasure,
    Segment,
    UpdateDownstreamSteps,
    UpdateOutputs,
    VerifyLabels,
)
from .exports import MAPS_EXPORT
from .fingerprint import Fingerprint
from .output_steps import find_downstream_steps, get_main_step_name, list_output_steps
from .records import MAIN_OUTPUT, BatchRecord, StoredResult
from .snapshot import FileSnapshot

UNCONFIRMED_INPUT_NOTICE = (
    "An earlier release created the labels, and the image has since been copied, modified or read "
    "with other settings. If the labels do not match the image, delete them and run the batch "
    "again."
)


def decide_action(
    record: BatchRecord, files: FileSnapshot, *, recipe: Recipe, exports: Collection[str] = ()
) -> Action:
    """Return the action that brings the outputs of `record` up to date with `recipe` and `exports`.

    The first rule that applies wins.
    """
    existing_steps = list(files.label_fingerprints)
    foreign_steps = [step for step in existing_steps if step not in record.steps]
    if record.input.problem:
        return Refuse(record.input.problem)
    if foreign_steps:
        return Refuse(
            f"{record.get_label_file_name(foreign_steps[0])} exists, but was not created from "
            "this image and recipe. Move it, or enable overwrite."
        )
    if files.signature is None:
        return Refuse(files.input_error)

    stored = record.result
    input_change = files.signature.describe_change(record.signature) if record.signature else ""
    if stored is None or not existing_steps:
        return Segment(leftover_steps=frozenset(existing_steps if input_change else ()))
    if input_change:
        return Refuse(
            f"The labels are outdated because {input_change}. They stay in the tables. Delete "
            f"{format_file_names(record, existing_steps)} to recompute them, or enable overwrite."
        )
    if _is_up_to_date(stored, files, recipe, exports):
        return KeepOutputs()
    return _decide_update(stored, files, recipe, exports)


def decide_duplicate_sync(
    stored: StoredResult, fingerprints: Mapping[str, Fingerprint], recipe: Recipe
) -> DuplicateSync | None:
    """Return how to make the two files of a named main step equal, or None if there is no need.

    `fingerprints` are those of the existing label files. The modified or remaining file wins.
    """
    main_step = get_main_step_name(recipe)
    if main_step == MAIN_OUTPUT:
        return None
    existing_steps = [step for step in (MAIN_OUTPUT, main_step) if step in fingerprints]
    modified_steps = [
        step for step in existing_steps if not _is_unmodified(stored, fingerprints, step)
    ]
    if len(modified_steps) == 2:
        return CompareDuplicates()
    source_steps = modified_steps or existing_steps
    if len(source_steps) != 1:
        return None
    source_step = source_steps[0]
    return CopyDuplicate(source_step, main_step if source_step == MAIN_OUTPUT else MAIN_OUTPUT)


def format_file_names(record: BatchRecord, steps: Iterable[str]) -> str:
    return ", ".join(map(record.get_label_file_name, steps))


def _is_up_to_date(
    stored: StoredResult, files: FileSnapshot, recipe: Recipe, exports: Collection[str]
) -> bool:
    return (
        stored.has_complete_tables(recipe.ratios)
        and files.has_tables
        and all(_is_unmodified(stored, files.label_fingerprints, step) for step in stored.labels)
        and all(kind in stored.export_errors for kind in exports)
        and files.has_exported_files
    )


def _is_unmodified(
    stored: StoredResult, fingerprints: Mapping[str, Fingerprint], step: str
) -> bool:
    """Return whether the file of `step` exists and has the content that was last measured."""
    if step not in stored.labels or step not in fingerprints:
        return False
    return fingerprints[step].digest == stored.labels[step].fingerprint.digest


def _decide_update(
    stored: StoredResult, files: FileSnapshot, recipe: Recipe, exports: Collection[str]
) -> UpdateOutputs:
    """Return the cheapest action that updates an existing result of an unchanged input."""
    sync = decide_duplicate_sync(stored, files.label_fingerprints, recipe)
    fingerprints = dict(files.label_fingerprints)  # As they will be after `sync`.
    if isinstance(sync, CopyDuplicate):
        fingerprints[sync.target_step] = fingerprints[sync.source_step]

    output_steps = frozenset(list_output_steps(recipe))
    missing_steps = output_steps.difference(fingerprints)
    recorded_steps = frozenset(stored.labels).intersection(fingerprints)
    edited = frozenset(
        step for step in recorded_steps if stored.labels[step].is_edit(fingerprints[step])
    )
    stale = (find_downstream_steps(recipe, edited | missing_steps) & recorded_steps) - edited

    if not stored.is_current:
        return VerifyLabels(
            duplicate_sync=sync,
            edited_steps=edited,
            stale_steps=stale,
            compared_steps=frozenset(fingerprints) - edited - stale,
            notice=UNCONFIRMED_INPUT_NOTICE if files.may_have_changed_input else "",
        )
    if stale:
        return UpdateDownstreamSteps(duplicate_sync=sync, edited_steps=edited, stale_steps=stale)
    has_method_columns = any(info.has_method_columns for info in stored.labels.values())
    exports_maps = MAPS_EXPORT in {*exports, *stored.export_errors}
    if recorded_steps != output_steps or has_method_columns or exports_maps:
        return CompleteOutputs(duplicate_sync=sync, edited_steps=edited)
    return Remeasure(duplicate_sync=sync, edited_steps=edited)
