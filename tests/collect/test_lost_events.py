"""A profiler that is stopped, or starved, until its ring buffer overflows."""

import contextlib
import json
import signal

import pytest
from harness import MIB, finding_of

SOURCE = """
import mmap
libc.mallopt(-3, 256 << 10)  # M_MMAP_THRESHOLD
def flood(): native.churn(300_000, 100)
def allocate():
    for _ in range(52):
        kept.append(libc.malloc(MIB)), ctypes.memset(kept[-1], 1, MIB)
def release():
    while kept:
        libc.free(kept.pop())
def map_pages():
    for _ in range(52):
        pages.append(mmap.mmap(-1, MIB, flags=mmap.MAP_PRIVATE)), pages[-1].write(b"x" * 4096 * 256)
pages = []
"""


@contextlib.contextmanager
def overflowing(profiler, target):
    profiler.process.send_signal(signal.SIGSTOP)
    target.call("flood")
    yield
    profiler.process.send_signal(signal.SIGCONT)


def test_blocks_whose_events_were_lost_count_once_on_their_own_line(lab, mode):
    target = lab.target(SOURCE)
    profiler = lab.attach(target, "--sample", "1")
    with overflowing(profiler, target):
        target.call("allocate")
    profile = profiler.stop()
    assert profile.lost
    assert profile.of_kind("malloc") == pytest.approx(52 * MIB, abs=MIB)
    assert profile.of_kind("other pages") < 2 * MIB
    assert profile.under("allocate", "malloc") == pytest.approx(52 * MIB, abs=MIB)


def test_pages_are_not_taken_for_blocks_whose_release_was_lost(lab, mode):
    target = lab.target(SOURCE)
    profiler = lab.attach(target, "--sample", "1")
    target.call("allocate")
    with overflowing(profiler, target):
        target.call("release")
        target.call("map_pages")
    profile = profiler.stop()
    assert profile.of_kind("malloc") < 2 * MIB
    assert profile.under_root("[stack lost]", "other pages") == pytest.approx(52 * MIB, abs=3 * MIB)


def test_what_happened_during_a_stop_keeps_its_time(lab, mode):
    """If events were dated when they are read, this steady leak would look like one step at the end."""
    source = """
def drip():
    start = time.monotonic()
    for step in range(80):
        kept.append(libc.malloc(MIB)), time.sleep(max(start + step / 10 - time.monotonic(), 0))
"""
    target = lab.target(source)
    profiler = lab.attach(target, "-f", "json")
    profiler.process.send_signal(signal.SIGSTOP)
    target.call("drip")
    profiler.process.send_signal(signal.SIGINT), profiler.process.send_signal(signal.SIGCONT)
    assert profiler.process.wait() == 0
    finding = finding_of(json.loads(profiler.stdout.read_text()), "drip")
    assert (finding["verdict"], finding["bytes_per_second"]) == ("growing", pytest.approx(10 * MIB, rel=0.2))
