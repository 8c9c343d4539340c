"""Aggregates a table of labels: by class, by frame, and into one line of text."""

from dataclasses import replace

import numpy as np

from ...measurement.columns import Quantity, Table, create_identity_quantity

MAX_LISTED_CLASSES = 4  #: A summary line lists the classes if there are at most this many.
COUNT_QUANTITY = Quantity("count", purpose="children")
PERCENTAGE_QUANTITY = Quantity("share", purpose="ratio", unit="%")


def format_number(value: float) -> str:
    """Format a number as an integer from 1000 up to 1e12, or else to four significant digits."""
    return f"{value:,.0f}" if 1000 <= np.abs(value) < 1e12 else f"{value:.4g}"


def get_class_names(table: Table) -> np.ndarray | None:
    """Return the class of each row, or None for a mask and for objects without classes."""
    has_names = "name" in table
    if table.kind == "classes":
        names = table["name"] if has_names else [""] * len(table)
        named_labels = zip(names, table["label"].tolist(), strict=True)
        return np.array([name or f"Class {label}" for name, label in named_labels], str)
    if table.kind == "regions" and has_names:
        return np.array([name or "unnamed" for name in table["name"]], str)
    return None


def compute_class_totals(table: Table) -> Table:
    """Return a row for each class, over all frames, and a last row "Total".

    The columns are the size, the percentage of the total size and the mean intensities. Classes of
    objects also have their object count.
    """
    row_classes = get_class_names(table)
    class_names = [] if row_classes is None else list(dict.fromkeys(row_classes.tolist()))
    row_masks = [row_classes == name for name in class_names]
    row_masks.append(np.ones(len(table), bool))

    def sum_by_class(values: np.ndarray) -> np.ndarray:
        return np.array([np.nansum(values[row_mask]) for row_mask in row_masks])

    pixel_counts = table["pixels"]
    columns = {create_identity_quantity("name"): np.array([*class_names, "Total"])}
    if table.kind == "regions":
        columns[COUNT_QUANTITY] = sum_by_class(np.ones(len(table), np.int64))
    for quantity in _get_size_quantities(table):
        columns[quantity] = sum_by_class(table.columns[quantity])
    columns[PERCENTAGE_QUANTITY] = 100 * sum_by_class(pixel_counts) / max(pixel_counts.sum(), 1)
    for quantity in table.find_quantities("mean"):
        means = table.columns[quantity]
        with np.errstate(invalid="ignore"):
            total_weights = sum_by_class(np.isfinite(means) * pixel_counts)
            columns[quantity] = sum_by_class(means * pixel_counts) / total_weights
    return replace(table, columns=columns)


def compute_image_totals(table: Table, step_name: str = "") -> Table:
    """Return a row for each frame, also for an empty one. `step_name` prefixes the column names.

    The columns are the count, the total size and its percentage of the searched pixels. Each class
    adds its size and its ratios, and a class of objects adds its count and its percentage of all
    objects. A mask adds its ratios and its method's own columns.
    """
    aggregator = _FrameAggregator(table, step_name)
    columns = {}
    if aggregator.frame_count > 1:
        columns[create_identity_quantity("frame")] = np.arange(aggregator.frame_count)
    columns |= aggregator.compute_overall_columns()
    if table.kind == "mask":
        columns |= aggregator.compute_mask_columns()
    row_classes = get_class_names(table)
    if row_classes is not None:
        for class_name in dict.fromkeys(row_classes.tolist()):
            columns |= aggregator.compute_class_columns(class_name, row_classes == class_name)
    return replace(table, columns=columns)


