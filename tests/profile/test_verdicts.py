"""Verdicts on real programs, as JSON."""

import json
import os
import re
import signal
import time

import pytest
from cgroups import inside
from harness import MIB, ROOT, SYSTEM_PYTHON, finding_of, line_number, on_terminal, report_json, run
from recorded import LEAK_BYTES_PER_SECOND, STEP_BYTES, STEP_SECONDS
from timeouts import wait_for


def test_a_leak_and_steps_grow_at_their_rates_and_nothing_else_does(trainer):
    result = trainer.result
    growing = {f["function"]: f["bytes_per_second"] for f in result["findings"] if f["verdict"] == "growing"}
    # Replacing old entries can leave holes, which are real.
    growing.pop(None, None)
    rates = {"remember": LEAK_BYTES_PER_SECOND, "checkpoint": STEP_BYTES / STEP_SECONDS}
    assert growing == pytest.approx(rates, rel=0.2)
    assert result["growth_bytes_per_second"] == pytest.approx(sum(rates.values()), rel=0.3)
    assert result["seconds_to_limit"] == pytest.approx(
        result["limit"]["headroom_bytes"] / result["growth_bytes_per_second"], rel=0.001
    )


def test_a_finding_names_the_users_line_and_the_library_beneath(trainer):
    finding = finding_of(trainer.result, "remember")
    assert (finding["file"], finding["path"]) == ("target.py", str(trainer.script))
    assert finding["line"] == line_number(trainer.script, "def remember")
    assert finding["source"] == "def remember(): kept.append(copy.copy(sample))"
    assert re.match(r"[\d,]+ × 6\d\.\d KiB", finding["detail"])
    assert finding["library"]["file"] == "copy.py"
    assert finding["bytes_error"] == pytest.approx((finding["bytes"] * (480 << 10)) ** 0.5, rel=0.1)


def test_a_full_cache_is_level_whether_or_not_it_has_turned_over(trainer):
    quick, slow = (finding_of(trainer.result, name) for name in ("lookup", "replay"))
    assert (quick["verdict"], slow["verdict"]) == ("levelled", "levelled")
    assert quick["lifetime_seconds"] == pytest.approx(64 / 40, rel=0.3)
    assert slow["detail"] == "entries replace older ones"


def test_a_spike_is_seen_however_brief(trainer):
    finding = finding_of(trainer.result, "evaluate")
    assert finding["verdict"] == "spike"
    assert finding["bytes"] == pytest.approx(96 * MIB, abs=100)
    assert finding["spikes"] == pytest.approx(finding["alloc_bytes"] / (96 * MIB), abs=1.01)


def test_a_mapped_file_is_not_a_leak_and_an_idle_thread_is_not_named(trainer):
    result = trainer.result
    assert [f["function"] for f in result["reclaimable"]] == ["read_shard"]
    assert not re.search("read_shard|heartbeat", json.dumps(result["findings"]))


def test_hidden_copies_lead_the_allocators(trainer):
    busiest = trainer.result["allocators"][0]
    assert busiest["function"] == "hidden_copy"
    assert busiest["bytes_per_second"] == pytest.approx(100 * 41 * (64 << 10), rel=0.2)


def test_the_figures_add_up(trainer):
    result = trainer.result
    terms = result["held_bytes"] - result["untouched_bytes"] - result["older_freed_bytes"]
    assert result["growth_bytes"] == terms + result["kept_by_allocator_bytes"] + result["unexplained_bytes"]
    assert result["held_before_bytes"] == pytest.approx(110 * MIB, rel=0.2)
    assert result["lost_events"] == 0


