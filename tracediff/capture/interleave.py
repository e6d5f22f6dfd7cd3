"""A series of runs of several commands, and the folder that keeps their captures."""

import contextlib
import dataclasses
import math
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from tracediff.capture.command import Command
from tracediff.capture.launch import Outcome, capture
from tracediff.model.capture_file import write_capture
from tracediff.model.errors import TracediffError
from tracediff.model.redact import redact, redact_text
from tracediff.model.run import Run
from tracediff.profile.facts import ROUND_COUNTER
from tracediff_collectors.options import Options

_SHOWN_BYTES = 8000
_SHOWN_LINES = 40
_LONGEST_QUOTE = 200
_Side = TypeVar("_Side")


@dataclass(frozen=True, eq=False)
class Job:
    """One command, and the folder within the series that takes its captures."""

    name: str
    command: Command
    options: Options
    folder: Path | None = None
    """Where it runs; by default, where tracediff does."""
    shared: tuple[Path, ...] = ()
    """Folders in which it writes for tracediff. A private view does not hide them."""
    most_seconds: float = math.inf
    """A run by itself that lasts longer is ended. A job that nobody has run before may never end."""


class RunFailedError(TracediffError):
    """One run gave no usable capture."""

    def __init__(self, job: Job, reason: str, output: str, log: Path) -> None:
        shown = f" Its output, all of which is in {log}, ends:\n{output}" if output else ""
        super().__init__(reason + shown)
        self.job = job
        self.reason = reason
        self.output = output

    @property
    def summary(self) -> str:
        """The reason and the last line of the output, for a report that may be published."""
        # Redacted before it is cut, since half a secret would not be recognised.
        line = redact_text(self.output.rpartition("\n")[2]).strip()[:_LONGEST_QUOTE]
        return self.reason + (f" Its last line was: {line}" if line else "")


class StoppedError(Exception):
    """tracediff itself was asked to stop."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def in_order(jobs: Sequence[_Side], round_number: int) -> Sequence[_Side]:
    """AB BA AB from round 1, in which a steady drift cancels over each two rounds."""
    return jobs if round_number % 2 else jobs[::-1]


class Series:
    """A folder that holds, for each job, a folder of its finished captures and of nothing else."""

    def __init__(self, folder: Path | None, keep_private: bool = False) -> None:
        self.folder = folder or Path(f"tracediff-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
        self.keep_private = keep_private
        self.files: dict[str, dict[str, Path]] = {}
        """By a job's name, where the files are that its runs have imported. No capture says that."""
        # Rounds of different series must not be taken for each other's partners.
        self._round_base = secrets.randbits(32) << 20
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise TracediffError(f"The folder {self.folder} is not empty. Choose a new one for the captures.")
        except OSError as error:
            raise TracediffError(f"Cannot create the folder {self.folder}: {error.strerror}.") from error

    def hide_from_git(self) -> None:
        """Keep the folder, and all in it, out of `git status`."""
        with self._writing():
            (self.folder / ".gitignore").write_text("*\n")

    def unfinished(self, job: Job) -> tuple[Path, Path]:
        """Where the job's output goes while it runs, and its capture until that is kept."""
        return self.folder / f"{job.name}-unfinished.log", self.folder / f"{job.name}-unfinished.json"

    def run(self, job: Job, options: Options, stdin: IO[bytes] | int) -> tuple[Run, ...]:
        """Run the job once, unwatched, and keep nothing."""
        log, scratch = self.unfinished(job)
        with self._writing(), log.open("wb") as output:
            outcome = capture(
                job.command.words,
                scratch,
                options,
                keep_private=self.keep_private,
                streams=(stdin, output),
                folder=job.folder,
                variables=job.command.variables,
            )
        if outcome.stop_signal:
            raise StoppedError(outcome.stop_signal)
        return self.checked(job, outcome)

    def checked(self, job: Job, outcome: Outcome) -> tuple[Run, ...]:
        """The ranks of a run that went well, whose unfinished files are then removed."""
        log, scratch = self.unfinished(job)
        with self._writing():
            if reason := _failure(job, outcome):
                ending = _ending(log)
                if not ending:
                    log.unlink(missing_ok=True)
                raise RunFailedError(job, reason, ending, log)
            self.files.setdefault(job.name, {}).update(outcome.files)
            scratch.unlink()
            log.unlink()
        return outcome.runs

    def tidy(self, jobs: Sequence[Job]) -> None:
        """Remove what runs that were thrown away have left."""
        with self._writing():
            for path in (path for job in jobs for path in self.unfinished(job)):
                path.unlink(missing_ok=True)

    def tag(self, round_number: int) -> dict[str, int]:
        """The counter that pairs the runs of one round."""
        return {ROUND_COUNTER: self._round_base + round_number}

    def keep(self, job: Job, runs: Sequence[Run], name: str, counters: dict[str, int]) -> None:
        """Put a run's ranks in the job's folder, with these counters added."""
        runs = [dataclasses.replace(run, command=job.command.shown, counters=run.counters | counters) for run in runs]
        with self._writing():
            (self.folder / job.name).mkdir(exist_ok=True)
            path = self.folder / job.name / f"{name}.json"
            write_capture(path, runs if self.keep_private else [redact(run) for run in runs])

    def forget(self, job: Job, name: str = "*") -> None:
        """Remove one of the job's captures, or all."""
        with self._writing():
            for path in (self.folder / job.name).glob(f"{name}.json"):
                path.unlink()
        with contextlib.suppress(OSError):
            (self.folder / job.name).rmdir()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TracediffError(f"Cannot write in {self.folder}: {error.strerror}.") from error


def _failure(job: Job, outcome: Outcome) -> str | None:
    if outcome.status < 0:
        return f"It was ended by signal {-outcome.status}."
    if outcome.problem and not outcome.runs:
        replaced = any("PYTHONPATH=" in word for word in job.command.words)
        return outcome.problem + (" Add to the path, as in `PYTHONPATH=$PYTHONPATH:src`." if replaced else "")
    if outcome.status:
        return f"It exited with status {outcome.status}."
    # In `python train.py | tee log`, the status is tee's.
    return next((notice.message for run in outcome.runs for notice in run.notices if notice.id == "incomplete"), None)


def _ending(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SHOWN_BYTES))
        lines = file.read().decode(errors="replace").expandtabs().rstrip().split("\n")
    # A progress bar redraws its line, and only the last drawing matters.
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines[-_SHOWN_LINES:])
