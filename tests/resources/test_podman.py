"""A job in a real container, profiled from the host, from a sidecar, and as the DaemonSet does it."""

import contextlib
import json
import re
from pathlib import Path

import pytest
import yaml
from cgroups import remove
from harness import MIB, PRELUDE, ROOT, output_of, report_json, run
from leaking import LOOP
from resource_jobs import IMPORTS, JOBS
from timeouts import wait_for

JOB = JOBS["files"]
STATIC = ROOT / "build/static"


class Podman:
    """Podman with a store of its own. Its containers have no network, and are beneath the test's cgroup."""

    def __init__(self, lab, cgroups, monkeypatch):
        self.directory, self.cgroups = lab.directory, cgroups
        # With cgroup v1, runc makes the test's cgroup and its parents in every other hierarchy too.
        chain = [Path(cgroups.name[1:]), *Path(cgroups.name[1:]).parents]
        tops = Path("/sys/fs/cgroup").iterdir() if cgroups.version == 1 else []
        self.absent_cgroups = [top / path for top in tops for path in chain if not (top / path).exists()]
        settings = self.directory / "storage.conf"
        settings.write_text(
            f'[storage]\ndriver="vfs"\ngraphroot="{self.directory}/store"\nrunroot="{self.directory}/run"\n'
        )
        (self.directory / "containers.conf").write_text(
            f'[containers]\ndefault_ulimits=["nofile=4096:4096", "nproc=4096:4096"]\n'
            f'[engine]\ncgroup_manager="cgroupfs"\nruntime="runc"\nevents_logger="none"\ntmp_dir="{self.directory}/tmp"\n'
        )
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
        monkeypatch.setenv("CONTAINERS_CONF", str(self.directory / "containers.conf"))

    def run(self, parent, *arguments):
        parent = f"--cgroup-parent={self.cgroups.name}/{parent}"
        return output_of("podman", "run", "--rm", "--network=none", "--pull=never", parent, *arguments)

    def start_job(self):
        """Starts the leaking job on the host's /usr, and returns the id of its container."""
        root = self.directory / "root"
        root.mkdir()
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        (root / "target.py").write_text(
            PRELUDE + LOOP + IMPORTS + JOB.source + "print('ready', flush=True)\nloop()"
        )
        flags = (
            "--detach",
            "--name=trainer",
            "--memory=4g",
            "--shm-size=2g",
            "--pids-limit=300",
            "--volume=/usr:/usr:ro",
        )
        container = self.run("pods", *flags, "--rootfs", root, "python3", "/target.py").strip()
        wait_for(lambda: "ready" in output_of("podman", "logs", container), "the job to start")
        return container

    def build_image(self):
        output_of("make", "-s", "-C", ROOT, "build/static/pyheapbpf")
        output_of(
            "podman",
            "build",
            "--network=none",
            "-f",
            ROOT / "packaging/deploy/Containerfile",
            "-t",
            "pyheapbpf",
            STATIC,
        )

    def close(self):
        output_of("podman", "rm", "--all", "--force", "--time=0")
        for directory in self.absent_cgroups:
            for below in (
                [*sorted(directory.glob("*/**/"), reverse=True), directory] if directory.exists() else []
            ):
                remove(below)


@pytest.fixture
def podman(lab, cgroups, monkeypatch):
    with contextlib.closing(Podman(lab, cgroups, monkeypatch)) as podman:
        yield podman


def assert_has_the_answer(result, podman):
    [leak], [cgroup] = result["leaks"], result["cgroups"]
    assert JOB.is_named_by(leak, podman.directory / "root/target.py"), leak
    assert "file.write(data)" in leak["kept_at"]["source"] and re.search(JOB.detail, leak["detail"])
    assert (result["limit"]["bytes"], cgroup["limit_bytes"], cgroup["is_shared"]) == (
        4096 * MIB,
        4096 * MIB,
        False,
    )
    space = result["count_limits"]["tmpfs_bytes"]
    assert (result["first_limit"], space["mount_point"], space["limit"]) == (
        "tmpfs_bytes",
        "/dev/shm",
        2048 * MIB,
    )
    assert result["count_limits"]["threads"]["limit"] == 300


def test_from_the_host_by_name_and_by_id(podman):
    container = podman.start_job()
    result = json.loads(run("--cgroup", "trainer", "-d", "7", "-f", "json").stdout)
    assert_has_the_answer(result, podman)
    assert result["processes"][0]["container"] == container[:12]
    for name in (container, container[:12]):
        assert "target.py" in run("--cgroup", name, "--view", "holders", "-f", "summary").stdout
    assert 'no cgroup or running container "traine"' in run("--cgroup", "traine").stderr


def test_from_a_sidecar(podman):
    podman.start_job(), podman.build_image()
    flags = (
        "--privileged",
        "--pid=container:trainer",
        "--cgroupns=host",
        "--volume=/sys/fs/cgroup:/sys/fs/cgroup:ro",
    )
    output = podman.run("pods", *flags, "pyheapbpf", "-p", "1", "-d", "7", "-f", "json")
    assert_has_the_answer(json.loads(output), podman)


def test_with_the_settings_of_the_daemonset(podman):
    documents = yaml.safe_load_all((ROOT / "packaging/deploy/daemonset.yaml").read_text())
    [pod] = [
        document["spec"]["template"]["spec"] for document in documents if document["kind"] == "DaemonSet"
    ]
    [container], heap = pod["containers"], podman.directory / "heap"
    assert pod["hostPID"] and container["securityContext"] == {"privileged": True}
    heap.mkdir()
    sources = {"cgroups": "/sys/fs/cgroup", "heap": heap}
    volumes = [
        f"--volume={sources[mount['name']]}:{mount['mountPath']}{':ro' * mount.get('readOnly', False)}"
        for mount in container["volumeMounts"]
    ]
    arguments = [
        argument.replace("kubepods.slice", f"{podman.cgroups.name}/pods") for argument in container["args"]
    ]
    podman.start_job(), podman.build_image()
    podman.run(
        "system",
        "--privileged",
        "--pid=host",
        "--cgroupns=private",
        *volumes,
        container["image"],
        *arguments,
        "-d",
        "7",
    )
    assert_has_the_answer(report_json(heap), podman)
