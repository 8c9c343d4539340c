"""The Measure dock reports RAS positions for a scan whose array axes are z, y, x."""

import numpy as np
from helpers.file_factories import write_dicom

from napari_classicseg.gui.layers.reader import add_layers, read_layers


def test_measure_dock_reports_ras_for_dicom(driver, tmp_path):
    pixels = np.zeros((9, 12, 16), np.uint16)
    pixels[2:5, 3:8, 6:11] = 2000
    for index, plane in enumerate(pixels):
        write_dicom(tmp_path / f"{index}.dcm", plane, (38, -12.5, 54 + 2 * index))
    add_layers(driver.viewer, read_layers(tmp_path))
    driver.export_result_layer(driver.open_dock("Threshold"))
    table = driver.open_dock("Measure").table_view.data_frame
    np.testing.assert_allclose(table[["x (mm)", "y (mm)", "z (mm)"]], [(-40, 10, 60)])
