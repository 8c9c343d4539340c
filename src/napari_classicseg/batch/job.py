"""The job for one image of a batch: take a snapshot, decide on an action, and execute it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..core.errors import InputError
from ..pipeline.recipe.recipe import Recipe
from .actions import KeepOutputs, Refuse
from .decision import decide_action
from .executor import execute_update, measure_without_image
from .inputs import ReadOverrides
from .label_files import LabelFiles
from .records import BatchRecord
from .results_directory import ResultsDirectory
from .snapshot import take_snapshot


class JobResult(NamedTuple):
    """The record of an image after its job has run."""

    record: BatchRecord
    resumed: bool = False  #: All outputs were up to date, so nothing was recomputed.


@dataclass(frozen=True)
class BatchJob:
    """Processes one image. It can be rerun after any interruption, and preserves edited labels."""

    directory: ResultsDirectory
    output: str  #: `BatchRecord.output` of a record that is already saved in `directory`.
    recipe: Recipe
    read_overrides: ReadOverrides
    exports: Sequence[str] = ()

    def run(self, in_memory_only: bool = False) -> JobResult:
        """Update all outputs of the image. A failure is stored in the record instead of raised.

        With `in_memory_only`, a lazily read image raises `ChunkedExecutionRequired`.
        """
        record = self.directory.load_record(self.output)
        initial_record = record.model_copy(deep=True)
        label_files = LabelFiles(self.directory, record, self.recipe)
        try:
            snapshot = take_snapshot(label_files, self.read_overrides)
            action = decide_action(record, snapshot, recipe=self.recipe, exports=self.exports)
            if isinstance(action, Refuse):
                raise InputError(action.reason)
            assert snapshot.signature
            record.set_signature(snapshot.signature)
            if isinstance(action, KeepOutputs):
                label_files.refresh_fingerprints(snapshot.label_fingerprints)
            else:
                execute_update(action, label_files, self.exports, in_memory_only)
        except (InputError, OSError) as error:
            return self.record_failure(str(error))
        except Exception as error:  # One bad file must not stop the others.
            return self.record_failure(repr(error))
        record.error = ""
        if record != initial_record:
            self.directory.save_record(record)
        return JobResult(record, resumed=isinstance(action, KeepOutputs))

    def record_failure(self, message: str) -> JobResult:
        """Save `message` as the record's error.

        Existing labels stay in the tables. Edited ones are measured without the image.
        """
        record = self.directory.load_record(self.output)
        record.error = message
        label_files = LabelFiles(self.directory, record, self.recipe)
        if not label_files.find_existing_steps():
            record.result = None
        if record.result and not self.directory.is_measured(record):
            # If this fails too, the image gets no object rows, and `images.csv` reports that.
            with suppress(InputError, OSError):
                measure_without_image(record.result, label_files)
        self.directory.save_record(record)
        return JobResult(record)
