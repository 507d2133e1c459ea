"""A scan does not change the target, does not reveal its values, and survives whatever it reads."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from harness import MIB, RELEASE, report, run
from recorded import HOSTILE_NAME, HOSTILE_SHOWN
from scans import PathSizes, Scan, scan
from timeouts import wait_for


def memory_of(pid, *names):
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(1024 * int(re.search(rf"^{name}: +(\d+)", text, re.M)[1]) for name in names)


def context_switches(pid):
    return re.findall(r"ctxt_switches:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())


FORKED = """
import mmap
dataset = [{"text": f"{i:200}"} for i in range(200_000)]
reserved, ring = mmap.mmap(-1, 1024 * MIB, mmap.MAP_PRIVATE), mmap.mmap(-1, 64 * MIB)
read, write = os.pipe()
worker = os.fork()
if not worker:
    batch = b"b" * (8 * MIB)
    os.write(write, b"."), time.sleep(1000)
os.read(read, 1)
def work(): return worker
"""


def test_a_forked_worker_gains_no_memory_and_is_not_woken(lab):
    target = lab.target(FORKED)
    worker = target.call()
    before = [memory_of(pid, "Private_Clean", "Private_Dirty") for pid in (target.pid, worker)]
    resident = memory_of(worker, "Rss")
    job = scan(lab, target)
    switches = context_switches(worker)
    alone = json.loads(run("-p", worker, "--view", "holders", "-f", "json").stdout)
    after = [memory_of(pid, "Private_Clean", "Private_Dirty") for pid in (target.pid, worker)]
    assert after == pytest.approx(before, abs=MIB / 4)
    assert memory_of(worker, "Rss") == pytest.approx(resident, abs=MIB / 4)
    assert context_switches(worker) == switches

    dataset = job.holder("target.dataset", program="target.py")["bytes"]
    assert (alone["holders"][0]["name"], alone["holders"][0]["bytes"]) == ("target.dataset", dataset)
    assert job.sizes.under(f"[process target.py worker, pid {worker}]") == pytest.approx(8 * MIB, rel=0.1)
    assert job.info["processes"] == 2 and job.info["inherited_bytes"] > 0.99 * dataset
    assert scan(lab, target, "--no-children").info["processes"] == 1


FURIOUS = """
import collections, gc, random
steady = [bytes(1000) for _ in range(4000)]
pile = [None] * 64
class Plain: pass
def steps(value): yield
def fail(value):
    try: 1 / 0
    except Exception as error: return error
def instance(n):
    thing = type(f"Class{n}", (), {})() if n % 9 == 0 else Plain()
    for i in range(n % 40): setattr(thing, f"a{i}", [thing])
    return thing
def deep(n): return deep(n - 1) if n else sys._getframe()
MAKERS = [
    lambda n: [str(i) for i in range(n)], lambda n: {i: (i / 2, [i]) for i in range(n)},
    lambda n: set(map(hex, range(n))), lambda n: collections.deque(map(float, range(n))),
    lambda n: bytearray(n * 500), lambda n: os.urandom(n * 64), lambda n: deep(n % 50),
    lambda n: collections.OrderedDict.fromkeys(range(n)), instance, steps, fail,
]
def mutate(seed):
    generator = random.Random(seed)
    while True:
        thing = pile[generator.randrange(64)] = generator.choice(MAKERS)(int(generator.expovariate(1 / 500)))
        other = generator.choice(pile)
        if isinstance(other, (list, collections.deque)): other.extend([thing] * 300)
        elif isinstance(other, (dict, set)): other.clear()
def come_and_go():
    while True:
        thread = threading.Thread(target=deep, args=[200])
        thread.start(), thread.join()
sys.setswitchinterval(1e-4)
for job, arguments in [(mutate, [1]), (mutate, [2]), (come_and_go, [])]:
    threading.Thread(target=job, args=arguments, daemon=True).start()
def work(): return sys.getsizeof(steady) + sum(map(sys.getsizeof, steady))
"""


def test_scans_of_a_target_that_mutates_furiously_get_its_steady_objects_right(lab, build):
    """PYHEAPBPF_TEST_SCANS asks for more of them."""
    target = lab.target(FURIOUS, python=build.executable)
    for _ in range(int(os.environ.get("PYHEAPBPF_TEST_SCANS", 3))):
        result = run("-p", target.pid, "--view", "holders")
        assert result.returncode == 0 and "PARTIAL" not in result.stderr, result.stderr
        assert PathSizes(result.stdout).under("[module target];steady") == target.call()


# The list's storage moves a few hundred times a second, and other objects then reuse the old storage.
RESIZING = """
batches = [bytes(MIB) for _ in range(16)]
def resize():
    while True:
        for length in (16, 50):
            batches[16:] = [None] * (length - 16)
            kept[:] = [[None] * count for count in range(16, 64)]
            time.sleep(0.003)
threading.Thread(target=resize, daemon=True).start()
"""


def test_a_short_list_that_is_resized_meanwhile_keeps_its_items(lab):
    target = lab.target(RESIZING)
    for _ in range(10):
        sizes = PathSizes(run("-p", target.pid, "--view", "holders").stdout)
        assert sizes.under("[module target];batches") > 16 * MIB


# `value` is rebound many times while a scan reads `rows`.
REBINDING = """
def consume():
    rows = [[number] for number in range(50_000)]
    ready.set()
    while True:
        value = b"x" * MIB
        time.sleep(0.002)
