"""Creates real memory cgroups, all beneath one that belongs to the test."""

import contextlib
import os
import re
from pathlib import Path

from timeouts import wait_for


def inside(cgroup):
    """Returns a prefix that runs a command in the cgroup."""
    return "sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', cgroup


def remove(cgroup):
    def is_removed():
        with contextlib.suppress(OSError):
            cgroup.rmdir()
        return not cgroup.exists()

    wait_for(is_removed, f"{cgroup} to empty")


class Cgroups:
    def __init__(self):
        own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.M)
        self.version = 1 if own else 2
        self.name = f"{own[1].rstrip('/') if own else ''}/pyheapbpf-test-{os.getpid()}"
        self.root = Path(f"/sys/fs/cgroup{'/memory' if own else ''}{self.name}")
        self.root.mkdir()
        if not own:
            (self.root / "cgroup.subtree_control").write_text("+memory")

    def make(self, name, limit=None):
        cgroup = self.root / name
        cgroup.mkdir(parents=True)
        if limit:
            (cgroup / ("memory.limit_in_bytes" if self.version == 1 else "memory.max")).write_text(str(limit))
        return cgroup

    def close(self):
        for directory, _, _ in os.walk(self.root, topdown=False):
            remove(Path(directory))
