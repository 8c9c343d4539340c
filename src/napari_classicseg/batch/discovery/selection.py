"""Selection of the input images of a batch from files and directories."""

import fnmatch
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from ...io.discovery import find_images
from ...io.registry import ImageFile, split_format_suffix
from ..inputs import BatchInput, InputLocation
from ..name_patterns import ChannelTokens, NamePattern
from ..report.thumbnails import REPORT_FILES_DIRECTORY
from ..results_directory import ResultsDirectory

#: Subdirectories of a BIDS data set that hold no raw subject data.
BIDS_NON_RAW_DIRECTORIES = ("derivatives", "sourcedata", "stimuli", "code")
UNLISTABLE_DIRECTORY_MESSAGE = (
    "The directory cannot be listed. If it has images, change its permissions."
)
UNSUPPORTED_FORMAT_MESSAGE = "The file format is not supported. Export it as OME-TIFF or NIfTI."


@dataclass(frozen=True)
class InputSelection:
    """Rules that filter the discovered files, join them as channels and parse their names."""

    include: Sequence[str] = ()  #: Globs. If any is given, a file's name or path must match one.
    skip: Sequence[str] = ()  #: Globs that a file's name or path must not match.
    channels: Sequence[str] = ()  #: See `ChannelTokens`.
    pattern: str = ""  #: See `NamePattern`.

    def find_inputs(
        self, paths: Sequence[Path], excluded_paths: Collection[Path] = ()
    ) -> list[BatchInput]:
        """Return the inputs under `paths`, including skipped ones, sorted naturally by name.

        Raises `InputError` if there is no input that is not skipped.
        """
        inputs = list(filter(self._is_selected, _collect_inputs(paths, excluded_paths)))
        if self.channels:
            inputs = _join_channel_files(inputs, ChannelTokens(self.channels))
        if all(batch_input.skipped for batch_input in inputs):
            raise InputError(self._describe_empty_selection(paths, inputs))
        if self.pattern:
            inputs = _add_pattern_columns(inputs, self.pattern)
        return sorted(inputs, key=lambda batch_input: get_natural_sort_key(batch_input.name))

    def _is_selected(self, batch_input: BatchInput) -> bool:
        if _matches_any_glob(batch_input, self.skip):
            return False
        # The files of an unlistable directory might have matched.
        is_unlistable = batch_input.problem == UNLISTABLE_DIRECTORY_MESSAGE
        return not self.include or is_unlistable or _matches_any_glob(batch_input, self.include)

    def _describe_empty_selection(
        self, paths: Sequence[Path], skipped_inputs: Sequence[BatchInput]
    ) -> str:
        condition = f" that matches {' or '.join(self.include)}" if self.include else ""
        detail = "Choose another input path."
        if skipped_inputs:
            detail = f"{skipped_inputs[0].name} is skipped. {skipped_inputs[0].problem}"
        return f"There is no image{condition} in {', '.join(map(str, paths))}. {detail}"


