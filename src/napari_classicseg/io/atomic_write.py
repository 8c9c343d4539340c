"""Atomic writes: a failure or a kill at any point preserves the previous content of a path.

New content is written to a temporary path, synced to disk and renamed. One rename cannot replace
a directory or several files, so their previous versions are first moved to a backup:

    .partial-HASH/          the staging directory, next to the destination
        TOKEN-NAME          the new content of each destination
        previous/NAME       the backups

The replacement is committed by the last rename of new content. Until then it is rolled back,
by the writer itself or, after a kill, by the next access to the destination.
"""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError

TEMPORARY_PREFIX = ".draft-"  #: For `write_bytes`, which uses no staging directory.
_STAGING_PREFIX = ".partial-"
_BACKUP_DIRECTORY = "previous"
_TOKEN_LENGTH = 8
_TOKEN_GLOB = "[0-9a-f]" * _TOKEN_LENGTH
#: A temporary name keeps this many trailing characters, which include the file extension.
_RETAINED_SUFFIX_LENGTH = 20
#: Without LongPathsEnabled, Windows reports a longer directory path as not found.
_WINDOWS_MAX_DIRECTORY_LENGTH = 247


class WriteError(OSError):
    """A filesystem error whose message names the destination and the remedy."""


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `WriteError` about `path`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        cause = str(error.strerror or error).rstrip(".")
        write_error = WriteError(f"Cannot write {path}: {cause}. {_suggest_remedy(error, path)}")
        write_error.errno = error.errno
        raise write_error from error


def _suggest_remedy(error: OSError, path: Path) -> str:
    """Return a sentence that tells the user how to fix `error`."""
    filenames = (str(error.filename), str(error.filename2))
    exceeds_max_path = max(map(len, filenames)) > _WINDOWS_MAX_DIRECTORY_LENGTH
    if error.errno == errno.ENAMETOOLONG or (error.errno == errno.ENOENT and exceeds_max_path):
        return "The path is too long. Shorten the file name or the output directory's path."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some disk space, and try again."
    if isinstance(error, PermissionError):
        return (
            f"Close {path.name} in any program that has it open, such as Excel, or check your "
            "write permission. Then try again."
        )
    return "Check that the directory exists and is writable, and try again."


def remove_path(path: Path) -> None:
    """Delete a file, a symbolic link or a directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a batch's record or cache file, and create its parents.

    Several processes may write one `path` concurrently. The data is synced only if it replaces a
    file: a batch creates several per image, and can regenerate one that a power failure truncates.
    """
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{_generate_token()}")
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(content)
            if path.exists():
                _sync_file(temporary_path)
            temporary_path.replace(path)
        except BaseException:
            with suppress(OSError):
                temporary_path.unlink()
            raise


