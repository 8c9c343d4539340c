"""Decoding of the photometric interpretation of a TIFF: samples, alpha, CMYK and palettes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.arrays import Array, is_lazy
from ...core.scan import Scan
from ..format_spec import Transparency
from ._dimensions import Dimension, build_channel_names, build_dimensions, merge_channel_axes
from ._tiff_metadata import apply_imagej_calibration

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

# Values of the PhotometricInterpretation tag.
_WHITE_IS_ZERO = 0
_RGB = 2
_PALETTE = 3
_CMYK = 5
_YCBCR = 6
_ALPHA_SAMPLE_TYPES = (1, 2)  #: Associated and unassociated alpha, in the ExtraSamples tag.
#: In files with one of these tifffile flags, a color table only displays measured values.
_MEASURED_VALUE_FLAGS = {"imagej", "ome", "sem", "lsm", "stk", "metaseries"}
#: In a display lookup table, 90% of adjacent entries differ by at most this much, out of 255.
_MAX_RAMP_STEP = 8


def decode_channels(
    file: TiffFile,
    page: TiffPage,
    data: Array,
    dimensions: Sequence[Dimension],
    decode_colors: bool,
    channel_names: Sequence[str],
) -> Scan:
    """Convert the stored `data` of one image to a scan that has channels, but no geometry.

    `page` is the keyframe of the series, and `dimensions` describes the axes of `data`. See
    `ReadOptions` for `decode_colors`.
    """
    dimensions = list(dimensions)
    keys = [dimension.key for dimension in dimensions]
    has_channel_axis = any(
        dimension.axis_code == "c" and dimension.key != "S" for dimension in dimensions
    )
    imagej_fields = file.imagej_metadata or {}
    data, notices = apply_imagej_calibration(data, imagej_fields)
    is_rgb = False
    transparency = None
    if "S" in keys:
        sample_axis = keys.index("S")
        data, alpha = _decode_samples(data, page, sample_axis)
        if alpha is not None and not decode_colors and not has_channel_axis:
            transparency = Transparency(alpha)
        sample_count = data.shape[sample_axis]
        is_rgb = (
            page.photometric in (_RGB, _CMYK, _YCBCR)
            and sample_count == 3
            and imagej_fields.get("channels", 1) == 1
            and not has_channel_axis
        )
        dimensions[sample_axis] = dimensions[sample_axis]._replace(size=sample_count)
        if sample_count == 1:
            data = _select_samples(data, sample_axis, 0)
            del dimensions[sample_axis]
    elif page.photometric == _PALETTE and decode_colors and not file.flags & _MEASURED_VALUE_FLAGS:
        palette = _read_palette(page)
        if not _is_display_palette(palette):
            data = _apply_palette(data, palette)
            dimensions += build_dimensions("S", [3], {})
            is_rgb = True
    if page.photometric == _WHITE_IS_ZERO:
        notices.append("The file displays high values as dark. Levels refer to the stored values.")
    # ImageJ stores the channels of some composite images as samples.
    index_names = dict.fromkeys("C" if has_channel_axis else "CS", channel_names)
    return Scan(
        *merge_channel_axes(data, dimensions),
        rgb=is_rgb,
        header=transparency,
        notices=tuple(notices),
        channel_names=() if is_rgb else build_channel_names(dimensions, index_names),
    )


def _select_samples(data: Array, sample_axis: int, index: int | slice) -> Array:
    return data[(slice(None),) * sample_axis + (index,)]


def _decode_samples(data: Array, page: TiffPage, sample_axis: int) -> tuple[Array, Array | None]:
    """Return the color samples, with CMYK converted to RGB, and the alpha sample or None."""
    alpha_count = sum(sample_type in _ALPHA_SAMPLE_TYPES for sample_type in page.extrasamples)
    alpha = _select_samples(data, sample_axis, -1) if alpha_count else None
    colors = _select_samples(data, sample_axis, slice(page.samplesperpixel - alpha_count))
    if page.photometric == _CMYK and colors.shape[sample_axis] == 4 and colors.dtype.kind == "u":
        colors = _convert_cmyk_to_rgb(colors, sample_axis)
    return colors, alpha


def _convert_cmyk_to_rgb(cmyk: Array, sample_axis: int) -> Array:
    max_value = np.iinfo(cmyk.dtype).max
    cmy = _select_samples(cmyk, sample_axis, slice(3))
    black = _select_samples(cmyk, sample_axis, slice(3, None))
    rgb = (max_value - cmy) * ((max_value - black) / np.float32(max_value))
    return np.rint(rgb).astype(cmyk.dtype)


def _read_palette(page: TiffPage) -> np.ndarray:
    """Return the color table as uint8 of shape (n, 3). Files store it with 8 or with 16 bits."""
    palette = np.asarray(page.colormap).T
    if palette.max() > 255:
        palette = palette >> 8
    return palette.astype(np.uint8)


def _is_display_palette(palette: np.ndarray) -> bool:
    """Return whether `palette` is a lookup table for measured values: a smooth or 16-bit ramp."""
    used_count = np.flatnonzero(palette.any(axis=1)).max(initial=0) + 1
    steps = np.abs(np.diff(palette[:used_count].astype(int), axis=0)).max(axis=1, initial=0)
    is_ramp = bool(used_count > 128 and np.quantile(steps, 0.9) <= _MAX_RAMP_STEP)
    return len(palette) > 256 or is_ramp


def _apply_palette(indices: Array, palette: np.ndarray) -> Array:
    """Return the colors of `indices`, on a new last axis of length 3."""
    if not is_lazy(indices):
        return palette.take(indices, axis=0)
    chunks = (*indices.chunks, (3,))
    return indices.map_blocks(
        _apply_palette, palette, new_axis=indices.ndim, chunks=chunks, dtype=palette.dtype
    )
