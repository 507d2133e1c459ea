"""Following a whole process tree: workers, subprocesses and orphans."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MIB, RELEASE, SYSTEM_PYTHON, Profile, patched_code_bytes, shim_is_enabled
from scans import PathSizes
from timeouts import wait_for

WORKERS = """
import multiprocessing, subprocess
def leak(): kept.append(bytearray(64 * MIB))
def serve(pipe):
    while True:
        pipe.send(os.getpid())
        globals()[pipe.recv()]()
pipes = []
def start(method="fork"):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context(method).Process(target=serve, args=(theirs,), daemon=True).start()
    pipes.append(ours)
    return ours.recv()
def work():
    for pipe in pipes:
        pipe.send("leak"), pipe.recv()
"""


def wait_until_probed(profiler, pid):
    """A fork inherits its parent's breakpoints, so this first waits for the profiler to open the process."""

    def links():
        texts = []
        for path in Path(f"/proc/{profiler.process.pid}/fdinfo").iterdir():
            try:
                texts.append(path.read_text())
            except FileNotFoundError:
                continue
        return texts

    wait_for(lambda: any(f"\nPid:\t{pid}\n" in text for text in links()), "the child to be opened")
    injects = "--inject" in profiler.process.args
    wait_for(lambda: shim_is_enabled(pid) if injects else patched_code_bytes(pid) >= 10, "the child's probes")
    profiler.wait_for_snapshots(profiler.snapshot_count + 1)


def attach_to(lab, target, *flags, **options):
    return lab.attach(target, "-i", "0.1", *flags, **options)


@pytest.mark.parametrize("leaker", ["parent", "oldest", "newest"])
def test_only_the_process_that_leaks_is_blamed(lab, hook_kind, leaker):
    """Before Linux 6.12, a perf link's return probe also runs in the processes of the other links."""
    source = f"""
def waste(): [libc.free(libc.malloc(4 * MIB)) for _ in range(16)]
def tell(pipe, function): pipe.send(function), pipe.recv()
def work():
    waste(), [tell(pipe, "waste") for pipe in pipes]
    leak() if "{leaker}" == "parent" else tell(pipes[-("{leaker}" == "newest")], "leak")
"""
    target = lab.target(WORKERS + source)
    pids = {"parent": target.pid, "oldest": target.call("start"), "middle": target.call("start")}
    profiler = attach_to(lab, target)
    pids["newest"] = target.call("start")
    wait_until_probed(profiler, pids["newest"])
    target.call()
    profile = profiler.stop().latest()
    [(root, size)] = profile.by_process("leak", "malloc").items()
    assert root.endswith(f"pid {pids[leaker]}]") and size == pytest.approx(64 * MIB, abs=MIB)
    assert profile.of_kind("malloc") == pytest.approx(64 * MIB, abs=3 * MIB)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_leak_is_named_in_workers_from_before_and_after_the_attach(lab, hook_kind, executable, method):
    target = lab.target(WORKERS + f"def begin(): return start('{method}')", python=executable)
    early = target.call("begin")
    profiler = attach_to(lab, target)
    late = target.call("begin")
    wait_until_probed(profiler, late)
    profiler.wait_for_log(f"probed process {late} ")
    target.call()
    profile = profiler.stop().latest()
    expected = {f"[process target.py worker, pid {pid}]": 64 * MIB for pid in (early, late)}
    assert profile.by_process("leak") == pytest.approx(expected, abs=3 * MIB)
    assert re.search(
        r"^processes: \d at attach, 1 started, 0 ended; .* untracked for [\d.]+ ms", profile.log, re.M
    )
    assert profile.lost == 0


def test_inherited_blocks_stay_the_parents_even_if_a_child_frees_them(lab, hook_kind):
    source = """
def drop(): kept.clear()
def drop_in_child(): pipes[0].send("drop"), pipes[0].recv()
"""
    target = lab.target(WORKERS + source)
    profiler = attach_to(lab, target)
    target.call("leak")
    wait_until_probed(profiler, target.call("start"))
    target.call("drop_in_child")
    found = profiler.stop().latest().by_process("leak", "malloc")
    assert found == pytest.approx({f"[process target.py, pid {target.pid}]": 64 * MIB}, abs=MIB)


