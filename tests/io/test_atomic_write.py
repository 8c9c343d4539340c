"""No failure at any point of a write loses the previous content."""

import errno
import io
import itertools
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan
from napari_classicseg.io import atomic_write

FILESYSTEM_CALLS = [
    (io, "open"),
    *((os, name) for name in ("fsync", "mkdir", "rename", "replace", "rmdir", "scandir", "unlink")),
]


@contextmanager
def inject_error(call_index, is_persistent):
    """Fail one filesystem call. A persistent failure also prevents any cleanup, as a kill does."""
    call_counter = itertools.count()
    was_injected = threading.Event()

    def wrap_function(function):
        def call_or_fail(*arguments, **options):
            index = next(call_counter)
            if index == call_index or (is_persistent and index > call_index):
                was_injected.set()
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return function(*arguments, **options)

        return call_or_fail

    with pytest.MonkeyPatch.context() as patch:
        for module, name in FILESYSTEM_CALLS:
            patch.setattr(module, name, wrap_function(getattr(module, name)))
        yield was_injected


def iter_failed_writes(root, write, is_persistent):
    """For each filesystem call of `write`, yield a directory in which that call has failed."""
    for call_index in itertools.count():
        directory = root / str(call_index)
        directory.mkdir()
        write(directory, "old")
        has_succeeded = False
        with inject_error(call_index, is_persistent) as was_injected, suppress(OSError):
            write(directory, "new")
            has_succeeded = True
        if not was_injected.is_set():
            assert call_index > 2
            return
        yield directory, has_succeeded


def read_visible_files(directory):
    """Return the text of each file by relative path, without hidden top-level entries."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        path.as_posix(): (directory / path).read_text()
        for path in paths
        if not path.parts[0].startswith(".")
    }


def write_file(directory, text):
    with atomic_write.write_atomically(directory / "a.tif") as temporary_path:
        temporary_path.write_text(text)


def write_record(directory, text):
    atomic_write.write_bytes(directory / "a.json", text.encode())


def write_directory(directory, text):
    with atomic_write.write_atomically(directory / "a.zarr") as temporary_path:
        (temporary_path / "0").mkdir(parents=True)
        (temporary_path / "zarr.json").write_text(text)
        (temporary_path / "0" / text).write_text(text)


def write_tables(directory, text):
    """The new version keeps two tables, adds one and removes one."""
    paths = [directory / name for name in ("a.csv", f"{text}.csv", "b.csv")]
    obsolete_paths = [directory / "old.csv"] if text == "new" else []
    with atomic_write.replace_together(paths, obsolete_paths) as temporary_paths:
        for temporary_path in temporary_paths.values():
            temporary_path.write_text(text)


def get_expected_files(directory, write, text):
    directory.mkdir()
    write(directory, text)
    return read_visible_files(directory)


@pytest.mark.parametrize("write", [write_file, write_record, write_directory, write_tables])
def test_one_failed_call_leaves_the_old_or_the_new_content(tmp_path, write):
    old_files = get_expected_files(tmp_path / "old", write, "old")
    new_files = get_expected_files(tmp_path / "new", write, "new")
    for directory, has_succeeded in iter_failed_writes(tmp_path, write, is_persistent=False):
        allowed_states = [new_files] if has_succeeded else [old_files, new_files]
        assert read_visible_files(directory) in allowed_states


@pytest.mark.parametrize("write", [write_file, write_record, write_directory])
def test_a_killed_write_is_rolled_back_or_complete(tmp_path, write):
    old_files = get_expected_files(tmp_path / "old", write, "old")
    new_files = get_expected_files(tmp_path / "new", write, "new")
    for directory, _ in iter_failed_writes(tmp_path, write, is_persistent=True):
        atomic_write.clean_up_interrupted_writes(directory)
        assert read_visible_files(directory) in (old_files, new_files)
        assert not list(directory.glob(".partial-*"))


def test_a_killed_write_never_mixes_old_and_new_tables(tmp_path):
    for directory, _ in iter_failed_writes(tmp_path, write_tables, is_persistent=True):
        assert len(set(read_visible_files(directory).values())) <= 1
        atomic_write.clean_up_interrupted_writes(directory)
        assert len(set(read_visible_files(directory).values())) == 1


@pytest.mark.parametrize("next_access", ["read", "write"])
def test_a_killed_zarr_overwrite_is_restored_by_the_next_access(tmp_path, next_access):
    path = tmp_path / "a.ome.zarr"
    old_labels = np.ones((8, 8), np.uint8)
    scan = Scan(old_labels, "yx")
    cs.write_labels(path, old_labels, scan)
    rename = Path.rename

    def deny_renames_to_path(source, target):
        if target == path:
            raise PermissionError(errno.EACCES, "Access is denied")
        return rename(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", deny_renames_to_path)
        patch.setattr(Path, "replace", deny_renames_to_path)
        with pytest.raises(OSError, match=r"previous version is .*a\.ome\.zarr"):
            cs.write_labels(path, 2 * old_labels, scan, overwrite=True)
    assert not path.exists()
    if next_access == "write":
        with pytest.raises(cs.InputError, match="exists already"):
            cs.write_labels(path, 3 * old_labels, scan)
    assert np.array_equal(cs.read(path).data, old_labels)


def test_a_committed_overwrite_is_not_rolled_back_after_deletion(tmp_path):
    write_directory(tmp_path, "old")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        write_directory(tmp_path, "new")
    shutil.rmtree(tmp_path / "a.zarr")
    atomic_write.clean_up_interrupted_writes(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", [write_file, write_record, write_directory, write_tables])
def test_every_file_is_synced_before_the_first_rename(tmp_path, monkeypatch, write):
    write(tmp_path, "old")
    synced_inodes = set()
    snapshots = []
    replace = os.replace

    def record_replace(source, target):
        snapshots.append(set(synced_inodes))
        replace(source, target)

    monkeypatch.setattr(
        os, "fsync", lambda descriptor: synced_inodes.add(os.fstat(descriptor).st_ino)
    )
    monkeypatch.setattr(os, "replace", record_replace)
    write(tmp_path, "new")
    assert snapshots[0] == {path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}


def test_a_filesystem_without_fsync_is_writable(tmp_path, monkeypatch):
    def refuse_fsync(descriptor):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    monkeypatch.setattr(os, "fsync", refuse_fsync)
    write_file(tmp_path, "new")
    assert read_visible_files(tmp_path) == {"a.tif": "new"}


@pytest.mark.parametrize("name_length", [50, 255])
def test_the_temporary_path_of_a_long_name_is_shorter_than_its_destination(tmp_path, name_length):
    path = tmp_path / "_labels.ome.tif".rjust(name_length, "x")
    with atomic_write.write_atomically(path) as temporary_path:
        assert len(str(temporary_path)) < len(str(path))
        assert temporary_path.name.endswith(".ome.tif")
        temporary_path.touch()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (OSError(errno.EACCES, "Access is denied"), "Close a.tif"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk space"),
        (OSError(errno.ENAMETOOLONG, "File name too long"), "Shorten"),
        (OSError(errno.ENOENT, "The system cannot find the path", "x" * 270), "Shorten"),
        (OSError(errno.ENOENT, "No such file or directory", "x"), "directory exists"),
    ],
)
def test_a_write_error_names_the_destination_and_the_remedy(tmp_path, error, remedy):
    with (
        pytest.raises(OSError, match=remedy) as raised,
        atomic_write.write_atomically(tmp_path / "a.tif"),
    ):
        raise error
    assert str(raised.value).startswith(f"Cannot write {tmp_path / 'a.tif'}: ")
    assert raised.value.errno == error.errno
