"""`filaments`, its ridge filter and its skeleton measurements."""

import itertools

import numpy as np
import pytest
import skan
from helpers.phantoms import compute_dice, make_ball, make_noisy_image
from hypothesis import example, given, settings
from hypothesis import seed as fix_seed
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number, label

import napari_classicseg as cs
from napari_classicseg.methods.objects._ridges import _compute_tubeness
from napari_classicseg.methods.objects._skeleton_paths import trace_skeleton_paths
from napari_classicseg.numerics.morphology.thinning import skeletonize_mask
from napari_classicseg.samples.synthetic_images import generate_vessels


def make_rod(shape, start, end, width, spacing=1.0):
    """Return a mask of the pixels within half of `width` of the segment from `start` to `end`."""
    positions = np.moveaxis(np.indices(shape), 0, -1) * spacing - start
    direction = np.subtract(end, start)
    fractions = (positions @ direction / (direction @ direction)).clip(0, 1)
    return np.linalg.norm(positions - fractions[..., None] * direction, axis=-1) < width / 2


def get_measurements(result, labels=None, label_value=1):
    """Return the network measurements of one label by column name."""
    columns = result.columns(result.labels if labels is None else labels, 0)
    return {column.name: column.values[label_value] for column in columns}


def test_sample_length_and_branches_match_ground_truth():
    scan, truth = generate_vessels()
    result = cs.filaments(scan.data, spacing=scan.spacing)
    measured = get_measurements(result)
    assert compute_dice(result.labels > 0, truth.mask) > 0.95
    assert measured["length"] == pytest.approx(truth.length, rel=0.05)
    assert (measured["branches"], measured["junctions"]) == (truth.branches, truth.junctions)
    assert result.labels[result.maps["skeleton"] > 0].all()


@fix_seed(0)  # `derandomize` would draw other examples whenever the test's source changes.
@settings(max_examples=12, deadline=None, database=None)
@given(st.floats(0, np.pi), st.floats(3, 12))
@example(angle=1.90625, width=10.0).xfail(
    raises=AssertionError, reason="Known error: the mean width is 0.7 pixels too high."
)
def test_length_and_width_are_independent_of_direction(angle, width):
    half_length_vector = 80 * np.array([np.sin(angle), np.cos(angle)])
    mask = make_rod((200, 200), 100.2 - half_length_vector, 100.2 + half_length_vector, width)
    measured = get_measurements(cs.filaments(make_noisy_image(mask)))
    assert measured["length"] == pytest.approx(160, rel=0.05)
    assert measured["mean width"] == pytest.approx(mask.sum() / 160, abs=0.5)
    assert (measured["branches"], measured["junctions"]) == (1, 0)


def test_crossing_counts_as_one_junction_and_ring_as_one_branch():
    shape = (120, 240)
    cross = make_rod(shape, (10, 20), (110, 100), 5) | make_rod(shape, (110, 20), (10, 100), 5)
    ring = make_ball(shape, (60, 175), 42.5) & ~make_ball(shape, (60, 175), 37.5)
    result = cs.filaments(make_noisy_image(cross | ring))
    components = ndimage.label(result.labels)[0] * 4
    assert [
        get_measurements(result, components, 4)[name] for name in ("branches", "junctions")
    ] == [4, 1]
    assert get_measurements(result, components, 8) == pytest.approx(
        {"length": 80 * np.pi, "mean width": 5, "branches": 1, "junctions": 0}, rel=0.1
    )


def test_faint_filaments_are_kept_and_edges_and_dots_are_rejected():
    shape = (160, 200)
    trunk = make_rod(shape, (30, 10), (40, 190), 6)
    side_branch = make_rod(shape, (35, 100), (100, 130), 4)
    isolated_filament = make_rod(shape, (70, 10), (90, 80), 5)
    image = np.select(
        [trunk, side_branch, isolated_filament, make_ball(shape, (80, 170), 3)],
        [300, 110, 110, 300],
    )
    image = make_noisy_image(np.zeros(shape)) + ndimage.gaussian_filter(
        image + 300.0 * (np.arange(160) > 130)[:, None], 0.7
    )
    labels = cs.filaments(image).labels
    assert compute_dice(labels > 0, trunk | side_branch | isolated_filament) > 0.9
    assert ndimage.label(labels)[1] == 2


