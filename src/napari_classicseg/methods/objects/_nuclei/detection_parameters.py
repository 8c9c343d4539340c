"""The tuning constants of the candidate search, and the parameters derived from them for an image.

The constants were chosen on NIH3T3 fibroblasts, the Data Science Bowl of 2018, PlantSeg's ovule,
and every second image of DeepCell's nuclei and of MoNuSeg. The units "radii", "contrasts" and
"sizes" are multiples of the radius, contrast and pixel count of the typical nucleus.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....core.image import Image
from ....numerics.noise import compute_blur_noise_gain
from .._distance_watershed import compute_ball_size
from .size_estimation import ObjectEstimate


@dataclass(frozen=True)
class CandidateParameters:
    """The constants that are common to all kinds of image."""

    #: Radii. Wider structures are background.
    background_scale: float = 3
    #: Radii of smoothing per ratio of the noise to the contrast.
    sigma_per_noise: float = 1.5
    #: Radii. More smoothing would change the shape of the objects.
    max_sigma: float = 0.3
    #: Pixels.
    min_pixel_sigma: float = 0.5
    #: Standard deviations of the noise. Brighter nuclei do not raise the thresholds further.
    max_reference_snr: float = 50
    #: Standard deviations of the smoothed noise. No outline lies lower.
    min_outline_snr: float = 2
    #: The 8-bit level of the typical contrast. Level 255 is then 20 contrasts or, with compression,
    #: over 200.
    typical_level: int = 58
    #: Radii. The width of the slope around an object, which belongs to no neighbor.
    neighbor_gap: float = 0.1
    #: Contrasts, sizes and ellipticity that the dim neighbor of a bright object has at least, and
    #: that the halo of that object lacks.
    min_neighbor_contrast: float = 0.2
    min_neighbor_size: float = 0.3
    min_neighbor_ellipticity: float = 0.85
    #: Multiple of the expected interior contrast, at which the seam relief saturates so that
    #: chromocenters and nucleoli do not affect it.
    max_interior_ratio: float = 1.25
    #: Multiple of an object's 8-bit level. Edge refinement never removes pixels above it.
    protected_level_ratio: float = 1.25
    #: Fraction of the contrast at the middle of its edge, at which a refined outline lies.
    edge_fraction: float = 0.8
    #: Squared radii. Holes up to this area are filled.
    max_hole_area: float = 1.5
    #: Pixels. The edge of a smaller object is steeper than pixels can resolve.
    min_resolved_radius: float = 3
    #: Standard deviations of the smoothed noise that the mean contrast of a nucleus exceeds.
    min_snr: float = 3
    #: Fraction of the median edge sharpness. An object with a softer edge is out of focus.
    min_relative_sharpness: float = 0.5


CANDIDATE_PARAMETERS = CandidateParameters()


@dataclass(frozen=True)
class DetectionPreset:
    """The constants that differ between kinds of image."""

    min_sigma: float  #: Radii of smoothing.
    min_outline_contrast: float  #: Contrasts. No outline lies lower.
    min_edge_gradient: float  #: Contrasts per radius, along an outline.
    min_radius: float  #: Radii. A smaller component is debris.
    #: Contrasts. Higher values are compressed, so that they do not hide their neighbors.
    compression_knee: float
    seam_weight: float  #: The weight of a dark seam, relative to a waist, in splitting objects.
    max_edge_shift: float  #: Radii by which an outline may move to follow its edge.


FLUORESCENCE_PRESET = DetectionPreset(
    min_sigma=0.05,
    min_outline_contrast=0.1,
    min_edge_gradient=0.5,
    min_radius=0.42,
    compression_knee=5,
    seam_weight=0.2,
    max_edge_shift=0.2,
)
#: Cytoplasm and fibers absorb some of a stain, and chromatin absorbs it unevenly.
HISTOLOGY_PRESET = DetectionPreset(
    min_sigma=0.28,
    min_outline_contrast=0.35,
    min_edge_gradient=0.7,
    min_radius=0.6,
    compression_knee=50,
    seam_weight=0.5,
    max_edge_shift=0,
)


@dataclass(frozen=True)
class DetectionParameters:
    """The parameters of the whole image, with which each tile is processed independently."""

    estimate: ObjectEstimate
    preset: DetectionPreset
    waist: float | None
    min_size: float  #: Pixels of the smallest nucleus.
    typical_size: float  #: Pixels of a typical nucleus.
    sigmas: tuple[float, ...]  #: Pixels of smoothing along z, y and x.
    smoothed_noise_std: float
    reference_contrast: float  #: The contrast to which the thresholds are relative.


def derive_detection_parameters(
    image: Image,
    estimate: ObjectEstimate,
    preset: DetectionPreset,
    waist: float | None,
    min_size: float | None,
) -> DetectionParameters:
    """Scale `preset` to the typical nucleus. `min_size` is the user's, in the user's unit."""
    if min_size is None:
        min_pixel_count = compute_ball_size(image, preset.min_radius * estimate.radius)
    else:
        min_pixel_count = min_size / image.pixel_volume
    sigmas = _choose_sigmas(image, estimate, preset)
    max_contrast = CANDIDATE_PARAMETERS.max_reference_snr * estimate.noise_std or math.inf
    return DetectionParameters(
        estimate,
        preset,
        waist,
        min_size=min_pixel_count - 1e-6,
        typical_size=compute_ball_size(image, estimate.radius),
        sigmas=sigmas,
        smoothed_noise_std=estimate.noise_std * compute_blur_noise_gain(image, sigmas),
        reference_contrast=min(estimate.contrast, max_contrast),
    )


def _choose_sigmas(
    image: Image, estimate: ObjectEstimate, preset: DetectionPreset
) -> tuple[float, float, float]:
    """Return the smoothing along z, y and x in pixels, which increases with the noise."""
    constants = CANDIDATE_PARAMETERS
    relative_sigma = constants.sigma_per_noise * estimate.noise_std / estimate.contrast
    relative_sigma = float(np.clip(relative_sigma, preset.min_sigma, constants.max_sigma))
    sigma = max(relative_sigma * estimate.radius, constants.min_pixel_sigma)
    sigma_z, sigma_y, sigma_x = image.to_pixels_per_axis(sigma)
    max_sigma_z = image.shape_zyx[0] / 10  # The planes of a thin stack must stay distinct.
    return min(sigma_z, max_sigma_z), sigma_y, sigma_x
