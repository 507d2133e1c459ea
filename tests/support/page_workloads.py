"""Source for targets that map and touch pages, and the checks that their tests share."""

import pytest
from harness import MIB

PAGES = """
import mmap, tempfile
SIZE, PAGE = 96 * MIB, 4096
def private(size=SIZE): return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
def write(memory, start=0, end=None):
    for at in range(start, end or len(memory), PAGE):
        memory[at] = 1
def read(memory):
    for at in range(0, len(memory), PAGE):
        memory[at]
def fork(function):
    "Returns once the child has run the function. The child lives until this process ends."
    done, alive = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        os.close(alive[1]), function(), os.write(done[1], b"!"), os.read(alive[0], 1), os._exit(0)
    os.read(done[0], 1)
    return child
"""
SIZE = 96 * MIB


def about(size):
    return pytest.approx(size, abs=3 * MIB)


def assert_breakdown_adds_up(profile, growth):
    """Asserts that memory use grew by this much, and that the profile explains nearly all of it."""
    assert profile.breakdown["total"] == pytest.approx(growth, abs=8 * MIB)
    assert abs(profile.breakdown["unexplained"]) <= 6 * MIB


def profile_of(lab, source, *flags, **options):
    return lab.profile(PAGES + source, "--sample", "128k", *flags, **options)[0]


FRAGMENT = """
def fragment(body=60_000, pin=1000):
    bodies = []
    for _ in range(SIZE // body):
        bodies.append(b"d" * body), kept.append(b"p" * pin)
"""

ARENAS = ["fragment()", "t = threading.Thread(target=fragment); t.start(); t.join()"]
