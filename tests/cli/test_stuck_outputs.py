"""An output that blocks delays neither the removal of the probes nor the handling of signals."""

import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import subprocess
import termios

import pytest
from harness import MIB, Profile, finding_of, output_of, patched_code_bytes
from timeouts import run_command, wait_for

SOURCE = "def work(depth=300): libc.malloc(MIB), depth and work(depth - 1)"


def wait_for_probes(target, attached):
    what = "the probes to be attached" if attached else "the probes to be removed"
    wait_for(lambda: (patched_code_bytes(target.pid) > 0) == attached, what)


@contextlib.contextmanager
def full_pipe():
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
    yield writer
    os.close(reader), os.close(writer)


@contextlib.contextmanager
def stopped_terminal():
    """A terminal whose output is suspended, as after Ctrl-S."""
    screen, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)
    yield terminal
    os.close(screen), os.close(terminal)


@pytest.mark.parametrize(
    ("stream", "names", "ending"),
    [
        (full_pipe, ["stdout"], signal.SIGINT),
        (full_pipe, ["stdout"], "-d"),
        (full_pipe, ["stderr"], signal.SIGHUP),
        (full_pipe, ["stderr"], "-d"),
        (full_pipe, ["stdout", "stderr"], signal.SIGTERM),
        (stopped_terminal, ["stdout", "stderr"], signal.SIGQUIT),
        (stopped_terminal, ["stdout", "stderr"], "-d"),
    ],
)
def test_a_stuck_stream_delays_no_ending(lab, stream, names, ending):
    target = lab.target(SOURCE)
    with stream() as stuck:
        flags = ["-p", target.pid, "-i", "0.1", *["-d", "2"] * (ending == "-d")]
        profiler = lab.start(*flags, prefix=["env", "--default-signal"], **dict.fromkeys(names, stuck))
        wait_for_probes(target, True)
        wait_for(lambda: target.call() or patched_code_bytes(target.pid) >= 10, "all the probes")
        if "stderr" not in names:
            profiler.wait_for_log("skipping snapshots, .* being written to stdout")
        if ending == "-d":
            wait_for_probes(target, False)
        profiler.process.send_signal(signal.SIGTERM if ending == "-d" else ending)
        profiler.process.wait()
    assert patched_code_bytes(target.pid) == 0
    if names == ["stdout"]:
        assert profiler.process.returncode == 1
        assert "stopped before the result was written to stdout" in profiler.log


def test_a_reader_that_resumes_gets_complete_snapshots_and_the_skipped_ones_are_counted(lab):
    target = lab.target(SOURCE)
    profiler = lab.attach(target, "-i", "0.1", "-f", "json", stdout=subprocess.PIPE)
    fcntl.fcntl(profiler.process.stdout, fcntl.F_SETPIPE_SZ, 1 << 16)
    target.call()
    profiler.wait_for_log("skipping snapshots, .* being written to stdout")
    target.call(), target.process.kill()
    profiler.wait_for_log("detached from the target; still writing the result to stdout")
    *_, last = map(json.loads, profiler.process.stdout)
    assert finding_of(last, "work")["bytes"] >= 602 * MIB and profiler.process.wait() == 0
    assert re.search(r"warning: [1-9]\d* snapshots? w\w+ not written", profiler.log)


@pytest.fixture
def disk(tmp_path):
    image, place = tmp_path / "image", tmp_path / "disk"
    place.mkdir()
    output_of("mke2fs", "-q", "-t", "ext4", image, "32M")
    output_of("mount", "-o", "loop", image, place)
    yield place
    run_command(["fsfreeze", "--unfreeze", place], stderr=subprocess.DEVNULL)
    output_of("umount", "--lazy", place)


def test_a_disk_that_hangs_does_not_delay_the_removal_of_the_probes(lab, disk, mode):
    target = lab.target(SOURCE)
    profiler = lab.attach(target, "-i", "0.1", "-o", disk / "heap")
    output_of("fsfreeze", "--freeze", disk)
    profiler.wait_for_log("skipping snapshots")
    target.call()
    profiler.process.terminate()
    wait_for_probes(target, False)
    output_of("fsfreeze", "--unfreeze", disk)
    profiler.wait()
    assert Profile((disk / "heap/latest.folded").read_text()).under("work") >= 301 * MIB
