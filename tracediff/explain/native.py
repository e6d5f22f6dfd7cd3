"""What changed below Python: the native function that a finding's growth lies in, and what the baseline ran there."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tracediff.compare.graph import call_graph
from tracediff.compare.native import Native
from tracediff.explain.growth import MOSTLY, NOTABLE, Growth
from tracediff.model.causes import Fact
from tracediff.model.frames import Frame
from tracediff.model.results import CallPath, Comparison, Finding
from tracediff.stats.thresholds import PLAIN_Z

_UNEXPLAINED = ("hotspot", "slow_dataset", "hook", "metrics", "dtype", "more_work")
"""The findings that say where time went, and leave open what it was spent on."""
_LARGE = 0.4
"""Of a finding's growth. A forward pass has this much of a cost that its backward pass shares."""
_GAINED = {
    "native_allocator": r"(?:^|_)(?:(?:m|c|re)alloc|free|memalign|m(?:un)?map|brk)(?:64)?[:_]|^operator [nd]e",
    "native_kernel": r"^_*(?:libc_)?(?:p?read|p?write|open|close|f?stat|fsync|ioctl|syscall)(?:64)?:|\[kernel",
    "native_copy": r"^_*mem(?:cpy|move|set)",
}
_LOST = {
    "native_no_blas": r"(?i)blas|mkl|dnnl|[sdcz]gem[mv]",
    "native_no_vectors": r"(?i)avx|simd|sse\d|neon|sve\b|hwy::|svml|x86_v\d|vectorized",
}
"""Patterns for `function:file`, by the fact that says where the growth lies, or what only the baseline used."""


def may_be_native(result: Comparison) -> bool:
    """Whether a finding's growth lies at the end of the Python stacks, in one function that is not merely waiting."""
    for finding in result.findings if result.candidate.device is None else ():
        cause = finding.cause
        if not cause or finding.id not in _UNEXPLAINED or (cause.share or 0) < _LARGE or cause.kind == "called_more":
            continue
        if finding.id == "more_work" and not all("operators" in change.trait for change in cause.blamed):
            continue  # A larger input or module is cause enough. Other operators only say that something else ran.
        by_leaf = _grouped(finding.paths, lambda path: path.nodes[-1] if path.nodes else None)
        is_waiting = any(fact.kind == "waits_in" for fact in cause.facts)
        if not is_waiting and any(_delta(paths) > _LARGE * finding.seconds for paths in by_leaf.values()):
            return True
    return False


def with_native_code(growth: Growth, native: Native, finding: Finding) -> Finding:
    """The finding with its paths going on into native code, and with facts about that code."""
    if not native or not finding.cause:
        return finding
    paths = native.extended(finding.paths)
    facts = () if growth.alone else tuple(_facts(native, paths, native.ticks(finding.paths)))
    # Native code that keeps the GIL while it waits for a core looks blocked. Its names now say what it does.
    known = [fact for fact in finding.cause.facts if not (facts and fact.kind == "blocked")]
    return dataclasses.replace(
        finding,
        paths=paths,
        functions=call_graph((*paths, *finding.behind), growth.alignment, native).nodes,
        cause=dataclasses.replace(finding.cause, facts=(*known, *facts)),
    )


def _facts(native: Native, paths: Sequence[CallPath], ticks: tuple[float, float]) -> Iterator[Fact]:
    def below(path: CallPath) -> list[Frame]:
        return [frame for node in path.nodes if (frame := native.frames[node]).origin == "native"]

    def grew(part: Sequence[CallPath], share: float) -> bool:
        before, after = _times(part)
        noise = math.sqrt(ticks[0] * (before + ticks[0]) + ticks[1] * after)
        return after - before > max(share * _delta(paths), PLAIN_Z * noise)

    def matching(pattern: str) -> list[CallPath]:
        return [path for path in paths if any(re.search(pattern, f"{own.name}:{own.file}") for own in below(path))]

    by_frame: defaultdict[Frame, list[CallPath]] = defaultdict(list)
    for path in paths:
        for frame in below(path):
            by_frame[frame].append(path)

    def chain(measure: Callable[[Sequence[CallPath]], float]) -> list[Frame]:
        """From the outside in, the functions on one stack that each hold most of what the largest one holds."""
        most = max(map(measure, by_frame.values()), default=0.0)
        large = [frame for frame, part in by_frame.items() if measure(part) > max(0.0, MOSTLY * most)]
        through = (path for path in paths if any(frame in large for frame in below(path)))
        heaviest = max(through, key=lambda path: measure([path]), default=None)
        return [frame for frame in below(heaviest) if frame in large] if heaviest else []

    grown = [frame for frame in chain(_delta) if grew(by_frame[frame], NOTABLE)]
    if not grown:
        return
    # The runs part ways at the first function that the baseline does not reach.
    new = [frame for frame in grown if not _times(by_frame[frame])[0]]
    named = [frame for frame in grown if not frame.name.startswith("<")] or grown
    yield Fact("native", *_times(by_frame[named[-1]]), _told([*new[:1], named[-1]] if named[-1] in new else named[-2:]))
    usual = chain(lambda part: _times(part)[0])
    if left := [frame for frame in usual if _times(by_frame[frame])[1] < NOTABLE * _times(by_frame[frame])[0]]:
        named = [frame for frame in left if not frame.name.startswith("<")] or left
        yield Fact("native_instead", *_times(by_frame[named[-1]]), _told([named[0], named[-1]]))
    yield from (Fact(kind, *_times(part)) for kind, rule in _GAINED.items() if grew(part := matching(rule), NOTABLE))
    whole = _times(paths)
    for kind, rule in _LOST.items():
        before, after = _times(matching(rule))
        if before > _LARGE * whole[0] and after < NOTABLE * before and left:
            yield Fact(kind)
            break


def _told(frames: Sequence[Frame]) -> str:
    """Such as `npy_quicksort > OBJECT_compare (numpy)`."""
    home = frames[-1].package or frames[-1].file
    return " > ".join(dict.fromkeys(frame.name for frame in frames)) + (f" ({home})" if home else "")


def _grouped(paths: Sequence[CallPath], key: Callable[[CallPath], str | None]) -> dict[str | None, list[CallPath]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups


def _times(paths: Sequence[CallPath]) -> tuple[float, float]:
    return sum(path.baseline for path in paths), sum(path.candidate for path in paths)


def _delta(paths: Sequence[CallPath]) -> float:
    return sum(path.candidate - path.baseline for path in paths)
