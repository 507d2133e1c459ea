"""Source for targets that note CPython's own stack wherever they allocate, to compare a profile with."""

import re

from harness import MIB

# mark() allocates a block that nothing else could explain, and notes CPython's stack on that line.
MARK = """
noted_stacks = []
def frames(frame):
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        yield f"{name} ({os.path.basename(code.co_filename)}:{frame.f_lineno})"
        frame = frame.f_back
def mark(*_):
    noted_stacks.append([libc.malloc(64 * MIB), *frames(sys._getframe())][:0:-1])
    return 0
"""

EVERY_FRAME = (
    MARK
    + """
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
    return noted_stacks
"""
)


def without_directories(stack):
    return [re.sub(r"(?<=\()[^()]*/", "", frame) for frame in stack.frames]


def assert_stacks_match(profile, noted_stacks, leaving_out=None):
    """Asserts that the profile has one block for each call of mark(), on the stack that it noted."""
    stacks = [stack for stack in profile.large() if stack.kind == "malloc" and stack.frames[0] != leaving_out]
    found = [without_directories(s) for s in stacks for _ in range(s.bytes // (64 * MIB))]
    assert noted_stacks
    assert sorted(found) == sorted(noted_stacks)
    assert profile.lost == 0
