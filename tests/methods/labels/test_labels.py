"""The methods that modify or select labels."""

import numpy as np
import pytest
from helpers.phantoms import DISC, compute_dice, make_ball
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from skimage import data

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan
from napari_classicseg.core.validation import as_image
from napari_classicseg.methods._partition import create_size_chart
from napari_classicseg.pipeline.tables.scan_table import build_scan_table
from napari_classicseg.pipeline.tables.summaries import compute_image_totals

FULL_WINDOW = (slice(None), slice(None))
#: Touching bars with the areas 2, 4, 6 and 8, and the intensities 40, 30, 20 and 10.
BARS = np.pad(np.repeat([[3, 5, 8, 9]], [1, 2, 3, 4], 1).repeat(2, 0), 1)
BAR_INTENSITIES = np.select([BARS == 3, BARS == 5, BARS == 8, BARS == 9], [40, 30, 20, 10], 1)


@given(st.integers(0, 999), st.sampled_from([(4, 5), (2, 3, 3)]), st.sampled_from([1, 2, 2.6]))
def test_growing_and_shrinking_follow_the_distances(seed, shape, distance):
    coarse = np.random.default_rng(seed).choice([0, 0, 0, 2, 70_000], shape)
    coarse.flat[0] = 2
    coarse.flat[-1] = 0
    labels = np.kron(coarse, np.ones((3,) * len(shape), int))
    spacing = (1.7, 1, 0.5)[-len(shape) :]
    positions = np.argwhere(labels >= 0) * spacing
    flat_labels = labels.ravel()
    distances = cdist(positions, positions).round(9)
    grown, shrunk = (
        cs.grow_labels(
            None, labels=labels, distance=signed_distance, spacing=spacing
        ).labels.ravel()
        for signed_distance in (distance, -distance)
    )
    nearest_distances = distances[:, flat_labels > 0].min(1)
    assert ((grown > 0) == (nearest_distances <= distance)).all()
    assigned_label_distances = np.where(flat_labels == grown[:, None], distances, np.inf).min(1)
    assert (assigned_label_distances == nearest_distances)[grown > 0].all()
    boundary_distances = np.where(flat_labels != flat_labels[:, None], distances, np.inf).min(1)
    assert (shrunk == flat_labels * (boundary_distances > distance)).all()


def test_grow_labels_reports_default_distance_and_notices():
    disc = make_ball((40, 40), (20, 20), 10)
    assert cs.grow_labels(None, labels=disc, spacing=2).chosen["distance"] == pytest.approx(
        10, 0.02
    )
    assert "less than a pixel" in cs.grow_labels(None, labels=disc, distance=0.9).notices[0]
    assert not cs.grow_labels(None, labels=disc, distance=1).notices
    assert "vanished: 4" in cs.grow_labels(None, labels=BARS, distance=-1).notices[0]


def test_combine_labels_preserves_label_values():
    labels = [[4, 4, 4, 6, 0, 0, 0, 0]]
    other = [[0, 2, 2, 2, 2, 0, 4, 0]]

    def combine_with(operation):
        return cs.combine_labels(None, labels=labels, other=other, operation=operation).labels[0]

    assert combine_with("subtract").tolist() == [4, 0, 0, 0, 0, 0, 0, 0]
    assert combine_with("intersect").tolist() == [0, 4, 4, 6, 0, 0, 0, 0]
    assert combine_with("union").tolist() == [4, 4, 4, 6, 4, 0, 7, 0]
    masks = cs.combine_labels(None, labels=[[1, 0, 0]], other=[[0, 0, 1]], operation="union")
    assert (masks.kind, masks.labels.tolist()) == ("mask", [[1, 0, 1]])


@pytest.mark.parametrize("offset", [0, 10**10])
def test_selecting_by_any_column_agrees_with_the_table(offset):
    labels = np.random.default_rng(0).integers(0, 12, (9, 11))
    labels = labels + offset * (labels > 0)
    image = np.random.default_rng(1).normal(size=labels.shape)
    table = cs.measure(labels, image, (0.3, 0.7), "um").astype(float)
    for header in table.columns[1:]:
        low, high = np.quantile(table[header], [0.3, 0.8], method="nearest")
        ranges = {header.removesuffix(" (µm)").removesuffix(" (µm²)"): (low, high)}
        result = cs.select_objects(image, labels=labels, ranges=ranges, spacing=(0.3, 0.7))
        retained = table["label"][table[header].between(low - 1e-9, high + 1e-9)]
        assert (result.labels == labels * np.isin(labels, retained)).all(), header


