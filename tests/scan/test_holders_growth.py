"""--view holders with -d or -i: which holders grow, which keep a line's blocks, and how that is recorded."""

import json
import re
import signal
import subprocess

import pytest
from harness import MIB, SYSTEM_PYTHON, Profile, finding_of, go_pprof, report, report_json, run
from recorded import LEAK_BYTES_PER_SECOND, SCANNED_TRAINER, as_another_run
from scans import PathSizes, Scan, scan
from timeouts import wait_for

HOLDERS = "--view", "holders"
LEAK_ENTRY = r"^GROWING .* state.batches\s+a list.*\n  kept at .* in train .*\n  allocated at .* in load "


def check_scanned_trainer(found):
    growing = [holder["name"] for holder in found.result["holders"] if holder["verdict"] == "growing"]
    assert growing == ["target.state.batches", "target.history"]
    assert {found.holder(f"target.{name}")["verdict"] for name in ("cache", "ballast")} == {"levelled"}
    leak = found.holder("target.state.batches")
    assert leak["bytes_per_second"] == pytest.approx(LEAK_BYTES_PER_SECOND, rel=0.25)
    gained = found.sizes["[module target];state;types.SimpleNamespace;batches;list;bytes;[gained]"]
    assert gained == pytest.approx(leak["gained_bytes"], rel=0.01)

    finding = finding_of(found.result, "load")
    assert (finding["verdict"], finding["held_by"]) == ("growing", "target.state.batches")
    assert finding["held_share"] > 0.9
    summary = report(found.path, *HOLDERS, "-f", "summary")
    assert re.search(r"^GROWING HOLDERS\n.* target.state.batches\n", summary, re.M)
    assert re.search(LEAK_ENTRY, summary, re.M)
    assert re.search(r"That is (8|9)\d% of its", summary)


def test_a_duration_tells_growing_holders_from_level_ones(lab, mode):
    check_scanned_trainer(scan(lab, lab.target(SCANNED_TRAINER), "-d", "5", *lab.flags))


def test_each_interval_gives_a_snapshot_with_its_scan(scanned_trainer):
    check_scanned_trainer(Scan(scanned_trainer.directory))
    scans = [report_json(path, *HOLDERS)["scan"]["scans"] for path in scanned_trainer.files]
    assert scans == list(range(1, len(scans) + 1)) and len(scans) >= 4
    assert (
        report(scanned_trainer.directory, *HOLDERS, "-f", "json")
        == (scanned_trainer.directory / "latest.json").read_text()
    )


def test_a_recording_with_holders_has_the_other_views_too(scanned_trainer):
    assert (
        Profile(report(scanned_trainer.directory)).under("load", "malloc")
        == finding_of(scanned_trainer.result, "load")["bytes"]
    )
    assert re.search(LEAK_ENTRY, report(scanned_trainer.directory, "-f", "summary"), re.M)


def test_go_pprof_reads_the_holders(scanned_trainer):
    top = go_pprof("-top", "-cum", "-unit=B", "-nodefraction=0", scanned_trainer.files[-1])
    sizes = PathSizes(report(scanned_trainer.directory, *HOLDERS))
    assert "Type: held_space" in top and f" of {sum(sizes.values())}B total" in top
    assert re.search(rf" {sizes.under('[module target];ballast')}B .*%  ballast$", top, re.M)


def test_base_subtracts_and_another_rank_adds(scanned_trainer, tmp_path):
    def leak(*arguments):
        holders = report_json(*arguments, *HOLDERS)["holders"]
        return next(holder for holder in holders if holder["name"] == "target.state.batches")

    whole, base = leak(scanned_trainer.directory), leak(scanned_trainer.files[1])
    since = leak(scanned_trainer.directory, "--base", scanned_trainer.files[1])
    assert (since["verdict"], since["gained_bytes"]) == ("growing", whole["bytes"] - base["bytes"])
    both = leak(scanned_trainer.directory, as_another_run(scanned_trainer.files[-1], tmp_path / "b.pb.gz"))
    for key in ("bytes", "objects", "gained_bytes", "bytes_per_second", "processes"):
        assert both[key] == pytest.approx(2 * whole[key])


def test_a_view_that_a_recording_lacks_is_refused(lab):
    unscanned = lab.directory / "unscanned.pb.gz"
    lab.start("-p", lab.target("").pid, "-d", "0.1", "--no-scan", "-o", unscanned).wait()
    alone = scan(lab, lab.target(""))
    assert report(alone.path) == alone.folded
    for arguments, message in [
        ([unscanned, *HOLDERS], "has no holders"),
        ([alone.path, "--view", "live"], "is one scan"),
    ]:
        result = run("report", *arguments)
        assert (result.returncode, result.stdout) == (1, "") and message in result.stderr


def test_a_stream_has_an_object_for_each_scan_and_a_signal_brings_one_more(lab):
    target = lab.target("def work(): kept.append(b'k' * (8 * MIB))")
    profiler = lab.attach(target, *HOLDERS, "-i", "1h", "-f", "json")
    wait_for(profiler.stdout.read_text, "the first scan")
    target.call()
    profiler.process.send_signal(signal.SIGINT)
    assert profiler.process.wait() == 0
    first, last = map(json.loads, profiler.stdout.read_text().splitlines())
    assert (first["scan"]["scans"], last["scan"]["scans"]) == (1, 2)
    assert last["holders"][0]["name"] == "target.kept" and last["holders"][0]["gained_bytes"] > 8 * MIB


def test_a_launched_command_ends_with_its_last_complete_scan(lab):
    script = lab.script("kept.append(b'k' * (8 * MIB)); sys.stdin.read()")
    refused = run(*HOLDERS, "--", SYSTEM_PYTHON, script)
    assert refused.returncode == 2 and "give -d or -i" in refused.stderr

    flags = *HOLDERS, "-i", "0.3", "-o", lab.directory / "heap"
    profiler = lab.start(*flags, "--", SYSTEM_PYTHON, script, stdin=subprocess.PIPE)
    latest = lab.directory / "heap/latest.folded"
    wait_for(lambda: latest.exists() and ";kept;list;bytes" in latest.read_text(), "a scan")
    profiler.process.stdin.close()
    profiler.wait()
    found = Scan(lab.directory / "heap")
    assert found.holder("target.kept")["bytes"] > 8 * MIB and not found.info["is_partial"]
