"""Which nodes a workspace reuses after each kind of change. A reused node does not run again."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from helpers.phantoms import DISC, DISC_MASK

from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.core.scan import Scan
from napari_classicseg.pipeline.cache_keys import compute_step_key
from napari_classicseg.pipeline.nodes import StepNode
from napari_classicseg.pipeline.step import RecipeStep
from napari_classicseg.workspace.active_image import ActiveImage
from napari_classicseg.workspace.edits import Edit
from napari_classicseg.workspace.workspace import Workspace

ALL_NAMES = ["auto threshold", "split objects", "auto threshold 2", "watershed"]
SELECTED_AND_DESCENDANTS = ["split objects", "watershed"]
DELETION = Edit("delete", ((24, 32),))


def make_source(name="a"):
    return ActiveImage(Scan(np.array([DISC, DISC]), "cyx"), name)


@pytest.fixture
def workspace():
    """A watershed whose seeds come from the selected step, and its mask from another branch."""
    workspace = Workspace()
    workspace.set_source(make_source())
    workspace.add_step("auto_threshold", channel=0)
    workspace.add_step("split_objects")
    workspace.change_step(MethodCall("split_objects", {"touching": False}))
    workspace.add_step("auto_threshold", channel=1)
    workspace.add_step("watershed", channel=1)
    workspace.connect_input("scribbles", "split objects")
    workspace.connect_input("mask", "auto threshold 2")
    workspace.select_step("split objects")
    return workspace


def set_touching(workspace, touching):
    workspace.change_step(MethodCall("split_objects", {"touching": touching}))


def set_calibration(workspace):
    step = replace(workspace.step, calibration={"2-D, gray": {"touching": True}})
    workspace.replace_state(workspace.state.with_step(step))


#: For each change, the steps whose method must run again.
CHANGES = {
    "selection": (lambda workspace: workspace.select_step("watershed"), []),
    "name": (lambda workspace: workspace.rename_step("split objects", "cores"), []),
    "ratio": (lambda workspace: workspace.set_ratio("a", ("watershed/area",) * 2), []),
    "equal setting": (lambda workspace: set_touching(workspace, False), []),
    "reverted setting": (lambda workspace: (set_touching(workspace, True), workspace.undo()), []),
    "equal link": (lambda workspace: workspace.connect_input("labels", "auto threshold"), []),
    "unused annotation": (lambda workspace: workspace.set_annotation("box", [[0, 0], [5, 5]]), []),
    "removed step": (lambda workspace: workspace.remove_step("watershed"), []),
    "setting": (lambda workspace: set_touching(workspace, True), SELECTED_AND_DESCENDANTS),
    "calibration": (set_calibration, SELECTED_AND_DESCENDANTS),
    "method": (
        lambda workspace: workspace.change_step(MethodCall("clean_labels", {})),
        SELECTED_AND_DESCENDANTS,
    ),
    "channel": (
        lambda workspace: workspace.update_step_fields(channel=1),
        SELECTED_AND_DESCENDANTS,
    ),
    "link": (
        lambda workspace: workspace.connect_input("mask", "auto threshold"),
        SELECTED_AND_DESCENDANTS,
    ),
    "mask": (
        lambda workspace: workspace.set_annotation("mask", DISC_MASK),
        SELECTED_AND_DESCENDANTS,
    ),
    "merged classes": (
        lambda workspace: workspace.update_step_fields(relabel={2: 1}),
        ["watershed"],
    ),
    "edit": (lambda workspace: workspace.add_edit(DELETION, "split objects"), ["watershed"]),
    "inserted step": (
        lambda workspace: workspace.add_step("clean_labels"),
        ["clean labels", "watershed"],
    ),
    "shared fit": (lambda workspace: workspace.set_shared_fit(True), ALL_NAMES),
    "image": (lambda workspace: workspace.set_source(make_source("b")), ALL_NAMES),
}


@pytest.mark.parametrize(("apply_change", "expected_names"), CHANGES.values(), ids=CHANGES)
def test_change_rebuilds_only_the_affected_nodes(workspace, apply_change, expected_names):
    initial_nodes = set(workspace.create_evaluation().nodes.values())
    apply_change(workspace)
    nodes = workspace.create_evaluation().nodes
    rebuilt_names = [name for name, node in nodes.items() if node.uncorrected not in initial_nodes]
    assert rebuilt_names == expected_names


def test_new_edit_extends_the_nodes_of_the_earlier_edits(workspace):
    workspace.update_step_fields(classes={1: "Cell"})
    workspace.add_edit(DELETION, "split objects")
    initial_node = workspace.create_evaluation().nodes["split objects"]
    workspace.add_edit(DELETION, "split objects")
    assert workspace.create_evaluation().nodes["split objects"].base is initial_node
    workspace.undo()
    assert workspace.create_evaluation().nodes["split objects"] is initial_node


def test_replaced_node_is_released(workspace):
    node_reference = weakref.ref(workspace.create_evaluation().nodes["split objects"])
    set_touching(workspace, True)
    workspace.create_evaluation()
    gc.collect()
    assert node_reference() is None


def compute_key(method, **settings):
    return compute_step_key(StepNode(RecipeStep(method, settings)))


def test_arrays_and_fits_are_compared_by_identity():
    for key, value in {"scribbles": DISC_MASK, "fit": {"centers": [1, 2]}}.items():
        expected = compute_key("classify_pixels", **{key: value})
        assert compute_key("classify_pixels", **{key: value}) == expected
        assert compute_key("classify_pixels", **{key: value.copy()}) != expected


def test_points_are_compared_by_value_and_order():
    expected = compute_key("grow_region", points={1: [[3, 4]], 2: [[5, 6]]})
    assert compute_key("grow_region", points={1: [(3, 4)], 2: [(5, 6)]}) == expected
    assert compute_key("grow_region", points={1: [[3, 4]], 2: [[5, 7]]}) != expected
    assert compute_key("grow_region", points={2: [[5, 6]], 1: [[3, 4]]}) != expected
