"""A workspace and its exported recipe give the same labels after any sequence of changes."""

import json
import random

import numpy as np
import pytest
from helpers.phantoms import make_ball, make_noisy_image

import napari_classicseg as cs
from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.workspace.active_image import ActiveImage
from napari_classicseg.workspace.workspace import Workspace

SHAPE = (40, 60)
CENTERS = [(12, 14), (22, 26), (26, 48)]
MASK = np.indices(SHAPE)[1] < 42
METHODS = ("auto_threshold", "grow_region", "split_objects", "clean_labels", "combine_labels")
CHANGE_COUNT = 20


def make_scan(frame_count):
    """Return small and large discs on two channels, shifted by one pixel in each frame."""
    masks = [sum(make_ball(SHAPE, center, radius) for center in CENTERS) > 0 for radius in (4, 8)]
    frames = [
        [make_noisy_image(np.roll(mask, index, axis=0), seed=index) for mask in masks]
        for index in range(frame_count)
    ]
    data, axes = (frames, "tcyx") if frame_count > 1 else (frames[0], "cyx")
    return Scan(np.array(data), axes, create_scale_affine((0.5, 0.5)), "µm")


def add_step(workspace, rng):
    """Insert a named or unnamed step, with the inputs that it requires."""
    method = rng.choice(METHODS)
    previous_name = workspace.selected_name
    workspace.add_step(method, channel=rng.randrange(2), is_named=rng.random() < 0.5)
    if method == "grow_region":
        workspace.set_annotation("points", {1: [list(rng.choice(CENTERS))]})
    elif method == "combine_labels":
        workspace.connect_input("other", previous_name)


def remove_step(workspace, rng):
    if workspace.step.inputs.get("labels"):  # Later steps are relinked to that input.
        workspace.remove_step(workspace.selected_name)


def change_setting(workspace, rng):
    method = workspace.step.method
    key = {"auto_threshold": "blur", "clean_labels": "min_size"}.get(method)
    if key:
        workspace.change_step(MethodCall(method, {key: rng.choice([0.5, 1.0, 20.0])}))


def change_mask(workspace, rng):
    """Restrict a threshold to the labels of an earlier step, or to `MASK`."""
    if workspace.step.method != "auto_threshold":
        return
    earlier_names = workspace.state.names[: workspace.state.names.index(workspace.selected_name)]
    if earlier_names and rng.random() < 0.5:
        workspace.connect_input("mask", rng.choice(earlier_names))
    else:
        workspace.set_annotation("mask", MASK)


def change_channel(workspace, rng):
    workspace.update_step_fields(channel=rng.randrange(2))


def merge_classes(workspace, rng):
    workspace.update_step_fields(relabel={2: rng.randrange(2)})


def rename_step(workspace, rng):
    workspace.rename_step(workspace.selected_name, workspace.state.generate_step_name("renamed"))


def toggle_shared_fit(workspace, rng):
    workspace.set_shared_fit(not workspace.state.shared_fit)


CHANGES = (
    add_step,
    add_step,
    remove_step,
    change_setting,
    change_mask,
    change_channel,
    merge_classes,
    rename_step,
    toggle_shared_fit,
)


def compute_all_labels(workspace):
    results = workspace.create_evaluation().run_all_frames(*workspace.state.names)
    return [result.labels for result in results]


@pytest.mark.parametrize("seed", range(12))
def test_workspace_recipe_and_reloaded_workspace_give_the_same_labels(seed):
    rng = random.Random(seed)
    scan = make_scan(frame_count=1 + seed % 2)
    workspace = Workspace()
    workspace.set_source(ActiveImage(scan, "a"))
    workspace.add_step("auto_threshold", channel=0, is_named=False)
    for _ in range(CHANGE_COUNT):
        workspace.select_step(rng.choice(workspace.state.names))
        rng.choice(CHANGES)(workspace, rng)
        compute_all_labels(workspace)  # Fills the cache, so that a stale result would be detected.
    expected_labels = compute_all_labels(workspace)
    evaluation = workspace.create_evaluation()

    for name, expected in zip(workspace.state.names, expected_labels, strict=True):
        recipe = evaluation.to_recipe(name)
        mask = MASK if recipe.required_inputs else None
        assert np.array_equal(recipe.run(scan, mask=mask).labels, expected), name

    recipe = cs.Recipe.from_dict(json.loads(json.dumps(evaluation.to_recipe().to_dict())))
    reloaded = Workspace()
    reloaded.set_source(ActiveImage(scan, "a"))
    reloaded.load_recipe(recipe)
    for step in reloaded.state.steps:
        if "mask" in step.given:
            reloaded.set_annotation("mask", MASK, name=step.name)
    assert np.array_equal(compute_all_labels(reloaded), expected_labels)
