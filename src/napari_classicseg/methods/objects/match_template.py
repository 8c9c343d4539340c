"""The method `match_template`: object detection by normalized cross-correlation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.notices import QualityWarning
from ...core.result import Segmentation, segmentation
from ...core.settings import Range, Role, StoredModel
from ...numerics.filters.cross_correlation import iter_correlations
from ...numerics.filters.separable_filters import apply_maximum_filter
from ...numerics.histograms.intensity import Channel
from ._preprocessing import compute_significance_threshold, normalize_channel
from ._sensitivity import to_user_coordinates
from ._templates import (
    compute_footprint,
    crop_template,
    deserialize_templates,
    pad_to_square,
    rotate_template,
    serialize_templates,
    validate_template,
)

SCORE_BIN_COUNT = 40


@dataclass(frozen=True)
class MatchingParameters:
    """Tuning constants of template matching. A score is a correlation coefficient."""

    #: Score. Lower peaks are not listed.
    min_peak_score: float = 0.2
    #: Score. The lower bound of the automatic `level`.
    min_automatic_level: float = 0.45
    #: Fraction of the best score, other than the template's own, that the automatic `level` is.
    best_score_fraction: float = 0.75
    #: Score. A peak at least this high is the template matching itself.
    self_match_score: float = 0.999
    #: Fraction of a match's footprint. If better matches cover this much, it is removed.
    max_overlap: float = 0.3


PARAMETERS = MatchingParameters()


@method(
    "Find similar",
    "regions",
    dock="Objects",
    aliases=("template matching", "cross-correlation", "find by example"),
    hint="Draw a box around one example, with a little of its background.",
    tool="box",
    freezes=True,
    learns=True,
)
def match_template(
    image: Image,
    *,
    box: Annotated[Any, Role.COORDINATES] = None,
    template: Annotated[Any, Role.MODEL] = None,
    level: Annotated[float | None, Range(PARAMETERS.min_peak_score, 1)] = None,
    rotations: Annotated[int, Range(1, 72)] = 1,
    channel: Channel = None,
    fit: StoredModel = None,
) -> Segmentation:
    """Give a label to each object that resembles an example.

    The score is the normalized cross-correlation, so it is independent of brightness and contrast.
    Each label has the shape of the object in the example. `points` holds the centers of the
    matching boxes, and `maps["correlation"]` the scores. A `box` or `template` adds to the examples
    of a `fit`.

    Parameters
    ----------
    box
        Two opposite corners of the example, in pixels.
    template
        The example as a small array of its own, with one channel.
    level
        The minimum score, where 1 is a perfect match. By default it follows the best matches.
    rotations
        The number of evenly spaced angles to try, in the plane of the last two axes.

    References
    ----------
    Lewis (1995). Fast normalized cross-correlation. Vision Interface, 120-123.

    Examples
    --------
    >>> image = np.zeros((20, 40))
    >>> image[4:9, 4:9], image[11:16, 25:30] = 1, 3
    >>> cs.match_template(image, box=[(2, 2), (10, 10)]).points.tolist()
    [[6.0, 6.0], [13.0, 27.0]]
    """
    signal = normalize_channel(image, channel)
    gray = signal.image
    templates = [] if fit is None else deserialize_templates(image, fit)
    if template is not None:
        templates.append(validate_template(image, template))
    if box is not None:
        templates.append(crop_template(gray, box))
    if not templates:
        raise InputError("There is no example. Give a `box` around one, or a `template`.")

    scores, best_variants, footprints = _correlate_variants(gray, templates, rotations)
    min_shape = np.min([array.shape for array in templates], axis=0)
    peaks = _find_score_peaks(scores, radii=min_shape // 4)
    peak_scores = scores[*peaks.T]
    if level is None:
        trial_count = gray.valid_count * len(footprints)
        level = _choose_level(peak_scores, int(min_shape.prod()), trial_count)
    matches = peaks[peak_scores >= level]
    match_footprints = [footprints[variant] for variant in best_variants[*matches.T]]
    labels, centers = _label_matches(gray, matches, match_footprints)

    notices = list(signal.notices)
    if box is not None and len(centers) == 1:
        notices.append(
            QualityWarning("Only the example itself matches. Lower `level`, or raise `rotations`.")
        )
    frozen_settings = {
        "fit": serialize_templates(image, templates),
        "box": None,
        "template": None,
        "level": level,
        "rotations": rotations,
        "channel": channel,
    }
    return segmentation(
        gray,
        labels,
        "regions",
        maps={"correlation": lambda: scores},
        charts={"Scores": lambda: _create_score_chart(peak_scores, level)},
        chosen={"level": level},
        notices=notices,
        points=to_user_coordinates(image, centers),
        frozen=MethodCall("match_template", frozen_settings),
    )


def _create_score_chart(peak_scores: np.ndarray, level: float) -> Chart:
    """Return a histogram of `peak_scores` with a draggable line that sets `level`."""
    min_score = PARAMETERS.min_peak_score

    def create_call(levels: Sequence[float]) -> MethodCall:
        return MethodCall("match_template", {"level": min(max(levels[0], min_score), 1.0)})

    counts, edges = np.histogram(peak_scores, SCORE_BIN_COUNT, (min_score, 1))
    return Chart(
        "Correlation", "Peaks", bars=(edges, counts), levels=[level], create_call=create_call
    )


def _correlate_variants(
    image: Image, templates: list[np.ndarray], rotation_count: int
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Correlate `image` with each variant, which is one template at one angle.

    Return each pixel's best score, the index of the variant that has it, and the footprint of each
    variant.
    """
    best_scores = np.full(image.shape_zyx, -1, np.float32)
    best_variants = np.zeros(image.shape_zyx, np.uint16)
    footprints: list[np.ndarray] = []
    spacing = image.relative_spacing
    angles = np.arange(rotation_count) * 2 * math.pi / rotation_count
    for template in templates:
        padded = pad_to_square(template, spacing) if rotation_count > 2 else template
        variants = [rotate_template(padded, angle, spacing) for angle in angles]
        for variant, scores in zip(variants, iter_correlations(image, variants), strict=True):
            best_variants[scores > best_scores] = len(footprints)
            np.maximum(best_scores, scores, out=best_scores)
            footprints.append(compute_footprint(variant))
    # Rounding prevents the errors of the FFT from deciding between equal matches.
    return best_scores.round(4) * image.get_valid_mask(), best_variants, footprints


