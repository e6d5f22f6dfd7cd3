"""Two real gloo ranks on loopback, under each launcher."""

import socket

import pytest

import tracediff
from capture.jobs import PYTHON, TRACEDIFF, finished, notices, steps

DDP = """
import os, sys, time
import torch
from torch import distributed
from torch.utils.data import DataLoader, default_collate

def collate_slowly(items):
    time.sleep(0.1)
    return default_collate(items)

def train(rank=None, slow_rank=None, traces=None):
    if rank is None:
        distributed.init_process_group("gloo")
    else:
        distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    slow = distributed.get_rank() == slow_rank
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loader = DataLoader(torch.rand(120, 4), batch_size=4, collate_fn=collate_slowly if slow else None)
    for batch in loader:
        model(batch).sum().backward()
    if traces:
        with torch.profiler.profile() as profile, torch.no_grad():
            distributed.all_reduce(torch.ones(4) * 2)
        profile.export_chrome_trace(f"{traces}/{distributed.get_rank()}.json")
    distributed.barrier()
    distributed.destroy_process_group()
"""
LIGHTNING = """
import sys
import pytorch_lightning as pl, torch

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

if __name__ == "__main__":
    trainer = pl.Trainer(barebones=True, max_epochs=1, accelerator="cpu", devices=2, strategy=sys.argv[1])
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.rand(240, 4), batch_size=4))
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(port, *flags):
    return (PYTHON, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port, *flags)


def assert_two_ranks(runs):
    assert [(run.rank, run.world_size, steps(run), run.steps.rows.sum()) for run in runs] == [
        (rank, 2, 30, 120) for rank in (0, 1)
    ]
    for run in runs:
        assert (run.complete, run.sampler, notices(run)) == (True, "timer", set())
        assert run.operators
        assert len(run.samples)


def test_torchrun_on_one_node_against_two_nodes_with_a_straggler(jobs):
    jobs.write("train.py", DDP, "train(**eval(sys.argv[1]))")
    (jobs.folder / "kineto").mkdir()
    even = jobs.record(*torchrun(free_port(), "--nproc-per-node", 2), "train.py", "dict(traces='kineto')")
    assert_two_ranks(even)

    port = free_port()
    nodes = [
        jobs.start(
            *(*TRACEDIFF, "capture", "-o", "nodes/", "--"),
            *(*torchrun(port, "--nnodes", 2, "--node-rank", node), "train.py", "dict(slow_rank=1)"),
        )
        for node in (1, 0)
    ]
    for done in list(map(finished, nodes)):
        assert done.returncode == 0, done.stderr
    assert len(list((jobs.folder / "nodes").iterdir())) == 2

    result = tracediff.compare(jobs.folder / "a.json", jobs.folder / "nodes")
    candidate = result.to_dict()["candidate"]
    assert (result.unit, candidate["ranks"], candidate["repeats"], candidate["steps"]) == ("step", 2, 1, 30)
    (finding,) = [finding for finding in result.findings() if finding["id"] == "straggler"]
    assert "rank 1" in finding["title"]
    assert finding["where"].startswith("collate_slowly (train.py")
    assert {"communication.wait", "data.collate"} <= {layer["id"] for layer in result.layers()}

    from_kineto = tracediff.load(jobs.folder / "kineto").to_dict()
    assert (from_kineto["ranks"], from_kineto["repeats"]) == (2, 1)


def test_mp_spawn(jobs):
    jobs.write("train.py", DDP, "if __name__ == '__main__': torch.multiprocessing.spawn(train, nprocs=2)")
    assert_two_ranks(jobs.record(PYTHON, "train.py"))


def test_accelerate_launch(jobs):
    jobs.write(
        "train.py",
        """
        import accelerate, torch
        accelerator = accelerate.Accelerator(cpu=True)
        loader = torch.utils.data.DataLoader(torch.rand(240, 4), batch_size=4)
        model, loader = accelerator.prepare(torch.nn.Linear(4, 4), loader)
        for batch in loader:
            accelerator.backward(model(batch).sum())
        accelerator.wait_for_everyone()
        accelerator.end_training()
        """,
    )
    # Without MPI, this flag is accelerate's only way to start several processes. They still choose the CPU.
    flags = ("--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port())
    assert_two_ranks(jobs.record("accelerate", "launch", *flags, "train.py"))


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning(jobs, strategy):
    jobs.write("train.py", LIGHTNING)
    assert_two_ranks(jobs.record(PYTHON, "train.py", strategy))
