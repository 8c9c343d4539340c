"""Instance and semantic segmentation: the targets, loss, decoding and score of each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, special
from torch import Tensor
from torch.nn import functional

from ....core.result import get_label_dtype
from ....measurement.compare import compare
from ....numerics.graphs.kruskal import label_deep_basins
from ....numerics.morphology.components import count_label_sizes, label_components, renumber_labels
from .annotations import iter_object_depths
from .network import resize_planes
from .patches import TrainingPatch, select_validation_blocks, select_validation_objects

# These were chosen on phase-contrast cells, bacteria, and mitochondria in electron micrographs.
CORE_DEPTH_FRACTION = 0.35  # An object's core begins at this fraction of its maximum depth.
CONTACT_WEIGHT = 3  # The loss weight of a block between two objects.
MIN_PEAK_PROMINENCE = 0.35  # Two peaks are two objects if the saddle between them is this far down.
MIN_PEAK_HEIGHT = 0.65  # An object without a higher peak is dropped.
WATERSHED_LEVEL_COUNT = 1000  # The heights are quantized to this many levels.


class Prediction(NamedTuple):
    """The decoded output of the network, on the pixel grid of the image."""

    labels: np.ndarray
    probabilities: np.ndarray | None  #: (class, z, y, x), background first. None in a preview.


class ValidationScore(NamedTuple):
    """The accuracy on the held-out labels."""

    value: float  #: From 0 to 1.
    summary: str  #: The text for the user.


@dataclass(frozen=True)
class InstanceTask:
    """Predicts a height that peaks at 1 in each object, so that a watershed splits touching ones.

    The outputs are the foreground, the depth relative to the object's maximum, and the core. The
    height is the mean of the last two.
    """

    min_size: float  #: In blocks. Smaller objects are dropped.
    min_peak_height: float = MIN_PEAK_HEIGHT
    output_count = 3
    select_validation = staticmethod(select_validation_objects)

    def compute_targets(self, patch: TrainingPatch) -> np.ndarray:
        """Return the (output, z, y, x) targets, followed by one plane of loss weights."""
        labels = patch.labels
        depth = _compute_relative_depth(patch)
        core = special.expit((depth - CORE_DEPTH_FRACTION) * 20)
        local_max_label = ndimage.maximum_filter(labels, 5)
        local_min_label = ndimage.minimum_filter(np.where(labels > 0, labels, labels.max() + 1), 5)
        is_contact = local_min_label < local_max_label
        weights = np.where(is_contact, CONTACT_WEIGHT, 1) * (labels >= 0)
        return np.array([labels > 0, depth, core, weights], np.float32)

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the unweighted (crop, z, y, x) loss."""
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return losses.sum(1) + losses[:, 1]  # The depth has small gradients, so it counts twice.

    def decode_logits(
        self, logits: np.ndarray, valid_mask: np.ndarray, pixels_per_block: float
    ) -> Prediction:
        """Resize the (output, z, y, x) `logits` to `valid_mask`, and label the objects in it."""
        outputs = torch.from_numpy(logits).sigmoid()
        block_planes = torch.stack([outputs[1:].mean(0), outputs[0]]).numpy()
        planes = resize_planes(block_planes, valid_mask.shape)
        heights, foreground = planes
        labels = self._split_instances(heights, (foreground > 0.5) & valid_mask, pixels_per_block)
        # The heights are no longer needed, so the background probability overwrites them.
        np.subtract(1, foreground, out=planes[0])
        return Prediction(labels, probabilities=planes)

    def _split_instances(
        self, heights: np.ndarray, mask: np.ndarray, pixels_per_block: float
    ) -> np.ndarray:
        """Label the prominent peaks of `heights` in `mask`, except those too small or too low."""
        if not mask.any():
            return np.zeros(mask.shape, np.uint8)
        inverted_heights = ((1 - heights.clip(0, 1)) * WATERSHED_LEVEL_COUNT).astype(np.uint16)
        min_basin_depth = MIN_PEAK_PROMINENCE * WATERSHED_LEVEL_COUNT
        labels = label_deep_basins(inverted_heights, min_basin_depth, mask)
        is_large = count_label_sizes(labels) >= self.min_size * pixels_per_block
        has_peak = np.bincount(labels[heights > self.min_peak_height], minlength=len(is_large)) > 0
        return renumber_labels(labels, is_large & has_peak)

    def compute_score(
        self, patches: Sequence[TrainingPatch], predictions: Sequence[np.ndarray]
    ) -> ValidationScore:
        """Return the F1 of the predicted objects whose majority lies in the validation masks."""
        predicted_by_patch = []
        expected_by_patch = []
        label_offset = 0  # Makes the labels of all patches distinct.
        for patch, predicted in zip(patches, predictions, strict=True):
            is_known = patch.labels >= 0
            is_validation = np.asarray(patch.validation_mask)[is_known]
            # An object that was outlined on two slices is two examples, so it is split likewise.
            predicted = label_components(predicted * is_known, 3)[is_known].astype(int)
            sizes = np.bincount(predicted)
            is_scored = 2 * np.bincount(predicted, is_validation) > sizes
            is_scored &= sizes >= self.min_size
            is_scored[0] = False
            expected = patch.labels[is_known] * is_validation
            predicted_by_patch.append((predicted + label_offset) * is_scored[predicted])
            expected_by_patch.append((expected + label_offset) * (expected > 0))
            label_offset += max(predicted.max(), expected.max())
        all_expected = np.concatenate(expected_by_patch)
        f1 = compare(np.concatenate(predicted_by_patch), all_expected).object_f1
        object_count = np.count_nonzero(np.unique(all_expected))
        return ValidationScore(f1, f"F1 {f1:.2f} on {object_count} held-back objects")


