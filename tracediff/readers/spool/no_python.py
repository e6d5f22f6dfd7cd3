"""A command in which no Python was recorded. The launcher's clock is all that there is."""

from collections.abc import Sequence

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import program
from tracediff.model.run import Notice, Run, Samples, column
from tracediff.readers.spool.command import Sighting

_NOTICE = Notice("no_python", "The command ran no Python that could be recorded, so only its programs were timed.")


def timed_from_outside(sightings: Sequence[Sighting], start_ns: int, end_ns: int) -> Run:
    """A run with one sample for each sighting."""
    table, wall_ns = StackTable(), max(1, end_ns - start_ns)
    edges_ns = column((0, *(time_ns - start_ns for time_ns, _, _ in sightings[1:]), wall_ns)).clip(0, wall_ns)
    stacks = column([table.stack([table.frame(program(name))]) for _, _, name in sightings])
    samples = Samples(edges_ns[1:], stacks, np.diff(edges_ns))
    return Run("capture", wall_ns, table.frames, table.stacks, samples, exit_status=0, notices=(_NOTICE,))
