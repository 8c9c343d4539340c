"""The method `spots`: detection and labeling of puncta."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ...core.image import Image, cache_on_image
from ...core.jit import kernel
from ...core.method import method
from ...core.notices import QualityWarning
from ...core.result import Segmentation, get_label_dtype, segmentation
from ...core.settings import Length, Objects, ShowsCircle
from ...core.value_range import compute_channel_range
from ...numerics.histograms.artifacts import ArtifactExclusion
from ...numerics.histograms.intensity import Channel, Gray, compute_intensities
from ...numerics.histograms.padding import find_masked_background
from .._partition import create_size_chart
from ._multiscale import upsample_to_image
from ._preprocessing import NormalizedChannel, normalize_channel
from ._sensitivity import Sensitivity, create_strength_chart, to_user_coordinates
from ._spot_detection import SpotPeaks, find_spot_peaks
from ._spot_scale import estimate_spot_sigma

#: The diameter of the disc with the highest Laplacian of Gaussian, in sigmas.
DIAMETER_PER_SIGMA = 2 * math.sqrt(2)


@dataclass(frozen=True)
class SpotParameters:
    """Tuning constants for outlining spots and for checking the result."""

    #: Fraction of a peak's response. The response of a disc has this value on the disc's edge.
    outline_fraction: float = 0.3
    #: Sigmas. No label extends further from its center.
    max_label_radius: float = 2.2
    #: The magnitude of the response's minimum over its maximum, above which `objects` is probably
    #: wrong. A step edge has 1, and a spot 1/7.
    max_opposite_response: float = 2.0
    #: Pixels. Puncta are rarely wider.
    max_typical_diameter: float = 14
    #: Diameters. Narrower regions on a constant background may themselves be the spots.
    min_region_width: float = 2.0


PARAMETERS = SpotParameters()


@method(
    "Spots",
    "regions",
    dock="Objects",
    thin=True,
    aliases=("puncta", "foci", "FISH", "vesicles", "Find Maxima", "Laplacian of Gaussian"),
)
def spots(
    image: Image,
    *,
    diameter: Annotated[Length | None, ShowsCircle] = None,
    sensitivity: Sensitivity = 1.0,
    objects: Objects = "bright",
    channel: Channel = None,
) -> Segmentation:
    """Give each punctum its own label, and locate its center with subpixel precision.

    A spot is a round peak of the Laplacian of Gaussian that is too high for the noise and the
    background texture around it. The threshold does not depend on the brightness of other spots.
    `points` holds the centers, and `maps["response"]` the filtered image.

    Parameters
    ----------
    diameter
        The width of a typical spot. By default it is estimated, up to 40 pixels.

    References
    ----------
    Lindeberg (1998). Feature detection with automatic scale selection. International Journal of
    Computer Vision 30, 79-116.

    Examples
    --------
    >>> y, x = np.ogrid[:30, :40]
    >>> pair = sum(np.exp(-((y - 15) ** 2 + (x - x0) ** 2) / 4) for x0 in (14, 24.5))
    >>> cs.spots(pair).points.round(1).tolist()
    [[15.0, 14.0], [15.0, 24.5]]
    """
    if diameter is None:
        signal = _normalize_foreground(image, channel, objects, PARAMETERS.max_typical_diameter)
        sigma = _estimate_sigma_cached(image, signal)
    else:
        pixel_diameter = image.to_internal_length(diameter)
        signal = _normalize_foreground(image, channel, objects, pixel_diameter)
        sigma = pixel_diameter / DIAMETER_PER_SIGMA
    peaks, strengths = _find_peaks_cached(image, signal, sigma)
    spot_indices = np.flatnonzero(strengths * sensitivity >= 1)

    notices = list(signal.notices)
    if diameter is None and len(spot_indices):
        notices += _check_estimated_diameter(DIAMETER_PER_SIGMA * sigma)
    notices += _check_polarity(peaks.response, objects)

    gray = signal.image
    response = upsample_to_image(gray, peaks.response, peaks.block_shape)
    labels, centers = _label_spots(gray, peaks, spot_indices, response)
    return segmentation(
        gray,
        labels,
        "regions",
        maps={"response": lambda: response * np.float32(signal.intensity_span)},
        charts={
            "Heights": lambda: create_strength_chart("spots", "Peaks", strengths, sensitivity),
            "Object sizes": lambda: create_size_chart(gray, labels),
        },
        chosen={"diameter": DIAMETER_PER_SIGMA * sigma * image.min_spacing},
        notices=notices,
        points=to_user_coordinates(image, centers),
    )


def _normalize_foreground(
    image: Image, channel: Channel, objects: str, max_diameter: float
) -> NormalizedChannel:
    foreground = _exclude_masked_background(image, channel, max_diameter)
    return normalize_channel(foreground, channel, objects)


@cache_on_image
def _exclude_masked_background(image: Image, channel: Channel, diameter: float) -> Image:
    """Mask a constant around regions that are much wider than a spot of `diameter` pixels."""
    intensities = compute_intensities(image, Gray(channel))
    if intensities.padding is not None:
        return image
    min_area = math.pi * (PARAMETERS.min_region_width * diameter / 2) ** 2
    fill_value = find_masked_background(intensities.image, intensities.histogram, min_area)
    if fill_value is None:
        return image
    notices = (*image.notices, *ArtifactExclusion(intensities.histogram, fill_value).notices)
    return replace(image.with_mask(intensities.image.gray > fill_value), notices=notices)


@cache_on_image
def _estimate_sigma_cached(_cache_owner: Image, signal: NormalizedChannel) -> float:
    return estimate_spot_sigma(signal)


@cache_on_image
def _find_peaks_cached(
    _cache_owner: Image, signal: NormalizedChannel, sigma: float
) -> tuple[SpotPeaks, np.ndarray]:
    """Return the peaks, and the response of each over its threshold."""
    peaks = find_spot_peaks(signal, sigma, include_clutter=True)
    return peaks, peaks.values / peaks.thresholds


def _check_estimated_diameter(diameter: float) -> list[str]:
    """Return a notice if `diameter`, in pixels, is unusually large for puncta."""
    if diameter <= PARAMETERS.max_typical_diameter:
        return []
    return [
        f"These spots are {diameter:.0f} pixels wide, and no smaller ones stand out. "
        "If you are looking for smaller ones, give their `diameter`."
    ]


def _check_polarity(response: np.ndarray, objects: str) -> list[str]:
    """Return a warning if details of the polarity opposite to `objects` dominate `response`."""
    (minimum,), (maximum,) = compute_channel_range(response[..., None], None)
    if -minimum > PARAMETERS.max_opposite_response * maximum:
        opposite = "dark" if objects == "bright" else "bright"
        message = (
            f"The {opposite} details are far stronger than any {objects} spot. To find them, set "
            f'`objects` to "{opposite}".'
        )
        return [QualityWarning(message)]
    return []


def _label_spots(
    image: Image, peaks: SpotPeaks, spot_indices: np.ndarray, response: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of the peaks at `spot_indices`, and the (z, y, x) center of each label.

    A spot that receives no pixel is removed, so the labels are consecutive.
    """
    centers = peaks.compute_centers(spot_indices).clip(0, np.subtract(image.shape_zyx, 1))
    radii = np.maximum(PARAMETERS.max_label_radius * peaks.sigmas * peaks.block_shape, 1)
    thresholds = PARAMETERS.outline_fraction * peaks.values[spot_indices]
    while True:
        labels = np.zeros(image.shape_zyx, get_label_dtype(len(centers)))
        sizes = _assign_pixels(response, image.valid, centers, thresholds, radii, labels)
        if sizes.all():
            return labels, centers
        centers = centers[sizes > 0]
        thresholds = thresholds[sizes > 0]


