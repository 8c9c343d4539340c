import numpy as np

from ...core.arrays import Window
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.result import ResultKind, Segmentation, get_label_dtype, segmentation
from ...core.settings import PixelArray, Smoothness
from ...numerics.clustering.potts import smooth_labeling, smooth_probabilities
from ...numerics.morphology.components import renumber_labels
from .._diagnostics import create_class_chart
from .._partition import prepare_input_labels

INPUT_LABEL_LOG_ODDS = 1.2  # Of a pixel's input label against any other label.
MAX_CLASS_COUNT = 16  # More labels are regions, not classes.


@method(
    "Smooth labels",
    "classes",
    dock="Clustering",
    aliases=("Markov random field", "denoise labels"),
    keeps_classes=True,
    hint="Choose the labels to start from.",
)
def smooth_labels(
    image: Image,
    *,
    labels: PixelArray = None,
    probabilities: PixelArray = None,
    smoothness: Smoothness = 1.0,
) -> Segmentation:
    """Make neighbors agree, except across the image's edges.

    This is mean-field inference under a Potts prior, on labels or on class probabilities from any
    source, a neural network included.

    Parameters
    ----------
    labels
        Any label image. 0 is smoothed like any other label.
    probabilities
        Instead of labels: one map for each class, classes first. They become the labels 1, 2, ...

    References
    ----------
    Besag (1986). On the statistical analysis of dirty pictures. Journal of the Royal Statistical
    Society B 48, 259-302.

    Examples
    --------
    >>> speck = np.pad([[2]], 2, constant_values=1)
    >>> int(cs.smooth_labels(np.zeros((5, 5)), labels=speck).labels[2, 2])
    1
    """
    if (labels is None) == (probabilities is None):
        raise InputError(
            "smooth_labels needs either `labels` or `probabilities`. Give exactly one of them."
        )
    if labels is None:
        return _smooth_class_maps(image, _validate_probabilities(image, probabilities), smoothness)
    return _smooth_label_image(image, prepare_input_labels(image, labels), smoothness)


def _smooth_class_maps(image: Image, class_maps: np.ndarray, smoothness: float) -> Segmentation:
    """Smooth (class, z, y, x) probabilities, which need not sum to 1, into the labels from 1."""
    class_count = len(class_maps)

    def compute_scores(window: Window) -> tuple[np.ndarray, np.ndarray]:
        valid_mask = image.crop(window).get_valid_mask()
        tile = np.where(valid_mask, class_maps[:, *window], 1).astype(np.float32)
        normalized = tile / tile.sum(0).clip(min=1e-30)
        return np.arange(1, class_count + 1), np.log(np.maximum(normalized, 1e-6))

    smoothed = smooth_labeling(image, compute_scores, smoothness, get_label_dtype(class_count))
    return segmentation(
        image,
        smoothed,
        "classes",
        probabilities=lambda: smooth_probabilities(image, compute_scores, smoothness, class_count),
        charts={"Histogram": lambda: create_class_chart(image, smoothed)},
    )


def _smooth_label_image(image: Image, labels: np.ndarray, smoothness: float) -> Segmentation:
    """Smooth (z, y, x) `labels`. They keep their values."""

    def compute_scores(window: Window) -> tuple[np.ndarray, np.ndarray]:
        label_values = np.unique(labels[window])
        one_hot = labels[window] == label_values[:, None, None, None]
        return label_values, one_hot * np.float32(INPUT_LABEL_LOG_ODDS)

    max_label = labels.max()
    label_count = int(renumber_labels(labels).max())
    tile_size = _choose_tile_size(image, label_count)
    smoothed = smooth_labeling(
        image, compute_scores, smoothness, get_label_dtype(max_label), tile_size
    )
    kind: ResultKind
    if max_label <= 1:
        kind = "mask"
    elif label_count <= MAX_CLASS_COUNT:
        kind = "classes"
    else:
        kind = "regions"
    return segmentation(
        image, smoothed, kind, charts={"Histogram": lambda: create_class_chart(image, smoothed)}
    )


def _choose_tile_size(image: Image, label_count: int) -> int:
    """Each tile holds a score map for each of its labels, so many labels need small tiles."""
    if label_count <= MAX_CLASS_COUNT:
        return 256
    has_small_regions = label_count > image.size / 200
    return 24 if has_small_regions and image.ndim == 2 else 96


def _validate_probabilities(image: Image, probabilities: object) -> np.ndarray:
    """Return `probabilities` as (class, z, y, x), or raise an `InputError`."""
    class_maps = np.asarray(probabilities)
    is_real = class_maps.dtype.kind in "biuf"
    if class_maps.shape[1:] != image.shape or len(class_maps) < 2 or not is_real:
        raise InputError(
            f"The shape of `probabilities` is {class_maps.shape}, but it must be 2 or more classes "
            f"and then the image's {image.shape}. Put the classes first; for one map p, give "
            "[1 - p, p]."
        )
    class_maps = class_maps.reshape(len(class_maps), *image.shape_zyx)
    if not ((class_maps >= 0) & np.isfinite(class_maps)).all(where=image.get_valid_mask()):
        raise InputError(
            "`probabilities` has negative or missing values. If they are logits, apply a softmax "
            "first."
        )
    return class_maps
