"""--max-slowdown. Tracking pauses only after 30 s, so one test runs every case at once."""

import json
import re

import pytest
from harness import MIB, RELEASE, Profile, line_number, patched_code_bytes, run
from timeouts import wait_for

# The loop rests between its rounds, or the copies of it would take both cores.
BUSY = """
import collections
SIZE = 4000
recent, batch, replaced, is_leaking = collections.deque(maxlen=20), [], [None] * 8000, False
def churn(): recent.append(b"x" * SIZE)
def leak(): kept.extend(b"x" * SIZE for _ in range(10))
def spin():
    while True:
        start = time.monotonic()
        while time.monotonic() < start + 0.006: native.churn(100, 100)
        churn(), is_leaking and leak(), time.sleep(0.014)
def begin(): threading.Thread(target=spin, daemon=True).start()
def lasting(): kept.extend(b"k" * SIZE for _ in range(8000))
def freed(): batch.extend(b"f" * SIZE for _ in range(8000))
def overwritten(): replaced[:] = [b"o" * SIZE for _ in range(8000)]
def mapped(): batch.append(b"m" * (40 * MIB))
def early(): lasting(), freed(), overwritten(), mapped()
def release():
    for index in range(len(replaced)):
        replaced[index] = None
        replaced[index] = b"n" * SIZE
    batch.clear()
def start_leak():
    global is_leaking
    is_leaking = True
def stop_leak():
    global is_leaking
    is_leaking = False
    return (len(kept) - 8000) * 4033
def late(): kept.extend(b"y" * SIZE for _ in range(8000))
"""


def test_a_busy_job_is_tracked_in_bursts_and_others_all_the_time(lab):
    busy, unlimited, idle = (lab.target(BUSY) for _ in range(3))
    heap = lab.directory / "heap"
    profiler = lab.attach(busy, "-i", "1", "-o", heap, "--no-scan", "-v", program=RELEASE)
    exact = {
        unlimited: lab.attach(unlimited, "--max-slowdown", "off", "-d", "1h", program=RELEASE),
        idle: lab.attach(idle, program=RELEASE),
    }
    all_probes = patched_code_bytes(busy.pid)
    busy.call("early"), busy.call("begin"), unlimited.call("begin")

    profiler.wait_for_log("from now on it is done in bursts")
    wait_for(lambda: patched_code_bytes(busy.pid) <= all_probes - 8, "the probes to be removed")
    for target, other in exact.items():
        target.call("late")
        profile = other.stop()
        assert profile.under("late", "malloc") == pytest.approx(32e6, rel=0.4)
        assert "estimated" not in profile.folded and "bursts" not in profile.log
    unlimited.process.kill()

    def latest(*flags):
        return run("report", heap, *flags, program=RELEASE).stdout

    def leaks():
        return json.loads(latest("-f", "json"))["leaks"]

    busy.call("release")
    profiler.wait_for_snapshots(45)
    profile = Profile(latest("-f", "folded"))
    assert profile.under("lasting") == pytest.approx(32e6, rel=0.3)
    assert [profile.under(name) for name in ("freed", "overwritten", "mapped")] == [0, 0, 0]
    assert profile.of_kind("heap, between bursts") == pytest.approx(32e6, rel=0.4)
    assert leaks() == []

    busy.call("start_leak")
    profiler.wait_for_log("started a burst in 1 processes")
    line = line_number(lab.directory / "target.py", "def leak()")
    [leak] = wait_for(
        lambda: (found := leaks()) and (found[0]["kept_at"] or {}).get("line") == line and found,
        "the leak's line",
    )
    assert leak["estimated_bytes"] > leak["bytes"] / 2 and 0 < leak["bytes_error"] < leak["bytes"] / 3
    assert "estimated ± " in leak["detail"]
    leaked = busy.call("stop_leak")
    wait_for(lambda: Profile(latest("-f", "folded")).under("leak") > 0.8 * leaked, "the level to catch up")
    log = profiler.stop().log
    profile, result = Profile(latest("-f", "folded")), json.loads(latest("-f", "json"))
    assert profile.under("leak") == pytest.approx(leaked, rel=0.25)
    assert profile.under("churn") < leaked / 10
    assert all(
        re.match(r"\[estimated, error \d+0%\]", it.frames[-1]) for it in profile.stacks if it.has("lasting")
    )
    assert abs(result["unexplained_bytes"]) < 16 * MIB and result["lost_events"] == 0
    assert result["bursts"] >= 1 and 30 < result["watched_seconds"] - result["paused_seconds"] < 45
    assert "allocations were tracked for only" in latest("-f", "summary") and "tracked for only" in log
