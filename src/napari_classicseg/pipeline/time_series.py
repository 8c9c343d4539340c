"""Combines the results of single frames into the result of a series, and splits it again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, is_lazy
from ..core.errors import InputError
from ..core.notices import add_prefix
from ..core.result import MethodColumn, Segmentation
from ..core.scan import Scan
from . import frames
from .step import RecipeStep

MAX_LISTED_FRAMES = 8  #: A notice lists at most this many of the frames that it applies to.


class SeriesAccumulator:
    """Collects one step's results in frame order. It retains their labels, but not their images."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        is_large = math.prod(scan.label_shape) > 4 * frames.MAX_IN_MEMORY_PIXELS
        self._should_compress = is_lazy(scan.data) and is_large
        self._first_result: Segmentation | None = None
        self._frame_labels: list[Array] = []
        self._label_names: dict[int, str] = {}
        self._frame_columns: list[Sequence[MethodColumn]] = []
        self._frames_by_notice: dict[str, list[int]] = {}

    def add_frame(self, result: Segmentation) -> None:
        """Append the result of the next frame."""
        frame_index = len(self._frame_labels)
        labels = result.labels
        if self._first_result is None:
            self._first_result = result
        should_compress = self._should_compress and not is_lazy(labels)
        self._frame_labels.append(_compress_labels(labels) if should_compress else labels)
        self._label_names |= result.names
        self._frame_columns.append(result.columns(labels, frame_index) if result.columns else ())
        for notice in result.notices:
            self._frames_by_notice.setdefault(notice, []).append(frame_index)

    def build_result(self) -> Segmentation:
        """Return the first frame's result with the labels, names, notices and columns of all.

        Maps, stages, points, probabilities and the summary describe one frame, and are dropped.
        """
        assert self._first_result
        frame_columns = self._frame_columns

        def get_columns(_labels: Array, frame_index: int) -> Sequence[MethodColumn]:
            return frame_columns[frame_index]

        notices = [
            self._add_frame_prefix(notice, frame_indices)
            for notice, frame_indices in self._frames_by_notice.items()
        ]
        return replace(
            self._first_result,
            labels=self._scan.stack_frames(self._frame_labels),
            time_axes=frames.get_time_axes(self._scan),
            names=self._label_names,
            notices=notices,
            columns=get_columns if any(frame_columns) else None,
            maps={},
            stages=(),
            points=None,
            summary="",
            compute_probabilities=None,
        )

    def _add_frame_prefix(self, notice: str, frame_indices: list[int]) -> str:
        """Prefix `notice` with its frames, such as "Frame 0, 3: ", unless it applies to all."""
        if len(frame_indices) == self._scan.frame_count:
            return notice
        frame_list = ", ".join(map(str, frame_indices[:MAX_LISTED_FRAMES]))
        if len(frame_indices) > MAX_LISTED_FRAMES:
            frame_list += ", ..."
        return add_prefix(f"Frame {frame_list}: ", notice)


def _compress_labels(labels: np.ndarray) -> Array:
    """Return a dask array that stores `labels` compressed, for a series that exceeds memory."""
    import dask
    import dask.array as da
    from imagecodecs import zstd_encode

    compressed = zstd_encode(labels.tobytes(), level=1)
    task = dask.delayed(_decompress_labels, pure=False)(compressed, labels.shape, labels.dtype)
    return da.from_delayed(task, labels.shape, labels.dtype)


def _decompress_labels(compressed: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    from imagecodecs import zstd_decode

    return np.frombuffer(zstd_decode(compressed), dtype).reshape(shape)


def extract_frame_result(series_result: Segmentation, scan: Scan, frame_index: int) -> Segmentation:
    """Return one frame of a series result, without maps. Only a very large frame stays lazy."""
    labels = scan.select_frame(frame_index, series_result.labels)
    if math.prod(scan.shape) <= frames.MAX_IN_MEMORY_PIXELS:
        labels = np.asarray(labels)
    series_columns = series_result.columns

    def compute_columns(frame_labels: Array, _frame_index: int) -> Sequence[MethodColumn]:
        assert series_columns
        return series_columns(frame_labels, frame_index)

    return replace(
        series_result,
        labels=labels,
        time_axes=(),
        maps={},
        columns=compute_columns if series_columns else None,
    )


def run_series_method(
    step: RecipeStep, arrays: Mapping[str, ArrayLike], scan: Scan
) -> Segmentation:
    """Run a method that takes a whole series with time as the first axis.

    `arrays` holds its linked inputs by key. They and the result have the scan's axis order.
    """
    if len(scan.time_shape) != 1:
        raise InputError(
            f"{step.method} needs one axis of time, but the image's axes are {scan.axes}. "
            "If it is a movie, correct its axes."
        )
    time_axis = scan.label_axes.index("t")
    settings = dict(step.settings)
    for key, array in {**step.annotations, **arrays}.items():
        covers_series = np.shape(array) == scan.label_shape
        settings[key] = np.moveaxis(array, time_axis, 0) if covers_series else array
    result = step.method_spec(None, spacing=scan.spacing, **settings)
    return replace(result, labels=np.moveaxis(result.labels, 0, time_axis), time_axes=(time_axis,))
