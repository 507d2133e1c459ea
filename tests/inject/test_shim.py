"""What --inject records. Tests elsewhere that take `mode` or `hook_kind` cover it too."""

import os
import re

import pytest
from harness import MIB, NOTHING_TO_DETACH, RELEASE, patched_code_bytes, run, shim_is_enabled
from timeouts import wait_for

pytestmark = pytest.mark.usefixtures("inject")

# Each of these bytes objects asks for 144 bytes.
OBJECTS = """
def make(count, length=111): return [b"x" * length for _ in range(count)]
def leak(): kept.append(make(200_000))
def churn(): make(400_000)
def work(): churn(), leak(), churn()
"""
LEAKED = 200_000 * 144
# At this interval that is 3,500 samples, and 10% is six standard errors.
DENSE = ("--sample", "8k")


def assert_has_leak(profile, times=1, build=None):
    """In a free-threaded build each header is 16 bytes longer, and the list's slots count as [objects]."""
    expected = LEAKED + 200_000 * 24 * bool(build and build.is_free_threaded)
    assert profile.under("leak", "objects") == pytest.approx(times * expected, rel=0.1)
    assert profile.under("churn", "objects") < LEAKED / 100
    assert profile.lost == 0


@pytest.mark.every_build
def test_kept_objects_are_found_and_freed_ones_are_not(lab, build, python):
    profile, _ = lab.profile(OBJECTS, *DENSE, python=python)
    assert_has_leak(profile, build=build)
    assert profile.of_kind("objects, by pool") == 0
    assert "warning" not in profile.log
    # The memory that mimalloc keeps in a free-threaded build is not measured.
    assert abs(profile.breakdown["unexplained"]) < 8 * MIB + 2.5 * LEAKED * build.is_free_threaded


def test_a_line_that_churns_is_not_blamed_for_its_neighbour_in_the_pool(lab):
    source = """
def churn(length=111): return [b"c" * length for _ in range(20)]
def leak(length=111): kept[kept.index(None)] = b"x" * length
kept[:] = [None] * 1000
def work():
    for _ in range(1000):
        passing = churn()
        leak()
"""
    target = lab.target(source)
    profiler = lab.attach(target, "--sample", "1")
    target.call()
    profile = profiler.stop()
    assert profile.under("leak", "objects") == pytest.approx(1000 * 144, abs=500)
    assert profile.under("churn", "objects") < 500


# Each function's name ends in two numbers: the bytes that one call leaves live as objects, and from malloc.
CALLS = """
api = ctypes.pythonapi
for domain in "PyMem", "PyObject":
    for name, count in dict(Malloc=1, Calloc=2, Realloc=2, Free=1).items():
        function = getattr(api, f"{domain}_{name}")
        function.argtypes, function.restype = [c_size_t] * count, c_size_t
names = "Malloc", "Calloc", "Realloc", "Free"
malloc, calloc, realloc, free = (getattr(api, f"{sys.argv[1]}_{name}") for name in names)
def malloc_200_0(): malloc(200)
def largest_object_512_0(): malloc(512)
def smallest_block_0_513(): malloc(513)
def calloc_300_0(): calloc(3, 100)
def large_calloc_0_3000(): calloc(3, 1000)
def free_0_0(): free(malloc(200)), free(malloc(2000)), free(0)
def realloc_of_null_100_0(): realloc(0, 100)
def realloc_in_place_199_0(): realloc(malloc(200), 199)
def realloc_to_another_pool_400_0(): realloc(malloc(100), 400)
def realloc_out_of_the_pools_0_900(): realloc(malloc(100), 900)
def realloc_of_a_block_stays_one_0_100(): realloc(malloc(900), 100)
def failed_realloc_100_0(): assert not realloc(malloc(100), 1 << 61)
def work():
    names = [name for name in globals() if name[-1].isdigit()]
    for name in names * 100:
        globals()[name]()
    return names
"""


@pytest.mark.parametrize("domain", ["PyMem", "PyObject"])
def test_each_call_of_the_object_allocator_counts_once_at_its_size(lab, build, domain):
    profile, names = lab.profile(CALLS, "--sample", "1", python=build.executable, arguments=[domain])
    assert len(names) == 12
    for name in names:
        # The interpreter keeps a few objects of its own for each function that it calls.
        found = [profile.under(name, kind) / 100 for kind in ("objects", "malloc")]
        sizes = [int(size) for size in name.split("_")[-2:]]
        assert found == pytest.approx([sum(sizes), 0] if build.is_free_threaded else sizes, abs=15), name


