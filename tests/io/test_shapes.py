"""Outlines for ImageJ and QuPath, and surfaces."""

import json

import numpy as np
import pytest
import roifile
import shapely.geometry
import trimesh
from helpers.file_factories import make_anatomical_scan, make_ball, make_grid_affine
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.draw import ellipse

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan, create_scale_affine

RING = np.zeros((20, 30), np.uint16)
RING[2:12, 3:15] = 7
RING[5:8, 6:10] = 0
RING[15:18, 20:29] = 300
PLANE = Scan(RING, "yx", create_scale_affine((0.5, 0.5)), "µm")


@pytest.mark.parametrize("name", ["RoiSet.zip", "a.geojson"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    arrays(np.uint8, array_shapes(min_dims=4, max_dims=4, max_side=5), elements=st.integers(0, 3)),
    st.sampled_from(["yx", "tyx", "zyx", "xyz", "tzyx", "xyzt"]),
)
def test_labels_round_trip_through_outlines(tmp_path_factory, name, labels, axes):
    labels = labels[(0,) * (4 - len(axes))]
    path = tmp_path_factory.mktemp("outlines") / name
    names = {1: "a/b ä", 2: "12 cells"}
    cs.write_labels(path, labels, Scan(labels, axes), names=names)
    scan = cs.read_onto(path, Scan(labels, axes))
    assert np.array_equal(scan.data, labels)
    assert scan.names == {label: text for label, text in names.items() if label in labels}


def test_outlines_are_what_imagej_and_qupath_expect(tmp_path):
    cs.write_labels(tmp_path / "a.zip", RING, PLANE, names={7: "ring"})
    ring, bar = roifile.roiread(tmp_path / "a.zip")
    assert (ring.name, ring.composite, len(ring.coordinates(multi=True))) == ("7 ring", True, 2)
    assert sorted(bar.coordinates().tolist()) == [[20, 15], [20, 18], [29, 15], [29, 18]]
    cs.write_labels(tmp_path / "a.geojson", RING, PLANE, names={7: "ring"})
    feature = json.loads((tmp_path / "a.geojson").read_text())["features"][0]
    shape = shapely.geometry.shape(feature["geometry"])
    assert (shape.area, len(shape.interiors), shape.bounds) == (
        108,
        1,
        (3, 2, 15, 12),
    )
    assert feature["properties"]["classification"] == {"name": "ring"}


def test_imagej_oval_rectangle_and_line_are_rasterized(tmp_path):
    kinds = roifile.ROI_TYPE
    box = {"left": 2, "top": 3, "right": 17, "bottom": 12}
    oval, rectangle, line = (np.zeros(RING.shape, bool) for _ in range(3))
    oval[ellipse(7, 9, 4.5, 7.5)] = rectangle[3:12, 2:17] = line[4, 5:21] = True
    for roi, expected in (
        (roifile.ImagejRoi(roitype=kinds.OVAL, **box), oval),
        (roifile.ImagejRoi(roitype=kinds.RECT, **box), rectangle),
        (roifile.ImagejRoi(roitype=kinds.LINE, x1=5, y1=4, x2=20, y2=4), line),
    ):
        roi.tofile(tmp_path / "a.roi")
        assert np.array_equal(cs.read_onto(tmp_path / "a.roi", PLANE).data, expected)
    roifile.ImagejRoi(roitype=kinds.RECT, position=2, **box).tofile(tmp_path / "a.roi")
    for axes in ("zyx", "tyx"):
        labels = cs.read_onto(tmp_path / "a.roi", Scan(np.array([RING] * 3), axes)).data
        assert labels.any(axis=(1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize("seed", range(10))
def test_polygon_covers_the_pixels_whose_centers_it_contains(tmp_path, seed):
    corners = np.random.default_rng(seed).uniform(-10, 40, (9, 2))
    shape = shapely.make_valid(shapely.Polygon(corners))
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shape))
    y, x = np.indices(RING.shape) + 0.5
    inside = shapely.contains_xy(shape, x, y)
    assert np.array_equal(cs.read_onto(tmp_path / "a.geojson", PLANE).data, inside)


def test_qupath_classes_group_scribbles_but_not_objects(tmp_path):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.box(left, 0, left + width, 9)),
            "properties": {"classification": {"name": name}},
        }
        for left, width, name in ((1, 2, "Tumor"), (0, 9, "Stroma"), (20, 5, "Tumor"))
    ]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(features), encoding="utf-8-sig")
    assert cs.read_onto(path, PLANE).data[0, [1, 5, 20]].tolist() == [1, 2, 3]
    scribbles = cs.read_onto(path, PLANE, "scribbles")
    assert scribbles.data[0, [1, 5, 20]].tolist() == [2, 1, 2]
    assert scribbles.names == {1: "Stroma", 2: "Tumor"}
    path.write_text(json.dumps(shapely.geometry.mapping(shapely.box(90, 90, 99, 99))))
    with pytest.raises(cs.InputError, match="outside"):
        cs.read_onto(path, PLANE)


@pytest.mark.parametrize("suffix", [".stl", ".obj", ".ply"])
@pytest.mark.parametrize("flip", [1, -1])
def test_surface_of_ball_has_its_center_and_volume(tmp_path, suffix, flip):
    shape = (30, 34, 24)
    path = tmp_path / f"a{suffix}"
    affine = make_grid_affine(shape, (0.5 * flip, 0.5, 0.7), (15, 20, 0), (9, 14, -6))
    ball = make_ball(shape, affine) * 5
    microscope = Scan(ball.T, "zyx", affine[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])], "µm")
    for scan in (make_anatomical_scan(ball, affine), microscope):
        cs.write_labels(path, scan.data, scan, names={5: "ball"}, overwrite=True)
        mesh = trimesh.load_mesh(path)
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.02)
        assert mesh.center_mass == pytest.approx((9, 14, -6), abs=0.05)
        assert (b"SPACE=RAS" in path.read_bytes()[:200]) == scan.anatomical
    assert suffix != ".obj" or "o 5_ball" in path.read_text()
    cs.write_labels(path, ball * 0, make_anatomical_scan(ball, affine), overwrite=True)
    assert path.stat().st_size < 400
    with pytest.raises(cs.InputError, match="needs a volume"):
        cs.write_labels(path, RING, PLANE, overwrite=True)
