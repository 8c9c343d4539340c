"""Tests without the atlas use a sphere, and those with it a head around the deformed template."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.phantoms import compute_dice, make_noisy_image
from scipy import ndimage

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.scan import Scan
from napari_classicseg.core.validation import as_image
from napari_classicseg.methods.brain._atlas import load_atlas
from napari_classicseg.methods.brain._priors import remove_false_gray_matter
from napari_classicseg.numerics.clustering.mixture import Mixture
from napari_classicseg.numerics.filters.resample import interpolate_trilinear
from napari_classicseg.pipeline.frames import get_frame_image
from napari_classicseg.samples.demo import write_demo

#: The intensities of air, fluid, gray matter, white matter, bone and scalp.
INTENSITIES_BY_CONTRAST = {
    "t1": (0, 25, 75, 110, 10, 100),
    "t2": (0, 230, 105, 75, 10, 70),
    "flair": (0, 15, 110, 85, 10, 80),
    "pd": (0, 115, 105, 85, 10, 110),
}
VOXEL_SIZE_MM = 2.2


@pytest.fixture(scope="module")
def sphere_phantom():
    """Labels of folded tissue shells, the distance from their center, and a bias field."""
    z, y, x = (axis - n / 2 for axis, n in zip(np.ogrid[:56, :64, :60], (56, 64, 60), strict=True))
    radius = np.sqrt(z * z + y * y + x * x)
    folded = radius + 1.5 * np.sin(x / 2.5) * np.sin(y / 2.5)
    truth = np.select([radius > 21, (radius > 19) | (radius < 4), folded > 14], [0, 1, 2], 3)
    return truth, radius, np.exp(0.008 * x - 0.0004 * y * y + 0.005 * z)


def compute_min_dice(labels, truth):
    return min(compute_dice(labels == k, truth == k) for k in (1, 2, 3))


@pytest.mark.parametrize(
    ("contrast", "intensities"), [("t1", (0, 30, 80, 110)), ("t2", (0, 200, 110, 80))]
)
def test_tissues_and_bias_field_are_recovered_without_atlas(sphere_phantom, contrast, intensities):
    truth, _, bias = sphere_phantom
    image = make_noisy_image(truth, intensities) * bias * (truth > 0)
    result = cs.brain_tissues(image, atlas=False, spacing=2)
    assert result.chosen == {"contrast": contrast, "content": "brain"}
    assert not get_warnings(result.notices)
    assert compute_min_dice(result.labels, truth) > 0.97
    assert result.names == {1: "CSF", 2: "Gray matter", 3: "White matter"}
    assert np.corrcoef(result.maps["bias"][truth > 1], bias[truth > 1])[0, 1] > 0.98
    assert result.model.volumes == pytest.approx(np.bincount(truth.ravel())[1:] * 8, rel=0.06)
    fractions = sum(result.maps[f"{name} fraction"] for name in result.names.values())
    assert np.allclose(fractions, truth > 0, atol=1e-4)


def test_tissues_are_recovered_from_two_low_contrast_anisotropic_channels(sphere_phantom):
    truth = sphere_phantom[0][::3]
    scans = [
        make_noisy_image(truth, (0, 20, 50, 58), 4),
        make_noisy_image(truth, (0, 70, 45, 30), 4, seed=1),
    ]
    result = cs.brain_tissues(np.array(scans), mask=truth > 0, spacing=(3, 1, 1), channel_axis=0)
    assert compute_min_dice(result.labels, truth) > 0.96
    assert np.ptp(result.maps["bias"][:, truth > 1]) < 0.15


@pytest.mark.parametrize("air_intensity", [0, 3])
def test_scalp_is_excluded_when_the_atlas_does_not_fit(sphere_phantom, air_intensity):
    truth, radius, _ = sphere_phantom
    scalp = (radius > 24) & (radius < 27)
    image = np.abs(make_noisy_image(truth + 4 * scalp, (air_intensity, 30, 80, 110, 120), 3)) * (
        (radius < 27) | bool(air_intensity)
    )
    assert compute_dice(cs.brain_mask(image, atlas=False).labels > 0, truth > 0) > 0.88
    result = cs.brain_tissues(image)
    assert "whole head" in result.notices[0]
    assert "does not fit" in get_warnings(result.notices)[0]
    assert not result.labels[scalp].any()
    assert compute_dice(result.labels == 3, truth == 3) > 0.97


def test_content_and_contrast_settings_override_detection(sphere_phantom):
    truth = sphere_phantom[0]
    image = make_noisy_image(truth, (0, 30, 80, 110)) * (truth > 0)
    as_head = cs.brain_tissues(image, content="head", atlas=False)
    assert as_head.mask_map_name == "mask"
    assert as_head.maps["mask"].sum() < np.count_nonzero(truth)
    as_t2 = cs.brain_tissues(image, contrast="t2", atlas=False)
    assert as_t2.mask_map_name is None
    assert (np.diff(as_t2.model.means[:, 0]) < 0).all()


def test_single_slice_gets_a_notice_that_the_atlas_was_not_used(sphere_phantom):
    truth = sphere_phantom[0][28]
    result = cs.brain_tissues(make_noisy_image(truth, (0, 30, 80, 110)), mask=truth > 0)
    assert "intensities alone" in result.notices[0]
    assert not get_warnings(result.notices)
    assert compute_min_dice(result.labels, truth) > 0.95


@pytest.mark.parametrize("is_standardized", [False, True])
@pytest.mark.parametrize("fill_value", [0, -0.5])
def test_fill_value_of_a_stripped_brain_need_not_be_the_minimum(
    sphere_phantom, is_standardized, fill_value
):
    truth = sphere_phantom[0]
    image = make_noisy_image(truth, (0, 30, 80, 110), 10) + 0.5
    if is_standardized:
        image = (image - image[truth > 0].mean()) / image[truth > 0].std()
    image = image * (truth > 0) + fill_value
    assert image.min() < fill_value
    result = cs.brain_tissues(image, atlas=False)
    assert result.chosen == {"contrast": "t1", "content": "brain"}
    assert np.array_equal(result.labels > 0, truth > 0)
    assert compute_min_dice(result.labels, truth) > 0.95


def test_summary_percentages_match_the_label_counts(sphere_phantom):
    truth = sphere_phantom[0]
    scan = Scan(make_noisy_image(truth, (0, 30, 80, 110), 18) * (truth > 0), "zyx")
    step = {"method": "brain_tissues", "settings": {"atlas": False, "smoothness": 0}}
    result = cs.Recipe.from_dict({"format": 2, "steps": [step]}).run(scan)
    counts = np.bincount(result.labels.ravel())[1:]
    assert result.summary == "CSF {:.0%}, gray {:.0%}, white {:.0%}".format(*counts / counts.sum())
    merged = cs.Recipe.from_dict({"format": 2, "steps": [step | {"relabel": {"3": 2}}]}).run(scan)
    assert (merged.labels.max(), merged.summary) == (2, "")


def test_partial_volumes_reflect_label_edits(sphere_phantom):
    truth = sphere_phantom[0]
    result = cs.brain_tissues(
        make_noisy_image(truth, (0, 30, 80, 110)), mask=truth, spacing=2, atlas=False
    )
    edited = result.labels.copy()
    assert (edited[26:30, 30:34, 38:40] == 3).all()
    edited[26:30, 30:34, 38:40] = 0
    edited[0, 0, :5] = 2
    edited[1, 1, :3] = 7
    before, after = (result.columns(labels, 0)[0].values for labels in (result.labels, edited))
    assert list(before.values()) == pytest.approx(result.model.volumes)
    changes = [after[label] - before.get(label, 0) for label in (1, 2, 3, 7)]
    assert changes == pytest.approx([0, 5 * 8, -32 * 8, 3 * 8], abs=4)


@pytest.fixture(scope="module")
def head_labels():
    """Labels of a head and neck in RAS orientation, as indices into `INTENSITIES_BY_CONTRAST`."""
    shape = (84, 100, 104)
    atlas = load_atlas()
    coordinates = np.indices(shape, float) - np.reshape((42, 50, 60), (3, 1, 1, 1))
    coordinates += 1.5 * np.sin(coordinates[[1, 2, 0]] / 9)
    linear_map = np.array([[1.2, 0.1, 0], [-0.1, 1.15, 0.2], [0, -0.2, 1.25]])
    coordinates = np.tensordot(linear_map, coordinates, 1) + np.reshape((44, 52, 46), (3, 1, 1, 1))
    fractions = [ndimage.map_coordinates(tissue, coordinates, order=1) for tissue in atlas[:3]]
    brain = np.sum(fractions, axis=0) > 0.5
    outside_distance = ndimage.distance_transform_edt(
        ~ndimage.binary_closing(brain, iterations=3), VOXEL_SIZE_MM
    )
    neck = (np.hypot(coordinates[0] - 44, coordinates[1] - 48) < 28) & (coordinates[2] < 30)
    zones = [brain, outside_distance < 2.5, outside_distance < 8, (outside_distance < 15) | neck]
    return np.select(zones, [1 + np.argmax(fractions, axis=0), 1, 4, 5], 0)


def simulate_scan(head_labels, contrast):
    """Render `head_labels` in `contrast`, with noise and a bias field along the second axis."""
    bias = np.exp(np.linspace(-0.2, 0.2, head_labels.shape[1]))[:, None]
    data = np.abs(
        make_noisy_image(head_labels, INTENSITIES_BY_CONTRAST[contrast], 4) * bias
    ).astype(np.float32)
    return Scan(
        data,
        "xyz",
        np.diag([VOXEL_SIZE_MM, VOXEL_SIZE_MM, VOXEL_SIZE_MM, 1]),
        "mm",
        anatomical=True,
    )


def get_brain_mask(head_labels):
    return np.isin(head_labels, (1, 2, 3))


@pytest.fixture(scope="module")
def t1_image(head_labels):
    """The registration is cached on the image, so the tests share one image."""
    return get_frame_image(simulate_scan(head_labels, "t1"), 0, None).load()


def test_whole_head_t1_is_masked_and_classified(head_labels, t1_image):
    result = cs.brain_tissues(t1_image)
    assert result.chosen == {"contrast": "t1", "content": "head"}
    assert not get_warnings(result.notices)
    assert (result.maps[result.mask_map_name] == cs.brain_mask(t1_image).labels).all()
    assert compute_dice(result.labels > 0, get_brain_mask(head_labels)) > 0.95
    assert np.mean(result.labels[head_labels == 5] > 0) < 0.001
    for label in (2, 3):
        assert compute_dice(result.labels == label, head_labels == label) > 0.93
    curves = result.charts["After correction"].curves
    assert [curve.name for curve in curves] == [*result.names.values(), "Sum"]
    peaks = [curve.x[curve.y.argmax()] for curve in curves[1:3]]
    assert peaks == pytest.approx(INTENSITIES_BY_CONTRAST["t1"][2:4], rel=0.06)


def test_margin_dilates_or_erodes_the_brain_mask(t1_image):
    default_mask, dilated_mask, eroded_mask = (
        cs.brain_mask(t1_image, margin=margin_mm).labels > 0 for margin_mm in (0, 3.4, -3.4)
    )
    assert (
        dilated_mask
        == (ndimage.distance_transform_edt(~default_mask, VOXEL_SIZE_MM) < 3.4 + VOXEL_SIZE_MM / 2)
    ).all()
    assert (
        eroded_mask
        == (ndimage.distance_transform_edt(default_mask, VOXEL_SIZE_MM) > 3.4 + VOXEL_SIZE_MM / 2)
    ).all()
    assert "less than a pixel" in cs.brain_mask(t1_image, margin=0.1).notices[0]
    assert "mL" in get_warnings(cs.brain_mask(t1_image, margin=-20).notices)[0]
    with pytest.raises(cs.InputError, match="No brain"):
        cs.brain_tissues(t1_image, margin=-100)


def test_contradictory_contrast_is_applied_with_a_warning(t1_image):
    result = cs.brain_tissues(t1_image, contrast="t2")
    assert (np.diff(result.model.means[:, 0]) < 0).all()
    assert 'looks like "t1"' in get_warnings(result.notices)[0]


@pytest.mark.parametrize(
    ("contrast", "order", "strides"),
    [
        ("t2", (2, 0, 1), (-1, 1, 1)),
        ("flair", (1, 2, 0), (1, 2, -1)),
        ("pd", (0, 2, 1), (1, -1, -1)),
    ],
)
def test_registration_without_header_handles_any_contrast_and_axis_order(
    head_labels, contrast, order, strides
):
    def apply_orientation(array):
        return array.transpose(order)[*(slice(None, None, step) for step in strides)]

    result = cs.brain_tissues(
        apply_orientation(simulate_scan(head_labels, contrast).data), spacing=np.abs(strides)
    )
    assert result.chosen == {"contrast": contrast, "content": "head"}
    assert compute_dice(result.labels > 0, apply_orientation(get_brain_mask(head_labels))) > 0.93
    assert compute_dice(result.labels == 3, apply_orientation(head_labels == 3)) > 0.85


def test_truncated_scan_with_wrong_header_is_registered_reproducibly_with_a_warning(head_labels):
    scan = simulate_scan(head_labels[..., :76], "t1")
    scan = replace(scan, affine=scan.affine[[2, 0, 1, 3]])
    first, second = (cs.Recipe([("brain_mask", {})]).run(scan) for _ in range(2))
    assert (first.labels == second.labels).all()
    assert compute_dice(first.labels > 0, get_brain_mask(head_labels[..., :76])) > 0.95
    assert "outside the scan" in get_warnings(first.notices)[0]


def test_demo_volumes_match_the_template(tmp_path):
    write_demo(tmp_path)
    table = pd.read_csv(tmp_path / "volumes.csv").set_index("name")
    for column in ("volume (mm³)", "partial volume (mm³)"):
        volumes = table.loc[["Gray matter", "White matter"], column].tolist()
        assert volumes == pytest.approx([997e3, 670e3], rel=0.07)


def test_isointense_ventricles_of_a_pd_are_labeled_as_fluid(head_labels):
    depth = ndimage.distance_transform_edt(get_brain_mask(head_labels), VOXEL_SIZE_MM)
    membranes = (head_labels == 1) & (depth < 3)
    data = make_noisy_image(np.where(membranes, 6, head_labels), (0, 105, 105, 85, 10, 110, 72), 4)
    result = cs.brain_tissues(np.abs(data))
    ventricles = ndimage.binary_erosion((head_labels == 1) & (depth > 25))
    assert result.chosen["contrast"] == "pd"
    assert np.mean(result.labels[ventricles] == 1) > 0.8
    assert compute_dice(result.labels == 2, head_labels == 2) > 0.85
    assert "the atlas placed it" in get_warnings(result.notices)[0]


def test_label_image_as_input_gives_a_warning():
    result = cs.brain_tissues(np.tile([1, 1, 2, 2], (8, 4)), mask=np.ones((8, 16)))
    assert "not three tissues" in get_warnings(result.notices)[0]


@pytest.mark.parametrize(
    ("sheet", "expected"), [([60], [0]), ([80], [2]), ([75] * 2, [1] * 2), ([75] * 4, [1] * 4)]
)
def test_false_gray_matter_is_removed_and_cortex_is_kept(sheet, expected):
    planes = np.tile(np.float32([25] * 8 + sheet + [110] * 8), (1, 4, 4, 1))
    classes = np.broadcast_to(np.repeat([0, 1, 2], [8, len(sheet), 8]), planes.shape[1:])
    model = Mixture(np.ones(3) / 3, np.array([[25.0], [75], [110]]), np.full((3, 1, 1), 50.0))
    posteriors = np.float32([classes == tissue for tissue in range(3)])
    remove_false_gray_matter(as_image(planes[0]), planes, model, posteriors, atlas_millimeter=1)
    assert (posteriors.argmax(0) == [0] * 8 + expected + [2] * 8).all()
    assert (posteriors.sum(0) == 1).all()


@pytest.mark.parametrize("shape", [(4, 5, 6), (1, 5, 6)])
def test_trilinear_interpolation_matches_scipy(shape):
    rng = np.random.default_rng(0)
    volume = rng.random(shape, np.float32)
    coordinates = rng.uniform(-1, 6, (3, 4000))
    coordinates = np.where(rng.random(coordinates.shape) < 0.5, coordinates.round(), coordinates)
    expected = ndimage.map_coordinates(volume, coordinates, float, order=1, cval=np.nan)
    assert np.isfinite(expected).sum() > 50
    assert np.allclose(
        interpolate_trilinear(volume, coordinates), expected, rtol=0, atol=1e-12, equal_nan=True
    )
