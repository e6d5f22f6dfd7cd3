"""The sentences that every output shares, so that they all say the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from tracediff.model.parts import MemorySummary, ModuleChange
from tracediff.model.results import (
    Comparison,
    Difference,
    Finding,
    LayerChange,
    Node,
    Overview,
    PackageChange,
    Phase,
    Reproducer,
    RunSummary,
    Unit,
)
from tracediff.model.run import ENDED_EARLY, SET_DURATION, Notice
from tracediff.model.units import byte_size, duration
from tracediff.report.text import command_line, counted, percent, printable, setting, told_apart

Result = Comparison | Overview

_PAID = {
    "once": "paid once",
    "per_epoch": "paid at each epoch",
    "per_step": "paid at each step",
    "growing": "growing along the run",
}
_BOUNDS = {
    "host": "the host",
    "device": "the device",
    "data": "getting data",
    "communication": "communication",
    None: "something that its recording does not show",
}
_VERSIONS_FIRST = ("version.python", "version.torch")
# Outputs with little room show the first caveats, so those that can undo the verdict lead.
_CAVEAT_RANKS = {
    **dict.fromkeys(("incomplete", "truncated", "salvaged", "no_time_unit", "partial_table"), -2),
    **dict.fromkeys(("no_steps", "no_interval", "different_hardware", "different_recorders"), -1),
    "padding_estimate": 1,
}
_NOTABLE_SHARE = 0.02
_LARGE_GAP = 0.1
"""Of the faster run. A reader with a stopwatch would see it, so the headline gives its size."""


@dataclass(frozen=True)
class Side:
    """A run with the name it goes by."""

    label: str
    run: RunSummary
    origin: str
    """The command, or the file where the command is unknown."""


def sides(result: Result) -> tuple[Side, ...]:
    """Baseline and candidate, or the one run."""
    if isinstance(result, Overview):
        return (Side("Run", result.run, _origin(result.run)),)
    runs = {"Baseline": result.baseline, "Candidate": result.candidate}
    alike = result.baseline.command == result.candidate.command
    return tuple(Side(label, run, _origin(run, name_too=alike)) for label, run in runs.items())


def origins(result: Result, limit: int) -> dict[str, str]:
    """Each side's label and origin, where there is room for only `limit` characters."""
    both = sides(result)
    return dict(zip((side.label for side in both), told_apart([side.origin for side in both], limit), strict=True))


def _origin(run: RunSummary, *, name_too: bool = False) -> str:
    if not run.command:
        return run.name
    return command_line(run.command) + (f"  # {PurePath(run.name).name}" if name_too else "")


def findings(result: Result) -> tuple[Finding, ...]:
    """Those that explain the verdict, then one-time costs."""
    return tuple(sorted(result.findings, key=lambda finding: not finding.in_gap))


def untested(result: Result) -> str:
    """Said once when no advice was tried. Empty when some was, and each finding then carries its own `status`."""
    found = [one for one in result.findings if one.advice or one.status != "untested"]
    return "cost measured, advice untested" if found and all(one.status == "untested" for one in found) else ""


def status(finding: Finding, result: Result) -> str:
    """A finding's mark, unless `untested` says it for all."""
    nothing_to_test = not finding.advice and finding.status == "untested"
    return "" if nothing_to_test or untested(result) else finding.status


def caveats(result: Result) -> tuple[Notice, ...]:
    """The warnings, each message once and the gravest first."""
    warnings = result.warnings if isinstance(result, Comparison) else result.run.warnings
    distinct = {notice.message: notice for notice in warnings}.values()
    return tuple(sorted(distinct, key=lambda notice: _CAVEAT_RANKS.get(notice.id, 0)))


def per(unit: Unit) -> str:
    """What a time is per."""
    return "in all" if unit == "run" else f"per {unit}"


def per_rank(result: Result, what: str = "") -> str:
    """What a time is per, and that it is a mean if there are several ranks."""
    counts = " and ".join(dict.fromkeys(f"{side.run.ranks:,}" for side in sides(result)))
    return (what or per(result.unit)) + ("" if counts == "1" else f", mean over {counts} ranks")


