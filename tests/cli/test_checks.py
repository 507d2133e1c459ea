"""--fail-on-leak, --fail-above and --warm-up."""

import json
import re

import pytest
from harness import MIB, RELEASE, SYSTEM_PYTHON, report_json, run
from leaking import running

# The job fills a table for its first two seconds. It then leaks LEAKED bytes a second, and works on.
JOB = """
table, start, leaked, seconds, status = [], time.monotonic(), *map(float, sys.argv[1:])
while (now := time.monotonic() - start) < seconds:
    while len(table) < 450 * min(now, 2):
        table.append(b"t" * 100_000)
    while len(kept) * 10_000 < leaked * now:
        kept.append(b"k" * 10_000)
    len(b"w" * 100_000), time.sleep(0.01)
sys.exit(int(status))
"""


def launch(lab, *flags, leaked=0, seconds=60, status=0):
    script = lab.script(JOB, f"job{len(lab.processes)}.py")
    return lab.start(
        *flags,
        "--",
        SYSTEM_PYTHON,
        script,
        str(leaked),
        str(seconds),
        str(status),
        program=RELEASE,
        verbosity=(),
    )


def assert_ends(profiler, status, pattern):
    assert profiler.process.wait() == status and re.search(pattern, profiler.log, re.M), profiler.log


def test_a_launched_job_is_checked_after_its_warm_up(lab):
    flags = "--warm-up", "5", "--fail-on-leak"
    healthy, leaking = (
        launch(lab, *flags, seconds=20),
        launch(lab, *flags, "--inject", leaked=MIB, seconds=20),
    )
    failing = launch(lab, *flags, leaked=MIB, seconds=20, status=7)
    assert_ends(launch(lab, *flags, seconds=1), 4, "ended during the warm-up")
    assert_ends(launch(lab, *flags, seconds=1, status=9), 9, "ended during the warm-up")
    assert_ends(launch(lab, *flags, seconds=9), 4, r"^leak check undecided: the job was watched for \d\.\d s")
    assert_ends(healthy, 0, r"^leak check passed: no leak faster than .* in 1\d s")
    assert_ends(
        leaking,
        3,
        r"^leak check failed: kept grows by ([89]\d\d KiB|0\.9\d MiB|1\.[01]\d MiB)/s at job\d.py:\d+",
    )
    assert_ends(failing, 7, "^leak check failed: kept")


def test_an_attach_fails_on_a_leak_and_never_passes_an_idle_job(lab):
    leaking = lab.attach(
        running(lab, "def step(number): kept.append(make(9000))"), "-d", "10", "--fail-on-leak", "1 MiB/min"
    )
    idle = lab.start("-p", lab.target("").pid, "-d", "11", "--warm-up", "1", "--fail-on-leak=1G/s")
    frugal = lab.attach(running(lab, "def step(number): pass"), "-d", "10", "--fail-on-leak")
    assert_ends(leaking, 3, "^leak check failed: kept grows")
    assert_ends(frugal, 0, "^leak check passed")
    assert_ends(idle, 4, "^leak check undecided: Nothing was sampled")


def test_without_a_rate_ups_and_downs_and_a_parents_copies_pass_and_one_step_up_does_not(lab):
    sawtooth = (
        "def step(number): kept.append(make(400_000)) if int(time.monotonic() * 4) % 12 else kept.clear()"
    )
    step_up = """
at = time.monotonic() + 8
def step(number):
    if not kept and time.monotonic() > at: kept.extend(make(400_000) for _ in range(100))
"""
    parents_copies = """
pages = bytearray(b"x" * (200 * MIB))
if not os.fork(): time.sleep(600)
def step(number): pages[number << 17 : (number + 1) << 17] = make(1 << 17)
"""
    sources = sawtooth, step_up, parents_copies
    runs = [lab.attach(running(lab, it), "-d", "11", "--fail-on-leak") for it in sources]
    assert_ends(runs[0], 0, "^leak check passed: no leak faster than")
    assert_ends(runs[1], 4, "^leak check undecided")
    assert_ends(runs[2], 0, "^leak check passed: no leak faster than")


