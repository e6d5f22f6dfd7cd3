"""Collapsed stacks, `root;child;leaf COUNT`, which is also py-spy's raw format."""

import functools
import math
import re
from collections import defaultdict
from dataclasses import replace

from tracediff.model.frames import native_frame
from tracediff.model.run import Notice, Run, column
from tracediff.readers import pyspy
from tracediff.readers.names import labelled_frame, printable
from tracediff.readers.source import Source
from tracediff.readers.threads import (
    COUNT_NS,
    NO_RATE,
    ThreadSamples,
    line_notices,
    loop_run,
    nanoseconds,
    started_by_threading,
)
from tracediff.readers.timeline import Stacks

_COUNT = re.compile(r"[0-9]{1,18}(?:\.[0-9]+)?")
_COMMENT = ("#", "//")
# A command line may hold semicolons, so these are taken off before the frames are split.
_ROOTS = re.compile(r'(?:process \d+:".*?"(?:;|$))*(?:thread \(\w+\)[^;]*(?:;|$))?')
_PROCESS_OR_THREAD = re.compile(r"process \d+|thread \(.*")
_ANNOTATION = re.compile(r"_\[[kwij]\]$")
_PYTHON = re.compile(r"\.py:\d+\)")
_OTHER_THREADS = "thread (all but the main one)"
_NATIVE_ROOTS = 6
"""About how many native frames may come before a thread's first Python frame."""
_MERGED = Notice(
    "threads_merged",
    "The file does not name threads. Those that Python started are kept apart from the main one, and any others "
    "are added to it.",
)


def recognises(source: Source) -> bool:
    """Whether this is text with stacks that end in counts, rather than a log that has lines ending in numbers."""
    lines = [line for line in source.head.decode(errors="ignore").splitlines() if not _is_comment(line)]
    stacks = [parsed[0] for parsed in map(_parsed, lines) if parsed]
    nested = sum(";" in stack or bool(_PYTHON.search(stack)) for stack in stacks)
    flat = len(stacks) == len(lines) and not any(" " in stack or "," in stack for stack in stacks)
    return bool(stacks) and (flat or 4 * nested >= len(lines))


def read(source: Source) -> Run:
    """Add up the counts of each stack on each thread."""
    stacks = Stacks()
    by_perf = b";py::" in source.head

    @functools.cache
    def frame(label: str) -> int:
        found = labelled_frame(_ANNOTATION.sub("", label))
        # Among Python's frames, one with no file is native. In a profile of another language it is the program's own.
        is_native = by_perf and not found.file
        return stacks.frame(native_frame(found.name, "[kernel]" * label.endswith("_[k]")) if is_native else found)

    on_other_thread = functools.cache(lambda root: started_by_threading(labelled_frame(root)))
    counts: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    lines = skipped = two_counts = 0
    from_pyspy = False
    for line in source.lines():
        if _is_comment(line):
            continue
        lines += 1
        if not (parsed := _parsed(line)):
            skipped += 1
            continue
        text, count = parsed
        two_counts += bool(_parsed(text))
        from_pyspy = from_pyspy or bool(_PYTHON.search(text))
        roots = found[0] if (found := _ROOTS.match(text)) else ""
        labels = [label for label in text[len(roots) :].split(";") if label]
        if "thread (" not in roots and any(map(on_other_thread, labels[:_NATIVE_ROOTS])):
            roots += _OTHER_THREADS
        counts[roots][stacks.stack(map(frame, labels))] += count
    if two_counts == lines - skipped > 1:
        raise source.error("has two counts a line, so it is already a difference. Give the two profiles it came from.")

    threads = [
        ThreadSamples(_thread_name(roots), column(list(weights)), nanoseconds(source, list(weights.values()), COUNT_NS))
        for roots, weights in counts.items()
    ]
    notices = [NO_RATE]
    if not any("thread (" in roots.removesuffix(_OTHER_THREADS) for roots in counts):
        notices.append(_MERGED)
    if from_pyspy:
        notices.append(pyspy.CAVEAT)
    notices += line_notices(source, lines, skipped)
    return replace(
        loop_run(source, "py-spy" if from_pyspy else "collapsed", stacks, threads, *notices),
        sampler="py-spy" if from_pyspy else None,
        tick_ns=COUNT_NS,
        clock="count",
        profile_weight=math.fsum(count for weights in counts.values() for count in weights.values()),
        complete=not source.cut_off,
    )


def _is_comment(line: str) -> bool:
    return not line.strip(" \t\x1a\0") or line.lstrip().startswith(_COMMENT)


def _parsed(line: str) -> tuple[str, float] | None:
    stack, space, count = line.rstrip().replace("\t", " ").rpartition(" ")
    return (stack.strip(), float(count)) if space and _COUNT.fullmatch(count) else None


def _thread_name(roots: str) -> str:
    """The innermost process and the thread, without command lines."""
    names = _PROCESS_OR_THREAD.findall(roots.rstrip(";"))
    return printable(" ".join(names[-2:] if "thread (" in roots else names[-1:])) or "the main one"
