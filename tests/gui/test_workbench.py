"""Complete workflows in the Workbench, from an image file to a table and a batch."""

import os
import subprocess
import sys
from pathlib import Path

import napari
import numpy as np
import pandas as pd
import pytest
import roifile
import skimage.data
import tifffile
from helpers.gui_driver import GuiDriver, process_events
from helpers.phantoms import DISC, DISC_MASK, make_ball, make_noisy_image
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QMessageBox

import napari_classicseg as cs
from napari_classicseg.gui.layers import reader
from napari_classicseg.samples import synthetic_images


def write_tiff(path, data, axes, **metadata):
    path.parent.mkdir(exist_ok=True)
    metadata = {"axes": axes, "unit": "um", **metadata}
    tifffile.imwrite(path, data, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


def start_workflow(driver, title, *paths):
    """Open `paths` as the channels of one image, start a workflow, and return the Workbench."""
    layers = reader.add_layers(driver.viewer, reader.read_layers(paths))
    dock = driver.open_dock("Workbench")
    if len(paths) > 1:
        dock.source_form.image_combo.select_layer(layers[0])
        dock.source_form.set_extra_layers(layers[1:])
    if title:
        dock.workflow_chooser.buttons[title].click()
    driver.wait_until_idle(dock)
    assert not dock.error_message
    return dock


def read_table(driver, dock, step=None):
    """Show the table tab for `step`, or for the selected step, and return its data frame."""
    if step:
        driver.select_step(dock, step)
    dock.tabs.setCurrentWidget(dock.table_page)
    driver.wait_until_idle(dock)
    assert not dock.error_message
    return dock.measurements_panel.table_view.data_frame


def run_batch(driver, dock, directory, name):
    """Run the workflow as a batch into `directory`/out, and return the CSV table `name`."""
    dock.batch_button.click()
    driver.wait_until_idle(dock)
    batch_dock = driver.open_dock("Batch")
    batch_dock.form.output_directory_field.value = directory / "out"
    driver.wait_until_idle(batch_dock)
    batch_dock.run_button.click()
    driver.wait_until_idle(batch_dock)
    assert not batch_dock.error_message
    return pd.read_csv(directory / f"out/{name}.csv")


def get_true_labels(table, truth):
    """Return the label in `truth` at the centroid of each row. The pixel size is 0.5 µm."""
    return truth[*(2 * table[["y (µm)", "x (µm)"]].to_numpy().T).round().astype(int)]


def test_multichannel_workflow_is_saved_reopened_and_run_on_a_directory(driver, tmp_path):
    for name, centers in (("a", [(30, 30), (40, 56)]), ("b", [(60, 90), (25, 25), (60, 35)])):
        channels = [
            sum(make_ball((90, 120), center, radius) for center in centers) > 0
            for radius in (7, 16)
        ]
        write_tiff(
            tmp_path / f"in/{name}.tif",
            np.uint8([make_noisy_image(channel) for channel in channels]),
            "CYX",
        )
    dock = start_workflow(driver, "Nuclei", tmp_path / "in/a.tif")
    driver.select_entry(dock, dock.step_editor.channel_combo, "0")
    driver.add_step(dock, "Otsu")
    driver.select_entry(dock, dock.step_editor.channel_combo, "1")
    driver.add_step(dock, "Watershed")
    driver.select_entry(dock, dock.inputs_form.combo_boxes["scribbles"], "nuclei")
    driver.select_entry(dock, dock.inputs_form.combo_boxes["mask"], "auto threshold")
    assert dock.preview.layer.data.max() == 2
    driver.select_step(dock, "nuclei")
    driver.set_settings(dock, min_size=1000)
    assert dock.step_list.topLevelItem(2).text(1) == "0 objects"
    driver.set_settings(dock, min_size=5)
    driver.select_step(dock, "watershed")
    dock.session_controller.save_session(tmp_path / "w.classicseg")
    assert not dock.workspace.has_unsaved_changes

    # The session is reopened in another process, which runs `resume_session`.
    tests_directory = str(Path(__file__).parents[1])
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), tests_directory]))
    subprocess.run(
        [sys.executable, __file__, tmp_path], env=os.environ | {"PYTHONPATH": path}, check=True
    )
    assert len(pd.read_csv(tmp_path / "out/watershed.csv")) == 5
    for name in "ab":
        preview_labels = np.load(tmp_path / f"{name}.npy")
        assert (cs.read(tmp_path / f"out/{name}_labels.tif").data == preview_labels).all()


def resume_session(directory):
    """Open the session file, save the previews of both images, and run the batch."""
    driver = GuiDriver(napari.Viewer())
    dock = driver.open_dock("Workbench")
    dock.session_controller.open_session(directory / "w.classicseg")
    for name in "ab":
        driver.wait_until_idle(dock)
        np.save(directory / f"{name}.npy", dock.preview.layer.data)
        dock.next_button.click()
    assert dock.workspace.state["nuclei"].settings["min_size"] == 5
    run_batch(driver, dock, directory, "watershed")
    driver.reset_viewer()
    driver.viewer.close()


