"""Interrupted jobs, random user actions, memory leaks and the layout of the docks."""

import gc
import threading
import tracemalloc
from typing import get_args

import numpy as np
import pytest
from helpers.gui_driver import process_events
from helpers.phantoms import BALL, DISC, DISC_MASK
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QPushButton,
    QScrollBar,
    QSlider,
)

from napari_classicseg.core.method import DockName
from napari_classicseg.core.progress import check_cancelled
from napari_classicseg.gui.layers import reader, samples
from napari_classicseg.gui.widgets.step_editor import list_dock_methods
from napari_classicseg.methods.catalog import load_all_methods
from napari_classicseg.methods.workflow_templates import WORKFLOW_TEMPLATES
from napari_classicseg.samples.synthetic_images import generate_cell_field
from napari_classicseg.workspace.edits import Edit
from napari_classicseg.workspace.evaluation import Evaluation

DOCK_TITLES = ["Workbench", *get_args(DockName), "Edit", "Try all", "Measure", "Batch"]


@pytest.fixture
def evaluation_unblocked(monkeypatch):
    """An event that blocks evaluations while it is cleared. They can still be cancelled."""
    is_unblocked = threading.Event()
    original_get_result = Evaluation.get_result

    def get_result_when_unblocked(*arguments):
        while not is_unblocked.wait(0.005):
            check_cancelled()
        return original_get_result(*arguments)

    is_unblocked.set()
    monkeypatch.setattr(Evaluation, "get_result", get_result_when_unblocked)
    yield is_unblocked
    is_unblocked.set()


@pytest.mark.parametrize("interruption", ["delete", "close", "cancel"])
def test_an_interrupted_run_leaves_no_result(driver, evaluation_unblocked, interruption):
    image = driver.viewer.add_image(DISC)
    dock = driver.open_dock("Threshold")
    evaluation_unblocked.clear()
    dock.step_editor.settings_form.stepper_buttons[1].click()
    process_events(0.4)
    assert dock.cancel_button.isVisible()
    {
        "delete": lambda: driver.viewer.layers.remove(image),
        "close": lambda: driver.viewer.window.remove_dock_widget(dock),
        "cancel": dock.cancel_button.click,
    }[interruption]()
    evaluation_unblocked.set()
    driver.wait_until_idle(dock, after=0.1)
    assert not dock.error_message
    assert not [layer for layer in driver.viewer.layers if layer.visible and layer is not image]


def test_keep_waits_for_the_result_and_survives_further_changes(driver, evaluation_unblocked):
    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Threshold")
    evaluation_unblocked.clear()
    dock.step_editor.settings_form.controls["objects"].value = "dark"
    dock.export_controller.keep_button.click()
    process_events(0.2)
    dock.step_editor.settings_form.controls["objects"].value = "bright"
    process_events(0.05)
    evaluation_unblocked.set()
    driver.wait_until_idle(dock)
    (result_layer,) = (layer for layer in driver.viewer.layers if "recipe" in layer.metadata)
    assert (result_layer.data == ~DISC_MASK).all()
    assert (dock.preview.layer.data == DISC_MASK).all()


def test_error_message_is_shown_without_interpreting_html(driver):
    driver.viewer.add_image(DISC, name="<h1>=A1")
    dock = driver.open_dock("Threshold")
    driver.set_settings(dock, classes="<b>")
    assert "“Classes” is '<b>'" in dock.message_label.text()
    assert dock.message_label.textFormat() == Qt.TextFormat.PlainText
    assert not dock.preview.layer.visible
    driver.set_settings(dock, classes="")
    assert driver.export_result_layer(dock).name == "otsu of <h1>=A1"


