"""What every finding says of its function: the costly line, its calls, its source, and its package's change."""

import dataclasses
from collections.abc import Iterable, Iterator

from tracediff.compare.edits import Bearing
from tracediff.compare.leads import Lead
from tracediff.compare.listing import listing
from tracediff.compare.sources import Paths
from tracediff.findings import culprit as search
from tracediff.findings.calls import counted
from tracediff.findings.case import Case, Claim, Group
from tracediff.findings.culprit import Culprit
from tracediff.findings.upgrades import change_of, upgrade_advice, upgraded_on_the_way
from tracediff.model.definitions import Statement
from tracediff.model.results import Calls, SourceDiff
from tracediff.profile.form import Actor

_ABOUT_A_FUNCTION = ("hotspot", "hook", "logger", "progress_bar", "metrics", "checkpoint", "slow_dataset")
"""Findings whose time is all under the function that they name."""
_MAY_COME_FROM_A_CHANGE = ("startup", "worker_startup", "device_sync", "gc", "more_work", "slow_dataset")
"""Findings that were settled, or whose stacks lie elsewhere, before the source was looked at."""
_MAY_COME_WITH_A_RELEASE = (*_ABOUT_A_FUNCTION, *_MAY_COME_FROM_A_CHANGE, "fixed_overhead", "recompile", "batching")
_GOOD_PART = 0.4
"""Under half, since one-time work is at the mercy of the disk, which adds growth of its own."""
_MOST_KEYWORDS = 3
_BEARINGS = {
    Bearing.INPUTS: "Its costly line is the same but depends on lines that changed, so this is only a likely cause.",
    Bearing.ARGUMENTS: "Its costly line passes other arguments.",
    Bearing.REACHED: "The edit makes its costly line run more often.",
    Bearing.WRITTEN: "Its costly line is new.",
}


def explained(case: Case, claims: Iterable[Claim]) -> Iterator[Claim]:
    """The claims, with what the source and the counts add to each."""
    for claim in claims:
        finding = claim.finding
        if finding.source or not finding.node:
            yield _with_share(case, claim) if finding.source else claim
            continue
        paths = _paths(case, claim)
        if finding.id in _MAY_COME_FROM_A_CHANGE and not (finding.settings or finding.module):
            found = _changed_within(case, claim, paths)
            if found and found.edit.bearing > Bearing.INPUTS:
                titled = dataclasses.replace(finding, title=f"{finding.title}: {headline(case, found)}")
                yield with_culprit(case, claim._replace(finding=titled), found)
                continue
        yield _with_place(case, claim, finding.node, paths)


def _changed_within(case: Case, claim: Claim, paths: Paths) -> Culprit | None:
    """A change that explains a good part of the claim. Only time in the ledger can be tested against the noise."""
    least = _GOOD_PART * search.total(paths).delta
    in_ledger = claim.finding.paid != "once" and not claim.finding.behind

    def grew(time: Group) -> bool:
        return time.delta > least and (not in_ledger or case.grew(time))

    return search.changed(case, paths, grew, ("library",))


def _with_share(case: Case, claim: Claim) -> Claim:
    finding, gap = claim.finding, case.candidate.total - case.baseline.total
    if gap <= 0:
        return claim
    share = finding.seconds / (case.candidate.units if finding.paid == "once" else 1) / gap
    sentence = f"This is {'all' if share >= 1 else f'{share:.0%}'} of the slowdown."
    return claim._replace(finding=dataclasses.replace(finding, evidence=f"{sentence} {finding.evidence}"))


def headline(case: Case, culprit: Culprit) -> str:
    """Such as `` `rank` changed between mykit 1.1 and 1.2 ``."""
    name, package = _name(case, culprit.node), change_of(case, culprit.lost or culprit.node, culprit.paths)
    between = now = ""
    if package and package.baseline_version and package.candidate_version not in (None, package.baseline_version):
        between = f" between {package.name} {package.baseline_version} and {package.candidate_version}"
        now = f"{package.name} {package.candidate_version}"
    if culprit.lost:
        return f"{name} does the work of {case.name(culprit.lost)}, which {now or 'the candidate'} lacks"
    if culprit.edit.bearing == Bearing.NONE:
        return f"The decorator {name} adds work of its own{f' with {now}' if now else ''}"
    if culprit.lead:
        return f"{_lead_name(culprit.lead)} changed{between}, and {name} takes longer"
    if case.sources.change(culprit.node) == "changed":
        return f"{name} changed{between}"
    return f"{name} runs only {f'with {now}' if now else 'in the candidate'}"


