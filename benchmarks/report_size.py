"""How large an HTML report is and how soon it is ready, for a small pair of runs and for a very large one.

usage: python benchmarks/report_size.py [--against CHECKOUT]
With --against, this checkout and another take turns at writing the large report, and their CPU times are compared.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

import tracediff
from tracediff.model.capture_file import write_capture
from tracediff.model.frames import Frame
from tracediff.model.run import Run, Samples, StepFlag, Steps, column

SIZES = {"2,000 steps, 200 stacks": (2_000, 200), "100,000 steps, 20,000 stacks": (100_000, 20_000)}
OPENINGS = 7
DEPTH = 30
WRITE = """
import sys, time
root, folder = sys.argv[1:]
sys.path[:0] = root, root + "/collectors"
import tracediff
comparison = tracediff.compare(folder + "/a.json", folder + "/b.json")
started = time.process_time()
comparison.save(folder + "/report.html")
print(time.process_time() - started)
"""


def synthetic_run(steps: int, stacks: int, step_ns: int) -> Run:
    """Stacks of about equal weight, each ending in a function of its own: the hardest case to prune."""
    frames = tuple(
        Frame(f"Component{number}.process_batch", f"package{number % 6}/modules/part_{number // 8}.py", 10, "library")
        for number in range(stacks)
    )
    chance = np.random.default_rng(0)
    callers = (chance.integers(0, np.arange(1, DEPTH), (stacks, DEPTH - 1)) + np.arange(DEPTH - 1) * 6).tolist()
    durations_ns = column(np.random.default_rng(step_ns).normal(step_ns, step_ns / 20, steps))
    end_ns = np.cumsum(durations_ns)
    start_ns = end_ns - durations_ns
    flags = column(np.arange(steps) % 500 == 0) * StepFlag.EPOCH_START
    return Run(
        source="capture",
        wall_ns=int(end_ns[-1]),
        frames=frames,
        stacks=tuple((*outer, leaf) for leaf, outer in enumerate(callers)),
        samples=Samples(start_ns + durations_ns // 2, chance.permutation(steps) % stacks, durations_ns),
        steps=Steps(start_ns, end_ns, column([1] * steps), column([32] * steps), flags),
        sampler="timer",
        tick_ns=5_000_000,
    )


def write_pair(folder: Path, steps: int, stacks: int) -> None:
    for name, step_ns in (("a.json", 5_000_000), ("b.json", 7_000_000)):
        write_capture(folder / name, [synthetic_run(steps, stacks, step_ns)])


def race(other: Path, rounds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_pair(Path(folder), *max(SIZES.values()))
        roots = (Path(tracediff.__file__).parents[1], other)
        for _ in range(rounds):
            ours, theirs = (
                float(subprocess.check_output([sys.executable, "-c", WRITE, root, folder])) for root in roots
            )
            print(f"{ours:.1f} s against {theirs:.1f} s: {ours / theirs:.2f} times as long", flush=True)


def write_report(folder: Path, steps: int, stacks: int) -> tuple[Path, float]:
    """The report, and the seconds that it took to make from the comparison."""
    write_pair(folder, steps, stacks)
    comparison = tracediff.compare(folder / "a.json", folder / "b.json")
    report = folder / f"{steps}.html"
    started = time.perf_counter()
    comparison.save(report)
    return report, time.perf_counter() - started


def open_once(browser: Browser, report: Path) -> tuple[float, float]:
    """Seconds until the verdict is painted, and until the page responds."""
    with browser.new_context(offline=True, viewport={"width": 1366, "height": 800}) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        ready_ms = page.locator("body[data-ready-ms]").get_attribute("data-ready-ms")
        painted_ms = page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime")
        return painted_ms / 1000, float(ready_ms) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    if other := parser.parse_args().against:
        race(other)
        return
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        reports = {label: write_report(Path(folder), *size) for label, size in SIZES.items()}
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        rounds = [{label: open_once(browser, path) for label, (path, _) in reports.items()} for _ in range(OPENINGS)]
        for label, (path, writing_seconds) in reports.items():
            painted, ready = zip(*(opened[label] for opened in rounds), strict=True)
            print(
                f"{label}: {path.stat().st_size / 1e6:.2f} MB, written in {writing_seconds:.1f} s; "
                f"verdict shown in {statistics.median(painted):.2f} s, ready in {statistics.median(ready):.2f} s "
                f"(medians of {OPENINGS}; slowest {max(ready):.2f} s)"
            )


if __name__ == "__main__":
    main()
