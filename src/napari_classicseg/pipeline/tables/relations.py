"""The tables of a recipe's named steps, with parent, child count and ratio columns."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.result import Segmentation
from ...core.scan import Scan
from ...measurement.columns import Quantity, Table
from ...measurement.overlap import count_overlaps
from ..step_names import FIXED_COLUMNS
from .scan_table import build_scan_table

NO_ROW = -1
#: By child step and parent step: for each child row, the row of its parent, or `NO_ROW`.
ParentRows = Mapping[tuple[str, str], np.ndarray]


class _StepColumn(NamedTuple):
    step_name: str
    quantity: Quantity


def build_step_tables(
    results: Mapping[str, Segmentation | Array],
    scan: Scan,
    ratios: Mapping[str, Sequence[str]] | None = None,
    tracked: Collection[str] = (),
) -> dict[str, Table]:
    """Return a table for each step, from its `Segmentation` or its labels.

    An object is the parent of another if it is at least as large and covers over half of it.
    `ratios` maps a new column's name to the two columns to divide, each as "step/column".
    `tracked` names the steps that take their labels from tracked objects.
    """
    tables = {}
    labels = {}
    for name, result in results.items():
        segmentation = result if isinstance(result, Segmentation) else Segmentation(result)
        tables[name] = build_scan_table(segmentation, scan, tracked=name in tracked)
        labels[name] = segmentation.labels
    return add_relation_columns(tables, labels, scan, ratios)


def add_relation_columns(
    tables: Mapping[str, Table],
    labels: Mapping[str, Array],
    scan: Scan,
    ratios: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Table]:
    """Return the complete tables of single steps with parent, count and ratio columns added.

    Two steps get no parent and count columns if there are children, but none of them has a parent.
    """
    parent_rows = {
        (child_step, parent_step): _find_parent_rows(
            tables[child_step], tables[parent_step], labels[child_step], labels[parent_step], scan
        )
        for child_step, parent_step in itertools.permutations(tables, 2)
        if tables[child_step].kind == "regions"
    }
    tables = dict(tables)
    # Ratios may refer to these columns, so they are removed last.
    unrelated_columns: dict[str, list[Quantity]] = {name: [] for name in tables}
    for (child_step, parent_step), rows in parent_rows.items():
        title = f"{parent_step} label" if parent_step in tables[child_step] else parent_step
        parent_quantity = Quantity(title, purpose="parent", part_of="label")
        count_quantity = Quantity(f"{child_step} count", purpose="children", part_of="label")
        parent_labels = np.append(tables[parent_step]["label"], 0)[rows]  # `NO_ROW` selects the 0.
        child_counts = np.bincount(rows[rows != NO_ROW], minlength=len(tables[parent_step]))
        tables[child_step] = tables[child_step].with_columns({parent_quantity: parent_labels})
        tables[parent_step] = tables[parent_step].with_columns({count_quantity: child_counts})
        # If the child step found no objects, the counts of 0 are a result.
        if len(rows) and not parent_labels.any():
            unrelated_columns[child_step].append(parent_quantity)
            unrelated_columns[parent_step].append(count_quantity)
    for ratio_name, references in (ratios or {}).items():
        tables |= _add_ratio_column(tables, parent_rows, ratio_name, references)
    return {name: _drop_columns(table, unrelated_columns[name]) for name, table in tables.items()}


def _drop_columns(table: Table, quantities: Collection[Quantity]) -> Table:
    columns = {
        quantity: values for quantity, values in table.columns.items() if quantity not in quantities
    }
    return replace(table, columns=columns)


def _find_rows(table: Table, frame_indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the row of each pair of a frame index and a label, or `NO_ROW`."""
    import pandas as pd

    index = pd.MultiIndex.from_arrays([_get_frame_indices(table), table["label"]])
    return index.get_indexer(pd.MultiIndex.from_arrays([frame_indices, labels]))


