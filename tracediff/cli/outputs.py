"""Writing a result wherever the flags ask."""

import argparse
import importlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from tracediff.cli.console import progress, say, shown
from tracediff.model.errors import TracediffError
from tracediff.model.files import check_not_an_input, check_writable, write_atomically
from tracediff.model.redact import redact_source
from tracediff.model.results import Comparison, Overview

_Value = TypeVar("_Value")
_DEFAULT_REPORT = "tracediff-report.html"
_RENDERERS = {"output": "html", "markdown": "markdown", "json": "json", "image": "svg"}


class Outputs:
    """Checked when made, so that a mistyped path fails before the long work and not after."""

    def __init__(self, arguments: argparse.Namespace, inputs: Sequence[Path] = (), report: bool = True) -> None:
        """With `report`, the HTML report is written if no output is named."""
        given = {renderer: getattr(arguments, flag) for flag, renderer in _RENDERERS.items()}
        self._targets: dict[str, str] = {renderer: name for renderer, name in given.items() if name is not None}
        self._is_default = report and not self._targets
        if self._is_default:
            self._targets = {"html": _DEFAULT_REPORT}
        names = [*self._targets.values(), *map(str, filter(None, [getattr(arguments, "patch", None)]))]
        check_targets(names, inputs)
        given_commands = [getattr(arguments, name, None) for name in ("baseline", "candidate")]
        words = [*getattr(arguments, "command", ()), *(text for text in given_commands if isinstance(text, str))]
        for name in names:
            check_not_an_input(Path(name), words)

    def default_to(self, folder: Path) -> None:
        """Have the report that no flag named go into `folder`."""
        if self._is_default:
            self._targets = {"html": str(folder / _DEFAULT_REPORT)}

    def write(self, result: Comparison | Overview) -> None:
        """Write the files, and print the summary unless standard output is taken."""
        from tracediff.report import terminal

        with progress("Writing"):
            result = shown(result)
            texts = {
                name: importlib.import_module(f"tracediff.report.{renderer}").render(result)
                for renderer, name in self._targets.items()
            }
        files = [name for name in texts if name != "-"]
        for name in files:
            _write(name, texts[name])
        if "-" in texts:
            _write("-", texts["-"])
        else:
            colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
            summary = terminal.render(result, width=shutil.get_terminal_size((100, 24)).columns, colour=colour)
            _print(summary.encode(sys.stdout.encoding, "replace"))
        if files:
            say(f"Wrote {', '.join(files)}.")


def check_targets(names: Sequence[str], inputs: Sequence[Path]) -> None:
    """Refuse outputs that cannot be written, or that would overwrite an input or each other."""
    if names.count("-") > 1:
        raise TracediffError("Only one output can go to standard output.")
    paths = [Path(name) for name in names if name != "-"]
    for index, path in enumerate(paths):
        check_writable(path)
        if os.path.realpath(path) in map(os.path.realpath, inputs):
            raise TracediffError(f"Cannot write {path}: it is one of the inputs. Choose another name.")
        if os.path.realpath(path) in map(os.path.realpath, paths[:index]) and not path.is_char_device():
            raise TracediffError(f"Two outputs would both be written to {path}.")


def write_rendered(name: str, value: _Value, render: Callable[[_Value], str]) -> None:
    """Write a file, or standard output for `-`. It is cleaned before it is rendered, since escaping hides secrets."""
    _write(name, render(shown(value)))


def write_source(name: str, source: str) -> None:
    """The same for a Python script."""
    _write(name, shown(source, redact_source))


def _write(name: str, text: str) -> None:
    data = text.encode(errors="replace")
    if name == "-":
        _print(data)
    else:
        write_atomically(Path(name), data)


def _print(data: bytes) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The reader has seen enough, as `head` does.
    except OSError as error:
        raise TracediffError(f"Cannot write to standard output: {error.strerror}.") from error
