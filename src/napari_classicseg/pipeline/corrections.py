"""Changes that are applied to a step's result before later steps see it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..core.arrays import Array, is_lazy
from ..core.image import Image
from ..core.result import Segmentation, get_label_dtype
from ..core.scan import Scan
from .time_series import extract_frame_result


class Correction(Protocol):
    """A hashable change to a result. It is a cache key, so equal ones must have equal effects."""

    def apply(self, result: Segmentation, image: Image, frame_index: int) -> Segmentation:
        """Return one frame's `result`, whose input is `image`, after the change."""


@dataclass(frozen=True)
class ClassOverrides:
    """A step's merged, dropped and renamed classes."""

    label_mapping: tuple[tuple[int, int], ...]  #: The items of `RecipeStep.relabel`.
    class_names: tuple[tuple[int, str], ...]  #: The items of `RecipeStep.classes`.

    def apply(self, result: Segmentation, image: Image, frame_index: int) -> Segmentation:
        """Return `result` with the user's class names and with its labels remapped."""
        result = replace(result, names=result.names | dict(self.class_names))
        if not self.label_mapping:
            return result
        labels = _remap_labels(result.labels, dict(self.label_mapping))
        # The summary describes the classes before they were merged.
        return replace(result, labels=labels, summary="")


@dataclass(frozen=True, eq=False)
class LabelReplacement:
    """Labels that replace a step's own, such as those of a file that the user has edited."""

    labels: Array  #: Of the shape `scan.label_shape`.
    scan: Scan

    def apply(self, result: Segmentation, image: Image, frame_index: int) -> Segmentation:
        frame_result = extract_frame_result(Segmentation(self.labels), self.scan, frame_index)
        return replace(result, labels=frame_result.labels)


def _remap_labels(labels: Array, label_mapping: Mapping[int, int]) -> Array:
    """Replace each label that is a key of `label_mapping`. A lazy array stays lazy."""
    max_label = max(int(labels.max()), *label_mapping, *label_mapping.values())
    lookup_table = np.arange(max_label + 1)
    lookup_table[list(label_mapping)] = list(label_mapping.values())
    lookup_table = lookup_table.astype(get_label_dtype(int(lookup_table.max())))
    return labels.map_blocks(lookup_table.take) if is_lazy(labels) else lookup_table.take(labels)
