"""Storage layer of a batch: the layout of a results directory, and safe replacement of its files.

Besides the label files and exports, a results directory contains:

    recipe.json, report.html, *.csv   for the user
    report_files/                     thumbnails named by content hash, and further report pages
    .classicseg/recipe.json           the recipe that created the labels
    .classicseg/records/              one `BatchRecord` per input
    .classicseg/tables/               the tables of each image, named by content hash
    .classicseg/tables.json           hashes of the CSV files, to detect edits
    .classicseg/replaced/             backups, by date and time
"""

import errno
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import filelock
from pydantic import BaseModel

from ..core.errors import InputError
from ..io.atomic_write import (
    TEMPORARY_PREFIX,
    clean_up_interrupted_writes,
    explain_write_errors,
    replace_together,
    write_bytes,
)
from ..measurement.columns import Table
from ..pipeline.recipe.json_file import find_step_renames, read_json
from ..pipeline.recipe.recipe import Recipe
from .fingerprint import SHORT_HASH_LENGTH, compute_short_hash, is_unchanged
from .migration import load_unmigrated_records, migrate_records
from .records import CORRUPTION_ERRORS, RECORD_FORMAT, BatchRecord
from .report.thumbnails import REPORT_FILES_DIRECTORY
from .step_renames import rename_record_steps, rename_table_steps

STATE_DIRECTORY_NAME = ".classicseg"
RECIPE_FILE_NAME = "recipe.json"
REPORT_FILE_NAME = "report.html"
_MAX_FILE_NAME_BYTES = 255
#: Holds the records whose file name would be too long, named by a hash instead.
_HASHED_RECORDS_DIRECTORY = "hashed_records"
_CONTENT_ADDRESSED_GLOB = "[0-9a-f]" * SHORT_HASH_LENGTH + "*"


class LoadedRecords(NamedTuple):
    records: list[BatchRecord]
    damaged_outputs: set[str]  #: The outputs whose records cannot be read.


class _TableManifest(BaseModel):
    """The content of `tables.json`. The field names are stored keys."""

    format: int = RECORD_FORMAT
    #: By CSV file name, the hash of each content that the batch may have left in it.
    tables: dict[str, list[str]] = {}


