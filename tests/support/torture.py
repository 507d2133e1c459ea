#!/usr/bin/env python3
"""Attaches with --inject over and over, and ends each attach at a random moment, mostly by SIGKILL.

    sudo tests/support/torture.py [ROUNDS [SEED [PYTHON]]]

The target has threads, forks, takes signals, and checks its own results. Needs `make test-programs`.
"""

import collections
import contextlib
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import KILL_AT_PTRACE, MIB, RELEASE, STRESS, SYSTEM_PYTHON, Lab, patched_code_bytes, run
from system_calls import IS_X86
from timeouts import IN_GUEST, TIMEOUT, join_thread

# Only the first attach to a process maps the shim, so a new target is started every few rounds.
ROUNDS_PER_TARGET = 8
# This is somewhat more calls than it takes to install the shim in a target with this many threads.
PTRACE_CALLS = 200
COUNTED = signal.SIGRTMIN + 1

TARGET = (
    STRESS
    + f"""
import random, signal, subprocess, traceback, zlib
os.nice({19 if IN_GUEST else 5})
assert stress.count_signal({COUNTED})
"""
    + """
ROWS = [{"id": i, "name": "x" * (i % 700), "tags": [str(i)] * 3} for i in range(300)]
DIGEST = zlib.crc32(json.dumps(ROWS).encode())

def objects(generator): return zlib.crc32(json.dumps(json.loads(json.dumps(ROWS))).encode()) == DIGEST
def blocks(generator): return stress.keeps_blocks_intact(generator.getrandbits(60), 100_000)
def registers(generator): return stress.keeps_registers(500_000)
def waits(generator): return stress.waits_in_full(generator.randrange(5), 10)
def commands(generator):
    return subprocess.check_output(["/bin/echo", "well"]) == b"well\\n" and waits(generator)
def threads(generator):
    results = []
    thread = threading.Thread(target=lambda: results.append(stress.keeps_blocks_intact(1, 1000)))
    thread.start(), thread.join()
    return results == [True]
def forks(generator):
    if (child := os.fork()) == 0:
        os._exit(0 if objects(generator) and blocks(generator) else 1)
    assert (status := os.waitpid(child, 0)[1]) == 0, status
    return waits(generator)
def anything(generator): return generator.choice([objects, blocks, registers, waits, waits])(generator)

WORK = [anything, objects, blocks, blocks, registers, waits, commands, threads, forks]
laps, is_over = [0] * len(WORK), False

def repeat(index):
    generator = random.Random(f"{sys.argv[1]} {index}")
    try:
        while not is_over:
            assert WORK[index](generator), WORK[index].__name__
            assert not signal.pthread_sigmask(signal.SIG_BLOCK, []), "the signal mask"
            laps[index] += 1
    except BaseException:
        traceback.print_exc()
        os._exit(1)

def advance():
    before = laps[:]
    while any(now == then for now, then in zip(laps, before)):
        time.sleep(0.002)
def interruptions(): return advance(), advance(), stress.interrupted_waits()
def take(): kept[:] = [libc.malloc(48 * MIB)]
def give_back(): libc.free(kept.pop())
def stop_workers():
    global is_over
    is_over = True
    [worker.join() for worker in workers]
    files = [os.readlink(entry) for entry in os.scandir("/proc/self/fd")]
    return stress.counted_signals(), [name for name in files if "memfd" in name]

def serve():
    print("ready", flush=True)
    for request in sys.stdin:
        print(json.dumps(globals()[request.strip()]()), flush=True)

workers = [threading.Thread(target=repeat, args=[index]) for index in range(1, len(WORK))]
[thread.start() for thread in [*workers, threading.Thread(target=serve)]]
# The profiler runs its remote system calls in the main thread, so that thread does every kind of work.
repeat(0)
sys.exit()
"""
)


@contextlib.contextmanager
def signalled(pid):
    """Sends the process a signal every millisecond. Real-time signals queue, so every one must arrive."""
    sent, is_over = [], threading.Event()

    def send():
        while not is_over.wait(0.001):
            sent.append(os.kill(pid, COUNTED))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield sent
    finally:
        is_over.set()
        join_thread(sender, "the thread that sends signals")


