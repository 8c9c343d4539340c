"""The memory and CPU limits of containers and cluster jobs."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

import napari_classicseg as cs
from napari_classicseg.core import memory, validation


@pytest.fixture
def set_cgroup(tmp_path, monkeypatch):
    """Yield a function that writes a fake cgroup membership and its limit files."""

    def write_files(membership, limits):
        if membership:
            (tmp_path / "membership").write_text(membership)
        for name, value in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    validation._get_cached_memory_limit.cache_clear()
    yield write_files
    validation._get_cached_memory_limit.cache_clear()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 2000}),
        ("0::/job/step\n", {"job/memory.max": 2000, "job/step/memory.max": "max"}),
        ("0::/job/step\n", {"job/memory.max": 3000, "job/step/memory.max": 2000}),
        ("4:cpu:/\n3:memory:/job\n", {"memory/job/memory.limit_in_bytes": 2000}),
        ("3:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": 2000}),
    ],
)
def test_memory_limit_is_the_smallest_cgroup_limit(set_cgroup, membership, limits):
    set_cgroup(membership, limits)
    assert memory.get_memory_limit() == 2000


@pytest.mark.parametrize("membership", [None, "0::/\n"])
def test_memory_limit_defaults_to_the_physical_memory(set_cgroup, membership):
    set_cgroup(membership, {"memory.max": "max"})
    assert memory.get_memory_limit() == psutil.virtual_memory().total


def test_image_beyond_the_cgroup_limit_is_rejected(set_cgroup):
    set_cgroup("0::/\n", {"memory.max": 2000})
    with pytest.raises(cs.InputError, match="10,000 pixels"):
        cs.auto_threshold(np.eye(100))


def test_thread_count_follows_the_cpu_quota():
    code = (
        "import dask.system; dask.system.CPU_COUNT = 3\n"
        "from napari_classicseg.core.parallel import THREAD_COUNT; print(THREAD_COUNT)"
    )
    environment = os.environ | {"NUMBA_NUM_THREADS": "64"}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=environment)) == 3