def test_dragged_range_preview_equals_result_of_its_call():
    result = cs.select_objects(BAR_INTENSITIES, labels=BARS, ranges={"mean intensity": (15, 1000)})
    assert result.summary == "3 of 4 (75%)"
    assert next(iter(result.charts)) == "mean intensity"
    assert (result.maps["mean intensity"] == BAR_INTENSITIES * (BARS > 0)).all()
    chart = result.charts["area"]
    assert chart.log_x
    assert chart.bars[1].sum() == 4
    assert chart.create_call([3, 9]).settings["ranges"] == {
        "mean intensity": [15, 1000],
        "area": [3, None],
    }
    rerun = cs.select_objects(BAR_INTENSITIES, labels=BARS, **chart.create_call([3, 9]).settings)
    assert np.unique(rerun.labels).tolist() == [0, 5, 8]
    assert (chart.compute_preview([3, 9], FULL_WINDOW).reshape(BARS.shape) == rerun.labels).all()
    dragged_call = result.charts["mean intensity"].create_call([25, 1000])
    assert dragged_call.settings["ranges"] == {"mean intensity": [25, 1000]}


def test_labels_edited_in_place_are_measured_again():
    image = as_image(BAR_INTENSITIES)
    labels = BARS.copy()
    assert cs.select_objects(image, labels=labels, ranges={"area": (7, None)}).summary[0] == "1"
    labels[labels == 3] = 8
    assert cs.select_objects(image, labels=labels, ranges={"area": (7, None)}).summary[0] == "2"


def test_components_of_mask_are_selected_as_objects():
    for mask in (np.array([[1, 0, 1, 1]]), np.array([[255, 0, 255, 255]])):
        result = cs.select_objects(None, labels=mask, ranges={"area": (2, None)})
        assert result.labels.tolist() == [[0, 0, 2, 2]]


def test_percent_positive_counts_touching_objects_in_each_frame():
    scan = Scan(np.stack([BAR_INTENSITIES, 50 - BAR_INTENSITIES]), "tyx")
    settings = {"ranges": {"mean intensity": [35, None]}, "keep": "both"}
    result = cs.select_objects(BAR_INTENSITIES, labels=BARS, **settings)
    assert (result.labels == BARS).all()
    assert result.summary == "1 of 4 (25%) positive"
    assert (result.maps["positive and negative"] == (BARS > 0) * (2 - (BARS == 3))).all()
    recipe = cs.Recipe([("select_objects", settings | {"labels": BARS})])
    table = build_scan_table(recipe.run(scan), scan)
    assert table["label"][table["name"] == "positive"].tolist() == [3, 9]
    assert compute_image_totals(table)["positive"].tolist() == [25, 25]


def test_stains_are_measured_as_optical_densities():
    hematoxylin, dab = np.array([[0.650, 0.704, 0.286], [0.268, 0.570, 0.776]])
    labels = np.kron([[0, 1, 0, 2, 0]], np.pad(np.ones((12, 12), int), 4))
    density = (labels == 1)[..., None] * 0.8 * hematoxylin + (labels == 2)[..., None] * 0.5 * dab
    slide = 240 * 10**-density
    table = cs.measure(labels, slide, channel_axis=-1)
    assert table["mean optical density (hematoxylin)"].tolist() == pytest.approx([0.8, 0], abs=0.01)
    assert table["median optical density (dab)"].tolist() == pytest.approx([0, 0.5], abs=0.01)
    assert table["mean intensity (channel 0)"][0] == pytest.approx(240 * 10 ** -(0.8 * 0.65))
    ranges = {"mean optical density (dab)": (0.2, None)}
    assert cs.select_objects(slide, labels=labels, ranges=ranges, channel_axis=-1).summary[0] == "1"
    inverted_table = cs.measure(labels, 240 - slide, channel_axis=-1)
    assert inverted_table.filter(like="optical").empty
    stained_sample = data.immunohistochemistry()[:128, :128]
    assert "mean optical density (dab)" in cs.measure(
        stained_sample[..., 0] < 120, stained_sample, channel_axis=-1
    )


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"circularty": (0, 1)}, "such as: circularity"),
        ({"mean intensity": (0, 1)}, "need the image"),
        ({"area": 5}, "two numbers"),
        ({"area": (np.nan, 1)}, "two numbers"),
        ({"area": (5, 1)}, "Swap"),
        ([1, 2], "bounds of columns"),
    ],
)
def test_invalid_ranges_raise_input_error(ranges, message):
    with pytest.raises(cs.InputError, match=message):
        cs.select_objects(None, labels=BARS, ranges=ranges)