def test_cells_workflow_measures_the_nuclear_to_cytoplasmic_ratio_from_channel_files(
    driver, tmp_path
):
    scan, truth = synthetic_images.generate_cell_field()
    paths = [
        write_tiff(tmp_path / f"in/A1_d{index}.tif", plane, "YX")
        for index, plane in enumerate(scan.data)
    ]
    dock = start_workflow(driver, "Cells", *paths)
    rows = read_table(driver, dock)
    true_labels = get_true_labels(rows, truth.cells)
    interior_labels = set(truth.ratios) - set(truth.on_border)
    assert set(true_labels) <= interior_labels
    assert len(true_labels) >= 0.95 * len(interior_labels)
    ratios = rows.filter(like="N/C ratio").iloc[:, 0]
    assert ratios.tolist() == pytest.approx(
        [truth.ratios[label] for label in true_labels], rel=0.15
    )
    batch_table = run_batch(driver, dock, tmp_path, "cells")
    assert batch_table[ratios.name].tolist() == pytest.approx(ratios.tolist())


def test_spots_workflow_counts_the_puncta_of_each_cell(driver, tmp_path):
    scan, truth = synthetic_images.generate_cell_field()
    dock = start_workflow(driver, "Spots", write_tiff(tmp_path / "in/a.tif", scan.data, "CYX"))
    rows = read_table(driver, dock, "cells")
    expected = [truth.puncta.get(label, 0) for label in get_true_labels(rows, truth.cells)]
    assert np.abs(rows["spots count"] - expected).mean() < 0.3
    assert run_batch(driver, dock, tmp_path, "cells")["spots count"].equals(rows["spots count"])


def test_percent_positive_workflow_counts_dab_positive_nuclei(driver, tmp_path):
    centers = [(y, x) for y in range(20, 200, 40) for x in range(20, 200, 40)]
    blue, brown = (
        sum(make_ball((200, 200), center, 9) for center in stained_centers)
        for stained_centers in (centers, centers[:10])
    )
    density = np.dot(
        np.dstack([0.6 * blue + 0.03, 0.6 * brown]), [[0.65, 0.7, 0.29], [0.27, 0.57, 0.78]]
    )
    noise = np.random.default_rng(0).normal(0, 2, density.shape)
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", np.uint8(np.clip(240 * 10**-density + noise, 0, 255)))
    dock = start_workflow(driver, "Percent positive", tmp_path / "in/a.tif")
    assert "10 of 25 (40" in dock.summary_label.text()
    assert (read_table(driver, dock)["name"] == "positive").sum() == 10
    assert run_batch(driver, dock, tmp_path, "images").filter(like="positive (%)").iloc[0, 0] == 40


def test_particles_are_filtered_by_size_and_circularity_and_exported_for_imagej(driver, tmp_path):
    shapes = sum(
        make_ball((100, 160), (25, x), radius)
        for x, radius in ((20, 12), (60, 12), (100, 3), (140, 12))
    )
    shapes[70:76, 20:120] = 1
    dock = start_workflow(
        driver,
        "Particles",
        write_tiff(tmp_path / "in/a.tif", np.uint8(make_noisy_image(shapes > 0)), "YX"),
    )
    plot = dock.diagnostics_panel.plot
    for column, minimum in (("area", 40), ("circularity", 0.7)):
        driver.select_entry(dock, plot.chart_combo, column)
        plot.canvas.levels_committed.emit([minimum, plot.canvas.chart.levels[1]])
        driver.wait_until_idle(dock)
    assert "3 of 5 (60" in dock.summary_label.text()
    dock.export_result(tmp_path / "RoiSet.zip")
    driver.wait_until_idle(dock)
    assert len(roifile.roiread(tmp_path / "RoiSet.zip")) == 3
    assert len(run_batch(driver, dock, tmp_path, "particles")) == 3


def test_dark_particles_are_detected_and_specks_are_excluded(driver, tmp_path):
    shapes = sum(make_ball((100, 160), (50, x), 12) for x in (30, 80, 130))
    shapes[10, 10:100:20] = 1
    tifffile.imwrite(tmp_path / "a.tif", np.uint8(make_noisy_image(shapes == 0)))
    dock = start_workflow(driver, "Particles", tmp_path / "a.tif")
    assert "3 of 8" in dock.summary_label.text()
    dock.source_form.read_overrides_form.unit_combo.setCurrentText("µm")
    driver.type_text(dock.source_form.read_overrides_form.spacing_field, "0.1 0.1")
    driver.wait_until_idle(dock)
    assert "3 of 8" in dock.summary_label.text()
    assert "µm²" in dock.summary_label.text()


def test_spots_workflow_stores_the_detected_dark_polarity(driver, tmp_path):
    scan, truth = synthetic_images.generate_cell_field()
    dock = start_workflow(
        driver, "Spots", write_tiff(tmp_path / "a.tif", scan.data[2].max() - scan.data[2], "YX")
    )
    assert dock.workspace.step.settings["objects"] == "dark"
    assert dock.displayed_result.result.labels.max() == pytest.approx(len(truth.centers), rel=0.05)


