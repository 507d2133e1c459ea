#!/usr/bin/env python3
"""Runs some of CPython's own tests alone and under both modes, and compares the outcome of each case.

scripts/packages.sh cpython && sudo tests/support/cpython_suite.py [MODULE...]
"""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from harness import RELEASE, SYSTEM_PYTHON
from timeouts import LONG_TIMEOUT, run_command

MODULES = ["test_dict", "test_list", "test_json", "test_threading", "test_subprocess", "test_tracemalloc"]
MODES = {"read-only": [], "--inject": ["--inject"]}


def outcomes(modules, flags=None):
    with tempfile.TemporaryDirectory() as scratch:
        cases, profile = Path(scratch, "cases.xml"), Path(scratch, "heap.folded")
        profiler = (
            [RELEASE, *flags, "--max-slowdown", "off", "--view", "alloc", "-o", profile, "--"]
            if flags is not None
            else []
        )
        command = [*profiler, SYSTEM_PYTHON, "-B", "-m", "test", "--junit-xml", cases, *modules]
        log = run_command(
            command,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=LONG_TIMEOUT,
        ).stderr
        assert flags is None or "/test_" in profile.read_text(), log
        print(*(line for line in log.splitlines(True) if line.startswith("warning: ")), sep="", end="")
        return collections.Counter(
            (case.get("name"), next((part.tag for part in case if "system" not in part.tag), "passed"))
            for case in ElementTree.parse(cases).iter("testcase")
        )


def describe(found):
    counts = collections.Counter(outcome for _, outcome in found.elements())
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))


def main(modules):
    alone, differences = outcomes(modules), 0
    print(f"alone: {describe(alone)}", flush=True)
    for mode, flags in MODES.items():
        found = outcomes(modules, flags)
        print(f"{mode}: {describe(found)}", *(found - alone), sep="\n  ", flush=True)
        differences += found != alone
    return differences


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODULES))
