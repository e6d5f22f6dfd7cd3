"""The rows of the waterfall, which every output draws in its own way."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from tracediff.model.results import LayerChange, Overview
from tracediff.model.units import duration
from tracediff.report.wording import Result, plainly_moved, sides, within_noise

Tone = Literal["slower", "faster", "noise", "total", "plain"]

_MEANINGS = {
    "compute": "the model's own work",
    "compute.forward": "the model's forward pass",
    "compute.backward": "the backward pass",
    "compute.optimizer": "the optimizer's update",
    "compute.fit": "fitting an estimator",
    "device.loading": "loading kernels at first use",
    "unattributed.queued": "device work queued before the recording",
    "padding": "compute on padding (estimate)",
    "data": "getting a batch",
    "data.fetch": "reading samples",
    "data.collate": "joining samples into a batch",
    "data.wait": "waiting for DataLoader workers",
    "data.worker_startup": "starting and stopping workers",
    "data.transfer": "moving a batch to the device",
    "data.datasets": "loading and reading a dataset",
    "preprocess": "processors and transforms",
    "preprocess.tokenizer": "tokenizing and decoding",
    "preprocess.datasets": "mapping and filtering a dataset",
    "hooks": "hooks and callbacks",
    "hooks.dispatch": "finding and calling hooks",
    "hooks.callback": "what callbacks do",
    "hooks.module": "what module hooks do",
    "logging": "reporting on the run",
    "logging.logger": "writing to loggers",
    "logging.progress_bar": "drawing the progress bar",
    "logging.metrics": "collecting metrics",
    "checkpoint": "saving state",
    "framework": "the framework's loop and wrappers",
    "gc": "Python's garbage collector",
    "device": "allocator and driver stalls",
    "communication": "exchanges between ranks",
    "communication.wait": "waiting for other ranks",
    "compile": "tracing and compiling",
    "user": "the script's own code",
    "unattributed": "measured, with no evidence",
}


@dataclass(frozen=True)
class Row:
    """A bar from `start` to `end`: a run's total, a layer's change, or the small layers together."""

    label: str
    meaning: str
    tone: Tone
    start: float
    end: float
    change: LayerChange | None = None
    """None for a total."""
    is_layer: bool = False

    @property
    def seconds(self) -> float:
        """The total, or the change."""
        return self.change.delta if self.change else self.end

    @property
    def whisker(self) -> tuple[float, float] | None:
        """Where the bar might end, at 95%."""
        if self.change is None or self.change.low is None or self.change.high is None:
            return None
        return self.start + self.change.low, self.start + self.change.high


@dataclass(frozen=True)
class OneTime:
    """A cost outside the steady loop, in seconds for each side."""

    label: str
    meaning: str
    seconds: tuple[float, ...]


def meaning(layer: str) -> str:
    """A layer in plain words. Empty for one from a user's own rules."""
    family, _, detail = layer.partition(".")
    general = "called by the script" if family == "user" and detail else _MEANINGS.get(family, "")
    return _MEANINGS.get(layer, general)


def changes(result: Result) -> tuple[LayerChange, ...]:
    """The layers, largest first. One run stands as a candidate against nothing."""
    if isinstance(result, Overview):
        ranked = sorted(result.layers.items(), key=lambda item: -item[1])
        return tuple(LayerChange(layer, 0.0, seconds, seconds, None, None) for layer, seconds in ranked if seconds)
    return tuple(layer for layer in result.layers if layer.baseline or layer.candidate)


def tone(result: Result, change: LayerChange) -> Tone:
    """Which way a layer moved, if that is known."""
    if isinstance(result, Overview):
        return "plain"
    if within_noise(change):
        return "noise"
    return "slower" if change.delta > 0 else "faster" if change.delta < 0 else "noise"


def layer_rows(result: Result, limit: int = 8) -> list[Row]:
    """At most `limit` rows that add up to the gap. The last holds whatever layers did not fit."""
    layers = changes(result)
    # A small change that is certain says more than a larger one that is noise.
    ranked = layers if isinstance(result, Overview) else sorted(layers, key=lambda one: not plainly_moved(result, one))
    shown = [layer for layer in layers if len(layers) <= limit or layer in ranked[: limit - 1]]
    position = 0.0 if isinstance(result, Overview) else result.baseline.seconds_per_unit
    found = []
    for layer in shown:
        end = position + layer.delta
        found.append(Row(layer.id, meaning(layer.id), tone(result, layer), position, end, layer, is_layer=True))
        position = end
    if rest := [layer for layer in layers if layer not in shown]:
        before, after = math.fsum(one.baseline for one in rest), math.fsum(one.candidate for one in rest)
        together = LayerChange(f"{len(rest)} other layers", before, after, after - before, None, None)
        found.append(Row(together.id, "taken together", "plain", position, position + together.delta, together))
    return found


def rows(result: Result, limit: int = 8) -> list[Row]:
    """The whole waterfall: baseline, layers, candidate."""
    *first, last = (Row(side.label, "", "total", 0.0, side.run.seconds_per_unit) for side in sides(result))
    return [*first, *layer_rows(result, limit), last]


def extent(bars: list[Row]) -> tuple[float, float]:
    """The range of seconds that holds every bar and whisker."""
    points = [0.0, *(point for bar in bars for point in (bar.start, bar.end, *(bar.whisker or ())))]
    return min(points), max(points) or 1.0


def ticks(low: float, high: float) -> dict[float, str]:
    """At most six round values in a range of seconds, with their labels."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if (high - low) / (factor * power) < 5.5)
    values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return {value: re.sub(r"\.0+ |(\.\d)0 ", r"\1 ", duration(value)) for value in values}


def legend(bars: list[Row]) -> dict[str, str]:
    """The marks that these bars use, with what each means."""
    used = {"whisker" for bar in bars if bar.whisker} | {bar.tone for bar in bars}
    marks = {"slower": "slower", "faster": "faster", "noise": "within the noise", "whisker": "95% interval"}
    return {mark: label for mark, label in marks.items() if mark in used}


def one_time(result: Result) -> list[OneTime]:
    """What the times per unit leave out."""
    runs = [side.run for side in sides(result)]
    costs = [
        OneTime(
            "Imports",
            "no part of the working time",
            tuple(run.import_seconds * (not run.counts_imports) for run in runs),
        ),
        OneTime(
            "Start and exit",
            "with any other programs",
            tuple(run.outside_seconds * (not run.counts_outside) for run in runs),
        ),
        OneTime("One-time work", "set-up, first steps and the finish", tuple(run.uncounted_seconds for run in runs)),
    ]
    return [cost for cost in costs if any(cost.seconds)]


def one_time_sentence(result: Result) -> str:
    """The one-time costs on one line. Empty when there are none."""
    costs = [f"{cost.label.lower()} {' → '.join(map(duration, cost.seconds))}" for cost in one_time(result)]
    return f"Paid once, not counted above: {', '.join(costs)}." if costs else ""


def text_bar(row: Row, bars: list[Row], width: int) -> str:
    """A bar in proportion to the largest row: solid, or shaded when the change is within the noise."""
    largest = max(abs(bar.seconds) for bar in bars)
    cells = round(width * abs(row.seconds) / largest) if largest else 0
    return ("░" if row.tone == "noise" else "█") * cells
