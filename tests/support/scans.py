"""Scans a target with --view holders, and reads the result back."""

import json
import re

from harness import report, run

ALSO_HELD = re.compile(r";\[also held by (.*)\]$")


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

    @property
    def gaps(self):
        """What the scan skipped. A guessed pointer can lead to a dead object, so a few changes are normal."""
        return {name: count for name, count in self.info["gaps"].items() if count > 9 * (name == "changed")}


def scan(lab, target, *flags, **options):
    path = lab.directory / f"scan{len(list(lab.directory.glob('scan*')))}.pb.gz"
    result = run("-p", target.pid, "--view", "holders", "-o", path, *flags, **options)
    assert result.returncode == 0, result.stderr
    return Scan(path, result.stderr)
