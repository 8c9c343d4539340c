"""`cs.measure` and `Recipe.run` on arrays that have an axis of time or of colors."""

import numpy as np
import pytest

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan

MOVIE = np.zeros((3, 12, 20), np.uint8)
for frame_index in range(3):
    MOVIE[frame_index, 2:6, 2 + frame_index : 6 + frame_index] = 5 + frame_index
COLORS = np.array([10, 20, 30], np.uint8)


def test_tracks_have_a_row_per_frame():
    tracks = cs.track_objects(None, labels=MOVIE, spacing=0.5)
    table = cs.measure(tracks, MOVIE, spacing=(1, 0.5, 0.5), unit="um")
    assert table[["frame", "label"]].to_numpy().tolist() == [[0, 1], [1, 1], [2, 1]]
    assert table["area (µm²)"].tolist() == [4, 4, 4]
    assert table["x (µm)"].tolist() == [1.75, 2.25, 2.75]
    assert table["mean intensity"].tolist() == [5, 6, 7]
    np.testing.assert_equal(table["speed (µm/frame)"].tolist(), [np.nan, 0.5, 0.5])
    assert table["tracked"].all()
    assert cs.measure(tracks)["area (px²)"].tolist() == [16, 16, 16]


@pytest.mark.parametrize("time_axis", [0, 2])
@pytest.mark.parametrize("later_steps", [[], [("track_objects", {})]])
def test_a_recipe_result_keeps_its_time_axis(time_axis, later_steps):
    recipe = cs.Recipe([("auto_threshold", {}), *later_steps])
    table = cs.measure(recipe.run(np.moveaxis(MOVIE, 0, time_axis), time_axis=time_axis))
    assert table["frame"].tolist() == [0, 1, 2]
    assert table["x (px)"].tolist() == [3.5, 4.5, 5.5]


def test_a_scan_provides_the_times():
    tracks = cs.track_objects(None, labels=MOVIE)
    table = cs.measure(tracks, Scan(MOVIE, "tyx", time_step=2))
    assert table["time (s)"].tolist() == [0, 2, 4]
    assert table["speed (px/s)"].tolist()[1:] == [0.5, 0.5]
    with pytest.raises(cs.InputError, match="has time on the axes"):
        cs.measure(tracks, Scan(MOVIE, "zyx"))


def test_an_array_is_a_series_only_with_time_axis():
    image = np.stack([MOVIE, 2 * MOVIE])
    table = cs.measure(MOVIE, image, time_axis=0, channel_axis=0, channel_names=["a", "b"])
    assert table["mean intensity (b)"].tolist() == [10, 12, 14]
    assert "frame" not in cs.measure(MOVIE)
    with pytest.raises(cs.InputError, match="Set `channel_axis`"):
        cs.measure(MOVIE, image, time_axis=0)


@pytest.mark.parametrize(("labels", "time_axis"), [(MOVIE[0], None), (MOVIE, 0)])
def test_rgb_implies_the_last_axis(labels, time_axis):
    image = (labels > 0)[..., None] * COLORS
    table = cs.measure(labels, image, rgb=True, time_axis=time_axis)
    assert table.filter(like="mean intensity").iloc[0].tolist() == [10, 20, 30]
    result = cs.Recipe([("auto_threshold", {})]).run(image, rgb=True, time_axis=time_axis)
    np.testing.assert_array_equal(result.labels, labels > 0)


def test_a_gray_scan_cannot_be_rgb():
    with pytest.raises(cs.InputError, match="needs 3 channels"):
        cs.Recipe([("auto_threshold", {})]).run(Scan(MOVIE[..., :3], "zyx"), rgb=True)
