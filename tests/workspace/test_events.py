"""The signals of a workspace."""

import pytest
from helpers.phantoms import DISC

from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.core.scan import Scan
from napari_classicseg.workspace.active_image import ActiveImage
from napari_classicseg.workspace.workspace import Workspace


@pytest.fixture
def workspace():
    workspace = Workspace()
    workspace.set_source(ActiveImage(Scan(DISC, "yx"), "a"))
    workspace.add_step("auto_threshold")
    workspace.add_step("split_objects")
    return workspace


def record_signals(workspace):
    emissions = []
    workspace.events.all.connect(lambda info: emissions.append((info.signal.name, *info.args)))
    return emissions


def test_setting_emits_only_state_changed(workspace):
    emissions = record_signals(workspace)
    previous_state = workspace.state
    workspace.change_step(MethodCall("split_objects", {"touching": False}))
    assert emissions == [("state_changed", previous_state, workspace.state)]


def test_selection_is_emitted_only_if_it_differs(workspace):
    emissions = record_signals(workspace)
    workspace.select_step("auto threshold")
    workspace.select_step("auto threshold")
    assert emissions == [("selection_changed", "auto threshold")]


def test_new_image_emits_only_image_changed(workspace):
    emissions = record_signals(workspace)
    image = ActiveImage(Scan(DISC, "yx"), "b")
    workspace.set_source(image)
    assert emissions == [("image_changed", image)]


def test_undoing_an_insertion_emits_the_state_before_the_selection(workspace):
    emissions = record_signals(workspace)
    previous_state = workspace.state
    workspace.undo()
    assert emissions == [
        ("state_changed", previous_state, workspace.state),
        ("selection_changed", "auto threshold"),
    ]