ready = threading.Event()
threading.Thread(target=consume, name="consumer", daemon=True).start()
ready.wait()
"""


def test_a_local_variable_that_is_rebound_meanwhile_counts_one_value(lab, build):
    target = lab.target(REBINDING, python=build.executable)
    results = [run("-p", target.pid, "--view", "holders") for _ in range(8)]
    sizes = [PathSizes(result.stdout).under("[thread consumer];consume();value") for result in results]
    assert max(sizes) // MIB == 1


GARBAGE = """
import collections, gc, random
gc.disable()
class Plain: pass
def steps(value): yield
def instance():
    thing = Plain(); thing.value = [1.5]
    return thing
MAKERS = [
    lambda: [1.5] * 9, lambda: {1.5: []}, lambda: {1.5}, lambda: collections.deque(range(99)),
    lambda: ([], []), lambda: "語" * (2 + len(kept)), lambda: bytearray(99), lambda: 7 ** (99 + len(kept)),
    lambda: steps([]), instance, lambda: type("Class", (), {})(), lambda: lambda: steps,
    lambda: collections.OrderedDict(a=[]),
]
steady = bytes(4 * MIB)
generator = random.Random(int(sys.argv[1]))
for _ in range(3000): kept.append(generator.choice(MAKERS)())
addresses = list(map(id, kept))
for thing in kept[:]:
    victim = type(thing) if type(thing).__name__ == "Class" else thing
    words = min(type(victim).__basicsize__ // 8, 48)
    word = c_size_t.from_address(id(victim) + 8 * generator.randrange(1, words))
    near = generator.choice(addresses) + 8 * generator.randrange(-2, 3)
    extreme = generator.choice([0, 1, 2**24, 2**40, 2**63, 2**64 - 1])
    word.value = generator.choice([extreme, extreme, id(victim), near, generator.getrandbits(47)])
print("ready", flush=True)
time.sleep(1000)
"""


@pytest.mark.parametrize("seed", range(3))
def test_corrupt_objects_are_counted_and_skipped(lab, seed):
    found = scan(lab, lab.target(GARBAGE, arguments=[seed]))
    assert found.holder("target.steady")["bytes"] == pytest.approx(4 * MIB, abs=64)
    assert found.gaps["changed"] > 100 and re.search(r"Skipped: .*objects that changed", found.log)
    assert not found.info["is_partial"]


def test_names_stay_text_and_values_stay_out(lab):
    found = scan(
        lab,
        lab.target(f"""
import collections, types
def big(): return bytes(MIB)
odd = type({HOSTILE_NAME!r}, (), {{}})()
odd.données = big()
setattr(odd, "secret one", big())
globals()["secret;two"] = big()
accounts = [{{"secret_three": big()}}, collections.Counter(secret_four=big()), {{"secret_five" * 99999}}]
table = types.SimpleNamespace(**{{f"secret_{{i}}": bytes(99) for i in range(20_000)}})
long = type("T" * 999, (list,), {{}})([big()])
threading.Thread(target=lambda value: time.sleep(1000), args=[big()], name="a;b\\n", daemon=True).start()
time.sleep(0.1)
"""),
    )
    shown = HOSTILE_SHOWN.replace(";", r"\x3b")
    assert found.sizes[f"[module target];odd;{shown};données;bytes"] > MIB
    assert found.sizes.under("[module target];table") > 20_000 * 99
    assert any(path.startswith(r"[thread a\x3bb\x0a];") for path in found.sizes)
    assert re.search(r";long;T{120};bytes ", found.folded)
    for format in ("folded", "summary", "json", "html"):
        text = report(found.path, "-f", format)
        assert "secret" not in text and "\x1b" not in text and (format != "html" or "<img" not in text)


# Each link is on another page than the last, so a scan takes seconds.
SLOW = """
import gc, random
gc.disable()
early = bytes(8 * MIB)
links = [[None] for _ in range(1_500_000)]
random.Random(0).shuffle(links)
for link, following in zip(links, links[1:]): link[0] = following
head = links[0]
del links, link, following
"""


def start_scanning(lab, target, *flags):
    """Returns once the scan is well into the linked list."""
    profiler = lab.attach(target, "--view", "holders", *flags)
    io = Path(f"/proc/{profiler.process.pid}/io")
    wait_for(lambda: int(re.search(r"rchar: (\d+)", io.read_text())[1]) > 200 * MIB, "the scan")
    return profiler


def test_ctrl_c_or_the_targets_exit_gives_a_scan_that_is_marked_as_partial(lab):
    target = lab.target(SLOW)
    for stop, cause in [("profiler", "interrupted"), ("target", "ended")]:
        path = lab.directory / f"{cause}.pb.gz"
        profiler = start_scanning(lab, target, "-o", path)
        profiler.process.send_signal(signal.SIGINT) if stop == "profiler" else target.process.kill()
        profiler.wait()
        found = Scan(path)
        assert found.info["is_partial"] and found.gaps[cause] == 1
        assert re.search("^warning: PARTIAL", profiler.log, re.M) and " at least " in found.info["headline"]
        assert found.sizes.under("[partial scan]") == found.info["bytes"]
        assert found.holder("target.early")["bytes"] > 8 * MIB
        assert 0 < found.holder("target.head")["objects"] < 1_500_000
        assert "PARTIAL" in report(path, "-f", "summary")


def test_a_scan_needs_no_bpf(lab):
    target = lab.target("big = bytes(8 * MIB)")
    prefix = ["setpriv", "--bounding-set", "-bpf,-perfmon,-sys_admin"]
    assert run("-p", target.pid, "-d", "0.1", prefix=prefix, program=RELEASE).returncode == 1
    assert scan(lab, target, prefix=prefix, program=RELEASE).holder("target.big")["bytes"] > 8 * MIB
