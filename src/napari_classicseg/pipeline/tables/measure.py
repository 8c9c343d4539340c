"""`cs.measure`: the table of one frame or of a series, from arrays, results or scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.progress import ProgressCallback, use_progress_callback
from ...core.result import Segmentation
from ...core.scan import Scan, create_scale_affine
from ...core.units import PIXEL_UNIT, UNNAMED_UNIT, get_unit_symbol
from ...core.validation import as_image, as_real_array
from ...measurement.table import (
    add_method_columns,
    as_intensity_image,
    build_object_table,
    create_objects,
)
from ..frames import as_scan, get_time_axes
from .scan_table import build_scan_table


def measure(
    labels: Segmentation | ArrayLike,
    image: Scan | ArrayLike | None = None,
    spacing: Sequence[float] | float | None = None,
    unit: str | None = None,
    *,
    channel_axis: int | None = None,
    time_axis: int | Sequence[int] | None = None,
    channel_names: Sequence[str] | None = None,
    rgb: bool | None = None,
    affine: ArrayLike | None = None,
    axis_names: Sequence[str] | None = None,
    names: Mapping[int, str] | None = None,
    progress: ProgressCallback | None = None,
) -> pd.DataFrame:
    """Measure each label's size, position, shape and intensities, one row per label.

    Perimeter and surface are Crofton's estimates. The axes are those of the ellipse or ellipsoid
    with the same second moments. Solidity and the Feret diameters are those of the convex hull.
    NaN pixels count for the size but not for the intensities. A series has a row for each label
    in each frame.

    Parameters
    ----------
    labels
        A 2-D or 3-D label image, or a `Segmentation`. A dask or zarr array is read in parts.
    image
        The intensities, with any number of channels. A scan from `cs.read` has its own
        geometry, unit and channels.
    spacing
        The pixel size along each axis. Its sign does not count for sizes.
    unit
        Its unit, for the headers. With "mm" or "cm", volumes are given in mL too.
    channel_axis
        The image's axis of channels. With `rgb=True`, the default is the last axis.
    time_axis
        The labels' axis of time. The default is that of a `Segmentation` of a series, or that of
        a scan from `cs.read`.
    channel_names
        Their names, for the headers.
    rgb
        Whether they are red, green and blue. By default, exactly three without names are. The
        stains of a bright-field image are then measured too, as optical densities.
    affine
        Instead of `spacing`: the homogeneous matrix from pixel to world coordinates.
    axis_names
        The names of the world's axes; by default (z,) y, x.
    names
        The name of each label, for the column "name".

    Examples
    --------
    >>> cs.measure([[1, 1], [0, 2]], spacing=(2, 0.5), unit="um")["area (µm²)"].tolist()
    [2.0, 1.0]
    """
    result = labels if isinstance(labels, Segmentation) else Segmentation(as_real_array(labels))
    result = replace(result, names=dict(names or result.names))
    if time_axis is None and result.time_axes and not isinstance(image, Scan):
        time_axis = result.time_axes
    with use_progress_callback(progress):
        if isinstance(image, Scan):
            _check_scan(image, result, [spacing, unit, channel_axis, time_axis, affine])
            return build_scan_table(result, image).to_pandas()
        if time_axis is not None:
            scan = _build_series_scan(result.labels, time_axis, spacing, affine)
            scan = replace(scan, unit=_resolve_unit(unit, scan.world_affine))
            if image is not None:
                scan = _attach_image(scan, as_real_array(image), channel_axis, channel_names, rgb)
            table = build_scan_table(
                result, scan, with_intensities=image is not None, axis_names=axis_names
            )
            return table.to_pandas()
        affine = _resolve_affine(np.ndim(result.labels), spacing, affine)
        intensity_image = None
        if image is not None:
            intensity_image = as_intensity_image(image, channel_axis, channel_names, rgb)
        objects = create_objects(result.labels, intensity_image, affine, axis_names)
        table = build_object_table(objects, _resolve_unit(unit, affine), result.names)
        if result.columns:
            table = add_method_columns(table, result.columns(result.labels, 0))
        return table.to_pandas()


def _check_scan(scan: Scan, result: Segmentation, overrides: Sequence[object]) -> None:
    """Raise an `InputError` if `overrides` or the result's time axes contradict the scan."""
    if any(value is not None for value in overrides):
        raise InputError("A scan has its own spacing and axes. Change them with `scan.corrected`.")
    if result.time_axes and result.time_axes != get_time_axes(scan):
        raise InputError(
            f"`labels` has time on the axes {list(result.time_axes)}, but `image` has the axes "
            f"{scan.axes}. Set its axes with `scan.corrected`."
        )


def _build_series_scan(
    labels: Array,
    time_axis: int | Sequence[int],
    spacing: Sequence[float] | float | None,
    affine: ArrayLike | None,
) -> Scan:
    """Return a scan of the labels. `spacing` covers one frame, or all axes as a layer's scale."""
    scan = as_scan(labels, time_axis=time_axis)
    if np.asarray(spacing).shape == (labels.ndim,):
        spacing = np.asarray(spacing)[scan.spatial_axes].tolist()
    return replace(scan, affine=_resolve_affine(len(scan.shape), spacing, affine))


def _attach_image(
    scan: Scan,
    image: Array,
    channel_axis: int | None,
    channel_names: Sequence[str] | None,
    rgb: bool | None,
) -> Scan:
    """Return a scan of `image` with the axes and the geometry of `scan`, which holds the labels."""
    if rgb and channel_axis is None:
        channel_axis = -1
    if channel_axis is None:
        image = image[..., None]
    elif -image.ndim <= channel_axis < image.ndim:
        image = np.moveaxis(image, channel_axis, -1)
    else:
        raise InputError(f"`channel_axis` is {channel_axis}, but `image` has {image.ndim} axes.")
    if image.shape[:-1] != scan.label_shape:
        raise InputError(
            f"`image` has the shape {image.shape[:-1]} without channels, but `labels` has "
            f"{scan.label_shape}. Set `channel_axis`, or give the series that was segmented."
        )
    if rgb is None:
        rgb = image.shape[-1] == 3 and not channel_names
    return replace(
        scan, data=image, axes=f"{scan.axes}c", rgb=rgb, channel_names=tuple(channel_names or ())
    )


def _resolve_unit(unit: str | None, affine: np.ndarray) -> str:
    """Return the symbol of `unit`. Without one, only a spacing of 1 is in pixels."""
    if unit:
        return get_unit_symbol(unit)
    return PIXEL_UNIT if (np.linalg.norm(affine[:-1, :-1], axis=0) == 1).all() else UNNAMED_UNIT


def _resolve_affine(
    ndim: int, spacing: Sequence[float] | float | None, affine: ArrayLike | None
) -> np.ndarray:
    """Validate and return `affine`, or else build one from `spacing`."""
    if affine is None:
        # This checks the spacing as every method does.
        as_image(np.zeros((1,) * ndim), spacing=None if spacing is None else np.abs(spacing))
        return create_scale_affine(np.broadcast_to(1.0 if spacing is None else spacing, ndim))
    if np.shape(affine)[1:] != (ndim + 1,):
        raise InputError(
            f"`affine` has the shape {np.shape(affine)}, but it needs {ndim + 1} columns for "
            "these labels."
        )
    return np.asarray(affine, float)
