"""How much memory a run needs, and whether that keeps rising."""

import numpy as np

from tracediff.model.parts import MemorySummary
from tracediff.model.run import Memory
from tracediff.profile.form import Totals

_SETTLED = 0.2
"""Of the loop. Until then a job is still allocating its optimizer's state, its buffers and its caches."""
_EVEN = 0.25
"""Each half of the rest has at least this share of a steady rise. Otherwise it is one allocation, or it levels off."""
_LEAST_READINGS = 3
_LEAST_RISE = 0.02
"""Of the peak. An allocator's own ups and downs reach this."""


def summarise_memory(memory: Memory | None, totals: Totals) -> MemorySummary | None:
    """None if it was not recorded."""
    if memory is None:
        return None
    seconds = tuple((memory.time_ns / 1e9).tolist())
    return MemorySummary(memory.peak_bytes, _growth(memory, totals), seconds, tuple(memory.used_bytes.tolist()))


def _growth(memory: Memory, totals: Totals) -> int:
    """Over the whole loop. With no loop, a rise cannot be told from loading what the job needs."""
    along = (memory.time_ns / 1e9 - totals.startup_seconds) / (totals.loop_seconds or np.inf)
    in_loop = (along > 0) & (along <= 1)
    along, used = along[in_loop], memory.used_bytes[in_loop]
    if not len(along) or np.count_nonzero(along > _SETTLED) < _LEAST_READINGS - 1 or len(along) < _LEAST_READINGS:
        return 0
    start = max(_SETTLED, float(along[0]))
    # What is freed again, as activations are at each step, is no growth.
    floor = np.minimum.accumulate(used[::-1])[::-1]
    halves = np.diff(np.interp(np.linspace(start, along[-1], 3), along, floor))
    if halves.sum() < _LEAST_RISE * memory.peak_bytes or halves.min() < _EVEN * halves.sum():
        return 0
    return int(min(halves.sum() / (along[-1] - start), memory.peak_bytes - used.min()))