def with_culprit(case: Case, claim: Claim, culprit: Culprit) -> Claim:
    """The claim, placed at the culprit and with its diff."""
    node, edit = culprit.node, culprit.edit
    own = search.through(culprit.paths, node)
    line = _costly_line(case, node, own, edit.costly)
    calls, often = _calls(case, node, own)
    how = ""
    if case.sources.change(node) == "changed" and edit.bearing in _BEARINGS:
        how = _BEARINGS[edit.bearing]
        if edit.bearing == Bearing.ARGUMENTS and 0 < len(edit.keywords) <= _MOST_KEYWORDS:
            how = f"Its costly line passes another {' and '.join(f'`{name}`' for name in sorted(edit.keywords))}."
    source = _diff(case, claim, culprit.lost or node, culprit.paths, edit.behind)
    if culprit.rival:
        how += f" The baseline has no samples in it, and {case.name(culprit.rival)} reaches it through a changed line, "
        how += "so look at that too."
    if lead := culprit.lead:
        how = f"Its costly line depends on `{lead.name}`, which changed, so this is a likely cause."
        lines = listing(lead.before, lead.after, ({}, {}), lead.statements)
        source = SourceDiff(lead.after.definition.name, lead.after.file, "changed", lines)
    sentences = (often, how, _inside(case, node, own), _callers(case, node, own), _without_text(source))
    package = change_of(case, culprit.lost or node, culprit.paths)
    advice = upgrade_advice(
        case, package, certain=edit.bearing > Bearing.INPUTS, has_diff=bool(source and source.lines)
    )
    finding = dataclasses.replace(
        claim.finding,
        node=node,
        where=dataclasses.replace(case.frames[node], line=line).where,
        evidence=" ".join(filter(None, (claim.finding.evidence, *sentences))),
        advice=" ".join(filter(None, (claim.finding.advice if claim.finding.override else "", advice))),
        source=source,
        calls=calls,
        package=package,
    )
    return claim._replace(finding=finding)


def _with_place(case: Case, claim: Claim, node: str, paths: Paths) -> Claim:
    """For a finding that no change in a library explains."""
    finding, own = claim.finding, search.through(paths, node)
    sentences: list[str] = []
    if finding.id in _ABOUT_A_FUNCTION and own:
        calls, often = _calls(case, node, own)
        source = _diff(case, claim, node, own)
        sentences = [often, _sameness(case, node), _inside(case, node, own), _callers(case, node, own)]
        above = search.caller(case, own, node)
        if above and case.sources.change(above) == "changed" and (not source or source.status != "changed"):
            source = _diff(case, claim, above, search.through(paths, above))
        sentences.append(_without_text(source))
        where = dataclasses.replace(case.frames[node], line=_costly_line(case, node, own)).where
        finding = dataclasses.replace(finding, where=where, calls=calls, source=source)
    if finding.id in ("hotspot", "gc") and (fork := search.parting(case, own)):
        parent, now, before = map(case.name, fork)
        sentences.append(f"The runs part ways in {parent}, which calls {now} where the baseline calls {before}.")
    package = change_of(case, node, paths)
    if finding.id in _MAY_COME_WITH_A_RELEASE and not finding.settings and (other := upgraded_on_the_way(case, paths)):
        package = other
        sentences.append(
            f"It runs through {other.name}, which went from {other.baseline_version} to {other.candidate_version}."
        )
        advice = upgrade_advice(case, other, certain=False, has_diff=False)
        usual = "" if advice and case.sources.has_other_version(node) and not finding.override else finding.advice
        finding = dataclasses.replace(finding, advice=f"{usual} {advice}".strip())
    evidence = " ".join(filter(None, (finding.evidence, *sentences)))
    return claim._replace(finding=dataclasses.replace(finding, evidence=evidence, package=package))


def _paths(case: Case, claim: Claim) -> Paths:
    """Per unit, also for time that the ledger leaves out. For a wait, those of the workers behind it."""
    finding = claim.finding
    if any(path.thread == "workers" for path in finding.behind):
        return case.behind(Actor.WORKERS)
    if finding.paid != "once":
        return {row: case.paths[row] for row in claim.rows}
    before, after = ((side.by_label() / case.candidate.units).tolist() for side in (case.baseline, case.candidate))
    return {row: dataclasses.replace(case.paths[row], baseline=before[row], candidate=after[row]) for row in claim.rows}


def _lead_name(lead: Lead) -> str:
    return f"`{lead.name if lead.after.definition.name == '<module>' else lead.after.definition.name}`"


