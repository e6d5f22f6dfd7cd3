"""How large an HTML report is and how soon it is ready, for a small pair of runs and for a very large one.

usage: python benchmarks/report_size.py
"""

import shutil
import statistics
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


def write_report(folder: Path, steps: int, stacks: int) -> tuple[Path, float]:
    """The report, and the seconds that it took to make from the comparison."""
    for name, step_ns in (("a.json", 5_000_000), ("b.json", 7_000_000)):
        write_capture(folder / name, [synthetic_run(steps, stacks, step_ns)])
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
