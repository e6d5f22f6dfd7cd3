"""Walking the event array of a Chrome trace in chunks, and salvaging what is not valid JSON."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from tracediff.model.run import Notice
from tracediff.readers import lenient_json
from tracediff.readers.source import MAX_VALUE_BYTES, Source

_ARRAY = re.compile(rb'"traceEvents"\s*:\s*\[')
_COMMA_AND_EVENT = re.compile(rb"\s*,\s*\{")
_SEPARATORS = re.compile(r"[\s,]*")
_EVENT_END = re.compile(r'\}(?=[\s,]*+(?:\{\s*"|\]\s*(?:[,}]|\Z)))')
_NAME = re.compile(r'("name"\s*:\s*")(.*?)(?="\s*(?:,\s*"\w+"\s*:|\}\s*\Z))', re.DOTALL)
_ARGS = re.compile(r'"args"\s*:\s*\{.*\}(?=\s*\}\s*\Z)', re.DOTALL)
_CORRELATION = re.compile(r'"correlation"\s*:\s*\d+')
_UNQUOTED_TID = re.compile(r'(?<!")\btid"(?=\s*:)')
_INVALID = (msgspec.MsgspecError, ValueError, ArithmeticError)
_LOOKAHEAD_CHARS = 1 << 16
_HEADER_KEYS = (
    "distributedInfo",
    "deviceProperties",
    "cuda_runtime_version",
    "cuda_driver_version",
    "hip_runtime_version",
)


class EventStream:
    """Feeds a trace's events to a consumer, which takes a JSON array whole or raises and takes none of it."""

    def __init__(self, source: Source, consume: Callable[[bytes], None]) -> None:
        self._source = source
        self._consume = consume
        self._read_bytes = 0
        self._unused_bytes = 0
        self.header: dict[str, Any] = {}
        """The fields beside the array."""
        self.invalid = 0
        """Events that could not be repaired."""
        self.cut_off = False

    def run(self) -> None:
        """Read to the end of the file."""
        chunks = self._chunks()
        before, pending = self._open_array(chunks)
        after = None
        retry_bytes = 0
        for chunk in chunks:
            pending += chunk
            if len(pending) < retry_bytes:
                continue
            pending, after = self._take(pending)
            if after is not None:
                break
            if len(pending) > MAX_VALUE_BYTES:
                raise self._source.oversized()
            # Waiting for twice as much keeps the work on one huge event linear.
            retry_bytes = min(2 * len(pending), MAX_VALUE_BYTES)
        else:
            pending, after = self._take(pending)
            if after is None:
                pending, after = self._salvage(pending, final=True)
        self._unused_bytes = len(pending.strip(b", \t\r\n"))
        # The format lets a bare array stop after any event.
        self.cut_off = after is None and bool(before or self._unused_bytes or self._source.cut_off)
        around = bytearray(before + (after or b""))
        for chunk in chunks:
            around += chunk[: max(0, MAX_VALUE_BYTES - len(around))]
        if before:
            self.header = lenient_json.salvaged_fields(lenient_json.as_text(around), _HEADER_KEYS)

    def notices(self, kept: int) -> Iterator[Notice]:
        """What was lost, given how many events the consumer kept."""
        if self.cut_off:
            yield lenient_json.cut_off_notice(self._read_bytes, self._unused_bytes)
        elif self._source.cut_off:
            yield Notice("salvaged", "The gzip stream is damaged after the events, so they could not be checked.")
        if self.invalid:
            yield Notice(
                "salvaged", f"{self.invalid:,} of {self.invalid + kept:,} events were invalid and were dropped."
            )

    def _chunks(self) -> Iterator[bytes]:
        for chunk in self._source.chunks(self._source.json_start or 0):
            self._read_bytes += len(chunk)
            yield chunk

    def _open_array(self, chunks: Iterator[bytes]) -> tuple[bytes, bytes]:
        """The text before the array, and what has been read of the array."""
        seen = bytearray()
        for chunk in chunks:
            searched = max(0, len(seen) - 100)
            seen += chunk
            if seen.startswith(b"["):
                return b"", bytes(seen[1:])
            if found := _ARRAY.search(seen, searched):
                return bytes(seen[: found.end()]), bytes(seen[found.end() :])
            if len(seen) > MAX_VALUE_BYTES:
                raise self._source.oversized()
        raise self._source.error(
            "is JSON, but not a trace or profile that tracediff reads, or it is cut off before its events."
        )

    def _take(self, pending: bytes) -> tuple[bytes, bytes | None]:
        """Consume the whole events. Returns the rest, and what follows the array once that has closed."""
        end = len(pending)
        while (end := pending.rfind(b"}", 0, end)) >= 0:
            if following := _COMMA_AND_EVENT.match(pending, end + 1):
                # This cut is a guess. One inside a string or an event cannot leave valid JSON.
                if self._offer(b"".join((b"[", memoryview(pending)[: end + 1], b"]"))):
                    return pending[following.end() - 1 :], None
                break
        return self._salvage(pending, final=False)

    def _offer(self, array: bytes) -> bool:
        try:
            self._consume(array)
        except _INVALID:
            return False
        return True

    def _salvage(self, pending: bytes, final: bool) -> tuple[bytes, bytes | None]:
        """Like `_take`, one event at a time."""
        # A character may straddle two chunks, so the bytes after the last brace are left alone.
        split = len(pending) if final else pending.rfind(b"}") + 1
        text = lenient_json.as_text(pending[:split])
        events: list[bytes] = []
        position = _skip_separators(text, 0)
        while position < len(text) and text[position] != "]":
            event, end = _next_event(text, position, final)
            if end is None:
                break
            if isinstance(event, dict):
                events.append(_encoded(event))
            else:
                self.invalid += 1
            position = _skip_separators(text, end)
        self._offer_valid(events)
        rest = text[position:].encode() + pending[split:]
        return (b"", rest) if text.startswith("]", position) else (rest, None)

    def _offer_valid(self, events: list[bytes]) -> None:
        if not events or self._offer(b"[" + b",".join(events) + b"]"):
            return
        if len(events) == 1:
            self.invalid += 1
        else:
            self._offer_valid(events[: len(events) // 2])
            self._offer_valid(events[len(events) // 2 :])


def _skip_separators(text: str, position: int) -> int:
    found = _SEPARATORS.match(text, position)
    return found.end() if found else position


def _encoded(event: dict[str, Any]) -> bytes:
    if not isinstance(event.get("args"), dict):
        event.pop("args", None)
    return lenient_json.encode({key: value for key, value in event.items() if value is not None})


def _next_event(text: str, start: int, final: bool) -> tuple[object, int | None]:
    """The event at `start` (None if beyond repair) and its end (None if more text is needed to tell)."""
    try:
        return lenient_json.DECODER.raw_decode(text, start)
    except (ValueError, ArithmeticError) as error:
        reached = getattr(error, "pos", start)
        unfinished = reached >= len(text) or "Unterminated" in str(error)
    if not final and (unfinished or len(text) - reached < _LOOKAHEAD_CHARS):
        return None, None
    found = _EVENT_END.search(text, start)
    if not found:
        return None, None
    return _repaired(text[start : found.end()]), found.end()


def _repaired(text: str) -> object:
    """Undo the known faults of Kineto's writer, which formats JSON by hand."""
    if len(text) > _LOOKAHEAD_CHARS:
        return None
    text = _UNQUOTED_TID.sub('"tid"', text)
    renamed = _NAME.sub(lambda name: name[1] + name[2].replace("\\", "/").replace('"', "'"), text, count=1)
    bare = _ARGS.sub(lambda args: '"args":{' + "".join(_CORRELATION.findall(args[0])[:1]) + "}", renamed)
    for attempt in (text, renamed, bare):
        try:
            return lenient_json.DECODER.decode(lenient_json.tidied(attempt))
        except (ValueError, ArithmeticError):
            continue
    return None
