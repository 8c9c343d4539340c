"""The Workbench chooses one nuclear channel for a study, and writes it into the step."""

import pandas as pd
import pytest
import tifffile
from helpers.plates import NUCLEUS_COUNT, make_well

from napari_classicseg.gui.layers import reader


@pytest.fixture
def workbench(driver, tmp_path):
    """The Workbench on a treated well, in which the marker looks more like nuclei than the DNA."""
    for index, positive_count in enumerate([22, 0, 22]):
        metadata = {"axes": "CYX", "Labels": ["w1", "w2"]}
        well = make_well(positive_count, index)
        tifffile.imwrite(tmp_path / f"{index}.tif", well, imagej=True, metadata=metadata)
    reader.add_layers(driver.viewer, reader.read_layers([tmp_path / "0.tif"]))
    return driver.open_dock("Workbench")


def test_workflow_stores_the_study_channel_and_the_batch_uses_it(driver, workbench, tmp_path):
    workbench.workflow_chooser.buttons["Nuclei"].click()
    driver.wait_until_idle(workbench)
    assert workbench.workspace.step.channel == 1
    workbench.batch_button.click()
    driver.wait_until_idle(workbench)
    batch_dock = driver.open_dock("Batch")
    batch_dock.form.output_directory_field.value = tmp_path / "out"
    driver.wait_until_idle(batch_dock)
    batch_dock.run_button.click()
    driver.wait_until_idle(batch_dock)
    assert pd.read_csv(tmp_path / "out/images.csv")["count"].tolist() == [NUCLEUS_COUNT] * 3
    assert "on channel 1 (w2)" in (tmp_path / "out/report.html").read_text("utf-8")


def test_choosing_automatic_estimates_the_channel_again(driver, workbench):
    workbench.workflow_chooser.buttons["Nuclei"].click()
    driver.wait_until_idle(workbench)
    driver.select_entry(workbench, workbench.step_editor.channel_combo, "0")
    assert workbench.preview.layer.data.max() == 22
    driver.select_entry(workbench, workbench.step_editor.channel_combo, "Automatic")
    assert workbench.workspace.step.channel == 1
    assert workbench.preview.layer.data.max() == NUCLEUS_COUNT


def test_added_selection_step_sees_all_channels(driver, workbench):
    workbench.workflow_chooser.buttons["Nuclei"].click()
    driver.wait_until_idle(workbench)
    driver.add_step(workbench, "Select objects")
    assert "mean intensity (w1)" in workbench.displayed_result.result.charts
