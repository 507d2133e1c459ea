"""The line that stores new items in a leak's holder, which hardware watchpoints find."""

import ctypes
import os
import re
import signal
import struct

import pytest
from harness import report, report_json
from leaking import LOOP, Watch, running
from recorded import as_another_run
from system_calls import SYS_PERF_EVENT_OPEN
from timeouts import wait_for

pytestmark = pytest.mark.parallel


@pytest.mark.every_build
def test_each_kind_of_container_and_variable_has_its_own_line(lab, executable):
    """There are more of them than debug registers, so they must take turns."""
    source = """
import atexit, functools
class Recorder:
    def __init__(self): self.outputs, self.joined = [], b""
    def on_batch_end(self, item):
        self.outputs.append(item)
        self.joined = self.joined + make(200)
class Slotted:
    __slots__ = ["total"]
def make_counter():
    seen = b""
    def count():
        nonlocal seen
        seen = seen + make(200)
    return count
def consume():
    pending = b""
    while True:
        pending = pending + make(200)
        time.sleep(0.01)
threading.Thread(target=consume, daemon=True).start()
callbacks, slotted, count = [None, Recorder()], Slotted(), make_counter()
by_key, ordered, unique, recent = {}, collections.OrderedDict(), set(), collections.deque()
waiting, data, text = queue.SimpleQueue(), bytearray(), io.StringIO(newline="")
metrics = {"loss": [make() for _ in range(5000)], "errors": []}
text.write("x"), text.seek(0), text.read()
head, whole, slotted.total = None, "", b""
def step(number):
    global head, whole
    callbacks[1].on_batch_end(make())
    by_key[len(by_key)] = make()
    ordered[len(ordered)] = make()
    unique.add(make())
    recent.appendleft(make())
    waiting.put(make())
    data.extend(make())
    text.write(make(200).hex())
    metrics["errors"].append(make())
    head = [make(), head]
    whole += make(100).hex()
    slotted.total += make(200)
    count()
    atexit.register(len, make())
"""
    watch = Watch(lab, running(lab, source, python=executable))
    lines = {
        "callbacks[1].outputs": "self.outputs.append",
        "callbacks[1].joined": "self.joined = self.joined",
        "by_key": "by_key[len",
        "ordered": "ordered[len",
        "unique": "unique.add",
        "recent": "recent.appendleft",
        "waiting": "waiting.put",
        "data": "data.extend",
        "text": "text.write(make",
        'metrics["errors"]': '"errors"].append',
        "head": "head = [make",
        "whole": "whole +=",
        "slotted.total": "slotted.total +=",
        "count.seen": "seen = seen",
        "consume().pending": "pending = pending",
        "atexit callbacks": "atexit.register",
    }
    for holder, text in lines.items():
        watch.assert_kept_at(holder, text)
    assert {leak["holder"] for leak in watch.stop()["leaks"]} <= {*lines, None}


def test_items_that_another_line_removes_are_not_blamed(lab, mode):
    source = """
stack = []
def step(number):
    for _ in range(10):
        stack.append(None)  # removed
        stack.pop()
    stack.append(make(10_000))  # stays
"""
    watch = Watch(lab, running(lab, source))
    leak = watch.assert_kept_at("stack", "# stays")
    assert leak["kept_at"]["share"] == 1
    watch.until(lambda result: result["leaks"][0]["allocated_at"], "an allocating line")
    [leak] = watch.stop()["leaks"]
    assert leak["allocated_at"][0]["function"] == "make"
    assert leak["objects"][0]["type"] == "bytes" and leak["objects"][0]["count"] <= leak["items"]
    assert leak["bytes_per_second"] == pytest.approx(10_000 * leak["items_per_second"], rel=0.05)
    summary = report(watch.heap, "-f", "summary")
    assert re.search(
        r"^GROWING  [\d.]+ .iB/s   stack\s+a list of [\d,]+ bytes objects, \d+ more each second\n"
        r"  kept at       target.py:\d+ in step\s+stack.append\(make\(10_000\)\)  # stays\n"
        r"  allocated at  target.py:\d+ in make\s+def make",
        summary,
        re.M,
    ), summary
    assert report_json(watch.heap)["leaks"] == [leak]


def test_a_line_with_few_large_items_is_blamed_before_one_with_many_small_ones(lab):
    source = """
def step(number):
    for _ in range(4): kept.append(None)
    kept.append(b"x" * (50_000 + number % 2))
"""
    watch = Watch(lab, running(lab, source))
    watch.leak("kept")

    # The sizes come from sampled allocations, so the first snapshots may go by the number of items.
    watch.until(
        lambda result: any("50_000" in it["kept_at"]["source"] for it in result["leaks"] if it["kept_at"]),
        "the line with the large items",
    )
    assert watch.assert_kept_at("kept", "50_000")["kept_at"]["share"] == pytest.approx(0.2, abs=0.05)


