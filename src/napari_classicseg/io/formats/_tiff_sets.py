"""OME-TIFF sets: one image in several files, with its OME-XML in one of them or in a companion."""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

if TYPE_CHECKING:
    from tifffile import TiffFile

COMPANION_SUFFIX = ".companion.ome"
_UUID_ELEMENT_PATTERN = r"<(\w+:)?UUID\b[^>]*>[^<]*</(\w+:)?UUID>"


def is_companion_file(path: Path) -> bool:
    return path.name.lower().endswith(COMPANION_SUFFIX)


def _read_ome_xml(path: Path) -> str:
    """Return the OME-XML of a TIFF or a companion file, or "" if there is none."""
    import tifffile

    if is_companion_file(path):
        return path.read_text(encoding="utf-8-sig")
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        return file.ome_metadata or ""


def _parse_ome_xml(path: Path) -> ElementTree.Element:
    return ElementTree.fromstring(_read_ome_xml(path) or "<OME/>")


def list_set_files(path: Path) -> tuple[Path, ...]:
    """Return all files of the set that `path` belongs to. The first one holds the OME-XML."""
    metadata_path = path
    root = _parse_ome_xml(path)
    metadata_link = root.find("{*}BinaryOnly")
    if metadata_link is not None:
        metadata_path = path.with_name(Path(metadata_link.get("MetadataFile", path.name)).name)
        if metadata_path == path or not metadata_path.exists():
            return (path,)
        root = _parse_ome_xml(metadata_path)
    uuids_by_name = {
        element.get("FileName", ""): element.text
        for element in root.iterfind(".//{*}TiffData/{*}UUID")
    }
    if len(uuids_by_name) <= 1 and not is_companion_file(metadata_path):
        return (metadata_path,)
    # The metadata file may have been renamed, so its own entry is identified by the UUID.
    files = [
        metadata_path if uuid == root.get("UUID") else metadata_path.parent / name
        for name, uuid in uuids_by_name.items()
    ]
    if metadata_path not in files or not files[0].exists():
        files.insert(0, metadata_path)
    return tuple(dict.fromkeys(files))


def open_tiff_set(files: tuple[Path, ...]) -> TiffFile:
    """Open the result of `list_set_files` as one `TiffFile`, which the caller must close."""
    import tifffile

    ome_xml = _read_ome_xml(files[0])
    if len(files) == 1:  # Its references to its own name are stale if it was renamed.
        ome_xml = re.sub(_UUID_ELEMENT_PATTERN, "", ome_xml)
    first_tiff = files[1] if is_companion_file(files[0]) else files[0]
    return tifffile.TiffFile(first_tiff, is_mmstack=False, omexml=ome_xml or None)
