"""What a memory cgroup counts, and what the reports say about it."""

import re
import socket
from urllib.request import urlopen

import pytest
from cgroups import inside
from harness import MIB
from leaking import Watch, running
from resource_jobs import IMPORTS, JOBS, PRIVATE_SHM
from timeouts import TIMEOUT

pytestmark = pytest.mark.parallel


def in_cgroup(lab, cgroup, source, **options):
    return running(lab, IMPORTS + source, prefix=(*inside(cgroup), *PRIVATE_SHM, "8g"), **options)


def test_the_time_left_counts_files_that_no_process_has_mapped(lab, cgroups):
    watch = Watch(lab, in_cgroup(lab, cgroups.make("job", limit=2048 * MIB), JOBS["files"].source))
    result = watch.until(
        lambda result: result["watched_seconds"] > 6 and result["leaks"] and result, "a leak"
    )
    [cgroup], [leak] = result["cgroups"], result["leaks"]
    shared = cgroup["parts"]["shared"]
    assert (cgroup["version"], cgroup["limit_bytes"], cgroup["is_shared"]) == (
        cgroups.version,
        2048 * MIB,
        False,
    )
    assert shared["gained_bytes"] == pytest.approx(leak["bytes"], rel=0.2)
    assert (
        shared["timeline"] == sorted(shared["timeline"])
        and len(shared["timeline"]) == len(cgroup["timeline_seconds"]) > 5
    )
    left = cgroup["limit_bytes"] - cgroup["parts"]["unreclaimable"]["bytes"]
    assert result["first_limit"] == "memory" and "of tmpfs and shared memory" in result["cgroup_detail"]
    assert result["seconds_to_limit"] == pytest.approx(left / leak["bytes_per_second"], rel=0.25)


def test_the_metrics_have_the_account_and_the_limits(lab, cgroups):
    cgroup = cgroups.make("job", limit=2048 * MIB)
    watch = Watch(lab, in_cgroup(lab, cgroup, JOBS["files"].source), "--listen", "127.0.0.1:0")
    watch.until(
        lambda result: (
            result["leaks"]
            and result["count_limits"]["tmpfs_bytes"]["seconds_to_limit"]
            and result["watched_seconds"] > 8
        ),
        "a forecast",
    )
    [address] = re.findall(r"listening at (http://[^/]+)", watch.profiler.log)
    with urlopen(f"{address}/metrics", timeout=TIMEOUT) as reply:
        values = dict(line.rsplit(" ", 1) for line in reply.read().decode().splitlines() if line[0] != "#")
    shared = float(
        values[f'pyheapbpf_cgroup_bytes{{cgroup="{cgroup}",host="{socket.gethostname()}",part="shared"}}']
    )
    assert float(values['pyheapbpf_resource_growth_bytes{kind="tmpfs files"}']) == pytest.approx(
        shared, rel=0.4
    )
    assert float(values['pyheapbpf_count_limit{kind="tmpfs_bytes"}']) == 8 << 30
    assert float(values['pyheapbpf_count_time_to_limit_seconds{kind="tmpfs_bytes"}']) > float(
        values["pyheapbpf_time_to_limit_seconds"]
    )


def test_another_process_in_the_cgroup_is_no_growth_of_the_job(lab, cgroups):
    cgroup = cgroups.make("pod", limit=4096 * MIB)
    in_cgroup(lab, cgroup, "big = os.urandom(100 * MIB)" + JOBS["files"].source)
    watch = Watch(lab, in_cgroup(lab, cgroup, "own = os.urandom(50 * MIB)\ndef step(number): make(100_000)"))
    result = watch.scanned(2, 7)
    [account] = result["cgroups"]
    assert (result["leaks"], result["seconds_to_limit"], account["is_shared"]) == ([], None, True)
    assert account["job_bytes"] == pytest.approx(58 * MIB, rel=0.15) and account["other_bytes"] > 100 * MIB
    assert result["cgroup_detail"].startswith("Its cgroup is shared: the job uses about")


def test_a_job_that_reads_a_file_larger_than_its_limit_has_no_leak_and_no_forecast(lab, cgroups):
    source = """
dataset = tempfile.TemporaryFile(dir="/var/tmp")  # which is on a disk
dataset.truncate(1024 * MIB)
def step(number): dataset.read(MIB // 4) or dataset.seek(0)
"""
    watch = Watch(lab, in_cgroup(lab, cgroups.make("job", limit=96 * MIB), source))
    watch.scanned(2, 8)
    watch.until(
        lambda result: result["cgroups"][0]["parts"]["page_cache"]["bytes"] > 70 * MIB, "a full cache"
    )
    result = watch.stop()
    assert (result["leaks"], result["seconds_to_limit"], result["conclusion"]) == ([], None, "no_leak")
    assert "page cache, which is not a leak" in result["cgroup_detail"]
