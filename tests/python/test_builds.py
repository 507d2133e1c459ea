"""The ways in which Python is built, installed and linked. test_stacks.py tests each version's frames."""

import os
import re
import shutil
from pathlib import Path

import pytest
from allocator_calls import CALLS
from builds import build_of
from harness import MIB, ROOT, SYSTEM_PYTHON, compile_c, output_of, patched_code_bytes, run
from interpreter_table import BUILDS, BUILDS_BY_TEST
from reference_stacks import EVERY_FRAME, assert_stacks_match
from scans import scan
from timeouts import run_command


def test_the_interpreter_table_uses_every_build_and_names_only_tests_that_exist():
    assert {name for row in BUILDS_BY_TEST.values() for name in row.split()} == set(BUILDS.split())
    sources = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    assert [name for name in BUILDS_BY_TEST if sources.count(f"def {name}(") != 1] == []


def test_the_packages_of_a_virtual_environment_count_as_libraries(lab, mode):
    output_of(SYSTEM_PYTHON, "-m", "venv", "--without-pip", "--copies", lab.directory / "venv")
    [packages] = (lab.directory / "venv").glob("lib/*/site-packages")
    (packages / "helper.py").write_text("def call(function): return function()")
    source = EVERY_FRAME + "import helper; inner = work\ndef work(): return helper.call(inner)"
    profile, noted_stacks = lab.profile(source, python=lab.directory / "venv/bin/python")
    assert_stacks_match(profile, noted_stacks)
    assert "call (helper.py:1)" in profile.folded


# A program that loads libpython under another file name, and runs the interpreter on a second thread.
HOST = """
#include <dlfcn.h>
#include <pthread.h>
static void *serve(void *words) {
    char **argv = words;
    int (*run)(int, char **) = dlsym(dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
    return (void *)(long)run(2, argv);
}
int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, 0, serve, argv);
    pthread_join(thread, 0);
}
"""


def test_python_inside_another_program_is_found_under_any_name(lab, mode):
    library = shutil.copy(build_of(SYSTEM_PYTHON).libpython, lab.directory / "scripting.plugin")
    host = compile_c(HOST, lab.directory / "server", f'-DLIBRARY="{library}"')
    assert_stacks_match(*lab.profile(EVERY_FRAME, python=host, env={**os.environ, "PYTHONHOME": "/usr"}))


@pytest.mark.parametrize("name", ["3.8", "3.13"])
def test_a_libpython_that_is_loaded_but_unused_is_ignored(lab, mode, python_named, name):
    """The unused library comes first in the address space, because the one in use is a library too."""
    source = f'ctypes.CDLL("{python_named(name).libpython}")\n' + EVERY_FRAME
    program = build_of(SYSTEM_PYTHON).embed(lab.directory / "embedded")
    assert_stacks_match(*lab.profile(source, python=program, env={**os.environ, "PYTHONHOME": "/usr"}))


def patched_copy(build, directory, symbol, offset, data):
    """Copies an interpreter and overwrites part of a symbol. The copy runs, as it never reads those bytes."""
    address = int(re.search(rf"^(\w+) \w {symbol}$", output_of("nm", "-D", build.executable), re.M)[1], 16)
    segments = re.findall(r"LOAD +(\w+) (\w+)", output_of("readelf", "-lW", build.executable))
    start, file_offset = max((int(a, 16), int(o, 16)) for o, a in segments if int(a, 16) <= address)
    copy = Path(shutil.copy(build.executable, directory))
    with copy.open("r+b") as file:
        os.pwrite(file.fileno(), data, address - start + file_offset + offset)
    return copy


def assert_refused(lab, build, copy, pattern):
    env = {**os.environ, "PYTHONHOME": build.config["prefix"], "LD_LIBRARY_PATH": build.config["LIBDIR"]}
    target = lab.target("", python=copy, env=env)
    result = run(*lab.flags, "-p", target.pid)
    assert result.returncode == 1
    assert re.search(pattern, result.stderr)
    assert patched_code_bytes(target.pid) == 0


@pytest.mark.parametrize(
    ("name", "version", "called"),
    [("3.15", 0x031000F0, "3.16"), ("3.15", 0x030F00B2, "3.15.0b2"), ("3.14t", 0x030F00F0, "3.15t")],
)
def test_a_version_that_has_no_layout_is_refused_by_name(lab, mode, python_named, name, version, called):
    build = python_named(name)
    copy = patched_copy(build, lab.directory, "Py_Version", 0, version.to_bytes(8, "little"))
    assert_refused(lab, build, copy, f"runs CPython {called}, which is not supported")


@pytest.mark.parametrize("name", ["3.13", "3.14t", "3.15"])
def test_a_build_that_publishes_other_offsets_is_refused(lab, python_named, name):
    row = (ROOT / "include/arch/x86/python_layouts.inc").read_text().split(f'"{name}"')[1]
    place, value = map(int, re.search(r'"code_object.linetable", (\d+), (\d+)', row).groups())
    copy = patched_copy(python_named(name), lab.directory, "_PyRuntime", place, bytes([value + 8]))
    assert_refused(lab, python_named(name), copy, f"CPython {name} whose code_object.linetable is not")


def under(glibc):
    return [glibc / "ld-linux-x86-64.so.2", "--library-path", glibc]


