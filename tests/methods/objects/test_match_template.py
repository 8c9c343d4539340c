"""`match_template` with boxes, arrays and stored templates."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.phantoms import compute_dice, make_ball, make_noisy_image
from scipy import ndimage
from skimage import feature

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.scan import Scan, create_scale_affine

BOX = [(12, 12), (32, 32)]


def make_l_shapes(centers, angles=(0,) * 9, seed=0):
    """Return a noisy image of L shapes and one disc, and the mask of the L shapes."""
    l_shape = np.zeros((21, 21))
    l_shape[4:17, 5:9] = l_shape[13:17, 5:16] = 1
    mask = np.zeros((120, 140), bool)
    for (y, x), angle in zip(centers, angles, strict=False):
        mask[y - 10 : y + 11, x - 10 : x + 11] = ndimage.rotate(l_shape, angle, reshape=False) > 0.5
    return make_noisy_image(mask | make_ball(mask.shape, (100, 120), 6), seed=seed), mask


def test_scores_match_scikit_image():
    image = make_l_shapes([(22, 22), (60, 90)])[0]
    expected = feature.match_template(image, image[12:33, 12:33], pad_input=True, mode="symmetric")
    assert cs.match_template(image, box=BOX).maps["correlation"] == pytest.approx(
        expected, abs=1e-3
    )


def test_matches_are_independent_of_brightness():
    centers = [(22, 22), (40, 100), (90, 30)]
    image, mask = make_l_shapes(centers)
    result = cs.match_template(image * np.linspace(1, 3, 120)[:, None], box=BOX)
    assert result.points.tolist() == np.array(centers).tolist()
    assert compute_dice(result.labels > 0, mask) > 0.95


def test_rotated_copies_require_rotations():
    image, mask = make_l_shapes([(22, 22), (40, 100), (90, 30)], (0, 90, 210))
    assert get_warnings(cs.match_template(image, box=BOX, level=0.8).notices)
    result = cs.match_template(image, box=BOX, rotations=12)
    assert result.labels.max() == 3
    assert compute_dice(result.labels > 0, mask) > 0.9


def test_frozen_template_applies_to_other_images():
    recipe = cs.Recipe([("match_template", {})]).freeze(
        make_l_shapes([(22, 22), (60, 60)])[0], box=BOX
    )
    recipe = cs.Recipe.from_dict(json.loads(json.dumps(recipe.to_dict())))
    other_image = make_l_shapes([(50, 40), (70, 110)], seed=1)[0]
    assert recipe.run(other_image * 16).points.tolist() == [[50, 40], [70, 110]]
    assert not recipe.run(make_noisy_image(np.zeros((300, 300)))).labels.any()
    assert not recipe.run(np.zeros((50, 50))).labels.any()


def test_frozen_template_is_rescaled_to_pixel_size():
    image = make_l_shapes([(22, 22), (60, 60)])[0]
    recipe = cs.Recipe([("match_template", {})]).freeze(
        Scan(image, "yx", create_scale_affine((1, 1)), "µm"), box=BOX
    )
    upsampled_scan = Scan(
        ndimage.zoom(image, 2, order=1), "yx", create_scale_affine((500, 500)), "nm"
    )
    assert recipe.run(upsampled_scan).points == pytest.approx(
        np.array([[44, 44], [120, 120]]), abs=1
    )


def test_box_adds_template_to_fit():
    image = make_l_shapes([(22, 22), (60, 60)])[0]
    fit = cs.match_template(image, box=BOX).frozen.settings["fit"]
    assert cs.match_template(image, fit=fit, box=[(90, 110), (110, 130)]).labels.max() == 3


def test_template_array_matches_in_volume():
    centers = [(6, 10, 12), (14, 28, 30)]
    image = make_noisy_image(
        np.any([make_ball((20, 40, 44), center, 4) for center in centers], axis=0)
    )
    result = cs.match_template(image, template=make_ball((13,) * 3, (6,) * 3, 4))
    assert result.points.tolist() == np.array(centers).tolist()


@pytest.mark.parametrize(
    ("invalid_settings", "message"),
    [
        ({}, "no example"),
        ({"box": [(300, 300), (320, 320)]}, "outside"),
        ({"box": [(3, 3)]}, "two opposite"),
        ({"box": [(3, 3), (3, 3)]}, "too small"),
        ({"template": np.ones((3, 3, 3))}, "at most 2 axes"),
        ({"template": "text"}, "finite numbers"),
        ({"fit": {"version": 2}}, "version is 2"),
    ],
)
def test_invalid_template_raises_input_error(invalid_settings, message):
    with pytest.raises(cs.InputError, match=message):
        cs.match_template(make_l_shapes([])[0], **invalid_settings)


def test_stored_fit_of_version_1_still_matches():
    fit = json.loads((Path(__file__).parents[2] / "data/template_fit_1.json").read_text())
    assert cs.match_template(make_l_shapes([(50, 40)], seed=1)[0], fit=fit).points.tolist() == [
        [50, 40]
    ]
