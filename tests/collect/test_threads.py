"""Runs all threads of the profiler at once under ThreadSanitizer, which makes it fail on a race."""

import re
import signal
import urllib.request

import pytest
from cgroups import inside
from harness import MIB, ROOT, SYSTEM_PYTHON, Profile
from timeouts import TIMEOUT, run_command

pytestmark = pytest.mark.parallel

TSAN = ROOT / "build/tsan/pyheapbpf"
# ThreadSanitizer cannot start at every address that a kernel may pick at random.
FIXED_ADDRESSES = "setarch", "--addr-no-randomize"
# Before GLib 2.76, its slice allocator passes freed blocks between threads under locks that ThreadSanitizer
# cannot see, so the next use of such a block would be reported as a race.
UNDER_TSAN = {"program": TSAN, "prefix": ("env", "G_SLICE=always-malloc", *FIXED_ADDRESSES)}

# Each round forks, execs, exits, loads a library, starts threads, and allocates blocks, pools and pages.
SOURCE = """
import mmap, subprocess
libraries = ["libz.so.1", "libm.so.6", "libelf.so.1", "libjson-c.so.5"]
def leak(): kept.append(libc.malloc(8 * MIB))
def churn():
    objects = [str(number) for number in range(20_000)]
    mmap.mmap(-1, MIB).write(b"x" * MIB)
    native.run_threads(2, 20, 64 << 10)
def fork(function):
    if not (pid := os.fork()):
        function(), os._exit(0)
    return pid
def start_workers(): [fork(lambda: (churn(), time.sleep(600))) for _ in range(5)]
def work():
    child = fork(churn)
    ctypes.CDLL(libraries[len(kept) % len(libraries)])
    subprocess.run([sys.executable, "-c", "x = bytearray(1 << 20)"], check=True)
    leak(), churn(), os.waitpid(child, 0)
"""
ROUNDS = 4


def assert_clean(log):
    assert "ThreadSanitizer" not in log, log


@pytest.mark.parametrize("mutexes, has_race", [("shared", False), ("separate", True)])
def test_the_sanitizer_understands_glibs_locks_and_still_finds_races(mutexes, has_race):
    command = [*FIXED_ADDRESSES, ROOT / "build/tsan/counter", mutexes]
    result = run_command(command, capture_output=True, text=True)
    assert result.stdout == ("" if has_race else "2\n")
    assert ("data race" in result.stderr, result.returncode != 0) == (has_race, has_race)


@pytest.mark.parametrize(
    "flags", [[], ["--native"], ["--view", "holders"]], ids=["plain", "native", "holders"]
)
def test_a_busy_job_with_snapshots_and_scrapes(lab, mode, flags):
    heap = lab.directory / "heap"
    target = lab.target(SOURCE)
    options = "-i", "1", "-o", heap, "--listen", "127.0.0.1:0", "-vv", "--sample", "64k"
    profiler = lab.attach(target, *options, *flags, **UNDER_TSAN)
    profiler.wait_for_log("^listening")
    address = re.search(r"^listening at (\S+)", profiler.log, re.M)[1]
    target.call("start_workers")
    for number in range(1, ROUNDS + 1):
        target.send("work")
        profiler.process.send_signal(signal.SIGUSR1)
        profiler.wait_for_log("^info: .* took a snapshot", times=number)
        for route in "metrics", "debug/pprof/heap", "":
            urllib.request.urlopen(address + route, timeout=TIMEOUT).read()
        target.result_of("work")
    if "holders" in flags:
        profiler.wait_for_log("^info: .* scan of process \\d+: found", times=6)
    assert_clean(profiler.stop().log)
    if "holders" not in flags:
        assert Profile((heap / "latest.folded").read_text()).under("leak", "malloc") // MIB == ROUNDS * 8


def test_a_launched_command(lab, hook_kind):
    script = lab.script(SOURCE + "work()\n")
    profile = lab.start("--", SYSTEM_PYTHON, script, **UNDER_TSAN).wait()
    assert_clean(profile.log)
    assert profile.under("leak", "malloc") // MIB == 8


def test_processes_that_join_a_cgroup(lab, cgroups):
    cgroup = cgroups.make("job")
    profiler = lab.start("--cgroup", cgroup, "-v", **UNDER_TSAN)
    profiler.wait_for_log("^attached")
    targets = [lab.target(SOURCE, prefix=inside(cgroup)) for _ in range(2)]
    for target in targets:
        profiler.wait_for_log(f"probed process {target.pid} ")
        target.call()
    profile = profiler.stop()
    assert_clean(profile.log)
    assert profile.under("leak") == 2 * 8 * MIB