class _FrameAggregator:
    """Reduces the rows of a table to columns that have one value for each frame."""

    def __init__(self, table: Table, step_name: str) -> None:
        self._table = table
        self._step_name = step_name
        self.frame_count = len(table.searched_pixel_counts)
        if "frame" in table:
            self._frame_indices = table["frame"].astype(np.intp)
        else:
            self._frame_indices = np.zeros(len(table), np.intp)
        self._object_counts = np.bincount(self._frame_indices, minlength=self.frame_count)
        self._count_quantity = self._rename_quantity(COUNT_QUANTITY, "count")
        self._total_by_size = {
            size: self._rename_quantity(size, f"total {size.name}")
            for size in _get_size_quantities(table)
        }

    def compute_overall_columns(self) -> dict[Quantity, np.ndarray]:
        """Return the count, the total sizes and the percentage of the searched pixels."""
        table = self._table
        columns: dict[Quantity, np.ndarray] = {self._count_quantity: self._object_counts}
        for size, total in self._total_by_size.items():
            columns[total] = self._sum_by_frame(table.columns[size])
        coverage = self._rename_quantity(
            PERCENTAGE_QUANTITY, f"{table.size_quantity.name} fraction"
        )
        searched_counts = np.maximum(table.searched_pixel_counts, 1)
        columns[coverage] = 100 * self._sum_by_frame(table["pixels"]) / searched_counts
        return columns

    def compute_mask_columns(self) -> dict[Quantity, np.ndarray]:
        """Return the method's columns, ratios and child counts of a mask's one row per frame."""
        table = self._table
        columns = {}
        for quantity in table.find_quantities("own", "ratio", "children"):
            values = table.columns[quantity]
            if quantity.purpose == "ratio":
                frame_values = self._select_by_frame(values, np.ones(len(table), bool))
            else:
                frame_values = np.bincount(self._frame_indices, values, self.frame_count)
            columns[self._rename_quantity(quantity, quantity.name)] = frame_values
        return columns

    def compute_class_columns(
        self, class_name: str, is_member: np.ndarray
    ) -> dict[Quantity, np.ndarray]:
        """Return the columns of one class, whose rows are those where `is_member` is true."""
        table = self._table
        columns = {}
        if table.kind == "regions":
            count_key = self._count_quantity.key
            count = self._rename_quantity(COUNT_QUANTITY, f"{class_name} count", count_key)
            percentage = self._rename_quantity(PERCENTAGE_QUANTITY, class_name, count_key)
            member_counts = self._sum_by_frame(is_member)
            columns[count] = member_counts.astype(np.int64)
            with np.errstate(invalid="ignore"):
                columns[percentage] = 100 * member_counts / self._object_counts
        for size, total in self._total_by_size.items():
            class_size = self._rename_quantity(size, f"{class_name} {size.name}", total.key)
            columns[class_size] = self._sum_by_frame(table.columns[size] * is_member)
        if table.kind == "classes":
            for ratio in table.find_quantities("ratio"):
                class_ratio = self._rename_quantity(ratio, f"{class_name} {ratio.name}")
                columns[class_ratio] = self._select_by_frame(table.columns[ratio], is_member)
        return columns

    def _sum_by_frame(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._frame_indices, np.nan_to_num(values), self.frame_count)

    def _select_by_frame(self, values: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
        """Ratios cannot be summed, so a frame without exactly one selected row gets NaN."""
        frame_indices = self._frame_indices[is_selected]
        totals = np.bincount(frame_indices, values[is_selected], self.frame_count)
        row_counts = np.bincount(frame_indices, minlength=self.frame_count)
        return np.where(row_counts == 1, totals, np.nan)

    def _rename_quantity(self, quantity: Quantity, name: str, part_of: str = "") -> Quantity:
        return replace(quantity, name=f"{self._step_name} {name}".strip(), part_of=part_of)


def format_summary_line(table: Table) -> str:
    """Return the count of the objects or classes, or the coverage of a mask, with their sizes."""
    sizes, unit = table.to_display_unit(table.size_quantity)
    frame_count = len(table.searched_pixel_counts)
    frames_text = f" in {frame_count} frames" if frame_count > 1 else ""
    total_text = f"{format_number(sizes.sum())} {unit}"
    if table.kind == "mask":
        percentage = 100 * table["pixels"].sum() / max(sum(table.searched_pixel_counts), 1)
        return f"{percentage:.3g}% of the {table.size_quantity.name}{frames_text}, {total_text}"
    if table.kind == "classes":
        return f"{_describe_classes(table, frames_text)}, total {total_text}"
    if not len(table):
        return f"0 objects{frames_text}"
    if len(table) == frame_count == 1:
        return f"1 object, {total_text}"
    count_text = _format_count(len(table), "object", "objects")
    median_text = f"median {format_number(np.median(sizes))} {unit}"
    if frame_count == 1:
        return f"{count_text}, {median_text}, total {total_text}"
    if table["tracked"].all():
        track_count = len(np.unique(table["label"]))
        return f"{_format_count(track_count, 'track', 'tracks')}{frames_text}, {median_text}"
    return (
        f"{count_text}{frames_text}, {median_text}. They are not tracked: "
        "a label may be another object in each frame."
    )


def _describe_classes(table: Table, frames_text: str) -> str:
    """Return the count of the classes, followed by their sizes if there are few."""
    classes = compute_class_totals(table).select_rows(slice(-1))  # Without the row "Total".
    count_text = _format_count(len(classes), "class", "classes") + frames_text
    if not 0 < len(classes) <= MAX_LISTED_CLASSES:
        return count_text
    sizes, unit = classes.to_display_unit(table.size_quantity)
    entries = [
        f"{name}: {format_number(size)} {unit}"
        for name, size in zip(classes["name"], sizes, strict=True)
    ]
    return f"{count_text}. {', '.join(entries)}"


def _get_size_quantities(table: Table) -> list[Quantity]:
    """Return the area or volume, and a method's own estimates of it for each class."""
    size = table.size_quantity
    method_quantities = table.find_quantities("own") if table.kind == "classes" else []
    estimates = [
        quantity
        for quantity in method_quantities
        if quantity.power == size.power and not quantity.per
    ]
    return [size, *estimates]


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"
