"""False alarms and power of the default `tracediff run`, on real runs of calibration_job.py. It needs Linux.

usage: python benchmarks/calibration.py FOLDER [--python PYTHON] [--machine quiet|neighbour] [--seconds N]

A job is measured against itself 40 times in all, and 10 times against itself with 6% planted. That is done on one
core, half of it beside a neighbour that takes its share of that core for moments. Trials that are already in
FOLDER are not made again, so the work can be done in parts.
"""

import argparse
import contextlib
import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tracediff

SCRIPT = Path(__file__).with_name("calibration_job.py")
MACHINES = ("quiet", "neighbour")
PLANTED = 0.06
TRIALS, PLANTED_TRIALS = {"torch": 6, "plain": 19}, (1, 5, 9)
"""On each machine. A trial of the torch job takes twice as long."""
NEIGHBOUR = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    time.sleep(random.uniform(0.2, 2))
    end = time.monotonic() + random.uniform(0.1, 1)
    while time.monotonic() < end:
        sorted(random.random() for _ in range(20_000))
"""


@contextlib.contextmanager
def neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def record(folder: Path, python: str, job: str, share: float) -> None:
    """One trial, whole or not at all. The two commands differ in their spelling, so that each has its own warm-up."""
    scratch = folder.with_name(f"unfinished-{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    commands = (shlex.join((python, str(SCRIPT), job, text)) for text in ("0", f"{share:.2f}"))
    run = (sys.executable, "-m", "tracediff", "run", "--captures", "captures", "--json", "result.json", *commands)
    if (done := subprocess.run(run, cwd=scratch, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    scratch.rename(folder)


def compared(folder: Path) -> dict:
    """Anew, so that a change to the statistics or the findings can be scored on the same captures."""
    return tracediff.compare(folder / "captures/baseline", folder / "captures/candidate").to_dict()


def unchanged_parts(result: dict) -> Iterator[tuple[str, bool]]:
    """For each function and module that has an interval and does not hold the planted cost, whether that holds zero."""
    functions = [
        node for node in result["graph"]["nodes"] if node["name"] not in ("<module>", "train", "tally", "audit")
    ]
    for kind, rows in (("functions", functions), ("modules", result["modules"])):
        yield from ((kind, row["low"] <= 0 <= row["high"]) for row in rows if row["low"] is not None)


def report(trials: dict[Path, tuple[str, str, float]]) -> None:
    rows, held = defaultdict(list), defaultdict(list)
    for folder, (job, machine, share) in trials.items():
        rows[share, job, machine].append(result := compared(folder))
        for kind, holds in unchanged_parts(result):
            held[kind].append(holds)
    print("| Planted | Job | Machine | Tries | `slower` | `faster` | Held the truth | Error | Interval | Pairs |")
    print("|---" * 10 + "|")
    for (share, job, machine), results in sorted(rows.items()):
        gaps = [{k: v / one["baseline"]["seconds_per_unit"] for k, v in one["gap"].items()} for one in results]
        cells = (
            *(f"{share:.0%}", job, machine, len(results)),
            *(sum(one["verdict"] == verdict for one in results) for verdict in ("slower", "faster")),
            sum(gap["low"] <= share <= gap["high"] for gap in gaps),
            f"{math.sqrt(statistics.mean((gap['delta'] - share) ** 2 for gap in gaps)):.1%}",
            f"±{statistics.median((gap['high'] - gap['low']) / 2 for gap in gaps):.1%}",
            f"{statistics.median(one['baseline']['repeats'] for one in results):g}",
        )
        print("|", " | ".join(map(str, cells)), "|")
    results = [one for own in rows.values() for one in own]
    whole = sum("took turns" not in one["precision"]["method"] for one in results)
    print(f"\n{whole} of {len(results)} trials fell back to whole runs.")
    for kind, holds in held.items():
        print(f"{sum(holds)} of {len(holds)} intervals of unchanged {kind} held zero.")
    for share in (0, PLANTED):
        found = [one["findings"] for key, own in rows.items() if key[0] == share for one in own]
        named = sum("audit" in str(own[0]["where"]) for own in found if own)
        print(f"With {share:.0%} planted, {sum(map(bool, found))} of {len(found)} had a finding; {named} led with it.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the torch job's interpreter")
    parser.add_argument("--machine", choices=MACHINES, help="record only this half")
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin no trial after this long")
    arguments, began = parser.parse_args(), time.monotonic()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    trials = {
        arguments.folder / f"{machine}-{job}-{number:02}": (job, machine, PLANTED * (number in PLANTED_TRIALS))
        for number in range(max(TRIALS.values()))
        for job, count in TRIALS.items()
        for machine in MACHINES
        if number < count
    }
    for folder, (job, machine, share) in trials.items():
        if not folder.exists() and arguments.machine in (None, machine):
            if time.monotonic() - began >= arguments.seconds:
                break
            print(f"Recording {folder}", file=sys.stderr)
            with neighbour() if machine == "neighbour" else contextlib.nullcontext():
                record(folder, arguments.python if job == "torch" else sys.executable, job, share)
    if not arguments.machine:
        report({folder: trial for folder, trial in trials.items() if folder.exists()})


if __name__ == "__main__":
    main()
