"""Running py-spy against a process of the job."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from tracediff.model.errors import TracediffError

_POLL_SECONDS = 0.02
_EXIT_SECONDS = 20


def executable() -> str:
    """Where py-spy is."""
    found = shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")
    if found is None:
        raise TracediffError("py-spy is not installed. Run `pip install py-spy`.")
    return found


def record(pid: int, output: Path, *options: str) -> "subprocess.Popen[str]":
    """Start py-spy. It pauses the job and counts waiting, since its other modes lose samples, and not at random."""
    flags = ["--format", "chrometrace", "--idle", "--function", "--full-filenames", "--rate", "100"]
    return subprocess.Popen(
        [executable(), "record", "--pid", str(pid), "--output", str(output), *flags, *options],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # It must outlive a Ctrl-C, to write its file.
    )


@contextlib.contextmanager
def accepting_invitations(spool: Path) -> Iterator[None]:
    """Attach py-spy to each process that finds that it runs a loop, and asks for it."""
    executable()
    done = threading.Event()
    attached: list[tuple[subprocess.Popen[str], threading.Thread]] = []

    def watch() -> None:
        seen: set[Path] = set()
        while not done.wait(_POLL_SECONDS * (10 if seen else 1)):
            for invitation in set(spool.glob("*.invite")) - seen:
                seen.add(invitation)
                spy = record(int(invitation.name.partition("-")[0]), invitation.with_suffix(".py-spy"))
                attached.append((spy, threading.Thread(target=_answer, args=(spy, invitation))))
                attached[-1][1].start()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        for spy, listener in attached:
            spy.send_signal(signal.SIGINT)
            listener.join(_EXIT_SECONDS)
            spy.kill()
            spy.wait()


def _answer(spy: "subprocess.Popen[str]", invitation: Path) -> None:
    """Tell the waiting process that sampling has begun, or why it will not."""
    lines = []
    assert spy.stdout is not None
    with spy.stdout as output, contextlib.suppress(OSError):
        for line in output:
            if invitation.exists():
                lines.append(line.strip())
                if "Sampling process" in line:
                    invitation.unlink()
        if invitation.exists():
            invitation.with_suffix(".refused").write_text(next(filter(None, lines), "it exited at once"))
            invitation.unlink()
