import heapq
import itertools

import numpy as np
import pytest
from helpers.phantoms import (
    BALL,
    BALL_MASK,
    DISC,
    DISC_MASK,
    compute_purity,
    is_connected_partition,
    make_ball,
    make_noisy_image,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import segmentation

import napari_classicseg as cs

random_seeds = st.integers(0, 10_000)
shapes = st.sampled_from([(17, 41), (1, 30), (7, 9, 20)])


def make_random_image(seed, shape, sigma=1.0):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), sigma)
    return (image - image.min()) / np.ptp(image)


def make_random_points(seed, shape, count):
    flat_indices = np.random.default_rng(seed).choice(np.prod(shape), count, replace=False)
    return np.column_stack(np.unravel_index(flat_indices, shape))


@given(random_seeds, shapes, st.integers(0, 120), st.integers(1, 2))
def test_grow_region_with_tolerance_equals_flood_fill(seed, shape, tolerance, connectivity):
    image = (make_random_image(seed, shape) * 255).astype(np.uint8)
    (point,) = make_random_points(seed, shape, 1)
    result = cs.grow_region(image, points=[point], tolerance=tolerance, connectivity=connectivity)
    options = {"tolerance": tolerance, "connectivity": connectivity}
    assert (result.labels == segmentation.flood(image.astype(int), tuple(point), **options)).all()


def test_tolerance_bounds_do_not_overflow_uint8():
    image = np.array([[7, 8, 10, 12, 13, 2, 250, 255, 3]], np.uint8)
    assert image[cs.grow_region(image, points=[(0, 2)], tolerance=2.5).labels > 0].tolist() == [
        8,
        10,
        12,
    ]
    assert image[cs.grow_region(image, points=[(0, 6)], tolerance=10).labels > 0].tolist() == [
        250,
        255,
    ]


@pytest.mark.parametrize("criterion", ["seed", "mean", "neighbor", "confidence"])
def test_default_tolerances_fill_the_object(criterion):
    colored = np.stack(
        [make_noisy_image(DISC_MASK, (60, 60 + gain), seed=abs(gain)) for gain in (100, 1, -50)], -1
    )
    for image, truth, axis in (
        (DISC, DISC_MASK, None),
        (BALL, BALL_MASK, None),
        (colored, DISC_MASK, -1),
    ):
        point = np.array(truth.shape) // 2
        labels = cs.grow_region(
            image, points=[point], criterion=criterion, channel_axis=axis
        ).labels
        assert not labels[~truth].any()
        assert labels[truth].mean() > 0.96


def test_distance_size_and_width_limits_restrict_region():
    connected_discs = make_ball((40, 90), (20, 20), 12) | make_ball((40, 90), (20, 70), 12)
    connected_discs[19:21, 20:70] = True

    def grow_with_limit(tolerance=50, **limit):
        return (
            cs.grow_region(
                make_noisy_image(connected_discs),
                points=[(20, 20)],
                spacing=0.5,
                tolerance=tolerance,
                **limit,
            ).labels
            > 0
        )

    assert (grow_with_limit() == connected_discs).all()
    assert (grow_with_limit(max_distance=4) == make_ball(connected_discs.shape, (20, 20), 8)).all()
    assert (
        grow_with_limit(max_distance=4, tolerance=None)
        == make_ball(connected_discs.shape, (20, 20), 8)
    ).all()
    assert grow_with_limit(max_size=25, tolerance=None).sum() == 100
    assert grow_with_limit(max_size=25).sum() == 100
    assert grow_with_limit(min_width=2)[:, :30].sum() == connected_discs[:, :30].sum()
    assert not grow_with_limit(min_width=2)[:, 40:].any()


@pytest.mark.parametrize("method", [cs.grow_region, cs.grow_competing, cs.watershed, cs.graph_cut])
def test_seeds_are_validated_rounded_and_labeled(method):
    image = DISC.astype(float)
    image[5, 6] = np.nan
    for point in ((48, 0), (-1, 3), (5, 6), (47, 1)):
        with pytest.raises(cs.InputError, match=rf"seed \({point[0]}, {point[1]}\)"):
            method(image, points=[(24, 32), point], mask=np.arange(48)[:, None] + image * 0 != 47)
    expected = method(DISC, points=[(24, 32), (2, 2)]).labels
    assert (method(DISC, points=[(23.6, 32.4), (24, 32), (2, 2)]).labels == expected).all()
    assert set(np.unique(method(DISC, points={7: [(24, 32)], 300: [(2, 2)]}).labels)) == {7, 300}
    if method is not cs.watershed:
        with pytest.raises(cs.InputError, match="no seed"):
            method(DISC)


@pytest.mark.parametrize("method", [cs.grow_region, cs.grow_competing, cs.watershed])
def test_seeds_on_a_plateau_meet_in_the_middle(method):
    labels = method(np.zeros((9, 20)), points=[(4, 2), (4, 17)]).labels
    assert (labels == np.repeat([1, 2], 10)).all()


@given(random_seeds, shapes, st.integers(1, 2))
def test_watershed_matches_scikit_image(seed, shape, connectivity):
    relief = make_random_image(seed, shape).argsort(None).argsort().reshape(shape)  # No ties.
    minima = relief == ndimage.minimum_filter(
        relief,
        footprint=ndimage.generate_binary_structure(len(shape), connectivity),
        mode="nearest",
    )
    markers = ndimage.label(minima)[0]
    result = cs.watershed(relief, scribbles=markers, relief="intensity", connectivity=connectivity)
    assert (result.labels == segmentation.watershed(relief, markers, connectivity)).all()


