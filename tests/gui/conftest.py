import gc

import napari
import pytest
from helpers.gui_driver import GuiDriver


@pytest.fixture(scope="session")
def window(qapp):
    """A single viewer for all tests, because opening one takes about a second."""
    viewer = napari.Viewer()
    viewer.window.set_geometry(0, 0, 1366, 768)
    yield viewer
    viewer.close()


@pytest.fixture
def driver(window, qtbot):
    """A `GuiDriver` on the shared viewer, which is reset after the test."""
    # napari collects garbage for each removed layer, which is slow after many compilations.
    gc.freeze()
    driver = GuiDriver(window)
    yield driver
    driver.reset_viewer()
