"""Images without objects, and uneven illumination that must not be segmented."""

import numpy as np
import pytest
import skimage.data
from scipy import ndimage
from skimage.filters import threshold_otsu

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings


def make_blank_fields(shape=(384, 384)):
    """Return images by name that contain only noise or illumination."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    return {
        "zeros": np.zeros(shape),
        "noise": rng.normal(100, 10, shape),
        "vignetted": rng.poisson(1000 * np.exp(-(y**2 + x**2))),
        "smoothed": ndimage.gaussian_filter(rng.normal(size=shape), 1.2),
        "single photons": rng.poisson(0.05, shape),
        "clipped": rng.normal(0, 3, shape).clip(0).round(),
        "half noisier": rng.normal(size=shape) * np.where(x > 0.1, 4, 1),
        "volume": rng.normal(size=(12, 64, 64)),
    }


@pytest.mark.parametrize("name", make_blank_fields())
@pytest.mark.parametrize("method", [cs.spots, cs.filaments, cs.cells], ids=lambda m: m.name)
def test_blank_field_has_no_labels(method, name):
    assert not method(make_blank_fields()[name]).labels.any()


def make_vignette(strength=1.0, shape=(256, 320)):
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1.2 : 0.8 : shape[1] * 1j]
    return 1000 * np.exp(-strength * (y**2 + x**2))


@pytest.mark.parametrize("objects", ["bright", "dark"])
@pytest.mark.parametrize("strength", [0.05, 0.3, 1.5])
def test_default_threshold_excludes_illumination_of_blank_field(strength, objects):
    field = np.random.default_rng(0).poisson(make_vignette(strength))
    result = cs.auto_threshold(field, objects=objects)
    assert not result.labels.any()
    assert "uneven light" in get_warnings(result.notices)[0]
    assert 0.2 < cs.auto_threshold(field, objects=objects, exclude="nothing").labels.mean() < 0.8


def test_sparse_bright_objects_are_found_under_uneven_illumination():
    beads = np.zeros((256, 320), bool)
    beads[30:34, 40:44] = beads[120:124, 200:204] = True
    field = np.random.default_rng(0).poisson(make_vignette() + 2000 * beads)
    assert (cs.auto_threshold(field).labels == beads).all()


def test_threshold_that_follows_page_illumination_is_kept_with_warning():
    page = skimage.data.page()
    result = cs.auto_threshold(page, objects="dark")
    assert (result.labels == (page <= threshold_otsu(page))).all()
    assert "`background`" in get_warnings(result.notices)[0]
    assert not get_warnings(cs.auto_threshold(page, objects="dark", background=15).notices)


def test_large_object_is_not_classified_as_illumination():
    disc = make_vignette() > 600
    result = cs.auto_threshold(np.random.default_rng(0).normal(3.0 * disc))
    assert np.mean(result.labels == disc) > 0.9
    assert not get_warnings(result.notices)
    for noiseless_image in (
        make_vignette(),
        make_vignette().round(),
        (make_vignette() / 4).astype(np.uint8),
    ):
        assert 0.2 < cs.auto_threshold(noiseless_image).labels.mean() < 0.8
