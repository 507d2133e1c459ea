"""Blocks from malloc and related functions. The expected sizes come from arithmetic."""

import re
import signal

import pytest
from allocator_calls import CALLS
from harness import MIB, RELEASE


@pytest.mark.parametrize(("view", "column"), [("live", -2), ("alloc", -1)])
def test_each_call_counts_once_at_its_size(lab, hook_kind, view, column):
    profile, names = lab.profile(CALLS, "--sample", "1", "--view", view)
    assert len(names) == 22
    # The interpreter's own bookkeeping for a call is far below 64 KiB.
    found = {name: profile.under(name, "malloc") // (64 << 10) / 16 for name in names}
    assert found == {name: int(name.split("_")[column]) for name in names}
    assert profile.lost == 0


@pytest.mark.parametrize(("view", "units"), [("live", 3), ("alloc", 10)])
def test_32_threads_give_the_exact_total(lab, hook_kind, view, units):
    profile, _ = lab.profile("def work(): native.run_threads(32, 500, 112)", "--sample", "1", "--view", view)
    error = profile.under_root("[thread native-worker]") - 32 * 500 * units * 112
    # A fully preemptive kernel can refuse a new thread its storage for a moment. Each such call is counted.
    assert abs(error) <= profile.lost * 4 * 112
    assert profile.lost < 32 * 500


def test_sampled_small_blocks_add_up_and_nested_calls_are_not_sampled_twice(lab, hook_kind):
    source = "def work(): native.run_threads(4, 25_000, 100)"
    profile, _ = lab.profile(source, "--sample", "8k", "--view", "alloc")
    # About 12,000 samples: 5% is more than five standard errors.
    assert profile.under_root("[thread native-worker]") == pytest.approx(4 * 25_000 * 1000, rel=0.05)


def test_peak_holds_a_spike_however_brief(lab, mode):
    source = """
def before(): libc.malloc(40 * MIB)
def spike(): native.churn(1, 300 * MIB)
def after(): libc.malloc(100 * MIB)
def work(): before(), spike(), after()
"""
    profile, _ = lab.profile(source, "--view", "peak")
    assert [profile.under(name) // (10 * MIB) for name in ("before", "spike", "after")] == [4, 30, 0]


def test_after_lost_events_live_bytes_are_rebuilt_and_the_loss_is_shown(lab, mode):
    source = """
def unseen_free(): kept.append(libc.malloc(64 * MIB))
def flood(): native.churn(300_000, 100)
def work(): flood(), libc.free(kept[0]), native.run_threads(1, 1000, 112)
def define_stack(): native.run_threads(1, 1, 112)
"""
    target = lab.target(source)
    profiler = lab.attach(target, "--sample", "1")
    target.call("unseen_free"), target.call("define_stack")
    profiler.process.send_signal(signal.SIGSTOP)
    target.call()
    profiler.process.send_signal(signal.SIGCONT)
    profile = profiler.stop()
    assert re.search(r"^warning: lost \d+ events", profile.log, re.M)
    assert profile.under("unseen_free") < MIB
    assert profile.under("flood") < 10_000
    assert profile.under_root("[thread native-worker]") == 1001 * 3 * 112


def test_blocks_that_overflow_the_bpf_map_are_counted_as_lost(lab):
    count = (1 << 20) + 5000
    target = lab.target(f"def work(): native.leak({count}, 16)")
    profiler = lab.attach(target, "--sample", "1", program=RELEASE)
    profiler.process.send_signal(signal.SIGSTOP)
    target.call()
    profiler.process.send_signal(signal.SIGCONT)
    profile = profiler.stop()
    lost = int(re.search(r"^warning: lost (\d+) blocks", profile.log, re.M)[1])
    assert lost >= 5000
    assert profile.under("work", "malloc") + 16 * lost == pytest.approx(16 * count, rel=0.01)
