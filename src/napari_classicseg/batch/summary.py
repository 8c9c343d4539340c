"""Generation of the CSV files and the report of a results directory from its records."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.units import LENGTH_UNITS, PIXEL_UNIT, get_unit_symbol
from ..io.atomic_write import write_bytes
from ..measurement.columns import (
    Quantity,
    Table,
    concatenate_tables,
    concatenate_to_dataframe,
    create_identity_quantity,
)
from ..measurement.table import write_csv
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.tables.summaries import compute_image_totals, format_summary_line
from .discovery.selection import get_natural_sort_key
from .name_patterns import escape_surrogates
from .output_steps import get_main_step_name
from .quality_control import (
    Statistic,
    collect_batch_warnings,
    collect_duplicate_notices,
    collect_unit_warnings,
)
from .records import MAIN_OUTPUT, BatchRecord
from .report.methods_text import RunProvenance
from .report.page import ImageReport, render_report
from .report.thumbnails import REPORT_FILES_DIRECTORY
from .results_directory import REPORT_FILE_NAME, ResultsDirectory

IMAGES_FILE_NAME = "images.csv"
MEASUREMENTS_FILE_NAME = "measurements.csv"

#: The object tables of one image by step. It is empty if the image is not measured.
type _StepTables = Mapping[str, Table]


@dataclass(frozen=True)
class BatchSummary:
    """The state of a results directory after a run. `str()` gives the counts in one line."""

    image_reports: Sequence[ImageReport]  #: Sorted by name.
    outputs: Sequence[str]  #: `BatchRecord.output` for each of `image_reports`.
    report_path: Path
    notices: Sequence[str] = ()  #: The changes that were made when the recipe was loaded.

    @property
    def failed_count(self) -> int:
        return sum(image.has_failed for image in self.image_reports)

    def __str__(self) -> str:
        images = self.image_reports
        status_counts = Counter(image.status for image in images)
        segmented_count = sum(bool(image.summary and not image.error) for image in images)
        optional_counts = {
            "skipped": status_counts["skipped"],
            "waiting": status_counts["waiting"],
            "edited": status_counts["edited"],
            "whose input is missing": status_counts["input missing"],
            "to check": sum(image.needs_review for image in images),
        }
        parts = [f"{segmented_count} segmented", f"{self.failed_count} failed"]
        parts += [f"{count} {text}" for text, count in optional_counts.items() if count]
        return ", ".join(parts) + "."


def list_table_names(recipe: Recipe) -> list[str]:
    return [IMAGES_FILE_NAME, MEASUREMENTS_FILE_NAME, *(f"{name}.csv" for name in recipe.names)]


def check_tables_are_unedited(directory: ResultsDirectory, recipe: Recipe) -> None:
    """Raise `InputError` if rewriting the CSV files would destroy content of the user."""
    foreign_names = directory.find_foreign_tables(list_table_names(recipe))
    if foreign_names:
        raise InputError(
            f"{directory.path / foreign_names[0]} was edited, or not written by a batch. Rename "
            "it, so that it is not lost, and run again."
        )


def write_summary(directory: ResultsDirectory, recipe: Recipe) -> BatchSummary:
    """Rewrite the CSV files and the report from all records in `directory`.

    An image gets object rows only if its label files are unchanged since they were measured.
    """
    check_tables_are_unedited(directory, recipe)
    records = directory.load_records().records
    records.sort(key=lambda record: get_natural_sort_key(record.name))
    stored_tables = [_load_current_tables(directory, record) for record in records]
    unit = _choose_common_unit(records, stored_tables)
    tables_per_image = [
        {step: table.with_unit(unit) for step, table in tables.items()} for tables in stored_tables
    ]
    image_units = [_get_length_unit(tables) for tables in stored_tables]
    unit_warnings = collect_unit_warnings(recipe, image_units)
    images = _create_image_reports(records, tables_per_image, unit_warnings)

    distinct_units = set(image_units) - {""}
    if recipe.unit is None and len(distinct_units) == 1:
        # The report can then state the unit of the recipe's length settings.
        recipe = replace(recipe, unit=distinct_units.pop())

    writers = _create_csv_writers(recipe, records, images, tables_per_image, unit)
    pages = _render_pages(recipe, records, images, tables_per_image)
    first_page = pages.pop(REPORT_FILE_NAME)
    directory.replace_tables(writers, first_page)
    _replace_extra_pages(directory, pages)
    directory.remove_unused_files(records)
    outputs = [record.output for record in records]
    return BatchSummary(images, outputs, directory.path / REPORT_FILE_NAME, recipe.notices)


def format_steps_summary(tables: _StepTables) -> str:
    """Return one line that summarizes the table of each step of an image."""
    lines = {step: format_summary_line(table) for step, table in tables.items()}
    return "; ".join(f"{step}: {line}" if step else line for step, line in lines.items())


def _load_current_tables(directory: ResultsDirectory, record: BatchRecord) -> _StepTables:
    if record.result and directory.is_measured(record):
        return directory.load_tables(record.result.tables_hash)
    return {}


def _get_length_unit(tables: _StepTables) -> str:
    """Return the unit that all tables of an image have, or "" if it is not measured."""
    return next((table.unit for table in tables.values()), "")


def _choose_common_unit(
    records: Sequence[BatchRecord], tables_per_image: Sequence[_StepTables]
) -> str:
    """Return the most frequent requested unit, or else the most frequent unit of the tables."""
    overrides = [record.signature.read_overrides for record in records if record.signature]
    requested_units = [get_unit_symbol(override.unit) for override in overrides if override.unit]
    table_units = [table.unit for tables in tables_per_image for table in tables.values()]
    for units in (requested_units, table_units):
        unit_counts = Counter(unit for unit in units if unit in LENGTH_UNITS)
        if unit_counts:
            return unit_counts.most_common(1)[0][0]
    return PIXEL_UNIT


def _has_mixed_releases(records: Sequence[BatchRecord]) -> bool:
    """Return whether there are both current and unverified older results, which must be marked."""
    return {record.result.is_current for record in records if record.result} == {True, False}


# Per-image reports


def _create_image_reports(
    records: Sequence[BatchRecord],
    tables_per_image: Sequence[_StepTables],
    unit_warnings: Sequence[list[str]],
) -> list[ImageReport]:
    """Return the report of each image. The arguments have one item per image."""
    statistics = [
        [item for step, table in tables.items() for item in _compute_statistics(table, step)]
        for tables in tables_per_image
    ]
    batch_warnings = collect_batch_warnings(records, tables_per_image, statistics)
    duplicate_notices = collect_duplicate_notices(records)
    has_mixed_releases = _has_mixed_releases(records)
    images = []
    for index, (record, tables) in enumerate(zip(records, tables_per_image, strict=True)):
        columns = record.input.columns
        warnings = [*batch_warnings[index], *unit_warnings[index]]
        image = ImageReport(
            name=record.name,
            status=record.status,
            error=escape_surrogates(record.error),
            columns={name: escape_surrogates(value) for name, value in columns.items()},
            warnings=[escape_surrogates(warning) for warning in warnings],
        )
        if has_mixed_releases and record.result and not record.result.is_current:
            image.status = "outdated"
        if record.result and tables:
            notices = [*record.result.notices, *duplicate_notices[index]]
            image.summary = format_steps_summary(tables)
            image.thumbnails = record.result.thumbnails
            image.output = escape_surrogates(record.output)
            image.notices = [escape_surrogates(notice) for notice in notices]
            image.statistics = {item.title: item.value for item in statistics[index]}
        elif record.result:
            image.status = "outdated" if record.error else "waiting"
            image.notices = ["Its labels have changed, and are not measured yet."]
        images.append(image)
    return images


def _compute_statistics(table: Table, step: str) -> list[Statistic]:
    """Return a step's counts and total sizes averaged over frames, and its median object size."""
    totals = compute_image_totals(table, step)
    has_objects = table.kind == "regions"
    if has_objects:
        quantities = totals.find_quantities("children", "size")
    else:
        quantities = totals.find_quantities("size")
    statistics = []
    for quantity in quantities:
        values, unit = totals.to_display_unit(quantity)
        # The total size of a few objects varies by chance, as their count does.
        is_outlier_tested = not (has_objects and quantity.purpose == "size")
        statistics.append(Statistic(quantity.key, unit, float(values.mean()), is_outlier_tested))
    if has_objects and len(table):
        sizes, unit = table.to_display_unit(table.size_quantity)
        name = f"{step} median {table.size_quantity.key}".strip()
        statistics.insert(1, Statistic(name, unit, float(np.median(sizes))))
    return statistics


