"""False alarms and power of the verdicts, on real runs of calibration_job.py.

usage: python benchmarks/calibration.py FOLDER [--trials N] [--python PYTHON]

A trial records the job twice a round, with the order and default rounds of `tracediff run`. Every second trial also
records it with 10% and with 40% planted in `data.collate`, each next to the runs that it is compared with. Trials that
are already in FOLDER are not recorded again, so a change to the statistics can be scored on the same captures.
"""

import argparse
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tracediff.capture.command import Command
from tracediff.capture.interleave import DEFAULT_ROUNDS, Job, Series, turns
from tracediff.engine import compare
from tracediff.model.results import Comparison
from tracediff.profile.sides import Side, load_side, side_of
from tracediff_collectors.options import Options

SCRIPT = Path(__file__).with_name("calibration_job.py")
SHARES = {"planted-10": 0.1, "first": 0.0, "second": 0.0, "planted-40": 0.4}
PAIRS = {"itself": ("first", "second"), "+10%": ("first", "planted-10"), "+40%": ("second", "planted-40")}
PLANTED_LAYER = "data.collate"


def record(folder: Path, python: str, planted: bool) -> None:
    """One trial, whole or not at all."""
    scratch = folder.with_name("unfinished")
    shutil.rmtree(scratch, ignore_errors=True)
    series = Series(scratch)
    jobs = [
        Job(name, Command((python, str(SCRIPT), str(share)), {}), Options(""))
        for name, share in SHARES.items()
        if planted or not share
    ]
    series.record(jobs[0], 0)  # All the jobs read the same files.
    for number, job in turns(jobs, DEFAULT_ROUNDS):
        series.record(job, number)
    scratch.rename(folder)


def comparisons(trials: list[dict[str, Side]]) -> Iterator[tuple[str, str, Comparison]]:
    """Each way to compare each pair. No run is used twice in one row of the table."""
    for pair, (first, second) in PAIRS.items():
        sides = [(trial[first], trial[second]) for trial in trials if second in trial]
        for baseline, candidate in sides:
            yield "run", pair, compare(baseline, candidate)
        befores, afters = ([side_of("", [run]) for both in sides for run in both[index].repeats] for index in (0, 1))
        for baseline, candidate in zip(befores, afters, strict=True):
            yield "one capture, back to back", pair, compare(baseline, candidate)
        half = len(afters) // 2
        for baseline, candidate in zip(befores, afters[half:] + afters[:half], strict=True):
            yield "one capture, minutes apart", pair, compare(baseline, candidate)


def report(trials: list[dict[str, Side]]) -> None:
    """Print the table."""
    rows = defaultdict(list)
    for method, pair, result in comparisons(trials):
        rows[method, pair].append(result)
    print("| Method | Pair | Tries | `slower` | `faster` | Planted layer grew | A finding | Median `detectable` |")
    print("|---|---|---|---|---|---|---|---|")
    for (method, pair), results in sorted(rows.items(), key=lambda item: item[0][0] != "run"):
        verdicts = [result.verdict for result in results]
        grew = sum(row.id == PLANTED_LAYER and (row.low or 0) > 0 for result in results for row in result.layers)
        found = sum(any(finding.paid != "once" for finding in result.findings) for result in results)
        detectable = statistics.median(result.precision.detectable or 0 for result in results)
        counts = (len(results), verdicts.count("slower"), verdicts.count("faster"), grew, found)
        print(f"| {method} | {pair} | {' | '.join(map(str, counts))} | {detectable:.0%} |")
    times = [run.totals.step_seconds for trial in trials for name in PAIRS["itself"] for run in trial[name].repeats]
    print(
        f"\n{len(times)} identical runs took {min(times) * 1e3:.2f} to {max(times) * 1e3:.2f} ms a step, with a "
        f"standard deviation of {statistics.stdev(times) / statistics.mean(times):.0%} of the mean."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--python", default=sys.executable, help="the job's interpreter, which needs torch")
    parser.add_argument("--record-only", action="store_true")
    arguments = parser.parse_args()
    folders = [arguments.folder / f"trial-{number:02}" for number in range(arguments.trials)]
    for number, folder in enumerate(folders):
        if not folder.exists():
            print(f"Recording {folder}", file=sys.stderr)
            record(folder, arguments.python, planted=number % 2 == 0)
    if not arguments.record_only:
        report([{side.name: load_side(side) for side in folder.iterdir()} for folder in folders])


if __name__ == "__main__":
    main()
