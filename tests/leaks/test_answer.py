"""What the default command calls a leak, what it does not, and how it words an all-clear."""

import json
import re

import pytest
from harness import MIB, report, run
from leaking import Watch, running

pytestmark = pytest.mark.parallel


def holders_of(entries):
    return [entry["holder"] for entry in entries]


def test_a_leak_beside_a_full_cache_and_under_a_sawtooth_is_the_only_leak(lab, mode):
    source = """
import gc
gc.disable()
cache = collections.deque((make(8192) for _ in range(3000)), maxlen=3000)
batch = []
def step(number):
    for _ in range(8):
        cache.append(b"c" * 8192)
    kept.append(b"k" * 8192)
    batch.append(b"b" * 50_000)
    cycle = {"payload": bytearray(50_000)}
    cycle["self"] = cycle
    if number % 70 == 0:
        batch.clear(), gc.collect()
"""
    watch = Watch(lab, running(lab, source))
    watch.assert_kept_at("kept", "kept.append(b")
    watch.scanned(7, 7)
    assert holders_of(watch.stop()["leaks"]) == ["kept"]
    line = watch.latest["leaks"][0]["kept_at"]["line"]
    assert not re.search(rf"^LEVELLED .* target.py:{line} ", report(watch.heap, "-f", "summary"), re.M)


def test_a_leak_that_is_spread_over_many_lines_is_one_entry(lab):
    source = "".join(f"def line{number}(): return make(300)\n" for number in range(500))
    source += "def step(number): kept.append(globals()[f'line{number % 500}']() + bytes(number % 7))"
    watch = Watch(lab, running(lab, source))
    watch.assert_kept_at("kept", "def step")
    result = watch.stop()
    assert holders_of(result["leaks"]) == ["kept"] and result["seconds_to_limit"]


def test_a_leak_that_is_spread_over_many_variables_is_found_in_their_module(lab):
    source = """
for number in range(200):
    globals()[f"log{number}"] = [make(3000)]
def step(number):
    for part in range(200):
        globals()[f"log{part}"].append(part + number + 1000.0) if number % 5 == 0 else None
"""
    watch = Watch(lab, running(lab, source))
    leaks = watch.until(lambda result: [it for it in result["leaks"] if it["holder"]], "a leak with a holder")
    assert holders_of(leaks) == ["[module target]"]


def test_a_librarys_weak_references_are_part_of_the_leak_that_keeps_their_objects(lab):
    source = """
import logging
def step(number): kept.append(logging.StreamHandler(io.StringIO("x" * 2000)))
"""
    watch = Watch(lab, running(lab, source))
    watch.assert_kept_at("kept", "def step")
    watch.scanned(6, 0)
    assert holders_of(watch.stop()["leaks"]) == ["kept"]


def test_a_filling_cache_is_told_with_its_bound_and_is_no_leak(lab, executable):
    source = """
import functools
@functools.lru_cache(maxsize=20_000)
def load(key): return make(5000)
@functools.lru_cache(maxsize=None)
def load_all(key): return make(5000)
window, vast = collections.deque(maxlen=30_000), collections.deque(maxlen=10**11)
pending = queue.Queue(40_000)
def step(number):
    load(number), load_all(number)
    window.append(make(5000)), pending.put(make(5000)), vast.append(make(5000))
"""
    watch = Watch(lab, running(lab, source, python=executable))
    watch.until(lambda result: len(result["filling"]) == 3 and len(result["leaks"]) >= 2, "the caches")
    result = watch.stop()
    bounds = {point["holder"]: point["bound_items"] for point in result["filling"]}
    assert bounds == {"load": 20_000, "window": 30_000, "pending.queue": 40_000}
    for point in result["filling"]:
        assert point["bound_bytes"] == pytest.approx(5100 * point["bound_items"], rel=0.15)
    assert sorted(holders_of(result["leaks"])) == ["load_all", "vast"]
    summary = report(watch.heap, "-f", "summary")
    assert re.search(r"^FILLING .* (load|window|pending.queue) +stops at [234]0,000 items", summary, re.M)


