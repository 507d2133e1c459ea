"""Allocators other than glibc's, and the runtimes of other languages."""

import os

import pytest
from harness import MIB, ROOT
from timeouts import LONG_TIMEOUT, run_command

ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
OPERATORS = f"""
operators = ctypes.CDLL("{ROOT}/build/tests/operators.so")
operators.keep_half.argtypes = [ctypes.c_int, c_size_t, c_size_t]
operators.catches_bad_alloc.restype = ctypes.c_bool
"""


def preloading(library):
    return {"env": {**os.environ, "LD_PRELOAD": library}}


@pytest.mark.parametrize("library", ALLOCATORS)
def test_a_leak_is_named_and_its_pages_are_not_counted_again(lab, mode, library):
    source = """
def churn(size=100_000): return len(b"c" * size)
def leak(size): kept.append(b"x" * size)
def work():
    for size in [2000] * 20_000 + [200_000] * 200 + [20 * MIB] * 2:
        churn(), leak(size)
    return sum(map(sys.getsizeof, kept)), open("/proc/self/maps").read()
"""
    profile, (leaked, maps) = lab.profile(source, "--sample", "32k", **preloading(library))
    assert library.split(".")[0] in maps
    assert profile.under("leak", "malloc") == pytest.approx(leaked, rel=0.05)
    assert profile.under("churn") < 4 * MIB
    assert profile.of_kind("other pages") < 8 * MIB
    assert profile.lost == 0


@pytest.mark.parametrize("library", ["", *ALLOCATORS])
@pytest.mark.parametrize(("view", "halves"), [("live", 1), ("alloc", 2)])
def test_each_form_of_new_counts_once_and_delete_releases(lab, mode, library, view, halves):
    sizes = {64: 3000, 4096: 300, 4 * MIB: 3}
    source = OPERATORS + "".join(
        f"def form{form}(): [operators.keep_half({form}, n, size) for size, n in {sizes}.items()]\n"
        for form in range(6)
    )
    source += "def work(): form0(), form1(), form2(), form3(), form4(), form5()"
    profile, _ = lab.profile(source, "--sample", "1", "--view", view, **preloading(library))
    expected = halves * sum(size * count for size, count in sizes.items())
    found = [profile.under(f"form{form}", "malloc") for form in range(6)]
    assert found == pytest.approx([expected] * 6, abs=20_000)
    assert profile.lost == 0


# mimalloc, built as C, aborts where it would throw.
@pytest.mark.parametrize("library", ["", *ALLOCATORS[:2]])
def test_bad_alloc_still_reaches_its_handler(lab, library, hook_kind):
    source = """
def after(): libc.malloc(64 * MIB)
def work(): return all(operators.catches_bad_alloc() for _ in range(20)), after()
"""
    profile, (caught, _) = lab.profile(OPERATORS + source, **preloading(library))
    assert caught
    assert [stack.frames[-1].split()[0] for stack in profile.large()] == ["after"]


def test_arrows_private_pool_shows_through_its_pages(lab, torch_python):
    source = """
import pyarrow, pyarrow.compute
column = pyarrow.array(range(1_000_000))
def double(): kept.append(pyarrow.compute.add(column, column))
double()
def work():
    for _ in range(20):
        double()
    return 20 * column.nbytes, pyarrow.default_memory_pool().backend_name
"""
    profile, (leaked, backend) = lab.profile(source, python=torch_python)
    assert backend != "system"
    assert profile.under("double", "other pages") == pytest.approx(leaked, rel=0.15)


GO_LIBRARY = """
package main

// #include <stdlib.h>
import "C"
import "runtime"

func descend(depth int, bytes C.size_t) byte {
	var room [1024]byte
	room[depth] = 1
	C.malloc(bytes)
	if depth == 1 {
		runtime.GC()
		return 0
	}
	return descend(depth-1, bytes) + room[depth]
}

//export leak
func leak(goroutines, depth C.int, bytes C.size_t) (sum C.int) {
	results := make(chan byte)
	for range make([]int, goroutines) {
		go func() { results <- descend(int(depth), bytes) }()
	}
	for range make([]int, goroutines) {
		sum += C.int(<-results)
	}
	return
}

func main() {}
"""


@pytest.fixture(scope="module")
def go_library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("go")
    (directory / "moving.go").write_text(GO_LIBRARY)
    command = ["go", "build", "-buildmode=c-shared", "-o", "moving.so", "moving.go"]
    run_command(
        command,
        cwd=directory,
        env={**os.environ, "GOCACHE": str(directory / "cache")},
        check=True,
        timeout=LONG_TIMEOUT,
    )
    return directory / "moving.so"


def test_goroutines_move_their_stacks_between_calls_of_malloc(lab, go_library, hook_kind):
    source = f"go = ctypes.CDLL({str(go_library)!r})\ndef work(): return go.leak(4, 100, c_size_t(MIB))"
    profile, result = lab.profile(source)
    assert result == 4 * 99
    assert profile.of_kind("malloc") == pytest.approx(400 * MIB, abs=2 * MIB)
