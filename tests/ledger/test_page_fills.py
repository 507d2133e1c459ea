"""Pages that become resident, or move, without a page fault."""

import pytest
from harness import MIB
from page_workloads import PAGES, SIZE, about, assert_breakdown_adds_up, profile_of

FILLS = """
MADV_POPULATE_WRITE, SYS_IO_URING_SETUP, SYS_IO_URING_REGISTER = 23, 425, 427
def address_of(memory): return ctypes.addressof(ctypes.c_char.from_buffer(memory))
def populate(): kept.append(mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
def populate_shared(): kept.append(mmap.mmap(-1, SIZE, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE))
def populate_in_pieces():
    for _ in range(SIZE // (512 << 10)):
        kept.append(mmap.mmap(-1, 512 << 10, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
def lock(): assert libc.mlock(c_size_t(address_of(fresh)), c_size_t(SIZE)) == 0
def advise(): fresh.madvise(MADV_POPULATE_WRITE)
def pin():
    "io_uring pins its buffers in the way that a GPU's driver does."
    ring = libc.syscall(SYS_IO_URING_SETUP, 1, (ctypes.c_char * 120)())
    assert libc.syscall(SYS_IO_URING_REGISTER, ring, 0, (c_size_t * 2)(address_of(fresh), SIZE), 1) == 0
def read_direct(): assert os.readv(os.open(f"/proc/self/fd/{file.fileno()}", os.O_DIRECT), [fresh]) == SIZE
# khugepaged can fill the gaps in the interpreter's arenas at any time, and those pages rightly have no line.
for mapping in open("/proc/self/maps").readlines():
    start, end = (int(address, 16) for address in mapping.split()[0].split("-"))
    libc.madvise(c_size_t(start), c_size_t(end - start), mmap.MADV_NOHUGEPAGE)
fresh = private()
"""


@pytest.mark.parametrize(
    "call", ["populate", "populate_shared", "populate_in_pieces", "lock", "advise", "pin", "read_direct"]
)
def test_pages_that_a_call_fills_go_to_its_line(lab, call):
    source = FILLS + f"work = {call}\n"
    if call == "read_direct":
        source += f"file = tempfile.TemporaryFile(dir='{lab.disk}')\nfile.write(bytes(SIZE)), file.flush()"
    profile = profile_of(lab, source)
    assert profile.under(call) == about(SIZE)
    assert "[no fault seen]" not in profile.folded
    assert_breakdown_adds_up(profile, SIZE)


def test_two_calls_that_fill_pages_between_two_page_polls_each_get_their_own(lab):
    source = """
def first(): populate()
def second(): fresh.madvise(MADV_POPULATE_WRITE, 0, SIZE // 2)
def work(): first(), second()
"""
    profile = profile_of(lab, FILLS + source)
    assert (profile.under("first"), profile.under("second")) == about((SIZE, SIZE / 2))


def test_a_mapping_that_grows_and_moves_keeps_its_pages_lines(lab, hook_kind):
    source = """
def first(): kept.append(private(SIZE // 3)), write(kept[0])
def grow():
    while (size := len(kept[0])) < SIZE:
        kept[0].resize(size + 2 * MIB), write(kept[0], size), kept.append(private(PAGE))
def work(): first(), time.sleep(1), grow()
"""
    profile = profile_of(lab, source)
    assert profile.under("first", "other pages") == about(SIZE / 3)
    assert profile.under("grow", "other pages") == about(SIZE * 2 / 3)
    assert_breakdown_adds_up(profile, SIZE)


def test_older_pages_that_move_are_not_new_and_a_shrunk_mapping_loses_its_tail(lab):
    source = """
old, neighbour = private(), private(PAGE)
write(old)
def fill(): kept.append(private()), write(kept[0])
def work(): old.resize(8 * SIZE), fill(), kept[0].resize(SIZE // 4)
"""
    profile = lab.profile(PAGES + source, "--sample", "128k")[0]
    assert profile.under("fill") == about(SIZE / 4)
    assert sum(stack.bytes for stack in profile.stacks) < SIZE / 4 + 4 * MIB
    assert_breakdown_adds_up(profile, SIZE / 4)
