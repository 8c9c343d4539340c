"""The NRRD header fields of 3D Slicer segmentations (.seg.nrrd)."""

import colorsys
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...core.notices import QualityWarning
from ...core.result import get_label_dtype
from ...core.scan import Scan

_HUE_STEP = 0.618034  #: The golden ratio conjugate, which gives consecutive labels distinct hues.


def apply_segments(scan: Scan, header: Mapping[str, str]) -> Scan:
    """Convert a segmentation to one label image with the segment names.

    Slicer stores overlapping segments in separate layers, which `scan` has as frames. Each layer
    has its own label values, so the segments are renumbered if those values are not unique.
    """
    indices = range(sum(bool(re.fullmatch(r"Segment\d+_ID", key)) for key in header))
    stored_values = [int(header.get(f"Segment{index}_LabelValue", 1)) for index in indices]
    are_unique = len(set(stored_values)) == len(stored_values)
    labels = stored_values if are_unique else [index + 1 for index in indices]
    names = {}
    for index, label in enumerate(labels):
        name = header.get(f"Segment{index}_Name", "")
        if name != _get_default_segment_name(label):
            names[label] = name
    scan = replace(scan, holds_labels=True, names=names)
    if scan.frame_count == 1:
        return scan
    layers = [int(header.get(f"Segment{index}_Layer", index)) for index in indices]
    return _merge_layers(scan, layers, stored_values, labels)


def _merge_layers(
    scan: Scan, layers: list[int], stored_values: list[int], labels: list[int]
) -> Scan:
    """Draw the segments in order into one volume. Each list has one item for each segment."""
    merged_labels = np.zeros(scan.shape, get_label_dtype(max(labels)))
    overlap_count = 0
    for layer, stored_value, label in zip(layers, stored_values, labels, strict=True):
        segment_mask = scan.get_frame(layer) == stored_value
        overlap_count += int(np.count_nonzero(merged_labels[segment_mask]))
        merged_labels[segment_mask] = label
    notices = scan.notices
    if overlap_count:
        warning = QualityWarning(
            f"Segments overlap in {overlap_count:,} voxels, which the later segment keeps. To use "
            "one whole, export it alone from 3D Slicer."
        )
        notices = (*notices, warning)
    return replace(scan, data=merged_labels, axes=scan.spatial_axis_codes, notices=notices)


def _get_default_segment_name(label: int) -> str:
    return f"Label {label}"


def build_segment_fields(labels: np.ndarray, names: Mapping[int, str]) -> dict[str, str]:
    """Return the header fields that declare one segment for each positive value in `labels`."""
    fields = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for index, label in enumerate(np.unique(labels[labels > 0]).tolist()):
        color = colorsys.hsv_to_rgb(label * _HUE_STEP % 1, 0.6, 0.95)
        name = names.get(label, _get_default_segment_name(label))
        segment = {
            "ID": f"Segment_{label}",
            "Name": " ".join(name.split()),  # A field cannot contain a line break.
            "LabelValue": str(label),
            "Layer": "0",
            "Color": " ".join(f"{component:.3f}" for component in color),
            "Extent": " ".join(f"0 {length - 1}" for length in labels.shape),
        }
        fields |= {f"Segment{index}_{key}": value for key, value in segment.items()}
    return fields
