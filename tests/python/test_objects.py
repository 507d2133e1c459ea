"""Small Python objects in the read-only mode. Optimised interpreters allocate them without a call."""

import os
import re

import pytest
from harness import MIB, RELEASE

POOLED = "objects, by pool"

# Each of these bytes objects takes 144 bytes.
OBJECTS = """
def make(count, length=111): return [b"x" * length for _ in range(count)]
def leak(): kept.append(make(200_000))
def churn(): make(400_000)
def work(): churn(), leak(), churn()
"""
LEAKED = 200_000 * 144


@pytest.mark.every_build
def test_kept_objects_are_found_and_freed_ones_are_not(lab, build, python):
    if not build.shows_pools:
        profile, _ = lab.profile(OBJECTS + "def work(): [leak() for _ in range(3)]", python=python)
        assert profile.under("leak", "other pages") == pytest.approx(3 * LEAKED, rel=0.25)
        assert re.search(r"^warning: .* shown as \[other pages\].*; use --inject", profile.log, re.M)
        return
    profile, _ = lab.profile(OBJECTS, "--sample", "64k", python=python)
    assert profile.under("leak", POOLED) == pytest.approx(LEAKED, rel=0.02)
    assert profile.under("churn", POOLED) < LEAKED / 100
    assert "is approximate" in profile.log


def test_the_default_sample_of_pools_adds_up(lab):
    profile, _ = lab.profile(OBJECTS + "def work(): [leak() for _ in range(4)]")
    # 1,800 pools in the sample: 12% is six standard errors.
    assert profile.under("leak", POOLED) == pytest.approx(4 * LEAKED, rel=0.12)


def test_part_empty_pools_count_only_their_live_blocks(lab):
    source = OBJECTS + "def work(): leak(); kept[0] = kept[0][::4]"
    profile, _ = lab.profile(source, "--sample", "64k")
    assert profile.under("leak", POOLED) == pytest.approx(LEAKED / 4, rel=0.02)


@pytest.mark.parametrize(("view", "expected"), [("peak", 2 * LEAKED), ("alloc", 4 * LEAKED)])
def test_objects_that_come_and_go_between_polls_are_seen(lab, view, expected):
    profile, _ = lab.profile(OBJECTS + "def work(): churn(), churn()", "--sample", "64k", "--view", view)
    assert profile.under("churn", POOLED) == pytest.approx(expected, rel=0.03)


def test_more_pools_than_are_followed_are_sampled(lab):
    target = lab.target(OBJECTS + "def work(): kept.append(make(2_200_000, 479))")
    profiler = lab.attach(target, "--sample", "64k", program=RELEASE)
    target.call()
    profile = profiler.stop()
    assert profile.under("work", POOLED) == pytest.approx(2_200_000 * 512, rel=0.05)
    assert profile.lost == 0


def test_tracemalloc_does_not_hide_the_allocator(lab):
    profile, _ = lab.profile(
        OBJECTS + "import tracemalloc; tracemalloc.start(); work = leak", "--sample", "64k"
    )
    assert profile.under("leak", POOLED) == pytest.approx(LEAKED, rel=0.02)


def test_with_pythonmalloc_objects_are_ordinary_blocks(lab):
    env = {**os.environ, "PYTHONMALLOC": "malloc"}
    profile, _ = lab.profile(OBJECTS + "work = leak", "--sample", "4k", env=env)
    assert profile.under("leak", POOLED) == 0
    assert profile.under("leak", "malloc") == pytest.approx(LEAKED + 1.6 * MIB, rel=0.08)
