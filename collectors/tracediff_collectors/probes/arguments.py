"""A probe on argparse, which knows the attribute that each flag sets, and the value that it has when left out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_MOST_FLAGS = 1000


def attach(job: Job) -> None:
    """Add a row of [attribute, spellings, default, words] to `flags` for each flag of each parser that is used."""
    seen: set[str] = set()

    def note(parser: Any) -> None:
        for action in parser._actions:
            if action.option_strings and action.dest not in seen and len(seen) < _MOST_FLAGS:
                seen.add(action.dest)
                default = action.default if type(action.default) in (bool, int, float) else None
                words = 1 if action.nargs is None else action.nargs if type(action.nargs) is int else None
                job.notes.rows["flags"].append([str(action.dest), [*map(str, action.option_strings)], default, words])

    def make(original: Function) -> Function:
        def probe(parser: Any, /, *args: Any, **kwargs: Any) -> Any:
            job.notes.attempt("Listing the command's flags", note, parser)
            try:
                return original(parser, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise

        return probe

    def on_import(module: Any) -> None:
        if hasattr(module, "ArgumentParser"):  # The job may have an argparse.py of its own.
            job.patches.wrap(module.ArgumentParser, "parse_known_args", make)

    job.patches.after_import("argparse", on_import)
