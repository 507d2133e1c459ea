#!/usr/bin/env python3
"""Measures read-only profiling under the default --max-slowdown, and prints a table.

    sudo PYTHON scripts/long_runs.py [--at-once N] [--only leaking|healthy] [WORKLOAD[:PROCESSES]...]

PYTHON must be able to import torch. Each workload is recorded with `-i 10` for four minutes, once healthy and
once with a leak that starts after two minutes. The slowdown is that of the last three minutes, divided by the
ratio between the two copies before the attach. The leak is looked for in the folded stacks one minute after
its start.
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from paired_runs import PROFILER, Copy, attached, copy_of, print_head, print_row
from workloads import WORKLOADS

MINUTE = 60
CONTROL_SECONDS = 15
LEAKED_BLOCKS_PER_CPU_SECOND = 4000


def progress(copy: Copy) -> tuple[float, int, int]:
    """Returns the CPU time, the steps and the leaked bytes of a copy so far. The copy goes on working."""
    seconds, steps, leaked = copy.ask("job.report()").split()
    copy.send("job.run()")
    return float(seconds), int(steps), int(leaked)


def ratio_between(first: list[tuple[float, int, int]], last: list[tuple[float, int, int]]) -> float:
    own, other = ((b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(first, last, strict=True))
    return own / other


def bytes_under(folded: str, function: str) -> int:
    return sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines() if f";{function} (" in line)


def measure(case: str, leaks: bool) -> list[str]:
    with (
        tempfile.TemporaryDirectory() as heap,
        copy_of(case) as profiled,
        copy_of(case) as baseline,
    ):
        copies = profiled, baseline
        seconds = min(float(copy.ask("fastest_seconds(step)")) for copy in copies)
        blocks_per_step = leaks * seconds * LEAKED_BLOCKS_PER_CPU_SECOND
        for copy in copies:
            copy.ask(f"(job := LongJob(step, {blocks_per_step})) and None")
        # Where a large heap lies in physical memory can make one copy a tenth slower than the other.
        unprofiled = [progress(copy) for copy in copies]
        time.sleep(CONTROL_SECONDS)
        control = ratio_between(unprofiled, [progress(copy) for copy in copies])
        with attached(profiled.pid, "-i", "10", "-o", heap, "-f", "pprof") as profiler:
            start = time.monotonic()

            def at_minute(minute: int) -> list[tuple[float, int, int]]:
                time.sleep(max(start + minute * MINUTE - time.monotonic(), 0))
                return [progress(copy) for copy in copies]

            at_minute(0)
            first = at_minute(1)
            at_minute(2)
            for copy in copies:
                copy.ask("job.start_leak()")
                copy.send("job.run()")
            leaked = at_minute(3)[0][2]
            earlier = set(os.listdir(heap))
            os.kill(profiler.pid, signal.SIGUSR1)
            last = at_minute(4)
            snapshot = min(
                name for name in set(os.listdir(heap)) - earlier if name[0].isdigit() and name.endswith(".gz")
            )
            report: list[str | Path] = [PROFILER, "report", Path(heap, snapshot)]
            folded = subprocess.check_output([*report, "-f", "folded"], text=True, stderr=subprocess.DEVNULL)
            result = json.loads(
                subprocess.check_output([PROFILER, "report", heap, "-f", "json"], stderr=subprocess.DEVNULL)
            )
    cells = [
        f"{ratio_between(first, last) / control:.3f}×",
        f"{control:.3f}×",
        str(result["bursts"]),
        str(len(result["leaks"])),
    ]
    if leaks:
        cells += [f"{bytes_under(folded, name) / leaked:.0%}" for name in ("LongJob.leak", "LongJob.churn")]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*WORKLOADS, "tiny_operators:64"])
    parser.add_argument("--at-once", type=int, default=1, help="how many pairs share the core")
    parser.add_argument("--only", choices=["leaking", "healthy"])
    arguments = parser.parse_args()
    for leaks in [arguments.only == "leaking"] if arguments.only else [False, True]:
        leak_columns = ["leak's line", "innocent line"] * leaks
        print_head(
            "leaking" if leaks else "healthy",
            "target's CPU time",
            "control",
            "bursts",
            "leaks reported",
            *leak_columns,
        )
        with ThreadPoolExecutor(arguments.at_once) as pool:
            rows = pool.map(measure, arguments.cases, [leaks] * len(arguments.cases))
            for case, cells in zip(arguments.cases, rows, strict=True):
                print_row(f"`{case}`", *cells)


if __name__ == "__main__":
    main()
