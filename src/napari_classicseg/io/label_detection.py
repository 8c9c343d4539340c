"""Detection of label images, and conversion of color images from drawing programs to labels."""

import re
from dataclasses import replace

import numpy as np

from ..core.arrays import Array, is_lazy
from ..core.errors import InputError
from ..core.result import get_label_dtype
from ..core.scan import Scan
from .format_spec import Transparency
from .registry import ImageFile

#: The label of a stroke, for each sixth of the hue circle: red, yellow, green, cyan, blue, magenta.
HUE_LABELS = np.array([1, 4, 2, 6, 3, 5], np.uint8)
#: An image with more colors has antialiased strokes, or was drawn over another image.
MAX_SOLID_COLOR_COUNT = 16
#: The minimum difference between the channels of a stroke, as a fraction of the image's maximum.
MIN_STROKE_CHROMA = 0.3
_LABEL_NAME_PATTERN = re.compile(r"label|mask|seg|aparc|atlas|truth", re.IGNORECASE)
#: Labels equal their neighbor at least this often, and measured intensities do not.
_MIN_EQUAL_NEIGHBOR_FRACTION = 0.5


def read_image_or_labels(image_file: ImageFile, max_in_memory_bytes: int) -> Scan:
    """Read an image, and set `holds_labels` if both its name and its pixels indicate labels."""
    if not _LABEL_NAME_PATTERN.search(image_file.name):
        return image_file.read(max_in_memory_bytes=max_in_memory_bytes)
    scan = image_file.read(decode_colors=False, max_in_memory_bytes=max_in_memory_bytes)
    if scan.holds_labels:
        return scan
    is_integer = scan.data.dtype.kind in "biu"
    if scan.channel_count == 1 and is_integer and image_file.name.endswith("_labels"):
        return replace(scan, holds_labels=True)
    if scan.channel_count > 1 or is_lazy(scan.data) or not _is_piecewise_constant(scan.data):
        return image_file.read(max_in_memory_bytes=max_in_memory_bytes)
    labels = scan.data
    if labels.dtype.kind == "f":
        labels = labels.astype(get_label_dtype(labels.max()))
    return replace(scan, data=labels, holds_labels=True)


def _is_piecewise_constant(data: np.ndarray) -> bool:
    """Return whether `data` is integral, and its nonzero pixels mostly equal their predecessor."""
    if data.dtype.kind == "f":
        is_valid_label = (data >= 0) & (data < 2**32) & (data == np.rint(data))
        if not is_valid_label.all():
            return False
    values = data.ravel("K")
    is_foreground = values[1:] != 0
    equal_count = np.count_nonzero(is_foreground & (values[1:] == values[:-1]))
    return bool(equal_count >= _MIN_EQUAL_NEIGHBOR_FRACTION * np.count_nonzero(is_foreground))


def read_single_channel_labels(image_file: ImageFile, role: str) -> Scan:
    """Read a file with one value per pixel. `role` is "labels", "mask" or "scribbles".

    Colors are converted to labels, and transparent pixels are background.
    """
    scan = image_file.read(decode_colors=False)
    if role == "scribbles" and scan.channel_count == 1 and _is_mostly_nonzero(scan):
        # The background of a palette image can have any index, so its colors are needed.
        scan = replace(image_file.read(), header=scan.header)
    opaque_mask = _compute_opaque_mask(scan)
    if scan.channel_count == 1 and opaque_mask is None:
        return scan
    if role == "mask" and opaque_mask is not None:
        return scan.with_labels(opaque_mask.astype(np.uint8))
    values = _move_channels_last(scan)
    if opaque_mask is not None:
        values = values * opaque_mask[..., None]
    if scan.rgb and role != "mask" and np.ptp(values, axis=-1).any():
        label_colors = _label_strokes_by_hue if role == "scribbles" else _label_unique_colors
        return scan.with_labels(label_colors(np.asarray(values), opaque_mask))
    if not scan.rgb and role != "mask" and (values != values[..., :1]).any():
        raise InputError(
            f"{scan.name} has {scan.channel_count} different channels, but {role} need one. Save "
            "that channel as a separate file."
        )
    labels = values.max(-1)
    if opaque_mask is not None and not labels.any():  # Black on a transparent background.
        labels = opaque_mask.astype(np.uint8)
    return replace(scan.with_labels(labels), names=scan.names)


