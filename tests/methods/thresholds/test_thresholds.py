import itertools
from pathlib import Path
from typing import get_args

import nibabel
import numpy as np
import pytest
import skimage.data
from helpers.phantoms import DISC, DISC_MASK, compute_dice, make_ball, make_noisy_image
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage import filters

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.methods.thresholds.adaptive_threshold import LocalMethod
from napari_classicseg.methods.thresholds.auto_threshold import Criterion

CRITERIA = get_args(Criterion)
small_images = arrays(np.uint8, (4, 6), elements=st.integers(0, 20))

# The last dark level by ImageJ 1.53t's AutoThresholder, for scikit-image's bundled images.
IMAGEJ_NAMES = """default huang intermodes isodata ij_isodata li max_entropy mean min_error minimum
moments otsu percentile renyi_entropy shanbhag triangle yen"""
IMAGEJ = {
    "camera": (103, 79, 111, 102, 103, 79, 140, 129, 65, 85, 136, 102, 152, 141, 144, 43, 146),
    "cell": (53, 35, 132, 53, 53, 112, 80, 67, 101, 105, 75, 122, 67, 80, 197, 82, 80),
    "coins": (107, 97, 101, 107, 107, 95, 123, 96, 53, 143, 109, 107, 86, 114, 115, 81, 110),
    "page": (157, 195, 198, 157, 157, 147, 121, 171, 220, 191, 149, 157, 182, 121, 130, 205, 121),
}


@pytest.mark.parametrize("name", IMAGEJ)
def test_criteria_match_imagej_masks(name):
    image = getattr(skimage.data, name)()
    for criterion, last_dark_value in zip(IMAGEJ_NAMES.split(), IMAGEJ[name], strict=True):
        result = cs.auto_threshold(image, method=criterion, exclude="nothing")
        assert (result.labels == (image > last_dark_value)).all(), criterion


def compute_within_class_scatter(image, labels):
    return sum(image[labels == k].var() * (labels == k).sum() for k in np.unique(labels))


@given(small_images, st.integers(2, 4))
def test_otsu_equals_exhaustive_search(image, classes):
    values = np.unique(image)
    threshold_sets = itertools.combinations(values[1:], min(classes, len(values)) - 1)
    min_scatter = min(
        compute_within_class_scatter(image, np.digitize(image, levels)) for levels in threshold_sets
    )
    assert compute_within_class_scatter(
        image, cs.auto_threshold(image, classes=classes).labels
    ) == pytest.approx(min_scatter)
    assert compute_within_class_scatter(
        image, cs.kmeans(image, classes=classes).labels
    ) == pytest.approx(min_scatter)


@pytest.mark.parametrize("values", [[0, 0.001, 1], [10, 20, 30]])
@pytest.mark.parametrize("method", [cs.auto_threshold, cs.kmeans, cs.gaussian_mixture])
def test_three_values_are_three_classes(method, values):
    assert method([values], classes=3).labels.tolist() == [[1, 2, 3]]
    assert method([values], classes=5).labels.tolist() == [[1, 2, 3]]


def test_reported_threshold_reproduces_mask():
    image = np.repeat([0, 0.003, 1], [50, 50, 20])[None]
    result = cs.auto_threshold(image)
    assert result.labels.sum() == 20
    assert (result.labels == (image >= result.thresholds[0])).all()


def test_otsu_is_exact_on_16_bits():
    path = Path(nibabel.__file__).parent / "tests/data/anatomical.nii"
    image = np.asarray(nibabel.load(path).dataobj)
    labels = cs.auto_threshold(image, classes=3, exclude="nothing").labels
    assert [image[labels == k].max() for k in (1, 2)] == [6063, 9150]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_splits_negative_values_at_any_scale(criterion):
    signed = np.array([[-100, -90, 90, 100]], np.int8)
    assert 0 < cs.auto_threshold(signed, method=criterion).labels.sum() < 4
    assert 0 < cs.auto_threshold(DISC - 1000.0, method=criterion).labels.sum() < DISC.size
    expected = cs.auto_threshold(DISC, method=criterion).labels
    for image in (DISC * np.uint16(16), DISC / 255, DISC * 1e-9):
        assert (cs.auto_threshold(image, method=criterion).labels == expected).all()
    dark = cs.auto_threshold(DISC, method=criterion, objects="dark").labels
    assert (dark == 1 - expected).all()


@pytest.mark.parametrize("criterion", ["otsu", "valley", "gaussian_fit"])
def test_trimodal_histogram_gives_three_classes(criterion):
    truth = np.tile(np.repeat([0, 1, 2], [50, 30, 10]), (60, 1))
    result = cs.auto_threshold(
        make_noisy_image(truth, (50, 110, 190), 7), method=criterion, classes=3
    )
    assert (result.labels == truth + 1).mean() > 0.999


