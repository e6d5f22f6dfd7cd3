"""Is the sampler unbiased? Plants costs of several kinds, and sets each sampled share against the job's own clock.

usage: shares.py [--seconds N] [--sampler NAME] PYTHON...

Each figure is the sampled share minus the true one, in points of the loop's time. It exits with 1 past five points.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tracediff import readers

JOB = Path(__file__).with_name("shares_job.py")
MOST_POINTS = 5


def errors(python, sampler, seconds, words):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        launcher = [sys.executable, "-m", "tracediff", "capture", "-o", path, "--sampler", sampler, "--"]
        done = subprocess.run([*launcher, python, JOB, str(seconds), *words], check=True, capture_output=True)
        (run,) = readers.read(path)
    assert run.sampler == sampler, f"{python} was sampled by {run.sampler}"
    truth, found = json.loads(done.stdout), Counter()
    for samples in (run.samples, *(thread.samples for thread in run.threads)):
        for stack, weight_ns in zip(samples.stack, samples.weight_ns, strict=True):
            for name in {run.frames[frame].function for frame in run.stacks[stack]}:
                found[name] += weight_ns / 1e9
    points = {name: 100 * (found[name] - true) / truth["loop"] for name, true in truth["planted"].items()}
    return points, any(notice.id == "sampler_late" for notice in run.notices)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--sampler", choices=["timer", "portable"])
    arguments = parser.parse_args()
    worst = 0
    for python in arguments.pythons:
        version = subprocess.run([python, "--version"], check=True, capture_output=True, text=True).stdout.strip()
        for sampler in [arguments.sampler] if arguments.sampler else ["timer", "portable"]:
            for words in ((), ("threaded",)):
                found, warned = errors(python, sampler, arguments.seconds, words)
                worst = max(worst, *map(abs, found.values()))
                figures = ", ".join(f"{name} {points:+.1f}" for name, points in found.items())
                print(f"{version}, {sampler}: {figures}{' (warned of late samples)' * warned}", flush=True)
    print(f"worst: {worst:.1f} points")
    sys.exit(int(worst > MOST_POINTS))


if __name__ == "__main__":
    main()