def test_dark_vessels_are_found_in_unevenly_illuminated_color_image():
    scan, truth = generate_vessels()
    intensities = np.linspace(60, 220, scan.shape[1]) * (
        1 - truth.mask[..., None] * [0, 0.3, 0.1]
    ).transpose(2, 0, 1)
    image = np.random.default_rng(0).normal(intensities, 2)
    assert (
        compute_dice(cs.filaments(image, objects="dark", channel_axis=0).labels > 0, truth.mask)
        > 0.93
    )


@pytest.mark.parametrize("end", [(38, 50, 84), (20.5, 12.5, 90)])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 1, 1)])
def test_tube_in_volume_has_expected_length_and_width(spacing, end):
    start = (20.5, 12.5, 10)
    mask = make_rod((56 // spacing[0], 64, 100), start, end, 6, np.array(spacing))
    result = cs.filaments(make_noisy_image(mask), spacing=spacing)
    assert compute_dice(result.labels > 0, mask) > 0.85
    # The center line may reach into the round ends, which add 6.
    length = np.linalg.norm(np.subtract(end, start))
    assert 0.95 * length < get_measurements(result)["length"] < 1.03 * (length + 6)
    assert get_measurements(result)["mean width"] == pytest.approx(6, rel=0.15)


ANISOTROPIC_SPACINGS = [(1, 0.25, 0.25), (2, 0.3, 0.3), (0.3, 0.3, 1), (1, 0.25), (0.2, 1.2)]


def measure_tubes(segments, spacing):
    """Segment noisy Gaussian tubes between pairs of points, and measure the largest component."""
    segments = np.asarray(segments) - np.min(segments, axis=(0, 1)) + 5.1
    shape = np.ceil((segments.max((0, 1)) + 5) / spacing).astype(int)
    positions = np.moveaxis(np.indices(shape), 0, -1) * spacing
    squared_distances = np.full(shape, np.inf)
    for start, end in segments:
        direction = end - start
        fractions = ((positions - start) @ direction / (direction @ direction)).clip(0, 1)
        offsets = positions - start - fractions[..., None] * direction
        squared_distances = np.minimum(squared_distances, (offsets**2).sum(-1))
    image = np.random.default_rng(0).poisson(100 + 400 * np.exp(-squared_distances / 1.3))
    result = cs.filaments(image, spacing=spacing, objects="bright")
    components = label(result.labels)
    return get_measurements(result, components, np.bincount(components[components > 0]).argmax())


def make_circle_points(angles, radius, ndim):
    """Return points on a circle around the origin. In 3-D, its plane is oblique."""
    basis = np.eye(2) if ndim == 2 else np.array([[1, 2, 2], [2, 1, -2]]) / 3
    return radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ basis


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 1, 0), (1, 1, 1), (5, 6, 10), (1, -7, 3)])
@pytest.mark.parametrize("spacing", ANISOTROPIC_SPACINGS)
def test_tube_length_is_independent_of_spacing(spacing, direction):
    direction = np.array(direction[: len(spacing)])
    direction = direction / np.linalg.norm(direction)
    measured = measure_tubes([(0 * direction, 25 * direction)], spacing)
    # The center line may reach into the round ends, which add about 3.
    assert measured["length"] == pytest.approx(25, abs=3)
    assert (measured["branches"], measured["junctions"]) == (1, 0)


@pytest.mark.parametrize("spacing", ANISOTROPIC_SPACINGS)
def test_bifurcation_is_independent_of_spacing(spacing):
    tips = make_circle_points([0.2, 2.3, 4.4], 12, len(spacing))
    measured = measure_tubes([(0 * tip, tip) for tip in tips], spacing)
    assert measured["length"] == pytest.approx(36, rel=0.12)
    assert (measured["branches"], measured["junctions"]) == (3, 1)


