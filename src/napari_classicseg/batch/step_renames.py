"""Renaming steps in the stored record and tables of an image."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ..measurement.columns import Quantity, Table
from ..pipeline.step_names import describe_renames
from .records import BatchRecord


def rename_record_steps(record: BatchRecord, renames: Mapping[str, str]) -> BatchRecord:
    """Return a copy with the new step names and a notice. Its output files keep their order."""
    renamed = record.model_copy(deep=True)
    renamed.steps = list(_rename_keys(dict.fromkeys(record.steps), renames))
    stored = renamed.result
    if stored is None:
        return renamed
    steps = record.steps
    thumbnails = stored.thumbnails
    thumbnails.overlay_files = _rename_keys(thumbnails.overlay_files, renames)
    thumbnails.fitted_values = _rename_prefixes(thumbnails.fitted_values, "{} ", steps, renames)
    stored.labels = _rename_keys(stored.labels, renames)
    stored.exported_files = _rename_prefixes(stored.exported_files, "_{}_", steps, renames)
    stored.ratios = {}  # They may have read a colliding column, so they are measured again.
    stored.notices += describe_renames(renames)
    return renamed


def rename_table_steps(tables: Mapping[str, Table], renames: Mapping[str, str]) -> dict[str, Table]:
    """Return the tables by their new step names, with the columns that name a step renamed."""
    column_names = {}
    for old_name, new_name in renames.items():
        column_names["parent", old_name] = new_name
        column_names["parent", f"{old_name} label"] = new_name
        column_names["children", f"{old_name} count"] = f"{new_name} count"

    def rename_quantity(quantity: Quantity) -> Quantity:
        name = column_names.get((quantity.purpose, quantity.name), quantity.name)
        return replace(quantity, name=name)

    renamed_tables = {}
    for step, table in _rename_keys(tables, renames).items():
        columns = {rename_quantity(quantity): values for quantity, values in table.columns.items()}
        renamed_tables[step] = replace(table, columns=columns)
    return renamed_tables


def _rename_keys[T](mapping: Mapping[str, T], renames: Mapping[str, str]) -> dict[str, T]:
    return {renames.get(key, key): value for key, value in mapping.items()}


def _rename_prefixes[T](
    mapping: Mapping[str, T], template: str, steps: Collection[str], renames: Mapping[str, str]
) -> dict[str, T]:
    """Rename the keys that start with `template.format(step)`. The longest step name matches."""
    key_renames = {}
    for key in mapping:
        matches = [step for step in steps if key.startswith(template.format(step))]
        step = max(matches, key=len, default="")
        if step in renames:
            remainder = key.removeprefix(template.format(step))
            key_renames[key] = template.format(renames[step]) + remainder
    return _rename_keys(mapping, key_renames)
