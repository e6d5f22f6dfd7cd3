"""A loop on the simulated device. Its arguments are words that each change one thing. It times itself."""

import json
import sys
import time

import simulated
import torch
from torch.utils.data import DataLoader

words = set(sys.argv[1:])
kind = next((kind for kind in ("mps", "xla") if kind in words), "cuda")
simulated.install(kind, index=int("second-gpu" in words))
torch.set_num_threads(1)
STEPS = 100
width = 2 if "doubled" in words else 1
model = simulated.Model(1e-5 if "small" in words else 0.004)
optimizer = simulated.Optimizer(model, 1e-5 if "small" in words else 0.016 if "accumulate" in words else 0.002)
rows = torch.ones(8, width)


def audit(*_):
    time.sleep(0.007)


def step(number):
    loss = model(rows).sum()
    loss.backward()
    if "accumulate" not in words or number % 8 == 7:
        optimizer.step()
    if "item" in words:
        simulated.read(loss)


def sample():
    with torch.no_grad():
        for _ in range(10):
            simulated.launch(0.05)
            simulated.read(torch.ones(1))


if "hook" in words:
    model.register_forward_pre_hook(audit)
if "backward-hook" in words:
    simulated.run_backward_on_a_native_thread()
    model.weight.register_hook(audit)
workers = int("workers" in words)
began = time.perf_counter()
if "graph" in words:
    for number in range(5):
        step(number)
    graph = simulated.new_graph(torch.accelerator.Graph if "accelerator" in words else torch.cuda.CUDAGraph)
    graph.capture_begin()
    for _ in range(3):
        model(rows)
    time.sleep(0.05)
    graph.capture_end()
    graph.capture_begin()
    step(0)
    graph.capture_end()
    for _ in range(STEPS - 5):
        graph.replay()
else:
    for _ in range(2):
        for number in DataLoader(range(STEPS // 2), batch_size=None, num_workers=workers):
            step(number)
simulated.wait_until(simulated.state["done"])
print("TRUTH", json.dumps({"seconds": time.perf_counter() - began}))
if "then-sample" in words:
    sample()
