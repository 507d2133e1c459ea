"""pprof files, directories of them, and `pyheapbpf report`."""

import collections
import gzip
import json
import os
import random
import re
import shutil

import pytest
from harness import MIB, RELEASE, ROOT, Profile, finding_of, go_pprof, output_of, report, report_json, run
from recorded import HOSTILE_SHOWN, LEAK_BYTES_PER_SECOND, as_another_run

OLD_RECORDINGS = ROOT / "tests/recordings"


@pytest.mark.parametrize(
    ("view", "index"), [("live", "inuse_space"), ("alloc", "alloc_space"), ("peak", "peak_space")]
)
def test_go_pprof_agrees_with_the_folded_stacks(trainer, view, index):
    top = go_pprof(
        "-top", "-lines", "-unit=B", "-nodefraction=0", f"-sample_index={index}", trainer.files[-1]
    )
    flat = {
        f"{name}:{line}": int(size)
        for size, name, line in re.findall(r"^ *(\d+)B .*%  (\S+) /\S+:(\d+)$", top, re.M)
    }
    profile, expected = Profile(report(trainer.directory, "--view", view)), collections.Counter()
    for stack in profile.stacks:
        if leaf := stack.frames and re.fullmatch(r"(\S+) \([^<].*:([1-9]\d*)\)", stack.frames[-1]):
            expected[f"{leaf[1]}:{leaf[2]}"] += stack.bytes
    assert len(expected) > 3 and flat == expected
    assert f" of {sum(stack.bytes for stack in profile.stacks)}B total" in top
    assert "pyheapbpf" not in top.split("flat%")[0]


def test_go_pprof_finds_the_standard_types_the_kinds_and_the_source(trainer):
    raw = go_pprof("-raw", trainer.files[-1])
    assert "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes[dflt]" in raw
    assert "kind:[mapped file]" in raw
    assert re.search(r"\dMB +\d+:def remember\(\)", go_pprof("-list", "remember", trainer.files[-1]))
    counts = go_pprof("-top", "-inuse_objects", "-nodefraction=0", trainer.files[-1])
    steps = finding_of(trainer.result, "checkpoint")["bytes"] // (12 * MIB)
    assert re.search(rf"^ +{steps} .* checkpoint$", counts, re.M)


def test_a_report_is_what_the_run_itself_wrote(trainer, hostile):
    assert report(trainer.directory, "-f", "json") == (trainer.directory / "latest.json").read_text()
    written = (hostile.directory / "latest.folded").read_text()
    assert sorted(report(hostile.directory).splitlines()) == sorted(written.splitlines())


def test_a_report_needs_no_root_and_only_the_newest_file(trainer, tmp_path):
    # A recording is written for its owner alone, so the other user gets a copy that anyone can read.
    copy = shutil.copy(trainer.files[-1], tmp_path)
    os.chmod(copy, 0o644)
    with open(copy, "rb") as file, RELEASE.open("rb") as program:
        fds = {"pass_fds": [program.fileno()], "user": 65534, "group": 65534}
        command = [f"/proc/self/fd/{program.fileno()}", "report", "/dev/stdin", "-f", "json"]
        assert json.loads(output_of(*command, stdin=file, **fds)) == trainer.result


def test_pprof_can_be_written_again_without_loss(trainer, tmp_path):
    report(trainer.directory, "-o", tmp_path / "copy.pb.gz")
    assert report_json(tmp_path / "copy.pb.gz") == trainer.result


def test_hostile_names_stay_text(hostile):
    finding = finding_of(report_json(hostile.directory), HOSTILE_SHOWN)
    assert finding["source"] == r"take() # </script>\x1b[2J\xff\xfe <b>"
    top = go_pprof("-top", hostile.files[-1])
    assert HOSTILE_SHOWN in top and r"[thread bad\xff</script>]" in top and "\x1b" not in top
    assert "<module>" in top


def test_snapshots_of_one_run_are_not_added_up(trainer):
    assert report_json(*trainer.files[::-1], trainer.directory) == trainer.result


@pytest.mark.parametrize("is_one_host", [True, False])
def test_ranks_are_merged(trainer, tmp_path, is_one_host):
    other = as_another_run(trainer.files[-1], tmp_path / "b.pb.gz", **({} if is_one_host else {"host": "z"}))
    one, both = trainer.result, report_json(trainer.directory, other)
    assert both["growth_bytes"] == 2 * one["growth_bytes"]
    assert both["job"]["recordings"] == 2
    assert both["seconds_to_limit"] == pytest.approx(
        one["seconds_to_limit"] / (2 if is_one_host else 1), abs=0.01
    )
    for key, factor in {"bytes": 2, "bytes_per_second": 2, "bytes_error": 2**0.5}.items():
        assert finding_of(both, "remember")[key] == pytest.approx(factor * finding_of(one, "remember")[key])
    assert finding_of(both, "evaluate")["bytes"] == finding_of(one, "evaluate")["bytes"]
    roots = Profile(report(trainer.directory, other)).by_process("remember")
    assert all(root.startswith(f"[process target.py, pid {trainer.pid}") for root in roots)
    assert len(roots) == (1 if is_one_host else 2)


