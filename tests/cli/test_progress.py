"""The progress that long work shows on a terminal."""

import re

from harness import on_terminal, run


def test_a_report_shows_its_progress_only_on_a_terminal(lab, hostile, trainer):
    shown = on_terminal("report", trainer.directory, hostile.directory, "-o", lab.directory / "merged.json")
    assert re.search(r"reading recording 1 of 2.*reading recording 2 of 2.*merging 2 recordings", shown, re.S)
    arguments = "report", trainer.directory, "-o", lab.directory / "heap.html"
    shown = on_terminal(*arguments)
    assert re.search(r"preparing time range 1 of \d+", shown) and shown.endswith("\x1b[K")
    assert run(*arguments).stderr == ""


def test_a_run_shows_its_scans_and_the_symbols_that_it_loads(lab):
    source = """
rows = [[i] for i in range(2_000_000)]
def loop():
    while True: kept.append(libc.malloc(MIB)), time.sleep(0.05)
def start(): threading.Thread(target=loop, daemon=True).start()
"""
    target = lab.target(source)
    target.call("start")
    shown = on_terminal("-p", str(target.pid), "-d", "4", "--native")
    assert re.search(r"live .*  scanning: [\d,]+ objects in ", shown) and "loading the symbols of " in shown
