"""Threads, processes and cores. Competition for a core or for the GIL slows all of the loop's own work."""

from collections.abc import Iterator

from tracediff.compare.summary import cores_in_use
from tracediff.explain.claims import Claim, Grounds, acting, setting_change, settings_changed
from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Place
from tracediff.frameworks.settings import reaches
from tracediff.model.causes import Fact
from tracediff.model.changes import Change
from tracediff.model.run import LOOPS_AT_ONCE, Setting
from tracediff.stats.drift import waiting_share
from tracediff.stats.thresholds import BUSY_SHARE

_SETTINGS = (
    *("torch.num_threads", "hardware.cores", "hardware.cpu_quota"),
    *("env.OMP_", "env.MKL_NUM", "env.OPENBLAS_NUM", "env.KMP_", "env.GOMP_"),
)
_ONE_CORE = 1.2
"""Cores in use. The collectors' thread and a library's housekeeping add a little to a single thread's."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Other numbers of threads, more processes than cores, and a busy Python thread."""
    waiting = [waiting_share(side) for side in growth.sides]
    waits_more = waiting[1] - waiting[0] >= BUSY_SHARE
    limits = (growth.setting(key) for key in ("hardware.cores", "hardware.cpu_quota"))
    cores = min((limit for limit in limits if isinstance(limit, int | float)), default=0)
    threads, loops, workers = (
        [value if isinstance(value := run.settings.get(key), int) else usual for run in growth.runs]
        for key, usual in (("torch.num_threads", 0), (LOOPS_AT_ONCE, 1), ("dataloader.num_workers", 0))
    )
    used = [cores_in_use(run) for run in growth.runs]

    def claim(kind: str, changes: tuple[Change, ...], wanted: Setting) -> Claim:
        facts = [Fact("cores_in_use", used[0], used[1])] if None not in used else []
        facts += [Fact("waiting_for_core", waiting[0], waiting[1]), Fact("cores", None, cores or None)] * waits_more
        time = growth.model | _on_the_cpu(growth) if waits_more else growth.model
        values = {"wanted": wanted, "set_by": changes[0].name}
        return acting(
            kind, time, "threads", changes, facts=tuple(facts), holds=growth.agrees, place=Place(), values=values
        )

    changes = tuple(sorted(settings_changed(growth, *_SETTINGS), key=lambda change: change.name != _SETTINGS[0]))
    # A loop on one thread, which is not kept waiting, does not care how many cores or other threads it might have.
    single = threads == [1, 1] and max(used[0] or 0, used[1] or 0) < _ONE_CORE and not waits_more
    # Launchers set the thread count by the number of ranks.
    if changes and not single and growth.baseline.run.world_size == growth.candidate.run.world_size:
        yield claim("too_many_threads" if threads[1] > cores > 0 else "other_threads", changes, threads[0])
    if waits_more and loops[1] * (max(1, threads[1]) + workers[1]) > cores > 0:
        if loops[1] > loops[0]:
            fitting = max(1, int(cores // loops[1]))
            change = Change("count", "loops_at_once", loops[0], loops[1])
            yield claim("too_many_processes", (change,), fitting if threads[1] > fitting else None)
        elif workers[1] > workers[0] and (changes := settings_changed(growth, "dataloader.num_workers"))[0].undo:
            yield claim("too_many_workers", changes, workers[0])
    yield from _background(growth)


def _on_the_cpu(growth: Growth) -> Time:
    time = growth.gap.layers("compute", "padding", "user", "framework", "hooks.dispatch", "data.fetch", "data.collate")
    # Work on a thread that the loop waits for is a cost of its own, and no competition.
    return time.where(lambda row: not row.label.thread)


def _background(growth: Growth) -> Iterator[Claim]:
    before, after = growth.counters
    kept_waiting = 1 - after.share(after.loop_cpu_ns)
    if min(after.background - before.background, kept_waiting) < BUSY_SHARE:
        return
    where = max(after.thread_ns, key=after.thread_ns.__getitem__)
    function = where.partition(" (")[0]
    starters = {
        setting_change(difference): reach
        for difference in growth.differences
        for reach in reaches(difference.key)
        if reach.thread == function and reach.fits(difference, growth.candidate.run.settings)
    }
    facts = Fact("busy_threads", before.background, after.background, function), Fact("held_up", None, kept_waiting)
    yield Claim(
        "busy_thread",
        _on_the_cpu(growth),
        Grounds.STALL,
        "threads",
        tuple(starters),
        facts=(*facts, *(Fact("acts", subject=reach.effect) for reach in starters.values())),
        seconds=kept_waiting * growth.candidate.total,
        place=Place(),
        fields={"where": where},
        values={"remedy": " ".join(reach.advice for reach in starters.values())},
    )
