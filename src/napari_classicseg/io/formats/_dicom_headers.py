"""The planes that the DICOM files of a directory contain, grouped into images."""

import os
import warnings
from collections.abc import Hashable, Sequence
from datetime import UTC
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._declared_size import MAX_DEFLATE_RATIO, check_declared_size
from ._dicom_attributes import FrameAttributes
from ._dicom_spacing import PixelSpacing, get_pixel_spacing

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_POSITION_TOLERANCE = 0.01  # In millimeters.
_MAX_RLE_RATIO = 64
_MAX_JPEG_RATIO = 100_000  # JPEG 2000 has no limit. This admits a blank 4096 x 4096 frame.
_PARAMETRIC_MAP_UID = "1.2.840.10008.5.1.4.1.1.30"
#: Acquisition parameters in which planes at one position differ if they are not time points.
_PARAMETERS = {
    "type": ("FrameType",),
    "component": ("ComplexImageComponent",),
    "TE": ("EffectiveEchoTime", "EchoTime"),
    "TI": ("InversionTimes", "InversionTime"),
    "flip": ("FlipAngle",),
    "b": ("DiffusionBValue",),
    "gradient": ("DiffusionGradientOrientation",),
    "context": ("ASLContext",),
    "stack": ("StackID",),
}
#: The same for nuclear medicine, which lists one value per frame (PS3.3 C.8.4.8).
_VECTOR_PARAMETERS = {
    "window": "EnergyWindowVector",
    "detector": "DetectorVector",
    "interval": "RRIntervalVector",
    "rotation": "RotationVector",
    "phase": "PhaseVector",
}


class PlaneTiming(NamedTuple):
    """When a plane was acquired. The fields are in sort order, and are 0 if not stated."""

    time_index: float
    acquisition_seconds: float
    delay_seconds: float  #: Since the start of the series or the cine loop, or since the trigger.


class DicomFileInfo(NamedTuple):
    """The fields that are retained from each file's header."""

    instance_uid: str  #: Equal in the copies of a file.
    declared_bytes: int  #: Of the decoded pixel data.
    max_compression_ratio: int  #: Of its transfer syntax.


class DicomPlane(NamedTuple):
    """One 2-D frame of a file."""

    file: Path
    file_info: DicomFileInfo
    frame: int  #: Within its file.
    position: tuple[float, ...]  #: Of its first pixel, or empty.
    orientation: tuple[float, ...]  #: The directions of its rows and its columns, or empty.
    depth: float  #: Along the normal in millimeters or, without a position, a slice index.
    spacing: PixelSpacing
    slice_distance: float  #: 0 if not stated.
    thickness: float  #: 0 if not stated.
    stored_range: tuple[int, int]
    rescale: tuple[float, float] | None  #: Slope and intercept; None for a modality LUT.
    parameters: dict[str, str]  #: By the keys of `_PARAMETERS` and `_VECTOR_PARAMETERS`.
    timing: PlaneTiming
    order: tuple[int, ...]  #: Sorts planes of equal position and timing.
    segment: int  #: Its segment number in a segmentation, or 0.


class DicomStack(NamedTuple):
    """The planes that form one image."""

    header: Dataset  #: Of the first file of the series.
    planes: list[DicomPlane]
    suffix: str = ""  #: Distinguishes the images of one series, such as "TE 80".

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(plane.file for plane in self.planes))

    @property
    def is_segmentation(self) -> bool:
        return "SegmentSequence" in self.header

    def check_file_sizes(self) -> None:
        """Raise `InputError` if a file cannot hold the frames that its header declares."""
        for file, info in {plane.file: plane.file_info for plane in self.planes}.items():
            check_declared_size([file], info.declared_bytes, info.max_compression_ratio)


def has_dicom_preamble(path: Path) -> bool:
    from pydicom.misc import is_dicom

    return path.is_file() and os.access(path, os.R_OK) and is_dicom(path)


