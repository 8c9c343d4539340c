import itertools

import maxflow
import numpy as np
import pytest
from helpers.phantoms import (
    BALL,
    BALL_MASK,
    DISC,
    DISC_MASK,
    compute_dice,
    compute_purity,
    make_ball,
    make_noisy_image,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.ndimage import gaussian_filter
from skimage import data

import napari_classicseg as cs
from napari_classicseg.methods.graphs._alpha_expansion import minimize_potts_energy
from napari_classicseg.methods.graphs._max_flow import compute_minimum_cut
from napari_classicseg.methods.graphs._spectral_partition import (
    partition_k_way,
    partition_recursively,
)


def make_random_grid_graph(seed, shape, max_capacity=30):
    """Return terminal and neighbor capacities. No arc leaves the grid."""
    rng = np.random.default_rng(seed)
    capacities = rng.integers(0, max_capacity, (3, *shape), dtype=np.int32)
    for axis in range(3):
        np.moveaxis(capacities[axis], axis, 0)[-1] = 0
    return rng.integers(-40, 41, shape, dtype=np.int32), capacities


def compute_boundary_cost(labels, capacities):
    return sum(
        (capacities[axis] * (labels != np.roll(labels, -1, axis))).sum() for axis in range(3)
    )


def compute_cut_cost(source_side, terminals, capacities):
    return np.where(source_side, -terminals, terminals).clip(min=0).sum() + compute_boundary_cost(
        source_side, capacities
    )


def compute_reference_flow(terminals, capacities):
    """Return the maximum flow according to PyMaxflow."""
    graph = maxflow.GraphInt()
    nodes = graph.add_grid_nodes(terminals.shape)
    for axis in range(3):
        step = np.zeros((3, 3, 3))
        step[*(np.eye(3, dtype=int)[axis] + 1)] = 1
        graph.add_grid_edges(nodes, capacities[axis], step, symmetric=True)
    graph.add_grid_tedges(nodes, terminals.clip(min=0), (-terminals).clip(min=0))
    return graph.maxflow()


@given(
    st.integers(0, 999), st.sampled_from([(1, 23, 31), (7, 9, 8), (1, 1, 40)]), st.integers(1, 200)
)
def test_flow_matches_pymaxflow(seed, shape, max_capacity):
    terminals, capacities = make_random_grid_graph(seed, shape, max_capacity)
    source_side, flow = compute_minimum_cut(terminals, capacities)
    assert (
        flow
        == compute_reference_flow(terminals, capacities)
        == compute_cut_cost(source_side, terminals, capacities)
    )


@pytest.mark.parametrize("shape", [(1, 900, 700), (70, 100, 90)])
def test_flow_is_exact_across_slab_boundaries(shape):
    terminals, capacities = make_random_grid_graph(0, shape)
    source_side, flow = compute_minimum_cut(terminals, capacities)
    assert (
        flow
        == compute_reference_flow(terminals, capacities)
        == compute_cut_cost(source_side, terminals, capacities)
    )


@given(st.integers(0, 999), st.sampled_from([(1, 3, 3), (2, 2, 2)]))
def test_flow_equals_brute_force(seed, shape):
    terminals, capacities = make_random_grid_graph(seed, shape)
    source_sides = itertools.product((False, True), repeat=terminals.size)
    min_cost = min(
        compute_cut_cost(np.reshape(source_side, shape), terminals, capacities)
        for source_side in source_sides
    )
    assert compute_minimum_cut(terminals, capacities)[1] == min_cost


@given(st.integers(0, 999))
def test_no_expansion_move_improves_the_labeling(seed):
    shape = (1, 2, 3)
    costs = np.random.default_rng(seed).integers(0, 50, (3, *shape), dtype=np.int32)
    capacities = make_random_grid_graph(seed, shape)[1]

    def compute_energy(labels):
        return np.take_along_axis(costs, labels[None], 0).sum() + compute_boundary_cost(
            labels, capacities
        )

    labeling = minimize_potts_energy(costs, capacities)
    for label, move in itertools.product(range(3), itertools.product((False, True), repeat=6)):
        assert compute_energy(labeling) <= compute_energy(
            np.where(np.reshape(move, shape), label, labeling)
        )


@pytest.mark.parametrize(
    ("image", "truth"), [(DISC, DISC_MASK), (BALL * np.uint16(200), BALL_MASK)]
)
def test_graph_cut_finds_the_object_from_points_or_a_box(image, truth):
    center = np.array(truth.shape) // 2
    box = [np.argwhere(truth).min(0) - 2, np.argwhere(truth).max(0) + 2]
    for seeds in ({"points": [center, center // 4]}, {"box": box}):
        assert compute_dice(cs.graph_cut(image, **seeds).labels == 1, truth) > 0.98, seeds


def test_cut_without_data_term_follows_edges_between_strokes():
    strokes = np.pad(make_ball((40, 56), (20, 28), 7).astype(int), 4, constant_values=2)
    labels = cs.graph_cut(DISC, scribbles=strokes, data_weight=0).labels
    assert compute_dice(labels == 1, DISC_MASK) > 0.95


def test_multi_label_cut_assigns_each_region_to_its_seed():
    truth = np.tile(np.repeat([0, 1, 2, 3], 16), (30, 1))
    points = [(15, 8), (15, 24), (15, 40), (15, 56)]
    assert (
        cs.graph_cut(make_noisy_image(truth, (40, 140, 90, 200)), points=points).labels == truth + 1
    ).mean() > 0.99


def test_graph_cut_rejects_seeds_of_a_single_label():
    with pytest.raises(cs.InputError, match="background"):
        cs.graph_cut(DISC, points={1: [(24, 32), (2, 2)]})


@pytest.mark.parametrize("strategy", ["recursive", "k-way"])
def test_ncut_value_equals_its_definition(strategy):
    truth = DISC_MASK + 2 * make_ball(DISC_MASK.shape, (12, 9), 8)
    result = cs.normalized_cut(make_noisy_image(truth, (60, 160, 10)), count=3, strategy=strategy)
    weights = result.model.affinity
    segments = result.model.segments
    cut_fractions = [
        weights[segments == k][:, segments != k].sum() / weights[segments == k].sum()
        for k in (1, 2, 3)
    ]
    assert result.model.ncut == pytest.approx(sum(cut_fractions))
    assert compute_purity(result.labels, truth) > 0.99
    degrees = weights.sum(1)
    vector = result.model.eigenvectors[0]
    assert np.allclose(
        degrees * vector - weights @ vector, result.model.eigenvalues[0] * degrees * vector
    )


@pytest.mark.parametrize("partition", [partition_recursively, partition_k_way])
def test_ncut_finds_the_groups_where_the_minimum_cut_finds_an_outlier(partition):
    positions = np.array([0, 0.2, 0.4, 0.6, 0.8, 3, 3.2, 3.4, 3.6, 3.8, 6.2])
    weights = np.exp(-((positions - positions[:, None]) ** 2) / 2) * ~np.eye(11, dtype=bool)
    source_sides = [
        np.array([False, *source_side])
        for source_side in itertools.product((False, True), repeat=10)
    ][1:]
    assert min(
        source_sides, key=lambda source_side: weights[source_side][:, ~source_side].sum()
    ).tolist() == [False] * 10 + [True]
    groups = partition(weights, 2)
    assert ((groups == groups[0]) == (positions < 2)).all()


@pytest.mark.parametrize("partition", [partition_recursively, partition_k_way])
def test_disconnected_graph_is_split_into_its_components(partition):
    groups = partition(block_diag(*(np.ones((n, n)) for n in (3, 5, 1, 4))), 4)
    assert compute_purity(groups, np.repeat(range(4), (3, 5, 1, 4))) == 1


def test_ncut_determines_the_segment_count_automatically():
    result = cs.normalized_cut(np.kron(DISC, np.ones((3, 3))))
    assert result.labels.max() == 2
    affinity = result.model.affinity_to((72, 96))
    assert affinity[result.labels == result.labels[72, 96]].mean() > 10 * np.median(affinity)


def test_object_label_may_cover_the_image_border():
    labels = cs.graph_cut(np.pad(DISC, 60, "edge"), points={1: [(70, 70)], 2: [(84, 92)]}).labels
    assert (labels == 1 + np.pad(DISC_MASK, 60)).mean() > 0.995


def test_strokes_on_one_slice_do_not_label_distant_similar_objects():
    shape = (90, 48, 48)
    object_mask = make_ball(shape, (14, 24, 24), 10)
    distractor_mask = make_ball(shape, (42, 24, 24), 19) | make_ball(shape, (72, 24, 24), 17)
    texture = gaussian_filter(np.random.default_rng(0).normal(0, 600, shape), 2)
    radius = np.hypot(*np.ogrid[-24:24, -24:24])
    strokes = np.zeros(shape, np.uint8)
    strokes[14] = (radius < 5) + 2 * ((radius > 14) & (radius < 16))
    result = cs.graph_cut(
        make_noisy_image(object_mask | distractor_mask) + texture, scribbles=strokes
    )
    assert result.background_label == 2
    assert (result.labels[object_mask] == 1).mean() > 0.95
    assert not (result.labels[45:] == 1).any()


@pytest.mark.parametrize("method", [cs.normalized_cut, cs.relax_edges])
@pytest.mark.parametrize("transform", [np.flipud, np.fliplr, np.transpose, np.rot90])
@pytest.mark.parametrize("width", [120, 150])
def test_result_is_equivariant_to_flips_and_rotations(method, transform, width):
    image = data.coins()[20:140, :width]
    mask = np.add.outer(np.arange(120), np.arange(width)) > 20
    expected = transform(method(image, mask=mask).labels)
    actual = method(transform(image), mask=transform(mask)).labels
    assert compute_purity(actual, expected) == compute_purity(expected, actual) == 1


def test_normalized_cut_provides_a_summary_and_an_affinity_map():
    result = cs.normalized_cut(DISC, count=2)
    assert result.summary == f"2 segments, Ncut {result.model.ncut:.3g}"
    affinity = result.compute_pixel_map((24, 32))
    assert affinity[DISC_MASK].mean() > 10 * affinity[~DISC_MASK].mean()