def _get_frame_indices(table: Table) -> np.ndarray:
    return table["frame"] if "frame" in table else np.zeros(len(table), np.int64)


def _find_parent_rows(
    child_table: Table, parent_table: Table, child_labels: Array, parent_labels: Array, scan: Scan
) -> np.ndarray:
    """Return, for each row of `child_table`, its parent's row in `parent_table` or `NO_ROW`."""
    frame_overlaps = []
    for frame_index in range(scan.frame_count):
        children, parents, overlap_sizes = count_overlaps(
            scan.select_frame(frame_index, child_labels),
            scan.select_frame(frame_index, parent_labels),
        )
        frame_indices = np.full(len(children), frame_index)
        frame_overlaps.append((frame_indices, children, parents, overlap_sizes))
    frame_indices, children, parents, overlap_sizes = map(
        np.concatenate, zip(*frame_overlaps, strict=True)
    )
    child_rows = _find_rows(child_table, frame_indices, children)
    candidate_rows = _find_rows(parent_table, frame_indices, parents)
    child_sizes = child_table["pixels"][child_rows]
    candidate_sizes = parent_table["pixels"][candidate_rows]
    is_parent = (2 * overlap_sizes > child_sizes) & (candidate_sizes >= child_sizes)
    parent_rows = np.full(len(child_table), NO_ROW)
    parent_rows[child_rows[is_parent]] = candidate_rows[is_parent]
    return parent_rows


def _match_rows(
    tables: Mapping[str, Table], parent_rows: ParentRows, step_name: str, other_name: str
) -> np.ndarray:
    """Return, for each row of `step_name`, the matching row of `other_name` or `NO_ROW`.

    The match is the object's parent, or else its only child. If the steps have no parent-child
    pair, their kinds decide. An object matches the adjacent object of the same label, as a nucleus
    its cytoplasm, and a class matches the class of the same label. A mask's label identifies
    nothing, so a mask is matched by frame.
    """
    table = tables[step_name]
    other_table = tables[other_name]
    if step_name == other_name:
        return np.arange(len(table))
    matches = parent_rows.get((step_name, other_name), np.full(len(table), NO_ROW)).copy()
    other_parents = parent_rows.get((other_name, step_name), np.full(len(other_table), NO_ROW))
    children = np.flatnonzero(other_parents != NO_ROW)
    if len(children) or (matches != NO_ROW).any():
        parents = other_parents[children]
        is_only_child = (np.bincount(parents)[parents] == 1) & (matches[parents] == NO_ROW)
        matches[parents[is_only_child]] = children[is_only_child]
        return matches
    if _is_mask(table) or _is_mask(other_table):
        return _match_by_frame(table, other_table)
    if (table.kind == "classes") == (other_table.kind == "classes"):
        return _match_by_label(table, other_table)
    return matches


def _is_mask(table: Table) -> bool:
    """A series has the kind of its first frame, so later frames of a "mask" may hold objects."""
    return table.kind == "mask" and bool((table["label"] == 1).all())


def _has_many_rows(table: Table) -> bool:
    """Return whether any frame has more than one row."""
    return len(np.unique(_get_frame_indices(table))) < len(table)


def _match_by_frame(table: Table, other_table: Table) -> np.ndarray:
    """Return, for each row of `table`, the only row of `other_table` in its frame or `NO_ROW`."""
    frame_indices, first_rows, row_counts = np.unique(
        _get_frame_indices(other_table), return_index=True, return_counts=True
    )
    is_single = row_counts == 1
    row_by_frame = dict(zip(frame_indices[is_single], first_rows[is_single], strict=True))
    matches = [row_by_frame.get(frame_index, NO_ROW) for frame_index in _get_frame_indices(table)]
    return np.array(matches, np.intp)


