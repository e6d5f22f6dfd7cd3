"""Inference through torch.compile, on rows of one length or of ever new ones. usage: shapes.py steady|changing"""

import sys

import torch
from truth import Clock

STEPS, BATCH = 1200, 16

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(128, 512), torch.nn.Tanh(), torch.nn.Linear(512, 128))
    compiled = torch.compile(model, backend="aot_eager", dynamic=False)
    torch._dynamo.config.recompile_limit = 64
    with torch.no_grad(), Clock(STEPS, STEPS * BATCH):
        for step in range(STEPS):
            length = 8 + step // 40 if sys.argv[1] == "changing" else 22
            compiled(torch.ones(BATCH, length, 128))
