"""Leaks of what the kernel keeps for a job: tmpfs files, descriptors, threads and child processes."""

import re

import pytest
from cgroups import inside
from harness import RELEASE, Profile, line_number, report, report_json
from leaking import Watch, running
from resource_jobs import IMPORTS, JOBS, PRIVATE_SHM

pytestmark = pytest.mark.parallel


def start(lab, source, shm="4g"):
    return running(lab, IMPORTS + source, prefix=(*PRIVATE_SHM, shm))


def only_leak(watch, condition, what, seconds=6):
    def find(result):
        leaks = result["leaks"]
        return result["watched_seconds"] > seconds and len(leaks) == 1 and condition(leaks[0]) and leaks[0]

    return watch.until(find, what)


@pytest.mark.parametrize(
    ("name", "flags"),
    [(name, []) for name in JOBS]
    + [(name, ["--inject"]) for name in ("files", "unix", "threads", "helpers")]
    + [("threads", ["--no-scan"])],
    ids=str,
)
def test_each_kind_of_resource_is_one_leak_with_its_line(lab, name, flags):
    job = JOBS[name]
    watch = Watch(lab, start(lab, job.source), *flags)
    leak = only_leak(watch, lambda leak: job.is_named_by(leak, watch.script), "one leak with its line")
    assert re.search(job.detail, leak["detail"])
    resource = leak["resources"][0]
    if name == "log":
        assert resource["total_bytes"] == resource["bytes"]
    else:
        assert leak["bytes_per_second"] / resource["count_per_second"] == pytest.approx(
            job.step_bytes, rel=0.3
        )
    assert watch.stop()["lost_events"] == 0


def test_a_recording_keeps_the_resources_for_every_format(lab):
    watch = Watch(lab, start(lab, JOBS["files"].source))
    moment = watch.until(
        lambda it: (
            it["watched_seconds"] > 8
            and len(it["leaks"]) == 1
            and it["first_limit"] == "tmpfs_bytes"
            and it["time"]
        ),
        "a leak",
    )
    watch.stop()
    [heap] = [
        it.with_suffix(".pb.gz")
        for it in watch.heap.glob("2*.json")
        if f'"time": "{moment}"' in it.read_text()[:200]
    ]
    result, line = report_json(heap), line_number(lab.directory / "target.py", "# fix")
    [leak] = result["leaks"]
    assert JOBS["files"].is_named_by(leak, lab.directory / "target.py")
    summary = report(heap, "-f", "summary")
    assert re.search(r"The kernel keeps \S+ MiB more for it", summary.replace("\n ", ""))
    assert (
        re.search(rf"filled at +target.py:{line} in step", summary)
        and "It will fill the 4.00 GiB of /dev/shm" in summary
    )
    assert Profile(report(heap, "-f", "folded")).under("step", "tmpfs files") == pytest.approx(
        leak["bytes"], rel=0.1
    )
    first = sorted(watch.heap.glob("2*.pb.gz"))[5]
    [later] = report_json(heap, "--base", first)["leaks"]
    assert 0 < later["bytes"] < leak["bytes"] and later["kept_at"] == leak["kept_at"]


def test_zombies_and_the_children_of_a_shell_have_the_line_that_started_them(lab):
    source = """
def step(number):
    os.posix_spawn("/bin/true", ["true"], {})
    os.system("sleep 100 &")
    time.sleep(0.1)
"""
    watch = Watch(lab, start(lab, "libc.prctl(36, 1)  # PR_SET_CHILD_SUBREAPER" + source), program=RELEASE)
    leaks = watch.until(lambda result: len(result["leaks"]) == 2 and result["leaks"], "two leaks")
    details = {leak["kept_at"]["source"][:9]: leak["detail"] for leak in leaks}
    assert (
        "zombie processes (true)" in details["os.posix_"]
        and "child processes (sleep)" in details["os.system"]
    )


