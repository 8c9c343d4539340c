import numpy as np
import pytest
from helpers.phantoms import compute_purity, is_connected_partition, make_ball, make_noisy_image

import napari_classicseg as cs


@pytest.mark.parametrize("channels", [1, 3])
def test_half_resolution_superpixels_are_connected_and_follow_edges(channels):
    truth = make_ball((1025, 1027), (500, 530), 301)
    image = np.stack([make_noisy_image(truth, seed=seed) for seed in range(channels)]).astype(
        np.uint8
    )
    labels = cs.superpixels(image, count=400, channel_axis=0).labels
    assert labels.max() == 400
    assert is_connected_partition(labels)
    # With a mask, which here lacks one corner, the image is not halved.
    full_resolution = cs.superpixels(
        image, count=400, channel_axis=0, mask=np.indices(truth.shape).any(0)
    )
    assert 1 - compute_purity(labels, truth) < 1.5 * (
        1 - compute_purity(full_resolution.labels, truth)
    )


def test_quarter_resolution_superpixels_follow_edges_within_a_quarter_pixel():
    truth = make_ball((2051, 2053), (500, 530), 301)
    labels = cs.superpixels(make_noisy_image(truth).astype(np.uint8), count=400).labels
    assert labels.max() == 400
    assert is_connected_partition(labels)
    assert (1 - compute_purity(labels, truth)) * truth.size < 2 * np.pi * 301 / 4
