"""Entry points that run or update a batch. An interrupted run resumes where it stopped."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..core.notices import QualityWarning
from ..core.progress import track_progress, use_progress_callback
from ..core.units import get_unit_symbol
from ..io.atomic_write import remove_path
from ..pipeline.calibration import ScanLoader
from ..pipeline.recipe.recipe import Recipe
from .calibration import create_loader, describe_calibration, merge_calibration
from .cluster import connect_to_scheduler, run_on_cluster
from .config import BatchConfig
from .fingerprint import is_unchanged
from .inputs import InputLocation
from .job import BatchJob, JobResult
from .name_patterns import escape_surrogates
from .plan import BatchPlan, create_plan
from .quality_control import get_record_warnings
from .records import MAIN_OUTPUT, BatchRecord
from .results_directory import ResultsDirectory
from .summary import BatchSummary, format_steps_summary, list_table_names, write_summary

#: Backups of unedited outputs by input. They are deleted once the input has a new result.
type _SupersededPaths = dict[InputLocation, list[Path]]


def run_batch(
    config: BatchConfig, scheduler: str | None = None
) -> Generator[BatchPlan | str | JobResult | BatchSummary]:
    """Run a batch, yielding its plan, any notices, the result of each job, and its summary.

    `scheduler` is the address of a dask cluster. Without it, the jobs run in this process. The
    results directory stays locked until the generator finishes or is closed.
    """
    directory = config.results_directory
    inputs = config.find_inputs()
    with ExitStack() as stack:
        client = stack.enter_context(connect_to_scheduler(scheduler)) if scheduler else None
        stack.enter_context(directory.lock())
        plan = create_plan(config, inputs)
        yield plan
        yield from config.recipe.notices

        recipe = _calibrate_recipe(config, plan)
        config = replace(config, recipe=recipe)
        yield from describe_calibration(recipe)
        superseded_paths, backup_count = _prepare_directory(config, plan)
        if backup_count:
            yield f"{backup_count} earlier files were moved to {directory.backup_directory}."

        jobs = [
            BatchJob(directory, entry.record.output, recipe, config.read_overrides, config.exports)
            for entry in plan.entries
        ]
        if client:
            job_results = run_on_cluster(jobs, client)
        else:
            job_results = (job.run() for job in track_progress(jobs, fraction=0.95))
        try:
            for job_result in job_results:
                if job_result.record.result:
                    for path in superseded_paths.get(job_result.record.input.location, ()):
                        remove_path(path)
                yield job_result
            _update_retained_results(directory, recipe, plan.retained)
        except BaseException:
            # The tables must match the label files after a cancellation too. Replacing the progress
            # callback keeps it from cancelling this write as well.
            with suppress(InputError, OSError), use_progress_callback(lambda *_: None):
                write_summary(directory, recipe)
            raise
        yield write_summary(directory, recipe)


def update_results(output_directory: Path) -> BatchSummary:
    """Measure the edited labels in a results directory, and rewrite its tables and report."""
    directory = ResultsDirectory(output_directory.resolve())
    recipe = directory.load_recipe()
    if recipe is None or not directory.state_directory.is_dir():
        raise InputError(
            f"{output_directory} holds no results of a batch. Choose the directory that contains "
            "report.html."
        )
    with directory.lock():
        _create_missing_manifest(directory, recipe)
        records = directory.load_records().records
        calibrated_recipe = recipe.calibrate(_create_verification_loaders(records))
        if calibrated_recipe != recipe:
            recipe = calibrated_recipe
            directory.save_recipe(recipe)
        _update_retained_results(directory, recipe, records)
        return write_summary(directory, recipe)


def _calibrate_recipe(config: BatchConfig, plan: BatchPlan) -> Recipe:
    """Return the recipe with an estimate for each kind of image that will be segmented.

    The estimates of an earlier run remain in effect as long as any of its results does.
    """
    recipe = config.recipe
    surviving = [*plan.retained, *(entry.previous for entry in plan.entries if entry.previous)]
    if any(record.steps for record in surviving):
        stored_recipe = config.results_directory.load_recipe()
        if stored_recipe:
            recipe = merge_calibration(recipe, stored_recipe)
    loaders = [
        create_loader(entry.record.input, config.read_overrides)
        for entry in plan.entries
        if not (entry.record.result and entry.record.result.is_current)
    ]
    return recipe.calibrate([*loaders, *_create_verification_loaders(plan.retained)])


def _create_verification_loaders(records: Iterable[BatchRecord]) -> list[ScanLoader]:
    """Return a loader for each result of an earlier release, which will be verified."""
    return [
        create_loader(record.input, record.read_overrides)
        for record in records
        if record.result and not record.result.is_current
    ]


def _create_missing_manifest(directory: ResultsDirectory, recipe: Recipe) -> int:
    """Create the table manifest if there is none. Return the number of CSV files backed up."""
    if directory.load_table_hashes() is not None:
        return 0
    # Without hashes, it is unknown whether the user has edited the CSV files.
    backup_count = _move_files_to_backup(directory, list_table_names(recipe))
    directory.save_table_hashes({})
    return backup_count


def _move_files_to_backup(directory: ResultsDirectory, names: Iterable[str]) -> int:
    """Back up those of `names` that exist, and return their count."""
    backup_paths = [directory.move_to_backup(name) for name in names]
    return sum(path is not None for path in backup_paths)


def _prepare_directory(config: BatchConfig, plan: BatchPlan) -> tuple[_SupersededPaths, int]:
    """Back up the files that the run replaces, and save the recipe and the planned records.

    No output file is deleted yet. Returns the temporary backups and the count of permanent ones.
    """
    directory = config.results_directory
    backup_count = _create_missing_manifest(directory, config.recipe)
    superseded_paths, dropped_count = _drop_records(directory, plan)
    backup_count += dropped_count
    if config.overwrite:
        backup_count += _move_files_to_backup(directory, _find_conflicting_files(config, plan))
    directory.save_recipe(config.recipe)
    _save_planned_records(directory, plan)
    return superseded_paths, backup_count


def _drop_records(directory: ResultsDirectory, plan: BatchPlan) -> tuple[_SupersededPaths, int]:
    """Delete the records in `plan.dropped`, after moving their output files to the backups.

    Returns the backups that this run will supersede, and the count of the others.
    """
    planned_locations = {entry.record.input.location for entry in plan.entries}
    superseded_paths: _SupersededPaths = {}
    backup_count = 0
    for record in plan.dropped:
        location = record.input.location
        is_planned = location in planned_locations
        for name, fingerprint in record.get_output_files().items():
            is_superseded = is_planned and is_unchanged(directory.path / name, fingerprint)
            backup_path = directory.move_to_backup(name)
            if backup_path is None:
                continue
            if is_superseded:
                superseded_paths.setdefault(location, []).append(backup_path)
            else:
                backup_count += 1
        directory.get_record_path(record.output).unlink(missing_ok=True)
    return superseded_paths, backup_count


def _save_planned_records(directory: ResultsDirectory, plan: BatchPlan) -> None:
    """Move the outputs of renamed inputs, and save every record that the plan has changed."""
    for record in plan.retained:
        if record.expected_path:
            directory.save_record(record)
    for entry in plan.entries:
        if entry.previous and entry.previous.output != entry.record.output:
            directory.rename_outputs(entry.previous, entry.record)
    for entry in plan.entries:
        if entry.record != entry.previous:
            directory.save_record(entry.record)


def _find_conflicting_files(config: BatchConfig, plan: BatchPlan) -> list[str]:
    """Return the label files that the run will write, except its inputs, and foreign CSV files."""
    directory = config.results_directory
    label_names = [
        entry.record.get_label_file_name(step)
        for entry in plan.entries
        if not entry.record.input.problem
        for step in (MAIN_OUTPUT, *config.recipe.names)
    ]
    input_paths = {
        path
        for entry in plan.entries
        for path in (*entry.record.input.paths, *entry.record.input.companions.values())
    }
    label_names = [name for name in label_names if directory.path / name not in input_paths]
    return label_names + directory.find_foreign_tables(list_table_names(config.recipe))


def _update_retained_results(
    directory: ResultsDirectory, recipe: Recipe, records: Iterable[BatchRecord]
) -> None:
    """Update the results of images that are not inputs of this run, such as after an edit.

    A record is deleted if none of its label files exists anymore.
    """
    for record in track_progress([record for record in records if record.steps]):
        label_paths = (directory.path / record.get_label_file_name(step) for step in record.steps)
        if not any(path.exists() for path in label_paths):
            directory.get_record_path(record.output).unlink()
            continue
        is_complete = record.result is not None and record.result.has_complete_tables(recipe.ratios)
        if directory.is_measured(record) and (is_complete or not record.input.exists):
            continue
        updated = BatchJob(directory, record.output, recipe, record.read_overrides).run().record
        if not updated.input.exists:  # The status reports this. It is not a failure of the run.
            directory.save_record(updated.model_copy(update={"error": ""}))


def describe_job_result(directory: ResultsDirectory, job_result: JobResult) -> Sequence[str]:
    """Return console lines: a summary or error, then each `QualityWarning`, then the notices."""
    record = job_result.record
    stored = record.result
    if record.error or stored is None:
        status = "skipped" if record.input.skipped else "FAILED"
        return [f"{record.name}: {status}. {escape_surrogates(record.error)}"]
    unit = ""
    if record.signature:
        unit = get_unit_symbol(record.signature.read_overrides.unit or "")
    tables = {
        step: table.with_unit(unit)
        for step, table in directory.load_tables(stored.tables_hash).items()
    }
    summary_line = f"{record.name}: {format_steps_summary(tables)}"
    if stored.is_edited:
        summary_line += " (edited)"
    if job_result.resumed:
        summary_line += " (done before)"
    warnings = [
        QualityWarning(escape_surrogates(f"  CHECK: {warning}"))
        for warning in get_record_warnings(record)
    ]
    notices = [escape_surrogates(f"  {notice}") for notice in stored.notices]
    return [summary_line, *warnings, *notices]
