"""Running drafts under one side's packages: in a temporary folder, with a time limit, and in a view if there is one."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import msgspec

from tracediff.capture.views import view
from tracediff.model.errors import TracediffError
from tracediff.overlays.environment import Environment
from tracediff.reproduce.draft import SIDES, Draft
from tracediff_collectors import carving

_SERVER = Path(carving.__file__).with_name("trials.py")
_IMPORT_SECONDS = 300
_MANY_MODULES = 100
_LOCATING = ("PYTHONPATH", "PYTHONHOME", "PATH", "LD_", "DYLD_", "CUDA_VISIBLE_DEVICES", "TRACEDIFF_IMPORT_FIRST")
"""The variables of a command that say which packages and devices it has. A script must set any other by itself."""


class Trial(msgspec.Struct):
    """How one run of a draft went."""

    seconds: float = 0.0
    """Of the timed part."""
    in_culprit: float = 0.0
    whole_seconds: float = 0.0
    peak_bytes: int = 0
    error: str = ""
    lines: list[int] = []
    """Where the error arose, outermost first, counted from the draft's opening."""
    too_long: bool = False
    imported: list[str] = []
    timed_imports: int = 0
    """How many of those modules the timed part imported."""
    packages: list[str] = []


def locates_packages(name: str) -> bool:
    """Whether an environment variable is left to whoever runs the script."""
    return name.startswith(_LOCATING)


class Bench(contextlib.ExitStack):
    """One side's interpreter, which stays alive between drafts. Use it in a `with` block."""

    def __init__(self, environment: Environment, side: int, culprit: tuple[str, str], bytecode: Path) -> None:
        """`culprit` is the file and the name of the function whose time is wanted."""
        super().__init__()
        self._side, self._culprit = side, culprit
        self.has_timed_imports = False
        """Whether a draft's timed part has imported much, which a script by itself would pay for."""
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tracediff-", ignore_cleanup_errors=True)))
        variables = {**os.environ, **{name: value for name, value in environment.given if locates_packages(name)}}
        if path := variables.get("PYTHONPATH"):
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
        words, (line, theirs) = [environment.python, str(_SERVER)], socket.socketpair()
        with theirs:
            if view.why_unavailable():
                process = subprocess.Popen(
                    words, env=variables, cwd=folder, stdin=theirs.fileno(), stdout=theirs.fileno()
                )
                self.callback(_end, process)
            else:
                private = view.View(
                    view.Start(words, variables, folder, theirs.fileno(), theirs.fileno()), (), bytecode
                )
                self.callback(private.close)
                private.go()
        self._line, self._replies = self.enter_context(line), self.enter_context(line.makefile("rb"))

    def run(self, draft: Draft, limit: float, most_bytes: int = 0) -> Trial:
        """Time a draft, and sample its time in the culprit. By default it may use half of the machine's memory."""
        opening = draft.opening(self._side)
        trial = self._ask(opening, f"{opening}\n{draft.sources[self._side]}", limit, most_bytes, afresh=False)
        self.has_timed_imports |= trial.timed_imports > _MANY_MODULES
        return trial

    def run_script(self, text: str, limit: float) -> Trial:
        """Run a finished script in a new interpreter, and read the time that it prints."""
        return self._ask("", text, limit, 0, afresh=True)

    def _ask(self, imports: str, source: str, limit: float, most_bytes: int, afresh: bool) -> Trial:
        request = {"imports": imports, "source": source, "limit": limit, "memory": most_bytes, "afresh": afresh}
        try:
            self._line.settimeout(limit + _IMPORT_SECONDS)
            self._line.sendall(
                json.dumps({**request, "side": SIDES[self._side], "culprit": self._culprit}).encode() + b"\n"
            )
            while (reply := self._replies.readline()) and not reply.startswith(b'{"'):
                pass  # What Python said as it started.
            return msgspec.json.decode(reply, type=Trial)
        except (OSError, msgspec.DecodeError) as error:
            raise TracediffError(
                f"The Python that tried scripts for the {SIDES[self._side]} ended or stopped answering. "
                "A library may have crashed it, or reached for a service."
            ) from error


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Its line is closed by now, on which it kills a running draft and exits."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()
