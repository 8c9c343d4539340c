"""Classification of a stain by its intensity profiles along rays from the nuclei."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.image import Image

Stain = Literal["cytoplasm", "membrane", "none"]


@dataclass(frozen=True)
class RadialProfileParameters:
    """Tuning constants of the radial profiles. A radius is that of a typical nucleus."""

    #: Rays per nucleus.
    ray_count: int = 12
    #: Nuclei that are sampled at most.
    max_nucleus_count: int = 300
    #: Nuclear pixels from which the centroids are estimated.
    sample_pixel_count: int = 1 << 16
    #: Radii.
    ray_length: float = 6.0
    #: Samples along a ray per radius, and the least distance between them in pixels.
    samples_per_radius: int = 16
    min_sample_spacing: float = 0.75
    #: Radii. At this distance from its boundary, the blurred signal of a nucleus has faded.
    blur_distance: float = 0.25
    #: Pixels. The lower bound of that distance.
    min_blur_distance: float = 1.5
    #: Multiple of the contrast of the cytoplasm. A membrane is brighter.
    min_membrane_ratio: float = 3.0
    #: Multiple of the perinuclear contrast. Brighter nuclei indicate a purely nuclear stain.
    max_nuclear_ratio: float = 8.0
    #: Standard deviations of the noise that a membrane exceeds.
    min_membrane_snr: float = 6
    #: Standard deviations of the noise that a cytoplasm exceeds.
    min_cytoplasm_snr: float = 2


PARAMETERS = RadialProfileParameters()


@dataclass(frozen=True)
class RadialProfile:
    """The contrast above the background at three positions, each as the median over all rays."""

    nucleus: float
    perinuclear: float  #: Just outside the nucleus.
    peak: float  #: The maximum before the next nucleus.

    def classify_stain(self, noise_std: float) -> Stain:
        """Return the structure outside the nuclei that the channel shows, if any."""
        min_membrane_contrast = max(
            PARAMETERS.min_membrane_snr * noise_std,
            PARAMETERS.min_membrane_ratio * self.perinuclear,
            self.nucleus,
        )
        if self.peak > min_membrane_contrast:
            return "membrane"
        is_above_noise = self.perinuclear > PARAMETERS.min_cytoplasm_snr * noise_std
        if is_above_noise and PARAMETERS.max_nuclear_ratio * self.perinuclear > self.nucleus:
            return "cytoplasm"
        return "none"


def measure_radial_profile(
    image: Image, contrast: np.ndarray, nuclei: np.ndarray, radius: float
) -> RadialProfile:
    """Summarize `contrast` along in-plane rays from the centroids of the labels `nuclei`.

    `radius` is that of a typical nucleus, in pixels. A ray ends at another nucleus, an invalid
    pixel or the border. All values are 0 if no ray leaves its nucleus.
    """
    centroids, centroid_labels = _sample_centroids(nuclei)
    sample_spacing = max(radius / PARAMETERS.samples_per_radius, PARAMETERS.min_sample_spacing)
    coordinates = _compute_ray_coordinates(image, centroids, radius, sample_spacing)
    clipped_coordinates = coordinates.clip(0, np.subtract(image.shape_zyx, 1))
    indices = tuple(np.moveaxis(clipped_coordinates, -1, 0))

    # These arrays have the axes (nucleus, ray, sample).
    values = contrast[indices]
    ray_labels = nuclei[indices]
    is_in_nucleus = ray_labels == centroid_labels[:, None, None]
    is_outside_image = (clipped_coordinates != coordinates).any(-1)
    is_in_other_nucleus = (ray_labels > 0) & ~is_in_nucleus
    is_blocked = is_outside_image | ~image.get_valid_mask()[indices] | is_in_other_nucleus
    is_extranuclear = ~np.logical_or.accumulate(is_blocked, -1) & ~is_in_nucleus
    boundary_distances = np.cumsum(is_extranuclear, -1) * sample_spacing
    blur_distance = max(PARAMETERS.blur_distance * radius, PARAMETERS.min_blur_distance)
    is_beyond_blur = is_extranuclear & (boundary_distances > blur_distance)

    is_usable = is_beyond_blur.any(-1)
    if not is_usable.any() or not is_in_nucleus.any():
        return RadialProfile(0, 0, 0)
    rays = values[is_usable]
    perinuclear = rays[np.arange(len(rays)), is_beyond_blur[is_usable].argmax(1)]
    peaks = rays.max(1, initial=-np.inf, where=is_extranuclear[is_usable])
    return RadialProfile(
        nucleus=float(np.median(values[is_in_nucleus])),
        perinuclear=float(np.median(perinuclear)),
        peak=float(np.median(peaks)),
    )


def _compute_ray_coordinates(
    image: Image, centroids: np.ndarray, radius: float, sample_spacing: float
) -> np.ndarray:
    """Return pixel coordinates of shape (nucleus, ray, sample, 3), which may be out of bounds."""
    ray_count = PARAMETERS.ray_count
    angles = np.arange(ray_count) * 2 * np.pi / ray_count
    unit_vectors = np.column_stack([np.zeros(ray_count), np.sin(angles), np.cos(angles)])
    directions = unit_vectors / image.relative_spacing
    distances = np.arange(0, PARAMETERS.ray_length * radius + sample_spacing, sample_spacing)
    return np.rint(centroids[:, None, None] + directions[:, None] * distances[:, None]).astype(int)


def _sample_centroids(nuclei: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (z, y, x) centroids of a regular subsample of the nuclei, and their labels."""
    flat_indices = np.flatnonzero(nuclei)
    odd_stride = len(flat_indices) // PARAMETERS.sample_pixel_count | 1
    flat_indices = flat_indices[::odd_stride]
    labels, label_indices, sizes = np.unique(
        nuclei.reshape(-1)[flat_indices], return_inverse=True, return_counts=True
    )
    coordinate_sums = [
        np.bincount(label_indices, weights=axis_coordinates)
        for axis_coordinates in np.unravel_index(flat_indices, nuclei.shape)
    ]
    centroids = np.column_stack(coordinate_sums) / sizes[:, None]
    nucleus_stride = len(labels) // PARAMETERS.max_nucleus_count + 1
    return centroids[::nucleus_stride], labels[::nucleus_stride]
