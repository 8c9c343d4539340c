"""The orientation and the proportions of thumbnails."""

import itertools

import numpy as np
import pytest

from napari_classicseg.core.scan import Scan
from napari_classicseg.pipeline.thumbnails import extract_planes, render_thumbnail


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1), (1, -1, 1)])
def test_anatomical_orientation_is_independent_of_voxel_order(order, signs):
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, order] * signs
    world_coordinates = np.tensordot(affine[:3, :3], np.indices((4, 5, 6)), 1)
    scan = Scan(world_coordinates, "cxyz", affine, "mm", anatomical=True)
    directions = [
        [(plane.pixels[neighbor] - plane.pixels[0, 0]).tolist() for neighbor in ((1, 0), (0, 1))]
        for plane in extract_planes(scan, np.zeros(scan.shape, int))
    ]
    left, posterior, inferior = (-np.eye(3)).tolist()
    assert directions == [[posterior, left], [inferior, left], [inferior, posterior]]


def test_volume_planes_intersect_the_object_at_physical_proportions():
    labels = np.zeros((10, 40, 80), np.uint8)
    labels[1, 3, 70] = 1
    scan = Scan(labels, "zyx", np.diag([2, 1, 1, 1]))
    assert [plane.labels.sum() for plane in extract_planes(scan, labels)] == [1, 1, 1]
    assert render_thumbnail(scan, labels, max_size=80).shape == (40, 80 + 4 + 80 + 4 + 40, 3)


@pytest.mark.parametrize(("shape", "axes"), [((9,), "x"), ((1, 9), "yx"), ((2, 1, 6, 9), "tzyx")])
def test_image_without_depth_has_one_plane(shape, axes):
    assert (
        render_thumbnail(Scan(np.zeros(shape), axes), np.zeros(shape, int), max_size=90).shape[1]
        == 90
    )
