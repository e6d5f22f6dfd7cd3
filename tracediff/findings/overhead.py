"""Costs of the machinery around the model: the framework, the garbage collector, the compiler, other threads."""

from collections.abc import Iterator

from tracediff.compare.drift import background_share
from tracediff.findings.case import Case
from tracediff.model.results import Finding
from tracediff.model.units import duration

_NEGLIGIBLE = 0.05


def fixed_overhead(case: Case) -> Iterator[Finding]:
    """A framework's bookkeeping, spread over many functions and the same whatever the model."""
    # With no device to move it to, "moving" a batch is bookkeeping too.
    group = case.layers(
        "framework", "hooks.dispatch", *(() if case.candidate.profile.run.device else ("data.transfer",))
    )
    if not case.grew(group):
        return
    layer = case.leader(group, lambda path: path.layer if path.layer.startswith("framework.") else None)
    name = layer.partition(".")[2] if layer else "the framework"
    shown = name.capitalize() if name == "lightning" else name
    evidence = f"Its loop, wrappers and hook dispatch take {case.times(group)}, in many small calls."
    advice = "Call it less often, on more work at a time."
    if case.basis.unit != "run":
        per_step = group.delta * case.candidate.per_step
        evidence += (
            f" That does not depend on the model, and falls under {_NEGLIGIBLE:.0%} once a step takes over "
            f"{duration(per_step / _NEGLIGIBLE)}."
        )
        advice = "Use larger batches, or measure with the real model."
    if name == "lightning" and case.setting("trainer.barebones") is False:
        advice += " `Trainer(barebones=True)` turns off what can be turned off."
    yield case.explain(
        "fixed_overhead",
        group,
        case.leader(group, case.entry),
        title=f"{'More' if group.baseline > 0.2 * group.candidate else 'Fixed'} overhead of {shown}",
        evidence=evidence,
        advice=advice,
    )


def garbage_collection(case: Case) -> Iterator[Finding]:
    """Python's cycle collector."""
    group = case.layers("gc")
    if not case.grew(group):
        return
    node = case.leader(group, lambda path: path.nodes[path.anchor - 1] if path.anchor else None)
    evidence = f"It takes {case.times(group)}, and most often starts in {case.name(node)}."
    counters = case.candidate.profile.run.counters
    if counters.get("span_steps"):
        full, young = counters.get("gc.collections.2", 0), counters.get("gc.collections.0", 0)
        evidence += f" {counters['span_steps']:,} steps saw {full:,} full collections and {young:,} of young objects."
    yield case.explain(
        "gc",
        group,
        node,
        title="Garbage collection",
        evidence=evidence,
        advice="Remove any `gc.collect()` from the loop, and call `gc.freeze()` before it, so that collections skip "
        "what was loaded at start-up.",
    )


def recompilation(case: Case) -> Iterator[Finding]:
    """Compiling that goes on after the first steps."""
    group, paths = case.layers("compile"), case.alignment.paths
    if case.grew(group):
        compilers = set(case.split(group, case.entry))
        litter = (row for row in case.layers("gc").rows if compilers.intersection(paths[row].nodes))
        group = case.group((*group.rows, *litter))
        yield case.explain(
            "recompile",
            group,
            case.leader(group, case.entry),
            title="Compiling again during the loop",
            evidence=f"Spread over the run, tracing and compiling take {case.times(group)}.",
            advice="Run with `TORCH_LOGS=recompiles` to see what changed. Fix input shapes, or pass `dynamic=True`.",
        )


def background_threads(case: Case) -> Iterator[Finding]:
    """Another Python thread that competes with the loop for the GIL, and so slows every layer."""
    counters = case.candidate.profile.run.counters
    extra = background_share(case.candidate) - background_share(case.baseline)
    group = case.layers("compute", "padding", "user", "framework", "hooks.dispatch", "data.fetch", "data.collate")
    waits = 1 - counters.get("loop_cpu_ns", 0) / (counters.get("span_ns") or 1)
    if extra < 0.15 or waits < 0.15 or not case.grew(group):
        return
    busiest = max((key for key in counters if key.startswith("thread.")), key=counters.__getitem__)
    where = busiest.removeprefix("thread.")
    yield case.explain(
        "threads",
        group,
        None,
        where=where,
        seconds=min(group.delta, waits * case.candidate.total),
        title="A busy background thread",
        evidence=f"Other Python threads keep {background_share(case.candidate):.1f} cores busy, most of all "
        f"`{where.partition(' (')[0]}`, and the loop's thread is kept from running {waits:.0%} of the time, as when "
        "it waits for the GIL.",
        advice="Let that thread sleep between rounds of work, or move it to a process of its own.",
    )
