"""A recording that runs indefinitely: --keep, restarts, kills of the profiler, and SIGUSR1."""

import json
import os
import signal

import pytest
from harness import MIB, RELEASE, Profile, report, report_json, run
from random_kills import kill_at_random

KEEP = 256 << 10
SOURCE = """
def leak(): kept.append(libc.malloc(64 * MIB))
def release(): libc.free(kept.pop())
"""


def disk_bytes(directory):
    """Returns the least of a few readings, because one reading can count both a deleted file and the next."""

    def read():
        try:
            return sum(path.stat().st_blocks * 512 for path in [directory, *directory.iterdir()])
        except FileNotFoundError:
            return read()

    return min(read() for _ in range(3))


def take_snapshots(profiler, directory, count):
    """Takes them one after another, so that none is skipped however slow the machine is."""

    def assert_within_limit():
        assert disk_bytes(directory) <= KEEP

    for _ in range(count):
        profiler.snapshot_now(directory, meanwhile=assert_within_limit)


def test_deleting_old_snapshots_keeps_the_first_the_highest_the_newest_and_the_end_of_each_run(lab):
    target, heap = lab.target(SOURCE), lab.directory / "heap"
    heap.mkdir()
    other_files = [heap / name for name in ("notes.txt", "20200101T000000.000Z.txt", "mine.pb.gz.bak")]
    for path in other_files:
        path.touch()
    profiler = lab.attach(target, "-i", "1h", "-o", heap, "--keep", "256KiB")
    take_snapshots(profiler, heap, 3)
    first = min(heap.glob("2*.pb.gz"))
    target.call("leak"), target.call("leak"), take_snapshots(profiler, heap, 2), target.call("release")
    take_snapshots(profiler, heap, 40)
    profiler.stop()
    end_of_run = max(heap.glob("2*.pb.gz"))
    profiler = lab.attach(target, "-i", "1h", "-o", heap, "--keep", "256KiB")
    take_snapshots(profiler, heap, 40)
    target.call("leak")
    assert "warning" not in profiler.stop().log

    recordings = sorted(heap.glob("2*.pb.gz"))
    assert 6 < len(recordings) < 64 and recordings[0] == first and end_of_run in recordings
    assert all(path.exists() for path in other_files)
    held = [
        Profile(path.with_name(path.name.replace("pb.gz", "folded")).read_text()).under("leak", "malloc")
        for path in recordings
    ]
    assert (max(held), held[-1]) == pytest.approx((128 * MIB, 64 * MIB), rel=0.05)
    assert str(end_of_run) in run("report", heap).stderr


def test_a_restart_adds_to_what_is_there_even_if_the_clock_went_back(lab):
    target, heap = lab.target(SOURCE), lab.directory / "heap"
    lab.attach(target, "-i", "1h", "-o", heap).stop()
    for path in list(heap.glob("2*")):
        path.rename(heap / f"2999{path.name[4:]}")
    stale, fresh = heap / ".pyheapbpf-aaaaaa", heap / ".pyheapbpf-bbbbbb"
    stale.touch(), fresh.touch(), os.utime(stale, (0, 0))
    before = {path: path.read_bytes() for path in heap.glob("2*")}
    profiler = lab.attach(target, "-i", "1h", "-o", heap)
    target.call("leak")
    profiler.stop()
    assert all(path.read_bytes() == data for path, data in before.items())
    assert Profile(report(heap)).under("leak") >= 64 * MIB
    assert fresh.exists() and not stale.exists()


def test_a_limit_that_cannot_be_met_is_reported(lab):
    source = """
def work():
    for i in range(2000): exec(compile("kept.append(bytearray(1000))", f"made_up_{i}.py", "exec"))
"""
    profile, _ = lab.profile(
        source, "--sample", "1", "-i", "1h", "-o", lab.directory / "heap", "--keep", "64k"
    )
    assert "which is over --keep" in profile.log
    assert report_json(lab.directory / "heap")["held_bytes"] > 2_000_000


def test_the_recording_opens_after_any_kill(tmp_path):
    assert kill_at_random(tmp_path, rounds=8, seed=1) == 8


def request_snapshot(profiler):
    seen = profiler.snapshot_count
    profiler.process.send_signal(signal.SIGUSR1)
    profiler.wait_for_snapshots(seen + 1)


@pytest.mark.parametrize("flags", [("-i", "1h", "-o", "heap"), ("-o", "heap.pb.gz")])
def test_sigusr1_writes_a_snapshot_now(lab, flags):
    target = lab.target(SOURCE)
    profiler = lab.attach(target, *flags, cwd=lab.directory)
    target.call("leak"), request_snapshot(profiler)
    assert Profile(report(lab.directory / flags[-1])).under("leak") == pytest.approx(64 * MIB, rel=0.05)
    target.call("leak"), profiler.stop()
    assert Profile(report(lab.directory / flags[-1])).under("leak") == pytest.approx(128 * MIB, rel=0.05)


def test_after_sigusr1_a_stream_tells_its_snapshots_apart(lab):
    target = lab.target(SOURCE)
    profiler, page = lab.attach(target, "-f", "json"), lab.attach(target, "-f", "html", program=RELEASE)
    request_snapshot(profiler), target.call("leak")
    page.process.send_signal(signal.SIGUSR1)
    page.wait_for_log("SIGUSR1 is ignored: .*-o FILE")
    profiler.process.terminate()
    assert profiler.process.wait() == 0
    assert [json.loads(line)["held_bytes"] > 32 * MIB for line in profiler.stdout.open()] == [False, True]
