"""The two commands of `tracediff run`, each under the releases that `--with` gives it."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from tracediff.capture.command import Command, parse
from tracediff.capture.interleave import Job
from tracediff.cli.console import say
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison, RunSummary
from tracediff.overlays.environment import Environment, interpreter_of, read_import_log
from tracediff.overlays.requirements import parse_requirements, split_requirements
from tracediff.overlays.store import Store


@dataclass(frozen=True)
class Contender:
    """With no `packages`, it is the command as it was typed."""

    typed: Command
    packages: Sequence[str] = ()
    environment: Environment | None = None

    def command(self, import_log: Path | None = None) -> Command:
        """What to run."""
        if not self.environment:
            return self.typed
        return Command(self.typed.words, self.environment.variables(import_log), shown_as=self.typed.shown)

    def checked(self, run: RunSummary, import_log: Path) -> RunSummary:
        """`run`, named for its releases. It is an error if the job did not use them."""
        if not self.environment:
            return run
        inventory = self.environment.inventory
        if reason := inventory.unused(self.packages, read_import_log(import_log)):
            raise TracediffError(reason)
        has = (inventory.packages[name] for name in self.packages if name in inventory.packages)
        return dataclasses.replace(run, name=" ".join(f"{one.name}=={one.version}" for one in has))


def contenders(baseline: str, candidate: str | None, releases: Sequence[str]) -> list[Contender]:
    """Installs what they need. One `--with` is the candidate's, and of two, the first is the baseline's."""
    if len(releases) > 2:
        raise TracediffError('Give --with once for each side, with all its releases, as in --with "a==1.0 b==2.0".')
    if candidate is None and not releases:
        raise TracediffError("Give two commands, or one command and --against or --with.")
    commands = parse(baseline), parse(baseline if candidate is None else candidate)
    wanted = [parse_requirements(split_requirements(text)) for text in ["", "", *releases][-2:]]
    found = []
    for command, requirements in zip(commands, wanted, strict=True):
        environment = None
        if requirements:
            own = Environment(interpreter_of(command.words, command.variables), tuple(command.variables.items()))
            environment = Store(own, say).providing(requirements)
        found.append(Contender(command, [canonicalize_name(one.name) for one in requirements], environment))
    return found


def measure_checked(
    sides: Sequence[Contender], jobs: Sequence[Job], measure: Callable[[Sequence[Job]], Comparison]
) -> Comparison:
    """Measure the sides' jobs, and make sure that each imported the releases that it was given."""
    if not any(side.environment for side in sides):
        return measure(jobs)
    with tempfile.TemporaryDirectory(prefix="tracediff-") as folder:
        logs = [Path(folder, job.name) for job in jobs]
        logging = zip(jobs, sides, logs, strict=True)
        result = measure(
            [dataclasses.replace(job, command=side.command(log), shared=(log.parent,)) for job, side, log in logging]
        )
        baseline, candidate = map(Contender.checked, sides, (result.baseline, result.candidate), logs)
    return dataclasses.replace(result, baseline=baseline, candidate=candidate)
