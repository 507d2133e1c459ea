"""What --inject does to the target, and which targets it refuses."""

import collections
import contextlib
import errno
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MIB, RELEASE, STRESS, output_of, patched_code_bytes, run
from system_calls import IS_X86, SYS_MEMFD_CREATE, SYS_PERF_EVENT_OPEN
from timeouts import read_some, wait_for
from torture import killed_at_ptrace_call, torture

pytestmark = pytest.mark.usefixtures("inject")

WORK = """
def work(): libc.malloc(40 * MIB)
def tables():
    found = [(c_void_p * 5)() for _ in range(3)]
    [ctypes.pythonapi.PyMem_GetAllocator(domain, table) for domain, table in enumerate(found)]
    return list(map(list, found))
"""


def shim_mappings(pid):
    return re.findall(r"^\S+(?=.*pyheapbpf-gate)", Path(f"/proc/{pid}/maps").read_text(), re.M)


def status(pid, field):
    return re.search(rf"^{field}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def assert_works(lab, target):
    profiler = lab.attach(target)
    target.call()
    assert profiler.stop().under("work", "malloc") // MIB in (40, 41)
    assert patched_code_bytes(target.pid) == 0


def assert_refused(target, pattern, *flags, **options):
    result = run("-p", target.pid, "-d", "1", *flags, **options)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"pyheapbpf: .*{pattern}.*\n", result.stderr)


def assert_untouched(target):
    assert (patched_code_bytes(target.pid), shim_mappings(target.pid)) == (0, [])
    target.call()


def kill(profiler):
    profiler.process.kill()
    profiler.process.wait()


def test_the_exit_restores_the_code_and_the_tables_and_the_next_attach_maps_nothing(lab, python):
    target = lab.target(WORK, python=python)
    tables, descriptors = target.call("tables"), os.listdir(f"/proc/{target.pid}/fd")
    profiler = lab.attach(target)
    assert target.call("tables")[1:] != tables[1:]
    assert re.search(
        rf"^injected allocator hooks into process {target.pid}, which was paused for [\d.]+ ms",
        profiler.log,
        re.M,
    )
    profiler.stop()
    assert (target.call("tables"), patched_code_bytes(target.pid)) == (tables, 0)
    assert os.listdir(f"/proc/{target.pid}/fd") == descriptors
    mappings = shim_mappings(target.pid)
    assert_works(lab, target)
    assert shim_mappings(target.pid) == mappings != []


def test_after_a_kill_the_shim_is_reused_or_removed(lab, link_kind):
    target = lab.target(WORK + "def free_all(): [libc.free(block) for block in kept]")
    tables = target.call("tables")
    kill(lab.attach(target, "--sample", "1"))
    mappings = shim_mappings(target.pid)
    target.call()
    assert_refused(target, f"still has the allocator hooks .* `pyheapbpf detach -p {target.pid}`")
    assert_works(lab, target)
    assert shim_mappings(target.pid) == mappings

    kill(lab.attach(target))
    assert patched_code_bytes(target.pid) > 0
    assert run("detach", "-p", target.pid).stderr == "removed the injected allocator hooks from 1 process\n"
    assert (target.call("tables"), patched_code_bytes(target.pid)) == (tables, 0)
    lab.flags = []
    assert_works(lab, target)


@pytest.mark.parametrize("ending", ["exit", "detach"])
def test_the_shim_is_also_removed_from_forks_that_were_not_profiled(lab, ending):
    target = lab.target("def fork(): return os.fork() or time.sleep(600)")
    profiler = lab.attach(target, "--no-children")
    child = target.call("fork")
    if ending == "exit":
        profiler.stop()
    else:
        kill(profiler)
        assert (
            run("detach", "-p", target.pid).stderr
            == "removed the injected allocator hooks from 2 processes\n"
        )
    assert shim_mappings(child)
    assert patched_code_bytes(child) == 0


