"""`pyheapbpf -- COMMAND`: launching a command and profiling it from its start."""

import os
import pty
import pwd
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import MIB, RELEASE, SYSTEM_PYTHON, Profile, run
from timeouts import TIMEOUT, run_command, timed_out, wait_for


def wrapper(lab, body):
    path = lab.directory / "run.sh"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_a_leak_at_import_time_is_named_through_a_wrapper(lab, python, exact_mode):
    (lab.directory / "tables.py").write_text("import os\nTABLE = bytearray(64 << 20)\n")
    script = lab.script("import tables; print('from the command')")
    result = run(*lab.flags, "--", wrapper(lab, f"ls / > /dev/null\nexec env A=1 {python} {script}"))
    assert result.returncode == 0
    assert [stack.frames[-1] for stack in Profile(result.stdout).large()] == ["<module> (tables.py:2)"]
    assert "from the command" in result.stderr


def test_the_very_first_allocation_is_seen(lab):
    library = lab.directory / "early.so"
    source = "void *malloc(unsigned long); __attribute__((constructor)) void f(void) { malloc(64 << 20); }"
    run_command(
        ["cc", "-xc", "-", "-shared", "-fno-builtin", "-o", library], input=source, text=True, check=True
    )
    result = run("--", "env", f"LD_PRELOAD={library}", SYSTEM_PYTHON, "-c", "pass")
    assert Profile(result.stdout).under_root("[thread python3]") >= 64 * MIB


@pytest.mark.parametrize(("code", "status"), [("exit(5)", 5), ("import os; os.kill(os.getpid(), 9)", 137)])
def test_the_commands_status_is_passed_on(code, status):
    result = run("--", SYSTEM_PYTHON, "-c", f"x = bytearray(64 << 20); {code}")
    assert result.returncode == status
    assert Profile(result.stdout).large()[0].frames == ["<module> (<string>:1)"]


def test_with_an_output_file_the_command_keeps_its_streams_and_signals(tmp_path):
    code = "print([line for line in open('/proc/self/status') if line[:6] in ('SigIgn', 'SigBlk')], input())"
    command = [SYSTEM_PYTHON, "-c", code]
    ignoring = ["env", "--ignore-signal=INT,CHLD"]
    plain = run_command([*ignoring, *command], input="typed", stdout=subprocess.PIPE, text=True)
    result = run("-o", tmp_path / "heap.folded", "--", *command, prefix=ignoring, stdin=None, input="typed")
    assert result.stdout == plain.stdout
    assert plain.stdout.endswith("typed\n")


def test_under_sudo_the_command_and_the_result_are_the_callers(tmp_path):
    nobody = pwd.getpwnam("nobody")
    env = {**os.environ, "SUDO_UID": str(nobody.pw_uid), "SUDO_GID": str(nobody.pw_gid)}
    code = "import os; print(os.getresuid(), os.getresgid(), os.getgroups(), os.environ['USER'])"
    result = run("-o", tmp_path / "heap.folded", "--", SYSTEM_PYTHON, "-c", code, env=env, cwd="/")
    assert result.stdout == f"{(nobody.pw_uid,) * 3} {(nobody.pw_gid,) * 3} [{nobody.pw_gid}] nobody\n"
    assert (tmp_path / "heap.folded").stat().st_uid == nobody.pw_uid


def test_a_duration_ends_the_profile_and_leaves_the_command_running(lab):
    done = lab.directory / "done"
    script = lab.script(f"kept.append(bytearray(64 * MIB)); input(); open('{done}', 'w')")
    profiler = lab.start("-d", "2", "--", SYSTEM_PYTHON, script, stdin=subprocess.PIPE)
    assert profiler.wait().large()
    assert re.search(r"the command is still running as process \d+$", profiler.log)
    print(file=profiler.process.stdin, flush=True)
    wait_for(done.exists, "the command to finish")


def test_ctrl_c_writes_the_result_and_then_waits_for_the_command(lab):
    source = """
kept.append(bytearray(64 * MIB))
try:
    print("sleeping", flush=True)
    time.sleep(1000)
except KeyboardInterrupt:
    input()
    sys.exit(9)
"""
    keyboard, terminal = pty.openpty()
    prefix = ["setsid", "--ctty", "env", "--default-signal"]
    profiler = lab.start("--", SYSTEM_PYTHON, lab.script(source), prefix=prefix, stdin=terminal)
    profiler.wait_for_log("^sleeping")
    os.write(keyboard, b"\x03")
    profiler.wait_for_log("^waiting for the command")
    assert Profile(profiler.stdout.read_text()).large()
    os.write(keyboard, b"\n")
    assert profiler.process.wait() == 9
    os.close(keyboard), os.close(terminal)


def test_killing_the_profiler_during_a_launch_leaves_the_command_running(lab):
    moments = random.Random(1)
    for attempt in range(10):
        done = lab.directory / f"done{attempt}"
        command = wrapper(lab, f"exec env env env {SYSTEM_PYTHON} -c \"open('{done}', 'w')\"")
        profiler = lab.start("--", command, program=RELEASE)
        children = Path(f"/proc/{profiler.process.pid}/task/{profiler.process.pid}/children")
        # This loop does not sleep, as wait_for() would, because the launch takes only milliseconds.
        deadline = time.monotonic() + TIMEOUT
        while not children.read_text() and not done.exists():
            assert profiler.process.poll() is None
            if time.monotonic() > deadline:
                raise timed_out("the profiler to start the command")
        time.sleep(moments.uniform(0, 0.02))
        profiler.process.kill()
        wait_for(done.exists, "the command to finish")


def test_a_wrapper_gets_its_signals_and_can_be_stopped(lab):
    command = wrapper(
        lab, f"trap 'echo got it' USR1; kill -USR1 $$; echo $$; kill -STOP $$; exec {SYSTEM_PYTHON} -V"
    )
    profiler = lab.start("--", command)
    profiler.wait_for_log(r"^got it\n\d+$")
    pid = int(profiler.log.split()[-1])
    time.sleep(0.3)
    assert "attached" not in profiler.log
    wait_for(lambda: "attached" in profiler.log or os.kill(pid, signal.SIGCONT), "the wrapper to go on")
    assert profiler.process.wait() == 0


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["/no/such/program"], 1, "cannot run /no/such/program: No such file"),
        (["true"], 1, "true never ran Python"),
        (["sh", "-c", "ls / > /dev/null; exit 4"], 4, "sh never ran Python"),
    ],
)
def test_a_command_that_is_never_python_is_explained(command, status, message):
    result = run("--", *command)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_an_unsupported_python_is_not_started(unsupported_python):
    result = run("--", unsupported_python, "-c", "print('started')")
    assert result.returncode == 1
    assert re.fullmatch(r"pyheapbpf: .* which is not supported; use .*\n", result.stderr)
