"""--cgroup, and the labels that identify processes."""

import json
import re
import signal
import time

import pytest
from cgroups import inside, remove
from harness import MIB, SYSTEM_PYTHON, Profile, go_pprof, report_json, run
from timeouts import wait_for

CONTAINER = "0123456789ab" + "c" * 52
SOURCE = """
def leak(): kept.append(b"x" * (64 * MIB))
def prime(): kept.append(bytearray(MIB))
def spawn():
    pid = os.fork()
    return pid or os.execv("/bin/sleep", ["sleep", "1000"])
def drip():
    for _ in range(80): kept.append(b"x" * MIB); time.sleep(0.1)
"""


def follow(lab, *arguments):
    profiler = lab.start("--cgroup", *arguments)
    profiler.wait_for_log("^attached to the cgroup")
    return profiler


def wait_for_probes(target, heap):
    def has_shown():
        target.call("prime"), time.sleep(0.1)
        stacks = [stack for path in heap.glob("latest.folded") for stack in Profile(path.read_text()).stacks]
        return any(
            s.has("prime") and s.kind == "malloc" and re.search(rf"pid {target.pid}\b", s.process)
            for s in stacks
        )

    wait_for(has_shown, "the probes")


def test_pythons_present_and_future_are_followed_with_their_labels(lab, cgroups, hook_kind, monkeypatch):
    monkeypatch.setenv("PYHEAPBPF_HOST", "node-9")
    pod, heap = cgroups.make("pod"), lab.directory / "heap"
    first = lab.target(
        SOURCE, prefix=inside(cgroups.make(f"pod/cri-containerd-{CONTAINER}.scope")), env={"RANK": "3"}
    )
    outsider = lab.target(SOURCE, prefix=inside(cgroups.make("other")))
    lab.spawn([*inside(pod), "sleep", "1000"])
    profiler = follow(lab, f"{cgroups.name}/pod", "-i", "0.1", "-o", heap)
    later = lab.target(SOURCE, prefix=inside(cgroups.make("pod/made/later")), env={"RANK": "many"})
    wait_for_probes(later, heap)
    child = first.call("spawn")
    for target in (first, later, outsider):
        target.call("leak")
    profiler.stop()

    assert Profile((heap / "latest.folded").read_text()).by_process("leak", "malloc") == {
        f"[process target.py, pid {first.pid}, rank 3, container {CONTAINER[:12]}]": pytest.approx(
            64 * MIB, rel=0.05
        ),
        f"[process target.py, pid {later.pid}]": pytest.approx(64 * MIB, rel=0.05),
    }
    processes = report_json(heap)["processes"]
    assert {p["pid"]: (p["host"], p["container"], p["rank"]) for p in processes} == {
        first.pid: ("node-9", CONTAINER[:12], 3),
        child: ("node-9", CONTAINER[:12], 3),
        later.pid: ("node-9", None, None),
    }
    tags = go_pprof("-tags", max(heap.glob("2*.pb.gz")))
    assert all(word in tags for word in ("rank:", "container_id:", CONTAINER[:12], "node-9"))


def test_the_profiler_waits_for_python_outlives_each_process_and_ends_with_the_cgroup(lab, cgroups):
    unit, heap = cgroups.make("train.service"), lab.directory / "heap"
    profiler = follow(lab, unit, "-i", "0.1", "-o", heap)
    assert "no Python yet" in profiler.log
    shell = "sh", "-c", 'sleep 0.5; exec "$@"', "-"
    for turn in range(2):
        target = lab.target(SOURCE, prefix=(*inside(unit), *shell))
        wait_for_probes(target, heap)
        target.call("leak")
        target.process.kill(), target.process.wait()
        remove(unit)
        if not turn:
            unit.mkdir()
    assert "the cgroup has been removed" in profiler.wait().log
    assert list(Profile((heap / "latest.folded").read_text()).by_process("leak")) == [
        f"[process target.py, pid {target.pid}]"
    ]
    assert report_json(heap)["oom_kill"] is None


