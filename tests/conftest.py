"""The options, the fixtures, and the choice of interpreters for each test."""

import contextlib
import functools
import os
import re
from pathlib import Path

import pytest
from browser import chromium
from builds import build_of
from cgroups import Cgroups
from harness import SYSTEM_PYTHON, Lab, run
from interpreter_table import BUILDS_BY_TEST, choose_builds
from recorded import (
    record_crowded,
    record_gpu_trainer,
    record_hostile,
    record_scanned_trainer,
    record_trainer,
)


def pytest_addoption(parser):
    parser.addoption("--python", action="append", help="a supported interpreter to test with")
    parser.addoption(
        "--unsupported-python", action="append", default=[], help="an interpreter that pyheapbpf must refuse"
    )
    parser.addoption("--torch-python", default="", help="an interpreter that can import torch")
    parser.addoption("--clang-python", default="", help="an interpreter that clang built with LTO")
    parser.addoption(
        "--glibc", action="append", default=[], help="the directory of another glibc's libraries"
    )
    parser.addoption(
        "--debian-root", action="append", default=[], help="a root file system to use as a container image"
    )
    parser.addoption(
        "--oom-rounds",
        type=int,
        default=3,
        help="the OOM kills to cause during page polls, and again during scans",
    )
    parser.addoption("--every-build", action="store_true", help="run each test on every interpreter")


def pytest_configure(config):
    if os.geteuid() != 0:
        raise pytest.UsageError("the tests attach to real processes and need root; use scripts/test.sh")
    config.option.python = config.option.python or [SYSTEM_PYTHON]
    # Launched commands would run as the caller of sudo, who cannot read root's temporary files.
    os.environ.pop("SUDO_UID", None)


def builds_for(metafunc):
    """Returns the interpreter builds that a test runs on: those in its row of the table, or all of them."""
    options, name = metafunc.config.option, metafunc.definition.name
    builds = list(map(build_of, options.python))
    if metafunc.definition.get_closest_marker("every_build"):
        return builds
    if name not in BUILDS_BY_TEST:
        advice = "give it a row in tests/support/interpreter_table.py, or mark it every_build"
        pytest.fail(f"{name} takes an interpreter; {advice}", pytrace=False)
    return choose_builds(name, builds) if uses_table(options) else builds


def uses_table(options):
    return len(options.python) >= 3 and not options.every_build


def pytest_generate_tests(metafunc):
    options = metafunc.config.option

    def parametrize(names, cases):
        """Parametrizes the test if it takes these arguments. With no cases, it is skipped with a reason."""
        if set(names) <= set(metafunc.fixturenames):
            command = "scripts/test.sh" + " --every-build" * (names == ["clang_python"])
            skip = pytest.mark.skip(reason=f"no {names[0]}: install micromamba, and use {command}")
            metafunc.parametrize(names, cases or [pytest.param(*[None] * len(names), marks=skip)])

    def pythons(paths):
        return [pytest.param(path, id=build_of(path).label) for path in paths if path]

    if "form" in metafunc.fixturenames:
        builds = builds_for(metafunc)
        cases = [pytest.param(b.executable, f, id=f"{b.label}-{f}") for b in builds for f in b.forms]
        parametrize(["executable", "form"], cases)
    elif "executable" in metafunc.fixturenames:
        parametrize(["executable"], pythons(build.executable for build in builds_for(metafunc)))
    parametrize(["unsupported_python"], pythons(options.unsupported_python))
    parametrize(["torch_python"], pythons([options.torch_python]))
    parametrize(["clang_python"], pythons([options.clang_python]))
    parametrize(["musl_python"], pythons(path for path in options.python if build_of(path).is_musl))
    parametrize(
        ["glibc"],
        [
            pytest.param(Path(path), id=re.search(r"glibc-[\d.]+|debian-\w+|$", path)[0])
            for path in options.glibc
        ],
    )
    images = [
        pytest.param(Path(root), f"/usr/bin/{python.name}", id=f"{Path(root).name}-{python.name}")
        for root in options.debian_root
        for python in sorted(Path(root, "usr/bin").glob("python3.*[0-9]"))
    ]
    parametrize(["image", "image_python"], images)


