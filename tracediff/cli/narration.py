"""Showing a measurement as it goes, with its estimate narrowing."""

import contextlib
import math
from collections.abc import Callable, Iterator

from tracediff.capture.plan import Progress, Ratio
from tracediff.cli.console import progress, say


@contextlib.contextmanager
def narrated(lead: str = "") -> Iterator[Callable[[Progress], None]]:
    """Yields the function that a `Contest` reports to. `lead` goes before each line."""
    with progress(lead) as update:

        def show(event: Progress) -> None:
            text = lead + event.doing + (f": {estimate(event.ratio)}" if event.ratio else "")
            (say if event.lasting else update)(text + _left(event.seconds_left))

        yield show


def _left(seconds: tuple[float, float] | None) -> str:
    if seconds is None:
        return ""
    least, most = map(math.ceil, seconds)
    return f", {least} to {most} s of this left" if most > least else f", about {least} s of this left"


def estimate(ratio: Ratio) -> str:
    """Such as `+6.1% per step (+3.2% to +9.0%)`."""
    each = "" if ratio.unit == "run" else f" per {ratio.unit}"
    bounds = f" ({ratio.low - 1:+.1%} to {ratio.high - 1:+.1%})" if ratio.low and ratio.high else ""
    return f"{ratio.value - 1:+.1%}{each}{bounds}"
