"""Batches under the simulated errors and conventions of Windows, macOS and network mounts."""

import errno
import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.batch_factories import (
    NESTED_RECIPE,
    erase_label,
    list_label_files,
    make_test_image,
    read_image_column,
    read_table,
    run_batch_command,
    run_command,
    write_test_image,
)

import napari_classicseg as cs
from napari_classicseg.batch.results_directory import ResultsDirectory
from napari_classicseg.core.scan import Scan
from napari_classicseg.methods.catalog import list_method_names

pytestmark = pytest.mark.usefixtures("working_directory")
SUMMARY_FILES = ("images.csv", "measurements.csv", "cells.csv", "dots.csv", "report.html")


def block_renames(patch, is_denied):
    """Windows neither moves nor replaces a file that another program has open."""
    rename = os.replace

    def rename_or_fail(source, target):
        if is_denied(Path(source), Path(target)):
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        rename(source, target)

    patch.setattr(os, "rename", rename_or_fail)
    patch.setattr(os, "replace", rename_or_fail)


def read_summary_files():
    return {name: Path("out", name).read_bytes() for name in SUMMARY_FILES}


@pytest.mark.parametrize("open_name", SUMMARY_FILES)
def test_an_open_table_is_named_and_all_tables_stay_unchanged(open_name, capsys):
    write_test_image("in/a.tif", make_test_image(2))
    assert run_batch_command(recipe=NESTED_RECIPE) == 0
    previous_contents = read_summary_files()
    write_test_image("in/b.tif", make_test_image(3))
    with pytest.MonkeyPatch.context() as patch:
        block_renames(patch, lambda source, target: open_name in (source.name, target.name))
        assert run_batch_command(recipe=NESTED_RECIPE) == 2
    assert f"Close {open_name}" in capsys.readouterr().err
    assert read_summary_files() == previous_contents
    assert run_batch_command(recipe=NESTED_RECIPE) == 0
    assert capsys.readouterr().err.count("done before") == 2
    assert read_image_column("count") == {"a.tif": 2, "b.tif": 3}


def test_an_open_edited_table_is_named_when_overwriting(monkeypatch, capsys):
    write_test_image("in/a.tif", make_test_image(2))
    assert run_batch_command() == 0
    Path("out/images.csv").write_text("edited")
    block_renames(monkeypatch, lambda source, _: source.name == "images.csv")
    assert run_batch_command("--overwrite") == 2
    assert "Close images.csv" in capsys.readouterr().err
    assert Path("out/images.csv").read_text() == "edited"


def test_a_run_restores_labels_whose_overwrite_was_killed():
    Path("in/day1").mkdir(parents=True)
    scan = Scan(make_test_image(3), "yx")
    cs.write_image("in/day1/a.ome.zarr", scan.data, scan)
    assert run_batch_command() == 0
    (path,) = Path("out/day1").glob("a_labels.*")
    labels = cs.read(path).data
    cs.write_labels(path, labels * (labels != 1), scan, overwrite=True)
    with pytest.MonkeyPatch.context() as patch:
        block_renames(patch, lambda _, target: target == path)
        with pytest.raises(OSError, match="Cannot restore"):
            cs.write_labels(path, np.zeros_like(labels), scan, overwrite=True)
    assert run_batch_command() == 0
    assert read_image_column("count") == {"day1/a.ome.zarr": 2}


@pytest.mark.skipif(sys.platform == "win32", reason="The input would exceed MAX_PATH.")
@pytest.mark.parametrize("stem", ["y" * 250, "é" * 125], ids=["ascii", "multibyte"])
def test_an_overlong_output_name_fails_only_its_image(stem):
    write_test_image("in/a.tif", make_test_image(2))
    write_test_image(f"in/{stem}.tif", make_test_image(3))
    for _ in range(2):
        assert run_batch_command() == 1
        assert read_image_column("status") == {"a.tif": "done", f"{stem}.tif": "failed"}
        assert "Shorten the file name" in read_image_column("notices")[f"{stem}.tif"]
    Path(f"in/{stem}.tif").rename("in/b.tif")
    assert run_batch_command() == 0
    assert read_image_column("count") == {"a.tif": 2, "b.tif": 3}


@pytest.mark.skipif(sys.platform == "win32", reason="The input would exceed MAX_PATH.")
def test_the_longest_possible_output_name_is_written_and_resumed():
    stem = "y" * (255 - len("_labels.tif"))
    write_test_image(f"in/{stem}.tif", make_test_image(3))
    assert run_batch_command() == 0
    erase_label(f"out/{stem}_labels.tif")
    assert run_command("update out") == 0
    assert read_image_column("count") == {f"{stem}.tif": 2}


@pytest.mark.parametrize("options", ["", "--include *.tif"])
def test_an_unlistable_subdirectory_is_reported_as_skipped(monkeypatch, options):
    write_test_image("in/a.tif", make_test_image(2))
    write_test_image("in/private/b.tif", make_test_image(3))
    iterdir = Path.iterdir

    def list_or_fail(path):
        if path.name == "private":
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", list_or_fail)
    assert run_batch_command(options) == 0
    assert read_image_column("status") == {"a.tif": "done", "private": "skipped"}
    assert "change its permissions" in read_image_column("notices")["private"]


@pytest.mark.parametrize("pattern", ["in[1]/*.tif", "in[1]/?.tif", "*/*.tif"])
def test_wildcards_are_expanded(pattern):
    for name in ("a.tif", "b.tif", "._a.tif", "c.tiff"):
        write_test_image(f"in[1]/{name}", make_test_image(2))
    assert run_batch_command(inputs=pattern) == 0
    assert list_label_files() == ["a_labels.tif", "b_labels.tif"]


def test_a_wildcard_without_matches_is_refused(capsys):
    assert run_batch_command(inputs="*.tif") == 2
    assert "No file matches *.tif" in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["._zarr.json", ".DS_Store", "Thumbs.db", "desktop.ini"])
def test_file_manager_metadata_changes_neither_inputs_nor_labels(name):
    Path("in").mkdir()
    scan = Scan(make_test_image(2), "yx")
    cs.write_image("in/a.zarr", scan.data, scan)
    assert run_batch_command() == 0
    for directory in [*Path("in").rglob("*/"), *Path("out").rglob("*/")]:
        (directory / name).write_bytes(b"\0\5\x16\7")
    assert run_batch_command() == 0
    assert read_image_column("status") == {"a.zarr": "done"}


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS])
def test_mount_without_file_locks_allows_one_run_at_a_time(monkeypatch, capsys, error_number):
    def refuse_lock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse_lock)
    write_test_image("in/a.tif", make_test_image(2))
    with ResultsDirectory(Path("out").resolve()).lock():
        assert run_batch_command() == 2
    assert "Another run" in capsys.readouterr().err
    assert run_batch_command() == 0
    assert len(read_table()) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_help_and_errors_are_printed_in_any_code_page(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    for name in list_method_names():
        with pytest.raises(SystemExit, match="0"):
            run_command(f"{name} --help")
    assert run_command("update 🔬") == 2
    assert rb"\U0001f52c holds no results" in stream.buffer.getvalue()
