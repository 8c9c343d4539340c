"""Tissue maps of the MNI ICBM152 2009a template. Their license is in `samples/MNI_NOTICE.txt`."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.arrays import Window
from ...numerics.morphology.distance import compute_distance_transform

# The index of each tissue on the class axis of an array.
FLUID = 0
GRAY = 1
WHITE = 2

#: Gray matter, white matter and brain in percent, written by `scripts/atlas.py`.
ATLAS_PATH = Path(__file__).with_name("mni_icbm152_tissues.nii.gz")

# The grid of the atlas. Its axes point right, anterior and superior.
ATLAS_VOXEL_SIZE_MM = 2.0
ATLAS_SPACING_MM = (ATLAS_VOXEL_SIZE_MM,) * 3
ATLAS_ORIGIN_MM = (-88.0, -122.0, -84.0)
ATLAS_SHAPE = (88, 106, 92)


class Atlas(NamedTuple):
    """Maps of `ATLAS_SHAPE`. The three tissue fractions sum to 1 inside the brain."""

    fluid: np.ndarray
    gray: np.ndarray
    white: np.ndarray
    depth: np.ndarray  #: Millimeters below the surface of the brain; negative outside.


@cache
def load_atlas() -> Atlas:
    """Read the atlas once. All callers share its float32 arrays and must not modify them."""
    import nibabel

    stored_maps = np.asarray(nibabel.Nifti1Image.from_filename(ATLAS_PATH).dataobj)
    percentages = np.moveaxis(stored_maps, -1, 0)
    gray, white, brain = np.ascontiguousarray(percentages, np.float32) / 100
    fluid = (brain - gray - white).clip(min=0)
    return Atlas(fluid, gray, white, compute_signed_distance(brain > 0.5, ATLAS_SPACING_MM))


def compute_signed_distance(mask: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Return the distance to the outline of `mask` in units of `spacing`, negative outside.

    The outline runs between the pixels, so no distance is 0.
    """
    inner_distances = compute_distance_transform(mask, spacing)
    outer_distances = compute_distance_transform(~mask, spacing)
    half_pixel = np.float32(min(spacing[-2:]) / 2)
    return np.where(mask, inner_distances - half_pixel, half_pixel - outer_distances)


def get_full_window(shape: Sequence[int]) -> Window:
    """Return the window that covers a grid of `shape`, with explicit starts and stops."""
    return tuple(slice(0, length) for length in shape)
