"""The distinction between a black fill and data that is clipped at zero."""

import numpy as np

from napari_classicseg.core.validation import as_image
from napari_classicseg.numerics.histograms.histogram import compute_histogram
from napari_classicseg.numerics.histograms.padding import find_black_fill

SHAPE = (400, 400)


def find_fill_in_rounded(values):
    image = as_image(values.clip(0).round().astype(np.uint16))
    return find_black_fill(image, compute_histogram(image))


def test_black_box_is_a_fill_under_uneven_illumination():
    values = np.random.default_rng(0).normal(np.linspace(100, 600, SHAPE[1]), 5, SHAPE)
    values[-20:, :50] = 0
    assert find_fill_in_rounded(values) == 0


def test_clipped_background_is_not_a_fill():
    values = np.random.default_rng(0).normal(1.5, 0.7, SHAPE)
    values[:40, :40] = np.linspace(50, 200, 40)
    assert find_fill_in_rounded(values) is None


def test_clipped_dark_object_is_not_a_fill():
    values = np.random.default_rng(0).normal(200, 3, SHAPE)
    values[:30, :30] -= 200
    assert find_fill_in_rounded(values) is None