def _matches_any_glob(batch_input: BatchInput, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches the input's name, base name or file name, ignoring case."""
    name = batch_input.name.casefold()
    candidates = (name, name.rpartition("/")[2], batch_input.paths[0].name.casefold())
    globs = (pattern.replace(os.sep, "/").casefold() for pattern in patterns)
    return any(fnmatch.fnmatchcase(text, glob) for glob in globs for text in candidates)


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a case-insensitive sort key that orders "a2" before "a10"."""
    parts = re.split(r"([0-9]+)", name.casefold())
    typed_parts = [int(part) if index % 2 else part for index, part in enumerate(parts)]
    # -1 sorts before any further number, and `name` breaks ties such as "a01" and "A1".
    return [*typed_parts, -1, name]


def to_absolute_path(path: Path) -> Path:
    """Resolve `path`, except for a final symlink to a file, whose name may be more informative."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _collect_inputs(paths: Sequence[Path], excluded_paths: Collection[Path]) -> list[BatchInput]:
    """Return an input for each image under `paths`, and a skipped one for each unreadable path.

    Outputs of earlier batches are ignored unless they are listed in `paths` themselves.
    """
    image_files: dict[tuple[Path, int], ImageFile] = {}
    unreadable_paths: list[Path] = []
    search_roots: list[Path] = []
    is_batch_output = _create_output_predicate()
    for path in map(to_absolute_path, paths):
        listing = find_images(path, excluded_paths={*excluded_paths, *_list_bids_exclusions(path)})
        images = [
            image
            for image in listing.images
            if image.path == path or not is_batch_output(image.path)
        ]
        image_files |= {(image.path, image.series): image for image in images}
        unreadable_paths += [file for file in listing.unreadable_paths if not is_batch_output(file)]
        # A directory can be an input itself, such as an OME-Zarr image.
        is_input = path in listing.unreadable_paths or any(image.path == path for image in images)
        search_roots.append(path if path.is_dir() and not is_input else path.parent)
    inputs = [_create_input(image_file, search_roots) for image_file in image_files.values()]
    inputs += [
        _create_skipped_input(path, search_roots) for path in dict.fromkeys(unreadable_paths)
    ]
    return inputs


def _list_bids_exclusions(path: Path) -> list[Path]:
    """Return the subdirectories to skip if `path` is the root of a BIDS data set."""
    if not (path / "dataset_description.json").is_file():
        return []
    return [(path / name).resolve() for name in BIDS_NON_RAW_DIRECTORIES]


def _create_skipped_input(path: Path, search_roots: Sequence[Path]) -> BatchInput:
    is_unlistable = path.is_dir() and not _is_listable(path)
    problem = UNLISTABLE_DIRECTORY_MESSAGE if is_unlistable else UNSUPPORTED_FORMAT_MESSAGE
    batch_input = _create_input(ImageFile(path, path.name, (path,)), search_roots)
    return batch_input.model_copy(update={"skipped": True, "problem": problem})


def _is_listable(directory: Path) -> bool:
    try:
        list(directory.iterdir())
    except PermissionError:
        return False
    return True


def _create_input(image_file: ImageFile, search_roots: Sequence[Path]) -> BatchInput:
    """Create an input named by its path from the common ancestor of the roots on its drive."""
    drive = image_file.path.anchor
    root = os.path.commonpath([path for path in search_roots if path.anchor == drive])
    relative_path = PurePosixPath(*Path(os.path.relpath(image_file.path, root)).parts)
    file_stem, _ = split_format_suffix(image_file.path)
    image_name = image_file.name
    if image_name != file_stem:  # It comes from metadata, so it may be invalid as a file name.
        image_name = re.sub(r'[\\/:*?"<>|]', "_", image_name)

    # A series of slice files is named after its directory, and is listed instead of it.
    is_directory = (
        len(image_file.files) > 1
        and image_file.name.startswith(image_file.path.parent.name)
        and not image_file.name.startswith(file_stem)
    )
    if is_directory:
        stem = str(relative_path.parent.parent / image_name)
        name = stem
    else:
        stem = str(relative_path.parent / image_name)
        name = f"{relative_path}{_format_series_suffix(image_file, file_stem)}"
    return BatchInput(
        name=name,
        stem=stem,
        is_directory=is_directory,
        paths=(image_file.path,),
        parts=(image_file.files,),
        series=image_file.series,
        columns={"well": image_file.well} if image_file.well else {},
    )


def _format_series_suffix(image_file: ImageFile, file_stem: str) -> str:
    """Return ", TITLE" or ", series N" for a file with several series, and "" otherwise."""
    if image_file.series_count <= 1:
        return ""
    title = image_file.name.removeprefix(file_stem).removeprefix("_")
    series_number = image_file.series + 1
    return f", series {series_number}" if title in ("", f"s{series_number}") else f", {title}"


def _create_output_predicate() -> Callable[[Path], bool]:
    """Return a function that tests whether any batch wrote a path. It caches directory reads."""

    @cache
    def list_outputs(directory: Path) -> set[Path] | None:
        """Return the recorded output files, or None if `directory` holds no batch results."""
        results_directory = ResultsDirectory(directory)
        if not results_directory.state_directory.is_dir():
            return None
        records = results_directory.load_records().records
        return {directory / name for record in records for name in record.get_output_files()}

    def is_batch_output(path: Path) -> bool:
        stem, _ = split_format_suffix(path)
        has_output_name = stem.endswith("_labels") or path.parent.name == REPORT_FILES_DIRECTORY
        for directory in path.parents:
            outputs = list_outputs(directory)
            if outputs is not None and (has_output_name or path in outputs):
                return True
        return False

    return is_batch_output


def _join_channel_files(inputs: Sequence[BatchInput], channels: ChannelTokens) -> list[BatchInput]:
    """Merge the single-channel files of each image into one input, and skip all other files."""
    candidates = [batch_input for batch_input in inputs if not batch_input.skipped]
    grouping_paths = [_format_grouping_path(batch_input) for batch_input in candidates]
    joined_inputs = []
    joined_locations: set[InputLocation] = set()
    for group_path, indices in channels.group_paths(grouping_paths):
        members = [candidates[index] for index in indices if index is not None]
        missing_tokens = [
            token for token, index in zip(channels.tokens, indices, strict=True) if index is None
        ]
        joined_inputs.append(_merge_inputs(members, group_path, channels.names, missing_tokens))
        joined_locations |= {member.location for member in members}

    problem = f"The file name contains none of the channel tokens {', '.join(channels.tokens)}."
    other_inputs = [
        item if item.skipped else item.model_copy(update={"skipped": True, "problem": problem})
        for item in inputs
        if item.location not in joined_locations
    ]
    return joined_inputs + other_inputs


def _format_grouping_path(batch_input: BatchInput) -> str:
    """Return "STEM/EXTENSION", so that files of different formats are never joined."""
    suffix = "" if batch_input.is_directory else split_format_suffix(batch_input.paths[0])[1]
    return f"{batch_input.stem}/{suffix}"


def _merge_inputs(
    members: Sequence[BatchInput],
    group_path: str,
    channel_names: Sequence[str],
    missing_tokens: Sequence[str],
) -> BatchInput:
    """Return one input with `members` as its channels. `group_path` is "STEM/EXTENSION"."""
    stem, _, suffix = group_path.rpartition("/")
    problem = ""
    if missing_tokens:
        problem = (
            f"The image has no file for the channel {', '.join(missing_tokens)}. Add it, or move "
            "the other files to another directory."
        )
    return members[0].model_copy(
        update={
            "name": stem + suffix,
            "stem": stem,
            "paths": tuple(member.paths[0] for member in members),
            "parts": tuple(member.parts[0] for member in members),
            "channels": tuple(channel_names),
            "problem": problem,
        }
    )


def _add_pattern_columns(inputs: Sequence[BatchInput], pattern_text: str) -> list[BatchInput]:
    """Add the columns that a name pattern extracts. Raises `InputError` if it matches no input."""
    pattern = NamePattern(pattern_text)
    extracted_columns = []
    for batch_input in inputs:
        directory = batch_input.directory.as_posix()
        file_stem, _ = split_format_suffix(batch_input.paths[0])
        names = (PurePosixPath(batch_input.stem).name, file_stem)
        extracted_columns.append(pattern.extract_columns(f"{directory}/{name}" for name in names))
    if not any(any(columns.values()) for columns in extracted_columns):
        example = next(batch_input.stem for batch_input in inputs if not batch_input.skipped)
        raise InputError(
            f'The name pattern "{pattern_text}" matches no file, such as {example}. It must match '
            "the whole name without the file extension. Use * for the parts to ignore."
        )
    return [
        batch_input.model_copy(update={"columns": batch_input.columns | columns})
        for batch_input, columns in zip(inputs, extracted_columns, strict=True)
    ]
