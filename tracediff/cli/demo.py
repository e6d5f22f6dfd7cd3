"""`tracediff demo`."""

import argparse
import dataclasses
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tracediff.capture.launch import capture
from tracediff.cli.console import progress, say
from tracediff.cli.outputs import Outputs
from tracediff.engine import compare
from tracediff.model.errors import TracediffError
from tracediff.profile.sides import Side, load_side
from tracediff_collectors.options import Options

_SCRIPTS = Path(__file__).resolve().parent.parent / "demo"


def main(arguments: argparse.Namespace) -> int:
    """Capture the bundled scripts, and compare them."""
    outputs = Outputs(arguments)
    if not any(map(importlib.util.find_spec, ("pytorch_lightning", "lightning"))):
        raise TracediffError("The demo needs PyTorch and Lightning. Run `pip install torch pytorch-lightning`.")
    with tempfile.TemporaryDirectory() as folder:
        sides = [_record(script, Path(folder)) for script in ("plain_loop.py", "lightning_twin.py")]
    outputs.write(compare(*sides))
    return 0


def _record(script: str, folder: Path) -> Side:
    say(f"Capturing {script}")
    with (folder / "output").open("w+b") as log, progress(f"Running {script}"):
        python = Path(sys.executable)
        # By its bare name, which is how the report then shows the command.
        path = os.pathsep.join((str(python.parent), os.environ.get("PATH", "")))
        variables = {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        output = folder / "capture.json"
        outcome = capture(
            [python.name, script],
            output,
            Options(""),
            streams=(subprocess.DEVNULL, log),
            folder=_SCRIPTS,
            variables=variables,
        )
        if outcome.stop_signal:
            raise KeyboardInterrupt
        if outcome.status or outcome.path is None:
            log.seek(0)
            raise TracediffError(f"The demo's {script} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return dataclasses.replace(load_side(outcome.path), name=script)
