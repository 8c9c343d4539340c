"""The method `nuclei`. Its stages are in the subpackage `_nuclei`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from ...core.arrays import Array, Window
from ...core.charts import Chart
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.notices import QualityWarning
from ...core.result import Segmentation, segmentation
from ...core.settings import Length, Objects, ShowsCircle, Size
from ...numerics.histograms.intensity import Channel, resolve_channel
from ...numerics.morphology.tiled_labels import TiledLabels, label_tiles, prepare_for_tiling
from .._partition import create_size_chart
from ._distance_watershed import Waist, resolve_waist
from ._nuclei.candidates import (
    SIZE_COLUMN,
    compute_strengths,
    find_candidates,
    smooth_and_subtract_background,
)
from ._nuclei.channel_selection import calibrate_channel, select_nuclear_channel
from ._nuclei.detection_parameters import (
    CANDIDATE_PARAMETERS,
    FLUORESCENCE_PRESET,
    HISTOLOGY_PRESET,
    DetectionParameters,
    derive_detection_parameters,
)
from ._nuclei.normalization import estimate_typical_nucleus, normalize_nuclear_channel
from ._nuclei.radial_contours import compute_contour_strengths, find_contour_candidates
from ._nuclei.scale_space import get_field_width
from ._nuclei.size_estimation import ObjectEstimate
from ._sensitivity import Sensitivity, create_strength_chart

NO_OBJECTS_NOTICE = (
    "Nothing round stands out from the noise. If there are nuclei, give their `diameter`."
)
TEXTURE_WARNING = QualityWarning(
    "The objects that set the diameter may be texture, noise or grains of chromatin. "
    "If the nuclei are larger, give their `diameter`."
)
LARGE_OBJECT_WARNING = QualityWarning(
    "The typical object spans half the field, so it may be the well or a piece of "
    "tissue. If the nuclei are smaller, give their `diameter`."
)


@dataclass(frozen=True)
class SizeCheckParameters:
    """Limits beyond which an estimated diameter causes a warning."""

    #: Pixels. Blobs up to this radius are indistinguishable from noise.
    min_reliable_radius: float = 2.2
    #: With a lower `ObjectEstimate.polarity_confidence`, the size may be that of a texture.
    min_polarity_confidence: float = 0.72
    #: Fraction of the field width. An object with a larger radius may be the well or the tissue.
    max_relative_radius: float = 1 / 4
    #: Pixels. A radius up to this is plausible in a field of any width.
    plausible_radius: float = 20


PARAMETERS = SizeCheckParameters()


@method(
    "Nuclei",
    "regions",
    dock="Objects",
    aliases=("count cells", "DAPI", "hematoxylin", "IdentifyPrimaryObjects"),
    scaling="overlapping",
    bytes_per_pixel=12,
    picks_channel=True,
    calibrate=calibrate_channel,
)
def nuclei(
    image: Image,
    *,
    diameter: Annotated[Length | None, ShowsCircle] = None,
    objects: Objects | None = None,
    channel: Channel = None,
    sensitivity: Sensitivity = 1.0,
    waist: Waist = None,
    min_size: Size | None = None,
) -> Segmentation:
    """Give each nucleus, or other roundish object, its own label.

    The size and contrast of a typical object are estimated from the round blobs of the image. Each
    object is then outlined at its own threshold, where its edge is steepest, and touching ones are
    split at their waists and dark seams. A candidate is kept if it exceeds the noise and has a
    distinct edge that is in focus. In a stained section, the contour of each nucleus is traced
    instead, so it may be pale inside. `maps["flattened"]` is the image with its background
    subtracted.

    Parameters
    ----------
    diameter
        The width of a typical object, across its short side. By default it is estimated.
    objects
        Whether they are brighter or darker than their background. By default this is recognized.
        In a stain, nuclei are always the dense objects.
    channel
        A number from 0, a name or a stain. By default the channel that is named like nuclei or
        looks like them. In a stained color image that is "hematoxylin+dab", which shows blue and
        brown nuclei, or "hematoxylin" if there is eosin or the DAB is not nuclear.
    min_size
        Smaller objects are dropped. By default, those under about half the diameter.

    References
    ----------
    Amini, Weymouth and Jain (1990). Using dynamic programming for solving variational problems in
    vision. IEEE Transactions on Pattern Analysis and Machine Intelligence 12, 855-867.

    Lindeberg (1998). Feature detection with automatic scale selection. International Journal of
    Computer Vision 30, 79-116.

    Najman and Couprie (2006). Building the component tree in quasi-linear time. IEEE Transactions
    on Image Processing 15, 3531-3539.

    Ruifrok and Johnston (2001). Quantification of histochemical staining by color deconvolution.
    Analytical and Quantitative Cytology and Histology 23, 291-299.

    Examples
    --------
    >>> y, x = np.ogrid[:40, :60]
    >>> pair = (np.hypot(y - 20, x - 21) < 10) | (np.hypot(y - 20, x - 39) < 10)
    >>> int(cs.nuclei(pair).labels.max())
    2
    """
    result = _segment_nuclei(
        prepare_for_tiling(image), diameter, objects, channel, sensitivity, waist, min_size
    )
    if not image.is_lazy:  # A large image in memory is processed lazily, tile by tile.
        result.labels = np.asarray(result.labels)
    return result


def _segment_nuclei(
    image: Image,
    diameter: float | None,
    objects: str | None,
    channel: int | str | None,
    sensitivity: float,
    waist: float | None,
    min_size: float | None,
) -> Segmentation:
    """Estimate the typical nucleus, find all candidates, and keep the strong ones."""
    if channel is None:
        nuclear_channel = select_nuclear_channel([image])
    else:
        nuclear_channel = resolve_channel(image, channel)
    chosen: dict[str, object] = {} if nuclear_channel is None else {"channel": nuclear_channel}
    gray, intensity_span = normalize_nuclear_channel(image, nuclear_channel)
    is_stained = bool(gray.stain)
    if is_stained:
        objects = "bright"  # Dark pixels of a stained image have a high optical density.
    is_section = is_stained and gray.ndim == 2
    estimate = estimate_typical_nucleus(gray, objects, diameter, is_section)
    if estimate is None:
        empty_labels = np.zeros_like(gray.gray, np.uint8)
        return segmentation(
            gray, empty_labels, "regions", chosen=chosen, notices=[NO_OBJECTS_NOTICE]
        )

    has_blobs = estimate.total_weight > 0
    preset = HISTOLOGY_PRESET if is_stained or not has_blobs else FLUORESCENCE_PRESET
    parameters = derive_detection_parameters(gray, estimate, preset, waist, min_size)
    candidates = _find_scored_candidates(gray, parameters, use_contours=is_section and has_blobs)
    labels = candidates.select_labels(1 / sensitivity)

    charts: dict[str, Callable[[], Chart]] = {
        "Histogram": partial(_create_candidate_chart, gray, candidates, sensitivity)
    }
    if not gray.is_lazy:
        charts["Object sizes"] = lambda: create_size_chart(gray, labels)
    chosen["objects"] = "bright" if estimate.polarity > 0 else "dark"
    chosen["diameter"] = 2 * estimate.radius * image.min_spacing
    chosen["waist"] = resolve_waist(waist, image.ndim)
    chosen["min_size"] = max(parameters.min_size, 0) * gray.pixel_volume
    return segmentation(
        gray,
        labels,
        "regions",
        maps={
            "flattened": lambda: _compute_contrast(gray, parameters) * np.float32(intensity_span)
        },
        charts=charts,
        chosen=chosen,
        notices=_check_estimated_size(image, estimate) if diameter is None else [],
    )


@dataclass(frozen=True)
class _ScoredCandidates:
    """All candidates for nuclei. The arrays are indexed by label, from the background's 0."""

    labels: TiledLabels
    is_large_enough: np.ndarray
    strengths: np.ndarray  #: At least 1 for a nucleus, and 0 for a candidate that is too small.

    def select_labels(self, min_strength: float) -> Array:
        """Return consecutive labels for the candidates with at least `min_strength`."""
        is_selected = self.strengths >= min_strength
        return self.labels.apply_lookup_table(np.cumsum(is_selected) * is_selected)