def plainly_moved(result: Comparison, layer: LayerChange) -> bool:
    """Whether a layer's change is worth a reader's attention by itself.

    Among a dozen layers, one often leaves its 95% interval by chance. So it must be well clear, or have a finding.
    """
    if layer.low is None or layer.high is None or abs(layer.delta) < _NOTABLE_SHARE * result.baseline.seconds_per_unit:
        return False
    clearance = layer.low if layer.delta > 0 else -layer.high
    named = any(one.layer == layer.id and one.in_gap for one in result.findings)
    return clearance > (0 if named else abs(layer.delta) / 3)


def _grown_layer(result: Comparison) -> LayerChange | None:
    return next((layer for layer in result.layers if layer.delta > 0 and plainly_moved(result, layer)), None)


def headline(result: Result) -> str:
    """The verdict in a few words."""
    if isinstance(result, Overview):
        return f"This run takes {duration(result.run.seconds_per_unit)} {per(result.unit)}"
    if _lasted_a_set_time(result):
        return "Which run is faster is unknown: both were recorded for a set time"
    if _ended_early(result):
        return "Which run is faster is unknown: one did not finish"
    baseline = result.baseline.seconds_per_unit
    if _shows_a_gap(result):
        verdict = f"The candidate {'looks' if result.gap.low is None else 'is'} {result.verdict}"
        return f"{verdict}: {_amount(result)}" if baseline > 0 else verdict
    less = min(baseline, result.candidate.seconds_per_unit)
    time = "working time" if result.unit == "run" else f"time {per(result.unit)}"
    time = "time" if result.candidate.counts_outside and result.unit == "run" else time
    said = f"No measurable difference in {time}"
    if result.verdict == "undecided":
        large = less > 0 and abs(result.gap.delta) >= _LARGE_GAP * less
        said = f"the candidate took {_amount(result)}, which may be the machine"
        said = f"Undecided: {said if large else 'the noise could hide a slowdown'}"
    if grown := _grown_layer(result):
        growth = f"{printable(grown.id, 24)} grew by {duration(grown.delta)} {per(result.unit)}"
        return f"{said if result.verdict == 'undecided' else 'The total is within the noise'}, but {growth}"
    return said


def _shows_a_gap(result: Comparison) -> bool:
    return result.verdict in ("slower", "faster")


def _amount(result: Comparison) -> str:
    share = result.gap.delta / result.baseline.seconds_per_unit
    if share >= 0.995:
        return f"{1 + share:,.1f}\N{MULTIPLICATION SIGN} the time {per(result.unit)}"
    return f"{percent(abs(share))} {'more' if share > 0 else 'less'} time {per(result.unit)}"


def _lasted_a_set_time(result: Comparison) -> bool:
    return any(notice.id == SET_DURATION for notice in result.warnings)


def _ended_early(result: Comparison) -> bool:
    return any(notice.id == ENDED_EARLY for notice in result.warnings)


def measurement(result: Result) -> str:
    """The numbers behind the headline."""
    if isinstance(result, Overview):
        run = result.run
        loop = f", with {duration(run.loop_seconds)} in the loop" if run.steps else ""
        return f"{duration(run.wall_seconds)} from start to end{loop}."
    gap = result.gap
    before, after = (duration(side.run.seconds_per_unit) for side in sides(result))
    spread = "no interval" if gap.low is None or gap.high is None else f"95% interval {interval(gap.low, gap.high)}"
    return f"{before} → {after} {per_rank(result)}: {duration(gap.delta, signed=True)} ({spread})."


def working_time(result: Result) -> str:
    """What a stopwatch around the job's own work would show."""
    runs = [side.run for side in sides(result)]
    if isinstance(result, Comparison) and _lasted_a_set_time(result):
        return ""
    if runs[-1].counts_imports:
        return f"Imports, start and exit count. The working time is {_from_to([run.working_seconds for run in runs])}."
    whole = result.whole_command if isinstance(result, Comparison) else None
    command = f" The whole command: {_from_to([whole.baseline, whole.candidate])}." if whole else ""
    if runs[-1].counts_outside:
        return f"That is the whole command, without any imports.{command}"
    recorded = all(run.source != "capture" and not run.import_seconds for run in runs)
    seconds = [run.wall_seconds if recorded else run.working_seconds for run in runs]
    times = " → ".join(map(duration, seconds))
    if result.unit == "run" and times == " → ".join(duration(run.seconds_per_unit) for run in runs) and len(runs) > 1:
        return "" if recorded else f"That is working time, without imports, start and exit.{command}"
    if recorded:
        return "" if result.unit == "run" else f"Recorded in all: {_from_to(seconds)}."
    return f"Working time, without imports, start and exit: {_from_to(seconds)}.{command}"