def test_charts_of_no_objects_are_empty():
    empty_labels = np.zeros(DISC.shape, int)
    for method in (cs.select_objects, cs.clean_labels, cs.grow_labels, cs.fill_between):
        for chart in method(DISC, labels=empty_labels).charts.values():
            assert np.isfinite(chart.bars[0]).all()
            assert not chart.bars[1].any()


def test_a_size_chart_is_in_the_unit_on_a_log_axis():
    chart = create_size_chart(as_image(BARS, spacing=0.5), BARS[None])
    assert chart.log_x
    assert (chart.bars[1] == np.histogram([0.5, 1, 1.5, 2], chart.bars[0])[0]).all()
    assert chart.bars[1].sum() == 4


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_ball_is_filled_from_every_fourth_slice(axis):
    expected = 7 * make_ball((41, 41, 41), (20, 20, 20), 17).astype(np.uint8)
    drawn = np.moveaxis(expected * (np.arange(41) % 4 == 0)[:, None, None], 0, axis)
    result = cs.fill_between(None, labels=drawn)
    assert result.chosen == {"axis": axis}
    assert np.unique(result.labels).tolist() == [0, 7]
    assert compute_dice(result.labels > 0, expected > 0) > 0.97


def test_slanted_tube_is_interpolated_and_other_labels_are_preserved():
    tube = np.array([make_ball((12, 60), (6, 5 + 4 * z), 3) for z in range(13)]).astype(np.uint8)
    drawn = tube * (np.arange(13) % 6 == 0)[:, None, None]
    drawn[3, 6, 17] = tube[3, 6, 17] = 2
    assert (cs.fill_between(None, labels=drawn).labels == tube).all()


def test_unpaired_component_tapers_off_without_shifting_others():
    constant_disc = make_ball((30, 70), (15, 12), 6)
    unpaired_disc = make_ball((30, 70), (15, 50), 10)
    drawn = np.zeros((6, 30, 70), int)
    drawn[0] = constant_disc
    drawn[5] = constant_disc | unpaired_disc
    filled = cs.fill_between(None, labels=drawn).labels
    assert (filled[..., :30] == constant_disc[:, :30]).all()
    radii = np.sqrt(filled[..., 30:].sum((1, 2)) / np.pi)
    assert radii == pytest.approx([0, 2, 4, 6, 8, 10], abs=0.6)
    with pytest.raises(cs.InputError, match="`axis` is 3"):
        cs.fill_between(None, labels=drawn, axis=3)


def test_clean_labels_treats_diagonally_connected_label_as_one_object():
    labels = np.zeros((7, 9), int)
    labels[0, 1] = labels[1, 2] = 1
    labels[3, 3] = labels[4, 4] = 2
    labels[0, 7] = labels[4, 7] = 3
    retained = cs.clean_labels(None, labels=labels, drop_border=True).labels
    assert retained[retained > 0].tolist() == [2, 2, 3]
    assert cs.clean_labels(None, labels=labels, min_size=2).labels.sum() == 6
    assert cs.clean_labels(None, labels=labels == 1, drop_border=True).labels.sum() == 1


def test_default_growth_distance_is_half_the_radius():
    chosen = cs.grow_labels(None, labels=make_ball((22, 22, 22), (11, 11, 11), 10)).chosen
    assert chosen["distance"] == pytest.approx(5, rel=0.01)


def test_union_numbers_new_objects_above_existing_labels():
    result = cs.combine_labels(None, labels=[[4, 0, 0, 0]], other=[[0, 1, 0, 1]], operation="union")
    assert result.labels.tolist() == [[4, 5, 0, 6]]
