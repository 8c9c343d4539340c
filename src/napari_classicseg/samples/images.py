"""The sample brain, a generated stack of nuclei with its truth, and a few photographs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import skimage.data

from ..core.scan import Scan, create_scale_affine
from ..io.discovery import read
from ..numerics.filters.separable_filters import apply_gaussian

BRAIN_PATH = Path(__file__).with_name("mni_icbm152_t1.nii.gz")
BRAIN_NOTICE_PATH = BRAIN_PATH.with_name("MNI_NOTICE.txt")
SPACING = (1.0, 0.25, 0.25)
RADIUS = 4.0


def load_brain() -> Scan:
    """Return the stripped MNI ICBM152 2009a T1 (Fonov et al. 2011); see `BRAIN_NOTICE_PATH`."""
    return replace(read(BRAIN_PATH), name="MNI T1", notices=())


def generate_touching_nuclei(seed: int = 0) -> tuple[Scan, np.ndarray]:
    """Twelve balls of radius 4 µm in anisotropic voxels, and their labels.

    Two pairs touch along z, two in the plane, and four balls are alone.
    """
    rng = np.random.default_rng(seed)
    center_distance = 1.95 * RADIUS
    pairs = [
        ((9, 9, 9), (center_distance, 0, 0)),
        ((14, 38, 38), (center_distance, 0, 0)),
        ((16, 9, 26), (0, 0, center_distance)),
        ((16, 26, 9), (0, 0.8 * center_distance, 0.6 * center_distance)),
    ]
    centers = [
        np.add(first, np.multiply(step, second)) for first, step in pairs for second in (0, 1)
    ]
    centers = np.array(
        [*centers, (16, 23, 24), (8, 22, 39), (25, 21, 39), (8, 40, 23)]
    ) + rng.uniform(-0.1, 0.1, (12, 3))
    coordinates = [
        axis * step for axis, step in zip(np.ogrid[:32, :192, :192], SPACING, strict=True)
    ]
    distances = np.array(
        [
            np.sqrt(
                sum((axis - offset) ** 2 for axis, offset in zip(coordinates, center, strict=True))
            )
            for center in centers
        ]
    )
    truth = ((distances.argmin(0) + 1) * (distances.min(0) <= RADIUS)).astype(np.uint8)
    intensity = np.append(0, rng.uniform(700, 1400, 12)).astype(np.float32)[truth]
    data = rng.poisson(apply_gaussian(intensity, (0.5, 1, 1)) + 120 + 2 * coordinates[2]).astype(
        np.uint16
    )
    return Scan(data, "zyx", create_scale_affine(SPACING), "µm", name="Stack"), truth


def load_stained_tissue() -> Scan:
    """Colonic glands under hematoxylin and DAB, from scikit-image."""
    return Scan(skimage.data.immunohistochemistry(), "yxc", rgb=True, name="Stained tissue")


def generate_texture_mosaic() -> Scan:
    """scikit-image's brick, grass and gravel at one mean brightness."""
    y, x = np.ogrid[:512, :512]
    parts = [
        read().astype(np.float32)
        for read in (skimage.data.brick, skimage.data.grass, skimage.data.gravel)
    ]
    choice = np.where(np.hypot(y - 256, x - 256) < 130, 2, x > 256)
    mosaic = np.choose(choice, [part - part.mean() + 128 for part in parts])
    return Scan(mosaic.clip(0, 255).astype(np.uint8), "yx", name="Textures")


def load_page() -> Scan:
    """Print under uneven light, from scikit-image."""
    return Scan(skimage.data.page(), "yx", name="Page")


def load_coins() -> Scan:
    """Greek coins from Pompeii, from scikit-image."""
    return Scan(skimage.data.coins(), "yx", name="Coins")
