"""A damaged session file is refused with an `InputError`."""

import io
import zipfile

import numpy as np
import pytest

import napari_classicseg as cs
from napari_classicseg.workspace.session_file import Session, load_session, save_session
from napari_classicseg.workspace.state import WorkspaceState

STATE = WorkspaceState.from_recipe(cs.Recipe([("auto_threshold", {})]), "")


def test_every_corrupted_byte_is_refused_or_harmless(tmp_path):
    path = tmp_path / "work.classicseg"
    save_session(Session(STATE, STATE.names[0], ()), path)
    content = path.read_bytes()
    refusal_count = 0
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 0x55]) + content[index + 1 :])
        try:
            assert load_session(path).state.steps[0].settings == STATE.steps[0].settings
        except cs.InputError:
            refusal_count += 1
    assert refusal_count > len(content) / 2


def test_a_huge_declared_array_is_refused(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "work.classicseg", "w") as archive:
        archive.writestr("work.npy", header.getvalue())
    with pytest.raises(cs.InputError, match="damaged"):
        load_session(tmp_path / "work.classicseg")


def test_a_reference_to_a_missing_step_is_refused(tmp_path):
    save_session(Session(STATE, "absent", ()), tmp_path / "work.classicseg")
    with pytest.raises(cs.InputError, match="missing step 'absent'"):
        load_session(tmp_path / "work.classicseg")
