"""`nuclei` and `split_objects` on synthetic images with ground truth."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from helpers.phantoms import make_ball, make_noisy_image
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

import napari_classicseg as cs
from napari_classicseg.core import tiling
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.validation import as_image
from napari_classicseg.methods.objects._nuclei.channel_selection import select_nuclear_channel
from napari_classicseg.methods.objects._nuclei.component_tree import select_component_levels
from napari_classicseg.numerics.morphology.distance import compute_distance_transform
from napari_classicseg.samples.images import RADIUS, generate_touching_nuclei, load_stained_tissue

RANDOM_SEEDS = st.integers(0, 9999)


def make_disc_labels(seed=0, count=30, shape=(256, 256), radius=10):
    """Return a label image of `count` discs or balls that do not touch."""
    rng = np.random.default_rng(seed)
    truth = np.zeros(shape, np.int32)
    corners = np.argwhere(np.ones([length // (4 * radius) for length in shape])) * 4 * radius
    disc = make_ball((2 * radius + 1,) * len(shape), (radius,) * len(shape), radius)
    for label_value, corner in enumerate(rng.permutation(corners)[:count], 1):
        starts = corner + rng.integers(radius // 2, 3 * radius // 2, len(shape))
        truth[tuple(slice(start, start + len(disc)) for start in starts)][disc] = label_value
    return truth


def render_camera_image(contrast, seed=0, noise_std=10):
    """Return `contrast` blurred, on a background of 100, and with Gaussian noise."""
    intensity = ndimage.gaussian_filter(np.asarray(contrast, np.float32), 0.8) + 100
    return (intensity + np.random.default_rng(seed).normal(0, noise_std, intensity.shape)).round()


def compute_object_f1(labels, truth):
    return cs.compare(np.asarray(labels), truth).object_f1


@pytest.mark.parametrize("seed", range(3))
def test_touching_balls_are_split_in_anisotropic_volume(seed):
    scan, truth = generate_touching_nuclei(seed)
    labels = cs.nuclei(scan.data, spacing=scan.spacing).labels
    assert labels.max() == 12
    assert compute_object_f1(labels, truth) == 1
    volumes = cs.measure(labels, spacing=np.negative(scan.spacing), unit="um")["volume (µm³)"]
    assert np.allclose(volumes, 4 / 3 * np.pi * RADIUS**3, rtol=0.1)
    assert (
        compute_object_f1(
            cs.split_objects(None, labels=truth > 0, spacing=scan.spacing).labels, truth
        )
        == 1
    )


@pytest.mark.parametrize("objects", ["dark", None])
def test_dark_nuclei_are_found_under_uneven_illumination(objects):
    pair = make_ball((50, 70), (25, 25), 11) | make_ball((50, 70), (25, 44), 11)
    image = make_noisy_image(np.tile(pair, (3, 3)), (200, 140), 4) + np.linspace(0, 90, 210)
    result = cs.nuclei(image, objects=objects)
    assert result.labels.max() == 18
    assert result.chosen["objects"] == "dark"


@pytest.mark.parametrize("diameter", [None, 20])
def test_sparse_nuclei_are_found_in_large_image(diameter):
    truth = make_disc_labels(count=3, shape=(2048, 2048))
    result = cs.nuclei(render_camera_image(300 * (truth > 0)), diameter=diameter)
    assert compute_object_f1(result.labels, truth) == 1
    assert result.chosen["diameter"] == pytest.approx(20, rel=0.2)


@pytest.mark.parametrize("radius", [3, 6, 25, 60])
def test_nuclei_count_is_independent_of_diameter(radius):
    truth = make_disc_labels(count=7, shape=(12 * radius,) * 2, radius=radius)
    assert compute_object_f1(cs.nuclei(render_camera_image(300 * (truth > 0))).labels, truth) == 1


@settings(max_examples=8)
@given(
    RANDOM_SEEDS, st.sampled_from(["speck", "large", "empty", "zeros"]), st.sampled_from([3, 30])
)
def test_nuclei_are_independent_of_distant_image_content(seed, addition, count):
    truth = make_disc_labels(seed, count)
    extended_contrast = np.pad(300 * (truth > 0), [(0, 500 * (addition == "empty")), (0, 200)])
    if addition == "large":
        extended_contrast[make_ball(extended_contrast.shape, (128, 356), 20 + count)] = 600
    image = render_camera_image(extended_contrast, seed)
    before = cs.nuclei(image[:256, :256]).labels
    if addition == "speck":
        image[100:120, 300:320] = 65535
    elif addition == "zeros":
        image[:, 256:] = 0
    after = cs.nuclei(image).labels[:256, :256]
    assert compute_object_f1(before, truth) == compute_object_f1(after, truth) == 1
    assert np.count_nonzero((before > 0) != (after > 0)) < 0.05 * np.count_nonzero(truth)


@settings(max_examples=5)
@given(RANDOM_SEEDS)
def test_nucleus_area_is_independent_of_brightness(seed):
    truth = make_disc_labels(seed)
    contrast = np.append(0, np.geomspace(100, 3000, 30))
    labels = cs.nuclei(render_camera_image(contrast[truth], seed)).labels
    assert compute_object_f1(labels, truth) == 1
    assert np.allclose(np.bincount(labels.ravel())[1:], np.count_nonzero(truth == 1), rtol=0.2)


def test_dim_nucleus_is_separated_from_bright_neighbor():
    truth = np.pad(make_disc_labels(), [(0, 0), (0, 60)])
    truth[make_ball(truth.shape, (100, 285), 10)] = 31
    truth[make_ball(truth.shape, (118, 285), 10)] = 32
    assert (
        compute_object_f1(
            cs.nuclei(render_camera_image(300 * (truth > 0) + 2000 * (truth == 32))).labels, truth
        )
        == 1
    )


@settings(max_examples=40)
@given(
    RANDOM_SEEDS,
    st.sampled_from([(129, 150), (300, 263), (5, 90, 100), (30, 50, 50)]),
    st.sampled_from(["even", "vignetted", "blurred", "photons"]),
    st.sampled_from([None, 16]),
)
def test_blank_well_has_no_labels(seed, shape, kind, diameter):
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape[-2:]), indexing="ij")
    intensity = {"vignetted": 1000 * np.exp(-0.5 * (x * x + y * y)), "photons": 0.05}.get(kind, 100)
    image = rng.poisson(intensity, shape).astype(float)
    if kind == "blurred":
        image = ndimage.gaussian_filter(image, 0.7)
    assert not cs.nuclei(image, diameter=diameter).labels.any()


@pytest.mark.parametrize("thickness", [3, 5])
def test_flat_textured_nuclei_are_found_in_thin_stack(thickness):
    plane = make_disc_labels(count=10, shape=(256, 256), radius=16)
    truth = np.pad([plane] * thickness, [((5 - thickness) // 2,) * 2, (0, 0), (0, 0)])
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), (1, 2, 2))
    nucleoli = ndimage.binary_erosion(plane, iterations=12)
    contrast = 300 * (truth > 0) * (1 + 0.25 * texture / texture.std()) * (1 - 0.8 * nucleoli)
    assert compute_object_f1(cs.nuclei(render_camera_image(contrast)).labels, truth) == 1


def test_nuclei_are_found_in_volume_with_low_snr():
    truth = make_disc_labels(count=15, shape=(64, 96, 96), radius=8)
    assert (
        compute_object_f1(
            cs.nuclei(render_camera_image(100 * (truth > 0), noise_std=50)).labels, truth
        )
        == 1
    )


def test_labels_are_equivariant_to_flips_and_transposition():
    truth = np.maximum(make_disc_labels(1), np.roll(make_disc_labels(1, 8), 18, 1) * 50)
    image = render_camera_image(300 * (truth > 0))
    labels = cs.nuclei(image).labels
    for transform in (np.flipud, np.fliplr, np.transpose):
        restored_labels = transform(cs.nuclei(transform(image)).labels)
        assert compute_object_f1(restored_labels, labels) == 1
        assert np.count_nonzero((restored_labels > 0) != (labels > 0)) < 0.02 * np.count_nonzero(
            labels
        )


def test_each_component_gets_its_optimal_threshold():
    y, x = np.ogrid[:40, :80]
    gaussians = [np.exp(-((y - 20) ** 2 + (x - center_x) ** 2) / 32) for center_x in (20, 60)]
    values = (250 * gaussians[0] + 40 * gaussians[1]).astype(np.float32)[None]
    selected_levels = select_component_levels(
        as_image(values), values, values.astype(np.uint8), 5, 5
    )[0]
    # The flux through a circle around a Gaussian is largest where it has fallen to 1/e.
    assert selected_levels[20, [20, 60]] == pytest.approx(np.array([250, 40]) / np.e, rel=0.2)
    assert (
        label(selected_levels > 0) == label(values[0] >= selected_levels[20, [20, 60]].repeat(40))
    ).all()


def test_chart_preview_matches_result_of_dragged_threshold():
    truth = make_disc_labels()
    image = render_camera_image(np.append(0, np.geomspace(100, 1000, 30))[truth])
    chart = cs.nuclei(image).charts["Histogram"]
    name, changed_settings = chart.create_call([4.0])
    labels = getattr(cs, name)(image, **changed_settings).labels
    assert 0 < labels.max() < 30
    assert (chart.compute_preview([4.0], (slice(50, 200), slice(None)))[0] == labels[50:200]).all()


@pytest.mark.parametrize(
    ("shape", "max_tile_pixel_count"), [((300, 400), 20_000), ((70, 100, 100), 250_000)]
)
def test_objects_are_joined_across_tiles_and_counted_once(shape, max_tile_pixel_count, monkeypatch):
    separate_discs = make_disc_labels(count=300, shape=shape, radius=6)
    truth = np.where(
        separate_discs,
        separate_discs,
        np.roll(separate_discs * (separate_discs % 3 == 0) * 400, 11, -1),
    )
    image = render_camera_image(300 * (truth > 0)).astype(np.uint16)
    untiled = cs.nuclei(image)
    monkeypatch.setattr(tiling, "MAX_TILE_PIXEL_COUNT", max_tile_pixel_count)
    tiled = cs.nuclei(da.from_array(image, 64))
    assert tiled.labels.npartitions >= 8
    labels = tiled.labels.compute()
    assert len(np.unique(labels)) - 1 == labels.max() == untiled.labels.max()
    assert cs.compare(labels, untiled.labels).object_f1 == 1
    assert np.count_nonzero((labels > 0) != (untiled.labels > 0)) < 0.03 * np.count_nonzero(labels)
    assert np.isfinite(tiled.maps["flattened"]).all()


def test_tiling_handles_masked_tiles_and_blank_lazy_image(monkeypatch):
    monkeypatch.setattr(tiling, "MAX_TILE_PIXEL_COUNT", 20_000)
    truth = np.pad(make_disc_labels(), [(0, 0), (0, 400)])
    image = da.from_array(render_camera_image(300 * (truth > 0)), 100)
    mask = np.indices(truth.shape)[1] < 256
    assert compute_object_f1(cs.nuclei(image, mask=mask).labels, truth) == 1
    loaded = cs.nuclei(image.compute(), mask=mask).labels  # Too large for one tile.
    assert isinstance(loaded, np.ndarray)
    assert compute_object_f1(loaded, truth) == 1
    for diameter in (None, 20):
        assert not cs.nuclei(image[:, 256:], diameter=diameter).labels.any()


def test_nuclear_channel_is_selected_by_content_or_name():
    truth = make_disc_labels()
    haze = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), 4)
    channels = [
        render_camera_image(20_000 * np.abs(haze)),
        render_camera_image(0 * truth),
        render_camera_image(300 * (truth > 0)),
        0 * truth,
    ]
    result = cs.nuclei(np.array(channels), channel_axis=0)
    assert result.chosen["channel"] == 2
    assert compute_object_f1(result.labels, truth) == 1
    image = as_image(np.array(channels), channel_axis=0)
    names = ("nucleolin", "Hoechst 33342", "GFP", "mRNA")
    assert select_nuclear_channel([replace(image, channel_names=names)]) == 1
    assert select_nuclear_channel([as_image(np.array([channels[2]] * 3), channel_axis=0)]) is None


@pytest.mark.parametrize("objects", [None, "bright", "dark"])
def test_hematoxylin_is_selected_in_stained_tissue(objects):
    truth = make_disc_labels()
    fibers = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), (1, 8))
    eosin = (0.5 + 0.3 * fibers / fibers.std()).clip(0) * (truth == 0)
    optical_density = np.dstack([0.8 * (truth > 0), eosin]) @ [[0.6, 0.72, 0.35], [0.15, 0.9, 0.4]]
    rgb = np.random.default_rng(0).poisson(10_000 * 10**-optical_density)
    result = cs.nuclei(rgb, channel_axis=-1, objects=objects)
    assert result.chosen["channel"] == "hematoxylin"
    assert compute_object_f1(result.labels, truth) == 1


def test_stained_sample_has_many_small_nuclei():
    result = cs.nuclei(load_stained_tissue().data, channel_axis=-1)
    assert 8 < result.chosen["diameter"] < 20
    assert result.labels.max() > 150
    assert result.chosen["channel"] == "hematoxylin"  # Its DAB is in the cytoplasm.


def test_implausible_estimated_diameter_causes_warning():
    assert get_warnings(
        cs.nuclei(render_camera_image(300 * (make_disc_labels(count=200, radius=2) > 0))).notices
    )
    assert get_warnings(
        cs.nuclei(render_camera_image(300 * make_ball((200, 200), (100, 100), 70))).notices
    )
    assert not get_warnings(cs.nuclei(render_camera_image(300 * (make_disc_labels() > 0))).notices)


def test_released_recipe_settings_still_run():
    released_settings = {"diameter": None, "objects": "bright", "channel": None, "sensitivity": 1.0}
    recipe = cs.Recipe([("nuclei", released_settings | {"waist": None, "min_size": None})])
    assert recipe.run(render_camera_image(300 * (make_disc_labels() > 0))).labels.max() == 30


@given(st.integers(0, 999), st.sampled_from([(15, 33), (6, 7, 19)]), st.integers(1, 2))
def test_components_and_distances_match_reference_libraries(seed, shape, connectivity):
    input_labels = np.random.default_rng(seed).integers(0, 3, shape)
    labels = cs.split_objects(
        None, labels=input_labels, touching=False, connectivity=connectivity
    ).labels
    assert (labels == label(input_labels, connectivity=connectivity)).all()
    mask = (input_labels > 0).reshape(-1, *shape[-2:])
    spacing = (2.5, 1.0, 1.2)
    assert np.allclose(
        compute_distance_transform(mask, spacing), ndimage.distance_transform_edt(mask, spacing)
    )


@given(RANDOM_SEEDS, st.sampled_from([(25, 33), (6, 12, 19)]), st.integers(1, 2))
def test_splitting_keeps_every_pixel_and_never_joins_labels(seed, shape, connectivity):
    smooth_noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    input_labels = np.digitize(smooth_noise / smooth_noise.std(), [-0.3, 0.7])
    labels = cs.split_objects(None, labels=input_labels, connectivity=connectivity).labels
    assert ((labels > 0) == (input_labels > 0)).all()
    count = len(np.unique(labels[labels > 0]))
    assert label(labels, connectivity=connectivity).max() == count
    assert len(np.unique((labels.astype(int) * 3 + input_labels)[labels > 0])) == count


def test_unsplit_objects_keep_their_labels_without_fragments():
    shape = (60, 130)
    input_labels = np.zeros(shape, np.uint8)
    for label_value, x, radius in ((7, 20, 14), (3, 41, 11), (9, 80, 12), (9, 101, 11)):
        input_labels[make_ball(shape, (30, x), radius)] = label_value
    expected = np.where((input_labels == 9) & (np.arange(130) > 91), 10, input_labels)
    labels = cs.split_objects(None, labels=input_labels).labels
    assert np.unique(labels).tolist() == [0, 3, 7, 9, 10]
    assert (labels[:, :60] == input_labels[:, :60]).all()
    assert np.count_nonzero(labels != expected) < 20


def test_flat_objects_are_split_at_their_waist():
    pair = make_ball((60, 90), (30, 28), 20) | make_ball((60, 90), (30, 62), 20)
    labels = cs.split_objects(None, labels=np.pad([pair] * 3, 1)).labels
    assert np.bincount(labels.ravel())[1:] == pytest.approx([1.5 * pair.sum()] * 2, rel=0.05)


def test_black_scale_bar_box_creates_no_objects():
    truth = np.pad(make_disc_labels(), [(0, 40), (0, 0)])
    image = render_camera_image(300 * (truth > 0))
    image[275:, 190:245] = 0
    assert compute_object_f1(cs.nuclei(image).labels, truth) == 1


def test_objects_are_joined_across_the_bands_of_an_image_in_memory(monkeypatch):
    truth = np.pad(make_disc_labels(count=200, shape=(520, 400)), 20)
    monkeypatch.setattr(tiling, "BAND_PIXEL_COUNT", 1000)
    labels = cs.nuclei(render_camera_image(300 * (truth > 0)), diameter=16).labels
    assert ((labels[279] > 0) & (labels[279] == labels[280])).any()
    assert compute_object_f1(labels, truth) == 1


def test_sparse_nuclei_are_found_inside_black_padding():
    truth = make_disc_labels(count=4)
    image = np.pad(render_camera_image(100 * (truth > 0)), (100, 0))
    assert compute_object_f1(cs.nuclei(image).labels, np.pad(truth, (100, 0))) == 1


def test_faint_fiber_is_rejected():
    truth = np.pad(make_disc_labels(count=9, radius=20), [(0, 0), (0, 60)])
    contrast = 3000 * (truth > 0)
    contrast[40:200, 280:285] = 150
    assert compute_object_f1(cs.nuclei(render_camera_image(contrast)).labels, truth) == 1


@pytest.mark.parametrize("seed", [1, 3])
def test_texture_with_equally_common_bright_and_dark_blobs_has_no_labels(seed):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(100, 10, (200, 200)), 3)
    assert not cs.nuclei(texture).labels.any()
