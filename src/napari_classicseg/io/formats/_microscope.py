"""Steps that the readers of microscope vendor formats have in common."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ...core.arrays import Array
from ...core.scan import Scan, create_scale_affine
from ._dimensions import (
    Dimension,
    Selection,
    build_channel_names,
    describe_dimensions,
    drop_series_dimensions,
    merge_channel_axes,
)
from ._plane_reader import PlaneReader, PlaneReaderFactory, assemble_planes


def assemble_selection(
    open_reader: PlaneReaderFactory,
    dimensions: Sequence[Dimension],
    selection: Selection,
    dtype: DTypeLike,
    max_in_memory_bytes: int,
) -> Array:
    """Read one image of a file with `assemble_planes`.

    The reader from `open_reader` takes an index over all `dimensions` before y, including those
    that `selection` fixes.
    """
    image_dimensions = drop_series_dimensions(dimensions)
    outer_count = [dimension.axis_code for dimension in dimensions].index("y")
    return assemble_planes(
        partial(_open_selection, open_reader, selection[:outer_count]),
        "".join(dimension.axis_code for dimension in image_dimensions),
        tuple(dimension.size for dimension in image_dimensions),
        dtype,
        max_in_memory_bytes,
    )


@contextmanager
def _open_selection(open_reader: PlaneReaderFactory, selection: Selection) -> Iterator[PlaneReader]:
    """Wrap a reader, so that the integer items of `selection` are inserted into each index."""
    with open_reader() as read_file_plane:

        def read_plane(index: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
            remaining_indices = iter(index)
            full_index = tuple(
                item if isinstance(item, int) else next(remaining_indices) for item in selection
            )
            return read_file_plane(full_index, rows, columns)

        yield read_plane


def build_scan(
    data: Array,
    dimensions: Sequence[Dimension],
    spacing_micrometers: Mapping[str, float],
    index_names: Mapping[str, Sequence[str]],
    times: Sequence[float],
) -> Scan:
    """Create a scan from the result of `assemble_selection`.

    `spacing_micrometers` has the spacing that the file states, by axis code. See
    `build_channel_names` for `index_names`. `times` is in seconds.
    """
    image_dimensions = drop_series_dimensions(dimensions)
    rgb = [
        (dimension.key, dimension.size)
        for dimension in image_dimensions
        if dimension.axis_code == "c"
    ] == [("S", 3)]
    scan = Scan(
        *merge_channel_axes(data, image_dimensions),
        rgb=rgb,
        channel_names=() if rgb else build_channel_names(image_dimensions, index_names),
        notices=describe_dimensions(dimensions),
    )
    stated_spacing = {
        axis_code: abs(step) for axis_code, step in spacing_micrometers.items() if step
    }
    if "x" in stated_spacing:
        spacing = [
            stated_spacing.get(axis_code, stated_spacing["x"])
            for axis_code in scan.spatial_axis_codes
        ]
        scan = replace(scan, affine=create_scale_affine(spacing), unit="µm")
    if are_frame_times(times, scan.frame_count):
        time_step = float(np.median(np.diff(times)))
        scan = replace(scan, times=tuple(map(float, times)), time_step=time_step)
    return scan.with_guessed_stack() if "z" in scan.axes and "z" not in stated_spacing else scan


def are_frame_times(times: Sequence[float], frame_count: int) -> bool:
    """Return whether `times` has one strictly increasing value for each of several frames."""
    return len(times) == frame_count > 1 and bool((np.diff(times) > 0).all())
