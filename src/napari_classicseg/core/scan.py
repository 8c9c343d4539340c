"""`Scan`: an array from a file or a layer, with named axes, a world position and a unit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, is_lazy
from .errors import InputError
from .notices import QualityWarning
from .units import PIXEL_UNIT, UNNAMED_UNIT

SPATIAL_AXIS_CODES = "zyx"


@dataclass(frozen=True, eq=False)
class Scan:
    """One or more frames of a 2-D or 3-D image with channels.

    `axes` has one letter for each axis of `data`: z, y or x for space, c for channels, and t for
    time or any other axis along which the frames are independent.
    """

    data: Array
    axes: str
    #: Maps pixel coordinates, in the order of the spatial axes, to world coordinates.
    affine: np.ndarray | None = None
    unit: str = PIXEL_UNIT
    rgb: bool = False
    name: str = ""
    time_step: float | None = None  #: In seconds.
    #: The format-specific header that a writer needs to save labels with exactly this geometry.
    header: Any = None
    levels: Sequence[Array] = ()  #: The pyramid levels that are coarser than `data`.
    notices: tuple[str, ...] = ()
    channel_names: tuple[str, ...] = ()  #: One name for each channel, or empty.
    times: tuple[float, ...] = ()  #: The time of each frame in seconds, if the file stores it.
    #: The world axes point right, anterior and superior in a patient, as in NIfTI.
    anatomical: bool = False
    #: Neither the file nor the user has specified whether z counts slices or frames.
    guessed_stack: bool = False
    #: The unit of y and x while the spacing along z is unknown. `unit` is then not a length.
    plane_unit: str = ""
    #: The shape of a frame at each level of the file's pyramid.
    pyramid: tuple[tuple[int, ...], ...] = ()
    level: int = 0  #: The index of `data` in `pyramid`.
    holds_labels: bool = False  #: The file declares that it is a label image.
    names: Mapping[int, str] = field(default_factory=dict)  #: The names of labels, by label.
    #: The recipe that produced the labels, as `Recipe.to_dict` returns it.
    recipe: Mapping[str, object] | None = None
    #: Boolean, of `label_shape`. False where no channel was acquired, such as between the tiles of
    #: a mosaic; methods treat those pixels as outside the mask. None if all pixels were acquired.
    acquired: Array | None = None

    def __post_init__(self) -> None:
        self._check_axes()
        if self.unit == PIXEL_UNIT and not np.isclose(self.spacing, 1).any():
            object.__setattr__(self, "unit", UNNAMED_UNIT)
        if self.acquired is not None and self.acquired.shape != self.label_shape:
            object.__setattr__(self, "acquired", None)  # `replace` has changed the shape of `data`.
        if self.levels and not self.pyramid:
            shapes = [
                tuple(level.shape[axis] for axis in self.spatial_axes) for level in self.levels
            ]
            object.__setattr__(self, "pyramid", (self.shape, *shapes))

    def _check_axes(self) -> None:
        frame_axes = self.axes.replace("t", "")
        if (
            len(self.axes) != self.data.ndim
            or set(frame_axes) - set("czyx")
            or len(set(frame_axes)) < len(frame_axes)
            or not self.spatial_axes
        ):
            raise InputError(
                f"The axes are {self.axes!r}, but the image's shape is {self.data.shape}. Give one "
                "letter an axis: z, y and x for space, c for channels, t for time."
            )

    @property
    def spatial_axes(self) -> list[int]:
        """The indices of the z, y and x axes of `data`, in ascending order."""
        return [axis for axis, code in enumerate(self.axes) if code in SPATIAL_AXIS_CODES]

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape of one frame."""
        return tuple(self.data.shape[axis] for axis in self.spatial_axes)

    @property
    def full_shape(self) -> tuple[int, ...]:
        """The spatial shape of one frame at the finest level of the pyramid."""
        return self.pyramid[0] if self.pyramid else self.shape

    @property
    def spatial_axis_codes(self) -> str:
        """The letters of the axes of `shape`."""
        return self.label_axes.replace("t", "")

    @property
    def world_affine(self) -> np.ndarray:
        """`affine`, or the identity if it is None."""
        return np.eye(len(self.shape) + 1) if self.affine is None else self.affine

    @property
    def spacing(self) -> tuple[float, ...]:
        """The pixel size along each axis of `shape`, in `unit`."""
        return tuple(np.linalg.norm(self.world_affine[:-1, :-1], axis=0).tolist())

    @property
    def channel_count(self) -> int:
        return self.data.shape[self.axes.index("c")] if "c" in self.axes else 1

    @property
    def channel_axis(self) -> int | None:
        """The index of the channel axis in one frame, which has no time axes."""
        return self.axes.replace("t", "").index("c") if "c" in self.axes else None

    @property
    def label_axes(self) -> str:
        """The axes of a label image for this scan: all except the channel axis."""
        return self.axes.replace("c", "")

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of `data` without the channel axis."""
        return tuple(self.data.shape[axis] for axis, code in enumerate(self.axes) if code != "c")

    @property
    def time_shape(self) -> tuple[int, ...]:
        """The lengths of the time axes. It is empty if there are none."""
        return tuple(self.data.shape[axis] for axis, code in enumerate(self.axes) if code == "t")

    @property
    def frame_count(self) -> int:
        return math.prod(self.time_shape)

    def get_frame_index(self, frame: int, axes: str | None = None) -> tuple[int | slice, ...]:
        """Return the index tuple that selects `frame` from `data`, or from an array with `axes`."""
        time_indices = iter(np.unravel_index(frame, self.time_shape) if self.time_shape else ())
        return tuple(
            int(next(time_indices)) if code == "t" else slice(None) for code in axes or self.axes
        )

    def get_frame(self, index: int) -> Array:
        """Return one frame with its channels. `index` counts over all time axes in C order."""
        return self.data[self.get_frame_index(index)]

    @overload
    def select_frame(self, frame: int, array: Array) -> Array: ...

    @overload
    def select_frame(self, frame: int, array: object) -> Array | None: ...

    def select_frame(self, frame: int, array: object) -> Array | None:
        """Return `frame` of an array of `label_shape`.

        An array of another shape applies to every frame, and is returned whole. None stays None.
        """
        if array is None:
            return None
        values = array if is_lazy(array) else np.asarray(array)
        if values.shape == self.label_shape:
            return values[self.get_frame_index(frame, self.label_axes)]
        return values

    def stack_frames(self, frames: Sequence[Array]) -> Array:
        """Combine the labels of all `frames` into one array of `label_shape`."""
        if not self.time_shape:
            return frames[0]
        time_axes = [axis for axis, code in enumerate(self.label_axes) if code == "t"]
        stack = np.stack(frames).reshape(*self.time_shape, *self.shape)
        return np.moveaxis(stack, range(len(time_axes)), time_axes)

    def select_channel(self, channel: int | Sequence[int] | None) -> Scan:
        """Return one channel without a channel axis, several in the given order, or all (None)."""
        if channel is None:
            return self
        channels = np.ravel(channel).tolist()
        if max(channels) >= self.channel_count:
            raise InputError(
                f"The channel is {channel}, but the image has {self.channel_count}. "
                "Count them from 0."
            )
        keeps_channel_axis = len(channels) > 1
        channel_index = channels if keeps_channel_axis else channels[0]
        index = tuple(channel_index if code == "c" else slice(None) for code in self.axes)
        names = tuple(self.channel_names[i] for i in channels) if self.channel_names else ()
        return replace(
            self,
            data=self.data[index],
            levels=[level[index] for level in self.levels],
            axes=self.axes if keeps_channel_axis else self.label_axes,
            rgb=self.rgb and channels == [0, 1, 2],
            channel_names=names,
        )

    def select_level(self, level: int) -> Scan:
        """Return a coarser pyramid level at the same world position. Level 0 is this scan."""
        if not 0 <= level <= len(self.levels):
            raise InputError(
                f"The level is {level}, but {self.name or 'the image'} has {len(self.levels) + 1}. "
                "Count them from 0, which is the finest."
            )
        if level == 0:
            return self
        factors = np.divide(self.shape, self.pyramid[self.level + level])
        scan = replace(
            self,
            data=self.levels[level - 1],
            affine=self.world_affine @ create_downsampling_affine(factors),
            levels=self.levels[level:],
            level=self.level + level,
        )
        if self.acquired is None:
            return scan
        return replace(scan, acquired=subsample_nearest(self.acquired, scan.label_shape))

    def with_labels(self, labels: Array) -> Scan:
        """Return a scan of `labels` with this geometry, and without the metadata of the pixels."""
        return replace(
            self,
            data=labels,
            axes=self.label_axes,
            rgb=False,
            levels=(),
            notices=(),
            channel_names=(),
            holds_labels=False,
            names={},
            recipe=None,
        )

    def with_guessed_stack(self) -> Scan:
        """Return a copy that warns that the file has no z spacing, so that z could be time."""
        plane_count = self.data.shape[self.axes.index("z")]
        warning = QualityWarning(
            f"The file gives no distance between its {plane_count} planes. They were read as the "
            "slices of a volume, whose sizes have no physical unit. Give the spacing or, if they "
            f'are frames, the axes "{self.axes.replace("z", "t")}".'
        )
        scan = replace(self, guessed_stack=True, notices=(*self.notices, warning))
        if self.unit in (PIXEL_UNIT, UNNAMED_UNIT):
            return scan
        return replace(scan, unit=UNNAMED_UNIT, plane_unit=self.unit)

    def corrected(
        self,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        unit: str | None = None,
    ) -> Scan:
        """Return the same array with other `axes`, `spacing` or `unit`.

        The origin and the orientation are preserved, unless other axes become the spatial ones.
        """
        scan = self._with_axes(axes.lower()) if axes else self
        if spacing is not None:
            scan = scan._with_spacing(np.asarray(spacing, float).ravel())
        return replace(scan, unit=unit) if unit else scan

    def _with_axes(self, axes: str) -> Scan:
        """Reinterpret the axes of `data`, and drop the metadata that no longer applies."""
        if axes == self.axes:
            # The user has confirmed the axes. The warning stays if it also concerns the unit.
            is_warning_resolved = self.guessed_stack and not self.plane_unit
            notices = () if is_warning_resolved else self.notices
            return replace(self, guessed_stack=False, notices=notices)
        has_same_channel_axis = axes.find("c") == self.axes.find("c")
        scan = replace(
            self,
            axes=axes,
            rgb=self.rgb and has_same_channel_axis,
            channel_names=self.channel_names if has_same_channel_axis else (),
            guessed_stack=False,
            pyramid=() if self.level == 0 else self.pyramid,
            notices=(),
        )
        if self.acquired is not None and not has_same_channel_axis:
            scan = replace(scan, acquired=self._get_acquired_for_axes(axes))
        if scan.time_shape != self.time_shape:
            scan = replace(scan, times=())
        if scan.spatial_axes == self.spatial_axes:
            return scan
        return self._copy_spacing_to(scan)

    def _copy_spacing_to(self, scan: Scan) -> Scan:
        """Give `scan`, which has other spatial axes, this spacing. New spatial axes get 1."""
        spacing_by_axis = dict(zip(self.spatial_axes, self.spacing, strict=True))
        affine = create_scale_affine([spacing_by_axis.get(axis, 1.0) for axis in scan.spatial_axes])
        unit = self.plane_unit or self.unit
        scan = replace(scan, affine=affine, unit=unit, plane_unit="", anatomical=False)
        calibrated_axes = [
            axis for axis in self.spatial_axes if self.axes[axis] != "z" or not self.plane_unit
        ]
        has_uncalibrated_z = "z" in scan.axes and scan.axes.index("z") not in calibrated_axes
        if has_uncalibrated_z and unit not in (PIXEL_UNIT, UNNAMED_UNIT):
            return replace(scan.with_guessed_stack(), guessed_stack=False)
        return scan

    def _get_acquired_for_axes(self, axes: str) -> Array:
        """Return `acquired` on the label axes of `axes`, which has another channel axis."""
        assert self.acquired is not None
        index = tuple(None if code == "c" else slice(None) for code in self.axes)
        acquired = np.broadcast_to(self.acquired[index], self.data.shape)
        return acquired.any(axis=axes.index("c")) if "c" in axes else acquired

    def _with_spacing(self, spacing: np.ndarray) -> Scan:
        """Return a copy with `spacing`: one positive value, or one for each spatial axis.

        The slice distance is then no guess, so `plane_unit` becomes `unit` and the notices are
        dropped.
        """
        is_positive = np.isfinite(spacing) & (spacing > 0)
        if len(spacing) not in (1, len(self.shape)) or not is_positive.all():
            raise InputError(
                f"The spacing is {spacing.tolist()}, but it must be {len(self.shape)} positive "
                f"numbers. Give them for {', '.join(self.spatial_axis_codes)}."
            )
        return replace(
            self,
            affine=self.world_affine * np.append(spacing / self.spacing, 1),
            unit=self.plane_unit or self.unit,
            plane_unit="",
            guessed_stack=False,
            notices=(),
        )

    def describe(self, order: str = "") -> str:
        """Return how the array is interpreted, such as "3-D, 0.5 x 0.1 x 0.1 µm, 2 channels".

        The pixel sizes are listed in the order of the axis letters in `order`, if it is given.
        """
        axes = sorted(self.spatial_axes, key=lambda axis: order.find(self.axes[axis]))
        spacing_by_axis = dict(zip(self.spatial_axes, self.spacing, strict=True))
        sizes = [f"{spacing_by_axis[axis]:.4g}" for axis in axes if self.data.shape[axis] > 1]
        is_uncalibrated = self.unit == PIXEL_UNIT and set(sizes) <= {"1"}
        phrases = [
            f"{max(len(sizes), 2)}-D",
            "no pixel size" if is_uncalibrated else f"{' x '.join(sizes)} {self.unit}",
        ]
        if self.channel_count > 1:
            phrases.append("RGB" if self.rgb else f"{self.channel_count} channels")
        if self.frame_count > 1:
            phrases.append(f"{self.frame_count} frames")
        return ", ".join(phrases)


def create_scale_affine(
    spacing: Sequence[float] | np.ndarray, origin: ArrayLike | None = None
) -> np.ndarray:
    """Return the homogeneous matrix that scales by `spacing` and then translates by `origin`."""
    affine = np.diag([*spacing, 1.0])
    affine[:-1, -1] = 0 if origin is None else origin
    return affine


def create_downsampling_affine(factors: np.ndarray) -> np.ndarray:
    """Return the affine from pixels that are downsampled by `factors` to the original pixels."""
    return create_scale_affine(factors, (factors - 1) / 2)


def subsample_nearest(data: Array, shape: tuple[int, ...]) -> Array:
    """Resize the last axes of `data` to `shape`, taking the pixel nearest to each new center."""
    for axis, length in enumerate(shape, data.ndim - len(shape)):
        if length != data.shape[axis]:
            indices = ((np.arange(length) + 0.5) * data.shape[axis] / length).astype(int)
            data = data[(slice(None),) * axis + (indices,)]
    return data
