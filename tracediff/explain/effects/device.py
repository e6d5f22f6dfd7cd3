"""Waits for the device. The wait itself is the device's work; what costs is the idle time after it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import MOSTLY, Growth, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.model.frames import Frame
from tracediff.profile.form import Profile

_MOST = 3
_MORE_OFTEN = 1.2
_EXPOSED_LAYERS = ("compute", "padding", "user", "unattributed")
"""Host time here only looks slower once the queue has drained. Hooks and loggers follow if it needs them."""


@dataclass
class _Site:
    """The waits of one operator in one function, per unit."""

    caller: Frame | None = None
    count: float = 0.0
    wait: float = 0.0
    idle: float = 0.0


_Sites = dict[tuple[str, str], _Site]
"""By operator and by function. An explicit synchronize has no operator, and a trace with no stacks no function."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Waits that the baseline does not make, if the device really stands idle for longer."""
    if not all(run.device for run in growth.runs):
        return
    before, after = map(_sites, growth.sides)
    host = growth.gap.where(lambda row: not row.nodes or growth.frames[row.nodes[-1]].origin != "kernel")
    exposed = host.layers(*_EXPOSED_LAYERS)
    # Idle time that only moved from one wait to another, or that the steps do not show, is no cost.
    left = min(host.delta, sum(site.idle for site in after.values()) - sum(site.idle for site in before.values()))
    added = [key for key in after if _is_added(key, before, after)]
    for key in sorted(added, key=lambda key: before.get(key, _Site()).idle - after[key].idle)[:_MOST]:
        old, site = before.get(key, _Site()), after[key]
        seconds = min(left, site.idle - old.idle)
        if not growth.rose(host.baseline, host.baseline + seconds):
            continue
        left -= seconds
        frame = site.caller or Frame(key[0])
        nodes = (node for node, other in growth.frames.items() if (other.file, other.name) == (frame.file, frame.name))
        facts = [Fact("waits", old.count, site.count), Fact("idle_device", site.wait, seconds)]
        # The idle time lies behind other layers' host time, unless these rows show it.
        shown = (time for time in (exposed, host) if time.delta / 2 < seconds < time.delta / MOSTLY)
        yield Claim(
            "device_sync",
            min(shown, key=lambda time: abs(time.delta - seconds), default=Time()),
            Grounds.STALL,
            "device_sync",
            subject=key[0] or "synchronize",
            facts=(*facts, *[Fact("unseen_caller")] * (not frame.file)),
            seconds=seconds,
            holds=lambda time: True,
            place=Place(next(nodes, None)),
            fields={"where": frame.where or None, "layer": host.leader(lambda row: row.layer), "paid": "per_step"},
            values={"operator": key[0]},
        )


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
