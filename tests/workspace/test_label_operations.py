"""Manual edits of label images."""

import numpy as np
import pytest
from helpers.phantoms import compute_dice, make_ball
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label

import napari_classicseg as cs
from napari_classicseg.workspace import label_operations

LEFT_DISC = make_ball((40, 70), (20, 18), 12)
RIGHT_DISC = make_ball((40, 70), (20, 36), 9)
LABELS = (
    (LEFT_DISC | RIGHT_DISC) * 4
    + make_ball((40, 70), (10, 58), 5) * 9
    + make_ball((40, 70), (30, 58), 5) * 2
).astype(np.uint8)
LABELS.flags.writeable = False


def apply_operation(operation, labels, *arguments):
    """Return the edited labels, and assert that the change lists exactly the changed pixels."""
    change = operation(labels, *arguments)
    result = change.apply(labels.copy())
    assert set(np.flatnonzero(result != labels)) <= set(change.indices)
    assert np.count_nonzero(result != labels) == len(change.indices)
    return result


def test_delete_removes_all_pixels_of_the_label():
    volume = np.array([LABELS, LABELS * 0, LABELS])
    assert (
        apply_operation(label_operations.delete_object, volume, (0, 10.3, 57.6))
        == volume * (volume != 9)
    ).all()
    assert (
        apply_operation(label_operations.delete_labels, volume, [2, 4]) == volume * (volume == 9)
    ).all()


def test_merge_joins_all_objects_along_the_path():
    result = apply_operation(label_operations.merge_objects, LABELS, [(-20, 58), (38, 58)])
    assert (result == np.where(LABELS == 2, 9, LABELS)).all()
    result = apply_operation(label_operations.merge_objects, LABELS, [(30, 58), (10, 58), (20, 30)])
    assert (result == (LABELS > 0) * 2).all()


@pytest.mark.parametrize(
    "points", [[(20, 18), (20, 36)], [(20, 7), (20, 33)], [(10, 18), (20, 44)]]
)
def test_split_at_the_neck_is_independent_of_point_positions(points):
    result = apply_operation(label_operations.split_by_points, LABELS, *points)
    assert compute_dice(result == 4, LEFT_DISC) > 0.96
    assert compute_dice(result == 10, RIGHT_DISC) > 0.94
    assert (result[LABELS != 4] == LABELS[LABELS != 4]).all()


def test_split_without_a_neck_cuts_at_the_bisector():
    rod = np.pad(np.ones((8, 40), np.uint8), 3)
    result = apply_operation(label_operations.split_by_points, rod, (7, 10), (7, 21))
    assert (result == rod * np.where(np.arange(46) > 15, 2, 1)).all()


def test_split_at_the_neck_uses_the_spacing():
    shape = (14, 30, 30)
    spacing = (3, 1, 1)
    upper = make_ball(shape, (4, 15, 15), 12, spacing)
    lower = make_ball(shape, (10, 15, 15), 9, spacing)
    labels = (upper | lower).astype(np.uint8)
    result = apply_operation(
        label_operations.split_by_points, labels, (1, 15, 15), (9, 15, 15), spacing
    )
    assert compute_dice(result == 1, upper) > 0.93
    assert compute_dice(result == 2, lower) > 0.88


@pytest.mark.parametrize(
    "line", [[(0, 29), (39, 29)], [(17, 29), (23, 29)], [(-9, 29), (20, 29), (20, 29)]]
)
def test_a_line_splits_and_loses_no_pixel(line):
    result = apply_operation(label_operations.split_by_line, LABELS, line)
    assert (result[:, :29] == LABELS[:, :29]).all()
    assert (result[:, 30:] == np.where(LABELS == 4, 10, LABELS)[:, 30:]).all()
    assert ((result > 0) == (LABELS > 0)).all()


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_line_on_a_small_slice_cuts_all_slices(axis):
    labels = make_ball((25, 25, 25), (12, 12, 12), 10).astype(np.uint8)
    line = np.insert([[7, 14], [17, 14]], axis, 3, axis=1)
    result = np.moveaxis(
        apply_operation(label_operations.split_by_line, labels, line, axis), axis, 0
    )
    assert (result[..., :14] == labels[..., :14]).all()
    assert (result[..., 15:] == 2 * labels[..., 15:]).all()


def test_a_line_cuts_only_the_branch_that_it_crosses():
    u_shape = np.pad(np.ones((30, 20), np.uint8), 2)
    u_shape[:26, 8:16] = 0
    result = apply_operation(label_operations.split_by_line, u_shape, [(12, 0), (12, 6)])
    assert (result[2:12, 2:8] == 2).all()
    assert (result[:, 8:] == u_shape[:, 8:]).all()


def test_an_added_object_takes_only_connected_background():
    region = make_ball(LABELS.shape, (20, 48), 6) | make_ball(LABELS.shape, (3, 3), 2)
    expected = np.where(make_ball(LABELS.shape, (20, 48), 6) & (LABELS == 0), 10, LABELS)
    assert (
        apply_operation(label_operations.add_object, LABELS, (20, 50), region) == expected
    ).all()
    assert (
        apply_operation(label_operations.add_object, LABELS, (20, 50), lambda point: region)
        == expected
    ).all()


def test_a_new_label_widens_a_full_dtype():
    labels = np.array([[255, 0, 0]], np.uint8)
    assert apply_operation(
        label_operations.add_object, labels, (0, 2), np.ones((1, 3))
    ).tolist() == [[255, 256, 256]]


def test_a_frame_of_any_layout_is_edited_in_place():
    series = np.stack([LABELS, LABELS], axis=-1)
    label_operations.delete_object(series[..., 1], (10, 58)).apply(series[..., 1])
    assert (series == np.stack([LABELS, LABELS * (LABELS != 9)], axis=-1)).all()


@pytest.mark.parametrize(
    ("operation", "arguments", "message"),
    [
        (label_operations.delete_object, [(0, 0)], "no object at"),
        (label_operations.delete_object, [(-1, 58)], "outside"),
        (label_operations.delete_object, [(1, 2, 3)], "2 numbers"),
        (label_operations.merge_objects, [[(20, 10), (20, 40)]], "fewer than two"),
        (label_operations.split_by_points, [(20, 18), (10, 58)], "one object"),
        (label_operations.split_by_line, [[(0, 0), (0, 60)]], "no object"),
        (label_operations.split_by_line, [[(20, 18)]], "does not cut"),
        (label_operations.add_object, [(20, 18), LEFT_DISC], "already"),
        (label_operations.add_object, [(0, 0), LEFT_DISC], "No object was found"),
    ],
)
def test_edit_without_effect_raises_an_error_naming_the_cause(operation, arguments, message):
    with pytest.raises(cs.InputError, match=message):
        operation(LABELS, *arguments)


@given(st.integers(0, 10_000), st.sampled_from([(12, 14), (1, 9), (5, 6, 7), (1, 8, 8)]))
def test_random_split_divides_one_object_or_is_rejected(seed, shape):
    rng = np.random.default_rng(seed)
    labels = label(rng.random(shape) < 0.7, connectivity=1) // 2 + (rng.random(shape) < 0.5)
    for _ in range(5):
        points = rng.uniform(-1, shape, (3, len(shape)))
        for operation, arguments in (
            (label_operations.split_by_line, [points]),
            (label_operations.split_by_points, points[:2]),
        ):
            try:
                result = apply_operation(operation, labels, *arguments)
            except cs.InputError:
                continue
            (split_label,) = np.unique(labels[result != labels])
            assert split_label > 0
            assert split_label in result
            assert (result[result != labels] == labels.max() + 1).all()
