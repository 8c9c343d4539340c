"""The names of inputs in the tables, and of their output files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..io.registry import get_label_suffix, split_format_suffix
from .inputs import BatchInput
from .records import MAIN_OUTPUT, BatchRecord, format_label_file_name
from .results_directory import ResultsDirectory


def restore_directory_prefix(batch_input: BatchInput, previous: BatchRecord | None) -> BatchInput:
    """Restore the name "sub/a.tif" of an earlier run if "a.tif" is now passed on its own."""
    if previous is None or not previous.input.name.endswith(f"/{batch_input.name}"):
        return batch_input
    prefix = previous.input.name.removesuffix(batch_input.name)
    parent_parts = Path(prefix, batch_input.stem).parent.parts
    if batch_input.directory.parts[-len(parent_parts) :] != parent_parts:
        return batch_input  # The file was moved out of those directories.
    update = {"name": prefix + batch_input.name, "stem": prefix + batch_input.stem}
    return batch_input.model_copy(update=update)


def rank_for_naming(batch_input: BatchInput) -> tuple[bool, bool]:
    """Return a sort key by which a.tif, and not a.png, gets the output name a_labels.tif."""
    path = batch_input.paths[0]
    has_other_label_format = get_label_suffix(path) != split_format_suffix(path)[1]
    return batch_input.skipped, has_other_label_format


def update_previous_record(
    directory: ResultsDirectory,
    allocator: OutputNameAllocator,
    batch_input: BatchInput,
    previous: BatchRecord,
    is_renamed: bool,
) -> BatchRecord:
    """Return `previous` updated for `batch_input`. Its names change only if the input's did."""
    name = previous.input.name
    output = previous.output
    # A name also changes if a parent directory is now searched, which adds a prefix.
    if is_renamed or batch_input.name.endswith(f"/{previous.input.name}"):
        allocator.release(previous)
        renamed = allocator.create_record(batch_input, previous.suffix)
        name = renamed.input.name
        if not _is_rename_blocked(directory, previous, renamed):
            output = renamed.output
        allocator.register(previous)
    columns = batch_input.columns or previous.input.columns
    named_input = batch_input.model_copy(update={"name": name, "columns": columns})
    return previous.model_copy(
        update={"input": named_input, "output": output, "expected_path": None}
    )


def _is_rename_blocked(directory: ResultsDirectory, old: BatchRecord, new: BatchRecord) -> bool:
    """Return whether moving the outputs of `old` to the stem of `new` would overwrite a file."""
    for old_name in old.get_output_files():
        new_name = new.stem + old_name.removeprefix(old.stem)
        if (directory.path / old_name).exists() and (directory.path / new_name).exists():
            return True
    return False


class OutputNameAllocator:
    """Assigns each input a unique name in the tables and unique output file names."""

    def __init__(self, step_names: Sequence[str], records: Iterable[BatchRecord]) -> None:
        self._steps = [MAIN_OUTPUT, *step_names]
        self._used_names: set[str] = set()
        self._used_file_keys: set[str] = set()
        for record in records:
            self.register(record)

    def register(self, record: BatchRecord) -> None:
        self._used_names.add(record.input.name)
        self._used_file_keys |= self._get_file_keys(record.stem)

    def release(self, record: BatchRecord) -> None:
        self._used_names.discard(record.input.name)
        self._used_file_keys -= self._get_file_keys(record.stem)

    def create_record(self, batch_input: BatchInput, label_suffix: str) -> BatchRecord:
        """Return a new record with unused names, and register them as used."""
        name, base_stem = next(
            (name, stem)
            for name, stem in _iter_name_candidates(batch_input)
            if name not in self._used_names
        )
        format_tag = split_format_suffix(batch_input.paths[0])[1].replace(".", "_")
        numbered_stems = (f"{base_stem}_{number}" for number in itertools.count(2))
        stem = next(
            stem
            for stem in itertools.chain([base_stem, base_stem + format_tag], numbered_stems)
            if self._used_file_keys.isdisjoint(self._get_file_keys(stem))
        )
        record = BatchRecord(
            input=batch_input.model_copy(update={"name": name}),
            output=format_label_file_name(stem, MAIN_OUTPUT, label_suffix),
        )
        self.register(record)
        return record

    def _get_file_keys(self, stem: str) -> set[str]:
        """Return the label file names of `stem`, normalized to detect collisions.

        They omit the extension, as exports have their own, and the case, as file systems may.
        """
        return {format_label_file_name(stem, step, "").casefold() for step in self._steps}


def _iter_name_candidates(batch_input: BatchInput) -> Iterator[tuple[str, str]]:
    """Yield (name, stem) pairs: unchanged, then with more parent directories, then numbered."""
    parts = batch_input.directory.parts
    ancestors = parts[1 : len(parts) - batch_input.stem.count("/")]
    for count in range(len(ancestors) + 1):
        prefix = "".join(f"{part}/" for part in ancestors[len(ancestors) - count :])
        yield prefix + batch_input.name, prefix + batch_input.stem
    for number in itertools.count(2):
        yield f"{batch_input.name} ({number})", f"{batch_input.stem}_{number}"
