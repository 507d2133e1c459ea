"""Stacks are compared with the interpreter's own, frame for frame."""

import re

import pytest
from harness import MIB
from reference_stacks import EVERY_FRAME, MARK, assert_stacks_match


@pytest.mark.every_build
def test_every_kind_of_frame_has_the_interpreters_name_and_line(lab, mode, python):
    assert_stacks_match(*lab.profile(EVERY_FRAME, python=python))


def test_names_of_every_character_width_are_decoded(lab, executable):
    source = """
class Text(str):
    pass

def work():
    for name, file in [("größe", "café.py"), ("模型", "训练.py"), ("𠀀x", "🔥.py"), ("f" * 900, "g" * 2000)]:
        kept.append(compile(f"def {name}(): mark()\\n{name}()", file, "exec"))
        exec(kept[-1], dict(globals()))
    kept.append(compile("mark()", "x", "exec").replace(co_filename=Text("subclass-é.py")))
    exec(kept[-1])
    return noted_stacks
"""
    assert_stacks_match(*lab.profile(MARK + source, python=executable))


def test_freed_code_keeps_its_name_when_its_address_is_reused(lab, python):
    source = """
import gc
def work():
    addresses = set()
    for i in range(200):
        code = compile("pass\\n" * 30 + "\\n" * (i % 3) + "mark()", f"<made {i % 7}>", "exec")
        addresses.add(id(code))
        exec(code)
        del code
        gc.collect(0)  # a free-threaded build frees code in no other way
    assert len(addresses) < 100
    return noted_stacks
"""
    assert_stacks_match(*lab.profile(MARK + source, python=python))


def test_line_tables_of_every_size_are_read(lab, executable):
    source = """
def work():
    for lines in (1000, 20_000, 150_000):
        kept.append(compile("x = 1\\n" * lines + "mark()", f"<{lines} lines>", "exec"))
        exec(kept[-1])
    assert len(getattr(kept[-1], "co_linetable", None) or kept[-1].co_lnotab) > 256 << 10
    return noted_stacks
"""
    assert_stacks_match(*lab.profile(MARK + source, python=executable))


def test_deep_stacks_are_complete_up_to_the_limit_and_then_lose_their_outer_frames(lab, executable):
    source = """
sys.setrecursionlimit(5000)
class Level:
    def __init__(self, depth):
        Level(depth - 1) if depth else mark()

def work():
    Level(380)
    Level(381)
    return noted_stacks
"""
    profile, (whole, deeper) = lab.profile(MARK + source, python=executable)
    assert len(whole) == 384
    assert_stacks_match(profile, [whole, ["[outer frames cut]", *deeper[1:]]])


def test_hostile_names_stay_inside_their_frame(lab):
    source = r"""
def work():
    name = {"co_qualname" if sys.version_info >= (3, 11) else "co_name": "a;b 1\n\x1b[2J\0"}
    exec(compile("libc.malloc(64 * MIB)", "x", "exec").replace(co_filename="\udcff;", **name))
"""
    profile, _ = lab.profile(source)
    assert [s.frames[-1] for s in profile.large()] == [r"a\x3bb 1\x0a\x1b[2J\u0000 (\udcff\x3b:1)"]


def test_each_thread_is_blamed_for_its_own_blocks_while_another_holds_the_gil(lab, python):
    source = """
def loader():
    native.leak(100, MIB)

def spinner():
    while not kept:
        pass

def work():
    threads = [threading.Thread(target=f) for f in (spinner, loader, loader)]
    for thread in threads:
        thread.start()
    threads[1].join(), threads[2].join()
    kept.append(1)
"""
    profile, _ = lab.profile(source, python=python)
    assert 200 * MIB <= profile.under("loader") < 202 * MIB
    assert profile.under("spinner") < 2 * MIB


def test_a_thread_without_python_frames_has_its_name_as_its_only_frame(lab):
    profile, _ = lab.profile("def work(): native.run_threads(2, 10, MIB)")
    assert [(s.frames, s.bytes) for s in profile.large()] == [(["[thread native-worker]"], 60 * MIB)]


