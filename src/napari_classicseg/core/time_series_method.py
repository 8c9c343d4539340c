"""Methods that take the labels of a whole time series, with time as the first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array, is_lazy
from .errors import InputError
from .image import Image
from .method import Method
from .notices import QualityWarning
from .progress import ProgressCallback, track_progress, use_progress_callback
from .result import ResultKind, Segmentation
from .validation import as_image, as_labels, as_real_array

#: Receives the labels of one frame and the index of that frame.
type FrameFunction = Callable[[Image, int], np.ndarray]


@dataclass(frozen=True, eq=False)
class LabelSeries:
    """A time series of label images. A lazy series is read frame by frame."""

    labels: Array
    spacing: object  #: The user's `spacing` for one frame. `get_frame` validates it.

    def __len__(self) -> int:
        return len(self.labels)

    def get_frame(self, index: int) -> Image:
        """Return the validated labels of one frame, as an image in memory."""
        return _create_frame_image(self.labels[index], self.spacing)

    def map_frames(self, function: FrameFunction, dtype: DTypeLike) -> Array:
        """Return `function(frame, index)` for all frames, stacked. It is lazy if `labels` is."""
        shape = self.labels.shape
        if not is_lazy(self.labels):
            result = np.empty(shape, dtype)
            for index in track_progress(range(len(self)), fraction=0.9):
                result[index] = function(self.get_frame(index), index).reshape(shape[1:])
            return result
        frames = self.labels.rechunk((1, *shape[1:]))
        process_chunk = partial(_apply_to_chunk, function, self.spacing)
        return frames.map_blocks(process_chunk, meta=np.empty((0,) * len(shape), dtype))


def _apply_to_chunk(
    function: FrameFunction, spacing: object, chunk: np.ndarray, block_id: tuple[int, ...] = ()
) -> np.ndarray:
    """Apply `function` to a chunk of one frame. dask supplies `block_id`."""
    return function(_create_frame_image(chunk[0], spacing), block_id[0]).reshape(chunk.shape)


def _create_frame_image(labels: Array, spacing: object) -> Image:
    image = as_image(
        labels, spacing=spacing, bytes_per_pixel=24, keep_lazy=False, exclude_nonfinite=False
    )
    return image.with_data(as_labels(image.gray, "labels"))


class SeriesMethod(Method):
    # A `Method` whose function takes a `LabelSeries` instead of an `Image`.
    __doc__ = vars(Method)["__doc__"]  # A subclass does not inherit the `__doc__` property.

    def __call__(
        self,
        image: object = None,
        *,
        mask: object = None,
        spacing: object = None,
        channel_axis: int | None = None,
        rgb: bool | None = None,
        progress: ProgressCallback | None = None,
        **settings: object,
    ) -> Segmentation:
        values = self.validate_settings(settings)
        series = _create_series(values["labels"], mask, spacing)
        with use_progress_callback(progress):
            result = self.function(series, **values)
        result.time_axes = (0,)
        if series.labels.ndim == 2:
            result.notices.append(
                QualityWarning(
                    "The labels have two axes, so each row was taken for a frame. Unless this is a "
                    "kymograph, give a series with time first."
                )
            )
        return result


def _create_series(labels: object, mask: object, spacing: Any) -> LabelSeries:
    """Validate the shape of the user's `labels`, and set them to 0 outside `mask`."""
    array = as_real_array(labels)
    if not 2 <= array.ndim <= 4 or not array.size:
        raise InputError(
            f"The shape of `labels` is {array.shape}, but it must be frames that are 2-D or "
            "3-D and not empty. Give a series with time first."
        )
    if np.shape(spacing) == (array.ndim,):  # The scale of a layer has an entry for time too.
        spacing = spacing[1:]
    if mask is not None:
        array = array * _validate_series_mask(as_real_array(mask), array.shape)
    return LabelSeries(array, spacing)


def _validate_series_mask(mask: Array, series_shape: tuple[int, ...]) -> Array:
    """Return `mask` as booleans. It must have the shape of one frame or of the whole series."""
    if mask.shape not in (series_shape, series_shape[1:]):
        raise InputError(
            f"The shape of `mask` is {mask.shape}, but the series' is {series_shape}. Give a mask "
            "of one frame or of all."
        )
    is_inside = (mask != 0) & ~np.isnan(mask)
    if not is_inside.any():
        raise InputError("The mask is empty. Mark the pixels to process with a non-zero value.")
    return is_inside


def series_method(
    title: str, kind: ResultKind, **metadata: Any
) -> Callable[[Callable[..., Segmentation]], Method]:
    """Like `method`, for a function that receives its setting `labels` as a `LabelSeries`."""
    return lambda function: SeriesMethod(function, title, kind, over_frames=True, **metadata)
