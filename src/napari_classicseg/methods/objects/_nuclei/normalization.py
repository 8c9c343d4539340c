"""Preparation of the nuclear channel: normalized values, and an estimate of the typical nucleus."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ....core.image import Image, cache_on_image
from ....core.progress import track_progress
from ....core.tiling import choose_tile_shape, split_into_tiles
from ....numerics.filters.normalization import SCALE_SAMPLE_PIXEL_COUNT, estimate_value_scale
from ....numerics.filters.stains import HEMATOXYLIN_AND_DAB
from ....numerics.histograms.intensity import Gray, compute_intensities
from ....numerics.histograms.padding import find_black_fill
from .radial_contours import estimate_contour_radius
from .scale_space import estimate_pixel_noise, find_blobs
from .size_estimation import ObjectEstimate, estimate_typical_object

POLARITY_BY_OBJECTS = {"bright": 1, "dark": -1, None: None}


@dataclass(frozen=True)
class NuclearChannelParameters:
    """Tuning constants for normalizing the channel and for estimating the typical nucleus."""

    #: Optical density of a blue nucleus. Chosen on three Ki-67 images of DeepLIIF.
    blue_nucleus_density: float = 0.4
    #: Multiple of the background's density. In densely stained tissue, clipping starts there.
    min_nucleus_to_background: float = 2
    #: With no more `ObjectEstimate.polarity_confidence`, bright and dark blobs are equally common.
    max_texture_confidence: float = 0.6
    #: Pixels. From a chromatin granule, a shorter search may miss the contour of the nucleus.
    min_initial_radius: float = 5.0
    #: The radius is measured again until it changes by less than this fraction, or so many times.
    radius_tolerance: float = 0.02
    max_iteration_count: int = 8


PARAMETERS = NuclearChannelParameters()


@cache_on_image
def normalize_nuclear_channel(image: Image, channel: int | str | None) -> tuple[Image, float]:
    """Return `channel` as float32 from about 0 to 1, and the intensity span that maps to 1.

    Padding is masked, and hot pixels are clipped.
    """
    intensities = compute_intensities(image, Gray(channel))
    gray = intensities.image
    histogram = intensities.histogram
    padding = intensities.padding
    if padding is None:
        padding = find_black_fill(gray, histogram)
    if padding is not None:
        gray = gray.with_mask(gray.gray != padding)
    gray = clip_brown_nuclei(gray)
    scale = estimate_value_scale(gray)
    intensity_range = np.array([histogram.lows[0], histogram.highs[-1]])
    low, high = ((intensity_range - scale.low) / scale.span).astype(np.float32)
    values = gray.map_chunks(lambda chunk: scale.apply(chunk)[0].clip(low, high), np.float32)
    return gray.with_data(values, *intensities.notices), scale.span


def clip_brown_nuclei(gray: Image) -> Image:
    """Clip the sum of hematoxylin and DAB at the density of a blue nucleus.

    A brown nucleus can be five times as dense. Unclipped, the brown nuclei would set the contrast
    that is expected of all, so the count of blue ones would fall as more are positive. Any other
    channel is returned unchanged.
    """
    if gray.stain != HEMATOXYLIN_AND_DAB:
        return gray
    background = float(np.median(gray.sample_pixels(SCALE_SAMPLE_PIXEL_COUNT)))
    max_density = max(
        PARAMETERS.blue_nucleus_density, PARAMETERS.min_nucleus_to_background * background
    )
    return gray.with_data(np.minimum(gray.data, np.float32(max_density)))


@cache_on_image
def _find_blobs_by_tile(gray: Image) -> np.ndarray:
    windows = split_into_tiles(gray.shape_zyx, choose_tile_shape(gray.shape_zyx))
    blobs = [find_blobs(gray.crop(window).load()) for window in track_progress(windows)]
    return np.concatenate(blobs)


@cache_on_image
def estimate_typical_nucleus(
    gray: Image, objects: str | None, diameter: float | None, use_contours: bool
) -> ObjectEstimate | None:
    """Estimate the typical nucleus of a normalized channel, within the settings that are given.

    Without a `diameter`, the result is None if the image contains only noise or texture, and
    `use_contours` refines the radius by tracing contours.
    """
    polarity = POLARITY_BY_OBJECTS[objects]
    if diameter is not None:
        return _estimate_at_diameter(gray, polarity, diameter)
    estimate = estimate_typical_object(_find_blobs_by_tile(gray), polarity)
    if estimate is None:
        return None
    if use_contours:
        estimate = _refine_radius_by_contours(gray, estimate)
    return estimate if estimate.polarity_confidence > PARAMETERS.max_texture_confidence else None


def _estimate_at_diameter(gray: Image, polarity: int | None, diameter: float) -> ObjectEstimate:
    """Estimate the contrast and noise of objects with a known `diameter`, in the user's unit."""
    max_radius = max(gray.shape_zyx) * max(gray.relative_spacing)
    radius = float(np.clip(gray.to_internal_length(diameter) / 2, 1, max_radius))
    estimate = estimate_typical_object(_find_blobs_by_tile(gray), polarity, radius)
    if estimate is not None:
        return estimate
    # The user expects objects that are not blobs, so they are assumed to span the range of values.
    return ObjectEstimate(
        polarity=polarity or 1,
        radius=radius,
        contrast=1.0,
        noise_std=max(map(estimate_pixel_noise, gray.sample_patches(1 << 20))),
        polarity_confidence=1.0,
        total_weight=0.0,
    )


def _refine_radius_by_contours(gray: Image, estimate: ObjectEstimate) -> ObjectEstimate:
    """Iterate the radius to that of whole nuclei, since blobs may be granules of chromatin."""
    blobs = _find_blobs_by_tile(gray)
    estimate = replace(estimate, radius=max(estimate.radius, PARAMETERS.min_initial_radius))
    for _ in range(PARAMETERS.max_iteration_count):
        previous_radius = estimate.radius
        contour_radius = estimate_contour_radius(gray, estimate)
        estimate = estimate_typical_object(blobs, estimate.polarity, contour_radius) or estimate
        if math.isclose(estimate.radius, previous_radius, rel_tol=PARAMETERS.radius_tolerance):
            break
    return estimate