def test_frees_are_all_seen_when_sampled_objects_nearly_fill_the_map(lab):
    source = OBJECTS + "def work(): kept.append(make(700_000)); kept[0] = kept[0][::700]"
    target = lab.target(source)
    profiler = lab.attach(target, "--sample", "1", program=RELEASE)
    target.call()
    profile = profiler.stop()
    assert profile.under("make", "objects") == pytest.approx(1000 * 144, abs=2000)
    assert "blocks" not in "".join(re.findall(r"^warning.*", profile.log, re.M))


def test_the_shims_own_pages_are_not_charged_to_any_line(lab):
    profile, _ = lab.profile(OBJECTS + "def work(): make(200_000)", "--sample", "256")
    assert profile.of_kind("other pages") + profile.of_kind("shared memory") < MIB / 2


def test_objects_that_replace_older_ones_show_in_the_breakdown(lab):
    source = (
        OBJECTS
        + """
kept = make(400_000)
def work(length=111):
    for index in range(len(kept)):
        kept[index] = b"y" * length
"""
    )
    profile, _ = lab.profile(source, *DENSE)
    assert profile.under("work", "objects") == pytest.approx(2 * LEAKED, rel=0.1)
    assert profile.breakdown["freed from before"] == pytest.approx(-2 * LEAKED, rel=0.15)
    assert abs(profile.breakdown["unexplained"]) < 8 * MIB


TRACEMALLOC = (
    OBJECTS
    + """
import tracemalloc
start, stop = tracemalloc.start, tracemalloc.stop
def traced(): return len(make(1000)), tracemalloc.get_traced_memory()[1] >= 1000 * 144
def leak(): kept.append(make(50_000))
"""
)


@pytest.mark.parametrize(
    "steps",
    [
        "start attach leak traced leak stop leak leak detach",
        "attach leak start leak traced stop leak start leak detach traced stop",
        "start stop attach leak leak start leak leak traced stop detach start traced",
    ],
)
def test_tracemalloc_can_start_and_stop_at_any_time(lab, build, steps):
    target = lab.target(TRACEMALLOC, python=build.executable)
    for step in steps.split():
        if step == "attach":
            profiler = lab.attach(target, *DENSE)
        elif step == "detach":
            profile = profiler.stop()
        else:
            assert target.call(step) in (None, [1000, True])
    assert_has_leak(profile, build=build)
    assert not re.search("^warning.* allocator", profile.log, re.M)
    assert run("detach", "-p", target.pid).stderr == NOTHING_TO_DETACH
    assert target.finish() == 0


@pytest.mark.parametrize(
    ("allocator", "kind", "overhead"),
    [("malloc", "malloc", 8), ("debug", "objects", 24), ("malloc_debug", "malloc", 32)],
)
def test_objects_are_seen_with_each_setting_of_pythonmalloc(lab, allocator, kind, overhead):
    """A debug hook adds 24 bytes to each object. The object's 8-byte list slot always comes from malloc."""
    profile, _ = lab.profile(OBJECTS, *DENSE, env={**os.environ, "PYTHONMALLOC": allocator})
    assert profile.under("leak", kind) == pytest.approx(LEAKED + 200_000 * overhead, rel=0.1)
    assert "warning" not in profile.log


def test_an_allocator_that_bypasses_the_shim_is_reported(lab):
    source = """
table = (c_void_p * 5)()
ctypes.pythonapi.PyMem_GetAllocator(2, table)
def work(): ctypes.pythonapi.PyMem_SetAllocator(2, table)
"""
    target = lab.target(source)
    profiler = lab.attach(target)
    target.call()
    profiler.wait_for_log(f"^warning: process {target.pid} has replaced an allocator")
    profiler.stop()
    assert patched_code_bytes(target.pid) == 0


