"""Scores of labels against a reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from ..core.errors import InputError
from ..core.image import Image
from ..core.progress import track_progress
from ..core.result import Segmentation
from ..core.validation import as_image, as_labels
from ..numerics.morphology.components import apply_lookup_table

#: Beyond this many labels, only those that overlap get surface distances.
MAX_EXHAUSTIVE_LABEL_COUNT = 32
MIN_MATCH_IOU = 0.5  #: Two objects match if their IoU exceeds this.
DISTANCE_HEADERS = ("mean surface distance", "Hausdorff 95%", "Hausdorff")


@dataclass(frozen=True)
class Comparison:
    """How labels agree with a reference.

    Attributes
    ----------
    dice, iou
        For each non-zero label of either image, with the same label in the other.
    object_f1
        F1 of objects that match at an IoU above 0.5, whatever their labels.
    covering
        The mean over the reference's pixels of their region's best IoU. 0 counts as a region.
    rand_index, adjusted_rand_index
        The fraction of pixel pairs on which both agree; and that, corrected for chance.
    variation_of_information
        The sum of the two conditional entropies, in bits.
    matches
        For each object that matches one of the reference, the reference's label.
    by_objects
        Whether those matches agree better than equal labels do.
    classes
        A table of `dice`, `iou` and surface distances in the unit of `spacing`. Computed when
        first read.
    disagreement
        1 where an object was missed, 2 where one is extra, 3 where the label differs. Objects
        are matched first if `by_objects`. Computed when first read.
    """

    dice: dict[int, float]
    iou: dict[int, float]
    object_f1: float
    covering: float
    rand_index: float
    adjusted_rand_index: float
    variation_of_information: float
    matches: dict[int, int] = field(repr=False)
    by_objects: bool
    _compute_distances: Callable[[], np.ndarray] = field(repr=False)
    _compute_disagreement: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def classes(self) -> pd.DataFrame:
        """A table of the overlap scores and the surface distances, with a row for each label."""
        distances = dict(zip(DISTANCE_HEADERS, self._compute_distances().T, strict=True))
        return pd.DataFrame(
            {"label": list(self.dice), "Dice": self.dice.values(), "IoU": self.iou.values()}
            | distances
        )

    @cached_property
    def disagreement(self) -> np.ndarray:
        return self._compute_disagreement()


class _Contingency(NamedTuple):
    """A sparse contingency table. Labels are replaced by their indices in a sorted list of all."""

    predicted: np.ndarray  #: For each pair of labels that overlap, the index of the predicted one.
    reference: np.ndarray  #: For each pair, the index of the reference label.
    intersections: np.ndarray  #: For each pair, the number of common pixels.
    predicted_sizes: np.ndarray  #: By label index, in pixels.
    reference_sizes: np.ndarray
    pixel_count: int

    def compute_ious(self) -> np.ndarray:
        """Return the intersection over union of each pair."""
        size_sums = self.predicted_sizes[self.predicted] + self.reference_sizes[self.reference]
        return self.intersections / (size_sums - self.intersections)

    def compute_diagonal(self) -> np.ndarray:
        """Return, for each non-zero label, the number of pixels that have it in both images."""
        weights = self.intersections * (self.predicted == self.reference)
        return np.bincount(self.predicted, weights, len(self.predicted_sizes))[1:]

    def compute_object_f1(self, is_match: np.ndarray) -> float:
        """Return the F1 score of the pairs where `is_match`, or 1 if there is no object."""
        predicted_count = np.count_nonzero(self.predicted_sizes[1:])
        object_count = predicted_count + np.count_nonzero(self.reference_sizes[1:])
        return float(2 * is_match.sum() / object_count) if object_count else 1.0

    def compute_covering(self) -> float:
        best_ious = np.zeros(len(self.reference_sizes))
        np.maximum.at(best_ious, self.reference, self.compute_ious())
        return float(best_ious @ self.reference_sizes / self.pixel_count)

    def compute_rand_indices(self) -> tuple[float, float]:
        """Return the Rand index and the adjusted Rand index."""
        common_pairs = _count_pairs(self.intersections)
        predicted_pairs = _count_pairs(self.predicted_sizes)
        reference_pairs = _count_pairs(self.reference_sizes)
        all_pairs = max(_count_pairs(np.float64(self.pixel_count)), 1)
        rand_index = 1 - (predicted_pairs + reference_pairs - 2 * common_pairs) / all_pairs
        if predicted_pairs == reference_pairs == common_pairs:
            return rand_index, 1.0
        expected_pairs = predicted_pairs * reference_pairs / all_pairs
        max_pairs = (predicted_pairs + reference_pairs) / 2
        return rand_index, (common_pairs - expected_pairs) / (max_pairs - expected_pairs)

    def compute_variation_of_information(self) -> float:
        size_products = self.predicted_sizes[self.predicted] * self.reference_sizes[self.reference]
        bits = self.intersections @ np.log2(size_products / self.intersections**2)
        return float(bits / self.pixel_count)


def compare(
    labels: Segmentation | ArrayLike,
    truth: Segmentation | ArrayLike,
    spacing: Sequence[float] | float | None = None,
) -> Comparison:
    """Score `labels` against the reference `truth`, as classes, as objects and as a partition.

    Examples
    --------
    >>> cs.compare([[1, 1, 0, 2]], [[1, 1, 1, 2]]).dice
    {1: 0.8, 2: 1.0}
    """
    label_image = _as_label_image(_get_labels(labels), _get_labels(truth), spacing)
    label_values, predicted, reference = _index_labels(label_image, _get_labels(truth))
    table = _build_contingency(predicted, reference, len(label_values))
    is_match = (
        (table.compute_ious() > MIN_MATCH_IOU) & (table.predicted > 0) & (table.reference > 0)
    )
    matched_predicted = table.predicted[is_match]
    matched_reference = table.reference[is_match]
    diagonal = table.compute_diagonal()
    by_objects = bool(table.intersections[is_match].sum() > diagonal.sum())

    def compute_distances() -> np.ndarray:
        is_measured = (diagonal > 0) | (len(diagonal) <= MAX_EXHAUSTIVE_LABEL_COUNT)
        return _compute_surface_distances(label_image, predicted, reference, is_measured)

    def compute_disagreement() -> np.ndarray:
        aligned = predicted
        if by_objects:
            reference_by_predicted = np.full(len(label_values), -1)
            reference_by_predicted[0] = 0
            reference_by_predicted[matched_predicted] = matched_reference
            aligned = apply_lookup_table(reference_by_predicted, predicted)
        codes = np.select([aligned == reference, predicted == 0, reference == 0], [0, 1, 2], 3)
        return label_image.to_user_shape(codes.astype(np.uint8))

    size_sums = (table.predicted_sizes + table.reference_sizes)[1:]
    rand_index, adjusted_rand_index = table.compute_rand_indices()
    return Comparison(
        dice=_to_dict(label_values[1:], 2 * diagonal / size_sums),
        iou=_to_dict(label_values[1:], diagonal / (size_sums - diagonal)),
        object_f1=table.compute_object_f1(is_match),
        covering=table.compute_covering(),
        rand_index=rand_index,
        adjusted_rand_index=adjusted_rand_index,
        variation_of_information=table.compute_variation_of_information(),
        matches=_to_dict(label_values[matched_predicted], label_values[matched_reference]),
        by_objects=by_objects,
        _compute_distances=compute_distances,
        _compute_disagreement=compute_disagreement,
    )


def _get_labels(labels: Segmentation | ArrayLike) -> ArrayLike:
    return labels.labels if isinstance(labels, Segmentation) else labels


def _as_label_image(
    labels: ArrayLike, truth: ArrayLike, spacing: Sequence[float] | float | None
) -> Image:
    """Validate and load `labels`, which must have the shape of `truth`."""
    if np.shape(labels) != np.shape(truth):
        raise InputError(
            f"The labels' shape is {np.shape(labels)}, but the reference's is {np.shape(truth)}. "
            "Give both on one grid."
        )
    return as_image(
        labels, spacing=spacing, bytes_per_pixel=48, keep_lazy=False, exclude_nonfinite=False
    )


def _index_labels(
    label_image: Image, truth: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted labels of both images, with 0, and each (z, y, x) image as indices."""
    predicted = as_labels(label_image.gray, "labels").astype(np.int64)
    reference = as_labels(label_image.to_internal_shape(truth, "truth"), "truth").astype(np.int64)
    present_labels = np.union1d(pd.unique(predicted.ravel()), pd.unique(reference.ravel()))
    label_values = np.union1d(present_labels, 0)
    return (
        label_values,
        np.searchsorted(label_values, predicted),
        np.searchsorted(label_values, reference),
    )


