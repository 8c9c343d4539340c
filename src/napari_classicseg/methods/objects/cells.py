"""The method `cells`: whole cells from a cytoplasmic or membrane stain, or from distance alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.notices import QualityWarning
from ...core.result import Segmentation, segmentation
from ...core.settings import Length, Objects, PixelArray
from ...core.validation import as_labels
from ...numerics.histograms.intensity import Channel
from ...numerics.morphology.components import count_label_sizes, label_components, renumber_labels
from ...numerics.morphology.distance import dilate_mask
from .._partition import create_size_chart
from ._cytoplasm import compute_propagation_relief, find_cytoplasm, subtract_background
from ._membranes import flood_from_nuclei, segment_enclosed_cells
from ._preprocessing import NormalizedChannel, normalize_channel
from ._propagation import propagate_labels
from ._radial_profiles import Stain, measure_radial_profile
from ._sensitivity import Sensitivity, create_strength_chart

CHART_SAMPLE_COUNT = 1 << 18
NO_STAIN_WARNING = QualityWarning(
    "This channel shows no cytoplasm or membrane around the nuclei, so the cells were "
    'grown by distance alone. Choose another `channel`, or set `stain` to "none".'
)
CONFLUENT_NOTICE = (
    "No background shows between the cells, so they fill the image. A `sensitivity` "
    "under 1 leaves out the darkest parts."
)


@dataclass(frozen=True)
class CellParameters:
    """Tuning constants for growing cells from nuclei."""

    #: Pixels. The lower bound of the typical radius of a nucleus.
    min_nucleus_radius: float = 2.0
    #: The contrast of a typical membrane over that of the weakest one that bounds a cell.
    membrane_contrast_range: float = 3
    #: Standard deviations of the noise. A weaker membrane bounds no cell.
    min_membrane_snr: float = 6


PARAMETERS = CellParameters()


@method(
    "Cells",
    "regions",
    dock="Objects",
    aliases=("cytoplasm", "membranes", "whole cell", "IdentifySecondaryObjects", "propagation"),
    bytes_per_pixel=80,
)
def cells(
    image: Image,
    *,
    nuclei: PixelArray = None,
    stain: Stain | None = None,
    max_distance: Length | None = None,
    sensitivity: Sensitivity = 1.0,
    objects: Objects = "bright",
    channel: Channel = None,
) -> Segmentation:
    """Find one cell around each nucleus, and give it that nucleus's label.

    A stained cytoplasm is divided among the nuclei along the paths on which its brightness changes
    least. In a membrane stain, cells meet on the bright lines. Without `nuclei`, each region that
    membranes enclose is a cell. `maps["flattened"]` is the image with its background subtracted.

    Parameters
    ----------
    nuclei
        One label for each nucleus, or a mask in which each connected component is a nucleus. Each
        cell contains its whole nucleus.
    stain
        What the channel shows; with "none", distance alone decides. By default it is recognized.
    max_distance
        No cell extends further from the nuclei. By default there is no limit with a stain, and
        without one it is the radius of a typical nucleus.

    References
    ----------
    Jones, Carpenter and Golland (2005). Voronoi-based segmentation of cells on image manifolds.
    Computer Vision for Biomedical Image Applications, LNCS 3765, 535-543.

    Examples
    --------
    >>> y, x = np.ogrid[:40, :70]
    >>> left, right = np.hypot(y - 20, x - 22), np.hypot(y - 20, x - 48)
    >>> result = cs.cells((left < 15) | (right < 15), nuclei=3 * (left < 5) + 7 * (right < 5))
    >>> result.labels[20, [2, 10, 32, 38, 60, 68]].tolist(), result.chosen["stain"]
    ([0, 3, 3, 7, 7, 0], 'cytoplasm')
    """
    signal = normalize_channel(image, channel, objects)
    if nuclei is None:
        return _segment_without_nuclei(signal, stain, max_distance, sensitivity)
    seeds = _prepare_nuclei(image, nuclei)
    if not seeds.any():
        return segmentation(image, np.zeros(image.shape_zyx, np.uint8), "regions")
    return _segment_around_nuclei(image, signal, seeds, stain, max_distance, sensitivity)


def _segment_around_nuclei(
    image: Image,
    signal: NormalizedChannel,
    seeds: np.ndarray,
    stain: Stain | None,
    max_distance: float | None,
    sensitivity: float,
) -> Segmentation:
    """Classify the stain unless it is given, and grow the labels `seeds` accordingly."""
    gray = signal.image
    radius = _estimate_nucleus_radius(image, seeds)
    subtracted = subtract_background(signal, radius)
    profile = measure_radial_profile(gray, subtracted.contrast, seeds, radius)
    notices = list(signal.notices)
    if stain is None:
        stain = profile.classify_stain(subtracted.noise_std)
        if stain == "none":
            notices.append(NO_STAIN_WARNING)
    if max_distance is None and stain == "none":
        max_distance = radius * image.min_spacing
    allowed = _find_allowed_pixels(image, seeds, max_distance)

    charts: dict[str, Callable[[], Chart]] = {}
    if stain == "none":
        labels = _expand_to_nearest_seed(image, seeds) * allowed
    elif stain == "membrane":
        min_depth = max(
            profile.peak / PARAMETERS.membrane_contrast_range,
            PARAMETERS.min_membrane_snr * subtracted.noise_std,
        )
        labels = flood_from_nuclei(subtracted.contrast, seeds, min_depth / sensitivity, allowed)
    else:
        mask, threshold, is_confluent = find_cytoplasm(
            signal, subtracted, seeds, radius, profile.perinuclear, sensitivity
        )
        if is_confluent:
            notices.append(CONFLUENT_NOTICE)
        reference_contrast = max(profile.perinuclear, threshold)
        relief, flat_distance = compute_propagation_relief(subtracted, radius, reference_contrast)
        labels = propagate_labels(image, seeds, relief, allowed & mask, flat_distance)
        charts["Brightness"] = lambda: _create_brightness_chart(
            gray.with_data(subtracted.contrast), threshold, sensitivity
        )
    charts["Object sizes"] = lambda: create_size_chart(gray, labels)

    chosen: dict[str, object] = {"stain": stain}
    if max_distance:
        chosen["max_distance"] = max_distance
    channel_notices = gray.notices[len(image.notices) :]
    return segmentation(
        image.with_data(gray.data, *channel_notices),
        labels,
        "regions",
        maps={"flattened": lambda: subtracted.contrast * np.float32(signal.intensity_span)},
        charts=charts,
        chosen=chosen,
        notices=notices,
    )


def _segment_without_nuclei(
    signal: NormalizedChannel, stain: Stain | None, max_distance: float | None, sensitivity: float
) -> Segmentation:
    """Return the cells that membranes enclose, and reject the settings that require nuclei."""
    if stain not in (None, "membrane") or max_distance is not None:
        raise InputError(
            f"`stain` is {stain!r} and `max_distance` is {max_distance}, but without `nuclei` only "
            "the cells that membranes enclose can be found. Give `nuclei`, or leave both out."
        )
    labels, notices = segment_enclosed_cells(
        signal, sensitivity, is_known_membrane_stain=stain == "membrane"
    )
    return segmentation(
        signal.image,
        labels,
        "regions",
        charts={"Object sizes": lambda: create_size_chart(signal.image, labels)},
        chosen={"stain": "membrane"},
        notices=[*signal.notices, *notices],
    )


def _prepare_nuclei(image: Image, nuclei: ArrayLike) -> np.ndarray:
    """Return `nuclei` as (z, y, x) labels. Each component of a binary mask gets its own label."""
    labels = as_labels(image.to_internal_shape(nuclei, "nuclei"), "nuclei")
    if labels.max() == 1:
        labels = label_components(labels)
    return labels if image.valid is None else labels * image.valid


def _estimate_nucleus_radius(image: Image, nuclei: np.ndarray) -> float:
    """Return the radius in pixels of a disc with the median of the nuclei's largest sections."""
    consecutive_labels = renumber_labels(nuclei)
    max_areas = np.zeros(int(consecutive_labels.max()) + 1)
    for plane in consecutive_labels:
        areas = count_label_sizes(plane)
        np.maximum(max_areas[: len(areas)], areas, out=max_areas[: len(areas)])
    median_area = np.median(max_areas[1:]) * math.prod(image.relative_spacing[1:])
    return max(math.sqrt(median_area / math.pi), PARAMETERS.min_nucleus_radius)


def _find_allowed_pixels(image: Image, seeds: np.ndarray, max_distance: float | None) -> np.ndarray:
    """Return a mask of the valid pixels within `max_distance`, in the user's unit, of a seed."""
    if max_distance is None:
        return image.get_valid_mask()
    radius = image.to_internal_length(max_distance)
    return image.get_valid_mask() & dilate_mask(seeds > 0, radius, image.relative_spacing)


def _expand_to_nearest_seed(image: Image, seeds: np.ndarray) -> np.ndarray:
    nearest_indices = ndimage.distance_transform_edt(
        seeds == 0, image.relative_spacing, return_distances=False, return_indices=True
    )
    return seeds[*nearest_indices]


def _create_brightness_chart(contrast: Image, threshold: float, sensitivity: float) -> Chart:
    strengths = contrast.sample_pixels(CHART_SAMPLE_COUNT) / threshold
    return create_strength_chart("cells", "Pixels", strengths, sensitivity)
