"""Migration of format 1 batch records, which release 0.1 wrote. No other module reads them.

Later formats only add fields with defaults, so `BatchRecord` reads them directly.
"""

import base64
import hashlib
import json
import math
import re
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Protocol, TypedDict

import numpy as np

from ..core.result import ResultKind
from ..io.registry import split_format_suffix
from ..measurement.columns import Quantity, Table, create_identity_quantity
from ..methods.catalog import find_method
from .fingerprint import READ_BLOCK_BYTES, compute_fingerprint, list_files
from .inputs import BatchInput, ReadOverrides
from .records import CORRUPTION_ERRORS, MAIN_OUTPUT, BatchRecord, LabelFileInfo, StoredResult
from .report.thumbnails import Thumbnails

FORMAT_1_RELEASE = "0.1.0"
#: Matches a header such as "area (µm²)". The groups are the name, the unit and the exponent.
_LENGTH_HEADER = re.compile(r"([a-z ]+) \((?!channel )(.+?)([²³]?)\)")
_POWERS_BY_EXPONENT = {"": 1, "²": 2, "³": 3}


class Format1Record(TypedDict):
    """The JSON content of a format 1 record."""

    name: str
    source: str  #: Absolute path of the image.
    series: int  #: Counted from 1.
    output: str  #: Name of the label file.
    recipe: str  #: Hash of the recipe.
    stamp: str  #: See `has_outdated_stamp`.
    written: int  #: CRC-32 of the label file as the batch wrote it.
    table: dict[str, list[Any]]  #: Column values by header.
    reading: str  #: Scan description, such as "tyx 3 x 16 x 40, uint8: ...".
    fitted: dict[str, str]
    picture: str  #: Base64-encoded JPEG.
    notices: list[str]


class RecordStore(Protocol):
    """The part of `ResultsDirectory` that a migration uses."""

    @property
    def path(self) -> Path: ...

    @property
    def state_directory(self) -> Path: ...

    def get_record_path(self, output: str) -> Path: ...

    def save_record(self, record: BatchRecord) -> None: ...

    def store_tables(self, tables: Mapping[str, Table], write: bool) -> str: ...

    def store_thumbnail(self, content: bytes, suffix: str, write: bool) -> str: ...


def migrate_records(store: RecordStore) -> None:
    """Replace each readable format 1 record by a current one. It can be repeated after a kill."""
    for path in _list_record_paths(store):
        record = _load_record(path, store, write=True)
        if record is None:
            continue
        if not store.get_record_path(record.output).exists():
            store.save_record(record)
        path.unlink()


def load_unmigrated_records(store: RecordStore) -> dict[str, BatchRecord | None]:
    """Convert the remaining format 1 records in memory, for readers that must not write.

    The keys are the outputs. The value of a damaged record is None.
    """
    return {path.stem: _load_record(path, store, write=False) for path in _list_record_paths(store)}


def _list_record_paths(store: RecordStore) -> list[Path]:
    return sorted(store.state_directory.glob("[!.]*_labels.*.json"))


def _load_record(path: Path, store: RecordStore, write: bool) -> BatchRecord | None:
    """Return the converted record in `path`, or None if it is damaged."""
    try:
        return _convert_record(json.loads(path.read_bytes()), store, write)
    except CORRUPTION_ERRORS:
        return None


def _convert_record(legacy: Format1Record, store: RecordStore, write: bool) -> BatchRecord:
    """Return `legacy` as a current record. Its table and thumbnail are stored only if `write`."""
    recipe_data = json.loads((store.path / "recipe.json").read_bytes())
    record = BatchRecord(
        input=_migrate_input(legacy),
        output=legacy["output"],
        legacy_stamp=f"{legacy['recipe']} {legacy['stamp']}",
    )
    if legacy["recipe"] != _hash_json(recipe_data):
        record.error = (
            "The labels were created by another recipe. Enable overwrite to replace them."
        )
        return record
    label_path = store.path / legacy["output"]
    if not label_path.exists():
        return record

    kind = find_method(recipe_data["steps"][-1]["method"]).kind
    if kind == "mask" and max(legacy["table"]["label"], default=0) > 1:
        kind = "classes"
    file_info = _migrate_label_file_info(legacy, label_path, kind)
    overlay_file = store.store_thumbnail(base64.b64decode(legacy["picture"]), ".jpg", write)
    record.steps = [MAIN_OUTPUT]
    record.result = StoredResult(
        labels={MAIN_OUTPUT: file_info},
        tables_hash=store.store_tables({MAIN_OUTPUT: _migrate_table(legacy, kind)}, write),
        thumbnails=Thumbnails(
            scan_description=legacy["reading"],
            fitted_values=legacy["fitted"],
            overlay_files={MAIN_OUTPUT: overlay_file},
        ),
        release=FORMAT_1_RELEASE,
        notices=legacy["notices"],
    )
    return record


