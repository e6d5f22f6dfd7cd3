"""Recording a pair of runs whose cause is known, for score.py and for the corpus that corpus.py reads.

The corpus is a cache and is never committed, since captures hold the source of the packages that they ran.
Each pair is a folder with `baseline/`, `candidate/` and `case.json`, which holds the right answer.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

CORPUS = Path.home() / ".cache/tracediff-corpus"
SITES = Path.home() / ".cache/tracediff-score"
SIDES = ("baseline", "candidate")


def read_cases(path):
    cases = tomllib.loads(path.read_text())
    defaults = cases.pop("defaults", {})
    return {name: defaults | case for name, case in cases.items()}


def installed(requirements, *flags):
    """A folder that holds what `pip install` brings for these requirements."""
    folder = SITES / "+".join(requirements).replace("==", "-")
    if not folder.exists():
        SITES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=SITES) as scratch:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *flags]
            subprocess.run(
                [*pip, "--target", f"{scratch}/site", *requirements], check=True, capture_output=True, text=True
            )
            Path(scratch, "site").rename(folder)
    return folder


def variables(case, side, paths):
    """One side's environment. Each release is installed without its dependencies, so that none brings another torch."""
    releases = case["versions"][SIDES.index(side)].split() if "versions" in case else []
    folders = [installed([release], "--no-deps") for release in [*releases, *case.get("pins", [])]]
    if packages := case.get("packages"):
        folders.append(installed(packages))
    found = {"PYTHONPATH": os.pathsep.join(map(str, [*folders, *paths])), **case.get("variables", {})}
    return found | case.get(f"{side}_variables", {})


def recorded_alike(case, side, group):
    """The captures, with their stopwatch's figures, that other pairs of the group made of this side's command."""

    def command(case, side):
        releases = case["versions"][SIDES.index(side)] if "versions" in case else ""
        extras = (case.get(key) for key in ("sampler", "pins", "packages", "variables", f"{side}_variables"))
        return case.get("script") or case[side], releases, *extras

    for path in group.glob("*/case.json"):
        other = json.loads(path.read_text())
        for other_side, truth in zip(SIDES, other["truths"], strict=False):
            if command(other, other_side) == command(case, side):
                yield path.parent / other_side / "run.json.gz", truth


def record(case, folder, target, paths, sampler):
    """Capture each side once, or measure them with `run` where the case asks for that."""
    tracediff, environment = [sys.executable, "-m", "tracediff"], os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    scripts = {side: case.get("script") or case[side] for side in SIDES}
    settings = {side: variables(case, side, paths) for side in SIDES}
    how = {"cwd": folder, "check": True, "capture_output": True, "text": True}
    case, truths = case | {"sampler": sampler}, []
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    if case.get("by_run"):
        commands = [
            " ".join([*(f"{k}={shlex.quote(v)}" for k, v in settings[side].items()), sys.executable, scripts[side]])
            for side in SIDES
        ]
        subprocess.run([*tracediff, "run", "--captures", target, "--json", "-", *commands], env=environment, **how)
    for side in () if case.get("by_run") else SIDES:
        (target / side).mkdir()
        if twin := next(recorded_alike(case, side, target.parent), None):
            shutil.copy(twin[0], target / side)
            truths.append(twin[1])
            continue
        capture = [*tracediff, "capture", "-o", target / side / "run.json.gz", "--sampler", sampler, "--"]
        done = subprocess.run(
            [*capture, sys.executable, *shlex.split(scripts[side])], env=environment | settings[side], **how
        )
        truths += map(json.loads, re.findall(r"^TRUTH (.*)", done.stdout, re.MULTILINE)[-1:])
    (target / "case.json").write_text(json.dumps(case | {"truths": truths}, indent=1))
