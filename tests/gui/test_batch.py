"""The Batch dock: planning, running, cancelling and correcting a batch."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    NESTED_RECIPE,
    OBJECTS_RECIPE,
    make_test_image,
    read_image_column,
    read_table,
    run_batch_command,
    write_test_image,
)
from helpers.phantoms import DISC_MASK, make_noisy_image

import napari_classicseg as cs
from napari_classicseg.gui.layers import reader

SIX_DISCS = make_noisy_image(np.tile(DISC_MASK, (2, 3)), deviation=25).clip(0, 255).astype(np.uint8)


@pytest.fixture
def dock(driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, object_count in (("a", 20), ("b", 1), ("c", 22), ("d", 21)):
        write_test_image(f"in/{name}.tif", make_test_image(object_count))
    dock = driver.open_dock("Batch")
    dock.form.input_directory_field.value = tmp_path / "in"
    dock.form.output_directory_field.value = tmp_path / "out"
    return dock


def click_and_wait(driver, dock, button):
    driver.wait_until_idle(dock)
    button.click()
    driver.wait_until_idle(dock)


def list_statuses(dock):
    return [(row.name, row.status) for row in dock.image_list.rows]


def test_image_list_shows_the_plan_before_the_run(driver, dock):
    dock.set_recipe(OBJECTS_RECIPE, {"spacing": "0.5 0.5", "unit": "µm"})
    driver.type_text(dock.form.include_field, "a.*, c.*")
    driver.type_text(dock.form.pattern_field, "{letter}")
    driver.wait_until_idle(dock)
    assert list_statuses(dock) == [("a.tif", "to do"), ("c.tif", "to do")]
    assert "letter=c" in dock.image_list.rows[1].details
    assert not Path("out").exists()
    click_and_wait(driver, dock, dock.run_button)
    assert dock.summary_label.text() == "2 segmented, 0 failed."
    assert read_table("images")[["letter", "total area (µm²)"]].values.tolist() == [
        ["a", 150],
        ["c", 165],
    ]


def test_save_writes_corrections_and_opens_the_next_result(driver, dock):
    dock.set_recipe(NESTED_RECIPE)
    dock.form.overwrite_checkbox.click()
    click_and_wait(driver, dock, dock.run_button)
    assert list_statuses(dock)[:2] == [("b.tif", "check"), ("a.tif", "done")]
    click_and_wait(driver, dock, dock.correct_button)
    assert (driver.viewer.layers[0].data == make_test_image(1)).all()
    dock.result_layers.layers["cells"].paint((30, 50), 300)
    click_and_wait(driver, dock, dock.correct_button)
    assert "not saved" in dock.error_message
    click_and_wait(driver, dock, dock.save_button)
    assert read_table("cells").query("image == 'b.tif'")["label"].tolist() == [1, 300]
    assert list_statuses(dock)[:2] == [("b.tif", "edited"), ("a.tif", "done")]
    assert len(driver.viewer.layers) == 3
    assert (driver.viewer.layers[0].data == make_test_image(20)).all()
    click_and_wait(driver, dock, dock.save_button)
    click_and_wait(driver, dock, dock.run_button)
    assert [read_image_column("status")[name] for name in ("a.tif", "b.tif")] == ["done", "edited"]


def test_command_line_results_are_corrected_on_their_own_grid(driver, dock):
    head = np.zeros((8, 9, 10), np.int16)
    head[1:3, 2:5, 3:7] = head[5:7, 6:8, 1:3] = 200
    affine = np.array([[0, -2, 0, 9], [1, 0, 0, 0], [0, 0, -3, 4], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(head, affine), "head.nii.gz")
    assert run_batch_command(inputs="head.nii.gz") == 0
    click_and_wait(driver, dock, dock.correct_button)
    image, labels = driver.viewer.layers
    assert ((labels.data > 0) == (image.data > 0)).all()
    labels.data[labels.data == 2] = 0
    click_and_wait(driver, dock, dock.save_button)
    saved = nibabel.load("out/head_labels.nii.gz")
    assert np.allclose(saved.affine, affine)
    assert np.argwhere(saved.get_fdata())[[0, -1]].tolist() == [[1, 2, 3], [2, 4, 6]]
    assert read_table()["volume (mm³)"].tolist() == [24 * 6]


def test_image_specific_inputs_are_required_before_a_run(driver, dock):
    step = {"method": "grow_region", "settings": {"points": [(3, 4)], "tolerance": 120}}
    dock.set_recipe(cs.Recipe([step | {"given": ["mask"]}]))
    click_and_wait(driver, dock, dock.run_button)
    assert "`mask`" in dock.error_message
    dock.form.companion_fields["mask"].value = Path("in/b.tif").resolve()
    click_and_wait(driver, dock, dock.run_button)
    assert "`points`" in dock.error_message
    dock.form.same_pixels_checkbox.click()
    click_and_wait(driver, dock, dock.run_button)
    assert read_table()["pixels"].tolist() == [30] * 3


def test_cancelled_run_unlocks_its_directory_and_leaves_consistent_tables(driver, dock, qtbot):
    for number in range(30):
        write_test_image(f"in/more/{number}.tif", make_test_image(number))
    dock.set_recipe(OBJECTS_RECIPE)
    driver.wait_until_idle(dock)
    dock.run_button.click()
    qtbot.waitUntil(Path("out/a_labels.tif").exists, timeout=60_000)
    dock.cancel_jobs()
    qtbot.waitUntil(Path("out/report.html").exists, timeout=60_000)
    assert len(read_table("images")) == 34
    assert len(read_table()) == read_table("images")["count"].sum()
    click_and_wait(driver, dock, dock.run_button)
    assert set(read_image_column("status").values()) == {"done"}


def run_batch(driver, directory):
    """Run the Batch dock on `directory`, and return the labels of "a.tif"."""
    dock = driver.open_dock("Batch")
    dock.form.input_directory_field.value = directory
    dock.form.output_directory_field.value = directory / "out"
    dock.run_button.click()
    driver.wait_until_idle(dock)
    return cs.read(directory / "out/a_labels.tif")


@pytest.mark.parametrize("channel", [0, 1])
def test_batch_uses_the_channels_that_were_selected_in_the_dock(driver, tmp_path, channel):
    stack = np.array([SIX_DISCS, SIX_DISCS[::-1] // 2, np.roll(SIX_DISCS, 9, 1)])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "CYX"})
    layers = reader.add_layers(driver.viewer, reader.read_layers(tmp_path / "a.tif"))
    dock = driver.open_dock("Clustering")
    dock.source_form.set_extra_layers(layers[:1])
    driver.wait_until_idle(dock)
    dock.step_editor.channel_combo.setCurrentIndex(channel)
    driver.wait_until_idle(dock)
    result_layer = driver.export_result_layer(dock)
    assert (run_batch(driver, tmp_path).data == result_layer.data).all()


def test_batch_uses_the_axes_and_spacing_that_were_corrected_in_the_dock(driver, tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.array([SIX_DISCS // 2, SIX_DISCS // 2 + 100]),
        photometric="minisblack",
    )
    reader.add_layers(driver.viewer, reader.read_layers(tmp_path / "a.tif"))
    dock = driver.open_dock("Threshold")
    dock.source_form.read_overrides_form.summary_button.click()
    for field, text in (
        (dock.source_form.read_overrides_form.axes_field, "tyx"),
        (dock.source_form.read_overrides_form.spacing_field, "0.25 0.25"),
    ):
        driver.type_text(field, text)
        driver.wait_until_idle(dock)
    driver.set_settings(dock, blur=0.5)
    result_layer = driver.export_result_layer(dock)
    saved = run_batch(driver, tmp_path)
    assert (saved.axes, saved.spacing) == ("tyx", (0.25, 0.25))
    assert (saved.data == result_layer.data).all()
