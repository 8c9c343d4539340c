import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.phantoms import compute_dice, make_ball, make_noisy_image
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.progress import use_preview_callback
from napari_classicseg.core.validation import as_image
from napari_classicseg.methods.learning._unet.annotations import read_training_labels
from napari_classicseg.methods.learning._unet.network import UNet

DATA_DIRECTORY = Path(__file__).parents[2] / "data"


def make_test_image(seed, count=4, zoom=1):
    """Return an image of rods and touching pairs of discs with dark outlines, and its labels."""
    rng = np.random.default_rng(seed)
    shape = (32 * count * zoom,) * 2
    truth = np.zeros(shape, np.uint16)
    for grid_index in np.ndindex(count, count):
        center = np.multiply(grid_index, 32) + 16
        angle = rng.uniform(0, np.pi)
        direction = np.array([np.cos(angle), np.sin(angle)])
        is_rod = rng.random() < 0.3
        for offsets in [np.arange(-9, 10)] if is_rod else [[-6], [6]]:
            radius = zoom * (5 if is_rod else 7)
            discs = [
                make_ball(shape, zoom * (center + offset * direction), radius) for offset in offsets
            ]
            truth[np.any(discs, axis=0)] = truth.max() + 1
    boundaries = ndimage.maximum_filter(truth, 2 * zoom) != ndimage.minimum_filter(truth, 2 * zoom)
    return make_noisy_image(np.where(boundaries, 2, truth > 0), (100, 140, 70), 10, seed), truth


def compute_f1(result, truth):
    return cs.compare(result, truth).object_f1


def get_fit(result):
    return result.frozen.settings["fit"]


IMAGE, TRUTH = make_test_image(0)


@pytest.fixture(scope="module")
def previews():
    return []


@pytest.fixture(scope="module")
def trained_result(previews):
    with use_preview_callback(previews.append):
        return cs.learn_objects(IMAGE, examples=TRUTH, iterations=70)


def test_network_separates_touching_discs_and_rods(trained_result):
    image, truth = make_test_image(1)
    result = cs.learn_objects(image * 30 + 500, fit=get_fit(trained_result))
    assert compute_f1(result, truth) > 0.95
    assert not result.notices
    is_wrong = (result.labels > 0) != (truth > 0)
    uncertainty = result.maps["uncertainty"]
    assert uncertainty[is_wrong].mean() > 3 * uncertainty[~is_wrong].mean()


def test_training_reports_previews_losses_and_a_validation_score(trained_result, previews):
    first, last = previews
    assert compute_dice(first.labels > 0, TRUTH > 0) > 0.8
    assert [len(get_fit(result)["losses"]) for result in previews] == [16, 66]
    assert compute_f1(cs.learn_objects(IMAGE, fit=get_fit(last)), TRUTH) > 0.9
    (loss,) = trained_result.charts["Loss"].curves
    assert loss.x[-1] == 70
    assert loss.y[-1] < loss.y[0] / 2
    assert trained_result.summary == f"{TRUTH.max()} objects; F1 1.00 on 5 held-back objects"


def test_the_same_seed_gives_the_same_network():
    def train_head_weights(seed):
        result = cs.learn_objects(IMAGE, examples=TRUTH, iterations=2, random_state=seed)
        return get_fit(result)["network"]["head.weight"]

    assert (train_head_weights(1) == train_head_weights(1)).all()
    assert (train_head_weights(1) != train_head_weights(2)).any()


def test_blank_image_has_no_objects(trained_result):
    for blank in (make_noisy_image(TRUTH * 0, (100,), 10), TRUTH * 0):
        assert not cs.learn_objects(blank, fit=get_fit(trained_result)).labels.any()


def test_domain_shift_gives_a_warning(trained_result):
    image = make_test_image(1)[0]
    image[32:] = 200 - image[32:]  # Most of its objects are dark.
    assert (
        "as unsure" in get_warnings(cs.learn_objects(image, fit=get_fit(trained_result)).notices)[0]
    )


def test_image_is_rescaled_for_objects_of_another_size(trained_result):
    image, truth = make_test_image(2, zoom=2)
    result = cs.learn_objects(image, fit=get_fit(trained_result))
    assert compute_f1(result, truth) > 0.9
    assert result.chosen["diameter"] == pytest.approx(
        2 * trained_result.chosen["diameter"], rel=0.25
    )
    assert "times as wide" in result.notices[0]
    explicit_result = cs.learn_objects(image, fit=get_fit(trained_result), diameter=14, spacing=0.5)
    assert compute_f1(explicit_result, truth) > 0.9
    assert not explicit_result.notices


