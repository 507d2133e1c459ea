"""`pyheapbpf ps`."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from browser import shows_size
from cgroups import inside
from harness import RELEASE, run

pytestmark = pytest.mark.parallel

CONTAINER = "0123456789abcdef" * 4
JOB = """
import subprocess
ballast = b"b" * (100 * MIB)
shell = subprocess.Popen(["sh", "-c", '"$0" -m json.tool; :', sys.executable], stdin=-1, env={"RANK": "3"})
if not (worker := os.fork()):
    time.sleep(1000)
def work():
    def read(path): return open(f"/proc/{path}").read()
    while not (children := read(f"{shell.pid}/task/{shell.pid}/children")):
        time.sleep(0.01)
    while "libc.so" not in read(f"{int(children)}/maps") or "python" not in read(f"{int(children)}/comm"):
        time.sleep(0.01)
    return worker, int(children), shell.pid
"""


def rows(**options):
    result = run("ps", **options)
    assert result.returncode == 0 and result.stdout.split()[:6] == [
        "PID",
        "RSS",
        "PYTHON",
        "RANK",
        "CONTAINER",
        "SCRIPT",
    ]
    found = (
        re.fullmatch(r" *(\d+) +(\S+ \S+) +(\S+) +(\S+)  (\S+) *  (.*)", row)
        for row in result.stdout.splitlines()[1:]
    )
    return {int(row[1]): row.groups()[1:] for row in found}, result.stderr


def test_a_job_is_a_tree_with_its_sizes_versions_ranks_and_container(lab, cgroups):
    target = lab.target(JOB, prefix=inside(cgroups.make(f"docker-{CONTAINER}.scope")))
    worker, ranked, shell = target.call()
    found, _ = rows()
    order, container = list(found), CONTAINER[:12]
    assert order[order.index(target.pid) :][:3] == [target.pid, worker, ranked] and shell not in found
    assert found[target.pid][1:4] == found[worker][1:4] == ("3.11", "-", container)
    assert found[target.pid][4].endswith("target.py") and found[worker][4].endswith("├─ target.py worker")
    assert found[ranked][1:4] == ("3.11", "3", container) and found[ranked][4].endswith("└─ json.tool")
    resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{target.pid}/status").read_text())[1]
    assert shows_size(found[target.pid][0], int(resident) * 1024)


def test_an_unsupported_python_and_a_hostile_name_are_listed(lab, unsupported_python):
    script = lab.script("print('ready', flush=True), input()", "a\x1b[2J\nb.py")
    process = lab.spawn([unsupported_python, script], stdin=-1, stdout=-1)
    process.read_line("the start")
    row = rows()[0][process.pid]
    assert row[1] == "3.7" and row[4].endswith(r"a\x1b[2J\x0ab.py (this Python is not supported)")


def test_without_root_it_lists_what_it_can_and_says_so(lab):
    target = lab.target("")
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        found, log = rows(program=shutil.copy(RELEASE, public), user="nobody", cwd="/")
    assert found[target.pid][1] == "?" and found[target.pid][4].endswith("target.py") and "use sudo" in log


def test_a_wrong_pid_points_to_it(lab):
    for pid in 2**22 - 1, lab.spawn(["cat"], stdin=-1).pid:
        assert "`pyheapbpf ps`" in run("-p", pid).stderr