def test_another_interpreter_is_found_behind_a_shell(lab, hook_kind, executable):
    other = lab.script(
        WORKERS + "print(os.getpid(), flush=True); input(); leak(); print(flush=True); input()", "other.py"
    )
    source = f"""
def begin():
    kept.append(subprocess.Popen("{executable} -u {other}; true", shell=True, stdin=-1, stdout=-1, bufsize=0))
    return int(kept[0].stdout.readline())
def work(): kept[0].stdin.write(b"\\n"), kept[0].stdout.readline()
"""
    target = lab.target(WORKERS + source)
    profiler = attach_to(lab, target)
    pid = target.call("begin")
    wait_until_probed(profiler, pid)
    target.call()
    found = profiler.stop().latest().by_process("leak")
    assert found == pytest.approx({f"[process other.py, pid {pid}]": 64 * MIB}, abs=3 * MIB)


def test_a_child_that_is_not_python_shows_by_its_pages(lab, link_kind):
    source = """
def work():
    kept.append(subprocess.Popen(["tail", "-n", "1"], stdin=-1, stdout=-1))
    kept[0].stdin.write(b"x" * 64 * MIB), kept[0].stdin.flush()
    return kept[0].pid
"""
    profile, pid = lab.profile(WORKERS + source)
    (stack,) = (stack for stack in profile.stacks if stack.bytes > 32 * MIB)
    assert (stack.process, stack.kind) == (f"[process tail, pid {pid}]", "heap, unwatched")
    assert stack.bytes == pytest.approx(64 * MIB, rel=0.05)


def test_an_unsupported_python_among_the_children_is_reported_once(lab, unsupported_python):
    source = f"""
def work():
    for _ in range(3):
        command = ["{unsupported_python}", "-c", "print(flush=True); input()"]
        kept.append(subprocess.Popen(command, stdin=-1, stdout=-1))
        kept[-1].stdout.readline()
"""
    target = lab.target(WORKERS + source)
    profiler = lab.attach(target)
    target.call()
    profiler.wait_for_log("^warning: .* not supported")
    assert profiler.stop().log.count("not supported") == 1


def test_merged_workers_share_a_top_frame(lab, link_kind):
    target = lab.target(WORKERS + "start(), start()")
    profiler = lab.attach(target, "--merge-workers")
    target.call()
    (stack,) = profiler.stop().large()
    assert (stack.process, stack.bytes) == ("[process target.py worker]", pytest.approx(128 * MIB, abs=MIB))


def test_without_children_only_the_named_processes_are_seen(lab, link_kind):
    target = lab.target(WORKERS)
    named, other = target.call("start"), target.call("start")
    profiler = lab.attach(target, "--no-children", "-p", f"{named},{named}")
    target.call("start"), target.call()
    assert patched_code_bytes(other) == 0
    assert list(profiler.stop().by_process("leak", "malloc")) == [f"[process target.py, pid {named}]"]


def test_several_targets_are_watched_until_the_last_ends(lab, link_kind):
    first, second = lab.target(WORKERS), lab.target(WORKERS)
    profiler = lab.attach(first, "-p", second.pid)
    first.call("leak"), first.finish()
    profiler.wait_for_log(f"process {first.pid} has ended")
    second.call("leak"), second.finish()
    assert list(profiler.wait().by_process("leak", "malloc")) == [f"[process target.py, pid {second.pid}]"]


def test_a_shell_can_be_named_for_the_python_under_it(lab, link_kind):
    target = lab.target(WORKERS, prefix=["sh", "-c", '"$@"; true', "sh"])
    profiler = lab.attach(target)
    target.call("leak"), target.finish()
    assert profiler.wait().under("leak", "malloc") == pytest.approx(64 * MIB, abs=MIB)


def test_a_wrapper_that_runs_two_programs_ends_with_the_last(lab, link_kind):
    script = lab.script(WORKERS + "input(); leak()")
    command = f"{SYSTEM_PYTHON} -c 'input()'; {SYSTEM_PYTHON} {script}; exit 4"
    profiler = lab.start("--", "sh", "-c", command, stdin=subprocess.PIPE)
    for moment in "^attached", "follow the next":
        profiler.wait_for_log(moment)
        print(file=profiler.process.stdin, flush=True)
    assert profiler.process.wait() == 4
    assert Profile(profiler.stdout.read_text()).under("leak", "malloc") == pytest.approx(64 * MIB, abs=MIB)


