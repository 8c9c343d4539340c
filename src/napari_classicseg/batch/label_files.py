"""The label files of one image, one per step. All measurements are taken from these files."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.arrays import Array, is_lazy
from ..core.errors import InputError
from ..core.result import Segmentation
from ..core.scan import Scan
from ..io.alignment import read_onto
from ..io.atomic_write import remove_path, write_atomically
from ..io.discovery import read
from ..io.writers import write_labels
from ..measurement.columns import Table
from ..pipeline.recipe.recipe import Recipe, run_recipe
from ..pipeline.tables.relations import add_relation_columns
from ..pipeline.tables.scan_table import build_scan_table
from .actions import CompareDuplicates, CopyDuplicate, DuplicateSync
from .fingerprint import Fingerprint, compute_fingerprint
from .output_steps import find_tracked_steps, get_main_step_name, get_step_result, list_output_steps
from .records import MAIN_OUTPUT, BatchRecord, LabelFileInfo
from .results_directory import ResultsDirectory


@dataclass(frozen=True)
class LabelFiles:
    """The label files of `record`, addressed by step name.

    A named main step has two identical files: one under its name, and one under `MAIN_OUTPUT`.
    """

    directory: ResultsDirectory
    record: BatchRecord
    recipe: Recipe

    @property
    def steps(self) -> list[str]:
        """The steps that should have a label file."""
        return list_output_steps(self.recipe)

    @property
    def _stored_infos(self) -> dict[str, LabelFileInfo]:
        """The state of each file at its last measurement, by step."""
        return self.record.result.labels if self.record.result else {}

    def get_path(self, step: str) -> Path:
        return self.directory.path / self.record.get_label_file_name(step)

    def find_existing_steps(self) -> list[str]:
        return [step for step in self.steps if self.get_path(step).exists()]

    def compute_fingerprints(self) -> dict[str, Fingerprint]:
        """Return the current fingerprint of each existing file, by step."""
        return {step: self._compute_fingerprint(step) for step in self.find_existing_steps()}

    def _compute_fingerprint(self, step: str) -> Fingerprint:
        info = self._stored_infos.get(step)
        return compute_fingerprint([self.get_path(step)], info.fingerprint if info else None)

    def refresh_fingerprints(self, fingerprints: Mapping[str, Fingerprint]) -> None:
        """Store the `fingerprints` of unmodified files, so that copies are hashed only once."""
        for step, info in self._stored_infos.items():
            info.fingerprint = fingerprints[step]

    def sync_duplicates(self, sync: DuplicateSync | None) -> None:
        """Make the two files of a named main step equal, or raise `InputError` if they conflict."""
        match sync:
            case CopyDuplicate(source_step, target_step):
                _copy_atomically(self.get_path(source_step), self.get_path(target_step))
            case CompareDuplicates():
                main_step = get_main_step_name(self.recipe)
                _check_same_labels(self.get_path(MAIN_OUTPUT), self.get_path(main_step))

    def run_recipe(
        self, scan: Scan, companions: Mapping[str, Array], edited_steps: Collection[str]
    ) -> Segmentation:
        """Run the recipe, with the files of `edited_steps` in place of those steps' labels."""
        replacements = {
            step: _read_labels(self.get_path(step), scan)
            for step in edited_steps
            if step != MAIN_OUTPUT
        }
        return run_recipe(self.recipe, scan, replacements=replacements, progress=None, **companions)

    def has_different_labels(self, step: str, scan: Scan, recipe_result: Segmentation) -> bool:
        """Return whether any pixel in the file of `step` differs from that step's result."""
        expected_labels = get_step_result(self.recipe, recipe_result, step).labels
        return bool((_read_labels(self.get_path(step), scan) != expected_labels).any())

    def inspect(self, scan: Scan, recipe_result: Segmentation | None) -> dict[str, LabelFileInfo]:
        """Return the current state of each existing file, by step.

        A file without a stored fingerprint is edited if it differs from `recipe_result`. If that
        is None, the file is omitted.
        """
        infos = {}
        for step, fingerprint in self.compute_fingerprints().items():
            if previous := self._stored_infos.get(step):
                update = {"fingerprint": fingerprint, "edited": previous.is_edit(fingerprint)}
                infos[step] = previous.model_copy(update=update)
            elif recipe_result:
                result = get_step_result(self.recipe, recipe_result, step)
                is_edited = self.has_different_labels(step, scan, recipe_result)
                infos[step] = _describe_file(result, fingerprint, is_edited)
        return infos

    def discard(self, stale_steps: Collection[str], infos: Mapping[str, LabelFileInfo]) -> None:
        """Delete the files of `stale_steps`, and keep only the other `infos` in the record.

        If a file will be written again, the record is saved without its fingerprint and without
        tables. After a kill, the new file then does not seem edited, nor the image finished.
        """
        stored = self.record.result
        assert stored
        has_deleted_files = not stored.labels.keys() <= infos.keys()
        stored.labels = {step: info for step, info in infos.items() if step not in stale_steps}
        stored.tables_hash = ""
        for step in stale_steps:
            remove_path(self.get_path(step))
        if stale_steps or has_deleted_files:
            self.directory.save_record(self.record)

    def read_or_write(
        self, scan: Scan, recipe_result: Segmentation | None
    ) -> tuple[dict[str, Segmentation], dict[str, LabelFileInfo]]:
        """Read the existing label files, and write the missing ones from `recipe_result` if given.

        Returns two dictionaries by step: the results to measure, which hold the labels of the
        files, and the file information to store. The first lists a named main step only once.
        """
        main_step = get_main_step_name(self.recipe)
        results = {}
        infos = {}
        for step in self.steps:
            previous = self._stored_infos.get(step)
            if recipe_result:
                result = get_step_result(self.recipe, recipe_result, step)
            elif previous and self.get_path(step).exists():
                no_labels = np.empty(0, np.uint8)  # Replaced below by the content of the file.
                result = Segmentation(no_labels, previous.kind, names=previous.names)
            else:
                continue
            labels, infos[step] = self._read_or_write_file(step, result, scan)
            if step != MAIN_OUTPUT or main_step == MAIN_OUTPUT:
                results[step] = replace(result, labels=labels)
        return results, infos

    def _read_or_write_file(
        self, step: str, result: Segmentation, scan: Scan
    ) -> tuple[Array, LabelFileInfo]:
        """Return the labels and information of a step's file, writing `result` if it is missing."""
        path = self.get_path(step)
        previous = self._stored_infos.get(step)
        if path.exists():
            labels = _read_labels(path, scan)
            fingerprint = self._compute_fingerprint(step)
            is_edited = previous is None or previous.is_edit(fingerprint)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_labels(path, result, scan)
            # Lazy labels are read back, so that measuring does not compute them a second time.
            labels = read_onto(path, scan).data if is_lazy(result.labels) else result.labels
            fingerprint = self._compute_fingerprint(step)
            is_edited = False
        info = _describe_file(result, fingerprint, is_edited)
        info.has_method_columns |= previous is not None and previous.has_method_columns
        return labels, info

    def compute_tables(
        self,
        results: Mapping[str, Segmentation],
        scan: Scan,
        companions: Mapping[str, Array] | None,
    ) -> dict[str, Table]:
        """Measure each step's result, and add the columns that relate the steps.

        `companions` is None if the image is unavailable. `scan` then only provides the grid, and
        the tables have no intensities or ratios.
        """
        has_image = companions is not None
        tracked_steps = find_tracked_steps(self.recipe)
        base_tables = {
            step: build_scan_table(
                result,
                scan,
                with_intensities=has_image,
                tracked=step in tracked_steps,
                search_mask=companions.get("mask") if companions else None,
            )
            for step, result in results.items()
        }
        labels = {step: result.labels for step, result in results.items()}
        named_tables = {step: table for step, table in base_tables.items() if step != MAIN_OUTPUT}
        ratios = self.recipe.ratios if has_image else None
        tables = add_relation_columns(named_tables, labels, scan, ratios)
        # An unnamed main step gets parent columns, but other tables cannot refer to it.
        if MAIN_OUTPUT in base_tables:
            tables[MAIN_OUTPUT] = add_relation_columns(base_tables, labels, scan)[MAIN_OUTPUT]
        return tables


def _describe_file(
    result: Segmentation, fingerprint: Fingerprint, is_edited: bool
) -> LabelFileInfo:
    return LabelFileInfo(
        fingerprint=fingerprint,
        edited=is_edited,
        kind=result.kind,
        names=result.names,
        has_method_columns=result.columns is not None,
    )


def _check_same_labels(first_path: Path, second_path: Path) -> None:
    if not np.array_equal(np.asarray(read(first_path).data), np.asarray(read(second_path).data)):
        raise InputError(
            f"{first_path.name} and {second_path.name} belong to the same step, but were edited "
            "differently. Delete one of them."
        )


def _copy_atomically(source: Path, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        if source.is_dir():
            shutil.copytree(source, temporary_path)
        else:
            shutil.copyfile(source, temporary_path)


def _read_labels(path: Path, scan: Scan) -> Array:
    """Read a label file onto `scan`. Raises `InputError` unless it covers all frames."""
    labels = read_onto(path, scan).data
    if labels.shape != scan.label_shape:
        raise InputError(
            f"{path.name} has one frame, but its image has {scan.frame_count}. Save all frames."
        )
    return labels