def test_random_actions_in_two_docks_cause_no_internal_error(driver):
    viewer = driver.viewer
    rng = np.random.default_rng(0)
    viewer.add_image(BALL)
    docks = [driver.open_dock("Threshold"), driver.open_dock("Region growing")]
    docks[0].parent().setFloating(True)
    actions = [
        lambda _: viewer.add_image([DISC, BALL][rng.integers(2)]),
        lambda _: viewer.layers and viewer.layers.pop(int(rng.integers(len(viewer.layers)))),
        lambda _: setattr(viewer.dims, "ndisplay", 5 - viewer.dims.ndisplay),
        lambda dock: dock.source_form.image_combo.setCurrentIndex(
            dock.source_form.image_combo.count() - 1
        ),
        lambda dock: dock.step_editor.method_combo.setCurrentIndex(
            rng.integers(dock.step_editor.method_combo.count())
        ),
        lambda dock: (
            (seeds := dock.annotation_controller.activate_tool("points"))
            and seeds.add(rng.integers(20, size=seeds.ndim))
        ),
        lambda dock: dock.export_controller.keep_button.click(),
        lambda dock: dock.cancel_jobs(),
    ]
    for _ in range(70):
        rng.choice(actions)(docks[rng.integers(2)])
        process_events(rng.choice([0.001, 0.03]))
        assert not any("fault" in dock.error_message for dock in docks)
    viewer.layers.clear()
    viewer.add_image(DISC)
    driver.select_method(docks[0], "auto_threshold")
    assert not docks[0].error_message
    assert docks[0].is_active
    assert (docks[0].preview.layer.data == DISC_MASK).all()


def test_random_actions_in_the_workbench_cause_no_internal_error(driver):
    viewer = driver.viewer
    rng = np.random.default_rng(1)
    viewer.add_image(DISC)
    dock = driver.open_dock("Workbench")
    workspace = dock.workspace
    method_names = [
        "auto_threshold",
        "split_objects",
        "grow_region",
        "select_objects",
        "grow_labels",
    ]

    def select_random_entry(combo_box):
        combo_box.setCurrentIndex(rng.integers(max(combo_box.count(), 1)))

    actions = [
        lambda: len(viewer.layers) < 6 and viewer.add_image([DISC, BALL][rng.integers(2)]),
        lambda: viewer.layers and viewer.layers.pop(int(rng.integers(len(viewer.layers)))),
        lambda: select_random_entry(dock.source_form.image_combo),
        *[lambda: dock.add_step(rng.choice(method_names))] * 2,
        lambda: (
            workspace.selected_name and workspace.select_step(rng.choice(workspace.state.names))
        ),
        lambda: (
            workspace.selected_name
            and "mask" in dock.inputs_form.combo_boxes
            and select_random_entry(dock.inputs_form.combo_boxes["mask"])
        ),
        lambda: (
            (seeds := dock.annotation_controller.activate_tool("points"))
            and seeds.add(rng.integers(20, size=seeds.ndim))
        ),
        lambda: dock.tabs.setCurrentIndex(1 - dock.tabs.currentIndex()),
        lambda: dock.apply_edit(Edit("delete", ((24, 32),))),
        dock.remove_button.click,
        dock.undo_button.click,
        dock.redo_button.click,
        dock.export_controller.keep_button.click,
        dock.cancel_jobs,
    ]
    for _ in range(90):
        rng.choice(actions)()
        process_events(rng.choice([0.001, 0.03]))
        assert "fault" not in dock.error_message
    driver.wait_until_idle(dock)
    assert "fault" not in dock.error_message


@pytest.mark.parametrize("units", [("pixel", "mm"), ("mm", "pixel")])
def test_replacing_an_image_with_one_in_an_incompatible_unit_updates_the_preview(driver, units):
    driver.viewer.add_image(DISC, units=units[0])
    dock = driver.open_dock("Threshold")
    driver.viewer.layers.clear()
    driver.viewer.add_image(BALL, units=units[1])
    driver.wait_until_idle(dock)
    assert not dock.error_message
    assert dock.preview.layer.data.shape == BALL.shape


