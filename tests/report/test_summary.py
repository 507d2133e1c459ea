"""The summary, as text and on real terminals."""

import re
import subprocess
import unicodedata

import pytest
from harness import SANITIZED, line_number, on_terminal, output_of, report
from leaking import Watch, running
from recorded import HOSTILE_NAME, HOSTILE_SHOWN
from timeouts import run_command, wait_for

STYLE = re.compile(r"\x1b\[[\d;]*m")


def columns(line):
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)


def assert_fits(text, rows=23):
    assert len(text.splitlines()) <= rows
    assert max(map(columns, text.splitlines())) <= 80
    assert all(line.isprintable() for line in text.split("\n"))


def test_one_screen_has_the_leaks_and_then_a_row_for_each_cache_and_spike(trainer):
    text = report(trainer.directory, "-f", "summary")
    assert_fits(text)
    line = line_number(trainer.script, "def remember")
    patterns = [
        r"\Atarget.py \(CPython 3.\d+\) grew \d+ MiB in 1\d s.\n"
        r"At [\d.]+ MiB/s, it will reach the .* limit of .* in .*\.\n",
        r"^GROWING  1\d.\d MiB/s   kept   a list of [\d,]+ bytearrays, \d+ more each second\n"
        rf"  kept at       target.py:{line} in remember\n +def remember\(\): kept.append",
        r"^LEVELLED +[\d.]+ MiB  target.py:\d+ lookup",
        r"^SPIKE +96.0 MiB  target.py:\d+ evaluate   \d times",
        r"^Held before attach: \d+ MiB. Lost events: 0.",
    ]
    assert [pattern for pattern in patterns if not re.search(pattern, text, re.M)] == [], text
    assert "Breakdown" not in text


def test_v_adds_the_busiest_lines_and_the_breakdown_of_growth(trainer):
    text = on_terminal("report", "-v", trainer.directory, rows=60, NO_COLOR="1")
    assert re.search(r"^ALLOCATES MOST, FREED OR NOT\n +\d+ MiB/s .* hidden_copy$", text, re.M)
    assert re.search(
        r"^Breakdown of \+\d+ MiB: \+\d+ new and still held(,\s+[+-]\d+ [a-z ]+)+\.$", text, re.M
    )


def test_a_small_terminal_has_every_leak_and_counts_the_rows_that_it_leaves_out(trainer):
    counts = set()
    for rows in 60, 24, 14:
        text = on_terminal("report", trainer.directory, rows=rows, NO_COLOR="1")
        assert_fits(text, rows - 1)
        assert text.count("GROWING") == text.count("  kept at ") == len(trainer.result["leaks"])
        left_out = sum(map(int, re.findall(r"(\d+) more in", text)))
        counts.add(left_out + len(re.findall("^(UNSURE|LEVELLED|SPIKE|FILE|HOLDS) ", text, re.M)))
        assert rows < 60 or (not left_out and "(copy.py:" in text)
    assert len(counts) == 1 and left_out


def test_colour_is_only_for_terminals_that_want_it(trainer):
    coloured = on_terminal("report", trainer.directory)
    assert "\x1b[1;31mGROWING" in coloured
    plain = STYLE.sub("", coloured)
    assert on_terminal("report", trainer.directory, NO_COLOR="1") == plain
    assert on_terminal("report", trainer.directory, TERM="dumb") == plain
    assert report(trainer.directory, "-f", "summary") == plain


def test_pprof_is_kept_off_a_terminal(trainer):
    assert "pprof is not text" in on_terminal("report", trainer.directory, "-f", "pprof")


def test_other_views_are_ranked(trainer):
    text = report(trainer.directory, "-f", "summary", "--view", "alloc")
    assert re.search(
        r"allocated, freed or not, in .*\n +[\d.]+ GiB +\d+%  hidden_copy \(target.py:\d+\)", text
    )


@pytest.mark.parametrize("view", ["live", "peak"])
def test_hostile_names_stay_text(hostile, view):
    text = report(hostile.directory, "-f", "summary", "--view", view)
    assert_fits(text)
    assert view == "peak" or HOSTILE_SHOWN[-12:] in text


def test_a_leaks_holder_and_source_stay_text(lab):
    source = f"""
odd = type({HOSTILE_NAME!r}, (list,), {{}})()
def step(number): odd.append(make(50_000))  # \x1b[2J\u202e
"""
    watch = Watch(lab, running(lab, source))
    watch.leak("odd"), watch.stop()
    text = report(watch.heap, "-f", "summary")
    assert_fits(text)
    assert "a </script>" in text and r"# \x1b[2J\xe2" in text


def test_wide_characters_fit_too(lab):
    name = "模型" * 30
    lab.profile(f"def {name}(): libc.malloc(64 * MIB)\nwork = {name}", "-o", lab.directory / "heap.summary")
    text = (lab.directory / "heap.summary").read_text()
    assert_fits(text)
    assert re.search(r"target.py:\d+ 模.*….*型$", text, re.M)


def test_with_an_interval_it_redraws_in_place(lab):
    target = lab.target("def leak(): libc.malloc(64 * MIB)")
    tmux = ["tmux", "-u", "-f", "/dev/null", "-S", lab.directory / "tmux"]
    lab.spawn([*tmux, "-D"], stdin=subprocess.DEVNULL)
    wait_for((lab.directory / "tmux").exists, "tmux")
    command = f"exec {SANITIZED} -p {target.pid} -i 0.2"
    run_command([*tmux, "new-session", "-d", "-x", "80", "-y", "24", command], check=True)
    moments = set()

    def has_redrawn(pattern, times):
        screen = output_of(*tmux, "capture-pane", "-p")
        assert screen.count("target.py (CPython") <= 1
        if re.search(pattern, screen, re.S):
            moments.add(re.match(r"\S+Z\n", screen)[0])
        return len(moments) >= times

    wait_for(lambda: has_redrawn("Held before", 1), "the first summary")
    target.call("leak")
    wait_for(lambda: has_redrawn(r"64.0 MiB .* leak.*Held before", 8), "more summaries")
