"""tracediff's own captures."""

import re

from tracediff.model.capture_file import FORMAT, decode_capture
from tracediff.model.errors import TracediffError
from tracediff.model.run import Run
from tracediff.readers import lenient_json
from tracediff.readers.source import Source

_FORMAT = re.compile(rb'"format"\s*:\s*"%s"' % re.escape(FORMAT).encode())


def recognises(source: Source) -> bool:
    """Whether this is a capture."""
    return source.json_start is not None and bool(_FORMAT.search(source.head))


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
