"""Costs of the machinery around the model: the framework, the compiler, other threads."""

from collections.abc import Iterator

from tracediff.findings.advice import advise
from tracediff.findings.case import Case, Claim, Group
from tracediff.model.units import duration
from tracediff.profile.facts import counters
from tracediff.profile.form import Stage
from tracediff.stats.thresholds import BUSY_SHARE

_NEGLIGIBLE = 0.05
"""Of a step. Few would give up a framework for less."""


def fixed_overhead(case: Case) -> Iterator[Claim]:
    """A framework's bookkeeping, spread over many functions and the same whatever the model."""
    # With no device to move it to, "moving" a batch is bookkeeping too.
    group = case.layers("framework", "hooks.dispatch", *(() if case.candidate.run.device else ("data.transfer",)))
    if not case.grew(group):
        return
    layer = case.leader(group, lambda path: path.layer if path.layer.startswith("framework.") else None)
    name = layer.partition(".")[2] if layer else "the framework"
    shown = name.capitalize() if name == "lightning" else name
    evidence = f"Its loop, wrappers and hook dispatch take {case.times(group)}, in many small calls."
    advice = advise(case, "fixed_overhead", group).text
    if case.paid(group) == "per_epoch":
        evidence, advice = f"Its work takes {case.times(group)}, most of it between epochs.", ""
    elif case.candidate.totals.steps and group.is_new:
        per_step = group.delta * case.candidate.per_step
        evidence += (
            f" That does not depend on the model, and falls under {_NEGLIGIBLE:.0%} once a step takes over "
            f"{duration(per_step / _NEGLIGIBLE)}."
        )
    yield case.claim(
        "fixed_overhead",
        group,
        case.leader(group, case.entry),
        title=f"{'Fixed' if group.is_new else 'More'} overhead of {shown}",
        evidence=evidence,
        advice=advice,
    )


def recompilation(case: Case) -> Iterator[Claim]:
    """Compiling that goes on after the first steps."""
    group, paths = case.where(lambda label: label.layer == "compile" and label.stage != Stage.WARMUP), case.paths
    if case.grew(group):
        compilers = set(case.split(group, case.entry))
        litter = (row for row in case.layers("gc").rows if compilers.intersection(paths[row].nodes))
        advice = advise(case, "recompile", group)
        group = case.group((*group.rows, *litter))
        yield case.claim(
            "recompile",
            group,
            case.leader(group, case.entry),
            title="Compiling again during the loop",
            evidence=f"Spread over the run, tracing and compiling take {case.times(group)}.{compiled_most(case)}",
            advice=advice.text,
        )


def compiled_most(case: Case) -> str:
    """A sentence on the function whose compilations grew most in number, if they were counted."""
    before, after = (counters(side.run).compilations for side in (case.baseline, case.candidate))
    name = max(after, key=lambda name: after[name] - before.get(name, 0), default=None)
    if name is None or after[name] <= before.get(name, 0):
        return ""
    return f" `{name}` was compiled {after[name]:,} times{case.against(f'{before.get(name, 0):,}')}."


def on_the_cpu(case: Case) -> Group:
    """What competition for a core or for the GIL slows down."""
    slowed = case.layers("compute", "padding", "user", "framework", "hooks.dispatch", "data.fetch", "data.collate")
    # Work on a thread that the loop waits for is a cost of its own, and no competition.
    return case.group(row for row in slowed.rows if not case.labels[row].thread)


def background_threads(case: Case) -> Iterator[Claim]:
    """Another Python thread that competes with the loop for the GIL, and so slows every layer."""
    own = counters(case.candidate.run)
    extra, waits = own.background - counters(case.baseline.run).background, 1 - own.share(own.loop_cpu_ns)
    group = on_the_cpu(case)
    if min(extra, waits) < BUSY_SHARE or not case.grew(group):
        return
    where = max(own.thread_ns, key=own.thread_ns.__getitem__)
    yield case.claim(
        "threads",
        group,
        None,
        where=where,
        seconds=min(group.delta, waits * case.candidate.total),
        title="A busy background thread",
        evidence=f"Other Python threads keep {own.background:.1f} cores busy, most of all "
        f"`{where.partition(' (')[0]}`, and the loop's thread is kept from running {waits:.0%} of the time, as when "
        "it waits for the GIL.",
        advice="Let that thread sleep between rounds of work, or move it to a process of its own.",
    )
