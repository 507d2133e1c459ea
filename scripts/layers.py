#!/usr/bin/env python3
"""Checks the structure of the C source.  Usage: scripts/layers.py [ROOT]

A folder of user/ may include only the folders that LAYERS allows. The modules, each a .c file with its
header, must not include each other in a cycle. Every header opens with a comment, and no folder is large.
"""

import collections
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder of user/, in order, with the earlier folders that it may include. All may include include/.
LAYERS = {
    "base": "",
    "proc": "base",
    "elf": "base proc",
    "arch": "base proc elf",
    "malloc": "base proc elf",
    "profile": "base",
    "leaks": "base profile",
    "ledger": "base profile",
    "resources": "base proc profile",
    "python": "base proc elf arch profile ledger",
    "scan": "base proc elf malloc profile python",
    "inject": "base proc elf arch malloc python",
    "probe": "base proc elf arch malloc python inject",
    "collect": "base proc elf arch malloc profile ledger resources python inject probe",
    "capture": "base proc elf arch malloc profile leaks ledger python scan inject probe collect",
    "recording": "base profile",
    "report": "base profile leaks recording",
    "top": "base profile leaks recording report",
    "cli": "base proc elf arch malloc profile leaks ledger python scan inject probe collect capture"
    " recording report top",
}
# Other folders may include only these headers of collect/. The rest need the collect lock.
COLLECT_INTERFACE = {
    "collect/collector.h",
    "collect/polls/page_poll.h",
    "collect/polls/resource_poll.h",
    "collect/tracking/tracking.h",
    "collect/word_watch.h",
    "collect/job_stats.h",
}
MODULES_PER_FOLDER_MAX = 24


def module_of(path: str) -> str:
    return path.rsplit(".", 1)[0]


def includes_of(path: Path, root: Path) -> Iterator[str]:
    """Yields the project's headers that a file includes, relative to the root."""
    for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
        candidates = (folder / name for folder in (path.parent, root / "user", root / "include"))
        if header := next((candidate for candidate in candidates if candidate.is_file()), None):
            yield str(header.resolve().relative_to(root))


def include_fault(source: str, header: str) -> str | None:
    """Returns why the source may not include the header, or None if it may."""
    if not header.startswith("user/") or source == "user/main.c":
        return None
    if not source.startswith("user/"):
        return "code that runs in the kernel must not include user/"
    own, other = source.split("/")[1], header.split("/")[1]
    if own == other:
        return None
    if other not in LAYERS.get(own, "").split():
        return f"{own}/ must not include {other}/"
    if other == "collect" and header.removeprefix("user/") not in COLLECT_INTERFACE:
        return "that header is private to collect/"
    return None


def faults_of(root: Path) -> Iterator[str]:
    graph: dict[str, set[str]] = collections.defaultdict(set)
    for path in sorted(path for top in ("user", "bpf", "include") for path in (root / top).rglob("*.[ch]")):
        source = str(path.relative_to(root))
        if path.suffix == ".h" and not path.read_text().startswith("/*"):
            yield f"{source} does not open with a comment that says what it is for"
        graph[module_of(source)] |= set()
        for header in includes_of(path, root):
            graph[module_of(source)] |= {module_of(header)} - {module_of(source)}
            if fault := include_fault(source, header):
                yield f"{source} includes {header}: {fault}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"these modules include each other in a cycle: {' -> '.join(reversed(error.args[1]))}"
    for folder, count in collections.Counter(str(Path(module).parent) for module in graph).items():
        if count > MODULES_PER_FOLDER_MAX:
            yield f"{folder}/ has {count} modules, and may have {MODULES_PER_FOLDER_MAX}; split it"
        if folder.startswith("user/") and folder.split("/")[1] not in LAYERS:
            yield f"{folder}/ is not in the table of scripts/layers.py"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    faults = list(faults_of(root.resolve()))
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