# CSV files


def _create_csv_writers(
    recipe: Recipe,
    records: Sequence[BatchRecord],
    images: Sequence[ImageReport],
    tables_per_image: Sequence[_StepTables],
    unit: str,
) -> dict[str, Callable[[Path], None]]:
    """Map each CSV file name to its writer. An object table is built only when it is written."""
    main_step = get_main_step_name(recipe)
    column_names = list(dict.fromkeys(name for image in images for name in image.columns))
    image_keys = [
        {"image": image.name} | dict.fromkeys(column_names, "") | image.columns for image in images
    ]
    object_keys = image_keys
    if _has_mixed_releases(records):
        object_keys = [
            keys | {"status": image.status} for keys, image in zip(image_keys, images, strict=True)
        ]

    def write_object_table(file_step: str, table_step: str, path: Path) -> None:
        """Write all objects of `table_step`, naming the label files of `file_step`."""
        parts = []
        for record, tables, keys in zip(records, tables_per_image, object_keys, strict=True):
            if table_step in tables:
                label_file = escape_surrogates(record.get_label_file_name(file_step))
                constants = keys | {"labels file": label_file}
                parts.append(tables[table_step].with_constant_columns(constants))
        if parts:
            write_csv(_concatenate_tables(parts, unit), path)
        else:
            write_csv(pd.DataFrame(columns=["image", *column_names, "labels file", "label"]), path)

    totals = _compute_image_totals(tables_per_image, main_step, unit)
    writers = [
        partial(write_csv, _create_images_table(images, image_keys, totals)),
        partial(write_object_table, MAIN_OUTPUT, main_step),
        *(partial(write_object_table, name, name) for name in recipe.names),
    ]
    return dict(zip(list_table_names(recipe), writers, strict=True))


