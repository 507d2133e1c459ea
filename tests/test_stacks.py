"""Stacks are compared with the interpreter's own, frame for frame."""

import re

from harness import MIB

# mark() allocates a block that nothing else could explain, and notes CPython's stack on that line.
MARK = """
marks = []
def frames(frame):
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        yield f"{name} ({os.path.basename(code.co_filename)}:{frame.f_lineno})"
        frame = frame.f_back
def mark(*_):
    marks.append([libc.malloc(64 * MIB), *frames(sys._getframe())][:0:-1])
    return 0
"""


def without_directories(stack):
    return [re.sub(r"(?<=\()[^()]*/", "", frame) for frame in stack.frames]


def assert_matches(profile, marks):
    found = [without_directories(s) for s in profile.large() for _ in range(s.bytes // (64 * MIB))]
    assert marks
    assert sorted(found) == sorted(marks)
    assert profile.lost == 0


def test_every_kind_of_frame_has_the_interpreters_name_and_line(lab, python):
    source = """
import asyncio, contextlib

def generator():
    yield mark()
    try:
        yield 1
    except KeyError:
        yield mark()

def delegating():
    yield from generator()

async def stream():
    await asyncio.sleep(0)
    yield mark()

async def coroutine():
    async for _ in stream():
        mark()

class Model:
    def __init__(self, marked):
        if marked:
            mark()

    @property
    def size(self):
        return mark()

    class Inner:
        def __getitem__(self, key):
            return [mark() for _ in range(2)]

@contextlib.contextmanager
def managed():
    try:
        yield
    finally:
        mark()

def work():
    steps = delegating()
    next(steps), next(steps), steps.throw(KeyError())
    asyncio.run(coroutine())
    for i in range(200):  # often enough that the call is specialised
        model = Model(i == 199)
    model.size
    Model.Inner()[0]
    sorted([1], key=lambda x: mark())
    sum(mark() for _ in "a")
    with managed():
        pass
    max(
        1,
        mark(),
    )
    class Body:
        mark()
    thread = threading.Thread(target=mark)
    thread.start()
    thread.join()
    return marks
"""
    assert_matches(*lab.profile(MARK + source, python=python))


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
    return marks
"""
    assert_matches(*lab.profile(MARK + source, python=executable))


def test_freed_code_keeps_its_name_when_its_address_is_reused(lab, python):
    source = """
def work():
    addresses = set()
    for i in range(200):
        code = compile("pass\\n" * 30 + "\\n" * (i % 3) + "mark()", f"<made {i % 7}>", "exec")
        addresses.add(id(code))
        exec(code)
        del code
    assert len(addresses) < 100
    return marks
"""
    assert_matches(*lab.profile(MARK + source, python=python))


def test_line_tables_of_every_size_are_read(lab, executable):
    source = """
def work():
    for lines in (1000, 20_000, 150_000):
        kept.append(compile("x = 1\\n" * lines + "mark()", f"<{lines} lines>", "exec"))
        exec(kept[-1])
    assert len(kept[-1].co_linetable) > 256 << 10
    return marks
"""
    assert_matches(*lab.profile(MARK + source, python=executable))


def test_deep_stacks_are_whole_up_to_the_limit_and_then_cut_at_the_root(lab, executable):
    source = """
sys.setrecursionlimit(5000)
class Level:
    def __init__(self, depth):
        Level(depth - 1) if depth else mark()

def work():
    Level(380)
    Level(381)
    return marks
"""
    profile, (whole, deeper) = lab.profile(MARK + source, python=executable)
    assert len(whole) == 384
    assert_matches(profile, [whole, ["[outer frames cut]", *deeper[1:]]])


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


def test_a_thread_without_python_frames_is_rooted_at_its_name(lab):
    profile, _ = lab.profile("def work(): native.run_threads(2, 10, MIB)")
    assert [(s.frames, s.bytes) for s in profile.large()] == [(["[thread native-worker]"], 60 * MIB)]


def test_threads_flag_roots_every_stack_at_its_threads_python_name(lab, executable):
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
