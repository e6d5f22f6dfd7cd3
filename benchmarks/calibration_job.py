"""A short training loop for calibration.py. usage: calibration_job.py SHARE

Collating is made slower by SHARE of the rest of each step, by the clock, so the slowdown is known whatever the
machine does. The weights are updated by hand, since torch.optim takes longer to import than the loop takes to run.
"""

import atexit
import gc
import os
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.dataloader import default_collate

BATCH, STEPS = 32, 160
SHARE = float(sys.argv[1])
last_end = None


def collate(rows):
    global last_end
    batch = default_collate(rows)
    now = time.perf_counter()
    # The cap keeps a pause, such as the operator window's, from being charged to the step after it.
    deadline = now + SHARE * min(now - (last_end or now), 0.01)
    while time.perf_counter() < deadline:
        pass
    last_end = time.perf_counter()
    return batch


gc.freeze()  # In so short a loop, one full collection would be a tenth of the time.
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 784))
images = torch.rand(1, 784).expand(BATCH * STEPS, 784)
for (batch,) in DataLoader(TensorDataset(images), batch_size=BATCH, collate_fn=collate):
    model.zero_grad()
    nn.functional.mse_loss(model(batch), batch).backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight.sub_(weight.grad, alpha=1e-3)
atexit._run_exitfuncs()
os._exit(0)  # Unloading torch takes as long as the loop.
