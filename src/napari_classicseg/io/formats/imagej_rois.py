"""ImageJ ROIs: a RoiSet.zip of the ROI Manager, or a single .roi file."""

import re
import zipfile
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...core.errors import InputError
from ...core.scan import Scan
from ..format_spec import FileFormat
from ..outlines import Outline, extract_outlines, rasterize_outlines
from ._imagej_curves import PathSegment, fit_spline, flatten_path

if TYPE_CHECKING:
    from roifile import ImagejRoi
    from shapely import Geometry

#: The indices of a slice and a frame, from 0. None means all.
type PlaneIndex = tuple[int | None, int | None]
#: The ROI Manager's default name, "slice-y-x". It gives the position of a ROI that stores none.
_POSITIONAL_NAME = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}(-\d+)?")


def _read_roi_files(path: Path) -> list[bytes]:
    """Return the content of a .roi file, or of each .roi member of a ZIP archive."""
    if path.suffix.lower() == ".roi":
        return [path.read_bytes()]
    with zipfile.ZipFile(path) as archive:
        members = [Path(name) for name in archive.namelist()]
        contents = [
            archive.read(member.as_posix())
            for member in members
            if member.suffix.lower() == ".roi" and not member.name.startswith(".")
        ]
    if members and not contents:
        raise InputError(f"{path.name} holds no .roi file. Save it from ImageJ's ROI Manager.")
    return contents


def rasterize_rois(path: Path, scan: Scan, group_by_name: bool) -> Scan:
    """Read ROIs as labels on the grid of `scan`. See `rasterize_outlines` for `group_by_name`."""
    import roifile

    rois = map(roifile.ImagejRoi.frombytes, _read_roi_files(path))
    outlines = [
        outline._replace(object_id=index)
        for index, roi in enumerate(rois)
        for outline in _decode_outlines(roi, scan, group_by_name)
    ]
    return rasterize_outlines(outlines, scan, group_by_name, path.name)


def _decode_outlines(roi: ImagejRoi, scan: Scan, group_by_name: bool) -> list[Outline]:
    """Return one outline, or one for each plane of a multipoint ROI with per-point positions."""
    import shapely

    label = roi.properties.get("label")
    name = roi.name
    if isinstance(label, int) and label > 0:
        name = name.removeprefix(str(label)).strip()
    else:
        label = (roi.group or None) if group_by_name else None
    geometry = _decode_geometry(roi)
    positions = roi.counter_positions
    if positions is None or not positions.any():
        return [Outline(geometry, name, label, *_decode_plane(roi, scan))]
    points = shapely.get_coordinates(geometry)
    return [
        Outline(
            shapely.MultiPoint(points[positions == position]),
            name,
            label,
            *_decode_stack_index(position, scan),
        )
        for position in np.unique(positions).tolist()
    ]


def _decode_plane(roi: ImagejRoi, scan: Scan) -> PlaneIndex:
    """Return the plane on which the ROI Manager shows `roi`. ImageJ counts from 1; 0 means all."""
    slice_count = _count_slices(scan)
    z = roi.z_position
    frame = roi.t_position
    if z or frame:
        # ImageJ and the scan may disagree on whether the only stack axis is z or time.
        if slice_count == 1 and frame <= 1 < z:
            frame = z
            z = 0
        elif scan.frame_count == 1 and z <= 1 < frame <= slice_count:
            z = frame
            frame = 0
        return z - 1 if z else None, frame - 1 if frame else None
    position = max(roi.position, 0)
    plane_count = slice_count * scan.frame_count
    name_match = _POSITIONAL_NAME.fullmatch(roi.name)
    if not position and name_match and int(name_match[1]) <= plane_count:
        position = int(name_match[1])
    if 0 < position <= plane_count and 1 in (slice_count, scan.frame_count):
        # With one stack axis, the ROI Manager applies the position to it and skips the channels.
        frame, z = divmod(position - 1, slice_count)
        return z, frame
    return _decode_stack_index(position, scan)


def _decode_stack_index(index: int, scan: Scan) -> PlaneIndex:
    """`index` counts channels, then slices, then frames, from 1. 0 means all planes."""
    if index == 0:
        return None, None
    plane_index = (index - 1) // (1 if scan.rgb else scan.channel_count)
    frame, z = divmod(plane_index, _count_slices(scan))
    return z, frame


def _count_slices(scan: Scan) -> int:
    return scan.data.shape[scan.axes.index("z")] if "z" in scan.axes else 1


def _get_bounding_box(roi: ImagejRoi) -> tuple[float, float, float, float]:
    """Return left, top, width and height, with subpixel precision if the ROI stores it."""
    if roi.widthd:
        return roi.xd, roi.yd, roi.widthd, roi.heightd
    return roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top


