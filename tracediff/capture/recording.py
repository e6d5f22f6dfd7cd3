"""One recording's spool folder, from its creation to the capture file that replaces it."""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tracediff_collectors
from tracediff.capture.programs import ProgramWatch
from tracediff.model.capture_file import FORMAT, write_capture
from tracediff.model.errors import TracediffError
from tracediff.model.files import check_not_an_input, check_writable
from tracediff.model.redact import redact, remember_secrets
from tracediff.model.run import Run
from tracediff.readers import spool
from tracediff.readers.spool import location
from tracediff.readers.spool.installed import imported
from tracediff.readers.spool.process import read_processes
from tracediff_collectors.clock import clock_zero_ns
from tracediff_collectors.options import VARIABLE, Options

_BOOT = Path(tracediff_collectors.__file__).resolve().parent / "boot"
_HEADER_BYTES = 100


class NoRoomError(TracediffError):
    """No disk has room for the spool."""


class Recording:
    """The spool is named for the output, so that what a killed capture wrote is found where its file was expected."""

    def __init__(self, output: Path, command: Sequence[str], options: Options, keep_private: bool = False) -> None:
        check_writable(output)
        _check_replaceable(output)
        check_not_an_input(output, command)
        remember_secrets(command)
        self._keep_private, self._output = keep_private, output
        self._programs: ProgramWatch | None = None
        shown = self._cleaned(Run("capture", 0, command=tuple(map(_encodable, command)))).command
        self._replaced = False
        self.files: dict[str, Path] = {}
        """Once it is saved, where the files are that the job imported."""
        self.folder = _make_folder(output)
        self.options = options._replace(spool=str(self.folder), clock_zero_ns=clock_zero_ns())
        self._launch = spool.Launch(
            os.getpid(),
            shown,
            time.perf_counter_ns(),
            self.options.clock_zero_ns,
            options.first_step,
            duration_seconds=options.duration_seconds,
            own_source=options.own_source,
        )
        self._update()

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment variables that make every Python process start the collectors."""
        path = os.pathsep.join(filter(None, (str(_BOOT), environment.get("PYTHONPATH"))))
        return {"PYTHONPATH": path, VARIABLE: json.dumps(self.options._asdict())}

    def begin(self) -> None:
        """Start the command's clock anew, if much was done since the recording was made."""
        self._update(start_ns=time.perf_counter_ns())

    def watch(self, pid: int, clock: Callable[[], int] = time.perf_counter_ns, in_view: bool = False) -> None:
        """The command has started as `pid`, or under it if `in_view`. Follow its programs, by the job's `clock`."""
        self._launch = dataclasses.replace(self._launch, command_pid=pid)
        self._programs = ProgramWatch(pid, clock, in_view)

    def end(self, exit_status: int | None, interrupted: bool, paused_ns: int = 0, pid: int = 0) -> None:
        """The command is over. Its clock has left out `paused_ns`, and it knew itself as the process `pid`."""
        self._launch = dataclasses.replace(self._launch, command_pid=pid or self._launch.command_pid)
        end_ns, sightings = time.perf_counter_ns() - paused_ns, self._programs.stop() if self._programs else ()
        self._update(end_ns=end_ns, exit_status=exit_status, interrupted=interrupted, sightings=sightings)

    def save(self, output: Path) -> tuple[Path, tuple[Run, ...]]:
        """Write the capture and remove the spool. If that fails, the spool stays, and can be opened as it is."""
        try:
            processes = read_processes(self.folder)
            runs = tuple(map(self._cleaned, spool.merge(self.folder, self._launch, processes)))
            self.files = {file: Path(module.path) for file, module in imported(processes).items()}
            path = destination(output, runs)
            path.parent.mkdir(parents=True, exist_ok=True)  # The job may have removed it.
            write_capture(path, runs)
            self._replaced = path == output
        except spool.NoPythonError:
            self.discard()
            raise
        except Exception as error:
            cause = error if isinstance(error, TracediffError) else f"Could not write {output} ({error!r})."
            raise TracediffError(f"{cause} What was recorded is kept in {self.folder}.") from error
        self.discard()
        return path, runs

    def discard(self) -> None:
        """Remove the spool. It is renamed first, since a process that outlived the command may still write to it."""
        if self._programs:
            self._programs.stop()
        folder = self.folder
        with contextlib.suppress(OSError):
            folder = folder.rename(f"{folder}x")
        shutil.rmtree(folder, ignore_errors=True)
        location.note_outcome(self._output, self.folder.parent, replaced=self._replaced)

    def _cleaned(self, run: Run) -> Run:
        return run if self._keep_private else redact(run)

    def _update(self, **fields: Any) -> None:
        self._launch = dataclasses.replace(self._launch, **fields)
        with contextlib.suppress(OSError):  # On a full disk, the job still runs.
            self._launch.write(self.folder)


def _check_replaceable(output: Path) -> None:
    """A slip such as `-o train.py` must not cost the file."""
    if output.is_file() and output.stat().st_size and not output.name.lower().endswith((".json", ".gz")):
        with contextlib.suppress(OSError), output.open("rb") as file:
            if FORMAT.encode() in file.read(_HEADER_BYTES):
                return
        raise TracediffError(f"Cannot write {output}: it exists, and is not a capture. Choose another name.")


def _make_folder(output: Path) -> Path:
    for root in location.roots():
        with contextlib.suppress(OSError):
            return _started(output, root)
    places = " nor in ".join(map(str, location.roots()))
    raise NoRoomError(f"There is no room to record {output}, neither in {places}. Set {location.VARIABLE} to a folder.")


def _started(output: Path, root: Path) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=location.prefix(output), dir=root))
    try:
        # A full disk may still give a folder. The launcher's notes will replace this file.
        (folder / "launch.next").write_bytes(b"\n")
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def destination(output: Path, runs: Sequence[Run]) -> Path:
    """Where a capture goes. An incomplete one never replaces a file that holds something."""
    if all(run.complete for run in runs):
        return output
    stem, dot, endings = output.name.partition(".")
    path, number = output, 0
    while path.is_file() and path.stat().st_size:
        number += 1
        path = output.with_name(f"{stem}-incomplete{number if number > 1 else ''}{dot}{endings}")
    return path


def _encodable(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")
