#!/usr/bin/env python3
"""Measures pyheapbpf's overhead, and prints a table of medians. `make bench` compares other profilers.

Run it as `sudo PYTHON scripts/benchmark.py ARGUMENTS`, with a PYTHON that can import torch:

[--inject] [--native] [WORKLOAD[:PROCESSES]...]
    Runs two copies of each workload, and profiles one of them from another core. With PROCESSES, each copy
    first forks idle workers until it has that many processes.
--outside [WORKLOAD...]
    Measures the slowdown of a process that is not part of the profiled job.
--report
    Times `pyheapbpf report` on a recording that has many stacks.
--gpu
    Times the probe that --view gpu uses.
--scans [WORKLOAD...]
    Measures what the scans for holders and their watchpoints add to the slowdown, over the first 10 s.
--threads
    Times the pause of --inject in a process with many threads, and fails if it is 20 ms or more.
"""

import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from paired_runs import (
    PROFILER,
    PROFILER_CPU,
    TARGET_CPU,
    Child,
    attached,
    copy_of,
    finish,
    peak_mib,
    print_head,
    print_row,
    slowdown,
    started,
    warm_up,
)
from workloads import WORKLOADS, Step

ROUNDS = 5
OUTSIDE_ROUNDS = 40
OUTSIDE_TURN_S = 0.25


class Costs(NamedTuple):
    slowdown: float
    estimate: float
    attach_s: float
    stop_s: float
    resident_mib: float


def measure(case: str, flags: list[str]) -> Costs:
    with copy_of(case) as profiled, copy_of(case) as baseline:
        start = time.monotonic()
        with attached(profiled.pid, "-v", "--view", "alloc", *flags) as profiler:
            attach_s = time.monotonic() - start
            warm_up(profiled, baseline)
            ratio, resident_mib = slowdown(profiled, baseline), peak_mib(profiler.pid)
            stop_s = finish(profiler, profiled)
            estimate = float(re.findall(r"slowdown: about ([\d.]+)x", profiler.stderr.read())[0])
            return Costs(ratio, estimate, attach_s, stop_s, resident_mib)


def step_times(step: Step) -> Iterator[float]:
    end = time.monotonic() + OUTSIDE_TURN_S
    while time.monotonic() < end:
        start = time.process_time()
        step()
        yield time.process_time() - start


def measure_outside(name: str) -> str:
    """Returns a table row with the slowdown of this process while another process is profiled.

    The kernel's page fault tracepoints are on for all processes or for none, so this alternates between
    attached and detached. Noise only adds time, so it compares the fastest steps. The control compares two
    detached periods with each other.
    """
    step = WORKLOADS[name]()
    times: dict[str, list[float]] = {"off": [], "on": [], "control": []}
    with started(PROFILER_CPU, sys.executable, "-c", "input('\\n')") as job:
        job.stdout.readline()
        for _ in range(OUTSIDE_ROUNDS):
            times["control"] += step_times(step)
            times["off"] += step_times(step)
            with attached(job.pid):
                times["on"] += step_times(step)
    off, on, control = (statistics.quantiles(turns, n=50)[0] for turns in times.values())
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    steps = list(step_times(step))
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
    return f"| `{name}` | {on / off:.3f}× | {control / off:.3f}× | {faults / len(steps) / off:,.0f} |"


MANY_STACKS = """
kept = []
def branch(levels):
    if levels:
        branch(levels - 1)
        branch(levels - 1)
    else:
        kept.append(bytearray(4096))
def descend(levels):
    descend(levels - 1) if levels else branch(17)
descend(20)
"""


def seconds_to_open(url: str, scratch: str) -> float:
    flags = (
        "--headless --disable-gpu --disable-background-networking --disable-component-update --no-first-run"
    )
    # Chromium's sandbox does not run as root, and the benchmark does.
    own = "--no-sandbox", f"--user-data-dir={scratch}/chromium", f"--screenshot={scratch}/page.png"
    start = time.monotonic()
    subprocess.run(
        ["chromium", *flags.split(), *own, "--window-size=1200,2400", url], check=True, capture_output=True
    )
    return time.monotonic() - start


def measure_report() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        recording, result = Path(scratch, "heap.pb.gz"), Path(scratch, "result")
        launch = [
            str(PROFILER),
            "--sample",
            "4k",
            "-o",
            str(recording),
            "--",
            sys.executable,
            "-c",
            MANY_STACKS,
        ]
        subprocess.run(launch, check=True)
        print("| format | time | size |\n|---|---|---|")
        for name in ("summary", "json", "html", "svg", "speedscope", "pprof", "folded"):
            times = []
            for _ in range(ROUNDS):
                start = time.monotonic()
                subprocess.run([PROFILER, "report", recording, "-f", name, "-o", result], check=True)
                times.append(time.monotonic() - start)
            print(
                f"| `{name}` | {statistics.median(times):.2f} s | {result.stat().st_size / 1024:,.0f} KiB |"
            )
        print(f"{len(result.read_bytes().splitlines()):,} stacks")
        subprocess.run([PROFILER, "report", recording, "-o", f"{result}.html"], check=True)
        seconds = statistics.median(seconds_to_open(f"file://{result}.html", scratch) for _ in range(ROUNDS))
        blank = statistics.median(seconds_to_open("about:blank", scratch) for _ in range(ROUNDS))
        print(f"Chromium starts and paints the report in {seconds:.2f} s, and a blank page in {blank:.2f} s")


