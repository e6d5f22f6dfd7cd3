"""speedscope's format, which py-spy and pyinstrument also write."""

import math
from dataclasses import replace
from typing import Literal

import msgspec

from tracediff.model.frames import Frame
from tracediff.model.run import Run, column
from tracediff.readers import pyspy
from tracediff.readers.lenient_json import read_document
from tracediff.readers.names import labelled_frame, printable, source_frame
from tracediff.readers.source import Source
from tracediff.readers.threads import COUNT_NS, NO_RATE, ThreadSamples, loop_run, nanoseconds, per_call_notice
from tracediff.readers.timeline import MAX_DEPTH, Stacks

_UNIT_NS = {"nanoseconds": 1, "microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9, "none": COUNT_NS}
_SYNTHETIC = ("[self]", "[root]")


class _Frame(msgspec.Struct):
    name: str
    file: str | None = None
    line: int | None = None


class _Shared(msgspec.Struct):
    frames: list[_Frame]


class _Event(msgspec.Struct, gc=False):
    type: Literal["O", "C"]
    frame: int
    at: float


class _Profile(msgspec.Struct):
    type: Literal["sampled", "evented"]
    unit: str = "none"
    name: str = ""
    samples: list[tuple[int, ...]] = []
    weights: list[float] = []
    events: list[_Event] = []


class _Document(msgspec.Struct):
    shared: _Shared
    profiles: list[_Profile]
    exporter: str | None = None


def recognises(source: Source) -> bool:
    """Whether this is a speedscope file."""
    return source.has_key("profiles", "shared") and not source.has_key("traceEvents", "ph")


def read(source: Source) -> Run:
    """Read each profile as a thread."""
    document, notices = read_document(source, _Document, "a speedscope profile", source.json_start or 0)
    profiles = [profile for profile in document.profiles if profile.unit in _UNIT_NS]
    if document.profiles and not profiles:
        raise source.error(f"measures {printable(document.profiles[0].unit)}, and tracediff compares time.")
    profiles = [profile for profile in profiles if profile.unit != "none"] or profiles
    stacks = Stacks()
    frames = {
        index: stacks.frame(frame) if frame else None for index, frame in enumerate(map(_frame, document.shared.frames))
    }
    threads, total = [], 0.0
    for profile in profiles:
        samples, weights = (profile.samples, profile.weights) if profile.type == "sampled" else _replayed(profile)
        if len(samples) != len(weights) or any(index not in frames for stack in set(samples) for index in stack):
            raise source.error("is a speedscope profile, but its samples, weights and frames do not fit together.")
        ids = {
            stack: stacks.stack(frame for index in stack if (frame := frames[index]) is not None)
            for stack in dict.fromkeys(samples)
        }
        weight_ns = nanoseconds(source, weights, _UNIT_NS[profile.unit])
        threads.append(
            ThreadSamples(printable(profile.name) or "the busiest", column([ids[s] for s in samples]), weight_ns)
        )
        total += math.fsum(weights)

    tool = next((name for name in ("py-spy", "pyinstrument") if (document.exporter or "").startswith(name)), None)
    counted = any(profile.unit == "none" for profile in profiles)
    caveats = {"py-spy": [pyspy.CAVEAT], "pyinstrument": [per_call_notice("pyinstrument")], None: []}[tool]
    run = loop_run(source, tool or "speedscope", stacks, threads, *notices, *caveats, *[NO_RATE] * counted)
    sampled = tool or any(profile.type == "sampled" for profile in profiles)
    return replace(
        run,
        sampler=tool,
        tick_ns=COUNT_NS if counted else int(run.samples.weight_ns.min()) if sampled else 0,
        clock="count" if counted else "time",
        profile_weight=total,
        complete=not notices,
    )


def _frame(frame: _Frame) -> Frame | None:
    if pyspy.ROOT.fullmatch(frame.name) or frame.name in _SYNTHETIC:
        return None
    if frame.file == "<built-in>":
        return Frame(printable(frame.name), origin="builtin")
    return source_frame(frame.name, frame.file, frame.line or 0) if frame.file else labelled_frame(frame.name)


def _replayed(profile: _Profile) -> tuple[list[tuple[int, ...]], list[float]]:
    """The stack between each two events, and how long it stood."""
    samples, weights = [], []
    stack: list[int] = []
    before = 0.0
    for event in profile.events:
        if stack and event.at > before:
            samples.append(tuple(stack[:MAX_DEPTH]))
            weights.append(event.at - before)
        before = max(before, event.at) if stack else event.at
        if event.type == "O":
            stack.append(event.frame)
        else:
            del stack[-1:]
    return samples, weights
