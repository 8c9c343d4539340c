"""`spots` on synthetic puncta with known centers."""

import numpy as np
import pytest
from helpers.phantoms import compute_dice, make_ball
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, spatial
from skimage.feature import blob_log

import napari_classicseg as cs
from napari_classicseg.samples.synthetic_images import generate_cell_field


def render_puncta(shape, centers, sigmas=1.5, heights=100, seed=0):
    """Return Gaussian spots at `centers` on a noisy background of 100."""
    axes = np.ogrid[tuple(map(slice, shape))]
    image = np.random.default_rng(seed).normal(100, 5, shape)
    sigmas = np.broadcast_to(sigmas, len(shape))
    for center, height in zip(centers, np.broadcast_to(heights, len(centers)), strict=True):
        offsets = zip(axes, center, sigmas, strict=True)
        image += height * np.exp(
            -sum((axis - position) ** 2 / (2 * sigma**2) for axis, position, sigma in offsets)
        )
    return image


def make_jittered_grid(counts, step, seed=0, jitter=1.0):
    centers = (np.argwhere(np.ones(counts)) + 0.5) * step
    return centers + np.random.default_rng(seed).uniform(-jitter, jitter, centers.shape)


def compute_center_errors(detected_centers, centers):
    """Assert equal counts, and return the distance from each center to the nearest detection."""
    assert len(detected_centers) == len(centers)
    return spatial.KDTree(detected_centers).query(centers)[0]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.floats(0.9, 4), st.integers(0, 99))
def test_centers_and_size_are_found_at_any_scale(sigma, seed):
    step = round(10 * sigma) + 6
    centers = make_jittered_grid((4, 4), step, seed)
    result = cs.spots(render_puncta((4 * step,) * 2, centers, sigma, seed=seed))
    assert compute_center_errors(result.points, centers).max() < 0.35
    assert result.chosen["diameter"] == pytest.approx(2.83 * sigma, rel=0.2)
    assert result.labels[*np.rint(result.points).astype(int).T].tolist() == list(range(1, 17))


def test_centers_match_scikit_image():
    image = render_puncta((150, 150), make_jittered_grid((6, 6), 25, jitter=8))
    expected = blob_log(image, 1.5, 1.5, 1, threshold=20)[:, :2]
    assert compute_center_errors(cs.spots(image, diameter=4.2).points, expected).max() < 0.75


@pytest.mark.parametrize("diameter", [None, 20])
def test_sparse_discs_are_found_in_large_image(diameter):
    image = np.random.default_rng(0).normal(100, 10, (2048, 2048)).astype(np.float32)
    centers = [(100, 300), (1200, 1711), (1900, 40)]
    discs = np.any([make_ball(image.shape, center, 10) for center in centers], axis=0)
    result = cs.spots(image + 300 * discs, diameter=diameter)
    assert compute_center_errors(result.points, centers).max() < 1
    assert compute_dice(result.labels > 0, discs) > 0.9


def test_saturated_artifact_does_not_suppress_discs():
    centers = make_jittered_grid((5, 6), 60, jitter=8)
    image = np.random.default_rng(0).normal(100, 10, (360, 360))
    image += 300 * np.any([make_ball(image.shape, center, 10) for center in centers], axis=0)
    image[320:340, 100:120] = 65535
    assert compute_center_errors(cs.spots(image).points, [*centers, (329.5, 109.5)]).max() < 1.5


def test_close_pairs_and_dense_spots_are_resolved():
    singles = make_jittered_grid((4, 4), 30)
    pairs = np.vstack([singles, singles + 3.5])
    assert (
        compute_center_errors(
            cs.spots(render_puncta((120, 120), pairs), diameter=4).points, pairs
        ).max()
        < 0.8
    )
    dense_centers = make_jittered_grid((15, 15), 8)
    assert (
        compute_center_errors(
            cs.spots(render_puncta((120, 120), dense_centers)).points, dense_centers
        ).max()
        < 0.8
    )


def test_edges_and_lines_are_rejected():
    centers = make_jittered_grid((2, 5), 30)
    image = render_puncta((150, 150), centers)
    image += ndimage.gaussian_filter(
        200.0 * (np.arange(150) > 120) + 500 * (np.arange(150) == 90), 1
    )[:, None]
    assert compute_center_errors(cs.spots(image).points, centers).max() < 0.5


@pytest.mark.parametrize("spacing", [(3, 1, 1), (1, 1, 1)])
def test_axially_elongated_spots_are_found_in_volume(spacing):
    centers = make_jittered_grid((2, 3, 3), (14, 20, 20))
    result = cs.spots(render_puncta((28, 60, 60), centers, (1.8, 1.3, 1.3)), spacing=spacing)
    assert compute_center_errors(result.points, centers).max() < 0.5


def test_centers_are_accurate_with_dark_spots_hot_pixels_and_singleton_axis():
    centers = make_jittered_grid((3, 3), 30)
    image = render_puncta((90, 90), centers)
    assert compute_center_errors(cs.spots(-image, objects="dark").points, centers).max() < 0.3
    image[30, 30] = 65535
    assert (
        compute_center_errors(cs.spots(image[:, None]).points, np.insert(centers, 1, 0, 1)).max()
        < 0.3
    )