def test_different_programs_keep_their_own_verdicts(trainer, hostile, tmp_path):
    (
        shutil.copy(trainer.files[-1], tmp_path / "rank0.pb.gz"),
        shutil.copy(hostile.files[-1], tmp_path / "rank1.pb.gz"),
    )
    both = report_json(tmp_path)
    assert finding_of(both, "remember") == finding_of(trainer.result, "remember")
    assert finding_of(both, HOSTILE_SHOWN)["bytes"] == 64 * MIB


def test_base_leaves_only_what_came_after_that_snapshot(trainer):
    base = trainer.files[2]
    before, after, gain = report_json(base), trainer.result, report_json(trainer.directory, "--base", base)
    for key in ("watched_seconds", "growth_bytes", "held_bytes"):
        assert gain[key] == pytest.approx(after[key] - before[key], abs=0.002)
    leak = finding_of(gain, "remember")
    assert leak["bytes"] == finding_of(after, "remember")["bytes"] - finding_of(before, "remember")["bytes"]
    assert (leak["verdict"], leak["bytes_per_second"]) == (
        "growing",
        pytest.approx(LEAK_BYTES_PER_SECOND, rel=0.25),
    )
    assert "lookup" not in [f["function"] for f in gain["findings"] if f["verdict"] == "growing"]
    for view in ("live", "alloc"):
        sizes = [
            Profile(report(*paths, "--view", view)).under("checkpoint", "malloc")
            for paths in ([base], [trainer.directory], [trainer.directory, "--base", base])
        ]
        assert sizes[2] == sizes[1] - sizes[0] > 0


def test_a_base_must_be_earlier_in_the_same_run(trainer, hostile):
    for base, message in [(hostile.files[0], "same run"), (trainer.files[-1], "give an earlier file")]:
        result = run("report", trainer.files[1], "--base", base)
        assert (result.returncode, result.stdout) == (1, "")
        assert message in result.stderr


def test_a_directory_is_read_past_its_bad_files(trainer, tmp_path):
    directory = shutil.copytree(trainer.directory, tmp_path / "heap")
    oldest, *_, second_newest, newest = (directory / file.name for file in trainer.files)
    for path in (oldest, newest):
        path.write_bytes(path.read_bytes()[:-9])
    (directory / "notes.pb.gz").write_text("not a profile")
    result = run("report", directory, "-f", "json")
    assert json.loads(result.stdout) == report_json(second_newest)
    assert sorted(re.findall(r"^warning: (\S+) is skipped: it is (\w+)", result.stderr, re.M)) == [
        (str(oldest), "truncated"),
        (str(newest), "truncated"),
        (str(directory / "notes.pb.gz"), "not"),
    ]


def edited(old, new):
    return lambda data: gzip.compress(gzip.decompress(data).replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-8] + bytes(8), "damaged"),
        (lambda data: b"a;b 1\n", "not a recording"),
        (lambda data: gzip.compress(b"a;b 1\n"), "not a recording"),
        (edited(b'#{"pyheapbpf"', b'#{"some-tool"'), "not a recording"),
        (edited(b'#{"pyheapbpf":1', b'#{"pyheapbpf":9'), "format version 9, .* up to 5; use a newer"),
        (edited(b'"timelines"', b'"timelinez"'), "damaged"),
        (lambda data: gzip.compress(bytes(MIB)) * 4096, "more than the limit of 256 MiB"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, spoil, message):
    path = tmp_path / "bad.pb.gz"
    path.write_bytes(spoil((OLD_RECORDINGS / "v1.pb.gz").read_bytes()))
    result = run("report", path)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"pyheapbpf: cannot read {path}: .*{message}.*\n", result.stderr)


def test_a_missing_number_reads_as_zero_and_an_unknown_key_is_ignored(tmp_path):
    """This is what lets a release add a field without a new format version."""
    original, path = OLD_RECORDINGS / "v1.pb.gz", tmp_path / "edited.pb.gz"
    path.write_bytes(edited(b'"growth_bytes"', b'"growth_bites"')(original.read_bytes()))
    assert report_json(original)["growth_bytes"] > 0 == report_json(path)["growth_bytes"]
    assert report(path) == report(original)


def test_paths_without_a_recording(tmp_path):
    assert "holds no recording" in run("report", tmp_path).stderr
    assert "No such file" in run("report", tmp_path / "absent").stderr


