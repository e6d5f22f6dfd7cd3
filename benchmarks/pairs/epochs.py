"""Several epochs with validation, under `lightning.pytorch`. usage: epochs.py VARIANT [EPOCHS]"""

import sys
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from truth import Clock

try:
    import lightning.pytorch as pl
except ImportError:
    import pytorch_lightning as pl

BATCH, BATCHES = 32, 50


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(128, 384), nn.ReLU(), nn.Linear(384, 128))

    def training_step(self, batch, batch_idx):
        return (self.layers(batch[0]) - batch[0]).square().mean()

    def validation_step(self, batch, batch_idx):
        self.log("error", (self.layers(batch[0]) - batch[0]).abs().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def batches(count):
    return DataLoader(TensorDataset(torch.rand(count * BATCH, 128)), batch_size=BATCH)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    variant, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 30
    with tempfile.TemporaryDirectory() as folder:
        saving = [pl.callbacks.ModelCheckpoint(folder, every_n_train_steps=3)] if variant == "saving" else []
        trainer = pl.Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            enable_checkpointing=bool(saving),
            callbacks=saving,
        )
        loaders = batches(BATCHES), batches(150 if variant == "long-validation" else 4)
        with Clock(epochs * BATCHES, epochs * BATCHES * BATCH):
            trainer.fit(Regressor(), *loaders)
