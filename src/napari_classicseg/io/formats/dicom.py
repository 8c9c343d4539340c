"""DICOM series and segmentations, read with pydicom."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ..format_spec import (
    FileFormat,
    ReadOptions,
    SeriesInfo,
    name_series_by_title,
    sanitize_filename,
)
from ._dicom_geometry import apply_geometry
from ._dicom_headers import (
    DICOM_SUFFIXES,
    DicomPlane,
    DicomStack,
    group_by_depth,
    has_dicom_preamble,
    list_stacks,
    parse_planes,
    read_dataset,
)
from ._dicom_pixels import decode_modality_values, get_value_dtype
from ._dicom_segmentation import find_overlapping_segments, get_segment_names, read_segmentation
from ._plane_reader import PlaneReader, assemble_planes

_MONOCHROME1_NOTICE = (
    "The file is MONOCHROME1: DICOM viewers display its lowest values as white. The values were "
    "not inverted, so objects that are bright in such a viewer are dark here."
)


def is_dicom_image(path: Path) -> bool:
    """Return whether `path` is DICOM with pixels, unlike a DICOMDIR or a structured report."""
    if not has_dicom_preamble(path):
        return False
    try:
        return "Rows" in read_dataset(path)
    except Exception:  # The error is reported when the file is read.
        return True


def _find_stacks(path: Path) -> tuple[list[DicomStack], list[int]]:
    """Return all stacks in the directory of `path`, and the indices of those that include it."""
    stacks = list_stacks(path.parent)
    stack_indices = [index for index, stack in enumerate(stacks) if path in stack.files]
    if stack_indices:
        return stacks, stack_indices
    header = read_dataset(path)
    parse_planes(path, header)  # Raises if the header is invalid.
    uid = header.get("SOPInstanceUID")
    if uid:  # The file may be a copy of another one.
        stack_indices = [
            index
            for index, stack in enumerate(stacks)
            if any(plane.file_info.instance_uid == uid for plane in stack.planes)
        ]
    if stack_indices:
        return stacks, stack_indices
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if header.get("Modality") == "RTSTRUCT":
        raise InputError(
            f"{path.name} is a DICOM RT Structure Set (RTSTRUCT), which holds contours, not "
            "pixels. Convert it to DICOM SEG or NRRD, for example with 3D Slicer."
        )
    if sop_class and "Image" not in sop_class.name and "Rows" not in header:
        raise InputError(
            f"{path.name} is a DICOM object without pixel data ({sop_class.name}). Give a file "
            "of an image series."
        )
    raise InputError(f"{path.name} holds no DICOM image, or is truncated. Give a slice's file.")


def _get_stack_names(
    path: Path, stem: str, stacks: list[DicomStack], indices: list[int]
) -> list[str]:
    """Name the `stacks` at `indices`: after a single file, or else the directory and series."""
    has_dicom_suffix = stem != path.name
    if has_dicom_suffix and all(len(stacks[index].files) == 1 for index in indices):
        titles = [stacks[index].suffix for index in indices]
        return [series.name for series in name_series_by_title(stem, (), titles)]
    titles = [
        f"{stack.header.get('SeriesNumber') or ''} "
        f"{stack.header.get('SeriesDescription') or ''} {stack.suffix}"
        for stack in stacks
    ]
    all_series = name_series_by_title(path.absolute().parent.name, (), titles)
    return [all_series[index].name for index in indices]


def list_series(path: Path, stem: str) -> list[SeriesInfo]:
    """List the images that `path` belongs to. Each overlapping segment is an additional image."""
    stacks, stack_indices = _find_stacks(path)
    names = _get_stack_names(path, stem, stacks, stack_indices)
    first_stack = stacks[stack_indices[0]]
    if not first_stack.is_segmentation:
        return [
            SeriesInfo(name, stacks[index].files)
            for name, index in zip(names, stack_indices, strict=True)
        ]
    segment_names = get_segment_names(first_stack.header)
    for number in find_overlapping_segments(first_stack):
        names.append(f"{names[0]}_{sanitize_filename(f'{number} {segment_names[number]}')}")
    return [SeriesInfo(name, first_stack.files) for name in names]


def read_dicom(path: Path, options: ReadOptions) -> Scan:
    """Read one image or segmentation of the series that `path` belongs to."""
    stacks, stack_indices = _find_stacks(path)
    title = f"The DICOM series of {path.name}"
    if "TotalPixelMatrixRows" in stacks[stack_indices[0]].header:
        raise InputError(f"{title} holds the tiles of a whole slide. Convert it to OME-TIFF.")
    if stacks[stack_indices[0]].is_segmentation:
        return read_segmentation(stacks[stack_indices[0]], options.series_index, title)
    stack = stacks[stack_indices[options.series_index]]
    if "MOSAIC" in (stack.header.get("ImageType") or ()):
        raise InputError(f"{title} is a Siemens mosaic of slices. Convert it with dcm2niix.")
    stack.check_file_sizes()
    frames = _group_by_frame(stack.planes, title)
    scan = _read_values(stack, frames, options.max_in_memory_bytes)
    return apply_geometry(scan, frames[0], range(len(frames[0])), title)


def _group_by_frame(planes: list[DicomPlane], title: str) -> list[list[DicomPlane]]:
    """Return the slices of each time point, in ascending order of position."""
    slices = group_by_depth(planes)
    counts = sorted({len(group) for group in slices})
    if len(counts) > 1:
        raise InputError(
            f"{title} has {counts[0]} images at some positions and {counts[-1]} at others, so "
            "files are missing or two scans overlap. Put one complete scan in a directory."
        )
    return [list(frame) for frame in zip(*slices, strict=True)]


def _read_values(
    stack: DicomStack, frames: list[list[DicomPlane]], max_in_memory_bytes: int
) -> Scan:
    """Return a scan with the modality values and the times of `frames`, but no geometry."""
    header = stack.header
    photometric = header.PhotometricInterpretation
    rgb = header.get("SamplesPerPixel") == 3 or photometric == "PALETTE COLOR"
    axes = "tzyxc" if rgb else "tzyx"
    shape = (len(frames), len(frames[0]), header.Rows, header.Columns, 3)[: len(axes)]
    resolved_frames = [
        [plane._replace(file=plane.file.resolve()) for plane in frame] for frame in frames
    ]
    data = assemble_planes(
        partial(_open_planes, resolved_frames),
        axes,
        shape,
        get_value_dtype(stack.planes),
        max_in_memory_bytes,
    )
    if len(frames[0]) == 1 and not frames[0][0].position:
        data = data[:, 0]
        axes = axes.replace("z", "")
    notices = (_MONOCHROME1_NOTICE,) if photometric == "MONOCHROME1" else ()
    if len(frames) == 1:
        return Scan(data[0], axes[1:], rgb=rgb, notices=notices)
    return _apply_timing(Scan(data, axes, rgb=rgb, notices=notices), stack, frames)


def _apply_timing(scan: Scan, stack: DicomStack, frames: list[list[DicomPlane]]) -> Scan:
    """Use FrameTime, or else the acquisition times or delays if they strictly increase."""
    frame_time = float(stack.header.get("FrameTime") or 0)
    if frame_time:
        return replace(scan, time_step=frame_time / 1000)
    timings = [planes[0].timing for planes in frames]
    for seconds in (
        np.array([timing.acquisition_seconds for timing in timings]),
        np.array([timing.delay_seconds for timing in timings]),
    ):
        if (np.diff(seconds) > 0).all():
            times = (seconds - seconds[0]).round(6)
            time_step = float(np.median(np.diff(times)))
            return replace(scan, times=tuple(times.tolist()), time_step=time_step)
    return scan


@contextmanager
def _open_planes(frames: list[list[DicomPlane]]) -> Iterator[PlaneReader]:
    # Each time point of a series can be a multi-frame file, which is then read once.
    read_cached = lru_cache(maxsize=1)(partial(read_dataset, with_pixels=True))

    def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
        plane = frames[index[0]][index[1]]
        return decode_modality_values(read_cached(plane.file), plane)[rows, columns]

    yield read_plane


FORMAT = FileFormat(
    "DICOM",
    DICOM_SUFFIXES,
    read=read_dicom,
    list_series=list_series,
    matches_content=is_dicom_image,
    label_suffix=".nii.gz",
)
