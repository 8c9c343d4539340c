"""The affine of a stack of DICOM planes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.errors import InputError
from ...core.notices import QualityWarning
from ...core.scan import Scan, create_scale_affine
from ..axis_order import RAS_LPS_FLIP, select_affine_columns
from ._dicom_headers import DicomPlane, compute_normal

_MAX_GRID_ERROR = 0.1  #: A slice may lie this fraction of the slice distance off a regular grid.
_MIN_TILT = 0.5  # In degrees. Less comes from rounded positions.


def apply_geometry(
    scan: Scan, planes: Sequence[DicomPlane], indices: Sequence[int], title: str
) -> Scan:
    """Set the affine and unit of `scan`, whose slices at the ascending `indices` are `planes`."""
    first = planes[0]
    scan = replace(scan, notices=(*scan.notices, *first.spacing.notices))
    if first.position and not is_regular_grid(planes, indices):
        gaps = np.diff([plane.depth for plane in planes])
        raise InputError(
            f"{title} has a gap: its slices lie {gaps.min():.4g} to {gaps.max():.4g} mm apart, "
            f"the widest after {planes[int(gaps.argmax())].file.name}. Copy the missing files, or "
            "resample it with dcm2niix."
        )
    if first.position and first.spacing.millimeters:
        return _apply_patient_affine(scan, planes, indices)
    if first.spacing.millimeters:
        return _apply_spacing(scan, first)
    if "z" not in scan.axes or len(planes) == 1:
        return scan
    if not (first.position or first.slice_distance or first.thickness):
        return scan.with_guessed_stack()
    notice = "The file gives no pixel size, so sizes are in pixels. Give the spacing."
    return replace(scan, notices=(*scan.notices, notice))


def is_regular_grid(planes: Sequence[DicomPlane], indices: Sequence[int]) -> bool:
    """Whether the position of each plane is that of its index in a regular grid."""
    positions = np.array([plane.position for plane in planes])
    step = _get_slice_step(planes, indices)
    errors = np.linalg.norm(positions - positions[0] - np.outer(indices, step), axis=1)
    return bool(errors.max() <= _MAX_GRID_ERROR * np.linalg.norm(step))


def _get_slice_step(planes: Sequence[DicomPlane], indices: Sequence[int]) -> np.ndarray:
    """The vector from one slice to the next, in LPS."""
    first = planes[0]
    if len(planes) == 1:
        return compute_normal(first.orientation) * (first.slice_distance or first.thickness or 1)
    return np.subtract(planes[-1].position, first.position) / indices[-1]


def _apply_patient_affine(scan: Scan, planes: Sequence[DicomPlane], indices: Sequence[int]) -> Scan:
    """Set the anatomical affine. A gantry tilt gives a sheared affine and a notice."""
    first = planes[0]
    step = _get_slice_step(planes, indices)
    row_direction, column_direction = np.reshape(first.orientation, (2, 3))
    row_spacing, column_spacing = first.spacing.millimeters
    xyz = np.eye(4)
    xyz[:3] = np.c_[
        row_direction * column_spacing, column_direction * row_spacing, step, first.position
    ]
    notices = scan.notices
    cosine = step @ compute_normal(first.orientation) / np.linalg.norm(step)
    tilt = np.degrees(np.arccos(min(cosine, 1)))
    if tilt > _MIN_TILT:
        notices += (
            f"The gantry was tilted by {tilt:.3g}°. The grid is sheared to match, so positions and "
            "volumes are true; the viewer shows the slices as they were taken.",
        )
    affine = select_affine_columns(RAS_LPS_FLIP @ xyz, scan.axes)
    return replace(scan, affine=affine, unit="mm", anatomical=True, notices=notices)


def _apply_spacing(scan: Scan, plane: DicomPlane) -> Scan:
    """For planes that have a pixel size, but no position in the patient."""
    spacing = plane.spacing.millimeters
    if "z" not in scan.axes:
        return replace(scan, affine=create_scale_affine(spacing), unit="mm")
    distance = plane.slice_distance or plane.thickness
    scan = replace(scan, affine=create_scale_affine([distance or spacing[1], *spacing]), unit="mm")
    if not distance:
        return scan.with_guessed_stack()
    if plane.slice_distance:
        return scan
    warning = QualityWarning(
        f"The file gives no distance between its slices, so their thickness ({distance:.4g} mm) "
        "was used. Give the spacing if the slices overlap or have gaps."
    )
    return replace(scan, notices=(*scan.notices, warning))
