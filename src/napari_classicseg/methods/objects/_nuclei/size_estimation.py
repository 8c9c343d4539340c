"""Estimation of the polarity, radius and contrast of the typical object from weighted blobs.

The weight of a blob depends on its own roundness and its own contrast relative to the noise, so a
few bright or large objects cannot outweigh the rest.
"""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SizeEstimationParameters:
    """Tuning constants for estimating the typical object."""

    #: The weight with which a blob of the opposite polarity counts against a radius.
    opposite_polarity_penalty: float = 1.5
    #: Quantile of the blobs' contrasts that is typical.
    contrast_quantile: float = 1 / 3
    #: Blobs. With this many, a radius has half its score, so one large object does not win by area.
    half_score_blob_count: float = 10
    #: The semi-minor axis of a nucleus over the radius of its blob.
    minor_axis_ratio: float = 0.82
    #: Octaves. The standard deviation of the radii within one population.
    radius_std: float = 0.4
    #: Histogram bins of the radius per octave.
    bins_per_octave: int = 10


PARAMETERS = SizeEstimationParameters()


@dataclass(frozen=True)
class ObjectEstimate:
    """The typical object of an image. Intensities are in the units of the normalized channel."""

    polarity: int  #: 1 for bright objects, -1 for dark ones.
    radius: float  #: The semi-minor axis, in pixels.
    contrast: float  #: The absolute difference from its surroundings.
    noise_std: float  #: Of a single pixel.
    #: The fraction of the blob weight at this radius that has this polarity; about 0.5 in texture.
    polarity_confidence: float
    total_weight: float  #: Of the supporting blobs; comparable between the channels of an image.


def estimate_typical_object(
    blobs: np.ndarray, polarity: int | None = None, radius: float | None = None
) -> ObjectEstimate | None:
    """Return the best supported estimate from the records of `find_blobs`.

    `polarity` and `radius` are estimated unless they are given. The result is None if no blob has
    the polarity.
    """
    if polarity is None:
        estimates = filter(None, (estimate_typical_object(blobs, sign, radius) for sign in (1, -1)))
        return max(estimates, key=lambda estimate: estimate.total_weight, default=None)
    has_polarity = polarity * blobs["contrast"] > 0
    if not has_polarity.any():
        return None
    if radius is None:
        log_radius = _find_modal_log_radius(blobs, has_polarity)
    else:
        log_radius = _find_nearest_log_radius(blobs, has_polarity, radius)
    similarities = _compute_similarities(np.log2(blobs["radius"]) - log_radius)
    both_polarities_weight = float(blobs["weight"] @ similarities)

    blobs = blobs[has_polarity]
    similarities = similarities[has_polarity]
    weights = blobs["weight"] * similarities
    total_weight = float(weights.sum())
    if not radius:
        radius = PARAMETERS.minor_axis_ratio * _compute_quantile(blobs["radius"], weights, 0.5)
    # The square root makes the weights nearly equal, so that bright blobs do not dominate.
    contrast_weights = np.sqrt(blobs["weight"]) * similarities
    contrast = _compute_quantile(
        polarity * blobs["contrast"], contrast_weights, PARAMETERS.contrast_quantile
    )
    return ObjectEstimate(
        polarity,
        radius,
        contrast,
        noise_std=_compute_quantile(blobs["noise_std"], weights, 0.5),
        polarity_confidence=total_weight / both_polarities_weight,
        total_weight=total_weight,
    )


def _find_nearest_log_radius(blobs: np.ndarray, has_polarity: np.ndarray, radius: float) -> float:
    """Return the log2 radius of the blob that best matches an object with this `radius`."""
    log_radii = np.log2(blobs["radius"][has_polarity])
    expected_log_radius = math.log2(radius / PARAMETERS.minor_axis_ratio)
    return log_radii[np.abs(log_radii - expected_log_radius).argmin()]


def _find_modal_log_radius(blobs: np.ndarray, has_polarity: np.ndarray) -> float:
    """Return the log2 radius at which the blobs with the polarity most outweigh the others."""
    bins_per_octave = PARAMETERS.bins_per_octave
    bins = (np.log2(blobs["radius"]) * bins_per_octave).round().astype(int)
    weights = blobs["weight"].astype(float)
    log_radii = np.unique(bins[has_polarity]) / bins_per_octave
    bin_log_radii = np.arange(bins.max() + 1) / bins_per_octave
    similarities = _compute_similarities(log_radii[:, None] - bin_log_radii)
    supporting = similarities @ np.bincount(bins, weights * has_polarity)
    opposing = similarities @ np.bincount(bins, weights * ~has_polarity)
    squared_weight_sums = similarities**2 @ np.bincount(bins, weights**2 * has_polarity)
    effective_counts = supporting**2 / squared_weight_sums
    # Texture has as many dark blobs as bright ones, so it cancels.
    net_weights = supporting - PARAMETERS.opposite_polarity_penalty * opposing
    scores = net_weights * effective_counts / (effective_counts + PARAMETERS.half_score_blob_count)
    return float(log_radii[np.argmax(scores)])


def _compute_similarities(log_radius_differences: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (log_radius_differences / PARAMETERS.radius_std) ** 2)


def _compute_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))
