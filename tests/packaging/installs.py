"""Tests of the packages that are too slow for every run. `make check-packages` runs them."""

import os
import platform
import re

from harness import output_of, run
from packages import (
    assert_completes,
    assert_profiles,
    built,
    copy_of_sources,
    pip_install,
    unpack_deb,
    within,
)
from reference_stacks import EVERY_FRAME, assert_stacks_match
from timeouts import LONG_TIMEOUT


def repository(lab):
    source = copy_of_sources(lab)
    for step in ["init"], ["add", "."], ["commit", "--message", "The sources"]:
        output_of(
            "git", "-c", "user.name=tests", "-c", "user.email=tests@pyheapbpf.invalid", *step, cwd=source
        )
    return source


def test_pip_installs_from_a_git_url(lab):
    source = repository(lab)
    prefix = pip_install(f"git+{source.as_uri()}", lab.directory / "venv")
    assert_profiles(lab, prefix / "bin/pyheapbpf")
    output_of(prefix / "bin/pip", "uninstall", "--yes", "pyheapbpf")
    assert [path for path in prefix.rglob("*pyheapbpf*") if path.is_file()] == []


def test_pip_installs_from_a_source_archive(lab):
    source = repository(lab)
    hook = "import pyheapbpf_backend as backend; print(backend.build_sdist('..'))"
    env = {"PATH": os.defpath, "PYTHONPATH": "packaging/wheel"}
    archive = lab.directory / output_of("python3", "-c", hook, cwd=source, env=env).strip()
    assert_profiles(lab, pip_install(archive, lab.directory / "venv") / "bin/pyheapbpf")


def test_dpkg_installs_the_deb_on_a_system_that_has_only_what_it_depends_on(lab, tmp_path_factory):
    package, root = built("*.deb"), tmp_path_factory.mktemp("debian")
    depends = re.findall(r"(?:^|, )([\w.+-]+)", output_of("dpkg-deb", "--field", package, "Depends"))
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    output_of(
        "unshare",
        "--mount",
        "debootstrap",
        "--variant=minbase",
        f"--include={','.join(depends)}",
        release,
        root,
        timeout=LONG_TIMEOUT,
    )
    output_of("dpkg", f"--root={root}", "--install", package)
    assert output_of("dpkg", f"--root={root}", "--verify", "pyheapbpf") == ""

    assert_stacks_match(
        *lab.profile_target(lab.target(EVERY_FRAME), program="pyheapbpf", prefix=within(root))
    )

    output_of("dpkg", f"--root={root}", "--purge", "pyheapbpf")
    assert list(root.rglob("*pyheapbpf*")) == []


def test_lintian_has_no_warning():
    result = run("--fail-on=error,warning", built("*.deb"), program="lintian")
    assert result.returncode == 0, result.stdout


def test_zsh_completes_every_command_and_option(lab):
    setup = f"fpath+={unpack_deb(lab.directory)}/share/zsh/vendor-completions; autoload compinit; compinit -u"
    assert_completes(lab, ["zsh", "--no-rcs"], setup)


def test_fish_completes_every_command_and_option(lab):
    # Without this directory, fish's first start reads every man page in the background.
    (lab.directory / ".local/share/fish/generated_completions").mkdir(parents=True)
    assert_completes(lab, ["fish"], "", XDG_DATA_DIRS=f"{unpack_deb(lab.directory)}/share")
