import numpy as np
import pytest
import skimage.data
from helpers.phantoms import (
    BALL,
    BALL_MASK,
    DISC,
    DISC_MASK,
    compute_dice,
    compute_purity,
    is_connected_partition,
    make_noisy_image,
)
from scipy import ndimage
from skimage import feature
from skimage.segmentation import find_boundaries

import napari_classicseg as cs
from napari_classicseg.methods.edges.relax_edges import relax_cracks


def compute_adjacent_fraction(edges, reference):
    """Return the fraction of `edges` that lies within one pixel of `reference`."""
    return ndimage.maximum_filter(reference > 0, 3)[edges > 0].mean()


@pytest.mark.parametrize(("name", "sigma"), [("camera", 1), ("camera", 3), ("coins", 2)])
def test_canny_agrees_with_scikit_image(name, sigma):
    image = getattr(skimage.data, name)().astype(float)
    actual = cs.canny(image, sigma=sigma, low=20, high=50).labels[2:-2, 2:-2]
    expected = feature.canny(image, sigma, 20, 50, mode="nearest")[2:-2, 2:-2]
    assert (
        min(
            compute_adjacent_fraction(actual, expected), compute_adjacent_fraction(expected, actual)
        )
        >= 0.98
    )


@pytest.mark.parametrize(
    ("image", "truth", "axis"),
    [
        (DISC * np.uint16(16), DISC_MASK, None),
        (DISC - np.int16(1000), DISC_MASK, None),
        (BALL, BALL_MASK, None),
        (np.stack([DISC, 220 - DISC, DISC * 0]), DISC_MASK, 0),
    ],
)
def test_canny_defaults_find_only_the_outline(image, truth, axis):
    edges = cs.canny(image, channel_axis=axis).labels
    outline = find_boundaries(truth, mode="inner")
    assert (
        min(compute_adjacent_fraction(edges, outline), compute_adjacent_fraction(outline, edges))
        > 0.99
    )


def test_canny_finds_nothing_in_noise():
    assert not cs.canny(make_noisy_image(np.zeros((100, 100)))).labels.any()


@pytest.mark.parametrize(
    ("vertex_types", "min_change", "max_change"),
    [
        *(((0, n), -1, -0.05) for n in (0, 2, 3)),
        ((0, 1), 0, 0.05),
        ((1, 1), 0.25, 1),
        *(((1, n), 0.05, 0.25) for n in (2, 3)),
        *((vertex_types, 0, 0) for vertex_types in ((2, 2), (2, 3), (3, 3))),
    ],
)
def test_confidence_update_matches_vertex_types(vertex_types, min_change, max_change):
    top_cracks = [(0, 2, 3), (1, 3, 2), (1, 3, 3)]
    bottom_cracks = [(0, 4, 3), (1, 4, 2), (1, 4, 3)]
    for top, bottom in (vertex_types, vertex_types[::-1]):
        cracks = np.zeros((2, 8, 8), np.float32)
        cracks[0, 3, 3] = 0.5
        for index in top_cracks[:top] + bottom_cracks[:bottom]:
            cracks[index] = 1
        assert min_change <= relax_cracks(cracks)[0, 3, 3] - 0.5 <= max_change
        assert (
            min_change
            <= relax_cracks(cracks[::-1].swapaxes(1, 2).copy())[1, 3, 3] - 0.5
            <= max_change
        )


def test_relaxation_closes_a_gap_and_removes_isolated_cracks():
    image = make_noisy_image(np.tile(np.repeat([0, 1], 20), (40, 1)), (0, 100), 2)
    image[19:21, 17:23] = np.linspace(0, 100, 8)[1:-1]  # The step is smeared over two rows.
    image[:, :8] += np.where(np.arange(40) == 8, 70, 0)[:, None] * (np.arange(8) == 0)
    before, after = (cs.relax_edges(image, iterations=n).labels for n in (0, 10))
    assert not before[19:21].any()
    assert before[:, :8].any()
    assert after[2:-2, 18:23].any(1).all()
    assert not after[:, 2:8].any()


@pytest.mark.parametrize("detector", ["canny", "relaxation"])
def test_edges_enclose_regions(detector):
    labels = cs.edge_regions(DISC, detector=detector).labels
    assert is_connected_partition(labels)
    assert labels.max() == 2
    assert compute_purity(labels, DISC_MASK) > 0.995


def test_edges_enclose_regions_in_a_volume():
    labels = cs.edge_regions(BALL).labels
    assert labels.max() == 2
    assert compute_purity(labels, BALL_MASK) > 0.995


def test_traced_boundary_follows_edge():
    points = [(13, 32), (24, 43), (35, 32), (24, 21)]
    assert compute_dice(cs.trace_boundary(DISC, points=points).labels > 0, DISC_MASK) > 0.93
    arc = cs.trace_boundary(DISC, points=points[:3], closed=False).labels
    assert compute_adjacent_fraction(arc, find_boundaries(DISC_MASK)) == 1
    assert not arc[:, :30].any()


@pytest.mark.parametrize("shape", [(1, 40), (2, 3), (37, 61), (300, 9000)])
@pytest.mark.parametrize(("sigma", "spacing"), [(0, 1), (0.7, 1), (2, (1.5, 1))])
def test_canny_fused_pass_equals_separate_stages(shape, sigma, spacing):
    image = np.random.default_rng(0).random(shape, np.float32)
    settings = {"sigma": sigma, "low": 0.05, "high": 0.05, "spacing": spacing}
    result = cs.canny(image, **settings)
    assert (result.labels != (result.maps["thinned"] >= 0.05)).mean() < 1e-4
