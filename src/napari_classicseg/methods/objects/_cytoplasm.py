"""Background subtraction around nuclei, and segmentation of a cytoplasmic stain."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.image import Image
from ...numerics.filters.background import estimate_smooth_background
from ...numerics.filters.separable_filters import apply_maximum_filter
from ...numerics.morphology.components import find_small_holes
from ...numerics.morphology.distance import compute_distance_transform
from ._multiscale import smooth_valid_pixels
from ._preprocessing import NOISE_FLOOR, NormalizedChannel


@dataclass(frozen=True)
class CytoplasmParameters:
    """Tuning constants for a cytoplasmic stain. A radius is that of a typical nucleus."""

    #: Radii, and its lower bound in pixels.
    smoothing_sigma: float = 0.1
    min_smoothing_sigma: float = 1.0
    #: Radii. The illumination varies over longer distances, which most colonies do not span.
    background_scale: float = 12.0
    #: The zero level is the median of the pixels that exceed this quantile by at most this many
    #: standard deviations of the noise.
    zero_level_quantile: float = 0.05
    zero_level_tolerance: float = 4
    #: Fraction of the image. A larger area with the lowest value is not a black overlay.
    max_overlay_fraction: float = 0.25
    #: Standard deviations of the noise between a black overlay and all other values.
    min_overlay_gap: float = 8
    #: Fraction of the perinuclear contrast at which a cell ends.
    threshold_fraction: float = 0.15
    #: Standard deviations of the noise. The lower bound of that threshold.
    min_threshold_snr: float = 3
    #: Fraction of its contrast at which a sharp edge is outlined.
    sharp_edge_fraction: float = 0.45
    #: Radii. A path of this length costs as much as a step of the whole perinuclear contrast.
    contrast_cost: float = 4.0
    #: Multiple of the cytoplasm's distance from the nuclei. Background lies at least this far.
    min_background_distance: float = 1.3


PARAMETERS = CytoplasmParameters()


@dataclass(frozen=True)
class BackgroundSubtracted:
    """A smoothed channel above its background, in the units of the normalized channel."""

    contrast: np.ndarray
    noise_std: float
    blur_radius: float  #: Pixels over which the smoothing spreads an edge.


class CytoplasmMask(NamedTuple):
    """The pixels over which cells may extend, and how they were chosen."""

    mask: np.ndarray
    automatic_threshold: float  #: The contrast at which a cell ends if `sensitivity` is 1.
    is_confluent: bool  #: Whether there is no background, so that `mask` has all valid pixels.


def subtract_background(signal: NormalizedChannel, radius: float) -> BackgroundSubtracted:
    """Smooth `signal`, and subtract its background. `radius` is that of a nucleus, in pixels."""
    image = signal.image
    sigma = max(PARAMETERS.smoothing_sigma * radius, PARAMETERS.min_smoothing_sigma)
    contrast = smooth_valid_pixels(image, sigma)
    measured = _exclude_black_overlay(signal)
    background_scale = PARAMETERS.background_scale * radius
    contrast -= estimate_smooth_background(measured, image.gray, background_scale, radius / 2)
    noise_std = max(signal.estimate_smoothed_noise(sigma), NOISE_FLOOR)

    # An opening follows the lower envelope of the noise, so the darkest pixels give the true zero.
    indices = tuple(signal.sample_coordinates.T)
    sample = contrast[indices][measured.get_valid_mask()[indices]]
    low_quantile = np.quantile(sample, PARAMETERS.zero_level_quantile)
    darkest = sample[sample <= low_quantile + PARAMETERS.zero_level_tolerance * noise_std]
    contrast -= np.median(darkest)
    return BackgroundSubtracted(contrast, noise_std, blur_radius=2 * sigma)


def _exclude_black_overlay(signal: NormalizedChannel) -> Image:
    """Return the image with any black-filled area masked, such as the box of a scale bar."""
    image = signal.image
    sample = image.gray[*signal.sample_coordinates.T]
    minimum = sample.min()
    other_values = sample[sample > minimum]
    if not 1 - PARAMETERS.max_overlay_fraction < len(other_values) / len(sample) < 1:
        return image
    min_gap = PARAMETERS.min_overlay_gap * np.median(signal.noise_stds)
    if not other_values.min() - minimum > min_gap > 0:
        return image
    return image.with_mask(image.gray > minimum)


def find_cytoplasm(
    signal: NormalizedChannel,
    subtracted: BackgroundSubtracted,
    nuclei: np.ndarray,
    radius: float,
    perinuclear_contrast: float,
    sensitivity: float,
) -> CytoplasmMask:
    """Threshold the stain relative to `perinuclear_contrast`. The mask includes all `nuclei`.

    A `sensitivity` under 1 disables the test for a confluent layer.
    """
    threshold = max(
        PARAMETERS.threshold_fraction * perinuclear_contrast,
        PARAMETERS.min_threshold_snr * subtracted.noise_std,
    )
    mask = _threshold_stain(signal.image, subtracted, threshold / sensitivity, nuclei, radius)
    if sensitivity >= 1 and _is_confluent(signal, mask, nuclei):
        return CytoplasmMask(signal.image.get_valid_mask(), threshold, is_confluent=True)
    return CytoplasmMask(mask, threshold, is_confluent=False)


def compute_propagation_relief(
    subtracted: BackgroundSubtracted, radius: float, reference_contrast: float
) -> tuple[np.ndarray, float]:
    """Return the `relief` and `flat_distance` with which `propagate_labels` divides a cytoplasm.

    The flat distance prevents the step at the boundary of a nucleus from delaying its own cell.
    """
    height_per_contrast = np.float32(PARAMETERS.contrast_cost * radius / reference_contrast)
    return subtracted.contrast * height_per_contrast, subtracted.blur_radius


def _threshold_stain(
    image: Image,
    subtracted: BackgroundSubtracted,
    threshold: float,
    nuclei: np.ndarray,
    radius: float,
) -> np.ndarray:
    """Return a mask of the stained pixels and the nuclei, with holes up to a nucleus filled."""
    radii = [round(length) for length in image.to_pixels_per_axis(subtracted.blur_radius)]

    def threshold_chunk(chunk: Image) -> np.ndarray:
        # A low threshold lies outside a sharp edge, so there the outline moves in to half height.
        contrast = chunk.gray
        is_near_background = apply_maximum_filter(-contrast, radii) > -threshold
        local_maxima = apply_maximum_filter(contrast, radii)
        edge_thresholds = np.float32(PARAMETERS.sharp_edge_fraction) * local_maxima
        is_outside_edge = is_near_background & (contrast < edge_thresholds)
        return (contrast >= threshold) & ~is_outside_edge & chunk.get_valid_mask()

    is_stained = image.with_data(subtracted.contrast).map_chunks(threshold_chunk, bool, radii)
    mask = is_stained | (nuclei > 0)
    nucleus_area = math.pi * radius**2 / math.prod(image.relative_spacing[1:])
    return mask | find_small_holes(mask, nucleus_area, by_plane=True)


def _is_confluent(signal: NormalizedChannel, is_stained: np.ndarray, nuclei: np.ndarray) -> bool:
    """Return whether the unstained pixels are dim cells, as near to nuclei as the stained ones."""
    indices = tuple(signal.sample_coordinates.T)
    distances = compute_distance_transform(nuclei == 0, signal.image.relative_spacing)[indices]
    unstained_distances = distances[~is_stained[indices]]
    stained_distances = distances[is_stained[indices] & (distances > 0)]
    if not 0 < len(unstained_distances) < len(stained_distances):
        return False
    background_distance = PARAMETERS.min_background_distance * np.median(stained_distances)
    return bool(np.median(unstained_distances) < background_distance)
