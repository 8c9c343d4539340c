"""The editing model of the docks, tested without a GUI."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.phantoms import DISC, DISC_MASK, make_ball, make_noisy_image
from hypothesis import given
from hypothesis import strategies as st

import napari_classicseg as cs
from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.workspace.active_image import ActiveImage
from napari_classicseg.workspace.diagnostics import compute_tables
from napari_classicseg.workspace.edits import Edit
from napari_classicseg.workspace.session_file import (
    Session,
    StoredImage,
    load_session,
    save_session,
)
from napari_classicseg.workspace.workspace import Workspace

FORMAT_1_PATH = Path(__file__).parents[1] / "data/work_format_1.classicseg"
CENTERS = [(20, 20), (30, 42), (40, 72)]
CELL_IMAGE = np.array(
    [
        make_noisy_image(sum(make_ball((60, 90), center, radius) for center in CENTERS) > 0)
        for radius in (4, 13)
    ]
)


def make_source(data=CELL_IMAGE, name="a", **scan_fields):
    axes = "cyx" if data.ndim == 3 else "yx"
    return ActiveImage(
        Scan(data, axes, **scan_fields), name, range(len(data) if data.ndim == 3 else 1), name
    )


def make_seeded_workspace():
    """Cores on one channel seed a watershed inside a threshold of the other."""
    workspace = Workspace()
    workspace.set_source(make_source())
    workspace.add_step("auto_threshold", channel=0)
    workspace.add_step("split_objects")
    workspace.add_step("auto_threshold", channel=1)
    workspace.add_step("watershed", channel=1)
    workspace.connect_input("scribbles", "split objects")
    workspace.connect_input("mask", "auto threshold 2")
    return workspace


def compute_labels(workspace, name=None):
    return workspace.create_evaluation().get_result(name).labels


def test_workspace_imports_no_gui_toolkit():
    code = """import sys, napari_classicseg.workspace.workspace