def _decode_geometry(roi: ImagejRoi) -> Geometry:
    """Convert a ROI to polygons, lines or points. Curves are approximated by line segments."""
    import shapely
    from roifile import ROI_OPTIONS, ROI_TYPE

    left, top, width, height = _get_bounding_box(roi)
    if roi.multi_coordinates is None and roi.roitype == ROI_TYPE.RECT:
        radius = min(roi.rounded_rect_arc_size, 0.999 * width, 0.999 * height) / 2
        box = shapely.box(left, top, left + width, top + height)
        return box.buffer(-radius).buffer(radius) if radius else box
    if roi.roitype == ROI_TYPE.OVAL:
        circle = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=256)
        return shapely.transform(circle, lambda points: points * (width, height) + (left, top))
    is_line = roi.roitype in (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
    if roi.multi_coordinates is not None:
        paths = flatten_path(roi.multi_coordinates)
    elif roi.options & ROI_OPTIONS.SPLINE_FIT and roi.roitype != ROI_TYPE.POINT:
        paths = [fit_spline(np.asarray(roi.coordinates(), float), closed=not is_line)]
    else:
        paths = [np.asarray(roi.coordinates(), float)]
    # The coordinates of points and lines are those of pixels, not of their corners.
    if roi.roitype == ROI_TYPE.POINT:
        return shapely.MultiPoint(paths[0] + 0.5)
    if is_line:
        line = shapely.LineString(paths[0] + 0.5)
        return line.buffer(roi.stroke_width / 2) if roi.stroke_width > 1 else line
    # A pixel is inside if an odd number of paths enclose it.
    areas = [shapely.make_valid(shapely.Polygon(path)).buffer(0) for path in paths if len(path) > 2]
    return reduce(shapely.symmetric_difference, areas, shapely.Polygon())


def write_rois(path: Path, scan: Scan) -> None:
    """Write a RoiSet archive with one ROI for each label in each plane."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        used_stems = set[str]()
        for outline in extract_outlines(scan):
            roi = _encode_roi(outline)
            # The ROI Manager displays the member's file name, so that includes the label name.
            stem = "".join(character for character in roi.name if character not in '/\\:*?"<>|\n')
            if stem in used_stems:
                stem += f" ({len(used_stems)})"
            used_stems.add(stem)
            archive.writestr(f"{stem}.roi", roi.tobytes())


def _encode_roi(outline: Outline) -> ImagejRoi:
    """Return a traced polygon, or a composite ROI for several rings or a very long one."""
    import roifile
    import shapely

    parts = shapely.get_parts(outline.geometry)
    rings = [np.rint(shapely.get_coordinates(ring)[:-1]) for ring in shapely.get_rings(parts)]
    roi = roifile.ImagejRoi(name=f"{outline.label} {outline.name}".strip())
    roi.properties = {"label": outline.label}
    roi.left, roi.top, roi.right, roi.bottom = np.rint(outline.geometry.bounds).astype(int).tolist()
    if max(roi.right, roi.bottom) > np.iinfo(np.int16).max:
        raise InputError(
            f"An outline reaches pixel {max(roi.right, roi.bottom)}, but ImageJ's coordinates are "
            "limited to 32767. Use the file extension .geojson."
        )
    if outline.z is not None and outline.frame is not None:
        roi.z_position = outline.z + 1
        roi.t_position = outline.frame + 1
    elif outline.z is not None or outline.frame is not None:
        # A plain position is valid whether ImageJ takes the only stack axis for z or for time.
        roi.position = (outline.z or outline.frame or 0) + 1
    if len(rings) == 1 and len(rings[0]) <= np.iinfo(np.int16).max:
        roi.roitype = roifile.ROI_TYPE.TRACED
        roi.n_coordinates = len(rings[0])
        roi.integer_coordinates = (rings[0] - (roi.left, roi.top)).astype(np.int32)
    else:
        roi.roitype = roifile.ROI_TYPE.RECT  # The type of every composite ROI.
        roi.multi_coordinates = np.concatenate(list(map(_encode_ring, rings)), dtype=np.float32)
        roi.shape_roi_size = len(roi.multi_coordinates)
    return roi


def _encode_ring(vertices: np.ndarray) -> np.ndarray:
    """Return a closed subpath of a composite ROI, in the format that `flatten_path` reads."""
    segment_types = [PathSegment.MOVE] + [PathSegment.LINE] * (len(vertices) - 1)
    return np.append(np.c_[segment_types, vertices], PathSegment.CLOSE)


FORMAT = FileFormat(
    "ImageJ outlines",
    (".zip", ".roi"),
    rasterize=rasterize_rois,
    write=write_rois,
    writable_suffixes=(".zip",),
)
