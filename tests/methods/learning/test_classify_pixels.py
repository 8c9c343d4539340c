from pathlib import Path

import numpy as np
import pytest
from helpers.phantoms import DISC_MASK, make_ball, make_noisy_image

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
IMAGE = make_noisy_image(DISC_MASK, (100, 130), 15)
STROKES = np.zeros(DISC_MASK.shape, np.uint8)
STROKES[24, 22:42] = 5
STROKES[24, 3:20] = 2
STROKES[3, 5:60] = 2
EXPECTED_LABELS = np.where(DISC_MASK, 5, 2)
BRIGHT_MASK = make_ball((70, 40), (35, 20), 12)
OTHER_IMAGE = make_noisy_image(BRIGHT_MASK, (100, 220), 15, seed=1)
OTHER_STROKES = np.zeros(BRIGHT_MASK.shape, np.uint8)
OTHER_STROKES[25:45, 20] = 7


def train_classifier(image, **settings):
    return cs.classify_pixels(image, **settings).frozen.settings["fit"]


def test_forest_labels_the_image_and_is_uncertain_where_it_errs():
    result = cs.classify_pixels(IMAGE, scribbles=STROKES)
    is_correct = result.labels == EXPECTED_LABELS
    assert is_correct.mean() > 0.95
    assert (result.kind, result.probability_labels) == ("classes", (2, 5))
    uncertainty = result.maps["uncertainty"]
    assert uncertainty[~is_correct].mean() > 2 * uncertainty[is_correct].mean()


def test_background_class_gets_label_0():
    default_labels = cs.classify_pixels(IMAGE, scribbles=STROKES).labels
    result = cs.classify_pixels(IMAGE, scribbles=STROKES, background=2)
    assert (result.labels == np.where(default_labels == 2, 0, 5)).all()
    assert result.probability_labels == (0, 5)
    with pytest.raises(
        cs.InputError, match="`background` is 3, but the strokes have the labels 2, 5"
    ):
        cs.classify_pixels(IMAGE, scribbles=STROKES, background=3)


def test_classifier_accumulates_samples_from_images_of_different_shapes():
    first_fit = train_classifier(IMAGE, scribbles=STROKES)
    combined_fit = train_classifier(OTHER_IMAGE, scribbles=OTHER_STROKES, fit=first_fit)
    assert (cs.classify_pixels(IMAGE, fit=combined_fit).labels == EXPECTED_LABELS).mean() > 0.93
    assert (
        cs.classify_pixels(OTHER_IMAGE, fit=combined_fit).labels[
            make_ball(BRIGHT_MASK.shape, (35, 20), 9)
        ]
        == 7
    ).all()
    assert 7 not in cs.classify_pixels(OTHER_IMAGE, fit=first_fit).labels


def test_new_strokes_replace_earlier_strokes_on_the_same_image():
    combined_fit = train_classifier(
        OTHER_IMAGE, scribbles=OTHER_STROKES, fit=train_classifier(IMAGE, scribbles=STROKES)
    )
    retrained = cs.classify_pixels(OTHER_IMAGE, scribbles=OTHER_STROKES // 7 * 9, fit=combined_fit)
    assert retrained.probability_labels == (2, 5, 9)


@pytest.mark.parametrize("strokes", [None, STROKES * 0, STROKES], ids=["none", "empty", "same"])
def test_smoothness_does_not_change_the_stored_fit(strokes):
    fit = train_classifier(IMAGE, scribbles=STROKES)
    smoothed = cs.classify_pixels(IMAGE, fit=fit, scribbles=strokes, smoothness=2)
    assert (
        smoothed.labels == cs.classify_pixels(IMAGE, scribbles=STROKES, smoothness=2).labels
    ).all()
    np.testing.assert_equal(smoothed.frozen.settings["fit"], fit)


def test_scale_that_differs_from_the_stored_one_gives_a_warning():
    fit = train_classifier(IMAGE, scribbles=STROKES, scale=4)
    assert get_warnings(cs.classify_pixels(OTHER_IMAGE, fit=fit, scale=8).notices)
    assert not cs.classify_pixels(OTHER_IMAGE, fit=fit, scale=4, spacing=0.5).notices
    assert not cs.classify_pixels(IMAGE, fit=fit, scale=8, scribbles=STROKES).notices


def test_version_1_fit_can_be_trained_further():
    recipe = cs.Recipe.load(DATA_DIRECTORY / "recipe_format_1_classifier.json")
    (old_fit,) = (step.settings["fit"] for step in recipe.steps if step.method == "classify_pixels")
    new_fit = train_classifier(OTHER_IMAGE, scribbles=OTHER_STROKES, fit=old_fit)
    assert new_fit["samples"]["unnamed.labels"].tolist() == old_fit["labels"]
    assert cs.classify_pixels(OTHER_IMAGE, fit=new_fit).probability_labels == (1, 2, 7)


def test_version_2_fit_loads_and_labels_the_image():
    assert (
        cs.Recipe.load(DATA_DIRECTORY / "classifier_2.json").run(IMAGE).labels == EXPECTED_LABELS
    ).mean() > 0.9


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"version": 3}, "Upgrade"), ({"samples": {}}, "not a fit"), ({"images": []}, "not a fit")],
)
def test_malformed_fit_is_rejected(overrides, message):
    with pytest.raises(cs.InputError, match=message):
        cs.classify_pixels(IMAGE, fit=train_classifier(IMAGE, scribbles=STROKES) | overrides)
