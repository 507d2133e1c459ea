"""Trains a small classifier for up to five minutes. It shows four memory patterns, and two are bugs.

log_batch    keeps a few activations for a plot. The slice is a view, so `embed`'s whole output stays alive.
load_batch   reads a list of strings in forked workers, which makes each of them copy the list's pages.
features_of  has a cache that is already full, so it does not grow.
evaluate     allocates a large array and frees it at once.
"""

import functools
import multiprocessing
import os
import signal
import sys
import time

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

BATCH, FEATURES, HIDDEN, CLASSES, CACHED_SHARDS = 256, 64, 256, 10, 160
random = np.random.default_rng(0)
teacher = random.normal(size=(FEATURES, CLASSES))
body = random.normal(size=(FEATURES, HIDDEN)) / FEATURES**0.5
head = np.zeros((HIDDEN, CLASSES))
captions = [f"caption {i}".ljust(400) for i in range(400_000)]
previews: list[Array] = []


def load_batch(step: int) -> int:
    first = step * 2 * BATCH % len(captions)
    return sum(map(len, captions[first : first + 2 * BATCH]))


@functools.lru_cache(maxsize=CACHED_SHARDS)
def features_of(shard: int) -> Array:
    return np.random.default_rng(shard).normal(size=(BATCH, FEATURES))


def embed(inputs: Array) -> Array:
    hidden: Array = np.tanh(inputs @ body)
    return hidden


def fit(hidden: Array, labels: Array) -> None:
    head[:] -= 0.01 * hidden.T @ (hidden @ head - labels) / BATCH


def log_batch(hidden: Array) -> None:
    previews.append(hidden[0, :4])


def evaluate() -> float:
    return float(np.tile(head, (6000, 1)).mean())


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with multiprocessing.get_context("fork").Pool(2) as workers:
        for shard in range(CACHED_SHARDS):
            features_of(shard)
        print(f"Training as process {os.getpid()}.", flush=True)
        for step in range(6000):
            workers.apply(load_batch, (step,))
            inputs = features_of(CACHED_SHARDS + step)
            hidden = embed(inputs)
            fit(hidden, np.eye(CLASSES)[(inputs @ teacher).argmax(axis=1)])
            log_batch(hidden)
            if step % 160 == 70:
                evaluate()
            time.sleep(0.04)


if __name__ == "__main__":
    main()
