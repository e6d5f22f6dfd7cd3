"""Record the noise that tests/stats/test_coverage.py draws from.

usage: python benchmarks/record_noise.py CALIBRATION [--python PYTHON] > tests/stats/noise.json

`pairs` are those of the trials in the folder CALIBRATION, from calibration.py, in which nothing was planted: the
logarithm of each one's ratio, and its turns. `runs` are plain runs of the torch job, one after the other: for each five
steps, the microseconds of fetching, the forward pass, the backward pass and the update.
"""

import argparse
import json
import math
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from calibration import PLANTED_TRIALS, SCRIPT

from tracediff.profile.form import Stage
from tracediff.profile.sides import load_side
from tracediff.profile.turns import TIMED_TURNS, is_timed
from tracediff.stats.repeated import in_rounds

RUNS, STEPS, WARM_UP = 48, 200, 10


def pairs(folder: Path) -> dict[str, list[tuple[float, int]]]:
    found = defaultdict(list)
    for trial in sorted(folder.glob("*-*-[0-9][0-9]")):
        kind, _, number = trial.name.rpartition("-")
        if int(number) not in PLANTED_TRIALS and not kind.startswith("unfinished"):
            sides = (in_rounds(load_side(trial / "captures" / name)) for name in ("baseline", "candidate"))
            for pair in filter(lambda pair: is_timed(pair[0].run), zip(*sides, strict=True)):
                before, after = (run.seconds_at(Stage.STEADY) or run.total for run in pair)
                found[kind].append(
                    (round(math.log(after / before), 4), min(run.run.counters[TIMED_TURNS] for run in pair))
                )
    return found


def plain_run(python: str) -> list[list[int]]:
    output = subprocess.run([python, SCRIPT, "torch", "0", "0.6"], capture_output=True, check=True).stdout
    parts = np.diff(json.loads(output.removeprefix(b"TRUTH"))["marks"]).reshape(-1, 4)[WARM_UP : WARM_UP + STEPS]
    return np.round(parts.reshape(-1, 5, 4).sum(axis=1) * 1e6).astype(int).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the torch job's interpreter")
    arguments = parser.parse_args()
    noise = {"pairs": pairs(arguments.calibration), "runs": [plain_run(arguments.python) for _ in range(RUNS)]}
    print(json.dumps(noise, separators=(",", ":")))


if __name__ == "__main__":
    main()