@pytest.mark.parametrize(
    ("version", "view"),
    [("v1", "live"), ("v3", "holders"), ("v4", "gpu"), ("v5", "live"), ("v5-leaks", "live")],
)
def test_random_damage_is_refused_or_survived(tmp_path, version, view):
    whole, generator = gzip.decompress((OLD_RECORDINGS / f"{version}.pb.gz").read_bytes()), random.Random(0)
    numbers = [match.span() for match in re.finditer(rb"(?<=[:,])[\d.]{4,}", whole)]
    outcomes = collections.Counter()
    for turn in range(120):
        data = bytearray(whole)
        start, end = generator.choice(numbers)
        data[start:end] = generator.choice([b"0", b"-9", b"1e30", b"NaN", b"null", b"9" * 30])[
            : end - start
        ].ljust(end - start)
        if turn % 2:
            data[generator.randrange(whole.index(b'#{"pyheapbpf"'))] = generator.randrange(256)
        (tmp_path / "a.pb.gz").write_bytes(gzip.compress(data, 1))
        format = ("summary", "json", "html", "folded", "pprof")[turn % 5]
        result = run("report", tmp_path / "a.pb.gz", "-f", format, "--view", view, "-o", tmp_path / "out")
        assert result.returncode == 0 or re.fullmatch("pyheapbpf: cannot read .*\n", result.stderr), (
            result.stderr
        )
        outcomes[result.returncode] += 1
    assert min(outcomes[0], outcomes[1]) > 20


# The keys whose values are sentences for people. Any release may reword them, or withdraw advice.
PROSE_KEYS = {"headline", "coverage", "silence", "outlook", "detail", "remedy", "caveats", "kept_at_detail"}


def assert_same_data(old, new, where="the result"):
    """Asserts that `new` has each key of `old` with the same value unless it is prose. Keys may be added."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), where
        for key in old:
            if key in PROSE_KEYS:
                assert new[key] or not old[key] or key == "remedy", f"{where}.{key} has become empty"
            else:
                assert_same_data(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), where
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_same_data(*pair, f"{where}[{index}]")
    else:
        assert old == new, where


@pytest.mark.parametrize(
    ("version", "view"),
    [("v1", "live"), ("v2", "live"), ("v3", "holders"), ("v4", "gpu"), ("v5", "live"), ("v5-leaks", "live")],
)
def test_a_recording_of_each_format_version_gives_the_same_stacks_and_json(version, view):
    arguments = OLD_RECORDINGS / f"{version}.pb.gz", "--view", view
    assert_same_data(json.loads((OLD_RECORDINGS / f"{version}.json").read_text()), report_json(*arguments))
    folded = (OLD_RECORDINGS / f"{version}.folded").read_text()
    assert sorted(report(*arguments).splitlines()) == sorted(folded.splitlines())


def test_an_oom_kill_is_reported_in_each_format_and_survives_merging(tmp_path):
    killed = OLD_RECORDINGS / "v5.pb.gz"
    assert report(killed, "-f", "summary").startswith(
        "The OOM killer ended train.py worker (pid 151, rank 3,"
    )
    assert "in remember (train.py:13)" in run("report", killed).stderr
    assert "The OOM killer ended" in report(killed, "-f", "html")
    report(killed, OLD_RECORDINGS / "v2.pb.gz", "-o", tmp_path / "both.pb.gz")
    merged, alone = (report_json(path)["oom_kill"] for path in (tmp_path / "both.pb.gz", killed))
    assert (merged["count"], merged["lines"]) == (1, alone["lines"]) and "on node" in merged["detail"]


def test_an_oom_kill_in_an_earlier_run_is_pointed_to(tmp_path):
    killed = shutil.copy(OLD_RECORDINGS / "v5.pb.gz", tmp_path / "20260101T000000.000Z.pb.gz")
    shutil.copy(OLD_RECORDINGS / "v2.pb.gz", tmp_path / "20260102T000000.000Z.pb.gz")
    assert f"an earlier run saw an OOM kill; `pyheapbpf report {killed}`" in run("report", tmp_path).stderr


@pytest.mark.parametrize("way", ["the same name", "a link", "its directory", "the base"])
def test_a_report_does_not_replace_a_recording_that_it_reads(trainer, tmp_path, way):
    directory = shutil.copytree(trainer.directory, tmp_path / "heap")
    first, last = (directory / trainer.files[index].name for index in (0, -1))
    (tmp_path / "link.pb.gz").symlink_to(last)
    arguments = {
        "the same name": [last, "-o", last],
        "a link": [last, "-o", tmp_path / "link.pb.gz"],
        "its directory": [directory, "-o", last],
        "the base": [last, "--base", first, "-o", first],
    }
    before = first.read_bytes(), last.read_bytes()
    result = run("report", *arguments[way])
    assert result.returncode == 1 and "is a recording that this report reads" in result.stderr
    assert (first.read_bytes(), last.read_bytes()) == before


def test_each_location_has_an_address_of_its_own_that_it_keeps(trainer):
    """Grafana Alloy and Pyroscope identify a location by its address, also from one profile to the next."""
    names_at = collections.defaultdict(set)
    for path in trainer.files[1], trainer.files[-1]:
        for address, name in re.findall(r"^ *\d+: (0x\w+) M=\d+ (.*?) s=", go_pprof("-raw", path), re.M):
            names_at[address].add(name)
    assert len(names_at) > 5 and {len(named) for named in names_at.values()} == {1}
    assert len(set().union(*names_at.values())) == len(names_at)