def _migrate_input(legacy: Format1Record) -> BatchInput:
    path = Path(legacy["source"])
    file_stem, _ = split_format_suffix(path)
    return BatchInput(
        name=legacy["name"],
        stem=str(PurePosixPath(legacy["name"]).with_name(file_stem)),
        paths=(path,),
        parts=((path,),),
        series=legacy["series"] - 1,
    )


def _migrate_label_file_info(
    legacy: Format1Record, label_path: Path, kind: ResultKind
) -> LabelFileInfo:
    columns = legacy["table"]
    names = dict(zip(columns["label"], columns.get("name", ()), strict=False))
    fingerprint = compute_fingerprint([label_path])
    is_edited = _compute_crc32(label_path) != legacy["written"]
    if is_edited:  # The table predates the edit, so the fingerprint must not match any file.
        fingerprint = fingerprint.model_copy(update={"digest": "", "stat_hash": ""})
    return LabelFileInfo(fingerprint=fingerprint, edited=is_edited, kind=kind, names=names)


def has_outdated_stamp(record: BatchRecord, read_overrides: ReadOverrides) -> bool:
    """Return whether file sizes, modification times or overrides differ from a record's stamp.

    Returns False for a record without a stamp, whose signature detects changes instead.
    """
    if not record.legacy_stamp:
        return False
    recipe_hash, expected_stamp = record.legacy_stamp.split()
    spacing = list(read_overrides.spacing) if read_overrides.spacing else read_overrides.spacing
    # Release 0.1 hashed exactly this text, including the class name.
    overrides_text = (
        f"Reading(axes={read_overrides.axes!r}, spacing={spacing}, "
        f"unit={read_overrides.unit!r}, companions={{}})"
    )
    file_states = []
    for path in (record.input.paths[0], *record.input.companions.values()):
        stats = [file.stat() for file in list_files([path])]
        total_size = sum(stat.st_size for stat in stats)
        latest_mtime = max((stat.st_mtime_ns for stat in stats), default=0)
        file_states.append((path.name, [total_size, latest_mtime]))
    return expected_stamp != _hash_json([recipe_hash, overrides_text, file_states])


def _hash_json(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _compute_crc32(path: Path) -> int:
    checksum = 0
    for file in list_files([path]):
        with file.open("rb") as stream:
            while block := stream.read(READ_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _migrate_table(legacy: Format1Record, kind: ResultKind) -> Table:
    """Rebuild the quantities and the unit of a table from its headers, which are all it stored."""
    columns = {}
    unit = ""
    for header, values in legacy["table"].items():
        if header == "volume (mL)":  # It is derived from the volume when the table is written.
            continue
        quantity, length_unit = _parse_header(header)
        unit = length_unit or unit
        columns[quantity] = np.array(values)
    frame_count, pixel_count = _parse_scan_size(legacy["reading"])
    if frame_count > 1:
        row_count = len(legacy["table"]["label"])
        columns[create_identity_quantity("tracked")] = np.zeros(row_count, bool)
    return Table(columns, unit, kind, [pixel_count] * frame_count)


def _parse_header(header: str) -> tuple[Quantity, str]:
    """Return the quantity of a format 1 column, and its length unit or ""."""
    if header in ("frame", "label", "name"):
        return create_identity_quantity(header), ""
    if header == "time (s)":
        return create_identity_quantity("time", "s"), ""
    match = _LENGTH_HEADER.fullmatch(header)
    if match is None:
        return Quantity(header), ""
    name, unit, exponent = match.groups()
    is_size = name in ("area", "volume")
    power = _POWERS_BY_EXPONENT[exponent]
    return Quantity(name, power, purpose="size" if is_size else "detail"), unit


def _parse_scan_size(description: str) -> tuple[int, int]:
    """Return the frame count and the pixels per frame of "tyx 3 x 16 x 40, uint8: ..."."""
    axes, _, shape_text = description.partition(",")[0].partition(" ")
    axis_lengths = list(zip(axes, map(int, shape_text.split(" x ")), strict=True))
    frame_count = math.prod(length for code, length in axis_lengths if code == "t")
    pixel_count = math.prod(length for code, length in axis_lengths if code in "zyx")
    return frame_count, pixel_count
