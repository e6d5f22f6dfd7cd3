"""Choosing which of the logged calls a script should time."""

from collections.abc import Iterator
from typing import get_args

from tracediff.reproduce.carve import Cut
from tracediff.reproduce.derived import Recomputed
from tracediff.reproduce.recording import Call, Log

_MOST_SITES = 3
_RECOMPUTED: tuple[Recomputed, ...] = get_args(Recomputed)
_TIMED_SECONDS = 1.2
"""A short call is repeated until it takes about this long on the slow side."""


def cuts(slow: Log, fast: Log, is_one_job: bool) -> Iterator[tuple[str, Cut, Cut | None]]:
    """A site, and what to carve from each log, likeliest first. One job under two releases needs only the slow log."""
    before = {key: site.seconds for key, site in fast.sites.items()}
    gaps = {key: site.seconds - before.get(key, 0) for key, site in slow.sites.items()}
    most = max(gaps.values(), default=0)
    likely = [key for key, gap in gaps.items() if gap > most / 5 > 0 and _calls_at(slow, key)]
    # A call that holds the gap from inside another, as in a training step under `fit`, gives the smaller script.
    likely.sort(key=lambda key: (gaps[key] < most / 2, -slow.sites[key].depth * is_one_job, -gaps[key]))
    for key in likely[:_MOST_SITES]:
        calls, site = _calls_at(slow, key), slow.sites[key]
        share = _TIMED_SECONDS / site.seconds if site.count > 1 or site.seconds < _TIMED_SECONDS / 4 else 1
        if is_one_job:
            # The last call may be slow for what went before it. Some calls cannot be repeated, and some need more.
            tries = [Cut(calls[:1], share, recomputed) for recomputed in _RECOMPUTED]
            tries += [Cut(calls[-1:], share), Cut(calls[:1], 1e-9), Cut(calls[:1], 5 * share)]
            yield from ((key, cut, None) for cut in tries)
        elif twins := _calls_at(fast, key):
            share = max(share, 1 / min(site.count, fast.sites[key].count))
            yield from ((key, Cut(calls[:1], share, how), Cut(twins[:1], share, how)) for how in _RECOMPUTED)
    if likely and (loop := _main_loop(slow)) and (other := _main_loop(fast)):
        share = min(1, _TIMED_SECONDS / slow.sites[likely[0]].seconds) if is_one_job else 1
        yield likely[0], Cut(loop, share, "gradients"), None if is_one_job else Cut(other, share, "gradients")


def _calls_at(log: Log, site: str) -> list[Call]:
    return [call for call in log.calls if call.site == site]


def _main_loop(log: Log) -> list[Call]:
    """The first call of each outermost site that is in one loop with the costliest."""
    outer: dict[str, list[Call]] = {}
    for call in log.calls:
        if call.site and not log.sites[call.site].depth:
            outer.setdefault(call.site, []).append(call)
    working = [calls for calls in outer.values() if len(calls) > 1 or _is_work(calls[0])]
    if not (hot := max(working, key=lambda calls: log.sites[calls[0].site].seconds, default=None)):
        return []
    overlapping = (calls for calls in outer.values() if calls[0].id <= hot[-1].id and calls[-1].end > hot[0].id)
    return [calls[0] for calls in overlapping]


def _is_work(call: Call) -> bool:
    """Whether a single call uses an object. One that makes data or an object is set-up, however long it takes."""
    return not call.site.endswith(f" {call.gives}.call") and any(node.kind == "ref" for node in call.node.walk())
