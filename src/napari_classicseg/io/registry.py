"""The registry of file formats, and the reading of an image in any of them."""

import importlib
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ..core.arrays import is_lazy
from ..core.errors import InputError
from ..core.scan import Scan
from . import formats
from .atomic_write import restore_interrupted_write
from .embedded_metadata import apply_embedded_metadata
from .format_spec import FileFormat, ReadOptions, SeriesInfo

MAX_IN_MEMORY_BYTES = 1 << 28  #: An image with a larger decoded size is opened lazily.
PathLike = str | os.PathLike[str]


@cache
def get_formats_by_suffix() -> dict[str, FileFormat]:
    """Return the format of each suffix. Longer suffixes come first, so .ome.tif precedes .tif."""
    file_formats = [
        importlib.import_module(f"{formats.__name__}.{module.name}").FORMAT
        for module in pkgutil.iter_modules(formats.__path__)
        if not module.name.startswith("_")
    ]
    formats_by_suffix = {
        suffix: file_format for file_format in file_formats for suffix in file_format.suffixes
    }
    return dict(sorted(formats_by_suffix.items(), key=lambda item: -len(item[0])))


def list_image_suffixes() -> list[str]:
    """Return the sorted suffixes of all formats that have a pixel reader."""
    return sorted(
        suffix for suffix, file_format in get_formats_by_suffix().items() if file_format.read
    )


def split_format_suffix(path: Path) -> tuple[str, str]:
    """Return the stem and the lowercase suffix, or the whole name and "" for an unknown suffix."""
    lowercase_name = path.name.lower()
    for suffix in get_formats_by_suffix():
        if lowercase_name.endswith(suffix):
            return path.name[: -len(suffix)], suffix
    return path.name, ""


def detect_format(path: Path) -> FileFormat | None:
    """Detect the format from the suffix or, if that is unknown, from the content."""
    _, suffix = split_format_suffix(path)
    if suffix:
        return get_formats_by_suffix()[suffix]
    for file_format in dict.fromkeys(get_formats_by_suffix().values()):
        if file_format.matches_content and file_format.matches_content(path):
            return file_format
    return None


def get_label_suffix(image_path: Path) -> str:
    """Return the suffix for the labels of an image: the image's own, if that is writable."""
    file_format = detect_format(image_path)
    if file_format is None:
        return ".tif"
    _, suffix = split_format_suffix(image_path)
    return suffix if suffix in file_format.writable_suffixes else file_format.label_suffix


@contextmanager
def translate_read_errors(path: Path, file_format: FileFormat) -> Iterator[None]:
    """Convert any exception of a reader library to an `InputError` with a cause and a remedy."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = _describe_read_error(error, path, file_format)
        raise InputError(f"{path.name} cannot be read: {cause}") from error


def _describe_read_error(error: Exception, path: Path, file_format: FileFormat) -> str:
    """Return the cause and the remedy, as the continuation of "FILE cannot be read: "."""
    if isinstance(error, ModuleNotFoundError) and file_format.extra:
        return (
            f"{file_format.title} needs the package {error.name}. Install it with: pip install "
            f'"napari-classicseg[{file_format.extra}]"'
        )
    if isinstance(error, PermissionError):
        return "you have no permission to read it. Change its permissions, or read a copy."
    if isinstance(error, FileNotFoundError):
        return f"a file that belongs to it is missing ({error}). Put it in the same directory."
    if isinstance(error, MemoryError):
        return "it does not fit in memory. Convert it to OME-Zarr, which is read in chunks."
    if isinstance(error, EOFError) or (path.is_file() and not path.stat().st_size):
        return "it is truncated. Copy it again."
    detail = str(error).strip().rstrip(".") or type(error).__name__
    return (
        f"the reader for {file_format.title} reported: {detail}. If another program opens it, "
        "export it from there as TIFF or NIfTI."
    )


@dataclass(frozen=True)
class ImageFile:
    """A reference to one image on disk, whose pixels have not been read."""

    path: Path  #: The file or OME-Zarr directory that identifies the image.
    name: str
    files: tuple[Path, ...]  #: All files that store the image, or the directory of an OME-Zarr.
    series: int = 0  #: The zero-based index among the images in `path`.
    series_count: int = 1  #: The number of images in `path`.
    well: str = ""  #: The well in a multiwell plate, such as "B03".

    def read(
        self, level: int = 0, *, decode_colors: bool = True, max_in_memory_bytes: int | None = None
    ) -> Scan:
        """Read pyramid `level`, where 0 is the finest. See `ReadOptions` for the keywords."""
        file_format = _require_image_format(self.path)
        assert file_format.read
        if max_in_memory_bytes is None:
            max_in_memory_bytes = MAX_IN_MEMORY_BYTES
        # Level 0 is not loaded if a coarser level is requested.
        options = ReadOptions(
            self.series, self.files, 0 if level else max_in_memory_bytes, decode_colors
        )
        with translate_read_errors(self.path, file_format):
            scan = replace(file_format.read(self.path, options), name=self.name)
            if file_format.read_embedded_metadata:
                metadata_text = file_format.read_embedded_metadata(self.files[0])
                if metadata_text:
                    scan = apply_embedded_metadata(scan, metadata_text)
            if [name.strip().lower() for name in scan.channel_names] == ["red", "green", "blue"]:
                scan = replace(scan, rgb=True)
            scan = scan.select_level(level)
            if is_lazy(scan.data) and scan.data.nbytes <= max_in_memory_bytes:
                scan = replace(scan, data=scan.data.compute(scheduler="threads"))
        return scan


def _require_image_format(path: Path) -> FileFormat:
    """Return the format of `path`. Raise `InputError` unless it exists and has a pixel reader."""
    if not path.exists():
        restore_interrupted_write(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    file_format = detect_format(path)
    if file_format is None:
        raise InputError(
            f"{path.name} is not in a supported format. Convert it to one of "
            f"{', '.join(list_image_suffixes())}."
        )
    if file_format.read is None:
        raise InputError(f"{path.name} holds {file_format.title}, not pixels. Give an image.")
    return file_format


def list_images_in_file(path: Path) -> list[ImageFile]:
    """List the images that `path` contains, or the multi-file image that it belongs to."""
    file_format = _require_image_format(path)
    stem, _ = split_format_suffix(path)
    with translate_read_errors(path, file_format):
        if file_format.list_series:
            all_series = file_format.list_series(path, stem)
        else:
            all_series = [SeriesInfo(stem, (path,))]
    if not all_series:
        raise InputError(f"{path.name} holds no image.")
    primary_path = all_series[0].files[0] if path.is_file() else path
    return [
        ImageFile(primary_path, series.name, series.files, index, len(all_series), series.well)
        for index, series in enumerate(all_series)
    ]
