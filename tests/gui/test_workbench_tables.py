"""The Workbench's table after a change of the channels or of the image."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers.phantoms import make_ball, make_noisy_image

from napari_classicseg.gui.layers import reader

SHAPE = (100, 150)
CENTERS = [(30, 30), (30, 80), (70, 55), (65, 120)]


def write_cell_image(path, channel_names, cell_count=4):
    """Channel 0 is a marker with an N/C ratio of 2, and channel 1 is DNA."""
    nuclei, cells = (
        sum(make_ball(SHAPE, center, radius) for center in CENTERS[:cell_count]) > 0
        for radius in (8, 17)
    )
    marker = np.random.default_rng(0).normal(10 + 90 * cells + 100 * nuclei, 2)
    pixels = np.uint8([marker, make_noisy_image(nuclei)])
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels, imagej=True, metadata={"axes": "CYX", "Labels": channel_names})


def start_workflow(driver, title, path):
    """Open the image at `path`, start the workflow `title`, and return the Workbench."""
    reader.add_layers(driver.viewer, reader.read_layers([path]))
    dock = driver.open_dock("Workbench")
    dock.workflow_chooser.buttons[title].click()
    driver.wait_until_idle(dock)
    return dock


def read_table(driver, dock):
    dock.tabs.setCurrentWidget(dock.table_page)
    driver.wait_until_idle(dock)
    return dock.measurements_panel.table_view.data_frame


def test_cells_workflow_follows_corrected_channels(driver, tmp_path):
    # The marker's name makes the workflow select it as the nuclear stain.
    write_cell_image(tmp_path / "in/a.tif", ["nuclear factor", "blue"])
    dock = start_workflow(driver, "Cells", tmp_path / "in/a.tif")
    assert list(dock.workspace.state.ratios) == ["N/C ratio (blue)"]
    for step, channel in (("all nuclei", "1"), ("all cells", "0")):
        driver.select_step(dock, step)
        driver.select_entry(dock, dock.step_editor.channel_combo, channel)
    driver.select_step(dock, "cells")
    table = read_table(driver, dock)
    assert list(table.filter(like="N/C")) == ["N/C ratio (nuclear factor)"]
    assert table["N/C ratio (nuclear factor)"].tolist() == pytest.approx([2] * 4, rel=0.08)

    dock.batch_button.click()
    driver.wait_until_idle(dock)
    batch_dock = driver.open_dock("Batch")
    batch_dock.form.output_directory_field.value = tmp_path / "out"
    driver.wait_until_idle(batch_dock)
    batch_dock.run_button.click()
    driver.wait_until_idle(batch_dock)
    measurements = pd.read_csv(tmp_path / "out/measurements.csv")
    for column in ("pixels", "N/C ratio (nuclear factor)"):
        assert measurements[column].tolist() == pytest.approx(table[column].tolist())
    totals = pd.read_csv(tmp_path / "out/images.csv")
    assert totals["total area (px²)"].tolist() == [table["pixels"].sum()]


def test_table_is_empty_until_a_failing_ratio_is_removed(driver, tmp_path):
    write_cell_image(tmp_path / "a.tif", ["GFP", "DAPI"])
    write_cell_image(tmp_path / "b.tif", ["EGFP", "DAPI"], cell_count=3)
    dock = start_workflow(driver, "Nuclei", tmp_path / "a.tif")
    dock.workspace.set_ratio("r", ("nuclei/mean intensity (GFP)", "nuclei/area"))
    assert len(read_table(driver, dock)) == 4
    dock.next_button.click()
    assert read_table(driver, dock) is None
    assert "mean intensity (GFP)" in dock.error_message
    dock.ratio_form.remove_button.click()
    assert len(read_table(driver, dock)) == 3
