#!/usr/bin/env python3
"""Measures the time and the memory per object that --view holders needs, for several object graphs.

Run it as root:  scan_benchmark.py [--peers] [SHAPE...]

With --peers it compares the time with that of the target's own gc.collect(), and of guppy3's heap(), which
the Python that runs this script must be able to import.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

PROFILER = Path(__file__).resolve().parent.parent / "build/pyheapbpf"
SMALL, COMPARED, LARGE = 1_000_000, 3_000_000, 10_000_000

PRELUDE = """
import gc, os, random, sys
gc.disable()
n = int(sys.argv[1])
class Node:
    def __init__(self, value): self.value, self.next = value, None
def shuffled(items):
    random.Random(1).shuffle(items)
    return items
def graphs(count, nodes):
    import torch
    torch.set_num_threads(1)
    weight = torch.ones(4, requires_grad=True)
    def graph():
        total = weight
        for _ in range(nodes): total = total + weight
        return total
    return [graph() for _ in range(count)]
def chain(count):
    import ctypes
    calloc, new_capsule = ctypes.CDLL(None).calloc, ctypes.pythonapi.PyCapsule_New
    calloc.restype, new_capsule.restype = ctypes.c_size_t, ctypes.py_object
    new_capsule.argtypes = [ctypes.c_size_t] * 3
    head = 0
    for _ in range(count):
        block = calloc(1, 56)
        ctypes.c_size_t.from_address(block).value, head = head, block
    return new_capsule(head, 0, 0)
def linked(nodes):
    for node, following in zip(nodes, nodes[1:]): node.next = following
    return nodes[0]
"""

# Each of these programs creates n objects or native blocks.
SHAPES = {
    "strings": "kept = [str(i).rjust(40) for i in range(n)]",
    "dicts": "kept = [{'tag': f'step{i}', 'loss': i / 2} for i in range(n // 3)]",
    "shuffled instances": "kept = shuffled([Node(i / 2) for i in range(n // 2)])",
    "linked list": "kept = linked([Node(None) for i in range(n)])",
    "shuffled linked list": "kept = linked(shuffled([Node(None) for i in range(n)]))",
    "unreachable": "for i in range(n // 2): x = Node(i / 2); x.next = x",
    "native linked list": "kept = chain(n)",
}
# These need torch, and run only when they are named. A node of a graph is two blocks.
TORCH_SHAPES = {
    "one autograd graph": "kept = graphs(1, n // 2)",
    "many autograd graphs": "kept = graphs(n // 200, 100)",
}


def measure(shape: str, count: int) -> tuple[float, int, int]:
    """Returns the seconds, the objects and the profiler's peak bytes of one scan."""
    source = f"{PRELUDE}{(SHAPES | TORCH_SHAPES)[shape]}\nprint(flush=True)\nsys.stdin.read()\nos._exit(0)"
    command = [sys.executable, "-c", source, str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdout
        target.stdout.readline()
        started = time.monotonic()
        scan = [str(PROFILER), "-p", str(target.pid), "--view", "holders", "-f", "json"]
        with subprocess.Popen(scan, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as profiler:
            assert profiler.stdout
            counts = json.load(profiler.stdout)["scan"]
            objects = counts["objects"] + counts["native_blocks"]
            usage = os.wait4(profiler.pid, 0)[2]
        seconds = time.monotonic() - started
    assert count < objects < 1.1 * count + 1_000_000
    return seconds, objects, usage.ru_maxrss * 1024


PEERS = """
import time, guppy
heapy = guppy.hpy()
{shape}
def seconds(function):
    start = time.monotonic()
    function()
    return time.monotonic() - start
print(flush=True)
sys.stdin.readline()
collecting = seconds(gc.collect)
{again}
print(collecting, seconds(lambda: heapy.heap().size), flush=True)
os._exit(0)
"""


def compare(shape: str) -> str:
    """Returns a table row. The collector frees unreachable objects, so those are made again for guppy3."""
    code = (SHAPES | TORCH_SHAPES)[shape]
    source = PRELUDE + PEERS.format(shape=code, again=code if shape == "unreachable" else "")
    command = [sys.executable, "-c", source, str(COMPARED)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdout
        target.stdout.readline()
        started = time.monotonic()
        scan = [str(PROFILER), "-p", str(target.pid), "--view", "holders", "-f", "json"]
        subprocess.run(scan, capture_output=True, check=True)
        seconds = time.monotonic() - started
        collecting, guppy = map(float, target.communicate(b"\n")[0].split())
    return f"| {shape} | {seconds:.2f} s | {collecting:.2f} s | {guppy:.2f} s |"


def main() -> None:
    if sys.argv[1:2] == ["--peers"]:
        print(f"| {COMPARED:,} objects | scan | `gc.collect()` | guppy3 |\n|---|---|---|---|")
        for shape in sys.argv[2:] or SHAPES:
            print(compare(shape), flush=True)
        return
    print(f"| objects | {SMALL:,} | {LARGE:,} | for each further object |\n|---|---|---|---|")
    for shape in sys.argv[1:] or SHAPES:
        small, large = measure(shape, SMALL), measure(shape, LARGE)
        cells = " | ".join(f"{seconds:.1f} s, {peak >> 20} MiB" for seconds, _, peak in (small, large))
        print(f"| {shape} | {cells} | {(large[2] - small[2]) / (large[1] - small[1]):.1f} B |", flush=True)


if __name__ == "__main__":
    main()
