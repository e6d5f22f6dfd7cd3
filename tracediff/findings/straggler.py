"""One rank that the others wait for."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tracediff.findings.case import MOSTLY, Case, Claim
from tracediff.model.results import CallPath
from tracediff.profile.classify import within
from tracediff.profile.form import Actor
from tracediff.profile.ranks import lateness

_LEAST_SHARE_OF_WAIT = 0.25
"""A function that explains less is not named as the cause."""
_WAITING_PART = 0.4
"""Of the growth in communication. With less, it is the exchange itself that became slower."""


def straggler(case: Case) -> Iterator[Claim]:
    """The rank that waits least is the one that arrives last. What it does more than the others is the cause."""
    waiting, count = case.layers("communication"), len(case.candidate.per_rank)
    # The mean is over all ranks, the late one included; each of the others waits for the whole delay.
    to_others = count / max(1, count - 1)
    before, after = (profile.layers.get("communication.wait", 0.0) for profile in (case.baseline, case.candidate))
    late = [path for path in case.behind(Actor.LATE_RANK).values() if path.candidate]
    own, usual = _by_function(case, late), _by_function(case, case.paths)
    if after <= before or not own:
        return
    node, layer = key = max(own, key=lambda key: own[key] - usual[key])
    frame, extra = case.frames[node], (own[key] - usual[key]) * to_others
    wait, rank = (after - before) * to_others, min(case.candidate.per_rank, key=lateness).rank
    evidence = f"They wait {case.per_unit(after * to_others)} for rank {rank}"
    title = f"The other ranks wait for rank {rank}"
    behind = _beside_the_baseline(case, late, f"rank {rank}")
    fields = {"layer": "communication.wait", "title": title, "behind": behind}
    waits_more = after - before >= _WAITING_PART * waiting.delta and case.grew(waiting)
    if extra < _LEAST_SHARE_OF_WAIT * wait:
        if not waits_more:
            return
        yield case.claim(
            "straggler",
            waiting,
            None,
            seconds=min(wait, waiting.delta),
            evidence=f"{evidence}, and no one function of that rank accounts for it.",
            advice=f"Check the machine of rank {rank} for other load, fewer cores or a slower device.",
            **fields,
        )
        return
    paths = case.paths
    # The late rank's share of the mean is the same delay, and needs no finding of its own.
    cause = [row for row in case.layers(layer).rows if node in paths[row].nodes]
    # On a busy machine the exchange itself varies enough to hide the wait. A function that plainly grew, and on this
    # rank alone, shows it as well.
    grown = case.group(cause)
    if not waits_more and not (case.grew(grown) and min(extra, 2 * wait) > MOSTLY * grown.delta * count):
        return
    group = case.group((*waiting.rows, *(cause if extra > wait / 2 else ())))
    yield case.claim(
        "straggler",
        group,
        node,
        seconds=min(wait, max(group.delta, waiting.delta, grown.delta)),
        evidence=f"{evidence}, which spends {case.per_unit(extra)} more than they do in `{frame.name}`.",
        advice=f"Find what makes `{frame.name}` slower on rank {rank}: its share of the data, work that only this "
        "rank does, or its machine.",
        **fields,
    )


def _beside_the_baseline(case: Case, late: Iterable[CallPath], name: str) -> tuple[CallPath, ...]:
    """The late rank's stacks, each beside what a mean rank of the baseline spends there."""
    usual = (dataclasses.replace(path, candidate=0.0) for path in case.paths if path.baseline)
    own = (dataclasses.replace(path, baseline=0.0) for path in late)
    paths = (path for path in (*usual, *own) if not within(path.layer, "communication"))
    return tuple(dataclasses.replace(path, thread=name) for path in paths)


def _by_function(case: Case, paths: Iterable[CallPath]) -> defaultdict[tuple[str, str], float]:
    """The candidate's seconds by the innermost of the script's functions, and by layer."""
    seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
    for path in paths:
        if path.candidate and not within(path.layer, "communication") and (node := case.innermost(path, "script")):
            seconds[node, "compute" if within(path.layer, "compute", "padding") else path.layer] += path.candidate
    return seconds