def test_the_forecast_uses_the_limit_of_the_container_that_grows(lab, cgroups):
    lab.target(SOURCE, prefix=inside(cgroups.make("tight", limit=100 * MIB)))
    growing = lab.target(SOURCE, prefix=inside(cgroups.make("roomy", limit=1000 * MIB)), env={"RANK": "5"})
    profiler = follow(lab, cgroups.root, "-o", lab.directory / "heap.json")
    growing.call("drip")
    profiler.stop(signal.SIGTERM)
    result = json.loads((lab.directory / "heap.json").read_text())
    [finding] = [finding for finding in result["findings"] if finding["verdict"] == "growing"]
    assert "in rank 5" in finding["detail"]
    assert result["limit"]["bytes"] == 1000 * MIB
    assert result["seconds_to_limit"] == pytest.approx(
        result["limit"]["headroom_bytes"] / finding["bytes_per_second"], rel=0.05
    )


def test_one_scan_takes_each_python_of_the_cgroup_once(lab, cgroups):
    job = cgroups.make("job")
    assert "no Python runs in the cgroup" in run("--cgroup", job, "--view", "holders").stderr
    for _ in range(2):
        lab.target(SOURCE, prefix=inside(job)).call("leak")
    result = json.loads(
        run("--cgroup", job, "--cgroup", cgroups.root, "--view", "holders", "-f", "json").stdout
    )
    assert (result["holders"][0]["processes"], result["holders"][0]["bytes"]) == (
        2,
        pytest.approx(128 * MIB, rel=0.01),
    )


def test_a_path_that_is_not_a_cgroup_is_refused(tmp_path):
    result = run("--cgroup", tmp_path)
    assert result.returncode == 1 and f'there is no cgroup or running container "{tmp_path}"' in result.stderr


@pytest.mark.parametrize("mounts", ["the host's", "its own"])
def test_the_limit_is_found_from_another_cgroup_namespace(lab, cgroups, mounts):
    """As in a DaemonSet, the job's cgroup is outside the profiler's cgroup root, and shows as /../job."""
    job, own = cgroups.make("job", limit=1000 * MIB), cgroups.make("profiler")
    # A PID namespace stands for the node. Its first process has the host's mounts.
    node = "unshare", "-mpf", "--mount-proc", "--kill-child"
    target = lab.target(SOURCE, prefix=(*node, *inside(job))).innermost()
    options = "-t cgroup -o memory" if cgroups.version == 1 else "-t cgroup2"
    remount = f"umount -l /sys/fs/cgroup && mount {options} none /sys/fs/cgroup && " * (mounts == "its own")
    pod = *inside(own), "unshare", "-Cm", "sh", "-c", f'{remount}exec "$@"', "-"
    result = run("-p", 1, "-d", "0.1", "-f", "json", prefix=("nsenter", "-m", "-p", f"-t{target.pid}", *pod))
    assert json.loads(result.stdout)["limit"]["bytes"] == 1000 * MIB


def test_a_limit_that_cannot_be_read_gives_no_forecast(lab, cgroups):
    """The run has its own PID namespace, so process 1 has no cgroup mount to fall back on either."""
    script = lab.script(SOURCE + "time.sleep(0.5), drip()")
    hide = "sh", "-c", 'umount -l /sys/fs/cgroup && exec "$@"', "-"
    prefix = *inside(cgroups.make("job", limit=1000 * MIB)), "unshare", "-mpf", "--mount-proc", *hide
    result = json.loads(run("-d", "8", "-f", "json", "--", SYSTEM_PYTHON, script, prefix=prefix).stdout)
    assert result["findings"][0]["verdict"] == "growing" and result["seconds_to_limit"] is None
    assert "memory limit is unknown" in " ".join(result["caveats"])
