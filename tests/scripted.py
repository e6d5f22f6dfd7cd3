"""Runs written out by hand, in which every instant has a known stack."""

import functools

import numpy as np

from tracediff import engine
from tracediff.frameworks import rules
from tracediff.model.builder import StackTable
from tracediff.model.frames import marker, python_frame
from tracediff.model.run import Operator, Passes, Run, Samples, Steps, column
from tracediff.profile.reduce import reduce
from tracediff.profile.sides import side_of

MAIN = "train.py:<module>"
CALL = "@torch/nn/modules/module.py:Module._call_impl"
FORWARD = (CALL, "train.py:Net.forward", CALL, "@torch/nn/modules/linear.py:Linear.forward")
BACKWARD = ("@torch/_tensor.py:Tensor.backward", "@torch/autograd/graph.py:_engine_run_backward")
UPDATE = ("@torch/optim/sgd.py:SGD.step",)
FETCH = ("@torch/utils/data/dataloader.py:_BaseDataLoaderIter.__next__",)
FIT = ("@pytorch_lightning/trainer/trainer.py:Trainer.fit", "@pytorch_lightning/loops/fit_loop.py:_FitLoop.advance")
DISPATCH = "@pytorch_lightning/trainer/call.py:_call_callback_hooks"
PLAIN = {(MAIN, *FETCH): 100, (MAIN, *FORWARD): 300, (MAIN, *BACKWARD): 500, (MAIN, *UPDATE): 100}
IMPORT = (MAIN, "!importlib/_bootstrap.py:_find_and_load", "@torch/__init__.py:<module>")
OPERATORS = (Operator("aten::mm", "[[32,8],[8,8]]", "float,float", 3, 2_400_000, 2_400_000),)


def frame(text, root="/env/lib/python3.11/site-packages"):
    """`file:function`, with `@` before a library's file and `!` before the standard library's, or `<marker>`."""
    if text.startswith("<"):
        return marker(text[1:-1])
    file, _, name = text.partition(":")
    return python_frame(name, file.replace("@", f"{root}/").replace("!", "/usr/lib/python3.11/"), 1)


def scripted(costs, steps=200, rows=32, startup_us=1000, flags=None, **facts):
    """`costs` gives each stack's microseconds in a step, or is a function from the step's number to that."""
    table, samples, bounds = StackTable(), [], [startup_us * 1000]
    indices = {}
    for step in range(steps):
        now = bounds[-1]
        for stack, microseconds in (costs(step) if callable(costs) else costs).items():
            if stack not in indices:
                indices[stack] = table.stack(table.frame(frame(text)) for text in stack)
            if microseconds:
                samples.append((now, indices[stack], round(microseconds * 1000)))
                now += samples[-1][2]
        bounds.append(now)
    marks = column([(flags or {}).get(step, 0) for step in range(steps)])
    ones = np.ones(steps, dtype=np.int64)
    facts = {"operators": OPERATORS, "operator_steps": 3, "sampler": "timer", "tick_ns": 50_000, **facts}
    return Run(
        "capture",
        bounds[-1],
        table.frames,
        table.stacks,
        Samples(*column(samples).reshape(-1, 3).T),
        Steps(column(bounds[:-1]), column(bounds[1:]), ones, rows * ones, marks),
        **facts,
    )


class Job:
    """A whole job, told in order, and sampled by a timer as the collectors would."""

    TICK_NS = 381_966
    """In the golden ratio to a millisecond, so that it keeps in step with no loop."""

    def __init__(self):
        self.table, self.now = StackTable(), 0
        self.spans, self.steps, self.passes = [], [], []

    def do(self, stack, milliseconds):
        self.now += round(milliseconds * 1e6)
        self.spans.append((self.now, self.stack(stack)))
        return self

    @functools.cache  # noqa: B019
    def stack(self, texts):
        return self.table.stack(self.table.frame(frame(text)) for text in texts)

    def train(self, steps, costs=PLAIN, rows=32, under=(), epoch=False):
        """`costs` are in microseconds, and `under` are the functions between the script's top and them."""
        for step in range(steps):
            start = self.now
            for stack, microseconds in costs.items():
                self.do((stack[0], *under, *stack[1:]), microseconds / 1000)
            self.steps.append((start, self.now, rows, int(epoch and not step)))
        return self

    def infer(self, passes, milliseconds, under=(), evaluating=False):
        start = self.now
        for _ in range(passes):
            self.do((MAIN, *under, *FORWARD), 0.8 * milliseconds).do((MAIN, *under), 0.2 * milliseconds)
        self.passes.append((start, self.now, passes, evaluating))
        return self

    def run(self, **facts):
        ends, stacks = column(self.spans).T
        times = np.arange(self.TICK_NS // 2, self.now, self.TICK_NS)
        samples = Samples(times, stacks[np.searchsorted(ends, times)], np.full(len(times), self.TICK_NS))
        steps = Steps()
        if self.steps:
            starts, ends, rows, flags = column(self.steps).T
            last = max([ends[-1], *(end for _, end, *_ in self.passes)])
            steps = Steps(starts, np.append(starts[1:], last), np.ones_like(rows), rows, flags)
            facts = {"operators": OPERATORS, "operator_steps": 3, "counters": {"backwards": len(rows)}, **facts}
        facts = {"sampler": "timer", "tick_ns": self.TICK_NS, **facts}
        passes = Passes(*column(self.passes).reshape(-1, 4).T)
        return Run("capture", self.now, self.table.frames, self.table.stacks, samples, steps, passes=passes, **facts)


def side(*runs):
    return side_of("run", [reduce(run, rules.load()) for run in runs])


def compared(baseline, candidate, **options):
    return engine.compare(side(baseline), side(candidate), **options)


def changes_us(result):
    return {layer.id: round(layer.delta * 1e6, 3) for layer in result.layers if abs(layer.delta) > 1e-12}


def slowed(factor, costs=PLAIN):
    return {stack: cost * (factor if stack[1:] in (FORWARD, BACKWARD) else 1) for stack, cost in costs.items()}


def facts(finding):
    """The baseline's and the candidate's value of each kind of fact, or its subject if it has no values."""
    found = finding.cause.facts
    return {fact.kind: fact.subject if fact.candidate is None else (fact.baseline, fact.candidate) for fact in found}


def blamed(finding):
    return [(change.name, change.baseline, change.candidate) for change in finding.cause.blamed]
