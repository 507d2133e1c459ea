#!/usr/bin/env python3
"""Measures what a profiler that is left on costs the machine, and prints a table. Run it as root.

It records a steady job of 8 GiB with `-i 10` for four minutes, scans included. Then it stops the profiler,
and compares the speed of a page fault loop outside the job before and after.
"""

import re
import signal
import statistics
import sys
import tempfile
import time
from os import kill, sysconf
from pathlib import Path

from paired_runs import TARGET_CPU, attached, peak_mib, print_head, print_row, started
from workloads import Step, only_faults

STEADY_JOB = """
import sys, time
kept = [b"x" * (1 << 16) for _ in range(int(sys.argv[1]) << 14)]
print(flush=True)
while True:
    batch = [{"index": index} for index in range(1000)]
    time.sleep(0.01)
"""
WATCHED_SECONDS = 240
OUTSIDE_SECONDS = 20


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / sysconf("SC_CLK_TCK")


def maps_mib(pid: int) -> float:
    infos = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir()]
    return sum(int(re.findall(r"memlock:\s*(\d+)", info)[0]) for info in infos if "map_type" in info) / 2**20


def mapped_maps_mib(pid: int) -> float:
    """The ring buffer is among the tables, and the resident size has it twice more."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"bpf-map\n(?:.*\n)*?Rss: +(\d+)", smaps))) / 1024


def fastest_step(step: Step) -> float:
    """Noise only adds time, so this is a low quantile."""
    end, times = time.monotonic() + OUTSIDE_SECONDS, []
    while time.monotonic() < end:
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    return statistics.quantiles(times, n=10)[0]


def main() -> None:
    print_head("the profiler", "")
    with tempfile.TemporaryDirectory() as heap:
        flags = "-i", "10", "-o", heap, "-f", "pprof"
        with started(TARGET_CPU, sys.executable, "-c", STEADY_JOB, 0) as job:
            job.stdout.readline()
            with attached(job.pid, *flags) as profiler:
                time.sleep(12)
                own = peak_mib(profiler.pid) - mapped_maps_mib(profiler.pid)
                print_row("peak resident memory, for one small process", f"{own:.0f} MiB")
                print_row("its tables in the kernel", f"{maps_mib(profiler.pid):.0f} MiB")
        with started(TARGET_CPU, sys.executable, "-c", STEADY_JOB, 8) as job:
            job.stdout.readline()
            with attached(job.pid, *flags) as profiler:
                time.sleep(60)
                first = cpu_seconds(profiler.pid)
                print_row("share of a core beside 8 GiB, first minute", f"{first / 60:.1%}")
                time.sleep(WATCHED_SECONDS - 60)
                later = (cpu_seconds(profiler.pid) - first) / (WATCHED_SECONDS - 60)
                print_row("in the next three minutes", f"{later:.1%}")
                step = only_faults()
                beside = fastest_step(step)
                kill(profiler.pid, signal.SIGINT)
                profiler.stderr.read()
            print_row("a page fault loop outside the job", f"{beside / fastest_step(step):.3f}×")


if __name__ == "__main__":
    main()