def test_dragged_threshold_excludes_faint_spots():
    image = render_puncta((120, 120), make_jittered_grid((4, 4), 30), heights=[300] * 12 + [60] * 4)
    result = cs.spots(image)
    assert len(result.points) == 16
    assert len(cs.spots(image, **result.charts["Heights"].create_call([8]).settings).points) == 12


def render_cytoplasm(shape, radius, texture_amplitude=0.0, texture_sigma=10.0):
    """Return a round cell of intensity 200 with a soft edge and Gaussian texture."""
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=shape), texture_sigma)
    cell = ndimage.gaussian_filter(1.0 * make_ball(shape, np.divide(shape, 2), radius), 3)
    return cell * (200 + texture_amplitude * texture / texture.std())


@pytest.mark.parametrize("bright_fraction", [0, 0.5, 0.9])
@pytest.mark.parametrize("bright_height", [300, 1000])
@pytest.mark.parametrize("background", ["flat", "cytoplasm", "clipped"])
def test_dim_spots_are_independent_of_bright_spots(background, bright_height, bright_fraction):
    centers = make_jittered_grid((10, 10), 14) + 60
    is_bright = np.random.default_rng(0).permutation(100) < 100 * bright_fraction
    image = render_puncta((260, 260), centers, heights=np.where(is_bright, bright_height, 100))
    if background == "cytoplasm":
        image += render_cytoplasm(image.shape, 115, 10)
    if background == "clipped":
        image = (image - 105).clip(0)
    assert compute_center_errors(cs.spots(image).points, centers).max() < 0.5


def test_dim_spots_are_found_near_bright_spots_in_volume():
    centers = make_jittered_grid((2, 4, 4), (14, 16, 16))
    image = render_puncta((28, 64, 64), centers, (1.8, 1.3, 1.3), heights=[60, 400, 400, 400] * 8)
    assert compute_center_errors(cs.spots(image, spacing=(3, 1, 1)).points, centers).max() < 0.5


@pytest.mark.parametrize(("texture_amplitude", "diameter"), [(0, None), (0, 4), (5, None), (30, 4)])
def test_cytoplasm_without_spots_has_no_detections(texture_amplitude, diameter):
    cell = render_cytoplasm((200, 200), 80, texture_amplitude, texture_sigma=2.5)
    image = np.random.default_rng(0).poisson(100 + cell)
    assert len(cs.spots(image, diameter=diameter).points) == 0


def test_spots_are_found_on_textured_cytoplasm():
    centers = make_jittered_grid((4, 4), 25) + 50
    image = render_puncta((200, 200), centers, heights=400) + render_cytoplasm(
        (200, 200), 80, 30, 2.5
    )
    assert compute_center_errors(cs.spots(image, diameter=4).points, centers).max() < 0.5


@pytest.mark.parametrize("clip_level", [0, 10, 15, 25])
def test_clipped_noise_has_no_detections(clip_level):
    noise = np.random.default_rng(0).normal(0, 10, (300, 300))
    assert len(cs.spots((noise - clip_level).clip(0).round()).points) == 0


@pytest.mark.parametrize("fill_value", [0, -1000])
def test_masked_background_is_equivalent_to_a_mask(fill_value):
    centers = [(40, 35), (52, 48), (110, 120)]
    image = render_puncta((160, 160), centers, heights=60)
    nuclei = make_ball(image.shape, (45, 40), 22) | make_ball(image.shape, (115, 115), 20)
    result = cs.spots(np.where(nuclei, image, fill_value))
    assert compute_center_errors(result.points, centers).max() < 0.5
    assert (result.labels == cs.spots(image, mask=nuclei).labels).all()
    assert len(result.notices) == 1
    assert f"value {fill_value} " in result.notices[0]


def test_noisy_disks_on_zeros_are_spots():
    centers = make_jittered_grid((3, 3), 50)
    disks = np.any([make_ball((150, 150), center, 8) for center in centers], axis=0)
    result = cs.spots(disks * np.random.default_rng(0).normal(300, 10, disks.shape))
    assert compute_center_errors(result.points, centers).max() < 1


def test_sample_spot_counts_per_cell_match_ground_truth():
    scan, truth = generate_cell_field()
    result = cs.spots(scan.data, channel_axis=0, channel=2, mask=truth.cells)
    cell_labels = truth.cells[*np.rint(result.points).astype(int).T]
    assert np.bincount(cell_labels, minlength=35)[1:].tolist() == list(truth.puncta.values())


def test_tiling_an_image_preserves_diameter_and_spot_density():
    image = generate_cell_field()[0].data[2]
    single_result = cs.spots(image)
    tiled_result = cs.spots(np.tile(image, (3, 3)))
    assert tiled_result.chosen["diameter"] == pytest.approx(
        single_result.chosen["diameter"], rel=0.1
    )
    assert len(tiled_result.points) == 9 * len(single_result.points)


def test_gaps_between_dark_spots_cause_polarity_warning():
    rng = np.random.default_rng(0)
    dots = np.zeros((200, 200))
    dots[*rng.integers(5, 195, (2, 400))] = 5000
    image = rng.normal(1000 - ndimage.gaussian_filter(dots, 1.5), 3)
    assert 'set `objects` to "dark"' in cs.spots(image).notices[-1]
    assert not cs.spots(image, objects="dark").notices
