"""Profilers' tables of totals, as people paste them: amid a log, in a Markdown fence, or behind a prefix."""

import itertools
import re

from tracediff.model.run import Run
from tracediff.readers.source import CHUNK_BYTES, MAX_VALUE_BYTES, Source
from tracediff.readers.tables import cprofile, key_averages, lightning

_HEADING = re.compile(
    rb"Name[ \t]+(?:Overload Name[ \t]+)?Self CPU|Mean duration \(s\)|Profile stats for: | cProfile output"
)
_UNSEEN = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\0")
"""A terminal's colours, and the holes in a log that several processes wrote."""


def recognises(source: Source) -> bool:
    """Whether a table begins early in the file."""
    return not source.is_json_recording and bool(_HEADING.search(source.head))


def find(source: Source) -> Run | None:
    """The run of the table in the first `MAX_VALUE_BYTES` of a text file, if there is one."""
    if b"\0" in source.head[:1024] and not recognises(source):
        return None
    content = b"".join(itertools.islice(source.chunks(), MAX_VALUE_BYTES // CHUNK_BYTES))
    lines = _UNSEEN.sub("", content.decode(errors="ignore")).replace("\N{NO-BREAK SPACE}", " ").splitlines()
    # Lightning's PyTorchProfiler prints torch's table under a heading of its own.
    return cprofile.read(source, lines) or key_averages.read(source, lines) or lightning.read(source, lines)
