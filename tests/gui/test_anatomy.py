"""The anatomy toolbar. Screenshots verify that each side is drawn next to its letter."""

import nibabel
import numpy as np
import pytest
from helpers.gui_driver import process_events
from helpers.phantoms import make_ball, make_noisy_image

from napari_classicseg.core.scan import Scan
from napari_classicseg.gui.layers.reader import add_layers, create_layer_data
from napari_classicseg.gui.widgets.anatomy import OVERLAY_POSITIONS, AnatomyToolbar
from napari_classicseg.numerics.modality import is_ct_scan

SHAPE = (20, 24, 28)


@pytest.fixture
def toolbar(driver):
    anatomy_toolbar = AnatomyToolbar(driver.viewer)
    yield anatomy_toolbar
    anatomy_toolbar.dispose()
    driver.viewer.dims.order = tuple(range(driver.viewer.dims.ndim))


def add_scan(driver, axis_codes):
    """Add a scan with `axis_codes` whose intensity increases toward R, A and S."""
    ras_image = nibabel.Nifti1Image(np.indices(SHAPE, "f4").sum(0), np.diag([2, 1, 1.5, 1]))
    reorientation = nibabel.orientations.ornt_transform(
        *map(nibabel.orientations.axcodes2ornt, ("RAS", axis_codes))
    )
    reoriented = ras_image.as_reoriented(reorientation)
    scan = Scan(reoriented.get_fdata(), "xyz", reoriented.affine, "mm", anatomical=True)
    return add_layers(driver.viewer, create_layer_data(scan))[0]


def get_side_letters(viewer):
    """Return the overlay letters at the bottom, the top, the right and the left."""
    overlays = viewer.canvas.overlays
    keys = [f"classicseg_{position}" for position in OVERLAY_POSITIONS]
    return "".join(overlays[key].text for key in keys if key in overlays)


def find_brighter_sides(viewer):
    """Return the letters at the two canvas edges toward which the intensity increases."""
    viewer.reset_view()
    process_events(0.1)
    screenshot = viewer.screenshot(canvas_only=True, flash=False)[..., 0].astype(int)
    y, x = np.array(screenshot.shape) // 2
    bottom, top, right, left = get_side_letters(viewer)
    return {
        bottom if screenshot[y + 80, x] > screenshot[y - 80, x] else top,
        right if screenshot[y, x + 80] > screenshot[y, x - 80] else left,
    }


@pytest.mark.parametrize("axis_codes", ["LPS", "PIR"])
def test_plane_buttons_show_planes_in_radiological_convention(driver, toolbar, axis_codes):
    toolbar.set_image(add_scan(driver, axis_codes))
    assert not toolbar.isHidden()
    assert toolbar.window_combo.isHidden()
    for name, expected in {"Sagittal": "ISPA", "Coronal": "ISLR", "Axial": "PALR"}.items():
        toolbar.plane_buttons[name].click()
        assert get_side_letters(driver.viewer) == expected
        assert find_brighter_sides(driver.viewer) == set(expected) & set("RAS")


def test_side_letters_stay_correct_after_roll_flip_and_transpose(driver, toolbar):
    viewer = driver.viewer
    displayed_letters = set()
    toolbar.set_image(add_scan(driver, "LIA"))
    for _ in range(3):
        viewer.dims.roll()
        displayed_letters.add(get_side_letters(viewer))
        assert find_brighter_sides(viewer) <= set("RAS")
    assert displayed_letters == {"ISPA", "ISLR", "PALR"}
    toolbar.plane_buttons["Axial"].click()
    viewer.scene.camera.orientation2d = ("down", "left")
    assert get_side_letters(viewer) == "PARL"
    viewer.dims.transpose()
    assert find_brighter_sides(viewer) == {"R", "A"}
    viewer.dims.ndisplay = 3
    assert not get_side_letters(viewer)


def test_overlays_and_camera_are_restored_when_the_image_is_detached(driver, toolbar):
    viewer = driver.viewer
    initial_state = set(viewer.canvas.overlays), viewer.scene.camera.orientation2d
    layer = add_scan(driver, "RAS")
    for detach in (toolbar.dispose, viewer.layers.clear):
        toolbar.set_image(layer)
        toolbar.plane_buttons["Coronal"].click()
        detach()
        viewer.dims.roll()
        assert (set(viewer.canvas.overlays), viewer.scene.camera.orientation2d) == initial_state
        assert toolbar.isHidden()


def test_contrast_windows_are_offered_only_for_ct(driver, toolbar):
    body = make_ball(SHAPE, (10, 12, 14), 9)
    toolbar.set_image(driver.viewer.add_image(make_noisy_image(body)))
    assert toolbar.isHidden()
    assert not is_ct_scan(Scan(make_noisy_image(body, (0, 0), 1000), "zyx"))
    ct_layer = driver.viewer.add_image(make_noisy_image(body, (-1000, 40)).astype(np.int16))
    toolbar.set_image(ct_layer)
    assert not toolbar.isHidden()
    assert toolbar.plane_row.isHidden()
    toolbar.window_combo.textActivated.emit("Lung")
    assert list(ct_layer.contrast_limits) == [-1350, 150]
