"""Targets in other namespaces, targets whose files were deleted, and targets whose main thread has exited."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from builds import EMBEDDING_MAIN, build_of
from container import container
from harness import (
    MIB,
    NOTHING_TO_DETACH,
    RELEASE,
    SYSTEM_PYTHON,
    Profile,
    compile_c,
    finding_of,
    output_of,
    report_json,
    run,
)
from page_workloads import ARENAS, FRAGMENT, PAGES, SIZE
from reference_stacks import EVERY_FRAME, MARK, assert_stacks_match
from system_calls import SYS_EXIT
from timeouts import wait_for

# An unprivileged user outside, and root inside.
AS_ROOTLESS = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups", "unshare", "--map-root-user"]
OBJECTS = "def work(length=111): kept.append([b'x' * length for _ in range(200_000)])"


def small_objects(profile):
    return profile.under("work", "objects") + profile.under("work", "objects, by pool")


def contained(lab, image, python, source):
    lab.directory.chmod(0o755)
    target = lab.target(source, python=python, prefix=[*container(lab, image), *AS_ROOTLESS]).innermost()
    for kind in ("pid", "mnt", "user"):
        assert os.readlink(f"/proc/{target.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert re.search(r" / / .* - overlay ", Path(f"/proc/{target.pid}/mountinfo").read_text())
    return target


@pytest.mark.parametrize("shape", ["program", "libpython"])
def test_from_the_host_stacks_are_the_interpreters_own(lab, mode, image, image_python, shape):
    if shape == "libpython":
        [library] = image.glob(f"usr/lib/*/lib{Path(image_python).name}.so.1.0")
        flags = "-Wl,--allow-shlib-undefined", "-Wl,--dynamic-linker=/lib64/ld-linux-x86-64.so.2"
        image_python = compile_c(EMBEDDING_MAIN, lab.directory / "embedded", library, *flags)
    assert_stacks_match(*lab.profile_target(contained(lab, image, image_python, EVERY_FRAME)))


def test_from_the_host_objects_are_seen_with_each_kind_of_link(lab, hook_kind, image, image_python):
    profile, _ = lab.profile_target(contained(lab, image, image_python, OBJECTS), "--sample", "8k")
    assert small_objects(profile) == pytest.approx(200_000 * 144, rel=0.1)
    assert not re.search("^warning(?!.* will cost)", profile.log, re.M)


@pytest.mark.parametrize("where", ARENAS)
def test_from_the_host_what_the_images_glibc_keeps_is_measured(lab, image, image_python, where):
    profile, _ = lab.profile_target(
        contained(lab, image, image_python, PAGES + FRAGMENT + f"def work(): {where}")
    )
    assert profile.of_kind("freed, kept by allocator") == pytest.approx(SIZE, rel=0.05)


def test_from_the_host_a_worker_has_its_outer_id_and_its_source_is_read_inside(
    lab, mode, image, image_python
):
    source = r"""
open("/tmp/only_inside.py", "w").write("def leak(size): return b'x' * size\n")
sys.path.append("/tmp")
from only_inside import leak
def work():
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.kill(os.getpid(), 19), kept.append(leak(64 * MIB)), os.write(tell, b"!"), time.sleep(1000)
    os.read(ready, 1)
"""
    target = contained(lab, image, image_python, source)
    profiler = lab.attach(target, "-i", "0.2", "-o", lab.directory / "heap")
    target.send("work")
    worker = int(wait_for(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text, "the fork"))
    wait_for(lambda: is_stopped(worker), "the stop")
    profiler.wait_for_snapshots(profiler.snapshot_count + 2)
    os.kill(worker, signal.SIGCONT)
    target.result_of("work")
    profiler.stop()
    finding = finding_of(report_json(lab.directory / "heap"), "leak")
    assert finding["source"] == "def leak(size): return b'x' * size"
    [root] = Profile((lab.directory / "heap/latest.folded").read_text()).by_process("leak")
    assert root == f"[process target.py worker, pid {worker}]"


def is_stopped(pid):
    return ") T " in Path(f"/proc/{pid}/stat").read_text()


def test_both_inside_one_container(lab, mode):
    """The image is the host's own root file system, which has the libraries that the profiler needs."""
    init = ["sh", "-c", '"$@"; exec sleep 1000', "sh"]
    target = lab.target(EVERY_FRAME + "getpid = os.getpid", prefix=[*container(lab, "/"), *init]).innermost()
    inner_pid = target.call("getpid")
    profiler = lab.start(
        "-p", inner_pid, program=RELEASE, prefix=["nsenter", "--all", "--target", target.pid]
    )
    profiler.wait_for_log(f"^attached to process {inner_pid} ")
    noted_stacks = target.call()
    target.process.stdin.close()
    assert_stacks_match(profiler.wait(), noted_stacks)


