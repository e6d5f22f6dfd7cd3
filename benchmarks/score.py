"""Capture and compare pairs of runs whose cause is known, and say which answers are wrong.

In every pair the layers must add up, little may be unattributed, and the steps, the samples and the gap must agree with
the script's own stopwatch. pairs/cases.toml and releases/cases.toml say what else a pair may ask for.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from figures import figure_faults
from recording import CORPUS, SIDES, read_cases, record

from tracediff import engine
from tracediff.profile.sides import load_side
from tracediff.report.json import document

PAIRS = Path(__file__).resolve().parent / "pairs"
RELEASES = PAIRS.with_name("releases")


def arithmetic_faults(result, case, truths):
    for side, truth in zip(SIDES, truths, strict=True):
        run = result[side]
        if abs(sum(layer[side] for layer in result["layers"]) / run["seconds_per_unit"] - 1) > 1e-6:
            yield f"the {side}'s layers do not add up"
        unknown = sum(layer[side] for layer in result["layers"] if layer["id"] == "unattributed")
        if unknown > 0.05 * run["seconds_per_unit"]:
            yield f"over 5% of the {side} is unattributed"
        for count in ("steps", "samples"):
            if truth[count] and abs((run[count] or 0) - truth[count]) > 0.01 * truth[count]:
                yield f"the {side} has {run[count]} {count}, truly {truth[count]}"
    if case.get("stopwatch", case.get("whole_gap", True)):
        count = {"run": None, "step": "steps", "sample": "samples"}[result["unit"]]
        units = [result[side][count] if count else 1 for side in SIDES]
        before, after = (truth["loop_seconds"] / own * units[1] for truth, own in zip(truths, units, strict=True))
        if abs((found := result["gap"]["delta"] * units[1]) - (after - before)) > 0.2 * max(before, after):
            yield f"the gap comes to {found:+.2f} s, truly {before:.2f} s to {after:.2f} s"


def answer_faults(result, case, truth):
    for key in ("verdict", "unit"):
        # One capture of each side is often too little to rule out a small difference.
        if case.get(key, result[key]) != result[key] and (case[key], result[key]) != ("no_difference", "undecided"):
            yield f"the {key} is {result[key]}"
    before, after = (result[side]["seconds_per_unit"] for side in SIDES)
    if after / before > case.get("most_ratio", after / before):
        yield f"the candidate takes {after / before:.1f} times as long"
    families = Counter()
    for layer in result["layers"]:
        families[layer["id"].partition(".")[0]] += layer["delta"]
    if (top := max(families, key=families.get)) not in case.get("top", [top]):
        yield f"{top} grew most"
    grown = {layer["id"] for layer in result["layers"] if (layer["low"] or 0) > 0}
    for wanted in case.get("grew", []):
        if not any(wanted in (layer, layer.partition(".")[0]) for layer in grown):
            yield f"{wanted} is not shown to grow"
    if family := case.get("planted"):
        found, planted = families[family] / after, truth["planted_seconds"] / truth[f"{result['unit']}s"] / after
        if abs(found - planted) > 0.05:
            yield f"{family} is {found:.0%} of the loop, truly {planted:.0%}"
    ids, text = [finding["id"] for finding in result["findings"]], json.dumps(result["findings"]).casefold()
    yield from (f"no finding {name} in {ids[:3]}" for name in case.get("findings", []) if name not in ids[:3])
    yield from (f"a false finding {name}" for name in case.get("forbidden", []) if name in ids)
    yield from (f"no finding mentions {word}" for word in case.get("mentions", []) if word.casefold() not in text)
    if "differs" in case and not any(case["differs"] in row["key"] for row in result["differences"]):
        yield f"no setting about {case['differs']} differs"
    counted = {phase["name"]: [phase[f"{side}_count"] for side in SIDES] for phase in result["phases"]}
    for word, counts in case.get("phases", {}).items():
        if not any(word in name and own == counts for name, own in counted.items()):
            yield f"no phase {word} with counts {counts} in {counted}"


def blame_faults(result, case):
    first = next(iter(result["findings"]), {"title": "nothing", "where": None, "evidence": ""})
    where = f"{first['title']} {first['where']}"
    if "culprit" in case and not any(all(word in where for word in name.split()) for name in case["culprit"]):
        yield f"the first finding is not {case['culprit'][0]} but {where}"
    lead, said = (
        " ".join(f"{row['title']} {row['evidence']}" for row in rows) for rows in ([first], result["findings"])
    )
    yield from (
        f"the first finding never mentions {words}" for words in case.get("first_mentions", []) if words not in lead
    )
    yield from (f"says {words}" for words in case.get("never_says", []) if words in said)
    counts = [finding["calls"] for finding in result["findings"] if finding["calls"]]
    more_often = " ".join(row["function"] for row in counts if row["candidate"] >= 2 * row["baseline"])
    if case.get("called_more", "") not in more_often:
        yield f"no finding counts the calls of {case['called_more']}"
    advice = " ".join(finding["advice"] or "" for finding in result["findings"])
    yield from (f"advises {words}" for words in case.get("never_advises", []) if words in advice)


def judged(pair):
    """A recorded pair's comparison, and what is wrong with it."""
    case = json.loads((pair / "case.json").read_text())
    comparison = engine.compare(*(load_side(pair / side) for side in SIDES))
    result, truths = document(comparison), case["truths"]
    found = [*answer_faults(result, case, truths[1] if truths else None), *blame_faults(result, case)]
    return result, [*(arithmetic_faults(result, case, truths) if truths else ()), *found, *figure_faults(comparison)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PAIR", help="all of them by default")
    parser.add_argument("--cases", type=Path, default=PAIRS / "cases.toml", help="another file of pairs")
    parser.add_argument(
        "--releases",
        dest="cases",
        action="store_const",
        const=RELEASES / "cases.toml",
        help="score the real slowdowns between releases, in place of the planted ones",
    )
    parser.add_argument("--path", type=Path, default=PAIRS, help="a folder that the scripts import from")
    parser.add_argument("--sampler", default="auto")
    parser.add_argument("--keep", action="store_true", help=f"keep the pairs in {CORPUS}, and use those that are there")
    options = parser.parse_args()
    cases, folder = read_cases(options.cases), options.cases.resolve().parent
    if unknown := [name for name in options.names if name not in cases]:
        parser.error(f"there is no pair {unknown[0]}. The pairs are {', '.join(cases)}")
    names, wrong = options.names or list(cases), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            pair = (CORPUS if options.keep else Path(scratch)) / folder.name / name
            try:
                if not (pair / "case.json").exists():
                    record(cases[name], folder, pair, [options.path.resolve()], options.sampler)
                found = judged(pair)[1]
            except subprocess.CalledProcessError as error:
                found = [f"a command failed: {error.stderr.strip()[-300:]}"]
            print(f"{name:24} {'; '.join(found) or 'right'}", flush=True)
            wrong += [name] * bool(found)
    print(f"{len(names) - len(wrong)} of {len(names)} right", *wrong)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
