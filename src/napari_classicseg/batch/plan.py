"""The plan that reconciles the inputs of a run with the existing results."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..core.errors import InputError
from ..io.registry import get_label_suffix
from ..pipeline.recipe.recipe import Recipe
from .calibration import has_conflicting_calibration, strip_calibration
from .config import BatchConfig
from .discovery.selection import to_absolute_path
from .inputs import BatchInput
from .name_patterns import escape_surrogates
from .output_names import (
    OutputNameAllocator,
    rank_for_naming,
    restore_directory_prefix,
    update_previous_record,
)
from .record_matching import RecordMatcher
from .records import MAIN_OUTPUT, BatchRecord
from .results_directory import RECIPE_FILE_NAME, REPORT_FILE_NAME, ResultsDirectory
from .summary import check_tables_are_unedited


@dataclass(frozen=True)
class PlanEntry:
    """One input that the run will process."""

    record: BatchRecord  #: The record as it is saved before the input's job starts.
    previous: BatchRecord | None = None  #: The record from an earlier run that it continues.

    @property
    def action(self) -> str:
        """The status that a dry run shows."""
        if self.record.input.skipped:
            return "skipped"
        if self.record.input.problem:
            return "cannot run"
        if self.previous is None or self.previous.result is None:
            return "to do"
        return "done before" if self.previous.name == self.record.name else "renamed"

    @property
    def details(self) -> str:
        """One line with the columns, channel files and companions, and the output or problem."""
        batch_input = self.record.input
        parts = [f"{name}={value or '?'}" for name, value in batch_input.columns.items()]
        if batch_input.channels and not batch_input.problem:
            parts.append(" + ".join(path.name for path in batch_input.paths))
        parts += [f"{key}: {path.name}" for key, path in batch_input.companions.items()]
        parts.append(batch_input.problem or f"writes {self.record.output}")
        return escape_surrogates(", ".join(parts))


@dataclass(frozen=True)
class BatchPlan:
    """What a run will do with each input and each existing record."""

    entries: list[PlanEntry]
    retained: list[BatchRecord]  #: Records of other inputs, which stay in the tables.
    dropped: list[BatchRecord]  #: Records to delete. Their files are moved to the backup directory.

    def __str__(self) -> str:
        action_counts = Counter(entry.action for entry in self.entries)
        parts = [f"{count} {action}" for action, count in action_counts.items()]
        retained_count = sum(record.result is not None for record in self.retained)
        if retained_count:
            parts.append(f"{retained_count} earlier results stay in the tables")
        dropped_count = sum(record.result is not None for record in self.dropped)
        if dropped_count:
            parts.append(f"{dropped_count} earlier results are replaced")
        return ", ".join(parts) + "."


def create_plan(config: BatchConfig, inputs: Sequence[BatchInput]) -> BatchPlan:
    """Match `inputs` to the records in the results directory, without modifying any file.

    Raises `InputError` if the run would replace its own inputs or, without `config.overwrite`,
    other results or files of the user.
    """
    directory = config.results_directory
    records, damaged_outputs = directory.load_records()
    is_same_recipe = _is_same_recipe(directory.load_recipe(), config.recipe)
    if not config.overwrite:
        _check_nothing_is_overwritten(config, records, is_same_recipe)

    matcher = RecordMatcher(inputs, records)
    inputs = [
        restore_directory_prefix(batch_input, matcher.matched.get(index))
        for index, batch_input in enumerate(inputs)
    ]
    retained = _select_retained_records(config, inputs, matcher.unmatched, is_same_recipe)
    previous_records = {
        index: record
        for index, record in matcher.matched.items()
        if record.steps and not config.overwrite
    }
    surviving_outputs = {record.output for record in (*retained, *previous_records.values())}
    dropped = [record for record in records if record.output not in surviving_outputs]
    _check_inputs_are_not_dropped(directory, inputs, dropped)

    entries = _create_entries(config, inputs, previous_records, matcher.renamed, retained)
    if is_same_recipe and not config.overwrite:
        for entry in entries:
            if entry.record.output in damaged_outputs:  # Its label files are not foreign.
                entry.record.steps = [MAIN_OUTPUT, *config.recipe.names]
    path_groups = {batch_input.paths for batch_input in inputs}
    for record in retained:
        if record.input.paths in path_groups:
            entries.append(_create_missing_series_entry(record))
    return BatchPlan(entries, retained, dropped)


def _select_retained_records(
    config: BatchConfig,
    inputs: Sequence[BatchInput],
    unmatched_records: Iterable[BatchRecord],
    is_same_recipe: bool,
) -> list[BatchRecord]:
    """Return the records that belong to none of `inputs`, but stay in the tables.

    Raises `InputError` if a result's files are now grouped into channels differently, since the
    image would be counted twice.
    """
    searched_paths = set(map(to_absolute_path, config.input_paths))
    path_groups = {batch_input.paths for batch_input in inputs}
    input_paths = {path for paths in path_groups for path in paths}
    retained = []
    for record in unmatched_records:
        if record.status == "waiting" and not record.steps:
            continue
        if config.overwrite or record.result is None:
            path = record.input_path
            was_searched = not searched_paths.isdisjoint([path, *path.parents])
            if is_same_recipe and record.input.exists and not was_searched:
                retained.append(record)
            continue
        paths = record.input.paths
        is_regrouped = paths not in path_groups and not input_paths.isdisjoint(paths)
        if is_regrouped and record.input.exists:
            raise InputError(
                f"{config.output_directory} holds results of {record.name} with other channels. "
                "Choose another output directory, or enable overwrite."
            )
        retained.append(record)
    return retained


def _create_missing_series_entry(record: BatchRecord) -> PlanEntry:
    problem = "The file no longer contains this series. Restore the file, or enable overwrite."
    batch_input = record.input.model_copy(update={"problem": problem})
    return PlanEntry(record.model_copy(update={"input": batch_input}), record)


def _is_same_recipe(stored: Recipe | None, recipe: Recipe) -> bool:
    """Compare two recipes, ignoring ratios and estimates that only one has: labels stay valid."""
    if stored is None:
        return False
    stored = replace(stored, ratios={})
    recipe = replace(recipe, ratios={})
    has_same_steps = strip_calibration(stored) == strip_calibration(recipe)
    return has_same_steps and not has_conflicting_calibration(stored, recipe)


def _check_nothing_is_overwritten(
    config: BatchConfig, records: Sequence[BatchRecord], is_same_recipe: bool
) -> None:
    """Raise `InputError` if the run would replace other results, or files of the user."""
    directory = config.results_directory
    if not is_same_recipe and any(record.steps for record in records):
        raise InputError(
            f"{config.output_directory} holds the results of another recipe. Choose another "
            "output directory, or enable overwrite."
        )
    has_table_hashes = directory.load_table_hashes() is not None
    is_new = not records and not has_table_hashes
    foreign_names = []
    if is_new and (directory.path / REPORT_FILE_NAME).exists():
        foreign_names.append(REPORT_FILE_NAME)
    if (directory.path / RECIPE_FILE_NAME).exists():
        visible = Recipe.load(directory.path / RECIPE_FILE_NAME)
        if visible != config.recipe and (is_new or visible != directory.load_recipe()):
            foreign_names.append(RECIPE_FILE_NAME)
    if foreign_names:
        raise InputError(
            f"{config.output_directory / foreign_names[0]} was edited, or not written by a batch. "
            "Rename it, or enable overwrite."
        )
    if is_new or has_table_hashes:  # Without a manifest, the run backs up the tables instead.
        check_tables_are_unedited(directory, config.recipe)


def _check_inputs_are_not_dropped(
    directory: ResultsDirectory, inputs: Iterable[BatchInput], dropped: Iterable[BatchRecord]
) -> None:
    files = {directory.path / name for record in dropped for name in record.get_output_files()}
    for batch_input in inputs:
        conflicts = files.intersection([*batch_input.paths, *batch_input.companions.values()])
        if conflicts:
            raise InputError(
                f"{min(conflicts)} is an input of this run, but would be replaced. Choose another "
                "output directory."
            )


def _create_entries(
    config: BatchConfig,
    inputs: Sequence[BatchInput],
    previous_records: Mapping[int, BatchRecord],
    renamed_indices: Collection[int],
    retained: Sequence[BatchRecord],
) -> list[PlanEntry]:
    """Return an entry with unique names for each input. All indices refer to `inputs`."""
    allocator = OutputNameAllocator(config.recipe.names, [*retained, *previous_records.values()])
    entries = {}
    for index in sorted(range(len(inputs)), key=lambda index: rank_for_naming(inputs[index])):
        batch_input = inputs[index]
        previous = previous_records.get(index)
        if previous is None:
            record = allocator.create_record(batch_input, get_label_suffix(batch_input.paths[0]))
        else:
            is_renamed = index in renamed_indices
            record = update_previous_record(
                config.results_directory, allocator, batch_input, previous, is_renamed
            )
        entries[index] = PlanEntry(record, previous)
    return [entries[index] for index in range(len(inputs))]
