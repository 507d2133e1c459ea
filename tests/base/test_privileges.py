"""The smallest sets of capabilities that the manual names. Each set is enough, and needs all its members."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from container import with_capabilities
from harness import MIB, NOTHING_TO_DETACH, RELEASE, ROOT, Lab, run
from reference_stacks import EVERY_FRAME, assert_stacks_match

# BASE is enough for a process of the profiler's own user. Another user's process needs one more capability.
BASE = ["bpf", "perfmon", "checkpoint_restore", "sys_ptrace"]
ANOTHER_USER = {"read": "dac_read_search", "inject": "dac_override"}


@pytest.fixture
def lab():
    """A lab whose scripts and copy of the profiler other users can read."""
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        shutil.copy(RELEASE, public)
        lab = Lab(Path(public))
        yield lab
        lab.close()


def having(lab, *capabilities):
    return {"program": lab.directory / "pyheapbpf", "prefix": with_capabilities(*capabilities)}


def enough(lab, *more):
    """Returns the smallest set on this kernel. If its uprobes need CAP_SYS_ADMIN, doctor must say so."""
    said = run("doctor", **having(lab, *BASE)).stdout
    if "FAIL" not in said:
        return [*BASE, *more]
    assert re.search(r"FAIL +(probes|BPF).*\n(.*\n)* +fix: run pyheapbpf with CAP_SYS_ADMIN", said), said
    return ["sys_admin", "sys_ptrace", *more]


def test_the_smallest_set_profiles_another_users_process_to_its_end(lab, hook_kind):
    target = lab.target(EVERY_FRAME, user="daemon")
    mode = "inject" if lab.flags else "read"
    profiler = lab.attach(target, "-i", "0.5", **having(lab, *enough(lab, ANOTHER_USER[mode])))
    # The profiler checks every second that its processes still exist, so let it do that a few times.
    profiler.wait_for_snapshots(6)
    noted_stacks = target.call()
    assert_stacks_match(profiler.stop().latest(), noted_stacks)
    assert run("detach", "-p", target.pid).stderr == NOTHING_TO_DETACH


def test_a_process_of_the_same_user_needs_fewer_capabilities(lab, mode):
    target = lab.target(EVERY_FRAME, prefix=with_capabilities())
    assert_stacks_match(*lab.profile_target(target, **having(lab, *enough(lab))))


def test_each_missing_capability_is_an_error_and_doctor_names_it(lab, mode):
    target = lab.target("", user="daemon")
    needed = enough(lab, ANOTHER_USER[mode])
    for missing in needed:
        lacking = having(lab, *(name for name in needed if name != missing))
        result = run(*lab.flags, "-p", target.pid, "-d", "0.1", **lacking)
        assert (result.returncode, result.stdout) == (1, ""), missing
        assert "run with sudo" in result.stderr, missing
        advice = run("doctor", *lab.flags, "-p", target.pid, **lacking)
        assert advice.returncode == 1
        assert f"--cap-add={'BPF' if missing == 'sys_admin' else missing.upper()}" in advice.stdout


def test_without_page_frame_numbers_a_workers_copies_are_still_reported(lab):
    source = """
import mmap
pages = mmap.mmap(-1, 32 * MIB, mmap.MAP_PRIVATE)
pages.write(b"x" * 32 * MIB)
def scribble():
    for offset in range(0, len(pages), 4096):
        pages[offset] = 1
(go, start), (ready, tell) = os.pipe(), os.pipe()
if os.fork() == 0:
    os.read(go, 1), scribble(), os.write(tell, b"!"), os.close(start), os.read(go, 1), os._exit(0)
def work(): os.write(start, b"!"), os.read(ready, 1)
"""
    capabilities = enough(lab)
    profile, _ = lab.profile_target(
        lab.target(source, prefix=with_capabilities()), **having(lab, *capabilities)
    )
    assert profile.under("scribble", "copy-on-write") == pytest.approx(32 * MIB, rel=0.05)
    assert ("warning: without CAP_SYS_ADMIN" in profile.log) == ("sys_admin" not in capabilities)


def test_the_manual_names_these_sets():
    manual = (ROOT / "docs/reference/support.md").read_text()
    assert [name for name in [*BASE, *ANOTHER_USER.values()] if f"`CAP_{name.upper()}`" not in manual] == []
