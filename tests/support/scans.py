"""Scans a target with --view holders, and reads the result back."""

import json
import re
from pathlib import Path

from harness import ROOT, report, run

ALSO_HELD = re.compile(r";\[also held by (.*)\]$")


# A target that uses tools/structures.cc starts with this. tree() returns a capsule that holds a C++ tree.
STRUCTURES = f"""
structures = ctypes.CDLL("{ROOT}/build/tests/structures.so")
structures.take_allocated_bytes.restype = structures.build_tree.restype = c_size_t
structures.grow.argtypes = [c_size_t] * 2
ctypes.pythonapi.PyCapsule_New.restype = ctypes.py_object
ctypes.pythonapi.PyCapsule_New.argtypes = [c_size_t] * 3
def tree(seed, count): return ctypes.pythonapi.PyCapsule_New(structures.build_tree(seed, count), 0, 0)
"""

# The values of LD_PRELOAD for the allocators whose records the scan reads.
PRELOADS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}


def preloading(allocator):
    """Returns a prefix that runs a target with this allocator."""
    return "env", f"LD_PRELOAD={PRELOADS[allocator]}"


class PathSizes(dict):
    """The bytes at each reference path. A key is a line of folded stacks, without its size."""

    def __init__(self, folded):
        lines = [re.fullmatch(r"(\[.+) ([1-9]\d*)", line).groups() for line in folded.split("\n")[:-1]]
        super().__init__((path, int(size)) for path, size in lines)
        assert len(self) == len(lines)

    def under(self, start):
        return sum(size for path, size in self.items() if f"{path};".startswith(f"{start};"))

    def of_sizes(self, least, most):
        return [path for path, size in self.items() if least <= size < most]


class Scan:
    def __init__(self, path, log=""):
        self.path, self.log = path, log
        self.result = json.loads(report(path, "-f", "json", "--view", "holders"))
        self.info = self.result["scan"]
        self.folded = report(path, "--view", "holders")
        self.sizes = PathSizes(self.folded)

    def holder(self, name, **fields):
        wanted = {"name": name, **fields}.items()
        [holder] = [holder for holder in self.result["holders"] if wanted <= holder.items()]
        return holder

    def assert_explained(self, target):
        """The parts of the account must add up, and leave under a tenth of the anonymous memory open."""
        rows = {key: size for key, size in self.info["account"].items() if key.endswith("_bytes")}
        assert sum(rows.values()) == self.info["resident_bytes"]
        anonymous = 1024 * int(
            re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{target.pid}/status").read_text())[1]
        )
        assert abs(rows["unexplained_bytes"]) < anonymous / 10, rows
        return rows

    @property
    def gaps(self):
        """What the scan skipped. A guessed pointer can lead to a dead object, so a few changes are normal."""
        return {name: count for name, count in self.info["gaps"].items() if count > 9 * (name == "changed")}


def scan(lab, target, *flags, **options):
    path = lab.directory / f"scan{len(list(lab.directory.glob('scan*')))}.pb.gz"
    result = run("-p", target.pid, "--view", "holders", "-o", path, *flags, **options)
    assert result.returncode == 0, result.stderr
    return Scan(path, result.stderr)
