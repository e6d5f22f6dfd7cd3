"""Jobs with several threads: whose steps count, and whose stacks are kept."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader


def counted(run):
    return int(run.steps.count.sum()), int(run.steps.rows.sum())


def seconds_in(run, samples, function):
    holds = [any(run.frames[frame].function == function for frame in run.stacks[stack]) for stack in samples.stack]
    return samples.weight_ns[holds].sum() / 1e9 if holds else 0


class Slow(nn.Linear):
    seconds = 0.005

    def forward(self, rows):
        time.sleep(self.seconds)
        return super().forward(rows)


def encode(seconds=0.005):
    time.sleep(seconds)


@pytest.mark.parametrize("transform", [nn.Tanh(), nn.LayerNorm(4)])
@pytest.mark.parametrize("trains", [False, True])
def test_a_prefetcher_that_calls_a_module_does_not_take_over_the_loop(record, transform, trains):
    model, batches = Slow(4, 4), queue.Queue(2)

    def produce():
        for rows in DataLoader(torch.ones(240, 4), batch_size=8):
            batches.put(torch.stack([transform(row).detach() for row in rows]))

    def job():
        threading.Thread(target=produce, name="prefetcher").start()
        for _ in range(30):
            loss = model(batches.get()).sum()
            if trains:
                loss.backward()

    run = record(job)
    assert (counted(run), run.operator_steps) == ((30, 240), 3)
    assert seconds_in(run, {thread.name: thread for thread in run.threads}["prefetcher"].samples, "produce") > 0.05


@pytest.mark.parametrize("fresh_threads", [False, True])
def test_a_pool_runs_the_loop_and_the_main_thread_is_kept_beside_it(record, fresh_threads):
    model = Slow(4, 4)
    model.seconds = 0.05  # Many ticks long, so that a late look changes little.

    def job():
        pools = [ThreadPoolExecutor(1) for _ in range(20 if fresh_threads else 3)]
        for number in range(20):
            pools[number % len(pools)].submit(model, torch.ones(2, 4)).result()
            encode(0.05)
        for pool in pools:
            pool.shutdown()

    run = record(job, operators=False)
    everywhere = [run.samples, *(thread.samples for thread in run.threads)]
    assert counted(run) == (20, 40)
    assert sum(seconds_in(run, samples, "encode") for samples in everywhere) == pytest.approx(1.0, rel=0.3)
    assert seconds_in(run, run.samples, "forward") == pytest.approx(1.0, rel=0.3)
    # No instant counts twice. Time spent waiting for a core may have no sample.
    assert 1.4e9 < run.samples.weight_ns.sum() < 1.05 * run.wall_ns


def test_a_monitor_that_spins_is_told_from_a_thread_that_waits(record):
    """The monitor spins for a set CPU time, of which a busy machine may give it little in each second."""
    done, model, cpu_seconds = threading.Event(), Slow(4, 4), 0.3

    def spin():
        while time.thread_time() < cpu_seconds:
            sum(range(1000))
        done.set()

    def job():
        for target in (done.wait, spin):
            threading.Thread(target=target, name=target.__name__).start()
        while not done.is_set():
            model(torch.ones(2, 4))

    threads = {thread.name: thread.samples for thread in record(job).threads}
    running = {name: own.weight_ns[own.blocked == 0].sum() / 1e9 for name, own in threads.items()}
    assert running["spin"] > cpu_seconds / 10
    assert running["wait"] < 0.3 * threads["wait"].weight_ns.sum() / 1e9
    assert len(threads["wait"]) < 10
