import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from ...core.arrays import Window
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.notices import QualityWarning
from ...core.parallel import map_tiles
from ...core.result import Segmentation, get_label_dtype, segmentation
from ...core.seeds import Seeds
from ...core.settings import Advanced, Length, RandomState, Range, Smoothness, StoredModel
from ...core.tiling import get_compact_tile_shape
from ...numerics.clustering.potts import find_argmax, smooth_probabilities
from ...numerics.filters.color import ColorTransform, fit_color_transform
from .._diagnostics import create_class_chart
from ._forest import Forest, accumulate_votes, train_forest
from ._model_identity import compute_fingerprint, compute_uncertainty
from ._training_set import TrainingSet, compute_pixel_features, sample_annotated_pixels

DEFAULT_MAX_SIGMA = 4.0  # Pixels.
MAX_CLASS_COUNT = 64
#: Added to each probability before smoothing, so that neighbors can outweigh a unanimous vote.
PROBABILITY_FLOOR = np.float32(0.02)


@method(
    "Learn from strokes",
    "classes",
    dock="Clustering",
    aliases=("pixel classifier", "random forest", "Weka", "ilastik"),
    tool="scribbles",
    freezes=True,
    learns=True,
    hint="Paint a few strokes for each class. Press N for the next label.",
)
def classify_pixels(
    image: Image,
    seeds: Seeds,
    *,
    background: Annotated[int | None, Range(1)] = None,
    scale: Length | None = None,
    smoothness: Smoothness = 0.0,
    trees: Annotated[int, Range(1, 500), Advanced] = 24,
    random_state: RandomState = 0,
    fit: StoredModel = None,
) -> Segmentation:
    """Train a random forest on a few strokes for each class, and label all pixels with it.

    Its features are each channel and, at three scales, its level, slope, curvature and local
    contrast. `probabilities` follows the rising order of the labels. `maps["uncertainty"]` is 1
    where the two best classes tie and 0 where the forest is unanimous: paint there next.

    `frozen` holds the marked pixels' features. With that `fit` alone, other images are labeled.
    With `fit` and strokes, the forest learns from all images so far; new strokes on an earlier
    image replace its old ones.

    Parameters
    ----------
    background
        The label of the strokes on the background. That class gets label 0.
    scale
        The sigma of the widest feature; 4 pixels by default.
    trees
        More trees are steadier and slower.

    References
    ----------
    Breiman (2001). Random forests. Machine Learning 45, 5-32.

    Examples
    --------
    >>> image, strokes = np.tile(np.repeat([0, 9], 4), (8, 1)), np.zeros((8, 8), int)
    >>> strokes[:4, :4], strokes[:4, 4:] = 1, 2
    >>> cs.classify_pixels(image, scribbles=strokes).labels[7].tolist()
    [1, 1, 1, 1, 2, 2, 2, 2]
    """
    max_sigma = DEFAULT_MAX_SIGMA if scale is None else image.to_internal_length(scale)
    training_set = _update_training_set(image, seeds, max_sigma, fit, random_state)
    samples = training_set.pool_samples()
    class_labels = _validate_class_labels(samples.labels, background)
    forest = train_forest(samples.features, samples.labels, trees, random_state)

    probabilities = _predict_probabilities(image, training_set.colors, max_sigma, forest)
    if smoothness:
        probabilities = _smooth_votes(image, probabilities, class_labels, smoothness)
    output_labels = np.where(class_labels == background, 0, class_labels)
    output_labels = output_labels.astype(get_label_dtype(class_labels[-1]))
    labels = output_labels[find_argmax(probabilities)]
    frozen_settings = {"fit": training_set.to_fit(), "points": None, "scribbles": None}
    return segmentation(
        image,
        labels,
        "classes",
        probabilities=lambda: probabilities,
        probability_labels=tuple(output_labels.tolist()),
        maps={"uncertainty": lambda: compute_uncertainty(probabilities, image)},
        charts={"Histogram": lambda: create_class_chart(image, labels)},
        notices=_check_feature_scale(training_set, _convert_sigma_to_all_units(image, max_sigma)),
        chosen={"scale": max_sigma * image.min_spacing},
        frozen=MethodCall("classify_pixels", frozen_settings),
    )