@dataclass(frozen=True)
class SemanticTask:
    """Predicts one logit for the background, and one for each class."""

    class_labels: Sequence[int]  #: In the order of the outputs, which is that of their first use.
    select_validation = staticmethod(select_validation_blocks)

    @property
    def output_count(self) -> int:
        return len(self.class_labels) + 1

    def compute_targets(self, patch: TrainingPatch) -> np.ndarray:
        """Return the one-hot (output, z, y, x) targets, followed by one plane of loss weights."""
        one_hot = [patch.labels == index for index in range(self.output_count)]
        return np.array([*one_hot, patch.labels >= 0], np.float32)

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the unweighted (crop, z, y, x) loss."""
        return functional.cross_entropy(logits, targets, reduction="none")

    def decode_logits(
        self, logits: np.ndarray, valid_mask: np.ndarray, pixels_per_block: float
    ) -> Prediction:
        """Resize `logits` to the shape of `valid_mask`. The probabilities are sorted by label."""
        output_labels = np.array([0, *self.class_labels], get_label_dtype(max(self.class_labels)))
        block_probabilities = torch.from_numpy(logits[output_labels.argsort()]).softmax(0).numpy()
        probabilities = resize_planes(block_probabilities, valid_mask.shape)
        return Prediction(np.sort(output_labels)[probabilities.argmax(0)], probabilities)

    def compute_score(
        self, patches: Sequence[TrainingPatch], predictions: Sequence[np.ndarray]
    ) -> ValidationScore:
        """Return the mean Dice coefficient of the classes in the validation masks."""
        output_labels = np.array([0, *self.class_labels])
        predicted = [
            labels[patch.validation_mask]
            for patch, labels in zip(patches, predictions, strict=True)
        ]
        expected = [output_labels[patch.labels[patch.validation_mask]] for patch in patches]
        dice_by_class = compare(np.concatenate(predicted), np.concatenate(expected)).dice
        dice = float(np.mean(list(dice_by_class.values()))) if dice_by_class else 1.0
        return ValidationScore(dice, f"Dice {dice:.2f} on held-back examples")


LearningTask = InstanceTask | SemanticTask


def _compute_relative_depth(patch: TrainingPatch) -> np.ndarray:
    """Return each block's depth in its object, divided by the maximum depth of that object."""
    relative_depth = np.zeros(patch.labels.shape, np.float32)
    for box, object_mask, depths in iter_object_depths(patch.labels, patch.relative_spacing):
        # The outline runs half a block from the center of the first block outside.
        relative_depth[box][object_mask] = (depths - 0.5) / (depths.max() - 0.5)
    return relative_depth
