"""One rank that the others wait for."""

from collections import defaultdict
from collections.abc import Iterator

from tracediff.compare.summary import innermost_own
from tracediff.findings.case import Case
from tracediff.model.frames import Frame
from tracediff.model.results import Finding
from tracediff.profile.classify import within
from tracediff.profile.form import Part, Profile

_LEAST_SHARE_OF_WAIT = 0.25
"""A function that explains less is not named as the cause."""


def straggler(case: Case) -> Iterator[Finding]:
    """The rank that waits least is the one that arrives last. What it does more than the others is the cause."""
    mean, waiting = case.candidate.profile, case.layers("communication")
    last, count = mean.last_rank, len(mean.per_rank)
    # The mean is over all ranks, the late one included; each of the others waits for the whole delay.
    to_others = count / max(1, count - 1)
    before, after = (ledger.layers.get("communication.wait", 0.0) for ledger in (case.baseline, case.candidate))
    if last is None or after <= before:
        return
    own, usual = _by_function(last, case.candidate.part), _by_function(mean, case.candidate.part)
    if not own:
        return
    key = max(own, key=lambda key: own[key][0] - usual.get(key, (0.0,))[0])
    seconds, frame = own[key]
    extra = (seconds - usual.get(key, (0.0,))[0]) * to_others / case.candidate.per_step
    wait, rank = (after - before) * to_others, last.run.rank
    evidence = f"They wait {case.per_unit(after * to_others)} for rank {rank}"
    fields = {"layer": "communication.wait", "title": f"The other ranks wait for rank {rank}"}
    waits_more = after - before >= 0.4 * waiting.delta and case.grew(waiting)
    if extra < _LEAST_SHARE_OF_WAIT * wait:
        if not waits_more:
            return
        yield case.explain(
            "straggler",
            waiting,
            None,
            seconds=min(wait, waiting.delta),
            evidence=f"{evidence}, and no one function of that rank accounts for it.",
            advice=f"Check the machine of rank {rank} for other load, fewer cores or a slower device.",
            **fields,
        )
        return
    node = next((node for node, known in case.alignment.frames.items() if (known.file, known.name) == key[:2]), None)
    paths = case.alignment.paths
    # The late rank's share of the mean is the same delay, and needs no finding of its own.
    cause = [row for row in case.layers(key[2]).rows if node in paths[row].nodes]
    # On a busy machine the exchange itself varies enough to hide the wait. A function that plainly grew, and on this
    # rank alone, shows it as well.
    grown = case.group(cause)
    if not waits_more and not (case.grew(grown) and min(extra, 2 * wait) > 0.6 * grown.delta * count):
        return
    group = case.group((*waiting.rows, *(cause if extra > 0.5 * wait else ())))
    yield case.explain(
        "straggler",
        group,
        node,
        where=frame.where,
        seconds=min(wait, max(group.delta, waiting.delta, grown.delta)),
        evidence=f"{evidence}, which spends {case.per_unit(extra)} more than they do in `{frame.name}`.",
        advice=f"Find what makes `{frame.name}` slower on rank {rank}: its share of the data, work that only this "
        "rank does, or its machine.",
        **fields,
    )


def _by_function(profile: Profile, part: Part) -> dict[tuple[str, str, str], tuple[float, Frame]]:
    seconds: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    frames = {}
    for place, spent in zip(profile.places, profile.seconds[:, part].tolist(), strict=True):
        if spent and place.stack and not within(place.layer, "communication"):
            frame = innermost_own([profile.frames[index] for index in place.stack[place.anchor :]])
            layer = "compute" if within(place.layer, "compute", "padding") else place.layer
            seconds[frame.file, frame.name, layer] += spent
            frames[frame.file, frame.name, layer] = frame
    return {key: (spent, frames[key]) for key, spent in seconds.items()}
