"""Checks live capture on a CUDA GPU against the jobs' own stopwatches.

usage: python benchmarks/gpu/check.py [FOLDER] [--only WORD]

It needs torch, Lightning and transformers, and leaves its captures in FOLDER, `tracediff-gpu` by default. It has
not yet run on a GPU, so a check that fails may itself be at fault.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
from pathlib import Path

JOB = Path(__file__).resolve().with_name("job.py")
TRACEDIFF = (sys.executable, "-m", "tracediff")
CHECKS = []


def output_of(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=300, cwd=JOB.parent)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[-600:]}")
    return done.stdout


def truth_in(output):
    return json.loads(re.search(r"TRUTH (\{.*?\})", output)[1])


@functools.cache
def captured(name, *flags):
    """The capture's file, and what the job said of itself."""
    path = folder / f"{''.join((name, *flags)).replace(':', '')}.json.gz"
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2) if name == "ranks" else ()
    command = (sys.executable, *launcher, JOB.name, name)
    truth = truth_in(output_of(*TRACEDIFF, "capture", "-o", path, *flags, "--", *command))
    path.with_name(path.name.replace(".json.gz", ".truth")).write_text(json.dumps(truth))
    return path, truth


@functools.cache
def compared(baseline, candidate):
    return json.loads(output_of(*TRACEDIFF, "compare", captured(baseline)[0], captured(candidate)[0], "--json", "-"))


def layer(result, name, key="delta"):
    return sum(row[key] for row in result["layers"] if f"{row['id']}.".startswith(f"{name}."))


def each_ms(truth):
    return 1e3 * truth["seconds"] / truth["steps"]


def check(title):
    def register(function):
        CHECKS.append((title, function))

    return register


def pair(baseline, candidate, title, holds):
    """The gap must be the stopwatches', within a tenth of the slower side, and `holds` must be true of the answer."""

    @check(f"{baseline} against {candidate}: {title}")
    def _():
        result = compared(baseline, candidate)
        before, after = (each_ms(captured(name)[1]) for name in (baseline, candidate))
        units = {"step": 1, "sample": result["candidate"]["samples"] or 0, "run": 1}[result["unit"]]
        gap = 1e3 * result["gap"]["delta"] * units / (1 if result["unit"] == "step" else result["candidate"]["steps"])
        ids = [finding["id"] for finding in result["findings"] if finding["paid"] != "once"]
        right = abs(gap - (after - before)) < 0.1 * max(before, after) and holds(result, ids)
        return right, f"{before:.2f} to {after:.2f} ms; gap {gap:+.2f} ms, {result['verdict']}, {ids[:3]}"


def is_small(result, finding):
    return finding["paid"] == "once" or finding["seconds"] < 0.05 * result["baseline"]["seconds_per_unit"]


def costs_nothing(result, _):
    return all(is_small(result, finding) for finding in result["findings"])


pair("small", "small-lightning", "the host pays", lambda result, ids: "fixed_overhead" in ids)
pair("large", "large-item", "a long wait that costs almost nothing", costs_nothing)
pair("large", "large-hook", "a hook that queued work hides", costs_nothing)
pair(
    "large-item", "large-item-hook", "the same hook costs once the queue is drained", lambda _, ids: ids[:1] == ["hook"]
)
pair("large-hook", "large-item-hook", "the read exposes the hook", lambda _, ids: "device_sync" in ids)
pair("bert", "bert-max-length", "padding", lambda _, ids: ids[:1] == ["padding"])


@check("the device's work is in the step times, and each side is bound by what it should be")
def _():
    sides = (("small", "host"), ("large", "device"), ("large-doubled", "device"))
    runs = [json.loads(output_of(*TRACEDIFF, "show", captured(name)[0], "--json", "-")) for name, _ in sides]
    ratios = [run["loop_seconds"] / captured(name)[1]["seconds"] for run, (name, _) in zip(runs, sides, strict=True)]
    bounds = [run["bound"] for run in runs]
    right = bounds == [bound for _, bound in sides] and all(abs(ratio - 1) < 0.05 for ratio in ratios)
    return right, f"{[round(ratio, 3) for ratio in ratios]} times the stopwatch, {bounds}"


@check("capture leaves a job that is bound by the device as fast as it was")
def _():
    bare = each_ms(truth_in(output_of(sys.executable, JOB, "large")))
    found = 1e3 * compared("large", "large-item")["baseline"]["seconds_per_unit"]
    return abs(found / bare - 1) < 0.05, f"{found:.2f} ms a step, and {bare:.2f} ms uncaptured"


@check("the operator window leaves later steps no slower")
def _():
    usual, kernels = (
        captured("before-and-after", "--steps", "3000:", *flags)[1]["after_over_before"]
        for flags in ((), ("--kernels",))
    )
    return usual < 1.1, f"{usual:.3f} times as long, sampling included; {kernels:.3f} with --kernels"


@check("an update every 8 steps, with unscaling and clipping, is the optimizer's")
def _():
    result = compared("accumulating", "accumulating")
    found, true = layer(result, "compute.optimizer", "candidate"), captured("accumulating")[1]["update_seconds"]
    right = abs(found - true) < 0.05 * result["candidate"]["seconds_per_unit"] and found > true / 2
    return right, f"{1e3 * found:.2f} ms a step, truly {1e3 * true:.2f} ms"


@check("a job may capture its own graph at any step, and each replay is a step")
def _():
    names = ("graph-3", "graph-4", "graph-7")
    runs = [compared(name, name)["candidate"] for name in names]
    ratios = [1e3 * run["seconds_per_unit"] / each_ms(captured(name)[1]) for run, name in zip(runs, names, strict=True)]
    steps = [run["steps"] for run in runs]
    right = steps == [803, 804, 807] and all(abs(ratio - 1) < 0.1 for ratio in ratios)
    return right, f"{steps} steps, {[round(ratio, 3) for ratio in ratios]} times the stopwatch"


@check("a hook on autograd's thread is named")
def _():
    first = compared("small", "backward-hook")["findings"][0]
    return "audit" in f"{first['title']} {first['where']}", first["title"]


@check("forked workers live, and padding is counted along sorted data in a reused buffer")
def _():
    padding = compared("sorted-workers", "sorted-workers")["candidate"]["padding"]
    found, true = padding["real"] / padding["width"], captured("sorted-workers")[1]["real_share"]
    return abs(found - true) < 0.2, f"{found:.0%} real in {padding['batches']} batches, truly {true:.0%}"


@check("torch.compile's graphs run, and are counted once")
def _():
    steps = compared("compiled", "compiled")["candidate"]["steps"]
    return steps == 600, f"{steps} steps"


@check("even ranks have no straggler, and none opens a context on another's GPU")
def _():
    spent = [rank["communication"] / rank["seconds"] for rank in compared("ranks", "ranks")["candidate"]["per_rank"]]
    return len(spent) == 2 and max(spent) - min(
        spent
    ) < 0.15, f"shares in communication: {[round(s, 2) for s in spent]}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("tracediff-gpu"))
    parser.add_argument("--only", default="", metavar="WORD", help="run the checks whose title holds this")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for title, function in CHECKS:
        if arguments.only in title:
            try:
                right, figures = function()
            except (RuntimeError, LookupError, TypeError, subprocess.TimeoutExpired) as error:
                right, figures = False, repr(error)
            results.append(right)
            print(f"{'right' if right else 'WRONG'}  {title}\n       {figures}", flush=True)
    print(f"{sum(results)} of {len(results)} right")
    sys.exit(not all(results))
