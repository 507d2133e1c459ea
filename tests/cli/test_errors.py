"""Each failure is one sentence with its fix, and the right exit status."""

import errno
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import NATIVE, RELEASE, SYSTEM_PYTHON, output_of, patched_code_bytes, run
from system_calls import SYS_BPF
from timeouts import wait_for


def assert_fails(result, status, pattern):
    assert (result.returncode, result.stdout) == (status, "")
    assert re.fullmatch(r"pyheapbpf: [^\n]+; [^\n]+\n", result.stderr)
    assert re.search(pattern, result.stderr)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("", "nothing to profile"),
        ("1234", "attach with -p PID"),
        ("-p", "-p needs a value"),
        ("-p abc", '-p got "abc"'),
        ("-p 0", '-p got "0"'),
        ("-p 99999999999", "a process id"),
        ("-p 1,x", '-p got "1,x"'),
        ("-p 1 2", "commas"),
        ("-p 1 --view holders --no-scan", "leave out --no-scan"),
        ("-p 1 --mine src/shop", "as you would import it"),
        ("-p 1 --mine shop,,billing", "as you would import it"),
        ("-p 1 --mine train.py", "as you would import it"),
        ("-p 1 --mine=", "as you would import it"),
        ("-p 1 --max-slowdown 1", "above 1"),
        ("-p 1 --max-slowdown 50%", "such as 1.5"),
        ("-p 1 -- python", "not both"),
        ("-p 1 -d soon", '--duration got "soon"'),
        ("-p 1 -d 0", "from 0.001s"),
        ("-p 1 -d -5", "such as 30"),
        ("-p 1 -i 1ms", "from 0.1s"),
        ("-p 1 --sample 0", "from 1 to 1GiB"),
        ("-p 1 --sample 2g", "from 1 to 1GiB"),
        ("-p 1 --view all", "live, alloc, peak"),
        ("-p 1 -f xml", "folded, summary, json, html, svg, speedscope or pprof"),
        ("-p 1 -i 1 -f html", "give -o DIRECTORY"),
        ("-p 1 -o heap.folded.gz", "cannot write a .gz"),
        ("-p 1 --base heap", "--base is for recordings"),
        ("-p 1 --cgroup a", "chooses the processes itself"),
        ("--cgroup a --no-children", "chooses the processes itself"),
        ("-p 1 --keep 1G -o heap", "give -i and -o"),
        ("-p 1 -i 1 -o heap --keep 100", "from 64k up"),
        ("-p 1 --listen 65536", '--listen got "65536"'),
        ("-p 1 --listen metrics.invalid:80", "an IP address"),
        ("-p 1 --listen 0 --view holders", "give -i too"),
        ("report", "nothing to report on"),
        ("report heap -d 5", "-d is for profiling"),
        ("report heap --threads", "--threads is for profiling"),
        ("report heap --base", "needs a value"),
        ("report heap --inject", "--inject is for profiling"),
        ("detach", "give -p PID"),
        ("detach 1234", "1234 means nothing to detach"),
        ("detach -p 1 -d 5", "-d means nothing to detach"),
        ("doctor 1234", "1234 means nothing to doctor"),
        ("doctor -p x", '-p got "x"'),
        ("-p 1 -o heap.png", "-o heap.svg"),
        ("-p 1 --fail-on-leak=10M", "such as 10MiB/min"),
        ("-p 1 --fail-on-leak=1M/0s", "such as 10MiB/min"),
        ("-p 1 --fail-above lots", "such as 500M"),
        ("-p 1 -d 5 --warm-up 5", "give a longer -d"),
        ("-p 1 --view holders --fail-on-leak", "give -d too"),
        ("report a --base b --warm-up 1", "give one of them"),
        ("top", "`pyheapbpf ps`"),
        ("top -- python3", "give -p PID"),
        ("top -p 1 heap/", "give one or the other"),
        ("ps 1", "takes no arguments"),
        ("-p 1 --bogus", "no option --bogus"),
    ],
)
def test_wrong_usage(arguments, pattern):
    assert_fails(run(*arguments.split()), 2, pattern)


def test_help_opens_with_examples_and_fits_a_terminal():
    result = run("--help")
    assert result.returncode == 0
    assert result.stdout.index("sudo pyheapbpf -p PID") < result.stdout.index("Usage")
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_no_such_process():
    assert_fails(run("-p", Path("/proc/sys/kernel/pid_max").read_text().strip()), 1, "there is no process")


def test_a_thread_id(lab):
    source = (
        "t = threading.Thread(target=time.sleep, args=(1000,)); t.start()\ndef work(): return t.native_id"
    )
    target = lab.target(source)
    assert_fails(run("-p", target.call()), 1, f"is a thread .* use -p {target.pid}")


def test_not_python(lab):
    assert_fails(run("-p", lab.spawn(["sleep", "1000"]).pid), 1, r"\(sleep\) is not Python")


def test_a_process_that_has_exited(lab):
    zombie = lab.spawn(["true"])
    wait_for(lambda: ") Z " in Path(f"/proc/{zombie.pid}/stat").read_text(), "the exit")
    assert_fails(run("-p", zombie.pid), 1, "has already exited")


def test_an_unsupported_python_is_refused_by_name(lab, unsupported_python):
    version = output_of(unsupported_python, "-c", "import sys; print('%d.%d' % sys.version_info[:2], end='')")
    target = lab.target("", python=unsupported_python)
    assert_fails(run("-p", target.pid), 1, f"runs CPython {version}, which is not supported")


@pytest.mark.parametrize("mode", ["another user's process", "an own process", "launch"])
def test_not_root(lab, mode):
    user = {"user": "nobody", "cwd": "/"}
    command = [SYSTEM_PYTHON, "-c", "print(flush=True); input()"]
    owner = user if mode == "an own process" else {}
    target = lab.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **owner)
    target.read_line("the target's start")
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        arguments = ["--", *command] if mode == "launch" else ["-p", target.pid]
        assert_fails(run(*arguments, program=shutil.copy(RELEASE, public), **user), 1, "run with sudo")


def test_no_btf(lab):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "sh"]
    assert_fails(run("-p", lab.target("").pid, prefix=hide), 1, "no BTF .*CONFIG_DEBUG_INFO_BTF")


@pytest.mark.parametrize(("cause", "pattern"), [(errno.ENOSYS, "has no BPF"), (errno.EPERM, "--privileged")])
def test_no_bpf(lab, cause, pattern):
    code = f"""
import ctypes, os, sys
assert ctypes.CDLL("{NATIVE}").forbid_syscall({SYS_BPF}, {cause}) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
    assert_fails(run("-p", lab.target("").pid, prefix=[SYSTEM_PYTHON, "-c", code]), 1, pattern)


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("-o missing/heap.folded", "cannot write missing/heap.folded: No such file"),
        ("-o /proc/heap.folded", "cannot write /proc/heap.folded"),
        ("-o .", "names a directory"),
        ("-i 1 -o target.py", "is not a directory"),
        ("-i 1 -o /proc/heap", "cannot write /proc/heap"),
    ],
)
def test_an_unwritable_output_is_found_before_attaching(lab, flags, pattern):
    target = lab.target("")
    assert_fails(run("-p", target.pid, *flags.split(), cwd=lab.directory), 1, pattern)
    assert patched_code_bytes(target.pid) == 0


def test_a_closed_stdout_is_found_before_attaching(lab):
    closing = ["sh", "-c", 'exec "$@" >&-', "sh"]
    assert_fails(run("-p", lab.target("").pid, prefix=closing), 1, "stdout is not open")
