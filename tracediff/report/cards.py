"""The HTML report's folded sections: which of them a result has, and the figures of their small charts."""

from collections.abc import Sequence

from tracediff.model.parts import MemorySummary
from tracediff.model.results import RankSummary, RunSummary
from tracediff.report import wording
from tracediff.report.wording import Result

RANKS_SHOWN = 8


def titles(result: Result) -> dict[str, str]:
    """The id and the title of each section that has something to show."""
    runs = [side.run for side in wording.sides(result)]
    sections = {
        "modules": ("Modules", result.modules),
        "steps": ("Along the run", any(len(run.timeline.step) > 1 for run in runs)),
        "workers": ("DataLoader workers", any(run.workers for run in runs)),
        "padding": ("Padding", any(run.padding for run in runs)),
        "device": ("Device", any(run.device_busy_seconds is not None for run in runs)),
        "ranks": ("Ranks", any(len(run.per_rank) > 1 for run in runs)),
        "memory": ("Memory", wording.memories(result)),
        "functions": ("Functions", result.graph.nodes),
        "operators": ("Operators", result.operators),
        "kernels": ("Kernels", result.kernels),
        "layers": ("Layers", result.layers),
    }
    return {name: title for name, (title, content) in sections.items() if content}


def ranks(run: RunSummary) -> list[RankSummary]:
    """Those that wait least and most, in their order. A straggler is among the first."""
    by_waiting = sorted(run.per_rank, key=lambda one: one.communication)
    del by_waiting[RANKS_SHOWN // 2 : -RANKS_SHOWN // 2]
    return sorted(by_waiting, key=lambda one: one.rank)


def memory_lines(sides: Sequence[MemorySummary | None]) -> list[str]:
    """Each side's readings as the points of an SVG line, on shared axes of 100 by 100 that end at the highest peak."""
    longest = max((one.seconds[-1] for one in sides if one and one.seconds), default=0) or 1
    peak = max(one.peak_bytes for one in sides if one) or 1
    readings = (zip(one.seconds, one.bytes, strict=True) if one else () for one in sides)
    return [" ".join(f"{100 * at / longest:.1f},{100 - 100 * used / peak:.1f}" for at, used in one) for one in readings]
