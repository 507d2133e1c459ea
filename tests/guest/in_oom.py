"""The kernel's own OOM killer, in a small cgroup. Only scripts/vmtest.sh runs this."""

import json
import signal

import pytest
from cgroups import inside
from harness import MIB, RELEASE, Profile, line_number, report, run, shim_is_enabled
from oom_kills import READERS, count_victims
from timeouts import IN_GUEST, wait_for

LIMIT = 128 * MIB
SOURCE = """
go, release = os.pipe()
def leak():
    while True: kept.append(b"x" * (4 * MIB)); time.sleep(0.01)
def start_worker(): return os.fork() or (os.read(go, 1), leak())
def release_worker():
    os.write(release, b"!")
    return os.wait()[1]
"""


@pytest.fixture
def target(lab, cgroups):
    assert IN_GUEST, "an OOM kill could trigger the monitoring of a real machine"
    return lab.target(SOURCE, prefix=inside(cgroups.make("small", limit=LIMIT)), env={"RANK": "7"})


def assert_names_the_leak(kill, lab):
    largest = kill["lines"][0]
    assert (largest["function"], largest["line"]) == (
        "leak",
        line_number(lab.directory / "target.py", "while True"),
    )
    assert 0.7 * LIMIT < largest["bytes"] <= kill["held_bytes"] < 1.1 * LIMIT
    assert (kill["count"], kill["process"]["rank"], kill["process"]["limit"]["bytes"]) == (1, 7, LIMIT)


def test_the_snapshot_at_an_oom_kill_names_the_leak(lab, target):
    heap = lab.directory / "heap"
    profiler = lab.attach(target, "-i", "1h", "-o", heap, program=RELEASE)
    target.send("leak")
    assert "warning: The OOM killer ended target.py" in profiler.wait().log
    assert target.process.wait() == -signal.SIGKILL
    assert_names_the_leak(json.loads(report(heap, "-f", "json", program=RELEASE))["oom_kill"], lab)
    summary = report(heap, "-f", "summary", program=RELEASE)
    assert summary.startswith("The OOM killer ended target.py") and " leak\n" in summary


def test_a_worker_gets_a_snapshot_of_its_own_and_the_job_goes_on(lab, cgroups, target):
    heap = lab.directory / "heap"
    profiler = lab.start("--cgroup", cgroups.root, "--inject", "-i", "1h", "-o", heap, program=RELEASE)
    profiler.wait_for_log("^attached")
    worker = target.call("start_worker")
    wait_for(lambda: shim_is_enabled(worker), "the shim in the worker to be enabled")
    assert target.call("release_worker") == signal.SIGKILL
    profiler.wait_for_log("OOM killer ended target.py worker")
    profiler.stop()
    at_kill, last = (Profile(path.read_text()).under("leak") for path in sorted(heap.glob("2*.folded")))
    assert at_kill > 0.7 * LIMIT and last == 0
    result = run("report", heap, "-f", "json", program=RELEASE)
    assert "OOM killer" in result.stderr
    assert_names_the_leak(json.loads(result.stdout)["oom_kill"], lab)


@pytest.mark.parametrize("reader", READERS)
def test_a_kill_while_the_job_is_read_costs_no_second_process(lab, cgroups, reader, pytestconfig):
    assert IN_GUEST
    rounds = pytestconfig.option.oom_rounds
    victims = count_victims(lab, cgroups, reader, rounds)
    print(f"{reader}: rounds by the processes that they cost: {dict(victims)}")
    assert victims == {1: rounds}