def _concatenate_tables(tables: Sequence[Table], unit: str) -> pd.DataFrame:
    """Join `tables`. Runs of one unit are merged first, as pandas is slow on thousands of them."""
    runs = itertools.groupby(tables, lambda table: table.unit)
    return concatenate_to_dataframe([concatenate_tables(list(run)) for _, run in runs], unit)


def _compute_image_totals(
    tables_per_image: Sequence[_StepTables], main_step: str, unit: str
) -> pd.DataFrame:
    """Return a row of totals for each frame of each measured image, indexed by image position."""
    index_quantity = create_identity_quantity("image number")
    totals_per_image = []
    for index, tables in enumerate(tables_per_image):
        step_totals = [
            compute_image_totals(table, step)
            for step, table in tables.items()
            if step != MAIN_OUTPUT
        ]
        if main_step in tables:  # Its totals come first, without a step prefix.
            step_totals.insert(0, compute_image_totals(tables[main_step]))
        if not step_totals:
            continue
        columns: dict[Quantity, np.ndarray] = {}
        for totals in step_totals:
            columns.update(totals.columns)
        columns[index_quantity] = np.full(len(step_totals[0]), index)
        totals_per_image.append(replace(step_totals[0], columns=columns))
    if not totals_per_image:
        return pd.DataFrame()
    return _concatenate_tables(totals_per_image, unit).set_index(index_quantity.name)


