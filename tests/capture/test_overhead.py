"""--max-slowdown. The profiler acts only after 30 s of slowdown, so one test covers every case at once."""

import re

import pytest
from harness import MIB, RELEASE, patched_code_bytes
from timeouts import wait_for

TIGHT = """
def spin():
    while True:
        native.churn(100_000, 100)
def begin(): threading.Thread(target=spin, daemon=True).start()
def early(size=4000): kept.extend(b"x" * size for _ in range(64 * MIB // size))
def late(size=4000): kept.extend(b"y" * size for _ in range(96 * MIB // size))
"""


def test_a_tight_loop_loses_its_probes_unless_the_run_is_bounded(lab):
    limited, warned, idle = (lab.target(TIGHT) for _ in range(3))
    profiler = lab.attach(limited, "-p", idle.pid, "--sample", "64k", program=RELEASE)
    warner = lab.attach(warned, "-d", "1h", program=RELEASE)
    all_probes = patched_code_bytes(limited.pid)
    limited.call("early"), limited.call("begin"), warned.call("begin")

    profiler.wait_for_log(
        f"process {limited.pid} has been slowed .* tracking was turned off for it; .* with --inject, .*"
    )
    wait_for(lambda: patched_code_bytes(limited.pid) <= all_probes - 8, "the probes to be removed")
    limited.call("late"), idle.call("late")
    profile = profiler.stop()
    assert profile.under("early", "malloc") == pytest.approx(64 * MIB, rel=0.15)
    assert list(profile.by_process("late", "malloc")) == [f"[process target.py, pid {idle.pid}]"]
    assert profile.of_kind("heap, unwatched") == pytest.approx(96 * MIB, rel=0.05)
    assert abs(profile.breakdown["unexplained"]) < 24 * MIB
    assert re.search(r"allocation tracking was turned off in 1 process, first at \d+ s", profile.log)
    assert (
        float(re.search(rf"^slowdown: about ([\d.]+)x in process {limited.pid}", profile.log, re.M)[1]) > 1.5
    )

    warner.wait_for_log("the probes stay in until -d ends")
    warned.call("late")
    assert warner.stop().under("late", "malloc") == pytest.approx(96 * MIB, rel=0.3)
