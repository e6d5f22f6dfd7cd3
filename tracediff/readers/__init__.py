"""Reading captures and other tools' traces."""

from pathlib import Path

from tracediff.model.capture_file import decode_capture
from tracediff.model.run import Run


def read(path: Path) -> tuple[Run, ...]:
    """The ranks in one file."""
    return decode_capture(path.read_bytes(), str(path))
