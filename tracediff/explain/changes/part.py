"""Parts that only the candidate has: callbacks, loggers, metrics, hooks, progress bars and activation checkpointing."""

import itertools
from collections import Counter
from collections.abc import Iterator

from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import Growth, Row, Time
from tracediff.explain.locate import Place
from tracediff.model.changes import Change, LeaveOut, PartKind
from tracediff.model.run import Run

_LISTS: dict[str, PartKind] = {
    "trainer.callbacks": "callback",
    "training_arguments.callbacks": "callback",
    "trainer.loggers": "logger",
    "trainer.metrics": "metric",
}
_LAYERS: dict[str, PartKind] = {
    "hooks.callback": "callback",
    "hooks.module": "hook",
    "hooks.tensor": "hook",
    "logging.progress_bar": "progress_bar",
    "logging.logger": "logger",
    "logging.metrics": "metric",
}
_CHECKPOINTING = ("torch/utils/checkpoint.py", "deepspeed/runtime/activation_checkpointing/checkpointing.py")


def claims(growth: Growth) -> Iterator[Claim]:
    """The parts that the trainer lists, and those that only the stacks show. Each reaches as far as its class runs."""
    old, new = map(_listed, growth.runs)
    parts = {name: kind for name, kind in new.items() if name not in old}
    for layer, kind in _LAYERS.items():
        for node, time in growth.gap.layers(layer).split(growth.entry).items():
            frame = growth.frames[node]
            name = frame.name if kind == "hook" else frame.name.rpartition(".")[0]
            if kind == "metric" and frame.package != "torchmetrics":
                continue  # Such as a framework's own record of logged values.
            is_unlisted = kind == "hook" or (kind not in new.values() and not (kind == "progress_bar" and new))
            if name and is_unlisted and time.candidate and not growth.job.through(node).recorded:
                parts.setdefault(name, kind)
    alike = Counter(parts.values())
    for name, kind in parts.items():
        reach = growth.gap & growth.under(lambda frame: name in (frame.name, frame.name.rpartition(".")[0]))  # noqa: B023
        # A class runs mostly its bases' methods, so the only one of its kind gets its whole layer.
        if alike[kind] == 1 and kind not in ("callback", "hook") and kind not in old.values():
            time = growth.gap.layers(*(layer for layer in _LAYERS if _LAYERS[layer] == kind))
            reach |= time & growth.under(lambda frame: frame.package == "torchmetrics") if kind == "metric" else time
        change = Change("part", name, None, True, LeaveOut(kind, name), type=kind)
        yield Claim("listed_part" if name in new else "sampled_part", reach, Grounds.PATH, changes=(change,))
    yield from _checkpointing(growth)


def metrics_of(run: Run) -> list[str]:
    """The classes of the modules that are metrics."""
    return [module.type.rpartition(".")[2] for module in run.modules if module.type.startswith("torchmetrics.")]


def _listed(run: Run) -> dict[str, PartKind]:
    found: dict[str, PartKind] = {
        name: "progress_bar" if "Progress" in name else kind
        for key, kind in _LISTS.items()
        for name in filter(None, str(run.settings.get(key) or "").split(", "))
    }
    return {name: found.get(name, "metric") for name in (*metrics_of(run), *found)}


def _checkpointing(growth: Growth) -> Iterator[Claim]:
    """Checkpointing's code under a backward pass, where the baseline has none."""
    frames = growth.frames

    def again(row: Row) -> list[str]:
        backward = ("torch/autograd/__init__.py", "backward")
        inside = itertools.dropwhile(lambda node: (frames[node].file, frames[node].function) != backward, row.nodes)
        return list(itertools.dropwhile(lambda node: frames[node].file not in _CHECKPOINTING, inside))

    time = growth.model.where(again)
    if time.is_new:
        kind: PartKind = "gradient_checkpointing"
        change = Change("part", kind, None, True, LeaveOut(kind, ""), type=kind)
        node = time.leader(lambda row: next((node for node in again(row) if frames[node].function == "forward"), None))
        yield Claim("recomputation", time, Grounds.STALL, "more_work", (change,), place=Place(node, Time()))
