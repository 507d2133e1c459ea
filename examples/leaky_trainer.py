"""Trains a small classifier for up to five minutes, with the commonest leak there is.

`log_batch` means to keep a few activations for a plot. A slice is a view, so it keeps the whole array.
"""

import os
import time

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

BATCH, FEATURES, HIDDEN, CLASSES = 256, 64, 256, 10
random = np.random.default_rng(0)
teacher = random.normal(size=(FEATURES, CLASSES))
body = random.normal(size=(FEATURES, HIDDEN)) / FEATURES**0.5
head = np.zeros((HIDDEN, CLASSES))
previews: list[Array] = []
metrics: list[dict[str, float]] = []


def load_batch() -> tuple[Array, Array]:
    inputs = random.normal(size=(BATCH, FEATURES))
    return inputs, np.eye(CLASSES)[(inputs @ teacher).argmax(axis=1)]


def embed(inputs: Array) -> Array:
    hidden: Array = np.tanh(inputs @ body)
    return hidden


def fit(hidden: Array, labels: Array) -> float:
    error = hidden @ head - labels
    head[:] -= 0.01 * hidden.T @ error / BATCH
    return float((error**2).mean())


def log_batch(hidden: Array, loss: float) -> None:
    previews.append(hidden[0, :4])
    metrics.extend(
        {"unit": unit, "mean": mean, "loss": loss} for unit, mean in enumerate(hidden.mean(axis=0))
    )


def main() -> None:
    print(f"Training as process {os.getpid()}.", flush=True)
    for _ in range(6000):
        inputs, labels = load_batch()
        hidden = embed(inputs)
        log_batch(hidden, fit(hidden, labels))
        time.sleep(0.05)


if __name__ == "__main__":
    main()
