"""The layout tables and decoders, compared with each interpreter's own headers, line tables and symbols."""

import json
import re
import subprocess

import pytest
from harness import INSPECT, ROOT, output_of
from timeouts import run_command

ALL_LINES = """
import base64, dis, json, pathlib, types, os
def codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes(constant)
sources = [p.read_bytes() for p in sorted(pathlib.Path(os.__file__).parent.glob("[a-d]*.py"))]
sources.append("def f(x):\\n    while x:" + "\\n" * 70000 + "        x = g(" + "x, " * 400 + ")")
def lines(code):
    if hasattr(code, "co_lines"):
        return [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    starts, found = dict(dis.findlinestarts(code)), [code.co_firstlineno]
    for offset in range(0, len(code.co_code), 2):
        found.append(starts.get(offset, found[-1]))
    return found[1:]
def table(code):
    return code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab
print(json.dumps([
    (f"{c.co_firstlineno} {len(c.co_code) // 2} {base64.b64encode(table(c)).decode()}", lines(c))
    for source in sources for c in codes(compile(source, "x", "exec"))]))
"""


@pytest.mark.every_build
@pytest.mark.parametrize("arch", ["x86", "arm64"])
def test_the_layout_table_is_what_the_headers_say(executable, arch):
    tools = ("CC=aarch64-linux-gnu-gcc", "EMULATOR=qemu-aarch64") if arch == "arm64" else ()
    row = output_of("env", *tools, ROOT / "scripts/layouts.sh", executable).split("\n", 1)[1]
    assert ".minor" in row
    assert row in (ROOT / "include/arch" / arch / "python_layouts.inc").read_text()


@pytest.mark.every_build
def test_every_instruction_of_the_standard_library_has_cpythons_line(executable, build):
    tables, expected = zip(*json.loads(output_of(executable, "-W", "ignore", "-c", ALL_LINES)), strict=True)
    found = output_of(INSPECT, "lines", str(build.minor), input="\n".join(tables) + "\n").splitlines()
    assert len(expected) > 1000
    for line, lines in zip(found, expected, strict=True):
        assert list(map(int, line.split()))[: len(lines)] == lines


@pytest.mark.every_build
def test_allocate_from_new_pool_is_found_without_symbols(build, form, tmp_path):
    original = build.executable if form == "program" and not build.links_libpython else build.libpython
    run_command(["strip", "-o", tmp_path / "stripped", original], check=True)
    found = int(output_of(INSPECT, "new-pool-symbol", build.name, tmp_path / "stripped"))
    assert bool(found) == build.shows_pools
    symbols = output_of("nm", original, stderr=subprocess.DEVNULL)
    named = re.search(r"^(\w+) t allocate_from_new_pool(\.lto_priv\.\d+)?$", symbols, re.M)
    # Where the original has no symbols either, test_objects.py shows that the address is the right one.
    assert not (named and found) or found == int(named[1], 16)