def test_memory_that_gets_a_shorter_path_or_moves_has_not_grown(lab):
    source = """
trainers = [{"strategy": [[bytearray(b"w") * MIB for _ in range(40)]]}]
current, todo, done = None, [make(20_000) for _ in range(3000)], []
def rename():
    global current
    current = trainers[0]["strategy"][0]
def step(number): make(100_000), todo and done.append(todo.pop(0))
"""
    target = running(lab, source)
    watch = Watch(lab, target)
    watch.scanned(2, 0)
    target.call("rename")
    watch.scanned(6, 5)
    result = watch.stop()
    assert result["leaks"] == []
    [current] = [holder for holder in result["holders"] if holder["name"] == "target.current"]
    assert current["bytes"] > 40 * MIB and abs(current["gained_bytes"]) < MIB
    gains = [
        line
        for line in report(watch.heap, "--view", "holders").splitlines()
        if ";current;" in line and "[gained]" in line
    ]
    assert sum(int(line.split()[-1]) for line in gains) < MIB


def test_a_variable_that_is_rebound_all_the_time_is_in_every_scan(lab):
    source = """
def spin():
    global value
    while True:
        value = [bytearray(600_000)]
value = [bytearray(600_000)]
def start(): threading.Thread(target=spin, daemon=True).start()
"""
    target = lab.target(source)
    target.call("start")
    results = (run("-p", target.pid, "--view", "holders", "-f", "json") for _ in range(10))
    names = [[holder["name"] for holder in json.loads(result.stdout)["holders"]] for result in results]
    assert sum("target.value" in found for found in names) >= 8


def test_interned_strings_have_a_name(lab, python_named):
    """From 3.12 the names in compiled code are never freed."""
    source = "def step(number): [compile('a' + make(200).hex(), '', 'eval') for _ in range(5)]"
    target = running(lab, source, python=python_named("3.12").executable)
    Watch(lab, target).assert_kept_at("interned strings", "compile(")


def test_a_native_leak_has_its_allocating_line_and_no_holder(lab):
    watch = Watch(lab, running(lab, "def step(number): ctypes.memset(libc.malloc(30_000), 1, 30_000)"))
    [leak] = watch.until(lambda result: result["leaks"], "the leak")
    assert (leak["holder"], leak["kept_at"]["how"], leak["kept_at"]["function"]) == (
        None,
        "allocated",
        "step",
    )


def test_an_all_clear_states_its_limit_and_gives_no_advice(lab):
    source = "window = collections.deque(maxlen=20)\ndef step(number): window.append(make(2000))"
    watch = Watch(lab, running(lab, source))
    result = watch.until(
        lambda it: it["conclusion"] == "no_leak" and it["object_detection_floor_bytes_per_second"] and it,
        "an all-clear",
    )
    assert re.match(r"No leak faster than [\d.]+ KiB/s \([\d.]+ .iB a day\) in [\d.]+ s", result["outlook"])
    assert 5 * 1024 <= result["detection_floor_bytes_per_second"] < 200_000
    assert [entry["remedy"] for entry in result["findings"] + result["holders"] if entry["remedy"]] == []


def test_an_idle_job_gets_no_all_clear(lab):
    result = Watch(lab, lab.target("")).scanned(4, 4.5)
    assert (result["conclusion"], result["leaks"]) == ("no_samples", [])


def test_no_scan_leaves_the_objects_alone_and_stderr_is_quiet_without_v(lab):
    target = running(lab, "def step(number): kept.append(make(50_000))")
    result = run("-p", target.pid, "-d", "0.5", "-f", "json", "--no-scan")
    assert "scan" not in json.loads(result.stdout)
    assert re.fullmatch(r"attached to [^\n]*\n", result.stderr)


def test_weights_belong_to_the_model_and_a_layers_list_has_the_layers_name(lab, torch_python):
    source = """
import torch
torch.set_num_threads(1)
class Metric(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.preds = []
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(1024, 1024)))
        self.body = torch.nn.Sequential(layers, Metric())
def build():
    model = Net()
    return torch.optim.SGD(model.parameters(), lr=0.1), model
optimizer, model = build()
losses = []
def step(number):
    model.body[1].preds.append(torch.ones(10_000))
    losses.append((torch.ones(20_000, requires_grad=True) * 2).exp().sum())
"""
    watch = Watch(lab, running(lab, source, python=torch_python))
    leak = watch.assert_kept_at("model.body[1].preds", "preds.append")
    assert "tensors" in leak["detail"] and "autograd" not in leak["remedy"]
    assert "autograd graph" in watch.assert_kept_at("losses", "losses.append")["remedy"]
    holders = {holder["name"]: holder["bytes"] for holder in watch.scanned(1, 0)["holders"]}
    assert holders["target.model"] > 4 * MIB
    assert all(size < MIB for name, size in holders.items() if name.startswith("target.optimizer"))
