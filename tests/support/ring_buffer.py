"""Lets a test wait for the profiler to catch up with its BPF ring buffer, instead of pacing the target."""

import contextlib
import ctypes
import mmap
import os
from pathlib import Path

from timeouts import wait_for

SYS_PIDFD_GETFD = 438
BPF_MAP_TYPE_RINGBUF = 27
# BPF wakes the event thread when this much is unread (wakeup_flag() in bpf/state.h). It is less than 30,000
# events, and the smallest map of blocks has room for 65,536 more when the profiler starts to downsample.
WAKEUP_BYTES = 1 << 20


def find_ring_fd(pid):
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if f"\nmap_type:\t{BPF_MAP_TYPE_RINGBUF}\n" in path.read_text():
                return int(path.name)
    raise AssertionError(f"process {pid} has no BPF ring buffer")


@contextlib.contextmanager
def map_positions(pid):
    """Maps the ring's first two pages read-only. They start with the consumer and producer positions."""
    with contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(pid)
        stack.callback(os.close, pidfd)
        fd = ctypes.CDLL(None, use_errno=True).syscall(SYS_PIDFD_GETFD, pidfd, find_ring_fd(pid), 0)
        assert fd >= 0, os.strerror(ctypes.get_errno())
        stack.callback(os.close, fd)
        pages = stack.enter_context(mmap.mmap(fd, 2 * mmap.PAGESIZE, prot=mmap.PROT_READ))
        yield stack.enter_context(memoryview(pages).cast("Q"))


def call_in_batches(profiler, target, function, times):
    """Calls the target's function `times` times, and lets the profiler catch up after each call.

    If one call makes up to 20,000 events, none is lost, however little processor time the profiler gets.
    """
    with map_positions(profiler.process.pid) as words:

        def has_caught_up():
            assert profiler.process.poll() is None, profiler.log
            return words[mmap.PAGESIZE // 8] - words[0] < WAKEUP_BYTES

        for _ in range(times):
            target.call(function)
            wait_for(has_caught_up, "the profiler to read its ring buffer")
