"""Lookup of companion files: the mask, scribbles or labels that belong to one input image."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from ...io.registry import detect_format, get_label_suffix, split_format_suffix
from ..inputs import BatchInput, InputLocation
from ..records import MAIN_OUTPUT
from ..results_directory import ResultsDirectory


def attach_companions(
    inputs: Sequence[BatchInput], companion_paths: Mapping[str, Path]
) -> list[BatchInput]:
    """Return `inputs` with `companions` set, or with `problem` set where one is missing.

    `companion_paths` maps a setting name to one file for all images, or to a directory with one
    file per image. Inputs that turn out to be companions of other inputs are removed.
    """
    finders = {key: _CompanionFinder(key, path, inputs) for key, path in companion_paths.items()}
    attached = [_attach_to_input(batch_input, finders) for batch_input in inputs]
    companion_files = {path for item in attached for path in item.companions.values()}
    return [batch_input for batch_input in attached if batch_input.paths[0] not in companion_files]


def _attach_to_input(
    batch_input: BatchInput, finders: Mapping[str, _CompanionFinder]
) -> BatchInput:
    if batch_input.problem:
        return batch_input.without_companions()
    try:
        companions = {key: finder.find(batch_input) for key, finder in finders.items()}
    except InputError as error:
        return batch_input.model_copy(update={"problem": str(error)})
    return batch_input.model_copy(update={"companions": companions})


class _CompanionFinder:
    """Resolves the setting `key` to one file per input, given a file or a directory `path`."""

    def __init__(self, key: str, path: Path, inputs: Sequence[BatchInput]) -> None:
        if not path.exists():
            raise InputError(f"The `{key}` path {path} does not exist. Check its name.")
        self._key = key
        self._path = path
        # Some formats, such as OME-Zarr, store a single image as a directory.
        self._is_single_file = not path.is_dir() or detect_format(path) is not None
        self._stem_counts = Counter(PurePosixPath(item.stem).name for item in inputs)
        self._list_directory = cache(_group_files_by_stem)
        self._batch_outputs = _index_batch_outputs(path, key)

    def find(self, batch_input: BatchInput) -> Path:
        """Return the labels that another batch wrote for the input, or else a file named like it.

        Raises `InputError` if no file matches or the match is ambiguous.
        """
        if self._is_single_file:
            return self._path
        if batch_input.location in self._batch_outputs:
            return self._batch_outputs[batch_input.location]
        stems = self._list_candidate_stems(batch_input)
        for stem in stems:
            files = self._find_files_with_stem(stem, batch_input)
            if len(files) == 1:
                return files[0]
            if files:
                raise InputError(
                    f"{self._path} has {len(files)} files named {stem}, but `{self._key}` needs "
                    "exactly one. Move the others to another directory."
                )
        raise InputError(
            f"{self._path} has no `{self._key}` file for this image. Add a file named {stems[0]} "
            f"or {batch_input.stem}."
        )

    def _find_files_with_stem(self, stem: PurePosixPath, batch_input: BatchInput) -> list[Path]:
        """Return the files named `stem` except the input's own, preferring its label format."""
        files = self._list_directory(self._path / stem.parent).get(stem.name, [])
        files = [file for file in files if file not in batch_input.files]
        preferred_files = [
            file
            for file in files
            if split_format_suffix(file)[1] == get_label_suffix(batch_input.paths[0])
        ]
        return preferred_files or files

    def _list_candidate_stems(self, batch_input: BatchInput) -> list[PurePosixPath]:
        """Return the relative paths, without extension, to try in order of priority."""
        input_stem = PurePosixPath(batch_input.stem)
        file_stem, _ = split_format_suffix(batch_input.paths[0])
        stems = [input_stem, input_stem.with_name(file_stem)]
        if input_stem.parent.name:
            stems.append(PurePosixPath(f"{input_stem.parent.name}_{input_stem.name}"))
            if self._stem_counts[input_stem.name] == 1:
                stems.append(PurePosixPath(input_stem.name))
        suffixes = (f"_{self._key}", "", f"_{self._key}_labels", "_labels")
        return [stem.with_name(stem.name + suffix) for stem in stems for suffix in suffixes]


def _index_batch_outputs(directory: Path, key: str) -> dict[InputLocation, Path]:
    """Map each input of a results directory to its labels of the step `key`, or of the main step.

    The result is empty if `directory` holds no batch results.
    """
    outputs = {}
    for record in ResultsDirectory(directory).load_records().records:
        if record.result:
            step = key if key in record.steps else MAIN_OUTPUT
            outputs[record.input.location] = directory / record.get_label_file_name(step)
    return outputs


def _group_files_by_stem(directory: Path) -> dict[str, list[Path]]:
    files_by_stem = defaultdict(list)
    for path in sorted(directory.glob("*")):
        stem, suffix = split_format_suffix(path)
        if suffix:
            files_by_stem[stem].append(path)
    return files_by_stem
