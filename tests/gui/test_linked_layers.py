"""A result layer that is used as an input links to the steps that produced it."""

import numpy as np
import pytest
import tifffile
from helpers.phantoms import DISC, DISC_MASK, make_ball, make_noisy_image

import napari_classicseg as cs
from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.gui.layers import reader


def make_cell_image(*centers):
    channels = [
        sum(make_ball((60, 90), center, radius) for center in centers) > 0 for radius in (6, 14)
    ]
    return np.uint8([make_noisy_image(channel) for channel in channels])


def write_and_open_image(driver, path, data):
    tifffile.imwrite(path, data, imagej=True, metadata={"axes": "CYX"})
    return reader.add_layers(driver.viewer, reader.read_layers(path))


def get_layer_recipe(layer):
    return cs.Recipe.from_dict(layer.metadata["recipe"])


def test_watershed_seeded_by_a_result_layer_recomputes_the_seeds_for_each_image(driver, tmp_path):
    nuclei_channel, cell_channel = write_and_open_image(
        driver, tmp_path / "a.tif", make_cell_image((20, 20), (30, 44))
    )
    objects_dock = driver.open_dock("Objects")
    objects_dock.source_form.image_combo.select_layer(nuclei_channel)
    nuclei = driver.export_result_layer(objects_dock)
    dock = driver.open_dock("Region growing")
    dock.source_form.image_combo.select_layer(cell_channel)
    driver.select_method(dock, "watershed")
    dock.inputs_form.combo_boxes["scribbles"].select_layer(nuclei)
    recipe = get_layer_recipe(driver.export_result_layer(dock))
    assert [step.method for step in recipe.steps] == ["nuclei", "watershed"]
    assert recipe.bound == []
    assert (
        recipe.run(make_cell_image((15, 70), (45, 15), (40, 50)), channel_axis=0).labels.max() == 3
    )
    nuclei.paint((55, 85), 9)
    driver.wait_until_idle(dock)
    assert get_layer_recipe(driver.export_result_layer(dock)).bound == ["scribbles"]


def test_threshold_on_a_probability_map_includes_the_classifier_in_its_recipe(driver):
    image = driver.viewer.add_image(DISC)
    first = driver.open_dock("Clustering")
    driver.select_method(first, "classify_pixels")
    driver.drag_through_pixels(image, (10, 5), (10, 60))
    driver.press_key("n")
    driver.drag_through_pixels(image, (24, 24), (24, 40))
    first.map_menu.set_map_checked("probabilities")
    driver.wait_until_idle(first)
    driver.export_result_layer(first)
    dock = driver.open_dock("Threshold")
    dock.source_form.image_combo.select_layer(driver.viewer.layers["Probability 2"])
    result_layer = driver.export_result_layer(dock)
    recipe = get_layer_recipe(result_layer)
    assert [step.method for step in recipe.steps] == ["classify_pixels", "auto_threshold"]
    assert (recipe.run(DISC).labels == result_layer.data).all()
    assert (recipe.run(DISC.T).labels == DISC_MASK.T).mean() > 0.95


def test_steps_on_different_channels_join_into_one_recipe(driver, tmp_path):
    nuclei_channel, _ = write_and_open_image(
        driver, tmp_path / "a.tif", make_cell_image((20, 20), (30, 44))
    )
    first = driver.open_dock("Threshold")
    first.source_form.image_combo.select_layer(nuclei_channel)
    driver.export_result_layer(first)
    second = driver.open_dock("Objects")
    driver.select_method(second, "split_objects")
    recipe = get_layer_recipe(driver.export_result_layer(second))
    assert [step.method for step in recipe.steps] == ["auto_threshold", "split_objects"]
    assert (recipe.steps[0].channel, recipe.names) == (0, [])


def test_level_of_an_earlier_step_of_a_loaded_recipe_can_be_dragged(driver, tmp_path):
    steps = [("auto_threshold", {}), ("split_objects", {"touching": False})]
    cs.Recipe(steps).save(tmp_path / "r.json")
    driver.viewer.add_image(np.hstack([DISC, make_noisy_image(DISC_MASK, (60, 220))]))
    dock = driver.open_dock("Threshold")
    dock.export_controller.load_recipe(tmp_path / "r.json")
    driver.select_step(dock, "auto threshold")
    canvas = dock.diagnostics_panel.plot.canvas
    list(driver.drag_plot_level(canvas, canvas.level_lines[0].value(), 170, 192))
    driver.wait_until_idle(dock)
    assert dock.workspace.step.settings["level"] == pytest.approx(192, abs=1)
    assert dock.step_list.topLevelItem(1).text(1).startswith("1 object")


def test_image_without_provenance_becomes_a_bound_input(driver, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DISC)
    reader.add_layers(driver.viewer, reader.read_layers(tmp_path / "a.tif"))
    driver.viewer.add_image(255 - DISC, name="inverted")
    assert get_layer_recipe(driver.export_result_layer(driver.open_dock("Threshold"))).bound == [
        "other_image"
    ]


def test_linked_result_follows_its_step_and_is_not_selected_for_another_image(driver):
    first = driver.viewer.add_image(DISC)
    second = driver.viewer.add_image(DISC[::-1])
    result_layer = driver.export_result_layer(driver.open_dock("Threshold"))
    dock = driver.open_dock("Objects")
    dock.source_form.image_combo.select_layer(second)
    driver.select_method(dock, "split_objects")
    assert dock.inputs_form.combo_boxes["labels"].layer is result_layer
    driver.select_step(dock, "auto threshold")
    driver.set_settings(dock, blur=2)
    driver.select_step(dock, dock.workspace.state.names[-1])
    dock.run_button.click()
    driver.viewer.layers.remove(result_layer)
    assert get_layer_recipe(driver.export_result_layer(dock)).steps[0].settings["blur"] == 2
    dock = driver.open_dock("Edges")
    dock.source_form.image_combo.select_layer(first)
    dock.apply_method_call(MethodCall("split_objects", {}))
    driver.wait_until_idle(dock)
    assert dock.displayed_result is None


def test_painting_on_a_mask_updates_an_unselected_step(driver):
    driver.viewer.add_image(DISC)
    mask = driver.viewer.add_labels(np.ones(DISC.shape, np.uint8))
    dock = driver.open_dock("Workbench")
    driver.add_step(dock, "Otsu")
    dock.inputs_form.combo_boxes["mask"].select_layer(mask)
    driver.add_step(dock, "fill holes")
    mask.paint((24, 22), 0)
    driver.wait_until_idle(dock)
    assert dock.preview.layer.data[24, [23, 40]].tolist() == [0, 1]


def test_shared_fit_is_offered_only_for_methods_with_a_fit(driver):
    driver.viewer.add_image(np.array([DISC, DISC]), axis_labels=tuple("tyx"))
    dock = driver.open_dock("Threshold")
    assert dock.step_editor.shared_fit_combo.isVisible()
    driver.select_method(dock, "adaptive_threshold")
    assert not dock.step_editor.shared_fit_combo.isVisible()


def test_preview_is_above_exported_layers(driver):
    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Threshold")
    result_layer = driver.export_result_layer(dock)
    driver.set_settings(dock, objects="dark")
    assert driver.viewer.layers.index(dock.preview.layer) > driver.viewer.layers.index(result_layer)