def _match_by_label(table: Table, other_table: Table) -> np.ndarray:
    """Return, for each row of `table`, the row of `other_table` with its frame and label.

    The result is `NO_ROW` if the centroids are farther apart than the mean max Feret diameter.
    """
    rows = _find_rows(other_table, _get_frame_indices(table), table["label"])
    centroid_offsets = [
        table.columns[position] - _take_rows(other_table.columns[position], rows)
        for position in table.find_quantities("position")
    ]
    other_diameters = _take_rows(other_table["max Feret diameter"], rows)
    max_distances = (table["max Feret diameter"] + other_diameters) / 2
    return np.where(np.linalg.norm(centroid_offsets, axis=0) <= max_distances, rows, NO_ROW)


def _take_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `values[rows]` as floats, with NaN for `NO_ROW`."""
    return np.append(values.astype(float), np.nan)[rows]


def _add_ratio_column(
    tables: Mapping[str, Table], parent_rows: ParentRows, name: str, references: Sequence[str]
) -> dict[str, Table]:
    """Return the tables that gain the ratio: its two steps, and any step that matches both."""
    numerator, denominator = _resolve_ratio(tables, name, references)
    quantity = _create_ratio_quantity(name, numerator.quantity, denominator.quantity)
    source_steps = {numerator.step_name, denominator.step_name}
    # The ratio of two masks describes a frame, and not each of the objects in that frame.
    is_per_frame = all(_is_mask(tables[step_name]) for step_name in source_steps)

    def get_matched_values(step_name: str, column: _StepColumn) -> np.ndarray:
        rows = _match_rows(tables, parent_rows, step_name, column.step_name)
        return _take_rows(tables[column.step_name].columns[column.quantity], rows)

    changed_tables = {}
    for step_name, table in tables.items():
        is_source = step_name in source_steps
        if not is_source and (len(source_steps) == 1 or (is_per_frame and _has_many_rows(table))):
            continue
        dividends = get_matched_values(step_name, numerator)
        divisors = get_matched_values(step_name, denominator)
        values = dividends / np.where(divisors == 0, np.nan, divisors)
        if is_source or np.isfinite(values).any():
            headers = {column.format_header(table.unit) for column in table.columns}
            if name in table or name in headers:
                raise InputError(
                    f"The table of {step_name} has a column {name!r}. Rename the ratio."
                )
            changed_tables[step_name] = table.with_columns({quantity: values})
    return changed_tables


def _resolve_ratio(
    tables: Mapping[str, Table], name: str, references: Sequence[str]
) -> list[_StepColumn]:
    """Validate a ratio's definition, and return its numerator and its denominator."""
    if isinstance(references, str) or len(references) != 2:
        raise InputError(
            f'The ratio {name!r} is {references!r}, but it must be two of "step/column". Give two.'
        )
    if name in FIXED_COLUMNS:
        raise InputError(f"The tables can have a column {name!r}. Rename the ratio.")
    return [_resolve_column(tables, name, reference) for reference in references]


def _create_ratio_quantity(name: str, numerator: Quantity, denominator: Quantity) -> Quantity:
    """Return a quantity whose unit is the numerator's divided by the denominator's."""
    quantity = Quantity(name, numerator.power - denominator.power, purpose="ratio")
    if numerator.per == denominator.per:
        return quantity
    return replace(quantity, per=numerator.per, unit=denominator.per)


def _resolve_column(tables: Mapping[str, Table], ratio_name: str, reference: str) -> _StepColumn:
    """Return the step and the quantity that a "step/column" reference names."""
    candidates = [step_name for step_name in tables if str(reference).startswith(f"{step_name}/")]
    if not candidates:
        raise InputError(
            f"The ratio {ratio_name!r} uses {reference!r}, which names no step. Write "
            f'"step/column" with one of: {", ".join(tables)}.'
        )
    step_name = max(candidates, key=len)
    quantity = tables[step_name].get_quantity(reference.removeprefix(f"{step_name}/"))
    if quantity.purpose in ("identity", "parent"):
        raise InputError(
            f"The ratio {ratio_name!r} uses {reference!r}, which is no measurement. Choose one."
        )
    return _StepColumn(step_name, quantity)