@given(small_images, st.floats(-3, 300), st.floats(0, 30), st.sampled_from([1, 2]))
def test_manual_thresholds_match_their_definitions(image, low, width, connectivity):
    high = low + width
    assert (cs.threshold(image, level=low).labels == (image >= low)).all()
    assert (cs.threshold(image, level=low, objects="dark").labels == (image < low)).all()
    assert (
        cs.threshold(image, level=[high, low]).labels - 1 == np.digitize(image, [low, high])
    ).all()
    band = cs.band_threshold(image, low=low, high=high).labels
    assert (band == ((image >= low) & (image <= high))).all()
    assert (cs.semi_threshold(image, level=low).maps["image"] == image * (image >= low)).all()
    structure = ndimage.generate_binary_structure(2, connectivity)
    linked = ndimage.binary_propagation(image >= high, structure, image >= low)
    labels = cs.hysteresis_threshold(image, low=low, high=high, connectivity=connectivity).labels
    assert (labels == linked).all()


@given(st.floats(0, 1), st.sampled_from(["bright", "dark"]))
def test_ptile_mask_covers_requested_fraction(fraction, objects):
    image = np.random.default_rng(0).random((20, 25))
    labels = cs.ptile_threshold(image, fraction=fraction, objects=objects).labels
    assert labels.mean() == pytest.approx(fraction, abs=1 / 400)


def test_padding_is_excluded_from_fit():
    padded = np.pad(DISC, 16)
    truth = np.pad(DISC_MASK, 16)
    result = cs.auto_threshold(padded)
    assert (result.labels == truth).all()
    assert "padding" in result.notices[0]
    assert compute_dice(cs.auto_threshold(padded, blur=1).labels > 0, truth) > 0.97
    assert cs.auto_threshold(np.pad(DISC, 50), exclude="nothing").labels.sum() == DISC.size


@pytest.mark.parametrize("offset", [50.5, 100.5])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_frame_of_zeros_is_padding_among_negative_values(offset, channels):
    padded = np.pad(DISC - offset, 16)
    truth = np.pad(DISC_MASK + 1, 16)
    assert (cs.auto_threshold(padded).labels == (truth == 2)).all()
    result = cs.kmeans(np.array([padded] * channels), classes=2, channel_axis=0)
    assert (result.labels == truth).all()


def test_zero_background_is_not_treated_as_padding():
    other = make_ball(DISC_MASK.shape, (10, 8), 6)
    assert (cs.auto_threshold(DISC * DISC_MASK).labels == DISC_MASK).all()
    two_objects = DISC * DISC_MASK + make_noisy_image(other, (0, 110)) * other
    assert (cs.auto_threshold(two_objects).labels == DISC_MASK | other).all()
    assert (cs.auto_threshold((DISC - 60.0).clip(min=0)).labels == DISC_MASK).all()


@pytest.mark.parametrize("blur", [0, 1])
def test_hot_pixel_is_labeled_but_excluded_from_fit(blur):
    image = make_noisy_image(DISC_MASK, (120, 320), 10).astype(np.uint16)
    image[3, 3] = 65535
    result = cs.auto_threshold(image, blur=blur)
    assert compute_dice(result.labels[10:] > 0, DISC_MASK[10:]) > 0.97
    assert result.labels[3, 3] == 1
    assert "hot pixel" in result.notices[0]


def test_small_bright_object_is_not_treated_as_hot_pixel():
    bead = np.pad(np.ones((3, 3), bool), 30)
    assert (cs.auto_threshold(make_noisy_image(bead, (100, 4000))).labels == bead).all()


def test_threshold_from_fit_region_applies_to_all_pixels():
    image = np.hstack([DISC, DISC + 500.0])
    left = np.hstack([np.ones_like(DISC), np.zeros_like(DISC)])
    labels = cs.auto_threshold(image, fit_region=left).labels
    assert (labels == np.hstack([DISC_MASK, np.ones_like(DISC)])).all()


def test_default_channel_is_luminance_for_rgb_and_otherwise_first():
    rgb = skimage.data.astronaut()[:64, :64]
    gray = skimage.color.rgb2gray(rgb) * 255
    assert (cs.threshold(rgb, level=99.5, channel_axis=-1).labels == (gray >= 99.5)).all()
    result = cs.threshold(rgb[..., :2], level=99, channel_axis=-1)
    assert (result.labels == (rgb[..., 0] >= 99)).all()
    assert "first" in result.notices[0]


@pytest.fixture
def unevenly_illuminated_discs():
    truth = np.tile(make_ball((32, 32), (16, 16), 5), (5, 6))
    return make_noisy_image(truth, (20, 80), 2) + np.linspace(0, 150, truth.shape[1]), truth


def test_uneven_illumination_is_compensated(
    unevenly_illuminated_discs,
):
    image, truth = unevenly_illuminated_discs
    assert compute_dice(cs.auto_threshold(image).labels > 0, truth) < 0.5
    assert compute_dice(cs.auto_threshold(image, background=12).labels > 0, truth) > 0.98
    for rule, window in (("contrast", None), ("grid", 32), ("bernsen", 15)):
        result = cs.adaptive_threshold(image, method=rule, window=window)
        assert compute_dice(result.labels > 0, truth) > 0.95, rule
        assert (image > result.maps["threshold"])[result.labels > 0].all()