def _from_to(seconds: Sequence[float]) -> str:
    """Such as `1.00 s → 2.00 s (2.00x)`, or one run's time."""
    ratio = f" ({seconds[1] / seconds[0]:,.2f}\N{MULTIPLICATION SIGN})" if len(seconds) > 1 and seconds[0] else ""
    return " → ".join(map(duration, seconds)) + ratio


def bound(result: Result) -> str:
    """What limits each run, where there is an accelerator: only speeding that up makes the run faster."""
    runs = [side.run for side in sides(result)]
    if all(run.device_busy_seconds is None for run in runs) or not any(run.bound for run in runs):
        return ""
    limits = [_BOUNDS[run.bound] for run in runs]
    if len(set(limits)) == 1:
        return f"{'It is' if len(runs) == 1 else 'Both runs are'} bound by {limits[0]}."
    return f"The baseline is bound by {limits[0]}, and the candidate by {limits[1]}."


def large_phases(result: Result, limit: int = 8) -> list[Phase]:
    """The job's largest parts, in their order. Empty when there is only one."""
    least = _NOTABLE_SHARE * max(side.run.working_seconds for side in sides(result))
    large = sorted(result.phases, key=lambda phase: -max(phase.baseline, phase.candidate))[:limit]
    shown = [phase for phase in result.phases if phase in large and max(phase.baseline, phase.candidate) > least]
    return shown if len(shown) > 1 else []


def phases(result: Result) -> list[list[str]]:
    """A table of those, header first."""
    alone, shown = isinstance(result, Overview), large_phases(result)
    if not shown:
        return []
    rows = [["Phase", "in all", "count", "each"]]
    for phase in shown:
        both = [(phase.baseline, phase.baseline_count), (phase.candidate, phase.candidate_count)][alone:]
        row = [phase.name, " → ".join(duration(seconds) for seconds, _ in both), "", ""]
        known = [count for _, count in both if count is not None]
        if max(known, default=0) > 1 and (phase.counts != "visits" or len(known) == len(both)):
            counts = dict.fromkeys("?" if count is None else f"{count:,}" for _, count in both)
            row[2] = f"{' → '.join(counts)} {phase.counts}"
            row[3] = " → ".join(duration(seconds / count) if count else "?" for seconds, count in both)
        rows.append(row)
    return rows


def within_noise(change: LayerChange | ModuleChange | Node) -> bool:
    """Whether it has an interval, and that holds zero."""
    return change.low is not None and change.high is not None and change.low <= 0 <= change.high


def may_be_chance(result: Result, row: ModuleChange | Node) -> bool:
    """Whether its interval holds zero, or it changed by too little to have one."""
    if row.low is not None or isinstance(result, Overview) or result.gap.low is None:
        return within_noise(row)
    change = row.candidate - row.baseline if isinstance(row, Node) else row.delta or 0.0
    return abs(change) < _NOTABLE_SHARE * max(side.run.seconds_per_unit for side in sides(result))


def function_name(node: Node) -> str:
    """Its name, or for the top level of a file, such as `torch.nn <module>`, the module's too."""
    if node.name != "<module>" or not node.file:
        return node.name
    return f"{node.file.removesuffix('.py').removesuffix('/__init__').replace('/', '.')} <module>"


def from_few_steps(result: Result) -> str:
    """What the figures that come from torch.profiler are per, and how few steps they rest on."""
    runs = [side.run for side in sides(result)]
    if not any(run.operator_steps and run.operator_steps < (run.steps or 0) for run in runs):
        return per_rank(result)
    seen = " and ".join(dict.fromkeys(f"{run.operator_steps:,}" for run in runs))
    what = per_rank(result, "in the loop's steps only" if result.unit == "run" else "")
    return f"{what}, scaled from {seen} step{'s' * (seen != '1')} under torch.profiler"


