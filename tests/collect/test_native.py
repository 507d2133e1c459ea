"""--native: the C and C++ frames beneath a Python line."""

import random
import re
import signal
import subprocess

import pytest
from harness import (
    MIB,
    SYSTEM_PYTHON,
    Profile,
    compile_c,
    finding_of,
    go_pprof,
    output_of,
    report,
    report_json,
)
from timeouts import run_command, wait_for

OPTIMISED = "-O2", "-fomit-frame-pointer", "-shared", "-fPIC"

# Each function uses its callee's result, so that the compiler makes no tail calls.
CHAIN = """
#include <stdlib.h>
#include <string.h>
#define APART __attribute__((noipa))
static inline __attribute__((always_inline)) char *take(size_t bytes) { return malloc(bytes); }
static APART char *inner(size_t bytes) { char *block = take(bytes); block[0] = 1; return block; }
static APART char *middle(size_t bytes) {
    volatile char untouched[bytes / 4096];
    untouched[0] = 2;
    char *block = inner(bytes);
    block[1] = untouched[0];
    return block;
}
APART char *outer(size_t bytes) { char *block = middle(bytes); block[2] = 3; return block; }
"""

EXTENSION = f"""
#include <Python.h>
{CHAIN}
static PyObject *leak(PyObject *self, PyObject *bytes) {{
    return Py_BuildValue("i", *outer(PyLong_AsLong(bytes)));
}}
static PyMethodDef methods[] = {{{{"leak", leak, METH_O}}, {{0}}}};
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "leaky", .m_methods = methods}};
PyObject *PyInit_leaky(void) {{ return PyModule_Create(&module); }}
"""


def natives(stack):
    """Returns the native frames, which follow the last Python frame."""
    python = [index for index, frame in enumerate(stack.frames) if re.search(r"\.py:\d+\)$|^\[thread", frame)]
    return stack.frames[python[-1] + 1 :]


def names(stack):
    return [frame.split(" (")[0] for frame in natives(stack)]


def library(lab, source, name="libchain.so", *flags, **options):
    (lab.directory / "chain.c").write_text(source)
    return compile_c(
        f'#include "{lab.directory}/chain.c"', lab.directory / name, *OPTIMISED, *flags, **options
    )


def calling(path, call="outer(32 * MIB)"):
    return f"chain = ctypes.CDLL({str(path)!r})\ndef work(): chain.{call}\n"


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_a_leak_in_an_extension_has_the_frames_that_gdb_shows(lab, hook_kind, flags):
    includes = output_of("pkg-config", "--cflags", "python3").split()
    library(lab, EXTENSION, "leaky.so", *includes, *flags)
    source = "import leaky\ndef work(): leaky.leak(32 * MIB)\n"
    profile, _ = lab.profile(source, "--native")
    [stack] = profile.large()
    assert stack.frames[-len(natives(stack)) - 1].startswith("work (") and stack.bytes == 32 * MIB

    commands = "set breakpoint pending on", "break outer", "run", "break *malloc", "continue", "backtrace"
    gdb = ["gdb", "-batch", "-nx", "-iex=set debuginfod enabled off", *(f"-ex={it}" for it in commands)]
    text = output_of(*gdb, "--args", SYSTEM_PYTHON, lab.script(source + "work()"), stderr=subprocess.DEVNULL)
    seen = re.findall(
        r"^#\d+ +(?:0x\w+ in )?(\w+) \(.*\) (?:at|from) \S*/(chain.c:\d+|leaky.so)$", text, re.M
    )
    assert natives(stack) == [f"{name} ({place})" for name, place in reversed(seen)]
    assert names(stack) == ["leak", "outer", "middle", "inner", "take"][: 5 if flags else 4]


CALLBACK = f"""{CHAIN}
int call_back(int (*function)(void)) {{ return function() + 1; }}
"""


def test_only_the_innermost_calls_are_shown_and_none_of_the_interpreters(lab, python, build):
    path = library(lab, CALLBACK, compiler="musl-gcc" if build.is_musl else "cc")
    source = f"""
chain = ctypes.CDLL({str(path)!r})
def called():
    chain.outer(32 * MIB)
    kept.append(bytearray(48 * MIB))
    return 0
def work(): chain.call_back(ctypes.CFUNCTYPE(ctypes.c_int)(called))
"""
    profile, _ = lab.profile(source, "--native", "--inject", python=python)
    own, foreign = profile.large()
    assert own.frames[-1].startswith("called (")
    assert names(foreign)[-3:] == ["outer", "middle", "inner"]
    assert not [name for name in names(foreign) if re.match(r"call_back|_?PyObject_|\[", name)]


