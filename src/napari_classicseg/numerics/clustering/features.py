"""Pixel features on a common scale, computed tile by tile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from ...core.arrays import Array, Window
from ...core.image import Image, cache_on_image
from ...core.parallel import map_parallel, map_tiles
from ...core.settings import Advanced, Blur, Help, Weight
from ...core.tiling import add_halo, get_compact_tile_shape, get_row_tile_shape, split_into_tiles
from ...core.validation import check_memory
from ..filters.color import ColorSpace, ColorTransform, fit_color_transform
from ..filters.filter_bank import (
    apply_gaussian_extended,
    compute_first_derivatives,
    compute_oriented_responses,
    get_filter_bank_halo,
)
from ..filters.separable_filters import apply_gaussian
from ..histograms.intensity import blur_image

SAMPLE_PIXEL_COUNT = 1 << 17
TEXTURE_SIGMAS = (1.0, 2.0)  # The scales of the filter bank, as internal lengths.
TEXTURE_POOLING_SIGMA = 4.0  # The Gaussian that averages the filter energies.
_WEIGHT_HELP = "At 1 it counts as much as the intensities; 0 is off."


@dataclass(frozen=True)
class Features:
    """The settings of a method that clusters pixels."""

    color_space: Annotated[
        ColorSpace, Advanced, Help('"lab" and "luv" convert RGB to a perceptually uniform space.')
    ] = "raw"
    position: Annotated[
        Weight, Advanced, Help(f"The weight of a pixel's coordinates. {_WEIGHT_HELP}")
    ] = 0.0
    derivatives: Annotated[
        Weight,
        Advanced,
        Help(f"The weight of the absolute derivative along each axis. {_WEIGHT_HELP}"),
    ] = 0.0
    texture: Annotated[
        Weight, Advanced, Help(f"The weight of the local energy of a filter bank. {_WEIGHT_HELP}")
    ] = 0.0
    blur: Blur = 0.0

    @property
    def is_spatial(self) -> bool:
        """Whether any feature depends on a pixel's position or on its neighbors."""
        return bool(self.position or self.derivatives or self.texture)


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """The features of an image: its channels, then position, derivatives and texture.

    A normalized feature value `x` corresponds to `offsets + units * x` in the user's units.
    """

    image: Image
    settings: Features
    colors: ColorTransform
    gains: np.ndarray  #: The factor of each spatial feature. These follow the channels.

    @property
    def names(self) -> list[str]:
        """The display name of each feature."""
        axis_codes = "zyx"[-self.image.ndim :]
        names = self._get_channel_names()
        if self.settings.position:
            names += [f"Position {code}" for code in axis_codes]
        if self.settings.derivatives:
            names += [f"Derivative {code}" for code in axis_codes]
        texture_count = self.image.channel_count + len(self.gains) - len(names)
        return names + [f"Texture {index + 1}" for index in range(texture_count)]

    def _get_channel_names(self) -> list[str]:
        if self.colors.space == "lab":
            return ["L*", "a*", "b*"]
        if self.colors.space == "luv":
            return ["L*", "u*", "v*"]
        if self.image.channel_count == 1:
            return ["Intensity"]
        if self.image.rgb:
            return ["Red", "Green", "Blue"]
        return [f"Channel {channel}" for channel in range(self.image.channel_count)]

    @property
    def offsets(self) -> np.ndarray:
        channel_offsets = self.colors.lows if self.colors.space == "raw" else np.zeros(3)
        return np.concatenate([channel_offsets, np.zeros(len(self.gains))])

    @property
    def units(self) -> np.ndarray:
        """For each feature, the difference in the user's units that is normalized to 1."""
        colors = self.colors
        channel_units = colors.spans if colors.space == "raw" else np.full(3, colors.unit)
        spatial_units = np.full(len(self.gains), colors.unit)
        if self.settings.position:
            spatial_units[: self.image.ndim] = self.image.min_spacing
        return np.concatenate([channel_units, spatial_units / self.gains])

    def compute_features(self, window: Window) -> np.ndarray:
        """Return the normalized float32 features of `window`, with the axes (feature, z, y, x)."""
        if not self.settings.is_spatial:
            return self.colors.apply(self.image.crop(window))
        outer, inner = add_halo(window, self._get_halo(), self.image.shape_zyx)
        crop = self.image.crop(outer)
        planes = self.colors.apply(crop)
        spatial_features = self._compute_spatial_features(crop, planes, outer)
        # While `fit_feature_space` measures the variances, one gain of 1 applies to all features.
        gains = np.resize(self.gains, len(spatial_features))
        scaled_features = [
            feature[inner] * gain for feature, gain in zip(spatial_features, gains, strict=True)
        ]
        return np.array([*planes[:, *inner], *scaled_features], np.float32)

    def _get_halo(self) -> list[int]:
        if self.settings.texture:
            filter_halo = get_filter_bank_halo(self.image, TEXTURE_SIGMAS)
            pooling_halo = get_filter_bank_halo(self.image, [TEXTURE_POOLING_SIGMA])
            return np.add(filter_halo, pooling_halo).tolist()
        if self.settings.derivatives:
            return get_filter_bank_halo(self.image, [1])
        return [0, 0, 0]

    def _compute_spatial_features(
        self, crop: Image, planes: np.ndarray, window: Window
    ) -> list[np.ndarray]:
        """Return the unscaled spatial features of `crop`, which is `window` of the image."""
        lightness = planes.mean(0) if self.colors.space == "raw" else planes[0]
        features: list[np.ndarray] = []
        if self.settings.position:
            coordinates = np.broadcast_arrays(*np.ogrid[window])
            for axis in range(3 - crop.ndim, 3):
                features.append(coordinates[axis] * crop.relative_spacing[axis])
        if self.settings.derivatives:
            smoothed = apply_gaussian_extended(lightness, crop, 1)
            features += map(np.abs, compute_first_derivatives(smoothed, crop, 1))
        if self.settings.texture:
            features += _compute_texture_energies(lightness, crop)
        return features

    def sample_features(self) -> np.ndarray:
        """Return the features of a sample of the valid pixels, as (feature, pixel)."""
        if self.settings.is_spatial:
            return sample_feature_columns(self.image, self.compute_features, SAMPLE_PIXEL_COUNT)
        pixels = self.image.sample_pixels(SAMPLE_PIXEL_COUNT)
        return self.colors.apply(Image(pixels[None, None], None, (len(pixels),)))[:, 0, 0]

    def map_features(
        self, function: Callable[[np.ndarray, np.ndarray | None], np.ndarray], dtype: DTypeLike
    ) -> Array:
        """Assemble a (z, y, x) array from `function(points, valid)` on each tile.

        `points` is (feature, pixel), `valid` is flat or None, and the result has one value for
        each pixel. A lazy image gives a lazy result.
        """
        image = self.image
        colors = self.colors  # The dask tasks must not reference `self`, which holds the graph.

        def process_chunk(chunk: Image) -> np.ndarray:
            chunk_space = FeatureSpace(chunk, Features(), colors, np.empty(0))
            return chunk_space.map_features(function, dtype)

        def process_tile(window: Window) -> np.ndarray:
            features = self.compute_features(window)
            valid = None if image.valid is None else image.valid[window].reshape(-1)
            return function(features.reshape(len(features), -1), valid).reshape(features.shape[1:])

        if image.is_lazy:
            return image.map_chunks(process_chunk, dtype)
        if self.settings.is_spatial:
            tile_shape = get_compact_tile_shape(image)
        else:
            tile_shape = get_row_tile_shape(image)
        return map_tiles(process_tile, np.empty(image.shape_zyx, dtype), tile_shape)