def killed_at_ptrace_call(call):
    """Returns options for Popen that make the profiler kill itself at this call of ptrace(), from 1."""
    return {"env": {**os.environ, "LD_PRELOAD": str(KILL_AT_PTRACE), "FATAL_PTRACE_CALL": str(call)}}


def inject(lab, target, generator, *flags, **options):
    sample = generator.choice(["4k", "512k"])
    return lab.start("-p", target.pid, "--inject", "--sample", sample, *flags, program=RELEASE, **options)


def clean_run(lab, target, generator):
    interruptions = target.call("interruptions")
    profiler = inject(lab, target, generator)
    profiler.wait_for_log("^attached")
    target.call("take")
    profile = profiler.stop()
    target.call("give_back")
    assert 48 * MIB <= profile.under("take", "malloc") < 50 * MIB, profile.log
    # On arm64, a wait that begins just as its thread is interrupted cannot be restarted.
    is_restarted = target.call("interruptions") == interruptions
    assert is_restarted or not IS_X86
    # The warning that the shim could not be removed advises this command.
    assert "pyheapbpf detach" not in profile.log, profile.log
    assert patched_code_bytes(target.pid) == 0
    return None if is_restarted else "clean run, but a wait failed with EINTR"


def killed_by_timer(lab, target, generator):
    profiler = inject(lab, target, generator)
    time.sleep(generator.uniform(0, 0.4))
    profiler.process.kill()
    assert profiler.process.wait() == -signal.SIGKILL, profiler.log


def killed_in_ptrace(lab, target, generator):
    """The kill comes while the shim is installed or, at a later call, removed. The run may also finish."""
    call = generator.randint(1, PTRACE_CALLS * generator.choice([1, 2]))
    profiler = inject(lab, target, generator, "-d", "0.01", **killed_at_ptrace_call(call))
    status = profiler.process.wait()
    assert status in (0, -signal.SIGKILL), profiler.log
    return "not killed after all" if status == 0 else "killed in removal" if "live:" in profiler.log else None


def detach(target, generator):
    if generator.random() < 0.5:
        run(
            "detach",
            "-p",
            target.pid,
            program=RELEASE,
            **killed_at_ptrace_call(generator.randint(1, PTRACE_CALLS)),
        )
    result = run("detach", "-p", target.pid, program=RELEASE)
    assert result.returncode == 0, result.stderr
    assert patched_code_bytes(target.pid) == 0


def run_rounds(lab, python, generator, rounds, counts):
    target = lab.target(TARGET, python=python, arguments=[generator.random()])
    with signalled(target.pid) as sent:
        for _ in range(rounds):
            [ending] = generator.choices([clean_run, killed_by_timer, killed_in_ptrace], [1, 1, 3])
            counts[ending(lab, target, generator) or ending.__name__.replace("_", " ")] += 1
            target.call("advance")
            assert re.search(r"^TracerPid:\t0$", Path(f"/proc/{target.pid}/status").read_text(), re.M)
            if generator.random() < 0.4:
                detach(target, generator)
    assert target.call("stop_workers") == [len(sent), []]
    assert target.finish() == 0


def torture(rounds, seed, python=SYSTEM_PYTHON):
    """Returns how many rounds ended in each way."""
    counts = collections.Counter()
    for first in range(0, rounds, ROUNDS_PER_TARGET):
        with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Lab(Path(scratch))) as lab:
            # A target that hangs is killed, which fails whatever was waiting for it.
            watchdog = threading.Timer(TIMEOUT, lambda lab=lab: lab.processes[0].kill())
            watchdog.start()
            try:
                generator = random.Random(f"{seed} {first}")
                run_rounds(lab, python, generator, min(ROUNDS_PER_TARGET, rounds - first), counts)
            finally:
                watchdog.cancel()
    return counts


if __name__ == "__main__":
    rounds, seed, python = [*sys.argv[1:], *["2000", "1", SYSTEM_PYTHON][len(sys.argv) - 1 :]]
    print(*(f"{count:5} {ending}" for ending, count in torture(int(rounds), seed, python).items()), sep="\n")
