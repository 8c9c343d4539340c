"""`grow_region` without a tolerance: the object under the click."""

import tracemalloc

import numpy as np
import pytest
from helpers.phantoms import (
    BALL,
    BALL_MASK,
    DISC,
    DISC_MASK,
    compute_dice,
    make_ball,
    make_noisy_image,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, segmentation

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.methods.regions._object_search.level_maps import (
    UNREACHED_LEVEL,
    erode_level_map,
    fill_level_map_holes,
    flood_level_map,
)


def segment_at_point(image, point, **settings):
    return cs.grow_region(image, points=[point], **settings).labels > 0


def make_connected_discs(passage_width=2):
    """Return a mask of two discs that are joined by a passage of `passage_width` pixels."""
    mask = make_ball((40, 90), (20, 20), 12) | make_ball((40, 90), (20, 70), 12)
    mask[19 : 19 + passage_width, 20:70] = True
    return mask


@given(st.integers(0, 10_000), st.sampled_from([(1, 15, 21), (6, 7, 9)]))
def test_level_maps_equal_binary_operations_at_every_level(seed, shape):
    level_map = (
        np.random.default_rng(seed).choice([0, 3, 7, 9, UNREACHED_LEVEL], shape).astype(np.uint8)
    )
    start = np.array([seed % level_map.size])
    for level in (0, 3, 7, 9):
        region = level_map <= level
        components = ndimage.label(region)[0]
        expected = region & (components == components.flat[start[0]])
        assert ((flood_level_map(level_map, start) <= level) == expected).all()
        assert (
            (fill_level_map_holes(level_map) <= level)
            == ndimage.binary_fill_holes(region.squeeze())
        ).all()
        eroded = ndimage.binary_erosion(region, border_value=1)
        assert ((erode_level_map(level_map, 1, (1, 1, 1)) <= level) == eroded).all()


def test_noise_free_object_is_segmented_exactly():
    assert (segment_at_point(DISC, (20, 37)) == DISC_MASK).all()
    assert (segment_at_point(255 - DISC, (24, 32)) == DISC_MASK).all()
    assert (segment_at_point(BALL, (10, 12, 14)) == BALL_MASK).all()


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sampled_from([4, 9, 30, 140]), st.sampled_from([0, 5, 20]))
def test_disc_is_segmented_at_any_radius_and_noise_level(seed, radius, deviation):
    truth = make_ball((400, 500), (190, 260), radius)
    mask = segment_at_point(
        make_noisy_image(truth, deviation=deviation, seed=seed), (190, 260 + radius // 3)
    )
    assert compute_dice(mask, truth) > 0.88


@pytest.mark.parametrize(("ndim", "radius"), [(2, 8), (2, 20), (2, 60), (3, 12)])
def test_object_is_separated_from_touching_neighbor(ndim, radius):
    shape = (*[4 * radius] * (ndim - 1), 6 * radius)
    center = [2 * radius] * (ndim - 1)
    expected, neighbor = (
        make_ball(shape, (*center, position * radius), radius) for position in (2, 3.85)
    )
    assert (
        compute_dice(
            segment_at_point(make_noisy_image(expected | neighbor), (*center, 2 * radius)), expected
        )
        > 0.94
    )


def test_region_excludes_leak_through_narrow_passage():
    expected = make_ball((120, 160), (60, 40), 15)
    leak = np.zeros(expected.shape, bool)
    leak[58:62] = np.arange(160) > 40
    leak[:, 80:] = True
    assert (
        compute_dice(segment_at_point(make_noisy_image(expected | leak), (60, 40)), expected) > 0.97
    )


def test_textured_nucleus_is_segmented_completely():
    truth = make_ball((120, 120), (60, 60), 25)
    class_map = (
        truth + make_ball(truth.shape, (52, 55), 3) * 1 + make_ball(truth.shape, (68, 66), 5) * 2
    )
    image = ndimage.gaussian_filter(make_noisy_image(class_map, (20, 100, 190, 40)), 1)
    for point in ((60, 60), (52, 55), (60, 75)):
        assert compute_dice(segment_at_point(image, point), truth) > 0.94


def test_inner_of_two_nested_objects_is_selected():
    shape = (40, 100, 100)
    spacing = (2.5, 1, 1)
    organ = make_ball(shape, (20, 45, 40), 20, spacing)
    body = make_ball((100, 100), (50, 50), 46)
    scan = make_noisy_image(organ * 1 + body, (-1000, 30, 130), deviation=15)
    assert compute_dice(segment_at_point(scan, (20, 45, 40), spacing=spacing), organ) > 0.93


def test_cavity_in_volume_is_filled():
    shape = (50, 50, 50)
    cavity = make_ball(shape, (25, 25, 30), 4)
    volume = make_noisy_image(make_ball(shape, (25, 25, 25), 16) & ~cavity)
    assert segment_at_point(volume, (25, 25, 18))[cavity].all()


def test_long_tube_is_segmented_completely():
    tube = np.zeros((30, 40, 140), bool)
    tube[..., 10:130] = make_ball((30, 40), (15, 20), 4)[..., None]
    assert compute_dice(segment_at_point(make_noisy_image(tube), (15, 20, 20)), tube) > 0.97


def test_object_extends_through_all_slices_of_thin_stack():
    truth = np.tile(make_ball((100, 100), (50, 50), 20), (5, 1, 1))
    assert (
        compute_dice(segment_at_point(make_noisy_image(truth, deviation=20), (2, 50, 50)), truth)
        > 0.95
    )


def test_object_is_separated_by_color_at_equal_brightness():
    image = np.stack(
        [make_noisy_image(DISC_MASK, (120, 120 + gain), seed=60 + gain) for gain in (50, -50)], -1
    )
    assert compute_dice(segment_at_point(image, (24, 32), channel_axis=-1), DISC_MASK) > 0.98


@pytest.mark.parametrize("point", [(2, 2), (8, 10), (24, 55), (40, 30)])
def test_seed_in_background_gives_warning(point):
    result = cs.grow_region(DISC, points=[point])
    assert get_warnings(result.notices)
    assert not result.labels[DISC_MASK].any()
    assert not get_warnings(cs.grow_region(DISC, points=[(24, 32)]).notices)


def test_peak_memory_is_dominated_by_output_labels():
    image = np.pad(DISC, ((0, 3000), (0, 3000)), constant_values=60)
    segment_at_point(DISC, (24, 32))
    tracemalloc.start()
    labels = cs.grow_region(image, points=[(24, 32)]).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels[:48, :64] == DISC_MASK).all()
    assert peak < 2 * labels.nbytes


