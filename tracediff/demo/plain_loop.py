"""The demo's baseline: a plain PyTorch loop."""

import torch
from autoencoder import build

if __name__ == "__main__":
    model, loader = build()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for (images,) in loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(images), images).backward()
        optimizer.step()