def assert_calls_count_once(profile, names, column):
    found = {name: profile.under(name, "malloc") // (64 << 10) / 16 for name in names}
    assert found == {name: int(name.split("_")[column]) for name in names}
    assert len(names) >= 20
    assert "warning" not in profile.log


# Some C libraries have no pvalloc or reallocarray.
PORTABLE_CALLS = re.sub(r"def (pvalloc|reallocarray).*\n", "", CALLS)


def test_stacks_and_allocator_calls_are_right_on_each_glibc(lab, mode, glibc, python_named):
    """glibc 2.28 has its thread code in libpthread. In both 2.28 and 2.39, functions start with endbr64."""
    python = os.path.realpath(python_named("3.12").executable)
    assert_stacks_match(*lab.profile(EVERY_FRAME, python=python, prefix=under(glibc)))
    target = lab.target(PORTABLE_CALLS, python=python, prefix=under(glibc))
    assert str(glibc.resolve()) in Path(f"/proc/{target.pid}/maps").read_text()
    assert_calls_count_once(*lab.profile_target(target, "--sample", "1"), column=-2)


@pytest.mark.parametrize(("view", "column"), [("live", -2), ("alloc", -1)])
def test_each_call_of_musls_allocator_counts_once(lab, mode, musl_python, view, column):
    profile, names = lab.profile(PORTABLE_CALLS, "--sample", "1", "--view", view, python=musl_python)
    assert_calls_count_once(profile, names, column)


def test_musls_calloc_is_not_sampled_again_in_its_malloc(lab, mode, musl_python):
    source = "def work(): native.run_threads(4, 25_000, 100)"
    profile, _ = lab.profile(source, "--sample", "8k", "--view", "alloc", python=musl_python)
    # About 12,000 samples: 5% is more than five standard errors.
    assert profile.under_root("[thread native-worker]") == pytest.approx(4 * 25_000 * 1000, rel=0.05)


@pytest.mark.parametrize("name", ["3.13t", "3.14t"])
@pytest.mark.usefixtures("inject")
def test_the_count_stays_exact_when_threads_without_a_gil_exchange_objects(lab, python_named, name):
    source = """
assert not sys._is_gil_enabled()
from queue import SimpleQueue
passing = SimpleQueue()
def keep(length=1000): return b"k" * length
def churn():
    grown = bytearray()
    for _ in range(8):
        grown += bytes(300)
    passing.put(grown), passing.get()
def run():
    for _ in range(1500):
        kept.append(keep()), churn()
def work():
    threads = [threading.Thread(target=run) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    return sum(map(sys.getsizeof, kept))
"""
    profile, leaked = lab.profile(source, "--sample", "1", python=python_named(name).executable)
    assert profile.under("keep", "objects") == pytest.approx(leaked, rel=0.01)
    assert profile.under("churn", "objects") < 20_000
    assert profile.lost == 0


def test_another_architecture_fails_the_build_at_once():
    command = ["make", "-C", ROOT, "CC=clang --target=riscv64-linux-gnu", "BUILD=/nonexistent"]
    result = run_command(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert re.search("supports x86-64 and arm64.* builds for riscv64", result.stderr)


def test_only_the_arch_folders_know_the_processor():
    specific = re.compile(
        r"capstone|X86_|user_regs_struct|regs->|__seg_fs|fsbase|ARCH_SET_FS|%r[a-ds][xip]|tp_value|__x86_64__|__aarch64__"
        r'|#include "arch/(x86|arm64)'
    )
    sources = [path for top in ("user", "bpf", "include") for path in (ROOT / top).rglob("*.[ch]")]
    assert {path.parent for path in sources if specific.search(path.read_text())} == {
        ROOT / top / "arch" / name for top in ("user", "include") for name in ("x86", "arm64")
    }


def test_no_other_function_is_probed_when_clang_inlines_allocate_from_new_pool(lab, clang_python):
    source = "def work(length=111): kept.append([b'x' * length for _ in range(400_000)])"
    profile, _ = lab.profile(source, "--sample", "64k", python=clang_python)
    assert profile.under("work") == pytest.approx(400_000 * (144 + 8), rel=0.05)
    # The function that is left runs for every object. A probe on it reports pools too, at 20 times the cost.
    assert profile.of_kind("objects, by pool") == 0
    assert abs(profile.breakdown["unexplained"]) < 6 * MIB
    assert_stacks_match(*lab.profile(EVERY_FRAME, python=clang_python))


def test_a_scan_finds_the_objects_in_each_glibcs_mapped_chunks(lab, glibc, python_named):
    """From glibc 2.43, the size of an mmapped chunk leaves out the last 16 bytes of its mapping."""
    source = """
libc.mallopt(-3, 256 << 10)  # M_MMAP_THRESHOLD
def lose(size=4 * MIB): [ctypes.pythonapi.Py_IncRef(ctypes.py_object(b"x" * size)) for _ in range(16)]
lose()
"""
    target = lab.target(source, python=os.path.realpath(python_named("3.12").executable), prefix=under(glibc))
    assert scan(lab, target).holder("[unreachable] bytes")["bytes"] == pytest.approx(64 * MIB, rel=0.01)


def test_a_sized_free_counts_once(lab, mode, glibc, python_named):
    """glibc has free_sized from 2.43. With an older one, the target calls free."""
    source = """
free = getattr(libc, "free_sized", libc.free)
free.argtypes = [c_size_t] * 2
old = [libc.malloc(60_000) for _ in range(2000)]
[ctypes.memset(block, 1, 60_000) for block in old]
def work():
    for block in old[::2]:
        free(block, 60_000), kept.append(libc.malloc(60_000))
"""
    python = os.path.realpath(python_named("3.12").executable)
    profile, _ = lab.profile(source, "--sample", "16k", python=python, prefix=under(glibc))
    assert profile.breakdown["freed from before"] == pytest.approx(-1000 * 60_000, rel=0.05)
