"""The command line: arguments in, one error type to an exit status."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from tracediff.cli.arguments import parse
from tracediff.cli.console import say, set_privacy
from tracediff.model.errors import TracediffError

_BAD_INPUT = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = sys.argv[1:] if argv is None else argv
    set_privacy(words, keep_private=False)
    arguments = parse(words)
    set_privacy(words, getattr(arguments, "keep_private", False))
    if arguments.subcommand in ("compare", "show", "export"):
        # We multiply no matrices, and idle BLAS threads spin. The other commands would pass this on to the job.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        # Imported only now, so that `capture` does not wait for the engine's libraries.
        module = importlib.import_module(f"tracediff.cli.{arguments.subcommand}")
        return int(module.main(arguments))
    except TracediffError as error:
        say(str(error))
    except MemoryError:
        say("Ran out of memory.")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return _BAD_INPUT