def test_diameter_overlay_stays_above_the_next_image(driver, tmp_path):
    for name in "ab":
        write_tiff(
            tmp_path / f"{name}.tif",
            np.uint8(make_noisy_image(make_ball((60, 80), (30, 40), 12))),
            "YX",
        )
    dock = start_workflow(driver, "Nuclei", tmp_path / "a.tif")
    layers = driver.viewer.layers
    circle = driver.viewer.layers["Diameter"]
    dock.show_adjacent_image(1)
    driver.wait_until_idle(dock)
    assert layers.index(circle) > layers.index(layers["b"])


def test_unlabeled_planes_can_be_reinterpreted_as_channels(driver, tmp_path):
    planes = np.uint8([make_noisy_image(make_ball((60, 80), (30, x), 12)) for x in (20, 60)])
    tifffile.imwrite(tmp_path / "a.tif", planes)
    dock = start_workflow(driver, "Nuclei", tmp_path / "a.tif")
    assert dock.source_form.read_overrides_form.channels_button.isVisible()
    dock.source_form.read_overrides_form.channels_button.click()
    driver.wait_until_idle(dock)
    assert dock.workspace.source.scan.axes == "cyx"


def test_vessels_workflow_measures_area_and_length(driver, tmp_path):
    scan, truth = synthetic_images.generate_vessels()
    dock = start_workflow(
        driver, "Vessels or neurites", write_tiff(tmp_path / "in/a.tif", scan.data, "YX")
    )
    (row,) = read_table(driver, dock).to_dict("records")
    assert row["length (µm)"] == pytest.approx(truth.length, rel=0.06)
    assert row["area (µm²)"] == pytest.approx(truth.mask.sum() / 4, rel=0.25)
    assert run_batch(driver, dock, tmp_path, "vessels")["length (µm)"][0] == pytest.approx(
        row["length (µm)"]
    )


def test_tracking_workflow_measures_the_intensity_of_each_cell_over_time(driver, tmp_path):
    scan, truth = synthetic_images.generate_dividing_cells()
    path = write_tiff(tmp_path / "in/a.tif", scan.data, "TCYX", finterval=300)
    dock = start_workflow(driver, "Cells over time", path)
    rows = read_table(driver, dock)
    coordinates = (2 * rows[["y (µm)", "x (µm)"]].to_numpy().T).round().astype(int)
    true_labels = truth.labels[rows["frame"], *coordinates]
    assert len(set(zip(rows["label"], true_labels, strict=True))) == rows["label"].nunique() == 15
    expected = [truth.intensities[pair] for pair in zip(true_labels, rows["frame"], strict=True)]
    assert rows["mean intensity (channel 1)"].tolist() == pytest.approx(expected, rel=0.15)
    driver.select_entry(dock, dock.measurements_panel.x_axis_combo, "against time")
    assert len(dock.measurements_panel.plot.canvas.chart.curves) == 15
    assert "Tracks preview" in driver.viewer.layers
    assert run_batch(driver, dock, tmp_path, "tracks")["label"].equals(rows["label"])


def test_clicked_object_selects_its_row_and_can_be_deleted_and_added(driver):
    image = driver.viewer.add_image(np.tile(DISC, (2, 3)))
    dock = driver.open_dock("Workbench")
    dock.workflow_chooser.buttons["Nuclei"].click()
    assert len(read_table(driver, dock)) == 6
    driver.click_pixel(image, (72, 96))
    label = dock.preview.layer.data[72, 96]
    assert (
        dock.measurements_panel.table["label"][
            dock.measurements_panel.table_view.get_selected_row()
        ]
        == label
    )
    dock.measurements_panel.delete_selected()
    assert label not in read_table(driver, dock)["label"].tolist()
    dock.edit_toolbar.tool_buttons["Add"].click()
    driver.click_pixel(image, (72, 96))
    assert len(read_table(driver, dock)) == 6
    dock.undo_button.click()
    assert len(read_table(driver, dock)) == 5


def test_closing_with_unsaved_changes_prompts_to_save(driver):
    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Workbench")
    driver.add_step(dock, "Otsu")
    session_controller = dock.session_controller
    window = dock.window()
    QTimer.singleShot(
        100,
        lambda: session_controller.unsaved_dialog.button(QMessageBox.StandardButton.Cancel).click(),
    )
    assert not window.close()
    assert window.isVisible()
    driver.viewer.window.remove_dock_widget(dock)
    process_events()
    assert session_controller.unsaved_dialog.isVisible()
    session_controller.unsaved_dialog.button(QMessageBox.StandardButton.Discard).click()


def test_workflow_chooser_suggests_a_workflow_for_the_image(driver):
    driver.viewer.add_image(skimage.data.coins())
    dock = driver.open_dock("Workbench")
    assert dock.workflow_chooser.buttons["Nuclei"].text().startswith("★")
    dock.source_form.image_combo.select_layer(
        driver.viewer.add_image(np.array([DISC_MASK] * 3), axis_labels=tuple("tyx"))
    )
    driver.wait_until_idle(dock)
    assert dock.workflow_chooser.buttons["Cells over time"].text().startswith("★")


if __name__ == "__main__":
    resume_session(Path(sys.argv[1]))
