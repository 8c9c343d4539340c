"""The state of one image's files on disk, captured before its job decides what to do."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..core.errors import InputError
from .fingerprint import Fingerprint, compute_fingerprint
from .inputs import ReadOverrides
from .label_files import LabelFiles
from .migration import has_outdated_stamp
from .records import BatchRecord, InputSignature


@dataclass(frozen=True, kw_only=True)
class FileSnapshot:
    """Every fact about the file system that `decide_action` uses."""

    signature: InputSignature | None  #: The input's current signature, or None if unusable.
    input_error: str = ""  #: Why `signature` is None.
    #: The record has no signature to compare with, and other evidence suggests a changed input.
    may_have_changed_input: bool = False
    label_fingerprints: Mapping[str, Fingerprint]  #: Of the existing label files, by step.
    has_tables: bool  #: The tables that the record refers to are intact.
    has_exported_files: bool  #: All export files that the record lists exist.


def take_snapshot(label_files: LabelFiles, read_overrides: ReadOverrides) -> FileSnapshot:
    """Inspect the files of `label_files.record`. Only files with new timestamps are hashed."""
    directory = label_files.directory
    record = label_files.record
    signature = None
    input_error = record.input.problem
    if not input_error:
        try:
            signature = _compute_input_signature(record, read_overrides)
        except (InputError, OSError) as error:
            input_error = str(error)
    stored = record.result
    export_names = [record.stem + suffix for suffix in stored.exported_files] if stored else []
    return FileSnapshot(
        signature=signature,
        input_error=input_error,
        may_have_changed_input=not input_error and has_outdated_stamp(record, read_overrides),
        label_fingerprints=label_files.compute_fingerprints(),
        has_tables=stored is not None and directory.has_tables(stored.tables_hash),
        has_exported_files=all((directory.path / name).exists() for name in export_names),
    )


def _compute_input_signature(record: BatchRecord, read_overrides: ReadOverrides) -> InputSignature:
    """Fingerprint the input's files, reusing the stored digests of untouched ones."""
    previous_content = record.signature.content if record.signature else None
    previous_companions = record.signature.companions if record.signature else {}
    return InputSignature(
        read_overrides=read_overrides,
        content=compute_fingerprint(record.input.files, previous_content),
        companions={
            key: compute_fingerprint([path], previous_companions.get(key))
            for key, path in record.input.companions.items()
        },
    )
