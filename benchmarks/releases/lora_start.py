"""Put LoRA adapters on a wide network, and tune them for a few steps."""

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from truth import Clock


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, hidden):
        return hidden + self.down(self.up(hidden).relu())


torch.manual_seed(0)
base = nn.Sequential(*(Block(1024) for _ in range(10)))
torch.optim.SGD(base.parameters(), 0.01)  # The first optimizer imports much of torch, which the clock should not see.

with Clock(None, None):
    model = get_peft_model(base, LoraConfig(r=8, target_modules=["up", "down"]))
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 0.01)
    for _ in range(4):
        loss = model(torch.randn(2, 1024)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(loss.item())
