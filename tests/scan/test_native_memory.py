"""The memory of C, C++ and Rust code: which holder it is charged to, and the account of the whole process."""

import re

import pytest
from cgroups import inside
from harness import MIB, RELEASE, report
from scans import PRELOADS, STRUCTURES, preloading, scan

pytestmark = pytest.mark.parallel

OWNERS = (
    STRUCTURES
    + """
sizes = {}
def note(name): sizes[name] = structures.take_allocated_bytes()
for seed in range(4):
    globals()[f"tree{seed}"] = tree(seed + int(sys.argv[1]), 3000 << seed)
    note(f"target.tree{seed}")
for _ in range(500): structures.add_to_registry(20_000)
note("[library structures.so]")
# jemalloc's thread cache still points to the last hundred or so blocks of each size, which are then not lost.
for _ in range(4000): structures.lose_receipt(1700)
note("[lost] shop::Receipt")
for _ in range(200): structures.lose_block(50_000)
note("[lost] blocks of up to 64.0 KiB")
def work(): return sizes
"""
)


@pytest.mark.parametrize("allocator", PRELOADS)
def test_each_block_goes_to_its_holder_or_its_library_or_is_lost(lab, allocator):
    target = lab.target(OWNERS, prefix=preloading(allocator), arguments=[len(allocator)])
    found, sizes = scan(lab, target), target.call()
    assert {name: found.holder(name)["bytes"] for name in sizes} == pytest.approx(sizes, rel=0.05)
    tree = found.holder("target.tree3")
    assert tree["estimated_bytes"] > 0.99 * tree["bytes"] and tree["detail"].endswith("(estimated)")
    assert found.sizes["[module target];tree3;PyCapsule;[native];shop::Shelf"] > tree["bytes"] / 3
    lost = found.holder("[lost] shop::Receipt")
    assert lost["held_through"] == "lost" and "Native code has leaked these" in lost["remedy"]
    assert found.assert_explained(target)["lost_bytes"] == pytest.approx(17_000_000, rel=0.15)
    assert sum(found.sizes.values()) == found.info["bytes"] and found.gaps == {}


def test_real_extensions_need_no_code_of_their_own(lab):
    target = lab.target("""
import hashlib, lzma, sqlite3, zlib
libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("words", c_size_t * 10)]})
def used(): return sum(libc.mallinfo2().words[4:8:3])
def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table notes(text)")
    connection.executemany("insert into notes values(?)", [("x" * 500,)] * 5000)
    return connection
sizes = {}
for name, make, count in [
    ("databases", database, 4), ("deflaters", zlib.compressobj, 40), ("packers", lzma.LZMACompressor, 1)
]:
    before = used()
    globals()[name] = [make() for _ in range(count)]
    sizes[name] = used() - before
def work(): return sizes
""")
    found, sizes = scan(lab, target), target.call()
    assert {name: found.holder(f"target.{name}")["bytes"] for name in sizes} == pytest.approx(sizes, rel=0.1)


ARRAYS_OF_WORDS = (
    STRUCTURES
    + """
import array, numpy, random
first, second = tree(1, 5000), tree(2, 5000)
for _ in range(200): structures.add_to_registry(20_000), structures.lose_block(50_000)
heap = next(line for line in open("/proc/self/maps") if "[heap]" in line)
start, end = (int(it, 16) for it in heap.split()[0].split("-"))
def work():
    global arrays
    generator = numpy.random.default_rng(0)
    noise, addresses = generator.integers(0, 2**64, MIB, "u8"), numpy.arange(start, end, 16, "u8")
    arrays = [
        each
        for words in (noise, addresses)
        for each in (
            words, words.tobytes(), bytearray(words), array.array("Q", words.tobytes()),
            (c_void_p * len(words)).from_buffer_copy(words),
        )
    ]
    return sum(len(bytes(each)) for each in arrays)
"""
)


def test_arrays_of_random_words_and_of_heap_addresses_change_no_other_holder(lab):
    target = lab.target(ARRAYS_OF_WORDS)
    names = "target.first", "target.second", "[library structures.so]", "[lost] blocks of up to 64.0 KiB"
    before, size, after = scan(lab, target), target.call(), scan(lab, target)
    for name in names:
        assert after.holder(name)["bytes"] == pytest.approx(before.holder(name)["bytes"], rel=0.01), name
    assert after.holder("target.arrays")["bytes"] == pytest.approx(size, rel=0.02)


def test_the_account_has_free_heap_stacks_and_mappings_and_says_what_to_do_about_the_rest(lab):
    target = lab.target("""
import mmap
blocks = [b"b" * 50_000 for _ in range(1200)]
del blocks[::2]
ring = mmap.mmap(-1, 100 * MIB, mmap.MAP_PRIVATE)
ring.write(b"r" * (20 * MIB))
def nested(depth): return list(map(nested, [depth - 1])) if depth else (ready.wait(), time.sleep(1000))
ready = threading.Barrier(9)
for _ in range(8): threading.Thread(target=nested, args=[800], daemon=True).start()
ready.wait()
def stacks():
    sizes = open("/proc/self/smaps").read().split("\\nSize:")[1:]
    return sum(int(it.split("Rss:")[1].split()[0]) << 10 for it in sizes if it.split()[0] == "8192")
def work():
    libc.mmap.restype, libc.mmap.argtypes = c_size_t, [c_size_t] * 6
    ctypes.memset(libc.mmap(0, 40 * MIB, 3, 0x22, 2**64 - 1, 0), 1, 40 * MIB)
""")
    found = scan(lab, target)
    rows = found.assert_explained(target)
    assert rows["free_heap_bytes"] == pytest.approx(30_000_000, rel=0.1)
    assert rows["stacks_bytes"] == pytest.approx(target.call("stacks"), rel=0.15)
    assert found.holder("target.ring")["bytes"] == pytest.approx(20 * MIB, rel=0.1)
    assert found.info["account"]["next_step"] is None

    target.call()
    found = scan(lab, target)
    assert found.info["account"]["unexplained_bytes"] == pytest.approx(40 * MIB, rel=0.1)
    summary = report(found.path, "-f", "summary")
    assert re.search(
        r"^RESIDENT MEMORY\n(.+\n)+ +4\d.\d MiB +\d+%  unexplained\n +→ A library has mapped it",
        summary,
        re.M,
    )


