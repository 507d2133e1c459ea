"""Starts real targets and the real profiler, and reads folded stacks back."""

import collections
import contextlib
import json
import os
import pty
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from timeouts import IN_GUEST, Process, read_terminal, run_command, wait_for

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "build/pyheapbpf"
# A guest is there to test its kernel, and the sanitizers would be too slow under emulation.
SANITIZED = RELEASE if IN_GUEST else ROOT / "build/sanitized/pyheapbpf"
INSPECT = ROOT / "build/tests/inspect"
NATIVE = ROOT / "build/tests/native.so"
KILL_AT_PTRACE = ROOT / "build/tests/kill_at_ptrace.so"
SYSTEM_PYTHON = "/usr/bin/python3"
MIB = 1 << 20

# The profiler writes one line that starts like this with each snapshot, and one at its end.
BREAKDOWN_START = "memory use changed by"
# The terms on that line, and the short names that Profile.breakdown gives them.
BREAKDOWN_TERMS = {
    "new and still held": "held",
    "allocated but not resident": "not resident",
    "freed from before the attach": "freed from before",
    "kept by the allocator": "kept by allocator",
    "unexplained": "unexplained",
}
NOTHING_TO_DETACH = "found no injected allocator hooks to remove\n"

# This goes before every target's own source. `libc` releases the GIL around each call.
PRELUDE = """
import ctypes, json, os, sys, threading, time
from ctypes import c_size_t, c_void_p
MIB = 1 << 20
kept = []
libc = ctypes.CDLL(None)
for _name, _arguments in dict(malloc=1, calloc=2, realloc=2, memalign=2, aligned_alloc=2, valloc=1, pvalloc=1,
                              reallocarray=3, free=1).items():
    if hasattr(libc, _name):
        getattr(libc, _name).argtypes, getattr(libc, _name).restype = [c_size_t] * _arguments, c_size_t
libc.posix_memalign.argtypes = [c_void_p, c_size_t, c_size_t]
"""

# This loads tools/native.c. Only targets that use `native.` get it, because it needs the build's own glibc.
NATIVE_PRELUDE = f"""
native = ctypes.CDLL("{NATIVE}")
native.leak.argtypes = native.churn.argtypes = [c_size_t] * 2
native.run_threads.argtypes = [c_size_t] * 3
"""

# A target that uses tools/stress.c starts with this.
STRESS = f"""
stress = ctypes.CDLL("{ROOT}/build/tests/stress.so")
for _name in "keeps_blocks_intact", "keeps_registers", "waits_in_full", "count_signal":
    getattr(stress, _name).restype = ctypes.c_bool
stress.keeps_blocks_intact.argtypes, stress.keeps_registers.argtypes = [c_size_t] * 2, [c_size_t]
"""

# This goes after a target's own source. Each line of stdin names a function to call, and the result is
# printed as JSON.
SERVER = """
if __name__ == "__main__":
    print("ready", flush=True)
    for _request in sys.stdin:
        print(json.dumps(globals()[_request.strip()](), default=str), flush=True)
"""