def test_a_store_in_a_library_is_blamed_on_the_users_line_above_it(lab):
    """A local variable is the shortest path to the library's dict, and must not give it its name."""
    source = """
import logging
def step(number):
    log = logging.getLogger(f"request.{number}")
    time.sleep(0.01)
"""
    Watch(lab, running(lab, source)).assert_kept_at("logging.Logger.manager.loggerDict", "logging.getLogger")


def test_a_librarys_own_thread_gives_no_keeping_line(lab):
    source = """
from multiprocessing.pool import ThreadPool
def produce(number): return time.sleep(0.005) or make()
def begin(): kept.append(ThreadPool(1).imap(produce, range(100_000)))
"""
    target = lab.target(LOOP + source)
    target.call("begin")
    leak = Watch(lab, target).leak("kept[0]._items", "in_library")
    assert leak["kept_at"] is None
    assert re.match(r"a library adds to it, at multiprocessing/pool.py:\d+ in ", leak["kept_at_detail"])


def test_a_worker_and_threads_that_start_later_are_watched(lab):
    source = """
def store(): kept.append(make(10_000))
def step(number):
    thread = threading.Thread(target=store)
    thread.start(), thread.join()
def in_worker(): return os.fork() or loop()
"""
    target = lab.target(LOOP + source)
    worker = target.call("in_worker")
    leak = Watch(lab, target).assert_kept_at("kept", "def store")
    assert (leak["program"], leak["pid"]) == ("target.py worker", worker)


def take_debug_register(tid, address):
    """Sets a watchpoint as a debugger would, and returns its descriptor, or -1 if no register is free."""
    breakpoint_type, size, exclude_kernel, on_write = 5, 128, 1 << 5, 2
    attributes = struct.pack(
        "IIQQQQQIIQQ", breakpoint_type, size, 0, 0, 0, 0, exclude_kernel, 0, on_write, address, 8
    )
    arguments = map(ctypes.c_long, (tid, -1, -1, 0))
    return ctypes.CDLL(None).syscall(
        ctypes.c_long(SYS_PERF_EVENT_OPEN), attributes.ljust(size, b"\0"), *arguments
    )


def free_debug_registers(pid):
    fds = [fd for number in range(1, 5) if (fd := take_debug_register(pid, 8 * number)) >= 0]
    for fd in fds:
        os.close(fd)
    return len(fds)


SLOW_LEAK = "def step(number): number % 10 or kept.append(make(50_000))\n"


def test_without_a_free_debug_register_the_holder_is_named_with_the_reason(lab):
    target = running(lab, SLOW_LEAK)
    fds = [take_debug_register(target.pid, 8 * number) for number in range(1, 5)]
    assert min(fds) >= 0
    watch = Watch(lab, target)
    leak = watch.leak("kept", "no_register")
    assert "debug registers" in leak["kept_at_detail"] and leak["kept_at"]["how"] == "allocated"
    os.close(fds.pop())
    watch.assert_kept_at("kept", "number % 10")
    for fd in fds:
        os.close(fd)


def test_killing_the_profiler_leaves_no_watchpoint(lab):
    target = running(lab, SLOW_LEAK)
    watch = Watch(lab, target)
    watch.profiler.wait_for_log(r"\] watching kept")
    watch.profiler.process.send_signal(signal.SIGSTOP)
    assert free_debug_registers(target.pid) < 4
    watch.profiler.process.kill()
    watch.profiler.process.wait()
    wait_for(lambda: free_debug_registers(target.pid) == 4, "the kernel to free the debug register")
    assert target.finish() == 0


@pytest.mark.parametrize(
    "source", ["def step(number): [kept.append(make()) for _ in range(20)]", SLOW_LEAK], ids=["busy", "slow"]
)
def test_a_container_is_watched_only_briefly(lab, source):
    """An armed watchpoint slows the copying and clearing of memory, even if it never fires."""
    target = running(lab, source)
    watch = Watch(lab, target)
    watch.profiler.wait_for_log("stopped watching kept .*: found")
    watch.scanned(6, 0)
    assert free_debug_registers(target.pid) == 4
    watch.stop()
    assert watch.profiler.log.count("] watching kept") == 1


def test_what_has_grown_only_once_is_not_watched(lab):
    target = running(lab, "def step(number): make()\ndef work(): kept.extend([None] * 400_000)")
    watch = Watch(lab, target)
    watch.scanned(2, 0)
    target.call()
    watch.scanned(6, 0)
    assert "] watching kept" not in watch.profiler.log


def test_merges_and_differences_keep_the_line(lab):
    watch = Watch(lab, running(lab, SLOW_LEAK))
    watch.leak("kept")
    watch.scanned(7, 0)
    [alone] = watch.stop()["leaks"]
    recordings = sorted(watch.heap.glob("2*.pb.gz"))
    [merged] = report_json(watch.heap, as_another_run(recordings[-1], lab.directory / "other.pb.gz"))["leaks"]
    assert (merged["kept_at"], merged["processes"], merged["bytes"]) == (
        alone["kept_at"],
        2,
        2 * alone["bytes"],
    )
    [later] = report_json(watch.heap, "--base", recordings[3])["leaks"]
    assert later["kept_at"] == alone["kept_at"] and 0 < later["bytes"] < alone["bytes"]