@pytest.mark.parametrize(
    ("view", "expected"), [("live", {}), ("peak", {"[process target.py worker, ended]": 128})]
)
def test_ended_workers_leave_live_and_share_a_top_frame_in_the_other_views(lab, link_kind, view, expected):
    source = """
start(), start()
def end(): [(child.kill(), child.join()) for child in multiprocessing.active_children()]
"""
    target = lab.target(WORKERS + source)
    profiler = lab.attach(target, "--view", view)
    target.call(), target.call("end")
    profile = profiler.stop()
    assert {root: size // MIB for root, size in profile.by_process("leak", "malloc").items()} == expected
    assert re.search(r"worker\) held 6\d\.\d MiB when it ended", profile.log)


def test_a_worker_is_found_even_if_its_start_event_was_lost(lab, link_kind):
    target = lab.target(WORKERS + "def flood(): native.churn(300_000, 100)")
    profiler = attach_to(lab, target, "--sample", "1")
    profiler.process.send_signal(signal.SIGSTOP)
    target.call("flood")
    pid = target.call("start")
    profiler.process.send_signal(signal.SIGCONT)
    wait_until_probed(profiler, pid)
    target.call()
    profile = profiler.stop().latest()
    assert profile.lost
    assert profile.under("leak", "malloc") == pytest.approx(64 * MIB, abs=MIB)


def test_brief_children_leave_no_links_slots_or_memory_behind(lab, link_kind):
    # 1,500 children are more than there are slots. The kernel takes seconds to close one child's perf links,
    # so that kind gets only a few.
    forks = 4 if link_kind == "perf" else 400
    source = f"""
def brief(): kept.append(bytearray(MIB)), time.sleep(0.003)
def work():
    for i in range({forks}):
        if os.fork() == 0:
            brief(), os._exit(0)
        os.wait()
        if i % 4 == 0:
            subprocess.run(["true"])
"""
    target = lab.target(WORKERS + source)
    profiler = lab.attach(target, program=RELEASE)
    directory = Path(f"/proc/{profiler.process.pid}")
    # The profiler attaches probes to itself a moment later, to time a hit, and keeps them. The kernel maps
    # [uprobes] into it at the first hit. The margin is for files that are open only briefly.
    wait_for(lambda: "[uprobes]" in (directory / "maps").read_text(), "the profiler to time its probes")
    descriptors = len(os.listdir(directory / "fd")) + 8
    memory = []
    for _ in range(3):
        target.call()
        wait_for(lambda: len(os.listdir(directory / "fd")) <= descriptors, "the links to close")
        memory.append(int(re.search(r"RssAnon:\s*(\d+)", (directory / "status").read_text())[1]) << 10)
    target.call("leak")
    profile = profiler.stop()
    assert memory[2] - memory[0] < 2 * MIB
    children = 3 * (forks + forks // 4)
    assert f"{children} started, {children} ended" in profile.log
    assert (profile.under("brief"), profile.lost) == (0, 0)
    assert profile.under("leak", "malloc") == pytest.approx(64 * MIB, abs=MIB)


ORPHAN = """
def orphan():
    ready, alive = os.pipe(), os.pipe()
    if os.fork() == 0:
        if os.fork() == 0:
            os.close(alive[1]), leak(), os.write(ready[1], b"%d" % os.getpid()), os.read(alive[0], 1)
        os._exit(0)
    os.wait()
    return int(os.read(ready[0], 99))
"""


@pytest.mark.parametrize("prefix", [(), ("setarch", "-R")], ids=["random addresses", "fixed ones"])
def test_the_orphan_of_another_run_of_the_program_is_not_profiled(lab, prefix):
    target, other = (lab.target(WORKERS + ORPHAN, prefix=prefix) for _ in range(2))
    pid = other.call("orphan")
    profiler = lab.attach(target)
    assert patched_code_bytes(pid) == 0 and "processes:" not in profiler.stop().log


@pytest.mark.parametrize("moment", ["before the attach", "after it"])
def test_a_scan_includes_the_orphans_that_the_probes_follow(lab, moment):
    target, heap = lab.target(WORKERS + ORPHAN), lab.directory / "heap"
    pid = moment == "before the attach" and target.call("orphan")
    profiler = lab.attach(target, "--view", "holders", "-i", "0.2", "-o", heap)
    pid = pid or target.call("orphan")
    count = len(list(heap.glob("2*.folded")))
    wait_for(lambda: len(list(heap.glob("2*.folded"))) > count + 2, "scans")
    profiler.stop()
    sizes = PathSizes((heap / "latest.folded").read_text())
    assert sizes.under(f"[process target.py worker, pid {pid}]") > 64 * MIB