def test_the_manual_has_every_field(trainer):
    def keys(value):
        if isinstance(value, dict):
            return set(value).union(*map(keys, value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/json.md").read_text()))
    assert keys(trainer.result) - documented == set()


def test_one_block_that_realloc_keeps_enlarging_is_growing(lab, mode):
    source = """
log, chunk = bytearray(), bytes(MIB // 4)
def append(): log.extend(chunk)
def forever():
    while True:
        append(), time.sleep(0.02)
threading.Thread(target=forever, daemon=True).start()
"""
    lab.start("-p", lab.target(source).pid, "-d", "6", "-o", lab.directory / "heap.json").wait()
    finding = finding_of(json.loads((lab.directory / "heap.json").read_text()), "append")
    assert (finding["verdict"], finding["spikes"]) == ("growing", 0)


def test_a_line_that_only_feeds_a_free_list_is_blamed_with_a_warning(lab, inject):
    source = """
def churn(): return len(list(map((0,).__mul__, [19] * 8000)))
def reuse(): kept.extend(map((0,).__mul__, [19] * 1000))
def leak(): kept.extend(map(b"x".__mul__, [400] * 500))
def forever():
    while True:
        churn(), reuse(), leak(), time.sleep(0.02)
threading.Thread(target=forever, daemon=True).start()
"""
    recording = lab.directory / "heap.pb.gz"
    lab.start("-p", lab.target(source).pid, "-d", "6", "--no-scan", "-o", recording).wait()
    result = report_json(recording)
    feeder, leaker = (finding_of(result, name, "objects") for name in ("churn", "leak"))
    assert (feeder["verdict"], leaker["verdict"]) == ("growing", "growing")
    assert "Another line may have" in feeder["remedy"] and leaker["remedy"] is None
    for rows in 6, 24:
        screen = on_terminal("report", recording, rows=rows, NO_COLOR="1")
        assert re.search(rf" in churn\b.*\n(.*\n)?  {feeder['remedy']}", screen), screen


def test_with_an_interval_each_line_of_stdout_is_an_object(lab):
    target = lab.target("def leak(): libc.malloc(64 * MIB)")
    profiler = lab.attach(target, "-i", "0.1", "-f", "json", "-d", "1h")
    target.call("leak")
    wait_for(lambda: profiler.stdout.read_text().count('"leak"') > 6, "snapshots")
    profiler.process.terminate()
    profiler.process.wait()
    results = [json.loads(line) for line in profiler.stdout.read_text().splitlines()]
    assert [result["time"] for result in results] == sorted({result["time"] for result in results})
    assert finding_of(results[-1], "leak")["bytes"] == 64 * MIB


def test_a_brief_run_is_inconclusive_and_has_its_source_after_the_exit(lab):
    script = lab.script("def leak(): libc.malloc(64 * MIB)\nleak()")
    result = json.loads(run("-f", "json", "--", SYSTEM_PYTHON, script).stdout)
    finding = finding_of(result, "leak")
    assert finding["source"] == "def leak(): libc.malloc(64 * MIB)"
    assert finding["verdict"] != "growing"
    assert result["job"]["has_ended"] and result["seconds_to_limit"] is None
    assert "Total memory use and page counts were last read" in result["caveats"][0]


def sources_of(lab, paths, **options):
    """Returns the source line that the profiler shows for code that claims to come from each path."""
    source = f"""
def work():
    for path in {list(map(str, paths))}:
        exec(compile("libc.malloc(64 * MIB)", path, "exec"))
"""
    lab.profile(source, "-o", lab.directory / "heap.json", **options)
    findings = json.loads((lab.directory / "heap.json").read_text())["findings"]
    by_path = {finding["path"]: finding["source"] for finding in findings}
    return [by_path[str(path)] for path in paths]


def test_source_that_is_missing_changed_or_no_file_is_left_out(lab):
    plain, long, missing, changed, pipe = paths = [lab.directory / f"{name}.py" for name in "abcde"]
    plain.write_text("\tplain\n"), long.write_text("é" * 1000), changed.write_text("newer")
    os.utime(changed, (4e9, 4e9))
    os.mkfifo(pipe)
    texts = sources_of(lab, [*paths, "/dev/zero", "/proc/version", "a.py"], cwd=lab.directory)
    assert texts == ["plain", "é" * 100 + "...", None, None, None, None, None, "plain"]


def test_source_is_read_from_the_targets_root_with_its_rights(lab):
    jail = lab.directory / "jail"
    (jail / "etc").mkdir(parents=True)
    for name, mode, group in [("etc/passwd", 0o644, 0), ("secret", 0o640, 0), ("ours", 0o640, 4242)]:
        (jail / name).write_text(f"the jail's {name}")
        os.chown(jail / name, 0, group), os.chmod(jail / name, mode)
    (jail / "link").symlink_to("/etc/group")
    target = lab.target(f"""
def drop(): os.chroot("{jail}"), os.setgroups([4242]), os.setgid(4243), os.setuid(4243)
def work():
    time.sleep(1.1)
    for path in ["/etc/passwd", "/../../../../../etc/passwd", "/secret", "/ours", "/link"]:
        exec(compile("libc.malloc(64 * MIB)", path, "exec"))
""")
    profiler = lab.attach(target, "-o", lab.directory / "heap.json")
    target.call("drop"), target.call()
    profiler.stop()
    findings = json.loads((lab.directory / "heap.json").read_text())["findings"]
    assert {f["path"]: f["source"] for f in findings if f["bytes"] == 64 * MIB} == {
        "/etc/passwd": "the jail's etc/passwd",
        "/../../../../../etc/passwd": "the jail's etc/passwd",
        "/secret": None,
        "/ours": "the jail's ours",
        "/link": None,
    }
    assert (lab.directory / "heap.json").stat().st_uid == 0


def test_the_nearest_limit_is_that_of_a_cgroup_above(lab, cgroups):
    cgroups.make("outer", limit=1024 * MIB)
    inner, version = cgroups.make("outer/inner"), cgroups.version
    source = f"""
open("{inner}/cgroup.procs", "w").write("0")
def work(): kept.append(b"x" * (200 * MIB))
"""
    lab.profile(source, "-o", lab.directory / "heap.json")
    limit = json.loads((lab.directory / "heap.json").read_text())["limit"]
    assert (limit["kind"], limit["bytes"]) == (f"cgroup v{version}", 1024 * MIB)
    assert limit["headroom_bytes"] == pytest.approx(824 * MIB, abs=16 * MIB)


@pytest.mark.parametrize(("limit", "waits"), [(400 * MIB, True), (4000 * MIB, False)])
def test_no_page_poll_begins_while_the_job_grows_fast_near_its_limit(lab, cgroups, limit, waits):
    source = 'def rush(): kept.append(b"x" * (300 * MIB))\ndef relax(): kept.clear()'
    target = lab.target(source, prefix=inside(cgroups.make("job", limit=limit)))
    profiler = lab.attach(target, "-i", "0.2", "-f", "json")

    def first_snapshot(condition, what):
        count = profiler.stdout.read_text().count("\n")
        profiler.process.send_signal(signal.SIGCONT)

        def find():
            lines = profiler.stdout.read_text().split("\n")[count:-1]
            return next(filter(condition, map(json.loads, lines)), None)

        return wait_for(find, what)

    def has_rush(result):
        return any(it["function"] == "rush" and it["live_bytes"] > MIB for it in result["lines"])

    # A page poll that was already under way can see the sudden growth, so the test has several tries.
    sudden, stale = [], []
    while len(sudden) < 8 and not (stale if waits else len(stale) < len(sudden)):
        profiler.process.send_signal(signal.SIGSTOP)
        target.call("rush")
        time.sleep(0.3)
        sudden.append(first_snapshot(has_rush, "the block"))
        first_snapshot(lambda it: it["growth_bytes"] > 250 * MIB, "a page poll after the growth has stopped")
        target.call("relax")
        first_snapshot(lambda it: it["growth_bytes"] < 50 * MIB, "a page poll after the memory is freed")
        stale = [result for result in sudden if result["growth_bytes"] < 50 * MIB]
    assert bool(stale) if waits else len(stale) < len(sudden)
    for result in stale:
        assert finding_of(result, "rush")["bytes"] == pytest.approx(300 * MIB, abs=100)
        assert "page counts were last read" in " ".join(result["caveats"])