def _build_contingency(
    predicted: np.ndarray, reference: np.ndarray, label_count: int
) -> _Contingency:
    """Count the pairs in two images whose values are label indices below `label_count`."""
    pair_counts = pd.Series((predicted * label_count + reference).ravel()).value_counts()
    predicted_indices, reference_indices = np.divmod(pair_counts.index.to_numpy(), label_count)
    intersections = pair_counts.to_numpy(float)
    return _Contingency(
        predicted=predicted_indices,
        reference=reference_indices,
        intersections=intersections,
        predicted_sizes=np.bincount(predicted_indices, intersections, label_count),
        reference_sizes=np.bincount(reference_indices, intersections, label_count),
        pixel_count=predicted.size,
    )


def _count_pairs(sizes: np.ndarray | np.float64) -> float:
    """Return the total number of unordered pixel pairs within groups of these `sizes`."""
    return float((sizes * (sizes - 1) / 2).sum())


def _to_dict[Value](keys: np.ndarray, values: np.ndarray) -> dict[int, Value]:
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def _compute_surface_distances(
    label_image: Image, predicted: np.ndarray, reference: np.ndarray, is_measured: np.ndarray
) -> np.ndarray:
    """Return the mean, the 95th percentile and the maximum of the symmetric surface distances.

    Row `i` is for the label index `i + 1`. It is NaN unless `is_measured[i]` and both images have
    that label. `label_image` provides the spacing.
    """
    predicted_boxes = ndimage.find_objects(predicted, len(is_measured))
    reference_boxes = ndimage.find_objects(reference, len(is_measured))
    statistics = np.full((len(is_measured), 3), np.nan)
    footprint = None
    if label_image.ndim == 2:  # The planes above and below do not make a pixel a surface pixel.
        footprint = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]

    def find_surface_points(labels: np.ndarray, box: tuple[slice, ...], label: int) -> np.ndarray:
        mask = labels[box] == label
        coordinates = np.argwhere(mask & ~ndimage.binary_erosion(mask, footprint))
        box_origin = [axis_slice.start for axis_slice in box]
        return (coordinates + box_origin) * label_image.relative_spacing

    for row in track_progress(np.flatnonzero(is_measured).tolist(), fraction=0.9):
        if not (predicted_boxes[row] and reference_boxes[row]):
            continue
        predicted_points = find_surface_points(predicted, predicted_boxes[row], row + 1)
        reference_points = find_surface_points(reference, reference_boxes[row], row + 1)
        forward_distances, _ = KDTree(reference_points).query(predicted_points)
        backward_distances, _ = KDTree(predicted_points).query(reference_points)
        distances = (
            np.concatenate([forward_distances, backward_distances]) * label_image.min_spacing
        )
        statistics[row] = distances.mean(), np.percentile(distances, 95), distances.max()
    return statistics
