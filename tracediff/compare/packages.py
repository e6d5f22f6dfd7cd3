"""Time by package, beside each package's versions."""

import functools
import itertools
from collections.abc import Iterable, Mapping

from tracediff.model.frames import Frame
from tracediff.model.results import CallPath, PackageChange
from tracediff.model.run import Run
from tracediff.profile.form import Profile

SCRIPT, OTHER = "(script)", "(other)"


def version_of(run: Run, package: str) -> str | None:
    """By the package's import name."""
    version = run.settings.get(f"version.{package}")
    return None if version is None else str(version)


def package_changes(
    paths: Iterable[CallPath], frames: Mapping[str, Frame], baseline: Profile, candidate: Profile
) -> tuple[PackageChange, ...]:
    """Every package on a stack, largest change first. One in another release has the time of what it calls."""

    @functools.cache
    def versions(package: str) -> tuple[str | None, str | None]:
        return _version(baseline, package), _version(candidate, package)

    def is_another_release(package: str) -> bool:
        before, after = versions(package)
        return None not in (before, after) and before != after

    owner_of = {node: frame.package or SCRIPT * (frame.origin == "script") for node, frame in frames.items()}
    times: dict[str, list[float]] = {}
    for path in paths:
        if path.baseline or path.candidate:
            inside_out = list(dict.fromkeys(filter(None, map(owner_of.get, reversed(path.nodes))))) or [OTHER]
            for name in inside_out:
                times.setdefault(name, [0.0, 0.0])
            called = itertools.takewhile(SCRIPT.__ne__, inside_out)
            seconds = times[next(filter(is_another_release, called), inside_out[0])]
            seconds[0] += path.baseline
            seconds[1] += path.candidate
    rows = (PackageChange(name, *versions(name), old, new, new - old) for name, (old, new) in times.items())
    return tuple(sorted(rows, key=lambda row: (-abs(row.delta), row.name)))


def _version(profile: Profile, package: str) -> str | None:
    """Frames have a library's usual name, and the job may have imported it by another."""
    aliases = (alias.partition("/")[0] for alias, name in profile.rules.aliases.items() if name == f"{package}/")
    return next(filter(None, (version_of(profile.run, name) for name in (package, *aliases))), None)