def _find_scored_candidates(
    gray: Image, parameters: DetectionParameters, use_contours: bool
) -> _ScoredCandidates:
    """Find candidates by radial contours if `use_contours` is set, and else by thresholds."""
    labels = _label_candidates(gray, parameters, use_contours)
    is_large_enough = labels.sums[:, SIZE_COLUMN] >= max(parameters.min_size, 1)
    sums = labels.sums[is_large_enough]
    strengths = np.zeros(len(labels.sums))
    if use_contours:
        strengths[is_large_enough] = compute_contour_strengths(sums)
    else:
        strengths[is_large_enough] = compute_strengths(sums, parameters)
    return _ScoredCandidates(labels, is_large_enough, strengths)


@cache_on_image
def _label_candidates(
    gray: Image, parameters: DetectionParameters, use_contours: bool
) -> TiledLabels:
    halo = _get_halo(gray, parameters)
    if not use_contours:
        return label_tiles(gray, partial(find_candidates, parameters=parameters), halo)
    label_tile = partial(
        find_contour_candidates, estimate=parameters.estimate, waist=parameters.waist
    )
    # A contour competes with those that it overlaps, so it depends on pixels twice as far away.
    return label_tiles(gray, label_tile, [2 * length for length in halo])


def _get_halo(gray: Image, parameters: DetectionParameters) -> list[int]:
    background_scale = CANDIDATE_PARAMETERS.background_scale * parameters.estimate.radius
    return [math.ceil(length) for length in gray.to_pixels_per_axis(background_scale)]


def _compute_contrast(gray: Image, parameters: DetectionParameters) -> Array:
    """Return the smoothed image above its background, as a lazy array if `gray` is lazy."""

    def compute_chunk(chunk: Image) -> np.ndarray:
        contrast, _ = smooth_and_subtract_background(chunk, parameters)
        return contrast

    if gray.is_lazy:
        return gray.map_chunks(compute_chunk, np.float32, _get_halo(gray, parameters))
    return compute_chunk(gray)


def _create_candidate_chart(
    gray: Image, candidates: _ScoredCandidates, sensitivity: float
) -> Chart:
    """Return a histogram of the strengths, which previews the labels while its line is dragged."""

    def compute_preview(levels: Sequence[float], window: Window) -> np.ndarray:
        labels = candidates.select_labels(levels[0])
        return np.asarray(labels[gray.to_zyx(window, slice(None))])

    strengths = candidates.strengths[candidates.is_large_enough]
    chart = create_strength_chart("nuclei", "Candidates", strengths, sensitivity)
    return replace(
        chart, x_label="Contrast over the automatic level", compute_preview=compute_preview
    )


def _check_estimated_size(image: Image, estimate: ObjectEstimate) -> list[str]:
    """Return warnings if the estimated radius may be that of something other than nuclei."""
    warnings: list[str] = []
    is_small = estimate.radius <= PARAMETERS.min_reliable_radius
    if is_small or estimate.polarity_confidence < PARAMETERS.min_polarity_confidence:
        warnings.append(TEXTURE_WARNING)
    max_radius = get_field_width(image) * PARAMETERS.max_relative_radius
    if estimate.radius > max(max_radius, PARAMETERS.plausible_radius):
        warnings.append(LARGE_OBJECT_WARNING)
    return warnings