def test_dragging_size_chart_scales_tolerance():
    coins = data.coins()
    points = [(200, 120), (54, 155)]
    result = cs.grow_region(coins, points=points)
    chart = result.charts["Size"]
    assert chart.levels == [result.chosen["tolerance"]]
    (curve,) = chart.curves
    sizes = []
    for factor in (0.3, 1, 1.3):
        level = chart.levels[0] * factor
        dragged = cs.grow_region(coins, points=points, **chart.create_call([level]).settings)
        assert dragged.charts["Size"].levels == pytest.approx([level])
        assert (dragged.labels == result.labels).all() == (factor == 1)
        sizes.append(np.count_nonzero(dragged.labels == 2))
    assert sizes == sorted(sizes)
    assert np.interp(chart.levels[0], curve.x, curve.y) == pytest.approx(sizes[1], rel=0.1)


def test_flood_size_chart_matches_scikit_image_flood():
    (curve,) = cs.grow_region(DISC, points=[(2, 2)], tolerance=50).charts["Size"].curves
    for tolerance, size in zip(curve.x[5::20], curve.y[5::20], strict=True):
        assert (
            size
            == segmentation.flood(DISC * 1.0, (2, 2), tolerance=tolerance, connectivity=1).sum()
        )


def test_min_width_overrides_automatic_separation():
    assert not segment_at_point(make_noisy_image(make_connected_discs(6)), (20, 20))[:, 40:].any()
    assert (
        cs.grow_region(make_noisy_image(make_connected_discs(6)), points=[(20, 20)]).chosen[
            "min_width"
        ]
        > 6
    )
    assert (
        segment_at_point(make_noisy_image(make_connected_discs(6)), (20, 20), min_width=0)
        == make_connected_discs(6)
    ).all()


def test_min_width_applies_to_coarse_pixels_or_gives_notice():
    def grow_with_min_width(width):
        options = {"tolerance": 0.5, "spacing": 1.15, "min_width": width}
        return cs.grow_region(make_connected_discs(1), points=[(20, 20)], **options)

    assert not grow_with_min_width(2).labels[:, 40:].any()
    assert grow_with_min_width(2).labels[:, :30].sum() == make_connected_discs(1)[:, :30].sum()
    assert not grow_with_min_width(2).notices
    assert "over one pixel, 1.15" in grow_with_min_width(1).notices[0]
    assert "whole region is narrower" in grow_with_min_width(50).notices[0]


@pytest.mark.parametrize("options", [{"tolerance": 50}, {"min_width": 0}])
@pytest.mark.parametrize("seed", [(20, 20), (10, 20)])
def test_outside_point_cuts_leak_at_narrowest_passage(options, seed):
    mask = segment_at_point(
        make_noisy_image(make_connected_discs(8)), seed, outside=[(20, 70), (0, 0)], **options
    )
    assert (mask[:, :30] == make_connected_discs(8)[:, :30]).all()
    assert not mask[:, 60:].any()


def test_outside_points_are_excluded_and_validated():
    for outside_point in ((24, 33), (24, 40), (20, 28)):
        mask = segment_at_point(DISC, (24, 32), outside=[outside_point])
        assert mask[24, 32]
        assert not mask[outside_point]
    for outside_point, message in (
        ((24, 32), "both"),
        ((-1, 3), "beyond"),
        ((1, 2, 3), "2 numbers"),
    ):
        with pytest.raises(cs.InputError, match=message):
            segment_at_point(DISC, (24, 32), outside=[outside_point])


@settings(max_examples=60)
@given(
    st.integers(0, 10_000),
    st.sampled_from(
        [(1, 200), (2, 2), (3, 170), (90, 131), (2, 50, 45), (41, 3, 50), (25, 30, 47)]
    ),
    st.sampled_from([0.05, 1, 4]),
    st.booleans(),
)
def test_region_is_one_component_that_contains_its_seed(seed, shape, factor, masked):
    rng = np.random.default_rng(seed)
    image = ndimage.gaussian_filter(rng.random(shape), rng.choice([0, 2, 9]))
    point, outside_point = (
        np.unravel_index(position, shape) for position in rng.choice(image.size, 2, replace=False)
    )
    mask = ndimage.gaussian_filter(rng.random(shape), 2) > (0.49 if masked else 0)
    mask[point] = True
    spacing = rng.choice([1, 1.4, 7], len(shape))
    result = cs.grow_region(
        image,
        points=[point],
        outside=[outside_point],
        mask=mask,
        spacing=spacing,
        tolerance_factor=factor,
    )
    assert result.labels[point]
    assert not result.labels[outside_point]
    assert not result.labels[~mask].any()
    assert ndimage.label(result.labels)[1] == 1
    assert all(result.charts.values())
