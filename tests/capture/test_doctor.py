"""`pyheapbpf doctor`. Each of its verdicts is compared with what an attach then does."""

import errno
import re
import subprocess

import pytest
from harness import NATIVE, RELEASE, SYSTEM_PYTHON, patched_code_bytes, run
from system_calls import SYS_BPF, SYS_PTRACE, SYS_UNUSED
from timeouts import wait_for


def doctor(*arguments, **options):
    """Runs doctor, and returns each check with its fixes as one line: "MARK topic text"."""
    result = run("doctor", *arguments, **options)
    *rows, gap, verdict = result.stdout.splitlines()
    assert max(map(len, rows)) <= 80
    checks = [" ".join(check.split()) for check in re.split(r"\n(?! )", "\n".join(rows))]
    failed = [check for check in checks if check.startswith("FAIL")]
    assert all(" fix: " in check for check in checks if not check.startswith("ok"))
    assert (result.returncode, gap, "would work" in verdict) == (bool(failed), "", not failed)
    return checks


def assert_agrees(arguments, pattern, **options):
    """Asserts that exactly one check fails, that it matches the pattern, and that an attach fails too."""
    [failed] = [check for check in doctor(*arguments, **options) if check.startswith("FAIL")]
    assert re.search(pattern, failed)
    assert run(*arguments, "-d", "0.1", **options).returncode == 1


def forbidding(number, cause):
    code = f"""
import ctypes, os, sys
assert ctypes.CDLL("{NATIVE}").forbid_syscall({number}, {cause}) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
    return [SYSTEM_PYTHON, "-c", code]


def test_a_working_machine_passes_and_shows_the_cost_of_a_probe_hit(link_kind):
    checks = doctor()
    topics = ["kernel", "privileges", "lockdown", "seccomp", "BPF", "probes"]
    assert [check.split()[:2] for check in checks] == [["ok", topic] for topic in topics]
    assert float(re.search(r"each probed call costs ([\d.]+) µs", checks[-1])[1]) > 0


def test_a_kernel_that_is_older_than_any_tested_gets_a_note():
    checks = doctor(prefix=("setarch", "--uname-2.6"))
    assert re.match(r"note kernel Linux 2\.6\S+ is older than any kernel .* fix: use 6.1 or later", checks[0])


@pytest.mark.every_build
def test_each_build_is_named_and_left_untouched(lab, build):
    target = lab.target("", python=build.executable)
    checks = doctor("-p", target.pid)
    assert any(check.startswith(f"ok interpreter CPython {build.name} in /") for check in checks)
    assert f"ok allocator {'musl' if build.is_musl else 'glibc'}" in checks
    assert any("[other pages]" in check for check in checks) != build.shows_pools
    assert [check.split()[:2] for check in checks[-2:]] == [["ok", "read-only"], ["ok", "--inject"]]
    assert patched_code_bytes(target.pid) == 0


def test_a_preloaded_allocator_and_a_python_under_a_shell_are_found(lab):
    shell = ["sh", "-c", 'LD_PRELOAD=libjemalloc.so.2 "$@"; true', "sh"]
    text = "\n".join(doctor("-p", lab.target("", prefix=shell).pid))
    assert re.search(
        r"is not Python, but its descendant \d+ is\n.*\nok allocator glibc and .*libjemalloc", text
    )


def test_a_process_that_is_absent_or_not_python(lab):
    assert_agrees(["-p", 2**22], "no process .* docker: --pid=host.* Kubernetes: hostPID")
    assert_agrees(["-p", lab.spawn(["sleep", "1000"]).pid], r"\(sleep\) is not Python")


def test_an_unsupported_python(lab, unsupported_python):
    assert_agrees(["-p", lab.target("", python=unsupported_python).pid], "not supported fix: use CPython")


def test_a_traced_process_fails_only_the_mode_that_needs_ptrace(lab):
    target = lab.target("")
    code = f"import ctypes; print(ctypes.CDLL(None).ptrace(0x4206, {target.pid}, 0, 0), flush=True); input()"
    tracer = lab.spawn([SYSTEM_PYTHON, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert tracer.read_line("the result of PTRACE_SEIZE") == "0\n"
    assert_agrees(["--inject", "-p", target.pid], f"traced by process {tracer.pid}")
    assert doctor("-p", target.pid)[-1].startswith("note --inject")


def test_a_shim_that_was_left_behind_fails_only_the_read_only_mode(lab):
    target = lab.target("")
    profiler = lab.attach(target, "--inject")
    assert_agrees(["--inject", "-p", target.pid], "another pyheapbpf")
    profiler.process.kill()
    wait_for(lambda: run("doctor", "--inject", "-p", target.pid).returncode == 0, "the probes to go")
    assert_agrees(["-p", target.pid], "pyheapbpf detach")


@pytest.mark.parametrize(
    ("mounts", "pattern"),
    [
        ("mount -t tmpfs none /sys/kernel/btf", "no BTF .* docker: -v /sys/kernel/btf"),
        ('exec unshare --user --map-root-user "$@"', "user namespace.* docker: --userns=host"),
    ],
)
def test_a_container_that_hides_too_much(lab, mounts, pattern):
    prefix = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    checks = doctor(prefix=prefix, program=RELEASE)
    assert [bool(re.search(pattern, check)) for check in checks if check.startswith("FAIL")] == [True]
    assert run("-p", lab.target("").pid, prefix=prefix, program=RELEASE).returncode == 1


def test_seccomp_filters_on_the_profiler(lab):
    plain, filtered = lab.target(""), lab.target("", prefix=forbidding(SYS_UNUSED, errno.EPERM))
    for arguments, number, pattern in [
        (["-p", plain.pid], SYS_BPF, "BPF .* docker: --security-opt seccomp=unconfined Kubernetes: .*Unconf"),
        (["--inject", "-p", plain.pid], SYS_PTRACE, "ptrace"),
        (["--inject", "-p", filtered.pid], SYS_UNUSED, "cannot be suspended"),
    ]:
        assert_agrees(arguments, pattern, prefix=forbidding(number, errno.EPERM), program=RELEASE)
