import contextlib
import os
import re
from pathlib import Path

import pytest
from builds import build_of
from cgroups import Cgroups
from interpreter_table import BUILDS_BY_TEST, choose_builds
from harness import SYSTEM_PYTHON, Lab, run
from recorded import record_gpu_trainer, record_hoarder, record_hostile, record_trainer


def pytest_addoption(parser):
    parser.addoption("--python", action="append", help="a supported interpreter to test with")
    parser.addoption("--unsupported-python", action="append", default=[], help="one that must be refused")
    parser.addoption("--torch-python", default="", help="one that can import torch")
    parser.addoption("--clang-python", default="", help="one that clang has built with LTO")
    parser.addoption(
        "--glibc", action="append", default=[], help="the directory of another glibc's libraries"
    )
    parser.addoption("--debian-root", action="append", default=[], help="a system to run containers of")
    parser.addoption("--oom-rounds", type=int, default=3, help="kills during each kind of reading")
    parser.addoption("--every-build", action="store_true", help="give every test all the interpreters")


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

    def give(names, cases):
        """A test whose cases are all missing is skipped, with the reason."""
        if set(names) <= set(metafunc.fixturenames):
            skip = pytest.mark.skip(reason=f"no {names[0]}: install micromamba, and use scripts/test.sh")
            metafunc.parametrize(names, cases or [pytest.param(*[None] * len(names), marks=skip)])

    def pythons(paths):
        return [pytest.param(path, id=build_of(path).label) for path in paths if path]

    if "form" in metafunc.fixturenames:
        builds = builds_for(metafunc)
        cases = [pytest.param(b.executable, f, id=f"{b.label}-{f}") for b in builds for f in b.forms]
        give(["executable", "form"], cases)
    elif "executable" in metafunc.fixturenames:
        give(["executable"], pythons(build.executable for build in builds_for(metafunc)))
    give(["unsupported_python"], pythons(options.unsupported_python))
    give(["torch_python"], pythons([options.torch_python]))
    give(["clang_python"], pythons([options.clang_python]))
    give(["musl_python"], pythons(path for path in options.python if build_of(path).is_musl))
    give(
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
    give(["image", "image_python"], images)


UNHURRIED = {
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
BY_THE_CLOCK = {"trainer", "hoarder", "gpu_trainer", "hostile"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Those that go through builds and set-ups. test_pages.py needs the sharers of pages to hold still."""
    for item in items:
        name = item.path.stem.removeprefix("test_")
        is_of_a_build = "executable" in item.fixturenames and name != "pages"
        if is_of_a_build or (name in UNHURRIED and BY_THE_CLOCK.isdisjoint(item.fixturenames)):
            item.add_marker("parallel")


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
    return record(record_trainer, tmp_path_factory)


@pytest.fixture(scope="session")
def hoarder(tmp_path_factory):
    return record(record_hoarder, tmp_path_factory)


@pytest.fixture(scope="session")
def gpu_trainer(request, tmp_path_factory):
    python = request.config.option.torch_python or pytest.skip("no torch: install micromamba")
    return record(lambda lab: record_gpu_trainer(lab, python), tmp_path_factory)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return record(record_hostile, tmp_path_factory)


@pytest.fixture
def build(executable):
    return build_of(executable)


@pytest.fixture
def python(build, form, tmp_path, monkeypatch):
    """Each interpreter as it is installed, and its shared library behind a main() of our own."""
    if form == "program":
        return build.executable
    monkeypatch.setenv("PYTHONHOME", build.facts["prefix"])
    return build.embed(tmp_path / "embedded")


@pytest.fixture
def exact_mode(lab, build):
    """--inject, for a build whose objects a profiler that only reads can see only by their pages."""
    lab.flags = [] if build.shows_pools else ["--inject"]


@pytest.fixture
def python_named(request):
    """For a test that needs one version."""

    def find(name):
        builds = (build_of(path) for path in request.config.option.python)
        found = (b for b in builds if b.name == name and b.label == name)
        return next(found, None) or pytest.skip(f"no CPython {name}: install micromamba")

    return find


LINK_KINDS = ["perf", "multi", "session"]


def use_links(kind, monkeypatch):
    monkeypatch.setenv("PYHEAPBPF_LINKS", kind)
    if "this kernel has no" in run("--", "/bin/true").stderr:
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
    if request.param == "inject":
        request.getfixturevalue("inject")
    return request.param


@pytest.fixture(params=[*LINK_KINDS, "inject"])
def listener(request, monkeypatch):
    """Each way in which an allocation can reach BPF."""
    request.getfixturevalue("inject") if request.param == "inject" else use_links(request.param, monkeypatch)
