"""Discovery of the images in files and directories. A multi-file image is listed once."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError
from ..core.scan import Scan
from . import registry
from .registry import ImageFile, PathLike, detect_format, list_images_in_file, split_format_suffix

#: Suffixes of files that are never images. A batch reports every other file that it skips.
DOCUMENT_SUFFIXES = (
    *(".txt", ".md", ".rst", ".log", ".pdf", ".html", ".svg", ".doc", ".docx", ".ppt", ".pptx"),
    *(".csv", ".tsv", ".xls", ".xlsx", ".ods", ".json", ".xml", ".yaml", ".yml", ".toml", ".ini"),
    *(".db", ".lock", ".bval", ".bvec", ".mat", ".safetensors", ".py", ".ipynb", ".ijm", ".sh"),
)


class DiscoveryResult(NamedTuple):
    """The result of `find_images`."""

    images: list[ImageFile]  #: Includes invalid files, which raise an error when they are read.
    #: Files in unsupported formats, and directories that cannot be listed. Documents and outline
    #: files are omitted.
    unreadable_paths: list[Path]


def find_images(
    path: Path, *, recursive: bool = True, excluded_paths: Collection[Path] = ()
) -> DiscoveryResult:
    """Find the images in the file or directory `path`, in sorted order.

    Hidden entries and `excluded_paths`, which must be resolved paths, are skipped.
    """
    images: list[ImageFile] = []
    unreadable_paths: list[Path] = []
    claimed_files: set[Path] = set()  # The files that belong to an image in `images`.
    for file in _iterate_files(path, recursive, excluded_paths, set()):
        if file in claimed_files:
            continue
        if _is_ordinary_directory(file):  # It is yielded only if it cannot be listed.
            unreadable_paths.append(file)
            continue
        file_format = detect_format(file)
        if file_format is not None and file_format.read:
            file_images = _list_images_or_placeholder(file)
            images.extend(image for image in file_images if image.path not in claimed_files)
            for image in file_images:
                claimed_files.update(image.files)
        elif file_format is None and _is_possible_image(file):
            unreadable_paths.append(file)
        elif file == path:  # The user named this file, so reading it must report the cause.
            images.append(ImageFile(file, file.stem, (file,)))
    return DiscoveryResult(images, [file for file in unreadable_paths if file not in claimed_files])


def _is_possible_image(file: Path) -> bool:
    """Return whether a file of no known format may be an image in an unsupported format.

    A file with no suffix or a numeric suffix is an image only if it was detected as DICOM.
    """
    suffix = file.suffix.lower()
    return suffix not in ("", *DOCUMENT_SUFFIXES) and not suffix[1:].isdigit()


def _list_images_or_placeholder(file: Path) -> list[ImageFile]:
    """List the images in `file`. An invalid file gives one image, which raises when it is read."""
    try:
        return list_images_in_file(file)
    except InputError:
        stem, _ = split_format_suffix(file)
        return [ImageFile(file, stem, (file,))]


def _is_ordinary_directory(path: Path) -> bool:
    """Return whether `path` is a directory that is not itself an image, as an OME-Zarr is."""
    if not path.is_dir() or path.suffix.lower() == ".n5":
        return False
    file_format = detect_format(path)
    if file_format is None or file_format.matches_content is None:
        return True
    return not file_format.matches_content(path)


def _iterate_files(
    path: Path, recursive: bool, excluded_paths: Collection[Path], visited_directories: set[Path]
) -> Iterator[Path]:
    """Yield the files and image directories under `path`, and subdirectories that deny access."""
    if not _is_ordinary_directory(path):
        yield path
        return
    visited_directories.add(path.resolve())  # Symbolic links can form a cycle.
    try:
        entries = sorted(path.iterdir())
    except PermissionError:
        is_root = len(visited_directories) == 1
        if is_root:
            raise InputError(
                f"{path} cannot be listed: permission denied. Change its permissions, or give "
                "another directory."
            ) from None
        yield path
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        resolved_entry = entry.resolve()
        if resolved_entry in excluded_paths or resolved_entry in visited_directories:
            continue
        if recursive or not _is_ordinary_directory(entry):
            yield from _iterate_files(entry, recursive, excluded_paths, visited_directories)


def list_images(path: PathLike) -> list[ImageFile]:
    """List the images of a file or directory, and raise `InputError` if there are none.

    Subdirectories are searched only if the directory itself contains no image.
    """
    path = Path(path)
    if not _is_ordinary_directory(path):
        return list_images_in_file(path)
    images = find_images(path, recursive=False).images or find_images(path).images
    if not images:
        raise InputError(
            f"There is no image in {path}. Give an image file, or the directory of a series."
        )
    return images


def read(path: PathLike, series: int | None = None, level: int = 0) -> Scan:
    """Read an image file, or a directory such as a DICOM series, with its axes, spacing and unit.

    The result has `data`, `axes` (such as "tzcyx"), `spacing`, `unit` and `affine`, and is what
    `Recipe.run` takes. Data of over 256 MB is a dask array. `series` selects one of several images
    and `level` a pyramid level; both are zero-based. By default the first image of a file is read.
    A directory that holds several separate images needs `series`.
    """
    images = list_images(path)
    if series is None:
        if _is_ordinary_directory(Path(path)) and len({image.files for image in images}) > 1:
            raise InputError(
                f"{path} holds {len(images)} separate images ({images[0].name}, "
                f"{images[1].name}{', ...' if len(images) > 2 else ''}), but `read` returns one. "
                "Give the path of one file, or choose an image with `series`."
            )
        series = 0
    if not 0 <= series < len(images):
        raise InputError(
            f"`series` is {series}, but must be from 0 to {len(images) - 1} for {path}."
        )
    return images[series].read(level)


def read_all_images(path: PathLike) -> list[Scan]:
    """Read every image of a file or directory. They share the memory limit of a single image."""
    images = list_images(path)
    max_bytes_per_image = registry.MAX_IN_MEMORY_BYTES // len(images)
    return [image.read(max_in_memory_bytes=max_bytes_per_image) for image in images]
