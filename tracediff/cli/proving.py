"""What `run --verify` and `bisect` share: the flags of the search for a proof, its question, and its patch."""

import argparse
import sys

from tracediff.cli.console import progress, say
from tracediff.experiments.lab import Desk
from tracediff.model.files import write_atomically


def desk_of(arguments: argparse.Namespace) -> Desk:
    """How the flags ask for experiments to be made."""

    def agrees(question: str) -> bool:
        say(question)
        if arguments.yes:
            return True
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            say("They are left out, since there is no terminal to ask at. --yes runs them.")
            return False
        say("Run them? [y/N]")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    return Desk(say, progress, agrees, arguments.verify_budget)


def write_patch(arguments: argparse.Namespace, patch: str) -> None:
    """It is for the user's own files, so it is written as it is: a cleaned patch would not apply."""
    if arguments.patch and patch:
        write_atomically(arguments.patch, patch.encode())
        say(f"Wrote {arguments.patch}. Apply it with `patch -p1`, in the folder that its files are imported from.")
    elif arguments.patch:
        say(f"{arguments.patch} was not written, since no change to source was proved.")