def read_dataset(path: Path, with_pixels: bool = False) -> Dataset:
    """Read a file, and infer its transfer syntax if the file meta information has none."""
    from pydicom import dcmread, uid

    has_dicom_suffix = (
        path.suffix.lower() in DICOM_SUFFIXES
    )  # Old files have no preamble and no file meta.
    dataset = dcmread(path, stop_before_pixels=not with_pixels, force=has_dicom_suffix)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else explicit
        )
    return dataset


def list_stacks(directory: Path) -> list[DicomStack]:
    """Return the images in `directory`, sorted by series number. The result is cached."""
    files = [path for path in sorted(directory.iterdir()) if path.is_file() and path.name[0] != "."]
    file_states = []
    for path in files:
        status = path.stat()
        file_states.append((path, status.st_mtime_ns, status.st_size))
    return _parse_stacks(tuple(file_states))


@lru_cache(maxsize=2)  # Every file and series of a directory needs all of its headers.
def _parse_stacks(files: tuple[tuple[Path, int, int], ...]) -> list[DicomStack]:
    """Group the planes of `files`, each given as (path, modification time, size), into images."""
    groups: dict[Hashable, DicomStack] = {}
    seen_identities = set()
    for path, _, _ in files:
        try:
            with warnings.catch_warnings(action="ignore"):  # About values that are not used here.
                header = read_dataset(path)
                planes = parse_planes(path, header)
        except Exception:  # Not a DICOM file, or the error is reported when it is read.
            continue
        for plane in planes:
            identity = (plane.file_info.instance_uid, plane.frame, plane.position)
            if identity not in seen_identities:  # A copy is not another frame.
                seen_identities.add(identity)
                groups.setdefault(
                    _get_image_key(header, plane), DicomStack(header, [])
                ).planes.append(plane)
    stacks = [stack for group in groups.values() for stack in _split_images(group)]
    return sorted(stacks, key=lambda stack: int(stack.header.get("SeriesNumber") or 0))


def _get_image_key(header: Dataset, plane: DicomPlane) -> Hashable:
    """Return a key that separates localizer views, echoes, magnitude and phase in a series."""
    if "SegmentSequence" in header:
        return plane.file
    if not plane.position:  # Radiographs and photographs are not slices of anything.
        return (plane.file, *plane.parameters.items())
    directions = tuple(round(value, 2) for value in plane.orientation)
    kinds = [str(header.get(name)) for name in ("SeriesInstanceUID", "ImageType", "EchoNumbers")]
    return (
        *kinds,
        header.Rows,
        header.Columns,
        directions,
        tuple(round(step, 3) for step in plane.spacing.millimeters),
    )


def group_by_depth(planes: Sequence[DicomPlane]) -> list[list[DicomPlane]]:
    """Return the planes at each slice position, sorted by position and then by time."""
    groups: list[list[DicomPlane]] = []
    for plane in sorted(planes, key=lambda plane: plane.depth):
        if not groups or plane.depth - groups[-1][-1].depth > _POSITION_TOLERANCE:
            groups.append([])
        groups[-1].append(plane)
    return [sorted(group, key=lambda plane: (plane.timing, plane.order)) for group in groups]


def _split_images(stack: DicomStack) -> list[DicomStack]:
    """Split planes that repeat a position into separate images, unless they are time points."""
    slices = group_by_depth(stack.planes)
    repeat_counts = {len(planes) for planes in slices}
    if stack.is_segmentation or repeat_counts == {1}:
        return [stack]
    for name in (*_PARAMETERS, *_VECTOR_PARAMETERS):
        value_sets = [{plane.parameters.get(name, "") for plane in planes} for planes in slices]
        # A parameter that varies from slice to slice does not identify a volume.
        if len(value_sets[0]) > 1 and all(values == value_sets[0] for values in value_sets):
            images = []
            for value in dict.fromkeys(plane.parameters.get(name, "") for plane in slices[0]):
                planes = [
                    plane for plane in stack.planes if plane.parameters.get(name, "") == value
                ]
                suffix = f"{stack.suffix} {name} {value}"
                images += _split_images(DicomStack(stack.header, planes, suffix))
            return images
    is_time_series = all(len({plane.timing for plane in planes}) > 1 for planes in slices)
    if is_time_series or len(repeat_counts) > 1:  # The reader reports unequal counts.
        return [stack]
    return [
        DicomStack(stack.header, list(planes), f"{stack.suffix} image {number}")
        for number, planes in enumerate(zip(*slices, strict=True), 1)
    ]


