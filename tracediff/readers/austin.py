"""Austin's text format: `P1;T0:1;file:function:line;... MICROSECONDS`, a line for each sample of each thread."""

import functools
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tracediff.model.frames import Frame, marker
from tracediff.model.run import Notice, Run, column
from tracediff.readers.names import labelled_frame, source_frame
from tracediff.readers.source import Source
from tracediff.readers.threads import ThreadSamples, line_notices, loop_run, nanoseconds
from tracediff.readers.timeline import Stacks

_START = re.compile(rb"^(?:# austin: |P\d+;T[0-9a-fx:]+[; ].*\d\s*$)", re.MULTILINE)
_SAMPLE = re.compile(r"P(\d+);T(?:\d+:)?([0-9a-fx]+)(?:;(.*))? (-?\d{1,18})(?:,[01],-?\d+)?")
"""With `--full`, whether the thread was idle and its change in memory follow the time."""
_SETTING = re.compile(r"# (\w+): (.*)")
_FRAME = re.compile(r"(.+):([^:]+):(-?\d{1,9})")
_OLD_LINE = re.compile(r";L\d+(?=;|$)")
"""Before version 3, a frame was `function (file);L12`."""
_MARKERS = {":GC:": replace(marker("garbage collection"), role="gc"), ":INVALID:": marker("unreadable frame")}
_CPU_ONLY = Notice(
    "cpu_time_only",
    "Austin ran in CPU mode, which leaves out waiting for data, a device or other ranks. Times are not wall times.",
)
_NO_HEADER = Notice(
    "no_time_unit",
    "The file has lost Austin's header. Its values are taken as microseconds, which is wrong if it measured memory.",
)


def recognises(source: Source) -> bool:
    """Whether this has Austin's header, or its samples."""
    return not source.is_json_recording and bool(_START.search(source.head))


def read(source: Source) -> Run:
    """Each thread's samples, in time order."""
    stacks = Stacks()
    frame = functools.cache(lambda label: stacks.frame(_frame(label)))
    stack = functools.lru_cache(1024)(lambda text: stacks.stack(map(frame, filter(None, text.split(";")))))
    settings: dict[str, str] = {}
    rows: dict[str, list[tuple[int, int]]] = defaultdict(list)
    lines = skipped = 0
    for line in filter(None, map(str.strip, source.lines())):
        if found := _SETTING.fullmatch(line):
            settings[found[1]] = found[2]
            continue
        lines += 1
        if found := _SAMPLE.fullmatch(line):
            # On Linux, the main thread's id is the process's.
            name = f"process {found[1]} {'MainThread' if found[1] == found[2] else f'thread {found[2]}'}"
            rows[name].append((stack(_OLD_LINE.sub("", found[3] or "")), int(found[4])))
        else:
            skipped += 1
    if settings.get("mode") == "memory":
        raise source.error("is an Austin profile of memory, not of time. Record again without --memory.")
    threads = [
        ThreadSamples(name, column([row[0] for row in own]), nanoseconds(source, [row[1] for row in own], 1000))
        for name, own in rows.items()
    ]
    notices = line_notices(source, lines, skipped)
    if settings.get("mode") != "wall" and settings.get("mode") != "full":
        notices.append(_CPU_ONLY if settings.get("mode") == "cpu" else _NO_HEADER)
    run = loop_run(source, "austin", stacks, threads, *notices)
    return replace(
        run,
        sampler="austin",
        tick_ns=int(np.median(run.samples.weight_ns)),
        profile_weight=float(sum(row[1] for own in rows.values() for row in own)),
        complete=not source.cut_off,
    )


def _frame(label: str) -> Frame:
    if found := _FRAME.fullmatch(label):
        return source_frame(found[2], found[1], int(found[3]))
    return _MARKERS.get(label) or labelled_frame(label)
