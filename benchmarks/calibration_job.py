"""Short jobs for calibration.py. usage: calibration_job.py torch|plain SHARE

`torch` is a training loop, and `plain` is pure Python with no steps. `audit` adds SHARE of the CPU time that the rest
has taken, so the slowdown is known whatever the machine does. The weights are updated by hand, since torch.optim takes
longer to import than the loop takes to run.
"""

import atexit
import gc
import os
import sys
import time

BATCH, STEPS, LINES = 32, 350, 450
SHARE = float(sys.argv[2])
audited = began = 0.0


def audit():
    global audited
    start = now = time.thread_time()
    # The cap keeps a pause, such as the operator window's, from being charged to the step after it.
    owed = min(SHARE * (start - began - audited) - audited, 0.005)
    while now - start < owed:
        sum(range(100))
        now = time.thread_time()
    audited += now - start


def train():
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    global began
    gc.freeze()  # In so short a loop, one full collection would be a tenth of the time.
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 784))
    images = torch.rand(1, 784).expand(BATCH * STEPS, 784)
    for (batch,) in DataLoader(TensorDataset(images), batch_size=BATCH):
        began = began or time.thread_time()
        model.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.sub_(weight.grad, alpha=1e-3)
        audit()


def count_words(line):
    counts = {}
    for word in line.split():
        counts[word.lower()] = counts.get(word.lower(), 0) + 1
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def tally():
    global began
    began = time.thread_time()
    for number in range(LINES):
        count_words(" ".join(f"Word{number * index % 977}" for index in range(3000)))
        audit()


train() if sys.argv[1] == "torch" else tally()
atexit._run_exitfuncs()
os._exit(0)  # Unloading torch takes as long as the loop.