print({"napari", "qtpy"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_change_reruns_only_its_step_and_those_that_depend_on_it():
    workspace = make_seeded_workspace()
    initial_results = {
        name: workspace.create_evaluation().get_result(name) for name in workspace.state.names
    }
    assert compute_labels(workspace).max() == 3
    workspace.select_step("auto threshold")
    workspace.change_step(MethodCall("threshold", {"level": 1000}))
    evaluation = workspace.create_evaluation()
    reused_names = [
        name
        for name in workspace.state.names
        if evaluation.get_result(name) is initial_results[name]
    ]
    assert reused_names == ["auto threshold 2"]
    assert not compute_labels(workspace, "watershed").any()
    workspace.undo()
    assert (compute_labels(workspace, "watershed") == initial_results["watershed"].labels).all()


def test_renaming_reruns_nothing_and_keeps_the_links():
    workspace = make_seeded_workspace()
    workspace.set_ratio("share", ("split objects/area", "watershed/area"))
    result = workspace.create_evaluation().get_result()
    workspace.rename_step("split objects", "cores")
    assert workspace.create_evaluation().get_result() is result
    assert workspace.create_evaluation().to_recipe().steps[-1].inputs["scribbles"] == "cores"
    assert compute_tables(workspace.create_evaluation())["watershed"]["share"] == pytest.approx(
        0.1, abs=0.02
    )
    with pytest.raises(cs.InputError, match="Two steps"):
        workspace.rename_step("cores", "Watershed")


def test_inserting_and_removing_a_step_relinks_later_steps():
    workspace = make_seeded_workspace()
    workspace.select_step("split objects")
    workspace.add_step("clean_labels")
    workspace.change_step(MethodCall("clean_labels", {"keep_largest": 1}))
    assert len(np.unique(compute_labels(workspace, "watershed"))) == 2
    workspace.remove_step("clean labels")
    assert compute_labels(workspace, "watershed").max() == 3


def test_annotations_apply_only_to_their_image():
    workspace = Workspace()
    first_source = make_source(DISC)
    workspace.set_source(first_source)
    workspace.add_step("grow_region")
    workspace.set_annotation("points", {1: [(24, 32)]})
    assert (compute_labels(workspace) == DISC_MASK).all()
    assert workspace.create_evaluation().to_recipe().bound == ["points"]
    workspace.set_source(make_source(DISC[::-1], "b"))
    assert "Click" in workspace.create_evaluation().get_hint()
    workspace.set_source(first_source)
    assert (compute_labels(workspace) == DISC_MASK).all()


def test_a_classifier_learns_from_images_of_any_size():
    def make_scribbles(shape, windows_by_label):
        scribbles = np.zeros(shape, np.uint8)
        for label, window in windows_by_label.items():
            scribbles[window] = label
        return scribbles

    workspace = Workspace()
    workspace.set_source(make_source(DISC))
    workspace.add_step("classify_pixels")
    workspace.set_annotation(
        "scribbles", make_scribbles(DISC.shape, {1: np.s_[24, 25:40], 2: np.s_[5, 5:60]})
    )
    compute_labels(workspace)
    wide_image = np.hstack([DISC, make_noisy_image(DISC_MASK, (60, 110))])
    workspace.set_source(make_source(wide_image, "b"))
    assert (compute_labels(workspace)[:, :64] == 2 - DISC_MASK).mean() > 0.9
    workspace.set_annotation(
        "scribbles", make_scribbles(wide_image.shape, {3: np.s_[20:28, 92:100]})
    )
    assert compute_labels(workspace)[24, [32, 60, 96]].tolist() == [1, 2, 3]
    assert workspace.create_evaluation().to_recipe().bound == []


def test_edits_are_replayed_after_an_upstream_change():
    workspace = make_seeded_workspace()
    workspace.add_edit(Edit("delete", (CENTERS[2],)), "watershed")
    workspace.add_edit(Edit("merge", tuple(CENTERS[:2])), "watershed")
    for _ in range(2):
        assert compute_labels(workspace)[*np.transpose(CENTERS)].tolist() == [1, 1, 0]
        workspace.select_step("auto threshold")
        workspace.change_step(MethodCall("auto_threshold", {"blur": 1.0}))
        workspace.select_step("watershed")
    assert (
        "Hand edits"
        in workspace.create_evaluation().describe_omissions(
            workspace.create_evaluation().to_recipe()
        )[0]
    )


def test_lengths_follow_the_images_unit():
    workspace = Workspace()
    workspace.set_source(make_source(DISC, affine=create_scale_affine((0.5, 0.5)), unit="µm"))
    workspace.add_step("auto_threshold")
    workspace.change_step(MethodCall("auto_threshold", {"blur": 1.0}))
    workspace.set_source(make_source(DISC, "b", affine=create_scale_affine((500, 500)), unit="nm"))
    assert workspace.step.settings["blur"] == 1000
    workspace.set_source(make_source(DISC, "c"))
    with pytest.raises(cs.InputError, match="`blur` is in µm"):
        workspace.create_evaluation()


def test_viewing_a_calibrated_image_preserves_lengths_in_pixels():
    workspace = Workspace()
    uncalibrated_source = make_source(DISC)
    workspace.set_source(uncalibrated_source)
    workspace.add_step("auto_threshold")
    workspace.change_step(MethodCall("auto_threshold", {"blur": 5.0}))
    workspace.set_source(make_source(DISC, "b", affine=create_scale_affine((0.2, 0.2)), unit="µm"))
    assert workspace.step.settings["blur"] == 1
    workspace.set_source(uncalibrated_source)
    assert workspace.create_evaluation().to_recipe().steps[0].settings["blur"] == 5


def test_initial_threshold_is_shared_by_all_frames():
    workspace = Workspace()
    scan = Scan(np.array([DISC, DISC + 50.0]), "tyx")
    workspace.set_source(ActiveImage(scan))
    workspace.add_step("threshold")
    evaluation = workspace.create_evaluation(1)
    assert (
        evaluation.run_all_frames("threshold")[0].labels == evaluation.to_recipe().run(scan).labels
    ).all()


def test_a_mask_on_one_image_is_needed_on_all():
    workspace = Workspace()
    workspace.set_source(make_source(DISC))
    workspace.add_step("auto_threshold")
    workspace.set_annotation("mask", DISC_MASK)
    workspace.add_step("canny")
    workspace.set_annotation("mask", ~DISC_MASK)
    with pytest.raises(cs.InputError, match="different layers"):
        workspace.create_evaluation().to_recipe()
    workspace.set_source(make_source(DISC, "b"))
    assert workspace.create_evaluation().to_recipe().bound == ["mask"]


def test_delete_in_a_mask_removes_one_component():
    workspace = Workspace()
    workspace.set_source(make_source(np.hstack([DISC, DISC])))
    workspace.add_step("auto_threshold")
    workspace.add_edit(Edit("delete", ((24, 32),)), workspace.selected_name)
    assert (compute_labels(workspace) == np.hstack([DISC_MASK * 0, DISC_MASK])).all()


def test_unreferenced_steps_of_a_loaded_recipe_are_retained():
    workspace = Workspace()
    workspace.set_source(make_source())
    workspace.load_recipe(cs.Recipe([("auto_threshold", {"channel": 1}), ("split_objects", {})]))
    workspace.connect_input("labels", None)
    assert [step.channel for step in workspace.state.steps] == [1, None]


def test_trained_network_is_stored_and_can_resume_training():
    workspace = Workspace()
    workspace.set_source(make_source(np.tile(DISC, (2, 2))))
    workspace.add_step("nuclei")
    workspace.add_step("learn_objects")
    workspace.connect_input("examples", "nuclei")
    workspace.change_step(MethodCall("learn_objects", {"iterations": 2}))
    workspace.saved_state = workspace.state
    assert not workspace.create_evaluation().can_preview()
    trained = workspace.create_evaluation().get_result()
    workspace.store_slow_fits()
    assert workspace.has_unsaved_changes
    assert workspace.create_evaluation().get_result() is trained
    assert workspace.create_evaluation().to_recipe().steps[1].inputs == {}
    workspace.resume_training()
    assert not workspace.create_evaluation().can_preview()
    assert workspace.create_evaluation().get_result() is not trained
    workspace.store_slow_fits()
    workspace.set_source(make_source(np.tile(DISC, (3, 1)), "b"))
    assert workspace.create_evaluation().can_preview()


def test_classifier_is_retrained_after_a_channel_change():
    scribbles = np.zeros(DISC.shape, np.uint8)
    scribbles[24, 25:40] = 1
    scribbles[5, 5:60] = 2
    workspace = Workspace()
    first_source = make_source(np.array([DISC, 255 - DISC]))
    workspace.set_source(first_source)
    workspace.add_step("classify_pixels", channel=0)
    workspace.set_annotation("scribbles", scribbles)
    compute_labels(workspace)
    workspace.set_source(make_source(name="b"))
    workspace.set_source(first_source)
    workspace.update_step_fields(channel=1)
    assert (compute_labels(workspace) == 2 - DISC_MASK).mean() > 0.9


ACTIONS = {
    "blur": lambda workspace: (
        "blur" in workspace.step.method_spec.settings
        and workspace.change_step(MethodCall(workspace.step.method, {"blur": 1.0}))
    ),
    "clean": lambda workspace: workspace.add_step("clean_labels"),
    "drop": lambda workspace: (
        workspace.step.method == "clean_labels" and workspace.remove_step(workspace.selected_name)
    ),
    "first": lambda workspace: workspace.select_step(workspace.state.names[0]),
    "last": lambda workspace: workspace.select_step(workspace.state.names[-1]),
    "rename": lambda workspace: workspace.rename_step(
        workspace.selected_name, workspace.state.generate_step_name("x")
    ),
    "undo": lambda workspace: workspace.undo(),
    "redo": lambda workspace: workspace.redo(),
}


@given(st.lists(st.sampled_from(list(ACTIONS)), max_size=12))
def test_exported_recipe_reproduces_the_workspace_results(actions):
    workspace = make_seeded_workspace()
    workspace.undo_stack.clear()
    for action in actions:
        ACTIONS[action](workspace)
        compute_labels(workspace)
    result = cs.Recipe.from_dict(workspace.create_evaluation().to_recipe().to_dict()).run(
        workspace.source.scan
    )
    for name in workspace.state.names:
        assert (result.steps[name].labels == compute_labels(workspace, name)).all()


def make_annotated_workspace():
    """Return the workspace that `FORMAT_1_PATH` stores: with an edit, a mask and a point."""
    workspace = make_seeded_workspace()
    workspace.add_edit(Edit("delete", (CENTERS[2],)), "watershed")
    workspace.select_step("auto threshold 2")
    workspace.set_annotation("mask", np.indices((60, 90))[0] > 15)
    workspace.add_step("grow_region", channel=0)
    workspace.set_annotation("points", {2: [list(CENTERS[1])]})
    workspace.change_step(MethodCall("grow_region", {"tolerance": 40.0}))
    return workspace


@pytest.mark.parametrize("uses_stored_file", [False, True], ids=["new", "format 1"])
def test_session_loads_without_loss(tmp_path, uses_stored_file):
    workspace = make_annotated_workspace()
    path = FORMAT_1_PATH if uses_stored_file else tmp_path / "w.classicseg"
    if not uses_stored_file:
        image = StoredImage(workspace.annotation_key, (60, 90), (str(tmp_path / "a.tif"),))
        save_session(Session(workspace.state, workspace.selected_name, (image,)), path)
    session = load_session(path)
    restored = Workspace()
    restored.set_source(make_source())
    restored.replace_state(session.state, session.selected_name)
    assert restored.selected_name == "grow region"
    assert session.images[0].paths == (str(path.parent / "a.tif"),)
    for name in workspace.state.names:
        assert (compute_labels(restored, name) == compute_labels(workspace, name)).all()


def test_truncated_or_pickled_session_is_rejected(tmp_path):
    (tmp_path / "truncated").write_bytes(FORMAT_1_PATH.read_bytes()[:300])
    np.savez(tmp_path / "pickled.npz", work=np.array([{}]))
    for name in ("truncated", "pickled.npz"):
        with pytest.raises(cs.InputError, match="no saved work"):
            load_session(tmp_path / name)
