"""Does measuring leave the gap as it was? Paired runs with and without capture, with 95% intervals.

usage: overhead.py [--rounds N] [--turns N] [--wide N] [--results FILE]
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

JOB, TURNS = ([sys.executable, str(Path(__file__).with_name(f"overhead_{name}.py"))] for name in ("job", "turns"))
VARIANTS = ("plain", "lightning")


def run(command, capture=None):
    prefix = [sys.executable, "-m", "tracediff", "capture", "-o", str(capture), "--"] if capture else []
    began = time.perf_counter()
    output = subprocess.run([*prefix, *command], check=True, capture_output=True, text=True).stdout
    return {**json.loads(output.splitlines()[-1]), "wall": time.perf_counter() - began}


def one_round(number, folder):
    """Fresh processes, in an order that turns round each time."""
    row = {"kind": "round"}
    for variant, captured in [(variant, captured) for variant in VARIANTS for captured in (0, 1)][:: (-1) ** number]:
        figures = run([*JOB, variant], folder / f"{variant}.json" if captured else None)
        name = f"{variant} {'captured' if captured else 'bare'}"
        row.update({f"{name} step": figures["step"], f"{name} wall": figures["wall"]})
    row["reported gap"] = tracediff.compare(folder / "plain.json", folder / "lightning.json").gap
    truth = run([*JOB, "planted"], folder / "planted.json")
    planted = tracediff.load(folder / "planted.json")
    found = sum(layer["seconds"] for layer in planted.layers() if layer["id"] == "hooks.callback")
    row.update({"planted found": found / planted.seconds_per_unit, "planted truth": truth["planted"] / truth["step"]})
    return row


def in_turns(kind, variants):
    """Each figure comes from one process, in which captured and bare steps take turns."""
    row = {"kind": kind}
    for variant in variants:
        row.update({f"{variant} {name}": value for name, value in run([*TURNS, variant, kind]).items()})
    return row


def show(label, statistic, columns, form):
    """The statistic of the columns' means, with a bootstrap interval over whole rounds."""
    table = np.array(columns)
    picks = np.random.default_rng(0).integers(table.shape[1], size=(4000, table.shape[1]))
    low, high = np.quantile(statistic(*table[:, picks].mean(axis=2)), [0.025, 0.975])
    print(f"  {label:46} {statistic(*table.mean(axis=1)):{form}}  ({low:{form}} to {high:{form}})")


def show_steps(table):
    for variant in VARIANTS:
        times = [table[f"{variant} captured step"], table[f"{variant} bare step"]]
        show(f"{variant} step of {times[1].mean() * 1e3:.2f} ms, captured / bare", np.divide, times, ".3f")


def show_steps_and_gap(table, gap):
    show_steps(table)
    show("gap, captured / bare", np.divide, [gap, table["lightning bare step"] - table["plain bare step"]], ".3f")


def report_rounds(table):
    print(f"{len(table['kind'])} rounds of fresh processes")
    show_steps_and_gap(table, table["reported gap"])
    errors = 100 * (table["planted found"] - table["planted truth"])
    show("planted cost, found - true, in points", np.positive, [errors], "+.1f")
    print(
        f"  {'  its true share, and the worst error':46} {table['planted truth'].mean():.0%}, {abs(errors).max():.1f}"
    )
    for variant in VARIANTS:
        walls = [table[f"{variant} captured wall"], table[f"{variant} bare wall"]]
        show(f"{variant}: seconds added to the whole command", np.subtract, walls, ".2f")


def report_wide(table):
    print(f"{len(table['kind'])} rounds in turns, with a wider model")
    show_steps(table)


def report_turns(table):
    print(f"{len(table['kind'])} rounds in turns")
    show_steps_and_gap(table, table["lightning captured step"] - table["plain captured step"])
    probes = table["clocked captured probes"] - table["clocked bare probes"]
    sampler = table["clocked captured sampler"]
    for label, own in (("the probes", probes), ("the sampler", sampler), ("both", probes + sampler)):
        show(f"own time in the plain loop: {label}", np.divide, [own, table["clocked captured step"]], ".2%")


def report(rows):
    for kind, report_kind in (("round", report_rounds), ("turns", report_turns), ("wide", report_wide)):
        if chosen := [row for row in rows if row["kind"] == kind]:
            report_kind({name: np.array([row[name] for row in chosen]) for name in chosen[0]})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--wide", type=int, default=4)
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    rows = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(arguments.rounds):
            rows.append(one_round(len(rows), Path(folder)))
    rows += [in_turns("turns", (*VARIANTS, "clocked")) for _ in range(arguments.turns)]
    rows += [in_turns("wide", VARIANTS) for _ in range(arguments.wide)]
    if arguments.results:
        arguments.results.write_text(json.dumps(rows))
    report(rows)


if __name__ == "__main__":
    main()