def parse_planes(path: Path, header: Dataset) -> list[DicomPlane]:
    """Return one plane per frame, or none if the file is not an image."""
    if "Rows" not in header:
        return []
    frame_count = int(header.get("NumberOfFrames") or 1)
    # Color is counted as one sample, because chroma can be subsampled.
    byte_count = frame_count * header.Rows * header.Columns * header.BitsAllocated // 8
    # This only bounds the loop below. The reader checks the size of every file, so that a
    # truncated slice is reported and not left out of its series.
    if frame_count > path.stat().st_size:
        check_declared_size([path], max(byte_count, frame_count))
    max_ratio = _get_max_compression_ratio(header.file_meta.TransferSyntaxUID)
    file_info = DicomFileInfo(str(header.get("SOPInstanceUID", path)), byte_count, max_ratio)
    return [
        _parse_plane(path, file_info, FrameAttributes(header, index))
        for index in range(frame_count)
    ]


def _get_max_compression_ratio(syntax: UID) -> int:
    from pydicom.uid import RLELossless

    if syntax == RLELossless:
        return _MAX_RLE_RATIO
    if not syntax.is_transfer_syntax or syntax.is_compressed:
        return _MAX_JPEG_RATIO
    return MAX_DEFLATE_RATIO if syntax.is_deflated else 1


def _parse_plane(path: Path, file_info: DicomFileInfo, attributes: FrameAttributes) -> DicomPlane:
    """Collect the geometry, value range, acquisition parameters and timing of one frame."""
    header = attributes.header
    position, orientation = _parse_position(attributes)
    bit_count = int(header.get("BitsStored") or header.BitsAllocated)
    minimum = -(1 << bit_count - 1) if header.get("PixelRepresentation") else 0
    parameters = {
        name: " ".join(values)
        for name, keywords in _PARAMETERS.items()
        if (values := attributes.get_strings(*keywords))
    } | {
        name: f"{value:g}"
        for name, keyword in _VECTOR_PARAMETERS.items()
        if (value := attributes.get_vector_element(keyword)) is not None
    }
    return DicomPlane(
        file=path,
        file_info=file_info,
        frame=attributes.frame_index,
        position=position,
        orientation=orientation,
        depth=float(compute_normal(orientation) @ position)
        if position
        else _get_slice_index(attributes),
        spacing=get_pixel_spacing(attributes),
        slice_distance=abs(attributes.get_number("SpacingBetweenSlices") or 0),
        thickness=abs(attributes.get_number("SliceThickness") or 0),
        stored_range=(minimum, minimum + (1 << bit_count) - 1),
        rescale=_parse_rescale(attributes),
        parameters=parameters,
        timing=_parse_timing(attributes),
        order=(
            int(header.get("AcquisitionNumber") or 0),
            int(header.get("InstanceNumber") or 0),
            attributes.frame_index,
        ),
        segment=_parse_segment_number(attributes),
    )


def _parse_segment_number(attributes: FrameAttributes) -> int:
    """References to source images can hold a ReferencedSegmentNumber too, and do not count."""
    item = attributes.find_group_item("SegmentIdentificationSequence")
    return 0 if item is None else int(item.ReferencedSegmentNumber)


