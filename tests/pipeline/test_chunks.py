"""Dask and Zarr arrays stay lazy, and give the labels of the array in memory."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import ndimage

import napari_classicseg as cs
from napari_classicseg.pipeline import frames

ADAPTIVE_METHODS = ["contrast", "grid", "mean", "niblack", "sauvola", "phansalkar", "bernsen"]
STEPS = [
    [("auto_threshold", {"classes": 3})],
    [("auto_threshold", {"method": "li", "blur": 1.5, "background": 6})],
    [("hysteresis_threshold", {"low": 500, "high": 750, "connectivity": 2})],
    *([("adaptive_threshold", {"method": method, "window": 11})] for method in ADAPTIVE_METHODS),
    [("canny", {})],
    [("kmeans", {})],
    [("gaussian_mixture", {})],
    [
        ("ptile_threshold", {"fraction": 0.3}),
        ("split_objects", {"touching": False, "connectivity": 2}),
    ],
]


def make_blob_image(shape):
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5)
    return (500 + 120 * image / image.std()).astype(np.float32)


@pytest.mark.parametrize(
    "steps", STEPS, ids=lambda steps: f"{steps[-1][0]}-{steps[-1][1].get('method', '')}"
)
@pytest.mark.parametrize(("shape", "chunks"), [((70, 90), (33, 40)), ((24, 30, 36), (11, 16, 36))])
def test_lazy_labels_equal_in_memory_labels(steps, shape, chunks):
    image = make_blob_image(shape)
    recipe = cs.Recipe(steps)
    image[3, 4] = np.nan
    for mask in (None, make_blob_image(shape)[::-1] > 380):
        lazy_labels = recipe.run(da.from_array(image, chunks), mask=mask).labels
        assert isinstance(lazy_labels, da.Array)
        assert (lazy_labels.compute() == recipe.run(image, mask=mask).labels).all()


def test_components_connect_across_single_plane_zarr_chunks():
    mask = make_blob_image((9, 20, 20)) > 560
    zarr_array = zarr.create_array({}, data=mask.astype(np.uint8), chunks=(1, 20, 8))
    lazy_labels = cs.split_objects(None, labels=zarr_array, touching=False).labels
    assert (lazy_labels.compute() == ndimage.label(mask)[0]).all()


def test_lazy_color_clustering_equals_in_memory_clustering():
    image = make_blob_image((60, 70, 3))
    lazy_labels = cs.kmeans(da.from_array(image, (25, 30, 1)), channel_axis=-1).labels
    assert (lazy_labels.compute() == cs.kmeans(image, channel_axis=-1).labels).all()


def test_a_long_series_is_segmented_frame_by_frame_on_demand(monkeypatch):
    monkeypatch.setattr(frames, "MAX_IN_MEMORY_PIXELS", 40 * 40)
    movie = make_blob_image((6, 40, 40))
    recipe = cs.Recipe([("nuclei", {})])
    lazy_labels = recipe.run(da.from_array(movie, (1, 40, 40)), time_axis=0).labels
    assert isinstance(lazy_labels, da.Array)
    assert (lazy_labels.compute() == recipe.run(movie, time_axis=0).labels).all()
