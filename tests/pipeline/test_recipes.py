"""Recipes round-trip through files and code, freeze their fits, and run on series."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.phantoms import DISC, DISC_MASK, get_required_settings, make_ball, make_noisy_image

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD, find_method
from napari_classicseg.pipeline.recipe.python_export import generate_python_code

FORMAT_1_PATH = Path(__file__).parents[1] / "data/recipe_format_1.json"
SERIES = np.array([DISC, DISC + 100.0, np.roll(DISC, 5, 1)])
SCRIBBLES = np.pad(make_ball((44, 60), (22, 30), 6).astype(np.uint8), 2, constant_values=2)


@pytest.mark.parametrize("name", FAMILY_BY_METHOD)
def test_saved_recipe_and_exported_code_reproduce_the_direct_call(name, tmp_path):
    method = find_method(name)
    scan = Scan(DISC, "yx", create_scale_affine((2, 1)), "µm")
    settings = get_required_settings(method)
    if method.over_frames:
        scan = Scan(SERIES, "tyx", create_scale_affine((2, 1)), "µm")
        settings = {"labels": np.array([DISC_MASK] * 3)}
    expected = method(scan.data, spacing=(2, 1), **settings).labels
    cs.Recipe([(name, settings)]).save(tmp_path / "r.json")
    (step,) = json.loads((tmp_path / "r.json").read_bytes())["steps"]
    assert step["settings"].keys() == method.settings.keys()
    recipe = cs.Recipe.load(tmp_path / "r.json")
    assert (recipe.run(scan).labels == expected).all()
    variables = {"image": scan.data}
    exec(generate_python_code(recipe, scan), variables)
    assert (variables["labels"] == expected).all()


def test_format_1_recipe_loads_without_loss():
    stored = json.loads(FORMAT_1_PATH.read_bytes())
    recipe = cs.Recipe.load(FORMAT_1_PATH)
    written = recipe.to_dict()
    assert {**written, "steps": None} == {**stored, "steps": None, "format": 3}
    for stored_step, written_step in zip(stored["steps"], written["steps"], strict=True):
        assert stored_step["settings"].items() <= written_step["settings"].items()
    labels = recipe.run(np.array([DISC * 0, DISC]), spacing=500, unit="nm", channel_axis=0).labels
    assert (labels == DISC_MASK).mean() > 0.99


def test_labels_input_defaults_to_the_previous_step():
    steps = [("auto_threshold", {}), ("split_objects", {}), ("clean_labels", {"min_size": 20})]
    image = np.hstack([DISC, DISC])
    image[0, 0] = 160
    assert len(np.unique(cs.Recipe(steps).run(image).labels)) == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_recipe_loads_with_byte_order_mark_and_crlf(tmp_path, encoding):
    path = tmp_path / "r.json"
    path.write_text(FORMAT_1_PATH.read_text("utf-8"), encoding, newline="\r\n")
    assert cs.Recipe.load(path) == cs.Recipe.load(FORMAT_1_PATH)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 7, "steps": []}', "format 7"),
        ('{"format": 1, "steps": [], "stpes": 1}', '"stpes"'),
        ('{"format": 1, "steps": [{"method": "otsu"}]}', "no method 'otsu'"),
        ('{"format": 1, "steps": [{"method": "canny", "settings": {"sigam": 1}}]}', "`sigam`"),
        ('{"format": 1, "steps": [{"method": "canny", "settings": {"sigma": "1"}}]}', "`sigma`"),
        ('{"format": 1, "format": 1}', "twice"),
        ("\x80\x04K\x01.", "JSON"),
        ("[]", "not a recipe"),
    ],
)
def test_invalid_recipe_raises_an_error_naming_the_cause(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text, "latin-1")
    with pytest.raises(cs.InputError, match=message):
        cs.Recipe.load(tmp_path / "r.json")


@pytest.mark.parametrize(
    "step",
    [
        ("auto_threshold", {}),
        ("kmeans", {"classes": 2}),
        ("gaussian_mixture", {"classes": 2, "derivatives": 0.1}),
        ("classify_pixels", {"scribbles": SCRIBBLES}),
    ],
    ids=lambda step: step[0],
)
def test_frozen_recipe_applies_the_same_fit_to_every_image(step, tmp_path):
    recipe = cs.Recipe([step])
    recipe.freeze(DISC).save(tmp_path / "r.json")
    frozen = cs.Recipe.load(tmp_path / "r.json")
    expected = recipe.run(DISC).labels
    assert (frozen.run(DISC).labels == expected).all()
    assert (recipe.run(DISC + 100.0).labels == expected).all()
    assert (frozen.run(DISC + 100.0).labels == expected[24, 32]).mean() > 0.9
    assert frozen.run(DISC[:20, :20]).labels.shape == (20, 20)


def test_frames_are_fitted_separately_unless_the_fit_is_shared():
    steps = [("auto_threshold", {}), ("split_objects", {})]
    labels = cs.Recipe(steps).run(np.moveaxis(SERIES, 0, 2), time_axis=2).labels
    assert (np.moveaxis(labels, 2, 0) == [DISC_MASK, DISC_MASK, np.roll(DISC_MASK, 5, 1)]).all()
    shared_result = cs.Recipe(steps[:1], shared_fit=True).run(SERIES, time_axis=0)
    assert (shared_result.labels == (shared_result.thresholds[0] <= SERIES)).all()
    assert shared_result.labels[1].all()


def test_seeds_apply_to_their_frame_unless_the_fit_is_shared():
    result = cs.Recipe([("grow_region", {"points": [(1, 24, 32)]})]).run(SERIES, time_axis=0)
    assert (result.labels == [DISC_MASK * 0, DISC_MASK, DISC_MASK * 0]).all()
    scribbles = np.array([SCRIBBLES, SCRIBBLES * 0])
    recipe = cs.Recipe([("classify_pixels", {"scribbles": scribbles})], shared_fit=True)
    assert (
        recipe.run(SERIES[::2], time_axis=0).labels[1] == 2 - np.roll(DISC_MASK, 5, 1)
    ).mean() > 0.9


def test_lengths_convert_between_units():
    recipe = cs.Recipe([("auto_threshold", {"blur": 1.0})], unit="µm")
    image = make_noisy_image(DISC_MASK, deviation=40)
    expected = cs.auto_threshold(image, blur=2).labels
    assert (recipe.run(image, spacing=500, unit="nm").labels == expected).all()
    with pytest.raises(cs.InputError, match="`blur` is in µm"):
        recipe.run(image)


@pytest.mark.parametrize(
    "step", [("auto_threshold", {}), ("gaussian_mixture", {}), ("kmeans", {"position": 1})]
)
def test_shared_fit_of_identical_frames_equals_the_single_frame_fit(step):
    frame = np.pad(
        make_noisy_image(DISC_MASK + make_ball(DISC_MASK.shape, (24, 32), 20) * 1, (100, 130, 190)),
        20,
    )
    shared_result = cs.Recipe([step], shared_fit=True).run([frame, frame], time_axis=0).labels
    assert (shared_result == cs.Recipe([step]).run(frame).labels).mean() > 0.999


def test_frozen_threshold_still_excludes_padding():
    frozen = cs.Recipe([("auto_threshold", {"objects": "dark"})]).freeze(DISC)
    assert (frozen.run(np.pad(DISC, 20)).labels == np.pad(~DISC_MASK, 20)).all()


@pytest.mark.parametrize("points", [[(5, 24, 32)], [(-1, 24, 32)], [(0, 24, 32), (1, 2)]])
def test_seed_outside_all_frames_is_rejected(points):
    with pytest.raises(cs.InputError, match="seed"):
        cs.Recipe([("grow_region", {})]).run(SERIES, time_axis=0, points=points)
