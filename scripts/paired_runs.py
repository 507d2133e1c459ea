"""Measures a slowdown by running two copies of a workload, of which only one is profiled.

The copies share one core and run at the same time, so machine noise affects both equally.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

SCRIPTS = Path(__file__).resolve().parent
PROFILER = SCRIPTS.parent / "build/pyheapbpf"
TARGET_CPU, *_, PROFILER_CPU = sorted(os.sched_getaffinity(0))


class Child(NamedTuple):
    pid: int
    stdin: IO[str]
    stdout: IO[str]
    stderr: IO[str]


@contextlib.contextmanager
def started(cpu: int, *command: object) -> Iterator[Child]:
    pinned = ["taskset", "-c", str(cpu), "setarch", "-R", *map(str, command)]
    pipe, env = subprocess.PIPE, {**os.environ, "PYTHONHASHSEED": "1"}
    with subprocess.Popen(
        pinned, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1, env=env, start_new_session=True
    ) as process:
        assert process.stdin and process.stdout and process.stderr
        try:
            yield Child(process.pid, process.stdin, process.stdout, process.stderr)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


class Copy:
    """A process that runs scripts/workloads.py."""

    def __init__(self, process: Child) -> None:
        self.process = process
        self.pid = int(self.answer())

    def send(self, expression: str) -> None:
        self.process.stdin.write(f"{expression}\n")

    def answer(self) -> str:
        return self.process.stdout.readline() or sys.exit(self.process.stderr.read())

    def ask(self, expression: str) -> str:
        self.send(expression)
        return self.answer()


@contextlib.contextmanager
def copy_of(case: str, launcher: Sequence[str] = ()) -> Iterator[Copy]:
    with started(TARGET_CPU, sys.executable, "-B", *launcher, SCRIPTS / "workloads.py", case) as process:
        yield Copy(process)


@contextlib.contextmanager
def attached(pid: int, *flags: str) -> Iterator[Child]:
    with started(PROFILER_CPU, PROFILER, "-p", pid, *flags) as profiler:
        log = ""
        while "attached to" not in log:
            log += profiler.stderr.readline() or sys.exit(log)
        yield profiler


def warm_up(*copies: Copy) -> None:
    for copy in copies:
        copy.ask("step() and None")


def slowdown(profiled: Copy, baseline: Copy) -> float:
    profiled.send("seconds_per_step(step, leads=True)")
    baseline.send("seconds_per_step(step, leads=False)")
    return float(profiled.answer()) / float(baseline.ask(""))


def finish(profiler: Child, profiled: Copy) -> float:
    """Returns the time from SIGINT to the result. The profiler must have been given --view alloc."""
    profiled.ask("last_block()")
    start = time.monotonic()
    os.kill(profiler.pid, signal.SIGINT)
    if "last_block (" not in profiler.stdout.read():
        sys.exit("the profiler stopped tracking allocations before the workload ended")
    return time.monotonic() - start


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
