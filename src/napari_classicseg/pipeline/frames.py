"""Splits a scan into frames: the validated image of one frame, and a step's annotations in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import length_hint

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..core.image import Image
from ..core.scan import Scan
from ..core.settings import Role
from ..core.units import get_unit_symbol
from ..core.validation import as_real_array, create_frame_image
from ..numerics.histograms.intensity import select_channel
from .step import ChannelSelection, RecipeStep

MAX_IN_MEMORY_PIXELS = 1 << 26  #: A lazy frame of up to this many pixels is loaded completely.
#: The pixel size along each spatial axis, or one size for all axes.
Spacing = Sequence[float] | np.ndarray | float | None
#: The index of each time axis.
TimeAxes = int | Sequence[int] | None


def as_scan(
    image: Scan | ArrayLike,
    spacing: Spacing = None,
    unit: str | None = None,
    channel_axis: int | None = None,
    time_axis: TimeAxes = None,
    rgb: bool | None = None,
) -> Scan:
    """Wrap an array in a `Scan`, or override the `spacing`, `unit` and `rgb` of an existing one."""
    if isinstance(image, Scan):
        if channel_axis is not None or time_axis is not None:
            raise InputError(
                "A scan names its own axes. Change them with `scan.corrected(axes=...)`."
            )
        scan = image
    else:
        data = as_real_array(image)
        if rgb and channel_axis is None:
            channel_axis = -1
        axis_codes = _assign_declared_axes(data.ndim, channel_axis, time_axis)
        axes, spacing = _assign_spatial_axes(axis_codes, data.shape, spacing)
        scan = Scan(data, axes)
        scan = replace(scan, rgb=scan.channel_count == 3)
    if rgb and scan.channel_count != 3:
        raise InputError(
            f"`rgb` needs 3 channels, but the image has {scan.channel_count}. Drop any alpha "
            "channel, or set `channel_axis`."
        )
    scan = replace(scan, rgb=scan.rgb if rgb is None else rgb)
    spacings = None if spacing is None else np.asarray(spacing, float).ravel().tolist()
    return scan.corrected(spacing=spacings, unit=unit and get_unit_symbol(unit))


def _assign_declared_axes(ndim: int, channel_axis: int | None, time_axis: TimeAxes) -> list[str]:
    """Return a code for each axis: "c", "t", or "" for an axis that is not declared."""
    axis_codes = [""] * ndim
    for code, axes in (("c", channel_axis), ("t", time_axis)):
        if axes is None:
            continue
        for axis in np.ravel(axes).tolist():
            if type(axis) is not int or not -ndim <= axis < ndim or axis_codes[axis]:
                raise InputError(
                    f"`channel_axis` is {channel_axis} and `time_axis` {time_axis}, but they "
                    f"must be distinct axes of {ndim}."
                )
            axis_codes[axis] = code
    return axis_codes


def _assign_spatial_axes(
    declared_codes: Sequence[str], shape: tuple[int, ...], spacing: Spacing
) -> tuple[str, Spacing]:
    """Name the undeclared axes (z,) y, x, and return all axis codes and the remaining spacing.

    While there are more than three undeclared axes, the first of length 1 becomes a time axis,
    and its entry is removed from `spacing`.
    """
    axis_codes = list(declared_codes)
    spatial_axes = [axis for axis, code in enumerate(axis_codes) if not code]
    singleton_axes = [axis for axis in spatial_axes if shape[axis] == 1]
    for axis in singleton_axes:
        if len(spatial_axes) <= 3:
            break
        if spacing is not None and np.size(spacing) == len(spatial_axes):
            spacing = np.delete(spacing, spatial_axes.index(axis))
        spatial_axes.remove(axis)
        axis_codes[axis] = "t"
    if not 0 < len(spatial_axes) <= 3 or 0 in shape:
        raise InputError(
            f"The image has the shape {shape}, but a frame must be 2-D or 3-D and not "
            "empty. Name its `time_axis` or `channel_axis`."
        )
    for axis, code in zip(reversed(spatial_axes), "xyz", strict=False):
        axis_codes[axis] = code
    return "".join(axis_codes), spacing


def get_time_axes(scan: Scan) -> tuple[int, ...]:
    """Return the indices of the time axes in an array of the scan's labels."""
    return tuple(axis for axis, code in enumerate(scan.label_axes) if code == "t")