def beyond_the_steps(result: Result) -> str:
    """A warning beside those figures, if the phase that changed most is not the loop's steps."""
    in_gap = [phase for phase in result.phases if phase.in_gap]
    phase = max(in_gap, key=lambda phase: abs(phase.candidate - phase.baseline), default=None)
    if not phase or phase.counts == "steps" or from_few_steps(result) == per_rank(result):
        return ""
    most = "The largest change" if isinstance(result, Comparison) else "The most time"
    return f"{most} is in `{phase.name}`. What ran outside those few steps is missing here."


def interval(low: float | None, high: float | None) -> str:
    """`+1.00 ms to +2.00 ms`, or nothing when there is no estimate."""
    if low is None or high is None:
        return ""
    return f"{duration(low, signed=True)} to {duration(high, signed=True)}"


def work(result: Result) -> str:
    """Whether the runs did the same work, or how much the one run did."""
    if isinstance(result, Overview):
        return f"{amount_of_work(result.run).capitalize()}."
    return result.work.message


def amount_of_work(run: RunSummary) -> str:
    """Steps, samples, epochs and ranks, as far as they are known."""
    counts = [(run.steps, "step"), (run.samples, "sample"), (run.epochs, "epoch")]
    counts += [(count, noun) for count, noun in ((run.ranks, "rank"), (run.repeats, "repeat")) if count > 1]
    return ", ".join(counted(count, noun) for count, noun in counts if count) or "no steps found"


def sensitivity(result: Result) -> str:
    """What a verdict that shows no gap is worth. Empty for any other."""
    if isinstance(result, Overview) or _shows_a_gap(result):
        return ""
    precision, sentences = result.precision, []
    if result.verdict == "undecided":
        high, baseline = result.gap.high, result.baseline.seconds_per_unit
        size = f"up to {percent(high / baseline)}" if high is not None and baseline > 0 else "any size"
        sentences.append(f"A slowdown of {size} may have been missed.")
    elif precision.detectable is not None:
        sentences.append(f"A slowdown of {percent(precision.detectable)} or more would usually have shown.")
    if precision.more_rounds:
        sentences.append(f"About {counted(precision.more_rounds, 'more round')} would settle a gap of this size.")
    return " ".join(sentences)


def paid(finding: Finding) -> str:
    """When a finding's cost falls due."""
    return _PAID[finding.paid]


def experiment(finding: Finding) -> str:
    """How testing the advice went. Empty when it was not tried."""
    sentences = [finding.experiment] if finding.experiment else []
    if tested := finding.verified:
        spread = interval(tested.low, tested.high)
        sentences.append(
            f"Predicted saving {duration(tested.predicted)}, measured {duration(tested.measured)}"
            + (f" (95% interval {spread})." if spread else ".")
        )
    return " ".join(sentences)


def no_findings(result: Comparison) -> str:
    """What stands in the place of an empty list of findings."""
    if _lasted_a_set_time(result) or _ended_early(result):
        return "No cause can be named without knowing the work that was done."
    least = _NOTABLE_SHARE * result.baseline.seconds_per_unit
    grew = any((layer.low or 0) > 0 and layer.delta >= least for layer in result.layers)
    if _shows_a_gap(result) or grew:
        return "No single cause stands out from the noise. The layers show where the time went."
    return "No cost in time stands out from the noise."


def memory(result: Result) -> list[tuple[str, list[str]]]:
    """What is known of memory: a label, and its value on each side."""
    facts = []
    for place, used in memories(result).items():
        facts.append((f"Peak {place}", [byte_size(one.peak_bytes) if one else "unknown" for one in used]))
        if any(one and one.growth_bytes for one in used):
            facts.append((f"Growth {place}", [byte_size(one.growth_bytes) if one else "unknown" for one in used]))
    return facts


def memories(result: Result) -> dict[str, list[MemorySummary | None]]:
    """Each side's memory, for each place in which some was recorded."""
    runs = [side.run for side in sides(result)]
    places = {"on the host": [run.memory for run in runs], "on the device": [run.device_memory for run in runs]}
    return {place: used for place, used in places.items() if any(used)}


def provenance(run: RunSummary) -> str:
    """How one side was measured."""
    parts = ["tracediff capture" if run.source == "capture" else f"{run.source} trace", amount_of_work(run)]
    if run.stack_samples:
        parts.append(counted(run.stack_samples, "stack sample") + (f" ({run.sampler})" if run.sampler else ""))
    if run.cores_in_use is not None:
        parts.append(f"{run.cores_in_use:.1f} cores in use")
    if run.kernel_count:
        parts.append(f"{counted(run.kernel_count, 'kernel')} of {duration(run.kernel_seconds or 0)}")
    if not run.complete:
        parts.append("incomplete")
    return "; ".join(parts)


