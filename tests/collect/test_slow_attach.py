"""Slow work for one process or file must not make the profiler lose the events of a busy process."""

import contextlib
import fcntl
import os
import signal

import pytest
from harness import MIB, RELEASE, compile_c
from timeouts import run_command, wait_for

# With --sample 1, a block's allocation and free take at least this much of the kernel's ring buffer.
BYTES_PER_BLOCK = 128
RING_BYTES = 16 * MIB

# The thread waits in the kernel for the child of its vfork, where ptrace cannot stop it.
UNSTOPPABLE_THREAD = """
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>
static volatile int has_forked;
static void *wait_for_child(void *unused) {
    if (vfork() == 0) { prctl(PR_SET_PDEATHSIG, 9); has_forked = 1; pause(); }
    return unused;
}
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, 0, wait_for_child, 0);
    while (!has_forked) usleep(100);
}
"""


def test_a_thread_that_will_not_stop_costs_a_busy_process_no_event(lab):
    preload = compile_c(UNSTOPPABLE_THREAD, lab.directory / "unstoppable.so", "-shared", "-fPIC", "-pthread")
    source = f"""
import subprocess
def start_child():
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    kept.append(subprocess.Popen(command, env={{"LD_PRELOAD": "{preload}"}}))
def work(): native.churn(5000, 100), kept.append(libc.malloc(MIB)), time.sleep(0.05)
"""
    target = lab.target(source)
    profiler = lab.attach(target, "--inject", "--sample", "1", program=RELEASE)
    target.call("start_child")
    rounds = 0

    def has_given_up():
        nonlocal rounds
        target.call()
        rounds += 1
        return "does not stop" in profiler.log

    wait_for(has_given_up, "the profiler to give up on the child")
    profile = profiler.stop()
    assert rounds * 5000 * BYTES_PER_BLOCK > RING_BYTES
    assert profile.lost == 0
    assert profile.under("work", "malloc") == pytest.approx(rounds * MIB, abs=MIB / 2)


@contextlib.contextmanager
def opening_blocks(path):
    """Makes others wait when they open the file. Yields a function that tells whether one is waiting."""
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    fd = os.open(path, os.O_RDWR)
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_WRLCK
    finally:
        os.close(fd)
        signal.signal(signal.SIGIO, handler)


def test_a_debug_file_that_loads_slowly_costs_a_busy_process_no_event(lab):
    code = (
        "#include <stdlib.h>\nchar *take(void) { char *block = malloc(32 << 20); *block = 1; return block; }"
    )
    library = compile_c(code, lab.directory / "libslow.so", "-g", "-shared", "-fPIC")
    debug = lab.directory / "slow.debug"
    rounds = 150  # Their events would overflow the ring buffer, even without their native stacks.
    run_command(["objcopy", "--only-keep-debug", library, debug], check=True)
    run_command(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", library], check=True)
    source = f"""
slow = ctypes.CDLL("{library}")
def leak(): slow.take()
def in_worker():
    for _ in range(rounds):
        native.churn(1000, 100), kept.append(libc.malloc(MIB)), time.sleep(0.01)
def work():
    if not os.fork():
        os.read(go[0], 1), in_worker(), os.write(done[1], b"!"), time.sleep(600)
def run_worker(): os.write(go[1], b"!"), os.read(done[0], 1)
go, done, rounds = os.pipe(), os.pipe(), {rounds}
"""
    target = lab.target(source)
    target.call()
    profiler = lab.attach(target, "--native", "--sample", "1", program=RELEASE)
    with opening_blocks(debug) as is_waiting:
        target.call("leak")
        wait_for(is_waiting, "the profiler to open the debug file")
        target.call("run_worker")
    profile = profiler.stop()
    assert profile.lost == 0
    assert profile.under("in_worker", "malloc") == pytest.approx(rounds * MIB, abs=MIB / 2)
    [stack] = [stack for stack in profile.large() if stack.has("leak")]
    assert stack.frames[-1] == "take (<stdin>:2)"
