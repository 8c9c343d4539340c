"""Start napari from the command line, and open the plugin's docks programmatically."""

from collections.abc import Sequence
from pathlib import Path

import napari
from npe2 import PluginManager
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from .layers import samples
from .layers.reader import add_layers, read_layers

PLUGIN_NAME = "napari-classicseg"
MENU_SUFFIX = " (ClassicSeg)"  #: napari appends this to the name of each of the plugin's docks.


def open_dock(viewer: napari.Viewer, title: str) -> QWidget:
    """Raise and return the dock whose `display_name` is `title`, creating it if necessary."""
    # With the name that napari's menus use, they find this dock and create no second one.
    dock_name = title + MENU_SUFFIX
    dock = viewer.window.dock_widgets.get(dock_name)
    if dock is None:
        dock = _create_dock(viewer, title)
        viewer.window.add_dock_widget(dock, name=dock_name, area="right", tabify=True)
    dock.parent().show()
    dock.parent().raise_()
    return dock


def _create_dock(viewer: napari.Viewer, title: str) -> QWidget:
    manifest = PluginManager.instance().get_manifest(PLUGIN_NAME)
    widgets = manifest.contributions.widgets or ()
    contribution = next(widget for widget in widgets if widget.display_name == title)
    dock_class = contribution.get_callable()
    return dock_class(viewer)


def show_demo(viewer: napari.Viewer) -> QWidget:
    """Load the brain sample, and return the dock that has started to segment it."""
    add_layers(viewer, samples.load_brain())
    dock = open_dock(viewer, "Brain tissues")
    dock.schedule_forced_run()
    return dock


def launch_viewer(files: Sequence[Path], demo: bool = False) -> None:
    """Open `files` in napari with the Workbench or the demo, and block until the window closes."""
    layers = read_layers(files)  # An unreadable file is reported before a window opens.
    viewer = napari.Viewer()
    add_layers(viewer, layers)
    if demo:
        show_demo(viewer)
    else:
        open_dock(viewer, "Workbench")
    QTimer.singleShot(0, viewer.reset_view)  # The dock has reduced the size of the canvas.
    napari.run()
