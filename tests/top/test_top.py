"""`pyheapbpf top`, in tmux."""

import os
import re
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from browser import shows_size
from harness import RELEASE, ROOT, SANITIZED, finding_of, output_of, patched_code_bytes, report_json, run
from leaking import running
from timeouts import wait_for

LEAK = "def step(number): kept.append(make(50_000))"


class Terminal:
    """A shell in its own tmux server, which notes the terminal's modes before and after a command."""

    def __init__(self, directory):
        self.directory = directory

    def tmux(self, *arguments):
        return output_of("tmux", "-u", "-S", self.directory / "tmux", *arguments)

    def start(self, *arguments, size=(80, 24), program=(SANITIZED,)):
        command = shlex.join(
            ["sh", "-c", 'echo $$ >pid; exec "$@"', "-", *map(str, [*program, "top", *arguments])]
        )
        script = f"trap : INT; echo earlier; stty -g >before; {command}; status=$?"
        script += "; stty -g >after; echo status $status; exec cat"
        self.tmux(
            "new", "-d", "-x", str(size[0]), "-y", str(size[1]), "-c", self.directory, "sh", "-c", script
        )
        return self

    @property
    def pid(self):
        return int((self.directory / "pid").read_text())

    def rows(self):
        return self.tmux("capture-pane", "-p").splitlines()

    def wait_for(self, pattern):
        try:
            return wait_for(lambda: re.search(pattern, "\n".join(self.rows()), re.M), pattern)
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), *self.rows()])) from None

    def press(self, *keys, then):
        self.tmux("send-keys", *keys)
        return self.wait_for(then)

    def assert_restored(self, status=0):
        assert int(self.wait_for(r"status (\d+)")[1]) == status, self.rows()
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{keypad_flag}") == "0 1 0\n"
        assert (self.directory / "before").read_text() == (self.directory / "after").read_text()
        assert "earlier" in self.tmux("capture-pane", "-p", "-S", "-")


@pytest.fixture
def terminal(lab):
    terminal = Terminal(lab.directory)
    yield terminal
    terminal.tmux("kill-server")


@pytest.mark.parametrize(
    ("size", "other"), [((80, 24), (200, 50)), ((200, 50), (80, 24))], ids=["80x24", "200x50"]
)
def test_it_follows_a_job_through_a_resize_and_its_exit(lab, terminal, size, other):
    target = running(lab, LEAK)
    terminal.start("-p", target.pid, size=size)
    terminal.wait_for(r"1 leak, growing by .* live, [\s\S]*/s .* kept  target.py:\d+ in step")
    for columns, rows in size, (30, 6), other:
        terminal.tmux("resize-window", "-x", str(columns), "-y", str(rows))
        terminal.wait_for(rf"\A(.*\n){{{rows - 1}}}Tab table")
        if rows > 6:
            terminal.wait_for(
                rf"^ 1 leak.{{{columns - 22}}}live, \d\d:\d\d:\d\d$"
                r"[\s\S]*█$[\s\S]*LEAKS[\s\S]*target.kept[\s\S]*in make"
            )
    assert target.finish() == 0
    terminal.wait_for("1 leak, .* the target has ended")
    # Only the headings are underlined, and not the gaps in the rows below them.
    styled = terminal.tmux("capture-pane", "-epN").splitlines()
    underlined = [row for row in styled if re.search(r"\x1b\[(\d+;)*4(;\d+)*m", row)]
    assert underlined and all(re.search("HOLDERS|LINES", row) for row in underlined), underlined
    terminal.press("q", then="GROWING .* kept")
    terminal.assert_restored()


@pytest.mark.parametrize("size", [(80, 24), (200, 50)], ids=["80x24", "200x50"])
def test_ctrl_c_restores_the_terminal_detaches_and_writes_the_result(lab, terminal, size):
    target = running(lab, LEAK)
    program = ROOT / "build/tsan/pyheapbpf" if size == (80, 24) else SANITIZED
    terminal.start("-p", target.pid, "-o", "heap.pb.gz", size=size, program=("setarch", "-R", program))
    terminal.wait_for("in make")
    terminal.press("C-z", "w", then="Saved ")
    terminal.press("C-c", then="status")
    terminal.assert_restored()
    assert report_json(lab.directory / "heap.pb.gz")["samples"] and not patched_code_bytes(target.pid)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGABRT, 134)])