def _create_images_table(
    images: Sequence[ImageReport], image_keys: Sequence[Mapping[str, str]], totals: pd.DataFrame
) -> pd.DataFrame:
    """Return the content of `images.csv`. `image_keys` has each image's identifying columns."""
    leading = pd.DataFrame(image_keys, columns=list(image_keys[0]) if image_keys else ["image"])
    leading["status"] = [image.status for image in images]
    leading["check"] = [image.needs_review for image in images]
    trailing = pd.DataFrame(
        {
            "chosen": [_format_chosen_cell(image) for image in images],
            "notices": [_format_notices_cell(image) for image in images],
            "labels file": [image.output for image in images],
        }
    )
    if "count" not in totals:
        totals = totals.assign(count=None)
    return leading.join(totals).join(trailing)


def _format_chosen_cell(image: ImageReport) -> str:
    return "; ".join(f"{name}: {value}" for name, value in image.thumbnails.fitted_values.items())


def _format_notices_cell(image: ImageReport) -> str:
    return " ".join([image.error, *image.warnings, *image.notices]).strip()


# Report pages


def _render_pages(
    recipe: Recipe,
    records: Sequence[BatchRecord],
    images: Sequence[ImageReport],
    tables_per_image: Sequence[_StepTables],
) -> dict[str, str]:
    """Return the HTML of each report page by its path relative to the results directory."""
    return render_report(
        images,
        _collect_object_sizes(tables_per_image),
        recipe,
        _collect_run_provenance(records, tables_per_image),
        list_table_names(recipe),
        REPORT_FILE_NAME,
    )


def _collect_object_sizes(tables_per_image: Sequence[_StepTables]) -> dict[str, np.ndarray]:
    """Return the sizes of all objects of the batch, by a title that names the step and unit."""
    sizes_by_title: dict[str, list[np.ndarray]] = {}
    for tables in tables_per_image:
        for step, table in tables.items():
            if table.kind == "regions" and len(table):
                sizes, unit = table.to_display_unit(table.size_quantity)
                title = f"{step} {table.size_quantity.key} ({unit}) of all objects".strip()
                sizes_by_title.setdefault(title, []).append(sizes)
    return {title: np.concatenate(arrays) for title, arrays in sizes_by_title.items()}


def _collect_run_provenance(
    records: Sequence[BatchRecord], tables_per_image: Sequence[_StepTables]
) -> RunProvenance:
    """Return the facts for the methods paragraph, counting only measured images."""
    measured = [record for record, tables in zip(records, tables_per_image, strict=True) if tables]
    results = [record.result for record in measured if record.result]
    signatures = [record.signature for record in measured if record.signature]
    all_tables = (table for tables in tables_per_image for table in tables.values())
    return RunProvenance(
        image_count=len(measured),
        releases=sorted({result.release for result in results}),
        ndim=next((table.size_quantity.power for table in all_tables), 2),
        channel_names=[result.channel_names for result in results],
        edited_count=sum(result.is_edited for result in results),
        companion_keys=sorted({key for signature in signatures for key in signature.companions}),
        pyramid_levels=sorted({signature.read_overrides.level for signature in signatures} - {0}),
    )


def _replace_extra_pages(directory: ResultsDirectory, pages: Mapping[str, str]) -> None:
    """Write the report pages after the first, and delete those left from a longer report."""
    pages_directory = directory.path / REPORT_FILES_DIRECTORY
    pages_directory.mkdir(exist_ok=True)
    for name, html in pages.items():
        write_bytes(directory.path / name, html.encode())
    for path in list(pages_directory.glob("page-*.html")):
        if f"{REPORT_FILES_DIRECTORY}/{path.name}" not in pages:
            path.unlink()