def _parse_position(attributes: FrameAttributes) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return a frame's LPS position and orientation. Both are empty unless both are valid."""
    offset = 0.0
    if (dose_offset := attributes.get_vector_element("GridFrameOffsetVector")) is not None:
        offset = dose_offset - (attributes.get_number("GridFrameOffsetVector") or 0)
    elif (slice_number := attributes.get_vector_element("SliceVector")) is not None:
        # A SPECT reconstruction has one position, and a signed distance along the normal.
        distance = attributes.get_number("SpacingBetweenSlices")
        detectors = attributes.header.get("DetectorInformationSequence")
        if not distance:
            return (), ()
        offset = (slice_number - 1) * distance
        if detectors and not attributes.get_strings("ImagePositionPatient"):
            attributes = FrameAttributes(detectors[0], 0)
    elif attributes.find_dataset("ImagePositionPatient") is attributes.header and (
        int(attributes.header.get("NumberOfFrames") or 1) > 1 and not _has_time_axis(attributes)
    ):
        return (), ()  # One position does not locate the other frames of a volume.
    position = attributes.get_numbers("ImagePositionPatient")
    orientation = attributes.get_numbers("ImageOrientationPatient")
    if len(position) != 3 or len(orientation) != 6 or not compute_normal(orientation).any():
        return (), ()
    return tuple((position + offset * compute_normal(orientation)).tolist()), orientation


def _has_time_axis(attributes: FrameAttributes) -> bool:
    """Whether the frames of a multi-frame file are stated to be time points, and not slices."""
    if attributes.get_number("FrameTime") or attributes.get_strings(
        "FrameTimeVector", "TimeSliceVector", "TimeSlotVector"
    ):
        return True
    sop_class = attributes.header.get("SOPClassUID")
    return sop_class is not None and sop_class.name.startswith(("Enhanced XA", "Enhanced XRF"))


def _get_slice_index(attributes: FrameAttributes) -> float:
    """The slice index of a frame without a position."""
    index = attributes.get_vector_element("SliceVector") or attributes.get_number(
        "InStackPositionNumber"
    )
    if index is not None:
        return index
    if _has_time_axis(attributes) or "SegmentSequence" in attributes.header:
        return 0
    return attributes.frame_index


def _parse_timing(attributes: FrameAttributes) -> PlaneTiming:
    time_index = attributes.get_vector_element(
        "TimeSliceVector", "TimeSlotVector"
    ) or attributes.get_number("TemporalPositionIndex", "TemporalPositionIdentifier")
    if time_index is None and _has_time_axis(attributes):
        time_index = attributes.frame_index
    if intervals := attributes.get_numbers("FrameTimeVector"):
        delay = sum(intervals[: attributes.frame_index + 1])
    else:
        keywords = ("FrameReferenceTime", "NominalCardiacTriggerDelayTime", "TriggerTime")
        delay = attributes.get_number(*keywords) or 0
    return PlaneTiming(time_index or 0, _parse_acquisition_seconds(attributes), delay / 1000)


def _parse_acquisition_seconds(attributes: FrameAttributes) -> float:
    """Seconds since an arbitrary epoch; 0 if the time is missing or was anonymized."""
    from pydicom.valuerep import DT

    text = "".join(attributes.get_strings("FrameAcquisitionDateTime", "AcquisitionDateTime"))
    if not text and (time := attributes.get_strings("AcquisitionTime")):
        text = (*attributes.get_strings("AcquisitionDate"), "20000101")[0] + time[0]
    try:
        moment = DT(text)
    except ValueError:
        return 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else 0


def _parse_rescale(attributes: FrameAttributes) -> tuple[float, float] | None:
    if attributes.find_dataset("ModalityLUTSequence") is not None:
        return None
    if dose_scaling := attributes.get_number("DoseGridScaling"):
        return dose_scaling, 0.0
    # The rescale of a parametric map is the identity by definition (PS3.3 A.75).
    if attributes.header.get("SOPClassUID") == _PARAMETRIC_MAP_UID and (
        slope := attributes.get_number("RealWorldValueSlope")
    ):
        return slope, attributes.get_number("RealWorldValueIntercept") or 0.0
    return (
        attributes.get_number("RescaleSlope") or 1.0,
        attributes.get_number("RescaleIntercept") or 0.0,
    )


def compute_normal(orientation: tuple[float, ...]) -> np.ndarray:
    return np.cross(orientation[:3], orientation[3:])