@dataclass(frozen=True)
class ResultsDirectory:
    """Reads and writes the files of one results directory. Writers must hold `lock()`."""

    path: Path

    @property
    def state_directory(self) -> Path:
        return self.path / STATE_DIRECTORY_NAME

    @property
    def backup_directory(self) -> Path:
        return self.state_directory / "replaced"

    @property
    def _records_directory(self) -> Path:
        return self.state_directory / "records"

    @property
    def _hashed_records_directory(self) -> Path:
        return self.state_directory / _HASHED_RECORDS_DIRECTORY

    @property
    def _tables_directory(self) -> Path:
        return self.state_directory / "tables"

    @property
    def _manifest_path(self) -> Path:
        return self.state_directory / "tables.json"

    @property
    def _recipe_paths(self) -> tuple[Path, Path]:
        """The authoritative recipe file, and the visible copy that users may edit."""
        return self.state_directory / RECIPE_FILE_NAME, self.path / RECIPE_FILE_NAME

    # Locking and recovery

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other runs, roll back interrupted writes, and migrate records and step names.

        Raises `InputError` immediately if another run holds the lock.
        """
        with explain_write_errors(self.path):
            self.state_directory.mkdir(parents=True, exist_ok=True)
            lock = self._acquire_lock()
        try:
            self._undo_interrupted_writes()
            migrate_records(self)
            self._rename_colliding_steps()
            yield
        finally:
            lock.release()

    def _acquire_lock(self) -> filelock.BaseFileLock:
        """Prefer the operating system's lock, which is released when its process dies."""
        lock: filelock.BaseFileLock = filelock.FileLock(
            self.state_directory / "lock", thread_local=False
        )
        remedy = "Wait for it to finish, or choose another output directory."
        try:
            try:
                lock.acquire(timeout=0)
            except OSError as error:
                # filelock handles only ENOSYS. NFS and SMB mounts without locks report these.
                if error.errno not in (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP):
                    raise
                lock = filelock.SoftFileLock(self.state_directory / "soft_lock", thread_local=False)
                remedy += f" If that run has ended, delete {lock.lock_file}."
                lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"Another run is writing into {self.path}. {remedy}") from None
        return lock

    def _undo_interrupted_writes(self) -> None:
        # The tree of records mirrors the subdirectories that contain label files.
        output_subdirectories = [
            path.relative_to(self._records_directory)
            for path in self._records_directory.rglob("*/")
        ]
        for subdirectory in (Path(), Path(STATE_DIRECTORY_NAME), *output_subdirectories):
            clean_up_interrupted_writes(self.path / subdirectory)

    def find_step_renames(self) -> dict[str, str]:
        """Return the replacement for each colliding step name in the stored recipe."""
        for path in self._recipe_paths:
            with suppress(InputError):
                content = read_json(path)
                return find_step_renames(content) if isinstance(content, dict) else {}
        return {}

    def _rename_colliding_steps(self) -> None:
        """Apply the renames that loading the recipe makes. It can be repeated after a kill."""
        renames = self.find_step_renames()
        if not renames:
            return
        for record in self.load_records().records:
            if not renames.keys().isdisjoint(record.steps):
                self._apply_step_renames(record, renames)

    def _apply_step_renames(self, record: BatchRecord, renames: Mapping[str, str]) -> None:
        """Rename steps in the output files, then in the tables, and last in the record."""
        renamed = rename_record_steps(record, renames)
        name_pairs = zip(record.get_output_files(), renamed.get_output_files(), strict=True)
        for old_name, new_name in name_pairs:
            if old_name != new_name and (self.path / old_name).exists():
                self.move_to_backup(new_name)
                _move_file(self.path / old_name, self.path / new_name)
        if renamed.result and self.has_tables(renamed.result.tables_hash):
            tables = rename_table_steps(self.load_tables(renamed.result.tables_hash), renames)
            renamed.result.tables_hash = self.store_tables(tables)
        self.save_record(renamed)

    # The recipe

    def load_recipe(self) -> Recipe | None:
        """Return the recipe that created the labels, or None if no copy is readable."""
        for path in self._recipe_paths:
            with suppress(InputError):
                return Recipe.load(path)
        return None

    def save_recipe(self, recipe: Recipe) -> None:
        for path in self._recipe_paths:
            recipe.save(path)

    # Records

    def load_records(self) -> LoadedRecords:
        """Load all records in the current format, without modifying any file.

        Raises `InputError` if a record has a newer format than this release supports.
        """
        records = {}
        damaged_outputs = set()
        for output in self._list_outputs():
            try:
                records[output] = self.load_record(output)
            except InputError:
                raise
            except CORRUPTION_ERRORS:
                damaged_outputs.add(output)
        for output, record in load_unmigrated_records(self).items():
            if record is None:
                damaged_outputs.add(output)
            else:
                records.setdefault(output, record)
        return LoadedRecords(list(records.values()), damaged_outputs - records.keys())

    def _list_outputs(self) -> list[str]:
        """Return the `output` of every record file."""
        directory = self._records_directory
        outputs = [
            path.relative_to(directory).as_posix().removesuffix(".json")
            for path in sorted(directory.rglob("[!.]*.json"))
        ]
        for path in sorted(self._hashed_records_directory.glob("[!.]*.json")):
            with suppress(*CORRUPTION_ERRORS):
                outputs.append(json.loads(path.read_bytes())["output"])
        return outputs

    def load_record(self, output: str) -> BatchRecord:
        """Load the record of the main label file `output`, rejecting newer formats."""
        data = json.loads(self.get_record_path(output).read_bytes())
        if data["format"] > RECORD_FORMAT:
            raise InputError(
                f"{self.path} has records of format {data['format']}, but this release reads up "
                f"to format {RECORD_FORMAT}. Upgrade napari-classicseg."
            )
        return BatchRecord.model_validate(data | {"output": output})

    def save_record(self, record: BatchRecord) -> None:
        """Write `record` atomically. `output` is stored only if the file name does not give it."""
        path = self.get_record_path(record.output)
        is_hashed = path.parent == self._hashed_records_directory
        data = record.model_dump(by_alias=True, exclude=None if is_hashed else {"output"})
        # Unlike pydantic, the json module can encode file names that are not valid Unicode.
        write_bytes(path, json.dumps(data, default=str).encode())

    def get_record_path(self, output: str) -> Path:
        """Return the record file of `output`, which is named by a hash if the name is too long.

        An image whose label file name is too long still needs a record to report that failure.
        """
        path = self._records_directory / f"{output}.json"
        if len(os.fsencode(path.name)) <= _MAX_FILE_NAME_BYTES:
            return path
        return self._hashed_records_directory / f"{compute_short_hash(os.fsencode(output))}.json"

    def is_measured(self, record: BatchRecord) -> bool:
        """Return whether the record's tables are intact and match the current label files."""
        if record.result is None or not self.has_tables(record.result.tables_hash):
            return False
        return all(
            is_unchanged(self.path / record.get_label_file_name(step), info.fingerprint)
            for step, info in record.result.labels.items()
        )

    def rename_outputs(self, old: BatchRecord, new: BatchRecord) -> None:
        """Move an image's files, and its record last, so an interrupted move can be repeated."""
        for name in old.get_output_files():
            if (self.path / name).exists():
                _move_file(self.path / name, self.path / (new.stem + name.removeprefix(old.stem)))
        _move_file(self.get_record_path(old.output), self.get_record_path(new.output))

    def move_to_backup(self, name: str) -> Path | None:
        """Move the relative path `name` to the backups. Return its new path, or None if absent."""
        if not (self.path / name).exists():
            return None
        target = self.backup_directory / datetime.now().strftime("%Y-%m-%d %H.%M.%S") / name
        if target.exists():
            target = target.with_name(f"{datetime.now():%f} {target.name}")
        _move_file(self.path / name, target)
        return target

    # Content-addressed storage for the thumbnails and tables of single images

    def store_thumbnail(self, content: bytes, suffix: str, write: bool = True) -> str:
        """Return the file name for `content`, and write that file unless `write` is false."""
        name = compute_short_hash(content) + suffix
        if write:
            write_bytes(self.path / REPORT_FILES_DIRECTORY / name, content)
        return name

    def store_tables(self, tables: Mapping[str, Table], write: bool = True) -> str:
        """Return the hash of one image's tables, and write them unless `write` is false."""
        data = {step: table.to_json_data() for step, table in tables.items()}
        content = json.dumps(data).encode()
        tables_hash = compute_short_hash(content)
        if write:
            write_bytes(self._tables_directory / tables_hash, content)
        return tables_hash

    def has_tables(self, tables_hash: str) -> bool:
        """Return whether the tables with this hash are stored and intact."""
        path = self._tables_directory / tables_hash
        return path.is_file() and compute_short_hash(path.read_bytes()) == tables_hash

    def load_tables(self, tables_hash: str) -> dict[str, Table]:
        data = json.loads((self._tables_directory / tables_hash).read_bytes())
        return {step: Table.from_json_data(table_data) for step, table_data in data.items()}

    def remove_unused_files(self, records: Collection[BatchRecord]) -> None:
        """Delete unreferenced thumbnails and tables, temporary files and empty backups."""
        used_names = set()
        for record in records:
            if record.result:
                used_names.add(record.result.tables_hash)
                used_names.add(record.result.thumbnails.histogram_file)
                used_names.update(record.result.thumbnails.overlay_files.values())
        for directory in (self.path / REPORT_FILES_DIRECTORY, self._tables_directory):
            for path in list(directory.glob(_CONTENT_ADDRESSED_GLOB)):
                if path.name not in used_names:
                    path.unlink()
        for directory in (self.path / REPORT_FILES_DIRECTORY, self.state_directory):
            for path in list(directory.rglob(f"{TEMPORARY_PREFIX}*")):
                path.unlink()
        for path in sorted(self.backup_directory.rglob("*/"), reverse=True):
            with suppress(OSError):  # `rmdir` fails unless the directory is empty.
                path.rmdir()

    # The CSV files and the report

    def load_table_hashes(self) -> dict[str, list[str]] | None:
        """Return the accepted hashes by CSV file name, or None without a readable manifest."""
        with suppress(*CORRUPTION_ERRORS):
            return _TableManifest.model_validate_json(self._manifest_path.read_bytes()).tables
        return None

    def find_foreign_tables(self, names: Collection[str]) -> list[str]:
        """Return the files among `names` and the manifest whose content no batch wrote."""
        hashes = self.load_table_hashes() or {}
        return [
            name
            for name in dict.fromkeys([*names, *hashes])
            if (self.path / name).is_file()
            and compute_short_hash((self.path / name).read_bytes()) not in hashes.get(name, ())
        ]

    def save_table_hashes(self, hashes: Mapping[str, list[str]]) -> None:
        manifest = _TableManifest(tables=dict(hashes))
        write_bytes(self._manifest_path, manifest.model_dump_json().encode())

    def replace_tables(
        self, writers: Mapping[str, Callable[[Path], object]], report_html: str
    ) -> None:
        """Replace all CSV files and the report in one transaction, and remove obsolete CSV files.

        `writers` maps each file name to a function that writes the table to a given path.
        """
        hashes = self.load_table_hashes() or {}
        paths = [self.path / name for name in (REPORT_FILE_NAME, *writers)]
        obsolete_paths = [self.path / Path(name).name for name in hashes.keys() - writers.keys()]
        obsolete_paths = [path for path in obsolete_paths if path.is_file()]
        with replace_together(paths, obsolete_paths) as temporary_paths:
            temporary_paths[self.path / REPORT_FILE_NAME].write_text(report_html, encoding="utf-8")
            for name, write in writers.items():
                temporary_path = temporary_paths[self.path / name]
                with explain_write_errors(self.path / name):
                    write(temporary_path)
                new_hash = compute_short_hash(temporary_path.read_bytes())
                hashes[name] = [*hashes.get(name, []), new_hash]
            # Accept old and new content for now: the run may be killed on either side of a rename.
            self.save_table_hashes(hashes)
        self.save_table_hashes({name: hashes[name][-1:] for name in writers})


def _move_file(source: Path, target: Path) -> None:
    with explain_write_errors(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
