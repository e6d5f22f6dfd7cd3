"""`tracediff compare`."""

import argparse
import gc

from tracediff.cli.both_sides import load_both
from tracediff.cli.console import progress, say
from tracediff.cli.outputs import Outputs
from tracediff.model.results import Comparison
from tracediff.profile.sides import check_current
from tracediff.report.wording import working_time


def main(arguments: argparse.Namespace) -> int:
    """Compare two sides."""
    outputs = Outputs(arguments, [arguments.baseline, arguments.candidate, *arguments.rules])
    # Imports and reports make many objects and few cycles. Collecting as usual takes a tenth of a short run.
    gc.set_threshold(100_000)
    sides = load_both(arguments)
    check_current(*sides)
    from tracediff.engine import compare  # Not before, so that the import overlaps with reading.

    gc.freeze()
    with progress("Comparing"):
        result = compare(*sides, per=arguments.per)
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
        each = "" if result.unit == "run" else f" per {result.unit}"
        say(f"The candidate is at least {least:.1f}% slower{each}, which is above the limit of {percent:g}%.")
    before, after = result.baseline.working_seconds, result.candidate.working_seconds
    if (least > percent) != (after > before * (1 + percent / 100)):
        what = "the working time" if result.unit == "run" else f"the time per {result.unit}"
        say(f"--fail-above goes by the low end ({least:+.1f}%) of the interval of {what}. {working_time(result)}")
    return int(least > percent)
