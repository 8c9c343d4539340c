"""Every method through Python, the Workbench and the command line. Arguments choose methods.

The Workbench's time ends when the labels, the plot and the summary are shown. A command's time is
that of its whole process, which also writes the labels, the table and the report.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import napari
import numpy as np
import tifffile
from inputs import measure_seconds
from latency import measure_action, open_dock_on_image
from sweep import get_required_settings, make_example

from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.core.settings import Role
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD, find_method
from napari_classicseg.workspace.state import WorkspaceState

SIZES = {"256²": (256, 256), "4 Mpx": (2048, 2048)}


def measure_dock(dock, method, settings):
    """Return the seconds from reloading the image until the Workbench is idle."""
    dock.workspace.replace_state(WorkspaceState())
    dock.add_step(method.name)
    annotations = {key for key in settings if key == "mask" or is_annotation(method.settings[key])}
    dock.apply_method_call(
        MethodCall(method.name, {key: settings[key] for key in settings.keys() - annotations})
    )
    for key in annotations:
        value = settings[key]
        dock.workspace.set_annotation(
            key, value if isinstance(value, np.ndarray) else np.array(value).tolist()
        )
    dock.schedule_forced_run()
    measure_action(lambda: None, lambda: not dock.is_busy)
    assert dock.displayed_result, dock.error_message or dock.summary_label.text()

    def reload_and_run():
        dock.source_form.invalidate_grid()
        dock.schedule_forced_run()

    return measure_action(reload_and_run, lambda: not dock.is_busy)


def is_annotation(setting):
    return setting.role in (Role.ARRAY, Role.COORDINATES)


def format_options(key, value, directory):
    """Return the command-line options for one setting. An array is written into `directory`."""
    if isinstance(value, np.ndarray):
        tifffile.imwrite(directory / f"{key}.tif", value.astype(np.uint16))
        return [f"--{key}", directory / f"{key}.tif"]
    if key == "points":
        return [f"--point={y},{x}" for y, x in value]
    if key == "ranges":
        return [f"--range={name}={low}:" for name, (low, _) in value.items()]
    return [f"--{key}={','.join(map(str, np.ravel(value)))}"]


def measure_command(method, image, settings):
    """Return the seconds that the whole `classicseg` process takes on `image`."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        tifffile.imwrite(directory / "a.tif", image)
        command = [Path(sys.executable).with_name("classicseg"), method.name, directory / "a.tif"]
        command += [word for pair in settings.items() for word in format_options(*pair, directory)]
        command += ["--overwrite", "-o", directory / "out"]
        return measure_action(partial(subprocess.run, command, capture_output=True, check=True))


def main(names):
    viewer = napari.Viewer()
    viewer.window._qt_viewer.canvas.native.setUpdatesEnabled(False)
    methods = [
        method for method in map(find_method, names or FAMILY_BY_METHOD) if not method.over_frames
    ]
    rows = {method.name: [] for method in methods}
    for shape in SIZES.values():
        given = make_example(shape, np.uint16, 1)
        dock = open_dock_on_image(viewer, "Workbench", given.image)
        for method in methods:
            settings = get_required_settings(method, *given)
            rows[method.name] += [
                measure_seconds(partial(method, given.image, **settings), 0.1)[0],
                measure_dock(dock, method, settings),
                measure_command(method, given.image, settings),
            ]
        dock.workspace.saved_state = dock.workspace.state
    titles = [f"{face}, {size}" for size in SIZES for face in ("Python", "Dock", "Command")]
    print(f"| Method (ms) | {' | '.join(titles)} |\n|---{'|--:' * len(titles)}|")
    for name, times in rows.items():
        print(f"| {name} | {' | '.join(f'{1000 * time:,.0f}' for time in times)} |")
    viewer.layers.clear()
    viewer.window.remove_dock_widget("all")
    viewer.close()


if __name__ == "__main__":
    main(sys.argv[1:])