def test_watershed_keeps_minima_of_the_given_depth():
    relief = [[0, 9, 6, 9, 2, 9]]
    counts = [
        cs.watershed(relief, relief="intensity", depth=depth).labels.max() for depth in (2, 5, 8)
    ]
    assert counts == [3, 2, 1]


def grow_reference_regions(image, points):
    """Run the seeded region growing of Adams and Bischof (1994) without quantization."""
    labels = np.zeros(image.shape, int)
    is_queued = np.zeros(image.shape, bool)
    region_values = {}
    queue = []
    insertion_counter = itertools.count()

    def list_neighbors(index):
        offsets = itertools.product(range(image.ndim), (-1, 1))
        neighbors = (
            tuple(coordinate + step * (i == axis) for i, coordinate in enumerate(index))
            for axis, step in offsets
        )
        return [
            neighbor
            for neighbor in neighbors
            if min(neighbor) >= 0 and np.less(neighbor, image.shape).all()
        ]

    def compute_difference(index, label):
        return abs(image[index] - np.mean(region_values[label]))

    def enqueue_neighbors(index):
        for neighbor in list_neighbors(index):
            if not is_queued[neighbor]:
                is_queued[neighbor] = True
                heapq.heappush(
                    queue,
                    (
                        compute_difference(neighbor, labels[index]),
                        next(insertion_counter),
                        neighbor,
                    ),
                )

    for label, index in enumerate(map(tuple, points), 1):
        labels[index] = label
        is_queued[index] = True
        region_values[label] = [image[index]]
    for index in map(tuple, points):
        enqueue_neighbors(index)
    while queue:
        index = heapq.heappop(queue)[2]
        labels[index] = min(
            {labels[neighbor] for neighbor in list_neighbors(index)} - {0},
            key=lambda label: compute_difference(index, label),
        )
        region_values[labels[index]].append(image[index])
        enqueue_neighbors(index)
    return labels


def test_grow_competing_matches_reference_implementation():
    agreements = []
    for seed, shape in itertools.product(range(8), [(14, 18), (5, 7, 8)]):
        image = make_random_image(seed, shape)
        points = make_random_points(seed, shape, 4)
        labels = cs.grow_competing(image, points=points).labels
        agreements.append((labels == grow_reference_regions(image, points)).mean())
    # Differences closer than 1/4096 of the range count as ties.
    assert np.median(agreements) == 1
    assert np.mean(agreements) > 0.99


PARTITIONS = {
    "grow_all": {},
    "split_merge": {},
    "superpixels": {"count": 9},
    "merge_regions": {"count": 4},
    "edge_regions": {},
    "mean_shift": {"min_size": 3},
    "watershed": {},
}


@pytest.mark.parametrize("name", PARTITIONS)
@given(random_seeds, shapes, st.booleans(), st.sampled_from([1, 3]))
def test_partitions_are_complete_and_connected(name, seed, shape, masked, channels):
    image = np.stack([make_random_image(seed + channel, shape) for channel in range(channels)])
    mask = make_random_image(seed + 9, shape, 0.7) > 0.3 if masked else None
    spacing = (2.5, 1, 1)[-len(shape) :]
    result = getattr(cs, name)(
        image, mask=mask, spacing=spacing, channel_axis=0, **PARTITIONS[name]
    )
    assert is_connected_partition(result.labels, mask)


@pytest.mark.parametrize("method", [cs.grow_all, cs.split_merge, cs.merge_regions, cs.watershed])
def test_defaults_find_the_disc(method):
    labels = method(DISC).labels
    assert compute_purity(labels, DISC_MASK) > 0.99
    assert np.sort(np.bincount(labels.ravel()))[-2:].sum() > 0.98 * DISC.size


def test_quadtree_blocks_are_homogeneous_and_nested_in_regions():
    result = cs.split_merge(DISC, tolerance=20)
    blocks = result.maps["blocks"]
    assert all(np.ptp(DISC[box]) <= 40 for box in ndimage.find_objects(blocks))
    assert compute_purity(blocks, result.labels) == 1


@pytest.mark.parametrize("rule", ["slic", "felzenszwalb"])
def test_superpixels_follow_12_bit_disc_under_disconnected_mask(rule):
    mask = np.pad(np.ones((40, 56), bool), 4)
    mask[0, 0] = mask[47, 30] = True
    labels = cs.superpixels(DISC * np.uint16(16), count=30, method=rule, mask=mask).labels
    assert labels.max() == 30
    assert is_connected_partition(labels, mask)
    assert compute_purity(labels, DISC_MASK) > 0.99


def test_merge_results_for_different_counts_are_nested():
    image = make_random_image(0, (60, 70), 3)
    result = cs.merge_regions(image, count=12)
    assert (result.model.labels(5) == cs.merge_regions(image, count=5).labels).all()
    assert compute_purity(result.labels, result.model.labels(5)) == 1


def test_merging_preserves_ball_with_anisotropic_spacing():
    truth = make_ball((24, 100, 100), (12, 50, 50), 16, (4, 1, 1))
    labels = cs.merge_regions(make_noisy_image(truth), spacing=(4, 1, 1)).labels
    assert labels.max() <= 3
    assert compute_purity(labels, truth) > 0.995


def test_watershed_is_robust_to_hot_pixel():
    image = make_noisy_image(DISC_MASK, (120, 320)).astype(np.uint16)
    image[5, 50] = 65535
    assert compute_purity(cs.watershed(image).labels, DISC_MASK) > 0.99