def _compute_texture_energies(lightness: np.ndarray, crop: Image) -> list[np.ndarray]:
    """Return the local mean magnitude of each pair of edge and bar filters."""
    responses = compute_oriented_responses(lightness, crop, TEXTURE_SIGMAS)
    responses = responses.reshape(len(TEXTURE_SIGMAS), 2, -1, *crop.shape_zyx)
    energies = np.hypot(responses[:, 0], responses[:, 1]).reshape(-1, *crop.shape_zyx)
    sigmas = crop.to_pixels_per_axis(TEXTURE_POOLING_SIGMA)
    return [apply_gaussian(energy, sigmas, crop.valid) for energy in energies]


def sample_feature_columns(
    image: Image, compute_features: Callable[[Window], np.ndarray], pixel_count: int
) -> np.ndarray:
    """Return the features of about `pixel_count` random valid pixels, as (feature, pixel).

    `compute_features` returns (feature, z, y, x) for a window. The sample is deterministic.
    """
    fraction = min(pixel_count / image.valid_count, 1)

    def sample_tile(window: Window) -> np.ndarray:
        valid_indices = np.flatnonzero(image.crop(window).get_valid_mask())
        count = int(np.ceil(len(valid_indices) * fraction))
        indices = np.random.default_rng(0).choice(valid_indices, count, replace=False)
        features = compute_features(window)
        return features.reshape(len(features), -1)[:, indices]

    windows = [
        window
        for window in split_into_tiles(image.shape_zyx, get_compact_tile_shape(image))
        if image.valid is None or image.valid[window].any()
    ]
    return np.concatenate(map_parallel(sample_tile, windows), axis=1)


@cache_on_image
def fit_feature_space(image: Image, settings: Features) -> tuple[FeatureSpace, np.ndarray]:
    """Return the normalized feature space of `image`, and a (feature, pixel) sample of it."""
    image = blur_image(image, settings.blur)
    if settings.is_spatial:
        check_memory(image.size, 32)
        image = image.load()
    colors = fit_color_transform(image, settings.color_space)
    unit_gains = np.ones(1 if settings.is_spatial else 0)
    space = FeatureSpace(image, settings, colors, unit_gains)
    points = space.sample_features()
    gains = _compute_gains(image, settings, points.var(1, dtype=float))
    points[image.channel_count :] *= np.array(gains, np.float32)[:, None]
    return replace(space, gains=np.array(gains)), points


def _compute_gains(image: Image, settings: Features, variances: np.ndarray) -> list[float]:
    """Return gains that scale each feature group's total std to its weight times the channels'."""
    channel_std = np.sqrt(variances[: image.channel_count].sum()) or 1.0
    spatial_variances = variances[image.channel_count :]
    gains: list[float] = []
    for weight, feature_count in (
        (settings.position, image.ndim),
        (settings.derivatives, image.ndim),
        (settings.texture, len(spatial_variances)),  # All remaining features.
    ):
        if weight:
            group_variances = spatial_variances[len(gains) : len(gains) + feature_count]
            gain = weight * channel_std / max(np.sqrt(group_variances.sum()), 1e-4)
            gains += [gain] * len(group_variances)
    return gains
