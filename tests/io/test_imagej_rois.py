"""Curves and stack positions of ImageJ ROIs. The pixel counts are those of ImageJ 1.53t."""

import numpy as np
import pytest
import roifile

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan

BOUNDS = {"left": 2, "top": 2, "right": 5, "bottom": 5}


@pytest.fixture
def read_roi(tmp_path):
    def rasterize(roi, shape, axes):
        roi.tofile(tmp_path / "a.roi")
        return cs.read_onto(tmp_path / "a.roi", Scan(np.zeros(shape, np.uint8), axes)).data

    return rasterize


def create_spline(points, roi_type):
    roi = roifile.ImagejRoi.frompoints(np.array(points, np.float32))
    roi.roitype = roi_type
    roi.options |= roifile.ROI_OPTIONS.SPLINE_FIT
    return roi


@pytest.mark.parametrize(
    ("points", "pixel_count"),
    [
        ([[50, 20], [80, 42], [65, 76], [35, 76], [20, 42]], 2870),
        ([[244, 200], [180, 233], [182, 170]], 4183),
        ([[3, 3], [16, 4], [12, 13], [5, 9]], 119),
    ],
)
def test_spline_polygon_has_imagej_area(read_roi, points, pixel_count):
    labels = read_roi(create_spline(points, roifile.ROI_TYPE.POLYGON), (300, 300), "yx")
    assert np.count_nonzero(labels) == pixel_count


def test_spline_line_is_curved(read_roi):
    roi = create_spline([[0, 0], [40, 32], [80, 0]], roifile.ROI_TYPE.POLYLINE)
    # Midway between the knots, the natural spline has 11/16 of the peak's height, and not half.
    assert np.flatnonzero(read_roi(roi, (40, 90), "yx")[:, 20]).tolist() == [22]


@pytest.mark.parametrize(
    ("path", "pixel_count"),
    [
        ([0, 10, 10, 1, 40, 10, 3, 50, 10, 50, 40, 40, 40, 1, 10, 40, 4], 1078),
        # A quadratic curve, and a triangular hole.
        ([0, 10, 10, 2, 140, 10, 130, 140, 1, 10, 140, 4, 0, 30, 30, 1, 50, 30, 1, 50, 60], 13139),
    ],
)
def test_curved_composite_has_imagej_area(read_roi, path, pixel_count):
    roi = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, **BOUNDS)
    roi.multi_coordinates = np.array(path, np.float32)
    roi.shape_roi_size = len(path)
    # ImageJ flattens curves more coarsely, which can change a pixel on the boundary.
    assert np.count_nonzero(read_roi(roi, (150, 150), "yx")) == pytest.approx(pixel_count, abs=1)


@pytest.mark.parametrize(
    ("shape", "axes", "positions", "expected"),
    [
        ((8, 20, 20), "zyx", [1, 4, 8], [[0, 3, 3], [3, 8, 8], [7, 15, 15]]),
        ((4, 2, 20, 20), "tcyx", [1, 4, 8], [[0, 3, 3], [1, 8, 8], [3, 15, 15]]),
        ((2, 20, 20), "zyx", [0, 1, 2], [[0, 3, 3], [0, 8, 8], [1, 3, 3], [1, 15, 15]]),
    ],
)
def test_each_point_is_on_its_own_plane(read_roi, shape, axes, positions, expected):
    roi = roifile.ImagejRoi.frompoints(np.array([[3, 3], [8, 8], [15, 15]]))
    roi.roitype = roifile.ROI_TYPE.POINT
    roi.position = -2
    roi.counters = np.zeros(3, np.uint8)
    roi.counter_positions = np.array(positions, np.uint32)
    labels = read_roi(roi, shape, axes)
    assert np.argwhere(labels).tolist() == expected
    assert labels.max() == 1


@pytest.mark.parametrize("axes", ["zcyx", "tcyx"])
@pytest.mark.parametrize(
    "position",
    [
        {"position": 3},
        {"z_position": 3, "t_position": 1},
        {"z_position": 1, "t_position": 3},
        {"name": "0003-0004-0004"},
    ],
)
def test_position_applies_to_the_only_stack_axis(read_roi, axes, position):
    roi = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, **BOUNDS, **position)
    assert np.flatnonzero(read_roi(roi, (4, 2, 9, 9), axes).any(axis=(1, 2))).tolist() == [2]


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((2, 5, 5), "tyx", [(1, 0, 0), (2, 0, 0)]),
        ((2, 5, 5), "zyx", [(1, 0, 0), (2, 0, 0)]),
        ((2, 2, 5, 5), "tzyx", [(0, 1, 1), (0, 2, 1), (0, 1, 2), (0, 2, 2)]),
    ],
)
def test_export_uses_hyperstack_positions_only_with_two_stack_axes(tmp_path, shape, axes, expected):
    labels = np.ones(shape, np.uint8)
    cs.write_labels(tmp_path / "RoiSet.zip", labels, Scan(labels, axes))
    rois = roifile.roiread(tmp_path / "RoiSet.zip")
    assert [(roi.position, roi.z_position, roi.t_position) for roi in rois] == expected