def test_threads_option_starts_every_stack_with_its_threads_python_name(lab, executable):
    source = """
def hold(has_allocated):
    libc.malloc(64 * MIB)
    has_allocated.set()
    time.sleep(1000)

class Custom(threading.Thread):
    def __init__(self, **options):
        self.own = 1
        super().__init__(**options)

def work():
    threads = []
    for kind, name in [(threading.Thread, "loader"), (Custom, "größe"), (threading.Thread, "with a dict")]:
        has_allocated = threading.Event()
        threads.append(kind(target=hold, args=(has_allocated,), name=name, daemon=True))
        if name == "with a dict":
            vars(threads[-1])[1] = 1
        threads[-1].start()
        has_allocated.wait()
    libc.malloc(64 * MIB)
    return [f"[thread {t.name}, tid {t.native_id}]" for t in [*threads, threading.current_thread()]]
"""
    profile, roots = lab.profile(source, "--threads", python=executable)
    assert sorted(stack.frames[0] for stack in profile.large()) == sorted(roots)
    assert all(stack.frames[0].startswith("[thread ") for stack in profile.stacks if stack.kind == "malloc")


def test_a_thread_that_gets_a_new_state_for_each_callback_has_each_ones_stack(lab, executable):
    source = """
def first(): mark()
def second(): mark()
def work():
    idle = [threading.Thread(target=time.sleep, args=(1000,), daemon=True) for _ in range(150)]
    [thread.start() for thread in idle]
    callbacks = [ctypes.CFUNCTYPE(None)(function) for function in (first, second)]
    native.call_from_threads(*callbacks)
    mark()
    return noted_stacks
"""
    profile, noted_stacks = lab.profile(MARK + source, python=executable)
    assert profile.under_root("[thread native-caller]") // MIB == 4 * 10
    assert len(noted_stacks) == 4 * 10 * 2 + 1
    assert_stacks_match(profile, noted_stacks, leaving_out="[thread native-caller]")


def test_greenlets_have_their_own_stacks(lab, mode):
    source = """
from greenlet import greenlet
def ping(): mark(), others[1].switch(), mark(), others[1].switch()
def pong(): mark(), others[0].switch(), mark()
others = greenlet(ping), greenlet(pong)
def work():
    others[0].switch()
    mark()
    return noted_stacks
"""
    assert_stacks_match(*lab.profile(MARK + source))


def test_code_whose_pages_are_not_mapped_in_is_read_from_outside(lab):
    """BPF cannot fault a page in. Here a file with the same bytes is mapped over the line table."""
    source = r"""
import mmap
MAP_FIXED = 0x10
libc.mmap.argtypes = [c_size_t] * 6
def work():
    kept.append(compile("x = 1\n" * 9000 + "mark()", "far.py", "exec"))
    start, size = (id(kept[0].co_linetable) & -4096) + 4096, 4096
    file = os.memfd_create("moved")
    os.write(file, ctypes.string_at(start, size))
    rights = mmap.PROT_READ | mmap.PROT_WRITE
    assert libc.mmap(start, size, rights, mmap.MAP_PRIVATE | MAP_FIXED, file, 0) != -1
    exec(kept[0])
    return noted_stacks
"""
    assert_stacks_match(*lab.profile(MARK + source))


def test_a_code_object_that_bpf_cannot_read_is_read_from_outside(lab, mode):
    """NUMA balancing makes a page inaccessible, as mprotect does here. Only /proc/PID/mem can read it."""
    source = r"""
import mmap
libc.mprotect.argtypes = [c_size_t] * 3
def inner():
    libc.malloc(64 * MIB)
def hidden():
    page = id(kept[-1]) & -4096
    libc.mprotect(page, 4096, 0), inner(), time.sleep(0.5)
    libc.mprotect(page, 4096, mmap.PROT_READ | mmap.PROT_WRITE)
def work():
    libc.mallopt(-3, 64 << 10)  # M_MMAP_THRESHOLD, so that nothing else is on the code's page
    kept.append(compile("x = 1\n" * 90_000 + "hidden()", "far.py", "exec"))
    exec(kept[0])
"""
    [stack] = [stack for stack in lab.profile(source)[0].large() if stack.has("inner")]
    assert stack.frames[-3] == "<module> (far.py:90001)"


@pytest.mark.parametrize("name", ["3.11", "3.12", "3.13", "3.14"])
def test_a_subinterpreter_on_another_thread_has_its_stacks(lab, mode, python_named, name):
    source = '''
try: import _interpreters as interpreters
except ImportError: import _xxsubinterpreters as interpreters
other = interpreters.create()
CODE = """
def big(size=64 << 20): return b"x" * size
hoard = big()
"""
def work():
    thread = threading.Thread(target=interpreters.run_string, args=(other, CODE))
    thread.start(), thread.join()
'''
    target = lab.target(source, python=python_named(name).executable)
    profiler = lab.attach(target)
    target.call()
    [stack] = profiler.stop().large()
    assert [re.sub(r"\(.*:", "(", frame) for frame in stack.frames[-2:]] == ["<module> (3)", "big (2)"]
