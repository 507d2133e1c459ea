"""However the profile ends, the result is written and the target is unharmed."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import MIB, RELEASE, Profile, patched_code_bytes
from timeouts import wait_for

LEAK = """
def leak(length=111):
    kept.append(bytearray(64 * MIB))
    kept.append([b"x" * length for _ in range(100_000)])
"""


def assert_has_leak(profile):
    assert profile.under("leak", "malloc") == pytest.approx(64 * MIB, abs=2 * MIB)
    assert profile.under("leak", "objects, by pool") == pytest.approx(100_000 * 144, rel=0.03)


def assert_has_leak_of_any_kind(profile):
    found = sum(profile.under("leak", kind) for kind in ("malloc", "objects", "objects, by pool"))
    assert found == pytest.approx(64 * MIB + 100_000 * 160, abs=4 * MIB)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_writes_the_result(lab, mode, stop_signal):
    target = lab.target(LEAK)
    profiler = lab.attach(target, "--sample", "64k", prefix=["env", "--default-signal"])
    target.call("leak")
    assert_has_leak_of_any_kind(profiler.stop(stop_signal))
    assert patched_code_bytes(target.pid) == 0
    assert target.finish() == 0


def test_the_interpreters_shutdown_does_not_erase_the_leak(lab, python, exact_mode):
    target = lab.target(LEAK + "def work(): leak(), sys.exit()", python=python)
    profiler = lab.attach(target, "--sample", "64k")
    target.send("work")
    profile = profiler.wait()
    assert_has_leak_of_any_kind(profile)
    assert "start of the interpreter's shutdown" in profile.log


@pytest.mark.parametrize(
    "ending", ["os._exit(3)", "os.abort()", "os.kill(os.getpid(), 9)", "os.kill(os.getpid(), 15)", "1 / 0"]
)
def test_a_sudden_end_leaves_an_exact_result_with_names(lab, ending):
    source = f"""
def work(length=111):
    kept.append([b"y" * length for _ in range(50_000)])
    leak()
    kept[0] = kept[0][::10]
    {ending}
"""
    target = lab.target(LEAK + source, cwd=lab.directory)
    profiler = lab.attach(target, "--sample", "64k")
    # While it is stopped the profiler cannot read the target, so every name must come from BPF.
    profiler.process.send_signal(signal.SIGSTOP)
    target.send("work")
    target.process.wait()
    profiler.process.send_signal(signal.SIGCONT)
    profile = profiler.wait()
    assert_has_leak(profile)
    assert profile.under("work", "objects, by pool") == pytest.approx(105_000 * 144, rel=0.03)
    assert "the target exited" in profile.log
    assert profile.lost == 0


def test_threads_that_outlive_the_main_one_are_still_watched(lab, executable, exact_mode):
    source = """
def late():
    threading.main_thread().join()
    leak()
def work():
    threading.Thread(target=late).start()
    sys.exit()
"""
    target = lab.target(LEAK + source, python=executable)
    profiler = lab.attach(target, "--sample", "64k")
    target.send("work")
    assert_has_leak_of_any_kind(profiler.wait())


def test_an_exit_far_below_the_peak_suggests_the_peak_view(lab):
    target = lab.target("def work(): native.churn(1, 64 * MIB), sys.exit()")
    profiler = lab.attach(target)
    target.send("work")
    assert "--view peak shows that" in profiler.wait().log


def test_the_exit_of_a_child_is_not_mistaken_for_the_targets(lab, link_kind):
    source = """
import subprocess
def in_child(): libc.malloc(64 * MIB)
def work():
    try:
        subprocess.run(["/no/such/program"])
    except FileNotFoundError:
        subprocess.run(["true"])
    if os.fork() == 0:
        in_child(), os._exit(7)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    leak()
    return status
"""
    profile, status = lab.profile(LEAK + source, "--sample", "64k")
    assert status == 7
    assert_has_leak(profile)
    assert profile.under("in_child") == 0


def test_an_exec_of_python_is_followed(lab, link_kind):
    source = """
def before(): libc.malloc(64 * MIB)
def work():
    threading.Thread(target=time.sleep, args=(1000,)).start()
    before()
    os.execv("/bin/sh", ["sh", "-c", f"exec {sys.executable} {__file__}"])
