"""One side of a comparison, from a file or from a folder of ranks or repeats."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracediff import readers
from tracediff.frameworks import rules as rule_tables
from tracediff.model.errors import TracediffError
from tracediff.model.redact import redact
from tracediff.model.run import Notice, Run
from tracediff.profile.archives import unpacked
from tracediff.profile.executors import map_in_order
from tracediff.profile.folders import files_by_depth
from tracediff.profile.form import Profile
from tracediff.profile.ranks import Ranks
from tracediff.profile.reduce import reduce
from tracediff.profile.turns import divided, mean_of
from tracediff.readers import spool


@dataclass(frozen=True, eq=False)
class Side:
    """The repeats of one command, each with its ranks folded together."""

    name: str
    repeats: tuple[Profile, ...]
    mean: Profile

    def each(self, change: Callable[[Profile], Profile]) -> "Side":
        """The side with its mean and every repeat changed alike."""
        mean = change(self.mean)
        return Side(self.name, tuple(map(change, self.repeats)) if len(self.repeats) > 1 else (mean,), mean)


def side_of(name: str, repeats: Sequence[Profile], notices: Sequence[Notice] = ()) -> Side:
    """Average the repeats."""
    if len({bool(profile.totals.steps) for profile in repeats}) > 1:
        raise TracediffError(f"Some runs in {name} have steps and some have none, so they are not repeats of one job.")
    if len({(profile.run.source, profile.run.clock) for profile in repeats}) > 1:
        raise TracediffError(f"{name} mixes files from different tools. Keep one job's ranks or repeats in a folder.")
    # The nodes of one job have commands of their own, and any of them may have come first.
    if len({profile.run.command for profile in repeats if profile.run.rank == 0}) > 1:
        notices = [*notices, Notice("mixed_commands", "Its runs had different commands, and were taken as repeats.")]
    repeats, result = divided(repeats) or (repeats, mean_of(repeats))
    run = dataclasses.replace(result.run, notices=(*result.run.notices, *notices))
    return Side(name, tuple(repeats), dataclasses.replace(result, run=run))


def check_current(*sides: Side) -> None:
    """Refuse to compare an old file in place of the capture that failed to replace it."""
    for notice in (notice for side in sides for notice in side.mean.run.notices if notice.id == "overtaken"):
        raise TracediffError(f"{notice.message} Capture it again, or `touch` it to compare it as it is.")


def read_runs(path: Path, keep_private: bool = False) -> tuple[Run, ...]:
    """The ranks in a file, or in what a capture left behind when it was killed."""
    left = spool.left_behind(path)
    runs = spool.read(left) if left else readers.read(path)
    if spool.is_overtaken(path):
        message = f"{path.name} is out of date: a later capture was meant to replace it, and failed or has not ended."
        runs = tuple(dataclasses.replace(run, notices=(*run.notices, Notice("overtaken", message))) for run in runs)
    return runs if keep_private else tuple(map(redact, runs))


def load_side(
    path: Path,
    *,
    rules: Sequence[Path] = (),
    keep_private: bool = False,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] = lambda done, of: None,
) -> Side:
    """Read and reduce a side, one file at a time. Files with different ranks are one run; the rest are repeats."""
    task = functools.partial(_reduce_file, table=rule_tables.load(rules), keep_private=keep_private)
    with unpacked(path) as folder:
        runs, errors = _read_folder(folder, task, scheduler, progress)
    errors = [error.replace(str(folder), str(path)) for error in errors]
    if not runs:
        kind = "folder" if folder == path else "archive"
        raise TracediffError(errors[0] if errors else f"The {kind} {path} holds no captures or traces.")
    skipped = [Notice("files_skipped", f"Skipped {len(errors)} of its files. {error}") for error in errors[:1]]
    return side_of(str(path), [ranks.result() for ranks in runs], skipped)


def _read_folder(
    path: Path, task: Callable[[Path], list[Profile] | str], scheduler: str | None, progress: Callable[[int, int], None]
) -> tuple[list[Ranks], list[str]]:
    """The runs under `path`, and an error for each file that holds none."""
    runs: dict[Path, list[Ranks]] = {}
    errors = []
    for files in files_by_depth(path, runs):
        progress(0, len(files))
        results = map_in_order(task, [file.absolute() for file in files] if scheduler else files, scheduler)
        for done, (file, profiles) in enumerate(zip(files, results, strict=True), 1):
            if isinstance(profiles, str):
                errors.append(profiles)
                continue
            siblings = runs.setdefault(file.parent, [])
            ranks = next((ranks for ranks in siblings if all(map(ranks.has_room_for, profiles))), None)
            if ranks is None:
                siblings.append(ranks := Ranks(profiles[0].run.world_size))
            for profile in profiles:
                ranks.add(profile)
            progress(done, len(files))
    return [ranks for siblings in runs.values() for ranks in siblings], errors


def _reduce_file(path: Path, table: rule_tables.Table, keep_private: bool) -> list[Profile] | str:
    try:
        return [reduce(run, table) for run in read_runs(path, keep_private)]
    except TracediffError as error:
        return str(error)