def test_fine_tuning_retains_accuracy_on_earlier_images(trained_result):
    fit = get_fit(trained_result)
    original_fit = copy.deepcopy(fit)
    image, truth = make_test_image(3, count=3)
    assert compute_f1(cs.learn_objects(-image, fit=fit), truth) < 0.5
    combined_result = cs.learn_objects(-image, examples=truth, fit=fit, iterations=60)
    assert compute_f1(combined_result, truth) > 0.9
    assert compute_f1(cs.learn_objects(IMAGE, fit=get_fit(combined_result)), TRUTH) > 0.9
    np.testing.assert_equal(fit, original_fit)


def test_new_examples_replace_earlier_examples_on_the_same_image(trained_result):
    retrained = cs.learn_objects(
        IMAGE, examples=TRUTH == 1, fit=get_fit(trained_result), iterations=1
    )
    (labels,) = (
        array for name, array in get_fit(retrained)["examples"].items() if "labels" in name
    )
    assert np.unique(labels).tolist() == [-1, 0, 1]


def test_previously_trained_examples_are_not_used_for_validation(trained_result):
    retrained = cs.learn_objects(IMAGE, examples=TRUTH, fit=get_fit(trained_result), iterations=1)
    assert retrained.summary.endswith("before the last corrections")
    assert "no score" in retrained.notices[0]


def test_incomplete_annotation_gives_a_warning():
    result = cs.learn_objects(IMAGE, examples=TRUTH * (TRUTH % 4 == 0), iterations=25)
    assert "every object is outlined" in get_warnings(result.notices)[0]


def test_classes_keep_their_labels_and_more_can_be_added():
    class_indices = np.kron([[0, 1, 2, 0, 1], [2, 0, 1, 2, 0]], np.pad(np.ones((10, 10), int), 3))
    colors = np.stack(
        [
            make_noisy_image(class_indices, (50, 150, 50)),
            make_noisy_image(class_indices, (50, 50, 150), seed=1),
        ]
    )
    expected = np.take([0, 9, 4], class_indices)
    result = cs.learn_objects(
        colors[..., :48], examples=expected[:, :48], channel_axis=0, iterations=30
    )
    assert (result.kind, result.probability_labels) == ("classes", (0, 4, 9))
    assert "Dice" in result.summary
    assert (
        cs.learn_objects(colors, fit=get_fit(result), channel_axis=0).labels == expected
    ).mean() > 0.95
    recolored = np.stack(
        [
            make_noisy_image(class_indices, (50, 150, 150)),
            make_noisy_image(class_indices, (50, 150, 50), seed=1),
        ]
    )
    expected = np.take([0, 2, 9], class_indices)
    extended_result = cs.learn_objects(
        recolored, examples=expected, fit=get_fit(result), channel_axis=0, iterations=40
    )
    assert extended_result.probability_labels == (0, 2, 4, 9)
    assert (extended_result.labels == expected).mean() > 0.93


def test_a_volume_is_learned_from_single_slices():
    shape = (16, 44, 44)
    spacing = (2, 1, 1)
    truth = np.zeros((16, 44, 44), np.uint8)
    for label, grid_index in enumerate(np.ndindex(2, 2, 2), 1):
        truth[
            make_ball(
                shape, np.multiply(grid_index, (8, 20, 20)) + np.array([4, 12, 12]), 6, spacing
            )
        ] = label
    examples = np.zeros_like(truth)
    examples[[1, 4, 6]] = truth[[1, 4, 6]]
    result = cs.learn_objects(
        make_noisy_image(truth > 0), examples=examples, spacing=spacing, iterations=60
    )
    assert compute_f1(result, truth) == 1


def test_outlines_that_leave_the_annotated_area_keep_their_size():
    area = np.zeros(TRUTH.shape, bool)
    area[:14] = True
    result = cs.learn_objects(IMAGE, examples=TRUTH, annotated=area, iterations=1)
    assert 10 <= result.chosen["diameter"] <= 15


