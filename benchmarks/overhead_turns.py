"""For overhead.py: one loop in which the collectors are switched off and on every few steps.

usage: overhead_turns.py plain|lightning|clocked [wide]

The machine's speed changes over seconds, so turns of some 25 ms share it. `clocked` is the plain loop with a clock on
either side of each probe. `wide` takes a model of four times the width, for half as many steps. Switching reaches
into the collectors, which have no use for it themselves.
"""

import json
import random
import sys
import tempfile
import threading
from pathlib import Path
from time import perf_counter_ns

import torch
from overhead_job import STEPS, WIDTH, Loop
from torch.optim.optimizer import _global_optimizer_post_hooks as optimizer_hooks
from torch.utils.data.dataloader import _BaseDataLoaderIter

import tracediff
from tracediff_collectors import recorder

TURN = 20
SETTLING = 2
"""A switch empties the interpreter's caches, so the first steps after one are left out on both sides."""
PROBED = ((_BaseDataLoaderIter, "__next__"), (torch.autograd, "backward"), (torch.nn.Module, "__call__"))
BEHIND_PROBES = (*PROBED[:2], (torch.nn.Module, "_call_impl"))


class Turns(Loop):
    """Half of its steps are captured, and half are bare."""

    def __init__(self, clock_probes, steps=STEPS, width=WIDTH):
        super().__init__(2 * steps, width)
        self.clock_probes = clock_probes
        self.order = [side for _ in range(steps // TURN) for side in random.sample(("bare", "captured"), 2)]
        self.turns = {"bare": [], "captured": []}
        self.side, self.steps, self.began_ns, self.paused_ns, self.between_ns = None, 0, 0, 0, 0
        self.awake = threading.Event()
        self.awake.set()
        if clock_probes:
            for owner, name in BEHIND_PROBES:
                setattr(owner, name, self.clocked(getattr(owner, name), -1))
        self.functions = {"bare": [getattr(*place) for place in PROBED]}
        # With the probes clocked, a bare step pays for the clocks around a hook that does nothing.
        self.hooks = {"bare": {0: self.clocked(slice, 1)} if clock_probes else {}}

    def clocked(self, function, sign):
        def call(*args, **kwargs):
            self.between_ns -= sign * perf_counter_ns()
            try:
                return function(*args, **kwargs)
            finally:
                self.between_ns += sign * perf_counter_ns()

        return call

    def meet_collectors(self):
        self.functions["captured"] = [getattr(*place) for place in PROBED]
        self.hooks["captured"] = dict(optimizer_hooks)
        if self.clock_probes:
            self.hooks["captured"] = {key: self.clocked(hook, 1) for key, hook in optimizer_hooks.items()}
            self.functions = {side: [self.clocked(one, 1) for one in own] for side, own in self.functions.items()}
        self.sampler = recorder.active.sampling.sampler
        watcher = recorder.active.watcher
        watcher._work = lambda work=watcher._work: self.awake.wait() and work()

    def loss(self, rows):
        self.steps += 1
        if self.steps % TURN == 0:
            if self.side:
                self.turns[self.side].append((perf_counter_ns() - self.began_ns, self.between_ns, self.sampler.own_ns))
            self.switch(self.order.pop())
        elif self.steps % TURN == SETTLING:
            self.began_ns, self.between_ns, self.sampler.own_ns = perf_counter_ns(), 0, 0
        return torch.nn.functional.mse_loss(self.model(rows), rows)

    def switch(self, side):
        for place, function in zip(PROBED, self.functions[side], strict=True):
            setattr(*place, function)
        optimizer_hooks.clear()
        optimizer_hooks.update(self.hooks[side])
        if side == "bare" and self.side != "bare":
            self.pause()
        elif side == "captured" and self.side == "bare":
            self.resume()
        self.side = side

    def pause(self):
        """The collectors' thread stops at its next tick, and the timer at once."""
        self.awake.clear()
        if self.sampler.timer:
            self.sampler.timer.fire(0, 0)
        self.paused_ns = perf_counter_ns()

    def resume(self):
        """For the collectors, no time has passed: they sample and write as often as with no bare steps."""
        active, sampler = recorder.active, self.sampler
        away_ns = perf_counter_ns() - self.paused_ns
        active._flushed_ns += away_ns
        active.follower._snapshot_ns += away_ns
        active.threads.loop.due_ns += away_ns
        sampler._counted_ns += away_ns
        sampler._looked_ns += away_ns
        if sampler.timer:
            sampler.use_timer(sampler.timer)
        self.awake.set()

    def seconds_per_step(self):
        return {
            f"{side} {name}": sum(column) / len(column) / (TURN - SETTLING) / 1e9
            for side, turns in self.turns.items()
            for name, column in zip(("step", "probes", "sampler"), zip(*turns, strict=True), strict=True)
        }


def measure(variant, wide=False):
    loop = Turns(variant == "clocked", *((STEPS // 2, 4 * WIDTH) if wide else ()))
    with tempfile.TemporaryDirectory() as folder, tracediff.capture(Path(folder, "run.json")):
        loop.meet_collectors()
        loop.lightning() if variant == "lightning" else loop.plain()
        loop.awake.set()
    return loop


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], "wide" in sys.argv).seconds_per_step()))