@pytest.mark.parametrize("other_proc", [False, True])
def test_a_second_profiler_is_refused_and_the_first_goes_on(lab, other_proc):
    target = lab.target(WORK)
    profiler = lab.attach(target)
    prefix = ["unshare", "--mount-proc"] * other_proc
    assert_refused(target, "another pyheapbpf is attached", "--inject", prefix=prefix)
    assert_refused(
        target, "has the allocator hooks" if other_proc else "another pyheapbpf is attached", prefix=prefix
    )
    result = run("detach", "-p", target.pid, prefix=prefix)
    assert (result.returncode, "another pyheapbpf is attached" in result.stderr) == (1, True)
    target.call()
    assert profiler.stop().under("work", "malloc") >= 40 * MIB


def test_a_process_that_a_read_only_profiler_has_probed_is_refused(lab):
    target = lab.target(WORK)
    lab.flags = []
    reader = lab.attach(target)
    assert_refused(target, "another pyheapbpf is attached", "--inject")
    assert_refused(target, "another tool has put probes", "--inject", prefix=["unshare", "--mount-proc"])
    reader.stop()
    assert_untouched(target)


@pytest.mark.parametrize("thread", [0, 1])
def test_a_traced_process_is_refused(lab, thread):
    target = lab.target(WORK + "threading.Thread(target=time.sleep, args=[600], daemon=True).start()")
    tid = sorted(map(int, os.listdir(f"/proc/{target.pid}/task")))[thread]
    tracer = lab.target(f"assert libc.ptrace(0x4206, {tid}, 0, 0) == 0")
    assert_refused(target, f"being traced by process {tracer.pid}, .*; .* leave out --inject", "--inject")
    assert_untouched(target)


def test_a_seccomp_filter_is_suspended_or_the_process_is_refused(lab):
    target = lab.target(WORK + f"assert native.forbid_syscall({SYS_MEMFD_CREATE}, 0) == 0")
    filtered = lab.script("native.forbid_syscall(999, 0), os.execv(sys.argv[1], sys.argv[1:])", "filtered.py")
    pattern = "seccomp filter that cannot be suspended: .* leave out --inject"
    assert_refused(target, pattern, "--inject", prefix=["/usr/bin/python3", filtered])
    assert_untouched(target)
    assert_works(lab, target)
    assert status(target.pid, "Seccomp") == "2"


@pytest.mark.parametrize(
    ("limit", "pattern"),
    [
        ("RLIMIT_NOFILE, (3, 100)", f"memfd_create failed .* {os.strerror(errno.EMFILE)}"),
        ("RLIMIT_AS, (size + 8 * MIB, -1)", f"mmap failed .* {os.strerror(errno.ENOMEM)}"),
    ],
)
def test_a_step_that_fails_undoes_the_earlier_ones(lab, limit, pattern):
    source = f"""
import resource
size = int(open("/proc/self/statm").read().split()[0]) * 4096
resource.setrlimit(resource.{limit})
"""
    target = lab.target(WORK + source)
    maps, descriptors = Path(f"/proc/{target.pid}/maps"), f"/proc/{target.pid}/fd"
    target.call("tables")
    before = maps.read_text(), os.listdir(descriptors)
    assert_refused(target, pattern, "--inject")
    assert (maps.read_text(), os.listdir(descriptors)) == before
    assert_untouched(target)


def test_a_child_that_shares_its_parents_memory_is_left_alone(lab):
    source = """
stack = ctypes.create_string_buffer(1 << 16)
def clone(): return libc.clone(libc.pause, c_void_p(ctypes.addressof(stack) + len(stack)), 0x111, None)
"""
    target = lab.target(WORK + source)
    target.call("clone")
    profiler = lab.attach(target)
    target.call()
    profile = profiler.stop()
    assert profile.under("work", "malloc") >= 40 * MIB
    assert "warning" not in profile.log


