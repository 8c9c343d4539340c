"""Measures the labels of all frames of a scan, and scores them against a reference."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...core.arrays import Array
from ...core.progress import track_progress
from ...core.result import Segmentation
from ...core.scan import Scan
from ...core.validation import as_image, as_labels
from ...measurement.columns import (
    Purpose,
    Quantity,
    Table,
    concatenate_tables,
    create_identity_quantity,
)
from ...measurement.overlap import get_component_labels
from ...measurement.table import (
    add_method_columns,
    as_intensity_image,
    build_object_table,
    create_objects,
    get_label_names,
    get_world_axis_names,
)
from ...numerics.morphology.components import label_components

if TYPE_CHECKING:
    from ...measurement.compare import Comparison

#: The columns that a summary line and a table of classes need. One pass computes all of them.
SUMMARY_PURPOSES: tuple[Purpose, ...] = ("size", "mean", "detail")


def build_scan_table(
    result: Segmentation,
    scan: Scan,
    *,
    with_intensities: bool = True,
    by_object: bool = False,
    purposes: Collection[Purpose] | None = None,
    tracked: bool = False,
    search_mask: Array | None = None,
    axis_names: Sequence[str] | None = None,
) -> Table:
    """Return a table with a row for each label in each frame, in the scan's world coordinates.

    Parameters
    ----------
    result
        Its labels cover all frames. Its `kind`, `names` and `columns` are used too.
    by_object
        Give a row to each connected component of a label.
    purposes
        Compute only these columns, such as `SUMMARY_PURPOSES`.
    tracked
        The labels follow their objects through the frames, though `result` has no `tracks`.
    search_mask
        The mask that was searched. Percentages are relative to its size.
    axis_names
        The names of the position columns, instead of those of the scan's world.
    """
    is_tracked = (tracked or result.tracks is not None) and not by_object
    kind = "regions" if by_object else result.kind
    times = get_frame_times(scan)
    axis_names = axis_names or get_world_axis_names(scan)
    # A method's columns for numbered objects are keyed by label, and components are renumbered.
    are_objects_renumbered = by_object and result.kind == "regions"
    uses_method_columns = not are_objects_renumbered and (purposes is None or "own" in purposes)
    tables = []
    for frame_index in track_progress(range(scan.frame_count), fraction=0.95):
        labels = scan.select_frame(frame_index, result.labels)
        measured_labels = _label_components(labels) if by_object else labels
        table = _measure_frame(
            measured_labels, scan, frame_index, with_intensities, purposes, axis_names
        )
        if result.columns and uses_method_columns:
            method_columns = result.columns(measured_labels, frame_index)
            interval = _get_frame_interval(times, frame_index)
            table = add_method_columns(table, method_columns, interval)
        identity_columns = _create_time_columns(scan, times, frame_index, len(table))
        row_labels = table["label"]
        if by_object:
            identity_columns[create_identity_quantity("object")] = row_labels
            row_labels = get_component_labels(measured_labels, labels)[1:]
        identity_columns[create_identity_quantity("label")] = row_labels
        if result.names:
            row_names = get_label_names(row_labels, result.names)
            identity_columns[create_identity_quantity("name")] = row_names
        if scan.frame_count > 1 and kind == "regions":
            identity_columns[create_identity_quantity("tracked")] = np.full(len(table), is_tracked)
        if search_mask is not None:
            searched_count = int(np.count_nonzero(scan.select_frame(frame_index, search_mask)))
            table = replace(table, searched_pixel_counts=[searched_count])
        tables.append(_replace_label_column(replace(table, kind=kind), identity_columns))
    return concatenate_tables(tables)


def _create_time_columns(
    scan: Scan, times: np.ndarray | None, frame_index: int, row_count: int
) -> dict[Quantity, np.ndarray]:
    """Return the "frame" column of a series, and its "time" column if `times` are known."""
    columns = {}
    if scan.frame_count > 1:
        columns[create_identity_quantity("frame")] = np.full(row_count, frame_index)
        if times is not None:
            columns[create_identity_quantity("time", "s")] = np.full(row_count, times[frame_index])
    return columns


def _replace_label_column(table: Table, identity_columns: dict[Quantity, np.ndarray]) -> Table:
    """Return the table with leading `identity_columns` instead of its "label" column."""
    measured_columns = {
        quantity: values for quantity, values in table.columns.items() if quantity.key != "label"
    }
    return replace(table, columns=identity_columns | measured_columns)


def get_frame_times(scan: Scan) -> np.ndarray | None:
    """Return the time of each frame in seconds, or None if the times are unknown."""
    if len(scan.times) == scan.frame_count:
        return np.array(scan.times, float)
    if scan.time_step and len(scan.time_shape) == 1:
        return np.arange(scan.frame_count) * scan.time_step
    return None


def _get_frame_interval(times: np.ndarray | None, frame_index: int) -> float | None:
    """Return the seconds since the previous frame, or until the next one for the first frame.

    The result is None unless `times` are strictly increasing.
    """
    if times is None or len(times) < 2 or (np.diff(times) <= 0).any():
        return None
    return float(np.diff(times)[max(frame_index - 1, 0)])


def _measure_frame(
    labels: Array,
    scan: Scan,
    frame_index: int,
    with_intensities: bool,
    purposes: Collection[Purpose] | None,
    axis_names: Sequence[str],
) -> Table:
    image = None
    if with_intensities:
        pixels = scan.get_frame(frame_index)
        image = as_intensity_image(pixels, scan.channel_axis, scan.channel_names, scan.rgb)
    objects = create_objects(labels, image, scan.world_affine, axis_names)
    return build_object_table(objects, scan.unit, purposes=purposes)


def _label_components(labels: Array) -> np.ndarray:
    """Return an array of the same shape that numbers the connected components of each label."""
    label_image = as_image(labels, bytes_per_pixel=24, keep_lazy=False)
    return label_image.to_user_shape(label_components(as_labels(label_image.gray, "labels")))


def compare_scan(labels: Array, truth: Array, scan: Scan) -> tuple[pd.DataFrame, str, Array]:
    """Score `labels` against `truth`, frame by frame.

    Return the scores of each label in each frame, a line of text with the mean overall scores, and
    the disagreement codes of all frames.
    """
    from ...measurement.compare import DISTANCE_HEADERS

    comparisons = [
        _compare_frame(
            np.asarray(scan.select_frame(frame_index, labels)),
            np.asarray(scan.select_frame(frame_index, truth)),
            scan.spacing,
        )
        for frame_index in track_progress(range(scan.frame_count))
    ]
    frame_tables = {index: comparison.classes for index, comparison in enumerate(comparisons)}
    table = pd.concat(frame_tables, names=["frame", None])
    table = table.reset_index(0, drop=scan.frame_count == 1).reset_index(drop=True)
    headers = {name: Quantity(name, 1).format_header(scan.unit) for name in DISTANCE_HEADERS}
    disagreement = scan.stack_frames([comparison.disagreement for comparison in comparisons])
    return table.rename(columns=headers), _format_mean_scores(comparisons), disagreement


def _compare_frame(labels: np.ndarray, truth: np.ndarray, spacing: Sequence[float]) -> Comparison:
    """Compare one frame. Matched objects are scored against each other, whatever their labels."""
    from ...measurement.compare import compare

    comparison = compare(labels, truth, spacing)
    if not comparison.by_objects:
        return comparison
    # The reference's objects take the labels of their matches, or else unused labels.
    truth_labels, truth_indices = np.unique(truth, return_inverse=True)
    new_labels = (np.arange(len(truth_labels)) + int(labels.max()) + 1) * (truth_labels > 0)
    matched_indices = np.searchsorted(truth_labels, list(comparison.matches.values()))
    new_labels[matched_indices] = list(comparison.matches)
    return compare(labels, new_labels[truth_indices], spacing)


def _format_mean_scores(comparisons: Sequence[Comparison]) -> str:
    scores = {
        "object F1": [item.object_f1 for item in comparisons],
        "covering": [item.covering for item in comparisons],
        "adjusted Rand index": [item.adjusted_rand_index for item in comparisons],
        "variation of information": [item.variation_of_information for item in comparisons],
    }
    mean_scores = ", ".join(f"{title} {np.mean(values):.3f}" for title, values in scores.items())
    return f"Against the reference: {mean_scores}"
