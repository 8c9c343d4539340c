"""Execution of an action that updates the outputs of one image."""

from collections.abc import Collection, Mapping
from importlib.metadata import version

from ..core.arrays import Array, is_lazy
from ..core.errors import InputError
from ..core.notices import QualityWarning, get_warnings
from ..core.result import Segmentation
from ..core.scan import Scan
from ..io.discovery import read
from ..pipeline.calibration import get_calibrated_settings
from ..pipeline.frames import get_frame_image
from ..pipeline.recipe.recipe import Recipe
from .actions import Remeasure, Segment, UpdateOutputs, VerifyLabels
from .decision import decide_duplicate_sync, format_file_names
from .exports import write_exports
from .label_files import LabelFiles
from .output_steps import find_downstream_steps, get_results_by_step
from .records import MAIN_OUTPUT, RECORD_FORMAT, RESULT_REVISION, StoredResult
from .report.thumbnails import (
    Thumbnails,
    describe_scan,
    format_fitted_values,
    render_histogram_svg,
    render_jpeg_thumbnail,
)


class ChunkedExecutionRequired(BaseException):
    """The image is too large for one worker. It is not an `Exception`, since nothing failed."""


def execute_update(
    action: UpdateOutputs, files: LabelFiles, exports: Collection[str], in_memory_only: bool
) -> None:
    """Carry out `action`, and update `files.record`, which the caller then saves.

    The record is also saved before any label file is written, so that a killed run can resume.
    With `in_memory_only`, a lazily read image raises `ChunkedExecutionRequired`.
    """
    record = files.record
    if isinstance(action, Segment):
        record.result = None
        for step in action.leftover_steps:
            files.directory.move_to_backup(record.get_label_file_name(step))
    scan, companions = record.read_overrides.read(record.input)
    if in_memory_only and is_lazy(scan.data):
        raise ChunkedExecutionRequired
    files.sync_duplicates(action.duplicate_sync)

    recipe_result = None
    if not isinstance(action, Remeasure):
        recipe_result = files.run_recipe(scan, companions, action.edited_steps)
    if isinstance(action, VerifyLabels):
        _verify_labels(action, files, scan, recipe_result)

    # The snapshot cannot show edits to files without a stored fingerprint, or edits made since.
    label_infos = files.inspect(scan, recipe_result)
    edited_steps = {step for step, info in label_infos.items() if info.edited}
    new_edits = edited_steps - action.edited_steps
    newly_stale_steps = find_downstream_steps(files.recipe, new_edits) - edited_steps
    if newly_stale_steps:
        recipe_result = files.run_recipe(scan, companions, edited_steps)
    stale_steps = (action.stale_steps | newly_stale_steps) - edited_steps

    record.steps = files.steps
    if record.result is None:
        # Claim the files before writing them, or a killed run would leave foreign files.
        files.directory.save_record(record)
        record.result = StoredResult(release=version("napari-classicseg"), revision=RESULT_REVISION)
    stored = record.result
    if recipe_result and (stale_steps or isinstance(action, Segment)):
        _store_diagnostics(stored, files, scan, recipe_result)
    files.discard(stale_steps, label_infos)

    results, stored.labels = files.read_or_write(scan, recipe_result)
    _store_measurements(stored, files, results, scan, companions)
    _store_overlays(stored.thumbnails, files, results, scan)
    stored.export_errors |= dict.fromkeys(exports, "")
    write_exports(files.directory, record, results, scan)
    record.format = RECORD_FORMAT


def measure_without_image(stored: StoredResult, files: LabelFiles) -> None:
    """Update `stored` from the label files alone, which gives tables without intensities."""
    files.sync_duplicates(decide_duplicate_sync(stored, files.compute_fingerprints(), files.recipe))
    label_scan = read(files.get_path(files.find_existing_steps()[0]))
    results, label_infos = files.read_or_write(label_scan, None)
    if not results:
        return
    stored.tables_hash = files.directory.store_tables(
        files.compute_tables(results, label_scan, None)
    )
    stored.labels = label_infos
    stored.lacks_intensities = True
    stored.thumbnails.overlay_files = {}


def _verify_labels(
    action: VerifyLabels, files: LabelFiles, scan: Scan, recipe_result: Segmentation | None
) -> None:
    """Raise `InputError` if a file of `action.compared_steps` differs from `recipe_result`."""
    record = files.record
    assert recipe_result
    assert record.result
    if any(files.has_different_labels(step, scan, recipe_result) for step in action.compared_steps):
        raise InputError(
            "An earlier release created the labels, and this release corrects them. Delete "
            f"{format_file_names(record, files.find_existing_steps())} and run the batch again, "
            "or enable overwrite."
        )
    if action.notice:
        record.result.notices.append(action.notice)


def _store_diagnostics(
    stored: StoredResult, files: LabelFiles, scan: Scan, recipe_result: Segmentation
) -> None:
    """Replace the warnings, notices, fitted values and histogram in `stored`."""
    notices = list(dict.fromkeys([*scan.notices, *recipe_result.notices]))
    stored.warnings = list(map(str, get_warnings(notices)))
    stored.notices = [notice for notice in notices if not isinstance(notice, QualityWarning)]
    histogram = render_histogram_svg(recipe_result)
    stored.thumbnails = Thumbnails(
        fitted_values=format_fitted_values(get_results_by_step(files.recipe, recipe_result)),
        histogram_file=files.directory.store_thumbnail(histogram, ".svg") if histogram else "",
    )


def _store_measurements(
    stored: StoredResult,
    files: LabelFiles,
    results: Mapping[str, Segmentation],
    scan: Scan,
    companions: Mapping[str, Array],
) -> None:
    tables = files.compute_tables(results, scan, companions)
    stored.tables_hash = files.directory.store_tables(tables)
    stored.ratios = {name: list(pair) for name, pair in files.recipe.ratios.items()}
    stored.lacks_intensities = False
    stored.revision = RESULT_REVISION
    stored.channel_names = list(scan.channel_names)


def _store_overlays(
    thumbnails: Thumbnails, files: LabelFiles, results: Mapping[str, Segmentation], scan: Scan
) -> None:
    """Render and store an overlay of the labels of each step in `results`."""
    thumbnails.scan_description = describe_scan(scan)
    thumbnails.overlay_files = {}
    for step, result in results.items():
        jpeg = render_jpeg_thumbnail(_select_step_channel(files.recipe, step, scan), result.labels)
        thumbnails.overlay_files[step] = files.directory.store_thumbnail(jpeg, ".jpg")


def _select_step_channel(recipe: Recipe, step_name: str, scan: Scan) -> Scan:
    """Return the single channel of `scan` that a step uses, or else `scan` itself."""
    if step_name == MAIN_OUTPUT:
        step = recipe.steps[recipe.main_index]
    else:
        step = next(step for step in recipe.steps if step.name == step_name)
    channel: object = recipe.channel if step.channel is None else step.channel
    if channel is None and step.calibration:
        channel = get_calibrated_settings(step, get_frame_image(scan, 0)).get("channel")
    if channel in scan.channel_names:
        channel = scan.channel_names.index(channel)
    return scan.select_channel(channel) if isinstance(channel, int) else scan
