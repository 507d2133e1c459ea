"""Memory that no allocator call accounts for. Sizes come from arithmetic, and totals from the kernel."""

import os
import signal
from pathlib import Path

import pytest
from harness import MIB, Profile
from page_workloads import ARENAS, FRAGMENT, PAGES, SIZE, about, assert_breakdown_adds_up, profile_of
from system_calls import SYS_MADVISE


def test_reserving_address_space_or_reading_it_uses_no_memory(lab):
    source = """
def work():
    kept.append(mmap.mmap(-1, 1 << 40, flags=mmap.MAP_PRIVATE, prot=0))
    kept.append(mmap.mmap(-1, 1 << 40, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ))
    kept.append(private()), read(kept[-1])
    kept.append(private()), kept[-1].madvise(mmap.MADV_HUGEPAGE), read(kept[-1])
"""
    profile = profile_of(lab, source)
    assert sum(stack.bytes for stack in profile.stacks) < 3 * MIB
    assert_breakdown_adds_up(profile, 0)


@pytest.mark.parametrize("advice", ["MADV_NOHUGEPAGE", "MADV_HUGEPAGE"])
def test_private_pages_go_to_the_line_that_first_wrote_them(lab, advice):
    source = f"""
def first(): write(kept[0], 0, SIZE // 3)
def second(): write(kept[0])
def work():
    kept.append(private()), kept[0].madvise(mmap.{advice}), first(), second()
"""
    profile = profile_of(lab, source)
    assert profile.under("first", "other pages") == about(SIZE / 3)
    assert profile.under("second", "other pages") == about(SIZE * 2 / 3)
    assert_breakdown_adds_up(profile, SIZE)


def test_pages_that_the_kernel_fills_go_to_the_line_that_reads(lab):
    source = """
def load(): open("/dev/urandom", "rb", buffering=0).readinto(kept[0])
def work(): kept.append(private()), load()
"""
    assert profile_of(lab, source).under("load", "other pages") == about(SIZE)


def test_a_block_from_before_the_attach_shows_as_it_fills(lab):
    source = """
old = (ctypes.c_ubyte * SIZE).from_address(libc.calloc(1, SIZE))
def work(): write(old)
"""
    profile = profile_of(lab, source)
    assert profile.under("write", "other pages") == about(SIZE)
    assert_breakdown_adds_up(profile, SIZE)


def test_a_new_block_is_counted_once_and_its_non_resident_part_is_reported(lab, mode):
    source = "def work(): write((ctypes.c_ubyte * SIZE).from_address(libc.malloc(SIZE)), 0, SIZE // 4)"
    profile = profile_of(lab, source)
    assert profile.under("work") == about(SIZE)
    assert profile.breakdown["not resident"] == about(-SIZE * 3 / 4)
    assert_breakdown_adds_up(profile, SIZE / 4)


@pytest.mark.parametrize(
    "release",
    ["kept[0].close()", "kept[0].madvise(mmap.MADV_DONTNEED)", f"libc.syscall({SYS_MADVISE}, *ADVICE)"],
)
def test_pages_that_are_given_back_leave_live_and_stay_in_peak(lab, release):
    source = f"""
def fill(): kept.append(private()), write(kept[0])
def release():
    ADVICE = c_size_t(ctypes.addressof(ctypes.c_char.from_buffer(kept[0]))), c_size_t(SIZE), 4
    {release}
    libc.malloc(MIB)
"""
    target = lab.target(PAGES + source)
    heaps = {view: lab.directory / view for view in ("live", "peak")}
    profilers = {view: lab.attach(target, "--view", view, "-i", "1h", "-o", heaps[view]) for view in heaps}
    target.call("fill")
    # A snapshot that is asked for reads the page tables first, so each profiler has seen every page.
    for view, profiler in profilers.items():
        filled = profiler.snapshot_now(heaps[view])
        assert filled.under("fill", "other pages") == about(SIZE)
        profiler.wait_for_snapshots(1)
        assert 90 * MIB <= Profile("", profiler.log).breakdown["total"] < 100 * MIB
    target.call("release")
    for profiler in profilers.values():
        profiler.stop()
    live, peak = (Profile((heap / "latest.folded").read_text()) for heap in heaps.values())
    assert live.under("fill") == 0
    assert peak.under("fill", "other pages") == about(SIZE)


def test_a_mapped_file_goes_to_its_readers_by_what_each_brought_in(lab):
    source = f"""
file = tempfile.TemporaryFile(dir="{lab.disk}")
file.write(bytes(SIZE)), file.flush()
def first(): read(memoryview(kept[0])[:SIZE // 3])
def second(): read(kept[0])
def work(): kept.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)), first(), second()
"""
    profile = profile_of(lab, source)
    assert profile.under("first", "mapped file") == about(SIZE / 3)
    assert profile.under("second", "mapped file") == about(SIZE * 2 / 3)
    assert_breakdown_adds_up(profile, SIZE)


