"""The dock of each family of methods, driven by mouse and key events."""

from typing import get_args

import numpy as np
import pytest
from helpers.phantoms import (
    BALL,
    BALL_MASK,
    DISC,
    DISC_MASK,
    compute_dice,
    make_ball,
    make_noisy_image,
)

import napari_classicseg as cs
from napari_classicseg.core.method import DockName
from napari_classicseg.gui.widgets.step_editor import list_dock_methods
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD

SCALED_AND_TRANSLATED = {"scale": (0.5, 0.8), "translate": (10, -30)}
BANDS = np.tile(np.repeat([0, 1, 2], [30, 20, 14]), (48, 1))


def get_preview_labels(dock):
    assert not dock.error_message
    assert dock.preview.layer.visible
    return dock.preview.layer.data


def test_every_method_is_listed_in_exactly_one_dock():
    listed_names = [
        method.name for title in get_args(DockName) for method in list_dock_methods(title)
    ]
    assert sorted(listed_names) == sorted(FAMILY_BY_METHOD)


@pytest.mark.parametrize("title", get_args(DockName))
def test_new_dock_matches_the_function_with_default_settings(driver, title):
    driver.viewer.add_image(DISC * 1e-9)
    dock = driver.open_dock(title)
    for name in [method.name for method in list_dock_methods(title)]:
        driver.select_method(dock, name)
        settings = dock.workspace.step.method_spec.settings
        assert all(
            value == settings[key].default
            for key, value in dock.step_editor.settings_form.values.items()
            if not settings[key].required
        )
        assert not dock.error_message
        if not dock.workspace.step.method_spec.needs_annotations:
            required_values = {
                key: value
                for key, value in dock.displayed_result.result.chosen.items()
                if key in settings and settings[key].required
            }
            assert (
                dock.displayed_result.result.labels
                == dock.workspace.step.method_spec(DISC * 1e-9, **required_values).labels
            ).all(), name
            assert dock.diagnostics_panel.plot.canvas.chart
            for map_name in [action.text() for action in dock.map_menu.menu().actions()]:
                dock.map_menu.set_map_checked(map_name)
            driver.wait_until_idle(dock)
            assert not dock.error_message


def test_dragging_the_threshold_updates_the_displayed_slice_and_then_the_volume(driver):
    image = driver.viewer.add_image(BALL, scale=(2, 0.5, 0.8), translate=(5, 10, -30))
    dock = driver.open_dock("Threshold")
    canvas = dock.diagnostics_panel.plot.canvas
    layer = dock.preview.layer
    assert (get_preview_labels(dock) == BALL_MASK).all()
    assert not layer.editable
    slice_index = driver.viewer.dims.current_step[0]
    for level in driver.drag_plot_level(canvas, canvas.level_lines[0].value(), 80, 62):
        assert canvas.level_lines[0].value() == pytest.approx(level, abs=1)
        assert (
            layer.data[slice_index]
            == (BALL[slice_index] >= round(canvas.level_lines[0].value(), 1))
        ).all()
        assert not layer.data[0].any()
    driver.wait_until_idle(dock)
    assert dock.workspace.step.method_spec.name == "threshold"
    assert dock.preview.layer is layer
    assert (
        get_preview_labels(dock) == (dock.step_editor.settings_form.values["level"] <= BALL)
    ).all()
    assert np.allclose(layer.extent.world, image.extent.world)


