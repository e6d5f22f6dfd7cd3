"""Short jobs for the benchmarks of `tracediff run`. usage: calibration_job.py torch|plain|logger AMOUNT [LENGTH]

`torch` is a training loop, and `plain` is pure Python with no steps. In both, `audit` adds the share AMOUNT of the CPU
time that the rest has taken, so the slowdown is known whatever the machine does. `logger` is the training loop with a
log handler that sleeps AMOUNT seconds at each step. LENGTH multiplies the work, which is about a second.

The weights are updated by hand, since torch.optim takes longer to import than the loop takes to run.
"""

import atexit
import gc
import json
import logging
import os
import sys
import time

KIND, AMOUNT, LENGTH = sys.argv[1], float(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else 1
BATCH, STEPS, LINES = 32, round(350 * LENGTH), round(450 * LENGTH)
audited = began = 0.0
marks = []


def audit():
    global audited
    start = now = time.thread_time()
    # The cap keeps a pause, such as the operator window's, from being charged to the step after it.
    owed = min(AMOUNT * (start - began - audited) - audited, 0.005)
    while now - start < owed:
        sum(range(100))
        now = time.thread_time()
    audited += now - start


class Remote(logging.Handler):
    def emit(self, record):
        if AMOUNT:
            time.sleep(AMOUNT)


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
    log = logging.getLogger("training")
    log.addHandler(Remote())
    marks.append(time.perf_counter())
    for (batch,) in DataLoader(TensorDataset(images), batch_size=BATCH):
        began = began or time.thread_time()
        marks.append(time.perf_counter())
        loss = nn.functional.mse_loss(model(batch), batch)
        marks.append(time.perf_counter())
        model.zero_grad()
        loss.backward()
        marks.append(time.perf_counter())
        with torch.no_grad():
            for weight in model.parameters():
                weight.sub_(weight.grad, alpha=1e-3)
        log.warning("loss %f", loss) if KIND == "logger" else audit()
        marks.append(time.perf_counter())


def count_words(line):
    counts = {}
    for word in line.split():
        counts[word.lower()] = counts.get(word.lower(), 0) + 1
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def tally():
    global began
    began = time.thread_time()
    marks.append(time.perf_counter())
    for number in range(LINES):
        count_words(" ".join(f"Word{number * index % 977}" for index in range(3000)))
        audit()
    marks.append(time.perf_counter())


tally() if KIND == "plain" else train()
print("TRUTH", json.dumps({"loop_seconds": marks[-1] - marks[0], "marks": marks}), flush=True)
atexit._run_exitfuncs()
os._exit(0)  # Unloading torch takes as long as the loop.