def device_facts(result: Result) -> list[tuple[str, list[str]]]:
    """What is known of the accelerator: a label, and its value on each side."""
    runs = [side.run for side in sides(result)]
    busy = [run.device_busy_seconds for run in runs]
    return [
        ("Name", [run.device or ("none" if run.device_busy_seconds is None else "unknown") for run in runs]),
        ("Busy while recorded", ["none" if seconds is None else duration(seconds) for seconds in busy]),
        ("Steps are limited by", [run.bound or "unknown" for run in runs]),
    ]


def differences(result: Result) -> list[Difference]:
    """Values that changed come before those that one side alone has, such as all of a Trainer's settings."""
    found = result.differences if isinstance(result, Comparison) else ()
    rank = _relevance(result)
    return sorted(found, key=lambda one: (None in (one.baseline, one.candidate), rank(one.key)))


def _relevance(result: Result) -> Callable[[str], int]:
    """A key to sort settings by: the versions of packages that took time, other settings, then all other versions."""
    leading = list(dict.fromkeys([*(f"version.{package.name}" for package in result.packages), *_VERSIONS_FIRST]))
    return lambda key: leading.index(key) if key in leading else len(leading) + key.startswith("version.")


def changed_settings(result: Result) -> list[Difference]:
    """The differences that have a value on both sides."""
    return [one for one in differences(result) if None not in (one.baseline, one.candidate)]


def packages(result: Result, limit: int = 6) -> list[PackageChange]:
    """Where a version changed: the packages whose time changed most, and those with another version that ran."""
    every = result.packages if isinstance(result, Comparison) else ()
    least = _NOTABLE_SHARE * max(side.run.seconds_per_unit for side in sides(result))
    shown = [one for one in every if abs(one.delta) > least or (is_upgraded(one) and (one.baseline or one.candidate))]
    return shown[:limit] if any(map(is_upgraded, every)) else []


def is_upgraded(package: PackageChange) -> bool:
    """Whether both runs have it, in different releases."""
    versions = {package.baseline_version, package.candidate_version}
    return len(versions) > 1 and None not in versions


def versions(package: PackageChange) -> str:
    """`1.7.2 → 1.7.1`, or the one version that is known."""
    return " → ".join(dict.fromkeys(filter(None, (package.baseline_version, package.candidate_version))))


def releases(result: Result, limit: int = 8) -> list[str]:
    """Python and the packages on the stacks, each as `torch 2.13.0` or `datasets 3.2.0 → 3.3.0`."""
    pythons = dict.fromkeys(str(found) for side in sides(result) if (found := side.run.settings.get("version.python")))
    named = [f"{package.name} {versions(package)}" for package in result.packages if versions(package)]
    return [*named[:limit], *[f"Python {' → '.join(pythons)}"] * bool(pythons)]


def release(finding: Finding) -> str:
    """`torchmetrics 1.7.2 → 1.7.1`, if the finding's code is that of a package whose version changed."""
    package = finding.package
    return f"{package.name} {versions(package)}" if package and is_upgraded(package) else ""


def values(difference: Difference) -> list[str]:
    """A setting on each side. A version is only recorded for a package that the job imported."""
    absent = "not loaded" if difference.key.startswith("version.") else "not set"
    return [absent if value is None else setting(value) for value in (difference.baseline, difference.candidate)]


def shared_settings(result: Result) -> dict[str, str | int | float | bool]:
    """The settings that are the same on both sides."""
    first, last = sides(result)[0].run.settings, sides(result)[-1].run.settings
    keys = sorted(sorted(first), key=_relevance(result))
    return {key: value for key in keys if (value := first[key]) is not None and last.get(key) == value}


def reproducer(found: Reproducer) -> str:
    """What the script that `reproduce` wrote was measured to do."""
    times = f"{duration(found.baseline_seconds)} → {duration(found.candidate_seconds)}"
    return f"`{found.name}` has made-up data, and prints {times}. As in the job, the gap is in `{found.function}`."
