"""The default command on real jobs of five frameworks: it names each leak, and leaves healthy jobs alone.

These tests are slow, so pytest collects them only when it is given this file. scripts/frameworks.sh does
that, and sets FRAMEWORKS_PYTHON. RUNS is the number of times that each healthy job is profiled.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import RELEASE, line_number, run
from timeouts import wait_for

HERE = Path(__file__).resolve().parent
PYTHON = os.environ.get("FRAMEWORKS_PYTHON")
RUNS = int(os.environ.get("RUNS", "20"))

# PyTorch's store listens on every interface, so torchrun gets a network that has only the loopback one.
# Its port is then always free, too. Each of these commands replaces itself with the next, and keeps the pid.
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


# Each of these functions returns the commands of one job: its top process, then its client if it has one.
def lightning(variant):
    return [[PYTHON, HERE / "lightning_job.py", variant]]


def huggingface(variant):
    return [[PYTHON, HERE / "huggingface_job.py", variant]]


def torchrun(variant):
    launcher = [Path(PYTHON).with_name("torchrun"), "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return [[*LOOPBACK_ONLY, *launcher, HERE / "torchrun_job.py", variant]]


def gunicorn(variant):
    server = [Path(PYTHON).with_name("gunicorn"), "--workers=2", "--bind=unix:http.sock"]
    return [
        [*server, f"--pythonpath={HERE}", f"gunicorn_job:create_app({variant!r})"],
        [PYTHON, HERE / "gunicorn_client.py", "http.sock"],
    ]


def notebook(variant):
    return [
        [PYTHON, "-m", "ipykernel_launcher", "-f", "./kernel.json", "--transport=ipc", "--ip=kernel"],
        [PYTHON, HERE / "notebook_client.py", "./kernel.json", variant],
    ]


class Job:
    """A job that has warmed up. It works in the test's directory, and its output goes to job.log there."""

    def __init__(self, lab, commands):
        self.directory, self.log = lab.directory, lab.directory / "job.log"
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(lab.directory),
            "PYTHONDONTWRITEBYTECODE": "1",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with self.log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.processes = [lab.spawn(c, cwd=lab.directory, env=environment, **streams) for c in commands]
        wait_for(self.is_ready, f"the line `ready` in {self.log}")

    def is_ready(self):
        self.check_running()
        return "ready" in self.log.read_text().splitlines()

    def check_running(self):
        for process in self.processes:
            assert process.poll() is None, f"{process.args} has ended:\n{self.log.read_text()}"

    def profile(self, name):
        """Runs the default command, saves its JSON and its stderr, and returns the parsed JSON."""
        result = run("-p", self.processes[0].pid, "-d", 15, "-f", "json", program=RELEASE)
        (self.directory / f"{name}.json").write_text(result.stdout)
        (self.directory / f"{name}.stderr").write_text(result.stderr)
        assert result.returncode == 0, result.stderr
        self.check_running()
        return json.loads(result.stdout)

    def show(self, what, entries):
        return f"{what} (the results are in {self.directory}):\n{json.dumps(entries, indent=2)}"


def check_healthy(job):
    """Makes every run before it fails, so that the message shows how often a false alarm occurs."""
    alarms = {}
    for number in range(1, RUNS + 1):
        name = f"run{number:02}"
        result = job.profile(name)
        entries = {"leaks": result["leaks"]}
        for key in "findings", "holders":
            entries[key] = [entry for entry in result[key] if entry["remedy"] is not None]
        if any(entries.values()):
            alarms[name] = entries
    assert not alarms, job.show(f"{len(alarms)} of {RUNS} runs gave a leak or advice", alarms)


def check_leak(job, holder, is_keeping_line):
    result = job.profile("run")
    leaks = result["leaks"]
    assert leaks, job.show("no leak was found", {key: result[key][:5] for key in ("findings", "holders")})
    first, *others = leaks
    assert holder in (first["holder"] or ""), job.show(f"the first leak's holder is not {holder}", leaks)
    if is_keeping_line:
        kept_at = first["kept_at"]
        assert kept_at and kept_at["how"] == "stored", job.show("no line was seen to store", first)
        assert is_keeping_line(kept_at), job.show("the keeping line is not the marked one", first)
    rivals = [leak for leak in others if leak["bytes_per_second"] > first["bytes_per_second"] / 4]
    assert not rivals, job.show("other leaks have over a quarter of the first's rate", [first, *rivals])


def marked_in(name):
    marked = name, line_number(HERE / name, "# keeps")
    return lambda kept_at: (Path(kept_at["file"]).name, kept_at["line"]) == marked


def marked_in_cell(kept_at):
    in_cell = re.fullmatch(r"Cell In\[\d+\]", kept_at["file"])
    return in_cell and "experiments.append(walk)" in (kept_at["source"] or "")


# xdist starts each worker on two consecutive cases. In this order, `-n 5` gives each one long, healthy case.
CASES = [
    (lightning, "leaking", "model.auroc.preds", marked_in("lightning_job.py")),
    (lightning, "healthy", None, None),
    (huggingface, "leaking", "trainer.seen_logits", marked_in("huggingface_job.py")),
    (huggingface, "healthy", None, None),
    (torchrun, "leaking", "monitor.samples", marked_in("torchrun_job.py")),
    (torchrun, "healthy", None, None),
    (gunicorn, "leaking", "responses", marked_in("gunicorn_job.py")),
    (gunicorn, "healthy", None, None),
    (notebook, "leaking", "experiments", marked_in_cell),
    (notebook, "healthy", None, None),
    (notebook, "out", "Out", None),
]


@pytest.mark.parametrize(
    "framework, variant, holder, is_keeping_line",
    [pytest.param(*case, id=f"{case[0].__name__}-{case[1]}") for case in CASES],
)
def test_default_command(lab, framework, variant, holder, is_keeping_line):
    assert PYTHON, "FRAMEWORKS_PYTHON is not set; use scripts/frameworks.sh"
    job = Job(lab, framework(variant))
    if variant == "healthy":
        check_healthy(job)
    else:
        check_leak(job, holder, is_keeping_line)
