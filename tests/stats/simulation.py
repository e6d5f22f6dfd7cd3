"""Runs of a made-up job whose true gap is known, on a made-up machine or with recorded times."""

import functools
import math

import numpy as np
from scipy.signal import lfilter

from tracediff.engine import compare
from tracediff.frameworks import rules
from tracediff.model.frames import Frame
from tracediff.model.run import Operator, Run, Samples, Steps, column
from tracediff.profile.reduce import reduce
from tracediff.profile.sides import side_of

TICK_NS = 5_000_000
STEP_SECONDS = 0.004
JITTER, UNEVENNESS, STEP_NOISE = 0.035, 0.2, 0.2
FRAMES = (
    Frame("<module>", "train.py", 1),
    Frame("Module._call_impl", "torch/nn/modules/module.py", 1, "library"),
    Frame("Linear.forward", "torch/nn/modules/linear.py", 1, "library"),
    Frame("backward", "torch/autograd/__init__.py", 1, "library"),
    Frame("default_collate", "torch/utils/data/_utils/collate.py", 1, "library"),
    Frame("augment", "train.py", 9),
)
STACKS = {"compute.forward": (0, 1, 2), "compute.backward": (0, 3), "data.collate": (0, 4), "user": (0, 5)}
SHARES = {"compute.forward": 0.3, "compute.backward": 0.4, "data.collate": 0.1, "user": 0.2}
OPERATORS = (Operator("aten::mm", "[[32,8],[8,8]]", "float,float", 3, 3000, 3000),)
OTHER_OPERATORS = (Operator("aten::bmm", "[[1,32,8],[1,8,8]]", "float,float", 3, 3000, 3000),)
table = functools.cache(lambda: rules.load(()))


def wandering(rng, count, deviation, correlation):
    """A stationary series in which each value remembers the one before."""
    shocks = rng.normal(0, deviation, count)
    shocks[1:] *= math.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)


def factor(logarithm, deviation):
    """With a mean of 1."""
    return np.exp(logarithm - deviation**2 / 2)


def run(rng, *, slowness=1.0, added=None, steps=500, **fields):
    """`added` holds shares of the usual step, by layer. Steps are correlated, and each layer adds noise of its own."""
    shares = np.array([share + (added or {}).get(layer, 0) for layer, share in SHARES.items()])
    shares = shares * factor(rng.normal(0, JITTER, len(shares)), JITTER)
    shares[2:] *= slowness ** rng.normal(0, UNEVENNESS)  # A neighbour slows Python and operators unequally.
    step_ns = STEP_SECONDS * 1e9 * slowness * factor(wandering(rng, steps, STEP_NOISE, 0.8), STEP_NOISE)
    own_noise = np.column_stack([factor(wandering(rng, steps, STEP_NOISE, 0.8), STEP_NOISE) for _ in shares])
    return sampled(rng, np.outer(step_ns, shares) * own_noise, **fields)


def sampled(rng, spans_ns, **fields):
    """The capture of a job that spent these times, with a row for each step and a column for each of `STACKS`."""
    (steps, layers), ends = spans_ns.shape, np.cumsum(spans_ns)
    times = np.arange(rng.uniform(0, TICK_NS), ends[-1], TICK_NS)
    edges = column(np.append(0, ends[layers - 1 :: layers]))
    ones = np.ones(steps, dtype=np.int64)
    stack = column(np.searchsorted(ends, times) % layers)
    return Run(
        "capture",
        int(edges[-1]),
        FRAMES,
        tuple(STACKS.values()),
        Samples(column(times), stack, np.full(len(times), TICK_NS)),
        Steps(edges[:-1], edges[1:], ones, 32 * ones, 0 * ones),
        **({"sampler": "timer", "tick_ns": TICK_NS, "operators": OPERATORS, "operator_steps": 3} | fields),
    )


def side(runs):
    return side_of("simulated", [reduce(one, table()) for one in runs])


def compared(baselines, candidates):
    return compare(side(baselines), side(candidates))


def rounds(rng, slownesses, added=None, **fields):
    """Both sides' runs in the order AB BA AB, each on the machine as it is at its turn."""
    sides = [], []
    for turn, slowness in enumerate(slownesses):
        index, counters = (turn + 1) // 2 % 2, {"round": turn // 2 + 1}
        sides[index].append(run(rng, slowness=slowness, added=added if index else None, counters=counters, **fields))
    return sides
