"""The demo's candidate: the same model and data under Lightning, with its progress bar."""

import importlib
import importlib.util
from typing import Any

import torch
from autoencoder import build

pl: Any = importlib.import_module("pytorch_lightning" if importlib.util.find_spec("pytorch_lightning") else "lightning")


class Twin(pl.LightningModule):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.model(batch[0]), batch[0])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    model, loader = build()
    pl.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False).fit(Twin(model), loader)
