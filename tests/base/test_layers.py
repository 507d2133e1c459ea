"""scripts/layers.py, which the lint script uses to check the structure of the source."""

import pytest
from harness import ROOT
from timeouts import run_command

pytestmark = pytest.mark.parallel


def check(root, files):
    """Writes a source tree, in which each file includes the headers of its list, and checks it."""
    for name, headers in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("/* A module. */\n" + "".join(f'#include "{h}"\n' for h in headers))
    result = run_command([ROOT / "scripts/layers.py", root], capture_output=True, text=True)
    assert result.returncode == bool(result.stderr)
    return result.stderr


def test_a_folder_may_include_an_earlier_one(tmp_path):
    files = {"user/base/a.h": [], "user/proc/b.h": ["base/a.h"], "user/proc/b.c": ["proc/b.h"]}
    assert check(tmp_path, files) == ""


@pytest.mark.parametrize(
    "files, fault",
    [
        ({"user/base/a.c": ["proc/b.h"], "user/proc/b.h": []}, "base/ must not include proc/"),
        ({"user/report/a.c": ["proc/b.h"], "user/proc/b.h": []}, "report/ must not include proc/"),
        ({"user/capture/a.c": ["collect/lock.h"], "user/collect/lock.h": []}, "private to collect/"),
        ({"bpf/a.h": ["base/b.h"], "user/base/b.h": []}, "must not include user/"),
        ({"user/extra/a.c": []}, "user/extra/ is not in the table"),
        ({f"user/base/m{number}.c": [] for number in range(30)}, "has 30 modules"),
        (
            {
                "user/elf/a.c": ["elf/b.h"],
                "user/elf/b.c": ["elf/a.h"],
                "user/elf/a.h": [],
                "user/elf/b.h": [],
            },
            "in a cycle",
        ),
    ],
    ids=["later", "unlisted", "private", "bpf", "new-folder", "large-folder", "cycle"],
)
def test_a_fault_is_named(tmp_path, files, fault):
    assert fault in check(tmp_path, files)
