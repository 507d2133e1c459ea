"""Without --sample, sampling starts densely, and is thinned in a busy job."""

import json
import re

import pytest
from harness import MIB, RELEASE

KIB = 1 << 10
POOLED = "objects, by pool"


def record(lab, source, *flags, **options):
    """Returns the JSON result of one call of work(), and the profiler's stderr."""
    target = lab.target(source)
    profiler = lab.attach(target, "-f", "json", "--no-scan", "-v", *flags, **options)
    target.call()
    profiler.process.terminate()
    assert profiler.process.wait() == 0, profiler.log
    return json.loads(profiler.stdout.read_text()), profiler.log


def bytes_of(result, function, kind="malloc", view="live"):
    return sum(
        line[f"{view}_bytes"]
        for line in result["lines"]
        if (line["function"], line["kind"]) == (function, kind)
    )


def test_a_leak_of_20_kib_a_second_gets_its_line_in_15_seconds(lab, mode):
    source = """
def leak(): libc.malloc(1024)
def work():
    for _ in range(300): leak(), time.sleep(0.05)
"""
    result, _ = record(lab, source)
    assert result["sample_bytes"] == 16 * KIB
    # About 18 samples are expected. Fewer than 4 or more than 45 come once in 50,000 runs.
    assert 60 * KIB < bytes_of(result, "leak") < 750 * KIB


def test_a_busy_job_is_thinned_to_512_kib_and_its_total_has_no_bias(lab, mode):
    source = """
def early(): libc.malloc(20 << 10)
def busy(): native.leak(2_000, 4_000)
def work():
    for _ in range(80): early()
    for _ in range(100): busy(), native.churn(200, 1 << 20)
"""
    result, log = record(lab, source)
    assert result["sample_bytes"] == 512 * KIB
    assert not re.search("^note: so many", log, re.M)
    # These were all sampled at 16 KiB, and have been neither dropped nor reweighted.
    assert bytes_of(result, "early") == pytest.approx(80 * 20 * KIB, abs=17 * KIB)
    # At least 1,500 samples: 13% is five standard errors.
    assert bytes_of(result, "busy") == pytest.approx(100 * 2_000 * 4_000, rel=0.13)


def test_thinning_reaches_the_sampler(lab, mode):
    source = """
def late(): native.leak(100, 256 << 10)
def work():
    for _ in range(10): native.churn(500, 1 << 20), time.sleep(0.1)
    late()
"""
    result, _ = record(lab, source)
    # At 512 KiB a sample stands for 666,237 bytes. At any smaller interval it stands for its own size.
    samples = bytes_of(result, "late") / 666_237
    assert samples == pytest.approx(round(samples), abs=0.01)
    assert 15 < samples < 65


def test_sample_fixes_the_interval(lab, mode):
    source = "def work(): native.churn(5_000, 1 << 20), time.sleep(0.3)"
    assert record(lab, source, "--sample", "16k")[0]["sample_bytes"] == 16 * KIB
    assert record(lab, "def work(): pass", "--sample", "512k")[0]["sample_bytes"] == 512 * KIB


def test_pools_keep_their_weights_and_a_reopened_pool_leaves_its_old_line(lab):
    source = """
def fill(slots, length=479):
    for index in range(len(slots)): slots[index] = b"x" * length
def first(slots=[None] * 2_000, length=479):
    for index in range(len(slots)): slots[index] = b"x" * length
def emptied(length=479):
    for index in range(len(scratch)): scratch[index] = b"x" * length
scratch, many, reused = [None] * 3_100, [None] * 400_000, [None] * 20_000
def work():
    first(), emptied(), fill(many), time.sleep(0.5)
    scratch.clear(), fill(reused)
"""
    result, log = record(lab, source, program=RELEASE)
    assert "one new pool in 4 is now sampled" in log
    # A pool holds 31 of these objects. Two lines may share the pool at each boundary.
    assert bytes_of(result, "first", POOLED) == pytest.approx(2_000 * 512, abs=48 * KIB)
    assert bytes_of(result, "emptied", POOLED) < MIB / 8
    assert bytes_of(result, "fill", POOLED) == pytest.approx(420_000 * 512, rel=0.08)
