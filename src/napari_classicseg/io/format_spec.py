"""The interface of a file format. Each public module in `formats` declares one `FileFormat`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.arrays import Array
from ..core.scan import Scan

_MAX_NAME_LENGTH = 60


class ReadOptions(NamedTuple):
    """The arguments of a format's reader."""

    series_index: int  #: The zero-based index of the image within the file.
    files: tuple[Path, ...]  #: The `files` of that image's `SeriesInfo`.
    max_in_memory_bytes: int  #: A larger image is opened lazily, if the format allows it.
    #: If false, a palette image is read as indices, and alpha is returned as a `Transparency`.
    decode_colors: bool = True


class SeriesInfo(NamedTuple):
    """The name and the files of one image. A file can contain several images."""

    name: str  #: Used for layers and output files.
    files: tuple[Path, ...]  #: All files that store the image. The first one identifies it.
    well: str = ""  #: The well in a multiwell plate, such as "B03".


@dataclass(frozen=True)
class Transparency:
    """The `Scan.header` of an image with an alpha channel, if `decode_colors` was false."""

    alpha: Array


@dataclass(frozen=True)
class FileFormat:
    """The file suffixes of a format, and its functions. None marks an unsupported operation."""

    title: str  #: The format's name in error messages.
    suffixes: tuple[str, ...]  #: In lower case.
    read: Callable[[Path, ReadOptions], Scan] | None = None
    #: Lists the images of a file, given its path and its stem. None means one image per file.
    list_series: Callable[[Path, str], list[SeriesInfo]] | None = None
    #: Detects the format from the content of a file or directory whose suffix is unknown.
    matches_content: Callable[[Path], bool] | None = None
    #: Reads vector shapes as labels on the grid of a scan. If the last argument is true, shapes
    #: with the same name get the same label.
    rasterize: Callable[[Path, Scan, bool], Scan] | None = None
    write: Callable[[Path, Scan], None] | None = None
    #: Returns the JSON that `write` embedded in a file, or None if the file has none.
    read_embedded_metadata: Callable[[Path], str | None] | None = None
    writable_suffixes: tuple[str, ...] = ()  #: The suffixes that `write` supports.
    label_suffix: str = ".ome.tif"  #: For the labels of an image whose own suffix is not writable.
    extra: str = ""  #: The pip extra that installs the format's library.


def name_series_by_index(stem: str, files: tuple[Path, ...], count: int) -> list[SeriesInfo]:
    """Return `count` series that are named `stem`, `stem_s2`, `stem_s3` and so on."""
    return [SeriesInfo(f"{stem}_s{index + 1}" if index else stem, files) for index in range(count)]


def name_series_by_title(stem: str, files: tuple[Path, ...], titles: list[str]) -> list[SeriesInfo]:
    """Return one series for each title, named `stem_TITLE`. A single series is named `stem`.

    The series number is appended to a title that is empty or, ignoring case, not unique.
    """
    if len(titles) == 1:
        return [SeriesInfo(stem, files)]
    safe_titles = [sanitize_filename(title) for title in titles]
    title_counts = Counter(title.lower() for title in safe_titles)
    series = []
    for number, title in enumerate(safe_titles, 1):
        is_unique = bool(title) and title_counts[title.lower()] == 1
        unique_title = title if is_unique else f"{title}_s{number}".lstrip("_")
        series.append(SeriesInfo(f"{stem}_{unique_title}", files))
    return series


def sanitize_filename(text: str) -> str:
    """Return `text` with only alphanumerics, "-" and "+", and with "_" between its words."""
    spaced_text = "".join(
        character if character.isalnum() or character in "-+" else " " for character in text
    )
    return "_".join(spaced_text.split())[:_MAX_NAME_LENGTH]
