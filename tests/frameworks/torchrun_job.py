"""Trains an autoencoder on two ranks, for ever:  torchrun --nproc-per-node=2 torchrun_job.py healthy|leaking

In the leaking variant, rank 1 keeps the output of every step, and rank 0 stays healthy.
"""

import itertools
import sys
import time

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

LEAKING = sys.argv[1] == "leaking"
FEATURES, BATCH_SIZE, PAUSE = 256, 192, 0.2


class Monitor:
    def __init__(self, keeps_samples):
        self.keeps_samples = keeps_samples
        self.samples = []
        self.mean_loss = 0.0

    def record(self, output, loss):
        self.mean_loss = 0.9 * self.mean_loss + 0.1 * loss.item()
        if self.keeps_samples:
            self.samples.append(output.detach())  # keeps


def train_step(model, optimizer, batch):
    output = model(batch)
    loss = nn.functional.mse_loss(output, batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return output, loss


def main():
    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    layers = nn.Sequential(nn.Linear(FEATURES, 16), nn.ReLU(), nn.Linear(16, FEATURES))
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    monitor = Monitor(keeps_samples=LEAKING and rank == 1)
    for step in itertools.count():
        output, loss = train_step(model, optimizer, torch.randn(BATCH_SIZE, FEATURES))
        monitor.record(output, loss)
        if step == 25 and rank == 0:
            print("ready", flush=True)
        time.sleep(PAUSE)


if __name__ == "__main__":
    main()
