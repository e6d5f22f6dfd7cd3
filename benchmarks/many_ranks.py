"""How the time and memory of a comparison grow with the number of ranks, each in a file of its own.

usage: python benchmarks/many_ranks.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tracediff.model.capture_file import write_capture
from tracediff.model.frames import Frame, marker
from tracediff.model.run import Run, Samples, Steps, column

SIZES = (8, 16, 32, 64)
ROUNDS = 3
STEPS, STACKS, DEPTH, STEP_NS = 10_000, 500, 30, 20_000_000

# Linux's ru_maxrss would start at the size of the process that started this one.
COMPARE = """
import json, resource, sys, time, tracediff, tracediff.engine
start = time.perf_counter()
result = tracediff.compare(*sys.argv[1:])
seconds = time.perf_counter() - start
own = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
reader = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, own * 1024, reader * 1024, result.findings()[0]["title"]]))
"""


def synthetic_rank(rank: int, world_size: int, late_rank: int | None) -> Run:
    """Three samples of work in each step, and one of exchange. With a late rank, one more of its delay."""
    frames = [Frame(f"Part{number}.call", f"library/part_{number}.py", 1, "library") for number in range(STACKS)]
    frames += [marker("gradient reduction"), Frame("augment", "train.py", 1)]
    stacks = [(*range(DEPTH), leaf) for leaf in range(len(frames))]
    exchange, augment = STACKS, STACKS + 1
    last = [exchange] if late_rank is None else [exchange, augment if rank == late_rank else exchange]
    stack = np.hstack((np.random.default_rng(rank).integers(0, STACKS, (STEPS, 3)), np.tile(last, (STEPS, 1))))
    tick_ns = STEP_NS // 4
    bounds_ns = np.arange(STEPS + 1) * tick_ns * stack.shape[1]
    ones = np.ones(STEPS, dtype=np.int64)
    return Run(
        "capture",
        int(bounds_ns[-1]),
        tuple(frames),
        tuple(stacks),
        Samples(np.arange(stack.size) * tick_ns, stack.ravel(), column([tick_ns] * stack.size)),
        Steps(bounds_ns[:-1], bounds_ns[1:], ones, 32 * ones, 0 * ones),
        sampler="timer",
        tick_ns=tick_ns,
        rank=rank,
        world_size=world_size,
    )


def write_sides(root: Path, world_size: int) -> list[Path]:
    folders = [root / f"even-{world_size}", root / f"late-{world_size}"]
    for folder, late_rank in zip(folders, (None, world_size - 3), strict=True):
        folder.mkdir()
        for rank in range(world_size):
            write_capture(folder / f"{rank}.json", [synthetic_rank(rank, world_size, late_rank)])
    return folders


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        sides = {size: write_sides(Path(root), size) for size in SIZES}
        rounds = [
            {size: json.loads(subprocess.check_output([sys.executable, "-c", COMPARE, *sides[size]])) for size in SIZES}
            for _ in range(ROUNDS)
        ]
        for size in SIZES:
            *figures, findings = zip(*(measured[size] for measured in rounds), strict=True)
            seconds, own, reader = map(statistics.median, figures)
            files = sum(file.stat().st_size for folder in sides[size] for file in folder.iterdir())
            print(
                f"{size} ranks a side, {files / 1e6:.0f} MB: {seconds:.2f} s, {1000 * seconds / size:.0f} ms a rank; "
                f"peak memory {own / 1e6:.0f} MB, and {reader / 1e6:.0f} MB in a reading process. {findings[0]}."
            )


if __name__ == "__main__":
    main()
