"""The workload of overhead.py: an autoencoder so small that any cost per step shows.

usage: overhead_job.py plain|lightning|planted
"""

import json
import logging
import sys
import time
import warnings

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, BATCH, WIDTH, SKIPPED = 4000, 32, 128, 10


class Loop:
    """Clocks itself from step SKIPPED on, by when the operator window has closed."""

    def __init__(self, steps, width=WIDTH):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        torch.set_num_threads(1)
        halves = ((784, width, 3), (3, width, 784))
        self.model = nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.ReLU(), nn.Linear(b, c)) for a, b, c in halves))
        self.loader = DataLoader(TensorDataset(torch.rand(steps * BATCH, 784)), batch_size=BATCH)
        self.times = []
        self.planted_seconds = 0.0

    def loss(self, rows):
        self.times.append(time.perf_counter())
        return nn.functional.mse_loss(self.model(rows), rows)

    def step_seconds(self):
        times = self.times[SKIPPED:]
        return (times[-1] - times[0]) / (len(times) - 1)

    def plain(self):
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.001)
        for (rows,) in self.loader:
            optimizer.zero_grad()
            self.loss(rows).backward()
            optimizer.step()

    def lightning(self, planted=False):
        import pytorch_lightning as pl

        loop = self

        class Module(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = loop.model

            def training_step(self, batch, index):
                return loop.loss(batch[0])

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.001)

        class Planted(pl.Callback):
            def on_train_batch_end(self, *_):
                began = time.perf_counter()
                sorted(range(12_000), key=lambda value: -value)
                loop.planted_seconds += time.perf_counter() - began

        logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
        off = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        callbacks = [Planted()] if planted else []
        trainer = pl.Trainer(max_epochs=1, accelerator="cpu", enable_model_summary=False, callbacks=callbacks, **off)
        trainer.fit(Module(), self.loader)


def once(variant):
    loop = Loop(STEPS)
    loop.plain() if variant == "plain" else loop.lightning(variant == "planted")
    return {"step": loop.step_seconds(), "planted": loop.planted_seconds / STEPS}


if __name__ == "__main__":
    print(json.dumps(once(sys.argv[1])))