def test_dragging_a_band_moves_both_limits(driver):
    driver.viewer.add_image(DISC, **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Threshold")
    driver.select_method(dock, "band_threshold")
    driver.set_settings(dock, low=50, high=90)
    list(driver.drag_plot_level(dock.diagnostics_panel.plot.canvas, 70, 100, 160))
    driver.wait_until_idle(dock)
    assert [
        dock.step_editor.settings_form.values[limit] for limit in ("low", "high")
    ] == pytest.approx([140, 180], abs=1)
    assert compute_dice(get_preview_labels(dock) > 0, DISC_MASK) > 0.99


def test_threshold_uses_the_selected_fit_region_and_criterion(driver):
    stack = np.array([DISC, DISC + 200.0])
    driver.viewer.add_image(stack)
    dock = driver.open_dock("Threshold")
    dock.inputs_form.combo_boxes["fit_region"].setCurrentText("The current slice")
    for slice_index in (0, 1):
        driver.viewer.dims.set_current_step(0, slice_index)
        driver.wait_until_idle(dock)
        assert (get_preview_labels(dock)[slice_index] == DISC_MASK).all()
    driver.viewer.add_shapes([[0, 5, 5], [0, 5, 60], [0, 40, 60], [0, 40, 5]], name="Area")
    dock.inputs_form.combo_boxes["fit_region"].setCurrentText("Area")
    dock.step_editor.settings_form.stepper_buttons[1].click()
    driver.wait_until_idle(dock)
    assert dock.step_editor.settings_form.values["method"] == "valley"
    assert (get_preview_labels(dock)[0] == DISC_MASK).all()


def test_preview_follows_added_moved_and_deleted_seeds(driver):
    image = driver.viewer.add_image(DISC, **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Region growing")
    seeds = driver.viewer.layers.selection.active
    driver.set_settings(dock, tolerance=40)
    driver.click_pixel(image, (24, 32))
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock) == DISC_MASK).all()
    driver.press_key("n")
    driver.click_pixel(image, (5, 5))
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock) == 2 - DISC_MASK).all()
    assert (driver.export_result_layer(dock).data == 2 - DISC_MASK).all()
    assert driver.viewer.layers.selection.active is seeds
    seeds.remove([1])
    seeds.mode = "select"
    driver.drag_through_pixels(image, (24, 32), (20, 25), (8, 8))
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock) == ~DISC_MASK).all()
    canvas = dock.diagnostics_panel.plot.canvas
    driver.select_entry(dock, dock.diagnostics_panel.plot.chart_combo, "Accepted band")
    list(driver.drag_plot_level(canvas, canvas.level_lines[1].value(), 150, 175))
    driver.wait_until_idle(dock)
    assert get_preview_labels(dock).mean() > 0.99
    seeds.remove([0])
    driver.wait_until_idle(dock)
    assert not dock.preview.layer.visible


def test_click_in_3d_view_puts_the_seed_inside_the_object(driver):
    image = driver.viewer.add_image(BALL, scale=(2, 1, 1), translate=(7, 8, 9))
    driver.viewer.dims.ndisplay = 3
    dock = driver.open_dock("Region growing")
    driver.viewer.scene.camera.angles = (20, 30, 10)
    driver.click_pixel(image, (10, 12, 14))
    driver.wait_until_idle(dock)
    assert compute_dice(get_preview_labels(dock) > 0, BALL_MASK) > 0.99


def test_strokes_correct_a_graph_cut_and_undo_reverts_them(driver):
    image = driver.viewer.add_image(
        make_noisy_image(BANDS, (50, 120, 200)), **SCALED_AND_TRANSLATED
    )
    dock = driver.open_dock("Graph cuts")
    driver.drag_through_pixels(image, (10, 10), (30, 12))
    driver.press_key("n")
    driver.drag_through_pixels(image, (10, 58), (30, 58))
    driver.wait_until_idle(dock)
    initial_labels = get_preview_labels(dock).copy()
    assert (initial_labels[:, :28] == 1).all()
    assert not initial_labels[:, 52:].any()  # The background class is transparent.
    assert (dock.displayed_result.result.labels[:, 52:] == 2).all()
    driver.press_key("n")
    driver.drag_through_pixels(image, (10, 40), (30, 40))
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock)[:, 32:48] == 3).all()
    driver.viewer.layers["Strokes"].undo()
    driver.wait_until_idle(dock, after=0.2)
    assert (get_preview_labels(dock) == initial_labels).all()


