"""Why two jobs cannot take turns. Each reason is a clause that can follow "since"."""

from collections.abc import Iterator, Mapping

from tracediff.capture.turns import processes
from tracediff.capture.turns.live import SET_UP
from tracediff.capture.turns.referee import Played
from tracediff.capture.turns.survey import Survey
from tracediff.model.units import byte_size, duration

_MOST_STALLED = 0.05
"""Of a job's work. Up to this, what its waits could gain from the pauses is added to the interval."""
_NOTABLY_STALLED = 0.01
"""Added to the interval, this much takes a third of the usual precision."""
_LEAST_STALLED_NS = 30_000_000
"""Less was seen in only one or two looks."""
_HICCUP_NS = 150_000_000
"""One wait up to this long is taken for the kernel's doing. Waits for work that goes on elsewhere come again."""
_MOST_MEMORY = 0.8
"""Of what is available, since a peak may have fallen between two looks."""
_MOST_DEVICE_MEMORY_PERCENT = 80
_LEAST_TURNS = 3
_LEAST_WORK_NS = 300_000_000
"""A shorter job has few turns whatever it does."""
_SLEEP_KEPT, _SLEEP_SLACK = 0.75, 0.03
"""Sleeps were measured by looking now and then. A job must keep this share of them, less this share of its work."""


def stalled_share(survey: Survey) -> float:
    """The most of its work that a job could be spared by its pauses."""
    stalled_ns = survey.stalls_ns.total() - min(_HICCUP_NS, max(survey.stalls_ns.values(), default=0))
    return survey.share(stalled_ns) if stalled_ns > _LEAST_STALLED_NS else 0.0


def may_have_been_cold(survey: Survey) -> bool:
    """Whether it waited so long that a second run should say if it always does, or only read its files from disk."""
    return stalled_share(survey) > _NOTABLY_STALLED


def extra_waiting(in_view: Survey, real: Survey) -> str | None:
    """How much less a job waited in a view than on the real files, if notably. A view's writes go to a local disk."""
    less, more = (stalled_share(survey) * survey.working_ns for survey in (in_view, real))
    if more - less < max(2 * _MOST_STALLED * real.working_ns, 2 * _HICCUP_NS):
        return None
    return f"waited {duration(less / 1e9)} for disks and the like, against {duration(more / 1e9)}"


def dangers(surveys: Mapping[str, Survey]) -> Iterator[str]:
    """What could harm the machine, though each job has a view. Nothing overrules these."""
    needed, room = sum(survey.peak_bytes for survey in surveys.values()), processes.available_bytes()
    if needed > _MOST_MEMORY * room:
        yield f"together they need {byte_size(needed)} of memory, and {byte_size(room)} is available"


def doubts(surveys: Mapping[str, Survey]) -> Iterator[str]:
    """What would make turns fail, or flatter one side."""
    percents = [max(run.counters.get("device_memory_percent", 0) for run in one.runs) for one in surveys.values()]
    if sum(percents) > _MOST_DEVICE_MEMORY_PERCENT:
        yield f"together they need {sum(percents)}% of the device's memory"
    for name, survey in surveys.items():
        notices = {notice.id for run in survey.runs for notice in run.notices}
        followed = all(run.device for run in survey.runs)
        if "device_unseen" in notices or (survey.uses_a_device and not followed):
            yield f"the {name} uses a device whose work would run on during its pauses"
        elif followed and len(survey.runs) > 1:
            yield f"the {name} has several ranks on devices, which cannot all be drained at one moment"
        if (share := stalled_share(survey)) > _MOST_STALLED:
            yield (
                f"the {name} spends {share:.0%} of its time waiting for a disk, a network or a sleeping helper, which "
                "would go on during its pauses"
            )


def unfairness(name: str, survey: Survey, played: Played) -> Iterator[str]:
    """How the pauses changed a run's time, though it did the same work as by itself."""
    if played.waiting_ns < _SLEEP_KEPT * survey.sleeping_ns - _SLEEP_SLACK * survey.working_ns - _LEAST_STALLED_NS:
        slept, waited = (duration(ns / 1e9) for ns in (survey.sleeping_ns, played.waiting_ns))
        yield f"the {name} slept for {slept} by itself and only {waited} in turns, so its pauses shorten its waits"
    if played.hindrance and played.turns < _LEAST_TURNS and sum(played.work_ns[SET_UP:]) > _LEAST_WORK_NS:
        yield f"the {name} could seldom be paused: {played.hindrance}"