def get_frame_image(
    scan: Scan,
    frame_index: int,
    mask: ArrayLike | None = None,
    channel: ChannelSelection | list[int] = None,
    load: bool = False,
) -> Image:
    """Return one frame of `scan` as a validated image.

    `mask` covers one frame or all frames. `channel` is an index, a channel name or a stain name,
    or a list of indices and channel names. With `load`, a lazy frame is read into memory.
    """
    if isinstance(channel, str) and channel not in scan.channel_names:
        return select_channel(get_frame_image(scan, frame_index, mask, None, load), channel)
    if channel is not None:
        requested_channels = channel if isinstance(channel, list) else [channel]
        scan = scan.select_channel([_get_channel_index(scan, item) for item in requested_channels])
    frame_mask = scan.select_frame(frame_index, mask)
    return create_frame_image(scan, frame_index, frame_mask, keep_lazy=not load)


def _get_channel_index(scan: Scan, channel: int | str) -> int:
    if not isinstance(channel, str):
        return channel
    if channel not in scan.channel_names:
        available_names = ", ".join(scan.channel_names) or "no names"
        raise InputError(
            f"There is no channel {channel!r}: the image has {available_names}. Give a number."
        )
    return scan.channel_names.index(channel)


def has_seeds(step: RecipeStep) -> bool:
    """Return whether the step holds a point, or a painted pixel for its seed tool."""
    method = step.method_spec
    for key, value in step.annotations.items():
        if method.settings[key].role is Role.COORDINATES:
            point_groups = value.values() if isinstance(value, Mapping) else [value]
            if any(map(length_hint, point_groups)):
                return True
        elif key in ("scribbles", method.tool) and np.any(value):
            return True
    return False


def restrict_step_to_frame(step: RecipeStep, scan: Scan, frame_index: int) -> RecipeStep:
    """Return the step with only the arrays and the points of one frame."""
    if not scan.time_shape:
        return step
    settings = dict(step.settings)
    for key, value in step.annotations.items():
        if step.method_spec.settings[key].role is Role.ARRAY:
            settings[key] = scan.select_frame(frame_index, value)
        elif isinstance(value, Mapping):
            settings[key] = {
                label: _select_frame_points(points, scan, frame_index)
                for label, points in value.items()
            }
        else:
            frame_points = _select_frame_points(value, scan, frame_index)
            settings[key] = frame_points if length_hint(frame_points) else None
    return replace(step, settings=settings)


def _select_frame_points(points: ArrayLike, scan: Scan, frame_index: int) -> ArrayLike:
    """Return the points that lie in one frame, without their time coordinates.

    Points without time coordinates apply to every frame, and are returned unchanged.
    """
    try:
        coordinates = np.atleast_2d(np.asarray(points, float))
    except TypeError, ValueError:
        return points  # The method reports the malformed points.
    if coordinates.shape[1] != len(scan.label_axes):
        return points
    time_axes = list(get_time_axes(scan))
    point_times = np.floor(coordinates[:, time_axes] + 0.5)
    is_in_series = ((point_times >= 0) & (point_times < scan.time_shape)).all(1)
    if not is_in_series.all():
        invalid_point = tuple(coordinates[~is_in_series][0].tolist())
        raise InputError(
            f"The seed {invalid_point} lies outside the {scan.frame_count} frames. "
            "Move or delete it."
        )
    array_index = scan.get_frame_index(frame_index, scan.label_axes)
    is_in_frame = (point_times == [array_index[axis] for axis in time_axes]).all(1)
    return np.delete(coordinates[is_in_frame], time_axes, 1)
