"""How quickly the docks answer, in a real window. Arguments choose parts by their name.

A time ends when the preview holds the new labels. A stall is the longest turn of the event loop,
without the canvas's own drawing, which a virtual screen does in software.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import get_args

import napari
import numpy as np
import tifffile
from inputs import make_cells, make_photo
from qtpy.QtWidgets import QApplication

from napari_classicseg.core.method import DockName
from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.gui.launch import PLUGIN_NAME, open_dock
from napari_classicseg.gui.widgets.step_editor import list_dock_methods
from napari_classicseg.workspace.edits import Edit


def wait_until(condition):
    """Process events until `condition()` holds. Return the seconds and the longest stall."""
    start, stall = time.perf_counter(), 0.0
    while not condition():
        before = time.perf_counter()
        QApplication.processEvents()
        stall = max(stall, time.perf_counter() - before)
        time.sleep(0.0005)
    return time.perf_counter() - start, stall


def measure_action(action, condition=lambda: True):
    start = time.perf_counter()
    action()
    wait_until(condition)
    return time.perf_counter() - start


def report_time(what, seconds, target=None):
    goal = "" if target is None else f"{target:,} ms"
    print(f"| {what} | {1000 * np.median(seconds):,.0f} ms | {goal} |", flush=True)


def open_dock_on_image(viewer, title, image, method=None):
    """Show only `image`, open the dock `title`, and return it once it is idle."""
    viewer.layers.clear()
    viewer.window.remove_dock_widget("all")
    viewer.add_image(image, contrast_limits=(0, int(image.max())))
    dock = open_dock(viewer, title)
    if method:
        dock.apply_method_call(MethodCall(method, {}))
    wait_until(lambda: not dock.is_busy)
    return dock


def measure_results(dock, actions):
    """Return the time from each action to its result, without the first, which compiles."""
    times = []
    for action in actions:
        times.append(
            measure_action(action, lambda: dock.displayed_result is not None or dock.error_message)
        )
        assert not dock.error_message, dock.error_message
        wait_until(lambda: not dock.is_busy)
    return times[1:]


def measure_drag(viewer):
    """Time the preview while a threshold line is dragged."""
    for title, image in (
        ("4096²", make_cells((4096, 4096))),
        ("512³", np.tile(make_cells((128, 512, 512)), (4, 1, 1))),
    ):
        line = open_dock_on_image(
            viewer, "Threshold", image
        ).diagnostics_panel.plot.canvas.level_lines[0]
        times = [
            measure_action(lambda coordinate=coordinate, line=line: line.setValue(coordinate))
            for coordinate in range(900, 2500, 100)
        ]
        report_time(f"Drag a threshold, {title}", times, 33)


def measure_clicks(viewer):
    """Time further seeds and a new tolerance in a volume."""
    volume = make_cells((256, 256, 256))
    bright, dark = (np.argwhere(np.abs(volume[128] - level) < 9.0)[:60:10] for level in (2900, 800))
    for method, target in (("grow_region", 100), ("watershed", 1000), ("grow_competing", 1000)):
        dock = open_dock_on_image(viewer, "Region growing", volume, method)
        seeds = dock.inputs_form.combo_boxes["points"].layer
        positions = [*dark[:1], *bright] if method != "grow_region" else dark[:2]
        actions = [
            lambda coordinate=coordinate, seeds=seeds: seeds.add([128, *coordinate])
            for coordinate in positions
        ]
        if method == "grow_region":
            actions = [
                lambda coordinate=coordinate, seeds=seeds: setattr(
                    seeds, "data", [[128, *coordinate]]
                )
                for coordinate in dark
            ]
        if method == "grow_region":
            dock.apply_method_call(MethodCall(method, {"tolerance": 400.0}))
        report_time(f"A new seed, `{method}`, 256³", measure_results(dock, actions), target)
        if method == "grow_region":
            control = dock.step_editor.settings_form.controls["tolerance"]
            moves = [
                lambda coordinate=coordinate, control=control: setattr(control, "value", coordinate)
                for coordinate in range(300, 900, 100)
            ]
            report_time("A new tolerance, 256³", measure_results(dock, moves), 100)


def measure_first_clicks(viewer):
    """Each click replaces the one before, in images whose size must not matter."""
    for title, image, spots in (
        (
            "4096²",
            make_cells((4096, 4096)),
            lambda image: np.argwhere(image[2000:2200] > 2800)[::900][:6] + np.array([2000, 0]),
        ),
        (
            "300 x 512 x 512",
            np.tile(make_cells((100, 512, 512)), (3, 1, 1)),
            lambda image: np.argwhere(image[150:151] > 2800)[::300][:6] + np.array([150, 0, 0]),
        ),
    ):
        dock = open_dock_on_image(viewer, "Region growing", image)
        seeds = dock.inputs_form.combo_boxes["points"].layer
        actions = [partial(setattr, seeds, "data", [coordinate]) for coordinate in spots(image)]
        report_time(f"A click, `grow_region`, {title}", measure_results(dock, actions), 100)


def make_cube_grid(shape, side):
    """Return labeled cubes on a regular grid, and their centers."""
    counts = [length // side for length in shape]
    numbers = np.arange(np.prod(counts), dtype=np.uint16).reshape(counts) + 1
    labels = np.kron(numbers, np.pad(np.ones([side - 8] * len(shape), np.uint16), 4))
    return labels, np.argwhere(numbers) * side + side // 2


def measure_edits(viewer):
    """Time each edit tool on many objects."""
    for title, shape, side in (("4096²", (4096, 4096), 40), ("256³", (256,) * 3, 32)):
        labels, middles = make_cube_grid(shape, side)
        noise = np.random.default_rng(0).integers(0, 40, labels.shape, np.uint8)
        dock = open_dock_on_image(viewer, "Edit", (labels > 0) * np.uint8(150) + noise)
        viewer.add_labels(labels)
        wait_until(lambda dock=dock: dock.labels_combo.layer is not None and not dock.is_busy)
        step, first = np.eye(len(shape), dtype=int)[-1], middles[:16:4]
        for kind, offsets in (
            ("delete", [0]),
            ("add", [0]),
            ("split", [-6, 6]),
            ("merge", [side, 2 * side]),
        ):
            times = []
            for middle in first:
                points = tuple(tuple((middle + offset * step).tolist()) for offset in offsets)
                times.append(measure_action(partial(dock.apply_edit, Edit(kind, points))))
                assert not dock.error_message, dock.error_message
                QApplication.processEvents()
                wait_until(lambda dock=dock: not dock.is_busy)
            report_time(f"{kind.capitalize()} an object, {title}", times[1:], 100)


def measure_ranges(viewer):
    """Time the preview while a bound of `select_objects` is dragged."""
    labels = make_cube_grid((4096, 4096), 40)[0]
    dock = open_dock_on_image(viewer, "Threshold", labels)
    viewer.add_labels(labels * (make_cells(labels.shape) > 700))
    dock.apply_method_call(MethodCall("select_objects", {}))
    wait_until(lambda: dock.displayed_result is not None and not dock.is_busy)
    canvas = dock.diagnostics_panel.plot.canvas
    positions = np.linspace(*(line.value() for line in canvas.level_lines), 12)[1:-1]
    times = [
        measure_action(partial(canvas.level_lines[0].setValue, coordinate))
        for coordinate in positions
    ]
    report_time("Drag a range, 4096², 10,000 objects", times, 33)


def measure_strokes(viewer):
    """Time further strokes of a graph cut."""
    dock = open_dock_on_image(viewer, "Graph cuts", make_photo(1024))
    layer = dock.inputs_form.combo_boxes["scribbles"].layer
    layer.paint((30, 900), 2)
    dabs = [
        lambda y=y: (layer.paint((y, 400), 1), dock.schedule_refresh())
        for y in range(300, 900, 100)
    ]
    report_time("A new graph-cut stroke, 1 Mpx", measure_results(dock, dabs), 300)


def measure_stalls(viewer):
    """Find the longest stall and the slowest cancel among the methods that need no seeds."""
    image, worst, cancels = make_cells((2048, 2048)), {}, {}
    for title in get_args(DockName):
        dock = open_dock_on_image(viewer, title, image)
        for name in [
            method.name for method in list_dock_methods(title) if not method.needs_annotations
        ]:
            dock.apply_method_call(MethodCall(name, {}))
            dock.run_step()
            worst[name] = wait_until(lambda dock=dock: not dock.is_busy)[1]
            dock.run_step()
            end = time.perf_counter() + 0.1
            wait_until(lambda end=end: time.perf_counter() > end)
            cancels[name] = measure_action(
                dock.cancel_jobs, lambda dock=dock: not dock._preview_queue._tasks
            )
    for what, times, target in (("Longest stall", worst, 100), ("Slowest cancel", cancels, 1000)):
        report_time(f"{what} (`{max(times, key=times.get)}`)", max(times.values()), target)


def measure_commands(_):
    """From starting the process to the written labels, table and report."""
    with tempfile.TemporaryDirectory() as directory:
        for title, shape in (("256²", (256, 256)), ("4096²", (4096, 4096)), ("256³", (256,) * 3)):
            source = Path(directory, f"{title}.tif")
            tifffile.imwrite(source, make_cells(shape))
            for name in ("auto_threshold", "gaussian_mixture", "nuclei"):
                command = [
                    Path(sys.executable).with_name("classicseg"),
                    name,
                    source,
                    "--overwrite",
                ]
                run = partial(
                    subprocess.run,
                    [*command, "-o", Path(directory, "out")],
                    capture_output=True,
                    check=True,
                )
                report_time(
                    f"`classicseg {name}`, {title}", [measure_action(run) for _ in range(2)][1:]
                )


def measure_starts(_):
    """Time the import, `--help`, and the first result without compiled kernels."""

    def run(*arguments, **environment):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    report_time(
        "`import napari_classicseg`",
        measure_action(lambda: run("-c", "import napari_classicseg")),
        300,
    )
    helping = "from napari_classicseg.cli.main import main; main(['--help'])"
    report_time("`classicseg --help`", measure_action(lambda: run("-c", helping)), 700)
    with tempfile.TemporaryDirectory() as empty:
        opening, first = map(float, run(__file__, "--first", NUMBA_CACHE_DIR=empty).split())
    report_time("Opening the Workbench", opening, 1500)
    report_time("The first nuclei, with nothing compiled", first, 10_000)


def main(requested):
    viewer = napari.Viewer()
    viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
    if requested == ["--first"]:
        docks = []
        viewer.open_sample(PLUGIN_NAME, "cells")
        print(measure_action(lambda: docks.append(open_dock(viewer, "Workbench"))))
        print(
            measure_action(
                lambda: docks[0].start_workflow("Nuclei"), lambda: docks[0].displayed_result
            )
        )
    else:
        print("| What | Time | Target |\n|---|--:|--:|")
        for part in (
            measure_drag,
            measure_ranges,
            measure_first_clicks,
            measure_clicks,
            measure_edits,
            measure_strokes,
            measure_stalls,
            measure_commands,
            measure_starts,
        ):
            if part.__name__.removeprefix("measure_") in requested or not requested:
                part(viewer)
    viewer.layers.clear()
    viewer.window.remove_dock_widget("all")
    viewer.close()


if __name__ == "__main__":
    main(sys.argv[1:])
