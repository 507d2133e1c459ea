"""Each package, installed outside the checkout, and the files in it. installs.py has the slower tests."""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from container import container
from harness import RELEASE, ROOT, Lab, Profile, compile_c, output_of, run
from packages import (
    COMMANDS,
    VERSION,
    assert_completes,
    assert_profiles,
    built,
    copy_of_sources,
    options_in_help,
    pip_install,
    unpack_deb,
    within,
)
from reference_stacks import EVERY_FRAME, assert_stacks_match

pytestmark = pytest.mark.parallel


@contextlib.contextmanager
def public_directory():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
def lab():
    """A lab that other users can read. It is one level down, since containers put their layers beside it."""
    with public_directory() as directory, contextlib.closing(Lab(directory / "lab")) as lab:
        lab.directory.mkdir()
        lab.directory.chmod(0o755)
        yield lab


@pytest.fixture(scope="module")
def deb():
    with public_directory() as root:
        yield unpack_deb(root)


@pytest.fixture(scope="module")
def static():
    with public_directory() as prefix:
        output_of("tar", "-xf", built("*.tar.gz"), "-C", prefix, "--strip-components=1")
        yield prefix


@pytest.fixture(scope="module")
def wheel():
    with public_directory() as directory:
        yield pip_install(built("*.whl"), directory / "it's a venv")


@pytest.mark.parametrize("package", ["deb", "static", "wheel"])
def test_each_package_profiles_a_running_process(lab, request, package):
    prefix = request.getfixturevalue(package)
    assert_profiles(lab, prefix / "bin/pyheapbpf")
    assert f"pyheapbpf {VERSION}" in output_of("man", "-M", prefix / "share/man", "pyheapbpf")


def test_the_static_program_needs_no_file_of_a_system(lab, static, inject):
    root = lab.directory / "empty"
    for name in "proc", "sys":
        (root / name).mkdir(parents=True)
    shutil.copy(static / "bin/pyheapbpf", root)
    assert_stacks_match(
        *lab.profile_target(lab.target(EVERY_FRAME), program="/pyheapbpf", prefix=within(root))
    )


def test_the_static_program_reads_compressed_debug_information(lab, static):
    source = "#include <stdlib.h>\nvoid *volatile block;\nvoid grab(void) { block = malloc(64 << 20); }"
    library = compile_c(source, lab.directory / "grab.so", "-shared", "-fPIC", "-g", "-gz")
    target = lab.target(f"library = ctypes.CDLL('{library}')\ndef work(): library.grab()")
    profile, _ = lab.profile_target(target, "--native", program=static / "bin/pyheapbpf")
    [stack] = profile.large()
    assert re.search(r"grab .*:3\b", stack.frames[-1])


# An NSS module that is the only source of the user, as LDAP's would be. A pyheapbpf that loads it exits
# with status 99.
NSS_MODULE = """
#define _GNU_SOURCE
#include <errno.h>
#include <nss.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>
__attribute__((constructor)) static void check(void) {
    char program[4096] = "";
    if (readlink("/proc/self/exe", program, sizeof(program) - 1) > 0 && strstr(program, "/pyheapbpf"))
        _exit(99);
}
static enum nss_status give(int is_ours, struct passwd *entry) {
    *entry = (struct passwd){"remote", "x", 4321, 4322, "", "/home/remote", "/bin/sh"};
    return is_ours ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
}
enum nss_status _nss_far_getpwuid_r(uid_t uid, struct passwd *entry) { return give(uid == 4321, entry); }
enum nss_status _nss_far_getpwnam_r(char *name, struct passwd *entry) {
    return give(!strcmp(name, "remote"), entry);
}
enum nss_status _nss_far_initgroups_dyn(char *name, gid_t gid, long *used, long *room, gid_t **groups) {
    if (*used < *room)
        (*groups)[(*used)++] = 4323;
    return NSS_STATUS_SUCCESS;
}
"""
WHO = """
kept.append(libc.malloc(64 * MIB))
print(os.getresuid(), sorted(os.getgroups()), repr(os.environ["USER"]), os.environ["HOME"])
"""


@pytest.mark.parametrize(
    ("uid", "identity"), [(4321, "[4322, 4323] 'remote' /home/remote"), (4999, "[4322] '' /")]
)
def test_on_another_system_the_static_program_launches_as_the_caller_of_sudo(
    lab, static, image, image_python, uid, identity
):
    module = compile_c(NSS_MODULE, lab.directory / "libnss_far.so.2", "-shared", "-fPIC")
    program, result = shutil.copy(static / "bin/pyheapbpf", lab.directory), lab.directory / "heap.folded"
    configure = "printf 'passwd: far\\ngroup: far\\n' >/etc/nsswitch.conf"
    prefix = [*container(lab, image), "sh", "-ec", f'cp "$0" /usr/lib; {configure}; exec "$@"', module]
    prefix += ["env", f"SUDO_UID={uid}", "SUDO_GID=4322"]
    launched = run("-o", result, "--", image_python, lab.script(WHO), program=program, prefix=prefix)
    assert (launched.returncode, launched.stdout) == (0, f"{(uid,) * 3} {identity}\n"), launched.stderr
    assert result.stat().st_uid == uid
    assert Profile(result.read_text()).large()