def checked(*arguments):
    result = run("report", *arguments)
    return result.returncode, result.stderr


def test_a_rate_counts_only_faster_leaks_that_the_run_could_have_seen(lab, crowded):
    fastest = crowded.result["leaks"][0]["bytes_per_second"]
    status, log = checked(crowded.directory, f"--fail-on-leak={0.9 * fastest * 60 / 1024:.0f}k/min")
    assert status == 3 and re.findall(r"failed: (\w+)", log) == ["database"]
    assert checked(crowded.directory, "--fail-on-leak=1G/s")[0] == 0
    assert checked(crowded.files[0], "--fail-on-leak=1G/s")[0] == 4

    heap = lab.directory / "heap"
    profiler = launch(lab, "-i", "1", "-o", heap, seconds=16.5)
    assert profiler.process.wait() == 0
    for recording in heap, max(heap.glob("2*.pb.gz")):
        result = report_json(recording, "--warm-up", "4")
        assert (
            result["watched_seconds"] == pytest.approx(13, abs=2)
            and "since the warm-up" in result["headline"]
        )
        assert abs(result["growth_bytes"]) < 3 * MIB and report_json(recording)["growth_bytes"] > 80 * MIB
        assert any("No snapshot was taken" in it for it in result["caveats"]) == (recording != heap)
        assert checked(recording, "--warm-up", "4", "--fail-on-leak=1M/s")[0] == 0
        status, log = checked(recording, "--warm-up", "4", "--fail-on-leak=1k/h")
        assert status == 4 and "could have missed a leak" in log
    assert (
        checked(heap, "--warm-up", "1m", "--fail-on-leak")[0] == 4
        and checked(heap, "--warm-up", "1m")[0] == 1
    )


def test_a_leak_is_still_found_after_an_estimated_warm_up(crowded):
    whole, late = crowded.result, report_json(crowded.files[-1], "--warm-up", "4")
    assert [it["holder"] for it in late["leaks"]] == [it["holder"] for it in whole["leaks"]]
    for before, after in zip(whole["leaks"], late["leaks"], strict=True):
        assert after["bytes_per_second"] == pytest.approx(before["bytes_per_second"], rel=0.25)
    assert "needs a snapshot" in checked(crowded.files[-1], "--warm-up", "4", "--view", "alloc")[1]


def test_for_a_gpu_view_the_peak_is_that_of_the_gpus(gpu_trainer):
    peak = sum(device["peak_allocated_bytes"] for device in gpu_trainer.result["gpu"]["devices"])
    assert checked(gpu_trainer.directory, "--fail-above", peak // 2)[0] == 3
    assert checked(gpu_trainer.directory, "--fail-above", peak * 2)[0] == 0


def test_the_peak_has_a_brief_spike_and_the_memory_from_before_the_attach(lab):
    target = lab.target("ballast = b'b' * (100 * MIB)\ndef work(): len(b's' * (200 * MIB))")
    profiler = lab.attach(target, "--fail-above", "250M", "-o", lab.directory / "heap.pb.gz")
    target.call()
    profiler.process.terminate()
    assert_ends(profiler, 3, r"^peak check failed: the peak of 3[012]\d MiB is above 250 MiB")
    assert report_json(lab.directory / "heap.pb.gz")["peak_memory_bytes"] == pytest.approx(
        312 * MIB, abs=12 * MIB
    )
    assert checked(lab.directory / "heap.pb.gz", "--fail-above", "0.35G")[0] == 0
    for size, status in (10, 0), (100, 3):
        result = run(
            "--fail-above", "60MiB", "-f", "json", "--", SYSTEM_PYTHON, "-c", f"len(b'x' * ({size} << 20))"
        )
        assert result.returncode == status and json.loads(result.stdout)["peak_memory_bytes"] > size * MIB


def test_a_single_scan_cannot_pass_a_check(lab):
    run("-p", lab.target("").pid, "--view", "holders", "-o", lab.directory / "scan.pb.gz")
    assert checked(lab.directory / "scan.pb.gz", "--fail-above", "1T")[0] == 4
