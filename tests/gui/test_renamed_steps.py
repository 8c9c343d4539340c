"""The docks report steps that were renamed on load."""

import json

import pytest
from helpers.phantoms import DISC
from napari.utils.notifications import notification_manager

from napari_classicseg.pipeline.step import RecipeStep
from napari_classicseg.workspace.session_file import Session, save_session
from napari_classicseg.workspace.state import WorkspaceState


@pytest.mark.parametrize("stored_kind", ["recipe", "work"])
def test_a_renamed_step_is_shown_as_a_notification(driver, tmp_path, monkeypatch, stored_kind):
    notifications = []
    monkeypatch.setattr(notification_manager, "dispatch", notifications.append)
    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Workbench")
    step = {"name": "image", "method": "auto_threshold"}
    path = tmp_path / stored_kind
    if stored_kind == "recipe":
        path.write_text(json.dumps({"format": 2, "steps": [step]}))
        dock.export_controller.load_recipe(path)
    else:
        save_session(Session(WorkspaceState((RecipeStep(**step),)), "image", ()), path)
        dock.session_controller.open_session(path)
    driver.wait_until_idle(dock)
    assert dock.workspace.state.names == ["image 2"]
    (notification,) = notifications
    assert "'image' was renamed to 'image 2'" in notification.message