def test_inside_a_container_a_launch_into_a_nested_one_is_followed(lab, mode):
    # A new process runs for a moment before it is tracked. The kernel maps [uprobes] at the first hit.
    wait = """
while not any(name in open("/proc/self/maps").read() for name in ("[uprobes]", "pyheapbpf-gate")):
    libc.free(libc.malloc(MIB)), time.sleep(0.01)
time.sleep(1)
"""
    script = lab.script(OBJECTS + wait + "work()")
    nested = ["unshare", "--pid", "--fork", "--mount-proc", SYSTEM_PYTHON, script]
    result = run(*lab.flags, "--sample", "8k", "--", *nested, program=RELEASE, prefix=container(lab, "/"))
    assert small_objects(Profile(result.stdout)) == pytest.approx(200_000 * 144, rel=0.1), result.stderr


def test_a_proc_of_another_pid_namespace_is_refused(lab):
    for arguments in (["-p", 1], ["detach", "-p", 1], ["--", SYSTEM_PYTHON]):
        result = run(*arguments, program=RELEASE, prefix=["unshare", "--pid", "--fork"])
        assert result.returncode == 1
        assert "/proc does not show the processes of this PID namespace" in result.stderr


@pytest.mark.parametrize("fate", ["deleted", "upgraded"])
def test_an_interpreter_and_a_libc_that_were_deleted_or_upgraded_are_probed(lab, mode, fate):
    python = Path(shutil.copy(SYSTEM_PYTHON, lab.directory / "renamed"))
    libc = Path(shutil.copy(build_of(SYSTEM_PYTHON).libpython.with_name("libc.so.6"), lab.directory))
    env = {**os.environ, "LD_LIBRARY_PATH": lab.directory}
    source = MARK + OBJECTS + "; mark(); return noted_stacks"
    target = lab.target(source, python=python, env=env)
    for path in python, libc:
        path.unlink()
        if fate == "upgraded":
            shutil.copy(RELEASE, path)
    assert Path(f"/proc/{target.pid}/maps").read_text().count(f"{libc} (deleted)") > 1
    profile, noted_stacks = lab.profile_target(target, "--sample", "8k")
    assert_stacks_match(profile, noted_stacks)
    assert small_objects(profile) == pytest.approx(200_000 * 144, rel=0.1)


# hand_over() starts a thread that answers all later requests. The raw exit system call then ends only the
# main thread, without any cleanup.
HAND_OVER = f"""
SYS_EXIT = {SYS_EXIT}
def serve():
    print("null", flush=True)
    for request in sys.stdin:
        print(json.dumps(globals()[request.strip()]()), flush=True)
    os._exit(0)
def hand_over():
    threading.Thread(target=serve).start()
    libc.syscall(SYS_EXIT, 0)
def work():
    kept.append(mmap.mmap(-1, 16 * MIB, mmap.MAP_PRIVATE)), kept[-1].write(bytes(16 * MIB))
    mark()
    return noted_stacks
import mmap
"""


def end_main_thread(target):
    """Returns when the thread is a zombie. It loses its memory first, and its perf events only after that."""
    target.call("hand_over")
    wait_for(lambda: ") Z " in Path(f"/proc/{target.pid}/stat").read_text(), "the main thread to exit")


def test_a_process_whose_main_thread_has_exited_is_attached_to(lab, mode):
    target = lab.target(MARK + HAND_OVER)
    end_main_thread(target)
    assert Path(f"/proc/{target.pid}/maps").read_text() == ""
    assert run("doctor", *lab.flags, "-p", target.pid).returncode == 0
    profiler = lab.attach(target)
    noted_stacks = target.call()
    profile = profiler.stop()
    assert_stacks_match(profile, noted_stacks)
    assert profile.under("work", "other pages") == pytest.approx(16 * MIB, rel=0.05)
    assert run("detach", "-p", target.pid).stderr == NOTHING_TO_DETACH
    assert target.finish() == 0


def test_the_exit_of_the_main_thread_meanwhile_does_not_end_the_profile(lab, mode, link_kind):
    # The target gets its own copy of libc. Otherwise its probes would be removed as soon as another test
    # closed a probe on the same file.
    shutil.copy(output_of("cc", "-print-file-name=libc.so.6").strip(), lab.directory)
    target = lab.target(MARK + HAND_OVER, env={"LD_LIBRARY_PATH": lab.directory})
    profiler = lab.attach(target)
    end_main_thread(target)
    loses_links = os.environ["PYHEAPBPF_LINKS"] == "perf"
    profiler.wait_for_log(
        f"^warning: .*thread.*exited.*; {'they are back in' if loses_links else 'attach again'}"
    )
    target.call()
    profile = profiler.stop()
    assert profile.under("mark", "malloc") // MIB == 64
    assert profile.under("work", "other pages") == pytest.approx(16 * MIB, rel=0.05)
    assert profile.lost == loses_links
