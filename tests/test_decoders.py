"""The tables and decoders, against each interpreter's own headers, line tables and symbols."""

import json
import re
import subprocess

import pytest
from harness import INSPECT, ROOT, output_of

ALL_LINES = """
import base64, json, pathlib, types, os
def codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes(constant)
sources = [p.read_bytes() for p in sorted(pathlib.Path(os.__file__).parent.glob("[a-d]*.py"))]
sources.append("def f(x):\\n    while x:" + "\\n" * 70000 + "        x = g(" + "x, " * 400 + ")")
print(json.dumps([
    (f"{c.co_firstlineno} {len(c.co_code) // 2} {base64.b64encode(c.co_linetable).decode()}",
     [line or 0 for start, end, line in c.co_lines() for _ in range(start, end, 2)])
    for source in sources for c in codes(compile(source, "x", "exec"))]))
"""


def minor(facts):
    return facts["VERSION"].split(".")[1]


def test_the_layout_table_is_what_the_headers_say(executable):
    row = output_of(ROOT / "scripts/layouts.sh", executable).split("\n", 1)[1]
    assert ".minor" in row
    assert row in (ROOT / "user/python/layouts.inc").read_text()


def test_every_instruction_of_the_standard_library_has_cpythons_line(executable, facts):
    tables, expected = zip(*json.loads(output_of(executable, "-W", "ignore", "-c", ALL_LINES)), strict=True)
    found = output_of(INSPECT, "lines", minor(facts), input="\n".join(tables) + "\n").splitlines()
    assert len(expected) > 1000
    for line, lines in zip(found, expected, strict=True):
        assert list(map(int, line.split()))[: len(lines)] == lines


@pytest.mark.parametrize("form", ["program", "libpython"])
def test_the_pool_opener_is_found_without_symbols(executable, libpython, facts, form, tmp_path):
    original, stripped = executable if form == "program" else libpython, tmp_path / "stripped"
    subprocess.run(["strip", "-o", stripped, original], check=True)
    found = int(output_of(INSPECT, "pool-opener", minor(facts), stripped))
    symbols = output_of("nm", original, stderr=subprocess.DEVNULL)
    named = re.search(r"^(\w+) t allocate_from_new_pool(\.lto_priv\.\d+)?$", symbols, re.M)
    # Where the original has no symbols either, test_objects.py shows that the address is the right one.
    assert found == int(named[1], 16) if named else found
