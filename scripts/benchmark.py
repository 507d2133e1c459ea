#!/usr/bin/env python3
"""Measures what profiling costs:  sudo PYTHON scripts/benchmark.py [WORKLOAD...]

PYTHON must be able to import torch. Two copies of a workload share one core, so that both meet the same
noise, and only one is profiled. The profiler has another core. Prints a Markdown table of medians.
"""

import contextlib
import os
import pickle
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

PROFILER = Path(__file__).resolve().parent.parent / "build/pyheapbpf"
ROUNDS = 5
Step = Callable[[], object]


def training_step(layers: Callable[[Any], list[Any]], *shape: int) -> Step:
    torch: Any = __import__("torch")
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*layers(torch.nn))
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(shape)

    def step() -> None:
        model.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def tiny_operators() -> tuple[Step, int]:
    return training_step(lambda nn: [nn.Linear(192, 192), nn.Tanh(), nn.Linear(192, 192)], 64, 192), 2000


def convolutions() -> tuple[Step, int]:
    return training_step(lambda nn: [nn.Conv2d(8, 48, 3), nn.GELU(), nn.Conv2d(48, 48, 3)], 32, 8, 32, 32), 40


def large_arrays() -> tuple[Step, int]:
    numpy: Any = __import__("numpy")
    return lambda: numpy.sqrt(numpy.arange(2e6) + 1).sum(), 250


def small_objects() -> tuple[Step, int]:
    rows = pickle.dumps([{"path": f"images/{i}.png", "box": [i, i + 0.5]} for i in range(5000)])
    return lambda: pickle.loads(rows), 500


def only_malloc() -> tuple[Step, int]:
    size = 1000
    return lambda: [len(bytes(size)) for _ in range(1000)], 3000


WORKLOADS = {f.__name__: f for f in (tiny_operators, convolutions, large_arrays, small_objects, only_malloc)}


class Costs(NamedTuple):
    slowdown: float
    attach_s: float
    stop_s: float
    resident_mib: float


def serve(name: str) -> None:
    step, count = WORKLOADS[name]()
    step()
    input("ready\n")
    start = time.process_time()
    for _ in range(count):
        step()
    input(f"{time.process_time() - start}\n")


@contextlib.contextmanager
def started(cpu: int, *command: object) -> Iterator[Any]:
    pinned = ["taskset", "-c", str(cpu), "setarch", "-R", *map(str, command)]
    pipe, env = subprocess.PIPE, {**os.environ, "PYTHONHASHSEED": "1"}
    with subprocess.Popen(
        pinned, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1, env=env
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def measure(name: str) -> Costs:
    cpus = sorted(os.sched_getaffinity(0))
    command = (sys.executable, __file__, "--serve", name)
    with started(cpus[0], *command) as watched, started(cpus[0], *command) as plain:
        for copy in (watched, plain):
            if copy.stdout.readline() != "ready\n":
                sys.exit(copy.stderr.read())
        start = time.monotonic()
        with started(cpus[-1], PROFILER, "-p", watched.pid, "--view", "alloc") as profiler:
            if not (line := profiler.stderr.readline()).startswith("attached"):
                sys.exit(line)
            attach_s = time.monotonic() - start
            for copy in (watched, plain):
                copy.stdin.write("\n")
            slowdown = float(watched.stdout.readline()) / float(plain.stdout.readline())
            peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{profiler.pid}/status").read_text())[0]
            start = time.monotonic()
            profiler.send_signal(signal.SIGINT)
            if "serve (" not in profiler.stdout.read():
                sys.exit("the profile does not hold the workload")
            return Costs(slowdown, attach_s, time.monotonic() - start, int(peak_kib) / 1024)


def main(names: list[str]) -> None:
    print("| workload | target's CPU time | range | attach | SIGINT to result | profiler's memory |")
    print("|---|---|---|---|---|---|")
    for name in names:
        rounds = sorted(measure(name) for _ in range(ROUNDS))
        median = Costs(*map(statistics.median, zip(*rounds, strict=True)))
        print(
            f"| `{name}` | {median.slowdown:.2f}× | {rounds[0].slowdown:.2f} to {rounds[-1].slowdown:.2f} "
            f"| {median.attach_s * 1000:.0f} ms | {median.stop_s * 1000:.0f} ms "
            f"| {median.resident_mib:.0f} MiB |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2])
    else:
        main(sys.argv[1:] or list(WORKLOADS))
