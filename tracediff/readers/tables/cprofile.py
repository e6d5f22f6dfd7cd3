"""What `torch.utils.bottleneck` prints: cProfile's costliest functions, and then the longest operator calls."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tracediff.model.frames import Frame
from tracediff.model.run import Notice, Run
from tracediff.readers.names import source_frame, stable
from tracediff.readers.source import Source
from tracediff.readers.tables.totals import NOT_SHOWN, NUMBER, Part, run_of, several
from tracediff.readers.threads import NO_DEVICE, per_call_notice

TOTAL = re.compile(rf"function calls .*in ({NUMBER}) seconds")
_ROW = re.compile(rf"(?<!\S)(\d{{1,12}})(?:/\d+)? ({NUMBER})(?: {NUMBER}){{3}} (\S.*)")
_FUNCTION = re.compile(r"(.+):(\d{1,9})\((.+)\)")
_MAX_LINE_CHARS = 2000
_PARTIAL = Notice(
    "partial_table",
    "The table has the costliest functions' own time, with no stacks, so a row that only the other table shows need "
    "not be new. `tracediff capture` divides all of the time.",
)


def function_row(line: str) -> tuple[Frame, int, float] | None:
    """The function, its calls and its own seconds, in a row whose spaces have been squeezed."""
    if not (found := _ROW.search(line)):
        return None
    located = _FUNCTION.fullmatch(found[3])
    frame = source_frame(located[3], located[1], int(located[2])) if located else Frame(stable(found[3]))
    return frame, int(found[1]), float(found[2])


def read(source: Source, lines: Sequence[str]) -> Run | None:
    """The run of cProfile's section, which alone covers the whole script."""
    starts = [number for number, line in enumerate(lines) if line.rstrip().endswith(" cProfile output")]
    if len(starts) > 1:
        raise several(source, starts[0] + 1, starts[1] + 1)
    seconds, parts = 0.0, []
    for line in (" ".join(line[:_MAX_LINE_CHARS].split()) for start in starts for line in lines[start:]):
        if found := TOTAL.search(line):
            seconds = float(found[1])
        elif row := function_row(line):
            frame = row[0]
            role = (
                "compute.backward" if "run_backward" in frame.name else "compute" if "torch" in frame.name else "user"
            )
            parts.append(Part((frame if frame.file else replace(frame, origin="builtin", role=role),), row[2]))
    if not (seconds and parts):
        return None
    parts.append(Part((NOT_SHOWN,), seconds - sum(part.seconds for part in parts)))
    return run_of(source, "bottleneck", (), parts, 0, (_PARTIAL, per_call_notice("cProfile"), NO_DEVICE))
