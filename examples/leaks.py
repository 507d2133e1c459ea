"""The leaks in docs/guide/common-leaks.md, each with its fix:  leaks.py NAME [--fixed]

Each example prints its process id once it is running, exits after about 90 s, and uses less than 2 GiB.
"""

import argparse
import collections
import ctypes
import functools
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any

torch: Any = __import__("torch")
numpy: Any = __import__("numpy")

STEPS_PER_SECOND = 10
Model = Any
Tensor = Any
Steps = Iterator[None]
LEAKS: dict[str, Callable[[bool], Steps]] = {}


def leak(steps: Callable[[bool], Steps]) -> Callable[[bool], Steps]:
    LEAKS[steps.__name__] = steps
    return steps


def network() -> Model:
    return torch.nn.Sequential(torch.nn.Linear(32, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 1))


@leak
def graph(fixed: bool) -> Steps:
    """Keeps each loss with its autograd graph."""
    model, losses = network(), []
    while True:
        loss = model(torch.rand(96, 32)).mean()
        losses.append(loss.item() if fixed else loss)
        yield


@leak
def view(fixed: bool) -> Steps:
    """Keeps one row of each output. The row is a view, so the whole output stays alive."""
    embeddings = torch.empty(1000, 384) if fixed else {}
    for step in range(1000):
        hidden = torch.rand(512, 384)
        embeddings[step] = hidden[0]
        yield


class Files:
    def __init__(self, paths: Sequence[Sized]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> int:
        return len(self.paths[index])


def batches_of(dataset: object, size: int) -> Iterator[Any]:
    return iter(torch.utils.data.DataLoader(dataset, size, num_workers=2, multiprocessing_context="fork"))


@leak
def workers(fixed: bool) -> Steps:
    """Reads a list of strings in forked workers, so each worker copies the list's pages."""
    paths = [f"{number:0200}.jpg" for number in range(1_500_000)]
    dataset = Files(numpy.array(paths, dtype="S") if fixed else paths)
    del paths
    for _ in batches_of(dataset, 1200):
        yield


@leak
def batches(fixed: bool) -> Steps:
    """Keeps a view of each batch that a worker sent, so the batch's shared memory stays alive."""
    masks = torch.ones(1, 128, 128).expand(100_000, -1, -1)
    seen = []
    for (batch,) in batches_of(torch.utils.data.TensorDataset(masks), 8):
        batch.mean()
        seen.append(batch[0, 0, :4].clone() if fixed else batch[0, 0, :4])
        yield


@leak
def fragments(fixed: bool) -> Steps:
    """Keeps small tensors that lie between large freed ones, which fragments the heap."""
    labels = []
    while True:
        scores = torch.rand(64, 4000)
        best = scores.argmax(dim=1)
        labels.append(best.tolist() if fixed else best)
        del scores
        yield


class Clip:
    def __init__(self) -> None:
        self.samples = torch.rand(160_000)

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def loudness(self) -> float:
        return float(self.samples.std())

    @functools.cached_property
    def own_loudness(self) -> float:
        return float(self.samples.std())


@leak
def method(fixed: bool) -> Steps:
    """Puts lru_cache on a method, so the cache keeps every instance alive."""
    while True:
        _ = Clip().own_loudness if fixed else Clip().loudness()
        yield


def decode() -> None:
    pixels = torch.rand(3, 256, 256)
    raise ValueError(f"expected 1 channel, got {len(pixels)}")


@leak
def exception(fixed: bool) -> Steps:
    """Keeps each exception, so its traceback keeps the local variables of its frames alive."""
    failures = []
    while True:
        try:
            decode()
        except ValueError as error:
            failures.append(repr(error) if fixed else error)
        yield


def evaluate(model: Model, inputs: Tensor, fixed: bool) -> float:
    with torch.set_grad_enabled(not fixed):
        outputs = [model(part) for part in inputs.split(5000)]
        return float(torch.cat(outputs).mean().item())


@leak
def spike(fixed: bool) -> Steps:
    """Evaluates every six seconds, with gradients on."""
    model, inputs = network(), torch.rand(40_000, 32)
    for step in itertools.count(1):
        if step % 60 == 0:
            evaluate(model, inputs, fixed)
        yield


@leak
def filling(fixed: bool) -> Steps:
    """Fills a replay buffer in 30 s, or a smaller one in 5 s. Neither is a leak."""
    replay: collections.deque[Any] = collections.deque(maxlen=50 if fixed else 300)
    while True:
        replay.append(numpy.random.rand(300, 300))
        yield


@leak
def native(fixed: bool) -> Steps:
    """Compiles regular expressions with the C library, and never frees them."""
    libc, compiled = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    while True:
        for _ in range(10):
            libc.regcomp(compiled, b"[a-z]{1,80}[0-9]+", 1)
            if fixed:
                libc.regfree(compiled)
        yield


@leak
def reference(fixed: bool) -> Steps:
    """Gets new references from the C API and loses them, as an extension that lacks a Py_DECREF does."""
    new_bytes, payload = ctypes.pythonapi.PyBytes_FromString, b"x" * 4000
    new_bytes.restype = ctypes.py_object if fixed else ctypes.c_void_p
    while True:
        for _ in range(150):
            new_bytes(payload)
        yield


class Trainer:
    def __init__(self, fixed: bool) -> None:
        self.model = torch.nn.Linear(2048, 2048)
        self.checkpoints: collections.deque[Any] = collections.deque(maxlen=1 if fixed else None)

    def save(self) -> None:
        self.checkpoints.append({name: tensor.clone() for name, tensor in self.model.state_dict().items()})


@leak
def before(fixed: bool) -> Steps:
    """Keeps 30 checkpoints, all made before the profiler can attach."""
    trainer = Trainer(fixed)
    for _ in range(30):
        trainer.save()
    while True:
        yield


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:10} {steps.__doc__}" for name, steps in LEAKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=LEAKS, metavar="NAME")
    parser.add_argument("--fixed", action="store_true", help="run the version that has the fix")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    torch.set_num_threads(1)
    steps = LEAKS[options.name](options.fixed)
    next(steps)
    print(os.getpid(), flush=True)
    for _ in itertools.islice(steps, 90 * STEPS_PER_SECOND):
        time.sleep(1 / STEPS_PER_SECOND)


if __name__ == "__main__":
    main()
