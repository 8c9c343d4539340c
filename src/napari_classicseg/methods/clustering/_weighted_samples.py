"""Preparation for clustering: artifacts are excluded, and the other pixels are summarized."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.settings import StoredModel
from ...numerics.clustering.features import Features, FeatureSpace, fit_feature_space
from ...numerics.clustering.lloyd import sample_coreset
from ...numerics.filters.color import ColorTransform
from ...numerics.histograms.artifacts import exclude_artifacts
from ...numerics.histograms.intensity import (
    LUMINANCE_WEIGHTS,
    Gray,
    Intensities,
    compute_intensities,
)
from ._stored_fit import translate_fit_errors

HISTOGRAM_BIN_COUNT = 1024
CORESET_SIZE = 1 << 14


@dataclass(frozen=True)
class WeightedSamples:
    """The feature space of an image, and weighted points in it that represent its pixels."""

    space: FeatureSpace
    points: np.ndarray  #: (feature, point), on the normalized scale.
    weights: np.ndarray  #: (point,)
    intensities: Intensities | None  #: None unless intensity is the only feature.
    notices: tuple[str, ...] = ()

    @property
    def image(self) -> Image:
        return self.space.image

    def normalize(self, values: np.ndarray) -> np.ndarray:
        """Convert (..., feature) `values` from the features' own units to the normalized scale."""
        return (values - self.space.offsets) / self.space.units

    def to_feature_units(self, values: np.ndarray) -> np.ndarray:
        """Convert (..., feature) `values` from the normalized scale to the features' own units."""
        return values * self.space.units + self.space.offsets

    def order_by_brightness(self, centers: np.ndarray) -> np.ndarray:
        """Return the indices that sort the (class, feature) `centers` from dark to bright."""
        colors = centers[:, : self.image.channel_count]
        if self.space.colors.space != "raw":
            brightness = colors[:, 0]  # The lightness of L*a*b* or L*u*v*.
        elif self.image.rgb:
            brightness = colors @ LUMINANCE_WEIGHTS
        else:
            brightness = colors.sum(1)
        return np.argsort(brightness, kind="stable")


def summarize_pixels(
    image: Image,
    features: Features,
    exclude: str,
    class_count: int,
    seed: int,
    fit: StoredModel = None,
) -> WeightedSamples:
    """Summarize `image` on its own normalized scale, or on that of a stored `fit`."""
    samples = _compute_samples(image, features, exclude, min(class_count, 3), seed)
    return samples if fit is None else _apply_stored_scale(samples, fit, image.channel_count)


def serialize_scale(samples: WeightedSamples) -> dict[str, object]:
    """Return the entries of a stored fit that put another image on the same scale."""
    colors = samples.space.colors
    return {
        "colors": [list(colors.lows), list(colors.spans)],
        "gains": samples.space.gains.tolist(),
    }


def _apply_stored_scale(
    samples: WeightedSamples, fit: StoredModel, channel_count: int
) -> WeightedSamples:
    """Convert `samples` to the scale that `serialize_scale` wrote into `fit`."""
    with translate_fit_errors():
        colors = ColorTransform.from_stored(fit["colors"], samples.space.colors.space)
        gains = np.array(fit["gains"], float)
    stored_counts = (len(colors.lows), len(colors.spans), len(gains))
    if stored_counts != (channel_count, channel_count, len(samples.space.gains)):
        raise InputError(
            f"The stored fit is for {len(colors.lows)} channels and {len(gains)} other features, "
            "which this image and its settings do not give. Run again without `fit`."
        )
    rescaled = replace(samples, space=replace(samples.space, colors=colors, gains=gains))
    return replace(
        rescaled, points=rescaled.normalize(samples.to_feature_units(samples.points.T)).T
    )


@cache_on_image
def _compute_samples(
    image: Image, features: Features, exclude: str, class_count: int, seed: int
) -> WeightedSamples:
    """Summarize intensity alone by its histogram, and several features by a random coreset."""
    if image.channel_count == 1 and not features.is_spatial:
        gray = Gray(blur=features.blur)
        return _summarize_histogram(
            compute_intensities(image, gray, "bright", exclude, class_count)
        )
    notices: list[str] = []
    if exclude == "auto":
        image, notices = exclude_artifacts(image, class_count)
    space, feature_sample = fit_feature_space(image, features)
    if space.colors.has_per_channel_scale:
        notices.append("The channels' ranges differ widely, so each was scaled to count the same.")
    points, weights = sample_coreset(feature_sample, CORESET_SIZE, np.random.default_rng(seed))
    return WeightedSamples(space, points, weights, None, tuple(notices))


def _summarize_histogram(intensities: Intensities) -> WeightedSamples:
    """Return one point for each histogram bin, with the value range scaled to 0 to 1."""
    min_value = float(intensities.histogram.lows[0])
    span = intensities.histogram.span or 1.0
    values, counts = intensities.histogram.rebin_adaptive(HISTOGRAM_BIN_COUNT)
    colors = ColorTransform((min_value,), (span,))
    return WeightedSamples(
        space=FeatureSpace(intensities.image, Features(), colors, np.empty(0)),
        points=(values[None] - min_value) / span,
        weights=counts.astype(float),
        intensities=intensities,
        notices=tuple(intensities.notices),
    )