def test_forks_do_not_repeat_each_others_samples(lab):
    source = (
        "def scatter():\n"
        + "    kept.append(libc.malloc(10_000))\n" * 400
        + """
children, pids = [], []
def fork():
    for _ in range(2):
        theirs, ours = os.pipe()
        done, tell = os.pipe()
        if (child := os.fork()) == 0:
            os.read(theirs, 1), scatter(), os.write(tell, b"!"), time.sleep(600)
        children.append((ours, done)), pids.append(child)
    return pids
def work(): [(os.write(ours, b"!"), os.read(done, 1)) for ours, done in children], scatter()
"""
    )
    target = lab.target(source)
    profiler = lab.attach(target, "--sample", "64k")
    for child in target.call("fork"):
        wait_for(lambda child=child: shim_is_enabled(child), "the child's shim to be enabled")
    target.call()
    lines = {}
    for stack in profiler.stop().stacks:
        if stack.has("scatter") and stack.kind == "malloc":
            lines.setdefault(stack.process, set()).add(stack.frames[-1])
    first, second, third = lines.values()
    # Each process samples about 57 of the 400 lines, so any two have about 8 in common.
    assert all(25 < len(sample) < 100 for sample in lines.values())
    assert max(len(first & second), len(first & third), len(second & third)) < 25


def test_more_threads_than_the_shim_has_slots_come_and_go(lab):
    """Stacks of different sizes are not reused, so each thread has a new thread pointer."""
    source = """
import mmap
def leak(): native.leak(1, 1000)
def work():
    stacks, attributes, thread = mmap.mmap(-1, 1 << 30), (c_void_p * 8)(), c_size_t()
    start = ctypes.addressof(ctypes.c_char.from_buffer(stacks))
    libc.pthread_attr_init(attributes)
    for index in range(5000):
        libc.pthread_attr_setstack(attributes, c_size_t(start + 4096 * index), c_size_t(MIB))
        assert not libc.pthread_create(ctypes.byref(thread), attributes, libc.malloc, c_size_t(1000))
        libc.pthread_join(thread, None)
"""
    profile, _ = lab.profile(source, "--sample", "1")
    in_threads = sum(s.bytes for s in profile.stacks if s.kind == "malloc" and not s.has("<module>"))
    assert in_threads + 1000 * profile.lost >= 5000 * 1000 >= in_threads - 1000


def test_a_library_that_is_loaded_later_is_seen(lab):
    source = """
def work():
    import sqlite3
    kept.append(sqlite3.connect(":memory:"))
    kept[0].execute("create table t as select randomblob(40000000)")
"""
    profile, _ = lab.profile(source, "--sample", "64k")
    assert profile.under("work", "malloc") == pytest.approx(40_000_000, rel=0.25)


def test_greenlets_switch_stacks_under_the_shim(lab):
    source = (
        OBJECTS
        + """
from greenlet import greenlet
def leak():
    for _ in range(2000):
        kept.append(make(100)), others[1].switch()
def churn():
    while True:
        make(200), others[0].switch()
others = greenlet(leak), greenlet(churn)
def work(): others[0].switch()
"""
    )
    assert_has_leak(lab.profile(source, *DENSE)[0])


def test_a_launched_command_is_seen_from_its_first_line(lab, build, python):
    script = lab.script(OBJECTS + "work()")
    profile = lab.start(*DENSE, "--", "env", python, script).wait()
    assert_has_leak(profile, build=build)
    first = lab.start("--sample", "1", "--", python, "-SIc", "import os; x = b'x' * (300 + os.getpid() * 0)")
    [size] = [
        s.bytes for s in first.wait().stacks if (s.frames, s.kind) == (["<module> (<string>:1)"], "objects")
    ]
    assert 333 <= size < 433


def test_an_exec_of_python_gets_a_new_shim(lab):
    target = lab.target(OBJECTS + "def again(): os.execv(sys.executable, [sys.executable, *sys.argv])")
    profiler = lab.attach(target, *DENSE)
    target.send("again")
    target.wait_until_ready()
    profiler.wait_for_log("^attached", times=2)
    target.call()
    assert_has_leak(profiler.stop())
    assert patched_code_bytes(target.pid) == 0


def test_the_exit_of_the_target_leaves_its_objects_in_the_result(lab):
    target = lab.target(OBJECTS)
    profiler = lab.attach(target, *DENSE)
    target.call()
    assert target.finish() == 0
    profile = profiler.wait()
    assert_has_leak(profile)
    assert "warning" not in profile.log
