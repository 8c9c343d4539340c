from typing import Literal

import numpy as np

from ...core.charts import Chart
from ...core.image import Image
from ...core.method import method
from ...core.progress import check_cancelled
from ...core.result import Segmentation, get_label_dtype, segmentation
from ...core.settings import PixelArray
from ...measurement.overlap import count_overlaps
from ...numerics.morphology.components import apply_lookup_table, renumber_labels
from .._partition import create_size_chart, infer_result_kind, label_if_binary, prepare_input_labels


@method(
    "Combine labels",
    "regions",
    aliases=("cytoplasm", "ring", "subtract", "mask objects", "IdentifyTertiaryObjects"),
    keeps_classes=True,
    shapes_only=True,
    hint="Choose the labels to start from, and the other ones.",
)
def combine_labels(
    image: Image,
    *,
    labels: PixelArray,
    other: PixelArray,
    operation: Literal["subtract", "intersect", "union"] = "subtract",
) -> Segmentation:
    """Subtract other objects from some labels, intersect them, or form their union.

    The numbers of `labels` are preserved. Intensities are not used, so `image` may be None.

    Parameters
    ----------
    labels, other
        Masks or any labels.
    operation
        In a "union", an object of `other` joins the one that it overlaps most, or else gets a new
        number. Two masks give a mask.

    References
    ----------
    Soille (2003). Morphological Image Analysis: Principles and Applications, 2nd edition. Springer.

    Examples
    --------
    >>> cs.combine_labels(None, labels=[[3, 3, 3, 0]], other=[[0, 1, 0, 1]]).labels.tolist()
    [[3, 0, 3, 0]]
    """
    base_labels = prepare_input_labels(image, labels)
    other_labels = prepare_input_labels(image, other, "other")
    kind = infer_result_kind(base_labels)
    check_cancelled()
    if operation == "subtract":
        combined = base_labels * (other_labels == 0)
    elif operation == "intersect":
        combined = base_labels * (other_labels > 0)
    elif kind == "mask" and infer_result_kind(other_labels) == "mask":
        combined = (base_labels > 0) | (other_labels > 0)
    else:
        combined = _compute_union(base_labels, renumber_labels(label_if_binary(other_labels)))
        kind = "regions"
    check_cancelled()

    def create_chart() -> Chart:
        return create_size_chart(image, renumber_labels(combined.astype(np.int64)))

    return segmentation(image, combined, kind, charts={"Object sizes": create_chart})


def _compute_union(base_labels: np.ndarray, other_objects: np.ndarray) -> np.ndarray:
    """Add `other_objects`, which are numbered 1..n, to the background of `base_labels`.

    Each takes the base label that it overlaps most or, if it overlaps none, a new label.
    """
    target_labels = np.zeros(int(other_objects.max()) + 1, np.int64)
    object_ids, overlapped_labels, overlap_sizes = count_overlaps(other_objects, base_labels)
    largest_first = np.argsort(-overlap_sizes, kind="stable")
    matched_ids, best_rows = np.unique(object_ids[largest_first], return_index=True)
    target_labels[matched_ids] = overlapped_labels[largest_first][best_rows]
    unmatched_ids = np.flatnonzero(target_labels == 0)[1:]  # The first is the background.
    target_labels[unmatched_ids] = int(base_labels.max()) + 1 + np.arange(len(unmatched_ids))
    dtype = get_label_dtype(int(max(target_labels.max(), base_labels.max())))
    added_labels = apply_lookup_table(target_labels.astype(dtype), other_objects)
    return np.where(base_labels > 0, base_labels.astype(dtype), added_labels)
