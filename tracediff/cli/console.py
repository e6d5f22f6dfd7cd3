"""Our own messages and progress. They go to standard error, since standard output may be a report or the job's.

All that a command shows or writes goes through `shown`: messages here, and results in `outputs`.
"""

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tracediff.model.redact import redact, remember_secrets

_Value = TypeVar("_Value")
_REDRAW_SECONDS = 0.25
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
    texts, done, start = [text], threading.Event(), time.monotonic()

    def draw() -> None:
        for spinner in itertools.cycle("|/-\\"):
            if done.wait(_REDRAW_SECONDS):
                break
            line = f"{spinner} {_inert(texts[-1])} ({time.monotonic() - start:.0f} s)".replace("\n", " ")
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            # Unbuffered, so that a process forked meanwhile inherits no held lock.
            os.write(sys.stderr.fileno(), f"\r{line[: width - 1]}\x1b[K".encode(errors="replace"))
        os.write(sys.stderr.fileno(), b"\r\x1b[K")

    drawing = threading.Thread(target=draw, daemon=True)
    if _is_terminal():
        drawing.start()
    try:
        yield texts.append
    finally:
        done.set()
        if drawing.ident is not None:
            drawing.join()


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb")


def _inert(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in shown(text))