@kernel
def _assign_pixels(
    response: np.ndarray,
    valid: np.ndarray | None,
    centers: np.ndarray,
    thresholds: np.ndarray,
    radii: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Label each pixel with the nearest center within `radii` whose threshold its response meets.

    Return the pixel count of each spot.
    """

    def compute_squared_distance(spot: int, z: int, y: int, x: int) -> float:
        return (
            ((z - centers[spot, 0]) / radii[0]) ** 2
            + ((y - centers[spot, 1]) / radii[1]) ** 2
            + ((x - centers[spot, 2]) / radii[2]) ** 2
        )

    def get_axis_range(spot: int, axis: int) -> range:
        low = centers[spot, axis] - radii[axis]
        high = centers[spot, axis] + radii[axis]
        return range(max(math.ceil(low), 0), min(int(high) + 1, labels.shape[axis]))

    sizes = np.zeros(len(centers) + 1, np.int64)
    for spot in range(len(centers)):
        for z in get_axis_range(spot, 0):
            for y in get_axis_range(spot, 1):
                for x in get_axis_range(spot, 2):
                    distance = compute_squared_distance(spot, z, y, x)
                    old_label = int(np.int64(labels[z, y, x]))
                    if distance > 1 or response[z, y, x] < thresholds[spot]:
                        continue
                    if valid is not None and not valid[z, y, x]:
                        continue
                    if not old_label or distance < compute_squared_distance(old_label - 1, z, y, x):
                        labels[z, y, x] = spot + 1
                        sizes[spot + 1] += 1
                        sizes[old_label] -= 1
    return sizes[1:]
