#!/usr/bin/env python3
"""Kills a recording profiler at random moments, every third time on a full disk.

sudo tests/support/random_kills.py [ROUNDS [SEED]]
"""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

from harness import MIB, RELEASE, Lab, Profile, mounted_disk, report, run

SOURCE = """
def churn():
    for turn in range(1 << 60):
        kept.append(eval(compile("bytearray(MIB)", f"made_up_{turn % 300}.py", "eval")))
        del kept[:-300]
        time.sleep(0.001)
threading.Thread(target=churn, daemon=True).start()
def is_intact(): return all(len(block) == MIB and not any(block[:64]) for block in list(kept))
"""


def kill_once(lab, target, disk, generator, is_full):
    """Most kills come after the attach. With a snapshot every 0.1 s, many come while one is being written."""
    mode = generator.choice([["--inject"], []])
    profiler = lab.start(
        "-p", target.pid, *mode, "-i", "0.1", "-o", disk / "heap", "--keep", "1M", program=RELEASE
    )
    if is_full or generator.random() < 0.8:
        profiler.wait_for_log("^attached")
    if is_full:
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(bytes(4 * MIB))
    time.sleep(generator.uniform(0, 0.7))
    profiler.process.kill(), profiler.process.wait()


def kill_at_random(directory, rounds, seed):
    """Returns how many times the recording opened with no file skipped, and the target answered."""
    generator, passed = random.Random(seed), 0
    with contextlib.closing(Lab(directory)) as lab, mounted_disk(directory / "disk", "4m") as disk:
        target = lab.target(SOURCE)
        assert (
            run("-p", target.pid, "-d", "0.3", "-i", "0.1", "-o", disk / "heap", program=RELEASE).returncode
            == 0
        )
        for turn in range(rounds):
            kill_once(lab, target, disk, generator, is_full=turn % 3 == 2)
            result = run("report", disk / "heap", program=RELEASE)
            assert result.returncode == 0 and "skipped" not in result.stderr, result.stderr
            assert (
                Profile(result.stdout).under("churn")
                and Profile((disk / "heap/latest.folded").read_text()).stacks
            )
            assert target.call("is_intact")
            (disk / "filler").unlink(missing_ok=True)
            assert run("detach", "-p", target.pid, program=RELEASE).returncode == 0
            passed += 1
        assert all(report(path, program=RELEASE) for path in (disk / "heap").glob("2*.pb.gz"))
    return passed


if __name__ == "__main__":
    rounds, seed = [*map(int, sys.argv[1:]), *(100, 0)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as directory:
        print(f"{kill_at_random(Path(directory), rounds, seed)} of {rounds} rounds passed")
