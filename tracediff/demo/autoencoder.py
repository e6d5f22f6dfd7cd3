"""The model and the data that both sides of the demo use."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, BATCH, PIXELS = 2000, 32, 784


def build() -> tuple[nn.Module, DataLoader]:
    """A small autoencoder, and random images for it."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(PIXELS, 96), nn.ReLU(), nn.Linear(96, 16), nn.ReLU(), nn.Linear(16, PIXELS))
    return model, DataLoader(TensorDataset(torch.rand(STEPS * BATCH, PIXELS)), batch_size=BATCH)
