"""HolisticTraceAnalysis's TraceDiff beside `tracediff compare`, on every step of two GPU traces.

usage: python benchmarks/against_hta.py BASELINE.json.gz CANDIDATE.json.gz [--python PYTHON] [--rounds N]
PYTHON is an interpreter that has `pip install HolisticTraceAnalysis`.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from read_traces import compare, race

TRACE_DIFF = """
import sys
from hta.trace_diff import LabeledTrace, TraceDiff

control, test = (LabeledTrace(label=label, trace_dir=folder) for label, folder in zip("ab", sys.argv[1:]))
steps = {"control_iteration": control.iterations(), "test_iteration": test.iterations()}
assert len(TraceDiff.compare_traces(control, test, **steps))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", nargs=2, type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / side for side in "ab"]  # HolisticTraceAnalysis reads only folders.
        for trace, folder in zip(arguments.traces, folders, strict=True):
            folder.mkdir()
            shutil.copy(trace, folder)
        theirs = [arguments.python, "-c", TRACE_DIFF, *folders]
        race({"HolisticTraceAnalysis": theirs, "tracediff": compare(arguments.traces, scratch)}, arguments.rounds)


if __name__ == "__main__":
    main()