def kill_tree(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        children = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        for child in "".join(children).split():
            kill_tree(int(child))
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def output_of(*command, **options):
    return run_command(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@contextlib.contextmanager
def mounted_disk(place, size):
    place.mkdir()
    run_command(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", place], check=True)
    try:
        yield place
    finally:
        run_command(["umount", "--lazy", place], check=True)


def compile_c(source, output, *flags, compiler="cc"):
    command = [compiler, "-xc", "-", "-xnone", *flags, "-o", output]
    run_command(command, input=source, text=True, check=True)
    return output


def run(*arguments, program=SANITIZED, prefix=(), **options):
    """Runs the profiler to its end, and returns the CompletedProcess."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
    return run_command([*prefix, program, *map(str, arguments)], text=True, **options)


def on_terminal(*arguments, rows=24, **environment):
    """Runs the profiler on a pseudo-terminal of 80 columns, and returns all that it wrote."""
    screen, terminal = pty.openpty()
    run_command(["stty", "rows", str(rows), "cols", "80", "-onlcr"], stdin=terminal, check=True)
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    with Process([SANITIZED, *arguments], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        try:
            shown = read_terminal(screen, f"the end of the output of {process.args}").decode()
        except AssertionError:
            process.kill()
            raise
        finally:
            os.close(screen)
    return re.sub(r"\r\n?", "\n", shown)


def patched_code_bytes(pid):
    """How many bytes of libc's and the interpreter's code differ from their files."""
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, offset, *_, path = line.split()
            if "x" in permissions and re.search(r"/(libc\.so|(lib)?python3[.\dt]*(\.so)?)[.\d]*$", path):
                start, end = (int(address, 16) for address in span.split("-"))
                memory.seek(start)
                loaded, stored = memory.read(end - start), Path(path).read_bytes()[int(offset, 16) :]
                if not stored.startswith(loaded):
                    count += sum(a != b for a, b in zip(loaded, stored, strict=False))
    return count


def shim_is_enabled(pid):
    """The shim's state is mapped after its code. Its second word, the seed, is nonzero while enabled."""
    code = re.search(r"^\w+-(\w+) r-xp 0+ .*pyheapbpf-gate", Path(f"/proc/{pid}/maps").read_text(), re.M)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return code and any(os.pread(memory.fileno(), 8, int(code[1], 16) + 8))


@dataclass
class Stack:
    frames: list
    kind: str
    bytes: int
    process: str = ""

    def has(self, function):
        return any(re.match(rf"(.*\.)?{re.escape(function)} \(", frame) for frame in self.frames)


class Profile:
    """Parsed folded stacks, with the stderr of the run that wrote them."""

    def __init__(self, folded, log=""):
        self.folded, self.log, self.stacks = folded, log, []
        assert not folded or folded.endswith("\n")
        for line in folded.split("\n")[:-1]:
            stack, kind, size = re.fullmatch(r"(.+;)?\[([^];]+)\] ([1-9]\d*)", line).groups()
            frames = (stack or "").split(";")[:-1]
            process = frames.pop(0) if frames and re.match(r"\[(other )?process", frames[0]) else ""
            self.stacks.append(Stack(frames, kind, int(size), process))

    def latest(self):
        """Returns the last snapshot that has any stacks, from a stream of several."""
        lines = [line.split(";", 1) for line in self.folded.splitlines(keepends=True)]
        return Profile("".join(rest for moment, rest in lines if moment == lines[-1][0]), self.log)

    def under(self, function, kind=None):
        """Returns the bytes of the stacks that contain the function."""
        return sum(s.bytes for s in self.stacks if s.has(function) and kind in (None, s.kind))

    def under_root(self, root, kind="malloc"):
        return sum(s.bytes for s in self.stacks if s.frames[:1] == [root] and s.kind == kind)

    def of_kind(self, kind):
        return sum(stack.bytes for stack in self.stacks if stack.kind == kind)

    def by_process(self, function, kind=None):
        """Returns the bytes under the function, for each `[process ...]` frame that has any."""
        totals = collections.Counter()
        for stack in self.stacks:
            if stack.has(function) and kind in (None, stack.kind):
                totals[stack.process] += stack.bytes
        return totals

    @property
    def breakdown(self):
        """The terms of the last breakdown of growth on stderr, in bytes. Subtracted terms are negative."""
        total, terms = re.findall(rf"^{BREAKDOWN_START} (\S+) MiB: ([^;\n]+)", self.log, re.M)[-1]
        sizes = {
            BREAKDOWN_TERMS[term]: int(size) * MIB for size, term in re.findall(r"([+-]\d+) ([^,]+)", terms)
        }
        return {"total": int(total) * MIB} | sizes

    def large(self, at_least=32 * MIB):
        return [stack for stack in self.stacks if stack.bytes >= at_least and stack.frames]

    @property
    def lost(self):
        """The count of losses on stderr, without the unreadable frames of faults on mapped files.

        A fault on the interpreter's own code can happen while it links a frame, so those are expected.
        """
        lost = int(re.search(r"; lost: (\d+)$", self.log, re.M)[1])
        frames = re.findall(r"lost (\d+) samples' function names", self.log)
        kinds = {stack.kind for stack in self.stacks if "[unreadable frame]" in stack.frames}
        return lost - (int(frames[-1]) if frames and kinds <= {"mapped file"} else 0)


class Target:
    """A running Python process that calls its functions on request."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.wait_until_ready()

    def wait_until_ready(self):
        """Reads the line that the target prints when it has started, which it does again after an exec."""
        assert self.process.read_line("the target's start") == "ready\n"

    def send(self, function):
        print(function, file=self.process.stdin, flush=True)

    def call(self, function="work"):
        self.send(function)
        return self.result_of(function)

    def result_of(self, function):
        """Waits for the function that send() has started, and returns its result."""
        return json.loads(self.process.read_line(f"the result of the target's {function}()"))

    def innermost(self):
        """Sets `pid` to the Python process, when wrappers such as unshare have forked it."""
        while child := Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text():
            self.pid = int(child)
        return self

    def finish(self):
        self.process.stdin.close()
        return self.process.wait()


class Profiler:
    """A running pyheapbpf, whose stdout and stderr go to files."""

    def __init__(self, process, stdout, stderr):
        self.process, self.stdout, self.stderr = process, stdout, stderr

    @property
    def log(self):
        return self.stderr.read_text()

    def wait_for_log(self, pattern, times=1):
        def found():
            has_exited = self.process.poll() is not None
            enough = len(re.findall(pattern, self.log, re.M)) >= times
            assert enough or not has_exited, f"the profiler exited without writing {times} × {pattern!r}"
            return enough

        try:
            wait_for(found, f"{times} × {pattern!r} on the profiler's stderr")
        except AssertionError as error:
            raise AssertionError(f"{error}. It has written:\n{self.log}") from None

    @property
    def snapshot_count(self):
        return self.log.count(BREAKDOWN_START)

    def wait_for_snapshots(self, total):
        """Waits until the profiler has taken this many snapshots since it started."""
        self.wait_for_log(f"^{BREAKDOWN_START}", times=total)

    def snapshot_now(self, directory, meanwhile=lambda: None):
        """Sends SIGUSR1, waits until the snapshot is in the directory, and returns its folded stacks.

        `meanwhile` is called again and again during the wait.
        """
        latest = directory / "latest.folded"

        def newest():
            return max(directory.glob("2*.folded"), default=None)

        def is_written():
            assert self.process.poll() is None, self.log
            meanwhile()
            path = newest()
            has_files = path != previous and path.with_suffix(".pb.gz").exists() and latest.exists()
            return has_files and latest.read_text() == path.read_text()

        previous = newest()
        self.process.send_signal(signal.SIGUSR1)
        wait_for(is_written, f"a new snapshot in {directory}")
        return Profile(latest.read_text(), self.log)

    def wait(self):
        status = self.process.wait()
        assert status == 0, f"exit status {status}. The end of {self.stderr}:\n{self.log[-6000:]}"
        return Profile(self.stdout.read_text(), self.log)

    def stop(self, stop_signal=signal.SIGINT):
        self.process.send_signal(stop_signal)
        return self.wait()


class Lab:
    """A test's directory and processes. close() kills the processes that are still running."""

    def __init__(self, directory):
        self.directory, self.processes, self.flags = directory, [], []
        # A directory on a real disk, since the temporary one may be on tmpfs.
        self.disk = ROOT / "build"

    def spawn(self, command, **options):
        self.processes.append(Process(command, **options))
        return self.processes[-1]

    def script(self, source, name="target.py"):
        path = self.directory / name
        path.write_text(PRELUDE + NATIVE_PRELUDE * ("native." in source) + source)
        return path

    def target(self, source, python=SYSTEM_PYTHON, prefix=(), arguments=(), **options):
        command = [*prefix, python, self.script(source + SERVER), *arguments]
        return Target(self.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))

    def start(self, *arguments, program=SANITIZED, prefix=(), verbosity=("-v",), **options):
        """Starts the profiler. Profile reads figures that only -v prints."""
        stdout, stderr = (self.directory / f"{name}{len(self.processes)}" for name in ("stdout", "stderr"))
        with stdout.open("w") as out, stderr.open("w") as err:
            process = self.spawn(
                [*prefix, program, *verbosity, *self.flags, *arguments],
                **{"stdout": out, "stderr": err, **options},
            )
        return Profiler(process, stdout, stderr)

    def attach(self, target, *flags, **options):
        profiler = self.start("-p", target.pid, *flags, **options)
        profiler.wait_for_log("^attached")
        return profiler

    def profile(self, source, *flags, **target_options):
        """Profiles one call of the source's work(). Returns the profile, and what work() returned."""
        return self.profile_target(self.target(source, **target_options), *flags)

    def profile_target(self, target, *flags, **profiler_options):
        """Like profile(), for a target that is already running."""
        profiler = self.attach(target, *flags, **profiler_options)
        result = target.call()
        profile = profiler.stop()
        assert target.finish() == 0
        return profile, result

    def close(self):
        for process in reversed(self.processes):
            if process.poll() is None:
                kill_tree(process.pid)
            with process:
                pass


def report(*arguments, **options):
    """Runs `pyheapbpf report`, which must succeed, and returns its stdout."""
    result = run("report", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def report_json(*arguments):
    return json.loads(report(*arguments, "-f", "json"))


def go_pprof(*arguments):
    result = run_command(["go", "tool", "pprof", *arguments], capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def finding_of(result, function, kind="malloc"):
    [finding] = [f for f in result["findings"] if (f["function"], f["kind"]) == (function, kind)]
    return finding


def line_number(path, text):
    [number] = [number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line]
    return number
