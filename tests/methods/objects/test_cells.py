"""`cells` on synthetic cytoplasm and membrane stains."""

import numpy as np
import pytest
from helpers.phantoms import make_ball, make_noisy_image
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, sparse, spatial
from skimage.segmentation import expand_labels, find_boundaries

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.validation import as_image
from napari_classicseg.methods.objects._propagation import UNIT_STEP_COST, propagate_labels
from napari_classicseg.samples.synthetic_images import generate_cell_field, generate_dividing_cells

SCAN, TRUTH = generate_cell_field()


def compute_agreement(labels, reference):
    """Return the fraction of the labeled pixels at which both images have the same label."""
    return (labels == reference)[(labels > 0) | (reference > 0)].mean()


def make_membrane_tissue(shape, cell_width, radius, seed=0):
    """Return a membrane image of Voronoi cells, their off-center nuclei, and the cell labels."""
    rng = np.random.default_rng(seed)
    centers = (np.argwhere(np.ones(np.array(shape) // cell_width)) + 0.5) * cell_width
    centers += rng.uniform(-cell_width / 8, cell_width / 8, centers.shape)
    cells = spatial.KDTree(centers).query(np.argwhere(np.ones(shape)))[1].reshape(shape) + 1
    nuclei = np.zeros(shape, np.uint8)
    for label, center in enumerate(
        centers + rng.uniform(-cell_width / 9, cell_width / 9, centers.shape), 1
    ):
        nuclei[make_ball(shape, center, radius)] = label
    return render_membranes(cells, rng), nuclei, cells


def render_membranes(cells, rng):
    return rng.poisson(30 + ndimage.gaussian_filter(300.0 * find_boundaries(cells), 0.8))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([(1, 14, 15), (5, 6, 7)]))
def test_propagation_matches_dijkstra(seed, shape_zyx):
    rng = np.random.default_rng(seed)
    relief = rng.uniform(0, 9, shape_zyx).astype(np.float32)
    allowed = rng.random(shape_zyx) < 0.7
    seeds = np.zeros(shape_zyx, np.uint8)
    seed_indices = rng.choice(seeds.size, 3, replace=False)
    seeds.flat[seed_indices] = 1, 2, 3
    coordinates = np.argwhere(np.ones(shape_zyx))
    lengths = spatial.distance.cdist(coordinates, coordinates)
    costs = np.floor(
        UNIT_STEP_COST * np.hypot(lengths, relief.ravel()[:, None] - relief.ravel()) + 0.5
    )
    costs *= (lengths > 0) & (lengths < 1.5) & (allowed & (seeds == 0)).ravel()
    path_costs = sparse.csgraph.dijkstra(sparse.csr_array(costs), indices=seed_indices)

    image = as_image(relief.squeeze(), None, None, None, None)
    labels = propagate_labels(image, seeds, relief, allowed).ravel().astype(int)
    is_reached = np.isfinite(path_costs.min(0))
    assert ((labels > 0) == is_reached).all()
    assert (path_costs[labels - 1, np.arange(labels.size)] == path_costs.min(0))[is_reached].all()


def test_sample_cells_and_intensity_ratios_match_ground_truth():
    result = cs.cells(SCAN.data, channel_axis=0, channel=1, nuclei=TRUTH.nuclei)
    assert result.chosen == {"stain": "cytoplasm"}
    assert compute_agreement(result.labels, TRUTH.cells) > 0.96
    assert (result.labels == TRUTH.nuclei)[TRUTH.nuclei > 0].all()
    nuclear_means, cytoplasm_means = (
        ndimage.mean(SCAN.data[1], labels, list(TRUTH.ratios))
        for labels in (TRUTH.nuclei, result.labels * (TRUTH.nuclei == 0))
    )
    assert nuclear_means / cytoplasm_means == pytest.approx(list(TRUTH.ratios.values()), rel=0.06)


def test_each_component_of_binary_mask_is_one_nucleus():
    assert cs.cells(SCAN.data[1], nuclei=TRUTH.nuclei > 0).labels.max() == TRUTH.nuclei.max()


def test_labels_agree_with_cellprofiler():
    cellprofiler_propagate = pytest.importorskip("centrosome.propagate").propagate
    labels = cs.cells(SCAN.data[1], nuclei=TRUTH.nuclei).labels
    reference = cellprofiler_propagate(
        SCAN.data[1] / SCAN.data[1].max(), TRUTH.nuclei.astype(int), labels > 0, 0.05
    )[0]
    assert compute_agreement(labels, reference) > 0.95


def test_labels_are_independent_of_illumination_and_black_overlay():
    image = SCAN.data[1] + np.linspace(300, 450, SCAN.shape[1])
    image[-40:, :50] = 0
    assert compute_agreement(cs.cells(image, nuclei=TRUTH.nuclei).labels, TRUTH.cells) > 0.95


def test_confluent_cells_fill_the_image():
    _, nuclei, cells = make_membrane_tissue((160, 160), 40, 7)
    rng = np.random.default_rng(0)
    image = rng.poisson(ndimage.gaussian_filter(rng.uniform(300, 600, 17)[cells], 1))
    assert compute_agreement(cs.cells(image, nuclei=nuclei).labels, cells) > 0.9


@pytest.mark.parametrize(
    ("shape", "cell_width", "radius"), [((160, 200), 40, 6), ((72, 72, 72), 24, 5)]
)
def test_membranes_are_recognized_with_or_without_nuclei(shape, cell_width, radius):
    image, nuclei, cells = make_membrane_tissue(shape, cell_width, radius)
    result = cs.cells(image, nuclei=nuclei)
    assert result.chosen["stain"] == "membrane"
    assert compute_agreement(result.labels, cells) > 0.93
    unseeded_labels = cs.cells(image).labels
    assert unseeded_labels.max() == cells.max()
    assert (
        compute_agreement(
            np.append(
                0, ndimage.median(cells, unseeded_labels, range(1, unseeded_labels.max() + 1))
            )[unseeded_labels],
            cells,
        )
        > 0.93
    )


def test_background_outside_membranes_is_not_labeled():
    image = render_membranes(TRUTH.cells, np.random.default_rng(0))
    assert compute_agreement(cs.cells(image, nuclei=TRUTH.nuclei).labels, TRUTH.cells) > 0.94
    assert (cs.cells(image).labels > 0)[TRUTH.cells == 0].mean() < 0.3


@pytest.mark.parametrize("image", [SCAN.data[0], make_noisy_image(np.zeros(SCAN.shape))])
def test_cells_expand_by_distance_without_stain(image):
    result = cs.cells(image, nuclei=TRUTH.nuclei, max_distance=3.1, spacing=(0.5, 0.5))
    assert get_warnings(result.notices)
    assert (result.labels == expand_labels(TRUTH.nuclei, 6.2)).all()
    assert not cs.cells(image, nuclei=TRUTH.nuclei, stain="none").notices


def test_volume_preserves_64_bit_labels_and_respects_max_distance():
    shape = (16, 60, 90)
    spacing = (3, 1, 1)
    bodies = [make_ball(shape, (8, 30, x), 19, spacing) for x in (27, 63)]
    nuclei = 7 * make_ball(shape, (8, 30, 27), 7, spacing) + 2**33 * make_ball(
        shape, (8, 30, 63), 7, spacing
    )
    image = make_noisy_image(bodies[0] | bodies[1])
    truth = np.where(np.arange(90) <= 45, 7, 2**33) * (bodies[0] | bodies[1])
    assert compute_agreement(cs.cells(image, nuclei=nuclei, spacing=spacing).labels, truth) > 0.9
    limited_labels = cs.cells(image, nuclei=nuclei, spacing=spacing, max_distance=4).labels
    assert ndimage.distance_transform_edt(nuclei == 0, spacing)[limited_labels > 0].max() == 4


def test_empty_nuclei_give_no_cells_and_cytoplasm_requires_nuclei():
    assert not cs.cells(SCAN.data[1], nuclei=TRUTH.nuclei * 0).labels.any()
    assert get_warnings(cs.cells(SCAN.data[1]).notices)
    with pytest.raises(cs.InputError, match="Give `nuclei`"):
        cs.cells(SCAN.data[1], stain="cytoplasm")


def test_dividing_cells_sample_matches_its_ground_truth():
    scan, truth = generate_dividing_cells()
    for (label, frame), mean in truth.intensities.items():
        assert scan.data[frame, 1][truth.labels[frame] == label].mean() == pytest.approx(mean, 0.03)
    for daughter, mother in truth.parents.items():
        birth_frame = (truth.labels == daughter).any((1, 2)).argmax()
        assert (truth.labels == mother).any((1, 2)).tolist() == [t < birth_frame for t in range(16)]


def test_nucleus_that_fills_the_image_is_its_own_cell():
    image = np.random.default_rng(0).normal(100, 5, (20, 20))
    result = cs.cells(image, nuclei=np.ones(image.shape, np.uint8))
    assert result.chosen["stain"] == "none"
    assert (result.labels == 1).all()


def make_single_cell():
    """Return the masks of a cell and of its nucleus."""
    return make_ball((160, 160), (80, 80), 40), make_ball((160, 160), (80, 80), 12)


def test_unstained_vacuole_belongs_to_its_cell():
    cell, nucleus = make_single_cell()
    vacuole = make_ball(cell.shape, (80, 106), 7)
    labels = cs.cells(make_noisy_image(cell & ~vacuole), nuclei=nucleus).labels
    assert labels[vacuole].all()


def test_black_scale_bar_box_does_not_change_the_cell():
    cell, nucleus = make_single_cell()
    image = make_noisy_image(cell, levels=(200, 300))
    expected = cs.cells(image, nuclei=nucleus).labels
    image[130:, 90:] = 0
    assert compute_agreement(cs.cells(image, nuclei=nucleus).labels, expected) > 0.98


def test_gap_between_membranes_is_not_counted_as_a_cell():
    _, _, cells = make_membrane_tissue((240, 240), 60, 8)
    cells[make_ball(cells.shape, (120, 120), 7)] = cells.max() + 1
    result = cs.cells(render_membranes(cells, np.random.default_rng(0)))
    assert result.labels.max() == 16
