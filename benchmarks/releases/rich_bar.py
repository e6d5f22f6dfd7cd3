"""Train a small regressor under Lightning, with the rich progress bar."""

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import RichProgressBar
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from truth import Clock


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))

    def training_step(self, batch, index):
        features, target = batch
        return nn.functional.mse_loss(self.net(features), target)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(4000, 32), torch.randn(4000, 1)), batch_size=16)
model = Regressor()
model.configure_optimizers()  # The first optimizer imports much of torch, which the clock should not see.
trainer = pl.Trainer(
    max_epochs=3, callbacks=[RichProgressBar()], logger=False, enable_checkpointing=False, enable_model_summary=False
)
with Clock(None, None):
    trainer.fit(model, loader)
