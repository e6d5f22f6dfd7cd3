"""What the collectors add to a job of very many short steps: its peak memory, the spool, and the capture.

usage: python benchmarks/long_run.py [STEPS]
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tracediff

JOB = """
import sys, time, torch

def reach(depth, branch):
    # Thousands of different stacks, as a framework has.
    if not depth:
        return model(batch)
    if branch & 1:
        return left(depth - 1, branch >> 1)
    return reach(depth - 1, branch >> 1)

def left(depth, branch):
    return reach(depth, branch)

torch.set_num_threads(1)
model, batch = torch.nn.Linear(8, 8), torch.ones(4, 8)
start = time.perf_counter()
with torch.no_grad():
    for step in range(int(sys.argv[1])):
        reach(24, step % 4096)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(peak * 1024, time.perf_counter() - start)
"""


def measure(command: list[str], folder: Path) -> tuple[int, float, int]:
    """The job's peak memory, its loop's seconds, and the most that the spool held."""
    spool_bytes, variables = 0, {**os.environ, "TRACEDIFF_SPOOL": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as job:
        while job.poll() is None:
            with contextlib.suppress(FileNotFoundError):
                spool_bytes = max(spool_bytes, sum(file.stat().st_size for file in folder.glob("*.partial-*/*")))
            time.sleep(0.05)
        memory, seconds = job.communicate()[0].split()
    return int(memory), float(seconds), spool_bytes


def main() -> None:
    steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(JOB)
        job, capture = [sys.executable, str(folder / "job.py"), str(steps)], folder / "job.json"
        plain_bytes, _, _ = measure(job, folder)
        launcher = [sys.executable, "-m", "tracediff", "capture", "-o", str(capture), "--"]
        captured_bytes, seconds, spool_bytes = measure([*launcher, *job], folder)
        found = tracediff.load(capture).to_dict()["steps"]
        print(f"{found:,} of {steps:,} steps found, in {seconds:.0f} s")
        print(f"added to the job's peak memory: {(captured_bytes - plain_bytes) / 1e6:.1f} MB")
        print(f"spool at its largest: {spool_bytes / 1e6:.1f} MB; capture: {capture.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
