"""The Edit dock: correcting objects with the mouse and keyboard shortcuts."""

import numpy as np
import pytest
from helpers.phantoms import make_ball, make_noisy_image
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest


def add_image_and_labels(driver, ndim):
    """Add five balls: two with the same label, two with their own, and one without a label.

    Returns the image layer, the Labels layer, its initial data, the balls' masks and centers.
    """
    z_center = (12,) * (ndim - 2)
    shape = (*[25] * (ndim - 2), 60, 110)
    plane_centers = [(15, 15), (15, 30), (45, 15), (45, 45), (30, 85)]
    balls = [make_ball(shape, (*z_center, *center), 9) for center in plane_centers]
    image = driver.viewer.add_image(make_noisy_image(sum(balls) > 0), scale=(0.5,) * ndim)
    labels = np.select(balls[:4], [1, 1, 2, 3]).astype(np.uint8)
    layer = driver.viewer.add_labels(labels.copy(), scale=(0.5,) * ndim)
    return image, layer, labels, balls, [(*z_center, *center) for center in plane_centers]


def press_shift_key(driver, key):
    driver.press_key(key, Qt.KeyboardModifier.ShiftModifier)


@pytest.mark.parametrize(("ndim", "ndisplay"), [(2, 2), (3, 2), (3, 3)])
def test_each_tool_edits_whole_objects_and_can_be_undone(driver, ndim, ndisplay):
    image, layer, labels, balls, centers = add_image_and_labels(driver, ndim)
    driver.viewer.dims.ndisplay = ndisplay
    dock = driver.open_dock("Edit")

    def assert_edit_and_undo(expected_labels, expected_row_count):
        driver.wait_until_idle(dock, after=0.15)
        assert not dock.error_message
        assert (layer.data == expected_labels).mean() > 0.998
        assert len(dock.table_view.data_frame) == expected_row_count
        press_shift_key(driver, "Z")
        driver.wait_until_idle(dock, after=0.15)
        assert (layer.data == labels).all()
        assert len(dock.table_view.data_frame) == 3

    press_shift_key(driver, "D")
    driver.click_pixel(image, centers[2])
    assert_edit_and_undo(labels * (labels != 2), 2)
    press_shift_key(driver, "M")
    driver.drag_through_pixels(image, centers[2], np.add(centers[2], centers[3]) / 2, centers[3])
    assert_edit_and_undo(np.minimum(labels, 2), 2)
    press_shift_key(driver, "A")
    driver.click_pixel(image, centers[4])
    assert_edit_and_undo(labels + 4 * balls[4], 4)
    press_shift_key(driver, "S")
    driver.click_pixel(image, centers[0])
    driver.click_pixel(image, centers[1])
    assert_edit_and_undo(np.where((labels == 1) & (np.arange(110) > 22), 4, labels), 4)
    if ndisplay == 2:
        driver.drag_through_pixels(image, *[(*centers[0][:-2], y, 26) for y in (3, 15, 28)])
        assert_edit_and_undo(np.where((labels == 1) & (np.arange(110) > 26), 4, labels), 4)


def test_deleting_a_row_deletes_its_object(driver):
    _, layer, labels, *_ = add_image_and_labels(driver, 2)
    dock = driver.open_dock("Edit")
    dock.table_view.selectRow(1)
    QTest.keyClick(dock.table_view, Qt.Key.Key_Delete)
    driver.wait_until_idle(dock)
    assert (layer.data == labels * (labels != 2)).all()
    assert dock.table_view.data_frame["label"].tolist() == [1, 3]


def test_fill_interpolates_between_drawn_slices(driver):
    sparse_labels = np.zeros((9, 30, 30), np.uint8)
    sparse_labels[[1, 7]] = make_ball((30, 30), (15, 15), 8)
    layer = driver.viewer.add_labels(sparse_labels.copy())
    driver.open_dock("Edit").fill_button.click()
    assert (layer.data[1:8] == sparse_labels[1]).all()
    assert not layer.data[[0, 8]].any()
