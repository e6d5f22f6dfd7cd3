"""The commands and their flags. Flags may be added, and are never renamed or removed."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from tracediff.cli.console import shown

_INPUT = "a capture, another tool's trace, or a folder of ranks or repeats"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(shown(message))  # It quotes the arguments that it does not know.


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(f"tracediff {version('tracediff-ml')}")
        parser.exit()


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Exits with status 2 on bad usage."""
    return parser().parse_args(argv)


def parser() -> argparse.ArgumentParser:
    """Every command, with its flags."""
    parser = _Parser(prog="tracediff", description="Explain why one run is slower than another.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")

    def command(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        # A flag that is added later must not break someone's abbreviation.
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **options)

    capture = command("capture", "Record a command.", usage="tracediff capture [options] -- COMMAND...")
    capture.add_argument("-o", "--output", metavar="FILE", help="a file (gzipped if it ends in .gz), or a folder/")
    _recording(capture)
    capture.add_argument(
        "--pid", type=_count, metavar="PID", help="attach to a running process with py-spy; needs --duration"
    )
    _privacy(capture)
    capture.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run, unmodified")

    compare = command("compare", "Explain the gap between two recordings.")
    compare.add_argument("baseline", type=Path, metavar="BASELINE", help=_INPUT)
    compare.add_argument("candidate", type=Path, metavar="CANDIDATE", help="the same for the run under suspicion")
    _outputs(compare)
    _unit(compare)
    _gate(compare)
    _reading(compare)

    run = command("run", "Measure two commands in turns until the gap is known, and explain it.")
    _sides(run)
    run.add_argument(
        "--against",
        metavar="COMMIT",
        help="compare the working tree, edits included, with this commit; give one command",
    )
    _measuring(run)
    run.add_argument("--captures", type=Path, metavar="FOLDER", help="a new folder to keep the captures in")
    run.add_argument("--verify", action="store_true", help="prove the cause: undo each change, and measure again")
    _proving(run)
    _outputs(run)
    _unit(run)
    _gate(run)
    _recording(run)
    _rules(run)
    _privacy(run)

    _reproducing(command("reproduce", "Write a small script, with made-up data, that shows the same slowdown."))

    summary = "Find the release, the package or the commit that made a command slower."
    _search(command("bisect", summary, usage="tracediff bisect --good GOOD --bad BAD [options] -- COMMAND..."))

    show = command("show", "Describe one recording.")
    show.add_argument("file", type=Path, metavar="FILE", help=_INPUT)
    _outputs(show)
    _unit(show)
    _reading(show)

    export = command("export", "Write a recording for another viewer.")
    export.add_argument("file", type=Path, metavar="FILE", help="a capture, or another tool's trace")
    export.add_argument("--format", required=True, choices=("perfetto", "speedscope"))
    export.add_argument("-o", "--output", required=True, metavar="FILE", help="where to write; - for standard output")
    _privacy(export)

    _outputs(command("demo", "Compare a bundled plain PyTorch loop with its Lightning twin."))
    return parser


def _sides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="BASELINE", help="a command, in quotes")
    # With nargs="?", a flag could no longer stand between the two commands.
    second = parser.add_argument("candidate", metavar="CANDIDATE", help="another; with --with, it may be left out")
    second.required = False
    parser.add_argument(
        "--with",
        dest="releases",
        action="append",
        default=[],
        metavar="NAME==VERSION",
        help="run the candidate under these releases; given twice, the first is for the baseline",
    )


def _reproducing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", dest="script", required=True, metavar="SCRIPT", help="the script to write")
    parser.add_argument(
        "--library",
        dest="libraries",
        action="append",
        default=[],
        metavar="NAME",
        help="the import name of a checkout or a private package that the script may call",
    )
    _sides(parser)
    _outputs(parser, report_flags=["--html"])
    for add in (_measuring, _unit, _recording, _rules, _privacy):
        add(parser)