def test_an_allocator_that_cannot_be_read_is_a_gap_and_gives_no_size(lab):
    source = STRUCTURES + "large = tree(1, 20_000)"
    found = scan(lab, lab.target(source, prefix=("env", "LD_PRELOAD=libmimalloc.so.2")))
    assert found.gaps == {"unknown_malloc": 1} and found.sizes.under("[module target];large") < 1000
    assert "was skipped" in found.info["account"]["next_step"]


def test_more_blocks_than_the_profiler_has_room_for_are_a_gap_and_objects_are_still_found(lab, cgroups):
    target = lab.target("big = bytes(8 * MIB)\nnative.leak(12_000_000, 24)")
    found = scan(lab, target, prefix=inside(cgroups.make("profiler", 300 * MIB)), program=RELEASE)
    assert found.gaps == {"native_out_of_room": 1} and not found.info["is_partial"]
    assert found.holder("target.big")["bytes"] > 8 * MIB and found.info["account"]["lost_bytes"] == 0


TABLES = """
import numpy, pandas, polars, pyarrow, pyarrow.compute
sizes = {}
def made(name, make):
    before = pyarrow.total_allocated_bytes()
    globals()[name] = make()
    sizes[name] = pyarrow.total_allocated_bytes() - before
source = pyarrow.array(numpy.arange(500_000))
made("heads", lambda: [pyarrow.compute.add(source, by).slice(0, 8) for by in range(10)])
made("texts", lambda: pandas.DataFrame({"text": [f"{i:092}" for i in range(400_000)]}))
for name in "prices", "volumes":
    globals()[name] = polars.select(a=polars.int_range(2_000_000) * 3, b=polars.int_range(2_000_000) / 2)
    sizes[name] = 32_000_000
def work(): return sizes
"""


@pytest.mark.parametrize("pool", ["mimalloc", "jemalloc", "system"])
def test_the_buffers_of_arrow_pandas_and_polars_belong_to_their_tables(lab, torch_python, pool):
    target = lab.target(TABLES, python=torch_python, prefix=("env", f"ARROW_DEFAULT_MEMORY_POOL={pool}"))
    found, sizes = scan(lab, target, program=RELEASE), target.call()
    assert {name: found.holder(f"target.{name}")["bytes"] for name in sizes} == pytest.approx(sizes, rel=0.1)
    assert "10 arrow::PoolBuffer" in found.holder("target.heads")["detail"]
    assert found.assert_explained(target)["lost_bytes"] < 4 * MIB


# Each table has 8 MB, and reuses the blocks that the making of the earlier ones has freed.
MANY_TABLES = """
import pandas, polars
a, b = polars.col("a"), polars.col("b")
def numbers(): return polars.select(a=polars.int_range(500_000) * 3, b=polars.int_range(500_000) / 2)
def ordered(): return numbers().sort("b", descending=True)
def chunks(): return polars.concat([numbers().filter(a % 2 == rest) for rest in (0, 1)], rechunk=False)
def structs(): return numbers().select(polars.struct(a, b))
def lists(): return numbers().group_by(a.alias("key") // 3000).agg(a, b)
def scalar(): return numbers().select(polars.lit(1), a, b).sort("a", descending=True)
def texts(): return numbers().head(200_000).select((a + 10**15).cast(str) + "abcdefgh")
def series(): return polars.concat([numbers()["a"], numbers()["a"]]).sort(descending=True)
def arrow(): return pandas.DataFrame({c: [f"{i:032}" for i in range(100_000)] for c in "ab"}).sort_values("a")
def nulls(): return numbers().select(polars.when(a % 2 == 0).then(a), b)
def blank(): return numbers().with_columns(polars.Series("n", [0]).clear(500_000))
def dates(): return ordered().select(a.cast(polars.Datetime), b.cast(polars.Duration))
def constant(): return ordered().select(polars.lit(1).alias("c"), a, b).select("c")
makers = numbers, ordered, chunks, structs, lists, scalar, texts, series, nulls, blank, dates, arrow
for number in range(4):
    for make in makers:
        name = f"{make.__name__}{number}"
        globals().update({f"before_{name}": constant(), name: make()})
def work(): return [f"{make.__name__}{number}" for make in makers for number in range(4)]
def spin():
    while True: time.sleep(0.001)
threading.Thread(target=spin, daemon=True).start()
"""


def test_no_table_of_a_running_job_loses_a_column_to_a_stale_pointer_of_another(lab, torch_python):
    target = lab.target(MANY_TABLES, python=torch_python)
    found = scan(lab, target, program=RELEASE)
    sizes = {name: found.holder(f"target.{name}")["bytes"] for name in target.call()}
    assert {name: size for name, size in sizes.items() if not 8e6 <= size < 16e6} == {}
