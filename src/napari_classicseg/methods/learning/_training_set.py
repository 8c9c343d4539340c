"""The training pixels of the random forest: their features, their labels and their images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.arrays import Window
from ...core.errors import InputError
from ...core.image import Image
from ...core.method_call import ModelWeights
from ...core.parallel import map_parallel
from ...core.settings import StoredModel
from ...core.tiling import add_halo, get_compact_tile_shape, split_into_tiles
from ...numerics.filters.color import ColorTransform
from ...numerics.filters.filter_bank import get_filter_bank_halo, iter_invariant_responses
from ..clustering._stored_fit import translate_fit_errors
from ._model_identity import read_fit_version

FIT_VERSION = 2
MAX_SAMPLES_PER_CLASS = 1000  # In one image.
FEATURES_PER_CHANNEL = 16
UNNAMED_IMAGE_KEY = "unnamed"  # A fit of version 1 has no fingerprint of its image.


class PixelSamples(NamedTuple):
    """Annotated pixels."""

    features: np.ndarray  #: (sample, feature)
    labels: np.ndarray  #: (sample,)


@dataclass(frozen=True)
class TrainingSet:
    """The samples of several images, with the scales at which their features were computed."""

    colors: ColorTransform
    #: The widest sigma in pixels, in the image's unit and, if that is known, in millimeters.
    max_sigma_by_unit: list[float]
    samples_by_image: Mapping[str, PixelSamples]  #: The keys are the images' fingerprints.

    @classmethod
    def from_fit(cls, fit: StoredModel, image: Image) -> TrainingSet:
        """Parse a stored fit of any version, and check that it has the channels of `image`."""
        version = read_fit_version(fit, FIT_VERSION)
        with translate_fit_errors():
            training_set = cls._deserialize(_upgrade_fit(fit) if version == 1 else fit)
        stored_channel_count = len(training_set.colors.lows)
        if stored_channel_count != image.channel_count:
            raise InputError(
                f"The stored classifier is for {stored_channel_count} channels, but the image "
                f"has {image.channel_count}. Train a new classifier."
            )
        return training_set

    @classmethod
    def _deserialize(cls, fit: StoredModel) -> TrainingSet:
        colors = ColorTransform.from_stored(fit["colors"])
        feature_count = FEATURES_PER_CHANNEL * len(colors.lows)
        samples_by_image = {}
        for key in fit["images"]:
            labels = np.array(fit["samples"][f"{key}.labels"], np.int64)
            features = np.array(fit["samples"][f"{key}.features"], np.float32)
            features = features.reshape(len(labels), feature_count)
            samples_by_image[key] = PixelSamples(features, labels)
        if not samples_by_image:
            raise ValueError("It has no samples.")
        return cls(colors, [float(sigma) for sigma in fit["scale"]], samples_by_image)

    def to_fit(self) -> dict[str, object]:
        """Return the stored form. Its keys and the names of its arrays are a file format."""
        arrays = ModelWeights()
        for key, samples in self.samples_by_image.items():
            arrays[f"{key}.features"] = samples.features
            arrays[f"{key}.labels"] = samples.labels
        return {
            "version": FIT_VERSION,
            "colors": [list(self.colors.lows), list(self.colors.spans)],
            "scale": self.max_sigma_by_unit,
            "images": list(self.samples_by_image),
            "samples": arrays,
        }

    def pool_samples(self) -> PixelSamples:
        return _concatenate_samples(list(self.samples_by_image.values()))


def _concatenate_samples(groups: list[PixelSamples]) -> PixelSamples:
    return PixelSamples(
        np.concatenate([samples.features for samples in groups]),
        np.concatenate([samples.labels for samples in groups]),
    )


def _upgrade_fit(fit: StoredModel) -> dict[str, object]:
    """Convert a fit of version 1, which holds the samples of one image and no scale."""
    arrays = {
        f"{UNNAMED_IMAGE_KEY}.features": fit["samples"],
        f"{UNNAMED_IMAGE_KEY}.labels": fit["labels"],
    }
    return {"colors": fit["colors"], "scale": [], "images": [UNNAMED_IMAGE_KEY], "samples": arrays}


def compute_pixel_features(
    image: Image, colors: ColorTransform, max_sigma: float, window: Window
) -> np.ndarray:
    """Return (feature, pixel) in `window`: each channel, then its responses at three scales."""
    sigmas = (max_sigma / 4, max_sigma / 2, max_sigma)
    outer, inner = add_halo(window, get_filter_bank_halo(image, sigmas), image.shape_zyx)
    tile = image.crop(outer)
    rows = []
    for plane in colors.apply(tile):
        rows.append(plane[inner].reshape(-1))
        for sigma in sigmas:
            responses = iter_invariant_responses(plane, tile, sigma)
            rows.extend(response[inner].reshape(-1) for response in responses)
    return np.array(rows)


def sample_annotated_pixels(
    image: Image,
    colors: ColorTransform,
    max_sigma: float,
    flat_indices: np.ndarray,
    labels: np.ndarray,
    seed: int,
) -> PixelSamples:
    """Compute the features of up to `MAX_SAMPLES_PER_CLASS` random pixels of each label."""
    rng = np.random.default_rng(seed)
    selected = np.concatenate(
        [
            rng.permutation(np.flatnonzero(labels == label))[:MAX_SAMPLES_PER_CLASS]
            for label in np.unique(labels)
        ]
    )
    coordinates = np.column_stack(np.unravel_index(flat_indices[selected], image.shape_zyx))
    labels = labels[selected]

    def sample_tile(tile: Window) -> PixelSamples:
        tile_starts = [axis_slice.start for axis_slice in tile]
        tile_stops = [axis_slice.stop for axis_slice in tile]
        is_in_tile = ((coordinates >= tile_starts) & (coordinates < tile_stops)).all(1)
        if not is_in_tile.any():
            no_features = np.empty((0, image.channel_count * FEATURES_PER_CHANNEL))
            return PixelSamples(no_features, labels[:0])
        # Features are computed only in the bounding box of the tile's samples.
        points = coordinates[is_in_tile]
        starts = points.min(0)
        stops = points.max(0) + 1
        box = tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))
        features = compute_pixel_features(image, colors, max_sigma, box)
        columns = np.ravel_multi_index(tuple((points - starts).T), tuple(stops - starts))
        return PixelSamples(features[:, columns].T, labels[is_in_tile])

    tiles = split_into_tiles(image.shape_zyx, get_compact_tile_shape(image))
    samples = _concatenate_samples(map_parallel(sample_tile, tiles))
    features = np.ascontiguousarray(samples.features.round(5), np.float32)
    return PixelSamples(features, samples.labels.astype(np.int64))
