"""The action for each combination of a record and the files on disk. No file is accessed."""

from dataclasses import replace
from pathlib import Path

import pytest

import napari_classicseg as cs
from napari_classicseg.batch.actions import (
    CompareDuplicates,
    CompleteOutputs,
    CopyDuplicate,
    KeepOutputs,
    Refuse,
    Remeasure,
    Segment,
    UpdateDownstreamSteps,
    VerifyLabels,
)
from napari_classicseg.batch.decision import UNCONFIRMED_INPUT_NOTICE, decide_action
from napari_classicseg.batch.fingerprint import Fingerprint
from napari_classicseg.batch.inputs import BatchInput, ReadOverrides
from napari_classicseg.batch.output_steps import find_downstream_steps
from napari_classicseg.batch.records import MAIN_OUTPUT as MAIN
from napari_classicseg.batch.records import (
    RESULT_REVISION,
    BatchRecord,
    InputSignature,
    LabelFileInfo,
    StoredResult,
)
from napari_classicseg.batch.snapshot import FileSnapshot

#: "halos" depends on "dots" through an unnamed step, and is the main step.
RECIPE = cs.Recipe(
    [
        {"name": "tissue", "method": "threshold", "settings": {"level": 100}},
        {"name": "dots", "method": "threshold", "settings": {"level": 220}},
        {"method": "grow_labels", "settings": {"distance": 1}},
        {"name": "halos", "method": "grow_labels", "settings": {"distance": 1}},
    ]
)
STEPS = ["tissue", "dots", "halos", MAIN]
MAIN_FILES = frozenset({"halos", MAIN})
ORIGINAL = Fingerprint(digest="original", size=1, stat_hash="before")
TOUCHED = Fingerprint(digest="original", size=1, stat_hash="after")
MODIFIED = Fingerprint(digest="modified", size=1, stat_hash="after")
SIGNATURE = InputSignature(read_overrides=ReadOverrides(), content=ORIGINAL)
OTHER_CONTENT = SIGNATURE.model_copy(update={"content": MODIFIED})
INPUT = BatchInput(name="a.tif", stem="a", paths=(Path("a.tif"),), parts=((Path("a.tif"),),))


def make_result(edited=(), unrecorded=(), has_method_columns=False, **fields):
    """Return a current result with a fingerprint for each step that is not in `unrecorded`."""
    labels = {
        step: LabelFileInfo(
            fingerprint=ORIGINAL, edited=step in edited, has_method_columns=has_method_columns
        )
        for step in STEPS
        if step not in unrecorded
    }
    return StoredResult(labels=labels, release="1.0", **{"revision": RESULT_REVISION} | fields)


def make_record(**fields):
    """Return the record of a finished image, with `fields` replaced."""
    defaults = {"input": INPUT, "steps": STEPS, "signature": SIGNATURE, "result": make_result()}
    return BatchRecord(output="a_labels.tif", **defaults | fields)


def make_snapshot(modified=(), deleted=(), **fields):
    """Return the snapshot of a finished image after these changes to its label files."""
    fingerprints = {
        step: MODIFIED if step in modified else TOUCHED for step in STEPS if step not in deleted
    }
    snapshot = FileSnapshot(
        signature=SIGNATURE,
        label_fingerprints=fingerprints,
        has_tables=True,
        has_exported_files=True,
    )
    return replace(snapshot, **fields)


