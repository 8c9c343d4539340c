"""Canny's edges, scored against the outlines of the generated cells."""

import cv2
import numpy as np
import SimpleITK as sitk
from inputs import PLANE, VOLUME, make_cell_mask, make_cells
from quality import compare_scores, compute_outline_f1

import napari_classicseg as cs
from cases import register_case


@register_case("Canny, 16 Mpx", 2)
def prepare_canny():
    """Compare with OpenCV's Gaussian blur followed by its Canny."""
    image = make_cells(PLANE, np.uint8)

    def run_opencv():
        return cv2.Canny(cv2.GaussianBlur(image, (0, 0), 2), 30, 60, L2gradient=True)

    return (
        lambda: cs.canny(image, sigma=2, low=30, high=60),
        {"OpenCV": run_opencv},
        compare_scores("Outline F1", compute_outline_f1, make_cell_mask(PLANE)),
    )


@register_case("Canny, 9 M voxels", 4)
def prepare_canny_3d():
    """Compare with SimpleITK on a volume."""
    image = make_cells(VOLUME, np.float32)

    def run_simpleitk():
        edges = sitk.CannyEdgeDetection(sitk.GetImageFromArray(image), 0.015, 0.03, [4] * 3)
        return sitk.GetArrayFromImage(edges)

    return (
        lambda: cs.canny(image, sigma=2, low=0.12, high=0.24),
        {"SimpleITK": run_simpleitk},
        compare_scores("Outline F1", compute_outline_f1, make_cell_mask(VOLUME)),
    )
