"""Every score of `compare` against an independent oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import metrics
from sklearn.metrics import adjusted_rand_score, f1_score, rand_score

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.pipeline.tables.scan_table import compare_scan


@given(st.integers(0, 999))
def test_scores_match_independent_implementations(seed):
    predicted, reference = np.random.default_rng(seed).integers(0, 4, (2, 9, 11))
    comparison = cs.compare(predicted, reference)
    assert comparison.rand_index == pytest.approx(rand_score(predicted.ravel(), reference.ravel()))
    assert comparison.adjusted_rand_index == pytest.approx(
        adjusted_rand_score(predicted.ravel(), reference.ravel())
    )
    assert comparison.variation_of_information == pytest.approx(
        sum(metrics.variation_of_information(predicted, reference))
    )
    predicted_values = predicted == 2
    reference_values = reference == 2
    assert comparison.iou[2] == pytest.approx(
        (predicted_values & reference_values).sum() / (predicted_values | reference_values).sum()
    )
    best_ious = [
        max(
            ((predicted == j) & (reference == k)).sum()
            / ((predicted == j) | (reference == k)).sum()
            for j in range(4)
        )
        for k in range(4)
    ]
    assert comparison.covering == pytest.approx(np.take(best_ious, reference).mean())


def test_object_matching_is_independent_of_label_values():
    comparison = cs.compare([[2, 2, 2, 0, 1, 1, 0, 3]], [[1, 1, 1, 1, 2, 2, 0, 0]])
    assert comparison.object_f1 == 0.8
    assert comparison.matches == {2: 1, 1: 2}
    assert comparison.disagreement.tolist() == [[0, 0, 0, 1, 0, 0, 0, 2]]


def test_surface_distances_are_in_the_unit():
    square = np.pad(np.ones((10, 10), int), 6)
    assert cs.compare(square, np.roll(square, 3, 0), (0.5, 1)).classes["Hausdorff"][0] == 1.5


@given(st.integers(0, 999), st.sampled_from([(4, 5), (2, 3, 3)]))
def test_surface_distances_match_distance_transforms(seed, shape):
    coarse = np.random.default_rng(seed).integers(0, 3, (2, *shape))
    coarse.reshape(2, -1)[:, :2] = 1, 2
    predicted, reference = (np.kron(blocks, np.ones((4,) * len(shape), int)) for blocks in coarse)
    spacing = (1.5, 0.5, 0.7)[-len(shape) :]
    for _, row in cs.compare(predicted, reference, spacing).classes.iterrows():
        masks = predicted == row["label"], reference == row["label"]
        predicted_values, reference_values = (
            mask & ~ndimage.binary_erosion(mask) for mask in masks
        )
        distances = np.append(
            ndimage.distance_transform_edt(~predicted_values, spacing)[reference_values],
            ndimage.distance_transform_edt(~reference_values, spacing)[predicted_values],
        )
        dice = f1_score(masks[0].ravel(), masks[1].ravel())
        expected = [
            dice,
            dice / (2 - dice),
            distances.mean(),
            np.percentile(distances, 95),
            distances.max(),
        ]
        assert row.tolist()[1:] == pytest.approx(expected, rel=1e-5)


def test_disagreement_is_coded_and_an_iou_of_one_half_does_not_match():
    comparison = cs.compare([[1, 1, 1, 2, 2, 0, 3, 0]], [[1, 1, 1, 1, 2, 4, 0, 0]])
    assert comparison.matches == {1: 1}
    assert comparison.object_f1 == pytest.approx(1 / 3)
    assert not comparison.by_objects
    assert comparison.disagreement.tolist() == [[0, 0, 0, 3, 0, 1, 2, 0]]
    assert comparison.classes["Hausdorff"].isna().tolist() == [False, False, True, True]


def test_among_many_labels_only_those_that_overlap_get_distances():
    predicted_values = np.arange(1, 41).repeat(2)[None]
    reference_values = predicted_values.copy()
    reference_values[0, 1:6] = 0, 3, 3, 2, 2
    np.testing.assert_equal(
        cs.compare(predicted_values, reference_values).classes["Hausdorff"][:3].tolist(),
        [1, np.nan, np.nan],
    )


def test_equal_and_empty_labels_agree_fully():
    for labels in ([[0, 0]], [[1, 2, 2]]):
        comparison = cs.compare(labels, labels)
        assert comparison.object_f1 == comparison.covering == comparison.adjusted_rand_index == 1
        assert comparison.variation_of_information == 0


def test_a_scan_is_scored_by_its_matched_objects_and_in_its_unit():
    predicted_values = np.array([[2, 2, 2, 0, 1, 1]])
    reference_values = np.array([[1, 1, 1, 1, 2, 2]])
    table, summary, _ = compare_scan(
        predicted_values,
        reference_values,
        Scan(predicted_values, "yx", create_scale_affine((2, 2)), "nm"),
    )
    assert table["IoU"].tolist() == [1, 0.75]
    assert table["Hausdorff (nm)"].tolist() == [0, 2]
    assert "object F1 1.000, covering 0.833" in summary
