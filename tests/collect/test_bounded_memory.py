"""The tables stay bounded under endless new stacks, and more live blocks than the BPF map holds."""

import signal

import pytest
from harness import MIB, RELEASE, Profile, report
from ring_buffer import call_in_batches
from timeouts import wait_for

# Each turn makes 300 new frames beneath new code. That is 900,000 in all, and the table holds 500,000.
ENDLESS = """
def descend(depth):
    return descend(depth - 1) if depth else libc.free(libc.malloc(MIB))
def old_leak(): kept.append(libc.malloc(16 * MIB))
def new_leak(): kept.append(libc.malloc(32 * MIB))
def work():
    old_leak()
    for turn in range(3000):
        exec(compile("descend(300)", f"made_up_{turn}.py", "exec"))
        time.sleep(0.004)
    old_leak(), new_leak()
"""


def test_stacks_are_recycled_and_each_byte_keeps_its_line(lab):
    heap = lab.directory / "heap.pb.gz"
    profile, _ = lab.profile(ENDLESS, "--inject", "--native", "-o", heap)
    assert profile.lost == 0
    live, allocated = (Profile(report(heap, "--view", view, program=RELEASE)) for view in ("live", "alloc"))
    assert [live.under(name, "malloc") for name in ("old_leak", "new_leak")] == pytest.approx(
        [32 * MIB] * 2, rel=0.05
    )
    assert allocated.under("descend", "malloc") == pytest.approx(3000 * MIB, rel=0.02)
    assert allocated.under_root("[rare stacks]") > 1000 * MIB


def test_a_base_leaves_out_allocations_whose_stacks_were_shortened_since(lab):
    source = (
        ENDLESS.replace("range(3000)", "TURNS")
        + """
def early(): globals().update(TURNS=range(300)), work()
def late(): globals().update(TURNS=range(300, 3000)), work()
"""
    )
    target, heap = lab.target(source), lab.directory / "heap"
    profiler = lab.attach(target, "--inject", "--native", "-i", "1h", "-o", heap, program=RELEASE)
    target.call("early")
    profiler.process.send_signal(signal.SIGUSR1)
    [base] = wait_for(lambda: list(heap.glob("2*.pb.gz")), "the snapshot for --base")
    target.call("late")
    profiler.stop()
    gain = Profile(report(heap, "--base", base, "--view", "alloc", program=RELEASE))
    assert gain.under_root("[rare stacks]") > 500 * MIB
    assert gain.under("descend", "malloc") == pytest.approx(2700 * MIB, rel=0.01)


def test_the_shims_live_set_is_downsampled_without_bias(lab, inject):
    """A block that downsampling drops from the BPF map stays in the shim's live set, which could fill."""
    target = lab.target("def work(): native.leak(20_000, 16)")
    profiler = lab.attach(target, "--sample", "1", program=RELEASE)
    call_in_batches(profiler, target, "work", times=200)
    profile = profiler.stop()
    assert target.finish() == 0
    assert profile.lost == 0
    assert profile.under("work", "malloc") == pytest.approx(4_000_000 * 16, rel=0.015)


def test_sampling_is_dense_again_once_most_blocks_are_freed(lab, mode):
    source = """
def allocate(): kept.extend(libc.malloc(70_000) for _ in range(10_000))
def release():
    for _ in range(min(len(kept), 10_000)): libc.free(kept.pop())
def canary(): release(), kept.extend(map(libc.malloc, [70_000] * 201))
def later(): [libc.malloc(70_000) for _ in range(200)]
"""
    target, heap = lab.target(source), lab.directory / "heap"
    profiler = lab.attach(target, "--sample", "64k", "-i", "1h", "-o", heap, program=RELEASE)
    call_in_batches(profiler, target, "allocate", times=28)
    call_in_batches(profiler, target, "release", times=28)

    def is_dense():
        # Downsampling at least doubles the weight of each block it keeps, so it never gives an odd count.
        target.call("canary")
        return profiler.snapshot_now(heap).under("canary", "malloc") == 201 * 70_000

    wait_for(is_dense, "the downsampling to end")
    target.call("later")
    assert "only some are kept now" in profiler.stop().log
    assert Profile((heap / "latest.folded").read_text()).under("later", "malloc") // 70_000 in (200, 201)


@pytest.mark.parametrize(
    ("flags", "size", "count", "raised"),
    [
        (["--sample", "1"], 16, 1_100_000, "32 B"),
        (["--sample", "64k", "--inject"], 1 << 16, 280_000, "128 KiB"),
    ],
    ids=["read", "inject"],
)
def test_a_map_that_fills_is_downsampled_without_bias(lab, flags, size, count, raised):
    source = f"""
def small(): native.leak(10_000, {size})
def large(): native.leak(5, 8 * MIB)
"""
    target = lab.target(source)
    profiler = lab.attach(target, *flags, program=RELEASE)
    target.call("large")
    call_in_batches(profiler, target, "small", times=count // 10_000)
    target.call("large")
    profile = profiler.stop()
    assert target.finish() == 0
    assert profile.lost == 0 and f"as with --sample {raised}" in profile.log
    assert profile.under("small", "malloc") == pytest.approx(count * size, rel=0.015)
    assert profile.under("large", "malloc") == pytest.approx(80 * MIB, abs=MIB)