def test_a_signal_or_a_crash_restores_the_terminal(terminal, number, status):
    terminal.start(ROOT / "tests/recordings/v5-leaks.pb.gz", program=(RELEASE,)).wait_for("LEAKS")
    os.kill(terminal.pid, number)
    terminal.assert_restored(status)


def test_a_stopped_terminal_does_not_keep_the_profiler_attached(lab, terminal):
    target = running(lab, LEAK)
    terminal.start("-p", target.pid, "-i", "0.1").wait_for("in make")
    terminal.tmux("send-keys", "C-s", "Tab")
    os.kill(terminal.pid, signal.SIGTERM)
    wait_for(lambda: not patched_code_bytes(target.pid), "the probes to be removed")
    terminal.press("C-q", then="status")


def test_the_keys_sort_filter_open_switch_and_save(terminal, crowded):
    result, lines = crowded.result, r"LINES.*\n.*"
    terminal.start(crowded.directory, size=(200, 50)).wait_for("3 leaks, .* recording")
    for leak in result["leaks"]:
        assert shows_size(
            terminal.wait_for(rf"^.*  {leak['holder']}  target.py:{leak['kept_at']['line']} ")[0],
            leak["bytes_per_second"],
        )
    terminal.press("r", then=r"↑RATE.*\n.*  far  ")
    terminal.press(
        "Enter", then=r"kept at .* far.append\(descend\(100\)\)[\s\S]*Reference paths of target.far"
    )
    terminal.press("End", then=r"_bootstrap \(threading.py")
    terminal.press("Escape", then="LEAKS")

    terminal.press("Tab", "/", "T", "a", "k", "e", "x", "BSpace", "Enter", then=r"^Filter: Take$")
    top = terminal.wait_for(rf"{lines}in take_more")[0].splitlines()[1]
    assert shows_size(top, finding_of(result, "take_more")["live_bytes"])
    terminal.press("Tab", "s", "s", "s", then=rf"↑{lines}in take ")
    terminal.press(
        "Down",
        "Enter",
        then=r"^target.py:\d+ in take\w*$[\s\S]* live in \[process[\s\S]*^  train \(target.py",
    )
    terminal.press("Left", then="LEAKS")
    terminal.press("Escape", then=r"LEAKS: 3$")

    holder = next(it for it in result["holders"] if it["name"] == "target.tiny")
    terminal.press("/", *"tiny", "Enter", "BTab", "Enter", then="Reference paths of target.tiny")
    assert shows_size(terminal.wait_for(rf"^.* {holder['objects']:,} +tiny$")[0], holder["bytes"])
    terminal.wait_for(r" 600 +float$")
    terminal.press("Left", "p", then=r"^Only \[process target.py, pid")
    assert shows_size(
        terminal.wait_for(rf"^.* {holder['objects'] // 2:,}  target.tiny")[0], holder["bytes"] / 2
    )

    name = terminal.press("w", then=r"^Saved (\S+)")[1]
    assert report_json(terminal.directory / name)["leaks"] == result["leaks"]
    terminal.press("q", then="status")
    terminal.assert_restored()


def test_a_recording_needs_no_root_and_hostile_names_stay_text(terminal, hostile):
    with tempfile.TemporaryDirectory() as public:
        Path(public).chmod(0o755)
        program, recording = shutil.copy(RELEASE, public), shutil.copy(hostile.files[-1], public)
        Path(recording).chmod(0o644)
        terminal.start(recording, size=(200, 50), program=("setpriv", "--reuid=65534", program))
        escaped = re.escape(r'<img src=x onerror=alert(1)>a;b"\x0a\x1b[2J\xe2\x80\xae')
        terminal.wait_for(rf"LEAKS[\s\S]*LINES.*\n.*{escaped}")
        terminal.press("BTab", "Enter", then=rf"{escaped}[\s\S]* live")
        terminal.press("w", then="cannot write")
        terminal.press("q", then="status")
        terminal.assert_restored()


def test_without_a_terminal_that_it_can_draw_on_it_says_so(terminal):
    recording = ROOT / "tests/recordings/v5.pb.gz"
    result = run("top", recording)
    assert result.returncode == 1 and "top needs a terminal" in result.stderr
    terminal.start(recording, program=("env", "TERM=dumb", SANITIZED)).wait_for(
        "cannot draw on a terminal of the type"
    )
    terminal.assert_restored(1)
