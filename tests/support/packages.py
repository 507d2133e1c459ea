"""Finds, installs and tries the packages in build/dist."""

import os
import pty
import re
import shutil
import subprocess

from harness import RELEASE, ROOT, SYSTEM_PYTHON, output_of, run
from reference_stacks import EVERY_FRAME, assert_stacks_match
from timeouts import LONG_TIMEOUT, read_terminal

VERSION = (ROOT / "VERSION").read_text().strip()
COMMANDS = "report", "doctor", "detach", "top", "ps"


def built(pattern):
    [package] = (ROOT / "build/dist").glob(f"pyheapbpf[-_]{VERSION}[-_]{pattern}")
    return package


def pip_install(source, prefix):
    output_of(SYSTEM_PYTHON, "-m", "venv", prefix)
    output_of(prefix / "bin/pip", "install", "--no-index", "--no-cache-dir", source, timeout=LONG_TIMEOUT)
    return prefix


def unpack_deb(root):
    output_of("dpkg-deb", "--extract", built("*.deb"), root)
    return root / "usr"


def copy_of_sources(lab):
    return shutil.copytree(
        ROOT, lab.directory / "sources", ignore=shutil.ignore_patterns("build", "node_modules", ".*")
    )


def assert_profiles(lab, program):
    assert run("--version", program=program).stdout == f"pyheapbpf {VERSION}\n"
    assert_stacks_match(*lab.profile_target(lab.target(EVERY_FRAME), program=program, cwd="/"))


def within(root):
    """Returns a prefix that runs a command with that root's files, and the host's /proc and /sys."""
    enter = 'mount --rbind /proc "$0/proc" && mount --rbind /sys "$0/sys" && exec chroot "$0" "$@"'
    return ["unshare", "--mount", "sh", "-c", enter, root]


def options_in_help():
    """Returns each option as a pair: its short form, which may be empty, and its long form."""
    options = re.findall(r"^  (?:(-\w),|   ) (--[\w-]+)", run("--help", program=RELEASE).stdout, re.M)
    assert {("-p", "--pid"), ("", "--inject")} <= set(options)
    return options


def typed_into(lab, shell, setup, lines, **environment):
    """Types the lines into an interactive shell, and returns the arguments of each after tab completion."""
    log = lab.directory / "arguments"
    recorder = lab.directory / "pyheapbpf"
    recorder.write_text(f'#!/bin/sh\necho "$*" >>{log}\n')
    recorder.chmod(0o755)
    env = {"PATH": f"{lab.directory}:{os.defpath}", "HOME": lab.directory, "TERM": "vt100", **environment}
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    process = lab.spawn(["setsid", "-wc", *shell], env=env, cwd=lab.directory, **streams)
    os.close(terminal)
    with open(keyboard, "wb", buffering=0) as keys:
        keys.write("".join([f"{setup}\n", *(f"pyheapbpf {line}\n" for line in lines), "exit\n"]).encode())
        read_terminal(keyboard, f"{shell[0]} to exit")
    process.wait()
    return log.read_text().splitlines()


def assert_completes(lab, shell, setup, **environment):
    (lab.directory / "recording.pb.gz").touch()
    pid = lab.spawn(["cat"], stdin=subprocess.PIPE).pid
    expected = {f"{long[:-1]}\t": long for _, long in options_in_help() if long != "--base"}
    expected |= {f"{command[:-1]}\t": command for command in COMMANDS}
    expected |= {
        "report --ba\t": "report --base",
        "report recor\t": "report recording.pb.gz",
        "-o recor\t": "-o recording.pb.gz",
        "-f pp\t": "-f pprof",
        "--view hol\t": "--view holders",
        "--view=gpu-o\t": "--view=gpu-oom",
        f"doctor -p {pid}\t--inj\t": f"doctor -p {pid} --inject",
        "detach --n\t": "detach --no-children",
        "detach --inj\t": "detach --inj",
        "-d 30 -- sha256su\t": "-d 30 -- sha256sum",
        "-d 30 -- cat recor\t": "-d 30 -- cat recording.pb.gz",
    }
    completed = typed_into(lab, shell, setup, expected, **environment)
    assert [line.removesuffix("=") for line in completed] == list(expected.values())
