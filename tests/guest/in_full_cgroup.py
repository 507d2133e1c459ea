"""Jobs that fill a small cgroup with what the kernel keeps for them. Only scripts/vmtest.sh runs this.

With `-s`, the tests print the figures of docs/reference/resources.md.
"""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from cgroups import inside
from harness import MIB, RELEASE
from leaking import Watch, running
from resource_jobs import IMPORTS, JOBS, PRIVATE_SHM
from timeouts import IN_GUEST

LIMIT = 96 * MIB
BYTES_PER_SECOND = 1_200_000
PACED_LOOP = """
def loop():
    start, number = time.monotonic(), 0
    while True:
        step(number := number + 1)
        time.sleep(max(start + number * {seconds} - time.monotonic(), 0))
"""


@pytest.mark.parametrize("name", ["files", "unix", "tcp", "helpers", "threads"])
def test_the_forecast_is_the_time_of_the_kill_and_the_last_snapshot_names_the_line(lab, cgroups, name):
    assert IN_GUEST, "an OOM kill could trigger the monitoring of a real machine"
    job = JOBS[name]
    # Read from the host again and again, perl's files would stall the job in a full cgroup. The page
    # cache belongs to the cgroup that first reads it.
    subprocess.run(["perl", "-e", "1"], check=True)
    source = IMPORTS + job.source + PACED_LOOP.format(seconds=job.step_bytes / BYTES_PER_SECOND)
    target = lab.target(source, prefix=(*inside(cgroups.make("small", limit=LIMIT)), *PRIVATE_SHM, "1g"))
    watch = Watch(lab, target, "-i", "2", program=RELEASE)
    target.send("loop")
    assert target.process.wait() == -signal.SIGKILL
    watch.profiler.wait()
    results = [json.loads(path.read_text()) for path in sorted(watch.heap.glob("2*.json"))]
    killed = next(result for result in results if result["oom_kill"])["watched_seconds"]
    early = min(results, key=lambda result: abs(result["watched_seconds"] - killed / 3))
    left = killed - early["watched_seconds"]
    print(f"{name}: forecast {early['seconds_to_limit']} s, killed after {left:.1f} s")
    assert early["seconds_to_limit"] == pytest.approx(left, rel=0.25)
    assert job.is_named_by(results[-1]["leaks"][0], watch.script), json.dumps(results[-1]["leaks"])


def test_a_job_that_reads_a_file_larger_than_its_limit_has_no_leak_and_no_forecast(lab, cgroups):
    """The guest has no disk, so the file is one of the host's."""
    path = max(Path("/usr/lib").glob("*/libLLVM*.so*"), key=lambda path: path.stat().st_size)
    assert path.stat().st_size > 64 * MIB
    source = f"dataset = open('{path}', 'rb')\ndef step(number): dataset.read(MIB // 4) or dataset.seek(0)"
    watch = Watch(
        lab,
        running(lab, source, prefix=inside(cgroups.make("small", limit=64 * MIB))),
        "-i",
        "2",
        program=RELEASE,
    )
    watch.scanned(2, 30)
    result = watch.stop()
    assert (result["leaks"], result["seconds_to_limit"]) == ([], None)
    assert "page cache, which is not a leak" in result["cgroup_detail"]