def test_random_use_of_every_control_causes_no_internal_error(driver):
    """Covers the workflows, steps, combo boxes, sliders and buttons of the object docks."""
    viewer = driver.viewer
    rng = np.random.default_rng(2)
    channels = generate_cell_field()[0].data[:, :96, :128]
    images = [(channels[0], "um"), (channels[1], "pixel"), (BALL, "mm")]
    viewer.add_image(channels[0])
    docks = [driver.open_dock("Workbench")]
    method_names = [
        method.name
        for method in load_all_methods()
        if method.dock in ("Objects", "Learn") and not method.slow
    ]

    def choose_random_item(items):
        return items[rng.integers(len(items))]

    def find_usable_widgets(widget_type):
        return [
            widget
            for widget in docks[-1].findChildren(widget_type)
            if widget.isVisible() and widget.isEnabled()
        ]

    def click_random_button():
        buttons = [
            widget
            for widget in find_usable_widgets(QPushButton)
            if not widget.menu() and "…" not in widget.text()
        ]
        choose_random_item(
            [widget for widget in buttons if widget.text() not in ("Train", "Brain tissues")]
        ).click()

    def change_random_combo_box():
        combo_box = choose_random_item(
            [widget for widget in find_usable_widgets(QComboBox) if not widget.isEditable()]
        )
        combo_box.setCurrentIndex(rng.integers(max(combo_box.count(), 1)))

    def replace_image():
        viewer.layers.clear()
        data, unit = choose_random_item(images)
        viewer.add_image(data, units=unit)

    actions = [
        *[click_random_button, change_random_combo_box] * 3,
        replace_image,
        lambda: [
            widget.setValue(widget.maximum() // 2) for widget in find_usable_widgets(QSlider)[:1]
        ],
        lambda: driver.click_pixel(viewer.layers[0], rng.integers(20, size=viewer.layers[0].ndim)),
        lambda: docks.append(
            driver.open_dock(choose_random_item(["Workbench", "Workbench", "Objects", "Edit"]))
        ),
        lambda: docks[0].add_step(choose_random_item(method_names)),
        lambda: docks[0].start_workflow(
            choose_random_item([title for title in WORKFLOW_TEMPLATES if "Brain" not in title])
        ),
    ]
    for _ in range(120):
        choose_random_item(actions)()
        process_events(rng.choice([0.001, 0.05]))
        assert not any("fault" in dock.error_message for dock in docks)
    driver.wait_until_idle(docks[-1])
    assert not any("fault" in dock.error_message for dock in docks)


def test_repeated_previews_do_not_leak_memory(driver):
    driver.viewer.add_image(np.tile(DISC, (10, 8)))
    dock = driver.open_dock("Threshold")

    def measure_memory_after(run_count):
        for run_index in range(run_count):
            dock.step_editor.settings_form.controls["blur"].value = 1 + run_index / 100
            driver.wait_until_idle(dock, after=0.002)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    dock.window().setUpdatesEnabled(False)  # Painting is slow while memory is traced.
    tracemalloc.start()
    initial_bytes = measure_memory_after(10)
    final_bytes = measure_memory_after(200)
    tracemalloc.stop()
    dock.window().setUpdatesEnabled(True)
    assert final_bytes - initial_bytes < 3e6  # One run's arrays take 1.5 MB.


@pytest.mark.parametrize("title", DOCK_TITLES)
def test_dock_fits_a_small_screen_and_every_control_has_a_tooltip(driver, title):
    dock = driver.open_dock(title)
    assert not dock.error_message
    reader.add_layers(driver.viewer, samples.load_coins())
    for name in [method.name for method in list_dock_methods(title)] or [None]:
        if name:
            driver.select_method(dock, name)
        driver.wait_until_idle(dock)
        assert dock.width() <= 380
        assert not dock.scroll_area.horizontalScrollBar().isVisible()
        assert not dock.scroll_area.verticalScrollBar().isVisible(), name
    assert dock.window().height() <= 768
    for widget_type in (QAbstractButton, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit):
        for control in dock.findChildren(widget_type):
            while not (control.toolTip() or isinstance(control, QScrollBar)):
                control = control.parent()  # Qt falls back to the parent's tooltip.
                assert control is not dock, widget_type
