#!/usr/bin/env python3
"""Checks that the profiler's memory and disk use stay bounded while a job keeps adding workers and code.

Run it as root:  soak.py [MINUTES [PROFILER_OPTION...]]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROFILER = Path(__file__).resolve().parent.parent / "build/pyheapbpf"
KEEP_BYTES = 32 << 20
SETTLING_PARTS = 6
GROWTH_MAX = 0.05

# Each turn forks a worker, and runs 24 new functions from 24 new files. Every 20th turn starts a new
# interpreter. Turns are paced by the clock, because the profiler's memory use depends on their rate.
JOB = """
import collections, itertools, os, subprocess, sys, time
cache, kept = collections.deque(maxlen=100), []
def run_fresh(name):
    scope = {}
    source = f"def {name}(): return bytearray(600_000), [str(i) for i in range(200)]"
    exec(compile(source, f"{name}.py", "exec"), scope)
    cache.append(scope[name]())
    time.sleep(0.01)
def leak(): kept.append(b"x" * 30_000)
print("ready", flush=True)
for turn in itertools.count():
    time.sleep(0.4 - time.monotonic() % 0.4)
    worker = os.fork()
    for step in range(12):
        run_fresh(f"step_{turn}_{step}_{worker}")
    if not worker:
        os._exit(0)
    os.waitpid(worker, 0)
    leak()
    if turn % 20 == 0:
        subprocess.run([sys.executable, "-c", "import json, time; time.sleep(0.05); bytearray(1 << 20)"])
"""


def kibibytes(status: str, field: str) -> int:
    return sum(map(int, re.findall(rf"^{field}:\s+(\d+)", status, re.M)))


def read_profiler(pid: int) -> tuple[int, int, int, int]:
    """Returns the profiler's resident, anonymous and BPF map memory in KiB, and its descriptor count."""
    status = Path(f"/proc/{pid}/status").read_text()
    infos = subprocess.run(f"cat /proc/{pid}/fdinfo/*", shell=True, capture_output=True, text=True).stdout
    maps = sum(kibibytes(info, "memlock") for info in infos.split("pos:") if "map_type" in info) >> 10
    return kibibytes(status, "VmRSS"), kibibytes(status, "RssAnon"), maps, infos.count("pos:")


def disk_bytes(directory: Path) -> int:
    return int(subprocess.run(["du", "-sB1", directory], capture_output=True, text=True).stdout.split()[0])


def watch(pid: int, heap: Path, minutes: int) -> tuple[list[int], int]:
    """Returns the profiler's peak resident KiB in each minute, and its peak disk use in bytes."""
    resident, most_on_disk = [], 0
    print("minute  resident KiB  anonymous KiB  maps KiB  descriptors  disk KiB")
    for minute in range(1, minutes + 1):
        readings, end = [], time.monotonic() + 60
        while time.monotonic() < end:
            time.sleep(1)
            readings.append((*read_profiler(pid), disk_bytes(heap) >> 10))
        highest = [max(column) for column in zip(*readings, strict=True)]
        print(f"{minute:6}" + "{:14}{:15}{:10}{:13}{:10}".format(*highest), flush=True)
        resident.append(highest[0])
        most_on_disk = max(most_on_disk, highest[-1] << 10)
    return resident, most_on_disk


def soak(heap: Path, minutes: int, options: list[str]) -> bool:
    with subprocess.Popen([sys.executable, "-c", JOB], stdout=subprocess.PIPE) as job:
        assert job.stdout and job.stdout.readline()
        command = [str(PROFILER), "-p", str(job.pid), "-i", "1", "-o", str(heap), "--keep", str(KEEP_BYTES)]
        with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as profiler:
            try:
                resident, most_on_disk = watch(profiler.pid, heap, minutes)
            finally:
                profiler.terminate()
                profiler.wait()
                job.kill()
    result = json.loads(subprocess.check_output([PROFILER, "report", heap, "-f", "json"]))
    settled = max(minutes // SETTLING_PARTS, 1)
    growth = max(resident[settled - 1 :]) / resident[settled - 1] - 1
    growing = [finding["function"] for finding in result["findings"] if finding["verdict"] == "growing"]
    print(f"resident after minute {settled}: {growth:+.1%}; disk: {most_on_disk / KEEP_BYTES:.1%} of --keep")
    print(f"losses: {result['losses']}; growing: {growing}")
    return growth < GROWTH_MAX and most_on_disk <= KEEP_BYTES and "leak" in growing


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not soak(Path(scratch, "heap"), int(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2:]))
