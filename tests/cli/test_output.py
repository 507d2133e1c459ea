"""Where results go: files, directories, streams and terminals."""

import os
import pty
import re
import signal
import subprocess

import pytest
from harness import MIB, Profile, mounted_disk, report, run
from timeouts import read_some, run_command, wait_for

LEAK = "def leak(): libc.malloc(64 * MIB)"


def snapshots(directory):
    return sorted(directory.glob("2*.folded"))


def test_a_file_is_replaced_only_by_a_complete_result(lab):
    path = lab.directory / "results" / "heap.folded"
    path.parent.mkdir()
    path.write_text("earlier")
    target = lab.target(LEAK)
    profiler = lab.attach(target, "-o", path)
    target.call("leak")
    assert path.read_text() == "earlier"
    assert profiler.stop().stacks == []
    assert Profile(path.read_text()).under("leak") >= 64 * MIB
    assert list(path.parent.iterdir()) == [path]


def test_a_link_is_written_through(lab):
    link, path = lab.directory / "link", lab.directory / "file"
    path.write_text("earlier " * 1000)
    link.symlink_to(path)
    lab.profile(LEAK + "\nwork = leak", "-o", link)
    assert link.is_symlink()
    assert Profile(path.read_text()).under("leak") >= 64 * MIB


def test_a_directory_gets_rising_snapshots_and_the_latest(lab):
    directory = lab.directory / "new" / "heap"
    target = lab.target(LEAK)
    profiler = lab.attach(target, "-i", "0.1", "-o", directory)
    for _ in range(3):
        target.call("leak")
        count = len(snapshots(directory))
        wait_for(lambda count=count: len(snapshots(directory)) > count + 1, "a snapshot")
    profiler.stop()
    sizes = [Profile(path.read_text()).under("leak") // (64 * MIB) for path in snapshots(directory)]
    assert sizes == sorted(sizes)
    assert {1, 2, 3} <= set(sizes)
    assert (directory / "latest.folded").read_text() == snapshots(directory)[-1].read_text()
    assert len(list(directory.iterdir())) == 2 * len(sizes) + 1
    assert all(path.with_suffix(".pb.gz").exists() for path in snapshots(directory))


def test_on_stdout_each_snapshot_has_its_time_as_the_top_frame(lab):
    target = lab.target(LEAK)
    profiler = lab.attach(target, "-i", "100ms")
    target.call("leak")
    wait_for(lambda: profiler.stdout.read_text().count("leak (") >= 3, "snapshots")
    roots = [stack.frames[0] for stack in profiler.stop().large()]
    assert roots == sorted(set(roots))
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", root) for root in roots)


@pytest.fixture
def small_disk(tmp_path):
    with mounted_disk(tmp_path / "disk", "1m") as disk:
        yield disk


def fill(disk):
    run_command(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], stderr=subprocess.DEVNULL)


def test_a_full_disk_costs_only_the_snapshots_that_did_not_fit(lab, small_disk):
    target = lab.target(LEAK)
    profiler = lab.attach(target, "-i", "0.1", "-o", small_disk)
    target.call("leak")
    latest = small_disk / "latest.folded"
    wait_for(lambda: latest.exists() and latest.read_text(), "a snapshot")
    fill(small_disk)
    profiler.wait_for_log("a snapshot is missing: .*No space left")
    assert Profile(latest.read_text()).under("leak") >= 64 * MIB
    assert all(report(path, "-f", "json") for path in small_disk.glob("2*.pb.gz"))
    assert Profile(report(small_disk)).under("leak") >= 64 * MIB
    assert "No space left" in run("-p", target.pid, "-o", small_disk / "other").stderr
    (small_disk / "filler").unlink()
    target.call("leak")
    profiler.stop()
    assert Profile(latest.read_text()).under("leak") >= 128 * MIB


def test_a_result_that_no_longer_fits_its_file_goes_to_stderr(lab, small_disk):
    target = lab.target(LEAK)
    profiler = lab.attach(target, "-o", small_disk / "heap.folded")
    target.call("leak")
    fill(small_disk)
    profiler.process.send_signal(signal.SIGINT)
    assert profiler.process.wait() == 1
    assert re.search(r"64\.0 MiB .* target.py:\d+ leak", profiler.log)
    assert "No space left" in profiler.log


@pytest.mark.parametrize(
    ("work", "flags", "reason"),
    [
        (None, (), "allocated nothing"),
        ("native.leak(1, 16)", ("--sample", "1g"), "allocated too little"),
        ("native.churn(1, 1 << 30)", ("--sample", "1g"), "has been freed"),
    ],
)
def test_an_empty_result_says_why(lab, work, flags, reason):
    source = f"""
def work(): {work}
def idle(): print(0, flush=True), time.sleep(1000)
"""
    target = lab.target(source)
    if not work:
        target.call("idle")
    profiler = lab.attach(target, *flags)
    if work:
        target.call()
    profile = profiler.stop()
    assert profile.stacks == []
    assert re.search(f"^the result is empty: .*{reason}", profile.log, re.M)


def test_a_terminal_gets_a_status_line_and_then_the_summary(lab):
    target = lab.target("import copy\ndef leak(): kept.append(copy.copy(block))\nblock = bytearray(64 * MIB)")
    screen, terminal = pty.openpty()
    profiler = lab.start("-p", target.pid, stdout=terminal, stderr=terminal)
    os.close(terminal)
    seen = bytearray()

    def read_until(pattern):
        what = f"{pattern!r} on the terminal"
        wait_for(lambda: re.search(pattern, seen) or seen.extend(read_some(screen, what)), what)

    read_until(rb"attached")
    target.call("leak")
    read_until(rb"\r\x1b\[K\S*0:\d\d:\d\d  live 6\d\.\d MiB  samples \d+  lost 0")
    profiler.process.send_signal(signal.SIGINT)
    read_until(rb"Lost events: 0")
    os.close(screen)
    assert re.search(rb"(?s); lost: 0.* grew 6\d\.\d MiB .*\+64\.0 MiB.*target.py:\d+ \S*leak", seen)
    assert seen.count(b"new and still held") == 1
    assert b"[malloc]" not in seen


def test_results_are_for_their_owner_alone_and_a_stricter_mode_stays(lab):
    target = lab.target(LEAK)
    new, loose, strict, directory = (lab.directory / name for name in ("new", "loose", "strict", "a/heap"))
    loose.touch(0o644), strict.touch(0o400)
    for flags in [new], [loose], [strict], [directory, "-i", "0.1"]:
        assert run("-p", target.pid, "-d", "0.2", "-o", *flags, umask=0).returncode == 0
    report(directory, "-o", lab.directory / "heap.html", umask=0)
    files = new, loose, lab.directory / "heap.html", *directory.iterdir()
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    assert [path.stat().st_mode & 0o777 for path in (strict, directory)] == [0o400, 0o700]
