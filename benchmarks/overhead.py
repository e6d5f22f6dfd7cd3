"""Does measuring leave the gap as it was? Paired runs with and without capture, with 95% intervals.

usage: overhead.py [--rounds N] [--pairs N] [--results FILE]
With --results, measurements are added to those already in FILE, and all of them are reported.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tracediff
from tracediff import readers

JOB = [sys.executable, str(Path(__file__).with_name("overhead_job.py"))]
VARIANTS = ("plain", "lightning")


def run(arguments, capture=None):
    prefix = [sys.executable, "-m", "tracediff", "capture", "-o", str(capture), "--"] if capture else []
    began = time.perf_counter()
    output = subprocess.run([*prefix, *JOB, *arguments], check=True, capture_output=True, text=True).stdout
    return {**json.loads(output.splitlines()[-1]), "wall": time.perf_counter() - began}


def one_round(number, folder):
    """Fresh processes, in an order that turns round each time."""
    row = {"kind": "round"}
    for variant, captured in [(variant, captured) for variant in VARIANTS for captured in (0, 1)][:: (-1) ** number]:
        figures = run([variant], folder / f"{variant}.json" if captured else None)
        name = f"{variant} {'captured' if captured else 'bare'}"
        row.update({name: figures["step"], f"{name} wall": figures["wall"]})
    for variant in VARIANTS:
        counters = readers.read(folder / f"{variant}.json")[0].counters
        row[f"{variant} sampler"] = counters["sampler_ns"] / counters["span_ns"]
    row["reported gap"] = tracediff.compare(folder / "plain.json", folder / "lightning.json").gap
    truth = run(["planted"], folder / "planted.json")
    planted = tracediff.load(folder / "planted.json")
    found = sum(layer["seconds"] for layer in planted.layers() if layer["id"] == "hooks.callback")
    row.update({"planted found": found / planted.seconds_per_unit, "planted truth": truth["planted"] / truth["step"]})
    return row


def show(label, statistic, columns, form):
    """The statistic of the columns' means, with a bootstrap interval over whole rounds or pairs."""
    table = np.array(columns)
    picks = np.random.default_rng(0).integers(table.shape[1], size=(4000, table.shape[1]))
    low, high = np.quantile(statistic(*table[:, picks].mean(axis=2)), [0.025, 0.975])
    print(f"  {label:46} {statistic(*table.mean(axis=1)):{form}}  ({low:{form}} to {high:{form}})")


def show_steps_and_gap(column, gap):
    for variant in VARIANTS:
        times = [column(f"{variant} captured"), column(f"{variant} bare")]
        show(f"{variant} step, captured / bare", lambda captured, bare: captured / bare, times, ".3f")
    bare_gap = np.subtract(column("lightning bare"), column("plain bare"))
    show("gap, captured / bare", lambda captured, bare: captured / bare, [gap, bare_gap], ".3f")


def report(rows):
    rounds, paired = ([row for row in rows if row["kind"] == kind] for kind in ("round", "paired"))

    def of_rounds(name):
        return [row[name] for row in rounds]

    def of_pairs(name):
        return [value for row in paired for value in row[name]]

    if rounds:
        print(f"{len(rounds)} rounds of fresh processes")
        show_steps_and_gap(of_rounds, of_rounds("reported gap"))
        planted = [of_rounds("planted found"), of_rounds("planted truth")]
        show("planted cost, found - true, in points", lambda found, truth: 100 * (found - truth), planted, "+.1f")
        print(f"  {'  its true share, and the worst error':46} {np.mean(planted[1]):.0%}", end=", ")
        print(f"{100 * np.abs(np.subtract(*planted)).max():.1f} points")
        for variant in VARIANTS:
            walls = [of_rounds(f"{variant} captured wall"), of_rounds(f"{variant} bare wall")]
            show(f"{variant}: seconds added to the whole command", np.subtract, walls, ".2f")
            show(f"{variant}: the sampler's own clock", lambda share: share, [of_rounds(f"{variant} sampler")], ".2%")
    if paired:
        print(f"{len(of_pairs('plain bare'))} pairs of short loops in one process")
        show_steps_and_gap(of_pairs, np.subtract(of_pairs("lightning captured"), of_pairs("plain captured")))
        blocks = np.median(np.reshape(of_pairs("probes"), (-1, 30)), axis=1)
        step = np.mean(of_pairs("plain bare"))
        show(f"the probes, in a plain step of {step * 1e3:.1f} ms", lambda share: share, [blocks], ".2%")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--pairs", type=int, default=80)
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    rows = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(arguments.rounds):
            rows.append(one_round(len(rows), Path(folder)))
    if arguments.pairs:
        rows.append({"kind": "paired", **run(["paired", str(arguments.pairs)])})
    if arguments.results:
        arguments.results.write_text(json.dumps(rows))
    report(rows)


if __name__ == "__main__":
    main()