def _update_training_set(
    image: Image, seeds: Seeds, max_sigma: float, fit: StoredModel, random_seed: int
) -> TrainingSet:
    """Return the samples of `fit`, with those of `seeds` replacing any earlier ones of `image`."""
    training_set = None if fit is None else TrainingSet.from_fit(fit, image)
    flat_indices, labels = seeds.locate(image, required=training_set is None)
    if training_set and not len(flat_indices):
        return training_set
    key = compute_fingerprint(image)
    if training_set is None or list(training_set.samples_by_image) == [key]:
        # No other image depends on the stored scales, so this image sets them.
        max_sigma_by_unit = _convert_sigma_to_all_units(image, max_sigma)
        training_set = TrainingSet(fit_color_transform(image), max_sigma_by_unit, {})
    samples = sample_annotated_pixels(
        image, training_set.colors, max_sigma, flat_indices, labels, random_seed
    )
    return replace(training_set, samples_by_image={**training_set.samples_by_image, key: samples})


def _validate_class_labels(labels: np.ndarray, background: int | None) -> np.ndarray:
    """Return the sorted distinct `labels`, or raise if their count or `background` is invalid."""
    class_labels = np.unique(labels)
    if not 2 <= len(class_labels) <= MAX_CLASS_COUNT:
        raise InputError(
            f"The seeds have {len(class_labels)} of the 2 to {MAX_CLASS_COUNT} labels that are "
            "needed. Paint each class, the background too, with its own label."
        )
    if background is not None and background not in class_labels:
        raise InputError(
            f"`background` is {background}, but the strokes have the labels "
            f"{', '.join(map(str, class_labels))}. Give one of them."
        )
    return class_labels


def _predict_probabilities(
    image: Image, colors: ColorTransform, max_sigma: float, forest: Forest
) -> np.ndarray:
    """Return the forest's (class, z, y, x) probabilities."""
    class_count = forest.votes.shape[1]

    def predict_tile(window: Window) -> np.ndarray:
        probabilities = np.zeros((class_count, *image.crop(window).shape_zyx), np.float32)
        features = compute_pixel_features(image, colors, max_sigma, window)
        accumulate_votes(features, *forest, probabilities.reshape(class_count, -1))
        return probabilities

    output = np.empty((class_count, *image.shape_zyx), np.float32)
    return map_tiles(predict_tile, output, get_compact_tile_shape(image))


def _smooth_votes(
    image: Image, votes: np.ndarray, class_labels: np.ndarray, smoothness: float
) -> np.ndarray:
    """Return the (class, z, y, x) probabilities of `votes` under a Potts prior."""

    def compute_scores(window: Window) -> tuple[np.ndarray, np.ndarray]:
        return class_labels, np.log(votes[:, *window] + PROBABILITY_FLOOR)

    return smooth_probabilities(image, compute_scores, smoothness, len(class_labels))


def _convert_sigma_to_all_units(image: Image, sigma: float) -> list[float]:
    """Return `sigma` in pixels, in the image's unit and, if that is known, in millimeters."""
    return [sigma * unit for unit in (1, image.min_spacing, image.min_spacing_mm) if unit]


def _check_feature_scale(
    training_set: TrainingSet, max_sigma_by_unit: list[float]
) -> list[QualityWarning]:
    """Warn if the current sigma differs from the stored one in every unit."""
    stored_sigmas = training_set.max_sigma_by_unit
    if not stored_sigmas or any(map(math.isclose, stored_sigmas, max_sigma_by_unit, strict=False)):
        return []
    return [
        QualityWarning(
            f"`scale` is {max_sigma_by_unit[1]:g}, but the stored strokes were learned at "
            f"{stored_sigmas[1]:g}. Set it back, or train a new classifier."
        )
    ]
