"""What the tables have in common: totals with no timeline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracediff.model.errors import TracediffError
from tracediff.model.frames import Frame, marker
from tracediff.model.run import Notice, Run, Samples, Steps, column
from tracediff.readers.source import Source
from tracediff.readers.threads import NO_STEPS, nanoseconds
from tracediff.readers.timeline import Stacks

NUMBER = r"\d{1,18}(?:\.\d*)?(?:e[-+]?\d{1,2})?"
NOT_SHOWN = replace(marker("rows that the table leaves out"), role="unattributed")


class Part(NamedTuple):
    """The time that was spent in one stack and in nothing deeper."""

    stack: tuple[Frame, ...]
    seconds: float


def without_prefix(line: str, prefix: str) -> str:
    """The line less as many words as stand before its table's heading, such as a rank or a time of day."""
    return "".join(line.split(maxsplit=len(prefix.split()))[len(prefix.split()) :]).strip()


def several(source: Source, first_line: int, second_line: int) -> TracediffError:
    """The error for a file with tables of two runs, which could be repeats, ranks, or the two sides."""
    return source.error(
        f"holds the tables of more than one run, at lines {first_line} and {second_line}. Give each its own file."
    )


def run_of(
    source: Source, tool: str, before: Sequence[Part], loop: Sequence[Part], steps: int, notices: Sequence[Notice]
) -> Run:
    """A run that spends `before` and then `loop`, whose steps are one row since only their total is known."""
    stacks = Stacks()
    parts = [*before, *loop]
    weight_ns = nanoseconds(source, [max(part.seconds, 0.0) for part in parts], 1e9)
    start_ns, wall_ns = int(weight_ns[: len(before)].sum()), int(weight_ns.sum())
    if not wall_ns:
        raise source.error("holds a profiler's table with no time in it, so there is nothing to compare.")
    stack, kept = column([stacks.of(part.stack) for part in parts]), weight_ns > 0
    row = (start_ns, wall_ns, steps, 0, 0) if steps and wall_ns > start_ns else ()
    return Run(
        source=tool,
        wall_ns=wall_ns,
        frames=stacks.frames,
        stacks=stacks.stacks,
        samples=Samples((np.cumsum(weight_ns) - weight_ns + weight_ns // 2)[kept], stack[kept], weight_ns[kept]),
        steps=Steps(*(column([value]) for value in row)),
        complete=not source.cut_off,
        notices=(*notices, *(() if row else (NO_STEPS,))),
    )