def _name(case: Case, node: str) -> str:
    """A decorator's inner function goes by the decorator."""
    text = None if case.is_place(node) else case.sources.versions(node).after
    nested = ".<locals>."
    return f"`{nested.join(text.definition.qualified_name.split(nested)[-2:])}`" if text else case.name(node)


def at_line(case: Case, group: Group, node: str | None) -> str | None:
    """The function's place, at the line with most of the group's growth."""
    if node is None:
        return None
    return dataclasses.replace(case.frames[node], line=_costly_line(case, node, search.paths_of(case, group))).where


def _costly_line(case: Case, node: str, paths: Paths, statements: Iterable[Statement] = ()) -> int:
    after = case.sources.lines(node, paths, 1)
    if first := next(iter(statements), None):
        after = {line: seconds for line, seconds in after.items() if line in first.lines}
    # A line's number means the same in both runs only if the whole file does.
    before = case.sources.lines(node, paths, 0) if case.sources.has_same_file(node) else {}
    return max(after, key=lambda line: after[line] - before.get(line, 0.0), default=case.frames[node].line)


def _calls(case: Case, node: str, paths: Paths) -> tuple[Calls | None, str]:
    time = search.total(paths)
    if not (counts := counted(case, node, time)):
        return None, ""
    calls = counts.calls
    now = _times(calls.candidate) + ("" if calls.per == "run" else f" per {calls.per}")
    if not calls.baseline:
        return calls, f"It is called {now}{', and never by the baseline' * counts.whole_runs}."
    if counts.stayed and calls.per == case.basis.unit:
        return calls, f"It is called as often as before, {now}, so each call is slower."
    each = "" if counts.explain(case, time) or counts.stayed else ", and each call is slower"
    return calls, f"It is called {now}, against {_times(calls.baseline)}{each}."


def _times(count: float) -> str:
    return "once" if count == 1 else f"{count:,.0f} times" if count >= 100 else f"{count:.3g} times"


def _sameness(case: Case, node: str) -> str:
    if not case.sources.differ:
        return ""
    return {"same": "Its source is the same.", "changed": "Its source changed."}.get(case.sources.change(node), "")


def _inside(case: Case, node: str, paths: Paths) -> str:
    below = {row: dataclasses.replace(own, nodes=own.nodes[own.nodes.index(node) + 1 :]) for row, own in paths.items()}
    inner = [one for one in search.holders(case, below) if case.is_place(one) and one != node]
    inner = [one for one in inner if case.frames[one].name != "<module>"]
    own = [one for one in inner if case.frames[one].origin == "script"] or inner
    return f"Most of {'the growth' if case.baseline.total else 'it'} is in {case.name(own[-1])}." if own else ""


def _callers(case: Case, node: str, paths: Paths) -> str:
    """The call that leads to it, and for a library's function, the line of the job's own code above that."""

    def place(one: str) -> str:
        frame = dataclasses.replace(case.frames[one], line=_costly_line(case, one, search.through(paths, one)))
        edited = ", which changed" if case.sources.differ and case.sources.change(one) == "changed" else ""
        if frame.name == "<module>":
            return f"{frame.file}:{frame.line}{edited}"
        return f"{case.name(one)}{frame.where.removeprefix(frame.name)}{edited}"

    if not (above := search.caller(case, paths, node)):
        return ""
    script = search.caller(case, paths, node, lambda one: case.frames[one].origin == "script")
    further = script and script != above and case.frames[node].origin != "script"
    return f"It is called from {place(above)}{f', under {place(script)}' if script and further else ''}."


def _without_text(source: SourceDiff | None) -> str:
    hidden = source and source.status == "changed" and not source.lines
    return "To see the diff of your own code, capture with `--source`." if hidden else ""


def _diff(case: Case, claim: Claim, node: str, paths: Paths, behind: Iterable[Statement] = ()) -> SourceDiff | None:
    versions, frame = case.sources.versions(node), case.frames[node]
    if versions.change == "unknown":
        return None
    scale = case.candidate.units if claim.finding.paid == "once" else 1
    before, after = (
        {line: seconds * scale for line, seconds in case.sources.lines(node, paths, side).items()} for side in (0, 1)
    )
    status = "added" if versions.change == "unloaded" else versions.change
    old, new = versions.before, versions.after
    if status == "same":
        old = old or new
    shown = (old and new) or status in ("added", "removed")
    return SourceDiff(frame.name, frame.file, status, listing(old, new, (before, after), behind) if shown else ())
