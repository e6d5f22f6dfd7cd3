"""`tracediff compare`."""

import argparse

from tracediff.cli.console import progress, say
from tracediff.cli.outputs import Outputs
from tracediff.cli.show import load
from tracediff.diff.engine import compare
from tracediff.model.results import Comparison


def main(arguments: argparse.Namespace) -> int:
    """Compare two sides."""
    outputs = Outputs(arguments, [arguments.baseline, arguments.candidate, *arguments.rules])
    sides = load(arguments.baseline, arguments), load(arguments.candidate, arguments)
    with progress("Comparing"):
        result = compare(*sides)
    outputs.write(result)
    return gate(result, arguments.fail_above)


def gate(result: Comparison, percent: float | None) -> int:
    """1 if the whole interval lies above a slowdown of `percent`, and else 0."""
    if percent is None:
        return 0
    if result.gap.low is None:
        say("--fail-above cannot trip, since these inputs give no interval. Compare repeats, as `tracediff run` does.")
        return 0
    least = 100 * result.gap.low / result.baseline.seconds_per_unit
    if least > percent:
        say(f"The candidate is at least {least:.1f}% slower, which is above the limit of {percent:g}%.")
    return int(least > percent)