def _search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--good", help="the fast end: a release, a commit, an interpreter, or a requirements or lock file"
    )
    parser.add_argument("--bad", help="the slow end, which may be the older")
    among = parser.add_mutually_exclusive_group()
    among.add_argument("--package", metavar="NAME", help="search this package's releases")
    among.add_argument("--repository", type=Path, metavar="FOLDER", help="search the commits of this git checkout")
    parser.add_argument("--build", action="store_true", help="install each commit, rather than import its source")
    parser.add_argument(
        "--pin", action="append", default=[], metavar="REQUIREMENTS", help="hold these under every release or commit"
    )
    parser.add_argument("--skip", action="append", default=[], metavar="VERSION", help="do not try this one")
    parser.add_argument("--dry-run", action="store_true", help="say what may be installed, and stop")
    parser.add_argument(
        "--fresh", action="store_true", help="begin again, rather than resume a search that was stopped"
    )
    parser.add_argument("--clear-cache", action="store_true", help="remove all that was installed or checked out")
    parser.add_argument("--no-verify", action="store_true", help="stop at the release or commit, short of the function")
    for add in (_measuring, _proving, _outputs, _unit, _recording, _rules, _privacy):
        add(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run, unmodified")


def _measuring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=_count, metavar="N", help="run exactly this many pairs, after warming up")
    parser.add_argument(
        "--precision", type=_percent, default=3.0, metavar="PERCENT", help="stop when the interval is this narrow (3)"
    )
    parser.add_argument(
        "--budget", type=_seconds, metavar="SECONDS", help="or when this much time is spent (60 in turns)"
    )
    parser.add_argument(
        "--turns",
        action=argparse.BooleanOptionalAction,
        help="let both run at once and take turns, or run one after the other (turns, where they are safe and fair)",
    )
    parser.add_argument(
        "--no-views", action="store_true", help="make every run on the real files and network, one after the other"
    )
    parser.add_argument("--end-early", action="store_true", help="kill each job once --steps or --duration is recorded")


def _proving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--patch", type=Path, metavar="FILE", help="write a proved change of source as a unified diff")
    parser.add_argument(
        "--verify-budget", type=_seconds, metavar="SECONDS", help="begin no experiment after this (300, or 20 runs)"
    )
    parser.add_argument(
        "--yes", action="store_true", help="run experiments on the real files, where there are no views"
    )


def _recording(parser: argparse.ArgumentParser) -> None:
    samplers = ("auto", "timer", "portable", "py-spy", "pyinstrument", "none")
    parser.add_argument("--sampler", choices=samplers, default="auto", help="what samples stacks (auto: the timer)")
    parser.add_argument(
        "--kernels", action="store_true", help="also name a GPU's kernels, with a profiler that slows later launches"
    )
    parser.add_argument(
        "--source", action="store_true", help="keep the text of your own code too, so that reports can show its diff"
    )
    parser.add_argument("--no-operators", action="store_true", help="leave out the short torch.profiler window")
    parser.add_argument(
        "--steps", type=_steps, default=(0, None), metavar="A:B", help="record steps A to B-1 only, counted from 0"
    )
    parser.add_argument(
        "--duration", type=_seconds, metavar="SECONDS", help="stop recording after this much of the loop"
    )


def _outputs(parser: argparse.ArgumentParser, report_flags: Sequence[str] = ("-o", "--output")) -> None:
    group = parser.add_argument_group("outputs", "FILE may be - for standard output.")
    group.add_argument(*report_flags, dest="output", metavar="FILE", help="the interactive HTML report")
    group.add_argument("--markdown", metavar="FILE", help="a body for a GitHub issue")
    group.add_argument("--json", metavar="FILE", help="the whole result, for scripts")
    group.add_argument("--image", metavar="FILE", help="the waterfall, as SVG")


def _unit(parser: argparse.ArgumentParser) -> None:
    units = ("run", "step", "sample", "token")
    parser.add_argument("--per", choices=units, help="what times are per (chosen from what the runs did)")


def _gate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-above", type=_percent, metavar="PERCENT", help="exit 1 if the interval shows a slowdown above this"
    )


def _reading(parser: argparse.ArgumentParser) -> None:
    _rules(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="read the files on this Dask cluster")
    _privacy(parser)


def _rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rules", type=Path, action="append", default=[], metavar="FILE", help="your own layer rules")


def _privacy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-private", action="store_true", help="keep home folders, host names and secrets")


def _number(text: str, wanted: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")


def _percent(text: str) -> float:
    return _number(text.removesuffix("%"), "a percentage of 0 or more")


def _seconds(text: str) -> float:
    if not _number(text, "a number of seconds"):
        raise argparse.ArgumentTypeError("it must be above 0")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _steps(text: str) -> tuple[int, int | None]:
    first, colon, last = text.partition(":")
    if colon and (first + last).isdecimal() and (not last or int(last) > int(first or 0)):
        return int(first or 0), int(last) if last else None
    raise argparse.ArgumentTypeError(f"{text!r} is not a range of steps such as 100:600, 100: or :500")