"""
    target = lab.target(LEAK + source)
    profiler = lab.attach(target, "--sample", "64k")
    target.send("work")
    target.wait_until_ready()
    profiler.wait_for_log("^attached", times=2)
    target.call("leak")
    profile = profiler.stop()
    assert_has_leak(profile)
    assert profile.under("before") == 0


def test_an_exec_of_another_program_is_reported_and_keeps_the_result_so_far(lab):
    target = lab.target(LEAK + "def work(): leak(), os.execv('/bin/cat', ['cat'])")
    profiler = lab.attach(target, "--sample", "64k")
    target.send("work")
    profiler.wait_for_log("is not Python now")
    target.finish()
    profile = profiler.wait()
    assert_has_leak(profile)
    assert "(exec); the result is as of that moment" in profile.log


def test_a_slow_exec_does_not_erase_the_result(lab):
    # An exec drops the old address space early, but the kernel reports the exec only after freeing all of it.
    source = """
import mmap
old = mmap.mmap(-1, 2048 * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
def work(): leak(), os.execv('/bin/cat', ['cat'])
"""
    target = lab.target(LEAK + source)
    profiler = lab.attach(target, "--sample", "64k", "-i", "0.1")
    target.send("work")
    profiler.wait_for_log("is not Python now")
    target.finish()
    assert_has_leak(profiler.wait().latest())


def test_a_stalled_reader_does_not_delay_the_removal_of_the_probes(lab):
    source = "def work(depth=300): libc.malloc(MIB), depth and work(depth - 1)"
    target = lab.target(source)
    profiler = lab.attach(target, stdout=subprocess.PIPE)
    target.call()
    profiler.process.send_signal(signal.SIGINT)
    wait_for(lambda: patched_code_bytes(target.pid) == 0, "the probes to be removed")
    assert profiler.process.poll() is None
    assert Profile(profiler.process.stdout.read()).under("work") >= 301 * MIB


@pytest.mark.parametrize("flags", [(), ("-i", "0.1")])
def test_a_closed_pipe_ends_the_profiler_quietly(lab, flags):
    target = lab.target(LEAK)
    profiler = lab.attach(target, *flags, stdout=subprocess.PIPE)
    target.call("leak")
    profiler.wait_for_log("Ctrl-C would also end the reader")
    profiler.process.stdout.close()
    assert profiler.process.wait() == 0
    assert "pipe" not in profiler.log.split("Ctrl-C")[1].split("\n", 1)[1]


BUSY = """
def spin():
    while True:
        native.churn(100, 1000), [str(i) for i in range(5000)], bytearray(MIB)
def work():
    for _ in range(3):
        threading.Thread(target=spin, daemon=True).start()
def alive(): return threading.active_count()
"""


def test_killing_the_profiler_at_any_moment_leaves_no_probe(lab, link_kind):
    target = lab.target(BUSY)
    target.call()
    attached = lab.attach(target, program=RELEASE)
    assert patched_code_bytes(target.pid) >= 10
    attached.process.kill()
    moments = random.Random(1)
    for _ in range(8):
        profiler = lab.start("-p", target.pid, "-d", "0.1", program=RELEASE)
        time.sleep(moments.uniform(0, 0.5))
        profiler.process.kill()
        profiler.process.wait()
    wait_for(lambda: patched_code_bytes(target.pid) == 0, "the probes to be removed")
    assert target.call("alive") == 4


def test_only_the_target_is_probed_and_it_is_never_stopped(lab):
    target, bystander = lab.target(LEAK), lab.target(LEAK)
    profiler = lab.attach(target)
    assert patched_code_bytes(bystander.pid) == 0
    assert "TracerPid:\t0\n" in Path(f"/proc/{target.pid}/status").read_text()
    bystander.call("leak")
    assert profiler.stop().under("leak") == 0
    assert os.waitpid(target.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED) == (0, 0)


def test_a_seccomp_filter_that_kills_for_the_trampolines_call_does_no_harm(lab, link_kind):
    """If the kernel exempts uretprobe(2) from seccomp, the profile works. If not, the attach is refused."""
    target = lab.target(LEAK + "assert native.forbid_syscall(335, 0) == 0")
    profiler = lab.start("-p", target.pid, "--sample", "64k")
    profiler.wait_for_log("^attached|has a seccomp filter")
    target.call("leak")
    if "\nattached" in profiler.log:
        assert_has_leak(profiler.stop())
    else:
        assert profiler.process.wait() == 1
    assert target.finish() == 0


def test_a_target_in_another_pid_namespace_is_followed_to_its_end(lab):
    source = LEAK + "def work(): leak(), os._exit(0)"
    target = lab.target(source, prefix=["unshare", "--pid", "--fork", "--kill-child"]).innermost()
    profiler = lab.attach(target, "--sample", "64k", "--threads")
    target.send("work")
    profile = profiler.wait()
    assert_has_leak(profile)
    assert profile.large()[0].frames[0] == f"[thread MainThread, tid {target.pid}]"
