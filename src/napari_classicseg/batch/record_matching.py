"""Matching of existing records to inputs, also after files were copied, moved or renamed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..core.errors import InputError
from .fingerprint import Fingerprint, compute_fingerprint, list_files
from .inputs import BatchInput
from .records import BatchRecord

#: The digest of an input's files, and the index of its series in them.
type ContentKey = tuple[str, int]


class RecordMatcher:
    """Pairs inputs with records on construction.

    It tries three criteria in order: the same path, the same relative path in a copied directory,
    and the same content. Each match removes its input and record from the candidates.
    """

    def __init__(self, inputs: Sequence[BatchInput], records: Sequence[BatchRecord]) -> None:
        self.matched: dict[int, BatchRecord] = {}  #: By index into `inputs`.
        self.renamed: set[int] = set()  #: Indices of the inputs that matched only by content.
        self._unmatched_inputs = dict(enumerate(inputs))
        self._unmatched_records = {record.output: record for record in records}
        self._contents_by_output: dict[str, ContentKey] = {}
        self._input_indices_by_content: dict[ContentKey, list[int]] = defaultdict(list)

        self._match_by_location(lambda path: path)
        self._index_contents()
        for old_root, new_root in self._find_copied_directories():
            self._match_by_location(partial(_replace_root, old_root=old_root, new_root=new_root))
            self._set_expected_paths(old_root, new_root)
        self._match_renamed()

    @property
    def unmatched(self) -> list[BatchRecord]:
        """A new list of the records that belong to none of the inputs."""
        return list(self._unmatched_records.values())

    def _add_match(self, input_index: int, record: BatchRecord) -> None:
        del self._unmatched_inputs[input_index]
        self.matched[input_index] = self._unmatched_records.pop(record.output)

    def _match_by_location(self, map_path: Callable[[Path], Path]) -> None:
        """Match each record whose paths, after `map_path`, and series are those of an input."""
        indices = {item.location: index for index, item in self._unmatched_inputs.items()}
        for record in self.unmatched:
            location = (tuple(map(map_path, record.input.paths)), record.input.series)
            if location in indices:
                self._add_match(indices.pop(location), record)

    def _set_expected_paths(self, old_root: Path, new_root: Path) -> None:
        """Set `expected_path` of the records whose input is missing from a copied directory."""
        for record in self.unmatched:
            if record.input_path.is_relative_to(old_root):
                update = {"expected_path": _replace_root(record.input_path, old_root, new_root)}
                self._unmatched_records[record.output] = record.model_copy(update=update)

    def _index_contents(self) -> None:
        """Index unmatched records and inputs by content, hashing only inputs of a recorded size."""
        if not self._unmatched_inputs:
            return
        recorded_sizes = set()
        for record in self.unmatched:
            if fingerprint := _get_content_fingerprint(record):
                self._contents_by_output[record.output] = (fingerprint.digest, record.input.series)
                recorded_sizes.add(fingerprint.size)
        if not recorded_sizes:
            return
        for index, batch_input in self._unmatched_inputs.items():
            with suppress(InputError, OSError):  # The input's job reports the same error.
                size = sum(file.stat().st_size for file in list_files(batch_input.files))
                if size in recorded_sizes:
                    digest = compute_fingerprint(batch_input.files).digest
                    self._input_indices_by_content[digest, batch_input.series].append(index)

    def _find_copied_directories(self) -> list[tuple[Path, Path]]:
        """Return (original, copy) directory pairs, those with more images in common first.

        A pair must have at least half of the images of its smaller directory in common.
        """
        common_outputs = defaultdict(set)
        for output, content in self._contents_by_output.items():
            old_directory = self._unmatched_records[output].input.paths[0].parent
            for index in self._input_indices_by_content.get(content, ()):
                new_directory = self._unmatched_inputs[index].paths[0].parent
                common_outputs[_strip_common_suffix(old_directory, new_directory)].add(output)
        old_counts = _count_inputs_by_ancestor(
            self._unmatched_records[output].input for output in self._contents_by_output
        )
        new_counts = _count_inputs_by_ancestor(self._unmatched_inputs.values())
        return [
            (old, new)
            for old, new in sorted(common_outputs, key=lambda pair: -len(common_outputs[pair]))
            if old != new
            and 2 * len(common_outputs[old, new]) >= min(old_counts[old], new_counts[new])
        ]

    def _match_renamed(self) -> None:
        """Match each record whose input has disappeared to an input with the same content."""
        indices_by_name = {item.name: index for index, item in self._unmatched_inputs.items()}
        for record in self.unmatched:
            if record.input.exists and not record.expected_path:
                continue
            if record.output in self._contents_by_output:
                content = self._contents_by_output[record.output]
                for index in self._input_indices_by_content.get(content, []):
                    if index in self._unmatched_inputs:
                        self._add_match(index, record)
                        self.renamed.add(index)
                        break
            elif record.predates_signatures:  # Without a digest, only the name can match.
                same_name_index = indices_by_name.get(record.input.name)
                if same_name_index is not None and same_name_index in self._unmatched_inputs:
                    self._add_match(same_name_index, record)


def _count_inputs_by_ancestor(inputs: Iterable[BatchInput]) -> Counter[Path]:
    return Counter(directory for item in inputs for directory in item.paths[0].parents)


def _get_content_fingerprint(record: BatchRecord) -> Fingerprint | None:
    """Return the fingerprint of a processed input: the stored one, or else its current one."""
    if record.signature:
        return record.signature.content
    if record.predates_signatures and record.input.exists:
        return compute_fingerprint(record.input.files)
    return None


def _strip_common_suffix(old: Path, new: Path) -> tuple[Path, Path]:
    """Remove the equal trailing components of two paths: /a/x and /b/x give /a and /b."""
    while old.name and old.name == new.name and old != new:
        old = old.parent
        new = new.parent
    return old, new


def _replace_root(path: Path, old_root: Path, new_root: Path) -> Path:
    """Move `path` from `old_root` to `new_root`. A path outside `old_root` is unchanged."""
    return new_root / path.relative_to(old_root) if path.is_relative_to(old_root) else path
