"""Compare every saved pair of the corpus, with no job run, and show which answers are wrong and which have changed.

Run it with --save before an edit, and without after. `score.py --keep` records the pairs.
"""

import argparse
import difflib
import fnmatch
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from recording import CORPUS
from score import judged


def answer(folder):
    """A pair's faults, and each of its findings as lines of text."""
    result, faults = judged(folder)
    lines = []
    for finding in result["findings"]:
        lines.append(f"[{finding['id']}] {finding['title']} | {finding['where']}")
        lines += [f"    {finding[key]}" for key in ("evidence", "advice") if finding[key]]
    return {"faults": faults, "lines": lines}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="GROUP/PAIR", help="shell patterns")
    parser.add_argument("--corpus", type=Path, default=CORPUS)
    parser.add_argument("--save", action="store_true", help="keep these answers as the ones to compare with")
    parser.add_argument("--show", action="store_true", help="print every answer in full")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    pairs = {f"{path.parts[-3]}/{path.parts[-2]}": path.parent for path in sorted(options.corpus.glob("*/*/case.json"))}
    names = [name for name in pairs if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    wrong, changed = [], 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, found in zip(names, pool.map(answer, map(pairs.get, names)), strict=True):
            saved = pairs[name] / "answer.json"
            before = json.loads(saved.read_text()) if saved.exists() else found
            diff = list(difflib.unified_diff(before["lines"], found["lines"], lineterm="", n=0))[2:]
            if found["faults"] or diff or options.show:
                print(f"{name:36} {'; '.join(found['faults']) or 'right'}")
                for line in found["lines"] if options.show else (line for line in diff if line[0] != "@"):
                    print(" ", line)
            wrong += [name] * bool(found["faults"])
            changed += bool(diff)
            if options.save:
                saved.write_text(json.dumps(found))
    print(f"{len(names) - len(wrong)} of {len(names)} right, {changed} changed", *wrong)
    return bool(wrong)


if __name__ == "__main__":
    raise SystemExit(main())