@pytest.mark.parametrize("shape", [(40, 50), (14, 16, 18)])
def test_local_rules_match_scikit_image(shape):
    image = np.random.default_rng(0).integers(0, 256, shape).astype(np.uint8)
    inner = (slice(3, -3),) * len(shape)
    expected = {
        "sauvola": filters.threshold_sauvola(image, 7, k=0.2, r=127.5),
        "niblack": filters.threshold_niblack(image, 7, k=0.2),
        "mean": ndimage.uniform_filter(image.astype(float), 7),
    }
    for rule, surface in expected.items():
        result = cs.adaptive_threshold(image, method=rule, window=7, objects="dark")
        assert np.allclose(result.maps["threshold"][inner], surface[inner], atol=1e-3), rule
        assert (result.labels == (image < surface - 1e-6))[inner].all(), rule


@pytest.mark.parametrize("rule", get_args(LocalMethod))
def test_local_rules_are_independent_of_scale_and_masked_pixels(rule):
    mask = np.pad(np.ones((40, 56), bool), 4)
    expected = cs.adaptive_threshold(DISC, method=rule, mask=mask).labels
    rescaled = np.where(mask, DISC / 255, np.nan)
    assert (cs.adaptive_threshold(rescaled, method=rule).labels == expected).all()
    assert not cs.adaptive_threshold(np.full((20, 20), 9), method=rule).labels.any()


def test_the_default_local_rule_finds_nothing_in_noise():
    assert not cs.adaptive_threshold(make_noisy_image(np.zeros((200, 200)))).labels.any()
    assert (
        compute_dice(
            cs.adaptive_threshold(make_noisy_image(DISC_MASK, deviation=30)).labels > 0, DISC_MASK
        )
        > 0.9
    )


@pytest.mark.parametrize(
    ("min_illumination", "noise_std", "min_dice"), [(0.1, 1.5, 0.99), (1, 25, 0.95)]
)
def test_default_local_rule_finds_discs_under_multiplicative_illumination_or_strong_noise(
    min_illumination, noise_std, min_dice
):
    truth = np.tile(make_ball((32, 32), (16, 16), 7), (8, 8))
    image = (60 + 100 * truth) * np.linspace(min_illumination, 1, truth.shape[1])
    image += np.random.default_rng(0).normal(0, noise_std, truth.shape)
    assert compute_dice(cs.adaptive_threshold(image).labels > 0, truth) > min_dice


def test_saturated_object_on_border_is_not_treated_as_padding():
    saturated = make_ball((80, 100), (40, 5), 22)
    dimmer = make_ball((80, 100), (40, 65), 20)
    image = np.where(saturated, 255, make_noisy_image(dimmer, (20, 190)))
    result = cs.auto_threshold(image)
    assert (result.labels == saturated | dimmer).all()
    assert not result.notices


@pytest.mark.parametrize("blur", [0, 2])
@pytest.mark.parametrize("method", ["otsu", "li", "triangle"])
def test_threshold_inside_noise_gives_warning(method, blur):
    def has_warning(image):
        return bool(get_warnings(cs.auto_threshold(image, method=method, blur=blur).notices))

    assert has_warning(make_noisy_image(np.zeros((200, 200))))
    assert not has_warning(make_noisy_image(make_ball((200, 200), (90, 90), 30)))
    assert not has_warning(skimage.data.coins())


@pytest.mark.parametrize(("objects", "sign"), [("bright", 1), ("dark", -1)])
def test_rare_objects_are_found_when_otsu_threshold_bisects_noise(objects, sign):
    inside = make_ball((600, 600), (90, 90), 5)
    image = sign * make_noisy_image(inside).astype(float)
    result = cs.auto_threshold(image, objects=objects)
    assert (result.labels == inside).all()
    assert not get_warnings(result.notices)
    uncorrected = cs.auto_threshold(image, objects=objects, exclude="nothing")
    assert uncorrected.labels.mean() > 0.2
    assert "inside the noise" in get_warnings(uncorrected.notices)[0]


@pytest.mark.parametrize("photons", [3, 20, 1000])
@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_a_blank_field_has_an_empty_mask(photons, scale):
    result = cs.auto_threshold(np.random.default_rng(0).poisson(photons, (300, 300)) * scale)
    assert result.labels.sum() <= (3 if photons < 10 else 0)
    assert "may be blank" in get_warnings(result.notices)[0]


@pytest.mark.parametrize(("rows", "height"), [(80, 2.0), (20, 3.0), (10, 5.0)])
def test_otsu_threshold_is_unchanged_if_it_finds_faint_objects(rows, height):
    image = np.random.default_rng(0).normal(height * (np.indices((200, 200))[0] < rows))
    uncorrected = cs.auto_threshold(image, exclude="nothing")
    assert cs.auto_threshold(image).thresholds == uncorrected.thresholds


def test_implicit_channel_choice_gives_warning():
    image = np.array([make_noisy_image(make_ball((60, 60), (30, 30), 12))] * 2)
    assert "first was used" in get_warnings(cs.auto_threshold(image, channel_axis=0).notices)[0]
    assert not cs.auto_threshold(image, channel_axis=0, channel=0).notices
