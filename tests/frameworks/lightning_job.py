"""Trains a classifier with Lightning, for ever:  lightning_job.py healthy|leaking

The DataLoader forks two new workers for each epoch, which takes about 5 s. The leaking variant never resets
its metric, which therefore keeps the predictions of every step.
"""

import sys
import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchmetrics import AUROC

LEAKING = sys.argv[1] == "leaking"
FEATURES, CLASSES = 32, 200
BATCH_SIZE, STEPS_PER_EPOCH, PAUSE = 256, 20, 0.23


class Points(Dataset):
    def __init__(self, count):
        self.features = torch.randn(count, FEATURES)
        self.labels = [index % CLASSES for index in range(count)]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.features[index], self.labels[index]


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES))
        self.auroc = AUROC(task="multiclass", num_classes=CLASSES)

    def training_step(self, batch, batch_index):
        features, labels = batch
        logits = self.layers(features)
        loss = nn.functional.cross_entropy(logits, labels)
        probabilities = logits.detach().softmax(dim=1)
        # A worker's tensor holds a file descriptor open, and the leaking variant would run out of them.
        labels = labels.clone()
        self.auroc.update(probabilities, labels)  # keeps
        self.log("loss", loss, on_epoch=True)
        return loss

    def on_train_epoch_end(self):
        if not LEAKING:
            self.log("auroc", self.auroc.compute())
            self.auroc.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Pace(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_index):
        time.sleep(PAUSE)

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 2:
            print("ready", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = Classifier()
    points = Points(BATCH_SIZE * STEPS_PER_EPOCH)
    loader = DataLoader(points, batch_size=BATCH_SIZE, shuffle=True, num_workers=2)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=-1,
        callbacks=[Pace()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader)