def test_bounding_box_alone_initializes_a_graph_cut(driver):
    image = driver.viewer.add_image(DISC, **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Graph cuts")
    dock.inputs_form.tool_buttons["box"].click()
    driver.drag_through_pixels(image, (9, 17), (20, 30), (39, 47))
    driver.wait_until_idle(dock)
    assert compute_dice(get_preview_labels(dock) == 1, DISC_MASK) > 0.98
    assert dock.summary_label.text().startswith("1 object,")  # The background is not counted.


def test_click_shows_the_affinity_map_of_the_pixel(driver):
    image = driver.viewer.add_image(DISC, **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Graph cuts")
    driver.select_method(dock, "normalized_cut")
    driver.click_pixel(image, (24, 32))
    affinity = driver.viewer.layers["Affinity"].data
    assert affinity[DISC_MASK].mean() > 5 * affinity[~DISC_MASK].mean()


def test_clicks_trace_an_outline(driver):
    image = driver.viewer.add_image(DISC, **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Edges")
    driver.select_method(dock, "trace_boundary")
    for pixel in [(13, 32), (24, 43), (35, 32), (24, 21)]:
        driver.click_pixel(image, pixel)
    driver.wait_until_idle(dock)
    assert compute_dice(get_preview_labels(dock) > 0, DISC_MASK) > 0.93


def test_dragging_over_superpixels_labels_them(driver):
    image = driver.viewer.add_image(DISC, **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Superpixels")
    driver.select_method(dock, "merge_regions")
    driver.set_settings(dock, count=2)
    dock.result_tools.region_painter.click()
    center = driver.viewer.scene.camera.center
    driver.drag_through_pixels(image, (24, 28), (24, 36))
    assert compute_dice(dock.result_tools.region_painter.layer.data > 0, DISC_MASK) > 0.97
    assert driver.viewer.scene.camera.center == center
    dock.result_tools.region_painter.layer.undo()
    assert not dock.result_tools.region_painter.layer.data.any()


def test_iteration_slider_selects_a_reproducible_em_iteration(driver):
    driver.viewer.open_sample("napari-classicseg", "brain")
    dock = driver.open_dock("Clustering")
    driver.wait_until_idle(dock)
    brain = driver.viewer.layers[0].data
    final_labels = get_preview_labels(dock).copy()
    assert ((final_labels > 0) == (brain > 0)).all()
    assert [curve.label for curve in dock.diagnostics_panel.plot.canvas.chart.curves] == [
        1,
        2,
        3,
        0,
    ]
    dock.diagnostics_panel.stage_slider.setValue(0)
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock) != final_labels).any()
    result_layer = driver.export_result_layer(dock)
    recipe_labels = cs.Recipe.from_dict(result_layer.metadata["recipe"]).run(brain).labels
    assert (recipe_labels == result_layer.data).all()


def test_classes_are_renamed_merged_and_dropped(driver):
    for seed in (0, 1):
        driver.viewer.add_image(make_noisy_image(BANDS, (50, 120, 200), seed=seed))
    dock = driver.open_dock("Clustering")
    dock.source_form.set_extra_layers([driver.viewer.layers[0]])
    dock.map_menu.set_map_checked("probabilities")
    driver.wait_until_idle(dock)
    assert "2 channels" in dock.source_form.read_overrides_form.summary_button.text()
    assert (driver.viewer.layers["Probability 2"].data.round() == (BANDS == 1)).all()
    class_table = dock.diagnostics_panel.class_table
    class_table.table.item(1, 0).setText("<b>Cells</b>")
    class_table.table.selectRow(0)
    class_table.background_button.click()
    driver.wait_until_idle(dock)
    class_table.table.selectAll()
    class_table.merge_button.click()
    driver.wait_until_idle(dock)
    result_layer = driver.export_result_layer(dock)
    assert (result_layer.data == 2 * (BANDS > 0)).all()
    assert result_layer.metadata["names"] == {2: "<b>Cells</b>"}


def test_computed_brain_mask_can_be_corrected_by_painting(driver):
    radius = np.sqrt(sum((axis - 30.0) ** 2 for axis in np.ogrid[:60, :60, :60]))
    shells = np.digitize(radius, [13, 18, 21, 24, 27])
    driver.viewer.add_image(
        np.abs(make_noisy_image(shells, (110, 80, 30, 3, 120, 3), 3)), units="mm"
    )
    dock = driver.open_dock("Brain tissues")
    dock.result_tools.correct_mask_button.click()
    mask = driver.viewer.layers["Corrected mask"]
    mask.paint((30, 30, 30), 0)
    driver.wait_until_idle(dock)
    assert not get_preview_labels(dock)[make_ball(radius.shape, (30, 30, 30), 3)].any()
    assert dock.diagnostics_panel.class_table.table.item(2, 0).text() == "White matter"


def test_shift_click_excludes_a_leaked_region(driver):
    dumbbell = np.maximum(make_ball((48, 64), (24, 16), 11), make_ball((48, 64), (24, 48), 11))
    dumbbell[22:27, 16:48] = 1
    image = driver.viewer.add_image(make_noisy_image(dumbbell), **SCALED_AND_TRANSLATED)
    dock = driver.open_dock("Region growing")
    driver.set_settings(dock, tolerance=40, min_width=0)
    driver.click_pixel(image, (24, 16))
    driver.wait_until_idle(dock)
    assert get_preview_labels(dock)[24, 48] == 1
    driver.shift_click_pixel(image, (24, 48))
    driver.wait_until_idle(dock)
    assert get_preview_labels(dock)[24, [16, 48]].tolist() == [1, 0]
    assert len(driver.viewer.layers["Seeds"].data) == 1


def test_polygons_train_a_network_that_the_exported_recipe_reproduces(driver):
    driver.viewer.add_image(np.tile(DISC, (2, 3)))
    dock = driver.open_dock("Learn")
    driver.set_settings(dock, iterations=40)
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    circle = 11 * np.column_stack([np.sin(angles), np.cos(angles)])
    centers = np.array([(24, 32), (24, 96), (72, 32), (72, 96)])
    driver.viewer.layers["Examples"].add_polygons([center + circle for center in centers])
    driver.wait_until_idle(dock)
    assert dock.summary_label.text() == "Press Train."
    dock.run_button.click()
    driver.wait_until_idle(dock)
    result_layer = driver.export_result_layer(dock)
    assert compute_dice(result_layer.data > 0, np.tile(DISC_MASK, (2, 3))) > 0.85
    recipe = cs.Recipe.from_dict(result_layer.metadata["recipe"])
    assert recipe.bound == []
    assert (recipe.run(np.tile(DISC, (2, 3))).labels == result_layer.data).all()


def test_each_image_and_each_dock_has_its_own_seeds(driver):
    disc = driver.viewer.add_image(DISC)
    bands = driver.viewer.add_image(make_noisy_image(BANDS[:40], (50, 120, 200)))
    dock = driver.open_dock("Region growing")
    driver.set_settings(dock, tolerance=35)
    driver.click_pixel(bands, (24, 40))
    dock.source_form.image_combo.select_layer(disc)
    driver.wait_until_idle(dock)
    assert dock.displayed_result is None
    driver.open_dock("Graph cuts")
    assert driver.open_dock("Region growing") is dock
    driver.click_pixel(disc, (24, 32))
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock) == DISC_MASK).all()
    dock.source_form.image_combo.select_layer(bands)
    driver.wait_until_idle(dock)
    assert (get_preview_labels(dock) == (BANDS[:40] == 1)).all()


def test_dropped_classes_stay_dropped_in_other_frames(driver):
    driver.viewer.add_image(
        np.array([make_noisy_image(BANDS, (50, 120, 200))] * 3), axis_labels=tuple("tyx")
    )
    dock = driver.open_dock("Clustering")
    dock.diagnostics_panel.class_table.table.selectRow(0)
    dock.diagnostics_panel.class_table.background_button.click()
    driver.viewer.dims.set_current_step(0, 2)
    assert np.unique(driver.export_result_layer(dock).data).tolist() == [0, 2, 3]
