"""DICOM Segmentation objects (PS3.3 C.8.20) as label images."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ...core.notices import QualityWarning
from ...core.result import get_label_dtype
from ...core.scan import Scan
from ...core.validation import check_memory
from ._dicom_geometry import apply_geometry, is_regular_grid
from ._dicom_headers import DicomPlane, DicomStack, group_by_depth, read_dataset
from ._dicom_pixels import decode_stored_values

if TYPE_CHECKING:
    from pydicom import Dataset


def get_segment_names(header: Dataset) -> dict[int, str]:
    """Return the SegmentLabel of each segment, by segment number."""
    return {
        int(segment.SegmentNumber): str(segment.get("SegmentLabel") or "")
        for segment in header.SegmentSequence
        if segment.SegmentNumber
    }


def find_overlapping_segments(stack: DicomStack) -> list[int]:
    """The numbers of the segments that share a voxel with another segment."""
    slices = [planes for planes in group_by_depth(stack.planes) if len(planes) > 1]
    if not slices:
        return []
    dataset = _read_pixel_dataset(stack)
    numbers = set()
    for planes in slices:
        masks = [item for plane in planes for item in _decode_masks(dataset, plane)]
        is_shared = sum(mask.astype(np.uint16) for _, mask in masks) > 1
        numbers |= {number for number, mask in masks if (mask & is_shared).any()}
    return sorted(numbers)


def read_segmentation(stack: DicomStack, image_index: int, title: str) -> Scan:
    """Image 0 has all segments. Each further image is one of the overlapping segments, whole."""
    names = get_segment_names(stack.header)
    slices = group_by_depth(stack.planes)
    if any(len({plane.segment for plane in planes}) < len(planes) for planes in slices):
        raise InputError(
            f"{title} is a segmentation of several frames or tiles at one position, which is not "
            "supported. Export it as NIfTI or NRRD."
        )
    notices: list[str] = []
    overlapping = find_overlapping_segments(stack)
    if image_index:
        number = overlapping[image_index - 1]
        names = {number: names[number]}
    elif overlapping:
        listing = ", ".join(f"{number} ({names[number]})" for number in overlapping)
        notices.append(
            QualityWarning(
                f"Segments {listing} overlap, and the smaller segment keeps each shared voxel. To "
                f"measure them whole, use the file's other images (`series` 1 to "
                f"{len(overlapping)}), which hold one segment each."
            )
        )
    if stack.header.get("SegmentationType") == "FRACTIONAL":
        notices.append("The fractional segments were thresholded at 50%.")
    first_planes = [planes[0] for planes in slices]
    indices = _get_slice_indices(first_planes)
    labels = _rasterize_segments(stack, dict(zip(indices, slices, strict=True)), names)
    is_volume = bool(first_planes[0].position) or len(labels) > 1
    scan = Scan(
        labels if is_volume else labels[0],
        "zyx" if is_volume else "yx",
        notices=tuple(notices),
        holds_labels=True,
        names={number: name for number, name in names.items() if name},
    )
    return apply_geometry(scan, first_planes, indices, title)


def _read_pixel_dataset(stack: DicomStack) -> Dataset:
    stack.check_file_sizes()
    return read_dataset(stack.files[0], with_pixels=True)


def _decode_masks(dataset: Dataset, plane: DicomPlane) -> Iterator[tuple[int, np.ndarray]]:
    """The number and the boolean mask of each segment in one frame."""
    stored = decode_stored_values(dataset, plane.frame)
    if dataset.get("SegmentationType") == "LABELMAP":
        for number in np.unique(stored[stored > 0]).tolist():
            yield number, stored == number
    else:
        yield plane.segment, stored >= (dataset.get("MaximumFractionalValue") or 1) / 2


def _get_slice_indices(planes: list[DicomPlane]) -> list[int]:
    """The index of each plane in a regular grid. A segmentation may omit its empty slices."""
    offsets = np.array([plane.depth for plane in planes]) - planes[0].depth
    if len(planes) == 1 or not planes[0].position:
        return list(range(len(planes)))
    smallest_gap = np.diff(offsets).min()
    for step in (planes[0].slice_distance, planes[0].thickness):
        if step:
            indices = np.rint(offsets / step).astype(int).tolist()
            if len(set(indices)) == len(indices) and is_regular_grid(planes, indices):
                return indices
    return np.rint(offsets / smallest_gap).astype(int).tolist()


def _rasterize_segments(
    stack: DicomStack, slices: dict[int, list[DicomPlane]], names: dict[int, str]
) -> np.ndarray:
    """The label volume of the segments in `names`. Smaller segments overwrite larger ones."""
    dataset = _read_pixel_dataset(stack)
    shape = (max(slices) + 1, dataset.Rows, dataset.Columns)
    dtype = np.dtype(get_label_dtype(max(names, default=0)))
    check_memory(shape[0] * shape[1] * shape[2], dtype.itemsize)
    voxel_counts = Counter[int]()
    for plane in stack.planes:
        for number, mask in _decode_masks(dataset, plane):
            voxel_counts[number] += int(np.count_nonzero(mask))
    labels = np.zeros(shape, dtype)
    for index, planes in slices.items():
        masks = dict(item for plane in planes for item in _decode_masks(dataset, plane))
        for number, _ in voxel_counts.most_common():
            if number in masks and number in names:
                labels[index][masks[number]] = number
    return labels
