"""Global and local thresholds, on generated cells."""

import cv2
import doxapy
import numpy as np
from inputs import PLANE, VOLUME, make_cell_mask, make_cells
from quality import compare_scores, compute_dice, compute_explained_variance
from skimage import filters

import napari_classicseg as cs
from cases import register_case


@register_case("Otsu, 16 Mpx", 2)
def prepare_otsu():
    """Compare with OpenCV and scikit-image on a 16-bit image."""
    image = make_cells(PLANE)
    peers = {
        "OpenCV": lambda: cv2.threshold(image, 0, 1, cv2.THRESH_OTSU)[1],
        "scikit-image": lambda: image > filters.threshold_otsu(image),
    }
    return (
        lambda: cs.auto_threshold(image),
        peers,
        compare_scores("Dice", compute_dice, make_cell_mask(PLANE)),
    )


@register_case("Otsu, 4 classes, 9 M voxels", 4)
def prepare_multi_otsu():
    """Compare with scikit-image's `threshold_multiotsu` on a volume."""
    image = make_cells(VOLUME, np.float32)
    return (
        lambda: cs.auto_threshold(image, classes=4),
        {"scikit-image": lambda: np.digitize(image, filters.threshold_multiotsu(image, 4))},
        compare_scores("Variance explained", compute_explained_variance, image, digits=4),
    )


@register_case("Sauvola, 16 Mpx", 3)
def prepare_sauvola():
    """Compare with Doxa on dark objects."""
    page, ink = 255 - make_cells(PLANE, np.uint8), make_cell_mask(PLANE)

    def run_doxa():
        binarizer = doxapy.Binarization(doxapy.Binarization.Algorithms.SAUVOLA)
        binarizer.initialize(page)
        binarizer.to_binary(paper := np.empty_like(page), {"window": 51, "k": 0.2})
        return paper

    return (
        lambda: cs.adaptive_threshold(page, method="sauvola", window=51, objects="dark"),
        {"Doxa": run_doxa},
        lambda result, paper: compare_scores("Dice", compute_dice, ink)(result, paper == 0),
    )
