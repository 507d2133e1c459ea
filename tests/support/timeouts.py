"""Waits, reads and subprocesses that fail with a message instead of hanging."""

import io
import os
import select
import subprocess
import time
from pathlib import Path

# scripts/vmtest.sh puts this on the kernel command line of its emulated guest.
IN_GUEST = "pyheapbpf.guest=1" in Path("/proc/cmdline").read_text().split()

# These limits, in seconds, only catch hangs. No test measures speed with them.
TIMEOUT = 300 if IN_GUEST else 120
# For a command that compiles a program, installs a system or runs another test suite.
LONG_TIMEOUT = 1200


def timed_out(what):
    """Returns the exception to raise. It is not a TimeoutError, which `except OSError` would swallow."""
    return AssertionError(f"timed out after {TIMEOUT} s waiting for {what}")


def wait_for(condition, what):
    """Calls condition() until it returns a true value, and returns that value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise timed_out(what)
        time.sleep(0.01)
    return value


def join_thread(thread, what):
    thread.join(TIMEOUT)
    if thread.is_alive():
        raise timed_out(what)


def read_some(fd, what, size=1 << 16):
    """Like os.read(), but fails if nothing arrives in time."""
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    if not poller.poll(TIMEOUT * 1000):
        raise timed_out(what)
    return os.read(fd, size)


def read_terminal(fd, what):
    """Reads the master side of a pseudo-terminal until every process has closed the other side."""
    chunks = []

    def is_closed():
        try:
            chunks.append(read_some(fd, what))
        except OSError:  # Linux reports the end as EIO.
            return True
        return not chunks[-1]

    wait_for(is_closed, what)
    return b"".join(chunks)


def run_command(command, **options):
    """Like subprocess.run(), with a default timeout. The TimeoutExpired exception names the command."""
    return subprocess.run(command, **{"timeout": TIMEOUT, **options})


class TimedPipe(io.RawIOBase):
    """The reading end of a pipe. A read that times out names `awaited` in its failure."""

    def __init__(self, pipe, awaited):
        self.pipe, self.awaited = pipe, awaited

    def readable(self):
        return True

    def fileno(self):
        return self.pipe.fileno()

    def readinto(self, buffer):
        data = read_some(self.fileno(), self.awaited, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self):
        self.pipe.close()
        super().close()


class Process(subprocess.Popen):
    """A text-mode Popen on which wait(), communicate() and every read of stdout or stderr can time out."""

    def __init__(self, command, **options):
        super().__init__(list(map(str, command)), text=True, **options)
        for name in "stdout", "stderr":
            if stream := getattr(self, name):
                pipe = TimedPipe(stream.detach().detach(), f"the {name} of {self.args}")
                setattr(self, name, io.TextIOWrapper(io.BufferedReader(pipe)))

    def wait(self, timeout=None):
        return super().wait(TIMEOUT if timeout is None else timeout)

    def communicate(self, input=None, timeout=None):
        return super().communicate(input, TIMEOUT if timeout is None else timeout)

    def read_line(self, what):
        """Returns the next line of stdout. A timeout, or the end of stdout, fails and names `what`."""
        pipe = self.stdout.buffer.raw
        usual, pipe.awaited = pipe.awaited, what
        try:
            line = self.stdout.readline()
        finally:
            pipe.awaited = usual
        assert line, f"process {self.pid} closed its stdout (exit status: {self.poll()}) before {what}"
        return line
