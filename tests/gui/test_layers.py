"""Result layers are aligned with their source, whatever its geometry, axes or file."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from helpers.phantoms import BALL, BALL_MASK, DISC, DISC_MASK
from npe2 import PluginManager

import napari_classicseg as cs
from napari_classicseg.gui.layers.grid import Grid
from napari_classicseg.workspace import active_image

PLUGIN_NAME = "napari-classicseg"
SKEWED_PLACEMENT = {
    "scale": (-0.5, 2),
    "translate": (3, 4),
    "rotate": 30,
    "shear": [0.2],
    "affine": np.array([[2, 0.1, 5], [0, 1.5, 6], [0, 0, 1]]),
    "units": "um",
    "axis_labels": ("row", "column"),
}


def test_a_result_overlays_its_source(driver):
    image = driver.viewer.add_image(DISC, metadata={"file": "a"}, **SKEWED_PLACEMENT)
    dock = driver.open_dock("Threshold")
    exported = driver.export_result_layer(dock)
    for pixel in ((0, 0), (47, 0), (20, 63)):
        assert exported.data_to_world(pixel) == pytest.approx(image.data_to_world(pixel))
    assert exported.units == image.units
    assert exported.axis_labels == image.axis_labels
    assert exported.metadata["file"] == "a"
    assert not np.shares_memory(exported.affine.affine_matrix, image.affine.affine_matrix)
    assert driver.open_dock("Measure").table_view.data_frame["area (µm²)"][0] == pytest.approx(
        3 * DISC_MASK.sum()
    )


def test_exported_layer_is_editable_and_not_overwritten(driver):
    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Threshold")
    exported = driver.export_result_layer(dock)
    exported.paint((2, 2), 300)
    edited = exported.data.copy()
    driver.set_settings(dock, objects="dark")
    assert driver.export_result_layer(dock) is not exported
    assert (exported.data == edited).all()
    assert exported.data[2, 2] == 300


def test_seeds_and_masks_are_aligned_through_world_coordinates(driver):
    image = driver.viewer.add_image(DISC, scale=(0.5, 0.5), translate=(10, 10), units="um")
    grid = Grid.of([image])
    for points in (
        driver.viewer.add_points([[30, 30]], units="um"),
        driver.viewer.add_points([[3e4, 3e4]], units="nm"),
    ):
        assert grid.to_pixel_coordinates(points, points.data) == pytest.approx(np.array([[40, 40]]))
    coarse = np.zeros((40, 50), np.uint8)
    coarse[20:, 25:] = 3
    mask = driver.viewer.add_labels(coarse, translate=(0.25, 0.25), units="um")
    assert (grid.pixels_of(mask) == np.pad(np.full((28, 34), 3), [(20, 0), (30, 0)])).all()


def test_a_flat_mask_covers_all_slices_but_flat_points_are_refused(driver):
    grid = Grid.of([driver.viewer.add_image(BALL)])
    assert (grid.pixels_of(driver.viewer.add_labels(BALL_MASK[10])) == BALL_MASK[10]).all()
    points = driver.viewer.add_points([[3, 3]])
    with pytest.raises(cs.InputError, match="2-D"):
        grid.to_pixel_coordinates(points, points.data)


def test_pyramid_level_is_displayed_and_selectable(driver):
    image = driver.viewer.add_image(
        [DISC.repeat(2, 0).repeat(2, 1), DISC], multiscale=True, **SKEWED_PLACEMENT
    )
    dock = driver.open_dock("Threshold")
    assert "level 0" in dock.source_form.read_overrides_form.summary_button.text()
    fine = driver.export_result_layer(dock)
    summary = dock.summary_label.text()
    dock.source_form.read_overrides_form.level_combo.setCurrentIndex(1)
    coarse = driver.export_result_layer(dock)
    assert (fine.data.shape, coarse.data.shape) == ((96, 128), (48, 64))
    assert coarse.data_to_world((3, 5)) == pytest.approx(image.data_to_world((6.5, 10.5)))
    assert dock.summary_label.text() == summary


def test_time_series_is_previewed_exported_and_measured_per_frame(driver):
    frames = np.array([DISC, DISC + 100.0, DISC[::-1]])
    driver.viewer.add_image(frames)
    dock = driver.open_dock("Threshold")
    dock.source_form.read_overrides_form.summary_button.click()
    driver.type_text(dock.source_form.read_overrides_form.axes_field, "tyx")
    driver.viewer.dims.set_current_step(0, 2)
    driver.wait_until_idle(dock)
    assert "3 frames" in dock.source_form.read_overrides_form.summary_button.text()
    assert dock.preview.layer.get_value((2, 12, 32), world=True) == DISC_MASK[::-1][12, 32]
    assert (driver.export_result_layer(dock).data == [DISC_MASK, DISC_MASK, DISC_MASK[::-1]]).all()
    dock.step_editor.shared_fit_combo.activated.emit(1)
    assert driver.export_result_layer(dock).data[1].all()
    assert driver.open_dock("Measure").table_view.data_frame["frame"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("axes", ["cyx", "ycx", "yxc"])
def test_channel_is_selectable_at_any_axis_position(driver, axes):
    driver.viewer.add_image(
        np.stack([DISC * 0, DISC], axes.index("c")), axis_labels=tuple(axes), rgb=False
    )
    dock = driver.open_dock("Threshold")
    dock.step_editor.channel_combo.setCurrentIndex(2)
    exported = driver.export_result_layer(dock)
    assert (exported.data.squeeze() == DISC_MASK).all()
    assert exported.metadata["recipe"]["steps"][0].get("channel") == 1
    assert "mean intensity (channel 1)" in driver.open_dock("Measure").table_view.data_frame


def test_alpha_is_ignored(driver):
    driver.viewer.add_image(np.dstack([DISC, DISC, DISC, DISC[::-1, ::-1] // 2]), rgb=True)
    assert (driver.export_result_layer(driver.open_dock("Threshold")).data == DISC_MASK).all()


def test_spacing_override_also_rescales_result_layers(driver):
    image = driver.viewer.add_image(BALL)
    dock = driver.open_dock("Threshold")
    exported = driver.export_result_layer(dock)
    dock.source_form.read_overrides_form.summary_button.click()
    dock.source_form.read_overrides_form.unit_combo.setCurrentText("mm")
    driver.viewer.dims.set_current_step(0, 4)
    driver.type_text(dock.source_form.read_overrides_form.spacing_field, "2 0.5 0.5")
    driver.wait_until_idle(dock)
    assert driver.viewer.dims.current_step[0] == 4
    assert "2 x 0.5 x 0.5 mm" in dock.source_form.read_overrides_form.summary_button.text()
    assert exported.scale.tolist() == image.scale.tolist() == [2, 0.5, 0.5]
    assert (
        driver.open_dock("Measure").table_view.data_frame["volume (mm³)"][0] == BALL_MASK.sum() / 2
    )


def test_lazy_layer_stays_lazy_until_it_is_exported(driver, monkeypatch):
    monkeypatch.setattr(active_image, "MAX_CACHED_PIXELS", 0)
    driver.viewer.add_image(da.from_array(BALL, 10))
    dock = driver.open_dock("Threshold")
    assert isinstance(dock.preview.layer.data, da.Array)
    plot = dock.diagnostics_panel.plot.canvas
    for _ in driver.drag_plot_level(plot, plot.level_lines[0].value(), 90, 120):
        assert dock.preview.layer.get_value((9, 12, 14), world=True) == 1
    assert (driver.export_result_layer(dock).data == BALL_MASK).all()


def test_every_sample_opens(driver):
    samples = PluginManager.instance().get_manifest(PLUGIN_NAME).contributions.sample_data
    assert all(driver.viewer.open_sample(PLUGIN_NAME, sample.key) for sample in samples)
    assert "Louis Collins" in driver.viewer.layers[0].metadata["notice"]


def test_overrides_do_not_affect_other_images_or_axes(driver, tmp_path):
    for name, pixels_per_unit in (("a.tif", 2), ("b.tif", 10)):
        metadata = {"axes": "ZYX", "spacing": 3, "unit": "um"}
        tifffile.imwrite(
            tmp_path / name,
            BALL,
            imagej=True,
            resolution=(pixels_per_unit, pixels_per_unit),
            metadata=metadata,
        )
        driver.viewer.open(tmp_path / name, plugin="napari")
    dock = driver.open_dock("Threshold")
    dock.source_form.read_overrides_form.summary_button.click()
    for axes, expected_text in (("tyx", "2-D, 0.1 x 0.1 µm"), ("zyx", "3 x 0.1 x 0.1 µm")):
        driver.type_text(dock.source_form.read_overrides_form.axes_field, axes)
        driver.wait_until_idle(dock)
        assert expected_text in dock.source_form.read_overrides_form.summary_button.text()
    driver.type_text(dock.source_form.read_overrides_form.spacing_field, "1 1 1")
    assert [Grid.of([driver.viewer.layers[name]]).scan.spacing for name in "ab"] == [
        (3, 0.5, 0.5),
        (1, 1, 1),
    ]