def _find_score_peaks(scores: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return rows of (z, y, x) for the maxima within `radii`, in descending order of score."""
    local_maxima = apply_maximum_filter(scores, np.maximum(radii, 1).tolist())
    peaks = np.argwhere((scores == local_maxima) & (scores >= PARAMETERS.min_peak_score))
    return peaks[np.argsort(-scores[*peaks.T], kind="stable")]


def _choose_level(peak_scores: np.ndarray, template_size: int, trial_count: int) -> float:
    """Return a threshold that is near the best of the descending `peak_scores` and above noise."""
    # In noise, the Fisher transform of a correlation has the standard deviation 1 / sqrt(n - 3).
    z_score = compute_significance_threshold(trial_count)
    max_noise_score = math.tanh(z_score / math.sqrt(max(template_size - 3, 1)))
    has_self_match = len(peak_scores) > 0 and peak_scores[0] >= PARAMETERS.self_match_score
    other_scores = peak_scores[1:] if has_self_match else peak_scores
    relative_level = PARAMETERS.best_score_fraction * float(other_scores.max(initial=0))
    level = max(PARAMETERS.min_automatic_level, max_noise_score, relative_level)
    return round(min(level, PARAMETERS.self_match_score), 3)


def _label_matches(
    image: Image, matches: np.ndarray, footprints: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Draw each match's footprint in order, unless earlier ones overlap too much of it.

    Return the labels, numbered in raster order of their centers, and those (z, y, x) centers.
    """
    labels = np.zeros(image.shape_zyx, np.int32)
    is_valid = image.get_valid_mask()
    accepted_centers = []
    for center, footprint in zip(matches.tolist(), footprints, strict=True):
        corner = np.subtract(center, np.array(footprint.shape) // 2)
        starts = corner.clip(0)
        stops = np.minimum(corner + footprint.shape, image.shape_zyx)
        window = tuple(map(slice, starts, stops, strict=True))
        footprint_window = tuple(map(slice, starts - corner, stops - corner, strict=True))
        mask = footprint[footprint_window] & is_valid[window]
        is_labeled = labels[window] > 0
        if np.count_nonzero(mask & is_labeled) < PARAMETERS.max_overlap * np.count_nonzero(mask):
            accepted_centers.append(center)
            labels[window][mask & ~is_labeled] = len(accepted_centers)
    centers = np.reshape(accepted_centers, (-1, 3)).astype(int)
    raster_order = np.lexsort(centers.T[::-1])
    lookup_table = np.append(0, np.argsort(raster_order) + 1).astype(np.int32)
    return lookup_table[labels], centers[raster_order]
