"""The pixel spacing of a DICOM frame in the patient (PS3.3 10.7.1.1 and C.8.5.5)."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.notices import QualityWarning
from ._dicom_attributes import FrameAttributes

if TYPE_CHECKING:
    from pydicom import Dataset

_SPATIAL_FORMAT_2D = 1
_UNIT_CENTIMETER = 3


class PixelSpacing(NamedTuple):
    millimeters: tuple[float, ...] = ()  #: Between rows and between columns; empty if unknown.
    notices: tuple[str, ...] = ()


def get_pixel_spacing(attributes: FrameAttributes) -> PixelSpacing:
    """Return the calibrated spacing, or else derive it from the detector or ultrasound regions."""
    spacing = _get_positive_pair(attributes, "PixelSpacing")
    detector_spacing = _get_positive_pair(attributes, "ImagerPixelSpacing")
    is_calibrated = bool(attributes.get_strings("PixelSpacingCalibrationType"))
    if spacing and (spacing != detector_spacing or is_calibrated):
        return PixelSpacing(spacing)
    if not detector_spacing:
        return _get_ultrasound_spacing(attributes.header)
    description = f"{detector_spacing[0]:.4g} x {detector_spacing[1]:.4g} mm"
    magnification = attributes.get_number("EstimatedRadiographicMagnificationFactor") or 0
    if magnification > 0:
        notice = (
            f"The pixel size is the detector spacing ({description}) divided by the estimated "
            f"magnification ({magnification:.4g})."
        )
        return PixelSpacing(tuple(step / magnification for step in detector_spacing), (notice,))
    if spacing:
        warning = QualityWarning(
            f"PixelSpacing ({description}) equals the detector spacing, so sizes include the "
            "magnification of the projection. Give the spacing of a calibration object."
        )
        return PixelSpacing(spacing, (warning,))
    notice = (
        f"The file gives only the detector spacing ({description}), not the pixel size in the "
        "patient, so sizes are in pixels. Give the spacing to measure in millimeters."
    )
    return PixelSpacing((), (notice,))


def _get_positive_pair(attributes: FrameAttributes, keyword: str) -> tuple[float, ...]:
    """Zero is a placeholder for an unknown spacing."""
    values = attributes.get_numbers(keyword)
    return values if len(values) == 2 and all(0 < value < np.inf for value in values) else ()


def _get_ultrasound_spacing(header: Dataset) -> PixelSpacing:
    """Return the spacing of the 2-D ultrasound regions, if they all have the same one."""
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == _SPATIAL_FORMAT_2D
        and region.get("PhysicalUnitsXDirection") == _UNIT_CENTIMETER
        and region.get("PhysicalUnitsYDirection") == _UNIT_CENTIMETER
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    ]
    if not regions:
        return PixelSpacing()
    spacings = 10 * np.abs([(region.PhysicalDeltaY, region.PhysicalDeltaX) for region in regions])
    if not np.allclose(spacings, spacings[0], rtol=1e-3, atol=0):
        notice = (
            f"The {len(regions)} ultrasound regions have different pixel sizes, so sizes are in "
            "pixels. Give the spacing of the region that you measure."
        )
        return PixelSpacing((), (notice,))
    spacing = tuple(spacings[0].tolist())
    if any(
        (region.get("RegionLocationMaxX1") or 0) > header.Columns
        or (region.get("RegionLocationMaxY1") or 0) > header.Rows
        for region in regions
    ):
        warning = QualityWarning(
            "The calibrated ultrasound region extends beyond the image, which may have been "
            "resized. Check the pixel size against the scale in the image."
        )
        return PixelSpacing(spacing, (warning,))
    return PixelSpacing(spacing)
