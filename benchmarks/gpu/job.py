"""The CUDA jobs of check.py. Each times itself, and prints one TRUTH line.

usage: job.py NAME
"""

import contextlib
import json
import logging
import statistics
import sys
import time
import warnings

import torch
from torch import nn
from torch.utils.data import DataLoader

JOBS = {}
truth = {}


def job(*names):
    def register(function):
        JOBS.update(dict.fromkeys(names, function))
        return function

    return register


@contextlib.contextmanager
def stopwatch(steps):
    torch.cuda.synchronize()
    began = time.perf_counter()
    yield
    torch.cuda.synchronize()
    truth.update(steps=steps, seconds=time.perf_counter() - began)


def mlp(width, depth, rows):
    model = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU()))).cuda()
    return model, torch.rand(rows, width).cuda()


def warm_up(*tensors):
    """Load the libraries' kernels outside the stopwatch, without anything that counts as a step."""
    for tensor in tensors:
        square = tensor.detach().requires_grad_()
        torch.autograd.grad(nn.functional.linear(square, square, square[:, 0]).relu().square().mean(), square)


def audit(*_):
    """About 5 ms of pure Python."""
    total = 0
    for value in range(100_000):
        total = (total + value) & 0xFFFF


def train(model, compute_loss, steps, reads_loss=False):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    with stopwatch(steps):
        for _ in DataLoader(range(steps), batch_size=None):
            optimizer.zero_grad()
            loss = compute_loss()
            loss.backward()
            optimizer.step()
            if reads_loss:
                loss.item()


@job("large", "large-item", "large-hook", "large-item-hook", "large-doubled")
def large(name):
    model, rows = mlp(4096, 4, 4096 if "doubled" in name else 2048)
    if "hook" in name:
        model.register_forward_pre_hook(audit)
    train(model, lambda: model(rows).square().mean(), 200, "item" in name)


@job("small")
def small(_):
    model, rows = mlp(128, 3, 32)
    train(model, lambda: model(rows).square().mean(), 4000)


@job("small-lightning")
def lightning(_):
    import pytorch_lightning as pl

    model, rows = mlp(128, 3, 32)

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch, index):
            loss = self.model(rows).square().mean()
            self.log("loss", loss, batch_size=32)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-4)

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"), False)
    trainer = pl.Trainer(max_epochs=1, devices=1, **off)
    with stopwatch(4000):
        trainer.fit(Module(), DataLoader(range(4000), batch_size=None))


@job("bert", "bert-max-length")
def bert(name):
    import transformers

    mask = (torch.arange(256 if "max" in name else 48) < 48).long().repeat(128, 1).cuda()
    batch = {"input_ids": torch.randint(1, 999, mask.shape).cuda() * mask, "attention_mask": mask}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=1000, num_hidden_layers=2)).cuda()
    train(model, lambda: model(**batch).pooler_output.square().mean(), 100)


@job("before-and-after")
def before_and_after(_):
    """A loop bound by launches, which reports its usual step on either side of step 3000."""
    model, rows = mlp(128, 3, 32)
    times = []

    def compute_loss():
        times.append(time.perf_counter())
        return model(rows).square().mean()

    train(model, compute_loss, 6000)
    each = [after - before for before, after in zip(times, times[1:], strict=False)]  # noqa: RUF007
    truth["after_over_before"] = statistics.median(each[3600:]) / statistics.median(each[600:3000])


@job("accumulating")
def accumulating(_):
    """Mixed precision, with an update every 8 steps whose time on the device is clocked."""
    model, rows = mlp(4096, 6, 2048)
    optimizer, scaler, clocks = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(), []
    with stopwatch(800):
        for step in range(800):
            with torch.autocast("cuda"):
                loss = model(rows).square().mean()
            scaler.scale(loss).backward()
            if step % 8 == 7:
                clocks.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
                clocks[-1][0].record()
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                clocks[-1][1].record()
    truth["update_seconds"] = statistics.median(start.elapsed_time(end) for start, end in clocks) / 1e3 / 8


@job("graph-3", "graph-4", "graph-7")
def graph(name):
    """After so many ordinary steps, the whole step is captured, and then replayed."""
    model, rows = mlp(2048, 4, 1024)
    optimizer, side = torch.optim.SGD(model.parameters(), lr=1e-4), torch.cuda.Stream()

    def step():
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(int(name[-1])):
            step()
    torch.cuda.current_stream().wait_stream(side)
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        step()
        time.sleep(0.05)  # Long enough for several of the sampler's ticks.
    with stopwatch(800):
        for _ in range(800):
            recorded.replay()


@job("backward-hook")
def backward_hook(_):
    model, rows = mlp(128, 3, 32)
    model[0].weight.register_hook(audit)
    train(model, lambda: model(rows).square().mean(), 400)


@job("sorted-workers")
def sorted_workers(_):
    """Rows get longer along each epoch, arrive in one buffer on a second stream, and come from restarting workers."""
    model = nn.Sequential(nn.Embedding(10, 1024, padding_idx=0), nn.Linear(1024, 4096), nn.Linear(4096, 1024)).cuda()
    batches = [(torch.arange(128) <= length).long().repeat(64, 1) for length in range(128)]
    optimizer, side = torch.optim.SGD(model.parameters(), lr=1e-4), torch.cuda.Stream()
    buffer = batches[0].cuda()
    buffer.record_stream(side)
    with stopwatch(3 * len(batches)):
        for _ in range(3):
            for ids in DataLoader(batches, batch_size=None, num_workers=1, multiprocessing_context="fork"):
                optimizer.zero_grad()
                model(buffer.copy_(ids)).square().mean().backward()
                optimizer.step()
    truth["real_share"] = torch.stack(batches).float().mean().item()


@job("compiled")
def compiled(_):
    model, rows = mlp(2048, 4, 1024)
    fast = torch.compile(model, backend="cudagraphs")
    train(model, lambda: fast(rows).square().mean(), 600)


@job("ranks")
def ranks(_):
    """Even ranks that never set their device. With one GPU they share it, over gloo."""
    several = torch.cuda.device_count() > 1
    torch.distributed.init_process_group("nccl" if several else "gloo")
    rank = torch.distributed.get_rank()
    device = rank if several else 0
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(2048, 2048), nn.Linear(2048, 64)).to(device))
    rows, optimizer = torch.rand(2048, 2048, device=device), torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(200):
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize(device)
    assert not (device and torch._C._cuda_hasPrimaryContext(0)), "a context was opened on GPU 0"
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] != "ranks":
        warm_up(torch.rand(128, 128).cuda(), torch.rand(4096, 4096).cuda())
    JOBS[sys.argv[1]](sys.argv[1])
    print("\nTRUTH", json.dumps(truth), flush=True)
