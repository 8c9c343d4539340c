"""Channel selection by name, and stain densities as channels."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import skimage.data
from scipy import ndimage, optimize

import napari_classicseg as cs
from napari_classicseg.core.validation import as_image
from napari_classicseg.numerics.filters.stains import compute_stain_density, is_stained
from napari_classicseg.numerics.histograms.intensity import select_channel

STANDARD_VECTORS = {
    "hematoxylin": (0.650, 0.704, 0.286),
    "eosin": (0.144, 0.896, 0.332),
    "dab": (0.268, 0.570, 0.776),
}
# Each vector is a few degrees off the standard one, like the stain of another laboratory.
ROTATED_VECTORS = {"hematoxylin": (0.56, 0.74, 0.37), "dab": (0.36, 0.56, 0.75)}
BLUED_VECTORS = {"hematoxylin": (0.78, 0.54, 0.30), "dab": (0.36, 0.56, 0.75)}


def render_slide(vectors=STANDARD_VECTORS, **densities):
    """Return the uint8 RGB transmission for `densities` by stain name (Beer-Lambert law)."""
    unit_vectors = {
        name: np.divide(vector, np.linalg.norm(vector)) for name, vector in vectors.items()
    }
    absorbance = sum(density[..., None] * unit_vectors[name] for name, density in densities.items())
    return (np.array([240, 235, 230]) * 10**-absorbance).round().astype(np.uint8)


def make_overlapping_densities():
    """Return the density maps of two overlapping stains, with bare glass around them."""
    first_density, second_density = np.zeros((2, 60, 80))
    first_density[10:50, 5:45] = np.linspace(0.3, 1, 40)[:, None]
    second_density[10:50, 30:75] = np.linspace(0.3, 0.8, 45)
    return first_density, second_density


@pytest.mark.parametrize("second_stain", ["eosin", "dab"])
def test_stains_are_unmixed_into_their_optical_densities(second_stain):
    first_density, second_density = make_overlapping_densities()
    image = as_image(
        render_slide(hematoxylin=first_density, **{second_stain: second_density}), channel_axis=-1
    )
    assert is_stained(image)
    assert compute_stain_density(image, "hematoxylin").gray[0] == pytest.approx(
        first_density, abs=0.04
    )
    assert compute_stain_density(image, second_stain).gray[0] == pytest.approx(
        second_density, abs=0.04
    )


def test_negative_control_has_no_dab():
    image = as_image(render_slide(hematoxylin=make_overlapping_densities()[0]), channel_axis=-1)
    assert compute_stain_density(image, "dab").gray.max() < 0.05


def test_stain_threshold_is_independent_of_bit_depth_and_chunking():
    first_density, second_density = make_overlapping_densities()
    rgb = render_slide(hematoxylin=first_density, dab=second_density)
    for image in (rgb, rgb * np.uint16(16), rgb / 255, da.from_array(rgb, (25, 30, 3))):
        labels = cs.threshold(image, level=0.15, channel="DAB", channel_axis=-1).labels
        assert (np.asarray(labels) == (second_density > 0)).all()


def test_fluorescence_gray_and_photographs_are_not_stained():
    first_density, second_density = make_overlapping_densities()
    assert is_stained(as_image(skimage.data.immunohistochemistry(), channel_axis=-1))
    fluorescence = np.dstack([second_density, first_density * 0, first_density]) * 200 + 10
    gray = np.dstack([1 - first_density] * 3)
    for rgb in (
        fluorescence,
        gray,
        gray * 0,
        skimage.data.hubble_deep_field(),
        skimage.data.rocket(),
    ):
        assert not is_stained(as_image(rgb, channel_axis=-1))


def test_channel_is_selected_by_name():
    pixels = np.arange(24).reshape(2, 4, 3)
    image = replace(as_image(pixels, channel_axis=-1), channel_names=("GFP", "DAPI", "eosin"))
    for channel, expected_index in (("DAPI", 1), ("gfp", 0), ("eosin", 2), (np.int64(1), 1)):
        assert (select_channel(image, channel).gray == pixels[..., expected_index]).all()
    with pytest.raises(cs.InputError, match="all have that name"):
        select_channel(replace(image, channel_names=("a", "a", "b")), "a")


@pytest.mark.parametrize("channel", [-1, 2, 0.5, True, [0], float("nan"), "DAPI", "dab"])
def test_invalid_channel_is_rejected(channel):
    with pytest.raises(cs.InputError, match="`channel` is"):
        cs.auto_threshold(np.arange(16).reshape(2, 4, 2), channel=channel, channel_axis=-1)


def test_densities_equal_nonnegative_least_squares():
    absorbance = np.random.default_rng(0).uniform(0, 1.5, (10, 20, 3))
    absorbance[0] = 0
    image = as_image(10**-absorbance, channel_axis=-1)
    vectors = np.array(list(STANDARD_VECTORS.values()))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = np.array([optimize.nnls(vectors.T, pixel)[0] for pixel in absorbance.reshape(-1, 3)])
    for name, column in zip(STANDARD_VECTORS, expected.T, strict=True):
        assert compute_stain_density(image, name).gray.ravel() == pytest.approx(column, abs=1e-4)
    total = compute_stain_density(image, "hematoxylin+dab").gray.ravel()
    assert total == pytest.approx(expected[:, 0] + expected[:, 2], abs=1e-4)


def make_immunostained_slide(positive_count, vectors=STANDARD_VECTORS, cytoplasmic_dab=0.0):
    """Return 50 nuclei. The positive ones are dark brown, with hardly any hematoxylin."""
    rng = np.random.default_rng(positive_count)
    y, x = np.indices((170, 320))
    hematoxylin, dab = np.zeros((2, 170, 320))
    dab[10:] = cytoplasmic_dab
    centers = np.indices((5, 10)).reshape(2, -1).T * 30 + 25 + rng.uniform(-3, 3, (50, 2))
    for index, center in enumerate(rng.permutation(centers)):
        nucleus = np.hypot(y - center[0], x - center[1]) <= 9
        is_positive = index < positive_count
        hematoxylin[nucleus] = 0.1 if is_positive else rng.uniform(0.25, 0.6)
        dab[nucleus] = is_positive * rng.uniform(0.5, 1.4)
    hematoxylin, dab = ndimage.gaussian_filter([hematoxylin + 0.03, dab], (0, 1, 1))
    rgb = render_slide(vectors, hematoxylin=hematoxylin, dab=dab)
    return rng.normal(rgb, 2).clip(1, 255).astype(np.uint8)


@pytest.mark.parametrize("vectors", [STANDARD_VECTORS, ROTATED_VECTORS, BLUED_VECTORS])
@pytest.mark.parametrize("positive_count", [0, 5, 25, 45, 50])
def test_percent_positive_is_correct_at_any_fraction(positive_count, vectors):
    settings = {"ranges": {"mean optical density (dab)": [0.2, None]}, "keep": "both"}
    recipe = cs.Recipe([("nuclei", {}), ("select_objects", settings)])
    result = recipe.run(make_immunostained_slide(positive_count, vectors), channel_axis=-1)
    assert result.chosen["channel"] == "hematoxylin+dab"
    assert result.summary.startswith(f"{positive_count} of 50 ")


def test_nuclei_in_brown_cytoplasm_are_found_in_hematoxylin():
    result = cs.nuclei(make_immunostained_slide(0, cytoplasmic_dab=0.6), channel_axis=-1)
    assert (result.chosen["channel"], result.labels.max()) == ("hematoxylin", 50)


def test_unscanned_black_area_does_not_change_the_count():
    padded = np.pad(make_immunostained_slide(20), ((0, 0), (0, 500), (0, 0)))
    labels = cs.nuclei(padded, channel_axis=-1).labels
    assert labels.max() == 50
    assert not labels[:, 320:].any()


def test_stain_gives_the_same_nuclei_as_a_setting_and_as_the_channel_of_a_step():
    rgb = make_immunostained_slide(20)
    recipe = cs.Recipe([{"method": "nuclei", "channel": "hematoxylin+dab"}])
    expected = cs.nuclei(rgb, channel="hematoxylin+dab", channel_axis=-1).labels
    assert np.array_equal(recipe.run(rgb, channel_axis=-1).labels, expected)