FINISHED = make_record()
UNCHANGED = make_snapshot()
EARLIER_RELEASE = make_record(result=make_result(revision=0))
ACTION_CASES = {
    "finished": (FINISHED, UNCHANGED, KeepOutputs()),
    "edit already measured": (
        make_record(result=make_result(edited=["dots"])),
        UNCHANGED,
        KeepOutputs(),
    ),
    "new image": (
        make_record(steps=[], signature=None, result=None),
        make_snapshot(deleted=STEPS),
        Segment(),
    ),
    "all labels deleted": (FINISHED, make_snapshot(deleted=STEPS), Segment()),
    "all labels deleted, input changed": (
        FINISHED,
        make_snapshot(deleted=STEPS, signature=OTHER_CONTENT),
        Segment(),
    ),
    "interrupted": (make_record(result=None), make_snapshot(deleted=MAIN_FILES), Segment()),
    "interrupted, input changed": (
        make_record(result=None),
        make_snapshot(deleted=MAIN_FILES, signature=OTHER_CONTENT),
        Segment(leftover_steps=frozenset({"tissue", "dots"})),
    ),
    "damaged tables": (FINISHED, make_snapshot(has_tables=False), Remeasure()),
    "export deleted": (FINISHED, make_snapshot(has_exported_files=False), Remeasure()),
    "ratio removed": (
        make_record(result=make_result(ratios={"share": ["dots/area", "tissue/area"]})),
        UNCHANGED,
        Remeasure(),
    ),
    "input restored": (
        make_record(result=make_result(lacks_intensities=True)),
        UNCHANGED,
        Remeasure(),
    ),
    "independent step edited": (
        FINISHED,
        make_snapshot(modified=["tissue"]),
        Remeasure(edited_steps=frozenset({"tissue"})),
    ),
    "edit with method columns": (
        make_record(result=make_result(has_method_columns=True)),
        make_snapshot(modified=["tissue"]),
        CompleteOutputs(edited_steps=frozenset({"tissue"})),
    ),
    "independent step deleted": (FINISHED, make_snapshot(deleted=["tissue"]), CompleteOutputs()),
    "file without fingerprint": (
        make_record(result=make_result(unrecorded=["tissue"])),
        make_snapshot(has_tables=False),
        CompleteOutputs(),
    ),
    "upstream step edited": (
        FINISHED,
        make_snapshot(modified=["dots"]),
        UpdateDownstreamSteps(edited_steps=frozenset({"dots"}), stale_steps=MAIN_FILES),
    ),
    "upstream step deleted": (
        FINISHED,
        make_snapshot(deleted=["dots"]),
        UpdateDownstreamSteps(stale_steps=MAIN_FILES),
    ),
    "edited downstream step is kept": (
        make_record(result=make_result(edited=MAIN_FILES)),
        make_snapshot(modified=["dots"]),
        Remeasure(edited_steps=MAIN_FILES | {"dots"}),
    ),
    "one main file edited": (
        FINISHED,
        make_snapshot(modified=[MAIN]),
        Remeasure(duplicate_sync=CopyDuplicate(MAIN, "halos"), edited_steps=MAIN_FILES),
    ),
    "both main files edited": (
        FINISHED,
        make_snapshot(modified=MAIN_FILES),
        Remeasure(duplicate_sync=CompareDuplicates(), edited_steps=MAIN_FILES),
    ),
    "one main file deleted": (
        FINISHED,
        make_snapshot(deleted=[MAIN]),
        Remeasure(duplicate_sync=CopyDuplicate("halos", MAIN)),
    ),
    "earlier release": (EARLIER_RELEASE, UNCHANGED, VerifyLabels(compared_steps=frozenset(STEPS))),
    "earlier release, edited": (
        EARLIER_RELEASE,
        make_snapshot(modified=["dots"]),
        VerifyLabels(
            compared_steps=frozenset({"tissue"}),
            edited_steps=frozenset({"dots"}),
            stale_steps=MAIN_FILES,
        ),
    ),
    "earlier release, unconfirmed input": (
        make_record(signature=None, result=make_result(revision=0)),
        make_snapshot(may_have_changed_input=True),
        VerifyLabels(compared_steps=frozenset(STEPS), notice=UNCONFIRMED_INPUT_NOTICE),
    ),
}
REFUSAL_CASES = {
    "No mask": (make_record(input=INPUT.model_copy(update={"problem": "No mask"})), UNCHANGED),
    "does not exist": (FINISHED, make_snapshot(signature=None, input_error="a.tif does not exist")),
    "a_tissue_labels.tif exists": (make_record(steps=[], result=None), UNCHANGED),
    "content has changed": (FINISHED, make_snapshot(signature=OTHER_CONTENT)),
    "different axes, spacing": (
        make_record(
            signature=InputSignature(read_overrides=ReadOverrides(level=1), content=ORIGINAL)
        ),
        UNCHANGED,
    ),
    "`mask` file has changed": (
        make_record(signature=SIGNATURE.model_copy(update={"companions": {"mask": ORIGINAL}})),
        UNCHANGED,
    ),
}


@pytest.mark.parametrize("case", ACTION_CASES)
def test_action(case):
    record, files, expected = ACTION_CASES[case]
    initial_record = record.model_copy(deep=True)
    assert decide_action(record, files, recipe=RECIPE) == expected
    assert record == initial_record


@pytest.mark.parametrize("expected_message", REFUSAL_CASES)
def test_refusal(expected_message):
    action = decide_action(*REFUSAL_CASES[expected_message], recipe=RECIPE)
    assert isinstance(action, Refuse)
    assert expected_message in action.reason


@pytest.mark.parametrize(
    ("stored_kind", "requested_kind", "expected"),
    [
        ("geojson", "geojson", KeepOutputs()),
        ("geojson", "stl", Remeasure()),
        ("geojson", "maps", CompleteOutputs()),
        ("maps", "stl", CompleteOutputs()),
    ],
)
def test_only_map_exports_need_a_recipe_run(stored_kind, requested_kind, expected):
    record = make_record(result=make_result(export_errors={stored_kind: ""}))
    assert decide_action(record, UNCHANGED, recipe=RECIPE, exports=[requested_kind]) == expected


def test_unnamed_main_step_is_downstream_under_the_main_key():
    recipe = cs.Recipe(RECIPE.steps[:3])
    assert find_downstream_steps(recipe, ["dots"]) == {"dots", MAIN}
    assert find_downstream_steps(recipe, ["tissue"]) == {"tissue"}