def test_a_stopped_process_stays_stopped(lab):
    target = lab.target(WORK)
    os.kill(target.pid, signal.SIGSTOP)
    wait_for(lambda: status(target.pid, "State") == "T", "the stop")
    profiler = lab.attach(target)
    wait_for(lambda: status(target.pid, "State") == "T", "the stop to go on")
    os.kill(target.pid, signal.SIGCONT)
    target.call()
    assert profiler.stop().under("work", "malloc") >= 40 * MIB


def test_no_wait_is_cut_short_in_any_thread(lab):
    source = """
results = []
def wait(kind): results.append(stress.waits_in_full(kind, 4000))
def work():
    threads = [threading.Thread(target=wait, args=[kind]) for kind in range(5)]
    [thread.start() for thread in threads], wait(1), [thread.join() for thread in threads]
    return results, stress.interrupted_waits()
"""
    target = lab.target(STRESS + source)
    target.send("work")
    wait_for(lambda: status(target.pid, "Threads") == "6", "the threads")
    lab.start("-p", target.pid, "-d", "0.01", program=RELEASE).wait()
    assert target.result_of("work") == [[True] * 6, 0]


@pytest.mark.parametrize("has_timeout", [False, True])
def test_a_wait_on_a_socket_is_not_cut_short(lab, has_timeout):
    source = f"""
import socket, struct
ours, theirs = socket.socketpair()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 600 * {has_timeout}, 0))
results = []
thread = threading.Thread(target=lambda: results.append(libc.recv(ours.fileno(), (c_void_p * 1)(), 1, 0)))
thread.start()
def is_waiting():
    return open(f"/proc/self/task/{{thread.native_id}}/syscall").read().split()[1:2] == [hex(ours.fileno())]
def work(): return theirs.send(b"x"), thread.join(), results
"""
    target = lab.target(source)
    wait_for(lambda: target.call("is_waiting"), "the wait")
    if has_timeout and not IS_X86:
        assert_refused(target, "the pause would end that wait; .* leave out --inject", "--inject")
    else:
        lab.start("-p", target.pid, "-d", "0.01", program=RELEASE).wait()
    assert target.call() == [1, None, [1]]
    assert patched_code_bytes(target.pid) == 0


def test_with_many_sleeping_threads_each_wait_runs_in_full_and_each_block_counts(lab):
    source = """
threading.stack_size(256 << 10)
results, done = [], threading.Event()
def wait(kind): results.append(stress.waits_in_full(kind, 5000))
threads = [threading.Thread(target=lambda: (done.wait(), libc.malloc(MIB))) for _ in range(300)]
threads += [threading.Thread(target=wait, args=[kind % 5]) for kind in range(50)]
[thread.start() for thread in threads]
def work():
    done.set(), [thread.join() for thread in threads]
    return results.count(True), stress.interrupted_waits()
"""
    target = lab.target(STRESS + source)
    profiler = lab.attach(target, program=RELEASE)
    assert target.call() == [50, 0]
    profile = profiler.stop()
    assert profile.of_kind("malloc") == pytest.approx(300 * MIB, rel=0.02)
    assert patched_code_bytes(target.pid) == 0


# The thread enters malloc with the trap flag set, and its handler stops it after `steps` instructions.
@pytest.mark.skipif(not IS_X86, reason="only on x86-64 is the jump longer than one instruction")
@pytest.mark.parametrize("steps", range(1, 6))
@pytest.mark.parametrize("where", ["handler", "register"])
def test_a_thread_that_is_stopped_in_the_patched_bytes_resumes(lab, steps, where):
    source = f"""
stress.stop_inside_malloc.restype = ctypes.c_bool
def stop_inside(): return stress.stop_inside_malloc({steps}, {where == "register"})
"""
    target = lab.target(STRESS + WORK + source)
    target.send("stop_inside")
    wait_for(lambda: status(target.pid, "State") == "T", "the thread to stop")
    profiler = lab.attach(target)
    os.kill(target.pid, signal.SIGCONT)
    assert target.result_of("stop_inside") is True
    profiler.stop()


