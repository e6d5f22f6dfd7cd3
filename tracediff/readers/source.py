"""A file as a stream of UTF-8 bytes, however it was compressed or encoded."""

import codecs
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from tracediff.model.errors import TracediffError

CHUNK_BYTES = 1 << 18
"""Small enough that a chunk and what is decoded from it stay in the processor's cache."""
HEAD_BYTES = 1 << 20
MAX_VALUE_BYTES = 64 << 20
MAX_EXPANSION = 300
"""Real traces expand up to 30 times. The limit applies once the output has passed `MAX_VALUE_BYTES`."""

_GZIP = b"\x1f\x8b"
_JSON_START = re.compile(rb'^[ \t]*(?=\{\s*"|\[\s*[{\]])', re.MULTILINE)
_JSON_LOG_LINE = re.compile(rb"\{[^\n]{0,2000}\}[ \t\r]*\n(?=\s*[^\s,\]}])")
_RECORDING_KEY = re.compile(rb'"(?:traceEvents|runs|profiles|frame_records|root_frame)"')


class Source:
    """An open file. Readers recognise it by `head`, and one of them then consumes it, once."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self.cut_off = False
        """Whether the compressed stream ended early or was damaged. Known once the file has been consumed."""
        self.head, self._rest = _peek(_utf8(self._expanded(file)))

    @cached_property
    def json_start(self) -> int | None:
        """Where in `head` the JSON begins, after any log lines."""
        for found in _JSON_START.finditer(self.head):
            line = _JSON_LOG_LINE.match(self.head, found.end())
            if not line or _RECORDING_KEY.search(line[0]):
                return found.end()
        return None

    @cached_property
    def is_json_recording(self) -> bool:
        """Whether this is a profiler's JSON, whose strings may hold anything, such as another format's heading."""
        return self.json_start is not None and bool(_RECORDING_KEY.search(self.head))

    def has_key(self, *keys: str) -> bool:
        """Whether this is JSON with one of these keys near its start."""
        pattern = b'"(?:%s)"\\s*:' % "|".join(map(re.escape, keys)).encode()
        return self.json_start is not None and bool(re.search(pattern, self.head))

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        """The content, from an offset within `head`."""
        for offset in range(start, len(self.head), CHUNK_BYTES):
            yield self.head[offset : offset + CHUNK_BYTES]
        yield from self._rest

    def content(self, start: int = 0) -> bytes:
        """The whole content, from an offset within `head`."""
        return b"".join(self.chunks(start))

    def lines(self) -> Iterator[str]:
        """The content, a line at a time."""
        pending = bytearray()
        for chunk in self.chunks():
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if end:
                yield from (line.decode(errors="ignore") for line in (pending + chunk[:end]).splitlines())
                pending.clear()
            pending += chunk[end:]
            if len(pending) > MAX_VALUE_BYTES:
                raise self.oversized()
        yield pending.decode(errors="ignore")

    def error(self, cause: str) -> TracediffError:
        """The error for a `cause` that reads as the rest of a sentence about this file."""
        return TracediffError(f"{self.name} {cause}")

    def oversized(self) -> TracediffError:
        """The error for one event, line or header beyond `MAX_VALUE_BYTES`."""
        return self.error(f"holds a single value of over {MAX_VALUE_BYTES >> 20} MB, far more than a profiler writes.")

    def _expanded(self, file: BinaryIO) -> Iterator[bytes]:
        data = file.read(CHUNK_BYTES)
        if not data.startswith(_GZIP):
            yield data
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")
            return
        packed, expanded = len(data), 0
        # zlib, since the gzip module discards what it has inflated when it meets the end of a cut-off stream.
        while data.startswith(_GZIP):
            member = zlib.decompressobj(wbits=31)
            while not member.eof:
                try:
                    chunk = member.decompress(data, CHUNK_BYTES)
                except zlib.error:
                    self.cut_off = True
                    return
                expanded += len(chunk)
                if expanded > max(MAX_VALUE_BYTES, packed * MAX_EXPANSION):
                    raise self.error(
                        f"expands more than {MAX_EXPANSION} times, far more than a trace does. "
                        "If you trust it, unpack it first."
                    )
                yield chunk
                data = member.unused_data if member.eof else member.unconsumed_tail
                if len(data) < len(_GZIP):
                    more = file.read(CHUNK_BYTES)
                    if not (more or chunk or member.eof):
                        self.cut_off = True
                        return
                    packed += len(more)
                    data += more


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Open a file, and turn what can go wrong while reading any format into the user's error."""
    try:
        with path.open("rb") as file:
            yield Source(file, str(path))
    except FileNotFoundError as error:
        raise TracediffError(f"{path} does not exist.") from error
    except OSError as error:
        raise TracediffError(f"Cannot read {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise TracediffError(f"{path} is nested about 1,000 levels deep or more, which no trace is.") from error


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= HEAD_BYTES:
            break
    return head, chunks


def _utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head, rest = _peek(chunks)
    if (encoding := json.detect_encoding(head)).startswith("utf-8"):
        return itertools.chain([head.removeprefix(codecs.BOM_UTF8)], rest)
    return map(str.encode, codecs.iterdecode(itertools.chain([head], rest), encoding, "ignore"))
