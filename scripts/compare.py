#!/usr/bin/env python3
"""Compares both modes with other profilers:  sudo PYTHON scripts/compare.py [WORKLOAD...]

PYTHON needs torch, memray and scalene, and `memray attach` needs gdb. `make bench` installs them.
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from paired_runs import (
    PROFILER_CPU,
    Copy,
    attached,
    copy_of,
    finish,
    peak_mib,
    print_head,
    print_row,
    slowdown,
    warm_up,
)
from workloads import WORKLOADS

ROUNDS = 3
PAUSE_ROUNDS = 7


class Costs(NamedTuple):
    slowdown: float
    inside_mib: float
    cpu_share: float = 0
    outside_mib: float = 0


def cpu_seconds(pid: int) -> float:
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def kernel_maps_mib(pid: int) -> float:
    sizes = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found = re.findall(r"^memlock:\s*(\d+)\nmap_id:\s*(\d+)", path.read_text(), re.M)
            sizes.update({number: int(size) for size, number in found})
    return sum(sizes.values()) / 2**20


def ours(*flags: str) -> Callable[[str, Copy], Costs]:
    def measure(case: str, baseline: Copy) -> Costs:
        with copy_of(case) as profiled, attached(profiled.pid, "--view", "alloc", *flags) as profiler:
            warm_up(profiled)
            start_s, start_cpu_s = time.monotonic(), cpu_seconds(profiler.pid)
            ratio = slowdown(profiled, baseline)
            share = (cpu_seconds(profiler.pid) - start_cpu_s) / (time.monotonic() - start_s)
            outside_mib = peak_mib(profiler.pid) + kernel_maps_mib(profiler.pid)
            inside_mib = peak_mib(profiled.pid) - peak_mib(baseline.pid)
            finish(profiler, profiled)
            return Costs(ratio, inside_mib, share, outside_mib)

    return measure


def peer(start: str = "None", launcher: str = "") -> Callable[[str, Copy], Costs]:
    """Measures another profiler. These run inside the target, so their CPU time is part of the slowdown."""

    def measure(case: str, baseline: Copy) -> Costs:
        with tempfile.TemporaryDirectory() as scratch:
            result = Path(scratch, "result")
            with copy_of(case, launcher.format(result=result).split()) as profiled:
                profiled.ask(start.format(result=result))
                warm_up(profiled)
                ratio = slowdown(profiled, baseline)
                written_mib = result.stat().st_blocks * 512 / 2**20 if result.exists() else 0
                return Costs(ratio, peak_mib(profiled.pid) - peak_mib(baseline.pid), 0, written_mib)

    return measure


MEMRAY = "(tracker := __import__('memray').Tracker('{{result}}', trace_python_allocators={})).__enter__()"
TOOLS = {
    "read-only": ours(),
    "`--inject`": ours("--inject"),
    "memray": peer(MEMRAY.format(False)),
    "memray, objects": peer(MEMRAY.format(True)),
    "Scalene": peer(launcher="-m scalene --cli --cpu --memory --outfile {result}"),
    "tracemalloc": peer("__import__('tracemalloc').start()"),
}


def one_round(case: str) -> Iterator[Costs]:
    """Measures each tool once. They take turns, so that a period of machine noise affects them all."""
    for measure in TOOLS.values():
        with copy_of(case) as baseline:
            warm_up(baseline)
            yield measure(case, baseline)


def compare(case: str) -> list[Costs]:
    rounds = [list(one_round(case)) for _ in range(ROUNDS)]
    return [Costs(*map(statistics.median, zip(*turns, strict=True))) for turns in zip(*rounds, strict=True)]


@contextlib.contextmanager
def memray_attached(pid: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            "taskset",
            "-c",
            PROFILER_CPU,
            sys.executable,
            "-m",
            "memray",
            "attach",
            "-o",
            f"{scratch}/heap",
            pid,
        ]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        yield


@contextlib.contextmanager
def nothing_attached(_: int) -> Iterator[None]:
    time.sleep(0.3)
    yield


ATTACHERS: dict[str, Callable[[int], contextlib.AbstractContextManager[object]]] = {
    "nothing, for 0.3 s": nothing_attached,
    "read-only": attached,
    "`--inject`": lambda pid: attached(pid, "--inject"),
    "memray": memray_attached,
}


def attach_pause(attach: Callable[[int], contextlib.AbstractContextManager[object]]) -> tuple[float, float]:
    """Returns the longest pause and the time that the attach took, both in seconds.

    The pause is measured by a thread that only reads the clock, in a process with 32 sleeping threads.
    """
    with copy_of("tiny_operators") as target:
        target.ask("(threads := ThreadPoolExecutor(32)).map(time.sleep, [600] * 32) and None")
        target.send("longest_pause()")
        start_s = time.monotonic()
        with attach(target.pid):
            attach_s = time.monotonic() - start_s
            return float(target.ask("")), attach_s


def main(cases: list[str]) -> None:
    os.sched_setaffinity(0, {PROFILER_CPU})
    costs = {}
    print_head("target's CPU time", *TOOLS)
    for case in cases:
        costs[case] = compare(case)
        print_row(f"`{case}`", *(f"{cost.slowdown:.2f}×" for cost in costs[case]))
    print_head("MiB in the target + outside", *TOOLS)
    for case, row in costs.items():
        print_row(f"`{case}`", *(f"{round(cost.inside_mib)} + {cost.outside_mib:.0f}" for cost in row))
    print_head("profiler's share of a core", *list(TOOLS)[:2])
    for case, row in costs.items():
        print_row(f"`{case}`", *(f"{cost.cpu_share:.1%}" for cost in row[:2]))
    print_head("attach", "longest pause", "range", "until it records")
    for name, attach in ATTACHERS.items():
        pauses, times = zip(*(attach_pause(attach) for _ in range(PAUSE_ROUNDS)), strict=True)
        span = f"{min(pauses) * 1000:.1f} to {max(pauses) * 1000:.1f}"
        print_row(
            name, f"{statistics.median(pauses) * 1000:.1f} ms", span, f"{statistics.median(times):.2f} s"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name in WORKLOADS if name != "only_faults"])
