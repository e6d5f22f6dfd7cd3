"""Running a command under the collectors."""

import contextlib
import dataclasses
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from tracediff.capture import pyspy
from tracediff.capture.recording import NoRoomError, Recording
from tracediff.capture.signals import Relay, wait_for
from tracediff.model.errors import TracediffError
from tracediff.model.run import Run
from tracediff.readers.spool import NoPythonError
from tracediff.readers.spool.process import unfinished_loops
from tracediff_collectors.options import Options

_NOT_RUNNABLE, _NOT_FOUND = 126, 127
_LINGER_SECONDS = 2
Streams = tuple[IO[bytes] | int, IO[bytes]]
"""A command's input, and the file for both of its outputs."""


@dataclass(frozen=True)
class Outcome:
    """How a command ended, and what became of its recording."""

    status: int
    """The command's; minus the signal's number if one ended it."""
    path: Path | None = None
    runs: tuple[Run, ...] = ()
    problem: str | None = None
    """Why there is no capture, or why it is not where it was asked for."""
    stop_signal: int | None = None
    """Set if tracediff itself was asked to stop meanwhile."""
    files: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    """Where each file that it imported is, by the file's name in the capture."""


def output_path(given: str | None) -> Path:
    """The file for a capture. With no name, or with a folder's, it gets a name that no other capture has."""
    if given == "-":
        raise TracediffError("A capture cannot go to standard output, which is the command's. Give -o a file name.")
    if given and not (given.endswith(("/", os.sep)) or os.path.isdir(given)):
        return Path(given)
    try:
        Path(given or ".").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TracediffError(f"Cannot create the folder {given}: {error.strerror}.") from error
    return Path(given or ".", f"tracediff-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.json")


def capture(
    command: Sequence[str],
    output: Path,
    options: Options,
    *,
    keep_private: bool = False,
    streams: Streams | None = None,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Run `command` in `folder`. Its input and output are ours, unless `streams` gives others."""
    if options.sampler == "py-spy":
        pyspy.executable()
    relay, environment = Relay(), {**os.environ, **(variables or {})}
    with relay.installed():
        try:
            recording = Recording(output, command, options, keep_private)
        except NoRoomError as error:
            ended = _run(command, environment, folder, streams, relay)
            problem = f"{error} The command ran unrecorded."
            return (
                ended if isinstance(ended, Outcome) else Outcome(ended, problem=problem, stop_signal=relay.stop_signal)
            )
        spying = options.sampler == "py-spy"
        with pyspy.accepting_invitations(recording.folder) if spying else contextlib.nullcontext():
            variables = {**environment, **recording.variables(environment)}
            status = _run(command, variables, folder, streams, relay, recording)
            if isinstance(status, Outcome):
                recording.discard()
                return status
            recording.end(status, interrupted=relay.stop_signal is not None)
            wait_for_other_ranks(recording.folder)
        return dataclasses.replace(saved(recording, output, command, status), stop_signal=relay.stop_signal)


def saved(recording: Recording, output: Path, command: Sequence[str], status: int) -> Outcome:
    """Write the capture of a command that has ended."""
    try:
        path, runs = recording.save(output)
    except NoPythonError:
        problem = (
            f"Nothing was recorded: `{command[0]}` started no Python that the collectors could enter. That takes "
            "Python 3.8 or later, without -I, -E or -S, and with tracediff's PYTHONPATH: a script that sets it "
            "must add to it, as in PYTHONPATH=$PYTHONPATH:src. With a container, run tracediff inside."
        )
        return Outcome(status, problem=problem)
    except TracediffError as error:
        return Outcome(status, problem=str(error))
    return Outcome(status, path, runs, spared(output, path), files=recording.files)


def spared(output: Path, path: Path) -> str | None:
    """Why a capture went to `path`, if that is not where it was asked for."""
    return f"The earlier {output} was left as it is, since this capture is incomplete." if path != output else None


def _run(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path | None,
    streams: Streams | None,
    relay: Relay,
    recording: Recording | None = None,
) -> int | Outcome:
    """The command's status, or why it did not start."""
    try:
        stdin, log = streams or (None, None)
        job = subprocess.Popen(
            command, env=environment, cwd=folder, close_fds=False, stdin=stdin, stdout=log, stderr=log
        )
    except OSError as error:
        return not_started(command[0], error)
    relay.start(job)
    if recording:
        recording.watch(job.pid)
    return wait_for(job)


def not_started(program: str, error: OSError) -> Outcome:
    """As a shell would report it."""
    hint = f" For a script, run `python {program}`." if program.endswith(".py") and " " not in program else ""
    if not isinstance(error, FileNotFoundError):
        return Outcome(_NOT_RUNNABLE, problem=f"Cannot run `{program}`: {error.strerror}.{hint}")
    if "=" in program.partition(" ")[0]:
        hint = " Set variables before `tracediff`, or put `env` in front of them."
    elif " " in program:
        hint = " Give the command and its arguments unquoted, after `--`."
    return Outcome(_NOT_FOUND, problem=f"The command `{program}` was not found.{hint}")


def wait_for_other_ranks(spool: Path, machine_id: Callable[[int], int] = int) -> None:
    """Under Lightning, the command is rank 0, and does not wait for the ranks that it started."""
    deadline = time.monotonic() + _LINGER_SECONDS
    while time.monotonic() < deadline:
        if not any(pid and psutil.pid_exists(pid) for pid in map(machine_id, unfinished_loops(spool))):
            return
        time.sleep(0.02)
