import numpy as np

import napari_classicseg as cs


def test_each_cleaning_setting_changes_the_expected_labels():
    labels = np.zeros((12, 20), np.uint8)
    labels[2:9, 2:9] = 3
    labels[4, 4] = 0
    labels[:3, 12:16] = 5
    labels[9, 15] = 7

    def list_remaining_labels(**settings):
        result = cs.clean_labels(None, labels=labels, spacing=2, **settings)
        return np.unique(result.labels)[1:].tolist()

    assert list_remaining_labels() == [3, 5, 7]
    assert list_remaining_labels(min_size=48) == [3, 5]
    assert list_remaining_labels(max_size=48) == [5, 7]
    assert list_remaining_labels(drop_border=True) == [3, 7]
    assert list_remaining_labels(keep_largest=1) == [3]
    assert list_remaining_labels(relabel={5: 3, 7: 0}) == [3]
    filled = cs.clean_labels(None, labels=labels, fill_holes=True).labels
    assert np.argwhere(filled != labels).tolist() == [[4, 4]]
