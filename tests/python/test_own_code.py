"""Which installed packages count as the user's own code, and are blamed for what a library allocates."""

import json
import os
import subprocess

import pytest
from harness import MIB, SYSTEM_PYTHON, Target, run

LIBRARY = "def allocate(): return bytearray(8 << 20)\n"
LIBRARY_LINE, OWN_LINE = ("tensors/core.py", "allocate"), ("my_shop/jobs/train.py", "step")

PROGRAM = """
import multiprocessing, sys
from tensors.core import allocate
kept = []
def step(): kept.append(allocate())
def serve(connection):
    connection.send(None)
    while connection.recv():
        connection.send(step())
def start_worker(method):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context(method).Process(target=serve, args=(theirs,), daemon=True).start()
    ours.recv()
    return lambda: (ours.send(True), ours.recv())
def main():
    work = start_worker(sys.argv[-1]) if sys.argv[-1] in ("fork", "spawn") else step
    print("ready", flush=True)
    for _ in sys.stdin:
        work()
        print("null", flush=True)
if __name__ == "__main__":
    main()
"""

# This is the script that pip writes.
CONSOLE_SCRIPT = """#!{python}
# -*- coding: utf-8 -*-
import re
import sys
from {module} import main
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])
    sys.exit(main())
"""
LAUNCHER = "from my_shop.jobs import train\ndef main(): train.main()\nif __name__ == '__main__': main()\n"
FILES = {
    "site-packages/tensors/core.py": LIBRARY,
    "site-packages/my_shop/jobs/train.py": PROGRAM,
    "site-packages/gunicorn/__main__.py": LAUNCHER,
    "site-packages/celery/__main__.py": LAUNCHER,
    "site-packages/pytest/__main__.py": LAUNCHER,
    "site-packages/pytest/__init__.py": "",
    "bin/train": CONSOLE_SCRIPT.format(python=SYSTEM_PYTHON, module="my_shop.jobs.train"),
    "bin/gunicorn": CONSOLE_SCRIPT.format(python=SYSTEM_PYTHON, module="gunicorn.__main__"),
    "bin/by-hand": f"#!{SYSTEM_PYTHON}\nfrom my_shop.jobs import train\ntrain.main()\n",
}


def start(lab, command):
    for name, text in FILES.items():
        path = lab.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    words = [SYSTEM_PYTHON if word == "python" else word for word in command.split()]
    environment = {**os.environ, "PYTHONPATH": str(lab.directory / "site-packages")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return Target(lab.spawn(words, cwd=lab.directory, env=environment, **pipes))


def blamed_line(lab, command, *flags, processes=1):
    target = start(lab, command)
    profiler = lab.attach(target, "-f", "json", "--no-scan", "-v", *flags)
    profiler.wait_for_log("probed process", times=processes)
    target.call(), target.call()
    profiler.process.terminate()
    assert profiler.process.wait() == 0, profiler.log
    lines = json.loads(profiler.stdout.read_text())["lines"]
    [line] = [line for line in lines if line["kind"] == "malloc" and line["live_bytes"] >= 16 * MIB]
    return line["file"], line["function"]


@pytest.mark.parametrize(
    "command",
    [
        "python -m my_shop.jobs.train",
        "python -X utf8 -uBmmy_shop.jobs.train",
        "python site-packages/my_shop/jobs/train.py",
        "bin/train",
        "bin/gunicorn -b localhost:8000 my_shop.wsgi:create()",
        "python -m gunicorn my_shop:app",
        "python -m celery --app=my_shop.tasks worker",
        "python -m my_shop.jobs.train --model tensors.core:allocate",
    ],
)
def test_the_package_of_the_entry_point_is_the_users_own(lab, command):
    assert blamed_line(lab, command) == OWN_LINE


@pytest.mark.parametrize("command", ["python -m pytest", "bin/gunicorn", "bin/by-hand"])
def test_launchers_and_what_they_import_are_libraries(lab, command):
    assert blamed_line(lab, command) == LIBRARY_LINE


@pytest.mark.parametrize(("method", "processes"), [("fork", 2), ("spawn", 3)])
@pytest.mark.parametrize("command", ["python -m my_shop.jobs.train", "bin/train"])
def test_workers_inherit_the_package(lab, command, method, processes):
    assert blamed_line(lab, f"{command} {method}", processes=processes) == OWN_LINE


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--mine my_shop", OWN_LINE),
        ("--mine other,My-Shop --mine third", OWN_LINE),
        ("--mine my_shop.jobs.train", OWN_LINE),
        ("--mine my_shop.web,my_sho", LIBRARY_LINE),
        ("--mine pytest", ("pytest/__main__.py", "main")),
    ],
)
def test_mine_adds_packages(lab, flags, expected):
    assert blamed_line(lab, "python -m pytest", *flags.split()) == expected


def test_a_scan_prefers_the_variables_of_a_console_scripts_package(lab):
    """The same list is a global of both packages, and the library's has the shorter path."""
    shared = "import tensors.core\ntensors.core.alias = kept\nkept = [kept]\nkept[0].append(allocate())\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FILES, f"site-packages/{OWN_LINE[0]}", PROGRAM + shared)
        target = start(lab, "bin/train")
    largest = run("-p", target.pid, "--view", "holders", "-f", "folded").stdout.splitlines()[0]
    assert "my_shop.jobs.train" in largest
