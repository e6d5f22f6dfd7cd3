"""`tracediff compare`."""

import argparse
import gc
import signal

from tracediff.cli.both_sides import load_both
from tracediff.cli.console import progress, say
from tracediff.cli.outputs import Outputs
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison, RunSummary
from tracediff.profile.sides import check_current
from tracediff.report.wording import sensitivity, working_time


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
    """1 if the whole interval lies above a slowdown of `percent`, in the verdict's time or the whole command's."""
    if percent is None:
        return 0
    for name, run in (("baseline", result.baseline), ("candidate", result.candidate)):
        if _failed(run):
            raise TracediffError(f"--fail-above cannot judge the {name}, {run.name}, which did not run to its end.")
    whole = result.whole_command
    if whole and whole.low is not None and (least := 100 * whole.low / whole.baseline) > percent:
        say(f"The whole command is at least {least:.1f}% slower, which is above the limit of {percent:g}%.")
        return 1
    if result.gap.low is None:
        say("--fail-above cannot trip, since these inputs give no interval. Compare repeats, as `tracediff run` does.")
        return 0
    if result.verdict == "undecided":
        say(f"--fail-above lets an undecided comparison pass. {sensitivity(result)}")
    least = 100 * result.gap.low / result.baseline.seconds_per_unit
    if least > percent:
        each = "" if result.unit == "run" else f" per {result.unit}"
        say(f"The candidate is at least {least:.1f}% slower{each}, which is above the limit of {percent:g}%.")
    before, after = result.baseline.working_seconds, result.candidate.working_seconds
    if not result.candidate.counts_outside and (least > percent) != (after > before * (1 + percent / 100)):
        what = "the working time" if result.unit == "run" else f"the time per {result.unit}"
        say(f"--fail-above goes by the low end ({least:+.1f}%) of the interval of {what}. {working_time(result)}")
    return int(least > percent)


def _failed(run: RunSummary) -> bool:
    """Whether it crashed or was cut short. A server has no end, and is stopped with Ctrl-C or SIGTERM."""
    stopped = (0, *(status for number in (signal.SIGINT, signal.SIGTERM) for status in (-number, 128 + number)))
    return not run.complete and not (run.idle_seconds and run.exit_status in stopped)
