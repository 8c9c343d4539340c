"""The flood on packed bits, against SciPy's labeling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_classicseg.numerics.morphology.flood_fill import (
    RangeMask,
    fill_from_seeds,
    find_connected_pixels,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    seed=st.integers(0, 1000),
    depth=st.sampled_from([1, 4]),
    height=st.sampled_from([1, 9]),
    width=st.sampled_from([1, 63, 64, 65, 128, 200]),
    fill_fraction=st.sampled_from([0.3, 0.6, 0.98]),
    connectivity=st.integers(1, 3),
)
def test_flood_returns_components_that_contain_a_seed(
    seed, depth, height, width, fill_fraction, connectivity
):
    allowed, seeds = np.random.default_rng(seed).random((2, depth, height, width))
    allowed = allowed < fill_fraction
    seeds = seeds < 0.01
    components, _ = ndimage.label(allowed, ndimage.generate_binary_structure(3, connectivity))
    expected = np.isin(components, components[seeds & allowed])
    for seed_argument in (seeds, np.flatnonzero(seeds)):
        assert np.array_equal(find_connected_pixels(allowed, seed_argument, connectivity), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, np.float32])
@pytest.mark.parametrize(
    ("low", "high"), [(-1e40, 1e40), (2.5, 6.5), (2.2, 2.8), (-9, -2), (1e30, 1e31), (0, 0)]
)
def test_bounds_do_not_wrap_or_round_inward(dtype, low, high):
    values = np.arange(100).astype(dtype).reshape(1, 1, -1)
    range_mask = RangeMask(values, low, high)
    float_values = values.astype(float)
    assert np.array_equal(
        fill_from_seeds(range_mask, range_mask, 1), (float_values >= low) & (float_values <= high)
    )
