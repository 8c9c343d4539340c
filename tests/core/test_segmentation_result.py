"""The `warnings` and `parents` attributes of `Segmentation`."""

import pickle

import numpy as np

import napari_classicseg as cs


def test_warnings_contain_only_the_notices_about_a_probably_wrong_result():
    image = np.arange(32.0).reshape(4, 4, 2)
    image[0, 0] = np.nan
    result = cs.threshold(image, level=16, channel_axis=-1)
    expected = ["Of 2 channels, the first was used. Choose the `channel`."]
    assert result.warnings == expected
    assert result.notices == ["1 pixel is NaN or infinite and got label 0.", *expected]
    assert pickle.loads(pickle.dumps(result)).warnings == expected


def test_warnings_and_parents_are_empty_by_default():
    result = cs.threshold([[1, 2, 3]], level=2)
    assert result.warnings == []
    assert result.parents == {}


def test_parents_map_both_daughter_tracks_to_the_divided_track():
    y, x = np.indices((48, 64))
    labels = np.zeros((6, 48, 64), np.uint8)
    labels[:3, np.hypot(y - 24, x - 32) <= 8] = 1
    labels[3:, np.hypot(y - 24, x - 25) <= 5.7] = 1
    labels[3:, np.hypot(y - 24, x - 39) <= 5.7] = 2
    result = cs.track_objects(labels=labels)
    parent = result.labels[0, 24, 32]
    daughters = result.labels[-1, 24, [25, 39]].tolist()
    assert len({parent, *daughters}) == 3
    assert result.parents == dict.fromkeys(daughters, parent)