# The test files, without `test_`, whose results do not depend on the machine's speed.
PARALLEL_FILES = {
    "bounded_memory",
    "builds",
    "cgroups",
    "children",
    "containers",
    "doctor",
    "errors",
    "page_fills",
    "gpu",
    "job_growth",
    "holders",
    "retention",
    "native",
    "privileges",
    "recordings",
    "server",
    "stuck_outputs",
}
# The files whose figures change when another process maps the same pages, or competes for the processor.
ALONE_FILES = {"pages", "overhead"}
# The files that check the trainer's verdicts. On a busy machine, its calls come late and in bursts.
VERDICT_FILES = {"verdicts", "summary"}
# These fixtures record a workload for a fixed time, which other tests would disturb.
TIMED_FIXTURES = {"trainer", "scanned_trainer", "gpu_trainer", "hostile", "crowded"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that may run on a busy machine, and those that must run alone.

    The others mostly wait, so they may run beside each other.
    """
    for item in items:
        name = item.path.stem.removeprefix("test_")
        takes_interpreter = "executable" in item.fixturenames and name != "pages"
        if takes_interpreter or (name in PARALLEL_FILES and TIMED_FIXTURES.isdisjoint(item.fixturenames)):
            item.add_marker("parallel")
        elif name in ALONE_FILES or (name in VERDICT_FILES and "trainer" in item.fixturenames):
            item.add_marker("alone")


def pytest_terminal_summary(terminalreporter, config):
    covered = (f"{build.label} ({', '.join(build.forms)})" for build in map(build_of, config.option.python))
    terminalreporter.write_line(f"Interpreters covered: {', '.join(covered)}")
    if uses_table(config.option):
        terminalreporter.write_line(
            "tests/support/interpreter_table.py chose among them for most tests; --every-build uses all."
        )


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def cgroups(lab):
    cgroups = Cgroups()
    yield cgroups
    lab.close()
    cgroups.close()


def record(recorder, tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("recorded"))) as lab:
        return recorder(lab)


@pytest.fixture(scope="session")
def trainer(tmp_path_factory):
    """A recording of a job that has a leak, steps, caches, a spike and a mapped file."""
    return record(record_trainer, tmp_path_factory)


@pytest.fixture(scope="session")
def scanned_trainer(tmp_path_factory):
    """A recording, with --view holders, of a job that has growing and level holders."""
    return record(record_scanned_trainer, tmp_path_factory)


@pytest.fixture(scope="session")
def gpu_trainer(request, tmp_path_factory):
    """A recording, with --view gpu, of a job that leaks both GPU and host memory."""
    python = request.config.option.torch_python or pytest.skip("no torch: install micromamba")
    return record(lambda lab: record_gpu_trainer(lab, python), tmp_path_factory)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A recording whose function, file and thread names contain HTML and terminal escapes."""
    return record(record_hostile, tmp_path_factory)


@pytest.fixture(scope="session")
def crowded(tmp_path_factory):
    """A recording of two ranks, with many caches, several small leaks and a deep stack."""
    return record(record_crowded, tmp_path_factory)


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture
def build(executable):
    return build_of(executable)


@pytest.fixture
def python(build, form, tmp_path, monkeypatch):
    """The path of each interpreter: as installed, and as a small program that embeds its libpython."""
    if form == "program":
        return build.executable
    monkeypatch.setenv("PYTHONHOME", build.config["prefix"])
    return build.embed(tmp_path / "embedded")


@pytest.fixture
def exact_mode(lab, build):
    """Adds --inject for a build in which the read-only mode sees small objects only as pages."""
    lab.flags = [] if build.shows_pools else ["--inject"]


@pytest.fixture
def python_named(request):
    """A function that returns the build of one version, such as "3.13t", or skips the test."""

    def find(name):
        builds = (build_of(path) for path in request.config.option.python)
        found = (b for b in builds if b.name == name and b.label == name)
        return next(found, None) or pytest.skip(f"no CPython {name}: install micromamba")

    return find


LINK_KINDS = ["perf", "multi", "session"]


@functools.cache
def kernel_has_links(kind):
    return (
        "this kernel has no" not in run("--", "/bin/true", env={**os.environ, "PYHEAPBPF_LINKS": kind}).stderr
    )


def use_links(kind, monkeypatch):
    monkeypatch.setenv("PYHEAPBPF_LINKS", kind)
    if not kernel_has_links(kind):
        pytest.skip(f"this kernel has no {kind} links")


@pytest.fixture(params=LINK_KINDS)
def link_kind(request, monkeypatch):
    use_links(request.param, monkeypatch)
    return request.param


@pytest.fixture
def inject(lab):
    lab.flags = ["--inject"]


@pytest.fixture(params=["read", "inject"])
def mode(request):
    """Runs the test in the read-only mode, and with --inject."""
    if request.param == "inject":
        request.getfixturevalue("inject")
    return request.param


@pytest.fixture(params=[*LINK_KINDS, "inject"])
def hook_kind(request, monkeypatch):
    """Runs the test with each way to hook an allocator: the three kinds of uprobe link, and --inject."""
    request.getfixturevalue("inject") if request.param == "inject" else use_links(request.param, monkeypatch)