GPU_REPORTS = """
import ctypes, os, sys, time, torch
path = next(line.split()[-1] for line in open("/proc/self/maps") if line.endswith("/libc10.so\\n"))
report = ctypes.PyDLL(path)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
def seconds_per_block(depth):
    if depth > 2:
        return seconds_per_block(depth - 1)
    start = time.process_time()
    for _ in range(20_000):
        report(4096, 512, 512, 512, 1), report(4096, -512, 0, 512, 1)
    return (time.process_time() - start) / 20_000
print(flush=True)
for depth in sys.stdin:
    print(seconds_per_block(int(depth)), flush=True)
"""


def measure_gpu() -> None:
    """Times the GPU probe without a GPU: the target calls libc10 as torch's allocator would."""
    print_head("Python frames", "for a block and its free")
    with started(TARGET_CPU, sys.executable, "-c", GPU_REPORTS) as target:

        def seconds(depth: int) -> float:
            print(depth, file=target.stdin, flush=True)
            return float(target.stdout.readline())

        target.stdout.readline()
        for depth in (10, 50):
            times = []
            for view in ("live", "gpu"):
                with attached(target.pid, "--inject", "--view", view):
                    times.append(statistics.median(seconds(depth) for _ in range(ROUNDS)))
            print_row(str(depth), f"{(times[1] - times[0]) * 1e6:.1f} µs")


SLEEPING_THREADS = """
import sys, threading, time
threading.stack_size(256 << 10)
for _ in range(int(sys.argv[1])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
def beat():
    while True:
        start = time.monotonic()
        time.sleep(0.001)
        gaps.append(time.monotonic() - start - 0.001)
gaps = []
threading.Thread(target=beat, daemon=True).start()
print(flush=True)
for _ in sys.stdin:
    print(max(gaps, default=0), flush=True), gaps.clear()
"""
PAUSE_S_MAX = 0.02


def measure_pauses() -> None:
    """Measures the longest delay that an attach or a detach causes a thread that wakes every millisecond."""
    print_head("sleeping threads", "longest pause", "range")
    medians = []
    for threads in (0, 2000):
        with started(TARGET_CPU, sys.executable, "-c", SLEEPING_THREADS, threads) as target:

            def longest_gap(target: Child = target) -> float:
                print(file=target.stdin, flush=True)
                return float(target.stdout.readline())

            target.stdout.readline()
            pauses = []
            for _ in range(ROUNDS):
                longest_gap()
                with attached(target.pid, "--inject", "-d", "0.1") as profiler:
                    profiler.stderr.read()
                pauses.append(longest_gap())
        medians.append(statistics.median(pauses))
        print_row(
            str(threads), f"{medians[-1] * 1e3:.1f} ms", f"{min(pauses) * 1e3:.1f} to {max(pauses) * 1e3:.1f}"
        )
    if max(medians) >= PAUSE_S_MAX:
        sys.exit(f"the median pause is not below the limit of {PAUSE_S_MAX * 1e3:.0f} ms")


SCANNED_TURNS = 4


def measure_scans(case: str) -> tuple[float, int]:
    """Returns the slowdown of a scanned copy over one with --no-scan, and the number of watchpoints set."""
    with (
        copy_of(case) as scanned,
        copy_of(case) as baseline,
        attached(baseline.pid, "-f", "json", "--no-scan"),
        attached(scanned.pid, "-f", "json", "-v", "-o", "/dev/null") as profiler,
    ):
        warm_up(scanned, baseline)
        ratio = statistics.mean(slowdown(scanned, baseline) for _ in range(SCANNED_TURNS))
        os.kill(profiler.pid, signal.SIGINT)
        return ratio, profiler.stderr.read().count("] watching ")


def compare_scans(cases: list[str]) -> None:
    print_head("workload", "CPU time, over that with `--no-scan`", "range", "watchpoints")
    for case in cases:
        rounds = sorted(measure_scans(case) for _ in range(ROUNDS))
        ratio, watchpoints = rounds[ROUNDS // 2]
        print_row(f"`{case}`", f"{ratio:.3f}×", f"{rounds[0][0]:.3f} to {rounds[-1][0]:.3f}", watchpoints)


def main(arguments: list[str]) -> None:
    flags = [argument for argument in arguments if argument in ("--inject", "--native")]
    print_head(
        "workload",
        "target's CPU time",
        "range",
        "estimate",
        "attach",
        "SIGINT to result",
        "profiler's memory",
    )
    for case in [argument for argument in arguments if argument not in flags] or WORKLOADS:
        rounds = sorted(measure(case, flags) for _ in range(ROUNDS))
        median = Costs(*map(statistics.median, zip(*rounds, strict=True)))
        print_row(
            f"`{case}`" + f" with `{' '.join(flags)}`" * bool(flags),
            f"{median.slowdown:.2f}×",
            f"{rounds[0].slowdown:.2f} to {rounds[-1].slowdown:.2f}",
            f"{median.estimate:.2f}×",
            f"{median.attach_s * 1000:.0f} ms",
            f"{median.stop_s * 1000:.0f} ms",
            f"{median.resident_mib:.0f} MiB",
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--outside"]:
        print("| workload | its CPU time | control | faults a second |\n|---|---|---|---|")
        for workload in sys.argv[2:] or WORKLOADS:
            print(measure_outside(workload), flush=True)
    elif sys.argv[1:] == ["--gpu"]:
        measure_gpu()
    elif sys.argv[1:2] == ["--scans"]:
        compare_scans(sys.argv[2:] or list(WORKLOADS))
    elif sys.argv[1:] == ["--threads"]:
        measure_pauses()
    elif sys.argv[1:] == ["--report"]:
        measure_report()
    else:
        main(sys.argv[1:])
