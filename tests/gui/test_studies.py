"""Recipes, measurements, the gallery and batches."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers.phantoms import DISC, DISC_MASK, make_noisy_image
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QLineEdit

import napari_classicseg as cs
from napari_classicseg.cli.main import main
from napari_classicseg.gui.layers import reader, samples

SIX_DISCS = make_noisy_image(np.tile(DISC_MASK, (2, 3)), deviation=25).clip(0, 255).astype(np.uint8)


def run_copied_code(driver, dock):
    """Execute the code from "Copy as Python", and return the labels that it computes."""
    dock.export_controller.copy_python_code()
    driver.wait_until_idle(dock)
    variables = {"viewer": driver.viewer}
    exec(QApplication.clipboard().text(), variables)
    return variables["labels"]


def test_dock_python_command_line_and_batch_agree(driver, tmp_path):
    (tmp_path / "in").mkdir()
    image_path = tmp_path / "in/a.tif"
    metadata = {"axes": "CYX", "unit": "um"}
    tifffile.imwrite(
        image_path,
        np.array([SIX_DISCS[::-1], SIX_DISCS]),
        imagej=True,
        resolution=(2, 2),
        metadata=metadata,
    )
    reader.add_layers(driver.viewer, reader.read_layers(image_path))
    threshold_dock = driver.open_dock("Threshold")
    driver.set_settings(threshold_dock, blur=0.7)
    driver.export_result_layer(threshold_dock)
    objects_dock = driver.open_dock("Objects")
    driver.select_method(objects_dock, "split_objects")
    result_layer = driver.export_result_layer(objects_dock)
    assert result_layer.data.max() == 6
    assert (run_copied_code(driver, objects_dock) == result_layer.data).all()

    objects_dock.export_controller.save_recipe(tmp_path / "r.json")
    driver.wait_until_idle(objects_dock)
    assert (
        cs.Recipe.load(tmp_path / "r.json").run(cs.read(image_path)).labels == result_layer.data
    ).all()
    assert (
        main(["run", str(tmp_path / "r.json"), str(image_path), "-o", str(tmp_path / "cli")]) == 0
    )
    batch_dock = driver.open_dock("Batch")
    batch_dock.form.input_directory_field.value = tmp_path / "in"
    batch_dock.form.output_directory_field.value = tmp_path / "dock"
    batch_dock.run_button.click()
    driver.wait_until_idle(batch_dock)
    assert batch_dock.summary_label.text() == "1 segmented, 0 failed."
    for directory_name in ("cli", "dock"):
        assert (
            tifffile.imread(tmp_path / directory_name / "a_labels.tif") == result_layer.data
        ).all()

    edges_dock = driver.open_dock("Edges")
    edges_dock.export_controller.load_recipe(tmp_path / "r.json")
    assert (driver.export_result_layer(edges_dock).data == result_layer.data).all()


def test_edited_labels_are_not_linked_to_their_recipe(driver):
    driver.viewer.add_image(SIX_DISCS)
    driver.export_result_layer(driver.open_dock("Threshold")).paint((5, 5), 1)
    dock = driver.open_dock("Objects")
    dock.inputs_form.combo_boxes["mask"].select_layer(
        driver.viewer.add_labels(np.indices(SIX_DISCS.shape)[1] < 128, name="It's")
    )
    driver.select_method(dock, "clean_labels")
    dock.inputs_form.combo_boxes["labels"].select_layer(
        next(layer for layer in driver.viewer.layers if "recipe" in layer.metadata)
    )
    result_layer = driver.export_result_layer(dock)
    assert [step["method"] for step in result_layer.metadata["recipe"]["steps"]] == ["clean_labels"]
    assert (run_copied_code(driver, dock) == result_layer.data).all()


def test_loaded_recipe_restores_its_seeds_and_converts_its_lengths(driver, tmp_path):
    steps = [("grow_region", {"points": {3: [(24, 32)]}, "max_distance": 2})]
    cs.Recipe(steps, unit="µm").save(tmp_path / "r.json")
    driver.viewer.add_image(DISC, scale=(500, 500), units="nm")
    dock = driver.open_dock("Region growing")
    dock.export_controller.load_recipe(tmp_path / "r.json")
    assert driver.export_result_layer(dock).data.sum() == 3 * 49
    assert dock.step_editor.settings_form.values["max_distance"] == pytest.approx(2000)


def test_saved_classifier_applies_its_fit_to_another_image(driver, tmp_path):
    image = driver.viewer.add_image(DISC)
    dock = driver.open_dock("Clustering")
    driver.select_method(dock, "classify_pixels")
    driver.drag_through_pixels(image, (24, 24), (24, 40))
    driver.press_key("n")
    driver.drag_through_pixels(image, (10, 5), (10, 60))
    dock.export_controller.save_recipe(tmp_path / "r.json")
    driver.wait_until_idle(dock)
    labels = cs.Recipe.load(tmp_path / "r.json").run(DISC.T).labels
    assert (labels == 2 - DISC_MASK.T).mean() > 0.95


def test_measure_dock_keeps_user_features_selects_rows_and_exports_scores(driver, tmp_path):
    reference_layer, _ = reader.add_layers(driver.viewer, samples.load_nuclei())
    result_layer = driver.export_result_layer(driver.open_dock("Objects"))
    result_layer.features = {"index": [2], "note": ["=dividing"]}
    dock = driver.open_dock("Measure")
    assert result_layer.features.set_index("index").loc[2, ["label", "note"]].tolist() == [
        2,
        "=dividing",
    ]
    assert dock.summary_label.text().startswith("12 objects")
    dock.table_view.sortByColumn(2, dock.table_view.horizontalHeader().sortIndicatorOrder())
    dock.table_view.selectRow(5)
    label = dock.table_view.data_frame["label"].iloc[5]
    assert (
        result_layer.get_value(driver.viewer.dims.point, world=True)
        == label
        == result_layer.selected_label
    )
    dock.reference_combo.select_layer(reference_layer)
    driver.wait_until_idle(dock)
    assert (dock.scores_view.data_frame["Dice"] > 0.9).all()
    assert 0 < driver.viewer.layers["Disagreement"].data.mean() < 0.01
    dock.export_table(tmp_path / "t.csv")
    assert {"volume (µm³)", "mean intensity", "Dice"} <= set(pd.read_csv(tmp_path / "t.csv"))


def test_labels_are_paired_with_the_image_of_their_name(driver):
    for name, gain in (("a", 1), ("b", 2)):
        driver.viewer.add_image(DISC_MASK * gain, name=name)
    driver.viewer.add_labels(DISC_MASK.astype(np.uint8), name="a_labels")
    assert driver.open_dock("Measure").table_view.data_frame["mean intensity"].tolist() == [1]


def test_user_feature_columns_survive_remeasuring_a_time_series(driver):
    layer = driver.viewer.add_labels(np.uint8([DISC_MASK, DISC_MASK]), axis_labels=tuple("tyx"))
    dock = driver.open_dock("Measure")
    layer.features = layer.features.assign(note=["first", "second"])
    layer.paint((0, 2, 2), 5)
    driver.wait_until_idle(dock)
    notes = layer.features.set_index(["frame", "label"])["note"]
    assert (notes[0, 1], notes[1, 1]) == ("first", "second")


def test_histogram_of_empty_labels_is_empty(driver):
    driver.viewer.add_labels(np.zeros((9, 9), np.uint8))
    dock = driver.open_dock("Measure")
    assert not dock.error_message
    assert not dock.measurements_panel.plot.canvas.chart.bars[1].any()


def test_a_mask_is_measured_by_object(driver):
    driver.viewer.add_labels(np.tile(DISC_MASK, (2, 3)))
    dock = driver.open_dock("Measure")
    dock.row_mode_combo.setCurrentIndex(1)
    driver.wait_until_idle(dock)
    assert dock.table_view.data_frame["pixels"].tolist() == [DISC_MASK.sum()] * 6


def test_the_gallery_ranks_its_tiles_and_opens_them(driver):
    driver.viewer.add_image(SIX_DISCS)
    reference_layer = driver.viewer.add_labels(np.tile(DISC_MASK, (2, 3)))
    dock = driver.open_dock("Try all")
    assert dock.gallery.count() > 30
    dock.method_combo.setCurrentText("Automatic threshold")
    dock.setting_combo.setCurrentText("Blur")
    dock.reference_combo.select_layer(reference_layer)
    driver.wait_until_idle(dock)
    scores = [tile.score for tile in dock.tiles]
    assert scores == sorted(scores, reverse=True)
    method_dock = dock.open_tile(0)
    driver.wait_until_idle(method_dock)
    assert (
        cs.compare(method_dock.preview.layer.data, reference_layer.data).adjusted_rand_index
        == scores[0]
        > 0.9
    )


@pytest.mark.parametrize(
    ("extension", "expected_bytes"), [("png", b"PNG"), ("svg", b"<path"), ("csv", b"Level")]
)
def test_plot_is_saved_in_the_format_of_its_extension(driver, tmp_path, extension, expected_bytes):
    driver.viewer.add_image(DISC)
    driver.open_dock("Threshold").diagnostics_panel.plot.canvas.save_chart(
        tmp_path / f"plot.{extension}"
    )
    assert expected_bytes in (tmp_path / f"plot.{extension}").read_bytes()


def test_the_save_dialog_adds_the_extension(driver, tmp_path):
    def enter_file_name():
        dialog = QApplication.activeModalWidget()
        dialog.setDirectory(str(tmp_path))
        driver.type_text(dialog.findChild(QLineEdit), "mine")

    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Threshold")
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    QTimer.singleShot(200, enter_file_name)
    dock.export_controller.recipe_menu.actions()[1].trigger()
    driver.wait_until_idle(dock)
    assert cs.Recipe.load(tmp_path / "mine.json").steps[0].method == "threshold"
