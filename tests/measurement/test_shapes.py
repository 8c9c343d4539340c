"""Every column of `measure` against an independent oracle."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from scipy.special import ellipe
from skimage.measure import regionprops

import napari_classicseg as cs
from napari_classicseg.measurement import _medians, _moments, _runs

SEEDS = st.integers(0, 9999)
SHAPES = st.sampled_from([(12, 17), (5, 8, 9)])


def make_random_labels(seed, shape):
    """Labels from a single pixel to half of the image."""
    probabilities = [0.46, 0.01, 0.03, 0.5]
    return np.random.default_rng(seed).choice([0, 1, 4, 70_000], shape, p=probabilities)


def get_side_midpoints(mask):
    half_offsets = np.vstack([np.eye(mask.ndim), -np.eye(mask.ndim)]) / 2
    return (np.argwhere(mask)[:, None] + half_offsets).reshape(-1, mask.ndim)


@given(SEEDS, SHAPES)
def test_hulls_match_qhull_under_any_affine(seed, shape):
    labels = make_random_labels(seed, shape)
    ndim = len(shape)
    affine = np.eye(ndim + 1)
    affine[:-1] += np.random.default_rng(seed).uniform(-0.4, 0.4, (ndim, ndim + 1))
    for _, row in cs.measure(labels, affine=affine, unit="nm").iterrows():
        mask = labels == row["label"]
        planes = ConvexHull(get_side_midpoints(mask)).equations
        inside = (np.argwhere(labels >= 0) @ planes[:, :-1].T + planes[:, -1] < 1e-9).all(1)
        assert row["solidity"] == pytest.approx(mask.sum() / inside.sum())
        hull = ConvexHull(get_side_midpoints(mask) @ affine[:-1, :-1].T)
        vertices = hull.points[hull.vertices]
        assert row["max Feret diameter (nm)"] == pytest.approx(pdist(vertices).max())
        widths = np.ptp(vertices @ hull.equations[:, :-1].T, axis=0)
        assert row["min Feret diameter (nm)"] == pytest.approx(widths.min())


@given(SEEDS)
def test_solidity_matches_scikit_image(seed):
    labels = make_random_labels(seed, (12, 17)).clip(max=9)
    expected = [region.solidity for region in regionprops(labels)]
    assert cs.measure(labels)["solidity"].tolist() == pytest.approx(expected)


@given(SEEDS, SHAPES)
def test_intensities_match_numpy(seed, shape):
    labels = make_random_labels(seed, shape)
    rng = np.random.default_rng(seed)
    image = rng.normal(1e6, 9, (2, *shape)).round()
    image[1][rng.random(shape) < 0.3] = np.nan
    table = cs.measure(labels, image, channel_axis=0, channel_names=["DAPI", "GFP"])
    oracles = {"mean": np.mean, "median": np.median, "sd": np.std, "min": min, "max": max}
    for (_, row), (channel, name) in itertools.product(
        table.iterrows(), enumerate(["DAPI", "GFP"])
    ):
        values = image[channel][(labels == row["label"]) & np.isfinite(image[channel])]
        for statistic, oracle in (oracles | {"total": sum}).items():
            expected = oracle(values) if len(values) else np.nan
            actual = row[f"{statistic} intensity ({name})"]
            assert actual == pytest.approx(expected, rel=1e-11, abs=1e-9, nan_ok=True)


@given(seed=SEEDS, shape=SHAPES)
def test_measurements_are_independent_of_block_and_tile_shapes(seed, shape):
    labels = make_random_labels(seed, shape)
    labels[..., :6, :6] = 0
    image = np.random.default_rng(seed).normal(1e6, 9, shape)
    image[labels == 1] = np.nan
    expected = cs.measure(labels, image)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(_runs.BLOCK_SHAPES, len(shape), (3, 6, 6))
        patch.setitem(_moments.TILE_SHAPES, len(shape), (2, 4, 5))
        pd.testing.assert_frame_equal(cs.measure(labels, image), expected)
        if seed % 4 == 0:
            pd.testing.assert_frame_equal(cs.measure(da.from_array(labels), image), expected)


def test_median_is_approximated_beyond_max_distinct_values(monkeypatch):
    monkeypatch.setitem(_runs.BLOCK_SHAPES, 2, (1, 50, 100))
    monkeypatch.setattr(_medians, "MAX_DISTINCT_VALUES", 500)
    image = np.random.default_rng(0).exponential(size=(200, 100))
    actual = cs.measure(da.ones(image.shape, dtype=int), image)["median intensity"][0]
    assert (image < actual).mean() == pytest.approx(0.5, abs=2 / 500)


@pytest.mark.parametrize("pixel_index", [(0, 0), (5, 5)])
def test_extreme_value_outside_the_labels_has_no_effect(pixel_index):
    labels = np.pad(np.ones((3, 3), int), 2)
    image = np.random.default_rng(0).normal(100, 9, labels.shape).astype(np.float32)
    expected = cs.measure(labels, image)
    image[pixel_index] = -3.4e38
    pd.testing.assert_frame_equal(cs.measure(labels, image), expected, check_exact=True)


@given(SEEDS, SHAPES)
def test_sizes_centroids_and_axes_are_exact_under_any_affine(seed, shape):
    labels = make_random_labels(seed, shape)
    ndim = len(shape)
    affine = 0.4 * np.eye(ndim + 1)
    affine[:-1] += np.random.default_rng(seed).uniform(-0.1, 0.1, (ndim, ndim + 1))
    linear_part = affine[:-1, :-1]
    # Two Gauss points along each axis have exactly the moments of a pixel.
    gauss_offsets = np.array(list(itertools.product([-1, 1], repeat=ndim))) / np.sqrt(12)
    interior_mask = np.pad(np.ones(np.subtract(shape, 2), bool), 1)
    for _, row in cs.measure(labels, affine=affine, unit="nm").iterrows():
        mask = labels == row["label"]
        points = (np.argwhere(mask)[:, None] + gauss_offsets).reshape(
            -1, ndim
        ) @ linear_part.T + affine[:-1, -1]
        size = mask.sum() * np.linalg.det(linear_part)
        radius = row["diameter (nm)"] / 2
        assert row["pixels"] == mask.sum()
        assert row["area (nm²)" if ndim == 2 else "volume (nm³)"] == pytest.approx(size)
        assert size == pytest.approx(np.pi * radius**2 * (1 if ndim == 2 else 4 * radius / 3))
        assert [row[f"{axis} (nm)"] for axis in "zyx"[-ndim:]] == pytest.approx(points.mean(0))
        min_variance, *_, max_variance = np.linalg.eigvalsh(np.cov(points.T, bias=True))
        factor = 16 if ndim == 2 else 20
        assert row["major axis (nm)"] == pytest.approx(np.sqrt(factor * max_variance))
        assert row["minor axis (nm)"] == pytest.approx(np.sqrt(factor * min_variance))
        assert row["eccentricity"] == pytest.approx(np.sqrt(1 - min_variance / max_variance))
        assert row["on border"] == (mask & ~interior_mask).any()


@given(SEEDS)
def test_perimeter_matches_scikit_image(seed):
    labels = make_random_labels(seed, (12, 17)).clip(max=9)
    expected = [0.5 * region.perimeter_crofton for region in regionprops(labels)]
    actual = cs.measure(labels, spacing=0.5, unit="nm")["perimeter (nm)"]
    assert actual.tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (0.8, 0.4)])
def test_rotated_ellipse_matches_analytic_values(spacing):
    y, x = (np.indices((90, 130)).T * spacing - (22, 26)).T
    major_coordinate = 0.6 * y + 0.8 * x
    minor_coordinate = 0.8 * y - 0.6 * x
    ellipse = (major_coordinate / 20) ** 2 + (minor_coordinate / 12) ** 2 <= 1
    row = cs.measure(ellipse, spacing=spacing, unit="nm").iloc[0]
    perimeter = 4 * 20 * ellipe(0.8**2)
    expected = {
        "perimeter (nm)": perimeter,
        "circularity": 4 * np.pi * (np.pi * 20 * 12) / perimeter**2,
        "eccentricity": 0.8,
        "max Feret diameter (nm)": 40,
        "min Feret diameter (nm)": 24,
        "solidity": 1,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=0.025)


def test_spheroid_matches_analytic_surface_and_sphericity():
    z, y, x = (np.indices((25, 23, 23)).T * (1, 0.5, 0.5) - (12.2, 5.4, 5.6)).T
    spheroid = (z / 11) ** 2 + (y / 5) ** 2 + (x / 5) ** 2 <= 1
    row = cs.measure(spheroid, spacing=(1, 0.5, 0.5), unit="cm").iloc[0]
    volume = 4 / 3 * np.pi * 11 * 25
    eccentricity = np.sqrt(1 - 25 / 121)
    surface = 2 * np.pi * 25 * (1 + 11 / 5 * np.arcsin(eccentricity) / eccentricity)
    assert row["volume (mL)"] == pytest.approx(volume, rel=0.01)
    # Thirteen directions are exact on average. A long object along the coarse axis is off the most.
    assert row["surface (cm²)"] == pytest.approx(surface, rel=0.05)
    assert row["sphericity"] == pytest.approx(np.cbrt(36 * np.pi * volume**2) / surface, rel=0.05)


def test_singleton_axes_do_not_affect_measurements():
    plane = make_random_labels(0, (12, 17))
    expected = cs.measure(plane, spacing=(2, 3))
    actual = cs.measure(plane[:, None], spacing=(2, 9, 3), axis_names="yzx")
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert cs.measure([[1], [1]], spacing=(2, 3))["min Feret diameter (unit)"][0] == pytest.approx(
        3
    )


def test_channels_with_the_same_name_or_none_keep_their_own_columns():
    table = cs.measure([[1]], [[[1, 2, 3]]], channel_axis=2, channel_names=["a", "a", ""])
    assert table.filter(like="mean").iloc[0].to_dict() == {
        "mean intensity (a channel 0)": 1,
        "mean intensity (a channel 1)": 2,
        "mean intensity (channel 2)": 3,
    }
    with pytest.raises(cs.InputError, match="one name for each"):
        cs.measure([[1]], [[1]], channel_names=["a", "b"])


def test_circularity_and_sphericity_are_clipped_to_1():
    assert cs.measure([[1]])["circularity"][0] == 1
    assert cs.measure(np.pad([[[1]]], 1))["sphericity"][0] == 1
