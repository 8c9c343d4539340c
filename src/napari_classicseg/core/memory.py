"""The memory that this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_memory_limit() -> int:
    """Return the smaller of the physical memory and the cgroup limits, in bytes.

    `distributed.system.memory_limit` is an optional dependency, and reads only the root cgroup.
    That covers containers, but SLURM and systemd set their limits on nested cgroups.
    """
    limits = [int(psutil.virtual_memory().total)]
    for limit_file in _iter_limit_files():
        with suppress(OSError, ValueError):  # An unlimited cgroup has no file, or the value "max".
            limits.append(int(limit_file.read_text("ascii")))
    return min(limits)


def _iter_limit_files() -> Iterator[Path]:
    """Yield the v2 and v1 limit files of this process's cgroups and of their ancestors."""
    try:
        memberships = CGROUP_MEMBERSHIP_FILE.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:  # Only Linux has cgroups.
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", maxsplit=2)
        cgroup = PurePosixPath(name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            if not controllers:
                yield CGROUP_ROOT / directory / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUP_ROOT / "memory" / directory / "memory.limit_in_bytes"
