"""Running py-spy against a process of the job."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from tracediff.model.errors import TracediffError
from tracediff.model.run import Run

RATE = 100
_NATIVE_SAMPLES = 500
_FLAGS = ("--format", "chrometrace", "--idle", "--function", "--full-filenames")
_POLL_SECONDS = 0.02
_EXIT_SECONDS = 20


def executable() -> str:
    """Where py-spy is."""
    found = shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")
    if found is None:
        raise TracediffError("py-spy is not installed. Run `pip install py-spy`.")
    return found


def native_command(working_ns: int) -> list[str]:
    """How a job that works this long starts py-spy on itself. Unwinding takes a millisecond, which limits the rate."""
    rate = min(max(round(_NATIVE_SAMPLES * 1e9 / max(1, working_ns)), 50), 250)
    return [executable(), "record", *_FLAGS, "--native", "--rate", str(rate)]


def why_no_native_frames() -> str | None:
    """Why py-spy cannot give native frames here, if it cannot, and what would mend that."""
    if sys.platform != "linux":
        return "`run` samples it only on Linux. `tracediff compare` also reads what `py-spy record --native` writes"
    try:
        executable()
    except TracediffError:
        return "py-spy is not installed. Run `pip install py-spy`"
    return None


def why_it_failed(run: Run | None) -> str:
    """The same for a run under py-spy that failed, or that has no native frames."""
    if run is None:
        return "the job failed while py-spy paused it"
    said = next((notice.message for notice in run.notices if notice.id == "sampler_fallback"), None)
    if said is None:
        return "py-spy caught no native stack on one side. Let the faster one work for a second or more"
    return (
        f"{said.partition(', so the timer')[0]}. It needs a Python that it knows, and leave to trace the job: "
        "`kernel.yama.ptrace_scope` at most 1, and in Docker `--cap-add SYS_PTRACE`"
    )


class Spy:
    """py-spy at work on one process. It pauses the job and counts waiting: its other modes lose samples unevenly."""

    def __init__(self, pid: int, output: Path, most_seconds: int | None = None) -> None:
        flags = [*_FLAGS, "--rate", str(RATE)]
        flags += ["--duration", str(most_seconds)] if most_seconds else []
        # A file and not a pipe, so that it can still finish if we are killed.
        self._log = output.with_suffix(".log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [executable(), "record", "--pid", str(pid), "--output", str(output), *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # It must outlive a Ctrl-C, to write its file. Each system ignores the other's way to ask for that.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self._dismissed = False

    @property
    def running(self) -> bool:
        """Whether it has yet to exit."""
        return self._process.poll() is None

    @property
    def has_begun(self) -> bool:
        """Whether it got into the process."""
        return "Sampling process" in self.said()

    def said(self) -> str:
        """Its output so far, on one line."""
        return " ".join(self._log.read_text(errors="replace").partition("Stack backtrace")[0].split())

    def dismiss(self) -> None:
        """Ask it to let go and write its file."""
        if not self._dismissed:
            self._dismissed = True
            # Windows has no SIGINT to send.
            self._process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGINT))

    def finish(self) -> None:
        """Dismiss it, and see it gone."""
        self.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def accepting_invitations(spool: Path, machine_id: Callable[[int], int] = int) -> Iterator[None]:
    """Attach py-spy to each process that asks for it, until it has had enough. `machine_id` translates its id."""
    done = threading.Event()
    spies: dict[Path, Spy] = {}

    def watch() -> None:
        pause_seconds = _POLL_SECONDS
        while not done.wait(pause_seconds):
            invitations = list(spool.glob("*.invite"))
            for invitation in invitations:
                with contextlib.suppress(OSError):  # With no answer, the process goes on by itself.
                    _answer(invitation, spies, machine_id)
            for invitation, spy in spies.items():
                if invitation.with_suffix(".dismiss").exists():
                    spy.dismiss()
            pause_seconds = _POLL_SECONDS * (10 if spies and not invitations else 1)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        for spy in spies.values():
            spy.finish()


def _answer(invitation: Path, spies: dict[Path, Spy], machine_id: Callable[[int], int]) -> None:
    """Start py-spy, and once it is known, tell the waiting process that sampling has begun, or why it will not."""
    if invitation.with_suffix(".dismiss").exists() and invitation in spies:  # It asks anew, since a loop has begun.
        spies.pop(invitation).finish()
        invitation.with_suffix(".dismiss").unlink()
    if invitation not in spies:
        pid = machine_id(int(invitation.name.partition("-")[0]))
        spies[invitation] = Spy(pid, invitation.with_suffix(".py-spy"))
    spy = spies[invitation]
    running = spy.running
    if spy.has_begun:
        invitation.unlink()
    elif not running:
        invitation.with_suffix(".refused").write_text(spy.said() or "it exited at once")
        invitation.unlink()
