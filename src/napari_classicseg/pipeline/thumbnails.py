"""Renders thumbnails of results, for reports and galleries."""

import colorsys
import math
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, is_lazy
from ..core.image import get_nonsingleton_axes
from ..core.scan import Scan

THUMBNAIL_SIZE = 360  #: The default length of the longer side, in pixels.
PLANE_GAP = 4  #: Pixels between the planes of a volume.
CENTER_SEARCH_SIZE = 128  #: The center of the labels is searched in this many samples per axis.
EDGE_OPACITY = 0.8
FILL_OPACITY = 0.3


class ThumbnailPlane(NamedTuple):
    """A subsampled 2-D section of a frame, in display orientation."""

    pixels: np.ndarray  #: On the axes (row, column, channel).
    labels: np.ndarray
    height: float  #: In the scan's unit.
    width: float
    orientation_labels: str = ""  #: The anatomical directions to the left and right, such as "RL".


class _DirectedAxis(NamedTuple):
    axis: int  #: Among the scan's spatial axes.
    direction: int  #: 1, or -1 to reverse the axis.


class _View(NamedTuple):
    """The axes of the scan that run down and across one plane."""

    rows: _DirectedAxis
    columns: _DirectedAxis
    orientation_labels: str = ""


def get_label_colors(labels: np.ndarray) -> np.ndarray:
    """Return RGB values from 0 to 1 on a new last axis. Consecutive labels get distant hues."""
    hues = [(0.08 + 0.381966 * index) % 1 for index in range(-1, 54)]  # Golden angle increments.
    palette = np.array([colorsys.hsv_to_rgb(hue, 0.8, 1) for hue in hues])
    return palette[np.asarray(labels) % len(palette)]


def extract_planes(scan: Scan, labels: Array) -> list[ThumbnailPlane]:
    """Return the first frame: one plane for 2-D, or three orthogonal planes through the labels."""
    pixels = scan.get_frame(0)
    labels = scan.select_frame(0, labels)
    if scan.channel_axis is None:
        pixels = pixels[..., None]
    else:
        pixels = np.moveaxis(pixels, scan.channel_axis, -1)
    if len(scan.shape) < 2:
        single_row = np.asarray(pixels)[None]
        return [ThumbnailPlane(single_row, np.asarray(labels)[None], 1, scan.shape[0])]
    center = _find_center(labels)
    return [
        ThumbnailPlane(
            pixels=_slice_plane(pixels, view, center),
            labels=_slice_plane(labels, view, center),
            height=scan.shape[view.rows.axis] * scan.spacing[view.rows.axis],
            width=scan.shape[view.columns.axis] * scan.spacing[view.columns.axis],
            orientation_labels=view.orientation_labels,
        )
        for view in _choose_views(scan)
    ]


def _slice_plane(array: Array, view: _View, center: list[int]) -> np.ndarray:
    """Return the plane through `center`, subsampled to at most twice `THUMBNAIL_SIZE`."""
    index: list[int | slice] = list(center)
    for axis, direction in (view.rows, view.columns):
        stride = math.ceil(array.shape[axis] / (2 * THUMBNAIL_SIZE))
        index[axis] = slice(None, None, direction * stride)
    plane = np.asarray(array[tuple(index)])
    return plane.swapaxes(0, 1) if view.rows.axis > view.columns.axis else plane


