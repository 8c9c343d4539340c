"""The columns x, y and z are RAS coordinates in every anatomical format."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import trimesh
from helpers.file_factories import write_dicom

import napari_classicseg as cs
from napari_classicseg.cli.main import main

CENTER = (-40, 10, 60)
COLUMNS = ["x (mm)", "y (mm)", "z (mm)"]


@pytest.fixture(params=["dicom", "a.nii.gz", "a.nrrd", "a.mha", "a.mgz"])
def cube_path(request, tmp_path):
    """A cube at `CENTER`, on an LPS grid of 0.25 x 0.5 x 2 mm."""
    pixels = np.zeros((9, 12, 16), np.uint16)
    pixels[2:5, 3:8, 6:11] = 2000
    origin = np.array([40, -10, 60]) - np.multiply((8, 5, 3), (0.25, 0.5, 2))
    path = tmp_path / request.param
    if request.param == "dicom":
        for index, plane in enumerate(pixels):
            position = np.add(origin, (0, 0, 2 * index))
            write_dicom(path / f"{index}.dcm", plane, position, RescaleIntercept=0)
    elif request.param == "a.mgz":
        affine = nibabel.affines.from_matvec(np.diag([-0.25, -0.5, 2]), origin * (-1, -1, 1))
        nibabel.save(nibabel.MGHImage(pixels.T.astype(np.int16), affine), path)
    else:
        image = sitk.GetImageFromArray(pixels)
        image.SetSpacing((0.25, 0.5, 2))
        image.SetOrigin(origin.tolist())
        sitk.WriteImage(image, path)
    return path


def assert_cube_position(table):
    assert [column for column in table if column in COLUMNS] == COLUMNS
    np.testing.assert_allclose(table[COLUMNS], [CENTER], atol=1e-3)


def test_measure_reports_ras(cube_path):
    scan = cs.read(cube_path)
    assert_cube_position(cs.measure(scan.data > 0, scan))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".mgz", ".tif", ".ome.zarr"])
def test_saved_labels_report_ras(cube_path, tmp_path, suffix):
    scan = cs.read(cube_path)
    cs.write_labels(tmp_path / f"labels{suffix}", scan.data > 0, scan)
    labels = cs.read(tmp_path / f"labels{suffix}")
    assert_cube_position(cs.measure(labels.data, labels))


def test_batch_reports_ras(cube_path, tmp_path):
    cs.Recipe([("threshold", {"level": 1000})]).save(tmp_path / "recipe.json")
    arguments = ["run", tmp_path / "recipe.json", cube_path, "-o", tmp_path / "out"]
    assert main(list(map(str, arguments))) == 0
    assert_cube_position(pd.read_csv(tmp_path / "out/measurements.csv"))


def test_select_objects_uses_the_positions_of_the_table(cube_path):
    scan = cs.read(cube_path)
    for right, expected_count in ((-40, 1), (40, 0)):
        ranges = {"x": (right - 0.1, right + 0.1), "y": (9.9, 10.1), "z": (59.9, 60.1)}
        recipe = cs.Recipe([("threshold", {"level": 1000}), ("select_objects", {"ranges": ranges})])
        assert recipe.run(scan).labels.max() == expected_count


def test_surface_is_in_ras(cube_path, tmp_path):
    scan = cs.read(cube_path)
    cs.write_labels(tmp_path / "cube.stl", scan.data > 0, scan)
    bounds = trimesh.load(tmp_path / "cube.stl").bounds
    np.testing.assert_allclose(bounds.mean(0), CENTER, atol=1e-3)
