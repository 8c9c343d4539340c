import numpy as np
import pytest
import skimage.data
from helpers.phantoms import DISC, DISC_MASK, compute_purity, make_ball, make_noisy_image
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans, MeanShift
from sklearn.mixture import GaussianMixture

import napari_classicseg as cs
from napari_classicseg.core.validation import as_image
from napari_classicseg.numerics.filters.color import ColorTransform
from napari_classicseg.samples.images import generate_texture_mosaic, load_brain

SKLEARN_COVARIANCE_TYPES = {
    "full": "full",
    "tied": "tied",
    "diagonal": "diag",
    "spherical": "spherical",
}
TISSUE_IMAGE = skimage.data.immunohistochemistry()[:160, 200:400]
BAND_LABELS = np.tile(np.repeat([0, 1, 2], [30, 20, 10]), (50, 1))


def compute_log_likelihood(model, pixels):
    """Return the mean log-likelihood of `pixels` under `model`, computed independently by SciPy."""
    components = zip(model.weights, model.means, model.covariances, strict=True)
    return logsumexp(
        [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(pixels)
            for weight, mean, covariance in components
        ],
        0,
    ).mean()


@pytest.mark.parametrize("classes", [3, 8])
def test_kmeans_cost_matches_scikit_learn(classes):
    pixels = TISSUE_IMAGE.reshape(-1, 3).astype(float)
    result = cs.kmeans(TISSUE_IMAGE, classes=classes, channel_axis=-1)
    cost = ((pixels - result.model.centers[result.labels.ravel() - 1]) ** 2).sum()
    assert cost <= 1.01 * KMeans(classes, n_init=3, random_state=0).fit(pixels).inertia_
    assert (np.diff(result.model.centers @ [0.2125, 0.7154, 0.0721]) > 0).all()


@pytest.mark.parametrize("covariance", SKLEARN_COVARIANCE_TYPES)
@pytest.mark.parametrize("channels", [1, 3])
def test_mixture_likelihood_matches_scikit_learn(covariance, channels):
    image = TISSUE_IMAGE[..., :channels]
    pixels = image.reshape(-1, channels).astype(float)
    result = cs.gaussian_mixture(image, covariance=covariance, channel_axis=-1)
    reference = GaussianMixture(
        3, covariance_type=SKLEARN_COVARIANCE_TYPES[covariance], random_state=0
    ).fit(pixels)
    assert result.model.log_likelihood == pytest.approx(
        compute_log_likelihood(result.model, pixels), abs=1e-4
    )
    assert result.model.log_likelihood >= reference.score(pixels) - (0.01 if channels > 1 else 1e-6)
    assert (result.probabilities.argmax(0) + 1 == result.labels).mean() > 0.9999


@given(
    st.integers(0, 999),
    st.integers(1, 3),
    st.integers(1, 5),
    st.sampled_from([*SKLEARN_COVARIANCE_TYPES]),
)
def test_em_likelihood_never_decreases(seed, channels, classes, covariance):
    image = np.random.default_rng(seed).gamma(2, 20, (12, 15, channels)).round()
    model = cs.gaussian_mixture(
        image, classes=classes, covariance=covariance, channel_axis=-1
    ).model
    assert (np.diff([step.log_likelihood for step in model.history]) >= -1e-9).all()
    assert model.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_bic_selects_the_true_class_count_in_a_large_image(classes):
    image = make_noisy_image(
        np.tile(BAND_LABELS.clip(max=classes - 1), (12, 12)), (50, 100, 160), 8
    )
    assert cs.gaussian_mixture(image, classes=None).chosen["classes"] == classes


def test_degenerate_covariances_do_not_collapse_a_class():
    gray = cs.gaussian_mixture(np.dstack([DISC] * 3), classes=2, channel_axis=-1)
    assert (gray.labels == DISC_MASK + 1).all()
    saturated = cs.gaussian_mixture(
        make_noisy_image(BAND_LABELS, (50, 120, 400)).clip(max=255), exclude="nothing"
    )
    assert (saturated.labels == BAND_LABELS + 1).all()
    assert np.isfinite(saturated.model.log_likelihood)