def _find_center(labels: Array) -> list[int]:
    """Return the labeled pixel nearest to the centroid, so that planes cut even a small object."""
    image_center = [length // 2 for length in labels.shape]
    if is_lazy(labels) or labels.ndim < 3:
        return image_center
    strides = [math.ceil(length / CENTER_SEARCH_SIZE) for length in labels.shape]
    subsampled = labels[tuple(slice(None, None, stride) for stride in strides)]
    coordinates = np.argwhere(subsampled) * strides
    if not len(coordinates):
        return image_center
    squared_distances = np.square(coordinates - coordinates.mean(0)).sum(1)
    return coordinates[squared_distances.argmin()].tolist()


def _choose_views(scan: Scan) -> list[_View]:
    """Return the views whose two axes are longer than one pixel, or else the first view."""
    if scan.anatomical and len(scan.shape) == 3:
        views = _get_anatomical_views(scan)
    else:
        views = _get_array_views(scan)
    long_axes = set(get_nonsingleton_axes(scan.shape))
    full_views = [view for view in views if {view.rows.axis, view.columns.axis} <= long_axes]
    return full_views or views[:1]


def _get_anatomical_views(scan: Scan) -> list[_View]:
    """Return the axial, coronal and sagittal views in radiological convention."""
    from nibabel.orientations import io_orientation

    # For each of right, anterior and superior: the nearest array axis, in the opposite direction.
    by_world_axis = {
        world_axis: _DirectedAxis(array_axis, -int(sign))
        for array_axis, (world_axis, sign) in enumerate(io_orientation(scan.world_affine))
    }
    left, posterior, inferior = (by_world_axis[axis] for axis in sorted(by_world_axis))
    return [
        _View(posterior, left, "RL"),
        _View(inferior, left, "RL"),
        _View(inferior, posterior, "AP"),
    ]


def _get_array_views(scan: Scan) -> list[_View]:
    """Return the yx view and, for a volume, the zx and zy views."""
    axis_codes = [scan.axes[axis] for axis in scan.spatial_axes]
    axes = [_DirectedAxis(axis_codes.index(code), 1) for code in sorted(axis_codes, reverse=True)]
    if len(axes) == 2:
        return [_View(axes[0], axes[1])]
    z, y, x = axes
    return [_View(y, x), _View(z, x), _View(z, y)]


def render_thumbnail(scan: Scan, labels: Array, max_size: int = THUMBNAIL_SIZE) -> np.ndarray:
    """Return an RGB image of the planes of `extract_planes`, side by side and at one scale.

    `max_size` is the length in pixels of the longest side of any plane.
    """
    planes = extract_planes(scan, labels)
    max_extent = max(max(plane.height, plane.width) for plane in planes)
    panels = []
    for plane in planes:
        size = round(max_size * max(plane.height, plane.width) / max_extent)
        aspect_ratio = plane.height / plane.width
        panel = render_overlay(plane.pixels, plane.labels, aspect_ratio, size, scan.rgb)
        if plane.orientation_labels:
            panel = _draw_orientation_labels(panel, plane.orientation_labels)
        panels.append(panel)
    return _arrange_horizontally(panels)


def _arrange_horizontally(panels: list[np.ndarray]) -> np.ndarray:
    """Join RGB images, centered vertically and separated by `PLANE_GAP` black pixels."""
    height = max(len(panel) for panel in panels)
    padded_panels = []
    for panel in panels:
        top_margin = (height - len(panel)) // 2
        bottom_margin = height - len(panel) - top_margin
        padded_panels.append(np.pad(panel, ((top_margin, bottom_margin), (0, PLANE_GAP), (0, 0))))
    return np.hstack(padded_panels)[:, :-PLANE_GAP]


def _draw_orientation_labels(panel: np.ndarray, orientation_labels: str) -> np.ndarray:
    """Return an RGB image with one letter at its left edge and one at its right edge."""
    from PIL import Image, ImageDraw

    image = Image.fromarray(panel)
    drawing = ImageDraw.Draw(image)
    for letter, x in zip(orientation_labels, (4, image.width - 12), strict=True):
        drawing.text((x, image.height // 2 - 6), letter, fill="white")
    return np.asarray(image)


def render_overlay(
    pixels: np.ndarray,
    labels: np.ndarray,
    aspect_ratio: float,
    max_size: int = THUMBNAIL_SIZE,
    rgb: bool = True,
) -> np.ndarray:
    """Return a uint8 RGB image of (y, x, channel) `pixels` with tinted and outlined `labels`.

    `aspect_ratio` is its height over its width, and `max_size` the length of its longer side.
    Three channels are shown in color if they are `rgb`. Otherwise the brightest channel is shown.
    """
    relative_shape = np.array([min(aspect_ratio, 1), min(1 / aspect_ratio, 1)])
    output_shape = np.maximum(np.round(max_size * relative_shape), 1).astype(int)
    axis_indices = [
        np.arange(output_length) * input_length // output_length
        for output_length, input_length in zip(output_shape, labels.shape, strict=True)
    ]
    sample_index = np.ix_(*axis_indices)
    labels = labels[sample_index]
    intensities = _normalize_contrast(pixels[sample_index])
    if not (rgb and intensities.shape[2] == 3):
        intensities = intensities.max(2, keepdims=True)
    opacity = (labels > 0) * np.where(_find_label_edges(labels), EDGE_OPACITY, FILL_OPACITY)
    opacity = opacity[..., None]
    blended = intensities * (1 - opacity) + get_label_colors(labels) * opacity
    return (255 * blended).astype(np.uint8)


def _normalize_contrast(pixels: np.ndarray) -> np.ndarray:
    """Scale each channel so that its 0.2% and 99.8% quantiles become 0 and 1."""
    values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    low, high = np.quantile(values, [0.002, 0.998], axis=(0, 1))
    return ((values - low) / np.where(high > low, high - low, 1)).clip(0, 1)


def _find_label_edges(labels: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels that have a 4-neighbor with another label."""
    padded = np.pad(labels, 1, "edge")
    return (
        (padded[:-2, 1:-1] != labels)
        | (padded[2:, 1:-1] != labels)
        | (padded[1:-1, :-2] != labels)
        | (padded[1:-1, 2:] != labels)
    )
