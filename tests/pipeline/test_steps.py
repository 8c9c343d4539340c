"""Recipes whose steps take inputs from other steps."""

import json
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from helpers.phantoms import DISC, DISC_MASK, get_required_settings, make_ball, make_noisy_image

import napari_classicseg as cs
from napari_classicseg.core.method_call import ModelWeights
from napari_classicseg.core.scan import Scan
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD, find_method
from napari_classicseg.pipeline import frames
from napari_classicseg.pipeline.executor import FrameExecutor

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SEEDED_WATERSHED_STEPS = [
    {"name": "cores", "method": "auto_threshold", "channel": 0},
    {"name": "seeds", "method": "split_objects", "settings": {"touching": False}},
    {"name": "area", "method": "auto_threshold", "channel": 1},
    {"method": "watershed", "channel": 1, "inputs": {"scribbles": "seeds", "mask": "area"}},
]


def make_cell_image(*centers):
    cores, bodies = (
        sum(make_ball((60, 90), center, radius) for center in centers) > 0 for radius in (4, 13)
    )
    return np.array([make_noisy_image(cores), make_noisy_image(bodies, seed=1)])


def test_format_1_classifier_reproduces_its_stored_labels():
    recipe = cs.Recipe.load(DATA_DIRECTORY / "recipe_format_1_classifier.json")
    expected = np.genfromtxt(DATA_DIRECTORY / "recipe_format_1_classifier_labels.txt", delimiter=1)
    image = np.array([DISC * 0, np.roll(DISC, 25, 1)[::-1]])
    assert expected.max() == 2
    for loaded_recipe in (recipe, cs.Recipe.from_dict(recipe.to_dict())):
        assert (loaded_recipe.run(image, channel_axis=0).labels == expected).all()


def test_format_2_recipe_loads_without_loss():
    recipe = cs.Recipe.load(DATA_DIRECTORY / "recipe_format_2.json")
    stored = json.loads((DATA_DIRECTORY / "recipe_format_2.json").read_bytes())
    written = recipe.to_dict()
    assert written | {"steps": None} == stored | {"steps": None, "format": 3}
    for stored_step, written_step in zip(stored["steps"], written["steps"], strict=True):
        assert stored_step.pop("settings").items() <= written_step.pop("settings").items()
        assert stored_step == written_step
    left_mask = np.indices(DISC.shape)[1] < 32
    result = recipe.run([DISC * 0, DISC], mask=left_mask, spacing=0.5, channel_axis=0)
    assert (result.steps["classes"].labels == 2 * DISC_MASK).all()
    assert result.steps["classes"].names[2] == "Cells"
    assert (result.steps["objects"].labels == DISC_MASK).all()
    assert (result.labels == DISC_MASK & left_mask).all()
    with pytest.raises(cs.InputError, match="`mask` that none of its steps makes"):
        recipe.run([DISC, DISC], spacing=0.5, channel_axis=0)


@pytest.mark.parametrize("centers", [[(20, 20), (30, 42)], [(40, 70), (15, 15), (40, 30)]])
def test_each_image_is_seeded_by_its_own_objects(centers):
    image = make_cell_image(*centers)
    result = cs.Recipe(SEEDED_WATERSHED_STEPS).run(image, channel_axis=0)
    seeds = cs.split_objects(None, labels=cs.auto_threshold(image[0]).labels, touching=False).labels
    expected = cs.watershed(image[1], scribbles=seeds, mask=cs.auto_threshold(image[1]).labels)
    assert (result.labels == expected.labels).all()
    assert result.labels.max() == len(centers)
    assert list(result.steps) == ["cores", "seeds", "area"]


@pytest.mark.parametrize("blank_channel", [0, 1])
def test_empty_linked_seeds_or_mask_give_empty_labels(blank_channel):
    image = make_cell_image((20, 20))
    image[blank_channel] = 7
    assert not cs.Recipe(SEEDED_WATERSHED_STEPS).run(image, channel_axis=0).labels.any()


def test_channels_are_found_by_name():
    scan = Scan(np.array([DISC * 0, DISC]), "cyx", channel_names=("GFP", "DAPI"))
    step = {"method": "auto_threshold", "channel": "DAPI"}
    assert (cs.Recipe([step]).run(scan).labels == DISC_MASK).all()
    with pytest.raises(cs.InputError, match="Cy5"):
        cs.Recipe([step | {"channel": "Cy5"}]).run(scan)


def test_methods_and_measure_accept_a_single_frame_scan():
    scan = Scan(
        np.array([DISC * 0, DISC]), "cyx", np.diag([2, 2, 1.0]), "µm", channel_names=("a", "b")
    )
    result = cs.auto_threshold(scan, channel="b")
    (row,) = cs.measure(result, scan).to_dict("records")
    assert (row["area (µm²)"], row["mean intensity (b)"]) == (
        4 * DISC_MASK.sum(),
        pytest.approx(DISC[DISC_MASK].mean()),
    )
    with pytest.raises(cs.InputError, match="series"):
        cs.auto_threshold(Scan(scan.data, "tyx"))


def test_freezing_leaves_lengths_in_the_recipes_unit():
    recipe = cs.Recipe([("auto_threshold", {"blur": 1.0})], unit="µm")
    frozen = recipe.freeze(DISC, spacing=500, unit="nm")
    assert (frozen.unit, frozen.steps[0].settings["blur"]) == ("µm", 1)