@pytest.mark.parametrize("method", [cs.gaussian_mixture, cs.kmeans, cs.auto_threshold])
def test_padding_of_a_stripped_brain_is_excluded_from_three_classes(method):
    image = load_brain().data
    labels = method(image, classes=3).labels
    assert ((labels == 0) == (image == 0)).all()
    assert np.bincount(labels.ravel())[1:].min() > 0.08 * np.count_nonzero(image)
    assert (np.diff([image[labels == k].mean() for k in (1, 2, 3)]) > 30).all()


def test_mean_shift_modes_match_scikit_learn():
    rng = np.random.default_rng(0)
    pixels = rng.normal(np.repeat([[0, 0], [30, 5], [10, 40]], 100, 0), 3)
    result = cs.mean_shift(pixels[None], bandwidth=8, spatial_bandwidth=0, channel_axis=-1)
    reference = MeanShift(bandwidth=8).fit(pixels).cluster_centers_
    assert np.allclose(result.model.centers, reference[np.argsort(reference.sum(1))], atol=0.1)


def test_joint_mean_shift_flattens_regions_and_keeps_edges():
    result = cs.mean_shift(DISC)
    assert result.labels.max() == 2
    assert compute_purity(result.labels, DISC_MASK) == 1
    assert result.maps["filtered"][~DISC_MASK].std() < DISC[~DISC_MASK].std() / 2


@pytest.mark.parametrize("method", [cs.kmeans, cs.gaussian_mixture])
def test_position_separates_equally_dark_regions(method):
    truth = np.tile(np.repeat([1, 0, 2], 30), (20, 1))
    assert (
        compute_purity(method(make_noisy_image(truth, (160, 60, 60)), position=1).labels, truth)
        > 0.99
    )


def test_texture_separates_regions_of_equal_mean():
    truth = np.tile(np.repeat([0, 1], 96), (96, 1))
    image = 100 + np.random.default_rng(0).normal(size=truth.shape) * np.where(truth, 25, 4)
    assert compute_purity(cs.kmeans(image, classes=2).labels, truth) < 0.8
    assert compute_purity(cs.kmeans(image, classes=2, texture=4).labels, truth) > 0.95
    assert compute_purity(cs.textons(image, classes=2).labels, truth) > 0.95


def test_textons_separate_brick_grass_and_gravel():
    y, x = np.ogrid[:512, :512]
    truth = np.where(np.hypot(y - 256, x - 256) < 130, 2, x > 256)
    assert compute_purity(cs.textons(generate_texture_mosaic().data).labels, truth) > 0.93


@pytest.mark.parametrize("shape", [(64, 64), (24, 32, 32)])
def test_smoothing_halves_the_error(shape):
    truth = make_ball(shape, np.array(shape) // 2, shape[0] / 2.6)
    image = make_noisy_image(truth, (100, 160), 24)

    def compute_error_rate(result):
        return (result.labels != truth + 1).mean()

    for method in (cs.kmeans, cs.gaussian_mixture):
        assert (
            compute_error_rate(method(image, classes=2, smoothness=1))
            < compute_error_rate(method(image, classes=2)) / 2
        )
    unsmoothed = cs.gaussian_mixture(image, classes=2)
    assert (
        compute_error_rate(cs.smooth_labels(image, labels=unsmoothed.labels))
        < compute_error_rate(unsmoothed) / 2
    )
    assert (
        compute_error_rate(cs.smooth_labels(image, probabilities=unsmoothed.probabilities))
        < compute_error_rate(unsmoothed) / 2
    )
    assert (
        cs.smooth_labels(image, labels=unsmoothed.labels, smoothness=0).labels == unsmoothed.labels
    ).all()


@pytest.mark.parametrize("space", ["lab", "luv"])
def test_color_conversion_matches_scikit_image(space):
    rgb = np.random.default_rng(0).integers(0, 256, (30, 30, 3)).astype(np.uint8)
    planes = ColorTransform((0,) * 3, (255,) * 3, space).apply(as_image(rgb, channel_axis=-1))
    expected = getattr(skimage.color, f"rgb2{space}")(rgb)
    assert np.allclose(np.moveaxis(planes[:, 0], 0, -1) * 100, expected, atol=0.1)
