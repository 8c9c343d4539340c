import pickle

import dask.array as da
import numpy as np
import pytest
from helpers.movies import score_links, simulate_movie
from helpers.phantoms import make_ball

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.pipeline.tables.scan_table import build_scan_table


def make_disc_series(*frames):
    """Return a series of masks from each frame's (x, radius) pairs."""
    blank = np.zeros((30, 90), np.uint8)
    return np.array(
        [
            sum((make_ball(blank.shape, (15, x), radius) for x, radius in discs), blank)
            for discs in frames
        ]
    )


#: The left disc moves by 2 pixels a frame and misses frame 2. The right one divides.
GAP_AND_DIVISION = make_disc_series(
    [(10, 5), (60, 7)], [(12, 5), (60, 7)], [(60, 7)], [(16, 5), (54, 5), (66, 5)]
)


@pytest.mark.parametrize(
    "options",
    [{}, {"drift": 8}, {"shape": (40, 80, 80), "drift": 2, "frames": 8}],
    ids=["2-D", "drift", "3-D"],
)
def test_links_are_correct_with_drift_gaps_and_divisions(options):
    labels, truth, parents = simulate_movie(11, **options)
    result = cs.track_objects(None, labels=labels)
    precision, recall = score_links(result, truth, parents)
    assert precision >= 0.98
    assert recall >= 0.98
    assert ((result.labels > 0) == (labels > 0)).all()
    assert not get_warnings(result.notices)


@pytest.mark.parametrize("convert_array", [np.asarray, da.from_array])
def test_gap_is_closed_and_daughters_record_their_parent(convert_array):
    result = cs.track_objects(None, labels=convert_array(GAP_AND_DIVISION))
    labels = np.asarray(result.labels)
    left, parent = labels[0, 15, [10, 60]]
    assert labels[3, 15, [16, 54, 66]].tolist() == [left, 3, 4]
    assert result.parents == {3: parent, 4: parent}
    left_track = result.tracks[result.tracks[:, 0] == left]
    assert left_track[:, 1:].tolist() == [[0, 15, 10], [1, 15, 12], [3, 15, 16]]
    assert pickle.loads(pickle.dumps(result)).parents == result.parents


def test_settings_forbid_gaps_divisions_and_long_links():
    assert cs.track_objects(None, labels=GAP_AND_DIVISION, max_gap=0).labels.max() == 5
    assert cs.track_objects(None, labels=GAP_AND_DIVISION, max_gap=1).labels.max() == 4
    assert not cs.track_objects(None, labels=GAP_AND_DIVISION, divisions=False).parents
    for max_distance, track_count in ((0.9, 3), (1.1, 2)):
        result = cs.track_objects(
            None, labels=GAP_AND_DIVISION[:2], max_distance=max_distance, spacing=0.5
        )
        assert result.labels.max() == track_count


def test_a_recipe_gives_speeds_and_parents():
    scan = Scan(GAP_AND_DIVISION * 100, "tyx", create_scale_affine((0.5, 0.5)), "µm", time_step=10)
    recipe = cs.Recipe([("threshold", {"level": 50}), ("track_objects", {})])
    table = build_scan_table(recipe.run(scan), scan).to_pandas()
    assert table["tracked"].all()
    left = table[table["x (µm)"] < 15]
    np.testing.assert_allclose(left["speed (µm/s)"], [np.nan, 0.1, 0.1])
    assert table["parent"][table["frame"] == 3].tolist() == [0, 1, 1]


def test_blank_frames_and_single_frames_are_accepted():
    assert not cs.track_objects(None, labels=0 * GAP_AND_DIVISION).labels.any()
    assert cs.track_objects(None, labels=GAP_AND_DIVISION[:1]).labels.max() == 2
    assert (
        cs.track_objects(
            None, labels=[GAP_AND_DIVISION[0], 0 * GAP_AND_DIVISION[0], GAP_AND_DIVISION[1]]
        ).labels.max()
        == 2
    )


def test_unrelated_frames_and_single_image_give_warning():
    frames = [simulate_movie(seed, frames=1)[0][0] for seed in range(5)]
    assert get_warnings(cs.track_objects(None, labels=frames).notices)
    assert (
        "kymograph" in get_warnings(cs.track_objects(None, labels=GAP_AND_DIVISION[0]).notices)[-1]
    )


@pytest.mark.parametrize(
    ("invalid_settings", "message"),
    [
        ({"labels": np.zeros((2,) * 5, int)}, "2-D or 3-D"),
        ({"labels": GAP_AND_DIVISION * 1j}, "complex"),
        ({"labels": GAP_AND_DIVISION / 2}, "whole numbers"),
        ({"labels": np.broadcast_to(np.uint8(0), (2, 10**6, 10**6))}, "Crop it"),
        ({"max_gap": -1}, "`max_gap` is -1"),
        ({"spacing": (1,) * 4}, "`spacing`"),
    ],
)
def test_invalid_input_raises_input_error(invalid_settings, message):
    with pytest.raises(cs.InputError, match=message):
        cs.track_objects(None, **{"labels": GAP_AND_DIVISION} | invalid_settings)


def test_drift_larger_than_object_spacing_is_compensated_and_charted():
    field = simulate_movie(3, frames=1)[0][0]
    frames = [np.roll(np.pad(field, 40), (9 * t, -16 * t), (0, 1)) for t in range(3)]
    result = cs.track_objects(None, labels=frames, spacing=0.5)
    assert (result.labels[2] == np.roll(result.labels[0], (18, -32), (0, 1))).all()
    curves = {curve.name: curve.y.round(6).tolist() for curve in result.charts["Drift"].curves}
    assert curves == {"y": [0, 4.5, 9], "x": [0, -8, -16]}