def test_only_the_surroundings_of_the_examples_are_background():
    def find_known_pixels(examples, annotated=None):
        training_labels = read_training_labels(as_image(examples), examples, annotated)
        full_array = np.zeros(examples.shape)
        full_array[training_labels.window] = training_labels.objects >= 0
        return np.argwhere(full_array)

    examples, boxes = np.zeros((2, 20, 30, 30), np.uint8)
    examples[4:8, 5:9, 5:9] = 1
    examples[10:14, 15:19, 20:24] = 2
    assert find_known_pixels(examples)[[0, -1]].tolist() == [[2, 3, 3], [15, 20, 25]]
    boxes[4, 4:6, 4:6] = 7  # Only the example that overlaps this box counts, in full.
    assert len(find_known_pixels(examples, boxes)) == 64 + 3
    examples[:, 6:9] = 0
    examples[:, 16:19] = 0
    assert set(find_known_pixels(examples)[:, 1]) == {5, 15}


@pytest.mark.parametrize(("shape", "tile"), [((1, 150, 131), 48), ((45, 50, 21), 16)])
def test_tiles_leave_no_seams(shape, tile):
    rng = np.random.default_rng(0)
    network = UNet(2 + (shape[0] > 1), 1, 3)
    planes = rng.normal(0, 100, (1, *shape))
    network.randomize_weights(rng)
    untiled_logits = network.predict_logits(planes, flip_count=2)
    network.layout = network.layout._replace(tile_size=tile)
    assert np.allclose(network.predict_logits(planes, flip_count=2), untiled_logits, atol=1e-4)


def test_a_saved_recipe_gives_the_same_labels(trained_result, tmp_path):
    cs.Recipe([trained_result.frozen]).save(tmp_path / "r.json")
    assert (cs.Recipe.load(tmp_path / "r.json").run(IMAGE).labels == trained_result.labels).all()
    assert (tmp_path / "r.json").stat().st_size < 20_000


def test_version_1_fit_loads_and_can_be_trained_further():
    recipe = cs.Recipe.load(DATA_DIRECTORY / "network_1.json")
    (image, truth) = make_test_image(4)
    assert compute_f1(recipe.run(image), truth) > 0.9
    assert compute_f1(recipe.run(image, examples=truth, iterations=2), truth) > 0.8


def test_an_area_without_examples_is_learned_as_background(trained_result):
    other = make_test_image(1, count=2)[0]
    result = cs.learn_objects(
        other, annotated=other * 0 + 1, fit=get_fit(trained_result), iterations=1
    )
    arrays = get_fit(result)["examples"]
    assert [arrays[name].max() for name in arrays if "labels" in name] == [TRUTH.max(), 0]


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([(30, 20), (1, 25), (3, 12, 9), (9, 1, 14)]))
def test_random_annotations_are_trained_on_or_rejected(seed, shape):
    rng = np.random.default_rng(seed)
    fit = None
    for _ in range(2):
        image = rng.random(shape)
        densities = rng.choice([0, 0.01, 0.3, 1], 2)
        examples = rng.integers(1, 4, shape) * (rng.random(shape) < densities[0])
        run_settings = {"examples": examples, "annotated": rng.random(shape) < densities[1]}
        run_settings |= {
            "diameter": rng.choice([None, 1, 90]),
            "spacing": rng.choice([1, 5], len(shape)),
        }
        try:
            result = cs.learn_objects(image, **run_settings, fit=fit, iterations=1)
        except cs.InputError:
            continue
        assert np.allclose(result.probabilities.sum(0), 1, atol=1e-4)
        assert np.isfinite(result.charts["Loss"].curves[0].y).all()
        fit = get_fit(result)


def test_invalid_settings_are_rejected(trained_result):
    fit = get_fit(trained_result)
    for given_settings, message in [
        ({}, "no example"),
        ({"annotated": TRUTH}, "no example"),
        ({"examples": TRUTH[1:]}, "shape of `examples`"),
        ({"examples": TRUTH, "mask": TRUTH == 0}, "outside the mask"),
        ({"examples": TRUTH, "finds": "classes"}, "16 classes at most"),
        ({"fit": fit, "finds": "classes"}, "stored network finds objects"),
        ({"fit": fit | {"channels": 2}}, "of 2 channels"),
        ({"fit": fit | {"version": 2}}, "Upgrade"),
        ({"fit": fit | {"network": {}}}, "not a fit"),
        ({"fit": fit | {"cell": -1}}, "not a fit"),
        ({"fit": "weights"}, "not a fit"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.learn_objects(IMAGE, **given_settings)


def test_missing_pytorch_error_includes_the_install_command():
    code = """
import sys
sys.modules["torch"] = None
import napari_classicseg as cs
try:
    cs.learn_objects([[0, 9]], examples=[[0, 1]])
except cs.InputError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert 'pip install "napari-classicseg[learn]"' in output
