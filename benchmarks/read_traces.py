"""A whole `tracediff compare` of two large torch.profiler traces, beside `json.load` and at ten times the size.

usage: python benchmarks/read_traces.py BASELINE CANDIDATE [--rounds N] [--tenfold FOLDER | --against CHECKOUT]
With --tenfold, each trace's events are written ten times over into FOLDER, where a later run finds them again.
With --against, the other command is the same comparison by another checkout of tracediff.
"""

import argparse
import compileall
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

import tracediff

HERE = Path(tracediff.__file__).parents[1]
COMPARE = """
import sys
root = sys.argv.pop(1)
sys.path[:0] = root, root + "/collectors"
from tracediff.cli import main
sys.exit(main())
"""
LOAD = "import json, sys\nfor name in sys.argv[1:]: json.load(open(name))"
START = re.compile(rb'(?<="ts": )(\d+)')


def measure(command: list[object]) -> tuple[float, float]:
    """The seconds of a fresh process, imports and all, and the peak megabytes of it and its children together."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    done, seen_bytes = threading.Event(), [0]

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            while not done.wait(0.1):
                with contextlib.suppress(psutil.NoSuchProcess):
                    seen_bytes.append(sum(member.memory_info().rss for member in (parent, *parent.children())))

    threading.Thread(target=watch).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    done.set()
    if status:
        sys.exit(f"This failed: {command}")
    return seconds, max(*seen_bytes, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)) / 1e6


def compare(traces: list[Path], folder: str, checkout: Path = HERE) -> list[object]:
    return [sys.executable, "-c", COMPARE, checkout, "compare", *traces, "-o", Path(folder) / "report.html"]


def race(commands: dict[str, list[object]], rounds: int) -> None:
    """Run two commands in turn, and print the first one's time over the second's."""
    # pip compiles what it installs. A checkout must not be the only one to pay for that on every run.
    compileall.compile_dir(Path(tracediff.__file__).parent, quiet=1)
    results = [[measure(command) for command in commands.values()] for _ in range(rounds)]
    for name, runs in zip(commands, zip(*results, strict=True), strict=True):
        seconds, megabytes = zip(*runs, strict=True)
        print(f"{name}: {statistics.median(seconds):.2f} s, {max(megabytes):.0f} MB")
    ratios = [first[0] / second[0] for first, second in results]
    print(f"ratio: {statistics.median(ratios):.2f} (median of {rounds}; {min(ratios):.2f} to {max(ratios):.2f})")


def write_tenfold(trace: Path, target: Path) -> None:
    """The same events ten times, each copy later than the one before."""
    data = trace.read_bytes()
    first, last = re.search(rb'"traceEvents":\s*\[', data).end(), data.rindex(b"}", 0, data.rindex(b"]")) + 1
    parts = START.split(data[first:last])
    starts_us = [int(part) for part in parts[1::2]]
    period_us = max(starts_us) - min(starts_us) + 1
    with target.open("wb") as file:
        file.write(data[:first])
        for copy in range(10):
            parts[1::2] = [b"%d" % (start_us + copy * period_us) for start_us in starts_us]
            file.write(b"," * bool(copy))
            file.writelines(parts)
        file.write(data[last:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", nargs=2, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", type=Path, metavar="FOLDER")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    traces = arguments.traces
    print(f"{sum(trace.stat().st_size for trace in traces) / 1e6:.0f} MB of traces")
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.tenfold:
            other: dict[str, list[object]] = {"json.load": [sys.executable, "-c", LOAD, *traces]}
            if arguments.against:
                compileall.compile_dir(arguments.against / "tracediff", quiet=1)
                other = {str(arguments.against): compare(traces, folder, arguments.against)}
            race({"compare": compare(traces, folder), **other}, arguments.rounds)
            return
        larger = [arguments.tenfold / f"tenfold_{side}_{trace.name}" for side, trace in zip("ab", traces, strict=True)]
        for trace, target in zip(traces, larger, strict=True):
            if not target.exists():
                # In a process of its own, since a child's peak memory starts at that of its parent.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write_tenfold, trace, target).result()
        race({"tenfold": compare(larger, folder), "as recorded": compare(traces, folder)}, arguments.rounds)


if __name__ == "__main__":
    main()