def test_a_stripped_library_has_offsets_until_its_debug_file_is_installed(lab):
    path = library(lab, CHAIN, "libchain.so", "-g")
    debug = lab.directory / "chain.debug"
    run_command(["objcopy", "--only-keep-debug", "--compress-debug-sections", path, debug], check=True)
    run_command(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", path], check=True)
    [stack] = lab.profile(calling(path), "--native")[0].large()
    assert natives(stack)[-4:] == [
        f"{name} (chain.c:{line})"
        for name, line in [("outer", 14), ("middle", 10), ("inner", 6), ("take", 5)]
    ]

    hidden = debug.rename(lab.directory / "hidden")
    library(lab, CHAIN.replace("inner", "other"), "chain.debug", "-g")
    [stack] = lab.profile(calling(path), "--native")[0].large()
    exported, *offsets = natives(stack)[-3:]
    addresses = [re.fullmatch(r"libchain.so\+(0x\w+)", offset)[1] for offset in offsets]
    assert exported == "outer (libchain.so)"
    assert output_of("addr2line", "-f", "-e", hidden, *addresses).split("\n")[:4:2] == ["middle", "take"]


TEMPLATES = """
namespace store { namespace {
template <class T> struct Shelf {
    __attribute__((noipa)) T *operator()(unsigned long count) const { return new T[count] + 1; }
};
} }
extern "C" int outer(unsigned long bytes) { return *store::Shelf<char>()(bytes) + 1; }
"""


@pytest.mark.parametrize("allocator", ["", "libjemalloc.so.2"])
def test_names_are_demangled_and_operator_new_is_left_out(lab, mode, monkeypatch, allocator):
    source, path = lab.directory / "shelf.cc", lab.directory / "libshelf.so"
    source.write_text(TEMPLATES)
    run_command(["c++", *OPTIMISED, source, "-o", path], check=True)
    target = lab.target(calling(path), prefix=["env", f"LD_PRELOAD={allocator}"])
    [stack] = lab.profile_target(target, "--native")[0].large()
    assert natives(stack)[-2:] == [
        "outer (libshelf.so)",
        "store::(anonymous namespace)::Shelf<…>::operator() (libshelf.so)",
    ]


ODD = f"""{CHAIN}
#include <pthread.h>
#include <signal.h>
static APART void *in_thread(void *bytes) {{ return outer((size_t)bytes) + 1; }}
int with_thread(void) {{
    pthread_t thread;
    return pthread_create(&thread, NULL, in_thread, (void *)(32 << 20)) + pthread_join(thread, NULL);
}}
static void on_signal(int number) {{ *outer(33 << 20) = number; }}
int with_signal(void) {{ signal(SIGUSR1, on_signal); return raise(SIGUSR1) + 1; }}
APART int with_large_frame(void) {{ volatile char room[200000]; room[0] = *outer(34 << 20); return room[0]; }}
APART int with_recursion(int depth) {{
    volatile int result = depth ? with_recursion(depth - 1) : *outer(35 << 20);
    return result;
}}
__asm__(".globl without_rules\\n.type without_rules, @function\\nwithout_rules: push %rax\\n"
        "mov $36 << 20, %edi\\ncall outer@PLT\\npop %rcx\\nret\\n.size without_rules, . - without_rules");
APART int with_aligned_frame(int count) {{
    volatile char fixed[64] __attribute__((aligned(64))), varying[count];
    return fixed[0] = varying[0] = *outer(37 << 20);
}}
"""


def test_threads_signals_and_frames_that_cannot_be_followed(lab, mode):
    calls = ["with_thread()", "with_signal()", "with_large_frame()", "with_recursion(300)", "without_rules()"]
    source = calling(library(lab, ODD), ", chain.".join([*calls, "with_aligned_frame(9)"]))
    profile, _ = lab.profile(source, "--native")
    thread, handler, large, deep, ruleless, aligned = reversed(profile.large())
    chain = ["outer", "middle", "inner"]
    assert thread.frames[0].startswith("[thread ") and names(thread)[-4:] == ["in_thread", *chain]
    assert re.search(r";with_signal;.*;on_signal;outer;", ";".join(names(handler)))
    assert names(aligned)[-4:] == ["with_aligned_frame", *chain]
    assert not any("[native frames cut]" in stack.frames for stack in (thread, handler, aligned))

    assert names(large) == ["[native frames cut]", "with_large_frame", *chain]
    assert names(ruleless) == ["[native frames cut]", "without_rules", *chain]
    assert names(deep) == ["[native frames cut]", *["with_recursion"] * 253, *chain]
    assert all(stack.has("work") for stack in (handler, large, deep, ruleless, aligned))
    assert "The native stacks of 105 MiB are incomplete, and are marked [native frames cut]" in profile.log


SWAPPING = """
import _ctypes
places = []
def use(name, mib, pause):
    chain = ctypes.CDLL(f"{os.path.dirname(__file__)}/lib{name}.so")
    places.append(ctypes.cast(chain.outer, c_void_p).value)
    chain.outer(mib * MIB)
    pause()
    _ctypes.dlclose(chain._handle)
def load_first():
    print(0, flush=True)
    use("first", 32, sys.stdin.readline)
def use_first(): use("first", 1, int)
def use_other(): use("other", 1, lambda: time.sleep(0.002))
def work():
    for _ in range(150):
        use_first(), use_other()
    return len(set(places))
"""


def test_a_library_that_takes_anothers_addresses_never_gets_its_frames(lab, mode):
    for name in ("first", "other"):
        library(lab, CHAIN.replace("inner", name), f"lib{name}.so")
    target = lab.target(SWAPPING)
    directory = lab.directory / "heap"
    profiler = lab.attach(target, "--native", "-i", "0.1", "-o", directory)
    target.call("load_first")
    latest = directory / "latest.folded"
    wait_for(lambda: latest.exists() and "first (libfirst.so)" in latest.read_text(), "the new library")
    target.call("")
    assert target.call() == 1
    profiler.stop()
    profile = Profile(latest.read_text())
    for name in ("first", "other"):
        stacks = [
            stack for stack in profile.large(MIB) if stack.has(f"use_{name}") and stack.bytes % MIB == 0
        ]
        assert sum(stack.bytes for stack in stacks) == 150 * MIB
        assert {names(stack)[-1] for stack in stacks} <= {name, "[native frames cut]"}


def test_damaged_and_deleted_libraries_keep_their_bytes_on_the_python_line(lab):
    path, generator = library(lab, CHAIN, "libchain.so", "-g"), random.Random(0)
    pattern = r"\] \.(?:eh_frame\w*|debug_\w+|symtab|strtab) +\w+ +\w+ (\w+) (\w+)"
    sections = [
        (int(at, 16), int(size, 16)) for at, size in re.findall(pattern, output_of("readelf", "-SW", path))
    ]
    for index in range(200):
        data = bytearray(path.read_bytes())
        for at, size in generator.choices(sections, k=index % 8):
            data[at + generator.randrange(size)] = generator.choice([0, 255, generator.randrange(256)])
        (lab.directory / f"lib{index}.so").write_bytes(data)
    source = """
paths = [f"{os.path.dirname(__file__)}/lib{index}.so" for index in range(200)]
chains = list(map(ctypes.CDLL, paths))
list(map(os.unlink, paths))
def work():
    for chain in chains: chain.outer(MIB)
"""
    profile, _ = lab.profile(source, "--native")
    stacks = [stack for stack in profile.large(MIB) if stack.has("work") and stack.bytes % MIB == 0]
    assert sum(stack.bytes for stack in stacks) == 200 * MIB
    assert names(stacks[0])[-4:] == ["outer", "middle", "inner", "take"] and len(stacks) > 10


def test_a_profiler_that_falls_behind_loses_native_frames_and_no_bytes(lab):
    path = library(lab, CHAIN)
    target = lab.target(
        f"chain = ctypes.CDLL({str(path)!r})\ndef work(): [chain.outer(MIB) for _ in range(12000)]"
    )
    profiler = lab.attach(target, "--native")
    profiler.process.send_signal(signal.SIGSTOP)
    target.call()
    profiler.process.send_signal(signal.SIGCONT)
    profile = profiler.stop()
    whole, marked = (
        sum(stack.bytes for stack in profile.large() if stack.frames[-1].startswith(last))
        for last in ("inner (", "[native frames lost]")
    )
    assert whole > 0 and marked > 0 and whole + marked == 12000 * MIB and profile.lost == 0
    assert "are marked [native frames lost]" in profile.log


def test_each_format_has_the_frames_and_the_python_line_keeps_the_blame(lab):
    path = lab.directory / "heap.pb.gz"
    lab.profile(calling(library(lab, CHAIN)), "--native", "-o", path)
    [stack] = Profile(report(path)).large()
    assert natives(stack)[-1] == "inner (libchain.so)"
    finding = finding_of(report_json(path), "work")
    assert (
        finding["library"] is None
        and [frame["function"] for frame in finding["native"]] == names(stack)[::-1]
    )
    assert (finding["native"][0]["file"], finding["native"][0]["line"]) == ("libchain.so", None)
    assert re.search(r"target.py:\d+ work .*\n  native calls .* → inner\n", report(path, "-f", "summary"))
    assert re.search(r"32MB .*%  inner$", go_pprof("-top", path), re.M)


def test_torch_shows_its_operators_and_its_own_threads(lab, torch_python):
    source = """
import torch
torch.set_num_threads(2)
images, convolution = torch.ones(8, 16, 64, 64), torch.nn.Conv2d(16, 16, 3)
def remember(): kept.append(images.clone())
def work():
    for _ in range(20):
        remember(), convolution(images).sum().backward()
"""
    profile, _ = lab.profile(source, "--native", "--inject", "--view", "alloc", python=torch_python)
    [stack] = [stack for stack in profile.large() if stack.has("remember")]
    assert stack.bytes == 40 * MIB and "THPVariable_clone" in names(stack)[0] + names(stack)[1]
    assert "at::native::clone" in names(stack) and names(stack)[-1] == "c10::alloc_cpu"
    blocks = [stack for stack in profile.stacks if stack.kind == "malloc"]
    assert any("torch::autograd::Engine::execute" in names(stack) for stack in blocks)
    marked = sum(stack.bytes for stack in blocks if any(name.startswith("[") for name in names(stack)))
    assert marked <= profile.of_kind("malloc") / 100
    assert not [frame for stack in blocks for frame in stack.frames if frame.startswith("_Z")]
