"""The ratio from the default `tracediff run`, beside that of plain runs which time their own loops.

usage: python benchmarks/agreement.py FOLDER SCENARIOS [--rounds N] [--seconds N]

SCENARIOS is the folder that holds autoencoder.py and loader.py. What is already in FOLDER is not measured again.
"""

import argparse
import json
import math
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tracediff.stats import spread

JOB = Path(__file__).resolve().with_name("calibration_job.py")
PAIRS = {
    "Lightning": (("autoencoder.py", "plain", "1000"), ("autoencoder.py", "lightning", "1000")),
    "Sleeping logger": ((str(JOB), "logger", "0"), (str(JOB), "logger", "0.002")),
    "Restarting workers": (("loader.py", "persistent"), ("loader.py", "restart")),
    "Slow dataset": (("loader.py", "persistent"), ("loader.py", "slow-items")),
}
# Each is next to its partner.
COMMANDS = (*PAIRS["Lightning"], *PAIRS["Sleeping logger"], PAIRS["Restarting workers"][1], *PAIRS["Slow dataset"])


def stopwatch(command: list[str]) -> float:
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(re.search(r"^TRUTH (.*)", output, re.MULTILINE)[1])["loop_seconds"]


def measure(folder: Path, scenarios: Path, rounds: int) -> Iterator[None]:
    """Yields before each piece of work that is still to do."""
    commands = {words: [sys.executable, str(scenarios / words[0]), *words[1:]] for words in COMMANDS}
    for name, pair in PAIRS.items():
        if not (path := folder / f"{name}.json").exists():
            yield
            with tempfile.TemporaryDirectory() as scratch:
                both = (shlex.join(commands[words]) for words in pair)
                subprocess.run(
                    [sys.executable, "-m", "tracediff", "run", "--json", path, *both], cwd=scratch, check=True
                )
    for number in range(rounds):
        if not (path := folder / f"round-{number:02}.json").exists():
            yield
            seconds = {words: stopwatch(commands[words]) for words in COMMANDS[:: -1 if number % 2 else 1]}
            path.write_text(json.dumps([seconds[words] for words in COMMANDS]))


def report(folder: Path) -> None:
    rounds = [json.loads(path.read_text()) for path in folder.glob("round-*.json")]
    print(f"| Candidate | `run` | Its method | Stopwatch, {len(rounds)} rounds |\n|---|---|---|---|")
    for name, pair in PAIRS.items():
        result = json.loads((folder / f"{name}.json").read_text())
        ours = [1 + result["gap"][key] / result["baseline"]["seconds_per_unit"] for key in ("delta", "low", "high")]
        whole = any(notice["id"] == "whole_runs" for notice in result["warnings"])
        method = f"{result['baseline']['repeats']} {'rounds of whole runs' if whole else 'pairs in turns'}"
        before, after = ([one[COMMANDS.index(words)] for one in rounds] for words in pair)
        ratio, factor = sum(after) / sum(before), math.exp(spread.of_log_ratio(before, after, paired=True).margin())
        shown = "{:.2f} ({:.2f} to {:.2f})".format
        print(f"| {name} | {shown(*ours)} | {method} | {shown(ratio, ratio / factor, ratio * factor)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenarios", type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin nothing after this long")
    arguments, began = parser.parse_args(), time.monotonic()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for _ in measure(arguments.folder.resolve(), arguments.scenarios.resolve(), arguments.rounds):
        if time.monotonic() - began > arguments.seconds:
            return
    report(arguments.folder)


if __name__ == "__main__":
    main()
