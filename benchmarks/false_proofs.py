"""How often `run --verify` proves a harmless change.

usage: false_proofs.py [TRIES]

The candidate really is slower, by a constant at its script's top level, which no experiment can undo since the two
scripts have different names. It also has three harmless changes: a flag, a variable and an edit to the costly function.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

KIT = """
def work(rounds):
    {name} = 0
    for number in range(rounds):
        {name} += number * number
    return {name}
"""
JOB = """
import argparse
from kit import work
from tracediff_collectors import step

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed
for _ in range(100):
    step(1)
    work({rounds} + seed)
"""
ROUNDS, SLOWDOWNS = 80_000, (1.5, 2.0, 3.0, 4.0)


def one_try(slowdown):
    with tempfile.TemporaryDirectory() as folder:
        for side, name, rounds in (("old", "total", ROUNDS), ("new", "result", round(slowdown * ROUNDS))):
            Path(folder, side).mkdir()
            Path(folder, side, "kit.py").write_text(KIT.format(name=name))
            Path(folder, side, f"{side}.py").write_text(JOB.format(rounds=rounds))
        commands = f"{sys.executable} old/old.py", f"TOKENIZERS_PARALLELISM=false {sys.executable} new/new.py --seed 1"
        words = [
            sys.executable,
            "-m",
            "tracediff",
            "run",
            "--verify",
            "--budget",
            "6",
            "--no-operators",
            "--json",
            "-",
            *commands,
        ]
        result = json.loads(subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
    return [experiment["outcome"] for experiment in (result["proof"] or {"experiments": []})["experiments"]]


def main():
    tries, outcomes, fooled = int(sys.argv[1]) if sys.argv[1:] else 20, Counter(), 0
    for number in range(tries):
        found = one_try(SLOWDOWNS[number % len(SLOWDOWNS)])
        outcomes.update(found)
        fooled += "proved" in found
        print(f"After {number + 1} tries, {fooled} proved a change. Experiments: {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