def _is_mostly_nonzero(scan: Scan) -> bool:
    return bool(np.count_nonzero(scan.data) > scan.data.size / 2)


def _compute_opaque_mask(scan: Scan) -> np.ndarray | None:
    """Return where alpha exceeds half of its maximum, or None if alpha is absent or constant."""
    if not isinstance(scan.header, Transparency):
        return None
    alpha = np.asarray(scan.header.alpha)
    return alpha > alpha.max() / 2 if alpha.min() < alpha.max() else None


def _move_channels_last(scan: Scan) -> Array:
    """Return the data with its channels on the last axis, which is added if there is none."""
    if "c" not in scan.axes:
        return scan.data[..., None]
    return np.moveaxis(scan.data, scan.axes.index("c"), -1)


def _label_unique_colors(rgb: np.ndarray, opaque_mask: np.ndarray | None) -> np.ndarray:
    """Give each color of `rgb` a label, in the order of hue and with the grays last.

    The background is the most frequent gray or, if there is an `opaque_mask`, black: the caller
    has set the transparent pixels to 0.
    """
    from skimage.color import rgb2hsv

    packed_pixels = rgb.reshape(-1, 3).copy().view(f"V{3 * rgb.itemsize}")
    packed_colors, color_indices = np.unique(packed_pixels, return_inverse=True)
    colors = packed_colors.view(rgb.dtype).reshape(-1, 3)
    if opaque_mask is not None:
        is_background = colors.max(axis=1) == 0
    else:
        gray_counts = np.bincount(color_indices.ravel()) * (np.ptp(colors, axis=1) == 0)
        is_background = (gray_counts == gray_counts.max()) & (gray_counts > 0)
    hue, saturation, value = rgb2hsv(colors).T
    color_order = np.lexsort((-value, hue, saturation == 0))
    foreground_order = color_order[~is_background[color_order]]
    color_labels = np.zeros(len(colors), get_label_dtype(len(foreground_order)))
    color_labels[foreground_order] = np.arange(1, len(foreground_order) + 1)
    return color_labels[color_indices.reshape(rgb.shape[:-1])]


def _label_strokes_by_hue(rgb: np.ndarray, opaque_mask: np.ndarray | None) -> np.ndarray:
    """Label strokes with `HUE_LABELS`, so that a color has the same label in every image.

    If those six hues would merge distinct pen colors, such as red and orange, or miss one, such
    as white, each color gets its own label instead.
    """
    from skimage.color import rgb2hsv

    is_stroke = np.ptp(rgb, axis=-1) > MIN_STROKE_CHROMA * rgb.max()
    stroke_hues = rgb2hsv(rgb[is_stroke])[:, 0]
    hue_labels = np.zeros(is_stroke.shape, np.uint8)
    hue_labels[is_stroke] = HUE_LABELS[np.rint(stroke_hues * 6).astype(int) % 6]
    color_labels = _label_unique_colors(rgb, opaque_mask)
    solid_color_count = int(np.count_nonzero(np.unique(_find_interior_labels(color_labels))))
    fine_hue_count = len(np.unique(np.rint(stroke_hues * 12) % 12))
    pen_count = max(solid_color_count, fine_hue_count)
    hues_merge_pens = len(np.unique(hue_labels[is_stroke])) < pen_count
    if hues_merge_pens and color_labels.max() <= MAX_SOLID_COLOR_COUNT:
        return color_labels
    return hue_labels


def _find_interior_labels(labels: np.ndarray) -> np.ndarray:
    """Return the label of each uniform 2 x 2 block. Antialiased edge colors form no such block."""
    top_left = labels[..., :-1, :-1]
    return top_left[
        (top_left == labels[..., 1:, :-1])
        & (top_left == labels[..., :-1, 1:])
        & (top_left == labels[..., 1:, 1:])
    ]
