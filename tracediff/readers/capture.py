"""tracediff's own captures."""

import dataclasses
import re

from tracediff.model.capture_file import FORMAT, decode_capture
from tracediff.model.errors import TracediffError
from tracediff.model.run import Run
from tracediff.readers import lenient_json
from tracediff.readers.source import Source

_FORMAT = re.compile(rb'"format"\s*:\s*"%s"' % re.escape(FORMAT).encode())
# When the runs come first, as after a tool has reordered the keys, the format's name may be far from the start.
_FIELDS = "|".join(field.name for field in dataclasses.fields(Run)).encode()
_RUNS_FIRST = re.compile(rb'\{\s*(?:"version"\s*:\s*\d+\s*,\s*)?"runs"\s*:\s*\[\s*\{\s*"(?:%s)"' % _FIELDS)


def recognises(source: Source) -> bool:
    """Whether this is a capture."""
    start = source.json_start
    return start is not None and bool(_FORMAT.search(source.head) or _RUNS_FIRST.match(source.head, start))


def read(source: Source) -> tuple[Run, ...]:
    """Read every rank's run."""
    data = source.content(source.json_start or 0)
    try:
        return decode_capture(data, source.name)
    except TracediffError as error:
        try:
            document, _ = lenient_json.DECODER.raw_decode(lenient_json.tidied(lenient_json.as_text(data)))
        except (ValueError, ArithmeticError):
            raise error from None
    return decode_capture(lenient_json.encode(document), source.name)