def test_another_tools_probe_on_malloc_does_no_harm(lab, tmp_path):
    target = lab.target(WORK)
    profiler = lab.attach(target)
    libc = re.search(r"/\S+/libc\.so\.6", Path(f"/proc/{target.pid}/maps").read_text())[0]
    symbols = output_of("nm", "-D", libc)
    # In libc, a function's address is also its offset in the file.
    offsets = [int(re.search(rf"^(\w+) . {name}@", symbols, re.M)[1], 16) for name in ("malloc", "free")]
    prober = lab.target(
        f"""
import struct
kind, path = int(open("/sys/bus/event_source/devices/uprobe/type").read()), ctypes.c_char_p(b"{libc}")
for offset in {offsets}:
    request = struct.pack("II48xQQ56x", kind, 128, ctypes.cast(path, c_void_p).value, offset)
    kept.append(libc.syscall({SYS_PERF_EVENT_OPEN}, request, {target.pid}, -1, -1, 0))
def hits(): return [struct.unpack("Q", os.read(fd, 8))[0] for fd in kept]
"""
    )
    target.call()
    assert all(prober.call("hits"))
    prober.finish()
    target.call()
    assert profiler.stop().under("work", "malloc") >= 80 * MIB
    assert patched_code_bytes(target.pid) == 0


def test_a_process_that_runs_exec_over_and_over_from_a_thread_is_never_held_up(lab):
    script = lab.script("""
os.write(1, b".")
for _ in range(4): threading.Thread(target=time.sleep, args=[600], daemon=True).start()
threading.Timer(0.002 * (os.times().elapsed * 100 % 10), os.execv, [sys.executable, sys.orig_argv]).start()
time.sleep(600)
""")
    process = lab.spawn(["/usr/bin/python3", "-S", script], stdout=subprocess.PIPE)
    profiler = lab.start("-p", process.pid)
    profiler.wait_for_log("^attached", times=40)
    profiler.stop()
    read_some(process.stdout.fileno(), "the dots that the target has printed so far")
    assert process.stdout.read(5) == "....."


def test_a_launched_command_outlives_a_profiler_that_is_killed_while_it_traces_the_command(lab):
    """The launch makes a hundred or so calls of ptrace, and installing the shim makes as many again."""
    outcomes = collections.Counter()
    for call in [*range(40, 370, 30), 1_000_000]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = ["--inject", "--", "/usr/bin/python3", "-SIc", "print('well')"]
            result = run(*command, program=RELEASE, **killed_at_ptrace_call(call))
            outcomes[result.returncode, "well\n" in result.stderr] += 1
    assert set(outcomes) == {(-signal.SIGKILL, True), (0, True)}
    assert outcomes.total() == 12


def test_torture():
    counts = torture(32, seed=1)
    assert all(counts[ending] for ending in ("clean run", "killed in ptrace", "killed in removal")), counts


TRAINER = """
import torch, weakref
def work():
    torch.manual_seed(7)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Dropout(), torch.nn.Linear(256, 1))
    optimizer, losses = torch.optim.Adam(model.parameters()), []
    for _ in range(200):
        loss = (model(batch := torch.randn(32, 64)) - batch.sum(1, True)).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        losses.append(loss.item().hex())
    return losses
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
def delete():
    tensor = torch.ones(64 * MIB)
    watch, before = weakref.ref(tensor), resident()
    del tensor
    return watch() is None, round((before - resident()) / MIB / 16) * 16
"""


def test_a_trainer_has_the_same_losses_and_frees_a_tensor_at_once(lab, torch_python):
    target = lab.target(TRAINER, python=torch_python)
    alone = target.call()
    assert len(set(alone)) == 200
    for lab.flags in [], ["--inject"]:
        profiler = lab.attach(target, "--view", "alloc")
        assert target.call() == alone
        assert target.call("delete") == [True, 256]
        assert profiler.stop().under("delete", "malloc") >= 256 * MIB
