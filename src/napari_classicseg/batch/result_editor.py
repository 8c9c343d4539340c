"""Loading one image's labels from a results directory, and saving corrections back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.scan import Scan
from ..io.alignment import read_onto
from ..io.writers import write_labels
from .output_steps import get_main_step_name
from .records import BatchRecord
from .results_directory import ResultsDirectory
from .runner import update_results
from .summary import BatchSummary


@dataclass(frozen=True)
class EditableResult:
    """One image of a batch with its labels, loaded for manual correction."""

    directory: ResultsDirectory
    record: BatchRecord
    scan: Scan
    labels: Mapping[str, Scan]  #: By step.

    @classmethod
    def load(cls, results_path: Path, output: str) -> EditableResult:
        """Load the result whose main label file is `output` in the directory `results_path`."""
        directory = ResultsDirectory(results_path.resolve())
        recipe = directory.load_recipe()
        has_record = directory.get_record_path(output).exists()
        record = directory.load_record(output) if has_record else None
        if recipe is None or record is None or record.result is None:
            raise InputError("This image has no labels yet. Run the batch first.")
        if directory.find_step_renames().keys() & record.steps:
            update_results(results_path)  # This renames the label files of those steps.
            record = directory.load_record(output)
        scan, _ = record.read_overrides.read(record.input.without_companions())
        # Only one of the two files of a named main step is loaded. The batch updates the other.
        steps = dict.fromkeys([*recipe.names, get_main_step_name(recipe)])
        labels = {
            step: read_onto(directory.path / record.get_label_file_name(step), scan)
            for step in steps
        }
        return cls(directory, record, scan, labels)

    def save(self, edited_labels: Mapping[str, Array]) -> BatchSummary:
        """Overwrite the label files of the given steps, and update the tables and the report."""
        with self.directory.lock():
            for step, labels in edited_labels.items():
                path = self.directory.path / self.record.get_label_file_name(step)
                write_labels(path, labels, self.scan, names=self.labels[step].names, overwrite=True)
        return update_results(self.directory.path)