def test_shared_memory_goes_to_the_first_process_to_touch_it_until_that_one_exits(lab, link_kind):
    source = """
def produce(): write(kept[0])
def consume(): read(kept[0])
def share():
    kept.append(mmap.mmap(-1, SIZE))
    kept.append(fork(produce))
    consume()
def end_producer(): os.kill(kept[1], 9), os.wait()
"""
    target = lab.target(PAGES + source)
    before, after = lab.attach(target), lab.attach(target)
    target.call("share")
    profile = before.stop()
    assert (profile.under("produce", "shared memory"), profile.under("consume")) == about((SIZE, 0))
    assert_breakdown_adds_up(profile, SIZE)
    target.call("end_producer")
    profile = after.stop()
    assert (profile.under("produce"), profile.under("consume", "shared memory")) == about((0, SIZE))


@pytest.mark.parametrize("age", ["older than the attach", "new"])
@pytest.mark.parametrize("advice", ["MADV_NOHUGEPAGE", "MADV_HUGEPAGE"])
def test_each_copy_goes_to_its_writer_and_the_last_writer_copies_nothing(lab, link_kind, age, advice):
    source = f"""
def fill(): kept.append(private()), kept[0].madvise(mmap.{advice}), write(kept[0])
def in_child(): write(kept[0])
def in_parent(): write(kept[0])
def work(): kept or fill(), fork(in_child), fork(in_child), in_parent()
{"fill()" if age != "new" else ""}
"""
    profile = profile_of(lab, source)
    assert list(profile.by_process("in_child", "copy-on-write").values()) == about([SIZE, SIZE])
    assert profile.under("in_parent") == about(0)
    assert profile.under("fill", "other pages") == about(SIZE * (age == "new"))
    assert_breakdown_adds_up(profile, SIZE * (2 + (age == "new")))


def test_a_parents_copies_last_only_while_its_child_keeps_the_originals(lab, link_kind):
    source = """
kept.append(private()), write(kept[0])
def overwrite(): write(kept[0])
def work(): kept.append(fork(int)), overwrite()
def end_child(): os.kill(kept[1], 9), os.wait()
"""
    target = lab.target(PAGES + source)
    before, after = lab.attach(target), lab.attach(target)
    target.call()
    assert before.stop().under("overwrite", "copy-on-write") == about(SIZE)
    target.call("end_child")
    profile = after.stop()
    assert profile.of_kind("copy-on-write") == 0
    assert_breakdown_adds_up(profile, 0)


def test_attaching_makes_no_copies_of_a_workers_pages(lab, link_kind):
    target = lab.target(PAGES + "kept.append([str(i) for i in range(1_000_000)]); fork(int)")
    profile = lab.attach(target, "-i", "0.1", "-d", "1").wait().latest()
    assert profile.of_kind("copy-on-write") < MIB
    assert_breakdown_adds_up(profile, 0)


@pytest.mark.parametrize("where", ARENAS)
def test_what_glibc_keeps_is_measured_in_every_arena(lab, where):
    profile = profile_of(lab, FRAGMENT + f"def work(): {where}")
    assert profile.of_kind("freed, kept by allocator") == about(SIZE)
    assert profile.breakdown["kept by allocator"] == about(SIZE)
    assert profile.of_kind("other pages") < 3 * MIB
    assert_breakdown_adds_up(profile, SIZE)


def test_part_empty_object_arenas_count_as_kept_by_the_allocator(lab, build, exact_mode):
    source = "def work(length=479): kept.extend([b'x' * length for _ in range(SIZE // 512)][::100])"
    profile = profile_of(lab, source, python=build.executable)
    if build.is_free_threaded:
        assert profile.breakdown["unexplained"] > 0.9 * SIZE
        return
    # A pool of 4 KiB has room for seven of them.
    size = SIZE * 8 / 7 if build.minor < 10 else SIZE
    assert profile.of_kind("freed, kept by allocator") == pytest.approx(size, rel=0.08)
    assert_breakdown_adds_up(profile, size)


def test_memory_from_before_the_attach_that_is_freed_or_replaced_is_reported(lab, mode):
    source = """
def fill(size=60_000): return [b"d" * size for _ in range(SIZE // size)]
mapped, replaced = b"x" * SIZE, fill()
def work(size=60_000):
    global mapped
    del mapped
    for i in range(len(replaced)):
        replaced[i] = b"e" * size
"""
    profile = profile_of(lab, source, "--sample", "16k")
    assert profile.breakdown["freed from before"] == pytest.approx(-2 * SIZE, rel=0.04)
    assert_breakdown_adds_up(profile, -SIZE)


def test_without_allocator_probes_a_heap_leak_is_unexplained(lab, monkeypatch):
    """This shows that every term of the breakdown is measured, and that none is just the remainder."""
    monkeypatch.setenv("PYHEAPBPF_NO_ALLOCATOR_PROBES", "1")
    profile = profile_of(lab, "def work(size=4000): kept.extend(b'x' * size for _ in range(SIZE // size))")
    assert profile.breakdown["unexplained"] == pytest.approx(SIZE, rel=0.05)
    assert profile.breakdown["held"] < 3 * MIB


def test_the_total_growth_agrees_with_smaps_rollup(lab):
    def resident_bytes():
        lines = Path(f"/proc/{target.pid}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(("Rss:", "Swap:")))

    target = lab.target(PAGES + "def work(): kept.append(private()), write(kept[0])")
    profiler = lab.attach(target)
    before = resident_bytes()
    target.call()
    os.kill(target.pid, signal.SIGSTOP)
    growth = resident_bytes() - before
    assert profiler.stop().breakdown["total"] == pytest.approx(growth, abs=MIB)
