"""Train a small denoiser on a structural similarity loss."""

import torch
from kornia.losses import SSIMLoss
from torch import nn
from truth import Clock

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
criterion = SSIMLoss(window_size=21)

with Clock(None, None):
    for _ in range(30):
        clean = torch.rand(4, 3, 96, 96)
        loss = criterion(model(clean + torch.randn_like(clean) / 10), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(loss.item())