def test_a_shared_classifier_may_have_a_class_in_each_frame():
    scribbles = np.zeros((3, *DISC.shape), np.uint8)
    scribbles[0, 24, 25:40] = 1
    scribbles[2, 5, 5:60] = 2
    recipe = cs.Recipe([("classify_pixels", {"scribbles": scribbles})], shared_fit=True)
    assert (recipe.run([DISC] * 3, time_axis=0).labels == 2 - DISC_MASK).mean() > 0.9


def test_given_mask_is_passed_to_a_series_method():
    movie = np.array([np.hstack([DISC, DISC])] * 2)
    left_mask = np.indices((48, 128))[1] < 64
    steps = [("auto_threshold", {}), {"method": "track_objects", "given": ["mask"]}]
    assert cs.Recipe(steps).run(movie, time_axis=0, mask=left_mask).labels.max() == 1


def test_freeze_applies_only_to_the_named_steps():
    image = make_cell_image((20, 20), (30, 60))
    frozen = cs.Recipe(SEEDED_WATERSHED_STEPS).freeze(image, channel_axis=0, only=["area"])
    assert [step.method for step in frozen.steps][::2] == ["auto_threshold", "threshold"]
    result = frozen.run(image + 100.0, channel_axis=0)
    assert result.steps["area"].labels.all()
    assert result.steps["seeds"].labels.max() == 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"inputs": {"mask": "later"}}, "no earlier step"),
        ({"inputs": {"labels": "first"}}, "no input `labels`"),
        ({"inputs": {"image": "first/nothing"}}, 'no map "nothing"'),
        ({"name": "FIRST"}, "Two steps"),
        ({"name": "../a"}, "cannot be called"),
        ({"name": "images"}, "cannot be called"),
        ({"channel": -1}, "`channel`"),
        ({"chanel": 1}, '"chanel"'),
    ],
)
def test_invalid_step_raises_an_error_naming_the_cause(step, message):
    steps = [{"name": "first", "method": "auto_threshold"}, {"method": "canny"} | step]
    with pytest.raises(cs.InputError, match=message):
        cs.Recipe(steps).run(DISC)


def test_bound_lists_the_image_specific_inputs():
    assert cs.Recipe(SEEDED_WATERSHED_STEPS).bound == []
    step = {"method": "grow_region", "settings": {"points": [(3, 3)]}, "given": ["image", "mask"]}
    assert cs.Recipe([step]).bound == ["mask", "other_image", "points"]


def test_weights_are_saved_in_an_adjacent_file(tmp_path):
    recipe = cs.Recipe([("kmeans", {"fit": {"net": ModelWeights(a=np.arange(3.0))}})])
    recipe.save(tmp_path / "r.json")
    (weights_path,) = tmp_path.glob("r.*.safetensors")
    assert cs.Recipe.load(tmp_path / "r.json").steps[0].settings["fit"]["net"]["a"][2] == 2
    weights_path.unlink()
    with pytest.raises(cs.InputError, match=weights_path.name):
        cs.Recipe.load(tmp_path / "r.json")


def test_compressed_lazy_series_equals_the_in_memory_series(monkeypatch):
    many_objects = np.kron(np.ones((20, 20)), np.pad(np.ones((2, 2)), 1))
    movie = np.array(
        [np.pad(np.ones((2, 2)), 39), many_objects, many_objects * 0, many_objects, many_objects]
    )
    recipe = cs.Recipe([("auto_threshold", {}), ("split_objects", {"touching": False})])
    eager_result = recipe.run(movie, time_axis=0)
    monkeypatch.setattr(frames, "MAX_IN_MEMORY_PIXELS", many_objects.size)
    lazy_result = recipe.run(da.from_array(movie, (1, -1, -1)), time_axis=0)
    assert isinstance(lazy_result.labels, da.Array)
    assert lazy_result.labels.max() == 400
    assert (lazy_result.labels == eager_result.labels).all()
    assert lazy_result.notices == eager_result.notices != []


def test_shared_fit_without_a_fitting_step_adds_a_notice():
    recipe = cs.Recipe([("watershed", {})], shared_fit=True)
    assert "No step has a fit" in recipe.run([DISC, DISC], time_axis=0).notices[-1]


@pytest.mark.parametrize(
    "name", [name for name in FAMILY_BY_METHOD if not find_method(name).over_frames]
)
def test_recipe_and_result_survive_pickling(name):
    recipe = cs.Recipe(
        [{"name": "a", "method": name, "settings": get_required_settings(find_method(name))}]
    )
    result = pickle.loads(pickle.dumps(recipe)).run(DISC)
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.steps["a"].labels == result.labels).all()
    assert (list(restored.maps), list(restored.charts)) == (list(result.maps), list(result.charts))
    assert np.array_equal(restored.probabilities, result.probabilities)


def test_a_graph_with_shared_dependencies_runs_each_step_once_per_frame(monkeypatch):
    """Each step uses the two before it, so there are over 10¹² paths through the graph."""
    steps = [{"name": "s0", "method": "auto_threshold"}, {"name": "s1", "method": "clean_labels"}]
    for index in range(2, 60):
        inputs = {"labels": f"s{index - 1}", "other": f"s{index - 2}"}
        steps.append({"name": f"s{index}", "method": "combine_labels", "inputs": inputs})
    executed_steps = []
    run_node = FrameExecutor._run_step

    def record_run(frame_executor, node):
        executed_steps.append(node.step.name)
        return run_node(frame_executor, node)

    monkeypatch.setattr(FrameExecutor, "_run_step", record_run)
    recipe = cs.Recipe(steps)
    recipe.run(np.array([DISC, DISC]), time_axis=0)
    assert executed_steps == recipe.names * 2
