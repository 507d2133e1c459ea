"""The workloads that the benchmarks time. Run as a program, it runs one for scripts/paired_runs.py."""

import collections
import functools
import io
import mmap
import os
import pickle
import select
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

LEAD_SECONDS = 1.5
Step = Callable[[], object]


def training_step(layers: Callable[[Any], list[Any]], *shape: int) -> Step:
    torch: Any = __import__("torch")
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*layers(torch.nn))
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(shape)

    def step() -> None:
        model.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def tiny_operators() -> Step:
    return training_step(lambda nn: [nn.Linear(192, 192), nn.Tanh(), nn.Linear(192, 192)], 64, 192)


def convolutions() -> Step:
    return training_step(lambda nn: [nn.Conv2d(8, 48, 3), nn.GELU(), nn.Conv2d(48, 48, 3)], 32, 8, 32, 32)


def large_arrays() -> Step:
    numpy: Any = __import__("numpy")
    return lambda: numpy.sqrt(numpy.arange(2e6) + 1).sum()


def small_objects() -> Step:
    rows = pickle.dumps([{"path": f"images/{i}.png", "box": [i, i + 0.5]} for i in range(5000)])
    return lambda: pickle.loads(rows)


def only_malloc() -> Step:
    size = 1000
    return lambda: [len(bytes(size)) for _ in range(1000)]


def only_faults() -> Step:
    def step() -> None:
        with mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE) as memory:
            memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)

    return step


def eight_threads() -> Step:
    numpy: Any = __import__("numpy")
    pool = ThreadPoolExecutor(8)

    def decode(seed: int) -> list[dict[str, float]]:
        return [{"mean": float(numpy.sort(numpy.arange(seed + 2000.0)).mean())} for _ in range(50)]

    return lambda: list(pool.map(decode, range(8)))


def live_heap(megabytes: int) -> Step:
    """Keeps a heap of this size. The second step fills it, after the attach and before timing starts."""
    rows: list[bytes] = []
    steps = [0]

    def step() -> None:
        steps[0] += 1
        if steps[0] == 2:
            rows.extend(bytes(167) for _ in range(megabytes * 5000))
        for index in range(steps[0] % 997, len(rows), max(len(rows) // 10_000, 1)):
            rows[index] = b"%167d" % index

    return step


def append_and_pop() -> Step:
    """Stores into one list's length all the time. The list also leaks, so it gets a watchpoint."""
    stack: list[object] = []

    def step() -> None:
        for _ in range(20_000):
            stack.append(None)
            stack.pop()
        stack.append(bytes(2000))

    return step


WORKLOADS: dict[str, Callable[[], Step]] = {
    **{f.__name__: f for f in (tiny_operators, convolutions, large_arrays, small_objects, eight_threads)},
    "heap_of_50_mb": functools.partial(live_heap, 50),
    "heap_of_500_mb": functools.partial(live_heap, 500),
    **{f.__name__: f for f in (only_malloc, only_faults, append_and_pop)},
}


def fork_idle_workers(count: int) -> None:
    until_parent_ends, held_by_parent = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(held_by_parent)
            os.read(until_parent_ends, 1)
            os._exit(0)


def say(answer: object) -> None:
    os.write(1, f"{answer}\n".encode())


def has_input() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def fastest_seconds(step: Step) -> float:
    times = []
    for _ in range(10):
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    return min(times)


def seconds_per_step(step: Step, leads: bool) -> float:
    start, steps = time.process_time(), 0
    while (time.process_time() - start < LEAD_SECONDS) if leads else not has_input():
        step()
        steps += 1
    return (time.process_time() - start) / steps


class LongJob:
    """Runs a workload for scripts/long_runs.py, with a leak and with churn of the same block size."""

    BLOCK_BYTES = 1000

    def __init__(self, step: Step, blocks_per_step: float) -> None:
        self.step, self.blocks_per_step = step, blocks_per_step
        self.steps, self.due, self.is_leaking = 0, 0.0, False
        self.kept: list[bytes] = []
        self.recent: collections.deque[bytes] = collections.deque(maxlen=1000)

    def leak(self) -> None:
        self.kept.append(b"x" * self.BLOCK_BYTES)

    def churn(self) -> None:
        self.recent.append(b"x" * self.BLOCK_BYTES)

    def start_leak(self) -> None:
        self.is_leaking = True

    def run(self) -> None:
        while self.steps % 8 or not has_input():
            self.step()
            self.steps += 1
            self.due += self.blocks_per_step
            while self.due >= 1:
                self.due -= 1
                self.churn()
                if self.is_leaking:
                    self.leak()

    def report(self) -> str:
        return f"{time.process_time()} {self.steps} {len(self.kept) * sys.getsizeof(bytes(self.BLOCK_BYTES))}"


def longest_pause() -> float:
    last, longest = time.perf_counter(), 0.0
    while not has_input():
        now = time.perf_counter()
        last, longest = now, max(longest, now - last)
    return longest


def last_block() -> int:
    return len(bytes(1 << 20))


def serve(case: str) -> None:
    """Sets up the workload, and then evaluates each line of stdin as an expression and prints its value."""
    name, _, processes = case.partition(":")
    step = WORKLOADS[name]()
    fork_idle_workers(int(processes or 1) - 1)
    step()
    names = {**globals(), "step": step}
    say(os.getpid())
    # A buffered read could take two requests at once, and has_input() would then miss the second.
    for request in map(bytes.decode, io.FileIO(sys.stdin.fileno())):
        if request.startswith("job.run()"):
            eval(request, names)
        elif request.strip():
            say(eval(request, names))


if __name__ == "__main__":
    serve(sys.argv[1])
