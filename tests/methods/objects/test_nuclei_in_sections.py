"""`nuclei` and `grow_region` on synthetic H&E sections with ground truth."""

import dask.array as da
import numpy as np
import pytest
from helpers.phantoms import make_ball
from scipy import ndimage

import napari_classicseg as cs
from napari_classicseg.core import tiling

SHAPE = (240, 240)
CENTERS = [(y, x) for y in range(30, 240, 60) for x in range(30, 240, 60)]


def make_disc_labels(radius, shift=0):
    return sum(
        label * make_ball(SHAPE, (y, x + shift), radius) for label, (y, x) in enumerate(CENTERS, 1)
    )


def render_section(hematoxylin):
    """Return an RGB image of the optical density `hematoxylin`, among eosin-stained fibers."""
    rng = np.random.default_rng(0)
    fibers = ndimage.gaussian_filter(rng.normal(size=SHAPE), (1, 8))
    eosin = (0.3 + 0.2 * fibers / fibers.std()).clip(0) * (hematoxylin == 0)
    stains = np.dstack([ndimage.gaussian_filter(hematoxylin, 0.8) + 0.05, eosin])
    return rng.poisson(10_000 * 10 ** -(stains @ [[0.6, 0.72, 0.35], [0.15, 0.9, 0.4]]))


def compute_object_f1(labels, truth):
    return cs.compare(np.asarray(labels), truth).object_f1


@pytest.mark.parametrize("radius", [10, 14])
def test_pale_nucleus_with_granular_boundary_and_nucleolus_is_one_object(radius):
    truth = make_disc_labels(radius)
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=SHAPE), 1.5)
    boundary = (truth > 0) & (make_disc_labels(radius - 3) == 0)
    stain = 0.1 * (truth > 0) + boundary * (0.6 + 0.2 * texture / texture.std()).clip(0)
    result = cs.nuclei(
        render_section(stain + 0.7 * (make_disc_labels(2, shift=2) > 0)), channel_axis=-1
    )
    assert compute_object_f1(result.labels, truth) == 1
    assert result.chosen["diameter"] > radius


def test_pale_nucleus_is_separated_from_overlapping_dense_nucleus():
    left = make_disc_labels(11, -9)
    right = make_disc_labels(11, 9)
    truth = np.where(left > 0, left, (right + len(CENTERS)) * (right > 0))
    labels = cs.nuclei(
        render_section(0.6 * (left > 0) + 0.35 * (right > 0)), channel_axis=-1
    ).labels
    assert compute_object_f1(labels, truth) == 1


def test_nuclei_are_found_with_anisotropic_pixels():
    truth = make_disc_labels(12)[::2]
    rgb = render_section(0.7 * (make_disc_labels(12) > 0))[::2]
    assert compute_object_f1(cs.nuclei(rgb, channel_axis=-1, spacing=(2, 1)).labels, truth) == 1


def test_tiled_section_respects_mask(monkeypatch):
    monkeypatch.setattr(tiling, "MAX_TILE_PIXEL_COUNT", 40_000)
    truth = make_disc_labels(8)
    mask = np.ones(SHAPE, bool)
    mask[:, 180:] = False
    rgb = da.from_array(render_section(0.7 * (truth > 0)), (100, 100, 3))
    assert compute_object_f1(cs.nuclei(rgb, channel_axis=-1, mask=mask).labels, truth * mask) == 1


@pytest.mark.parametrize("diameter", [None, 20])
def test_section_with_only_fibers_has_no_nuclei(diameter):
    rgb = render_section(np.zeros(SHAPE))
    assert not cs.nuclei(
        rgb, channel_axis=-1, channel="hematoxylin", diameter=diameter
    ).labels.any()


def test_seed_in_pale_nucleus_excludes_touching_dense_nucleus():
    left = make_disc_labels(11, -10)
    right = make_disc_labels(11, 10)
    rgb = render_section(0.6 * (left > 0) + 0.3 * ((right > 0) & (left == 0)))
    labels = cs.grow_region(rgb, points=[(90, 102)], channel_axis=-1).labels
    assert compute_object_f1(labels, right == right[90, 102]) == 1
    assert np.count_nonzero(labels * left) < 0.2 * np.count_nonzero(labels)


def test_seed_in_large_stained_area_selects_whole_area():
    area = make_ball(SHAPE, (120, 120), 55)
    rgb = render_section(
        0.7 * np.maximum(area, (make_disc_labels(8) > 0) & ~make_ball(SHAPE, (120, 120), 70))
    )
    assert (
        compute_object_f1(cs.grow_region(rgb, points=[(120, 120)], channel_axis=-1).labels, area)
        == 1
    )
