"""Pixels that were never acquired are outside the mask."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.microscopy_files import Subblock, write_czi
from helpers.phantoms import DISC, DISC_MASK

import napari_classicseg as cs
from napari_classicseg.cli.main import main
from napari_classicseg.core.scan import Scan
from napari_classicseg.core.validation import as_image, create_frame_image

#: Bright enough that a threshold would separate the gap from both tiles.
TILE = DISC.astype(np.uint16) + 1000
GAP = np.zeros_like(DISC_MASK)
ACQUIRED = np.block([[~GAP, GAP], [GAP, ~GAP]])
EXPECTED = np.block([[DISC_MASK, GAP], [GAP, DISC_MASK]])


@pytest.fixture
def mosaic_path(tmp_path):
    height, width = TILE.shape
    tiles = [
        Subblock(TILE, {"Y": tile_index * height, "X": tile_index * width, "M": tile_index})
        for tile_index in range(2)
    ]
    return write_czi(tmp_path / "mosaic.czi", tiles)


@pytest.mark.usefixtures("in_memory_and_lazy")
def test_method_and_recipe_ignore_the_gap(mosaic_path):
    scan = cs.read(mosaic_path)
    recipe = cs.Recipe([("auto_threshold", {"exclude": "nothing"})])
    for result in (cs.auto_threshold(scan, exclude="nothing"), recipe.run(scan)):
        np.testing.assert_array_equal(np.asarray(result.labels) > 0, EXPECTED)
        assert any("6,144 pixels were never acquired" in notice for notice in result.notices)


def test_batch_ignores_the_gap(mosaic_path, tmp_path):
    arguments = ["auto_threshold", str(mosaic_path), "--exclude", "nothing"]
    assert main([*arguments, "-o", str(tmp_path / "out")]) == 0
    labels = cs.read(tmp_path / "out" / "mosaic_labels.ome.tif")
    np.testing.assert_array_equal(labels.data > 0, EXPECTED)


def test_user_mask_is_intersected_with_the_acquired_area(mosaic_path):
    scan = cs.read(mosaic_path)
    mask = np.zeros(scan.shape, bool)
    mask[:10] = True
    np.testing.assert_array_equal(create_frame_image(scan, 0, mask).valid[0], mask & ACQUIRED)
    with pytest.raises(cs.InputError, match="never acquired"):
        create_frame_image(scan, 0, ~ACQUIRED)


def test_acquired_mask_follows_frames_axes_and_levels():
    data = np.ones((2, *ACQUIRED.shape), np.uint8)
    acquired = np.stack([ACQUIRED, np.zeros_like(ACQUIRED)])
    scan = Scan(data, "tyx", levels=[data[:, ::2, ::2]], acquired=acquired)
    np.testing.assert_array_equal(create_frame_image(scan, 0, None).valid[0], ACQUIRED)
    # A skipped frame does not stop the series.
    assert create_frame_image(scan, 1, None).valid is None
    np.testing.assert_array_equal(scan.corrected("cyx").acquired, ACQUIRED)
    np.testing.assert_array_equal(scan.select_level(1).acquired, acquired[:, 1::2, 1::2])
    assert replace(scan, data=data[:, :5]).acquired is None


def test_rgb_without_channel_axis_means_the_last_axis():
    image = as_image(np.dstack([DISC] * 3), rgb=True)
    assert (image.shape, image.channel_count, image.rgb) == (DISC.shape, 3, True)
