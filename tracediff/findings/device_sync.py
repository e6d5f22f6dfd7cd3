"""Waits for the device. The wait itself is the device's work; what costs is the idle time after it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tracediff.findings.case import Case, Claim, Group
from tracediff.model.frames import Frame
from tracediff.model.results import CallPath
from tracediff.profile.classify import within
from tracediff.profile.form import Profile

_MOST = 3
_MORE_OFTEN = 1.2
_EXPOSED_LAYERS = ("compute", "padding", "user", "unattributed")
"""Host time here only looks slower once the queue has drained. Hooks and loggers keep findings of their own."""
_COPIES = ("aten::to", "aten::_to_copy", "aten::copy_")
_READS = ("aten::item", "aten::_local_scalar_dense", "aten::is_nonzero")


@dataclass
class _Site:
    """The waits of one operator in one function, per unit."""

    caller: Frame | None = None
    count: float = 0.0
    wait: float = 0.0
    idle: float = 0.0


_Sites = dict[tuple[str, str], _Site]
"""By operator and by function. An explicit synchronize has no operator, and a trace with no stacks no function."""


def device_sync(case: Case) -> Iterator[Claim]:
    """Waits that the baseline does not make, if the device really stands idle for longer."""
    if not (case.baseline.run.device and case.candidate.run.device):
        return
    before, after = _sites(case.baseline), _sites(case.candidate)
    paths = case.paths
    host = case.group(row for row, path in enumerate(paths) if not _on_device(case, path))
    # Idle time that only moved from one wait to another, or that the steps do not show, is no cost.
    left = min(host.delta, sum(site.idle for site in after.values()) - sum(site.idle for site in before.values()))
    added = [key for key in after if _is_added(key, before, after)]
    for key in sorted(added, key=lambda key: before.get(key, _Site()).idle - after[key].idle)[:_MOST]:
        old, site = before.get(key, _Site()), after[key]
        seconds = min(left, site.idle - old.idle)
        if case.grew(Group((), host.baseline, host.baseline + seconds)):
            left -= seconds
            yield _finding(case, key[0], old, site, host, seconds)


def _finding(case: Case, operator: str, old: _Site, site: _Site, host: Group, seconds: float) -> Claim:
    what = f"`{operator}`" if operator else "A synchronize call"
    what += f" in `{site.caller.name}`" if site.caller else ""
    layer = case.leader(host, lambda path: path.layer)
    per = "" if case.basis.unit == "run" else f" per {case.basis.unit}"
    evidence = (
        f"Waits{per}: {site.count:,.4g}{case.against(f'{old.count:,.4g}')}. They last "
        f"{case.per_unit(site.wait)}, which is the device's own work and no loss. But they drain its queue, so it then "
        f"stands idle for about {case.per_unit(seconds)} more, mostly behind host time in `{layer}`. That time is "
        "counted in those layers, and in any finding about them."
    )
    if not (site.caller and site.caller.file):
        evidence += " No Python stack shows who made the call; `with_stack=True` would."
    advice = "Remove the wait from the loop, or make it only every Nth step."
    if operator in _READS:
        advice = "Keep the value on the device, such as in a running sum, and read it every Nth step or once an epoch."
    elif operator in _COPIES:
        advice = "Copy from or to pinned memory with `non_blocking=True`, or copy less often."
    paths = case.paths
    exposed = case.group(r for r in host.rows if r not in case.taken and within(paths[r].layer, *_EXPOSED_LAYERS))
    frame = site.caller or Frame(operator)
    known = case.frames.items()
    return case.claim(
        "device_sync",
        exposed if seconds > exposed.delta / 2 else case.group(()),
        next((node for node, other in known if (other.file, other.name) == (frame.file, frame.name)), None),
        where=frame.where or None,
        layer=layer,
        seconds=seconds,
        paid="per_step",
        title=f"{what} waits for the device",
        evidence=evidence,
        advice=advice,
    )


def _on_device(case: Case, path: CallPath) -> bool:
    return bool(path.nodes) and case.frames[path.nodes[-1]].origin == "kernel"


def _is_added(key: tuple[str, str], before: _Sites, after: _Sites) -> bool:
    """Whether this site waits more often, and not because its waits moved here from another function."""
    counts = [sum(site.count for other, site in sites.items() if other[0] == key[0]) for sites in (before, after)]
    old = before.get(key, _Site()).count
    return after[key].count > _MORE_OFTEN * old and counts[1] - counts[0] > (after[key].count - old) / 2


def _sites(profile: Profile) -> _Sites:
    run, units = profile.run, profile.window_units
    sites: _Sites = defaultdict(_Site)
    for sync in run.device.syncs if run.device else ():
        frames = [run.frames[index] for index in run.stacks[sync.stack]]
        caller = _caller(frames)
        operator = next((frame.name for frame in frames if frame.name.startswith("aten::")), "")
        site = sites[operator, f"{caller.file}:{caller.name}" if caller else ""]
        site.caller = site.caller or caller
        site.count += sync.count / units
        site.wait += sync.wait_ns / 1e9 / units
        site.idle += sync.idle_ns / 1e9 / units
    return dict(sites)


def _caller(frames: list[Frame]) -> Frame | None:
    """The function that asked for the value, or else the named span around it.

    PyTorch's own wrappers, such as `Tensor.__format__`, only pass the request on, and Lightning runs a whole step
    inside the optimizer's span.
    """
    python = [frame for frame in frames if frame.origin in ("script", "library")]
    outside_torch = [frame for frame in python if frame.package != "torch"]
    spans = [frame for frame in frames if frame.origin == "annotation" and not frame.name.startswith("Optimizer.")]
    return next(reversed(outside_torch or python or spans), None)