COUNTS = {
    "descriptors": (
        "resource.setrlimit(resource.RLIMIT_NOFILE, (9000, 9000))\n"
        "def step(number): os.open('/etc/passwd', 0)",
        9000,
    ),
    "mappings": ("def step(number): kept.extend(mmap.mmap(-1, 4096) for _ in range(2))", None),
    "threads": (
        "resource.setrlimit(resource.RLIMIT_NPROC, (7000, 7000)); os.setuid(54321)"
        + JOBS["idle threads"].source,
        7000,
    ),
    "tmpfs_bytes": (JOBS["files"].source, 900 << 20),
}


@pytest.mark.parametrize("kind", COUNTS)
def test_the_limit_that_comes_first_is_forecast(lab, kind):
    source, limit = COUNTS[kind]
    watch = Watch(lab, start(lab, source, shm="900m"))
    result = watch.until(
        lambda result: result["first_limit"] == kind and result["watched_seconds"] > 6 and result,
        "a forecast",
    )
    count = result["count_limits"][kind]
    with open("/proc/sys/vm/max_map_count") as file:
        assert count["limit"] == (limit or int(file.read()))
    assert count["seconds_to_limit"] == pytest.approx(
        (count["limit"] - count["used"]) / count["per_second"], rel=0.01
    )
    assert (
        result["outlook"].startswith(("It will reach the limit of", "It will fill"))
        and result["conclusion"] != "no_leak"
    )
    if kind == "descriptors":
        [leak] = result["leaks"]
        assert "open files, such as /etc/passwd" in leak["detail"] and "os.open" in leak["kept_at"]["source"]


def test_a_leak_that_has_reached_its_limit_is_still_a_leak(lab):
    source = """
resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))
def step(number):
    try: kept.append(socket.socket())
    except OSError: pass
"""
    watch = Watch(lab, start(lab, source))
    full = watch.until(
        lambda result: result["count_limits"]["descriptors"]["used"] == 600 and result, "the limit"
    )
    result = watch.scanned(1, 1.5 * full["watched_seconds"])
    [leak] = result["leaks"]
    assert (leak["holder"], leak["kind"]) == ("kept", "sockets") and "socket.socket()" in leak["kept_at"][
        "source"
    ]
    assert result["outlook"].startswith("It is at its limit, with 600 of 600 open files.")


HEALTHY = {
    "churn": """
def step(number):
    for _ in range(3):
        client, server = socket.socketpair()
        with client, server, tempfile.TemporaryFile(dir="/dev/shm") as file:
            server.sendall(data), file.write(data)
            thread = threading.Thread(target=time.sleep, args=(0.001,))
            thread.start(), subprocess.run("true"), thread.join()
""",
    "renewed pools": """
def connect(number):
    client, server = socket.socketpair()
    server.sendall(data), server.close()
    stop = threading.Event()
    threading.Thread(target=stop.wait, daemon=True).start()
    with open(f"/dev/shm/{number}", "wb") as file: file.write(data)
    return client, stop, file.name
pool = collections.deque(map(connect, range(-1500, 0)))
def step(number):
    client, stop, path = pool.popleft()
    client.close(), stop.set(), os.unlink(path)
    pool.append(connect(number))
""",
    "a few small files left behind": """
def step(number):
    if number % 40 == 0:
        with open(f"/dev/shm/{number}", "wb") as file: file.write(b"x")
""",
    "emptied each epoch": """
def step(number):
    kept.append(tempfile.TemporaryFile(dir="/dev/shm", buffering=0)), kept[-1].write(data)
    if number % 150 == 0:
        while kept: kept.pop().close()
""",
}


@pytest.mark.parametrize("name", HEALTHY)
def test_resources_that_are_released_again_are_no_leak(lab, cgroups, name):
    target = running(lab, IMPORTS + HEALTHY[name], prefix=(*inside(cgroups.make("job")), *PRIVATE_SHM, "4g"))
    watch = Watch(lab, target, program=RELEASE)
    watch.scanned(2, 10)
    result = watch.stop()
    assert (result["leaks"], result["first_limit"]) == ([], None)
