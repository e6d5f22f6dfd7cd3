"""Our own messages and progress. They go to standard error, since standard output may be a report or the job's.

All that a command shows or writes goes through `shown`: messages here, and results in `outputs`.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tracediff.model.redact import redact, remember_secrets

_Value = TypeVar("_Value")
_keeps_private = False


def set_privacy(words: Sequence[str], keep_private: bool) -> None:
    """Call once with tracediff's own arguments, before anything is shown."""
    global _keeps_private
    _keeps_private = keep_private
    remember_secrets(words)


def shown(value: _Value, clean: Callable[[_Value], _Value] = redact) -> _Value:
    """`value` without private text, unless the user asked to keep that."""
    return value if _keeps_private else clean(value)


def say(message: str) -> None:
    """Print one message. A closed or full standard error is no reason to fail."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            wipe = "\r\x1b[K" if _is_terminal() else ""  # A line of progress may be showing.
            print(f"{wipe}tracediff: {_inert(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(text: str) -> Iterator[Callable[[str], None]]:
    """On a terminal, show `text` and the time that has passed. Yields a function that changes the text."""
    if not _is_terminal():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.SpinnerColumn("line"), bars.TextColumn("{task.description}", markup=False), bars.TimeElapsedColumn()
    # A stream of its own, so that a process which is forked meanwhile inherits no held lock on standard error.
    with open(sys.stderr.fileno(), "w", errors="replace", closefd=False) as stream:
        bar = bars.Progress(
            *columns, console=Console(file=stream), transient=True, redirect_stdout=False, redirect_stderr=False
        )
        task = bar.add_task(_inert(text))
        with bar:
            yield lambda news: bar.update(task, description=_inert(news).replace("\n", " "))


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb")


def _inert(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in shown(text))