@pytest.mark.parametrize("spacing", ANISOTROPIC_SPACINGS)
def test_ring_is_independent_of_spacing(spacing):
    points = make_circle_points(np.linspace(0, 2 * np.pi, 17), 7, len(spacing))
    measured = measure_tubes(list(itertools.pairwise(points)), spacing)
    assert measured["length"] == pytest.approx(14 * np.pi, rel=0.06)
    assert (measured["branches"], measured["junctions"]) == (1, 0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_tubeness_matches_numpy_eigenvalues(seed):
    random_matrix = np.random.default_rng(seed).normal(size=(3, 3))
    matrix = random_matrix + random_matrix.T + np.eye(3)
    eigenvalues = np.linalg.eigvalsh(matrix)
    expected = np.sqrt(eigenvalues[2] * max(eigenvalues[1], 0)) if eigenvalues.sum() > 0 else 0
    tubeness = _compute_tubeness(*matrix.diagonal(), matrix[0, 1], matrix[0, 2], matrix[1, 2])
    assert tubeness == pytest.approx(expected)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.sampled_from([(1, 40, 40), (14, 15, 16)]),
    st.sampled_from([(1, 1, 1), (4, 1, 1), (1, 2.5, 1), (1e6, 1, 1)]),
)
def test_skeletonization_preserves_topology(seed, shape_zyx, spacing):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape_zyx), 1.2) > 0.03
    skeleton = skeletonize_mask(mask, spacing)
    assert mask[skeleton].all()
    assert skeleton.sum() < mask.sum() / 2
    assert label(skeleton).max() == label(mask).max()
    assert euler_number(skeleton, 3) == euler_number(mask, 3)


def test_dark_filaments_are_recognized():
    scan, truth = generate_vessels()
    bright = cs.filaments(scan.data)
    dark = cs.filaments(scan.data.max() - scan.data)
    assert (bright.chosen["objects"], dark.chosen["objects"]) == ("bright", "dark")
    assert compute_dice(dark.labels > 0, truth.mask) > 0.9
    assert not bright.notices + dark.notices


def test_equally_common_bright_and_dark_lines_cause_warning():
    lines = np.full((200, 200), 120.0)
    lines[40:44] = 180
    lines[140:144] = 60
    lines += np.random.default_rng(0).normal(0, 2, lines.shape)
    gray = cs.filaments(lines)
    color = cs.filaments(np.dstack([lines] * 3), channel_axis=-1)
    assert gray.labels[[42, 142], 100].tolist() == [1, 0]
    assert "`objects`" in gray.notices[0]
    assert "`objects`" in color.notices[0]
    assert color.labels[[42, 142], 100].tolist() == [0, 1]


def test_black_surround_of_fundus_is_excluded():
    scan, truth = generate_vessels()
    field_of_view = make_ball(scan.shape, np.divide(scan.shape, 2), 0.48 * min(scan.shape))
    intensities = ndimage.gaussian_filter(1.0 * field_of_view, 1) * (
        1 - 0.2 * scan.data / scan.data.max()
    )
    image = np.random.default_rng(0).poisson(intensities[..., None] * (2000, 900, 200) + 20)
    result = cs.filaments(image, channel_axis=-1)
    assert compute_dice(result.labels > 0, truth.mask & field_of_view) > 0.85
    assert result.notices == ["The black surround was left out."]


@pytest.mark.parametrize("shape", [(1, 150, 170), (30, 40, 36)])
def test_skeleton_paths_match_skan(shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5)
    skeleton = skeletonize_mask(noise > 0.3 * noise.std())
    coordinates, paths = trace_skeleton_paths(skeleton)
    reference = skan.Skeleton(skeleton)
    expected = [reference.path_coordinates(index) for index in range(reference.n_paths)]

    def to_sorted_point_sets(lines):
        return sorted(sorted(set(map(tuple, line.tolist()))) for line in lines)

    assert len(paths) > 50
    assert to_sorted_point_sets(coordinates[path] for path in paths) == to_sorted_point_sets(
        expected
    )


def test_endpoint_removal_preserves_off_center_line():
    mask = np.zeros((3, 3, 100), bool)
    mask[1, 1] = True
    skeleton = skeletonize_mask(mask, end_depths=np.full(mask.shape, 5.0))
    assert np.flatnonzero(skeleton[1, 1]).tolist() == list(range(5, 95))


def test_ring_is_one_closed_path():
    ring = np.abs(np.mgrid[:1, -9:10, -9:10]).sum(0) == 8
    _, (path,) = trace_skeleton_paths(ring)
    assert (path[0], len(path)) == (path[-1], ring.sum() + 1)


@pytest.mark.parametrize(("half_axes", "objects"), [((145, 145), "dark"), ((145, 90), "bright")])
def test_only_circular_field_on_black_implies_dark_filaments(half_axes, objects):
    y, x = np.ogrid[-150:150, -150:150]
    is_illuminated = np.hypot(y / half_axes[0], x / half_axes[1]) < 1
    image = np.random.default_rng(0).poisson(5 + 300 * is_illuminated)
    assert cs.filaments(image).chosen["objects"] == objects
