"""What `tracediff run` and hyperfine each make of a planted 6% in a job of five seconds, given the same time.

usage: python benchmarks/against_hyperfine.py [--trials N]

hyperfine gets the time that `run` took to reach its interval. It makes no interval, so its runs are given Welch's.
"""

import argparse
import json
import math
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tracediff.stats import spread

JOB = Path(__file__).resolve().with_name("calibration_job.py")
COMMANDS = [shlex.join((sys.executable, str(JOB), "plain", share, "5.5")) for share in ("0", "0.06")]


def trial(folder: str) -> str:
    began, run = time.monotonic(), (sys.executable, "-m", "tracediff", "run", "--json", "ours.json", *COMMANDS)
    with subprocess.Popen(run, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        known = max(time.monotonic() - began for line in process.stderr if re.search(r"After \d+ (pair|round)", line))
    explained, result = time.monotonic() - began, json.loads(Path(folder, "ours.json").read_text())
    ours = [result["gap"][key] / result["baseline"]["seconds_per_unit"] for key in ("delta", "low", "high")]
    runs = max(2, round(known / (result["baseline"]["wall_seconds"] + result["candidate"]["wall_seconds"])))
    hyperfine = ("hyperfine", "--shell=none", f"--runs={runs}", "--export-json=theirs.json", *COMMANDS)
    subprocess.run(hyperfine, cwd=folder, capture_output=True, check=True)
    before, after = (one["times"] for one in json.loads(Path(folder, "theirs.json").read_text())["results"])
    ratio, factor = sum(after) / sum(before), math.exp(spread.of_log_ratio(before, after, paired=False).margin())
    shown, plain = "{:+.1%} ({:+.1%} to {:+.1%})".format, statistics.mean(before + after)
    theirs = shown(ratio - 1, ratio / factor - 1, ratio * factor - 1)
    return f"| {plain:.1f} s | {shown(*ours)} | {known:.0f} s | {explained:.0f} s | {theirs}, {runs} runs a side |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=3)
    trials = parser.parse_args().trials
    print("| A plain run | `run` | Known after | Explained after | hyperfine |\n|---|---|---|---|---|")
    for _ in range(trials):
        with tempfile.TemporaryDirectory() as folder:
            print(trial(folder), flush=True)


if __name__ == "__main__":
    main()
