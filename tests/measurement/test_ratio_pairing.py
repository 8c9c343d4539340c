"""Which rows a ratio pairs if one of its steps is a mask or has classes."""

import numpy as np

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan
from napari_classicseg.pipeline.tables.relations import build_step_tables
from napari_classicseg.pipeline.tables.summaries import compute_image_totals

TISSUES = np.array([[1, 2, 2, 2, 3, 3, 3, 3, 0, 0, 0, 0]])
TISSUE_NAMES = {1: "CSF", 2: "GM", 3: "WM"}
BRAIN = np.array([[1] * 10 + [0] * 2])


def compute_tables(numerator, denominator, axes="yx", **other_steps):
    results = {"a": numerator, "b": denominator, **other_steps}
    return build_step_tables(results, Scan(numerator.labels, axes), {"r": ["a/area", "b/area"]})


def test_every_class_has_its_ratio_to_a_mask():
    tissues = cs.Segmentation(TISSUES, "classes", names=TISSUE_NAMES)
    tables = compute_tables(tissues, cs.Segmentation(BRAIN, "mask"))
    assert tables["a"]["r"].tolist() == [0.1, 0.3, 0.4]
    assert np.isnan(tables["b"]["r"]).all()
    totals = compute_image_totals(tables["a"])
    assert [totals[f"{name} r"][0] for name in TISSUE_NAMES.values()] == [0.1, 0.3, 0.4]


def test_classes_pair_with_the_mask_of_their_own_frame():
    tissues = cs.Segmentation(np.stack([TISSUES] * 3), "classes")
    masks = cs.Segmentation(np.stack([BRAIN, 0 * BRAIN, np.ones_like(BRAIN)]), "mask")
    expected = np.array([1, 3, 4]) / np.array([[10], [np.nan], [12]])
    np.testing.assert_equal(compute_tables(tissues, masks, "tyx")["a"]["r"], expected.ravel())


def test_every_object_has_its_ratio_to_a_background_mask():
    background = cs.Segmentation(np.uint8(TISSUES == 0), "mask")
    tables = compute_tables(cs.Segmentation(TISSUES), background)
    assert tables["a"]["r"].tolist() == [0.25, 0.75, 1]
    assert np.isnan(tables["b"]["r"]).all()


def test_distant_masks_have_one_ratio_per_frame():
    numerator, denominator, objects = np.zeros((3, 2, 1, 12), np.uint8)
    numerator[0, 0, :1] = 1
    denominator[:, 0, -2:] = 1
    objects[:, 0, 4:6] = [1, 2]
    tables = compute_tables(
        cs.Segmentation(numerator, "mask"),
        cs.Segmentation(denominator, "mask"),
        "tyx",
        objects=objects,
    )
    np.testing.assert_equal(compute_image_totals(tables["a"])["r"], [0.5, np.nan])
    assert "r" not in tables["objects"]


def test_an_object_does_not_pair_with_a_class_by_its_label():
    objects = cs.Segmentation(np.array([[1, 1, 0, 0]]))
    classes = cs.Segmentation(np.array([[0, 0, 1, 1]]), "classes")
    np.testing.assert_equal(compute_tables(objects, classes)["a"]["r"], [np.nan])
