"""The workload of overhead.py: an autoencoder so small that any cost per step shows.

usage: overhead_job.py plain|lightning|planted      one timed loop, to be run with and without `tracediff capture`
       overhead_job.py paired PAIRS                 short loops in turns, with and without the collectors
"""

import contextlib
import itertools
import json
import logging
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, BATCH, SKIPPED = 4000, 32, 10


class Loop:
    """Clocks itself from step SKIPPED on, by when the operator window has closed."""

    def __init__(self, steps, width=784):
        hidden = min(width, 128)
        halves = ((width, hidden, 3), (3, hidden, width))
        self.model = nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.ReLU(), nn.Linear(b, c)) for a, b, c in halves))
        self.loader = DataLoader(TensorDataset(torch.rand(steps * BATCH, width)), batch_size=BATCH)
        self.times = []
        self.planted_seconds = 0.0

    def loss(self, rows):
        self.times.append(time.perf_counter())
        return nn.functional.mse_loss(self.model(rows), rows)

    def step_seconds(self):
        times, self.times = self.times[SKIPPED:], []
        return (times[-1] - times[0]) / (len(times) - 1)

    def median_seconds(self):
        times, self.times = self.times[SKIPPED:], []
        return statistics.median(after - before for before, after in itertools.pairwise(times))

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


def paired(pairs, folder):
    import tracediff
    from tracediff import readers

    path, loop, results = Path(folder, "run.json"), Loop(400), {}
    for variant in ("plain", "lightning"):
        getattr(loop, variant)()
        loop.times.clear()
    for pair in range(pairs):
        for variant in ("plain", "lightning"):
            for captured in (False, True) if pair % 2 else (True, False):
                with tracediff.capture(path) if captured else contextlib.nullcontext():
                    getattr(loop, variant)()
                results.setdefault(f"{variant} {'captured' if captured else 'bare'}", []).append(loop.step_seconds())
    # With next to no arithmetic in a step, the probes' cost stands clear of the noise. Medians leave out the steps
    # that were sampled, and each cost is set against an ordinary step of the same moment.
    empty, ordinary, shares = Loop(100, width=1), Loop(20), []
    for pair in range(300):
        medians = {}
        for captured in (False, True) if pair % 2 else (True, False):
            with tracediff.capture(path, operators=False) if captured else contextlib.nullcontext():
                empty.plain()
            medians[captured] = empty.median_seconds()
        ordinary.plain()
        shares.append((medians[True] - medians[False]) / ordinary.median_seconds())
    assert readers.read(path)[0].steps.count.sum() == 100
    return {**results, "probes": shares}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        figures = paired(int(sys.argv[2]), scratch) if sys.argv[1] == "paired" else once(sys.argv[1])
    print(json.dumps(figures))
