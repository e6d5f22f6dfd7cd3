"""Running real commands under `tracediff capture`, and checking that they leave nothing behind."""

import contextlib
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from tracediff import readers

PYTHON = sys.executable
TRACEDIFF = (PYTHON, "-m", "tracediff")
PATIENCE_SECONDS = 120

LOOP = """
import time
from tracediff_collectors import step

def work():
    time.sleep(0.005)

def loop(steps=30):
    for _ in range(steps):
        step(4)
        work()
"""


class Jobs:
    """A working folder, with a temporary folder of its own by which its processes are known."""

    def __init__(self, root, temporary):
        self.folder, self.spools, self.temporary = root / "job", Path(f"{root}-spools"), temporary
        self.folder.mkdir()
        self.environment = {
            **os.environ,
            "TMPDIR": str(self.temporary),
            "TRACEDIFF_SPOOL": str(self.spools),
            "TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "PATH": os.pathsep.join((os.path.dirname(PYTHON), os.environ["PATH"])),
        }

    def write(self, name, *parts):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(textwrap.dedent(part) for part in parts))
        return path

    def start(self, *command, variables=None, **options):
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env={**self.environment, **(variables or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            **options,
        )

    def run(self, *command, stdin="", **options):
        return finished(self.start(*command, **options), stdin)

    def capture(self, *command, flags=(), output="a.json", **options):
        return self.run(*TRACEDIFF, "capture", "-o", output, *flags, "--", *command, **options)

    def record(self, *command, output="a.json", **options):
        """The runs of a command that must succeed."""
        done = self.capture(*command, output=output, **options)
        assert done.returncode == 0, done.stderr
        return self.read(output)

    def read(self, name="a.json"):
        return readers.read(self.folder / name)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TMPDIR") == str(self.temporary):
                    found.append(process)
        return found

    def assert_nothing_is_left(self):
        try:
            wait_until(lambda: not self.processes(), 30)
        finally:
            for process in self.processes():
                process.kill()
        assert not [*self.folder.rglob("*.partial*"), *self.spools.glob("*.partial*")]
        # torchrun, pytest and Lightning's ddp_spawn leave folders of their own.
        left = [path.name for path in self.temporary.iterdir()]
        assert not [name for name in left if not name.startswith(("torchelastic", "pytest", "tmp"))]


@pytest.fixture
def jobs(tmp_path):
    # DataLoader workers put a socket in the temporary folder, and tmp_path is too long for a socket's address.
    with tempfile.TemporaryDirectory() as temporary:
        made = Jobs(tmp_path, Path(temporary))
        yield made
        made.assert_nothing_is_left()


def finished(process, stdin=""):
    out, err = process.communicate(stdin, timeout=PATIENCE_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_until(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ours(stderr):
    return [line for line in stderr.splitlines() if line.startswith("tracediff: ")]


def theirs(stderr):
    return [line for line in stderr.splitlines() if not line.startswith("tracediff: ")]


def steps(run):
    return int(run.steps.count.sum())


def notices(run):
    """Apart from the one that depends on what else the machine is doing."""
    return {notice.id for notice in run.notices} - {"sampler_late"}


def share(run, function):
    """Of the loop's sampled time."""
    samples = run.samples
    inside = (samples.time_ns >= run.steps.start_ns[0]) & (samples.time_ns < run.steps.end_ns[-1])
    holds = [any(run.frames[frame].function == function for frame in run.stacks[stack]) for stack in samples.stack]
    return samples.weight_ns[inside & holds].sum() / samples.weight_ns[inside].sum()
