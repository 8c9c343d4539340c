"""Content hashes of files. They are recomputed only if a path, size or timestamp changes."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from ..core.errors import InputError
from ..core.progress import check_cancelled

READ_BLOCK_BYTES = 1 << 22
SHORT_HASH_LENGTH = 20  #: Hexadecimal digits.


class Fingerprint(BaseModel, frozen=True, validate_by_name=True):
    """Identifies the content of a set of files. It is stored in batch records."""

    digest: str  #: SHA-256 of the content only, so a copy has the same digest.
    size: int  #: Total size in bytes.
    #: Hash of the paths and timestamps. While it is unchanged, `digest` is assumed to be valid.
    stat_hash: Annotated[str, Field(alias="state")]


def compute_fingerprint(paths: Sequence[Path], previous: Fingerprint | None = None) -> Fingerprint:
    """Return one fingerprint for all files in `paths`, which may include directories.

    Returns `previous` without reading the files if their paths, size and timestamps match it.
    """
    files = list_files(paths)
    stats = [file.stat() for file in files]
    timestamps = [
        (str(file), stat.st_mtime_ns, stat.st_ctime_ns)
        for file, stat in zip(files, stats, strict=True)
    ]
    size = sum(stat.st_size for stat in stats)
    stat_hash = compute_short_hash(ascii(timestamps).encode())
    if previous and previous.size == size and previous.stat_hash == stat_hash:
        return previous
    digest = _compute_digest(tuple(files), size, stat_hash)
    return Fingerprint(digest=digest, size=size, stat_hash=stat_hash)


def is_unchanged(path: Path, expected: Fingerprint | None) -> bool:
    """Return whether `path` exists and has the `expected` content. False if that is None."""
    if expected is None or not path.exists():
        return False
    return compute_fingerprint([path], expected).digest == expected.digest


@lru_cache(maxsize=16)
def _compute_digest(files: tuple[Path, ...], *_cache_key: object) -> str:
    """Return the SHA-256 of the concatenated files. Cached, as each series of a file needs it."""
    hasher = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(READ_BLOCK_BYTES):
                hasher.update(block)
                check_cancelled()
    return hasher.hexdigest()


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by the sorted files below it.

    Raises `InputError` if a path does not exist.
    """
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check its name.")
        if path.is_dir():
            files += sorted(
                file for file in path.rglob("*") if file.is_file() and not _is_os_metadata(file)
            )
        else:
            files.append(path)
    return files


def _is_os_metadata(file: Path) -> bool:
    """File managers add these files to directories, and macOS adds `._NAME` on exFAT and SMB."""
    return file.name.startswith("._") or file.name in (".DS_Store", "Thumbs.db", "desktop.ini")


def compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:SHORT_HASH_LENGTH]