def test_the_static_program_loads_no_module_for_a_character_set(lab, static):
    """GLib converts the text of an errno from the set that CHARSET names."""
    compile_c(NSS_MODULE, lab.directory / "far.so", "-shared", "-fPIC")
    (lab.directory / "gconv-modules").write_text("module FAR// INTERNAL far 1\n")
    env = {"CHARSET": "FAR", "GCONV_PATH": lab.directory}
    assert run("report", "/nowhere", program=RELEASE, env=env).returncode == 99
    assert run("report", "/nowhere", program=static / "bin/pyheapbpf", env=env).returncode == 1


def test_from_a_virtual_environment_the_advice_to_use_sudo_works(lab, wheel):
    target = lab.target(EVERY_FRAME)
    activated = {"PATH": f"{wheel}/bin:{os.defpath}"}
    refusal = run("-p", target.pid, program="pyheapbpf", env=activated, user="nobody", cwd="/").stderr
    sudo, program = shlex.split(re.search(r"`(sudo .*) \.\.\.`", refusal)[1])
    assert program == f"{wheel}/bin/pyheapbpf"
    profiler = lab.attach(target, program=program, prefix=[sudo], env=activated, start_new_session=True)
    noted_stacks = target.call()
    assert_stacks_match(profiler.stop(), noted_stacks)


def test_the_static_packages_have_the_notices_of_what_is_linked_in(static, wheel):
    [in_wheel] = wheel.glob("lib/*/site-packages/pyheapbpf-*.dist-info/licenses")
    for directory in static / "share/doc/pyheapbpf", in_wheel:
        notices, licence = ((directory / name).read_text() for name in ("NOTICES", "LICENSE"))
        assert {"glibc", "glib2.0", "elfutils", "libbpf"} <= set(re.findall(r", source: (\S+)=", notices))
        for name in "LGPL-2.1", "LGPL-3", "GPL-3":
            assert Path("/usr/share/common-licenses", name).read_text() in notices
        assert all(
            path.read_text() in licence for path in [ROOT / "LICENSE", *ROOT.glob("third_party/*/LIC*")]
        )


def test_the_debs_copyright_covers_each_third_party(deb):
    covered = re.findall(r"^Files: (.*)/\*$", (deb / "share/doc/pyheapbpf/copyright").read_text(), re.M)
    assert {ROOT / folder for folder in covered} == {p for p in ROOT.glob("third_party/*") if p.is_dir()}


@pytest.mark.parametrize("lacking", [{"PATH": "/nowhere"}, {"CC": "no-such-compiler"}], ids=["make", "cc"])
def test_without_its_tools_pip_says_what_to_install(lab, wheel, lacking):
    arguments = "wheel", "--no-index", "-w", lab.directory, copy_of_sources(lab)
    result = run("-m", "pip", *arguments, program=wheel / "bin/python", env=os.environ | lacking)
    assert result.returncode == 1
    assert "`scripts/packages.sh build`" in result.stderr


def test_uninstall_takes_out_what_install_put_in(lab):
    def files_after(goal):
        output_of("make", "-s", "-C", ROOT, "-o", "build/pyheapbpf", goal, f"DESTDIR={lab.directory}/a b")
        return {path.name for path in lab.directory.rglob("*") if path.is_file()}

    units = {path.name for path in ROOT.glob("packaging/systemd/*")}
    assert files_after("install") >= {"pyheapbpf", "pyheapbpf.1", "_pyheapbpf", "pyheapbpf.fish", *units}
    assert files_after("uninstall") == set()


def test_the_man_page_has_every_command_and_option(static):
    page = run(
        "--warnings=w", "-l", static / "share/man/man1/pyheapbpf.1", program="man", env={"PATH": os.defpath}
    )
    assert page.stderr == ""
    for entry in [*COMMANDS, *(", ".join(filter(None, forms)) for forms in options_in_help())]:
        assert re.search(rf"^ {{7}}{entry}\b", page.stdout, re.M), entry


def test_the_completions_of_zsh_and_fish_name_every_option():
    zsh, fish = ((ROOT / f"packaging/completion/pyheapbpf.{shell}").read_text() for shell in ("zsh", "fish"))
    for short, long in options_in_help():
        assert re.search(rf"{short}\+?,{long}=?}}" if short else rf"{long}=?\[", zsh), long
        assert (f"-s {short[1]} " if short else "") + f"-l {long[2:]} " in fish


def test_bash_completes_every_command_and_option(lab, deb):
    setup = ". /usr/share/bash-completion/bash_completion"
    assert_completes(lab, ["bash", "--norc"], setup, XDG_DATA_DIRS=f"{deb}/share:/usr/share")