@contextmanager
def write_atomically(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path whose file or directory replaces `path` if the block succeeds."""
    restore_interrupted_write(path)
    if not overwrite and path.exists():
        raise InputError(f"{path} exists already. Choose another name, or ask to overwrite it.")
    with replace_together([path]) as temporary_paths:
        yield temporary_paths[path]


@contextmanager
def replace_together(
    paths: Sequence[Path], obsolete_paths: Collection[Path] = ()
) -> Iterator[Mapping[Path, Path]]:
    """Yield a temporary path for each of `paths`, which must be in one directory.

    If the block succeeds, all `paths` are replaced and `obsolete_paths` are deleted, or else
    nothing changes. Old and new versions are never visible at the same time.
    """
    for path in paths:
        if path.is_dir() and not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
            raise InputError(
                f"{path} is a directory of other files, so it is not replaced. Choose another name."
            )
    staging_directory = _get_staging_directory(paths[0])
    # Random tokens keep two processes from writing to one file.
    temporary_paths = {
        path: staging_directory / f"{_generate_token()}-{path.name[-_RETAINED_SUFFIX_LENGTH:]}"
        for path in paths
    }
    _remove_staging_directory(staging_directory)
    try:
        with explain_write_errors(paths[0]):
            staging_directory.mkdir()
            yield temporary_paths
        _commit_replacement(temporary_paths, obsolete_paths, staging_directory / _BACKUP_DIRECTORY)
    finally:
        _remove_staging_directory(staging_directory)


def restore_interrupted_write(path: Path) -> None:
    """Restore the previous version of `path` if a process was killed while replacing it."""
    _restore_backups(_get_staging_directory(path))


def clean_up_interrupted_writes(directory: Path) -> None:
    """Roll back all writes into `directory`. The caller must exclude concurrent writers."""
    for staging_directory in list(directory.glob(_STAGING_PREFIX + _TOKEN_GLOB)):
        _remove_staging_directory(staging_directory)


def _generate_token() -> str:
    return secrets.token_hex(_TOKEN_LENGTH // 2)


def _get_staging_directory(path: Path) -> Path:
    """The name is deterministic, so that the next process finds it, and has a constant length."""
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()
    return path.parent / (_STAGING_PREFIX + digest[:_TOKEN_LENGTH])


def _commit_replacement(
    temporary_paths: Mapping[Path, Path], obsolete_paths: Collection[Path], backup_directory: Path
) -> None:
    """Rename new content to its destinations, or undo those renames. Backups are left in place."""
    for path, temporary_path in temporary_paths.items():
        with explain_write_errors(path):
            _sync_path(temporary_path)
    destinations = [*temporary_paths, *obsolete_paths]
    backed_up_paths = []
    has_directory = any(map(Path.is_dir, [*temporary_paths, *temporary_paths.values()]))
    if len(destinations) > 1 or has_directory:
        backed_up_paths = [path for path in destinations if os.path.lexists(path)]
    for path in backed_up_paths:
        with explain_write_errors(path):
            backup_directory.mkdir(exist_ok=True)
            path.rename(backup_directory / path.name)
    renamed_paths = []
    try:
        # Paths with a backup come first: `_restore_backups` detects new versions by them.
        for path in sorted(temporary_paths, key=lambda path: path not in backed_up_paths):
            with explain_write_errors(path):
                temporary_paths[path].replace(path)
            renamed_paths.append(path)
    except BaseException:
        for path in reversed(renamed_paths):
            with explain_write_errors(path):
                path.rename(temporary_paths[path])
        raise


def _sync_path(temporary_path: Path) -> None:
    """Flush a file or directory tree, lest a power failure persist the rename but not the data."""
    if not temporary_path.is_dir():
        _sync_file(temporary_path)
        return
    files = [directory / name for directory, _, names in temporary_path.walk() for name in names]
    with ThreadPoolExecutor() as executor:  # A journal commits concurrent syncs together.
        list(executor.map(_sync_file, files))


def _sync_file(path: Path) -> None:
    with path.open("r+b") as stream:  # Windows syncs only handles with write access.
        try:
            os.fsync(stream.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network shares lack it.
                raise


def _restore_backups(staging_directory: Path) -> None:
    """Move the backups of an uncommitted replacement back, unless a destination is occupied."""
    backup_directory = staging_directory / _BACKUP_DIRECTORY
    try:
        names = [path.name for path in staging_directory.iterdir()]
        backups = [path for path in backup_directory.iterdir() if not path.name.startswith("._")]
    except FileNotFoundError, NotADirectoryError:
        return
    is_uncommitted = any(Path(name).match(f"{_TOKEN_GLOB}-*") for name in names)
    destinations = {backup: staging_directory.with_name(backup.name) for backup in backups}
    if not is_uncommitted or any(map(os.path.lexists, destinations.values())):
        return
    for backup, destination in destinations.items():
        try:
            backup.rename(destination)
        except OSError as error:
            raise WriteError(
                f"Cannot restore {destination} after a failed write: {error.strerror}. Its "
                f"previous version is {backup}. Move it back, or try again."
            ) from error


def _remove_staging_directory(staging_directory: Path) -> None:
    """Delete a staging directory. It is kept if its backups cannot be restored."""
    with explain_write_errors(staging_directory.parent):
        _restore_backups(staging_directory)
    shutil.rmtree(staging_directory, ignore_errors=True)
